// Ops where a plain formula would overflow, lose its digits, or give NaN.
#include "op_helpers.h"

static void a_query_that_sees_no_key_gives_zeros(void **state)
{
    nn_context *nn = *state;
    nn_tensor q = SHAPED(FLOATS(0, 0), 2, 1);
    nn_tensor k = SHAPED(FLOATS(1, 1), 2, 1);
    nn_tensor v = SHAPED(FLOATS(2, 4), 2, 1);
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.mask = SHAPED(FLOATS(0, 0, -INFINITY, -INFINITY), 2, 2);
    nn_tensor y = nn_attention(q, k, v, &options);
    assert_values(y, 1e-6, 3, 0);
    assert_values(gradient(y, v), 1e-6, 0.5, 0.5);
    assert_values(gradient(y, q), 1e-6, 0, 0);
    assert_values(gradient(y, k), 1e-6, 0, 0);
}

// The mask swallows the scores, so the second query weighs its 40 keys alike. The first sees one.
static void a_huge_finite_mask_over_a_whole_row_keeps_the_gradient_right(void **state)
{
    enum { KEYS = 40, WIDTH = 16 };
    static const float hidden[] = {-1e4F, -1e9F, -1e20F, -0x1.fffffep127F};
    for (int i = 0; i < 4; i++) {
        float mask[2][KEYS];
        double wanted[KEYS];
        for (int key = 0; key < KEYS; key++) {
            mask[0][key] = key ? hidden[i] : 0;
            mask[1][key] = hidden[i];
            wanted[key] = (key == 0) + 1.0 / KEYS;
        }
        nn_attention_options options;
        nn_attention_options_init(&options, sizeof options);
        options.mask = nn_reshape(upload(*state, NN_F32, *mask, 2 * KEYS), NN_SHAPE(2, KEYS));
        nn_tensor q =
            nn_mul_scalar(nn_random_normal(*state, NN_F32, NN_SHAPE(2, WIDTH), 0, 1), i > 0);
        nn_tensor k = nn_random_normal(*state, NN_F32, NN_SHAPE(KEYS, WIDTH), 0, 1);
        nn_tensor v = nn_random_normal(*state, NN_F32, NN_SHAPE(KEYS, WIDTH), 0, 1);
        nn_tensor total = nn_sum(nn_attention(q, k, v, &options), NN_ALL_AXES, false);
        assert_array(nn_mean(nn_grad(total, v), NN_AXES(1), false), 2e-5, wanted, KEYS);
    }
}

static void attention_with_new_numbers_plans_nothing(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_keep(SHAPED(FLOATS(1, 2, 3, 4), 4, 1));
    nn_tensor ones = nn_keep(SHAPED(FLOATS(1, 1, 1, 1), 4, 1));
    int64_t plans = 0;
    for (int offset = 0; offset < 3; offset++) {
        nn_attention_options options = {.size = sizeof options,
                                        .scale = 0.5 * offset,
                                        .causal = true,
                                        .causal_offset = offset,
                                        .window = 2 + offset,
                                        .soft_cap = 3 + offset};
        double total = 0;
        double sum = 0;
        for (int key = 0; key <= offset; key++) {
            double weight =
                exp(options.soft_cap * tanh(options.scale * (key + 1) / options.soft_cap));
            total += weight;
            sum += weight * (key + 1);
        }
        assert_values(nn_select(nn_attention(ones, x, x, &options), 0, 0), 1e-6, sum / total);
        nn_counters counters;
        nn_get_counters(nn, &counters, sizeof counters);
        plans = plans ? plans : counters.plans;
        assert_int_equal(counters.plans, plans);
    }
}

static void attention_drops_the_weights_that_dropout_drops(void **state)
{
    nn_context *nn = *state;
    nn_tensor zeros = nn_zeros(nn, NN_F32, NN_SHAPE(2, 7, 1));
    nn_tensor identity = nn_broadcast(nn_eye(nn, NN_F32, 7, 7), NN_SHAPE(2, 7, 7));
    nn_seed(nn, 3);
    nn_tensor want = nn_dropout(nn_full(nn, NN_F32, NN_SHAPE(2, 7, 7), 1.0 / 7), 0.4, true);
    nn_seed(nn, 3);
    nn_attention_options options = {.size = sizeof options, .dropout = 0.4};
    assert_tensors_close(nn_attention(zeros, zeros, identity, &options), want, 1e-6);
}

static void logsumexp_takes_infinite_and_large_numbers(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = SHAPED(FLOATS(-INFINITY, -INFINITY, INFINITY, 0, 1000, 1000), 3, 2);
    nn_tensor y = nn_logsumexp(x, NN_AXES(1), false);
    assert_values(y, 1e-7, -INFINITY, INFINITY, 1000 + M_LN2);
    assert_values(nn_select(gradient(y, x), 0, 0), 0, 0, 0);
}

