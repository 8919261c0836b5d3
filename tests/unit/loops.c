// What nn_loop and nn_cond do with variables, bad arguments and odd sizes, and what they cost.
#include "loop_helpers.h"

#include <sys/resource.h>

#define DESCRIBE(...) (&(nn_loop_description){sizeof(nn_loop_description), __VA_ARGS__})

static nn_tensor total(nn_tensor x)
{
    return nn_sum(x, NN_ALL_AXES, false);
}

static void add_one(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = outputs[1] = nn_add(inputs[0], nn_integer(inputs->context, 1));
}

// ---- Variables and draws ------------------------------------------------------------------------

static void double_twice(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs;
    nn_tensor variable = *(nn_tensor *)user;
    nn_assign(variable, nn_mul_scalar(variable, 2));
    outputs[0] = nn_square(variable);
    nn_assign(variable, nn_add_scalar(variable, -1));
}

static void each_trip_reads_what_the_last_one_assigned(void **state)
{
    nn_context *nn = *state;
    nn_tensor variable = nn_variable(FLOATS(nn, 0));
    nn_assign(variable, FLOATS(nn, 2)); // which is still pending
    nn_tensor squares;
    nn_loop(nn, double_twice, &variable, DESCRIBE(.steps = 4, .output_count = 1), INDICES(nn, 3),
            NULL, &squares);
    nn_tensor gradient = nn_grad(total(squares), variable); // of whichever value was read
    assert_values(squares, 0, 16, 36, 100, 0);
    assert_values(gradient, 0, 2 * (4 + 6 + 10));
    assert_values(variable, 0, 9);
}

static void leave_alone(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs;
    outputs[0] = nn_add(*(nn_tensor *)user, nn_random_integers(((nn_tensor *)user)->context, NN_I32,
                                                               NN_SHAPE(1), 0, 1));
}

static void only_the_chosen_branch_assigns_and_draws(void **state)
{
    nn_context *nn = *state;
    nn_tensor variable = nn_variable(FLOATS(nn, 3));
    nn_tensor y;
    nn_cond(nn_cast(FLOATS(nn, 1), NN_BOOL), double_twice, leave_alone, &variable, NULL, &y, 1);
    assert_values(y, 0, 36);
    assert_values(variable, 0, 5);
    assert_values(nn_random_state(nn), 0, 0, 0, 0, 0);
    nn_cond(nn_cast(FLOATS(nn, 0), NN_BOOL), double_twice, leave_alone, &variable, NULL, &y, 1);
    assert_values(y, 0, 5);
    assert_values(variable, 0, 5);
    assert_values(nn_random_state(nn), 0, 1, 0, 0, 0);
}

static void draw_one(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs;
    outputs[0] = nn_random_uniform(user, NN_F32, NN_SCALAR_SHAPE, 0, 1);
}

static void draw_around_a_loop(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor parts[3];
    draw_one(user, inputs, &parts[0]);
    nn_loop(user, draw_one, user, DESCRIBE(.steps = 18, .output_count = 1), NN_NO_TENSOR, NULL,
            &parts[1]);
    draw_one(user, inputs, &parts[2]);
    for (int i = 0; i < 3; i++)
        parts[i] = nn_reshape(parts[i], NN_SHAPE(-1));
    outputs[0] = nn_concat(parts, 3, 0);
}

static void draws_go_on_through_loops_and_replays(void **state)
{
    nn_context *nn = *state;
    double want[40];
    for (int i = 0; i < 40; i++)
        want[i] = nn_item(nn_random_uniform(nn, NN_F32, NN_SCALAR_SHAPE, 0, 1));
    nn_seed(nn, 0);
    nn_compiled *step = nn_compile(nn, draw_around_a_loop, nn, 0, 1);
    for (int i = 0; i < 2; i++) {
        nn_tensor got;
        nn_call(step, NULL, &got);
        assert_array(got, 0, want + (ptrdiff_t)20 * i, 20);
    }
}

