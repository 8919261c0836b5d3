// Triangular systems, and the factors of Cholesky and of elimination.
//
// Each decomposition halves the columns, which leaves two smaller problems of its own kind with a
// matrix product between them. A plugin may take those. Narrow ones go a column at a time, in a
// loop, so the graph has a few nodes for each NN_PANEL columns.
#include "ops/factors.h"

#include <nngrad/loop.h>

enum {
    ROWS = 1,
    COLUMNS = 2,
    MOST_UNROLLED = 8 // columns: so few take less planning than a loop, and their steps fuse
};

static int64_t size_of(nn_tensor x, int32_t axis)
{
    return type_of(x).shape.sizes[axis];
}

static nn_tensor before(nn_tensor x, int32_t axis, int64_t end)
{
    return sliced(x, axis, 0, end);
}

static nn_tensor from(nn_tensor x, int32_t axis, int64_t start)
{
    return sliced(x, axis, start, size_of(x, axis) - start);
}

static nn_tensor joined(nn_tensor first, nn_tensor second, int32_t axis)
{
    return nn_concat((nn_tensor[]){first, second}, 2, axis);
}

// Where to halve more than NN_PANEL columns, so that all panels but the last are full.
static int64_t middle_of(int64_t columns)
{
    return (columns + NN_PANEL - 1) / NN_PANEL / 2 * NN_PANEL;
}

// The positions along an axis of x, to broadcast with it.
static nn_tensor places_in(nn_tensor x, int32_t axis)
{
    return positions(x.context, shape_along(3, axis, size_of(x, axis)));
}

nn_tensor diagonals_of(nn_tensor x)
{
    nn_tensor columns = places_in(x, COLUMNS);
    return nn_sub(columns, places_in(x, ROWS));
}

nn_tensor rows_in_order(nn_tensor x, nn_tensor order)
{
    nn_shape shape = type_of(x).shape;
    return gathered(x, ROWS, expanded(reshaped(order, shape_with_size(shape, COLUMNS, 1)), shape));
}

// ---- A column at a time -------------------------------------------------------------------------

typedef struct pivot {
    nn_tensor number; // i32, of rank 0
    int64_t known;    // the same, or in a loop NN_NONE
} pivot;

typedef struct sweep {
    void (*step)(const op_args *a, pivot k, nn_tensor *states);
    const op_args *args;
    int32_t state_count; // 1 or 2
    bool backwards;
} sweep;

// Row or column k.
static nn_tensor line_at(nn_tensor x, int32_t axis, pivot k)
{
    if (k.known != NN_NONE)
        return sliced(x, axis, k.known, 1);
    return gathered(x, axis, expanded(k.number, shape_with_size(type_of(x).shape, axis, 1)));
}

static void sweep_body(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const sweep *self = user;
    for (int32_t i = 0; i < self->state_count; i++)
        outputs[i] = inputs[i];
    self->step(self->args, (pivot){inputs[self->state_count], NN_NONE}, outputs);
}

// A step for each column of the first input. `states` has room for one more.
static void run_sweep(sweep self, nn_tensor *states)
{
    nn_context *nn = self.args->nn;
    int64_t n = size_of(self.args->input[0], COLUMNS);
    if (n > MOST_UNROLLED) {
        nn_loop_description loop = {.size = sizeof loop,
                                    .state_count = self.state_count,
                                    .input_count = 1,
                                    .reverse = self.backwards};
        states[self.state_count] = positions(nn, NN_SHAPE(n));
        nn_loop(nn, sweep_body, &self, &loop, NN_NO_TENSOR, states, states);
        return;
    }
    for (int64_t done = 0; done < n; done++) {
        int64_t k = self.backwards ? n - 1 - done : done;
        self.step(self.args, (pivot){add_literal(nn, NN_I32, integer(k), false), k}, states);
    }
}

// ---- Triangular systems -------------------------------------------------------------------------

enum { UPPER, UNIT };

// Finishes a row of x, and takes its share out of those that are left.
static void substitution_step(const op_args *a, pivot k, nn_tensor *x)
{
    nn_tensor rows = places_in(*x, ROWS);
    nn_tensor column = line_at(a->input[0], COLUMNS, k);
    nn_tensor solved = line_at(*x, ROWS, k);
    if (!a->attribute[UNIT].integer)
        solved = nn_div(solved, line_at(column, ROWS, k));
    nn_tensor is_left = (a->attribute[UPPER].integer ? nn_less : nn_greater)(rows, k.number);
    *x = nn_where(is_left, nn_sub(*x, nn_mul(column, solved)), *x);
    *x = nn_where(nn_equal(rows, k.number), solved, *x);
}

