// nn_loop gives the values and the derivatives of a plain C loop around the same body.
#include "loop_helpers.h"

#define EXACT 1e-9 // in f64

static void loops_of_any_length_have_three_derivatives(void **state)
{
    const int64_t lengths[] = {1, 2, 5, 32, 33, 71};
    for (int i = 0; i < 6; i++) {
        problem cell = cell_problem(*state, NN_F64, lengths[i], 2);
        cell.about.reverse = i % 2;
        assert_like_plain_loop(&cell, 3, EXACT);
    }
}

// A weight's gradient is then an outer product at each trip.
static void a_batch_of_one_has_the_same_gradients(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 50, 1);
    assert_like_plain_loop(&cell, 2, EXACT);
}

static void counted_loops_have_derivatives(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 45, 2);
    const int64_t counts[] = {1, 21, 45};
    for (int i = 0; i < 12; i++) {
        cell.count = counts[i % 3];
        cell.about.reverse = i & 1;
        cell.about.checkpoint = i >= 6;
        assert_like_plain_loop(&cell, 2, EXACT);
    }
}

static void checkpoints_have_derivatives(void **state)
{
    const int64_t lengths[] = {1, 2, 7, 49, 300};
    for (int i = 0; i < 5; i++) {
        problem cell = cell_problem(*state, NN_F64, lengths[i], 2);
        cell.about.checkpoint = true;
        cell.about.reverse = i % 2;
        assert_like_plain_loop(&cell, 2, EXACT);
    }
}

// The second input is true in the row where the loop is to stop.
static void stopping_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    cell_body(user, inputs, outputs);
    outputs[2] = inputs[2];
}

static void loops_that_stop_have_derivatives(void **state)
{
    nn_context *nn = *state;
    problem cell = cell_problem(nn, NN_F64, 36, 2);
    cell.body = stopping_body;
    cell.about.input_count = 2;
    cell.about.stops = true;
    const int64_t last_rows[] = {0, 11, 12, 35, 99}; // a block of checkpoints ends after row 11
    for (int i = 0; i < 10; i++) {
        cell.inputs[2] =
            nn_equal(nn_arange(nn, NN_I32, 0, 36, 1), nn_integer(nn, last_rows[i / 2]));
        cell.about.checkpoint = i % 2;
        cell.count = i < 8 ? ALL_STEPS : 30;
        assert_like_plain_loop(&cell, 2, EXACT);
    }
}

static void inner_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_tensor *outer = user;
    outputs[0] = nn_sin(nn_add(nn_matmul(inputs[0], outer[0]), outer[1]));
}

// The inner loop captures a weight from outside both, and a row of the outer loop.
static void nesting_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    nn_tensor captures[] = {nn_mul_scalar(self->weights[0], 0.3), inputs[1]};
    nn_loop_description about = {sizeof about, .steps = 35, .state_count = 1};
    nn_loop(self->nn, inner_body, captures, &about, NN_NO_TENSOR, inputs, outputs);
    outputs[1] = nn_mul(outputs[0], self->weights[1]);
}

static void loops_nest(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 6, 2);
    cell.body = nesting_body;
    assert_like_plain_loop(&cell, 2, EXACT);
    cell.about.checkpoint = true;
    assert_like_plain_loop(&cell, 2, EXACT);
}

static void shrink(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = outputs[1] = nn_cos(nn_mul(inputs[0], inputs[1]));
}

static void branching_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor is_up =
        nn_greater(nn_sum(inputs[1], NN_ALL_AXES, false), nn_scalar(inputs->context, 0));
    nn_cond(is_up, cell_body, shrink, user, inputs, outputs, 2);
}

static void selecting_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    bool is_up = nn_item(nn_sum(inputs[1], NN_ALL_AXES, false)) > 0;
    (is_up ? cell_body : shrink)(user, inputs, outputs);
}

