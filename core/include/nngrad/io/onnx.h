// ONNX files: reading a model as a layer, and writing any layer as a model.
//
// In a build without ONNX, every call that would read or write fails with NN_ERROR_UNSUPPORTED.
#ifndef NNGRAD_IO_ONNX_H
#define NNGRAD_IO_ONNX_H

#include <nngrad/io/arrays.h>
#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Reading ------------------------------------------------------------------------------------

// A layer of kind "onnx", with the model's inputs and outputs under their names. Its parameters are
// those of the model that was exported, under PyTorch's names where the file tells them. It starts
// in evaluation mode, unless it was exported for training. Returns NULL on failure: a model that
// needs operators which are missing gets one message that lists them all.
//
// An element type that is no dtype is held in a wider one, such as int8 in i32, and a sequence is
// its tensors stacked. See docs/onnx.md.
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

// For an input of ids: the rows of the smallest stored table that it indexes, so that its values
// must lie below this. 0, and no failure, if it indexes none or there is no such input.
NN_API int64_t nn_onnx_input_limit(const nn_layer *layer, int32_t index);

// One of the model's metadata_props, which lives as long as the layer. NULL, and no failure, if
// there is no such key or the layer is of another kind.
NN_API const char *nn_onnx_metadata(const nn_layer *layer, const char *key);

// ---- Which tensors train ------------------------------------------------------------------------

typedef enum nn_onnx_role {
    NN_ONNX_PARAMETER = 0, // a variable that trains
    NN_ONNX_BUFFER = 1,    // a variable that no optimizer changes
    NN_ONNX_CONSTANT = 2,  // a part of the graph
    NN_ONNX_COPY = 3,      // the exporter's copy of a parameter, which is computed from that
    NN_ONNX_MISSING = 4    // a parameter of the exported model that the file does not hold
} nn_onnx_role;

// The model's float tensors, without the lone numbers of its Constant nodes. The count is 0, and
// no failure, for another kind of layer. An index out of range fails the context, and gives "" for
// a text. Texts live as long as the layer.
NN_API int32_t nn_onnx_tensor_count(const nn_layer *layer);
NN_API const char *nn_onnx_tensor_name(const nn_layer *layer, int32_t index);
NN_API nn_shape nn_onnx_tensor_shape(const nn_layer *layer, int32_t index); // rank -1 if missing
NN_API nn_onnx_role nn_onnx_tensor_role(const nn_layer *layer, int32_t index);
NN_API const char *nn_onnx_tensor_reason(const nn_layer *layer, int32_t index); // for that role

// "parameter", "buffer", "constant", "copy" or "missing".
NN_API const char *nn_onnx_role_name(nn_onnx_role role);

// A copy of the layer in which the tensors that match the pattern, which is as for nn_freeze, have
// another role: NN_ONNX_PARAMETER to train them, or NN_ONNX_BUFFER not to. Call it before freezing
// anything or making an optimizer, and destroy the original. Returns NULL on failure.
NN_API nn_layer *nn_onnx_with_role(nn_layer *layer, const char *pattern, nn_onnx_role role);

// A copy of the layer that stored variables will load into: those of the arrays whose names start
// with the prefix, which may be NULL. Version 0.1 named each variable as the file does, tied none,
// and trained most float tensors, so its weights and checkpoints need a copy with those variables.
// For any others it is a plain copy. Call it before freezing anything, attaching adapters or making
// an optimizer, and destroy the original. Returns NULL on failure.
NN_API nn_layer *nn_onnx_for_stored(nn_layer *layer, const nn_arrays *stored, const char *prefix);

// ---- The last steps -----------------------------------------------------------------------------

// What the first output is: raw scores, or this function of them. Nodes that only reshape, move or
// cast its result do not count.
typedef enum nn_onnx_ending {
    NN_ONNX_SCORES = 0,
    NN_ONNX_SIGMOID = 1,
    NN_ONNX_SOFTMAX = 2,
    NN_ONNX_LOG_SOFTMAX = 3
} nn_onnx_ending;

// NN_ONNX_SCORES, and no failure, for another kind of layer.
NN_API nn_onnx_ending nn_onnx_ending_of(const nn_layer *layer);

// Replaces, adds or removes that function, for nn_forward and nn_onnx_write alike. A new softmax
// is over the classes of the head, or else the last axis.
NN_API nn_status nn_onnx_set_ending(nn_layer *layer, nn_onnx_ending ending);

// The first output without that function, which is what a loss wants. The inputs are as for
// nn_forward_many. For another kind of layer it is the first output.
NN_API nn_tensor nn_onnx_scores(nn_layer *layer, const nn_tensor *inputs, int32_t count);

// A copy of the layer for another number of classes: the Gemm, MatMul or Conv that leads to the
// first output gets a fresh weight and bias with `outputs` rows, which are tied to nothing. The
// ending stays. An output that was squeezed to one score for each sample gets its axis for the
// classes back. Returns NULL on failure.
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
    // A model of more bytes has its tensors in a second file, PATH.HASH.data. Default, and at most:
    // 2 GB. The data of the model that it replaces is removed, unless a copy beside it needs that.
    uint64_t external_above;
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
