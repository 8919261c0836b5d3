// Imported linear layers with one input: when they run as one product, and what they give.
#include "onnx_files.h"
#include "op_helpers.h"

// y = (x a' + bias) (x b) + x c', and two of the weights are stored as PyTorch has them.
static nn_layer *three_layers(nn_context *nn)
{
    return parse(nn,
                 MODEL(13, WEIGHT("a", NN_SHAPE(2, 2), 1, 2, 3, 4),
                       WEIGHT("b", NN_SHAPE(2, 2), 1, 0, 2, 1),
                       WEIGHT("c", NN_SHAPE(2, 2), 0, 1, 1, 0), WEIGHT("bias", NN_SHAPE(2), 1, -1),
                       node("Transpose", "a", "at"), node("MatMul", "x at", "xa"),
                       node("Add", "bias xa", "gate"), node("MatMul", "x b", "xb"),
                       node("Mul", "gate xb", "gated"), node("Transpose", "c", "ct"),
                       node("MatMul", "x ct", "xc"), node("Add", "gated xc", "y")));
}

static void count_products(void *user, const nn_kernel_time *time)
{
    *(int *)user += strcmp(time->kernel, "matmul") == 0;
}

static int products_in_a_step(nn_context *nn, nn_layer *model)
{
    nn_tensor x = SHAPED(FLOATS(1, 2, -1, 1), 2, 2);
    nn_tensor results[] = {nn_forward(model, x), NN_NO_TENSOR, NN_NO_TENSOR, NN_NO_TENSOR};
    nn_tensor xs[] = {x, nn_layer_variable(model, "a"), nn_layer_variable(model, "bias")};
    nn_grads(nn_sum(results[0], NN_ALL_AXES, false), xs, 3, results + 1);
    int count = 0;
    nn_profile(nn, count_products, &count);
    nn_evaluate(nn, results, 4);
    nn_profile(nn, NULL, NULL);
    assert_values(results[0], 0, 32, 21, 3, -1);
    assert_values(results[1], 0, 18, 41, 7, 11);
    assert_values(results[2], 0, 4, 11, 1, 5);
    assert_values(results[3], 0, 6, 3);
    return count;
}

static void a_gpu_joins_them_under_mixed_precision(void **state)
{
    nn_context *nn = *state;
    assert_int_equal(products_in_a_step(nn, three_layers(nn)), 7);
    nn_set_precision(nn, NN_PRECISION_BF16);
    assert_int_equal(products_in_a_step(nn, three_layers(nn)),
                     nn_context_device_kind(nn) == NN_DEVICE_CPU ? 7 : 3);
}

static void a_frozen_layer_stays_apart(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    nn_layer *model = three_layers(nn);
    nn_set_frozen(nn_layer_variable(model, "b"), true);
    assert_int_equal(products_in_a_step(nn, model),
                     nn_context_device_kind(nn) == NN_DEVICE_CPU ? 7 : 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_gpu_joins_them_under_mixed_precision),
        CONTEXT_TEST(a_frozen_layer_stays_apart),
    };
    return RUN_TESTS(tests);
}
