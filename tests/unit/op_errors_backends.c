// A bad argument is an error that names the op and the values.
#include "op_helpers.h"

#define ONES(...) filled(nn, NN_SHAPE(__VA_ARGS__), 1)

static void shapes_that_do_not_fit_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = ONES(2, 3);
    nn_tensor b = ONES(4, 5);
    nn_add(a, b);
    assert_error(nn, NN_ERROR_SHAPE, "add: ", "[2, 3]", "[4, 5]");
    nn_matmul(a, b);
    assert_error(nn, NN_ERROR_SHAPE, "matmul: inner sizes differ: [2, 3] x [4, 5]");
    nn_affine(a, b, NN_NO_TENSOR);
    assert_error(nn, NN_ERROR_SHAPE, "linear: ", "[2, 3]", "[4, 5]");
    nn_reshape(a, NN_SHAPE(4, -1));
    assert_error(nn, NN_ERROR_SHAPE, "reshape: ", "[2, 3]", "[4, -1]");
    nn_concat((nn_tensor[]){a, b}, 2, 0);
    assert_error(nn, NN_ERROR_SHAPE, "concat: ", "[2, 3]", "[4, 5]");
    nn_einsum("ij,jk", (nn_tensor[]){a, b}, 2);
    assert_error(nn, NN_ERROR_SHAPE, "einsum: ", "ij,jk", "[4, 5]", "size 3");
    nn_mse_loss(ONES(4, 1), ONES(4), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "mse_loss: ", "[4, 1]", "[4]");
    nn_cross_entropy(a, INDICES(0, 1, 2), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "cross_entropy: ", "[2, 3]", "[2]", "[3]");
    nn_attention(a, b, b, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "attention: ", "[2, 3]", "[4, 5]");
    nn_attention_options packed = {.size = sizeof packed, .sequences = INDICES(0, 0, 1)};
    nn_attention(a, a, a, &packed);
    assert_error(nn, NN_ERROR_SHAPE, "attention: ", "sequences [3]", "[2]");
    nn_attention(a, ONES(3, 3), ONES(3, 3), &packed);
    assert_error(nn, NN_ERROR_SHAPE, "attention: ", "as many queries as keys");
    nn_attention(a, a, a, &(nn_attention_options){.size = sizeof packed, .bias = b});
    assert_error(nn, NN_ERROR_SHAPE, "attention: ", "the bias [4, 5]", "[2, 2]");
    nn_attention(a, a, a, &(nn_attention_options){.size = sizeof packed, .window = -1});
    assert_error(nn, NN_ERROR_ARGUMENT, "attention: ", "window", "-1");
    nn_attention(a, a, a, &(nn_attention_options){.size = sizeof packed, .soft_cap = -1});
    assert_error(nn, NN_ERROR_ARGUMENT, "attention: ", "soft cap", "-1");
    nn_layer_norm(a, 1, ONES(2), NN_NO_TENSOR, 1e-5);
    assert_error(nn, NN_ERROR_SHAPE, "layer_norm: ", "weight", "[3]", "[2]");
    nn_batch_norm_training(ONES(1, 3), NN_NO_TENSOR, NN_NO_TENSOR, 1e-5, NULL, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "batch_norm: ", "[1, 3]");
    nn_max(nn_slice(a, 0, 0, 0, 1), NN_AXES(0), false);
    assert_error(nn, NN_ERROR_SHAPE, "max: ", "[0, 3]");
}

