// The paths of the primitives that only a GPU's limits or a large shape reach, against the CPU.
#include "common.h"
#include "support/counters.h"

typedef nn_tensor computation(nn_context *nn);

// Small whole numbers, so that every order of adding them gives the same bits.
static nn_tensor whole_numbers(nn_context *nn, nn_shape shape, uint32_t seed)
{
    return nn_variable(nn_round(uploaded_noise(nn, shape, seed)));
}

static nn_tensor indices_below(nn_context *nn, nn_shape shape, int64_t bound)
{
    nn_tensor fraction = nn_abs(uploaded_noise(nn, shape, 7));
    return nn_variable(nn_cast(nn_mul_scalar(fraction, 0.499 * (double)bound), NN_I32));
}

static nn_tensor sums_of_long_columns(nn_context *nn)
{
    return nn_sum(whole_numbers(nn, NN_SHAPE(40001, 3), 1), NN_AXES(0), false);
}

static nn_tensor first_maxima_of_long_rows(nn_context *nn)
{
    nn_tensor x = nn_round(nn_mul_scalar(uploaded_noise(nn, NN_SHAPE(2, 40001), 1), 2000));
    return nn_argmax(nn_variable(x), NN_AXES(1), false);
}

static nn_tensor running_sums_in_pieces(nn_context *nn)
{
    return nn_cumsum(whole_numbers(nn, NN_SHAPE(2, 70001), 1), 1);
}

static nn_tensor long_scatter_where_the_last_wins(nn_context *nn)
{
    return nn_scatter(whole_numbers(nn, NN_SHAPE(900), 1), 0,
                      indices_below(nn, NN_SHAPE(17000), 900),
                      uploaded_noise(nn, NN_SHAPE(17000), 2));
}

static nn_tensor rows_scattered_by_shared_indices(nn_context *nn)
{
    nn_tensor table = whole_numbers(nn, NN_SHAPE(11, 70), 1);
    nn_tensor rows = nn_embedding(table, indices_below(nn, NN_SHAPE(101), 11));
    return nn_grad(
        nn_sum(nn_mul(rows, whole_numbers(nn, NN_SHAPE(101, 70), 2)), NN_ALL_AXES, false), table);
}

// A running sum in bf16 would stall at 256.
static nn_tensor bf16_scatter_that_sums_in_f32(nn_context *nn)
{
    return nn_scatter_add(nn_cast(uploaded_ones(nn, NN_SHAPE(2)), NN_BF16), 0,
                          indices_below(nn, NN_SHAPE(1200), 2),
                          nn_cast(uploaded_ones(nn, NN_SHAPE(1200)), NN_BF16));
}

static nn_tensor vectors_of_mixed_dtypes(nn_context *nn)
{
    nn_tensor mask =
        nn_variable(nn_less(uploaded_noise(nn, NN_SHAPE(96, 88), 1), nn_scalar(nn, 0)));
    nn_tensor half = nn_variable(nn_cast(uploaded_noise(nn, NN_SHAPE(88), 2), NN_F16));
    nn_tensor transposed = nn_transpose(whole_numbers(nn, NN_SHAPE(88, 96), 3), 0, 1);
    return nn_cast(nn_where(mask, half, transposed), NN_BF16);
}

// The result and both gradients, as one vector.
static nn_tensor with_gradients(nn_tensor y, const nn_tensor *inputs)
{
    nn_tensor all[3] = {y};
    nn_tensor upstream = nn_cast(whole_numbers(y.context, nn_shape_of(y), 3), nn_dtype_of(y));
    nn_vjp(y, upstream, inputs, 2, all + 1);
    for (int i = 0; i < 3; i++)
        all[i] = nn_reshape(all[i], NN_SHAPE(-1));
    return nn_concat(all, 3, 0);
}

static nn_tensor convolution(nn_context *nn, nn_shape image, nn_shape weights, int64_t dilation)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = dilation ? 2 : 1;
    options.dilation[1] = dilation ? dilation : 1;
    options.padding[0] = options.padding[1] = 1;
    options.groups = image.sizes[1] / weights.sizes[1];
    nn_tensor inputs[] = {whole_numbers(nn, image, 1), whole_numbers(nn, weights, 2)};
    return with_gradients(nn_conv2d(inputs[0], inputs[1], NN_NO_TENSOR, &options), inputs);
}

static nn_tensor convolution_with_packed_weights(nn_context *nn)
{
    return convolution(nn, NN_SHAPE(2, 8, 33, 32), NN_SHAPE(8, 8, 3, 3), 0);
}

static nn_tensor convolution_in_groups_and_phases(nn_context *nn)
{
    return convolution(nn, NN_SHAPE(2, 24, 9, 10), NN_SHAPE(32, 12, 3, 2), 3);
}

// One size is odd, so each way to load a factor comes up: by vector or not, along the depth or not.
static nn_tensor products_past_the_edges_of_a_tile(nn_context *nn)
{
    nn_tensor inputs[] = {whole_numbers(nn, NN_SHAPE(132, 139), 1),
                          whole_numbers(nn, NN_SHAPE(139, 136), 2)};
    return with_gradients(nn_matmul(inputs[0], inputs[1]), inputs);
}

