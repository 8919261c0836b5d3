// nn_vmap with layers, loops, branches, random numbers and itself. nnconform maps every op.
#include "layer_helpers.h"

enum { SAMPLES = 3, MOST_INPUTS = 3 };

// What a function shares between its samples.
typedef struct shared {
    nn_tensor weight;
    nn_layer *model;
    nn_loop_description loop;
    const nn_op *op;
} shared;

static nn_tensor mapped(nn_function function, void *user, const nn_tensor *inputs, int32_t count)
{
    nn_tensor y = NN_NO_TENSOR;
    nn_vmap(function, user, inputs, count, &y, 1);
    return y;
}

static nn_tensor one_by_one(nn_function function, void *user, const nn_tensor *inputs,
                            int32_t count)
{
    nn_tensor ys[SAMPLES];
    for (int32_t s = 0; s < SAMPLES; s++) {
        nn_tensor sample[MOST_INPUTS];
        for (int32_t i = 0; i < count; i++)
            sample[i] = nn_select(inputs[i], 0, s);
        function(user, sample, &ys[s]);
    }
    return nn_stack(ys, SAMPLES, 0);
}

// The value, and two derivatives by the first input and by the weight.
static void assert_like_one_by_one(nn_function function, shared *user, const nn_tensor *inputs,
                                   int32_t count)
{
    nn_context *nn = inputs->context;
    nn_seed(nn, 5);
    nn_tensor got = mapped(function, user, inputs, count);
    nn_seed(nn, 5);
    nn_tensor want = one_by_one(function, user, inputs, count);
    assert_tensors_close(got, want, 1e-5);
    nn_tensor xs[] = {user->weight, inputs[0]};
    int32_t floats = 1 + nn_dtype_is_float(nn_dtype_of(inputs[0]));
    for (int order = 1; order <= 2; order++) {
        nn_tensor ours[2];
        nn_tensor theirs[2];
        nn_grads(total(nn_sin(got)), xs, floats, ours);
        nn_grads(total(nn_sin(want)), xs, floats, theirs);
        for (int32_t i = 0; i < floats; i++)
            assert_tensors_close(ours[i], theirs[i], 2e-4);
        got = ours[0];
        want = theirs[0];
    }
}

// ---- Gradients of layers ------------------------------------------------------------------------

static void gradient_of_model(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    const shared *self = user;
    nn_tensor y = nn_forward(self->model, nn_unsqueeze(x[0], 0));
    outputs[0] = nn_grad(nn_mean(nn_sin(y), NN_ALL_AXES, false), self->weight);
}

static void assert_own_gradients(nn_layer *model, const char *weight, nn_tensor x)
{
    shared user = {nn_layer_variable(model, weight), .model = model};
    assert_like_one_by_one(gradient_of_model, &user, &x, 1);
}

static void each_sample_gets_its_own_gradient(void **state)
{
    nn_context *nn = *state;
    nn_layer *cnn = nn_sequential(nn);
    nn_append(cnn, nn_conv3d_layer(nn, 2, 4, 2, 2, 2, NULL));
    nn_append(cnn, nn_group_norm_layer(nn, 2, 4, NULL));
    nn_append(cnn, nn_max_pool3d_layer(nn, 2, 2, 1, NULL));
    nn_append(cnn, nn_flatten_layer(nn));
    nn_append(cnn, nn_linear(nn, 8, 2, NULL));
    assert_own_gradients(cnn, "0.weight", wave(nn, 0, NN_SHAPE(SAMPLES, 2, 3, 3, 3)));

    nn_layer *text = nn_sequential(nn);
    nn_append(text, nn_embedding_layer(nn, 5, 4, NULL));
    nn_append(text, nn_transformer_layer(nn, 4, 2, 6, NULL));
    nn_append(text, nn_lstm_layer(nn, 4, 3, NULL));
    nn_append(text, nn_gru_layer(nn, 3, 2, NULL));
    assert_own_gradients(text, "0.weight",
                         nn_random_integers(nn, NN_I32, NN_SHAPE(SAMPLES, 4), 0, 5));
}

