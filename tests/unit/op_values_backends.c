// Ops and their derivatives on inputs whose results can be worked out by hand.
#include "op_helpers.h"

static void relu_passes_gradients_where_it_is_positive(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(-1, 0, 2);
    nn_tensor y = nn_relu(x);
    assert_values(y, 0, 0, 0, 2);
    assert_values(pulled_back(y, FLOATS(5, 5, 5), x), 0, 0, 0, 5);
}

static void a_polynomial_has_first_and_second_derivatives(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_squeeze(FLOATS(2), NN_ALL_AXES);
    nn_tensor y = nn_squeeze(FLOATS(7), NN_ALL_AXES);
    nn_tensor z = nn_add_scalar(nn_add(nn_mul_scalar(nn_square(x), 2), nn_mul_scalar(y, 3)), 1);
    assert_values(nn_grad(z, x), 0, 8);
    assert_values(nn_grad(z, y), 0, 3);
    assert_values(nn_grad(nn_grad(z, x), x), 0, 4);
}

static void a_power_has_a_gradient_on_both_sides(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = FLOATS(2);
    nn_tensor b = FLOATS(3);
    assert_values(nn_grad(nn_pow(a, b), a), 1e-6, 12);
    assert_values(nn_grad(nn_pow(a, b), b), 1e-6, 8 * M_LN2);
}

static void a_gradient_can_be_asked_for_twice(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = FLOATS(-3);
    nn_tensor y = nn_pow_scalar(a, 2);
    assert_values(nn_grad(y, a), 0, -6);
    assert_values(nn_grad(y, a), 0, -6);
    assert_values(nn_grad(a, a), 0, 1);
}

static void acosh_rises(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(2);
    assert_values(nn_grad(nn_acosh(x), x), 1e-6, 1 / sqrt(3));
}

static void a_broadcast_scalar_gets_a_scalar_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_squeeze(FLOATS(5), NN_ALL_AXES);
    nn_tensor slope = gradient(nn_broadcast(x, NN_SHAPE(2, 3)), x);
    assert_int_equal(nn_rank(slope), 0);
    assert_values(slope, 0, 6);
}

static void convolution_correlates(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = SHAPED(FLOATS(1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7), 1, 4, 4);
    nn_tensor weight = counting(nn, NN_SHAPE(1, 1, 3, 3), 1, 1);
    assert_values(nn_conv2d(x, weight, NN_NO_TENSOR, NULL), 0, 195, 177, 213, 222);
}

static void convolution_sums_over_channels(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = counting(nn, NN_SHAPE(2, 2, 3, 3), 0, 1);
    nn_tensor y = nn_conv2d(x, filled(nn, NN_SHAPE(2, 2, 2, 2), 1), NN_NO_TENSOR, NULL);
    assert_values(y, 0, 52, 60, 76, 84, 52, 60, 76, 84, 196, 204, 220, 228, 196, 204, 220, 228);
}

static void transposed_convolution_adds_up_overlaps(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = filled(nn, NN_SHAPE(2, 2, 2, 2), 1);
    nn_tensor y = nn_conv_transpose2d(x, filled(nn, NN_SHAPE(2, 3, 2, 2), 1), NN_NO_TENSOR, NULL);
    nn_tensor plane = SHAPED(FLOATS(2, 4, 2, 4, 8, 4, 2, 4, 2), 3, 3);
    assert_tensors_close(y, nn_broadcast(plane, NN_SHAPE(2, 3, 3, 3)), 0);
}

static void max_pool_has_indices_and_a_gradient_of_its_gradient(void **state)
{
    nn_context *nn = *state;
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = 1;
    nn_tensor x = SHAPED(FLOATS(0, 1, 2, 5, 4, 3, 6, 7, 8), 1, 3, 3);
    nn_tensor y = nn_max_pool2d(x, 2, 2, &options);
    assert_values(y, 0, 5, 4, 7, 8);
    assert_values(nn_max_pool2d_indices(x, 2, 2, &options), 0, 3, 4, 7, 8);
    nn_tensor upstream = FLOATS(1, 2, 3, 4);
    nn_tensor first = pulled_back(y, upstream, x);
    assert_values(first, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4);
    assert_values(pulled_back(first, counting(nn, NN_SHAPE(9), 10, 1), upstream), 0, 13, 14, 17,
                  18);
}

static void max_pool_gives_no_gradient_to_what_no_window_covers(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = counting(nn, NN_SHAPE(1, 5, 5), 0, 1);
    nn_tensor slope = gradient(nn_max_pool2d(x, 2, 2, NULL), x);
    assert_shape(slope, 1, 5, 5);
    assert_values(slope, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0,
                  0);
}

static void max_pool_indices_are_exact_where_floats_are_not(void **state)
{
    nn_context *nn = *state;
    enum { HEIGHT = 4100, WIDTH = 4096 };
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = HEIGHT - 2;
    options.stride[1] = WIDTH - 2;
    nn_tensor rows = counting(nn, NN_SHAPE(1, HEIGHT, 1), 0, 1);
    nn_tensor x = nn_add(rows, counting(nn, NN_SHAPE(WIDTH), 0, 1));
    assert_values(nn_max_pool2d_indices(x, 2, 2, &options), 0, WIDTH + 1, 2 * WIDTH - 1,
                  (HEIGHT - 1) * WIDTH + 1, HEIGHT * WIDTH - 1);
}

