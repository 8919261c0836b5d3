// The passes over memory that a network's usual blocks take. nnconform's family "fusion" checks
// their values at many sizes.
#include "support/counters.h"

enum { MOST_LAUNCHES = 32, TEXT_BYTES = 256 };

typedef struct launches {
    int count;
    double bytes;
    char texts[MOST_LAUNCHES][TEXT_BYTES];
    int stages[MOST_LAUNCHES];
} launches;

static void note_launch(void *user, const nn_kernel_time *time)
{
    launches *seen = user;
    assert_true(seen->count < MOST_LAUNCHES);
    snprintf(seen->texts[seen->count], TEXT_BYTES, "%s %s", time->kernel, time->description);
    seen->stages[seen->count++] = time->stage;
    seen->bytes += time->bytes;
}

static launches launches_for(nn_context *nn, const nn_tensor *tensors, int32_t count)
{
    launches seen = {0};
    nn_profile(nn, note_launch, &seen);
    assert_int_equal(nn_evaluate(nn, tensors, count), NN_OK);
    nn_profile(nn, NULL, NULL);
    return seen;
}

static int count_with(const launches *seen, const char *text)
{
    int count = 0;
    for (int i = 0; i < seen->count; i++)
        count += strstr(seen->texts[i], text) != NULL;
    return count;
}

static nn_tensor stored(nn_context *nn, nn_shape shape, double value)
{
    nn_tensor x = nn_keep(nn_full(nn, NN_F32, shape, value));
    nn_evaluate(nn, &x, 1);
    return x;
}

// Rows of 1, -1, 1, -1, ...
static nn_tensor alternating(nn_context *nn, int64_t rows, int64_t columns)
{
    nn_tensor pair = nn_reshape(FLOATS(nn, 1, -1), NN_SHAPE(1, 2));
    nn_tensor x = nn_keep(nn_tile(pair, NN_SHAPE(rows, columns / 2)));
    nn_evaluate(nn, &x, 1);
    return x;
}

static double mean_of(nn_tensor x)
{
    return nn_item(nn_mean(nn_cast(x, NN_F32), NN_ALL_AXES, false));
}

static bool is_cpu(nn_context *nn)
{
    return nn_context_device_kind(nn) == NN_DEVICE_CPU;
}

static void a_residual_add_has_no_pass_of_its_own(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = alternating(nn, 64, 8);
    nn_tensor weight = stored(nn, NN_SHAPE(8, 8), 0);
    nn_tensor upstream = stored(nn, NN_SHAPE(64, 8), 3);
    nn_tensor vectors[] = {stored(nn, NN_SHAPE(8), 0), stored(nn, NN_SHAPE(8), 1),
                           stored(nn, NN_SHAPE(8), 0)};
    nn_tensor stream = nn_add(x, nn_affine(x, weight, vectors[0]));
    nn_tensor normal = nn_layer_norm(stream, 1, vectors[1], vectors[2], 0);
    nn_tensor results[4] = {nn_add(stream, normal)};
    nn_vjp(results[0], upstream, vectors, 3, results + 1);
    launches seen = launches_for(nn, results, 4);
    assert_int_equal(seen.count, 4);
    assert_int_equal(count_with(&seen, "map"), 0);
    assert_int_equal(count_with(&seen, "+ sums 3x"), 1);
    assert_close(mean_of(nn_mul(results[0], x)), 2, 1e-6);
    assert_close(mean_of(results[1]), 192, 1e-6); // the norm passes no constant back
    assert_values(results[2], 1e-4, 192, -192, 192, -192, 192, -192, 192, -192);
    assert_close(mean_of(results[3]), 192, 0);
}

static void a_gate_is_stored_only_before_its_activation(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored(nn, NN_SHAPE(1024, 2), 1);
    nn_tensor weights[] = {stored(nn, NN_SHAPE(2, 1024), 0.5), stored(nn, NN_SHAPE(2, 1024), 1)};
    nn_tensor down = stored(nn, NN_SHAPE(1024, 2), 1.0 / 1024);
    nn_tensor hidden = nn_mul(nn_silu(nn_matmul(x, weights[0])), nn_matmul(x, weights[1]));
    nn_tensor results[3] = {nn_matmul(hidden, down)};
    nn_vjp(results[0], results[0], weights, 2, results + 1);
    launches seen = launches_for(nn, results, 3);
    assert_int_equal(seen.count, 6);
    assert_int_equal(count_with(&seen, "matmul"), 6);
    assert_close(floor(seen.bytes / (4 << 20)), 11, 0); // five tensors are written, and six read
    double sigmoid = 1 / (1 + exp(-1));
    assert_close(mean_of(results[0]), 2 * sigmoid, 1e-5);
    assert_close(mean_of(results[1]), 8 * sigmoid * sigmoid * (2 - sigmoid), 1e-4);
    assert_close(mean_of(results[2]), 4 * sigmoid * sigmoid, 1e-4);
}

