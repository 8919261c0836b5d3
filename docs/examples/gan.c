// A generative adversarial network, with two optimizers, learns to draw from a normal distribution.
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { NOISE = 4, BATCH = 128, STEPS = 2000 };

#define MEAN 2.0
#define DEVIATION 0.5

static nn_layer *network(nn_context *nn, int64_t inputs)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, inputs, 32, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 32, 1, NULL));
    return model;
}

static nn_optimizer *optimizer(nn_layer *model, double rate)
{
    nn_optimizer_options options;
    nn_adam_options_init(&options, sizeof options);
    options.beta1 = 0.5;
    nn_optimizer *adam = nn_adam(model, rate, &options);
    nn_schedule_options schedule = {sizeof schedule, NN_DECAY_LINEAR, .steps = STEPS};
    nn_set_schedule(adam, &schedule);
    return adam;
}

static nn_tensor generate(nn_layer *generator, int64_t count)
{
    nn_context *nn = nn_layer_context(generator);
    return nn_forward(generator, nn_random_normal(nn, NN_F32, NN_SHAPE(count, NOISE), 0, 1));
}

// The critic's loss if the samples are real, or else generated.
static nn_tensor judge(nn_layer *critic, nn_tensor samples, bool real)
{
    nn_tensor logits = nn_forward(critic, samples);
    return nn_bce_with_logits_loss(logits, (real ? nn_ones_like : nn_zeros_like)(logits), NULL);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *generator = network(nn, NOISE);
    nn_layer *critic = network(nn, 1);
    nn_optimizer *for_generator = optimizer(generator, 0.001);
    nn_optimizer *for_critic = optimizer(critic, 0.01);

    // An optimizer differentiates only for its own variables, so nothing needs to be detached.
    for (int step = 0; step < STEPS; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor real = nn_random_normal(nn, NN_F32, NN_SHAPE(BATCH, 1), MEAN, DEVIATION);
        nn_tensor fake = generate(generator, BATCH);
        nn_minimize(for_critic, nn_add(judge(critic, real, true), judge(critic, fake, false)));
        nn_minimize(for_generator, judge(critic, fake, true));
        nn_scope_end(scope);
    }

    nn_tensor samples = generate(generator, 10000);
    double mean = nn_item(nn_mean(samples, NN_ALL_AXES, false));
    double deviation = sqrt(nn_item(nn_variance(samples, NN_ALL_AXES, 1, false)));
    printf("mean %.3f (truly %g), deviation %.3f (truly %g)\n", mean, MEAN, deviation, DEVIATION);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(fabs(mean - MEAN) < 0.1 && fabs(deviation - DEVIATION) < 0.1);
}
