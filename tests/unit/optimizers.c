// Optimizers: their formulas against plain C, groups, gradients in between, schedules and state.
#include "layer_helpers.h"

typedef struct reference {
    double value;
    double first;
    double second;
    double buffer;
} reference;

// The formulas as PyTorch's manual gives them.
static void reference_step(reference *r, nn_rule rule, const nn_optimizer_options *o, double rate,
                           int step, double gradient)
{
    if (rule == NN_ADAMW)
        r->value *= 1 - rate * o->weight_decay;
    else
        gradient += o->weight_decay * r->value;
    if (rule == NN_SGD) {
        r->buffer = o->momentum * r->buffer + gradient;
        r->value -= rate * (o->nesterov ? gradient + o->momentum * r->buffer : r->buffer);
    } else if (rule == NN_ADAGRAD) {
        r->second += gradient * gradient;
        r->value -= rate * gradient / (sqrt(r->second) + o->epsilon);
    } else if (rule == NN_RMSPROP) {
        r->second = o->alpha * r->second + (1 - o->alpha) * gradient * gradient;
        r->first = o->centered ? o->alpha * r->first + (1 - o->alpha) * gradient : 0;
        double deviation = sqrt(r->second - r->first * r->first) + o->epsilon;
        r->buffer = o->momentum * r->buffer + gradient / deviation;
        r->value -= rate * r->buffer;
    } else {
        r->first = o->beta1 * r->first + (1 - o->beta1) * gradient;
        r->second = o->beta2 * r->second + (1 - o->beta2) * gradient * gradient;
        double deviation = sqrt(r->second / (1 - pow(o->beta2, step))) + o->epsilon;
        r->value -= rate * r->first / (1 - pow(o->beta1, step)) / deviation;
    }
}

static void check_rule(nn_context *nn, nn_rule rule, const nn_optimizer_options *options)
{
    nn_tensor x = nn_variable(FLOATS(nn, NN_SHAPE(2), 1, -2));
    nn_optimizer *optimizer = optimizer_of(x, rule, 0.01, options);
    reference want[] = {{.value = 1}, {.value = -2}};
    for (int step = 1; step <= 10; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_minimize(optimizer, total(nn_mul(nn_mul(x, x), wave(nn, step, NN_SHAPE(2)))));
        nn_scope_end(scope);
        for (int i = 0; i < 2; i++)
            reference_step(&want[i], rule, options, 0.01, step,
                           2 * want[i].value * wave_at(step, i));
    }
    assert_values(x, 2e-6, want[0].value, want[1].value);
}

static void sgd_follows_its_formula(void **state)
{
    nn_optimizer_options options;
    nn_sgd_options_init(&options, sizeof options);
    check_rule(*state, NN_SGD, &options);
    options.momentum = 0.8;
    options.weight_decay = 0.1;
    check_rule(*state, NN_SGD, &options);
    options.nesterov = true;
    check_rule(*state, NN_SGD, &options);
}

static void adam_and_adamw_follow_their_formulas(void **state)
{
    nn_optimizer_options options;
    nn_adamw_options_init(&options, sizeof options);
    assert_true(options.weight_decay == 0.01);
    options.weight_decay = 0.3;
    check_rule(*state, NN_ADAMW, &options);
    options.beta1 = 0;
    options.epsilon = 0.01;
    check_rule(*state, NN_ADAM, &options);
}

static void adagrad_and_rmsprop_follow_their_formulas(void **state)
{
    nn_optimizer_options options;
    nn_adagrad_options_init(&options, sizeof options);
    check_rule(*state, NN_ADAGRAD, &options);
    nn_rmsprop_options_init(&options, sizeof options);
    check_rule(*state, NN_RMSPROP, &options);
    options.centered = true;
    options.momentum = 0.5;
    check_rule(*state, NN_RMSPROP, &options);
}

