// The ONNX importer, as far as forward passes on zeros: as declared, on more samples, with a new
// head.
#include "fuzz.h"

enum { MOST_INPUTS = 8, MOST_ELEMENTS = 1 << 12 };

static nn_tensor zeros_for(nn_layer *layer, int32_t index, int64_t more_samples)
{
    nn_shape shape = nn_onnx_input_shape(layer, index);
    shape.rank = shape.rank < 0 ? 0 : shape.rank;
    double elements = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        shape.sizes[axis] = shape.sizes[axis] < 0 ? 2 : shape.sizes[axis];
        if (axis == 0 && shape.sizes[0] <= MOST_ELEMENTS)
            shape.sizes[0] += more_samples;
        elements *= (double)shape.sizes[axis];
    }
    return elements <= MOST_ELEMENTS
               ? nn_zeros(nn_layer_context(layer), nn_onnx_input_dtype(layer, index), shape)
               : NN_NO_TENSOR;
}

static void try_forward(nn_layer *layer, int64_t more_samples)
{
    int32_t count = nn_layer_input_count(layer);
    if (layer && count <= MOST_INPUTS) {
        nn_tensor inputs[MOST_INPUTS];
        for (int32_t i = 0; i < count; i++)
            inputs[i] = zeros_for(layer, i, more_samples);
        nn_onnx_scores(layer, inputs, count);
    }
}

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    nn_layer *layer = nn_onnx_parse(nn, data, bytes);
    try_forward(layer, 0);
    try_forward(layer, 2);
    nn_layer *changed = nn_onnx_head_pattern(layer) ? nn_onnx_with_new_head(layer, 3) : NULL;
    nn_onnx_set_ending(changed, NN_ONNX_SOFTMAX);
    try_forward(changed, 0);
    nn_layer_destroy(changed);
    nn_layer_destroy(layer);
    return layer;
}
