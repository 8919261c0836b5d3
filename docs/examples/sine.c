// Fits a sine, with a compiled step and a cosine schedule.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { STEPS = 1000 };

typedef struct trainer {
    nn_layer *model;
    nn_optimizer *adam;
} trainer;

// Runs once, to be traced. Every later call replays what it did.
static void train(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const trainer *self = user;
    outputs[0] = nn_mse_loss(nn_forward(self->model, inputs[0]), nn_sin(inputs[0]), NULL);
    nn_minimize(self->adam, outputs[0]);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 1, 64, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 64, 64, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 64, 1, NULL));
    nn_optimizer *adam = nn_adam(model, 0.01, NULL);

    nn_schedule_options schedule;
    nn_schedule_options_init(&schedule, sizeof schedule);
    schedule.decay = NN_DECAY_COSINE;
    schedule.steps = STEPS;
    nn_set_schedule(adam, &schedule);

    trainer self = {model, adam};
    nn_compiled *step = nn_compile(nn, train, &self, 1, 1);
    for (int i = 0; i < STEPS; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor x = nn_random_uniform(nn, NN_F32, NN_SHAPE(64, 1), -M_PI, M_PI);
        nn_tensor loss;
        nn_call(step, &x, &loss);
        if (i % 200 == 0)
            printf("step %d: loss %.2g\n", i, nn_item(loss));
        nn_scope_end(scope);
    }

    nn_tensor x = nn_unsqueeze(nn_linspace(nn, NN_F32, -3, 3, 200), 1);
    nn_tensor errors = nn_abs(nn_sub(nn_forward(model, x), nn_sin(x)));
    double worst = nn_item(nn_max(errors, NN_ALL_AXES, false));
    printf("largest error on [-3, 3]: %.4f\n", worst);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(worst < 0.03);
}
