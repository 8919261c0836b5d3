// The ONNX importer, as far as a forward pass on zeros.
#include "fuzz.h"

enum { MOST_INPUTS = 8, MOST_ELEMENTS = 1 << 12 };

static nn_tensor zeros_for(nn_layer *layer, int32_t index)
{
    nn_shape shape = nn_onnx_input_shape(layer, index);
    shape.rank = shape.rank < 0 ? 0 : shape.rank;
    double elements = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        shape.sizes[axis] = shape.sizes[axis] < 0 ? 2 : shape.sizes[axis];
        elements *= (double)shape.sizes[axis];
    }
    return elements <= MOST_ELEMENTS
               ? nn_zeros(nn_layer_context(layer), nn_onnx_input_dtype(layer, index), shape)
               : NN_NO_TENSOR;
}

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    nn_layer *layer = nn_onnx_parse(nn, data, bytes);
    int32_t count = nn_layer_input_count(layer);
    if (layer && count <= MOST_INPUTS) {
        nn_tensor inputs[MOST_INPUTS];
        nn_tensor output;
        for (int32_t i = 0; i < count; i++)
            inputs[i] = zeros_for(layer, i);
        nn_forward_many(layer, inputs, count, &output, 1);
    }
    nn_layer_destroy(layer);
    return layer;
}
