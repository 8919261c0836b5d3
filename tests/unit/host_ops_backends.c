// Host ops: their values and gradients, in plain code and in compiled steps, and their failures.
#include "layer_helpers.h"

typedef struct solver {
    int32_t calls;
    nn_tensor meddles_with; // if it is given, the solver reads it
} solver;

// The x with x^3 + x = attribute * b, by Newton's method. A negative b is a failure.
static void solve(const nn_host_use *use)
{
    solver *self = use->user;
    const float *b = use->inputs[0].data;
    float *x = use->outputs[0].data;
    self->calls++;
    if (self->meddles_with.context) {
        nn_item(self->meddles_with);
        nn_clear_error(use->context);
    }
    for (int64_t i = 0; i < use->inputs[0].shape.sizes[0]; i++) {
        if (b[i] < 0)
            nn_fail(use->context, NN_ERROR_ARGUMENT, "the load is negative");
        for (int32_t k = 0; k < 40; k++)
            x[i] -= (x[i] * x[i] * x[i] + x[i] - (float)use->attributes[0] * b[i]) /
                    (3 * x[i] * x[i] + 1);
    }
}

static void solve_gradient(const nn_op_use *use, nn_tensor *gradients)
{
    nn_tensor slope = nn_add_scalar(nn_mul_scalar(nn_square(use->outputs[0]), 3), 1);
    gradients[0] = nn_div(nn_mul_scalar(use->upstreams[0], use->attributes[0]), slope);
}

static const nn_op *define_solver(nn_context *nn, solver *self, bool has_gradient)
{
    return nn_define_host_op(
        nn, &(nn_host_op_description){sizeof(nn_host_op_description), "cubic", 1, 1, 1, solve,
                                      .gradient = has_gradient ? solve_gradient : NULL, self});
}

static nn_tensor root(const nn_op *op, nn_tensor b, double factor)
{
    nn_tensor x;
    nn_apply_op(op, &b, &factor, &x);
    return x;
}

static void a_solver_has_values_and_derivatives_of_any_order(void **state)
{
    nn_context *nn = *state;
    solver counter = {0};
    nn_tensor b = FLOATS(nn, NN_SHAPE(3), 15, 5, 1);
    nn_tensor x = root(define_solver(nn, &counter, true), nn_flip(b, NN_AXES(0)), 2);
    nn_tensor first = nn_grad(total(x), b);
    nn_tensor second = nn_grad(total(first), b);
    nn_evaluate(nn, (nn_tensor[]){x, first, second}, 3);
    assert_values(x, 1e-6, 1, 2, 3);
    assert_values(first, 1e-6, 2. / 28, 2. / 13, 2. / 4);
    assert_values(second, 1e-6, -72. / 21952, -48. / 2197, -24. / 64); // -24 x / (3 x^2 + 1)^3
    assert_int_equal(counter.calls, 1);
}

// For i32 [rows, columns] and anything: each row's sum, whether that is not zero, and nothing.
static void describe_rows(const nn_op_use *use, nn_tensor *outputs)
{
    nn_context *nn = use->inputs[0].context;
    nn_shape rows = NN_SHAPE(nn_size(use->inputs[0], 0));
    outputs[0] = nn_zeros(nn, NN_I32, rows);
    outputs[1] = nn_zeros(nn, NN_BOOL, rows);
    outputs[2] = use->inputs[1];
}

static void sum_rows(const nn_host_use *use)
{
    const int64_t *sizes = use->inputs[0].shape.sizes;
    int32_t *sums = use->outputs[0].data;
    for (int64_t i = 0; i < sizes[0] * sizes[1]; i++)
        sums[i / sizes[1]] += ((const int32_t *)use->inputs[0].data)[i];
    for (int64_t i = 0; i < sizes[0]; i++)
        ((uint8_t *)use->outputs[1].data)[i] = (uint8_t)sums[i];
}

