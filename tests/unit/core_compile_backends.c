// Compiled steps: when they trace, what a replay reads and changes, and what it allocates.
#include "support/counters.h"

// Adds the sum of its input to a variable, and returns the variable's old value.
static void accumulate(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor total = *(nn_tensor *)user;
    outputs[0] = nn_detach(total);
    if (!nn_is_frozen(total))
        nn_assign(total, nn_add(total, nn_sum(inputs[0], NN_ALL_AXES, true)));
}

static nn_tensor call_with(nn_compiled *step, nn_tensor input)
{
    nn_call(step, &input, &input);
    return input;
}

static void a_replay_advances_variables_and_spares_live_values(void **state)
{
    nn_context *nn = *state;
    nn_tensor total = nn_variable(FLOATS(nn, 1));
    nn_compiled *step = nn_compile(nn, accumulate, &total, 1, 1);
    nn_tensor first = call_with(step, FLOATS(nn, 1, 2));
    nn_tensor lazy = nn_neg(total);
    nn_tensor second = call_with(step, nn_square(FLOATS(nn, 3, 4)));
    nn_assign(total, nn_mul_scalar(total, 2));
    nn_tensor third = call_with(step, FLOATS(nn, 1, 1));
    assert_int_equal(counters_of(nn).traces, 1);
    assert_values(first, 0, 1);
    assert_values(second, 0, 4);
    assert_values(lazy, 0, -4);
    assert_values(third, 0, 58);
    assert_values(call_with(step, total), 0, 60); // the input is what the step overwrites
    assert_values(total, 0, 120);
}

// (a, b) becomes (b, a + b x), and the old a is returned.
static void advance_pair(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = inputs[1];
    outputs[1] = nn_add(inputs[0], nn_mul(inputs[1], inputs[2]));
    outputs[2] = inputs[0];
}

static void advance_inside(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor *pair = user;
    nn_compiled *step = nn_compile_update(inputs->context, advance_pair, NULL, 3, 3, 2);
    nn_tensor results[3];
    nn_call(step, (nn_tensor[]){pair[0], pair[1], inputs[0]}, results);
    outputs[0] = results[2];
}

static void one_trace_updates_whichever_variables_it_is_given(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile_update(nn, advance_pair, NULL, 3, 3, 2);
    nn_tensor v[] = {nn_variable(FLOATS(nn, 1)), nn_variable(FLOATS(nn, 2)),
                     nn_variable(FLOATS(nn, 10))};
    nn_tensor lazy = nn_neg(v[0]);
    nn_tensor results[3];
    nn_call(step, (nn_tensor[]){v[0], v[1], FLOATS(nn, 3)}, results);
    assert_false(nn_is_valid(results[0]));
    assert_values(results[2], 0, 1);
    nn_call(step, (nn_tensor[]){v[2], v[1], v[1]}, results);
    assert_int_equal(counters_of(nn).traces, 1);
    assert_values(lazy, 0, -1);
    assert_values(v[0], 0, 2);
    assert_values(v[1], 0, 59);
    assert_values(v[2], 0, 7);
    assert_values(call_with(nn_compile(nn, advance_inside, v, 1, 1), FLOATS(nn, 2)), 0, 2);
    assert_values(v[0], 0, 59);
    assert_values(v[1], 0, 120);
    assert_int_equal(nn_call(step, (nn_tensor[]){v[0], v[0], v[1]}, results), NN_ERROR_ARGUMENT);
    nn_clear_error(nn);
    assert_int_equal(nn_call(step, (nn_tensor[]){v[0], lazy, v[1]}, results), NN_ERROR_ARGUMENT);
    nn_clear_error(nn);
    assert_values(v[0], 0, 59);
}

static void each_shape_and_frozen_flag_has_its_trace(void **state)
{
    nn_context *nn = *state;
    nn_tensor total = nn_variable(FLOATS(nn, 0));
    nn_compiled *step = nn_compile(nn, accumulate, &total, 1, 1);
    for (int round = 0; round < 2; round++) {
        call_with(step, FLOATS(nn, 1));
        call_with(step, FLOATS(nn, 10, 10));
        nn_set_frozen(total, true);
        call_with(step, FLOATS(nn, 500));
        nn_set_frozen(total, false);
    }
    assert_int_equal(counters_of(nn).traces, 3);
    assert_values(total, 0, 42);
    nn_compiled_destroy(step);
}

