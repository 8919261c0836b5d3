// Finds the sample with a wrong label: after training, its gradient is by far the largest.
#include <nngrad/nn.h>

#include <stdio.h>

enum { SAMPLES = 32, SPOILT = 11 };

// The norm of the gradient for one sample: x [2] and y [1].
static void gradient_norm(void *user, const nn_tensor *sample, nn_tensor *outputs)
{
    nn_layer *model = user;
    nn_tensor loss = nn_mse_loss(nn_forward(model, sample[0]), sample[1], NULL);
    nn_tensor gradient = nn_grad(loss, nn_layer_variable(model, "weight"));
    outputs[0] = nn_norm(gradient, 2, NN_ALL_AXES, false);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_tensor x = nn_keep(nn_random_uniform(nn, NN_F32, NN_SHAPE(SAMPLES, 2), 0.5, 1.5));
    nn_tensor mistake = nn_one_hot(nn_integer(nn, SPOILT), SAMPLES, NN_F32);
    nn_tensor y = nn_unsqueeze(nn_add(nn_sum(x, NN_AXES(1), false), mistake), 1);

    nn_layer *model = nn_linear(nn, 2, 1, NULL);
    nn_optimizer *optimizer = nn_sgd(model, 0.2, NULL);
    for (int step = 0; step < 300; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_minimize(optimizer, nn_mse_loss(nn_forward(model, x), y, NULL));
        nn_scope_end(scope);
    }

    nn_tensor norms; // [SAMPLES]
    nn_vmap(gradient_norm, model, (nn_tensor[]){x, y}, 2, &norms, 1);
    double suspect = nn_item(nn_argmax(norms, NN_ALL_AXES, false));

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    else
        printf("sample %g has the largest gradient\n", suspect);
    nn_context_destroy(nn);
    return suspect != SPOILT;
}
