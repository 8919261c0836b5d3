// A physics-informed network in f64, trained by L-BFGS, solves u'' + pi^2 sin(pi x) = 0 on [0, 1]
// with u(0) = u(1) = 0. It never sees the solution, which is sin(pi x).
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

static nn_tensor grid(nn_context *nn, int64_t points)
{
    return nn_unsqueeze(nn_linspace(nn, NN_F64, 0, 1, points), 1);
}

// No point affects another, so the gradient of the sum holds each point's own derivative.
static nn_tensor derivative(nn_tensor u, nn_tensor x)
{
    return nn_grad(nn_sum(u, NN_ALL_AXES, false), x);
}

static nn_tensor mean_square(nn_tensor x)
{
    return nn_mean(nn_square(x), NN_ALL_AXES, false);
}

static nn_tensor physics_loss(void *model)
{
    nn_context *nn = nn_layer_context(model);
    nn_tensor x = grid(nn, 32);
    nn_tensor u_xx = derivative(derivative(nn_forward(model, x), x), x);
    nn_tensor force = nn_mul_scalar(nn_sin(nn_mul_scalar(x, M_PI)), M_PI * M_PI);
    return nn_add(mean_square(nn_add(u_xx, force)), mean_square(nn_forward(model, grid(nn, 2))));
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 1, 16, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 16, 16, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 16, 1, NULL));
    nn_layer_convert(model, NN_F64);

    nn_optimizer *lbfgs = nn_lbfgs(model, 1, NULL);
    for (int step = 0; step < 10 && !nn_failed(nn); step++)
        printf("step %d: loss %.3g\n", step, nn_minimize_function(lbfgs, physics_loss, model));

    nn_tensor x = grid(nn, 101);
    nn_tensor errors = nn_abs(nn_sub(nn_forward(model, x), nn_sin(nn_mul_scalar(x, M_PI))));
    double worst = nn_item(nn_max(errors, NN_ALL_AXES, false));
    printf("largest error: %.2g\n", worst);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(worst < 1e-3);
}