typedef struct trainer {
    nn_layer *model;
    nn_optimizer *adam;
} trainer;

static void train(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const trainer *self = user;
    nn_tensor logits = nn_forward(self->model, nn_dropout(inputs[0], 0.1, true));
    outputs[0] = nn_cross_entropy(logits, inputs[1], NULL);
    nn_minimize(self->adam, outputs[0]);
}

static void a_replay_allocates_nothing(void **state)
{
    nn_context *nn = *state;
    trainer self = {.model = nn_linear(nn, 2, 2, NULL)};
    self.adam = nn_adamw(self.model, 0.1, NULL);
    nn_compiled *step = nn_compile(nn, train, &self, 2, 1);
    nn_counters warm = {0};
    double losses[40];
    for (int i = 0; i < 40; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor batch[] = {nn_from_f32(nn, (float[]){1, 0, 0, 1}, NN_SHAPE(2, 2)),
                             INDICES(nn, 0, 1)};
        nn_tensor loss;
        nn_call(step, batch, &loss);
        losses[i] = nn_item(loss);
        nn_scope_end(scope);
        warm = i == 1 ? counters_of(nn) : warm;
    }
    nn_counters end = counters_of(nn);
    assert_true(losses[39] < losses[0]);
    assert_int_equal(end.host_allocations, warm.host_allocations);
    assert_int_equal(end.device_allocations, warm.device_allocations);
    assert_int_equal(end.nodes, warm.nodes);
    assert_int_equal(end.runs - warm.runs, 38);
}

static void scale(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_mul(*(nn_tensor *)user, inputs[0]);
}

static void a_plain_number_is_an_input_like_any_other(void **state)
{
    nn_context *nn = *state;
    nn_tensor captured = nn_neg(FLOATS(nn, 1, 2));
    nn_compiled *step = nn_compile(nn, scale, &captured, 1, 1);
    assert_values(call_with(step, nn_scalar(nn, 2)), 0, -2, -4);
    nn_release(captured);
    int64_t uploads = counters_of(nn).uploads;
    assert_values(call_with(step, nn_scalar(nn, 3)), 0, -3, -6);
    assert_int_equal(counters_of(nn).uploads, uploads);
}

static void add_noise(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_add(inputs[0], nn_random_uniform(user, NN_F32, NN_SHAPE(1), 0, 1));
}

static void replays_draw_what_plain_calls_would(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, add_noise, nn, 1, 1);
    nn_tensor zero = FLOATS(nn, 0);
    nn_tensor plain[3];
    for (int i = 0; i < 3; i++)
        add_noise(nn, &zero, &plain[i]);
    nn_seed(nn, 0);
    for (int i = 0; i < 3; i++)
        assert_tensors_close(call_with(step, zero), plain[i], 0);
    assert_true(nn_item(plain[0]) != nn_item(plain[1]));
}

static void call_twice(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = call_with(user, nn_add(inputs[0], call_with(user, inputs[0])));
}

static void a_step_inside_a_step_becomes_part_of_it(void **state)
{
    nn_context *nn = *state;
    nn_tensor total = nn_variable(FLOATS(nn, 1));
    nn_compiled *outer = nn_compile(nn, call_twice, nn_compile(nn, accumulate, &total, 1, 1), 1, 1);
    assert_values(call_with(outer, FLOATS(nn, 2)), 0, 3);
    assert_values(total, 0, 6);
    assert_int_equal(counters_of(nn).traces, 1);
}

static void assign_and_read(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_assign(*(nn_tensor *)user, inputs[0]);
    outputs[0] = nn_scalar(inputs[0].context, nn_item(inputs[0]));
}

static void set_nothing(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    (void)inputs;
    (void)outputs;
}

static void keep_input(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_keep(inputs[0]);
}

static void a_trace_that_fails_changes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_tensor v = nn_variable(FLOATS(nn, 1));
    assert_false(nn_is_valid(call_with(nn_compile(nn, assign_and_read, &v, 1, 1), FLOATS(nn, 2))));
    assert_error(nn, NN_ERROR_STATE, "item", "compiled step");
    call_with(nn_compile(nn, set_nothing, NULL, 1, 1), v);
    assert_error(nn, NN_ERROR_ARGUMENT, "output 0");
    call_with(nn_compile(nn, keep_input, NULL, 1, 1), v);
    assert_error(nn, NN_ERROR_STATE, "keep", "outputs");
    assert_values(v, 0, 1);
}