typedef struct learner {
    nn_layer *model;
    nn_optimizer *adam;
} learner;

static learner new_learner(nn_context *nn)
{
    nn_seed(nn, 1);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 3, 3, NULL));
    nn_append(model, nn_rnn_layer(nn, 3, 3, NULL));
    nn_append(model, nn_batch_norm_layer(nn, 3, NULL));
    return (learner){model, nn_adam(model, 0.01, NULL)};
}

static void learn(void *user, const nn_tensor *batch, nn_tensor *loss)
{
    const learner *self = user;
    *loss = nn_mse_loss(nn_forward(self->model, *batch), *batch, NULL);
    nn_minimize(self->adam, *loss);
}

static void a_body_may_be_a_whole_training_step(void **state)
{
    enum { STEPS = 12 };
    nn_context *nn = *state;
    nn_tensor batches = waves(nn, NN_F32, NN_SHAPE(STEPS, 5, 3, 3));
    learner traced = new_learner(nn);
    learner plain = new_learner(nn);
    nn_tensor got;
    nn_tensor want[STEPS];
    nn_loop(nn, learn, &traced, DESCRIBE(.input_count = 1, .output_count = 1), NN_NO_TENSOR,
            &batches, &got);
    for (int i = 0; i < STEPS; i++)
        learn(&plain, (nn_tensor[]){nn_select(batches, 0, i)}, &want[i]);
    assert_tensors_close(got, nn_stack(want, STEPS, 0), 1e-5);
    assert_tensors_close(nn_layer_variable(traced.model, "2.running_mean"),
                         nn_layer_variable(plain.model, "2.running_mean"), 1e-5);
}

static void normalize(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(((const learner *)user)->model, inputs[0]);
}

static void a_skipped_step_takes_back_what_trips_assigned(void **state)
{
    nn_context *nn = *state;
    learner self = new_learner(nn);
    nn_set_skip_non_finite(self.adam, true);
    nn_tensor batches = nn_full(nn, NN_F32, NN_SHAPE(12, 5, 3, 3), NAN);
    const nn_loop_description *loop = DESCRIBE(.input_count = 1, .output_count = 1);
    nn_tensor rows;
    nn_loop(nn, normalize, &self, loop, NN_NO_TENSOR, &batches, &rows);
    nn_minimize(self.adam, total(rows));
    assert_values(nn_layer_variable(self.model, "2.running_var"), 0, 1, 1, 1);
    assert_values(nn_layer_variable(self.model, "2.num_batches_tracked"), 0, 0);
    nn_loop(nn, learn, &self, loop, NN_NO_TENSOR, &batches, &rows);
    assert_values(nn_layer_variable(self.model, "2.running_var"), 0, 1, 1, 1);
}

// ---- Odd cases ----------------------------------------------------------------------------------

static void no_trips_leave_the_states_as_they_were(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 4);
    for (int64_t steps = 0; steps <= 50; steps += 50) {
        nn_tensor results[2];
        nn_loop(nn, add_one, NULL, DESCRIBE(steps, .state_count = 1, .output_count = 1),
                nn_integer(nn, 0), &x, results);
        assert_values(results[0], 0, 4);
        assert_shape(results[1], steps, 1);
        assert_values(total(results[1]), 0, 0);
        assert_values(nn_grad(nn_add(results[0], total(results[1])), x), 0, 1);
    }
}

static void tensors_may_be_empty_or_plain_numbers(void **state)
{
    nn_context *nn = *state;
    const nn_loop_description *loop = DESCRIBE(.steps = 20, .state_count = 1, .output_count = 1);
    nn_tensor results[2] = {nn_zeros(nn, NN_F32, NN_SHAPE(0, 3))};
    nn_loop(nn, add_one, NULL, loop, NN_NO_TENSOR, results, results);
    assert_shape(results[1], 20, 0, 3);
    assert_values(total(results[1]), 0, 0);
    results[0] = nn_integer(nn, 1);
    nn_loop(nn, add_one, NULL, loop, nn_integer(nn, 11), results, results);
    assert_values(results[0], 0, 12);
    assert_values(total(results[1]), 0, 77);
}