static void operands_may_be_views_of_any_dtype_or_empty(void **state)
{
    nn_context *nn = *state;
    const nn_op *op = nn_define_host_op(
        nn, &(nn_host_op_description){sizeof(nn_host_op_description), "rows", 2, 3,
                                      .compute = sum_rows, .describe = describe_rows});
    nn_tensor table = INTEGERS(nn, NN_SHAPE(2, 3), 1, 2, 3, 4, -2, 6);
    nn_tensor inputs[] = {nn_transpose(table, 0, 1), nn_zeros(nn, NN_F32, NN_SHAPE(0))};
    nn_tensor outputs[3];
    nn_apply_op(op, inputs, NULL, outputs);
    assert_values(outputs[0], 0, 5, 0, 9);
    assert_values(nn_cast(outputs[1], NN_I32), 0, 1, 0, 1);
    assert_shape(outputs[2], 0);
}

typedef struct descent {
    const nn_op *op;
    nn_optimizer *sgd;
    nn_tensor weight, steps;
} descent;

static void descend(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    descent *self = user;
    nn_assign(self->steps, nn_add_scalar(self->steps, 1));
    outputs[0] = total(root(self->op, nn_mul(self->weight, inputs[0]), 1));
    nn_minimize(self->sgd, outputs[0]);
}

static descent descent_on(nn_context *nn, solver *counter)
{
    descent made = {define_solver(nn, counter, true), nn_optimizer_create(nn, NN_SGD),
                    nn_variable(FLOATS(nn, NN_SHAPE(1), 2)),
                    nn_variable(FLOATS(nn, NN_SHAPE(1), 0))};
    nn_optimizer_add_variables(made.sgd, &made.weight, 1, 1, NULL);
    return made;
}

static void a_replay_calls_the_solver_and_allocates_nothing(void **state)
{
    nn_context *nn = *state;
    solver counter = {0};
    descent job = descent_on(nn, &counter);
    nn_compiled *step = nn_compile(nn, descend, &job, 1, 1);
    nn_tensor nothing = FLOATS(nn, NN_SHAPE(1), 0), five = FLOATS(nn, NN_SHAPE(1), 5), loss;
    nn_counters before, after;
    for (int32_t i = 0; i < 3; i++) {
        nn_call(step, &nothing, &loss);
        nn_release(loss);
    }
    nn_get_counters(nn, &before, sizeof before);
    nn_call(step, &five, &loss);
    nn_get_counters(nn, &after, sizeof after);
    assert_values(loss, 1e-6, 2);
    assert_values(job.weight, 1e-6, 2 - 5. / 13);
    assert_int_equal(counter.calls, 4);
    assert_int_equal(after.traces, 1);
    assert_int_equal(after.host_allocations, before.host_allocations);
    assert_int_equal(after.device_allocations, before.device_allocations);
}

static void a_failing_solver_changes_no_variable(void **state)
{
    nn_context *nn = *state;
    solver counter = {0};
    descent job = descent_on(nn, &counter);
    nn_compiled *step = nn_compile(nn, descend, &job, 1, 1);
    nn_tensor bad = FLOATS(nn, NN_SHAPE(1), -1), good = FLOATS(nn, NN_SHAPE(1), 1), loss;
    descend(&job, &bad, &loss);
    assert_error(nn, NN_ERROR_ARGUMENT, "cubic: the load is negative");
    nn_call(step, &bad, &loss);
    assert_error(nn, NN_ERROR_ARGUMENT, "cubic: the load is negative");
    assert_values(job.weight, 0, 2);
    assert_values(job.steps, 0, 0);
    nn_call(step, &good, &loss);
    assert_values(job.weight, 1e-6, 1.75);
    assert_values(job.steps, 0, 1);
}

typedef struct patching {
    const nn_op *op;
    nn_tensor table;
} patching;

static void patch_and_solve(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    patching *self = user;
    nn_assign(self->table, nn_scatter(self->table, 0, inputs[0], inputs[1]));
    outputs[0] = root(self->op, self->table, 1);
}

