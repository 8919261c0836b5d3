// Updates of a few rows of a large table: their values, and that they touch no other row.
#include "support/support.h"

enum { ROWS = 4096, WIDTH = 16, BATCH = 5, STEPS = 3 };

static const int32_t batches[STEPS][BATCH] = {
    {7, 4095, 7, 0, 7}, {9, 0, 9, 300, 1}, {7, 1, 2, 3, 2}};

typedef struct lookup {
    nn_tensor table;
    nn_optimizer *optimizer;
    double limit; // of the gradient's norm, or 0
} lookup;

static double first_value(int64_t row, int64_t column)
{
    return (double)((row * 3 + column) % 8 + 1) / 4;
}

static lookup set_up(nn_context *nn, nn_dtype dtype, nn_rule rule,
                     const nn_optimizer_options *options)
{
    static float values[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        values[i] = (float)first_value(i / WIDTH, i % WIDTH);
    lookup made = {nn_variable(nn_cast(nn_from_f32(nn, values, NN_SHAPE(ROWS, WIDTH)), dtype)),
                   nn_optimizer_create(nn, rule), 0};
    nn_optimizer_add_variables(made.optimizer, &made.table, 1, 0.125, options);
    return made;
}

static nn_optimizer_options sparse_options(void)
{
    nn_optimizer_options options;
    nn_adam_options_init(&options, sizeof options);
    options.sparse = true;
    return options;
}

static nn_tensor indices_of(nn_context *nn, const int32_t *rows, int64_t count)
{
    return nn_from_i32(nn, rows, NN_SHAPE(count));
}

// The gradient of a row is its value, times how often it is looked up.
static nn_tensor loss_of(nn_tensor table, nn_tensor indices)
{
    nn_tensor rows = nn_cast(nn_embedding(table, indices), NN_F32);
    return nn_mul_scalar(nn_sum(nn_square(rows), NN_ALL_AXES, false), 0.5);
}

static void plain_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    lookup *self = user;
    outputs[0] = loss_of(self->table, inputs[0]);
    nn_minimize(self->optimizer, outputs[0]);
}

// The same gradient from three lookups in two losses, and then clipped.
static void split_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    lookup *self = user;
    outputs[0] = nn_add(loss_of(self->table, nn_slice(inputs[0], 0, 0, 1, 1)),
                        loss_of(self->table, nn_slice(inputs[0], 0, 1, 3, 1)));
    nn_accumulate(self->optimizer, outputs[0]);
    nn_accumulate(self->optimizer, loss_of(self->table, nn_slice(inputs[0], 0, 3, BATCH, 1)));
    nn_clip_gradient_values(self->optimizer, 100);
    nn_clip_gradient_norm(self->optimizer, self->limit);
    nn_apply_gradients(self->optimizer);
}

// A run in between stores the whole gradient.
static void interrupted_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    lookup *self = user;
    outputs[0] = loss_of(self->table, inputs[0]);
    nn_accumulate(self->optimizer, outputs[0]);
    nn_item(outputs[0]);
    nn_apply_gradients(self->optimizer);
}

static void note_largest(void *user, const nn_kernel_time *time)
{
    if (strcmp(time->kernel, "gather") != 0 && strcmp(time->kernel, "scatter") != 0)
        *(double *)user = fmax(*(double *)user, time->bytes);
}

// Returns the most bytes that a map or reduction went over, after the first step.
static double train(lookup *self, nn_function step, bool compiles)
{
    nn_context *nn = self->table.context;
    nn_compiled *compiled = compiles ? nn_compile(nn, step, self, 1, 1) : NULL;
    double largest = 0;
    for (int i = 0; i < STEPS; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor indices = indices_of(nn, batches[i], BATCH);
        nn_tensor loss;
        if (compiled)
            nn_call(compiled, &indices, &loss);
        else
            step(self, &indices, &loss);
        nn_scope_end(scope);
        nn_profile(nn, i + 1 < STEPS ? note_largest : NULL, &largest);
    }
    return largest;
}

