// A classifier that tells whether a > b, with dropout while it trains and none afterwards.
#include <nngrad/nn.h>

#include <stdio.h>

// For pairs [N, 2]: bool [N, 1].
static nn_tensor first_is_greater(nn_tensor pairs)
{
    return nn_greater(nn_slice(pairs, 1, 0, 1, 1), nn_slice(pairs, 1, 1, 2, 1));
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 2, 16, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_dropout_layer(nn, 0.1));
    nn_append(model, nn_linear(nn, 16, 16, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, 16, 1, NULL));
    nn_append(model, nn_activation(nn, nn_sigmoid));
    nn_optimizer *adam = nn_adam(model, 0.005, NULL);

    for (int step = 0; step < 1000; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor pairs = nn_random_uniform(nn, NN_F32, NN_SHAPE(64, 2), 0, 1);
        nn_tensor targets = nn_cast(first_is_greater(pairs), NN_F32);
        nn_minimize(adam, nn_bce_loss(nn_forward(model, pairs), targets, NULL));
        nn_scope_end(scope);
    }

    nn_set_training(model, false);
    nn_tensor pairs = nn_random_uniform(nn, NN_F32, NN_SHAPE(1000, 2), 0, 1);
    nn_tensor answers = nn_greater(nn_forward(model, pairs), nn_scalar(nn, 0.5));
    nn_tensor right = nn_equal(answers, first_is_greater(pairs));
    double accuracy = nn_item(nn_mean(right, NN_ALL_AXES, false));
    printf("right on %.1f%% of new pairs\n", 100 * accuracy);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(accuracy > 0.97);
}
