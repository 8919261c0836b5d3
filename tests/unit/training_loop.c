// Whole training loops: what they plan, allocate and transfer, and what survives an error.
#include "layer_helpers.h"

enum { BATCH = 128, PIXELS = 784, CLASSES = 10 };

static nn_layer *classifier(nn_context *nn, int64_t pixels, int64_t width)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, pixels, width, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, width, CLASSES, NULL));
    return model;
}

// The loop of the manual, on a batch whose brightest of the first pixels is its label.
static double train_classifier(nn_optimizer *adam, nn_layer *model, int batch, int steps)
{
    static float pixels[BATCH * PIXELS];
    static int32_t labels[BATCH];
    nn_context *nn = nn_layer_context(model);
    int64_t width = nn_size(nn_layer_variable(model, "0.weight"), 1);
    memset(pixels, 0, sizeof pixels);
    for (int i = 0; i < batch; i++) {
        labels[i] = i % CLASSES;
        pixels[i * width + labels[i]] = 10;
    }
    double last = NAN;
    for (int step = 0; step < steps; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor x = nn_from_f32(nn, pixels, NN_SHAPE(batch, width));
        nn_tensor y = nn_from_i32(nn, labels, NN_SHAPE(batch));
        nn_tensor loss = nn_cross_entropy(nn_forward(model, x), y, NULL);
        nn_minimize(adam, loss);
        last = nn_item(loss);
        nn_scope_end(scope);
    }
    return last;
}

static void the_plain_loop_plans_once_and_runs_one_plan_a_step(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = classifier(nn, PIXELS, 128);
    nn_optimizer *adam = nn_adamw(model, 1e-3, NULL);
    double first_loss = train_classifier(adam, model, BATCH, 1);
    nn_counters first = counters_of(nn);
    assert_true(train_classifier(adam, model, BATCH, 40) < first_loss / 2);
    nn_counters last = counters_of(nn);
    assert_int_equal(last.plans, first.plans);
    assert_int_equal(last.runs - first.runs, 40);
    assert_int_equal(last.uploads - first.uploads, 2 * 40);
    assert_int_equal(last.downloads - first.downloads, 40);
}

static void assert_no_growth(nn_counters early, nn_counters late)
{
    assert_int_equal(late.plans, early.plans);
    assert_int_equal(late.nodes, early.nodes);
    assert_int_equal(late.device_allocations, early.device_allocations);
    assert_int_equal(late.peak_device_bytes, early.peak_device_bytes);
}

static void *count_blocks(void *user, void *block, size_t bytes)
{
    *(int64_t *)user += (bytes > 0) - (block != NULL);
    if (bytes > 0)
        return realloc(block, bytes);
    free(block);
    return NULL;
}

static nn_context *counting_context(int64_t *blocks)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.reallocate = count_blocks;
    options.reallocate_user = blocks;
    return nn_context_create(&options);
}

static void memory_stays_flat_over_100000_steps(void **state)
{
    (void)state;
    int64_t blocks = 0;
    nn_context *nn = counting_context(&blocks);
    nn_layer *model = classifier(nn, CLASSES, 8);
    nn_optimizer *adam = nn_adamw(model, 1e-3, NULL);
    train_classifier(adam, model, 4, 100);
    nn_counters early = counters_of(nn);
    int64_t early_blocks = blocks;
    assert_true(train_classifier(adam, model, 4, 100000) < 1e-3);
    assert_no_growth(early, counters_of(nn));
    assert_int_equal(blocks, early_blocks);
    nn_context_destroy(nn);
    assert_int_equal(blocks, 0);
}

static void memory_stays_flat_over_a_million_forward_passes(void **state)
{
    nn_context *nn = *state;
    nn_layer *relu = nn_activation(nn, nn_relu);
    nn_tensor x = FLOATS(nn, NN_SHAPE(1), 2);
    nn_counters early = {0};
    for (int pass = 0; pass < 1000000; pass++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor y = nn_forward(relu, nn_forward(relu, x));
        if (pass % 100 == 0)
            assert_true(nn_item(y) == 2);
        nn_scope_end(scope);
        if (pass == 1000)
            early = counters_of(nn);
    }
    assert_no_growth(early, counters_of(nn));
}

typedef struct job {
    nn_layer *model;
    nn_optimizer *optimizer;
} job;

