// Long plain loops: their results, and that their cost, counted in launches and bytes, follows
// their length.
#include "support/counters.h"

#include <time.h>

static nn_tensor total(nn_tensor x)
{
    return nn_sum(x, NN_ALL_AXES, false);
}

static void add_bytes(void *user, const nn_kernel_time *time)
{
    if (strcmp(time->kernel, "gather") != 0) // whose count has its whole source
        *(double *)user += time->bytes;
}

// ---- Reading inside a loop ----------------------------------------------------------------------

// Turns a row (cos a, sin a) by 0.01.
static nn_tensor turning(nn_context *nn)
{
    const double turn[] = {cos(0.01), sin(0.01), -sin(0.01), cos(0.01)};
    return nn_from_f64(nn, turn, NN_SHAPE(2, 2));
}

static nn_tensor first_rows(nn_context *nn, int64_t count)
{
    return nn_keep(
        nn_broadcast(nn_from_f64(nn, (double[]){1, 0}, NN_SHAPE(2)), NN_SHAPE(count, 2)));
}

static void reading_a_norm_at_each_step_computes_no_step_often(void **state)
{
    nn_context *nn = *state;
    enum { STEPS = 300, ROWS = 4096 };
    nn_tensor turn = turning(nn);
    nn_tensor start = first_rows(nn, ROWS);
    nn_tensor y = start;
    nn_counters before = counters_of(nn);
    for (int i = 1; i <= STEPS; i++) {
        y = nn_matmul(y, turn);
        assert_close(nn_item(total(y)), ROWS * (cos(0.01 * i) + sin(0.01 * i)), 1e-9);
    }
    nn_counters after = counters_of(nn);
    assert_in_range(after.launches - before.launches, 2 * STEPS, 4 * STEPS);
    assert_in_range(after.plans - before.plans, 1, 5);
    assert_in_range(after.peak_device_bytes, 1, 8 * ROWS * 2 * sizeof(double));
    // The history is all there.
    nn_tensor slope = nn_select(nn_grad(total(nn_select(y, 1, 0)), start), 0, 7);
    assert_values(slope, 1e-9, cos(0.01 * STEPS), -sin(0.01 * STEPS));
}

static void reading_a_trajectory_backwards_computes_no_step_often(void **state)
{
    nn_context *nn = *state;
    enum { STEPS = 300 };
    nn_tensor turn = turning(nn);
    nn_tensor path[STEPS] = {first_rows(nn, 1)};
    for (int i = 1; i < STEPS; i++)
        path[i] = nn_matmul(path[i - 1], turn);
    int64_t before = counters_of(nn).launches;
    for (int i = STEPS - 1; i >= 0; i--)
        assert_values(path[i], 1e-9, cos(0.01 * i), sin(0.01 * i));
    assert_in_range(counters_of(nn).launches - before, STEPS - 1, 5 * STEPS);
}

static void add_inputs(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_add(inputs[0], inputs[1]);
}

static void a_remembered_value_stays_for_a_compiled_step(void **state)
{
    nn_context *nn = *state;
    nn_tensor turn = turning(nn);
    nn_tensor path[5] = {first_rows(nn, 1)};
    for (int i = 1; i < 5; i++) {
        path[i] = nn_matmul(path[i - 1], turn);
        if (i < 4)
            nn_item(total(path[i]));
    }
    nn_tensor sum; // computing path[4] goes on from path[3], and would forget path[2]
    nn_call(nn_compile(nn, add_inputs, NULL, 2, 1), (nn_tensor[]){path[2], path[4]}, &sum);
    assert_values(sum, 1e-9, cos(0.02) + cos(0.04), sin(0.02) + sin(0.04));
}

static void reading_a_loss_first_stores_no_activation(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = nn_variable(turning(nn));
    nn_tensor y = first_rows(nn, 1000);
    for (int i = 0; i < 20; i++)
        y = nn_tanh(nn_matmul(y, weight));
    nn_tensor loss = total(y);
    nn_item(loss);
    int64_t before = counters_of(nn).device_allocations;
    nn_item(total(nn_grad(loss, weight)));
    assert_in_range(counters_of(nn).device_allocations - before, 1, 3);
}