// The states are a time, a counter, a sum, the sum of those sums, a time from the counter, and y.
static void keep_time(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    nn_tensor tenth = nn_scalar(self->nn, 0.1);
    outputs[0] = nn_add_scalar(inputs[0], 0.1);
    outputs[1] = nn_add(inputs[1], nn_integer(self->nn, 1));
    outputs[2] = nn_add(inputs[2], total(nn_mul(inputs[5], inputs[0])));
    outputs[3] = nn_add(inputs[3], nn_reshape(inputs[2], NN_SCALAR_SHAPE));
    outputs[4] = nn_add(inputs[4], nn_mul(inputs[1], tenth));
    outputs[5] = nn_add(nn_mul(inputs[5], nn_cos(inputs[0])), self->weights[0]);
}

static void a_state_that_starts_as_a_plain_number_is_as_in_a_plain_loop(void **state)
{
    nn_context *nn = *state;
    for (int32_t way = 0; way < 8; way++) {
        nn_dtype dtype = way & 1 ? NN_F32 : NN_F64;
        nn_tensor zero = nn_scalar(nn, 0);
        nn_tensor none = nn_integer(nn, 0);
        problem clock = {nn,
                         keep_time,
                         {.steps = way & 2 ? 30 : 4, .state_count = 6, .checkpoint = way & 4},
                         ALL_STEPS,
                         {zero, none, zero, zero, none, waves(nn, dtype, NN_SCALAR_SHAPE)},
                         {waves(nn, dtype, NN_SCALAR_SHAPE)},
                         1};
        nn_tensor ends[2][MOST_TENSORS];
        run_plain_loop(&clock, ends[0]);
        run_traced_loop(&clock, ends[1]);
        for (int32_t k = 0; k < 2; k++)
            ends[k][6] = nn_grad(ends[k][2], clock.weights[0]);
        for (int32_t i = 0; i < 7; i++) {
            assert_int_equal(nn_dtype_of(ends[1][i]), nn_dtype_of(ends[0][i]));
            nn_tensor one = nn_ones(nn, dtype, NN_SCALAR_SHAPE);
            double expected = nn_item(nn_mul(ends[0][i], one));
            double error = fabs(nn_item(nn_mul(ends[1][i], one)) - expected);
            assert_true(error <= (dtype == NN_F64 ? 1e-13 : 1e-5) * (1 + fabs(expected)));
        }
    }
}

static void give_a_tenth(void *nn, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs;
    outputs[0] = outputs[1] = nn_scalar(nn, 0.1);
}

static void give_the_input(void *nn, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = inputs[0];
    outputs[1] = nn_scalar(nn, 0.3);
}

static void a_branch_may_give_a_plain_number(void **state)
{
    nn_context *nn = *state;
    nn_tensor one = nn_ones(nn, NN_F64, NN_SCALAR_SHAPE);
    nn_tensor results[2];
    nn_cond(nn_equal(one, one), give_a_tenth, give_the_input, nn, &one, results, 2);
    assert_true(nn_item(results[0]) == 0.1);
    assert_true(nn_item(nn_mul(results[1], one)) == 0.1);
    assert_int_equal(nn_dtype_of(nn_mul(results[1], nn_cast(one, NN_F32))), NN_F32);
}

static void pass_on(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = inputs[0];
}

static void a_loop_may_only_search(void **state)
{
    nn_context *nn = *state;
    nn_tensor trips = nn_cast(FLOATS(nn, 0, 0, 1, 1), NN_BOOL);
    nn_loop(nn, pass_on, NULL, DESCRIBE(.input_count = 1, .stops = true), NN_NO_TENSOR, &trips,
            &trips);
    assert_values(trips, 0, 3);
}

