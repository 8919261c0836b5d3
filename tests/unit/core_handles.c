// Handles, scopes, sticky errors, and data in and out.
#include "support/counters.h"

static void a_handle_dies_with_its_scope(void **state)
{
    nn_context *nn = *state;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor x = FLOATS(nn, 1, 2);
    nn_scope_end(scope);
    nn_tensor reusing_the_slot = FLOATS(nn, 3, 4);
    assert_false(nn_is_valid(x));
    assert_false(nn_is_valid(nn_neg(x)));
    assert_error(nn, NN_ERROR_HANDLE, "neg", "freed");
    assert_values(reusing_the_slot, 0, 3, 4);
}

static void a_scope_ends_those_inside_it_and_only_once(void **state)
{
    nn_context *nn = *state;
    nn_scope outer = nn_scope_begin(nn);
    nn_scope inner = nn_scope_begin(nn);
    nn_tensor x = FLOATS(nn, 1);
    nn_scope_end(outer);
    assert_false(nn_is_valid(x));
    nn_scope later = nn_scope_begin(nn);
    nn_tensor y = FLOATS(nn, 2);
    nn_scope_end(inner);
    assert_error(nn, NN_ERROR_STATE, "ended already");
    nn_scope_end(outer);
    assert_error(nn, NN_ERROR_STATE, "ended already");
    assert_values(y, 0, 2);
    nn_scope_end(later);
}

static void a_returned_tensor_keeps_its_history(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 3);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor y = nn_scope_return(scope, nn_mul(x, nn_mul(x, x)));
    assert_values(y, 0, 27);
    assert_values(nn_grad(y, x), 0, 27); // reading it cut nothing
}

static void a_running_total_pins_no_old_graph(void **state)
{
    nn_context *nn = *state;
    nn_tensor total = nn_keep(FLOATS(nn, 0));
    nn_counters early = {0};
    for (int i = 1; i <= 100; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor sum = nn_keep(nn_add(total, nn_square(FLOATS(nn, (float)i))));
        nn_release(total);
        total = sum;
        nn_scope_end(scope);
        early = i == 3 ? counters_of(nn) : early;
    }
    assert_values(total, 0, 100 * 101 * 201 / 6.0);
    assert_int_equal(counters_of(nn).nodes, early.nodes);
    assert_int_equal(counters_of(nn).plans, early.plans);
    assert_int_equal(counters_of(nn).device_bytes, early.device_bytes);
}

static void the_first_error_sticks_until_it_is_cleared(void **state)
{
    nn_context *nn = *state;
    nn_tensor a = FLOATS(nn, 1, 2);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor wrong = nn_add(a, FLOATS(nn, 1, 2, 3));
    assert_true(isnan(nn_item(nn_sum(nn_exp(wrong), NN_ALL_AXES, false))));
    assert_false(nn_is_valid(FLOATS(nn, 1)));
    assert_int_equal(nn_synchronize(nn), NN_ERROR_SHAPE);
    nn_scope_end(nn_scope_begin(nn));
    nn_scope_end(scope);
    assert_error(nn, NN_ERROR_SHAPE, "add", "[2]", "[3]");
    assert_values(a, 0, 1, 2);
}

static void a_context_that_cannot_be_made_is_a_failed_one(void **state)
{
    (void)state;
    nn_context_options options = default_options();
    options.backend = "abacus";
    nn_context *nn = nn_context_create(&options);
    nn_clear_error(nn);
    assert_int_equal(nn_error_code(nn), NN_ERROR_BACKEND);
    assert_contains(nn_error_message(nn), "abacus");
    nn_scope scope = nn_scope_begin(nn);
    assert_true(isnan(nn_item(nn_keep(nn_variable(FLOATS(nn, 1))))));
    nn_seed(nn, 1);
    assert_false(nn_is_valid(nn_random_state(nn)));
    nn_scope_end(scope);
    nn_context_destroy(nn);
}

static void tensors_cross_contexts_only_as_copies(void **state)
{
    nn_context *nn = *state;
    nn_context *other = nn_context_create(NULL);
    nn_tensor theirs = nn_neg(FLOATS(other, 1, 2));
    nn_add(FLOATS(nn, 1, 2), theirs);
    assert_error(nn, NN_ERROR_HANDLE, "different contexts");
    nn_tensor ours = nn_copy_to(theirs, nn);
    nn_context_destroy(other);
    assert_values(ours, 0, -1, -2);
}

static void reading_checks_sizes_and_converts(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 1.75F, -2.5F);
    int64_t whole[2];
    assert_int_equal(nn_to_i64(x, whole, 2), NN_OK);
    assert_memory_equal(whole, ((int64_t[]){1, -2}), sizeof whole);
    nn_to_i64(x, whole, 1);
    assert_error(nn, NN_ERROR_SHAPE, "to_i64", "2 elements");
    nn_to_data(x, whole, sizeof whole);
    assert_error(nn, NN_ERROR_SHAPE, "to_data", "8 bytes");
    nn_item(x);
    assert_error(nn, NN_ERROR_SHAPE, "item", "[2]");
    nn_from_f32(nn, NULL, NN_SHAPE(2));
    assert_error(nn, NN_ERROR_ARGUMENT, "NULL");
    assert_values(nn_from_data(nn, (uint8_t[]){0, 255}, NN_BOOL, NN_SHAPE(2)), 0, 0, 1);
    assert_int_equal(nn_to_f32(nn_from_f32(nn, NULL, NN_SHAPE(0, 3)), NULL, 0), NN_OK);
}

static void a_number_keeps_its_digits_after_it_is_read(void **state)
{
    nn_context *nn = *state;
    nn_tensor tenth = nn_scalar(nn, 0.1);
    assert_close(nn_item(tenth), (float)0.1, 0);
    assert_values(nn_mul(nn_ones(nn, NN_F64, NN_SHAPE(1)), tenth), 0, 0.1);
}

static void a_wanted_tensor_comes_with_the_next_run(void **state)
{
    nn_context *nn = *state;
    nn_tensor inner = nn_square(FLOATS(nn, 1, 2));
    nn_want(inner);
    assert_values(nn_sum(inner, NN_ALL_AXES, false), 0, 5);
    int64_t runs = counters_of(nn).runs;
    assert_values(inner, 0, 1, 4);
    assert_int_equal(counters_of(nn).runs, runs);
}

static void a_very_deep_graph_needs_no_deep_stack(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_from_f64(nn, (double[]){1}, NN_SHAPE(1));
    nn_tensor y = x;
    for (int i = 0; i < 200000; i++)
        y = nn_add(y, x);
    assert_values(y, 0, 200001);
    assert_values(nn_grad(y, x), 0, 200001);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_handle_dies_with_its_scope),
        CONTEXT_TEST(a_scope_ends_those_inside_it_and_only_once),
        CONTEXT_TEST(a_returned_tensor_keeps_its_history),
        CONTEXT_TEST(a_running_total_pins_no_old_graph),
        CONTEXT_TEST(the_first_error_sticks_until_it_is_cleared),
        cmocka_unit_test(a_context_that_cannot_be_made_is_a_failed_one),
        CONTEXT_TEST(tensors_cross_contexts_only_as_copies),
        CONTEXT_TEST(reading_checks_sizes_and_converts),
        CONTEXT_TEST(a_number_keeps_its_digits_after_it_is_read),
        CONTEXT_TEST(a_wanted_tensor_comes_with_the_next_run),
        CONTEXT_TEST(a_very_deep_graph_needs_no_deep_stack),
    };
    return RUN_TESTS(tests);
}