static void adamw_adds_epsilon_after_the_bias_correction(void **state)
{
    nn_context *nn = *state;
    nn_optimizer_options options;
    nn_adamw_options_init(&options, sizeof options);
    options.weight_decay = 0.1;
    nn_tensor x = nn_variable(FLOATS(nn, NN_SCALAR_SHAPE, 1));
    nn_minimize(optimizer_of(x, NN_ADAMW, 0.1, &options),
                nn_mul(x, FLOATS(nn, NN_SCALAR_SHAPE, 1e-8F)));
    assert_values(x, 1e-6, 0.94);
}

static void narrow_parameters_have_f32_moments(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(nn_cast(FLOATS(nn, NN_SHAPE(2), 1, 1), NN_F16));
    nn_optimizer *adam = optimizer_of(x, NN_ADAM, 0.25, NULL);
    // In f16, the square of the first gradient and epsilon would both be zero.
    nn_minimize(adam, total(nn_mul(x, FLOATS(nn, NN_SHAPE(2), 1e-4F, 0))));
    assert_values(x, 0, 0.75, 1);
}

static void bad_options_and_losses_are_refused(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_network(nn);
    nn_optimizer_options options;
    nn_adam_options_init(&options, sizeof options);
    options.beta2 = 1;
    assert_null(nn_adam(model, 0.1, &options));
    assert_error(nn, NN_ERROR_ARGUMENT, "adam", "beta2");
    assert_null(nn_sgd(model, NAN, NULL));
    assert_error(nn, NN_ERROR_ARGUMENT, "sgd", "rate");
    assert_null(nn_sgd(nn_sequential(nn), 0.1, NULL));
    assert_error(nn, NN_ERROR_ARGUMENT, "no variable");
    optimizer_of(wave(nn, 0, NN_SHAPE(1)), NN_SGD, 0.1, NULL);
    assert_error(nn, NN_ERROR_ARGUMENT, "not a variable");
    nn_minimize(nn_sgd(model, 0.1, NULL), nn_forward(model, wave(nn, 0, NN_SHAPE(5, 3))));
    assert_error(nn, NN_ERROR_SHAPE, "minimize", "[5, 2]");
    nn_minimize(nn_lbfgs(model, 1, NULL), small_loss(model));
    assert_error(nn, NN_ERROR_STATE, "nn_minimize_function");
    nn_minimize(nn_sgd(model, 0.1, NULL), small_loss(small_network(nn)));
    assert_error(nn, NN_ERROR_ARGUMENT, "minimize", "none of the optimizer's", "another model");
    nn_minimize(nn_sgd(model, 0.1, NULL), nn_detach(small_loss(model)));
    assert_error(nn, NN_ERROR_ARGUMENT, "none of the optimizer's");
    assert_same_weights(model, small_network(nn), 0);
}

static void groups_have_their_own_rates_and_unused_variables_are_skipped(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[3];
    for (int i = 0; i < 3; i++)
        x[i] = nn_variable(FLOATS(nn, NN_SCALAR_SHAPE, 1));
    nn_optimizer *adamw = nn_optimizer_create(nn, NN_ADAMW);
    nn_optimizer_add_variables(adamw, x, 3, 0.5, NULL);
    nn_optimizer_add_variables(adamw, &x[1], 1, 0.25, NULL);
    nn_minimize(adamw, nn_add(x[0], x[1]));
    assert_values(nn_stack(x, 3, 0), 1e-6, 0.995 - 0.5, 0.9975 - 0.25, 1);
    nn_optimizer_add_variables(adamw, x, 1, 0.1, NULL);
    assert_error(nn, NN_ERROR_STATE, "cannot move");
    nn_set_learning_rate(adamw, 1, 2);
    assert_close(nn_learning_rate(adamw, 0), 0.5, 0);
    assert_close(nn_learning_rate(adamw, 1), 2, 0);
    nn_learning_rate(adamw, 2);
    assert_error(nn, NN_ERROR_ARGUMENT, "no group 2");
}

