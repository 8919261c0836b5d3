// A physics-informed network. It learns u(t) from the equation of a damped spring alone,
//
//     u'' + 2u' + 17u = 0,   u(0) = 1,   u'(0) = -1,
//
// and is then compared with the exact solution, exp(-t) cos(4t).
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { POINTS = 32, WIDTH = 16 };

// The starting conditions hold by construction: u = 1 - t + t² network(t).
static nn_tensor solution(nn_layer *network, nn_tensor t)
{
    return nn_add_scalar(nn_sub(nn_mul(nn_square(t), nn_forward(network, t)), t), 1);
}

// No point affects another, so the gradient of the sum holds each point's own derivative.
static nn_tensor derivative(nn_tensor u, nn_tensor t)
{
    return nn_grad(nn_sum(u, NN_ALL_AXES, false), t);
}

static nn_tensor times_up_to_one(nn_context *nn, int64_t count)
{
    return nn_unsqueeze(nn_linspace(nn, NN_F32, 0, 1, count), 1);
}

static nn_tensor equation_loss(void *network)
{
    nn_tensor t = times_up_to_one(nn_layer_context(network), POINTS);
    nn_tensor u = solution(network, t);
    nn_tensor speed = derivative(u, t);
    nn_tensor residual =
        nn_add(derivative(speed, t), nn_add(nn_mul_scalar(speed, 2), nn_mul_scalar(u, 17)));
    return nn_mean(nn_square(residual), NN_ALL_AXES, false);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *network = nn_sequential(nn);
    nn_append(network, nn_linear(nn, 1, WIDTH, NULL));
    nn_append(network, nn_activation(nn, nn_tanh));
    nn_append(network, nn_linear(nn, WIDTH, WIDTH, NULL));
    nn_append(network, nn_activation(nn, nn_tanh));
    nn_append(network, nn_linear(nn, WIDTH, 1, NULL));

    nn_optimizer *lbfgs = nn_lbfgs(network, 1, NULL);
    for (int step = 0; step < 10 && !nn_failed(nn); step++)
        printf("loss %g\n", nn_minimize_function(lbfgs, equation_loss, network));

    // Mostly between the points that it was trained on.
    nn_tensor t = times_up_to_one(nn, 101);
    nn_tensor exact = nn_mul(nn_exp(nn_neg(t)), nn_cos(nn_mul_scalar(t, 4)));
    double error =
        nn_item(nn_norm(nn_sub(solution(network, t), exact), INFINITY, NN_ALL_AXES, false));
    printf("largest error: %g\n", error);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return error < 1e-3 ? 0 : 1;
}
