// Layers that only run their children: sequential and residual.
#include "layers/builtin.h"

// Two neighbours, if another order of their work gives the same for less; else NN_NO_TENSOR. Nobody
// can ask for the value between them, nor for its gradient.
static nn_tensor run_pair(nn_layer *first, nn_layer *second, nn_tensor x)
{
    // max(relu(x)) is relu(max(x)), and so are the gradients. After the pool, the ReLU and its
    // backward pass see a fraction of the elements.
    if (first->builtin && strcmp(first->kind, "relu") == 0 && commutes_with_relu(second))
        return nn_forward(first, nn_forward(second, x));
    return look_up_after_product(first, second, x);
}

static void sequential_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor x = inputs[0];
    for (int32_t i = 0; i < self->children.count; i++) {
        nn_layer *child = nn_layer_child(self, i);
        nn_tensor both = run_pair(child, nn_layer_child(self, i + 1), x);
        x = is_given(both) ? both : nn_forward(child, x);
        i += is_given(both);
    }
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
