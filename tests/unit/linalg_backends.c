// Matrices that have no factor or no inverse, and arguments that do not fit.
#include "op_helpers.h"

#define SQUARE(n, ...) SHAPED(FLOATS(__VA_ARGS__), -1, n, n)
#define ONES(...) filled(nn, NN_SHAPE(__VA_ARGS__), 1)

static void an_indefinite_matrix_is_named_and_changes_no_variable(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = SQUARE(2, 4, 2, 2, 5, 1, 2, 2, 1, -1, 0, 0, 1);
    nn_tensor kept = nn_variable(FLOATS(7));
    nn_assign(kept, SHAPED(total(nn_cholesky(a, false)), 1));
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_MATRIX, "cholesky: matrix 1 ", "not positive definite",
                 "pivot 2 of 2");
    assert_values(kept, 0, 7);
    nn_item(total(gradient(nn_cholesky(a, false), a)));
    assert_error(nn, NN_ERROR_MATRIX, "not positive definite");

    nn_tensor failures;
    assert_values(nn_try_cholesky(a, false, &failures), 1e-6, 2, 0, 1, 2, NAN, NAN, NAN, NAN, NAN,
                  NAN, NAN, NAN);
    assert_values(failures, 0, 0, 2, 1);
    // Equal points give equal rows, and a last pivot that is 0 or a rounding error.
    nn_try_cholesky(SQUARE(2, 7, 7, 7, 7, 2, 2, 2, 2, 1, 0, 0, NAN), false, &failures);
    assert_values(failures, 0, 2, 2, 2);
}

static void cholesky_reads_one_triangle(void **state)
{
    nn_context *nn = *state;
    assert_values(nn_cholesky(SQUARE(2, 4, NAN, 2, 5), false), 1e-6, 2, 0, 1, 2);
    assert_values(nn_cholesky(SQUARE(2, 4, 2, NAN, 5), true), 1e-6, 2, 1, 0, 2);
    assert_values(nn_solve_triangular(SQUARE(2, NAN, NAN, 3, NAN), FLOATS(1, 5), false, true), 0, 1,
                  2);
}

static void a_singular_matrix_is_named(void **state)
{
    nn_context *nn = *state;
    // Rounding leaves the second a last pivot near 1e-7. The first is only badly scaled.
    nn_tensor a = SQUARE(3, 1e-20F, 0, 0, 0, 0, 1e15F, 0, 1, 0, .1F, .2F, .3F, .4F, .5F, .6F, .7F,
                         .8F, .9F, 1, 0, 2, 3, 0, 4, 5, 0, 6);
    nn_tensor b = FLOATS(1, 2, 3);
    nn_item(total(nn_solve(a, b)));
    assert_error(nn, NN_ERROR_MATRIX, "solve: matrix 1 ", "singular", "pivot 3 of 3");
    nn_item(total(nn_inverse(a)));
    assert_error(nn, NN_ERROR_MATRIX, "inverse: matrix 1 ");
    nn_tensor failures;
    assert_values(nn_try_solve(a, b, &failures), 1e-6, 1e20, 3, 2e-15, NAN, NAN, NAN, NAN, NAN,
                  NAN);
    assert_values(failures, 0, 0, 3, 2);
}

static void a_singular_matrix_has_a_determinant_with_a_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = SQUARE(2, 1, 2, 2, 4, 0, 0, 0, 0, 0, 1, 0, 0, 1, 2, 3, 4);
    assert_values(nn_det(a), 1e-6, 0, 0, 0, -2);
    assert_values(gradient(nn_det(a), a), 1e-5, 4, -2, -2, 1, 0, 0, 0, 0, 0, 0, -1, 0, 4, -3, -2,
                  1);
    nn_tensor sign;
    assert_values(nn_slogdet(a, &sign), 1e-6, -INFINITY, -INFINITY, -INFINITY, log(2));
    assert_values(sign, 0, 0, 0, 0, -1);
    assert_values(nn_logdet(a), 0, -INFINITY, -INFINITY, -INFINITY, NAN);
}

static void arguments_that_do_not_fit_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor failures;
    nn_try_cholesky(ONES(2, 3), false, &failures);
    assert_error(nn, NN_ERROR_SHAPE, "try_cholesky: ", "square", "[2, 3]");
    assert_false(nn_is_valid(failures));
    nn_det(ONES(4));
    assert_error(nn, NN_ERROR_SHAPE, "det: ", "rank 2", "[4]");
    nn_logdet(SHAPED(INDICES(1), 1, 1));
    assert_error(nn, NN_ERROR_DTYPE, "logdet: ", "floats");
    nn_solve(ONES(3, 3), ONES(2, 3));
    assert_error(nn, NN_ERROR_SHAPE, "solve: ", "[3, 3]", "[2, 3]");
    nn_solve_triangular(ONES(2, 3, 3), ONES(4, 3, 1), false, false);
    assert_error(nn, NN_ERROR_SHAPE, "solve_triangular: ", "[2, 3, 3]", "[4, 3, 1]");
    nn_cholesky_solve(ONES(1, 1), INDICES(1), false);
    assert_error(nn, NN_ERROR_DTYPE, "cholesky_solve: ", "f32", "i32");

    nn_fft(ONES(4, 3), NN_AXES(0), NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_SHAPE, "fft: ", "last axis of 2", "[4, 3]");
    nn_ifft(ONES(4, 2), NN_AXES(1), NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_ARGUMENT, "ifft: ", "axis 1", "[4]");
    nn_rfft(ONES(2, 0), NN_AXES(1), NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_SHAPE, "rfft: ", "empty", "[2, 0]");
    nn_rfft(ONES(4), (nn_axes){0}, NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_ARGUMENT, "rfft: ", "at least one axis");
    nn_rfft(ONES(4), NN_AXES(0), (nn_fft_norm)3);
    assert_error(nn, NN_ERROR_ARGUMENT, "rfft: ", "3 is not");
    nn_irfft(ONES(1, 2), NN_AXES(0), 0, NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_ARGUMENT, "irfft: ", "length");
    nn_irfft(ONES(3, 2), NN_AXES(0), INT64_MAX, NN_FFT_BACKWARD);
    assert_error(nn, NN_ERROR_SHAPE, "irfft: ", "too many elements");
    nn_complex_mul(ONES(3, 2), ONES(4, 2));
    assert_error(nn, NN_ERROR_SHAPE, "complex_mul: ", "[3, 2]", "[4, 2]");
    nn_complex_matmul(ONES(3, 4, 2), ONES(3, 4, 2));
    assert_error(nn, NN_ERROR_SHAPE, "complex_matmul: ", "[3, 4, 2]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_indefinite_matrix_is_named_and_changes_no_variable),
        CONTEXT_TEST(cholesky_reads_one_triangle),
        CONTEXT_TEST(a_singular_matrix_is_named),
        CONTEXT_TEST(a_singular_matrix_has_a_determinant_with_a_gradient),
        CONTEXT_TEST(arguments_that_do_not_fit_are_named),
    };
    return RUN_TESTS(tests);
}
