// Trains a small classifier on made-up data: which tenth of a row holds the bright pixels?
#include <nngrad/nn.h>

#include <stdio.h>
#include <stdlib.h>

static bool next_batch(float pixels[128 * 784], int32_t labels[128])
{
    static int batches;
    for (int row = 0; row < 128; row++) {
        labels[row] = rand() % 10;
        for (int column = 0; column < 784; column++)
            pixels[row * 784 + column] = column / 78 == labels[row] && rand() % 4 == 0;
    }
    return batches++ < 40;
}

int main(void)
{
    static float pixels[128 * 784];
    static int32_t labels[128];

    nn_context *nn = nn_context_create(NULL); // NN_BACKEND picks the device
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 784, 128, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, 128, 10, NULL));
    nn_optimizer *adam = nn_adamw(model, 1e-3, NULL);

    while (!nn_failed(nn) && next_batch(pixels, labels)) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor x = nn_from_f32(nn, pixels, NN_SHAPE(128, 784));
        nn_tensor y = nn_from_i32(nn, labels, NN_SHAPE(128));
        nn_tensor loss = nn_cross_entropy(nn_forward(model, x), y, NULL);
        nn_minimize(adam, loss);
        printf("%g\n", nn_item(loss));
        nn_scope_end(scope); // frees every tensor made since begin
    }
    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));

    // The last batch was not trained on. Guessing would give a loss of 2.3.
    nn_tensor scores = nn_forward(model, nn_from_f32(nn, pixels, NN_SHAPE(128, 784)));
    double loss = nn_item(nn_cross_entropy(scores, nn_from_i32(nn, labels, NN_SHAPE(128)), NULL));
    printf("loss on new data, on %s: %g\n", nn_context_device_id(nn), loss);
    nn_context_destroy(nn); // frees everything else
    return loss < 0.5 ? 0 : 1;
}