static void square_input(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_square(inputs[0]);
}

static void a_gradient_between_compiled_steps_still_sees_every_cut(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, square_input, NULL, 1, 1);
    nn_tensor path[4] = {FLOATS(nn, 2)};
    for (int i = 1; i < 4; i++)
        nn_call(step, &path[i - 1], &path[i]);
    assert_values(nn_grad(nn_square(path[3]), path[3]), 0, 512);
    for (int i = 0; i < 3; i++) {
        nn_grad(nn_square(path[3]), path[i]);
        assert_error(nn, NN_ERROR_ARGUMENT, "through nn_call");
    }
}

// ---- Parts of one tensor ------------------------------------------------------------------------

enum { LENGTH = 400 };

typedef struct pick {
    int64_t start;
    int64_t step;
    int64_t count;
} pick;

static pick forwards(int i)
{
    return (pick){i, 1, 1};
}

static pick backwards(int i)
{
    return (pick){LENGTH - 1 - i, 1, 1};
}

static pick overlapping(int i)
{
    return (pick){20 + i * 37 % 300, i % 2 ? 3 : -2, 1 + i % 5};
}

static nn_tensor part_of(nn_tensor u, pick place, bool gathers)
{
    int64_t stop = place.start + place.step * place.count;
    int32_t indices[5];
    for (int k = 0; k < place.count; k++)
        indices[k] = (int32_t)(place.start + k * place.step);
    return gathers ? nn_take(u, 1, nn_from_i32(u.context, indices, NN_SHAPE(place.count)))
                   : nn_slice(u, 1, place.start, stop, place.step);
}

// Of the sum of (i + 1) x^2 / 2 over the elements x of part i, and of that gradient's sum.
static void check_parts(nn_context *nn, pick (*choose)(int i), bool gathers)
{
    static double values[2][LENGTH], first[2][LENGTH], second[2][LENGTH];
    memset(second, 0, sizeof second);
    for (int i = 0; i < 2 * LENGTH; i++)
        values[i / LENGTH][i % LENGTH] = sin(i);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor u = nn_from_f64(nn, values[0], NN_SHAPE(2, LENGTH));
    nn_tensor sum = nn_zeros(nn, NN_F64, NN_SCALAR_SHAPE);
    for (int i = 0; i < LENGTH; i++) {
        pick place = choose(i);
        sum =
            nn_add(sum, nn_mul_scalar(total(nn_square(part_of(u, place, gathers))), (i + 1) / 2.0));
        for (int k = 0; k < 2 * place.count; k++)
            second[k % 2][place.start + k / 2 * place.step] += i + 1;
    }
    for (int i = 0; i < 2 * LENGTH; i++)
        first[i / LENGTH][i % LENGTH] = second[i / LENGTH][i % LENGTH] * sin(i);
    double bytes = 0;
    nn_profile(nn, add_bytes, &bytes);
    nn_tensor gradient = nn_grad(sum, u);
    assert_array(gradient, 1e-12, first[0], 2 * LENGTH);
    assert_array(nn_grad(total(gradient), u), 1e-12, second[0], 2 * LENGTH);
    nn_profile(nn, NULL, NULL);
    assert_in_range((uint64_t)bytes, sizeof values, LENGTH / 2 * sizeof values);
    nn_scope_end(scope);
}

static void the_gradient_of_many_slices_costs_what_they_do(void **state)
{
    check_parts(*state, forwards, false);
    check_parts(*state, backwards, false);
    check_parts(*state, overlapping, false);
}

static void the_gradient_of_many_gathers_costs_what_they_do(void **state)
{
    check_parts(*state, forwards, true);
    check_parts(*state, overlapping, true);
}

