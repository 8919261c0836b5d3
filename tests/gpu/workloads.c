// Small models train on the device as they do on the CPU.
#include "common.h"

enum { STEPS = 3, BATCH = 4, CLASSES = 3 };

typedef struct workload {
    void (*add_layers)(nn_context *nn, nn_layer *model);
    nn_shape input;
    int64_t features; // that the layers leave of a sample
} workload;

static void add_convolutions(nn_context *nn, nn_layer *model)
{
    nn_append(model, nn_conv2d_layer(nn, 3, 16, 3, 3, NULL));
    nn_append(model, nn_batch_norm_layer(nn, 16, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_max_pool2d_layer(nn, 2, 2, NULL));
}

static void add_attention(nn_context *nn, nn_layer *model)
{
    nn_append(model, nn_layer_norm_layer(nn, NN_SHAPE(64), NULL));
    nn_append(model, nn_attention_layer(nn, 64, 1, NULL));
    nn_append(model, nn_activation(nn, nn_gelu_tanh));
}

static void train(const char *backend, const workload *work, double *losses)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = backend;
    nn_context *nn = nn_context_create(&options);
    nn_layer *model = nn_sequential(nn);
    work->add_layers(nn, model);
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, work->features, CLASSES, NULL));
    nn_optimizer *optimizer = nn_sgd(model, 0.003, NULL);
    nn_tensor x = uploaded_noise(nn, work->input, 1);
    nn_tensor y = nn_from_i32(nn, (const int32_t[BATCH]){0, 1, 2, 1}, NN_SHAPE(BATCH));
    for (int step = 0; step < STEPS; step++) {
        nn_tensor loss = nn_cross_entropy(nn_forward(model, x), y, NULL);
        nn_minimize(optimizer, loss);
        losses[step] = nn_item(loss);
    }
    assert_ok(nn);
    nn_context_destroy(nn);
}

static void compare(workload work)
{
    double got[STEPS];
    double want[STEPS];
    train(NULL, &work, got);
    train("cpu", &work, want);
    assert_true(want[STEPS - 1] < want[0] - 0.001);
    for (int step = 0; step < STEPS; step++)
        assert_close(got[step], want[step], 2e-5);
}

static void a_convolutional_network_has_the_cpus_losses(void **state)
{
    (void)state;
    compare((workload){add_convolutions, NN_SHAPE(BATCH, 3, 14, 14), INT64_C(16) * 6 * 6});
}

static void attention_has_the_cpus_losses(void **state)
{
    (void)state;
    compare((workload){add_attention, NN_SHAPE(BATCH, 24, 64), INT64_C(24) * 64});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolutional_network_has_the_cpus_losses),
        cmocka_unit_test(attention_has_the_cpus_losses),
    };
    return RUN_TESTS(tests);
}
