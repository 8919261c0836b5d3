// Steps whose sizes never repeat: their results, and the memory that their plans hold.
#include "support/counters.h"

// ---- Results ------------------------------------------------------------------------------------

enum { WEIGHTS = 8 };

typedef struct fit {
    nn_tensor weights[WEIGHTS];
    nn_optimizer *optimizer;
} fit;

static fit begin_fit(nn_context *nn)
{
    fit made = {.optimizer = nn_optimizer_create(nn, NN_SGD)};
    for (int i = 0; i < WEIGHTS; i++)
        made.weights[i] = nn_variable(nn_full(nn, NN_F64, NN_SHAPE(1), i));
    nn_optimizer_options options;
    nn_sgd_options_init(&options, sizeof options);
    options.momentum = 0.5;
    nn_optimizer_add_variables(made.optimizer, made.weights, WEIGHTS, 0.1, &options);
    return made;
}

// Each weight is drawn to the mean of the first `count` whole numbers, the last of which is `last`.
static double take_step(const fit *self, int32_t count, int32_t last)
{
    nn_context *nn = nn_optimizer_context(self->optimizer);
    int32_t numbers[64];
    for (int32_t i = 0; i < 64; i++)
        numbers[i] = i;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor all = nn_from_i32(nn, numbers, NN_SHAPE(64));
    numbers[count - 1] = last;
    nn_tensor points = nn_cast(nn_take(all, 0, nn_from_i32(nn, numbers, NN_SHAPE(count))), NN_F64);
    nn_tensor loss = nn_zeros(nn, NN_F64, NN_SCALAR_SHAPE);
    for (int i = 0; i < WEIGHTS; i++)
        loss =
            nn_add(loss, nn_mean(nn_square(nn_sub(points, self->weights[i])), NN_ALL_AXES, false));
    nn_minimize(self->optimizer, loss);
    double value = nn_item(loss);
    nn_scope_end(scope);
    return value;
}

static void the_updates_become_a_leg_that_is_planned_once(void **state)
{
    nn_context *nn = *state;
    fit self = begin_fit(nn);
    double weights[WEIGHTS] = {0, 1, 2, 3, 4, 5, 6, 7};
    double speeds[WEIGHTS] = {0};
    nn_counters before = {0};
    for (int32_t count = 2; count < 30; count++) {
        before = counters_of(nn);
        double loss = 0;
        for (int i = 0; i < WEIGHTS; i++) {
            double distance = weights[i] - (count - 1) / 2.0;
            loss += distance * distance + (count * count - 1) / 12.0;
            speeds[i] = 0.5 * speeds[i] + 2 * distance;
            weights[i] -= 0.1 * speeds[i];
        }
        assert_close(take_step(&self, count, count - 1), loss, 1e-12);
    }
    assert_int_equal(counters_of(nn).runs - before.runs, 2);
    assert_int_equal(counters_of(nn).plans - before.plans, 1);
    take_step(&self, 40, 64);
    assert_error(nn, NN_ERROR_INDEX, "index 64 is out of range");
    for (int i = 0; i < WEIGHTS; i++)
        assert_values(self.weights[i], 1e-12, weights[i]);
}

static void a_size_keeps_its_plan_once_it_has_come_twice(void **state)
{
    nn_context *nn = *state;
    fit self = begin_fit(nn);
    int64_t plans[4] = {0}; // after each epoch
    for (int epoch = 1; epoch <= 3; epoch++) {
        for (int32_t count = 2; count < 32; count++)
            take_step(&self, count, 0);
        plans[epoch] = counters_of(nn).plans;
    }
    assert_in_range(plans[2] - plans[1], 20, 30);
    assert_in_range(plans[3] - plans[2], 0, 4); // the first few were not cut at first
}

static void a_last_smaller_batch_leaves_each_step_one_run(void **state)
{
    nn_context *nn = *state;
    fit self = begin_fit(nn);
    take_step(&self, 8, 7);
    int64_t before = counters_of(nn).runs;
    for (int i = 0; i < 20; i++)
        take_step(&self, i % 4 == 3 ? 5 : 8, 0);
    assert_int_equal(counters_of(nn).runs - before, 20);
}

// ---- Memory -------------------------------------------------------------------------------------

enum { HEADER = 16, DEPTH = 1000, SIZES = 150 };

static void *counted_realloc(void *user, void *block, size_t bytes)
{
    size_t *start = block ? (size_t *)((char *)block - HEADER) : NULL;
    *(size_t *)user += bytes - (start ? *start : 0);
    if (bytes == 0) {
        free(start);
        return NULL;
    }
    start = realloc(start, bytes + HEADER);
    assert_non_null(start);
    *start = bytes;
    return (char *)start + HEADER;
}

static void deep_function(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = inputs[0];
    for (int i = 0; i < DEPTH; i++)
        outputs[0] = nn_matmul(outputs[0], *(nn_tensor *)user);
}

// Kept whole, these plans would take over 100 MB of the core's memory alone.
static void check_memory_is_bounded(bool compiles)
{
    size_t held = 0;
    nn_context_options options = default_options();
    options.reallocate = counted_realloc;
    options.reallocate_user = &held;
    nn_context *nn = nn_context_create(&options);
    nn_tensor swap = nn_from_f32(nn, (float[]){0, 1, 1, 0}, NN_SHAPE(2, 2));
    nn_compiled *step = nn_compile(nn, deep_function, &swap, 1, 1);
    int64_t plans = 0;
    for (int i = 0; i < SIZES + 8; i++) {
        int64_t rows = 2 + (i < SIZES ? i : i - 8); // the last few come again
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor x = nn_keep(nn_ones(nn, NN_F32, NN_SHAPE(rows, 2)));
        nn_tensor y;
        nn_synchronize(nn);
        if (compiles)
            nn_call(step, &x, &y);
        else
            deep_function(&swap, &x, &y);
        assert_close(nn_item(nn_sum(y, NN_ALL_AXES, false)), 2.0 * (double)rows, 0);
        nn_release(x);
        nn_scope_end(scope);
        plans = i < SIZES ? counters_of(nn).plans : plans;
        assert_in_range(held, 1, 48 << 20);
    }
    assert_int_equal(counters_of(nn).plans, plans);
    assert_ok(nn);
    nn_context_destroy(nn);
    assert_int_equal(held, 0);
}

static void the_cache_of_plans_is_bounded_in_bytes(void **state)
{
    (void)state;
    check_memory_is_bounded(false);
}

static void the_traces_of_a_step_are_bounded_in_bytes(void **state)
{
    (void)state;
    check_memory_is_bounded(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_updates_become_a_leg_that_is_planned_once),
        CONTEXT_TEST(a_size_keeps_its_plan_once_it_has_come_twice),
        CONTEXT_TEST(a_last_smaller_batch_leaves_each_step_one_run),
        cmocka_unit_test(the_cache_of_plans_is_bounded_in_bytes),
        cmocka_unit_test(the_traces_of_a_step_are_bounded_in_bytes),
    };
    return RUN_TESTS(tests);
}
