// The workloads fno, a Fourier neural operator, and gp, a Gaussian process.
#include "workloads.h"

enum { POINTS_PER_MODE = 8, PROJECTION_WIDTH = 128 };

// x [batch, points, channels]. Each of the lowest modes has its own matrix.
static void fourier_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor weight = nn_weight(self, 0);
    nn_tensor modes = nn_rfft(inputs[0], NN_AXES(1), NN_FFT_BACKWARD);
    modes = nn_transpose(nn_slice(modes, 1, 0, nn_size(weight, 0), 1), 0, 1);
    modes = nn_transpose(nn_complex_matmul(modes, weight), 0, 1);
    nn_tensor waves = nn_irfft(modes, NN_AXES(1), nn_size(inputs[0], 1), NN_FFT_BACKWARD);
    outputs[0] = nn_gelu(nn_add(waves, nn_forward(nn_layer_find(self, "local"), inputs[0])));
}

static nn_layer *fourier_layer(nn_context *nn, int64_t modes, int64_t width)
{
    nn_layer *self = nn_layer_create(nn, "fourier", fourier_forward, NULL);
    nn_shape shape = NN_SHAPE(modes, width, width, 2);
    nn_add_parameter(self, "weight", nn_random_normal(nn, NN_F32, shape, 0, 1 / (double)width));
    nn_layer_set_child(self, "local", nn_linear(nn, width, width, NULL));
    return self;
}

static nn_tensor squared_error(nn_layer *model, const nn_tensor *batch)
{
    return nn_mse_loss(nn_forward(model, batch[0]), batch[1], NULL);
}

training fno(nn_context *nn, workload_sizes sizes)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 2, sizes.width, NULL));
    for (int64_t i = 0; i < sizes.depth && !nn_failed(nn); i++)
        nn_append(model, fourier_layer(nn, (sizes.length - 1) / POINTS_PER_MODE + 1, sizes.width));
    nn_append(model, nn_linear(nn, sizes.width, PROJECTION_WIDTH, NULL));
    nn_append(model, nn_activation(nn, nn_gelu));
    nn_append(model, nn_linear(nn, PROJECTION_WIDTH, 1, NULL));
    nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, sizes.length, 2), 0, 1);
    nn_tensor y = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, sizes.length, 1), 0, 1);
    return (training){model, squared_error, {x, y}, 2, nn_adamw(model, 1e-4, NULL)};
}

// ---- The Gaussian process -----------------------------------------------------------------------

enum { LOG_LENGTHS, LOG_SIGNAL, LOG_NOISE };

// The covariance of the values at x [n, features]: a squared exponential, and noise.
static void covariance_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    int64_t n = nn_size(inputs[0], 0);
    nn_tensor x = nn_div(inputs[0], nn_exp(nn_weight(self, LOG_LENGTHS)));
    nn_tensor halves = nn_mul_scalar(nn_sum(nn_square(x), NN_AXES(1), true), 0.5);
    nn_tensor exponent = nn_matmul(x, nn_transpose(x, 0, 1));
    exponent = nn_sub(exponent, nn_sub(halves, nn_weight(self, LOG_SIGNAL)));
    exponent = nn_sub(exponent, nn_transpose(halves, 0, 1));
    nn_tensor noise = nn_exp(nn_weight(self, LOG_NOISE));
    outputs[0] = nn_add(nn_exp(exponent), nn_mul(noise, nn_eye(x.context, NN_F32, n, n)));
}

// The negative logarithm of the marginal likelihood, but for a constant.
static nn_tensor unlikelihood(nn_layer *model, const nn_tensor *batch)
{
    nn_tensor factor = nn_cholesky(nn_forward(model, batch[0]), false);
    nn_tensor whitened = nn_solve_triangular(factor, batch[1], false, false);
    nn_tensor misfit = nn_mul_scalar(nn_sum(nn_square(whitened), NN_ALL_AXES, false), 0.5);
    return nn_add(misfit, nn_sum(nn_log(nn_diagonal(factor, 0)), NN_ALL_AXES, false));
}

training gp(nn_context *nn, workload_sizes sizes)
{
    nn_layer *model = nn_layer_create(nn, "covariance", covariance_forward, NULL);
    nn_add_parameter(model, "log_lengths", nn_zeros(nn, NN_F32, NN_SHAPE(sizes.width)));
    nn_add_parameter(model, "log_signal", nn_zeros(nn, NN_F32, NN_SHAPE(1)));
    nn_add_parameter(model, "log_noise", nn_full(nn, NN_F32, NN_SHAPE(1), -2));
    nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, sizes.width), 0, 1);
    nn_tensor y = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, 1), 0, 1);
    return (training){model, unlikelihood, {x, y}, 2, nn_adamw(model, 1e-4, NULL)};
}