static void track_a_root(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_mul_scalar(inputs[0], 2);
    outputs[1] = nn_sqrt(inputs[0]);
}

static void an_unused_state_with_an_infinite_slope_spoils_no_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor firsts[] = {FLOATS(nn, 0), FLOATS(nn, 0)};
    nn_tensor lasts[2];
    nn_loop(nn, track_a_root, NULL, DESCRIBE(.steps = 10, .state_count = 2), NN_NO_TENSOR, firsts,
            lasts);
    assert_values(nn_grad(lasts[0], firsts[0]), 0, 1024);
}

static void add_a_root(void *x, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] =
        nn_add(inputs[0], nn_take(nn_sqrt(*(nn_tensor *)x), 0, INDICES(inputs->context, 5)));
}

static void what_a_skipped_body_would_compute_cannot_fail(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 0);
    nn_tensor y;
    nn_loop(nn, add_a_root, &x, DESCRIBE(.steps = 9, .state_count = 1), INDICES(nn, 0), &x, &y);
    assert_values(nn_grad(y, x), 0, 1);
}

static void gate(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_tensor *x_and_sigmoid = user;
    outputs[0] = nn_add(inputs[0], nn_mul(x_and_sigmoid[0], x_and_sigmoid[1]));
}

// The product would become one op, SiLU, of which the sigmoid is a hidden part.
static void a_rewrite_hides_no_capture_from_its_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor captures[] = {FLOATS(nn, 3), NN_NO_TENSOR};
    captures[1] = nn_sigmoid(captures[0]);
    nn_tensor y = FLOATS(nn, 0);
    nn_loop(nn, gate, captures, DESCRIBE(.steps = 9, .state_count = 1), INDICES(nn, 2), &y, &y);
    assert_values(nn_grad(y, captures[1]), 1e-6, 6);
}

static void a_body_can_be_inspected(void **state)
{
    nn_context *nn = *state;
    nn_tensor y = FLOATS(nn, 0, 0);
    nn_tensor lasts[2];
    nn_loop(nn, track_a_root, NULL, DESCRIBE(7, .state_count = 2, .reverse = true), INDICES(nn, 2),
            (nn_tensor[]){y, y}, lasts);
    nn_operation step;
    nn_operation_of(lasts[1], &step, sizeof step);
    assert_string_equal(step.name, "loop");
    assert_true(step.input_count <= MOST_TENSORS && step.output_count <= MOST_TENSORS);
    nn_loop_description about;
    nn_tensor parameters[MOST_TENSORS];
    nn_tensor results[MOST_TENSORS];
    nn_operation_body(lasts[1], &about, sizeof about, parameters, step.input_count, results,
                      step.output_count);
    assert_true(about.steps == 7 && about.state_count == 2 && about.reverse && !about.stops);
    assert_true(nn_is_same(nn_operation_input(results[1], 0), parameters[0]));
    assert_null(parameters[step.input_count - 1].context);
    assert_null(results[2].context);
    nn_operation_body(y, &about, sizeof about, parameters, step.input_count, results,
                      step.output_count);
    assert_error(nn, NN_ERROR_ARGUMENT, "data has no body");
}

// ---- Errors -------------------------------------------------------------------------------------

static void widen(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_assign(*(nn_tensor *)user, inputs[0]);
    outputs[0] = nn_concat((nn_tensor[]){inputs[0], inputs[0]}, 2, 0);
}

static void peek(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_item(inputs[0]) > 0 ? inputs[0] : nn_neg(inputs[0]);
}

