// A Fourier neural operator learns to advance Burgers' equation, u_t + u u_x = 0.1 u_xx, from t = 0
// to 1 on a circle. It trains on 64 points, and is then as good on 251: its weights belong to
// modes, and not to a grid.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { MODES = 12, WIDTH = 16, STEPS = 600 };
static const double viscosity = 0.1;

// x is [batch, points, channels]. Each of the lowest modes has a complex matrix of its own.
static void fourier_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor x = inputs[0];
    nn_tensor modes = nn_slice(nn_rfft(x, NN_AXES(1), NN_FFT_BACKWARD), 1, 0, MODES, 1);
    modes = nn_complex_matmul(nn_transpose(modes, 0, 1), nn_weight(self, 0));
    nn_tensor y = nn_irfft(nn_transpose(modes, 0, 1), NN_AXES(1), nn_size(x, 1), NN_FFT_BACKWARD);
    outputs[0] = nn_gelu(nn_add(y, nn_forward(nn_layer_find(self, "local"), x)));
}

static nn_layer *fourier_layer(nn_context *nn)
{
    nn_layer *self = nn_layer_create(nn, "fourier", fourier_forward, NULL);
    nn_shape shape = NN_SHAPE(MODES, WIDTH, WIDTH, 2);
    nn_add_parameter(self, "weight", nn_random_normal(nn, NN_F32, shape, 0, 1.0 / WIDTH));
    nn_layer_set_child(self, "local", nn_linear(nn, WIDTH, WIDTH, NULL));
    return self;
}

// The exact solution, by Cole and Hopf: u = -2 viscosity h_x / h, where h spreads like heat.
static nn_tensor solution(nn_tensor heat, double time)
{
    int64_t points = nn_size(heat, 1);
    nn_tensor modes = nn_rfft(heat, NN_AXES(1), NN_FFT_BACKWARD);
    nn_tensor k = nn_arange(heat.context, NN_F32, 0, (double)nn_size(modes, 1), 1);
    nn_tensor decay = nn_exp(nn_mul_scalar(nn_square(k), -viscosity * time));
    modes = nn_mul(modes, nn_unsqueeze(decay, 1));
    nn_tensor slopes = nn_complex_mul(modes, nn_complex(nn_zeros_like(k), k));
    nn_tensor ratio = nn_div(nn_irfft(slopes, NN_AXES(1), points, NN_FFT_BACKWARD),
                             nn_irfft(modes, NN_AXES(1), points, NN_FFT_BACKWARD));
    return nn_unsqueeze(nn_mul_scalar(ratio, -2 * viscosity), 2);
}

// The error on new random waves, as a share of the solution's size.
static nn_tensor relative_error(nn_layer *model, int64_t batch, int64_t points)
{
    nn_context *nn = nn_layer_context(model);
    nn_tensor few_modes = nn_random_normal(nn, NN_F32, NN_SHAPE(batch, 4, 2), 0, 0.3);
    nn_tensor heat = nn_exp(nn_irfft(few_modes, NN_AXES(1), points, NN_FFT_FORWARD));
    nn_tensor later = solution(heat, 1);
    nn_tensor errors = nn_sub(nn_forward(model, solution(heat, 0)), later);
    return nn_div(nn_norm(errors, 2, NN_ALL_AXES, false), nn_norm(later, 2, NN_ALL_AXES, false));
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 1, WIDTH, NULL));
    for (int i = 0; i < 3; i++)
        nn_append(model, fourier_layer(nn));
    nn_append(model, nn_linear(nn, WIDTH, 1, NULL));
    nn_optimizer *adam = nn_adam(model, 0.01, NULL);

    nn_schedule_options schedule;
    nn_schedule_options_init(&schedule, sizeof schedule);
    schedule.decay = NN_DECAY_COSINE;
    schedule.steps = STEPS;
    nn_set_schedule(adam, &schedule);

    for (int i = 0; i < STEPS; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor error = relative_error(model, 16, 64);
        nn_minimize(adam, error);
        if (i % 100 == 0)
            printf("step %d: error %.3f\n", i, nn_item(error));
        nn_scope_end(scope);
    }
    double error = nn_item(relative_error(model, 100, 251));
    printf("error on 251 points: %.3f\n", error);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(error < 0.03);
}