// ---- Between the halves of a step ---------------------------------------------------------------

static void gradients_add_up_across_scopes_until_they_are_applied(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(FLOATS(nn, NN_SHAPE(2), 0, 0));
    nn_optimizer *sgd = optimizer_of(x, NN_SGD, 1, NULL);
    for (int round = 1; round <= 2; round++) {
        for (int i = 1; i <= 3; i++) {
            nn_scope scope = nn_scope_begin(nn);
            nn_accumulate(sgd, total(nn_mul(x, FLOATS(nn, NN_SHAPE(2), i, 1))));
            nn_scope_end(scope);
        }
        assert_values(nn_gradient(sgd, x), 0, 6, 3);
        nn_apply_gradients(sgd);
        assert_values(x, 0, -6 * round, -3 * round);
        assert_values(nn_gradient(sgd, x), 0, 0, 0);
    }
    nn_accumulate(sgd, total(x));
    nn_discard_gradients(sgd);
    nn_apply_gradients(sgd);
    assert_values(x, 0, -12, -6);
    nn_set_gradient(sgd, x, FLOATS(nn, NN_SHAPE(1), 1));
    assert_error(nn, NN_ERROR_SHAPE, "set_gradient", "[2]", "[1]");
}

static void clipping_by_norm_is_joint_and_does_not_overflow(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[] = {nn_variable(wave(nn, 0, NN_SHAPE(1))), nn_variable(wave(nn, 0, NN_SHAPE(1)))};
    nn_optimizer *sgd = nn_optimizer_create(nn, NN_SGD);
    nn_optimizer_add_variables(sgd, x, 2, 1, NULL);
    const float cases[][5] = {{3e20F, 4e20F, 5e20F, 0.6F, 0.8F},
                              {3, -4, 5, 0.6F, -0.8F},
                              {0.3F, 0.4F, 0.5F, 0.3F, 0.4F},
                              {0, 0, 0, 0, 0},
                              {INFINITY, 1, INFINITY, INFINITY, 1}};
    for (int i = 0; i < 5; i++) {
        for (int j = 0; j < 2; j++)
            nn_set_gradient(sgd, x[j], FLOATS(nn, NN_SHAPE(1), cases[i][j]));
        assert_values(nn_clip_gradient_norm(sgd, 1), 1e-6, cases[i][2]);
        for (int j = 0; j < 2; j++)
            assert_values(nn_gradient(sgd, x[j]), 1e-6, cases[i][3 + j]);
    }
    nn_clip_gradient_values(sgd, 2);
    assert_values(nn_gradient(sgd, x[0]), 0, 2);
    assert_values(nn_gradient(sgd, x[1]), 0, 1);
}

static void a_non_finite_step_can_be_skipped_on_the_device(void **state)
{
    nn_context *nn = *state;
    nn_layer *models[] = {small_network(nn), small_network(nn)};
    nn_optimizer *adams[] = {nn_adam(models[0], 0.1, NULL), nn_adam(models[1], 0.1, NULL)};
    nn_set_skip_non_finite(adams[0], true);
    train_small(adams[0], models[0], 1);
    int64_t downloads = counters_of(nn).downloads;
    nn_accumulate(adams[0], small_loss(models[0]));
    nn_set_gradient(adams[0], nn_layer_variable(models[0], "2.bias"),
                    FLOATS(nn, NN_SHAPE(2), 1, NAN));
    nn_apply_gradients(adams[0]);
    assert_int_equal(counters_of(nn).downloads, downloads);
    train_small(adams[0], models[0], 1);
    train_small(adams[1], models[1], 2);
    assert_same_weights(models[0], models[1], 1e-6);
    assert_same_state(nn_optimizer_state(adams[0]), nn_optimizer_state(adams[1]), 1e-6);
}

