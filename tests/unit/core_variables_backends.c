// Variables: what an assignment changes and when, and what stops one.
#include "support/counters.h"

static void old_handles_keep_the_old_value(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 1, 2));
    nn_tensor before = nn_neg(v);
    nn_assign(v, nn_square(nn_add_scalar(v, 1)));
    nn_tensor after = nn_neg(v);
    assert_values(v, 0, 4, 9);
    nn_assign(v, nn_add(v, v));
    assert_values(v, 0, 8, 18);
    assert_values(before, 0, -1, -2);
    assert_values(after, 0, -4, -9);
}

static void a_value_that_nothing_else_sees_is_updated_in_place(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(1000)));
    int64_t allocations = counters_of(nn).device_allocations;
    for (int i = 0; i < 3; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_assign(v, nn_add_scalar(v, i));
        nn_scope_end(scope);
    }
    assert_int_equal(counters_of(nn).device_allocations, allocations);
    assert_values(nn_sum(v, NN_ALL_AXES, false), 0, 3000);
}

static void assignments_that_read_each_other_see_old_values(void **state)
{
    nn_context *nn = *state;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor a = nn_variable(FLOATS(nn, 1, 2, 3));
    nn_tensor b = nn_variable(FLOATS(nn, 4, 5, 6));
    nn_tensor c = nn_variable(FLOATS(nn, 7, 8, 9));
    nn_scope_end(scope);
    scope = nn_scope_begin(nn);
    nn_tensor old_a = nn_flip(a, NN_AXES(0));
    nn_assign(a, nn_neg(b));
    nn_assign(b, old_a);
    nn_assign(c, nn_flip(c, NN_AXES(0)));
    nn_scope_end(scope);
    assert_values(a, 0, -4, -5, -6);
    assert_values(b, 0, 3, 2, 1);
    assert_values(c, 0, 9, 8, 7);
}

static void a_gradient_goes_to_the_variable_whichever_value_was_read(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 3));
    nn_tensor first = nn_square(v);
    nn_assign(v, nn_mul_scalar(v, 10));
    assert_values(nn_grad(nn_add(first, nn_square(v)), v), 0, 6 + 60);
}

static void an_assignment_checks_the_type(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 1, 2));
    nn_assign(v, FLOATS(nn, 1));
    assert_error(nn, NN_ERROR_SHAPE, "assign", "f32 [2]", "f32 [1]");
    nn_assign(FLOATS(nn, 1, 2), v);
    assert_error(nn, NN_ERROR_ARGUMENT, "not a variable");
    assert_values(v, 0, 1, 2);
}

static void no_variable_changes_after_a_bad_index(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 1, 2));
    nn_tensor unrelated = nn_variable(FLOATS(nn, 5, 5));
    nn_tensor innocent = nn_keep(nn_neg(unrelated));
    nn_scope scope = nn_scope_begin(nn);
    nn_assign(v, nn_take(nn_neg(v), 0, INDICES(nn, 0, 7)));
    nn_scope_end(scope);
    scope = nn_scope_begin(nn);
    nn_assign(unrelated, FLOATS(nn, 6, 6));
    nn_scope_end(scope);
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INDEX, "take", "index 7", "size 2");
    assert_values(v, 0, 1, 2);
    assert_values(unrelated, 0, 5, 5);
    assert_values(innocent, 0, -5, -5);
    nn_assign(v, nn_take(v, 0, INDICES(nn, 1, 0)));
    assert_values(v, 0, 2, 1);
}

static void what_came_from_a_bad_index_never_reads_as_a_value(void **state)
{
    nn_context *nn = *state;
    nn_tensor taken = nn_take(FLOATS(nn, 1, 2), 0, INDICES(nn, 2));
    nn_tensor kept = nn_keep(taken);
    nn_tensor derived = nn_keep(nn_neg(kept));
    for (int i = 0; i < 2; i++) {
        assert_true(isnan(nn_item(taken)));
        assert_error(nn, NN_ERROR_INDEX, "index 2");
    }
    assert_true(isnan(nn_item(derived)));
    assert_error(nn, NN_ERROR_INDEX, "out of range");
    assert_false(nn_is_valid(nn_variable(taken)));
    assert_error(nn, NN_ERROR_INDEX, "index 2");
}

static void take_from_pair(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_take(*(nn_tensor *)user, 0, inputs[0]);
}

