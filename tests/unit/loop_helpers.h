// Compares nn_loop with a plain C loop that calls the same body once for each trip.
#ifndef UNIT_LOOP_HELPERS_H
#define UNIT_LOOP_HELPERS_H

#include "support/counters.h"

enum { MOST_TENSORS = 8, ALL_STEPS = -1 };

typedef struct problem {
    nn_context *nn;
    nn_function body; // gets the problem
    nn_loop_description about;
    int64_t count; // or ALL_STEPS
    nn_tensor inputs[MOST_TENSORS];
    nn_tensor weights[MOST_TENSORS]; // that the body captures
    int32_t weight_count;
} problem;

// Numbers in [-1, 1], which differ from call to call and use no draw.
static inline nn_tensor waves(nn_context *nn, nn_dtype dtype, nn_shape shape)
{
    double phase = (double)counters_of(nn).uploads;
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= shape.sizes[axis];
    float *data = calloc((size_t)count + 1, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)sin(phase += 1.7 + 0.01 * (double)(i % 7));
    nn_tensor x = nn_cast(nn_from_f32(nn, data, shape), dtype);
    free(data);
    return x;
}

// Rows that no trip wrote are zero.
static inline nn_tensor stacked(nn_tensor *rows, int64_t steps, nn_tensor like)
{
    for (int64_t i = 0; i < steps; i++)
        rows[i] = nn_is_valid(rows[i]) ? rows[i] : nn_zeros_like(like);
    return nn_stack(rows, (int32_t)steps, 0);
}

// Makes at least one trip.
static inline void run_plain_loop(problem *self, nn_tensor *results)
{
    const nn_loop_description *about = &self->about;
    int32_t states = about->state_count;
    int32_t end = states + about->output_count;
    int64_t count = self->count == ALL_STEPS ? about->steps : self->count;
    nn_tensor *rows = calloc((size_t)about->steps * MOST_TENSORS, sizeof *rows);
    nn_tensor inputs[MOST_TENSORS];
    memcpy(results, self->inputs, (size_t)states * sizeof *results);
    int64_t made = 0;
    for (bool stops = false; made < count && !stops; made++) {
        int64_t row = about->reverse ? count - 1 - made : made;
        for (int32_t i = 0; i < states + about->input_count; i++)
            inputs[i] = i < states ? results[i] : nn_select(self->inputs[i], 0, row);
        self->body(self, inputs, results);
        for (int32_t i = states; i < end; i++)
            rows[i * about->steps + row] = results[i];
        stops = about->stops && nn_item(results[end]) != 0;
    }
    for (int32_t i = states; i < end; i++)
        results[i] = stacked(rows + i * about->steps, about->steps, results[i]);
    results[end] = nn_cast(nn_integer(self->nn, made), NN_I32);
    free(rows);
}

// The count is computed on the device.
static inline void run_traced_loop(problem *self, nn_tensor *results)
{
    nn_tensor count = self->count == ALL_STEPS
                          ? NN_NO_TENSOR
                          : nn_sum(INDICES(self->nn, (int32_t)self->count - 1, 1), NN_ALL_AXES, 0);
    self->about.size = sizeof self->about;
    nn_loop(self->nn, self->body, self, &self->about, count, self->inputs, results);
}

// A number in which every element of the floats matters, and not in proportion.
static inline nn_tensor summary(const nn_tensor *tensors, int32_t count)
{
    nn_tensor total = nn_scalar(tensors->context, 0);
    for (int32_t i = 0; i < count; i++)
        if (nn_dtype_is_float(nn_dtype_of(tensors[i])))
            total = nn_add(total, nn_sum(nn_sin(nn_add_scalar(tensors[i], i + 1)), NN_ALL_AXES, 0));
    return total;
}

// The results, and then `orders` times the gradients of a summary of what came before. Returns how
// many tensors that makes.
static inline int32_t differentiated(problem *self, nn_tensor *tensors, int32_t orders)
{
    nn_tensor xs[2 * MOST_TENSORS];
    int32_t x_count = 0;
    for (int32_t i = 0; i < self->about.state_count + self->about.input_count; i++)
        if (nn_dtype_is_float(nn_dtype_of(self->inputs[i])))
            xs[x_count++] = self->inputs[i];
    for (int32_t i = 0; i < self->weight_count; i++)
        xs[x_count++] = self->weights[i];
    int32_t count = self->about.state_count + self->about.output_count + self->about.stops;
    for (int32_t first = 0; orders > 0; orders--) {
        nn_grads(summary(tensors + first, count - first), xs, x_count, tensors + count);
        first = count;
        count += x_count;
    }
    return count;
}

static inline void check_against_plain_loop(place where, problem *self, int32_t orders,
                                            double tolerance)
{
    nn_tensor got[8 * MOST_TENSORS];
    nn_tensor want[8 * MOST_TENSORS];
    nn_scope scope = nn_scope_begin(self->nn);
    nn_seed(self->nn, 5);
    run_traced_loop(self, got);
    int32_t count = differentiated(self, got, orders);
    nn_evaluate(self->nn, got, count);
    nn_seed(self->nn, 5);
    run_plain_loop(self, want);
    differentiated(self, want, orders);
    nn_evaluate(self->nn, want, count);
    check_ok(where, self->nn);
    for (int32_t i = 0; i < count; i++)
        check_tensors(where, got[i], want[i], tolerance);
    nn_scope_end(scope);
}

#define assert_like_plain_loop(self, orders, tolerance)                                            \
    check_against_plain_loop(HERE, self, orders, tolerance)

// A recurrent cell, with an output that is no state. Its weights are w [3, 3] and b [3].
static inline void cell_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const problem *self = user;
    nn_tensor sum = nn_add(nn_affine(inputs[0], self->weights[0], self->weights[1]), inputs[1]);
    outputs[0] = nn_tanh(nn_mul_scalar(sum, 0.7));
    outputs[1] = nn_mul(outputs[0], inputs[0]);
}

static inline problem cell_problem(nn_context *nn, nn_dtype dtype, int64_t steps, int64_t batch)
{
    return (problem){
        nn,
        cell_body,
        {.steps = steps, .state_count = 1, .input_count = 1, .output_count = 1},
        ALL_STEPS,
        {waves(nn, dtype, NN_SHAPE(batch, 3)), waves(nn, dtype, NN_SHAPE(steps, batch, 3))},
        {waves(nn, dtype, NN_SHAPE(3, 3)), nn_variable(waves(nn, dtype, NN_SHAPE(3)))},
        2};
}

#endif
