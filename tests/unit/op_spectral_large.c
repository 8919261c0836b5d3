// Long transforms and large matrices, with the fast kernels and with the primitives alone.
#include "op_helpers.h"

#define BOTH_WAYS(test)                                                                            \
    CONTEXT_TEST(test),                                                                            \
    {                                                                                              \
#test "_from_primitives", test, primitives_setup, context_teardown, NULL                   \
    }

static int primitives_setup(void **state)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.fast_kernels = false;
    *state = nn_context_create(&options);
    return nn_failed(*state);
}

static double largest(nn_tensor x)
{
    return nn_item(nn_max(nn_abs(x), NN_ALL_AXES, false));
}

static nn_counters counters_of(nn_context *nn)
{
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    return counters;
}

// cos(2 pi 1234 j / n) has n / 2 in mode 1234, and a pulse at j = 777 gives each mode a root of 1.
static void check_wave_and_pulse(nn_context *nn, int64_t n, nn_dtype dtype, double tolerance)
{
    int64_t count = n / 2 + 1;
    double *points = malloc((size_t)(n + 2 * count) * sizeof *points);
    assert_non_null(points);
    double *modes = points + n;
    for (int64_t j = 0; j < n; j++)
        points[j] = cos(2 * M_PI * (double)(1234 * j % n) / (double)n) * 2 / (double)n + (j == 777);
    for (int64_t k = 0; k < count; k++) {
        double angle = -2 * M_PI * (double)(777 * k % n) / (double)n;
        modes[2 * k] = cos(angle) + (k == 1234);
        modes[2 * k + 1] = sin(angle);
    }
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor x = nn_cast(nn_from_f64(nn, points, NN_SHAPE(n)), dtype);
    nn_tensor z = nn_cast(nn_from_f64(nn, modes, NN_SHAPE(count, 2)), dtype);
    free(points);
    int64_t launches = counters_of(nn).launches;
    assert_near(largest(nn_sub(nn_rfft(x, NN_AXES(0), NN_FFT_BACKWARD), z)), 0, 0, tolerance);
    assert_in_range(counters_of(nn).launches - launches, 1, 100);
    assert_near(largest(nn_sub(nn_irfft(z, NN_AXES(0), n, NN_FFT_BACKWARD), x)), 0, 0, tolerance);
    nn_scope_end(scope);
}

static void long_transforms_keep_their_digits(void **state)
{
    // The square of the prime needs more than 32 bits.
    static const int64_t lengths[] = {1 << 17, 70001, 2 * 10007, 3 * 5 * 7 * 11 * 13};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        check_wave_and_pulse(*state, lengths[i], NN_F32, 4e-6);
        check_wave_and_pulse(*state, lengths[i], NN_F64, 1e-14);
    }
}

static void lines_of_a_batch_do_not_mix(void **state)
{
    nn_context *nn = *state;
    for (int32_t axis = 0; axis < 2; axis++) {
        nn_tensor first = nn_where(nn_less(FLOATS(0, 1, 2), nn_scalar(nn, 1)), nn_scalar(nn, NAN),
                                   nn_scalar(nn, 1));
        nn_tensor x = nn_broadcast(nn_tile(first, NN_SHAPE(7)), NN_SHAPE(9000, 21));
        nn_tensor z = nn_rfft(nn_transpose(x, 0, axis), NN_AXES(axis), NN_FFT_FORWARD);
        nn_tensor sums = SHAPED(nn_sum(nn_abs(z), NN_AXES(axis, 2), false), 7, 3);
        assert_values(nn_max(sums, NN_AXES(0), false), 1e-4, NAN, 1, 1);
    }
}

static void only_the_modes_that_are_kept_take_memory(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = filled(nn, NN_SHAPE(256, 1024), 1);
    nn_tensor modes = nn_rfft(x, NN_AXES(1), NN_FFT_FORWARD);
    int64_t before = counters_of(nn).peak_device_bytes;
    assert_values(total(nn_slice(modes, 1, 0, 8, 1)), 0, 256);
    assert_in_range(counters_of(nn).peak_device_bytes - before, 0, 256 * 1024);
    assert_values(total(nn_slice(modes, 1, 1, 9, 1)), 0, 0);
    assert_values(total(nn_slice(modes, 0, 0, 8, 1)), 0, 8);
    assert_values(total(nn_slice(nn_reshape(modes, NN_SHAPE(128, -1)), 1, 0, 8, 1)), 0, 128);
}

// A random matrix needs its pivots. What is left of the equations is a few roundings of the terms.
static void large_systems_leave_small_residuals(void **state)
{
    nn_context *nn = *state;
    enum { N = 530 };
    nn_tensor a = nn_keep(nn_random_normal(nn, NN_F64, NN_SHAPE(N, N), 0, 1));
    nn_tensor b = nn_keep(nn_random_normal(nn, NN_F64, NN_SHAPE(N, 3), 0, 1));
    nn_tensor x = nn_keep(nn_solve(a, b));
    assert_near(largest(nn_sub(nn_matmul(a, x), b)), 0, 0, N * 2e-15 * largest(x));

    nn_tensor square = nn_keep(nn_matmul(a, nn_transpose(a, 0, 1)));
    nn_tensor factor = nn_keep(nn_cholesky(square, false));
    nn_tensor product = nn_matmul(factor, nn_transpose(factor, 0, 1));
    assert_near(largest(nn_sub(product, square)), 0, 0, N * 1e-14);
    assert_close(nn_item(nn_slogdet(a, NULL)), nn_item(total(nn_log(nn_diagonal(factor, 0)))),
                 1e-9);
}

