// A convolution in f64, with a bias for each output position, and one step of gradient descent.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

static nn_tensor loss_of(nn_tensor image, nn_tensor weight, nn_tensor bias, nn_tensor target)
{
    return nn_mse_loss(nn_conv2d(image, weight, bias, NULL), target, NULL);
}

int main(void)
{
    static const double pixels[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7};
    static const double offsets[] = {1e-9, 2e-9, 3e-9, 4e-9}; // f32 would lose these
    static const double correlation[] = {195, 177, 213, 222};

    nn_context *nn = nn_context_create(NULL);
    nn_tensor image = nn_from_f64(nn, pixels, NN_SHAPE(1, 1, 4, 4));
    nn_tensor weight = nn_reshape(nn_arange(nn, NN_F64, 1, 10, 1), NN_SHAPE(1, 1, 3, 3));
    nn_tensor bias = nn_from_f64(nn, offsets, NN_SHAPE(1, 2, 2)); // the shape of one output sample

    double output[4] = {0};
    bool right = nn_to_f64(nn_conv2d(image, weight, bias, NULL), output, 4) == NN_OK;
    for (int i = 0; i < 4; i++) {
        printf("%.9f\n", output[i]);
        right &= fabs(output[i] - (correlation[i] + offsets[i])) < 1e-12;
    }

    // Each position has its own bias, so one step of the right length reaches any target.
    nn_tensor target = nn_from_f64(nn, (double[]){1, -2, 3, -4}, NN_SHAPE(1, 1, 2, 2));
    nn_tensor before = loss_of(image, weight, bias, target);
    bias = nn_sub(bias, nn_mul_scalar(nn_grad(before, bias), 2));
    double after = nn_item(loss_of(image, weight, bias, target));
    printf("loss: %g, then %g\n", nn_item(before), after);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return right && after < 1e-24 ? 0 : 1;
}
