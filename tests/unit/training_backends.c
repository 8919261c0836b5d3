// Whole models train on every backend as they do on the CPU with no fusion and no fast kernel.
#include "layer_helpers.h"

enum { STEPS = 3, CLASSES = 3 };

typedef struct job {
    nn_layer *model;
    nn_optimizer *optimizer;
    nn_tensor x;
} job;

static job image_classifier(nn_context *nn)
{
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.bias = NN_BIAS_NONE;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_conv2d_layer(nn, 2, 4, 3, 3, &options));
    nn_append(model, nn_batch_norm_layer(nn, 4, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_max_pool2d_layer(nn, 2, 2, NULL));
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_dropout_layer(nn, 0.25));
    nn_append(model, nn_linear(nn, 16, CLASSES, NULL));
    nn_optimizer *adamw = nn_adamw(model, 0.01, NULL);
    nn_set_schedule(adamw, &(nn_schedule_options){sizeof(nn_schedule_options), NN_DECAY_COSINE,
                                                  .steps = STEPS});
    return (job){model, adamw, wave(nn, 0, NN_SHAPE(4, 2, 6, 6))};
}

static job sequence_model(nn_context *nn)
{
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = true;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_embedding_layer(nn, CLASSES, 8, NULL));
    nn_append(model, nn_lstm_layer(nn, 8, 8, NULL));
    nn_append(model, nn_transformer_layer(nn, 8, 2, 8, &options));
    return (job){model, nn_sgd(model, 0.1, NULL), INTEGERS(nn, NN_SHAPE(2, 2), 0, 2, 2, 1)};
}

static void check_training(nn_context *nn, job (*build)(nn_context *nn))
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    options.fuse = options.fast_kernels = false;
    nn_context *contexts[] = {nn, nn_context_create(&options)};
    job jobs[] = {build(contexts[0]), build(contexts[1])};
    double losses[STEPS][2];
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < 2; i++) {
            nn_scope scope = nn_scope_begin(contexts[i]);
            nn_tensor scores = nn_flatten(nn_forward(jobs[i].model, jobs[i].x), 0, -2);
            nn_tensor labels = INTEGERS(contexts[i], NN_SHAPE(4), 2, 0, 1, 2);
            nn_tensor loss = nn_cross_entropy(scores, labels, NULL);
            nn_minimize(jobs[i].optimizer, loss);
            losses[step][i] = nn_item(loss);
            nn_scope_end(scope);
        }
        assert_close(losses[step][0], losses[step][1], 1e-5);
    }
    assert_true(losses[STEPS - 1][0] < losses[0][0]);
    assert_same_weights(jobs[0].model, jobs[1].model, 1e-4);
    nn_context_destroy(contexts[1]);
}

static void a_cnn_with_batch_norm_and_dropout_trains_alike(void **state)
{
    check_training(*state, image_classifier);
}

static void an_lstm_and_a_transformer_train_alike(void **state)
{
    check_training(*state, sequence_model);
}

static void a_layer_that_came_after_the_optimizer_is_not_left_untrained(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_network(nn);
    nn_optimizer *sgd = nn_sgd(model, 0.1, NULL);
    train_small(sgd, model, 1);
    nn_layer_set_child(model, "2", nn_linear(nn, 4, 2, NULL));
    train_small(sgd, model, 1);
    assert_error(nn, NN_ERROR_STATE, "\"2.weight\"", "nothing trains it");
    nn_tensor before = snapshot(nn_layer_variable(model, "2.bias"));
    nn_optimizer_add_layer(sgd, model, "2", 0.1, NULL);
    train_small(sgd, model, 1);
    assert_true(nn_item(total(nn_abs(nn_sub(nn_layer_variable(model, "2.bias"), before)))) > 0);

    nn_append(model, nn_linear(nn, 2, 2, NULL));
    nn_freeze(model, "3", true);
    train_small(sgd, model, 1);
    nn_tensor loss = small_loss(model);
    nn_layer_destroy(model);
    nn_set_skip_non_finite(sgd, true);
    nn_minimize(sgd, loss);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_cnn_with_batch_norm_and_dropout_trains_alike),
        CONTEXT_TEST(an_lstm_and_a_transformer_train_alike),
        CONTEXT_TEST(a_layer_that_came_after_the_optimizer_is_not_left_untrained),
    };
    return RUN_TESTS(tests);
}