static void other_starts_of_many_slices_need_no_new_plan(void **state)
{
    nn_context *nn = *state;
    nn_tensor u = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(100, 3)));
    int64_t plans = 0;
    for (int round = 0; round < 3; round++) {
        nn_tensor sum = nn_select(u, 0, round);
        for (int i = 1; i < 20; i++)
            sum = nn_add(sum, nn_select(u, 0, round + i * (round + 1)));
        assert_close(nn_item(total(nn_grad(total(sum), u))), 60, 0);
        plans = round == 0 ? counters_of(nn).plans : plans;
    }
    assert_int_equal(counters_of(nn).plans, plans);
}

static void slices_of_a_view_that_each_step_builds_again_are_joined(void **state)
{
    nn_context *nn = *state;
    nn_tensor u = nn_keep(nn_ones(nn, NN_F32, NN_SHAPE(3, LENGTH)));
    nn_tensor sum = nn_zeros(nn, NN_F32, NN_SHAPE(2));
    nn_tensor view = NN_NO_TENSOR;
    static double want[3][LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        view = nn_slice(nn_transpose(u, 0, 1), 1, 1, 3, 1);
        sum = nn_add(sum, nn_mul_scalar(nn_select(view, 0, i), i));
        want[1][i] = want[2][i] = i;
    }
    double bytes = 0;
    nn_tensor gradients[2];
    nn_grads(total(sum), (nn_tensor[]){u, view}, 2, gradients);
    nn_profile(nn, add_bytes, &bytes);
    assert_array(gradients[0], 0, want[0], 3 * LENGTH);
    assert_in_range((uint64_t)bytes, 1, 20 * sizeof want);
    assert_close(nn_item(total(gradients[1])), 2 * (LENGTH - 1), 0); // only its own step's
}

// ---- Runs in legs -------------------------------------------------------------------------------

// Euler's steps of y' = sin(a y), and the derivative for a, carried forwards.
static nn_tensor integrated(nn_tensor a, int steps, double *slope)
{
    nn_tensor y = nn_ones(a.context, NN_F64, NN_SHAPE(3));
    double plain = 1;
    double rate = nn_item(a);
    *slope = 0;
    for (int i = 0; i < steps; i++) {
        y = nn_add(y, nn_mul_scalar(nn_sin(nn_mul(y, a)), 1e-3));
        *slope += 1e-3 * cos(rate * plain) * (plain + rate * *slope);
        plain += 1e-3 * sin(rate * plain);
    }
    return total(y);
}

static void long_loops_of_any_length_share_a_few_small_plans(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = nn_variable(nn_full(nn, NN_F64, NN_SHAPE(1), 0.7));
    nn_counters before = counters_of(nn);
    for (int steps = 5000; steps <= 9000; steps += 4000) {
        nn_scope scope = nn_scope_begin(nn);
        double slope = 0;
        nn_tensor gradient = nn_grad(integrated(a, steps, &slope), a);
        assert_close(nn_item(gradient), 3 * slope, 1e-10);
        nn_scope_end(scope);
    }
    nn_counters after = counters_of(nn);
    assert_in_range(after.runs - before.runs, 100, 500);
    assert_in_range(after.plans - before.plans, 1, 20);
    assert_int_equal(after.nodes, before.nodes);
}

static void a_bad_index_in_an_early_leg_changes_no_variable(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(1)));
    for (int32_t index = 2; index >= 1; index--) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor y = nn_take(nn_from_f32(nn, (float[]){3, 4}, NN_SHAPE(2)), 0,
                              nn_from_i32(nn, &index, NN_SHAPE(1)));
        for (int i = 0; i < 10000; i++)
            y = nn_add_scalar(y, 1);
        nn_assign(v, nn_add(v, y));
        nn_scope_end(scope);
        if (nn_synchronize(nn) != NN_OK || index == 2)
            assert_error(nn, NN_ERROR_INDEX, "index 2 is out of range");
    }
    assert_values(v, 0, 10004);
}