static void branches_in_a_loop_have_derivatives(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 9, 2);
    nn_tensor got[4 * MOST_TENSORS];
    nn_tensor want[4 * MOST_TENSORS];
    cell.body = branching_body;
    run_traced_loop(&cell, got);
    cell.body = selecting_body;
    run_plain_loop(&cell, want);
    differentiated(&cell, got, 2);
    for (int32_t i = differentiated(&cell, want, 2) - 1; i >= 0; i--)
        assert_tensors_close(got[i], want[i], EXACT);
}

static void noisy_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor noise = nn_random_normal(inputs->context, NN_F64, NN_SHAPE(3), 0, 0.1);
    cell_body(user, (nn_tensor[]){nn_dropout(inputs[0], 0.3, true), nn_add(inputs[1], noise)},
              outputs);
}

static void each_trip_draws_what_a_plain_loop_would(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 40, 2);
    cell.body = noisy_body;
    assert_like_plain_loop(&cell, 2, EXACT);
    cell.about.checkpoint = true;
    cell.count = 23;
    assert_like_plain_loop(&cell, 1, EXACT);
}

// Ops with several results, saved results, rewrites, indices and a gradient of their own.
static void varied_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    nn_context *nn = self->nn;
    nn_tensor parts[3];
    nn_split(nn_layer_norm(nn_add(inputs[0], inputs[1]), 1, self->weights[1], NN_NO_TENSOR, 0.1), 1,
             NULL, 3, parts);
    nn_tensor mixed = nn_concat((nn_tensor[]){parts[2], nn_square(parts[0]), parts[1]}, 3, 1);
    nn_tensor gated = nn_mul(mixed, nn_sigmoid(mixed));
    nn_tensor rows = nn_take(self->weights[0], 0, nn_argmax(inputs[1], NN_AXES(1), false));
    nn_tensor energy = nn_sum(nn_cos(nn_matmul(inputs[0], self->weights[0])), NN_ALL_AXES, false);
    outputs[0] =
        nn_mul_scalar(nn_add(nn_softmax(nn_add(gated, rows), 1), nn_grad(energy, inputs[0])), 0.1);
    outputs[1] =
        nn_add(nn_slice(inputs[1], 1, 1, 3, 1), nn_mul(nn_scalar(nn, 0.1), nn_scalar(nn, 3)));
}

static void a_body_may_use_any_op_and_take_gradients(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 37, 2);
    cell.body = varied_body;
    assert_like_plain_loop(&cell, 2, EXACT);
}

// Kernels with layouts, numbers among their attributes, and draws of their own.
static void network_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.causal = true;
    options.dropout = 0.2;
    options.scale = 0.3;
    nn_tensor x = nn_add(inputs[0], inputs[1]);
    outputs[0] = nn_mul_scalar(nn_attention(x, nn_gelu(x), inputs[0], &options), 0.5);
    nn_tensor features = nn_conv2d(x, self->weights[0], NN_NO_TENSOR, NULL);
    nn_tensor scores = nn_flatten(nn_max_pool2d(nn_relu(features), 2, 2, NULL), 1, -1);
    outputs[1] = nn_cross_entropy(scores, INDICES(self->nn, 1, 0), NULL);
}

static void a_body_may_use_the_fast_kernels(void **state)
{
    nn_context *nn = *state;
    for (int is_double = 0; is_double < 2; is_double++) {
        nn_dtype dtype = is_double ? NN_F64 : NN_F32;
        problem network = {
            nn,
            network_body,
            {.steps = 11, .state_count = 1, .input_count = 1, .output_count = 1},
            ALL_STEPS,
            {waves(nn, dtype, NN_SHAPE(2, 3, 5, 8)), waves(nn, dtype, NN_SHAPE(11, 2, 3, 5, 8))},
            {waves(nn, dtype, NN_SHAPE(4, 3, 2, 2))},
            1};
        assert_like_plain_loop(&network, 1 + is_double, is_double ? EXACT : 1e-4);
    }
}

// The states swap places, stay as they are, or become a capture or a row.
static void passing_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    outputs[0] = inputs[1];
    outputs[1] = nn_mul(inputs[0], nn_cos(nn_add(inputs[3], inputs[4])));
    outputs[2] = inputs[2];
    outputs[3] = inputs[5];
    outputs[4] = outputs[5] = self->weights[0];
    outputs[6] = inputs[2];
}

