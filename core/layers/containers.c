// Layers that only run their children: sequential and residual.
#include "layers/builtin.h"

static void sequential_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor x = inputs[0];
    for (int32_t i = 0; i < self->children.count; i++)
        x = nn_forward(nn_layer_child(self, i), x);
    outputs[0] = x;
}

static void residual_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_layer *skip = nn_layer_find(self, "skip");
    nn_tensor branch = nn_forward(nn_layer_find(self, "main"), inputs[0]);
    outputs[0] = nn_add(branch, skip ? nn_forward(skip, inputs[0]) : inputs[0]);
}

const layer_kind sequential_kind = {.name = "sequential", .forward = sequential_forward};
const layer_kind residual_kind = {.name = "residual", .forward = residual_forward};

nn_layer *nn_sequential(nn_context *nn)
{
    return builtin_create(nn, &sequential_kind, NULL);
}

nn_layer *nn_residual_layer(nn_context *nn, nn_layer *main, nn_layer *skip)
{
    call c = call_begin(nn, "residual");
    nn_layer *layer = builtin_create(nn, &residual_kind, NULL);
    if (layer && layer_adopt(layer, "main", main) == NN_OK && skip)
        layer_adopt(layer, "skip", skip);
    // On failure the context keeps the layer, since destroying it would take the caller's with it.
    return call_end(c) == NN_OK ? layer : NULL;
}