static void a_kernel_with_several_results_runs_in_one_leg(void **state)
{
    nn_context *nn = *state;
    enum { STEPS = 4000 };
    nn_tensor x = nn_from_f64(nn, (double[]){1, 2, 4, 8}, NN_SHAPE(1, 4));
    nn_layer *norm = nn_layer_norm_layer(nn, NN_SHAPE(4), NULL);
    nn_layer_convert(norm, NN_F64);
    nn_tensor y = x;
    for (int i = 0; i < STEPS; i++)
        y = nn_forward(norm, y);
    nn_synchronize(nn);
    int64_t before = counters_of(nn).launches;
    assert_near(nn_item(total(nn_grad(total(y), x))), 0, 0, 1e-9); // a shift changes nothing
    assert_in_range(counters_of(nn).launches - before, 2 * STEPS, 2 * STEPS + 400);
}

static void the_parts_of_a_long_split_share_their_plans(void **state)
{
    nn_context *nn = *state;
    enum { PARTS = 200 };
    double numbers[2 * PARTS];
    for (int i = 0; i < 2 * PARTS; i++)
        numbers[i] = i;
    nn_tensor whole = nn_from_f64(nn, numbers, NN_SHAPE(2 * PARTS));
    nn_tensor parts[PARTS];
    nn_split(whole, 0, NULL, PARTS, parts);
    int64_t before = counters_of(nn).plans;
    nn_tensor loss = total(parts[0]);
    for (int i = 1; i < PARTS; i++) {
        assert_values(parts[i], 0, 2 * i, 2 * i + 1);
        loss = nn_add(loss, nn_mul_scalar(total(parts[i]), i));
    }
    assert_in_range(counters_of(nn).plans - before, 1, 3);
    assert_values(nn_slice(nn_grad(loss, whole), 0, 1, 2 * PARTS, 99), 0, 1, 50, 99, 149, 198);
}

// Only the processor's time shows a walk over the graph.
static double seconds_to_assign_along(nn_context *nn, int steps)
{
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor latest = nn_variable(FLOATS(nn, 0));
    nn_tensor x = FLOATS(nn, 0);
    clock_t start = clock();
    for (int i = 0; i < steps; i++) {
        x = nn_add_scalar(x, 1);
        nn_assign(latest, x);
    }
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    assert_values(latest, 0, steps);
    nn_scope_end(scope);
    return seconds;
}

static void assigning_along_a_chain_is_linear_while_steps_may_be_skipped(void **state)
{
    nn_context *nn = *state;
    enum { STEPS = 10000 };
    double plain = seconds_to_assign_along(nn, STEPS);
    nn_set_skip_non_finite(nn_adam(nn_linear(nn, 1, 1, NULL), 0.1, NULL), true);
    assert_true(seconds_to_assign_along(nn, STEPS) < 10 * plain + 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(reading_a_norm_at_each_step_computes_no_step_often),
        CONTEXT_TEST(reading_a_trajectory_backwards_computes_no_step_often),
        CONTEXT_TEST(a_remembered_value_stays_for_a_compiled_step),
        CONTEXT_TEST(reading_a_loss_first_stores_no_activation),
        CONTEXT_TEST(a_gradient_between_compiled_steps_still_sees_every_cut),
        CONTEXT_TEST(the_gradient_of_many_slices_costs_what_they_do),
        CONTEXT_TEST(the_gradient_of_many_gathers_costs_what_they_do),
        CONTEXT_TEST(other_starts_of_many_slices_need_no_new_plan),
        CONTEXT_TEST(slices_of_a_view_that_each_step_builds_again_are_joined),
        CONTEXT_TEST(long_loops_of_any_length_share_a_few_small_plans),
        CONTEXT_TEST(a_bad_index_in_an_early_leg_changes_no_variable),
        CONTEXT_TEST(a_kernel_with_several_results_runs_in_one_leg),
        CONTEXT_TEST(the_parts_of_a_long_split_share_their_plans),
        CONTEXT_TEST(assigning_along_a_chain_is_linear_while_steps_may_be_skipped),
    };
    return RUN_TESTS(tests);
}