static double clipping_factor(double (*table)[WIDTH], const int *uses, double limit)
{
    double squares = 0;
    for (int row = 0; row < ROWS; row++)
        for (int k = 0; k < WIDTH; k++)
            squares += pow(uses[row] * table[row][k], 2);
    return limit > 0 ? fmin(1, limit / (sqrt(squares) + 1e-6)) : 1;
}

// SGD, or else Adam on the rows that are used, with one count of steps.
static const double *expected(bool is_adam, double limit)
{
    static double table[ROWS][WIDTH], mean[ROWS][WIDTH], square[ROWS][WIDTH];
    memset(mean, 0, sizeof mean);
    memset(square, 0, sizeof square);
    for (int i = 0; i < ROWS * WIDTH; i++)
        table[i / WIDTH][i % WIDTH] = first_value(i / WIDTH, i % WIDTH);
    for (int step = 1; step <= STEPS; step++) {
        int uses[ROWS] = {0};
        for (int i = 0; i < BATCH; i++)
            uses[batches[step - 1][i]]++;
        double factor = clipping_factor(table, uses, limit);
        for (int row = 0; row < ROWS; row++) {
            for (int k = 0; uses[row] && k < WIDTH; k++) {
                double g = factor * uses[row] * table[row][k];
                mean[row][k] += 0.1 * (g - mean[row][k]);
                square[row][k] += 0.001 * (g * g - square[row][k]);
                double deviation = sqrt(square[row][k] / (1 - pow(0.999, step))) + 1e-8;
                table[row][k] -=
                    0.125 * (is_adam ? mean[row][k] / (1 - pow(0.9, step)) / deviation : g);
            }
        }
    }
    return table[0];
}

static void check_training(lookup self, nn_function step, bool compiles, double tolerance)
{
    assert_true(train(&self, step, compiles) < ROWS);
    bool is_adam = nn_optimizer_rule(self.optimizer) == NN_ADAM;
    assert_array(self.table, tolerance, expected(is_adam, self.limit), ROWS * WIDTH);
}

static void sgd_touches_only_the_rows_that_were_looked_up(void **state)
{
    check_training(set_up(*state, NN_F32, NN_SGD, NULL), plain_step, false, 1e-6);
    check_training(set_up(*state, NN_F32, NN_SGD, NULL), plain_step, true, 1e-6);
}

static void sparse_adam_leaves_the_other_rows_and_their_moments(void **state)
{
    nn_optimizer_options options = sparse_options();
    check_training(set_up(*state, NN_F32, NN_ADAM, &options), plain_step, false, 1e-5);
    lookup stored = set_up(*state, NN_F32, NN_ADAM, &options);
    assert_true(train(&stored, interrupted_step, false) > ROWS);
    assert_array(stored.table, 1e-5, expected(true, 0), ROWS * WIDTH);
}

static void rows_stay_sparse_through_accumulating_scaling_and_clipping(void **state)
{
    lookup self = set_up(*state, NN_F32, NN_SGD, NULL);
    self.limit = 5;
    nn_set_loss_scaling(self.optimizer, 1024, 100);
    check_training(self, split_step, false, 1e-6);
}

static void a_bf16_table_has_a_sparse_master(void **state)
{
    if (nn_supports_dtype(*state, NN_BF16))
        check_training(set_up(*state, NN_BF16, NN_SGD, NULL), plain_step, false, 5e-3);
}

static void many_equal_indices_are_summed(void **state)
{
    nn_context *nn = *state;
    int32_t rows[200];
    for (int i = 0; i < 200; i++)
        rows[i] = i % 50 * 80;
    lookup self = set_up(nn, NN_F32, NN_SGD, NULL);
    nn_minimize(self.optimizer, loss_of(self.table, indices_of(nn, rows, 200)));
    static double want[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++) {
        int row = i / WIDTH;
        want[i] = first_value(row, i % WIDTH) * (row % 80 == 0 && row < 4000 ? 0.5 : 1);
    }
    assert_array(self.table, 0, want, ROWS * WIDTH);
}

