// What a training loop costs: kernels that are built, and bytes that cross the bus.
#include "common.h"

#define BATCH 4
#define SIDE 8

typedef struct trainer {
    nn_context *nn;
    nn_layer *model;
    nn_optimizer *optimizer;
} trainer;

static trainer start_training(const char *cache_directory)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = cache_directory;
    options.separate_buffers = true; // for the validation layers; see tests/slow
    nn_context *nn = nn_context_create(&options);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_conv2d_layer(nn, 1, 4, 3, 3, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_max_pool2d_layer(nn, 2, 2, NULL));
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, 36, 3, NULL));
    return (trainer){nn, model, nn_adamw(model, 1e-2, NULL)};
}

static double train_step(const trainer *self)
{
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor x = uploaded_noise(self->nn, NN_SHAPE(BATCH, 1, SIDE, SIDE), 0);
    nn_tensor y = nn_from_i32(self->nn, (const int32_t[BATCH]){0, 1, 2, 1}, NN_SHAPE(BATCH));
    nn_tensor loss = nn_cross_entropy(nn_forward(self->model, x), y, NULL);
    nn_minimize(self->optimizer, loss);
    double value = nn_item(loss);
    nn_scope_end(scope);
    assert_ok(self->nn);
    return value;
}

static void a_warm_cache_builds_nothing_and_repeats_every_bit(void **state)
{
    (void)state;
    double losses[2];
    for (int warm = 0; warm < 2; warm++) {
        trainer run = start_training(NULL);
        for (int step = 0; step < 3; step++)
            losses[warm] = train_step(&run);
        if (warm) {
            assert_int_equal(device_counter(run.nn, "kernels_compiled"), 0);
            assert_true(device_counter(run.nn, "kernels_loaded") > 0);
        }
        nn_context_destroy(run.nn);
    }
    assert_close(losses[1], losses[0], 0);
}

static void a_step_moves_only_the_batch_the_loss_and_the_fault_record(void **state)
{
    (void)state;
    trainer run = start_training(NULL);
    train_step(&run);
    train_step(&run);
    int64_t built = device_counter(run.nn, "kernels_compiled");
    int64_t uploaded = device_counter(run.nn, "upload_bytes");
    int64_t downloads = device_counter(run.nn, "downloads");
    int64_t downloaded = device_counter(run.nn, "download_bytes");
    train_step(&run);
    assert_int_equal(device_counter(run.nn, "kernels_compiled"), built);
    assert_int_equal(device_counter(run.nn, "upload_bytes") - uploaded,
                     BATCH * (SIDE * SIDE * sizeof(float) + sizeof(int32_t)));
    assert_int_equal(device_counter(run.nn, "downloads") - downloads, 2);
    assert_true(device_counter(run.nn, "download_bytes") - downloaded <= 64);
    nn_context_destroy(run.nn);
}

static int64_t kernels_built_with(const char *cache_directory)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = cache_directory;
    nn_context *nn = nn_context_create(&options);
    assert_true(computes(nn));
    int64_t built = device_counter(nn, "kernels_compiled");
    nn_context_destroy(nn);
    return built;
}

static void a_damaged_cache_is_rebuilt(void **state)
{
    (void)state;
    static const char *const damages[] = {"truncate -s -5", "truncate -s 0", "shred -n 1 -x"};
    const char *folder = temporary_path("new/cache");
    assert_true(kernels_built_with(folder) > 0);
    for (size_t i = 0; i < sizeof damages / sizeof *damages; i++) {
        assert_succeeded(run_command("%s new/cache/*", damages[i]));
        assert_true(kernels_built_with(folder) > 0);
        assert_int_equal(kernels_built_with(folder), 0);
    }
}

static void a_cache_that_cannot_be_written_costs_only_time(void **state)
{
    (void)state;
    const char *folder = formatted("%s/cache", write_text("file", "not a folder"));
    assert_true(kernels_built_with(folder) > 0);
    assert_true(kernels_built_with(folder) > 0);
}

static void count_trials(void *trials, nn_log_level level, const char *message)
{
    (void)level;
    *(int *)trials += strncmp(message, "tuning matmul", strlen("tuning matmul")) == 0;
}

static int trials_for_a_product(void)
{
    int trials = 0;
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = temporary_path("tuned");
    options.log = count_trials;
    options.log_user = &trials;
    nn_context *nn = nn_context_create(&options);
    nn_tensor ones = uploaded_ones(nn, NN_SHAPE(40, 40));
    float product[40 * 40] = {0};
    nn_to_f32(nn_matmul(ones, ones), product, nn_element_count(ones));
    assert_ok(nn);
    for (size_t i = 0; i < sizeof product / sizeof *product; i++)
        assert_close(product[i], 40, 0);
    nn_context_destroy(nn);
    return trials;
}

static void tuning_searches_a_product_only_once(void **state)
{
    (void)state;
    setenv("NN_LOG", "info", 1);
    assert_int_equal(trials_for_a_product(), 0);
    setenv("NN_GPU_TUNE", "1", 1);
    assert_true(trials_for_a_product() > 1);
    assert_int_equal(trials_for_a_product(), 0);
    unsetenv("NN_GPU_TUNE");
    unsetenv("NN_LOG");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_warm_cache_builds_nothing_and_repeats_every_bit),
        cmocka_unit_test(a_step_moves_only_the_batch_the_loss_and_the_fault_record),
        cmocka_unit_test(a_damaged_cache_is_rebuilt),
        cmocka_unit_test(a_cache_that_cannot_be_written_costs_only_time),
        cmocka_unit_test(tuning_searches_a_product_only_once),
    };
    return RUN_TESTS(tests);
}