static void windows_that_do_not_fit_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = ONES(1, 3, 4, 4);
    nn_conv2d(x, ONES(8, 2, 3, 3), NN_NO_TENSOR, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv2d: ", "[8, 2, 3, 3]", "[1, 3, 4, 4]");
    nn_conv2d(x, ONES(8, 3, 5, 3), NN_NO_TENSOR, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv2d: ", "spans 5", "height is 4");
    nn_conv2d(x, ONES(8, 3, 3, 3), ONES(7), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv2d: ", "[8] or [8, 2, 2]", "[7]");
    nn_conv2d(x, ONES(8, 3, 3, 3), NN_NO_TENSOR,
              &(nn_conv_options){.size = sizeof(nn_conv_options), .groups = 1});
    assert_error(nn, NN_ERROR_ARGUMENT, "conv2d: ", "stride", "is 0");
    nn_max_pool2d(x, 2, -1, NULL);
    assert_error(nn, NN_ERROR_ARGUMENT, "max_pool2d: ", "size", "-1");
    nn_avg_pool1d(x, 2, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "avg_pool1d: ", "[N, C, L]", "[1, 3, 4, 4]");
}

static void wrong_dtypes_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor floats = FLOATS(1, 2);
    nn_tensor integers = INDICES(0, 1);
    nn_matmul(floats, integers);
    assert_error(nn, NN_ERROR_DTYPE, "matmul: ", "f32 [2]", "i32 [2]");
    nn_softmax(integers, 0);
    assert_error(nn, NN_ERROR_DTYPE, "softmax: ", "i32 [2]");
    nn_embedding(ONES(2, 3), floats);
    assert_error(nn, NN_ERROR_DTYPE, "embedding: ", "f32 [2]");
    nn_where(floats, floats, floats);
    assert_error(nn, NN_ERROR_DTYPE, "where: ", "bool", "f32");
    nn_cast(floats, (nn_dtype)99);
    assert_error(nn, NN_ERROR_DTYPE, "cast: ", "99");
    nn_random_normal(nn, NN_I32, NN_SHAPE(2), 0, 1);
    assert_error(nn, NN_ERROR_DTYPE, "random_normal: ", "i32");
}

static void wrong_axes_and_numbers_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = ONES(2, 3);
    nn_sum(x, NN_AXES(2), false);
    assert_error(nn, NN_ERROR_ARGUMENT, "sum: axis 2 is out of range for [2, 3]");
    nn_mean(x, NN_AXES(1, -1), false);
    assert_error(nn, NN_ERROR_ARGUMENT, "mean: ", "axis 1", "twice");
    nn_sort(x, -3, false);
    assert_error(nn, NN_ERROR_ARGUMENT, "sort: ", "axis -3", "[2, 3]");
    nn_topk(x, 4, 1, true, NULL);
    assert_error(nn, NN_ERROR_ARGUMENT, "topk: ", "4 elements", "[2, 3]");
    nn_select(x, 1, 3);
    assert_error(nn, NN_ERROR_INDEX, "select: ", "index 3", "[2, 3]");
    nn_dropout(x, 1.5, true);
    assert_error(nn, NN_ERROR_ARGUMENT, "dropout: ", "1.5");
    nn_einsum("ij->ik", &x, 1);
    assert_error(nn, NN_ERROR_ARGUMENT, "einsum: ", "'k'");
    nn_einsum("i.j", &x, 1);
    assert_error(nn, NN_ERROR_ARGUMENT, "einsum: ", "'.'");
    nn_random_integers(nn, NN_U8, NN_SHAPE(2), 0, 257);
    assert_error(nn, NN_ERROR_ARGUMENT, "random_integers: ", "u8", "257");
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.label_smoothing = 0.1;
    nn_mse_loss(x, x, &options);
    assert_error(nn, NN_ERROR_ARGUMENT, "mse_loss: ", "label_smoothing");
}

static void bad_indices_are_found_at_run_time(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = ONES(2, 3);
    nn_item(total(nn_embedding(x, INDICES(1, 17))));
    assert_error(nn, NN_ERROR_INDEX, "embedding: ", "17", "2");
    nn_item(total(nn_gather(x, 1, SHAPED(INDICES(0, -4), 2, 1))));
    assert_error(nn, NN_ERROR_INDEX, "gather: ", "-4", "3");
    nn_item(total(nn_scatter_add(x, 1, SHAPED(INDICES(0, 17), 2, 1), x)));
    assert_error(nn, NN_ERROR_INDEX, "scatter_add: ", "17", "3");
    nn_item(total(nn_one_hot(INDICES(17), 5, NN_F32)));
    assert_error(nn, NN_ERROR_INDEX, "one_hot: ", "17", "5");
    nn_item(nn_cross_entropy(x, INDICES(0, 17), NULL));
    assert_error(nn, NN_ERROR_INDEX, "cross_entropy: ", "17", "3");
    assert_values(total(x), 0, 6);
}

