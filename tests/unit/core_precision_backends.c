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
    nn_set_precision(nn, (nn_precision)3);
    assert_error(nn, NN_ERROR_ARGUMENT, "precision", "3");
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(products_round_their_operands_only_when_asked),
        CONTEXT_TEST(sums_losses_and_gradients_stay_f32),
        CONTEXT_TEST(a_compiled_step_follows_the_precision),
        cmocka_unit_test(f16_scales_the_loss_so_that_small_gradients_survive),
    };
    return RUN_TESTS(tests);
}