static void spelled_out_softmax(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_tensor powers = nn_exp(nn_mul(x[0], ((const shared *)user)->weight));
    outputs[0] = nn_div(powers, nn_sum(powers, NN_AXES(-1), true));
}

static void a_rewritten_formula_is_mapped(void **state)
{
    shared user = {wave(*state, 1, NN_SHAPE(4)), .model = NULL};
    nn_tensor x = wave(*state, 0, NN_SHAPE(SAMPLES, 2, 4));
    assert_like_one_by_one(spelled_out_softmax, &user, &x, 1);
}

// ---- With itself and with compiled steps --------------------------------------------------------

static void distance(void *user, const nn_tensor *y, nn_tensor *outputs)
{
    nn_tensor squares = nn_square(nn_sub(*(const nn_tensor *)user, y[0]));
    outputs[0] = nn_logsumexp(squares, NN_ALL_AXES, false);
}

static void distances(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_tensor point = x[0];
    outputs[0] = mapped(distance, &point, &((const shared *)user)->weight, 1);
}

static void maps_nest(void **state)
{
    nn_context *nn = *state;
    shared user = {FLOATS(nn, NN_SHAPE(2, 1), 0, 10), .model = NULL};
    nn_tensor x = FLOATS(nn, NN_SHAPE(SAMPLES, 1), 1, 2, 3);
    assert_values(mapped(distances, &user, &x, 1), 1e-6, 1, 81, 4, 64, 9, 49);
    user.weight = wave(nn, 1, NN_SHAPE(2, 4));
    x = wave(nn, 0, NN_SHAPE(SAMPLES, 4));
    assert_like_one_by_one(distances, &user, &x, 1);
}

static void call_step(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_call(user, x, outputs);
}

static void map_step(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    outputs[0] = mapped(call_step, user, x, 1);
}

static void a_compiled_step_maps_and_is_mapped(void **state)
{
    nn_context *nn = *state;
    nn_tensor origin = nn_variable(FLOATS(nn, NN_SHAPE(1), 1));
    nn_compiled *inner = nn_compile(nn, distance, &origin, 1, 1);
    nn_compiled *outer = nn_compile(nn, map_step, inner, 1, 1);
    nn_tensor x = FLOATS(nn, NN_SHAPE(2, 1), 3, 4);
    nn_tensor y = NN_NO_TENSOR;
    nn_call(outer, &x, &y);
    assert_values(y, 1e-6, 4, 9);
    nn_assign(origin, FLOATS(nn, NN_SHAPE(1), -1));
    nn_call(outer, &x, &y);
    assert_values(y, 1e-6, 16, 25);
    assert_values(nn_grad(total(mapped(call_step, inner, &x, 1)), x), 1e-6, 8, 10);
}

static void shared_and_own(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_context *nn = user;
    outputs[0] = nn_scalar(nn, 7);
    outputs[1] = x[0];
    nn_tensor number = nn_where(nn_greater(x[0], outputs[0]), nn_scalar(nn, 0.1), outputs[0]);
    outputs[2] = nn_cast(number, nn_supports_dtype(nn, NN_F64) ? NN_F64 : NN_F32);
}

static void every_output_gets_the_axis(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(2), 3, 9);
    nn_tensor y[3];
    nn_vmap(shared_and_own, nn, &x, 1, y, 3);
    assert_values(y[0], 0, 7, 7);
    assert_values(y[1], 0, 3, 9);
    assert_values(y[2], nn_supports_dtype(nn, NN_F64) ? 0 : 1e-7, 7, 0.1);
    x = nn_slice(x, 0, 0, 0, 1);
    nn_vmap(shared_and_own, nn, &x, 1, y, 3);
    assert_shape(y[2], 0);
}

// ---- Random numbers -----------------------------------------------------------------------------

