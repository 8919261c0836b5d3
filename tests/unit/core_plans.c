// What the planner saves: launches, memory and planning. nnconform checks that results are kept.
#include "support/counters.h"

// Ones that the planner cannot fold away.
static nn_tensor stored_ones(nn_context *nn, nn_shape shape)
{
    return nn_keep(nn_ones(nn, NN_F32, shape));
}

static int64_t launches_for(nn_context *nn, const nn_tensor *tensors, int32_t count)
{
    int64_t before = counters_of(nn).launches;
    assert_int_equal(nn_evaluate(nn, tensors, count), NN_OK);
    return counters_of(nn).launches - before;
}

static double total_of(nn_tensor x)
{
    return nn_item(nn_sum(x, NN_ALL_AXES, false));
}

// Each product takes 137 MiB.
static void a_huge_result_waits_for_the_memory_of_the_last(void **state)
{
    (void)state;
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.memory_limit = 200 << 20;
    nn_context *nn = nn_context_create(&options);
    nn_tensor peaks[2];
    for (int i = 0; i < 2; i++) {
        nn_tensor x = nn_keep(nn_full(nn, NN_F32, NN_SHAPE(6000, 2), i + 1));
        peaks[i] = nn_max(nn_matmul(x, nn_transpose(x, 0, 1)), NN_ALL_AXES, false);
    }
    assert_values(nn_add(peaks[0], peaks[1]), 0, 2 + 8);
    nn_context_destroy(nn);
}

static void views_and_element_wise_ops_are_one_kernel(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_reshape(FLOATS(nn, 1, 2, 3, 4, 5, 6), NN_SHAPE(2, 3));
    nn_tensor shared = nn_square(nn_slice(nn_transpose(x, 0, 1), 0, 1, 3, 1));
    nn_tensor y = nn_sub(nn_mul(shared, shared), nn_add(shared, FLOATS(nn, 10, 20)));
    assert_int_equal(launches_for(nn, &y, 1), 1);
    assert_values(y, 0, 2, 580, 62, 1240);
}

static void a_product_takes_what_follows_as_its_epilogue(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored_ones(nn, NN_SHAPE(4, 30, 5));
    nn_tensor hidden =
        nn_affine(x, stored_ones(nn, NN_SHAPE(20, 5)), stored_ones(nn, NN_SHAPE(20)));
    nn_tensor outputs[] = {nn_permute(nn_square(hidden), NN_AXES(2, 0, 1)), nn_relu(hidden)};
    assert_int_equal(launches_for(nn, outputs, 2), 1);
    assert_close(total_of(outputs[0]), 36 * 2400, 0);
    assert_close(total_of(outputs[1]), 6 * 2400, 0);
}

static void sums_over_one_tensor_share_a_pass(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_reshape(FLOATS(nn, 1, 2, 3, 4), NN_SHAPE(2, 2));
    nn_tensor spread =
        nn_sub(nn_mean(nn_square(x), NN_AXES(0), false), nn_square(nn_mean(x, NN_AXES(0), false)));
    assert_int_equal(launches_for(nn, &spread, 1), 1);
    assert_values(spread, 0, 1, 1);
}

static void repeated_work_is_done_once(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = stored_ones(nn, NN_SHAPE(3, 3));
    nn_tensor y = nn_add(nn_matmul(x, x), nn_matmul(x, x));
    assert_int_equal(launches_for(nn, &y, 1), 1);
    assert_close(total_of(y), 54, 0);
}

static void count_products(void *user, const nn_kernel_time *time)
{
    *(int *)user += strcmp(time->kernel, "matmul") == 0;
}

static void a_long_loop_that_is_built_twice_runs_once(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = stored_ones(nn, NN_SHAPE(2, 2));
    nn_tensor ends[] = {weight, weight};
    for (int i = 0; i < 2 * 500; i++) {
        nn_tensor product = nn_matmul(ends[i / 500], weight);
        ends[i / 500] = nn_add(nn_mul(nn_sigmoid(product), nn_tanh(product)), nn_silu(product));
    }
    int products = 0;
    nn_profile(nn, count_products, &products);
    nn_evaluate(nn, ends, 2);
    assert_int_equal(products, 500);
}

static void numbers_and_slice_starts_are_data(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_reshape(FLOATS(nn, 1, 2, 3, 4, 5, 6), NN_SHAPE(3, 2));
    int64_t plans = counters_of(nn).plans;
    for (int i = 0; i < 3; i++)
        assert_values(nn_mul_scalar(nn_select(x, 0, i), i), 0, (2 * i + 1) * i, (2 * i + 2) * i);
    assert_int_equal(counters_of(nn).plans, plans + 1);
}

