// The ONNX calls of a build without protobuf-c.
#include "onnx/encode.h"

#include <nngrad/io/onnx.h>

static nn_status refuse(nn_context *nn)
{
    return nn_fail(nn, NN_ERROR_UNSUPPORTED,
                   "this build has no ONNX support: it needs libprotobuf-c-dev, "
                   "protobuf-c-compiler and libonnx-dev");
}

nn_layer *nn_onnx_read(nn_context *nn, const char *path)
{
    refuse(nn);
    return NULL;
}

nn_layer *nn_onnx_parse(nn_context *nn, const void *data, size_t bytes)
{
    return nn_onnx_read(nn, NULL);
}

nn_tensor nn_onnx_read_tensor(nn_context *nn, const char *path)
{
    nn_onnx_read(nn, path);
    return (nn_tensor){.context = nn};
}

nn_dtype nn_onnx_input_dtype(const nn_layer *layer, int32_t index)
{
    refuse(nn_layer_context(layer));
    return NN_F32;
}

nn_shape nn_onnx_input_shape(const nn_layer *layer, int32_t index)
{
    nn_onnx_input_dtype(layer, index);
    return (nn_shape){.rank = -1};
}

nn_dtype nn_onnx_output_dtype(const nn_layer *layer, int32_t index)
{
    return nn_onnx_input_dtype(layer, index);
}

nn_shape nn_onnx_output_shape(const nn_layer *layer, int32_t index)
{
    return nn_onnx_input_shape(layer, index);
}

const char *nn_onnx_metadata(const nn_layer *layer, const char *key)
{
    return nn_onnx_head_pattern(layer);
}

nn_layer *nn_onnx_with_new_head(nn_layer *layer, int64_t outputs)
{
    return nn_onnx_read(nn_layer_context(layer), NULL);
}

const char *nn_onnx_head_pattern(const nn_layer *layer)
{
    return NULL;
}

nn_onnx_ending nn_onnx_ending_of(const nn_layer *layer)
{
    return NN_ONNX_SCORES;
}

nn_status nn_onnx_set_ending(nn_layer *layer, nn_onnx_ending ending)
{
    return refuse(nn_layer_context(layer));
}

nn_tensor nn_onnx_scores(nn_layer *layer, const nn_tensor *inputs, int32_t count)
{
    nn_tensor scores = {.context = nn_layer_context(layer)};
    nn_forward_many(layer, inputs, count, &scores, 1);
    return scores;
}

int32_t nn_onnx_tensor_count(const nn_layer *layer)
{
    return 0;
}

const char *nn_onnx_tensor_name(const nn_layer *layer, int32_t index)
{
    nn_onnx_input_dtype(layer, index);
    return "";
}

nn_shape nn_onnx_tensor_shape(const nn_layer *layer, int32_t index)
{
    return nn_onnx_input_shape(layer, index);
}

nn_onnx_role nn_onnx_tensor_role(const nn_layer *layer, int32_t index)
{
    nn_onnx_input_dtype(layer, index);
    return NN_ONNX_MISSING;
}

const char *nn_onnx_tensor_reason(const nn_layer *layer, int32_t index)
{
    return nn_onnx_tensor_name(layer, index);
}

const char *nn_onnx_role_name(nn_onnx_role role)
{
    return "";
}

nn_layer *nn_onnx_with_role(nn_layer *layer, const char *pattern, nn_onnx_role role)
{
    return nn_onnx_read(nn_layer_context(layer), pattern);
}

nn_layer *nn_onnx_for_stored(nn_layer *layer, const nn_arrays *stored, const char *prefix)
{
    return nn_onnx_read(nn_layer_context(layer), prefix);
}

void nn_onnx_options_init(nn_onnx_options *options, size_t size)
{
    nn_onnx_options defaults = {.size = sizeof defaults, .batched_inputs = UINT64_MAX};
    sized_write(options, size, &defaults, sizeof defaults);
}

nn_status nn_onnx_write(nn_layer *layer, const nn_tensor *examples, int32_t count, const char *path,
                        const nn_onnx_options *options)
{
    return refuse(nn_layer_context(layer));
}

bool onnx_encode(nn_layer *layer, spool *bytes)
{
    *bytes = spool_borrow(NULL, 0);
    refuse(nn_layer_context(layer));
    return false;
}

int64_t nn_onnx_input_limit(const nn_layer *layer, int32_t index)
{
    return 0;
}

double onnx_input_range(nn_layer *layer)
{
    return 0;
}
