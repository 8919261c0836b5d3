// ONNX files: reading a model as a layer, and writing any layer as a model.
//
// In a build without ONNX, every call that would read or write fails with NN_ERROR_UNSUPPORTED.
#ifndef NNGRAD_IO_ONNX_H
#define NNGRAD_IO_ONNX_H

#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Reading ------------------------------------------------------------------------------------

// A layer of kind "onnx", with the model's inputs and outputs under their names. Its weights are
// parameters and its running statistics are buffers, named as in the file. It starts in evaluation
// mode, unless it was exported for training. Returns NULL on failure: a model that needs operators
// which are missing gets one message that lists them all.
NN_API nn_layer *nn_onnx_read(nn_context *nn, const char *path);

// The same from memory, which is not needed afterwards. It never opens a file.
NN_API nn_layer *nn_onnx_parse(nn_context *nn, const void *data, size_t bytes);

// A file that holds one TensorProto, as ONNX's test data does.
NN_API nn_tensor nn_onnx_read_tensor(nn_context *nn, const char *path);

// What the model declares of an input or output. A symbolic size is -1, and so is an unknown rank.
// For another kind of layer, or an index out of range, each fails the context.
NN_API nn_dtype nn_onnx_input_dtype(const nn_layer *layer, int32_t index);
NN_API nn_shape nn_onnx_input_shape(const nn_layer *layer, int32_t index);
NN_API nn_dtype nn_onnx_output_dtype(const nn_layer *layer, int32_t index);
NN_API nn_shape nn_onnx_output_shape(const nn_layer *layer, int32_t index);

// One of the model's metadata_props, which lives as long as the layer. NULL, and no failure, if
// there is no such key or the layer is of another kind.
NN_API const char *nn_onnx_metadata(const nn_layer *layer, const char *key);

// A copy of the layer for another number of classes: the Gemm, MatMul or Conv that leads to the
// first output gets a fresh weight and bias with `outputs` rows. Returns NULL on failure.
NN_API nn_layer *nn_onnx_with_new_head(nn_layer *layer, int64_t outputs);

// A pattern, as for nn_freeze, that matches that weight and bias; NULL if there is no such
// operator.
NN_API const char *nn_onnx_head_pattern(const nn_layer *layer);

// ---- Writing ------------------------------------------------------------------------------------

typedef struct nn_onnx_options {
    size_t size;
    // Keys and values in turn, for the model's metadata_props.
    const char *const *metadata;
    int32_t metadata_count; // of pairs
    // Bit i says that the first axis of input i is the batch, whose size stays symbolic. Default:
    // every input that has an axis. With 0, the model takes only the examples' shapes.
    uint64_t batched_inputs;
} nn_onnx_options;

NN_API void nn_onnx_options_init(nn_onnx_options *options, size_t size);

// Writes the layer's forward pass in evaluation mode, with its present weights, for opset 20. Of
// the example inputs only the dtypes and shapes count. A layer that was read from an ONNX file
// needs none: it is written with that file's own graph, opset and symbolic sizes.
NN_API nn_status nn_onnx_write(nn_layer *layer, const nn_tensor *examples, int32_t count,
                               const char *path, const nn_onnx_options *options);

#ifdef __cplusplus
}
#endif

#endif