static void temporaries_share_the_arena(void **state)
{
    nn_context *nn = *state;
    nn_tensor mixer = nn_keep(nn_eye(nn, NN_F32, 4, 4));
    nn_tensor x = stored_ones(nn, NN_SHAPE(16384, 4));
    int64_t bytes = nn_element_count(x) * (int64_t)sizeof(float);
    int64_t before = counters_of(nn).peak_device_bytes;
    for (int i = 0; i < 20; i++)
        x = nn_matmul(x, mixer);
    assert_close(total_of(x), 65536, 0);
    assert_true(counters_of(nn).peak_device_bytes - before < 4 * bytes);
}

static void a_long_sum_of_products_holds_few_of_them(void **state)
{
    nn_context *nn = *state;
    nn_tensor columns = stored_ones(nn, NN_SHAPE(256, 2));
    nn_tensor sum = nn_zeros(nn, NN_F32, NN_SHAPE(256, 256));
    for (int i = 0; i < 20; i++)
        sum = nn_add(sum, nn_matmul(columns, stored_ones(nn, NN_SHAPE(2, 256))));
    int64_t before = counters_of(nn).peak_device_bytes;
    assert_int_equal(launches_for(nn, &sum, 1), 20);
    assert_true(counters_of(nn).peak_device_bytes - before < 5 * (int64_t)sizeof(float) * 65536);
    assert_close(total_of(sum), 40 * 65536, 0);
}

static void a_shared_table_gets_both_its_gradients(void **state)
{
    nn_context *nn = *state;
    nn_tensor table = nn_keep(nn_reshape(FLOATS(nn, 1, 2, 3, 4, 5, 6), NN_SHAPE(3, 2)));
    nn_tensor rows = nn_embedding(table, INDICES(nn, 2, 2));
    nn_tensor total = nn_sum(nn_affine(rows, table, NN_NO_TENSOR), NN_ALL_AXES, false);
    // Each row gets the sum of the picked rows; the last, twice the sum of all rows besides.
    assert_values(nn_grad(total, table), 0, 10, 12, 10, 12, 10 + 18, 12 + 24);
}

static void a_bias_before_a_pool_gets_every_window(void **state)
{
    nn_context *nn = *state;
    nn_tensor bias = FLOATS(nn, 0, 0);
    nn_tensor image = nn_conv2d(stored_ones(nn, NN_SHAPE(1, 1, 6, 6)),
                                stored_ones(nn, NN_SHAPE(2, 1, 2, 2)), bias, NULL);
    nn_tensor pooled = nn_max_pool2d(image, 2, 2, NULL);
    nn_tensor weights = nn_reshape(FLOATS(nn, 1, 2, 3, 4, 5, 6, 7, 8), NN_SHAPE(1, 2, 2, 2));
    assert_values(nn_grad(nn_sum(nn_mul(pooled, weights), NN_ALL_AXES, false), bias), 0, 10, 26);
}

static void the_plan_cache_is_bounded(void **state)
{
    nn_context *nn = *state;
    int64_t plans[3];
    for (int round = 0; round < 3; round++) {
        for (int64_t size = 2; size < (round ? 1000 : 100); size++) {
            nn_scope scope = nn_scope_begin(nn);
            assert_close(total_of(nn_full(nn, NN_F32, NN_SHAPE(size), 1)), (double)size, 0);
            nn_scope_end(scope);
        }
        plans[round] = counters_of(nn).plans;
    }
    assert_int_equal(plans[1] - plans[0], 900); // the first hundred were kept
    assert_true(plans[2] > plans[1]);           // a thousand were not
}

static void note_kernel(void *user, const nn_kernel_time *time)
{
    assert_string_equal(time->kernel, "matmul");
    assert_contains(time->description, "2x3, 3x4");
    *(double *)user = time->flops;
}

static void a_profile_describes_each_launch(void **state)
{
    nn_context *nn = *state;
    nn_tensor y = nn_matmul(stored_ones(nn, NN_SHAPE(2, 3)), stored_ones(nn, NN_SHAPE(3, 4)));
    double flops = 0;
    nn_profile(nn, note_kernel, &flops);
    nn_evaluate(nn, &y, 1);
    assert_close(flops, 2 * 2 * 3 * 4, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_huge_result_waits_for_the_memory_of_the_last),
        CONTEXT_TEST(views_and_element_wise_ops_are_one_kernel),
        CONTEXT_TEST(a_product_takes_what_follows_as_its_epilogue),
        CONTEXT_TEST(sums_over_one_tensor_share_a_pass),
        CONTEXT_TEST(repeated_work_is_done_once),
        CONTEXT_TEST(a_long_loop_that_is_built_twice_runs_once),
        CONTEXT_TEST(numbers_and_slice_starts_are_data),
        CONTEXT_TEST(temporaries_share_the_arena),
        CONTEXT_TEST(a_long_sum_of_products_holds_few_of_them),
        CONTEXT_TEST(a_shared_table_gets_both_its_gradients),
        CONTEXT_TEST(a_bias_before_a_pool_gets_every_window),
        CONTEXT_TEST(the_plan_cache_is_bounded),
        CONTEXT_TEST(a_profile_describes_each_launch),
    };
    return RUN_TESTS(tests);
}