static void attend_with_dropout(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.dropout = 0.5;
    outputs[0] = nn_attention(x[0], ((const shared *)user)->weight, x[0], &options);
}

static void noise(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_random_uniform(x->context, NN_F32, NN_SHAPE(1), 0, 1);
}

static void noisy_trip(void *user, const nn_tensor *states, nn_tensor *next)
{
    noise(user, states, next);
    next[0] = nn_add(next[0], states[0]);
}

static void noisy_walk(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_loop_description loop = {sizeof loop, .steps = 4, .state_count = 1};
    nn_tensor start = nn_zeros(x->context, NN_F32, NN_SHAPE(1));
    nn_loop(x->context, noisy_trip, user, &loop, nn_cast(x[0], NN_I32), &start, outputs);
}

static void noisy_walks(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    outputs[0] = mapped(noisy_walk, user, x, 1);
}

static void each_sample_draws_its_own_numbers(void **state)
{
    nn_context *nn = *state;
    shared user = {wave(nn, 1, NN_SHAPE(4, 2)), .model = NULL};
    nn_tensor x = wave(nn, 0, NN_SHAPE(SAMPLES, 4, 2));
    assert_like_one_by_one(attend_with_dropout, &user, &x, 1);

    // Trip t of sample s takes draw 4 t + s, and then the stream goes on after the longest walk.
    double draws[9];
    nn_seed(nn, 1);
    for (int i = 0; i < 9; i++)
        draws[i] = nn_item(nn_random_uniform(nn, NN_F32, NN_SHAPE(1), 0, 1));
    nn_seed(nn, 1);
    nn_tensor lengths = FLOATS(nn, NN_SHAPE(2, 2), 1, 0, 2, 1);
    assert_values(mapped(noisy_walks, NULL, &lengths, 1), 1e-6, draws[0], 0, draws[2] + draws[6],
                  draws[3]);
    assert_values(nn_random_uniform(nn, NN_F32, NN_SHAPE(1), 0, 1), 0, draws[8]);
}

// ---- Loops and branches -------------------------------------------------------------------------

// States: one that the rows reach at once, one that they reach a trip later, and a counter.
static void trip(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const shared *self = user;
    outputs[0] = nn_add(nn_tanh(nn_matmul(self->weight, inputs[0])), inputs[3]);
    outputs[1] = nn_mul(nn_cos(inputs[0]), nn_add(inputs[1], inputs[2]));
    outputs[2] = nn_add_scalar(inputs[2], 0.25);
    outputs[3] = nn_mul(outputs[0], inputs[1]);
    if (self->loop.stops)
        outputs[4] = nn_greater(total(inputs[3]), nn_scalar(inputs->context, 1));
}

static void run_loop(const shared *self, nn_tensor rows, nn_tensor count, nn_tensor *outputs)
{
    nn_context *nn = rows.context;
    nn_tensor ones = nn_ones(nn, NN_F32, NN_SHAPE(2));
    nn_tensor x[5] = {ones, ones, nn_zeros(nn, NN_F32, NN_SCALAR_SHAPE), rows};
    nn_loop(nn, trip, (void *)self, &self->loop, count, x, x);
    nn_tensor trips = self->loop.stops ? x[4] : x[2];
    nn_tensor all[] = {x[0], x[1], nn_unsqueeze(nn_add(x[2], trips), 0), nn_flatten(x[3], 0, 1)};
    outputs[0] = nn_concat(all, 4, 0);
}

static void whole_loop(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    run_loop(user, x[0], NN_NO_TENSOR, outputs);
}

static void counted_loop(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    run_loop(user, x[0], x[1], outputs);
}

static void gradient_of_loop(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    counted_loop(user, x, outputs);
    outputs[0] = nn_grad(total(outputs[0]), ((const shared *)user)->weight);
}