static void loss_scaling_saves_small_gradients_and_backs_off(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(FLOATS(nn, NN_SHAPE(1), 0));
    nn_optimizer *sgd = optimizer_of(x, NN_SGD, 0x1p30, NULL);
    nn_set_loss_scaling(sgd, 0x1p20, 2);
    nn_state *saved = nn_optimizer_state(sgd);
    nn_tensor scale = nn_state_variable(saved, nn_state_find(saved, "loss_scaling.scale"));
    // The gradient passes through f16, in which 2^-30 is zero and 2^20 is infinite.
    const double steps[][3] = {
        {0x1p-30, -1, 0x1p20}, {1, -1, 0x1p19}, {0x1p-30, -2, 0x1p19}, {0x1p-30, -3, 0x1p20}};
    for (int i = 0; i < 4; i++) {
        nn_tensor narrowed = nn_cast(nn_cast(x, NN_F16), NN_F32);
        nn_minimize(sgd, nn_mul_scalar(narrowed, steps[i][0]));
        assert_values(x, 0, steps[i][1]);
        assert_values(scale, 0, steps[i][2]);
    }
}

static void add_three(void *user, const nn_tensor *variables, nn_tensor *gradients, int32_t count)
{
    ++*(int *)user;
    for (int32_t i = 0; i < count; i++)
        gradients[i] =
            nn_add_scalar(gradients[i].context ? gradients[i] : nn_zeros_like(variables[i]), 3);
}

static void gradients_are_combined_once_before_they_are_clipped(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[] = {nn_variable(FLOATS(nn, NN_SHAPE(1), 0)),
                     nn_variable(FLOATS(nn, NN_SHAPE(1), 0))};
    nn_optimizer *sgd = nn_optimizer_create(nn, NN_SGD);
    nn_optimizer_add_variables(sgd, x, 2, 1, NULL);
    int calls = 0;
    nn_set_gradient_combiner(sgd, add_three, &calls);
    nn_accumulate(sgd, x[0]);
    assert_values(nn_clip_gradient_norm(sgd, 1), 1e-6, 5);
    nn_apply_gradients(sgd);
    nn_minimize(sgd, x[1]);
    assert_int_equal(calls, 2);
    assert_values(nn_concat(x, 2, 0), 1e-6, -3.8, -4.6);
}

// ---- Schedules and state ------------------------------------------------------------------------

static void check_schedule(nn_context *nn, nn_schedule_options options, const double *factors)
{
    nn_tensor x = nn_variable(FLOATS(nn, NN_SCALAR_SHAPE, 0));
    nn_optimizer *sgd = optimizer_of(x, NN_SGD, 2, NULL);
    options.size = sizeof options;
    nn_set_schedule(sgd, &options);
    double sum = 0;
    for (int step = 0; step < 7; step++) {
        assert_close(nn_learning_rate(sgd, 0), 2 * factors[step], 1e-6);
        nn_minimize(sgd, x);
        sum += 2 * factors[step];
    }
    assert_values(x, 1e-6, -sum);
}

static void schedules_warm_up_and_decay(void **state)
{
    check_schedule(*state, (nn_schedule_options){.decay = NN_DECAY_STEP, .steps = 3, .factor = 0.1},
                   (const double[]){1, 1, 1, 0.1, 0.1, 0.1, 0.01});
    check_schedule(*state,
                   (nn_schedule_options){.decay = NN_DECAY_COSINE, .warmup_steps = 2, .steps = 3},
                   (const double[]){0.5, 1, 1, 0.75, 0.25, 0, 0});
    check_schedule(*state,
                   (nn_schedule_options){.decay = NN_DECAY_LINEAR, .steps = 4, .factor = 0.2},
                   (const double[]){1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2});
}

static nn_tensor loss_of_model(void *model)
{
    return small_loss(model);
}