static void smoothed_cross_entropy_leaves_out_ignored_rows(void **state)
{
    nn_context *nn = *state;
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.label_smoothing = 0.3;
    nn_tensor logits = SHAPED(FLOATS(1, 2, 3, 9, 0, 0), 2, 3);
    nn_tensor loss = nn_cross_entropy(logits, INDICES(2, -100), &options);
    assert_values(loss, 1e-6, 0.707606);
    assert_values(nn_grad(loss, logits), 1e-6, -0.009969, 0.144728, -0.134759, 0, 0, 0);
    loss = nn_cross_entropy(logits, INDICES(-100, -100), &options);
    assert_values(loss, 0, 0);
    assert_values(nn_grad(loss, logits), 0, 0, 0, 0, 0, 0, 0);
}

static void pow_takes_zero_and_negative_bases(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(0, 0, 0, -2);
    nn_tensor y = nn_pow(x, FLOATS(0, 1, 2, 2));
    assert_values(y, 1e-6, 1, 0, 0, 4);
    assert_values(gradient(y, x), 1e-6, 0, 1, 0, -4);
    assert_values(gradient(gradient(y, x), x), 1e-6, 0, 0, 2, 2);
}

static void the_norm_of_zeros_has_a_gradient_of_zeros(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(0, 0);
    nn_tensor y = nn_norm(x, 2, NN_ALL_AXES, false);
    assert_values(y, 0, 0);
    assert_values(nn_grad(y, x), 0, 0, 0);
}

static void where_selects_and_a_guarded_root_has_an_exact_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(16, 0);
    nn_tensor is_zero = nn_equal(x, nn_scalar(nn, 0));
    nn_tensor half = nn_div_scalar(x, 2);
    assert_values(nn_where(is_zero, half, nn_div(x, x)), 1e-7, 1, 0);
    nn_tensor guarded = nn_sqrt(nn_where(is_zero, nn_scalar(nn, 1), x));
    assert_values(gradient(nn_where(is_zero, half, guarded), x), 0, 0.125, 0.5);
    // As in PyTorch, and as the manual says: the unused side gives 0 times infinity.
    assert_values(gradient(nn_where(is_zero, half, nn_sqrt(x)), x), 0, 0.125, NAN);
}

static void gelu_and_tanh_saturate(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(-14, 21, 100);
    assert_values(nn_gelu_tanh(x), 1e-7, 0, 21, 100);
    assert_values(gradient(nn_gelu_tanh(x), x), 1e-7, 0, 1, 1);
    assert_values(nn_tanh(FLOATS(-100, 100)), 0, -1, 1);
}

static void hyperbolic_functions_do_not_overflow_on_the_way(void **state)
{
    nn_context *nn = *state;
    assert_values(nn_asinh(FLOATS(1e20F)), 1e-6, log(2e20));
    assert_values(nn_acosh(FLOATS(1e20F)), 1e-6, log(2e20));
    assert_values(nn_sinh(FLOATS(89)), 1e-5, sinh(89));
}

static void extremes_carry_nan(void **state)
{
    nn_context *nn = *state;
    assert_values(nn_maximum(FLOATS(NAN, 1, -INFINITY), FLOATS(1, NAN, INFINITY)), 0, NAN, NAN,
                  INFINITY);
    assert_values(nn_relu(FLOATS(NAN)), 0, NAN);
}

static void long_sums_do_not_stall(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = filled(nn, NN_SHAPE(20000000, 2), 1);
    nn_tensor mean = nn_mean(x, NN_AXES(0), false);
    nn_evaluate(nn, &mean, 1);
    if (nn_error_code(nn) == NN_ERROR_UNSUPPORTED || nn_error_code(nn) == NN_ERROR_MEMORY) {
        assert_error(nn, nn_error_code(nn), "buffer"); // more than this device binds at once
        x = nn_broadcast(filled(nn, NN_SHAPE(20000000, 1), 1), NN_SHAPE(-1, 2));
        mean = nn_mean(x, NN_AXES(0), false);
    }
    assert_values(mean, 1e-6, 1, 1);
    assert_values(nn_norm(nn_transpose(x, 0, 1), 2, NN_AXES(1), false), 1e-6, sqrt(2e7), sqrt(2e7));
}

static void repeated_indices_add_up_in_the_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor table = filled(nn, NN_SHAPE(3, 1), 1);
    nn_tensor indices = INDICES(1, 1, 0);
    nn_tensor upstream = FLOATS(2, 3, 7);
    assert_values(pulled_back(nn_embedding(table, indices), upstream, table), 0, 7, 5, 0);
    assert_values(pulled_back(nn_gather(table, 0, SHAPED(indices, 3, 1)), upstream, table), 0, 7, 5,
                  0);
}

