// An op of your own: squareplus(x) = (x + sqrt(x² + b)) / 2, a smooth ReLU.
//
// It runs on every backend as its decomposition. The plugin in plugin/ has a fast kernel for it.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

static nn_tensor root(const nn_op_use *use)
{
    return nn_sqrt(nn_add_scalar(nn_square(use->inputs[0]), use->attributes[0]));
}

static void decompose(const nn_op_use *use, nn_tensor *outputs)
{
    outputs[0] = nn_div_scalar(nn_add(use->inputs[0], root(use)), 2);
}

// Optional. It is made of ordinary ops, so it has derivatives too.
static void gradient(const nn_op_use *use, nn_tensor *gradients)
{
    gradients[0] = nn_mul(use->upstreams[0], nn_div(use->outputs[0], root(use)));
}

static void notice_kernel(void *user, const nn_kernel_time *time)
{
    *(bool *)user |= strcmp(time->kernel, "squareplus") == 0;
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    const nn_op *squareplus = nn_define_op(nn, &(nn_op_description){
                                                   .size = sizeof(nn_op_description),
                                                   .name = "squareplus",
                                                   .input_count = 1,
                                                   .output_count = 1,
                                                   .attribute_count = 1,
                                                   .decompose = decompose,
                                                   .gradient = gradient,
                                               });
    bool ran_fast = false;
    nn_profile(nn, notice_kernel, &ran_fast);

    nn_tensor x = nn_from_f32(nn, &(float){3}, NN_SHAPE(1));
    nn_tensor y = NN_NO_TENSOR;
    nn_apply_op(squareplus, &x, &(double){16}, &y);
    double value = nn_item(y);
    double slope = nn_item(nn_grad(y, x));
    double curvature = nn_item(nn_grad(nn_grad(y, x), x));
    printf("%g, with derivatives %g and %g, by %s\n", value, slope, curvature,
           ran_fast ? "the plugin's kernel" : "the decomposition");

    bool right = fabs(value - 4) < 1e-6 && fabs(slope - 0.8) < 1e-6 &&
                 fabs(curvature - 0.064) < 1e-6 && ran_fast == nn_has_kernel(nn, "squareplus");
    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return right ? 0 : 1;
}
