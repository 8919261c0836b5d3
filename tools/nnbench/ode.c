// The workload ode: a small network is the slope of an ODE, and is trained through the integrator.
#include "workloads.h"

typedef struct integrator {
    nn_layer *field;
    double step; // of time
} integrator;

nn_layer *perceptron(nn_context *nn, int64_t inputs, int64_t width, int64_t outputs)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, inputs, width, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, width, outputs, NULL));
    return model;
}

nn_tensor advanced(nn_tensor y, nn_tensor slope, double time)
{
    return nn_add(y, nn_mul_scalar(slope, time));
}

nn_tensor runge_kutta(nn_layer *field, nn_tensor y, double h)
{
    nn_tensor k1 = nn_forward(field, y);
    nn_tensor k2 = nn_forward(field, advanced(y, k1, h / 2));
    nn_tensor k3 = nn_forward(field, advanced(y, k2, h / 2));
    nn_tensor k4 = nn_forward(field, advanced(y, k3, h));
    return advanced(y, nn_add(advanced(advanced(k1, k2, 2), k3, 2), k4), h / 6);
}

static void take_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const integrator *self = user;
    outputs[0] = runge_kutta(self->field, inputs[0], self->step);
}

// From time 0 to 1.
static void integrate(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    int64_t steps = (int64_t)nn_layer_setting(self, 0).value;
    integrator method = {nn_layer_find(self, "field"), 1.0 / (double)steps};
    nn_loop_description loop = {sizeof loop, .steps = steps, .state_count = 1, .checkpoint = true};
    nn_loop(nn_layer_context(self), take_step, &method, &loop, NN_NO_TENSOR, inputs, outputs);
}

static nn_tensor miss(nn_layer *model, const nn_tensor *batch)
{
    return nn_mse_loss(nn_forward(model, batch[0]), batch[1], NULL);
}

training ode(nn_context *nn, workload_sizes sizes)
{
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.settings = &(nn_setting){"steps", (double)sizes.length};
    options.setting_count = 1;
    nn_layer *model = nn_layer_create(nn, "ode", integrate, &options);
    nn_layer_set_child(model, "field", perceptron(nn, 2, sizes.width, 2));
    nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, 2), 0, 1);
    nn_tensor y = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, 2), 0, 1);
    return (training){model, miss, {x, y}, 2, nn_adamw(model, 1e-4, NULL)};
}