static void convolution_options_work_together(void **state)
{
    nn_context *nn = *state;
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = 2;
    options.stride[0] = 2;
    options.padding[0] = 1;
    nn_tensor x = filled(nn, NN_SHAPE(1, 2, 4), 1);
    nn_tensor weight = counting(nn, NN_SHAPE(2, 1, 3), 1, 1);
    nn_tensor y = nn_conv1d(x, weight, NN_NO_TENSOR, &options);
    assert_values(y, 0, 5, 6, 11, 15);
    assert_values(gradient(y, x), 0, 2, 4, 2, 3, 5, 10, 5, 6);
    assert_values(gradient(y, weight), 0, 1, 2, 2, 1, 2, 2);
}

static void batch_norm_keeps_its_digits_far_from_zero(void **state)
{
    nn_context *nn = *state;
    nn_tensor mean;
    nn_tensor variance;
    nn_tensor x = SHAPED(FLOATS(9999, 10001, 9999, 10001), 4, 1);
    nn_tensor y = nn_batch_norm_training(x, NN_NO_TENSOR, NN_NO_TENSOR, 0, &mean, &variance);
    assert_values(y, 1e-6, -1, 1, -1, 1);
    assert_values(mean, 0, 10000);
    assert_values(variance, 1e-6, 4.0 / 3);
}

static void sorting_is_stable_and_puts_nan_last(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(NAN, 2, -INFINITY, 2, NAN);
    assert_values(nn_argsort(x, 0, false), 0, 2, 1, 3, 0, 4);
    assert_values(nn_argsort(x, 0, true), 0, 0, 4, 1, 3, 2);
}

static void a_narrow_uniform_draw_never_rounds_up_to_its_end(void **state)
{
    nn_context *nn = *state;
    nn_dtype dtype = nn_supports_dtype(nn, NN_BF16) ? NN_BF16 : NN_F32;
    double high = dtype == NN_BF16 ? 130 : 0x1p23 + 2;
    nn_tensor x = nn_random_uniform(nn, dtype, NN_SHAPE(1000), high - 2, high);
    assert_values(nn_min(x, NN_ALL_AXES, false), 0, high - 2);
    assert_values(nn_max(x, NN_ALL_AXES, false), 0, high - 1);
}

static void doubles_round_half_to_even_at_any_size(void **state)
{
    nn_context *nn = *state;
    if (!nn_supports_dtype(nn, NN_F64))
        skip();
    nn_tensor x =
        upload(nn, NN_F64, ARRAY(double, 0.5, 1.5, -2.5, 33554431.3, 1e10 + 0.5, 0x1p52 + 1));
    assert_values(nn_round(x), 0, 0, 2, -2, 33554431, 1e10, 0x1p52 + 1);
}

static void exp_keeps_its_digits_far_from_zero(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(-69, 9, 72, 80);
    nn_tensor exact = FLOATS((float)exp(-69), (float)exp(9), (float)exp(72), (float)exp(80));
    assert_values(nn_div(nn_exp(x), exact), 3e-7, 1, 1, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_query_that_sees_no_key_gives_zeros),
        CONTEXT_TEST(a_huge_finite_mask_over_a_whole_row_keeps_the_gradient_right),
        CONTEXT_TEST(attention_with_new_numbers_plans_nothing),
        CONTEXT_TEST(attention_drops_the_weights_that_dropout_drops),
        CONTEXT_TEST(logsumexp_takes_infinite_and_large_numbers),
        CONTEXT_TEST(smoothed_cross_entropy_leaves_out_ignored_rows),
        CONTEXT_TEST(pow_takes_zero_and_negative_bases),
        CONTEXT_TEST(the_norm_of_zeros_has_a_gradient_of_zeros),
        CONTEXT_TEST(where_selects_and_a_guarded_root_has_an_exact_gradient),
        CONTEXT_TEST(gelu_and_tanh_saturate),
        CONTEXT_TEST(hyperbolic_functions_do_not_overflow_on_the_way),
        CONTEXT_TEST(extremes_carry_nan),
        CONTEXT_TEST(long_sums_do_not_stall),
        CONTEXT_TEST(repeated_indices_add_up_in_the_gradient),
        CONTEXT_TEST(convolution_options_work_together),
        CONTEXT_TEST(batch_norm_keeps_its_digits_far_from_zero),
        CONTEXT_TEST(sorting_is_stable_and_puts_nan_last),
        CONTEXT_TEST(a_narrow_uniform_draw_never_rounds_up_to_its_end),
        CONTEXT_TEST(doubles_round_half_to_even_at_any_size),
        CONTEXT_TEST(exp_keeps_its_digits_far_from_zero),
    };
    return RUN_TESTS(tests);
}
