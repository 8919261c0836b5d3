// The product of complex tensors, which broadcast.
//
// The last axes make a run, along which each operand either is contiguous or stays one number. A
// scalar program would have to gather the real and the imaginary parts; here they are shuffles.
#include "transform.h"

enum { PIECE = 1024 }; // numbers of a run that a task takes at a time

typedef struct factor {
    axis_run starts; // of the runs
    int64_t step;    // in reals: 2 or 0
} factor;

typedef struct products {
    factor factors[2];
    int64_t runs, length;
} products;

INLINE numbers load_numbers(const real *from, int64_t step, int64_t count)
{
    if (step == 0)
        return splat_pair(from);
    if (count >= LANES)
        return load_pairs(from);
    real last[2 * LANES] = {0};
    memcpy(last, from, (size_t)count * 2 * sizeof *from);
    return load_pairs(last);
}

static void multiply_piece(real *to, const real *a, int64_t a_step, const real *b, int64_t b_step,
                           int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES) {
        numbers z = multiply(load_numbers(a + i * a_step, a_step, count - i),
                             load_numbers(b + i * b_step, b_step, count - i));
        store_some(to + 2 * i, 2 * (count - i), mix_lanes(z.re, z.im, 0));
        if (2 * (count - i) > LANES)
            store_some(to + 2 * i + LANES, 2 * (count - i) - LANES,
                       mix_lanes(z.re, z.im, LANES / 2));
    }
}

static void multiply_runs(const void *state, const task *task)
{
    const products *plan = state;
    int64_t pieces = divide_up(plan->length, PIECE);
    span share = part_of(plan->runs * pieces, task->index, task->count, 1);
    for (int64_t item = share.first; item < share.first + share.count; item++) {
        int64_t run = item;
        span piece = block_of(plan->length, take_coordinate(&run, pieces), PIECE);
        const real *from[2];
        for (int32_t i = 0; i < 2; i++)
            from[i] = (const real *)input_of(task, i) + locate(&plan->factors[i].starts, run) +
                      piece.first * plan->factors[i].step;
        multiply_piece((real *)output_of(task, 0) + 2 * (run * plan->length + piece.first), from[0],
                       plan->factors[0].step, from[1], plan->factors[1].step, piece.count);
    }
}

// An input with the output's sizes.
static nn_view broadcast_view(const nn_view *input, const nn_view *output)
{
    nn_view view = *output;
    for (int32_t axis = 0; axis < view.rank; axis++) {
        int32_t own = axis - (view.rank - input->rank);
        view.strides[axis] = own < 0 || input->sizes[own] == 1 ? 0 : input->strides[own];
    }
    return view;
}

void EACH_WIDTH(plan_complex_mul)(builder *builder)
{
    const nn_view *y = builder->launch->outputs[0];
    products *plan = plan_memory(builder, sizeof *plan);
    nn_view views[2];
    plan->length = INT64_MAX;
    for (int32_t i = 0; i < 2; i++) {
        views[i] = broadcast_view(builder->launch->inputs[i], y);
        axis_run all = merge_axes(&views[i], 0, y->rank - 1, NN_NONE);
        plan->factors[i].step = all.strides[0] == 0 ? 0 : 2;
        plan->length = min(plan->length, all.sizes[0]);
    }
    int32_t end = y->rank - 1;
    while (count_elements(y, end, y->rank - 1) < plan->length)
        end--;
    for (int32_t i = 0; i < 2; i++)
        plan->factors[i].starts = merge_axes(&views[i], 0, end, NN_NONE);
    plan->runs = count_elements(y, 0, end);
    double cost = (double)plan->runs * (20 + 8 * (double)divide_up(plan->length, LANES));
    add_job(builder, multiply_runs, plan,
            count_tasks(builder, cost, plan->runs * divide_up(plan->length, PIECE)), cost, 0);
}