// The sums stay below 2048, so f16 holds them.
static nn_tensor products_in_f16(nn_context *nn)
{
    nn_tensor inputs[] = {nn_variable(nn_cast(whole_numbers(nn, NN_SHAPE(264, 72), 1), NN_F16)),
                          nn_variable(nn_cast(whole_numbers(nn, NN_SHAPE(72, 136), 2), NN_F16))};
    return with_gradients(nn_matmul(inputs[0], inputs[1]), inputs);
}

static void compare(nn_context *device, computation *compute)
{
    nn_context_options options = default_options();
    options.backend = "cpu";
    nn_context *reference = nn_context_create(&options);
    assert_tensors_close(compute(device), compute(reference), 0);
    nn_context_destroy(reference);
}

static nn_context *open_device(void)
{
    nn_context_options options = default_options();
    options.separate_buffers = true;
    return nn_context_create(&options);
}

static void equals_the_cpu(void **state)
{
    nn_context *device = open_device();
    compare(device, *(computation *const *)*state);
    nn_context_destroy(device);
}

static void every_tile_equals_the_cpu(void **state)
{
    (void)state;
    nn_context *device = NULL;
    int tile = 0;
    do {
        nn_context_destroy(device);
        setenv("NN_GPU_TILE", formatted("%d", ++tile), 1);
        device = open_device();
        nn_item(nn_matmul(uploaded_ones(device, NN_SHAPE(1, 40)),
                          uploaded_ones(device, NN_SHAPE(40, 1))));
        if (!nn_failed(device)) {
            compare(device, products_past_the_edges_of_a_tile);
            compare(device, products_in_f16);
        }
    } while (!nn_failed(device));
    assert_true(tile > 1);
    assert_error(device, NN_ERROR_ARGUMENT, "past the last tile");
    nn_context_destroy(device);
}

static void independent_launches_share_a_dispatch(void **state)
{
    nn_context *nn = *state;
    nn_tensor results[] = {
        nn_sum(uploaded_ones(nn, NN_SHAPE(3, 50)), NN_AXES(1), false),
        nn_neg(uploaded_ones(nn, NN_SHAPE(2))),
        nn_matmul(uploaded_ones(nn, NN_SHAPE(2, 9)), uploaded_ones(nn, NN_SHAPE(9, 1)))};
    nn_evaluate(nn, results, 3);
    assert_int_equal(device_counter(nn, "dispatches"), 1);
    assert_values(results[0], 0, 50, 50, 50);
    assert_values(results[1], 0, -1, -1);
    assert_values(results[2], 0, 9, 9);
}

static void a_new_batch_size_compiles_nothing(void **state)
{
    nn_context *nn = *state;
    int64_t kernels = 0;
    for (int64_t batch = 21; batch < 24; batch++) {
        nn_tensor y =
            nn_matmul(uploaded_ones(nn, NN_SHAPE(batch, 5)), uploaded_ones(nn, NN_SHAPE(5, 3)));
        assert_values(nn_mean(nn_relu(y), NN_AXES(0), false), 1e-6, 5, 5, 5);
        int64_t now = device_counter(nn, "kernels_compiled") + device_counter(nn, "kernels_loaded");
        assert_true(batch == 21 ? now > 0 : now == kernels);
        kernels = now;
    }
}

#define EQUALS_THE_CPU(function)                                                                   \
    {                                                                                              \
#function, equals_the_cpu, NULL, NULL, (computation *[])                                   \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

// With the argument "tiles", it runs the one slow test instead.
int main(int count, char **arguments)
{
    setenv("NN_GPU_LIMITS", "hardware", 1);
    const struct CMUnitTest slow[] = {cmocka_unit_test(every_tile_equals_the_cpu)};
    if (count > 1 && strcmp(arguments[1], "tiles") == 0)
        return RUN_TESTS(slow);
    const struct CMUnitTest tests[] = {
        EQUALS_THE_CPU(sums_of_long_columns),
        EQUALS_THE_CPU(first_maxima_of_long_rows),
        EQUALS_THE_CPU(running_sums_in_pieces),
        EQUALS_THE_CPU(long_scatter_where_the_last_wins),
        EQUALS_THE_CPU(rows_scattered_by_shared_indices),
        EQUALS_THE_CPU(bf16_scatter_that_sums_in_f32),
        EQUALS_THE_CPU(vectors_of_mixed_dtypes),
        EQUALS_THE_CPU(convolution_with_packed_weights),
        EQUALS_THE_CPU(convolution_in_groups_and_phases),
        EQUALS_THE_CPU(products_past_the_edges_of_a_tile),
        CONTEXT_TEST(independent_launches_share_a_dispatch),
        CONTEXT_TEST(a_new_batch_size_compiles_nothing),
    };
    return RUN_TESTS(tests);
}
