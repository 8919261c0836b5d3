// A square root by Newton's method, which stops when it has converged; a branch that keeps a
// negative number away from it; and the derivative through both.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

static void improve(void *square, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor guess = inputs[0];
    outputs[0] = nn_mul_scalar(nn_add(guess, nn_div(*(nn_tensor *)square, guess)), 0.5);
    outputs[1] = nn_less(nn_abs(nn_sub(outputs[0], guess)), nn_mul_scalar(guess, 1e-6));
}

static void root(void *nn, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor square = inputs[0];
    nn_loop_description loop = {sizeof loop, .steps = 100, .state_count = 1, .stops = true};
    nn_tensor results[2]; // the root, and how many trips it took
    nn_loop(nn, improve, &square, &loop, NN_NO_TENSOR, &square, results);
    outputs[0] = results[0];
}

static void zero(void *nn, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)nn;
    outputs[0] = nn_zeros_like(inputs[0]);
}

static double slope_at(nn_context *nn, float place)
{
    nn_tensor x = nn_from_f32(nn, &place, NN_SCALAR_SHAPE);
    nn_tensor y;
    nn_cond(nn_greater(x, nn_scalar(nn, 0)), root, zero, nn, &x, &y, 1);
    return nn_item(nn_grad(y, x));
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    double slopes[] = {slope_at(nn, 25), slope_at(nn, -1)};
    printf("the root's slope is %g at 25, and %g at -1\n", slopes[0], slopes[1]);
    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(fabs(slopes[0] - 0.1) < 1e-6 && slopes[1] == 0);
}
