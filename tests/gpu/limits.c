// Work that is larger than what Vulkan promises of a device. Each test runs twice: with the
// device's own limits, and with those lowered to the minimum.
#include "common.h"

static int minimal_setup(void **state)
{
    setenv("NN_GPU_LIMITS", "minimum", 1);
    int status = context_setup(state);
    unsetenv("NN_GPU_LIMITS");
    return status;
}

#define BOTH_LIMITS(test)                                                                          \
    CONTEXT_TEST(test),                                                                            \
    {                                                                                              \
#test "_at_the_minimum", test, minimal_setup, context_teardown, NULL                       \
    }

// False if the context failed instead.
static bool all_equal(nn_tensor x, float want)
{
    int64_t count = nn_element_count(x);
    float *got = malloc((size_t)(count + 1) * sizeof *got);
    assert_non_null(got);
    bool computed = nn_to_f32(x, got, count) == NN_OK;
    int64_t wrong = 0;
    for (int64_t i = 0; i < count && computed; i++)
        wrong += got[i] != want;
    free(got);
    assert_int_equal(wrong, 0);
    return computed;
}

static void a_fill_of_many_groups_reaches_every_element(void **state)
{
    nn_tensor seven = nn_from_f32(*state, (const float[]){7}, NN_SHAPE(1));
    assert_true(all_equal(nn_neg(nn_broadcast(seven, NN_SHAPE(17000000))), -7));
}

static void a_batch_of_many_products_reaches_every_matrix(void **state)
{
    nn_tensor a = uploaded_ones(*state, NN_SHAPE(70000, 2, 2));
    assert_true(all_equal(nn_matmul(a, a), 2));
}

static void a_tensor_beyond_one_binding_is_right_or_names_the_limit(void **state)
{
    if (!all_equal(nn_add_scalar(uploaded_ones(*state, NN_SHAPE(33554433)), 1), 2))
        assert_error(*state, NN_ERROR_MEMORY, "limit");
    assert_true(computes(*state));
}

static void six_tensors_concatenate(void **state)
{
    nn_tensor parts[6];
    for (int i = 0; i < 6; i++)
        parts[i] = nn_from_f32(*state, (const float[]){(float)i, (float)-i}, NN_SHAPE(2));
    assert_values(nn_concat(parts, 6, 0), 0, 0, 0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5);
}

// Adam's first step moves each element by the rate, against the sign of its gradient.
static void an_adam_step_updates_every_variable(void **state)
{
    nn_context *nn = *state;
    nn_tensor variables[2] = {nn_variable(nn_from_f32(nn, (const float[]){1, -2}, NN_SHAPE(2))),
                              nn_variable(nn_from_f32(nn, (const float[]){3}, NN_SHAPE(1)))};
    nn_optimizer *adam = nn_optimizer_create(nn, NN_ADAM);
    nn_optimizer_add_variables(adam, variables, 2, 0.25, NULL);
    nn_minimize(adam, nn_sum(nn_square(nn_mul(variables[0], variables[1])), NN_ALL_AXES, false));
    assert_values(variables[0], 1e-6, 0.75, -1.75);
    assert_values(variables[1], 1e-6, 2.75);
}

static void rows_around_the_subgroup_sizes_sum_to_their_length(void **state)
{
    static const int lengths[] = {1, 7, 33, 65, 1000};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        nn_tensor ones = uploaded_ones(*state, NN_SHAPE(3, lengths[i]));
        assert_true(all_equal(nn_sum(ones, NN_AXES(1), false), (float)lengths[i]));
    }
}

// llvmpipe ends a thread's loops after 65,535 iterations.
static void a_long_inner_product_counts_every_term(void **state)
{
    nn_tensor row = uploaded_ones(*state, NN_SHAPE(1, 100000));
    assert_values(nn_matmul(row, uploaded_ones(*state, NN_SHAPE(100000, 1))), 0, 100000);
}

static void a_long_softmax_counts_every_term(void **state)
{
    nn_tensor row = uploaded_ones(*state, NN_SHAPE(1, 1 << 22));
    assert_true(all_equal(nn_softmax(row, 1), 1.0F / (1 << 22)));
}

static void a_selection_that_resembles_a_minimum_keeps_nan(void **state)
{
    nn_tensor a = nn_from_f32(*state, (const float[]){NAN, 1, 1, 3}, NN_SHAPE(4));
    nn_tensor b = nn_from_f32(*state, (const float[]){2, NAN, 2, 2}, NN_SHAPE(4));
    assert_values(nn_where(nn_less(a, b), a, b), 0, 2, NAN, 1, 2);
    assert_values(nn_where(nn_less_equal(a, b), b, a), 0, NAN, 1, 2, 3);
}

static void an_unknown_limits_mode_is_refused(void **state)
{
    (void)state;
    setenv("NN_GPU_LIMITS", "low", 1);
    nn_context *nn = nn_context_create(NULL);
    unsetenv("NN_GPU_LIMITS");
    assert_error(nn, NN_ERROR_BACKEND, "NN_GPU_LIMITS=low", "minimum");
    nn_context_destroy(nn);
}

// Doubles x, or takes it from 1, for each bit of `number`: a kernel of its own.
static void run_numbered_kernel(nn_context *nn, int number)
{
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor one = uploaded_ones(nn, NN_SHAPE(1));
    nn_tensor x = one;
    double expected = 1;
    for (; number; number /= 2) {
        x = number % 2 ? nn_add(x, x) : nn_sub(one, x);
        expected = number % 2 ? expected + expected : 1 - expected;
    }
    assert_close(nn_item(nn_mul_scalar(x, 3)), 3 * expected, 0);
    nn_scope_end(scope);
}

// The core keeps all these plans, so the first ones must get their kernels back when they run.
static void kernels_in_memory_are_bounded(void **state)
{
    (void)state;
    enum { SOFTWARE_CAPACITY = 128, KERNELS = SOFTWARE_CAPACITY + 8 };
    nn_context *nn = nn_context_create(NULL);
    for (int number = 1; number <= KERNELS; number++)
        run_numbered_kernel(nn, number);
    int64_t built = device_counter(nn, "kernels_compiled") + device_counter(nn, "kernels_loaded");
    assert_true(built >= KERNELS);
    run_numbered_kernel(nn, KERNELS);
    assert_int_equal(device_counter(nn, "kernels_compiled") + device_counter(nn, "kernels_loaded"),
                     built);
    for (int number = 1; number <= 4; number++)
        run_numbered_kernel(nn, number);
    bool software = nn_context_device_kind(nn) == NN_DEVICE_SOFTWARE;
    assert_int_equal(device_counter(nn, "kernels_held"), software ? SOFTWARE_CAPACITY : built);
    assert_ok(nn);
    nn_context_destroy(nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_LIMITS(a_fill_of_many_groups_reaches_every_element),
        BOTH_LIMITS(a_batch_of_many_products_reaches_every_matrix),
        BOTH_LIMITS(a_tensor_beyond_one_binding_is_right_or_names_the_limit),
        BOTH_LIMITS(six_tensors_concatenate),
        BOTH_LIMITS(an_adam_step_updates_every_variable),
        BOTH_LIMITS(rows_around_the_subgroup_sizes_sum_to_their_length),
        BOTH_LIMITS(a_long_inner_product_counts_every_term),
        BOTH_LIMITS(a_long_softmax_counts_every_term),
        CONTEXT_TEST(a_selection_that_resembles_a_minimum_keeps_nan),
        cmocka_unit_test(an_unknown_limits_mode_is_refused),
        cmocka_unit_test(kernels_in_memory_are_bounded),
    };
    return RUN_TESTS(tests);
}
