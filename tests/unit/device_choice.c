// Passing over a slow GPU, and naming a device for a missing dtype. The clock is a mock's.
#include "support/mock.h"
#include "support/support.h"

static const char *warning;
static int runs; // that the mocks report

static void note(void *user, nn_log_level level, const char *message)
{
    (void)user, (void)level;
    if (strcmp(message, "run") == 0)
        runs++;
    else
        warning = formatted("%s", message);
}

static nn_context *open_device(const char *backend, const char *cache)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = backend;
    options.cache_directory = *cache ? temporary_path(cache) : "";
    options.log = note;
    warning = "";
    runs = 0;
    return nn_context_create(&options);
}

static void assert_chooses(const char *backend, const char *cache, const char *id)
{
    nn_context *nn = open_device(backend, cache);
    assert_ok(nn);
    assert_string_equal(nn_context_device_id(nn), id);
    nn_context_destroy(nn);
}

static void only_a_clearly_slower_gpu_is_passed_over(void **state)
{
    (void)state;
    const char *const rows[][3] = {
        // Vulkan's device, OpenCL's, and the choice beside a CPU of 100 GFLOP/s
        {"integrated gflops=900", "", "vulkan:0"},
        {"integrated gflops=70", "", "vulkan:0"},
        {"discrete gflops=30", "integrated gflops=400", "opencl:0"},
        {"integrated gflops=4", "integrated gflops=3", "cpu:0"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        new_mock_folder();
        add_mock("cpu", "processor gflops=100");
        add_mock("vulkan", rows[i][0]);
        add_mock("opencl", rows[i][1]);
        assert_chooses("auto", "", rows[i][2]);
    }
    assert_contains(warning, "passed over vulkan:0");
    assert_contains(warning, "at 4% of the CPU's rate");
    assert_chooses("vulkan", "", "vulkan:0");
    assert_int_equal(runs, 0);
}

static void the_measurement_is_made_once(void **state)
{
    (void)state;
    add_mock("cpu", "processor gflops=100");
    add_mock("vulkan", "integrated gflops=4");
    for (int round = 0; round < 2; round++) {
        assert_chooses("auto", "new/cache", "cpu:0");
        assert_true(runs > 0);
        assert_chooses("auto", "new/cache", "cpu:0");
        assert_int_equal(runs, 0);
        assert_succeeded(run_command("shred -n 1 -x new/cache/*"));
    }
}

static void a_gpu_that_cannot_be_slow_is_not_measured(void **state)
{
    (void)state;
    add_mock("cpu", "processor gflops=100");
    add_mock("vulkan", "discrete");
    assert_chooses("auto", "", "vulkan:0");
    assert_int_equal(runs, 0);
}

static void assert_advises(const char *backend, const char *advice)
{
    nn_context *nn = open_device(backend, "");
    nn_zeros(nn, NN_F64, NN_SHAPE(2));
    assert_error(nn, NN_ERROR_UNSUPPORTED, formatted("does not support f64; use %s", advice));
    nn_context_destroy(nn);
}

static void a_missing_dtype_names_a_device_that_has_it(void **state)
{
    (void)state;
    add_mock("vulkan", "discrete single");
    add_mock("opencl", "software integrated");
    assert_advises("auto", "NN_BACKEND=opencl:1 or cpu");
    assert_advises("vulkan", "NN_BACKEND=cpu");
}

// ---- Two APIs of one card -----------------------------------------------------------------------

static nn_tensor product_of_side(nn_context *nn, int64_t side)
{
    nn_tensor x = nn_ones(nn, NN_F32, NN_SHAPE(side, side));
    return nn_matmul(x, x);
}

static void only_large_products_move_to_better_matrix_units(void **state)
{
    (void)state;
    const struct {
        const char *backend, *opencl;
        int64_t side;
        const char *id, *warning;
    } rows[] = {
        {"auto", "discrete matrices", 1024, "opencl:0", ""},
        {"auto", "discrete matrices", 512, "vulkan:0", ""},
        {"vulkan", "discrete matrices", 1024, "vulkan:0", ""},
        {"auto", "discrete", 1024, "vulkan:0", ""},
        {"auto", "integrated matrices", 1024, "vulkan:0", ""},
        {"auto", "closed matrices", 1024, "vulkan:0", "the device is busy"},
        {"auto", "discrete matrices single", 1024, "vulkan:0", "cannot hold the same tensors"},
        {"auto", "discrete matrices cramped", 1024, "vulkan:0", "exceeds the limit"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        new_mock_folder();
        add_mock("vulkan", "discrete");
        add_mock("opencl", rows[i].opencl);
        nn_context *nn = open_device(rows[i].backend, "");
        nn_tensor large = nn_variable(nn_arange(nn, NN_F32, 0, 1000, 1));
        nn_synchronize(nn);
        nn_tensor small = nn_from_f32(nn, (float[]){2}, NN_SHAPE(1));
        nn_tensor waiting = nn_sum(nn_mul(large, small), NN_ALL_AXES, false);
        assert_int_equal(nn_suit_device(product_of_side(nn, rows[i].side)), NN_OK);
        assert_string_equal(nn_context_device_id(nn), rows[i].id);
        assert_contains(warning, rows[i].warning);
        assert_true(!*warning == !*rows[i].warning);
        assert_values(waiting, 0, 999000);
        nn_context_destroy(nn);
    }
}

static void doubled(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_add(inputs[0], inputs[0]);
}

static void a_compiled_step_keeps_its_device(void **state)
{
    (void)state;
    add_mock("vulkan", "discrete");
    add_mock("opencl", "discrete matrices");
    nn_context *nn = open_device("auto", "");
    nn_compiled *step = nn_compile(nn, doubled, NULL, 1, 1);
    nn_tensor x = nn_from_f32(nn, (float[]){2}, NN_SHAPE(1));
    nn_call(step, &x, &x);
    nn_suit_device(product_of_side(nn, 1024));
    assert_string_equal(nn_context_device_id(nn), "vulkan:0");
    nn_call(step, &x, &x);
    nn_compiled_destroy(step);
    nn_suit_device(product_of_side(nn, 1024));
    assert_string_equal(nn_context_device_id(nn), "opencl:0");
    assert_values(x, 0, 8);
    nn_context_destroy(nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(only_a_clearly_slower_gpu_is_passed_over),
        MOCK_TEST(the_measurement_is_made_once),
        MOCK_TEST(a_gpu_that_cannot_be_slow_is_not_measured),
        MOCK_TEST(a_missing_dtype_names_a_device_that_has_it),
        cmocka_unit_test(only_large_products_move_to_better_matrix_units),
        MOCK_TEST(a_compiled_step_keeps_its_device),
    };
    return RUN_TESTS(tests);
}
