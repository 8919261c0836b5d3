// Loops and branches on every backend. Their expected values are worked out on the host.
#include "support/counters.h"

enum { STEPS = 150, WIDTH = 3 }; // too many steps to be unrolled anywhere

// s = a s + x, with the states as the output.
static void filter_body(void *decay, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = outputs[1] = nn_add(nn_mul(inputs[0], *(nn_tensor *)decay), inputs[1]);
}

static float signal_at(int64_t row, int64_t column)
{
    return (float)((row * 7 + column * 3) % 11) / 8;
}

static void check_filter(nn_context *nn, int64_t count, bool reverse, bool checkpoint)
{
    float x[STEPS][WIDTH];
    double states[STEPS][WIDTH] = {{0}};
    double slopes[WIDTH] = {0}; // of the sum of the states, by the decay
    for (int64_t column = 0; column < WIDTH; column++) {
        double state = 1;
        double slope = 0;
        for (int64_t row = 0; row < STEPS; row++)
            x[row][column] = signal_at(row, column);
        for (int64_t trip = 0; trip < count; trip++) {
            int64_t row = reverse ? count - 1 - trip : trip;
            slope = 0.5 * slope + state;
            state = states[row][column] = 0.5 * state + x[row][column];
            slopes[column] += slope;
        }
    }
    nn_tensor decay = FLOATS(nn, 0.5F, 0.5F, 0.5F);
    nn_tensor tensors[] = {FLOATS(nn, 1, 1, 1), nn_from_f32(nn, *x, NN_SHAPE(STEPS, WIDTH))};
    nn_loop_description about = {sizeof about,      .state_count = 1,   .input_count = 1,
                                 .output_count = 1, .reverse = reverse, .checkpoint = checkpoint};
    nn_loop(nn, filter_body, &decay, &about, count == STEPS ? NN_NO_TENSOR : INDICES(nn, count),
            tensors, tensors);
    nn_tensor gradient = nn_grad(nn_sum(tensors[1], NN_ALL_AXES, false), decay);
    nn_want(tensors[1]);
    assert_array(gradient, 1e-5, slopes, WIDTH);
    assert_array(tensors[1], 1e-6, *states, (int64_t)STEPS * WIDTH);
}

static void a_loop_and_its_gradient_cover_each_row(void **state)
{
    check_filter(*state, STEPS, false, false);
}

static void a_count_from_the_device_leaves_the_other_rows_zero(void **state)
{
    check_filter(*state, 87, true, false);
    check_filter(*state, 0, true, false);
}

static void checkpoints_change_no_result(void **state)
{
    check_filter(*state, 87, false, true);
}

static void halve(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_mul_scalar(inputs[0], 0.5);
    outputs[1] = nn_less(outputs[0], nn_scalar(inputs->context, 1));
}

static void halve_until_small(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_loop_description about = {sizeof about, .steps = INT32_MAX, .state_count = 1, .stops = true};
    nn_loop(user, halve, NULL, &about, NN_NO_TENSOR, inputs, outputs);
}

static void a_compiled_step_stops_where_its_data_says(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, halve_until_small, nn, 1, 2);
    nn_tensor results[2];
    nn_call(step, (nn_tensor[]){FLOATS(nn, 40)}, results);
    assert_values(results[0], 0, 0.625);
    assert_values(results[1], 0, 6);
    nn_call(step, (nn_tensor[]){FLOATS(nn, 1536)}, results);
    assert_values(results[0], 0, 0.75);
    assert_values(results[1], 0, 11);
    assert_int_equal(counters_of(nn).traces, 1);
}

static void take_root(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_sqrt(inputs[0]);
}

static void take_square(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_square(inputs[0]);
}

// With nn_where, the root of -3 would put NaN into the gradient.
static void only_the_chosen_branch_passes_a_gradient(void **state)
{
    nn_context *nn = *state;
    const double cases[][3] = {{4, 2, 0.25}, {-3, 9, -6}};
    for (int i = 0; i < 2; i++) {
        nn_tensor x = FLOATS(nn, (float)cases[i][0]);
        nn_tensor y;
        nn_cond(nn_greater(x, nn_scalar(nn, 0)), take_root, take_square, NULL, &x, &y, 1);
        nn_want(y);
        assert_values(nn_grad(y, x), 1e-6, cases[i][2]);
        assert_values(y, 1e-6, cases[i][1]);
    }
}

static void look_up(void *table, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_take(*(nn_tensor *)table, 0, inputs[0]);
}

static void follow(void *table, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_loop_description about = {sizeof about, .steps = STEPS, .state_count = 1};
    nn_loop(inputs->context, look_up, table, &about, NN_NO_TENSOR, inputs, outputs);
}

static void a_bad_index_in_a_trip_changes_no_variable(void **state)
{
    nn_context *nn = *state;
    nn_tensor table = INDICES(nn, 1, 2, 7);
    nn_tensor position = nn_variable(INDICES(nn, 0));
    nn_tensor last;
    follow(&table, &position, &last);
    nn_assign(position, nn_add(last, nn_integer(nn, 1)));
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INDEX, "take", "index 7");
    assert_values(position, 0, 0);
}

static void a_bad_index_in_a_trip_spoils_the_result(void **state)
{
    nn_context *nn = *state;
    nn_tensor table = INDICES(nn, 1, 2, 7);
    nn_tensor last;
    nn_call(nn_compile(nn, follow, &table, 1, 1), (nn_tensor[]){INDICES(nn, 0)}, &last);
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INDEX, "take", "index 7");
    nn_item(last);
    assert_error(nn, NN_ERROR_INDEX, "came from a run");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_loop_and_its_gradient_cover_each_row),
        CONTEXT_TEST(a_count_from_the_device_leaves_the_other_rows_zero),
        CONTEXT_TEST(checkpoints_change_no_result),
        CONTEXT_TEST(a_compiled_step_stops_where_its_data_says),
        CONTEXT_TEST(only_the_chosen_branch_passes_a_gradient),
        CONTEXT_TEST(a_bad_index_in_a_trip_changes_no_variable),
        CONTEXT_TEST(a_bad_index_in_a_trip_spoils_the_result),
    };
    return RUN_TESTS(tests);
}