static void loops_are_mapped_with_counts_and_stops_of_their_own(void **state)
{
    nn_context *nn = *state;
    // The stopping test holds in row 1 of sample 0, never in sample 1, and in row 2 of sample 2.
    nn_tensor x[] = {FLOATS(nn, NN_SHAPE(SAMPLES, 4, 2), .1, .2, .9, .8, .3, .1, .2, .2, -.5, .1,
                            .3, .4, .2, -.7, .1, .1, .4, .3, -.2, .6, .7, .9, .5, .1),
                     INTEGERS(nn, NN_SHAPE(SAMPLES), 3, 0, 2)};
    for (int kind = 0; kind < 4; kind++) {
        shared user = {wave(nn, 1, NN_SHAPE(2, 2)),
                       .loop = {sizeof user.loop, 0, 3, 1, 1, .stops = kind == 1,
                                .reverse = kind == 2, .checkpoint = kind == 3}};
        assert_like_one_by_one(whole_loop, &user, x, 1);
        assert_like_one_by_one(counted_loop, &user, x, 2);
        assert_like_one_by_one(gradient_of_loop, &user, x, 2);
    }
    shared user = {wave(nn, 1, NN_SHAPE(2, 2)),
                   .loop = {sizeof user.loop, 0, 3, 1, .output_count = 1}};
    for (int32_t bad = -1; bad <= 5; bad += 6) {
        x[1] = INTEGERS(nn, NN_SHAPE(SAMPLES), 3, bad, 2);
        nn_item(total(mapped(counted_loop, &user, x, 2)));
        assert_error(nn, NN_ERROR_INDEX, formatted("%d", bad));
    }
}

static void map_in_trip(void *user, const nn_tensor *states, nn_tensor *next)
{
    next[0] = nn_unsqueeze(mapped(distance, user, states, 1), 1);
}

static void a_loop_has_a_map_in_its_body(void **state)
{
    nn_context *nn = *state;
    nn_tensor origin = FLOATS(nn, NN_SHAPE(1), 1);
    nn_tensor x = FLOATS(nn, NN_SHAPE(2, 1), 3, 4);
    nn_tensor y = NN_NO_TENSOR;
    nn_loop_description loop = {sizeof loop, .steps = 2, .state_count = 1};
    nn_loop(nn, map_in_trip, &origin, &loop, NN_NO_TENSOR, &x, &y);
    assert_values(y, 1e-6, 9, 64);
    assert_values(nn_grad(total(y), x), 1e-6, 2 * 3 * 4, 2 * 8 * 6);
}

// Each branch has a bad index, and no gradient, where the other is chosen.
static void root_of_positive(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_tensor index = nn_cast(x[0], NN_I32);
    outputs[0] = nn_mul(nn_sqrt(x[0]), nn_take(((const shared *)user)->weight, 0, index));
}

static void root_of_negative(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    root_of_positive(user, (nn_tensor[]){nn_neg(x[0])}, outputs);
}

static void branch(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_cond(nn_greater(x[0], nn_scalar(x->context, 0)), root_of_positive, root_of_negative, user, x,
            outputs, 1);
}

static void each_sample_takes_its_own_branch(void **state)
{
    nn_context *nn = *state;
    shared user = {FLOATS(nn, NN_SHAPE(5), 1, 2, 3, 4, 5), .model = NULL};
    nn_tensor x = FLOATS(nn, NN_SHAPE(SAMPLES), -4, 1, 2.25);
    assert_values(mapped(branch, &user, &x, 1), 1e-6, 10, 2, 4.5);
    assert_like_one_by_one(branch, &user, &x, 1);
    x = nn_abs(x);
    assert_like_one_by_one(branch, &user, &x, 1);
}

// ---- Ops of the user's own ----------------------------------------------------------------------

static void rounded_product(const nn_op_use *use, nn_tensor *outputs)
{
    outputs[0] = nn_round(nn_mul(use->inputs[0], use->inputs[1]));
}