static void mixed_precision_needs_no_guess_at_the_batchs_mean(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    nn_tensor x =
        nn_keep(nn_cast(nn_add_scalar(nn_transpose(alternating(nn, 4, 64), 0, 1), 20), NN_BF16));
    nn_evaluate(nn, &x, 1);
    nn_tensor statistics[2];
    nn_batch_norm_training(x, NN_NO_TENSOR, NN_NO_TENSOR, 0, &statistics[0], &statistics[1]);
    assert_int_equal(launches_for(nn, statistics, 2).count, 1);
    assert_close(mean_of(statistics[0]), 20, 0);
    assert_close(mean_of(statistics[1]), 64.0 / 63, 1e-6);
}

static void what_was_only_widened_is_stored_narrow(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored(nn, NN_SHAPE(64, 64), 1);
    nn_tensor wide = nn_cast(nn_cast(nn_exp(x), NN_BF16), NN_F32);
    nn_tensor y = nn_sub(wide, nn_mean(wide, NN_AXES(1), true));
    launches seen = launches_for(nn, &y, 1);
    assert_close(floor(seen.bytes / 4096), 4 + 3 * 2 + 4, 0);
    assert_close(mean_of(nn_abs(y)), 0, 0);
}

static void a_flips_gradient_is_a_view(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 1, 2, 3);
    nn_tensor y = nn_mul(nn_flip(x, NN_AXES(0)), FLOATS(nn, 10, 20, 30));
    nn_tensor gradient = nn_grad(nn_sum(nn_add(x, y), NN_ALL_AXES, false), x);
    assert_int_equal(launches_for(nn, &gradient, 1).count, 1);
    assert_values(gradient, 0, 31, 21, 11);
}

static void heads_that_are_joined_for_a_transpose_are_not_copied(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    x = nn_transpose(nn_reshape(x, NN_SHAPE(2, 2, 2, 2)), 1, 2);
    x = nn_reshape(nn_transpose(nn_reshape(x, NN_SHAPE(4, 2, 2)), 1, 2), NN_SHAPE(2, 2, 2, 2));
    x = nn_sum(x, NN_AXES(3), false);
    assert_int_equal(launches_for(nn, &x, 1).count, 1);
    assert_values(x, 0, 4, 6, 8, 10, 20, 22, 24, 26);
}

static void a_cast_weights_gradient_has_the_weights_layout(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    nn_tensor weight = stored(nn, NN_SHAPE(5, 3), 1);
    nn_tensor y = nn_matmul(stored(nn, NN_SHAPE(4, 3), 2), nn_transpose(weight, 0, 1));
    nn_tensor gradient = nn_grad(nn_sum(y, NN_ALL_AXES, false), weight);
    launches seen = launches_for(nn, &gradient, 1);
    assert_int_equal(count_with(&seen, "-> 5x3"), 1);
    assert_close(mean_of(gradient), 8, 0);
}

static void a_gpu_casts_first_what_it_keeps_anyway(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    nn_tensor x = stored(nn, NN_SHAPE(2, 128), 1);
    nn_tensor weights[4];
    for (int i = 0; i < 4; i++)
        weights[i] = stored(nn, NN_SHAPE(128, 128), 1.0 / 128);
    for (int trains = 0; trains < 2; trains++) {
        nn_tensor y = x;
        for (int i = 0; i < 4; i++)
            y = nn_matmul(y, weights[i]);
        if (trains)
            nn_vjp(y, y, &x, 1, &y);
        launches seen = launches_for(nn, &y, 1);
        int early = 0;
        for (int i = 0; i < seen.count; i++)
            early += seen.stages[i] == 0 && strstr(seen.texts[i], "map 16384");
        assert_int_equal(early == 4, trains && !is_cpu(nn));
        assert_close(mean_of(y), 1, 0);
    }
}

