// A layer of your own: a gated linear unit with a learned gain. Its gradient comes for free, and it
// is named, trained, cloned and converted like a built-in layer.
#include <nngrad/nn.h>

#include <stdio.h>

enum { GAIN }; // the index of each variable, in the order in which they are added

static void gate_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor value = nn_forward(nn_layer_find(self, "value"), inputs[0]);
    nn_tensor gate = nn_forward(nn_layer_find(self, "gate"), inputs[0]);
    outputs[0] = nn_mul(nn_weight(self, GAIN), nn_mul(value, nn_silu(gate)));
}

static nn_layer *gate_layer(nn_context *nn, int64_t inputs, int64_t outputs)
{
    nn_layer *self = nn_layer_create(nn, "gate", gate_forward, NULL);
    nn_add_parameter(self, "gain", nn_ones(nn, NN_F32, NN_SHAPE(outputs)));
    nn_layer_set_child(self, "value", nn_linear(nn, inputs, outputs, NULL));
    nn_layer_set_child(self, "gate", nn_linear(nn, inputs, outputs, NULL));
    return self;
}

// How far the model is from multiplying its two inputs.
static nn_tensor product_loss(nn_layer *model)
{
    nn_tensor x = nn_random_uniform(nn_layer_context(model), NN_F32, NN_SHAPE(64, 2), -1, 1);
    return nn_mse_loss(nn_forward(model, x), nn_prod(x, NN_AXES(1), true), NULL);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, gate_layer(nn, 2, 8));
    nn_append(model, nn_linear(nn, 8, 1, NULL));
    printf("%s", nn_layer_summary(model));

    nn_optimizer *adam = nn_adam(model, 0.01, NULL);
    for (int step = 0; step < 500; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_minimize(adam, product_loss(model));
        nn_scope_end(scope);
    }
    double loss = nn_item(product_loss(nn_layer_clone(model)));
    printf("loss of a clone: %.2g\n", loss);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(loss < 1e-3);
}