static void small_matrices_of_a_batch_have_their_own_pivots(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = nn_keep(nn_random_normal(nn, NN_F64, NN_SHAPE(37, 7, 7), 0, 1));
    nn_tensor all = nn_keep(nn_inverse(a));
    for (int64_t i = 0; i < 37; i++)
        assert_tensors_close(nn_select(all, 0, i), nn_inverse(nn_select(a, 0, i)), 1e-10);
    nn_tensor is_second = nn_equal(counting(nn, NN_SHAPE(37, 1, 1), 0, 1), nn_scalar(nn, 1));
    nn_item(total(nn_inverse(nn_where(is_second, nn_scalar(nn, 0), a))));
    assert_error(nn, NN_ERROR_MATRIX, "matrix 1 ", "pivot 1 of 7");
}

static void a_late_pivot_of_a_large_matrix_is_found(void **state)
{
    nn_context *nn = *state;
    nn_tensor is_late = nn_equal(counting(nn, NN_SHAPE(300), 1, 1), nn_scalar(nn, 290));
    nn_tensor a = nn_add_scalar(nn_eye(nn, NN_F32, 300, 300), 0.5);
    a = nn_where(is_late, nn_scalar(nn, 0), a); // a column of zeros
    nn_item(total(nn_cholesky(a, false)));
    assert_error(nn, NN_ERROR_MATRIX, "pivot 290 of 300");
    nn_item(total(nn_solve(a, filled(nn, NN_SHAPE(300), 1))));
    assert_error(nn, NN_ERROR_MATRIX, "pivot 290 of 300");
    assert_values(nn_slogdet(a, NULL), 0, -INFINITY);
}

static void factor_one(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_cholesky(inputs[0], false);
}

static void failures_are_found_in_steps_loops_and_maps(void **state)
{
    nn_context *nn = *state;
    nn_tensor identity = nn_eye(nn, NN_F32, 40, 40);
    nn_tensor good = nn_mul(filled(nn, NN_SHAPE(2, 1, 1), 4), identity);
    nn_tensor bad = nn_mul(SHAPED(FLOATS(4, -4), 2, 1, 1), identity);
    nn_compiled *step = nn_compile(nn, factor_one, NULL, 1, 1);
    nn_loop_description loop = {.size = sizeof loop, .input_count = 1, .output_count = 1};
    for (int way = 0; way < 3; way++) {
        for (int attempt = 0; attempt < 2; attempt++) {
            nn_tensor x = attempt == 0 ? bad : good;
            if (way == 0)
                nn_call(step, &x, &x);
            else if (way == 1)
                nn_loop(nn, factor_one, NULL, &loop, NN_NO_TENSOR, &x, &x);
            else
                nn_vmap(factor_one, NULL, &x, 1, &x, 1);
            double sum = nn_item(total(x));
            if (attempt == 0)
                assert_error(nn, NN_ERROR_MATRIX, "not positive definite", "pivot 1 of 40");
            else
                assert_close(sum, 2 * 40 * 2, 0);
        }
    }
}

static void count_factorings(void *user, const nn_kernel_time *time)
{
    *(int *)user += strcmp(time->kernel, "lu") == 0;
}

static void a_matrix_is_factored_once(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = nn_keep(nn_random_normal(nn, NN_F32, NN_SHAPE(20, 20), 0, 1));
    nn_tensor y = nn_add(nn_slogdet(a, NULL), total(nn_solve(a, filled(nn, NN_SHAPE(20), 1))));
    int count = 0;
    nn_profile(nn, count_factorings, &count);
    nn_item(total(gradient(nn_square(nn_grad(y, a)), a)));
    nn_profile(nn, NULL, NULL);
    assert_int_equal(count, 1);
}

static void narrow_floats_are_computed_in_f32(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = nn_cast(SHAPED(FLOATS(4, 2, 2, 5), 2, 2), NN_BF16);
    nn_tensor x = nn_solve(a, nn_cast(FLOATS(8, 12), NN_BF16));
    assert_int_equal(nn_dtype_of(x), NN_BF16);
    assert_values(x, 0, 1, 2);
    assert_values(nn_cholesky(a, false), 0, 2, 0, 1, 2);
    assert_values(nn_det(a), 0, 16);
}

static void mixed_precision_changes_no_digit(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = nn_keep(nn_add(nn_random_uniform(nn, NN_F32, NN_SHAPE(70, 70), 0, 0.01),
                                 nn_eye(nn, NN_F32, 70, 70)));
    nn_tensor results[2];
    for (int i = 0; i < 2; i++) {
        nn_set_precision(nn, i == 0 ? NN_PRECISION_FP32 : NN_PRECISION_BF16);
        nn_tensor z = nn_rfft(nn_inverse(nn_cholesky(a, false)), NN_AXES(1), NN_FFT_ORTHO);
        results[i] = nn_keep(gradient(nn_square(z), a));
    }
    assert_tensors_close(results[1], results[0], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(long_transforms_keep_their_digits),
        BOTH_WAYS(lines_of_a_batch_do_not_mix),
        CONTEXT_TEST(only_the_modes_that_are_kept_take_memory),
        CONTEXT_TEST(small_matrices_of_a_batch_have_their_own_pivots),
        BOTH_WAYS(large_systems_leave_small_residuals),
        BOTH_WAYS(a_late_pivot_of_a_large_matrix_is_found),
        BOTH_WAYS(failures_are_found_in_steps_loops_and_maps),
        CONTEXT_TEST(a_matrix_is_factored_once),
        CONTEXT_TEST(narrow_floats_are_computed_in_f32),
        BOTH_WAYS(mixed_precision_changes_no_digit),
    };
    return RUN_TESTS(tests);
}
