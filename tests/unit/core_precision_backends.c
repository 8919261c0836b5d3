// Mixed precision: what is rounded to 16 bits, what stays f32, and loss scaling.
#include "support/counters.h"

// 1 + 2^-9 is 1 in bf16, and itself in f16.
#define NEAR_ONE 1.001953125F

static nn_tensor dot(nn_context *nn)
{
    return nn_matmul(FLOATS(nn, NEAR_ONE, -1), FLOATS(nn, 512, 512));
}

static void products_round_their_operands_only_when_asked(void **state)
{
    nn_context *nn = *state;
    assert_int_equal(nn_dtype_of(dot(nn)), NN_F32);
    assert_values(dot(nn), 0, 1);
    nn_set_precision(nn, NN_PRECISION_BF16);
    assert_int_equal(nn_dtype_of(dot(nn)), NN_BF16);
    assert_values(dot(nn), 0, 0);
    nn_set_precision(nn, NN_PRECISION_F16);
    assert_int_equal(nn_dtype_of(dot(nn)), NN_F16);
    assert_values(dot(nn), 0, 1);
    nn_set_precision(nn, (nn_precision)4);
    assert_error(nn, NN_ERROR_ARGUMENT, "precision", "4");
}

static void sums_losses_and_gradients_stay_f32(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    nn_tensor ones = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(2, 1024)));
    nn_tensor logits = nn_affine(ones, ones, NN_NO_TENSOR);
    assert_values(logits, 0, 1024, 1024, 1024, 1024); // a running sum in bf16 stalls at 256
    nn_tensor loss = nn_cross_entropy(logits, INDICES(nn, 0, 0), NULL);
    assert_int_equal(nn_dtype_of(loss), NN_F32);
    assert_values(loss, 1e-3, log(2));
    assert_int_equal(nn_dtype_of(nn_grad(loss, ones)), NN_F32);
}

static void dot_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs;
    outputs[0] = dot(user);
}

static void a_compiled_step_follows_the_precision(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, dot_step, nn, 0, 1);
    for (int i = 0; i < 4; i++) {
        nn_tensor result;
        nn_set_precision(nn, i % 2 ? NN_PRECISION_BF16 : NN_PRECISION_FP32);
        nn_call(step, NULL, &result);
        assert_values(result, 0, i % 2 ? 0 : 1);
    }
    assert_int_equal(counters_of(nn).traces, 2);
}

// The gradient of each output is 1e-9, which is zero in f16 unless the loss is scaled.
static void f16_scales_the_loss_so_that_small_gradients_survive(void **state)
{
    (void)state;
    nn_context_options options = default_options();
    options.precision = NN_PRECISION_F16;
    nn_context *nn = nn_context_create(&options);
    nn_tensor weight = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(2)));
    nn_optimizer *sgd = nn_optimizer_create(nn, NN_SGD);
    nn_optimizer_add_variables(sgd, &weight, 1, 1e9, NULL);
    nn_tensor y = nn_cast(nn_matmul(weight, FLOATS(nn, 1, 2)), NN_F32);
    nn_minimize(sgd, nn_mul_scalar(y, 1e-9));
    assert_values(weight, 1e-3, -1, -2);
    nn_context_destroy(nn);
}

// ---- TF32 ---------------------------------------------------------------------------------------

typedef struct products {
    int rough;
    int exact;
} products;

static void count_product(void *user, const nn_kernel_time *time)
{
    products *seen = user;
    bool is_rough = strstr(time->description, "tf32");
    seen->rough += is_rough;
    seen->exact += time->flops > 0 && !is_rough;
}

static products products_in(nn_tensor y)
{
    products seen = {0};
    nn_profile(y.context, count_product, &seen);
    nn_evaluate(y.context, &y, 1);
    nn_profile(y.context, NULL, NULL);
    return seen;
}

static nn_tensor squared(nn_tensor x)
{
    return nn_matmul(x, x);
}

static nn_tensor convolved(nn_tensor x)
{
    return nn_conv2d(x, x, NN_NO_TENSOR, NULL);
}

static nn_tensor attended(nn_tensor x)
{
    return nn_attention(x, x, x, NULL);
}

static nn_tensor spelled_out_attention(nn_tensor x)
{
    return nn_matmul(nn_softmax(nn_matmul(x, nn_transpose(x, -1, -2)), -1), x);
}

static nn_tensor stored_ones(nn_context *nn, nn_shape shape)
{
    nn_tensor x = nn_variable(nn_ones(nn, NN_F32, shape));
    nn_evaluate(nn, &x, 1);
    return x;
}

// The gradient is taken under the other precision. The plans differ in nothing else.
static void a_gradient_is_as_rough_as_its_op(void **state)
{
    nn_context *nn = *state;
    nn_tensor (*const functions[])(nn_tensor) = {squared, convolved, attended,
                                                 spelled_out_attention};
    nn_tensor x = stored_ones(nn, NN_SHAPE(2, 2, 4, 4));
    for (int i = 0; i < 8; i++) {
        bool rough = i % 2;
        nn_set_precision(nn, rough ? NN_PRECISION_TF32 : NN_PRECISION_FP32);
        nn_tensor y = functions[i / 2](x);
        assert_int_equal(nn_dtype_of(y), NN_F32);
        nn_set_precision(nn, rough ? NN_PRECISION_FP32 : NN_PRECISION_TF32);
        products seen = products_in(nn_grad(nn_sum(nn_square(y), NN_ALL_AXES, false), x));
        assert_true((rough ? seen.rough : seen.exact) >= 2);
        assert_int_equal(rough ? seen.exact : seen.rough, 0);
    }
}

static void a_rough_product_never_stands_in_for_an_exact_one(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored_ones(nn, NN_SHAPE(4, 4));
    nn_tensor exact = squared(x);
    nn_tensor weights = nn_softmax(nn_matmul(x, nn_transpose(x, 0, 1)), -1);
    nn_set_precision(nn, NN_PRECISION_TF32);
    products seen = products_in(nn_add(exact, squared(x)));
    assert_int_equal(seen.rough, 1);
    assert_int_equal(seen.exact, 1);
    assert_true(products_in(nn_matmul(weights, x)).exact > 0);
    assert_int_equal(products_in(squared(nn_cast(x, NN_BF16))).rough, 0);
}

static void the_steps_of_a_recurrent_layer_stay_exact(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_TF32);
    nn_layer *lstm = nn_lstm_layer(nn, 4, 4, NULL);
    products seen = products_in(nn_forward(lstm, stored_ones(nn, NN_SHAPE(2, 3, 4))));
    assert_int_equal(seen.rough, 1);
    assert_true(seen.exact >= 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(products_round_their_operands_only_when_asked),
        CONTEXT_TEST(sums_losses_and_gradients_stay_f32),
        CONTEXT_TEST(a_compiled_step_follows_the_precision),
        CONTEXT_TEST(a_gradient_is_as_rough_as_its_op),
        CONTEXT_TEST(a_rough_product_never_stands_in_for_an_exact_one),
        CONTEXT_TEST(the_steps_of_a_recurrent_layer_stay_exact),
        cmocka_unit_test(f16_scales_the_loss_so_that_small_gradients_survive),
    };
    return RUN_TESTS(tests);
}