static void the_gradients_of_joint_heads_are_not_copied(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = stored(nn, NN_SHAPE(2, 48), 0.5);
    nn_tensor joint = nn_matmul(stored(nn, NN_SHAPE(10, 2), 1), weight);
    joint = nn_permute(nn_reshape(joint, NN_SHAPE(2, 5, 3, 2, 8)), NN_AXES(2, 0, 3, 1, 4));
    nn_tensor parts[3];
    nn_split(joint, 0, (int64_t[]){1, 1, 1}, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = nn_squeeze(parts[i], NN_AXES(0));
    nn_tensor y = nn_attention(parts[0], parts[1], parts[2], NULL);
    nn_vjp(y, y, &weight, 1, &y);
    launches seen = launches_for(nn, &y, 1);
    assert_int_equal(count_with(&seen, "map"), 0);
    assert_close(mean_of(nn_slice(y, 1, 32, 48, 1)), 10, 1e-5);
    assert_close(mean_of(y), 10.0 / 3, 1e-5);
}

static void the_gradient_of_the_logits_takes_their_place(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored(nn, NN_SHAPE(512, 2), 1);
    nn_tensor weight = stored(nn, NN_SHAPE(2, 512), 1);
    int64_t before = counters_of(nn).peak_device_bytes;
    nn_tensor targets = nn_zeros(nn, NN_I32, NN_SHAPE(512));
    nn_tensor gradient = nn_grad(nn_cross_entropy(nn_matmul(x, weight), targets, NULL), weight);
    assert_close(mean_of(nn_slice(gradient, 1, 0, 1, 1)), 1.0 / 512 - 1, 1e-5);
    assert_true(counters_of(nn).peak_device_bytes - before < INT64_C(2) * 4 * 512 * 512);
}

// All logits are -2 but the last class's, which is -1.
static void a_gpu_pads_an_odd_vocabulary(void **state)
{
    enum { ROWS = 256, WIDTH = 65, CLASSES = 4099 };
    nn_context *nn = *state;
    nn_tensor x = stored(nn, NN_SHAPE(ROWS, WIDTH), 1);
    nn_tensor bias = nn_pad(FLOATS(nn, 1), 0, CLASSES - 1, 0, NN_PAD_CONSTANT, 0);
    nn_tensor weights[] = {stored(nn, NN_SHAPE(CLASSES, WIDTH), -2.0 / WIDTH), nn_keep(bias)};
    nn_tensor logits = nn_affine(x, weights[0], weights[1]);
    nn_tensor targets = nn_full(nn, NN_I32, NN_SHAPE(ROWS), CLASSES - 1);
    nn_tensor results[3] = {nn_cross_entropy(logits, targets, NULL)};
    nn_grads(results[0], weights, 2, results + 1);
    launches seen = launches_for(nn, results, 3);
    assert_int_equal(count_with(&seen, "256x4099") > 0, is_cpu(nn));
    assert_int_equal(count_with(&seen, "256x68, 68x4100'"), !is_cpu(nn));
    double total = CLASSES - 1 + M_E;
    assert_close(nn_item(results[0]), log(total) - 1, 1e-5);
    for (int i = 1; i <= 2; i++) {
        assert_close(mean_of(nn_select(results[i], 0, -1)), M_E / total - 1, 1e-5);
        assert_close(mean_of(nn_select(results[i], 0, 0)) * total, 1, 1e-4);
    }
    assert_close(mean_of(nn_select(logits, 1, -1)), -1, 1e-5);
    nn_item(nn_cross_entropy(logits, nn_add(targets, nn_integer(nn, 1)), NULL));
    assert_error(nn, NN_ERROR_INDEX, "cross_entropy", "4099");
}

static void gradient_of_slices(void *user, const nn_tensor *x, nn_tensor *gradient)
{
    nn_tensor front = nn_square(nn_slice(x[0], 0, 0, 2, 1));
    nn_tensor back = nn_slice(x[0], 0, *(const int64_t *)user, *(const int64_t *)user + 2, 1);
    gradient[0] = nn_grad(nn_sum(nn_mul(front, back), NN_ALL_AXES, false), x[0]);
}

static void the_gradients_of_slices_that_do_not_meet_need_no_sum(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 1, 2, 3, 4);
    for (int64_t start = 1; start <= 2; start++) {
        nn_compiled *step = nn_compile(nn, gradient_of_slices, &start, 1, 1);
        launches seen = {0};
        nn_tensor gradient;
        nn_profile(nn, note_launch, &seen);
        nn_call(step, &x, &gradient);
        nn_profile(nn, NULL, NULL);
        if (start == 1)
            assert_values(gradient, 0, 4, 13, 4, 0);
        else
            assert_values(gradient, 0, 6, 16, 1, 4);
        assert_int_equal(count_with(&seen, "map 4 "), start == 1);
        nn_compiled_destroy(step);
    }
}