static void tensors_from_before_the_step_keep_their_values(void **state)
{
    nn_context *nn = *state;
    lookup self = set_up(nn, NN_F32, NN_SGD, NULL);
    nn_tensor indices = indices_of(nn, (int32_t[]){1}, 1);
    nn_tensor rows = nn_embedding(self.table, indices);
    nn_tensor loss = nn_sum(nn_square(rows), NN_ALL_AXES, false);
    nn_minimize(self.optimizer, loss);
    assert_close(nn_item(nn_select(nn_select(rows, 0, 0), 0, 0)), 1, 0);
    assert_close(nn_item(nn_select(nn_select(nn_grad(loss, self.table), 0, 1), 0, 0)), 2, 0);
    nn_tensor view = nn_select(self.table, 0, 1); // no gather, so the table is copied
    nn_minimize(self.optimizer, loss_of(self.table, indices));
    assert_close(nn_item(nn_select(view, 0, 0)), 0.75, 0);
    assert_close(nn_item(nn_select(nn_select(self.table, 0, 1), 0, 0)), 0.75 * 0.875, 0);
}

static void a_bad_index_changes_no_row(void **state)
{
    nn_context *nn = *state;
    nn_optimizer_options options = sparse_options();
    lookup self = set_up(nn, NN_F32, NN_ADAM, &options);
    nn_tensor indices = indices_of(nn, (int32_t[]){7, 0, ROWS, 9, 7}, BATCH);
    nn_tensor loss;
    plain_step(&self, &indices, &loss);
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INDEX, "index 4096 is out of range");
    nn_item(loss);
    assert_error(nn, NN_ERROR_INDEX, "out of range");
    check_training(self, plain_step, false, 1e-5);
}

static void a_scatter_into_a_variable_takes_the_indices_from_before_the_run(void **state)
{
    nn_context *nn = *state;
    for (int adds = 0; adds <= 1; adds++) {
        nn_tensor counts = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(4)));
        nn_tensor cursor = nn_variable(nn_zeros(nn, NN_I32, NN_SHAPE(1)));
        for (int i = 0; i < 5; i++) {
            nn_scope scope = nn_scope_begin(nn);
            nn_tensor value = nn_full(nn, NN_F32, NN_SHAPE(1), 10 + i);
            nn_assign(counts, (adds ? nn_scatter_add : nn_scatter)(counts, 0, cursor, value));
            nn_assign(cursor, nn_add(cursor, nn_ones_like(cursor)));
            nn_scope_end(scope);
        }
        nn_synchronize(nn);
        assert_error(nn, NN_ERROR_INDEX, "index 4 is out of range");
        assert_values(counts, 0, 10 + adds, 11 + adds, 12 + adds, 13 + adds);
    }
}

static void lbfgs_refuses_to_be_sparse(void **state)
{
    nn_optimizer_options options = sparse_options();
    set_up(*state, NN_F32, NN_LBFGS, &options);
    assert_error(*state, NN_ERROR_ARGUMENT, "L-BFGS cannot be sparse");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(sgd_touches_only_the_rows_that_were_looked_up),
        CONTEXT_TEST(sparse_adam_leaves_the_other_rows_and_their_moments),
        CONTEXT_TEST(rows_stay_sparse_through_accumulating_scaling_and_clipping),
        CONTEXT_TEST(a_bf16_table_has_a_sparse_master),
        CONTEXT_TEST(many_equal_indices_are_summed),
        CONTEXT_TEST(tensors_from_before_the_step_keep_their_values),
        CONTEXT_TEST(a_bad_index_changes_no_row),
        CONTEXT_TEST(a_scatter_into_a_variable_takes_the_indices_from_before_the_run),
        CONTEXT_TEST(lbfgs_refuses_to_be_sparse),
    };
    return RUN_TESTS(tests);
}