static void what_was_computed_before_a_bad_index_stays_good(void **state)
{
    nn_context *nn = *state;
    nn_tensor pair = FLOATS(nn, 1, 2);
    nn_compiled *step = nn_compile(nn, take_from_pair, &pair, 1, 1);
    for (int round = 0; round < 2; round++) {
        nn_tensor kept = nn_keep(nn_take(pair, 0, INDICES(nn, 0)));
        nn_tensor outputs[2];
        nn_call(step, (nn_tensor[]){INDICES(nn, 1)}, &outputs[0]);
        nn_call(step, (nn_tensor[]){INDICES(nn, 2)}, &outputs[1]);
        nn_tensor good_sum = nn_keep(nn_add(kept, outputs[0]));
        nn_tensor bad_sum = nn_keep(nn_add(kept, outputs[1]));
        nn_synchronize(nn);
        assert_error(nn, NN_ERROR_INDEX, "index 2");
        assert_values(kept, 0, 1);
        assert_values(outputs[0], 0, 2);
        assert_values(good_sum, 0, 3);
        assert_true(isnan(nn_item(bad_sum)));
        assert_error(nn, NN_ERROR_INDEX, "out of range");
    }
}

static void an_interrupt_stops_one_run_and_spares_the_variables(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 1, 2));
    nn_assign(v, nn_neg(v));
    nn_interrupt(nn);
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INTERRUPTED, "interrupt");
    assert_values(nn_neg(v), 0, -1, -2);
}

static void a_plan_beyond_the_memory_limit_is_refused(void **state)
{
    (void)state;
    nn_context_options options = default_options();
    options.memory_limit = 1 << 20;
    nn_context *nn = nn_context_create(&options);
    nn_tensor v = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(1024, 1)));
    nn_tensor outer = nn_matmul(v, nn_transpose(v, 0, 1)); // 4 MiB
    nn_assign(v, nn_matmul(outer, v));
    int64_t runs = counters_of(nn).runs;
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_MEMORY, "bytes are needed", "1048576 are allowed");
    assert_int_equal(counters_of(nn).runs, runs);
    assert_values(nn_sum(v, NN_ALL_AXES, false), 0, 1024);
    // Buffers that are only cached make way, whatever their sizes.
    for (int64_t size = 100000; size < 250000; size += 30000) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor large = nn_full(nn, NN_F32, NN_SHAPE(size), 2);
        assert_int_equal(nn_evaluate(nn, &large, 1), NN_OK);
        nn_scope_end(scope);
    }
    assert_true(counters_of(nn).peak_device_bytes <= options.memory_limit);
    nn_context_destroy(nn);
}

static nn_tensor draw(nn_context *nn)
{
    return nn_random_uniform(nn, NN_F32, NN_SHAPE(1), 0, 1);
}

static void draws_depend_only_on_the_seed_and_their_order(void **state)
{
    nn_context *nn = *state;
    nn_seed(nn, 7);
    nn_tensor first = draw(nn);
    nn_tensor second = draw(nn);
    double later = nn_item(second);
    double earlier = nn_item(first);
    assert_true(earlier != later);
    nn_seed(nn, 7);
    assert_close(nn_item(draw(nn)), earlier, 0);
    nn_tensor saved = nn_keep(nn_random_state(nn));
    assert_values(saved, 0, 1, 0, 7, 0);
    assert_close(nn_item(draw(nn)), later, 0);
    nn_assign(nn_random_state(nn), saved);
    assert_close(nn_item(draw(nn)), later, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(old_handles_keep_the_old_value),
        CONTEXT_TEST(a_value_that_nothing_else_sees_is_updated_in_place),
        CONTEXT_TEST(assignments_that_read_each_other_see_old_values),
        CONTEXT_TEST(a_gradient_goes_to_the_variable_whichever_value_was_read),
        CONTEXT_TEST(an_assignment_checks_the_type),
        CONTEXT_TEST(no_variable_changes_after_a_bad_index),
        CONTEXT_TEST(what_came_from_a_bad_index_never_reads_as_a_value),
        CONTEXT_TEST(what_was_computed_before_a_bad_index_stays_good),
        CONTEXT_TEST(an_interrupt_stops_one_run_and_spares_the_variables),
        cmocka_unit_test(a_plan_beyond_the_memory_limit_is_refused),
        CONTEXT_TEST(draws_depend_only_on_the_seed_and_their_order),
    };
    return RUN_TESTS(tests);
}