static void triangle_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor t = a->input[0];
    bool upper = a->attribute[UPPER].integer;
    bool unit = a->attribute[UNIT].integer;
    int64_t n = size_of(t, ROWS);
    if (n <= NN_PANEL) {
        nn_tensor states[2] = {a->input[1]};
        run_sweep((sweep){substitution_step, a, 1, upper}, states);
        outputs[0] = states[0];
        return;
    }
    int64_t starts[] = {0, middle_of(n)};
    int64_t counts[] = {starts[1], n - starts[1]};
    nn_tensor x[2];
    for (int32_t step = 0; step < 2; step++) {
        int32_t half = upper ? 1 - step : step;
        int32_t other = 1 - half;
        nn_tensor rows = sliced(t, ROWS, starts[half], counts[half]);
        nn_tensor b = sliced(a->input[1], ROWS, starts[half], counts[half]);
        if (step > 0)
            b = nn_sub(b,
                       multiplied(sliced(rows, COLUMNS, starts[other], counts[other]), x[other]));
        x[half] =
            triangle_solved(sliced(rows, COLUMNS, starts[half], counts[half]), b, upper, unit);
    }
    outputs[0] = joined(x[0], x[1], ROWS);
}

static void triangle_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor a = g->input[0];
    bool upper = g->attribute[UPPER].integer;
    bool unit = g->attribute[UNIT].integer;
    gradients[1] = triangle_solved(transposed(a), g->upstream[0], !upper, unit);
    if (!g->needed[0])
        return;
    nn_tensor all = nn_neg(multiplied(gradients[1], transposed(g->output[0])));
    nn_tensor diagonals = diagonals_of(a);
    gradients[0] = masked(all, upper ? is_above(diagonals, unit - 1) : is_below(diagonals, !unit));
}

nn_tensor triangle_solved(nn_tensor a, nn_tensor b, bool upper, bool unit)
{
    static const op_def op = {KERNEL_OP("solve_triangular", "s"), .decompose = triangle_decompose,
                              .gradient = triangle_gradient};
    return add_node(a.context, &op, type_of(b), (nn_tensor[]){a, b}, 2,
                    (nn_number[]){integer(upper), integer(unit)}, 2);
}

// ---- Cholesky -----------------------------------------------------------------------------------

static const op_def op_cholesky_columns;

static nn_tensor cholesky_columns(nn_tensor a)
{
    return unary_node(&op_cholesky_columns, type_of(a), a, NULL, 0);
}

static void cholesky_step(const op_args *a, pivot k, nn_tensor *x)
{
    nn_tensor columns = places_in(*x, COLUMNS);
    nn_tensor column = line_at(*x, COLUMNS, k);
    column = nn_div(column, nn_sqrt(line_at(column, ROWS, k)));
    nn_tensor row = transposed(before(column, ROWS, a->result->shape.sizes[COLUMNS]));
    *x = nn_where(nn_greater(columns, k.number), nn_sub(*x, nn_mul(column, row)), *x);
    *x = nn_where(nn_equal(columns, k.number), column, *x);
}

static void cholesky_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x = a->input[0];
    int64_t n = size_of(x, COLUMNS);
    if (n <= NN_PANEL) {
        nn_tensor states[2] = {x};
        run_sweep((sweep){cholesky_step, a, 1, false}, states);
        outputs[0] = masked(states[0], is_below(diagonals_of(x), 1));
        return;
    }
    int64_t middle = middle_of(n);
    nn_tensor left = cholesky_columns(before(x, COLUMNS, middle));
    nn_tensor below = from(left, ROWS, middle);
    nn_tensor share = multiplied(below, transposed(before(below, ROWS, n - middle)));
    nn_tensor right = cholesky_columns(nn_sub(from(from(x, ROWS, middle), COLUMNS, middle), share));
    outputs[0] = joined(left, placed(right, ROWS, middle, size_of(x, ROWS)), COLUMNS);
}

// L^-T S L^-1, where the symmetric S has half the lower triangle of L' upstream.
static void cholesky_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor upper = transposed(g->output[0]);
    nn_tensor is_lower = is_below(diagonals_of(upper), 1);
    nn_tensor s = multiplied(upper, masked(g->upstream[0], is_lower));
    s = times(nn_where(is_lower, s, transposed(s)), 0.5);
    s = triangle_solved(upper, s, true, false);
    gradients[0] = triangle_solved(upper, transposed(s), true, false);
}

