// A neural ODE: a network learns the slope dy/dt of a damped spiral from points on its paths, by
// the gradient through a Runge-Kutta integrator. It then follows a new path for twice as long.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

#define TIME_STEP 0.1
#define DAMPING 0.1

enum { PATHS = 16, STEPS = 20 };

static nn_tensor advanced(nn_tensor y, nn_tensor slope, double time)
{
    return nn_add(y, nn_mul_scalar(slope, time));
}

// The state is y. Each trip also gives it as its row of the path.
static void runge_kutta(void *field, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor y = inputs[0];
    nn_tensor k1 = nn_forward(field, y);
    nn_tensor k2 = nn_forward(field, advanced(y, k1, TIME_STEP / 2));
    nn_tensor k3 = nn_forward(field, advanced(y, k2, TIME_STEP / 2));
    nn_tensor k4 = nn_forward(field, advanced(y, k3, TIME_STEP));
    nn_tensor sum = nn_add(advanced(advanced(k1, k2, 2), k3, 2), k4);
    outputs[0] = outputs[1] = advanced(y, sum, TIME_STEP / 6);
}

// From starts [paths, 2] to paths [steps, paths, 2].
static nn_tensor integrate(nn_layer *field, nn_tensor starts, int64_t steps)
{
    nn_loop_description loop = {sizeof loop, .steps = steps, .state_count = 1, .output_count = 1};
    nn_tensor results[2]; // the last state, and the paths
    nn_loop(starts.context, runge_kutta, field, &loop, NN_NO_TENSOR, &starts, results);
    return results[1];
}

// The true paths: each start turns at one radian in a unit of time, and shrinks.
static nn_tensor spirals(nn_tensor starts, int64_t steps)
{
    nn_tensor time =
        nn_linspace(starts.context, NN_F32, TIME_STEP, TIME_STEP * (double)steps, steps);
    time = nn_reshape(time, NN_SHAPE(steps, 1, 1));
    nn_tensor turn = nn_from_f32(starts.context, (float[]){0, 1, -1, 0}, NN_SHAPE(2, 2));
    nn_tensor turned =
        nn_add(nn_mul(starts, nn_cos(time)), nn_mul(nn_matmul(starts, turn), nn_sin(time)));
    return nn_mul(turned, nn_exp(nn_mul_scalar(time, -DAMPING)));
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *field = nn_sequential(nn);
    nn_append(field, nn_linear(nn, 2, 32, NULL));
    nn_append(field, nn_activation(nn, nn_tanh));
    nn_append(field, nn_linear(nn, 32, 2, NULL));
    nn_optimizer *adam = nn_adam(field, 0.02, NULL);

    for (int step = 0; step < 600 && !nn_failed(nn); step++) {
        nn_set_learning_rate(adam, 0, 0.02 * (1 - step / 600.0));
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor starts = nn_random_uniform(nn, NN_F32, NN_SHAPE(PATHS, 2), -1, 1);
        nn_tensor loss = nn_mse_loss(integrate(field, starts, STEPS), spirals(starts, STEPS), NULL);
        nn_want(loss);
        nn_minimize(adam, loss);
        if (step % 100 == 0)
            printf("step %d: loss %.3g\n", step, nn_item(loss));
        nn_scope_end(scope);
    }

    nn_tensor start = nn_from_f32(nn, (float[]){0.8F, -0.3F}, NN_SHAPE(1, 2));
    nn_tensor errors = nn_sub(integrate(field, start, 2 * STEPS), spirals(start, 2 * STEPS));
    double worst = nn_item(nn_max(nn_abs(errors), NN_ALL_AXES, false));
    printf("largest error on a new path: %.2g\n", worst);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(worst < 0.05);
}
