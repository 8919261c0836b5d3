// A gradient is right whatever was read before it, and refused if y's history misses x.
#include "op_helpers.h"

// ---- Reads --------------------------------------------------------------------------------------

enum { ROWS = 67, COLUMNS = 3, SEEDS = 40 };

static nn_tensor largest(nn_tensor x)
{
    return nn_max(x, NN_AXES(0), true);
}

static nn_tensor smallest(nn_tensor x)
{
    return nn_min(x, NN_ALL_AXES, false);
}

static nn_tensor largest_size(nn_tensor x)
{
    return nn_norm(x, INFINITY, NN_ALL_AXES, true);
}

static nn_tensor loosely_clipped(nn_tensor x)
{
    return nn_clip_scalar(x, -100, INFINITY);
}

static nn_tensor sharp_logsumexp(nn_tensor x)
{
    return nn_logsumexp(nn_mul_scalar(x, 0x1p24), NN_ALL_AXES, true);
}

static nn_tensor top_two(nn_tensor x)
{
    return nn_topk(x, 2, 0, true, NULL);
}

static nn_tensor pooled(nn_tensor x)
{
    return nn_max_pool1d(SHAPED(x, 1, 1, COLUMNS), COLUMNS, NULL);
}

static nn_tensor gradient_of_sums(nn_context *nn, nn_tensor (*last)(nn_tensor), int seed,
                                  bool reads)
{
    float column[ROWS];
    float row[COLUMNS];
    for (int i = 0; i < ROWS; i++)
        column[i] = (float)(sin(1.7 * i + seed) + 0.3);
    for (int i = 0; i < COLUMNS; i++)
        row[i] = (float)cos(i + seed);
    nn_tensor b = nn_from_f32(nn, row, NN_SHAPE(COLUMNS));
    nn_tensor terms = nn_tanh(nn_mul(nn_from_f32(nn, column, NN_SHAPE(ROWS, 1)), b));
    nn_tensor y = last(nn_sum(terms, NN_AXES(0), false));
    if (reads)
        nn_evaluate(nn, &y, 1);
    return gradient(y, b);
}

static void a_read_of_the_result_changes_no_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor (*const lasts[])(nn_tensor) = {
        largest, smallest, largest_size, loosely_clipped, sharp_logsumexp, top_two, pooled};
    for (size_t i = 0; i < sizeof lasts / sizeof *lasts; i++) {
        for (int seed = 0; seed < SEEDS; seed++) {
            nn_scope scope = nn_scope_begin(nn);
            nn_tensor unread = gradient_of_sums(nn, lasts[i], seed, false);
            assert_true(nn_item(total(nn_abs(unread))) > 1);
            assert_tensors_close(gradient_of_sums(nn, lasts[i], seed, true), unread, 1e-5);
            nn_scope_end(scope);
        }
    }
}

static void ties_share_the_gradient_after_a_read(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(0.3F, 0.7F, 0.1F, 0.7F);
    nn_tensor y = largest(nn_add_scalar(nn_mul_scalar(x, 3), 0.1));
    nn_item(y);
    assert_values(nn_grad(y, x), 1e-6, 0, 1.5, 0, 1.5);
    nn_tensor huge = FLOATS(1e20F, 1e20F, 0);
    assert_values(nn_grad(nn_logsumexp(huge, NN_ALL_AXES, false), huge), 1e-6, 0.5, 0.5, 0);
}

// ---- Compiled steps -----------------------------------------------------------------------------

// The square of the first input times a variable, and the second input as it is.
static void scaled_square(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_mul(nn_square(inputs[0]), *(nn_tensor *)user);
    outputs[1] = nn_detach(inputs[1]);
}

static void no_gradient_is_lost_in_a_compiled_step(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = nn_variable(FLOATS(2, 2));
    nn_tensor other = nn_variable(FLOATS(1, 1));
    nn_compiled *step = nn_compile(nn, scaled_square, &weight, 2, 2);
    nn_tensor x = FLOATS(1, 3);
    nn_tensor z = FLOATS(5, 7);
    nn_tensor f[2];
    nn_call(step, (nn_tensor[]){nn_neg(x), z}, f);
    gradient(nn_add(x, f[0]), x);
    assert_error(nn, NN_ERROR_ARGUMENT, "nn_call", "nn_detach");
    gradient(nn_add(weight, f[0]), weight);
    assert_error(nn, NN_ERROR_ARGUMENT, "a variable", "nn_detach");

    assert_values(gradient(nn_add(x, nn_detach(f[0])), x), 0, 1, 1);
    assert_values(gradient(nn_square(f[0]), f[0]), 0, 4, 36);
    assert_values(gradient(nn_mul(other, f[0]), other), 0, 2, 18);
    assert_values(gradient(nn_mul(z, f[0]), z), 0, 2, 18);
    assert_values(gradient(nn_mul(z, f[1]), z), 0, 5, 7);
    assert_values(gradient(nn_mul(x, f[1]), x), 0, 5, 7);
}