static void a_bad_body_is_refused_and_assigns_nothing(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, 1);
    nn_tensor variable = nn_variable(FLOATS(nn, 8));
    nn_tensor results[3];
    const nn_loop_description *loop = DESCRIBE(.steps = 3, .state_count = 1);
    nn_loop(nn, widen, &variable, loop, NN_NO_TENSOR, &x, results);
    assert_error(nn, NN_ERROR_SHAPE,
                 "loop: state 0 enters the body as f32 [1], and leaves it as f32 [2]");
    assert_false(nn_is_valid(results[0]));
    nn_loop(nn, peek, NULL, loop, NN_NO_TENSOR, &x, results);
    assert_error(nn, NN_ERROR_STATE, "cannot be read inside the body");
    nn_loop(nn, pass_on, NULL, DESCRIBE(3, .state_count = 1, .output_count = 1), NN_NO_TENSOR, &x,
            results);
    assert_error(nn, NN_ERROR_ARGUMENT, "loop: the function did not set output 1");
    nn_loop(nn, add_one, NULL, DESCRIBE(3, .state_count = 1, .stops = true), NN_NO_TENSOR, &x,
            results);
    assert_error(nn, NN_ERROR_DTYPE, "last output", "bool");
    nn_cond(nn_less(x, x), widen, pass_on, &variable, &x, results, 1);
    assert_error(nn, NN_ERROR_SHAPE,
                 "output 0 is f32 [2] if the condition holds, and f32 [1] if not");
    assert_values(variable, 0, 8);
}

static void add_start(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs, (void)outputs;
    const nn_tensor *variable_and_start = user;
    nn_assign(variable_and_start[0], nn_add(variable_and_start[0], variable_and_start[1]));
}

static void a_variable_is_not_mistaken_for_its_earlier_value(void **state)
{
    nn_context *nn = *state;
    nn_tensor tensors[2] = {nn_variable(FLOATS(nn, 1))};
    tensors[1] = nn_cast(tensors[0], NN_F32); // which adds no node
    nn_loop(nn, add_start, tensors, DESCRIBE(.steps = 4), NN_NO_TENSOR, NULL, NULL);
    assert_error(nn, NN_ERROR_ARGUMENT, "its value from before the loop", "nn_detach");
    tensors[1] = nn_detach(tensors[0]);
    nn_loop(nn, add_start, tensors, DESCRIBE(.steps = 4), NN_NO_TENSOR, NULL, NULL);
    assert_values(tensors[0], 0, 5);
}

static void bad_arguments_are_refused(void **state)
{
    nn_context *nn = *state;
    nn_tensor rows[] = {FLOATS(nn, 1, 2), FLOATS(nn, 1, 2, 3)};
    nn_tensor results[3];
    nn_loop(nn, pass_on, NULL, DESCRIBE(.input_count = 2, .output_count = 1), NN_NO_TENSOR, rows,
            results);
    assert_error(nn, NN_ERROR_SHAPE, "input 1 is [3], and there are 2 steps");
    nn_loop(nn, pass_on, NULL, DESCRIBE(INT64_C(1) << 31, .state_count = 1), NN_NO_TENSOR, rows,
            results);
    assert_error(nn, NN_ERROR_ARGUMENT, "2147483648 steps");
    nn_loop(nn, pass_on, NULL, DESCRIBE(.state_count = -1), NN_NO_TENSOR, rows, results);
    assert_error(nn, NN_ERROR_ARGUMENT, "-1 states");
    nn_loop(nn, pass_on, NULL, DESCRIBE(.state_count = 1), NN_NO_TENSOR, rows, results);
    assert_error(nn, NN_ERROR_ARGUMENT, "`steps` is 0");
    nn_loop(nn, pass_on, NULL, DESCRIBE(3, .stops = true, .reverse = true), NN_NO_TENSOR, rows,
            results);
    assert_error(nn, NN_ERROR_ARGUMENT, "reverse");
    nn_loop(nn, pass_on, NULL, NULL, NN_NO_TENSOR, rows, results);
    assert_error(nn, NN_ERROR_ARGUMENT, "description");
    nn_loop(nn, pass_on, NULL, DESCRIBE(3, .state_count = 1), FLOATS(nn, 1), rows, results);
    assert_error(nn, NN_ERROR_DTYPE, "the count must hold integers");
    nn_cond(nn_less(rows[0], rows[0]), pass_on, pass_on, NULL, rows, results, 1);
    assert_error(nn, NN_ERROR_SHAPE, "the condition is [2]");
}