static void a_patch_is_not_left_behind_and_a_bad_index_reaches_no_solver(void **state)
{
    nn_context *nn = *state;
    solver counter = {0};
    patching job = {define_solver(nn, &counter, true),
                    nn_variable(FLOATS(nn, NN_SHAPE(4), 1, 2, 3, 4))};
    nn_compiled *step = nn_compile(nn, patch_and_solve, &job, 2, 1);
    nn_tensor inputs[] = {INTEGERS(nn, NN_SHAPE(1), 9), FLOATS(nn, NN_SHAPE(1), -1)}, roots;
    nn_call(step, inputs, &roots);
    assert_error(nn, NN_ERROR_INDEX, "index 9");
    assert_int_equal(counter.calls, 0);
    inputs[0] = INTEGERS(nn, NN_SHAPE(1), 2);
    nn_call(step, inputs, &roots);
    assert_error(nn, NN_ERROR_ARGUMENT, "negative");
    assert_values(job.table, 0, 1, 2, 3, 4);
}

static void misuse_is_refused(void **state)
{
    nn_context *nn = *state;
    nn_tensor b = FLOATS(nn, NN_SHAPE(1), 2);
    solver meddler = {.meddles_with = nn_neg(b)};
    nn_tensor x = root(define_solver(nn, &meddler, false), b, 1);
    nn_item(x);
    assert_error(nn, NN_ERROR_STATE, "cubic: a host op cannot use its own context");
    nn_grad(x, b);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "cubic has no gradient rule");
    meddler.meddles_with = NN_NO_TENSOR;
    assert_values(nn_grad(nn_mul(nn_detach(x), b), b), 1e-6, 1);
    nn_define_host_op(nn, &(nn_host_op_description){sizeof(nn_host_op_description), .name = "x"});
    assert_error(nn, NN_ERROR_ARGUMENT, "a function to compute it");
}

static void set_no_gradient(const nn_op_use *use, nn_tensor *gradients)
{
    (void)use, (void)gradients;
}

static void read_in_gradient(const nn_op_use *use, nn_tensor *gradients)
{
    gradients[0] = nn_mul_scalar(use->upstreams[0], nn_item(use->inputs[0]));
}

static void compute_nothing(const nn_host_use *use)
{
    (void)use;
}

static void apply_in_body(void *op, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_apply_op(op, inputs, NULL, outputs);
}

static void a_bad_gradient_rule_is_named(void **state)
{
    nn_context *nn = *state;
    for (int32_t reads = 0; reads < 2; reads++) {
        nn_host_op_description about = {sizeof about,
                                        "idle",
                                        1,
                                        1,
                                        .compute = compute_nothing,
                                        .gradient = reads ? read_in_gradient : set_no_gradient};
        nn_loop_description loop = {sizeof loop, .steps = 3, .state_count = 1};
        nn_tensor x = nn_ones(nn, NN_F32, NN_SHAPE(1));
        nn_tensor y;
        nn_loop(nn, apply_in_body, (void *)nn_define_host_op(nn, &about), &loop, NN_NO_TENSOR, &x,
                &y);
        nn_grad(y, x);
        assert_error(nn, reads ? NN_ERROR_STATE : NN_ERROR_ARGUMENT,
                     reads ? "a gradient rule cannot read" : "rule of idle set no gradient");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_bad_gradient_rule_is_named),
        CONTEXT_TEST(a_solver_has_values_and_derivatives_of_any_order),
        CONTEXT_TEST(operands_may_be_views_of_any_dtype_or_empty),
        CONTEXT_TEST(a_replay_calls_the_solver_and_allocates_nothing),
        CONTEXT_TEST(a_failing_solver_changes_no_variable),
        CONTEXT_TEST(a_patch_is_not_left_behind_and_a_bad_index_reaches_no_solver),
        CONTEXT_TEST(misuse_is_refused),
    };
    return RUN_TESTS(tests);
}