static void product_gradient(const nn_op_use *use, nn_tensor *gradients)
{
    gradients[0] = nn_mul(use->upstreams[0], use->inputs[1]);
    gradients[1] = nn_mul(use->upstreams[0], use->inputs[0]);
}

static void apply_own_op(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    const shared *self = user;
    nn_apply_op(self->op, (nn_tensor[]){x[0], self->weight}, NULL, outputs);
}

static void a_custom_op_keeps_its_gradient_rule(void **state)
{
    nn_context *nn = *state;
    nn_op_description about = {sizeof about,    "rounded",        2,   1, 0,
                               rounded_product, product_gradient, NULL};
    shared user = {FLOATS(nn, NN_SHAPE(2), 2, 3), .op = nn_define_op(nn, &about)};
    nn_tensor x = FLOATS(nn, NN_SHAPE(SAMPLES, 2), 1.1, 2, 3, 4, 5, 6);
    assert_values(nn_grad(total(mapped(apply_own_op, &user, &x, 1)), user.weight), 1e-6, 9.1, 12);
    assert_like_one_by_one(apply_own_op, &user, &x, 1);
}

static void multiply_on_host(const nn_host_use *use)
{
    const float *x = use->inputs[0].data;
    const float *weight = use->inputs[1].data;
    for (int64_t i = 0; i < use->inputs[0].shape.sizes[0]; i++)
        ((float *)use->outputs[0].data)[i] = x[i] * weight[i];
}

static void a_host_op_is_called_for_each_sample(void **state)
{
    nn_context *nn = *state;
    nn_host_op_description about = {
        sizeof about, "product", 2, 1, 0, multiply_on_host, .gradient = product_gradient};
    shared user = {FLOATS(nn, NN_SHAPE(2), 2, 3), .op = nn_define_host_op(nn, &about)};
    nn_tensor x = FLOATS(nn, NN_SHAPE(SAMPLES, 2), 1, 2, 3, 4, 5, 6);
    assert_values(mapped(apply_own_op, &user, &x, 1), 0, 2, 6, 6, 12, 10, 18);
    assert_like_one_by_one(apply_own_op, &user, &x, 1);
}

// ---- Ensembles ----------------------------------------------------------------------------------

static nn_layer *member(nn_context *nn, nn_tensor (*activation)(nn_tensor x))
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_conv1d_layer(nn, 2, 3, 2, NULL));
    nn_append(model, nn_batch_norm_layer(nn, 3, NULL));
    nn_append(model, nn_activation(nn, activation));
    nn_append(model, nn_layer_norm_layer(nn, NN_SHAPE(4), NULL));
    nn_append(model, nn_linear(nn, 4, 2, NULL));
    return model;
}

