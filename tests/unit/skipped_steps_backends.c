// A skipped step changes no variable, and 16-bit weights move as f32 weights do.
#include "layer_helpers.h"

// ---- Skipped steps ------------------------------------------------------------------------------

enum { STEPS = 30, BAD_STEP = 10, PARTS = 3 };

typedef enum manner { PLAIN, READ_FIRST, ACCUMULATED, COMPILED, COMPILED_APART, MANNERS } manner;

typedef struct run {
    nn_layer *model;
    nn_optimizer *optimizer;
    nn_tensor mean;   // a statistic that is in no layer
    nn_tensor losses; // their sum
} run;

static nn_tensor loss_of(run *self, nn_tensor x)
{
    nn_tensor mean;
    nn_tensor y = nn_forward(self->model, x);
    y = nn_add(y, nn_forward(self->model, nn_neg(x))); // assigns the statistics twice
    y = nn_batch_norm_training(y, NN_NO_TENSOR, NN_NO_TENSOR, 1e-5, &mean, NULL);
    nn_assign(self->mean, nn_add(self->mean, mean));
    nn_tensor loss = nn_mse_loss(y, wave(x.context, 6, NN_SHAPE(5, 2)), NULL);
    nn_assign(self->losses, nn_add(self->losses, loss));
    return loss;
}

static void accumulate(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)outputs;
    nn_accumulate(((run *)user)->optimizer, loss_of(user, inputs[0]));
}

static void apply(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs, (void)outputs;
    nn_apply_gradients(((run *)user)->optimizer);
}

static void minimize(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    accumulate(user, inputs, outputs);
    apply(user, inputs, outputs);
}

static nn_tensor batch_for(nn_context *nn, int seed, bool is_bad)
{
    float values[15];
    for (int i = 0; i < 15; i++)
        values[i] = is_bad && i == 4 ? 1e5F : (float)wave_at(seed, i);
    return nn_from_f32(nn, values, NN_SHAPE(5, 3));
}

static void train(run *self, manner how, bool has_bad_step)
{
    nn_context *nn = self->mean.context;
    nn_compiled *first = nn_compile(nn, how == COMPILED ? minimize : accumulate, self, 1, 0);
    nn_compiled *second = nn_compile(nn, apply, self, 0, 0);
    int parts = how == ACCUMULATED || how == COMPILED_APART ? PARTS : 1;
    for (int step = 0; step < STEPS; step++) {
        for (int part = 0; part < parts && (has_bad_step || step != BAD_STEP); part++) {
            nn_scope scope = nn_scope_begin(nn);
            nn_tensor x = batch_for(nn, step * PARTS + part, step == BAD_STEP && part == parts / 2);
            if (how >= COMPILED) {
                nn_call(first, &x, NULL);
            } else {
                nn_tensor loss = loss_of(self, x);
                if (how == READ_FIRST)
                    nn_item(loss);
                nn_accumulate(self->optimizer, loss);
            }
            if (part == parts - 1 && how == COMPILED_APART)
                nn_call(second, NULL, NULL);
            else if (part == parts - 1 && how != COMPILED)
                nn_apply_gradients(self->optimizer);
            nn_scope_end(scope);
        }
    }
}

static run start_run(nn_context *nn)
{
    run self = {.model = nn_sequential(nn),
                .mean = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(2))),
                .losses = nn_variable(nn_zeros(nn, NN_F32, NN_SCALAR_SHAPE))};
    nn_append(self.model, small_network(nn));
    nn_append(self.model, nn_batch_norm_layer(nn, 2, NULL));
    self.optimizer = nn_adam(self.model, 0.01, NULL);
    nn_set_loss_scaling(self.optimizer, 0, 0); // another scale would round differently
    nn_set_skip_non_finite(self.optimizer, true);
    return self;
}

static void a_skipped_step_is_as_if_it_had_not_been(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_F16);
    for (manner how = 0; how < MANNERS; how++) {
        run runs[] = {start_run(nn), start_run(nn)};
        train(&runs[0], how, true);
        train(&runs[1], how, false);
        assert_true(isfinite(nn_item(total(nn_layer_variable(runs[1].model, "1.running_var")))));
        assert_true(nn_item(runs[1].losses) > 1);
        assert_same_weights(runs[0].model, runs[1].model, 0);
        assert_same_state(nn_optimizer_state(runs[0].optimizer),
                          nn_optimizer_state(runs[1].optimizer), 0);
        assert_tensors_close(runs[0].mean, runs[1].mean, 0);
        assert_tensors_close(runs[0].losses, runs[1].losses, 0);
    }
}

static void loss_scaling_keeps_running_statistics_finite(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_F16);
    run self = start_run(nn);
    self.optimizer = nn_adam(self.model, 0.01, NULL);
    train(&self, PLAIN, true);
    assert_true(isfinite(nn_item(total(nn_layer_variable(self.model, "1.running_var")))));
    assert_in_range(nn_item(nn_layer_variable(self.model, "1.num_batches_tracked")), 2,
                    2 * (STEPS - 1));
}

static void an_outlier_leaves_f16_statistics_finite(void **state)
{
    nn_context *nn = *state;
    nn_layer *norm = nn_batch_norm_layer(nn, 1, NULL);
    nn_layer_convert(norm, NN_F16);
    for (int step = 0; step < 200; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_forward(norm,
                   nn_cast(FLOATS(nn, NN_SHAPE(2, 1), 0, step == BAD_STEP ? 1e4F : 2), NN_F16));
        nn_scope_end(scope);
    }
    assert_values(nn_layer_variable(norm, "running_var"), 0.01, 2);
}

