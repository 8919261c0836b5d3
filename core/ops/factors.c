// Triangular systems, and the factors of Cholesky and of elimination.
//
// Each decomposition halves the columns, which leaves two smaller problems of its own kind with a
// matrix product between them. A plugin may take those. Narrow ones go a column at a time.
#include "ops/factors.h"

enum { ROWS = 1, COLUMNS = 2 };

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

// ---- Triangular systems -------------------------------------------------------------------------

// Each step finishes a row of x, and takes its share out of those that are left.
static nn_tensor substituted(nn_tensor a, nn_tensor x, bool upper, bool unit)
{
    int64_t n = size_of(a, ROWS);
    nn_tensor rows = places_in(x, ROWS);
    for (int64_t step = 0; step < n; step++) {
        int64_t k = upper ? n - 1 - step : step;
        nn_tensor column = sliced(a, COLUMNS, k, 1);
        nn_tensor solved = sliced(x, ROWS, k, 1);
        solved = unit ? solved : nn_div(solved, sliced(column, ROWS, k, 1));
        nn_tensor is_left = upper ? is_below(rows, (double)k) : is_above(rows, (double)k);
        x = nn_where(is_left, nn_sub(x, nn_mul(column, solved)), x);
        x = nn_where(is_exactly(rows, (double)k), solved, x);
    }
    return x;
}

static void triangle_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor t = a->input[0];
    bool upper = a->attribute[0].integer;
    bool unit = a->attribute[1].integer;
    int64_t n = size_of(t, ROWS);
    if (n <= NN_PANEL) {
        outputs[0] = substituted(t, a->input[1], upper, unit);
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
    bool upper = g->attribute[0].integer;
    bool unit = g->attribute[1].integer;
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

static nn_tensor cholesky_by_columns(nn_tensor a)
{
    int64_t n = size_of(a, COLUMNS);
    nn_tensor columns = places_in(a, COLUMNS);
    for (int64_t k = 0; k < n; k++) {
        nn_tensor column = sliced(a, COLUMNS, k, 1);
        column = nn_div(column, nn_sqrt(sliced(column, ROWS, k, 1)));
        nn_tensor rest = nn_sub(a, nn_mul(column, transposed(before(column, ROWS, n))));
        a = nn_where(is_above(columns, (double)k), rest, a);
        a = nn_where(is_exactly(columns, (double)k), column, a);
    }
    return masked(a, is_below(diagonals_of(a), 1));
}

static void cholesky_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x = a->input[0];
    int64_t n = size_of(x, COLUMNS);
    if (n <= NN_PANEL) {
        outputs[0] = cholesky_by_columns(x);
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
static nn_tensor pivot_order(nn_tensor column, int64_t k)
{
    nn_tensor rows = places_in(column, ROWS);
    nn_tensor sizes = nn_abs(column);
    sizes = replaced(sizes, is_below(rows, (double)k), -1);
    nn_tensor best = cast_like(reduced(sizes, NN_REDUCE_ARGMAX, 1U << ROWS), rows);
    nn_tensor order = replaced(rows, nn_equal(rows, best), (double)k);
    return nn_where(is_exactly(rows, (double)k), best, order);
}

static lu_factors lu_by_columns(nn_tensor a)
{
    nn_tensor rows = places_in(a, ROWS);
    nn_tensor columns = places_in(a, COLUMNS);
    nn_tensor order = expanded(rows, shape_with_size(type_of(a).shape, COLUMNS, 1));
    for (int64_t k = 0, n = size_of(a, COLUMNS); k < n; k++) {
        nn_tensor swap = pivot_order(sliced(a, COLUMNS, k, 1), k);
        order = rows_in_order(order, swap);
        a = rows_in_order(a, swap);
        nn_tensor column = sliced(a, COLUMNS, k, 1);
        nn_tensor pivot = sliced(column, ROWS, k, 1);
        column = nn_div(column, replaced(pivot, is_exactly(pivot, 0), 1));
        nn_tensor rest = nn_sub(a, nn_mul(column, sliced(a, ROWS, k, 1)));
        rest = nn_where(is_above(columns, (double)k), rest, a);
        rest = nn_where(is_exactly(columns, (double)k), column, rest);
        a = nn_where(is_above(rows, (double)k), rest, a);
    }
    return (lu_factors){a, reshaped(order, leading_axes(type_of(a).shape, 1))};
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
    lu_factors made = size_of(x, COLUMNS) <= NN_PANEL ? lu_by_columns(x) : lu_by_halves(x);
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