static nn_optimizer *scheduled(nn_layer *model, nn_rule rule)
{
    nn_optimizer_options options;
    nn_lbfgs_options_init(&options, sizeof options);
    options.iterations = options.history = 3;
    nn_optimizer *optimizer = nn_optimizer_create(nn_layer_context(model), rule);
    nn_optimizer_add_layer(optimizer, model, NULL, 0.1, &options);
    nn_set_schedule(optimizer, &(nn_schedule_options){sizeof(nn_schedule_options),
                                                      .decay = NN_DECAY_COSINE, .steps = 9});
    return optimizer;
}

static void a_copied_state_continues_with_the_same_bits(void **state)
{
    const nn_rule rules[] = {NN_ADAMW, NN_RMSPROP, NN_LBFGS};
    for (int i = 0; i < 3; i++) {
        nn_layer *models[] = {small_network(*state), small_network(*state)};
        nn_optimizer *first = scheduled(models[0], rules[i]);
        nn_optimizer *second = scheduled(models[1], rules[i]);
        for (int step = 0; step < 2; step++)
            nn_minimize_function(first, loss_of_model, models[0]);
        nn_state *from = nn_optimizer_state(first);
        nn_state *to = nn_optimizer_state(second);
        assert_int_equal(nn_state_count(to), nn_state_count(from));
        for (int32_t j = 0; j < nn_state_count(to); j++)
            nn_assign(nn_state_variable(to, j), nn_state_variable(from, j));
        nn_copy_weights(models[1], models[0]);
        nn_synchronize(*state);
        for (int step = 0; step < 2; step++) {
            nn_minimize_function(first, loss_of_model, models[0]);
            nn_minimize_function(second, loss_of_model, models[1]);
        }
        assert_same_weights(models[1], models[0], 0);
        assert_same_state(to, from, 0);
    }
}

// ---- L-BFGS -------------------------------------------------------------------------------------

static nn_tensor rosenbrock(void *user)
{
    nn_tensor x = nn_select(*(nn_tensor *)user, 0, 0);
    nn_tensor y = nn_select(*(nn_tensor *)user, 0, 1);
    return nn_add(nn_square(nn_sub_scalar(x, 1)),
                  nn_mul_scalar(nn_square(nn_sub(y, nn_square(x))), 100));
}

static void lbfgs_solves_rosenbrock_with_a_short_history(void **state)
{
    nn_context *nn = *state;
    nn_optimizer_options options;
    nn_lbfgs_options_init(&options, sizeof options);
    options.history = 4;
    options.iterations = 60;
    nn_tensor point = nn_variable(FLOATS(nn, NN_SHAPE(2), -1.2F, 1));
    nn_optimizer *lbfgs = optimizer_of(point, NN_LBFGS, 1, &options);
    assert_close(nn_minimize_function(lbfgs, rosenbrock, &point), 24.2, 1e-6);
    assert_values(point, 1e-3, 1, 1);
}

static nn_tensor barrier(void *user)
{
    nn_tensor x = *(nn_tensor *)user;
    return nn_sub(nn_mul_scalar(x, 10), nn_log(x));
}

static void the_line_search_backs_away_from_nan(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(FLOATS(nn, NN_SHAPE(1), 0.5F));
    nn_minimize_function(optimizer_of(x, NN_LBFGS, 1, NULL), barrier, &x);
    assert_values(x, 1e-3, 0.1);
}

static nn_tensor matrix_barrier(void *user)
{
    nn_tensor x = *(nn_tensor *)user;
    nn_tensor root = nn_cholesky(nn_reshape(x, NN_SHAPE(1, 1)), false);
    return nn_sub(nn_mul_scalar(x, 10), nn_log(nn_square(nn_reshape(root, NN_SHAPE(1)))));
}

static void the_line_search_backs_away_from_a_bad_matrix(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_variable(FLOATS(nn, NN_SHAPE(1), 0.5F));
    nn_minimize_function(optimizer_of(x, NN_LBFGS, 1, NULL), matrix_barrier, &x);
    assert_values(x, 1e-3, 0.1);
}

