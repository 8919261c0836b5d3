// The value and Jacobian of a small network at one point, as a simulation's inner loop calls it,
// against the same arithmetic in plain C.
#include "bench.h"

#include <math.h>
#include <stdio.h>

enum { INPUTS = 8, WIDTH = 64, OUTPUTS = 4, LAYERS = 3 };

static const int widths[LAYERS + 1] = {INPUTS, WIDTH, WIDTH, OUTPUTS};

typedef struct answer {
    double value[OUTPUTS];
    double jacobian[OUTPUTS * INPUTS];
} answer;

typedef struct simulation {
    nn_context *nn;
    nn_layer *model;
    nn_compiled *compiled;
    double weights[LAYERS][WIDTH * WIDTH];
    double biases[LAYERS][WIDTH];
    double x[INPUTS];
    answer from_library;
    answer from_plain_c;
} simulation;

static void value_and_jacobian(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(user, inputs[0]);
    outputs[1] = nn_jacobian(outputs[0], inputs[0]);
}

static void call_library(void *user)
{
    simulation *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor x = nn_from_f64(self->nn, self->x, NN_SHAPE(1, INPUTS));
    nn_tensor outputs[2];
    nn_call(self->compiled, &x, outputs);
    nn_to_f64(outputs[0], self->from_library.value, OUTPUTS);
    nn_to_f64(outputs[1], self->from_library.jacobian, OUTPUTS * INPUTS);
    nn_scope_end(scope);
}

// Each has its sizes as constants once it is inlined, as hand-written code would.
static inline void affine(const double *restrict weight, const double *restrict bias,
                          const double *restrict x, double *restrict y, int inputs, int outputs)
{
    for (int i = 0; i < outputs; i++) {
        double sum = bias[i];
        for (int j = 0; j < inputs; j++)
            sum += weight[i * inputs + j] * x[j];
        y[i] = sum;
    }
}

// Takes a gradient back through tanh, whose results are y, and through the layer before it.
static inline void pull_back(const double *restrict weight, const double *restrict y,
                             const double *restrict upstream, double *restrict gradient, int inputs)
{
    for (int j = 0; j < inputs; j++)
        gradient[j] = 0;
    for (int i = 0; i < WIDTH; i++) {
        double slope = upstream[i] * (1 - y[i] * y[i]);
        for (int j = 0; j < inputs; j++)
            gradient[j] += slope * weight[i * inputs + j];
    }
}

static void call_plain_c(void *user)
{
    simulation *self = user;
    answer *found = &self->from_plain_c;
    double first[WIDTH];
    double second[WIDTH];
    affine(self->weights[0], self->biases[0], self->x, first, INPUTS, WIDTH);
    for (int i = 0; i < WIDTH; i++)
        first[i] = tanh(first[i]);
    affine(self->weights[1], self->biases[1], first, second, WIDTH, WIDTH);
    for (int i = 0; i < WIDTH; i++)
        second[i] = tanh(second[i]);
    affine(self->weights[2], self->biases[2], second, found->value, WIDTH, OUTPUTS);
    for (int output = 0; output < OUTPUTS; output++) {
        double gradient[WIDTH];
        pull_back(self->weights[1], second, self->weights[2] + output * WIDTH, gradient, WIDTH);
        pull_back(self->weights[0], first, gradient, found->jacobian + output * INPUTS, INPUTS);
    }
}

static void prepare(simulation *self)
{
    nn_context *nn = self->nn;
    self->model = nn_sequential(nn);
    for (int i = 0; i < LAYERS; i++) {
        nn_layer *layer = nn_linear(nn, widths[i], widths[i + 1], NULL);
        nn_layer_convert(layer, NN_F64);
        nn_to_f64(nn_layer_variable(layer, "weight"), self->weights[i], widths[i] * widths[i + 1]);
        nn_to_f64(nn_layer_variable(layer, "bias"), self->biases[i], widths[i + 1]);
        nn_append(self->model, layer);
        if (i < LAYERS - 1)
            nn_append(self->model, nn_activation(nn, nn_tanh));
    }
    for (int i = 0; i < INPUTS; i++)
        self->x[i] = sin(i + 1);
    self->compiled = nn_compile(nn, value_and_jacobian, self->model, 1, 2);
}

static bool agree(const double *a, const double *b, int count)
{
    for (int i = 0; i < count; i++)
        if (!(fabs(a[i] - b[i]) < 1e-12))
            return false;
    return true;
}

int bench_point(const bench_settings *settings)
{
    static simulation self;
    self.nn = open_context(&(bench_settings){0}, NULL);
    prepare(&self);
    const task tasks[] = {{self.nn, call_library, &self}, {self.nn, call_plain_c, &self}};
    result found = {.workload = "point", .precision = "f64", .first_step_ms = mean_ms(tasks, 1)};
    double times[2];
    median_ms(tasks, 2, settings->seconds / 2, times);
    if (!agree(self.from_library.value, self.from_plain_c.value, OUTPUTS) ||
        !agree(self.from_library.jacobian, self.from_plain_c.jacobian, OUTPUTS * INPUTS))
        nn_fail(self.nn, NN_ERROR_BACKEND, "the results differ from those of plain C");
    found.ms = times[0];
    found.extras[0] = (extra_figure){"plain_c_ms", times[1]};
    print_result(settings, self.nn, &found);
    if (settings->profile)
        print_profile(settings, tasks, "point");
    return close_context(self.nn, "point");
}