// The gradient alone never needs the loss, but must not pass over a bad target.
static void volumes_and_grids_that_do_not_fit_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = ONES(1, 3, 2, 4, 4);
    nn_conv3d(x, ONES(8, 3, 3, 3), NN_NO_TENSOR, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv3d: ", "[8, 3, 3, 3]", "[1, 3, 2, 4, 4]", "KD, KH, KW");
    nn_conv3d(x, ONES(8, 3, 3, 3, 3), NN_NO_TENSOR, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv3d: ", "spans 3", "depth is 2");
    nn_conv3d(x, ONES(8, 3, 2, 3, 5), NN_NO_TENSOR, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv3d: ", "spans 5", "width is 4");
    nn_conv_transpose3d(x, ONES(3, 8, 2, 2, 2), ONES(3), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "conv_transpose3d: ", "bias must be [8]", "[3]");
    nn_max_pool3d(x, 3, 2, 2, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "max_pool3d: ", "spans 3", "depth is 2");
    nn_avg_pool3d(ONES(4, 4, 4), 2, 2, 2, NULL);
    assert_error(nn, NN_ERROR_SHAPE, "avg_pool3d: ", "[N, C, D, H, W]", "[4, 4, 4]");
    nn_adaptive_avg_pool3d(x, 0, 1, 1);
    assert_error(nn, NN_ERROR_ARGUMENT, "adaptive_avg_pool3d: ", "[0, 1, 1]");
    nn_grid_sample(x, ONES(1, 2, 2, 2), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "grid_sample: ", "[N, OD, OH, OW, 3]", "[1, 2, 2, 2]");
}

static void bad_segments_and_bits_are_named(void **state)
{
    nn_context *nn = *state;
    nn_segment_reduce(ONES(3, 2), 0, INDICES(0, 1), 2, NN_COMBINE_SUM);
    assert_error(nn, NN_ERROR_SHAPE, "segment_reduce: ", "must be [3]", "[2]");
    nn_segment_reduce(ONES(2), 0, INDICES(0, 1), 2, (nn_combination)9);
    assert_error(nn, NN_ERROR_ARGUMENT, "segment_reduce: ", "9 is not");
    nn_item(total(nn_segment_reduce(ONES(2), 0, INDICES(0, 17), 5, NN_COMBINE_MAX)));
    assert_error(nn, NN_ERROR_INDEX, "segment_reduce: ", "17", "5");
    nn_index_add(ONES(4, 2), 0, INDICES(0, 1), ONES(2, 3));
    assert_error(nn, NN_ERROR_SHAPE, "index_add: ", "must be [2, 2]", "[2, 3]");
    nn_bitwise_and(INDICES(0, 1), ONES(2));
    assert_error(nn, NN_ERROR_DTYPE, "bitwise_and: ", "needs integers", "f32");
    nn_bitwise_not(ONES(2));
    assert_error(nn, NN_ERROR_DTYPE, "bitwise_not: ", "needs integers", "f32");
}

static void a_bad_target_is_found_by_the_gradient_too(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = ONES(2, 3);
    nn_item(total(nn_grad(nn_cross_entropy(x, INDICES(0, 17), NULL), x)));
    assert_error(nn, NN_ERROR_INDEX, "cross_entropy: ", "17", "3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(shapes_that_do_not_fit_are_named),
        CONTEXT_TEST(windows_that_do_not_fit_are_named),
        CONTEXT_TEST(volumes_and_grids_that_do_not_fit_are_named),
        CONTEXT_TEST(bad_segments_and_bits_are_named),
        CONTEXT_TEST(wrong_dtypes_are_named),
        CONTEXT_TEST(wrong_axes_and_numbers_are_named),
        CONTEXT_TEST(bad_indices_are_found_at_run_time),
        CONTEXT_TEST(a_bad_target_is_found_by_the_gradient_too),
    };
    return RUN_TESTS(tests);
}