typedef struct fragile_loss {
    nn_tensor point;
    nn_tensor calls; // a variable
    nn_compiled *count_call;
    int32_t calls_left;
    bool interrupts;
} fragile_loss;

static void count_call(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)inputs, (void)outputs;
    const fragile_loss *self = user;
    nn_assign(self->calls, nn_add_scalar(self->calls, 1));
}

static nn_tensor fragile_rosenbrock(void *user)
{
    fragile_loss *self = user;
    nn_call(self->count_call, NULL, NULL);
    if (--self->calls_left == 0 && self->interrupts)
        nn_interrupt(self->point.context);
    else if (self->calls_left == 0)
        nn_fail(self->point.context, NN_ERROR_FILE, "no data");
    return rosenbrock(&self->point);
}

static void a_failed_lbfgs_step_changes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_optimizer_options options;
    nn_lbfgs_options_init(&options, sizeof options);
    options.history = 2;
    options.iterations = 5;
    float ends[3][3];
    for (int32_t way = 0; way < 3; way++) { // no failure, errors, interrupts
        fragile_loss loss = {.point = nn_variable(FLOATS(nn, NN_SHAPE(2), -1.2F, 1)),
                             .calls = nn_variable(FLOATS(nn, NN_SHAPE(1), 0)),
                             .interrupts = way == 2};
        loss.count_call = nn_compile(nn, count_call, &loss, 0, 0);
        nn_optimizer *lbfgs = optimizer_of(loss.point, NN_LBFGS, 1, &options);
        for (int32_t step = 0; step < 2; step++) {
            for (int32_t failing = 1; way > 0 && failing <= 4; failing++) {
                loss.calls_left = failing;
                assert_true(isnan(nn_minimize_function(lbfgs, fragile_rosenbrock, &loss)));
                assert_int_equal(nn_error_code(nn),
                                 way == 1 ? NN_ERROR_FILE : NN_ERROR_INTERRUPTED);
                nn_clear_error(nn);
            }
            nn_minimize_function(lbfgs, fragile_rosenbrock, &loss);
        }
        nn_tensor end = nn_concat((nn_tensor[]){loss.point, loss.calls}, 2, 0);
        assert_int_equal(nn_to_f32(end, ends[way], 3), NN_OK);
        assert_memory_equal(ends[way], ends[0], sizeof *ends);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(sgd_follows_its_formula),
        CONTEXT_TEST(adam_and_adamw_follow_their_formulas),
        CONTEXT_TEST(adagrad_and_rmsprop_follow_their_formulas),
        CONTEXT_TEST(adamw_adds_epsilon_after_the_bias_correction),
        CONTEXT_TEST(narrow_parameters_have_f32_moments),
        CONTEXT_TEST(bad_options_and_losses_are_refused),
        CONTEXT_TEST(groups_have_their_own_rates_and_unused_variables_are_skipped),
        CONTEXT_TEST(gradients_add_up_across_scopes_until_they_are_applied),
        CONTEXT_TEST(clipping_by_norm_is_joint_and_does_not_overflow),
        CONTEXT_TEST(a_non_finite_step_can_be_skipped_on_the_device),
        CONTEXT_TEST(loss_scaling_saves_small_gradients_and_backs_off),
        CONTEXT_TEST(gradients_are_combined_once_before_they_are_clipped),
        CONTEXT_TEST(schedules_warm_up_and_decay),
        CONTEXT_TEST(a_copied_state_continues_with_the_same_bits),
        CONTEXT_TEST(lbfgs_solves_rosenbrock_with_a_short_history),
        CONTEXT_TEST(the_line_search_backs_away_from_nan),
        CONTEXT_TEST(the_line_search_backs_away_from_a_bad_matrix),
        CONTEXT_TEST(a_failed_lbfgs_step_changes_nothing),
    };
    return RUN_TESTS(tests);
}