static void a_skipped_step_undoes_nothing_else(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_F16);
    run self = start_run(nn);
    nn_tensor position = nn_variable(nn_zeros(nn, NN_F32, NN_SCALAR_SHAPE));
    nn_tensor bias = nn_layer_variable(self.model, "1.bias");
    nn_tensor earlier = loss_of(&self, batch_for(nn, 1, false));
    nn_minimize(self.optimizer, earlier);
    nn_forward(self.model, batch_for(nn, 2, false));
    nn_assign(bias, FLOATS(nn, NN_SHAPE(2), 3, 4));
    nn_tensor next = nn_add_scalar(position, 1);
    nn_assign(position, next);
    nn_tensor loss = loss_of(&self, nn_mul(batch_for(nn, 3, true), next));
    nn_minimize(self.optimizer, nn_add(loss, earlier));
    assert_values(bias, 0, 3, 4);
    assert_values(position, 0, 1);
    assert_values(nn_layer_variable(self.model, "1.num_batches_tracked"), 0, 3);
}

// Stands for another process, whose gradient has overflowed.
static void add_infinity(void *user, const nn_tensor *variables, nn_tensor *gradients,
                         int32_t count)
{
    (void)user, (void)variables, (void)count;
    nn_item(total(gradients[0]));
    gradients[0] = nn_add_scalar(gradients[0], INFINITY);
}

static void an_overflow_in_another_process_skips_the_step_here(void **state)
{
    nn_context *nn = *state;
    run self = start_run(nn);
    nn_set_gradient_combiner(self.optimizer, add_infinity, NULL);
    nn_minimize(self.optimizer, loss_of(&self, batch_for(nn, 1, false)));
    assert_same_weights(self.model, start_run(nn).model, 0);
}

// ---- 16-bit weights -----------------------------------------------------------------------------

static nn_tensor weighted_sum(void *user)
{
    nn_tensor x = *(nn_tensor *)user;
    return total(nn_mul(x, FLOATS(x.context, NN_SHAPE(3), 1, -0.5F, 0.25F)));
}

// Each step is far below half the spacing of 16-bit numbers.
static nn_tensor moved_weights(nn_context *nn, nn_dtype dtype, nn_rule rule, int steps)
{
    nn_optimizer_options options;
    nn_lbfgs_options_init(&options, sizeof options);
    options.line_search = false;
    options.iterations = 1;
    nn_tensor x = nn_variable(nn_cast(FLOATS(nn, NN_SHAPE(3), 1, -1.5F, 0.75F), dtype));
    double rate = rule == NN_ADAGRAD ? 1e-3 : 1e-4;
    nn_optimizer *optimizer = optimizer_of(x, rule, rate, rule == NN_LBFGS ? &options : NULL);
    for (int step = 0; step < steps; step++)
        nn_minimize_function(optimizer, weighted_sum, &x);
    return x;
}

static void narrow_weights_move_as_f32_weights_do(void **state)
{
    nn_context *nn = *state;
    for (nn_rule rule = NN_SGD; rule <= NN_LBFGS; rule++) {
        int steps = rule == NN_ADAMW ? 2000 : 200;
        nn_tensor want = moved_weights(nn, NN_F32, rule, steps);
        assert_true(nn_item(nn_select(want, 0, 0)) < 0.99);
        for (nn_dtype dtype = NN_BF16; dtype <= NN_F16; dtype++)
            assert_tensors_close(moved_weights(nn, dtype, rule, steps), nn_cast(want, dtype), 0);
    }
}

static void an_assigned_weight_replaces_its_master(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(nn_ones(nn, NN_F16, NN_SHAPE(3)));
    nn_optimizer *sgd = optimizer_of(x, NN_SGD, 0x1p-13, NULL);
    for (int step = 0; step < 3 + 64; step++) {
        if (step == 3)
            nn_assign(x, nn_cast(FLOATS(nn, NN_SHAPE(3), 1.5F, 0, -1.5F), NN_F16));
        nn_minimize_function(sgd, weighted_sum, &x);
    }
    assert_values(x, 0, 1.5 - 0x1p-7, 0x1p-8, -1.5 - 0x1p-9);
}

static void a_narrow_moving_average_moves_as_an_f32_one_does(void **state)
{
    nn_context *nn = *state;
    nn_layer *source = nn_linear_from(FLOATS(nn, NN_SHAPE(1, 1), 2), NN_NO_TENSOR);
    for (nn_dtype dtype = NN_BF16; dtype <= NN_F16; dtype++) {
        nn_layer *average = nn_linear_from(FLOATS(nn, NN_SHAPE(1, 1), 1), NN_NO_TENSOR);
        nn_layer_convert(average, dtype);
        for (int step = 0; step < 500; step++)
            nn_blend_weights(average, source, 4e-4);
        assert_close(nn_item(nn_layer_variable(average, "weight")), 2 - pow(1 - 4e-4, 500), 0x1p-9);
        nn_layer_destroy(average);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_skipped_step_is_as_if_it_had_not_been),
        CONTEXT_TEST(loss_scaling_keeps_running_statistics_finite),
        CONTEXT_TEST(an_outlier_leaves_f16_statistics_finite),
        CONTEXT_TEST(a_skipped_step_undoes_nothing_else),
        CONTEXT_TEST(an_overflow_in_another_process_skips_the_step_here),
        CONTEXT_TEST(narrow_weights_move_as_f32_weights_do),
        CONTEXT_TEST(an_assigned_weight_replaces_its_master),
        CONTEXT_TEST(a_narrow_moving_average_moves_as_an_f32_one_does),
    };
    return RUN_TESTS(tests);
}
