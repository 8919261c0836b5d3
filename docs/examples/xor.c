// The smallest network that needs a hidden layer: exclusive or.
#include <nngrad/nn.h>

#include <stdio.h>

int main(void)
{
    const float inputs[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
    const float targets[4] = {0, 1, 1, 0};

    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 2, 8, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 8, 1, NULL));
    nn_optimizer *adam = nn_adam(model, 0.05, NULL);

    nn_tensor x = nn_from_f32(nn, &inputs[0][0], NN_SHAPE(4, 2));
    nn_tensor y = nn_from_f32(nn, targets, NN_SHAPE(4, 1));
    for (int step = 0; step < 300; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_minimize(adam, nn_bce_with_logits_loss(nn_forward(model, x), y, NULL));
        nn_scope_end(scope);
    }

    float answers[4] = {0};
    nn_to_f32(nn_sigmoid(nn_forward(model, x)), answers, 4);
    int right = 0;
    for (int i = 0; i < 4; i++) {
        printf("%g xor %g = %.3f\n", inputs[i][0], inputs[i][1], answers[i]);
        right += targets[i] == 1 ? answers[i] > 0.9 : answers[i] < 0.1;
    }
    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return right != 4;
}