static void a_count_beyond_the_steps_changes_no_variable(void **state)
{
    nn_context *nn = *state;
    nn_tensor variable = nn_variable(FLOATS(nn, 8));
    for (int i = 0; i < 4; i++) {
        nn_tensor results[2];
        int32_t count = i % 2 ? -1 : 21;
        nn_loop(nn, add_one, NULL, DESCRIBE(20, 1, .output_count = 1, .checkpoint = i / 2),
                INDICES(nn, count), &variable, results);
        nn_assign(variable, results[0]);
        nn_synchronize(nn);
        assert_error(nn, NN_ERROR_INDEX, "loop", formatted("%d", count));
        assert_values(variable, 0, 8);
    }
}

// ---- Costs --------------------------------------------------------------------------------------

static void take_gradient(problem *cell)
{
    nn_scope scope = nn_scope_begin(cell->nn);
    nn_tensor results[2];
    run_traced_loop(cell, results);
    nn_item(total(nn_grad(total(results[0]), cell->weights[0])));
    nn_scope_end(scope);
}

static void a_new_count_plans_nothing_and_new_steps_plan_no_body(void **state)
{
    nn_context *nn = *state;
    problem cell = cell_problem(nn, NN_F32, 1000, 2);
    cell.count = 900;
    take_gradient(&cell);
    nn_counters before = counters_of(nn);
    cell.count = 107;
    take_gradient(&cell);
    assert_int_equal(counters_of(nn).plans, before.plans);
    assert_int_equal(counters_of(nn).nodes, before.nodes);
    assert_in_range(counters_of(nn).launches - before.launches, 107, 4 * 107);
    cell.about.steps = 999;
    cell.inputs[1] = waves(nn, NN_F32, NN_SHAPE(999, 2, 3));
    take_gradient(&cell);
    assert_int_equal(counters_of(nn).plans, before.plans + 1);
}

static void swing(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    outputs[0] = nn_sin(nn_matmul(inputs[0], self->weights[0]));
}

static void memory_grows_with_the_root_of_the_steps_under_checkpoints(void **state)
{
    enum { STEPS = 4096, ROOT = 64, STATE_BYTES = 64 * 4 * sizeof(float) };
    nn_context *nn = *state;
    problem cell = {nn,
                    swing,
                    {.steps = STEPS, .state_count = 1, .checkpoint = true},
                    ALL_STEPS,
                    {waves(nn, NN_F32, NN_SHAPE(64, 4))},
                    {waves(nn, NN_F32, NN_SHAPE(4, 4))},
                    1};
    take_gradient(&cell);
    assert_in_range(counters_of(nn).peak_device_bytes, ROOT * STATE_BYTES, 6 * ROOT * STATE_BYTES);
    cell.about.checkpoint = false;
    take_gradient(&cell);
    assert_true(counters_of(nn).peak_device_bytes > (int64_t)STEPS * STATE_BYTES);
}

static long resident_kilobytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

// The rows for all steps would fill 200 MB.
static void a_gradient_touches_only_the_rows_of_the_trips_made(void **state)
{
    nn_context *nn = *state;
    problem cell = {nn,
                    swing,
                    {.steps = 100000, .state_count = 1},
                    30,
                    {waves(nn, NN_F32, NN_SHAPE(64, 4))},
                    {waves(nn, NN_F32, NN_SHAPE(4, 4))},
                    1};
    long before = resident_kilobytes();
    assert_like_plain_loop(&cell, 1, 1e-3);
    assert_true(resident_kilobytes() - before < 50000);
}