static void accumulate(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const job *self = user;
    outputs[0] = nn_mse_loss(nn_forward(self->model, inputs[0]), inputs[1], NULL);
    nn_accumulate(self->optimizer, outputs[0]);
}

static void finish_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const job *self = user;
    accumulate(user, inputs, outputs);
    nn_clip_gradient_norm(self->optimizer, 0.5);
    nn_apply_gradients(self->optimizer);
}

static job noisy_job(nn_context *nn)
{
    nn_layer *model = small_network(nn);
    nn_append(model, nn_dropout_layer(nn, 0.2));
    nn_append(model, nn_batch_norm_layer(nn, 2, NULL));
    job made = {.model = model, .optimizer = nn_adamw(model, 0.05, NULL)};
    nn_set_schedule(made.optimizer,
                    &(nn_schedule_options){sizeof(nn_schedule_options), .warmup_steps = 4});
    return made;
}

static void compiled_halves_of_a_step_match_the_plain_loop(void **state)
{
    nn_context *nn = *state;
    job jobs[] = {noisy_job(nn), noisy_job(nn)};
    const nn_function functions[] = {accumulate, finish_step};
    nn_compiled *compiled[] = {nn_compile(nn, accumulate, &jobs[1], 2, 1),
                               nn_compile(nn, finish_step, &jobs[1], 2, 1)};
    for (int way = 0; way < 2; way++) {
        nn_seed(nn, 5);
        for (int step = 0; step < 15; step++) {
            nn_scope scope = nn_scope_begin(nn);
            nn_tensor batch[] = {wave(nn, step, NN_SHAPE(5, 3)), wave(nn, -step, NN_SHAPE(5, 2))};
            nn_tensor loss;
            if (step == 7)
                nn_set_learning_rate(jobs[way].optimizer, -1, 0.01);
            if (way == 0)
                functions[step % 3 == 2](&jobs[0], batch, &loss);
            else
                nn_call(compiled[step % 3 == 2], batch, &loss);
            nn_scope_end(scope);
        }
    }
    assert_same_weights(jobs[1].model, jobs[0].model, 1e-5);
    assert_values(nn_layer_variable(jobs[1].model, "4.num_batches_tracked"), 0, 15);
    // Accumulating onto nothing, accumulating onto a gradient, and finishing.
    assert_int_equal(counters_of(nn).traces, 3);
}

static void a_replayed_training_step_allocates_nothing(void **state)
{
    nn_context *nn = *state;
    job work = noisy_job(nn);
    nn_compiled *step = nn_compile(nn, finish_step, &work, 2, 1);
    nn_tensor batch[] = {wave(nn, 1, NN_SHAPE(5, 3)), wave(nn, 2, NN_SHAPE(5, 2))};
    nn_counters early = {0};
    for (int i = 0; i < 50; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor loss;
        nn_call(step, batch, &loss);
        assert_true(isfinite(nn_item(loss)));
        nn_scope_end(scope);
        if (i == 2)
            early = counters_of(nn);
    }
    assert_no_growth(early, counters_of(nn));
    assert_int_equal(counters_of(nn).host_allocations, early.host_allocations);
}

static void a_bad_label_changes_no_weight_and_no_moment(void **state)
{
    nn_context *nn = *state;
    nn_layer *models[] = {small_network(nn), small_network(nn)};
    nn_optimizer *adams[] = {nn_adam(models[0], 0.1, NULL), nn_adam(models[1], 0.1, NULL)};
    train_small(adams[0], models[0], 1);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor logits = nn_forward(models[0], wave(nn, 0, NN_SHAPE(2, 3)));
    nn_tensor loss = nn_cross_entropy(logits, INTEGERS(nn, NN_SHAPE(2), 1, 7), NULL);
    nn_minimize(adams[0], loss);
    assert_true(isnan(nn_item(loss)));
    nn_scope_end(scope);
    assert_error(nn, NN_ERROR_INDEX, "cross_entropy", "7");
    train_small(adams[0], models[0], 1);
    train_small(adams[1], models[1], 2);
    assert_same_weights(models[0], models[1], 1e-6);
    assert_same_state(nn_optimizer_state(adams[0]), nn_optimizer_state(adams[1]), 1e-6);
}

// ---- Running out of memory ----------------------------------------------------------------------

typedef struct ration {
    int64_t blocks; // alive
    int64_t left;   // allocations before one fails
} ration;

static void *fail_once(void *user, void *block, size_t bytes)
{
    ration *self = user;
    return bytes > 0 && self->left-- == 0 ? NULL : count_blocks(&self->blocks, block, bytes);
}