// As under weight norm. A kernel may take all of a filter's axes but the first as its columns.
static void a_filters_gradient_is_summed_for_each_tap(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(2, 8, 39)));
    nn_tensor filter = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(8, 8, 8)));
    nn_tensor scales = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(8)));
    nn_tensor y = nn_conv1d(x, nn_mul(filter, scales), NN_NO_TENSOR, NULL);
    nn_tensor gradient = nn_grad(nn_sum(y, NN_ALL_AXES, false), scales);
    // 2 samples, 32 places, 8 inputs and 8 outputs.
    assert_tensors_close(gradient, nn_full(nn, NN_F32, NN_SHAPE(8), 4096), 0);
}

static void a_gpu_does_not_unfold_for_an_average_pool(void **state)
{
    nn_context *nn = *state;
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = 1;
    nn_tensor x = nn_reshape(FLOATS(nn, 1, 2, 3, 4, 5, 6), NN_SHAPE(1, 1, 2, 3));
    nn_tensor results[2] = {nn_avg_pool2d(x, 2, 2, &options)};
    nn_vjp(results[0], results[0], &x, 1, results + 1);
    launches seen = launches_for(nn, results, 2);
    assert_int_equal(count_with(&seen, "fold"), is_cpu(nn) ? 2 : 0);
    assert_values(results[0], 0, 3, 4);
    assert_values(results[1], 0, 0.75, 1.75, 1, 0.75, 1.75, 1);
}

static void a_small_loss_and_its_gradient_take_one_launch(void **state)
{
    nn_context *nn = *state;
    nn_tensor logits = nn_keep(nn_reshape(nn_log(FLOATS(nn, 1, 3, 2, 2)), NN_SHAPE(2, 2)));
    nn_evaluate(nn, &logits, 1);
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.reduction = NN_LOSS_NONE;
    nn_tensor results[2] = {nn_cross_entropy(logits, INDICES(nn, 1, 0), &options)};
    nn_vjp(results[0], FLOATS(nn, 1, 2), &logits, 1, results + 1);
    launches seen = launches_for(nn, results, 2);
    assert_int_equal(count_with(&seen, "cross_entropy 2x2, 2 -> 2x2"), 1);
    assert_int_equal(count_with(&seen, "map 2x2"), 0);
    assert_values(results[0], 1e-6, log(4.0 / 3), log(2));
    assert_values(results[1], 1e-6, 0.25, -0.25, -1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_residual_add_has_no_pass_of_its_own),
        CONTEXT_TEST(a_gate_is_stored_only_before_its_activation),
        CONTEXT_TEST(mixed_precision_needs_no_guess_at_the_batchs_mean),
        CONTEXT_TEST(what_was_only_widened_is_stored_narrow),
        CONTEXT_TEST(a_flips_gradient_is_a_view),
        CONTEXT_TEST(heads_that_are_joined_for_a_transpose_are_not_copied),
        CONTEXT_TEST(a_cast_weights_gradient_has_the_weights_layout),
        CONTEXT_TEST(a_gpu_casts_first_what_it_keeps_anyway),
        CONTEXT_TEST(the_gradients_of_joint_heads_are_not_copied),
        CONTEXT_TEST(the_gradient_of_the_logits_takes_their_place),
        CONTEXT_TEST(a_gpu_pads_an_odd_vocabulary),
        CONTEXT_TEST(the_gradients_of_slices_that_do_not_meet_need_no_sum),
        CONTEXT_TEST(a_filters_gradient_is_summed_for_each_tap),
        CONTEXT_TEST(a_gpu_does_not_unfold_for_an_average_pool),
        CONTEXT_TEST(a_small_loss_and_its_gradient_take_one_launch),
    };
    return RUN_TESTS(tests);
}
