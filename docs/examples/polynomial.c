// Polynomial regression with no layer at all: one variable, ops and an optimizer.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { TERMS = 4, POINTS = 200 };

int main(void)
{
    const float truth[TERMS] = {0.5F, -2, 1, 3};

    nn_context *nn = nn_context_create(NULL);
    nn_scope setup = nn_scope_begin(nn);
    nn_tensor x = nn_unsqueeze(nn_linspace(nn, NN_F32, -1, 1, POINTS), 1);
    nn_tensor powers = nn_keep(nn_pow(x, nn_arange(nn, NN_F32, 0, TERMS, 1))); // [POINTS, TERMS]
    nn_tensor noise = nn_random_normal(nn, NN_F32, NN_SHAPE(POINTS), 0, 0.02);
    nn_tensor y =
        nn_keep(nn_add(nn_matmul(powers, nn_from_f32(nn, truth, NN_SHAPE(TERMS))), noise));
    nn_tensor coefficients = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(TERMS)));
    nn_scope_end(setup);

    nn_optimizer_options options;
    nn_sgd_options_init(&options, sizeof options);
    options.momentum = 0.9;
    nn_optimizer *sgd = nn_optimizer_create(nn, NN_SGD);
    nn_optimizer_add_variables(sgd, &coefficients, 1, 0.2, &options);
    for (int step = 0; step < 300; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_minimize(sgd, nn_mse_loss(nn_matmul(powers, coefficients), y, NULL));
        nn_scope_end(scope);
    }

    float found[TERMS] = {0};
    nn_to_f32(coefficients, found, TERMS);
    int close = 0;
    for (int i = 0; i < TERMS; i++) {
        printf("x^%d: %6.3f (truly %g)\n", i, found[i], truth[i]);
        close += fabsf(found[i] - truth[i]) < 0.05;
    }
    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return close != TERMS;
}