static nn_tensor sequence_loss(void *model)
{
    return total(nn_sin(nn_forward(model, wave(nn_layer_context(model), 0, NN_SHAPE(1, 2, 2)))));
}

static void use_everything(nn_context *nn)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_gru_layer(nn, 2, 2, NULL));
    nn_append(model, nn_attention_layer(nn, 2, 1, NULL));
    nn_append(model, nn_batch_norm_layer(nn, 2, NULL));
    nn_lora_attach(model, "0", 1, 1);
    nn_minimize_function(nn_adam(model, 0.1, NULL), sequence_loss, model);
    nn_lora_merge(model);
    nn_layer *copy = nn_layer_clone(model);
    nn_blend_weights(copy, model, 0.5);
    nn_layer_summary(copy);
    nn_set_cache(copy, 1, 2);
    nn_batches_create(nn, 4, 2, NULL);
    nn_optimizer_options options;
    nn_lbfgs_options_init(&options, sizeof options);
    options.iterations = options.history = 2;
    nn_layer *line = nn_linear(nn, 2, 1, NULL);
    nn_optimizer *lbfgs = nn_lbfgs(line, 1, &options);
    nn_minimize_function(lbfgs, sequence_loss, line);
    nn_optimizer_state(lbfgs);
}

// FAILURE_STRIDE=1 tries every allocation, which takes minutes.
static void a_failed_allocation_is_an_error_and_leaks_nothing(void **state)
{
    (void)state;
    const char *stride = getenv("FAILURE_STRIDE");
    for (int64_t allowed = 0;; allowed += stride ? strtoll(stride, NULL, 10) : 37) {
        ration memory = {.left = allowed};
        nn_context_options options;
        nn_context_options_init(&options, sizeof options);
        options.threads = 1;
        options.reallocate = fail_once;
        options.reallocate_user = &memory;
        nn_context *nn = nn_context_create(&options);
        use_everything(nn);
        bool ran_out = memory.left < 0;
        assert_int_equal(nn_error_code(nn), ran_out ? NN_ERROR_MEMORY : NN_OK);
        nn_context_destroy(nn);
        assert_int_equal(memory.blocks, 0);
        if (!ran_out)
            return;
    }
}

static void a_new_learning_rate_needs_no_new_plan(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_network(nn);
    nn_optimizer *adam = nn_adam(model, 0.1, NULL);
    train_small(adam, model, 1);
    int64_t plans = counters_of(nn).plans;
    nn_set_learning_rate(adam, -1, 0.25);
    train_small(adam, model, 1);
    assert_int_equal(counters_of(nn).plans, plans);
    assert_close(nn_learning_rate(adam, 0), 0.25, 0);
}

static void unread_statistics_do_not_pile_up_inside_an_outer_scope(void **state)
{
    nn_context *nn = *state;
    enum { PASSES = 3000 };
    nn_layer *norm = nn_batch_norm_layer(nn, 3, NULL);
    nn_scope outer = nn_scope_begin(nn);
    int64_t most[2] = {0};
    for (int pass = 0; pass < PASSES; pass++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_forward(norm, wave(nn, 1, NN_SHAPE(2, 3)));
        nn_scope_end(scope);
        int64_t *half = &most[pass >= PASSES / 2];
        *half = counters_of(nn).nodes > *half ? counters_of(nn).nodes : *half;
    }
    nn_scope_end(outer);
    assert_true(most[1] <= most[0]);
    assert_values(nn_layer_variable(norm, "num_batches_tracked"), 0, PASSES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_plain_loop_plans_once_and_runs_one_plan_a_step),
        CONTEXT_TEST(memory_stays_flat_over_100000_steps),
        CONTEXT_TEST(memory_stays_flat_over_a_million_forward_passes),
        CONTEXT_TEST(unread_statistics_do_not_pile_up_inside_an_outer_scope),
        CONTEXT_TEST(a_new_learning_rate_needs_no_new_plan),
        CONTEXT_TEST(compiled_halves_of_a_step_match_the_plain_loop),
        CONTEXT_TEST(a_replayed_training_step_allocates_nothing),
        CONTEXT_TEST(a_bad_label_changes_no_weight_and_no_moment),
        CONTEXT_TEST(a_failed_allocation_is_an_error_and_leaks_nothing),
    };
    return RUN_TESTS(tests);
}
