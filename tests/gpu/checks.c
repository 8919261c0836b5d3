// The checks of a device's first use, against the faults that mock/vulkan.c plants.
#include "common.h"

static nn_context *open_with(const char *fault, const char *cache)
{
    setenv("MOCK_FAULT", fault, 1);
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = temporary_path(cache);
    return nn_context_create(&options);
}

static int64_t kernels_built(nn_context *nn)
{
    return device_counter(nn, "kernels_compiled") + device_counter(nn, "kernels_loaded");
}

static void a_sound_device_is_checked_once(void **state)
{
    (void)state;
    for (int warm = 0; warm < 2; warm++) {
        nn_context *nn = open_with("", "sound");
        assert_ok(nn);
        assert_contains(nn_context_device_details(nn), "\"checks\": \"passed\"");
        assert_int_equal(kernels_built(nn) == 0, warm);
        assert_true(device_counter(nn, "subgroup_size") > 0);
        assert_true(nn_supports_dtype(nn, NN_F64));
        nn_context_destroy(nn);
    }
}

static bool sums_rows(nn_context *nn)
{
    float values[3][200];
    float sums[3] = {0};
    for (int i = 0; i < 3 * 200; i++)
        values[i / 200][i % 200] = (float)(i % 200);
    nn_to_f32(nn_sum(nn_from_f32(nn, values[0], NN_SHAPE(3, 200)), NN_AXES(1), false), sums, 3);
    assert_ok(nn);
    return sums[0] == 19900 && sums[1] == 19900 && sums[2] == 19900;
}

static void wrong_shuffles_turn_subgroups_off(void **state)
{
    (void)state;
    setenv("NN_GPU_CHECK", "0", 1);
    nn_context *unchecked = open_with("shuffle", "shuffle");
    unsetenv("NN_GPU_CHECK");
    assert_false(sums_rows(unchecked));
    nn_context_destroy(unchecked);
    for (int warm = 0; warm < 2; warm++) {
        nn_context *nn = open_with("shuffle", "shuffle");
        assert_int_equal(kernels_built(nn) == 0, warm);
        assert_int_equal(device_counter(nn, "subgroup_size"), 0);
        assert_true(sums_rows(nn));
        nn_context_destroy(nn);
    }
    assert_contains(run_command("NN_CACHE_DIR=shuffle nnprobe").out,
                    "turned off for wrong results: subgroup sums");
}

static void wrong_f64_division_turns_f64_off(void **state)
{
    (void)state;
    nn_context *nn = open_with("divide64", "divide64");
    assert_false(nn_supports_dtype(nn, NN_F64));
    assert_true(computes(nn));
    nn_context_destroy(nn);
}

static void an_unfused_fma_turns_the_quick_division_off(void **state)
{
    (void)state;
    nn_context *nn = open_with("unfused", "unfused");
    assert_contains(nn_context_device_details(nn), "wrong results: quick f32 division\"");
    nn_tensor a = nn_from_f32(nn, (const float[]){1169, 49}, NN_SHAPE(2));
    assert_values(nn_div(a, nn_from_f32(nn, (const float[]){167, 49}, NN_SHAPE(2))), 0, 7, 1);
    nn_context_destroy(nn);
}

static void wrong_matrix_units_are_turned_off_for_their_dtype(void **state)
{
    (void)state;
    const char *plugin = BUILD_DIRECTORY "/tests/libvendors_vulkan.so";
    if (run_command("test -e %s", plugin).status != 0)
        skip(); // the emulation is built only with both GPU plugins
    command_result result = run_command("MOCK_FAULT=half EMULATE=8x8x16/8 NN_CACHE_DIR=half "
                                        "nnprobe --json --backend %s 2>&1",
                                        plugin);
    assert_succeeded(result);
    assert_contains(result.out, "on the matrix units: matmul");
    assert_contains(result.out, "\"matrix_units_built\":\"");
    assert_contains(result.out, "wrong results: f16 matrix units\",\"matrix_units\":\"bf16\"");
}

static void a_wrong_guess_at_the_fragments_layout_is_dropped(void **state)
{
    (void)state;
    const char *plugin = BUILD_DIRECTORY "/tests/libvendors_vulkan.so";
    if (run_command("test -e %s", plugin).status != 0)
        skip();
    const char *const rows[][2] = {{"right", "\"checks\":\"passed\""},
                                   {"wrong", "wrong results: the layout of fragments\""}};
    for (int i = 0; i < 2; i++) {
        command_result result = run_command("MOCK_FAULT= GUESS=%s EMULATE=16x16x16/32 "
                                            "NN_CACHE_DIR=guess nnprobe --json --backend %s 2>&1",
                                            rows[i][0], plugin);
        assert_contains(result.out, "on the matrix units: attention");
        assert_contains(result.out, rows[i][1]);
    }
}

static void a_device_that_cannot_multiply_or_divide_is_refused(void **state)
{
    (void)state;
    const char *const rows[][2] = {{"scale", "f32 products"}, {"divide32", "f32 division"}};
    for (int i = 0; i < 4; i++) { // the second time from the cache
        nn_context *nn = open_with(rows[i % 2][0], "refused");
        assert_error(nn, NN_ERROR_BACKEND, formatted("failed the check of %s", rows[i % 2][1]));
        nn_context_destroy(nn);
    }
    command_result result = run_command("NN_CACHE_DIR=refused nnprobe --backend auto");
    assert_contains(result.out, "Selected (*): cpu:0");
    assert_contains(result.out, "failed the check of f32 division");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_device_is_checked_once),
        cmocka_unit_test(wrong_shuffles_turn_subgroups_off),
        cmocka_unit_test(wrong_f64_division_turns_f64_off),
        cmocka_unit_test(an_unfused_fma_turns_the_quick_division_off),
        cmocka_unit_test(wrong_matrix_units_are_turned_off_for_their_dtype),
        cmocka_unit_test(a_wrong_guess_at_the_fragments_layout_is_dropped),
        cmocka_unit_test(a_device_that_cannot_multiply_or_divide_is_refused),
    };
    return RUN_TESTS(tests);
}