static void gradient_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    problem cell = *(problem *)user;
    nn_tensor results[2];
    cell.inputs[0] = inputs[0];
    run_traced_loop(&cell, results);
    outputs[0] = nn_grad(total(results[1]), cell.weights[1]);
}

static void a_replay_allocates_nothing_and_repeats_its_bits(void **state)
{
    nn_context *nn = *state;
    problem cell = cell_problem(nn, NN_F32, 100, 2);
    cell.about.checkpoint = true;
    nn_compiled *step = nn_compile(nn, gradient_step, &cell, 1, 1);
    float gradients[3][3];
    nn_counters before = {0};
    for (int i = 0; i < 3; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor gradient;
        before = counters_of(nn);
        nn_call(step, cell.inputs, &gradient);
        nn_to_f32(gradient, gradients[i], 3);
        nn_scope_end(scope);
    }
    assert_int_equal(counters_of(nn).host_allocations, before.host_allocations);
    assert_int_equal(counters_of(nn).device_allocations, before.device_allocations);
    assert_memory_equal(gradients[0], gradients[2], sizeof *gradients);
}

static void interrupt(void *nn, const nn_kernel_time *time)
{
    (void)time;
    nn_interrupt(nn);
}

static void an_endless_loop_can_be_interrupted(void **state)
{
    nn_context *nn = *state;
    nn_tensor variable = nn_variable(FLOATS(nn, 8));
    nn_tensor lasts[2];
    nn_loop(nn, track_a_root, NULL, DESCRIBE(INT32_MAX, .state_count = 2), NN_NO_TENSOR,
            (nn_tensor[]){variable, variable}, lasts);
    nn_assign(variable, lasts[0]);
    nn_profile(nn, interrupt, nn);
    nn_synchronize(nn);
    nn_profile(nn, NULL, NULL);
    assert_error(nn, NN_ERROR_INTERRUPTED, "interrupted");
    assert_values(variable, 0, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_trip_reads_what_the_last_one_assigned),
        CONTEXT_TEST(only_the_chosen_branch_assigns_and_draws),
        CONTEXT_TEST(draws_go_on_through_loops_and_replays),
        CONTEXT_TEST(a_body_may_be_a_whole_training_step),
        CONTEXT_TEST(a_skipped_step_takes_back_what_trips_assigned),
        CONTEXT_TEST(no_trips_leave_the_states_as_they_were),
        CONTEXT_TEST(tensors_may_be_empty_or_plain_numbers),
        CONTEXT_TEST(a_state_that_starts_as_a_plain_number_is_as_in_a_plain_loop),
        CONTEXT_TEST(a_branch_may_give_a_plain_number),
        CONTEXT_TEST(a_loop_may_only_search),
        CONTEXT_TEST(an_unused_state_with_an_infinite_slope_spoils_no_gradient),
        CONTEXT_TEST(what_a_skipped_body_would_compute_cannot_fail),
        CONTEXT_TEST(a_rewrite_hides_no_capture_from_its_gradient),
        CONTEXT_TEST(a_body_can_be_inspected),
        CONTEXT_TEST(a_bad_body_is_refused_and_assigns_nothing),
        CONTEXT_TEST(a_variable_is_not_mistaken_for_its_earlier_value),
        CONTEXT_TEST(bad_arguments_are_refused),
        CONTEXT_TEST(a_count_beyond_the_steps_changes_no_variable),
        CONTEXT_TEST(a_new_count_plans_nothing_and_new_steps_plan_no_body),
        CONTEXT_TEST(memory_grows_with_the_root_of_the_steps_under_checkpoints),
        CONTEXT_TEST(a_gradient_touches_only_the_rows_of_the_trips_made),
        CONTEXT_TEST(a_replay_allocates_nothing_and_repeats_its_bits),
        CONTEXT_TEST(an_endless_loop_can_be_interrupted),
    };
    return RUN_TESTS(tests);
}