static void an_ensemble_runs_and_trains_as_its_members_do(void **state)
{
    nn_context *nn = *state;
    nn_layer *members = nn_sequential(nn);
    for (int i = 0; i < SAMPLES; i++)
        nn_append(members, member(nn, nn_tanh));
    nn_tensor x = wave(nn, 0, NN_SHAPE(2, 2, 5));
    nn_forward_ensemble(members, x);
    assert_error(nn, NN_ERROR_STATE, "assign", "inside nn_vmap", "Batch norm");
    nn_set_training(members, false);
    nn_tensor each[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        each[i] = nn_forward(nn_layer_child(members, i), x);
    nn_tensor want = nn_stack(each, SAMPLES, 0);
    nn_tensor got = nn_forward_ensemble(members, x);
    assert_tensors_close(got, want, 1e-5);
    nn_state *weights = nn_layer_parameters(members, NULL);
    for (int32_t i = 0; i < nn_state_count(weights); i++) {
        nn_tensor w = nn_state_variable(weights, i);
        assert_tensors_close(nn_grad(total(nn_sin(got)), w), nn_grad(total(nn_sin(want)), w), 1e-4);
    }
    nn_append(members, member(nn, nn_relu));
    nn_forward_ensemble(members, x);
    assert_error(nn, NN_ERROR_ARGUMENT, "forward_ensemble", "\"0\" and \"3\" differ");
}

static void a_layer_runs_on_other_values(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer =
        nn_linear_from(FLOATS(nn, NN_SHAPE(1, 2), 1, 2), FLOATS(nn, NN_SHAPE(1), 100));
    nn_tensor x = FLOATS(nn, NN_SHAPE(2), 3, 4);
    nn_tensor values[] = {FLOATS(nn, NN_SHAPE(1, 2), 5, 6), NN_NO_TENSOR};
    nn_tensor y = nn_forward_with(layer, values, 2, x);
    assert_values(y, 0, 139);
    assert_values(nn_grad(y, values[0]), 0, 3, 4);
    assert_values(nn_forward(layer, x), 0, 111);
    nn_forward_with(layer, values, 1, x);
    assert_error(nn, NN_ERROR_ARGUMENT, "forward_with", "2 variables", "1 values");
    values[1] = x;
    nn_forward_with(layer, values, 2, x);
    assert_error(nn, NN_ERROR_SHAPE, "forward_with", "bias is f32 [1]", "[2]");
}

// ---- Errors -------------------------------------------------------------------------------------

static void assigns(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_assign(*(const nn_tensor *)user, x[0]);
    outputs[0] = x[0];
}

static void reads(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_scalar(x->context, nn_item(x[0]));
}

static void grows(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_reshape(x[0], NN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
}

static void what_cannot_be_mapped_is_named_and_changes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_tensor variable = nn_variable(FLOATS(nn, NN_SHAPE(1), 7));
    nn_tensor x[] = {FLOATS(nn, NN_SHAPE(2, 1), 3, 4), variable, nn_scalar(nn, 1)};
    mapped(assigns, &variable, x, 1);
    assert_error(nn, NN_ERROR_STATE, "assign: ", "inside nn_vmap");
    mapped(reads, NULL, x, 1);
    assert_error(nn, NN_ERROR_STATE, "read inside nn_vmap");
    mapped(grows, NULL, x, 1);
    assert_error(nn, NN_ERROR_SHAPE, "reshape: ", "nn_vmap", "greatest rank is 8");
    mapped(noise, NULL, x, 2);
    assert_error(nn, NN_ERROR_SHAPE, "vmap: ", "input 0 is [2, 1]", "input 1 is [1]");
    mapped(noise, NULL, x + 2, 1);
    assert_error(nn, NN_ERROR_SHAPE, "vmap: ", "input 0 has no axis");
    nn_tensor y[2];
    nn_vmap(noise, NULL, x, 1, y, 2);
    assert_error(nn, NN_ERROR_ARGUMENT, "vmap: ", "did not set output 1");
    nn_assign(variable, nn_add(variable, variable));
    assert_values(variable, 0, 14);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_sample_gets_its_own_gradient),
        CONTEXT_TEST(a_rewritten_formula_is_mapped),
        CONTEXT_TEST(maps_nest),
        CONTEXT_TEST(a_compiled_step_maps_and_is_mapped),
        CONTEXT_TEST(every_output_gets_the_axis),
        CONTEXT_TEST(each_sample_draws_its_own_numbers),
        CONTEXT_TEST(loops_are_mapped_with_counts_and_stops_of_their_own),
        CONTEXT_TEST(a_loop_has_a_map_in_its_body),
        CONTEXT_TEST(each_sample_takes_its_own_branch),
        CONTEXT_TEST(a_custom_op_keeps_its_gradient_rule),
        CONTEXT_TEST(a_host_op_is_called_for_each_sample),
        CONTEXT_TEST(an_ensemble_runs_and_trains_as_its_members_do),
        CONTEXT_TEST(a_layer_runs_on_other_values),
        CONTEXT_TEST(what_cannot_be_mapped_is_named_and_changes_nothing),
    };
    return RUN_TESTS(tests);
}