static void a_body_may_pass_values_on_unchanged(void **state)
{
    nn_context *nn = *state;
    problem passing = {nn,
                       passing_body,
                       {.steps = 41, .state_count = 5, .input_count = 1, .output_count = 2},
                       ALL_STEPS,
                       .weights = {waves(nn, NN_F64, NN_SHAPE(8))},
                       .weight_count = 1};
    for (int i = 0; i < 5; i++)
        passing.inputs[i] = waves(nn, NN_F64, NN_SHAPE(8));
    passing.inputs[5] = waves(nn, NN_F64, NN_SHAPE(41, 8));
    assert_like_plain_loop(&passing, 2, EXACT);
}

static void related_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    cell_body(user, inputs, outputs);
    outputs[0] = nn_mul(nn_sin(nn_matmul(outputs[0], self->weights[2])), self->weights[3]);
}

static void captures_may_be_made_of_each_other_or_be_numbers(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 34, 2);
    cell.body = related_body;
    cell.weights[2] = nn_transpose(cell.weights[0], 0, 1);
    cell.weights[3] = nn_scalar(*state, 0.9);
    cell.weight_count = 4;
    assert_like_plain_loop(&cell, 2, 1e-5); // a plain number's gradient is f32
}

static void recomputing_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_recompute(cell_body, user, inputs, 2, outputs, 2);
}

static void a_body_may_be_recomputed(void **state)
{
    problem cell = cell_problem(*state, NN_F64, 34, 2);
    cell.body = recomputing_body;
    assert_like_plain_loop(&cell, 2, EXACT);
}

static void mixed_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    outputs[0] = nn_add(inputs[1], nn_mul_scalar(nn_matmul(inputs[0], self->weights[0]), 0.25));
    outputs[1] = nn_matmul(outputs[0], self->weights[0]);
}

static void mixed_precision_applies_in_the_body(void **state)
{
    problem cell = cell_problem(*state, NN_F32, 40, 2);
    cell.body = mixed_body;
    nn_set_precision(*state, NN_PRECISION_BF16);
    nn_tensor results[2];
    run_traced_loop(&cell, results);
    assert_int_equal(nn_dtype_of(results[1]), NN_BF16);
    assert_like_plain_loop(&cell, 1, 0.05);
}

static void the_primitives_suffice(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        nn_context_options options = default_options();
        options.fast_kernels = options.fast_functions = false;
        options.fuse = i;
        options.separate_buffers = !i;
        nn_context *nn = nn_context_create(&options);
        problem cell = cell_problem(nn, NN_F64, 37, 2);
        cell.body = varied_body;
        cell.about.checkpoint = i;
        assert_like_plain_loop(&cell, 1, EXACT);
        nn_context_destroy(nn);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(loops_of_any_length_have_three_derivatives),
        CONTEXT_TEST(a_batch_of_one_has_the_same_gradients),
        CONTEXT_TEST(counted_loops_have_derivatives),
        CONTEXT_TEST(checkpoints_have_derivatives),
        CONTEXT_TEST(loops_that_stop_have_derivatives),
        CONTEXT_TEST(loops_nest),
        CONTEXT_TEST(branches_in_a_loop_have_derivatives),
        CONTEXT_TEST(each_trip_draws_what_a_plain_loop_would),
        CONTEXT_TEST(a_body_may_use_any_op_and_take_gradients),
        CONTEXT_TEST(a_body_may_use_the_fast_kernels),
        CONTEXT_TEST(a_body_may_pass_values_on_unchanged),
        CONTEXT_TEST(captures_may_be_made_of_each_other_or_be_numbers),
        CONTEXT_TEST(a_body_may_be_recomputed),
        CONTEXT_TEST(mixed_precision_applies_in_the_body),
        cmocka_unit_test(the_primitives_suffice),
    };
    return RUN_TESTS(tests);
}