// Adds a constant's last element. With `user`, it tries the input's instead.
static void add_last(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_context *nn = inputs[0].context;
    nn_tensor doubled = nn_add(inputs[0], inputs[0]);
    float read[2] = {0};
    nn_constant_to_f32(user ? doubled : nn_neg(FLOATS(nn, 1, 2)), read, 2);
    outputs[0] = nn_add(doubled, nn_scalar(nn, read[1]));
}

static void a_trace_may_read_a_constant(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, add_last, NULL, 1, 1);
    assert_values(call_with(step, FLOATS(nn, 3, 4)), 0, 4, 6);
    assert_values(call_with(step, FLOATS(nn, 5, 6)), 0, 8, 10);
    call_with(nn_compile(nn, add_last, nn, 1, 1), FLOATS(nn, 3, 4));
    assert_error(nn, NN_ERROR_STATE, "constant_to_f32", "compiled step");
}

// Fills a table in two steps, the second at the index `user`, and scatters the input into it too.
static void fill_table(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_context *nn = inputs[0].context;
    nn_tensor first = nn_scatter_add(FLOATS(nn, 1, 2, 3), 0, INDICES(nn, 0), FLOATS(nn, 10));
    outputs[0] = nn_scatter_add(first, 0, INDICES(nn, *(int32_t *)user), FLOATS(nn, 20));
    outputs[1] = nn_scatter_add(nn_add(first, outputs[0]), 0, INDICES(nn, 1), inputs[0]);
}

static void count_scatters(void *user, const nn_kernel_time *time)
{
    *(int *)user += strcmp(time->kernel, "scatter") == 0;
}

static void a_constant_table_is_filled_once(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, fill_table, &(int32_t){2}, 1, 2);
    nn_tensor outputs[2];
    for (int i = 0; i < 3; i++) {
        int scatters = 0;
        nn_profile(nn, count_scatters, &scatters);
        nn_call(step, (nn_tensor[]){FLOATS(nn, (float)i)}, outputs);
        nn_profile(nn, NULL, NULL);
        assert_int_equal(scatters, i == 0 ? 3 : 1);
        assert_values(outputs[0], 0, 11, 2, 23);
        assert_values(outputs[1], 0, 22, 4 + i, 26);
    }
    nn_call(nn_compile(nn, fill_table, &(int32_t){3}, 1, 2), (nn_tensor[]){FLOATS(nn, 0)}, outputs);
    assert_error(nn, NN_ERROR_INDEX, "scatter_add");
    nn_call(step, (nn_tensor[]){FLOATS(nn, 5)}, outputs);
    assert_values(outputs[1], 0, 22, 9, 26);
}

static void raise_to(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_pow(inputs[0], inputs[1]);
}

static void a_trace_never_holds_the_first_value_of_a_number(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, raise_to, NULL, 2, 1);
    for (int exponent = 2; exponent < 5; exponent++) {
        nn_tensor power;
        nn_call(step, (nn_tensor[]){FLOATS(nn, 2, -3), nn_integer(nn, exponent)}, &power);
        assert_values(power, 1e-5, pow(2, exponent), pow(-3, exponent));
    }
    call_with(nn_compile(nn, keep_input, NULL, 1, 1), nn_scalar(nn, 2));
    assert_error(nn, NN_ERROR_STATE, "keep", "outputs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_replay_advances_variables_and_spares_live_values),
        CONTEXT_TEST(one_trace_updates_whichever_variables_it_is_given),
        CONTEXT_TEST(each_shape_and_frozen_flag_has_its_trace),
        CONTEXT_TEST(a_replay_allocates_nothing),
        CONTEXT_TEST(a_plain_number_is_an_input_like_any_other),
        CONTEXT_TEST(replays_draw_what_plain_calls_would),
        CONTEXT_TEST(a_step_inside_a_step_becomes_part_of_it),
        CONTEXT_TEST(a_trace_that_fails_changes_nothing),
        CONTEXT_TEST(a_trace_may_read_a_constant),
        CONTEXT_TEST(a_constant_table_is_filled_once),
        CONTEXT_TEST(a_trace_never_holds_the_first_value_of_a_number),
    };
    return RUN_TESTS(tests);
}