static const op_def op_cholesky_columns = {KERNEL_OP("cholesky", "s"),
                                           .decompose = cholesky_decompose};

nn_tensor cholesky_factor(nn_tensor a)
{
    static const op_def op = {KERNEL_OP("cholesky", "s"), .decompose = cholesky_decompose,
                              .gradient = cholesky_gradient};
    return unary_node(&op, type_of(a), a, NULL, 0);
}

// ---- Elimination with pivots --------------------------------------------------------------------

// [B, rows, 1]: the order that swaps row k with the one from there on whose element is largest.
static nn_tensor pivot_order(nn_tensor column, nn_tensor k)
{
    nn_tensor rows = places_in(column, ROWS);
    nn_tensor sizes = nn_abs(column);
    sizes = replaced(sizes, nn_less(rows, k), -1);
    nn_tensor best = cast_like(reduced(sizes, NN_REDUCE_ARGMAX, 1U << ROWS), rows);
    nn_tensor order = nn_where(nn_equal(rows, best), k, rows);
    return nn_where(nn_equal(rows, k), best, order);
}

// The states are the matrix and the order of its rows.
static void lu_step(const op_args *a, pivot k, nn_tensor *states)
{
    nn_tensor swap = pivot_order(line_at(states[0], COLUMNS, k), k.number);
    states[1] = rows_in_order(states[1], swap);
    nn_tensor x = rows_in_order(states[0], swap);
    nn_tensor column = line_at(x, COLUMNS, k);
    nn_tensor divisor = line_at(column, ROWS, k);
    column = nn_div(column, replaced(divisor, is_exactly(divisor, 0), 1));
    nn_tensor rest = nn_sub(x, nn_mul(column, line_at(x, ROWS, k)));
    nn_tensor columns = places_in(a->input[0], COLUMNS);
    rest = nn_where(nn_greater(columns, k.number), rest, x);
    rest = nn_where(nn_equal(columns, k.number), column, rest);
    states[0] = nn_where(nn_greater(places_in(x, ROWS), k.number), rest, x);
}

static lu_factors lu_by_columns(const op_args *a)
{
    nn_shape column = shape_with_size(a->result->shape, COLUMNS, 1);
    nn_tensor states[3] = {a->input[0], expanded(places_in(a->input[0], ROWS), column)};
    run_sweep((sweep){lu_step, a, 2, false}, states);
    return (lu_factors){states[0], reshaped(states[1], a->result[1].shape)};
}

static lu_factors lu_by_halves(nn_tensor a)
{
    int64_t middle = middle_of(size_of(a, COLUMNS));
    lu_factors left = lu_factored(before(a, COLUMNS, middle));
    nn_tensor right = rows_in_order(from(a, COLUMNS, middle), left.order);
    nn_tensor corner = before(left.both, ROWS, middle);
    nn_tensor above = triangle_solved(corner, before(right, ROWS, middle), false, true);
    nn_tensor below = from(left.both, ROWS, middle);
    nn_tensor share = multiplied(below, above);
    lu_factors rest = lu_factored(nn_sub(from(right, ROWS, middle), share));

    nn_tensor top = joined(corner, above, COLUMNS);
    nn_tensor both =
        joined(top, joined(rows_in_order(below, rest.order), rest.both, COLUMNS), ROWS);
    nn_tensor later = gathered(from(left.order, ROWS, middle), ROWS, rest.order);
    return (lu_factors){both, joined(before(left.order, ROWS, middle), later, ROWS)};
}

static void lu_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x = a->input[0];
    lu_factors made = size_of(x, COLUMNS) <= NN_PANEL ? lu_by_columns(a) : lu_by_halves(x);
    outputs[0] = made.both;
    outputs[1] = made.order;
}

lu_factors lu_factored(nn_tensor a)
{
    static const op_def op = {KERNEL_OP("lu", "s"), .decompose = lu_decompose};
    tensor_type types[] = {type_of(a), {NN_I32, leading_axes(type_of(a).shape, 1)}};
    nn_tensor outputs[2];
    add_node_with_results(a.context, &op, types, 2, &a, 1, NULL, 0, outputs);
    return (lu_factors){outputs[0], outputs[1]};
}