static void argmax_picks_the_first_of_equals(void **state)
{
    nn_context *nn = *state;
    assert_values(nn_argmax(FLOATS(1, 3, 3), NN_ALL_AXES, false), 0, 1);
}

static void dropout_does_nothing_in_evaluation(void **state)
{
    nn_context *nn = *state;
    assert_values(nn_dropout(FLOATS(1, 2, 3), 0.5, false), 0, 1, 2, 3);
}

static void a_draw_keeps_its_value_and_the_next_one_differs(void **state)
{
    nn_context *nn = *state;
    nn_tensor r = nn_random_uniform(nn, NN_F32, NN_SHAPE(4), 0, 1);
    nn_tensor next = nn_random_uniform(nn, NN_F32, NN_SHAPE(4), 0, 1);
    assert_values(nn_sub(r, r), 0, 0, 0, 0, 0);
    assert_values(nn_equal(r, next), 0, 0, 0, 0, 0);
}

static void the_count_of_draws_carries_into_its_high_word(void **state)
{
    nn_context *nn = *state;
    nn_assign(nn_random_state(nn), INDICES(-1, 7, 5, 6));
    nn_random_uniform(nn, NN_F32, NN_SHAPE(4), 0, 1);
    nn_tensor second = nn_random_uniform(nn, NN_F32, NN_SHAPE(4), 0, 1);
    assert_values(nn_random_state(nn), 0, 1, 8, 5, 6);
    nn_assign(nn_random_state(nn), INDICES(0, 8, 5, 6));
    assert_tensors_close(nn_random_uniform(nn, NN_F32, NN_SHAPE(4), 0, 1), second, 0);
}

static void jacobians_are_the_same_from_rows_and_from_columns(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(1, 2);
    nn_tensor matrix = counting(nn, NN_SHAPE(3, 2), 1, 1);
    nn_tensor tall = nn_matmul(matrix, nn_square(x));
    assert_values(nn_jacobian(tall, x), 0, 2, 8, 6, 16, 10, 24);
    assert_values(nn_jacobian(nn_slice(tall, 0, 1, 3, 1), x), 0, 6, 16, 10, 24);
    assert_values(nn_jvp(tall, x, FLOATS(1, -1)), 0, -6, -10, -14);
}

static void a_batch_jacobian_has_a_matrix_for_each_sample(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = counting(nn, NN_SHAPE(3, 2), 1, 1);
    nn_tensor jacobian = nn_batch_jacobian(nn_mul(x, nn_flip(x, NN_AXES(1))), x);
    assert_shape(jacobian, 3, 2, 2);
    assert_values(jacobian, 0, 2, 1, 2, 1, 4, 3, 4, 3, 6, 5, 6, 5);
}

static void the_hessian_of_a_product_is_exact_at_zeros(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(0, 0, 5);
    nn_tensor y = nn_prod(x, NN_ALL_AXES, false);
    assert_values(nn_hessian(y, x), 0, 0, 5, 0, 5, 0, 0, 0, 0, 0);
    assert_values(nn_hvp(y, x, FLOATS(1, 2, 3)), 0, 10, 5, 0);
}

static void square(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    bool is_wrong = *(bool *)user;
    outputs[0] = nn_mul(inputs[0], is_wrong ? nn_detach(inputs[0]) : inputs[0]);
}

static void the_checker_tells_a_wrong_gradient_from_a_right_one(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(1, 2, 3);
    assert_close(nn_check_gradients(square, &(bool){false}, &x, 1, 0.125), 0, 1e-5);
    assert_close(nn_check_gradients(square, &(bool){true}, &x, 1, 0.125), 1, 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(relu_passes_gradients_where_it_is_positive),
        CONTEXT_TEST(a_polynomial_has_first_and_second_derivatives),
        CONTEXT_TEST(a_power_has_a_gradient_on_both_sides),
        CONTEXT_TEST(a_gradient_can_be_asked_for_twice),
        CONTEXT_TEST(acosh_rises),
        CONTEXT_TEST(a_broadcast_scalar_gets_a_scalar_gradient),
        CONTEXT_TEST(convolution_correlates),
        CONTEXT_TEST(convolution_sums_over_channels),
        CONTEXT_TEST(transposed_convolution_adds_up_overlaps),
        CONTEXT_TEST(max_pool_has_indices_and_a_gradient_of_its_gradient),
        CONTEXT_TEST(max_pool_gives_no_gradient_to_what_no_window_covers),
        CONTEXT_TEST(max_pool_indices_are_exact_where_floats_are_not),
        CONTEXT_TEST(argmax_picks_the_first_of_equals),
        CONTEXT_TEST(dropout_does_nothing_in_evaluation),
        CONTEXT_TEST(a_draw_keeps_its_value_and_the_next_one_differs),
        CONTEXT_TEST(the_count_of_draws_carries_into_its_high_word),
        CONTEXT_TEST(jacobians_are_the_same_from_rows_and_from_columns),
        CONTEXT_TEST(a_batch_jacobian_has_a_matrix_for_each_sample),
        CONTEXT_TEST(the_hessian_of_a_product_is_exact_at_zeros),
        CONTEXT_TEST(the_checker_tells_a_wrong_gradient_from_a_right_one),
    };
    return RUN_TESTS(tests);
}
