// The size of submissions, on the GPU of mock/gpu_api.c with its own clock and watchdog.
#include "support/support.h"

static int submissions;
static int waits;

static void count(void *user, nn_log_level level, const char *message)
{
    (void)user, (void)level;
    submissions += strcmp(message, "submission") == 0;
    waits += strcmp(message, "wait") == 0;
}

// Leaves the counts of the last product, or with one product those since the start.
static void multiply(const char *gpu, const char *cache, nn_dtype dtype, int64_t side, int products)
{
    setenv("MOCK_GPU", gpu, 1);
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = BUILD_DIRECTORY "/tests/libmock-gpu.so";
    options.cache_directory = *cache ? temporary_path(cache) : "";
    options.log = count;
    submissions = waits = 0;
    nn_context *nn = nn_context_create(&options);
    void *zeros = calloc((size_t)(side * side), sizeof(double));
    nn_tensor x = dtype == NN_F64 ? nn_from_f64(nn, zeros, NN_SHAPE(side, side))
                                  : nn_from_f32(nn, zeros, NN_SHAPE(side, side));
    free(zeros);
    for (int i = 0; i < products; i++) {
        if (i > 0)
            submissions = waits = 0;
        nn_tensor y = nn_matmul(x, x);
        nn_evaluate(nn, &y, 1);
    }
    assert_ok(nn);
    nn_context_destroy(nn);
}

// A product of this side takes 137 GFLOP.
#define SIDE 4096

static void a_slow_gpu_stays_clear_of_its_watchdog(void **state)
{
    (void)state;
    multiply("8 0 3 3", "", NN_F32, SIDE, 2);
    assert_in_range(submissions, 46 / 0.5, 46 / 0.05);
    assert_int_equal(waits, 0);
    multiply("8 0 100 100", "", NN_F32, SIDE, 2);
    assert_in_range(submissions, 3, 30);
}

static void f64_is_measured_apart(void **state)
{
    (void)state;
    multiply("20 1 5000 80", "", NN_F64, SIDE, 2);
    assert_in_range(submissions, 4, 40);
    multiply("20 1 5000 80", "", NN_F32, SIDE, 2);
    assert_int_equal(submissions, 1);
}

static void a_measurement_is_kept(void **state)
{
    (void)state;
    multiply("8 0 100 100", "cache", NN_F32, SIDE, 1);
    assert_true(waits > 0);
    multiply("8 0 100 100", "cache", NN_F32, SIDE, 1);
    assert_int_equal(waits, 0);
}

static void neither_an_ample_card_nor_a_small_plan_is_measured(void **state)
{
    (void)state;
    multiply("132 1 40000 20000", "", NN_F32, SIDE, 1);
    assert_int_equal(submissions, 1);
    assert_int_equal(waits, 0);
    multiply("8 0 3 3", "", NN_F32, 64, 1);
    assert_int_equal(submissions, 1);
    assert_int_equal(waits, 0);
}

// This GPU computes nothing, so it fails any check.
static void an_ample_card_is_checked_only_if_the_verdict_can_be_kept(void **state)
{
    (void)state;
    unsetenv("NN_GPU_CHECK");
    const char *open = "nnprobe --backend " BUILD_DIRECTORY "/tests/libmock-gpu.so";
    const char *unwritable = formatted("%s/cache", write_text("file", "not a folder"));
    assert_succeeded(run_command("MOCK_GPU='132 1 9 9' NN_CACHE_DIR= %s", open));
    assert_contains(run_command("MOCK_GPU='132 1 9 9' NN_CACHE_DIR=%s %s", unwritable, open).out,
                    "not run: no cache");
    assert_refused(run_command("MOCK_GPU='132 1 9 9' NN_CACHE_DIR=kept %s", open), "failed the");
    assert_refused(run_command("MOCK_GPU='8 0 9 9' NN_CACHE_DIR= %s", open), "failed the");
}

int main(void)
{
    setenv("NN_GPU_CHECK", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_gpu_stays_clear_of_its_watchdog),
        cmocka_unit_test(f64_is_measured_apart),
        cmocka_unit_test(a_measurement_is_kept),
        cmocka_unit_test(neither_an_ample_card_nor_a_small_plan_is_measured),
        cmocka_unit_test(an_ample_card_is_checked_only_if_the_verdict_can_be_kept),
    };
    return RUN_TESTS(tests);
}