static void a_chain_of_calls_is_seen_through_and_takes_no_memory(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = nn_variable(FLOATS(1));
    nn_compiled *step = nn_compile(nn, scaled_square, &weight, 2, 2);
    nn_tensor first = FLOATS(1);
    nn_tensor x = nn_neg(first);
    nn_counters counters[2];
    for (int i = 0; i < 400; i++) {
        nn_tensor next[2];
        nn_call(step, (nn_tensor[]){x, first}, next);
        nn_release(x);
        nn_release(next[1]);
        x = next[0];
        nn_get_counters(nn, &counters[i >= 100], sizeof *counters);
    }
    assert_int_equal(counters[1].host_allocations, counters[0].host_allocations);
    assert_int_equal(counters[1].device_bytes, counters[0].device_bytes);
    gradient(x, first);
    assert_error(nn, NN_ERROR_ARGUMENT, "nn_call");
}

static void weight_gradient(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor weight = *(nn_tensor *)user;
    outputs[0] = gradient(nn_mul(inputs[0], weight), weight);
    outputs[1] = nn_add(inputs[0], weight);
}

static void no_gradient_is_lost_at_the_input_of_a_compiled_step(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = nn_variable(FLOATS(2, 3));
    nn_compiled *step = nn_compile(nn, weight_gradient, &weight, 1, 2);
    nn_tensor outputs[2];
    nn_call(step, (nn_tensor[]){nn_square(weight)}, outputs);
    assert_error(nn, NN_ERROR_ARGUMENT, "input 0", "nn_detach");
    nn_call(step, (nn_tensor[]){nn_detach(nn_square(weight))}, outputs);
    assert_values(outputs[0], 0, 4, 9);
    nn_call(step, (nn_tensor[]){nn_neg(outputs[1])}, outputs); // a state from the last call
    assert_values(outputs[0], 0, -6, -12);
}

// ---- An x that y does not use -------------------------------------------------------------------

static void a_tensor_made_beside_y_is_refused(void **state)
{
    nn_context *nn = *state;
    nn_tensor sources[] = {FLOATS(1, 2, 3, 4), nn_variable(FLOATS(1, 2, 3, 4))};
    for (int i = 0; i < 2; i++) {
        nn_tensor p = sources[i];
        nn_tensor early = nn_slice(p, 0, 0, 2, 1);
        nn_tensor y = total(nn_square(p));
        nn_tensor halves[2];
        nn_split(p, 0, NULL, 2, halves);
        nn_tensor xs[] = {nn_slice(p, 0, 1, 3, 1),
                          nn_select(p, 0, 0),
                          SHAPED(p, 2, 2),
                          nn_cast(p, NN_F16),
                          nn_detach(p),
                          nn_neg(early),
                          halves[1],
                          early};
        for (size_t k = 0; k < sizeof xs / sizeof *xs; k++) {
            nn_grad(y, xs[k]);
            assert_error(nn, NN_ERROR_ARGUMENT, "y was not computed from x", "f32 [4]");
        }
        nn_jacobian(nn_square(early), nn_slice(p, 0, 0, 2, 1));
        assert_error(nn, NN_ERROR_ARGUMENT, "the result of slice");
    }
}

static void what_y_is_truly_independent_of_has_a_zero_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor p = FLOATS(1, 2, 3, 4);
    nn_tensor t = nn_select(p, 0, 0);
    nn_tensor x = nn_select(p, 0, 1);
    assert_values(nn_grad(nn_square(t), x), 0, 0);
    assert_values(nn_grad(nn_square(t), nn_neg(FLOATS(5))), 0, 0);
    nn_tensor halves[2];
    nn_split(p, 0, NULL, 2, halves);
    assert_values(gradient(halves[0], halves[1]), 0, 0, 0);

    nn_tensor doubled = nn_mul_scalar(p, 2);
    assert_values(gradient(nn_mul(p, nn_detach(doubled)), doubled), 0, 0, 0, 0, 0);
    nn_tensor slope = gradient(nn_mul(doubled, p), doubled);
    assert_values(gradient(slope, doubled), 0, 0, 0, 0, 0);
    assert_values(nn_hessian(nn_mul(x, total(p)), x), 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_read_of_the_result_changes_no_gradient),
        CONTEXT_TEST(ties_share_the_gradient_after_a_read),
        CONTEXT_TEST(no_gradient_is_lost_in_a_compiled_step),
        CONTEXT_TEST(a_chain_of_calls_is_seen_through_and_takes_no_memory),
        CONTEXT_TEST(no_gradient_is_lost_at_the_input_of_a_compiled_step),
        CONTEXT_TEST(a_tensor_made_beside_y_is_refused),
        CONTEXT_TEST(what_y_is_truly_independent_of_has_a_zero_gradient),
    };
    return RUN_TESTS(tests);
}
