// The public ops of linear algebra: batches, failures, and the gradients of what elimination gives.
#include "ops/factors.h"

#include <nngrad/linalg.h>

#include <float.h>
#include <inttypes.h>

enum { ALONG_ROWS = 1U << 1, OVER_MATRIX = 1U << 1 | 1U << 2 };

nn_tensor nn_diagonal(nn_tensor x, int64_t diagonal)
{
    call c = call_begin(x.context, "diagonal");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !check_rank(c.nn, "the input", &type.shape, 2))
        return call_abandon(c);
    int32_t axis = type.shape.rank - 2;
    int64_t rows = type.shape.sizes[axis];
    int64_t columns = type.shape.sizes[axis + 1];
    diagonal = clamp_integer(diagonal, -rows, columns);
    int64_t row = diagonal < 0 ? -diagonal : 0;
    int64_t count = clamp_integer(rows - row, 0, columns - (row + diagonal));
    int64_t start = count > 0 ? row * (columns + 1) + diagonal : 0;
    return call_return(c, strided(nn_flatten(x, -2, -1), axis, start, count, columns + 1));
}

// ---- Batches ------------------------------------------------------------------------------------

// A user's matrices as the kernels take them.
typedef struct matrices {
    tensor_type given;
    nn_shape batch;
    int64_t n;
    nn_tensor a; // [B, n, n], in f32 or f64
} matrices;

static nn_shape with_matrix(nn_shape batch, int64_t rows, int64_t columns)
{
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

static bool read_matrices(nn_context *nn, nn_tensor a, matrices *m)
{
    const nn_shape *shape = &m->given.shape;
    if (!read_float_type(nn, a, "the matrix", &m->given) || !check_rank(nn, "the matrix", shape, 2))
        return false;
    m->batch = leading_axes(*shape, 2);
    m->n = shape->sizes[shape->rank - 1];
    if (shape->sizes[shape->rank - 2] != m->n)
        return REFUSE(nn, NN_ERROR_SHAPE, "the matrix must be square, but is %s",
                      shape_text(*shape).text);
    m->a = reshaped(upcast(a), NN_SHAPE(shape_count(&m->batch), m->n, m->n));
    return !nn_failed(nn);
}

// A result in the user's dtype.
static nn_tensor finished(const matrices *m, nn_tensor x, nn_shape shape)
{
    return nn_cast(reshaped(x, shape), m->given.dtype);
}

// Matrices with their right sides. One matrix alone takes all of those as columns of one.
typedef struct systems {
    matrices m;
    nn_shape batch; // of both
    int64_t columns;
    nn_shape solution;
    bool is_shared;
    nn_tensor b; // [B, n, columns], or if the matrix is shared [1, n, B * columns]
} systems;

static bool read_systems(nn_context *nn, nn_tensor a, nn_tensor b, bool batches_vectors, systems *s)
{
    const matrices *m = &s->m;
    tensor_type right;
    if (!read_matrices(nn, a, &s->m) || !read_type(nn, b, &right) ||
        !check_dtype(nn, "the right side", right.dtype, m->given.dtype) ||
        !check_rank(nn, "the right side", &right.shape, 1))
        return false;
    nn_shape shape = right.shape;
    nn_shape vectors = leading_axes(m->given.shape, 1);
    bool is_vector = shape.rank == 1 || (batches_vectors && shape_equal(&shape, &vectors));
    if (is_vector)
        shape.sizes[shape.rank++] = 1;
    s->batch = leading_axes(shape, 2);
    s->columns = shape.sizes[shape.rank - 1];
    if (shape.sizes[shape.rank - 2] != m->n || !shape_broadcast(&s->batch, &m->batch))
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "the matrix %s does not fit the right side %s, which is [..., n, k] or [n]",
                      shape_text(m->given.shape).text, shape_text(right.shape).text);
    nn_shape all = with_matrix(s->batch, m->n, s->columns);
    if (!check_new_type(nn, &(tensor_type){right.dtype, all}))
        return false;
    int64_t count = shape_count(&s->batch);
    s->solution = leading_axes(all, is_vector);
    s->is_shared = shape_count(&m->batch) == 1;
    s->b = reshaped(expanded(reshaped(upcast(b), shape), all), NN_SHAPE(count, m->n, s->columns));
    if (s->is_shared)
        s->b = reshaped(nn_transpose(s->b, 0, 1), NN_SHAPE(1, m->n, count * s->columns));
    return !nn_failed(nn);
}

// Something that each matrix has, [B, ...], repeated for the right sides that share that matrix.
static nn_tensor for_each_side(const systems *s, nn_tensor x)
{
    if (s->is_shared)
        return x;
    nn_shape shape = type_of(x).shape;
    int64_t each = sizes_product(&shape, 1, shape.rank);
    x = expanded(reshaped(x, with_matrix(s->m.batch, 1, each)), with_matrix(s->batch, 1, each));
    return reshaped(x, shape_with_size(shape, 0, shape_count(&s->batch)));
}

static nn_tensor solution_of(const systems *s, nn_tensor x)
{
    if (s->is_shared)
        x = nn_transpose(reshaped(x, NN_SHAPE(s->m.n, shape_count(&s->batch), s->columns)), 0, 1);
    return finished(&s->m, x, s->solution);
}

// ---- Failures -----------------------------------------------------------------------------------

// What rounding may leave of terms that add up to this size, and should cancel.
static nn_tensor rounding_error(nn_tensor size)
{
    return times(size, 2 * (is_double(size) ? DBL_EPSILON : FLT_EPSILON));
}

// i32 [B], from bool [B, n]: the first pivot that fails, counted from 1, or 0.
static nn_tensor first_failures(const matrices *m, nn_tensor fails)
{
    nn_tensor pivots = plus(positions(fails.context, NN_SHAPE(m->n)), 1);
    double none = (double)m->n + 1;
    nn_tensor first = reduced(replaced(pivots, nn_not(fails), none), NN_REDUCE_MIN, ALONG_ROWS);
    return reshaped(replaced(first, is_exactly(first, none), 0), NN_SHAPE(shape_count(&m->batch)));
}

// What to multiply a result by: [B, 1, 1], with NaN for a matrix that fails and 1 for the others.
static nn_tensor spoilers(const matrices *m, nn_tensor failures)
{
    nn_shape shape = NN_SHAPE(shape_count(&m->batch), 1, 1);
    nn_tensor ones = constant_full(m->a.context, (tensor_type){type_of(m->a).dtype, shape}, 1);
    return replaced(ones, is_above(reshaped(failures, shape), 0), NAN);
}

// Likewise 1, as [1], but a failure is a fault. `check` gathers from n ones, at 0 or else at
// (matrix + 1) n + pivot, from which its explanation gets both numbers back.
static nn_tensor guard(const matrices *m, nn_tensor failures, const op_def *check)
{
    nn_context *nn = m->a.context;
    int64_t count = shape_count(&m->batch);
    tensor_type one = {type_of(m->a).dtype, NN_SHAPE(1)};
    if (count * m->n == 0)
        return constant_full(nn, one, 1);
    double none = (double)(count + 1) * (double)m->n;
    nn_tensor index = nn_cast(positions(nn, NN_SHAPE(count)), counting_dtype((int64_t)none));
    index = plus(nn_add(times(index, (double)m->n), failures), (double)m->n - 1);
    index = reduced(replaced(index, is_exactly(failures, 0), none), NN_REDUCE_MIN, 1U);
    index = replaced(index, is_exactly(index, none), 0);
    nn_tensor ones = constant_full(nn, (tensor_type){one.dtype, NN_SHAPE(m->n)}, 1);
    return add_node(nn, check, one, (nn_tensor[]){ones, index}, 2, (nn_number[]){integer(0)}, 1);
}

static void explain_indefinite(error_state *error, const char *origin, int64_t index, int64_t n)
{
    error_set(error, NN_ERROR_MATRIX,
              "%s: matrix %" PRId64 " of the batch is not positive definite: pivot %" PRId64
              " of %" PRId64 " is NaN, or not above its rounding error. If the matrix is finite, "
              "add a little to its diagonal, or see nn_try_cholesky",
              origin, index / n - 1, index % n + 1, n);
}

static void explain_singular(error_state *error, const char *origin, int64_t index, int64_t n)
{
    error_set(error, NN_ERROR_MATRIX,
              "%s: matrix %" PRId64 " of the batch is singular: pivot %" PRId64 " of %" PRId64
              " is zero, or lost in rounding (see nn_try_solve)",
              origin, index / n - 1, index % n + 1, n);
}

static const op_def op_check_definite = {KERNEL_OP("gather", "s"), .can_fault = true,
                                         .explain_fault = explain_indefinite};
static const op_def op_check_regular = {KERNEL_OP("gather", "s"), .can_fault = true,
                                        .explain_fault = explain_singular};

// Ends a call that has a second result, which goes to `place` unless that is NULL.
static nn_tensor return_both(call c, nn_tensor first, nn_tensor second, nn_tensor *place)
{
    nn_tensor results[] = {first, second};
    call_return_all(c, results, 2);
    if (place)
        *place = results[1];
    return results[0];
}

static nn_tensor abandon_both(call c, nn_tensor *place)
{
    if (place)
        *place = invalid_tensor(c.nn);
    return call_abandon(c);
}

// ---- Triangles ----------------------------------------------------------------------------------

static nn_tensor build_cholesky(call c, nn_tensor a, bool upper, bool strict, nn_tensor *failures)
{
    matrices m;
    if (!read_matrices(c.nn, a, &m))
        return abandon_both(c, failures);
    nn_tensor lower = cholesky_factor(upper ? transposed(m.a) : m.a);
    nn_tensor pivots = nn_square(nn_diagonal(lower, 0));
    nn_tensor holds = nn_greater(pivots, rounding_error(nn_abs(nn_diagonal(m.a, 0))));
    nn_tensor first = first_failures(&m, nn_not(holds));
    lower = nn_mul(lower, strict ? guard(&m, first, &op_check_definite) : spoilers(&m, first));
    nn_tensor factor = finished(&m, upper ? transposed(lower) : lower, m.given.shape);
    return return_both(c, factor, reshaped(first, m.batch), failures);
}

nn_tensor nn_cholesky(nn_tensor a, bool upper)
{
    return build_cholesky(call_begin(a.context, "cholesky"), a, upper, true, NULL);
}

nn_tensor nn_try_cholesky(nn_tensor a, bool upper, nn_tensor *failures)
{
    return build_cholesky(call_begin(a.context, "try_cholesky"), a, upper, false, failures);
}

nn_tensor nn_solve_triangular(nn_tensor a, nn_tensor b, bool upper, bool unit)
{
    call c = call_begin(a.context ? a.context : b.context, "solve_triangular");
    systems s;
    if (!read_systems(c.nn, a, b, false, &s))
        return call_abandon(c);
    return call_return(
        c, solution_of(&s, triangle_solved(for_each_side(&s, s.m.a), s.b, upper, unit)));
}

nn_tensor nn_cholesky_solve(nn_tensor factor, nn_tensor b, bool upper)
{
    call c = call_begin(factor.context ? factor.context : b.context, "cholesky_solve");
    systems s;
    if (!read_systems(c.nn, factor, b, false, &s))
        return call_abandon(c);
    nn_tensor lower = for_each_side(&s, upper ? transposed(s.m.a) : s.m.a);
    nn_tensor halfway = triangle_solved(lower, s.b, false, false);
    return call_return(c,
                       solution_of(&s, triangle_solved(transposed(lower), halfway, true, false)));
}

// ---- Solving by elimination ---------------------------------------------------------------------
//
// These nodes compute from a's factors, which are constants, and have a itself as an input only for
// its gradient. So a matrix is factored once, whatever the order of the derivative.

enum { MATRIX, BOTH, ORDER, RIGHT_SIDE };

static const op_def op_solve;

static lu_factors factors_among(const op_args *a)
{
    return (lu_factors){a->input[BOTH], a->input[ORDER]};
}

// The x with a x = b, or a' x = b.
static nn_tensor solved(nn_tensor a, lu_factors lu, nn_tensor b, bool transposes)
{
    return add_node(a.context, &op_solve, type_of(b), (nn_tensor[]){a, lu.both, lu.order, b}, 4,
                    (nn_number[]){integer(transposes)}, 1);
}

static nn_tensor inverted(nn_tensor a, lu_factors lu)
{
    tensor_type type = type_of(a);
    nn_tensor identity = nn_cast(is_exactly(diagonals_of(a), 0), type.dtype);
    return solved(a, lu, expanded(identity, type.shape), false);
}

static void solve_decompose(const op_args *a, nn_tensor *outputs)
{
    lu_factors lu = factors_among(a);
    nn_tensor x = a->input[RIGHT_SIDE];
    if (!a->attribute[0].integer) {
        x = triangle_solved(lu.both, rows_in_order(x, lu.order), false, true);
        outputs[0] = triangle_solved(lu.both, x, true, false);
        return;
    }
    nn_tensor both = transposed(lu.both);
    x = triangle_solved(both, triangle_solved(both, x, false, false), true, true);
    nn_shape shape = type_of(lu.order).shape;
    nn_tensor rows = expanded(positions(a->nn, NN_SHAPE(shape.sizes[1])), shape);
    outputs[0] = rows_in_order(x, scattered(rows, 1, lu.order, rows, false));
}

static void solve_gradient(const op_args *g, nn_tensor *gradients)
{
    bool transposes = g->attribute[0].integer;
    nn_tensor back = solved(g->input[MATRIX], factors_among(g), g->upstream[0], !transposes);
    gradients[RIGHT_SIDE] = back;
    if (g->needed[MATRIX])
        gradients[MATRIX] = nn_neg(transposes ? multiplied(g->output[0], transposed(back))
                                              : multiplied(back, transposed(g->output[0])));
}

static const op_def op_solve = {COMPOSITE_OP("solve", solve_decompose), .gradient = solve_gradient};

// Over the last axis. Many short rows are added up faster by a map than by a reduction.
static nn_tensor row_sums(nn_tensor x, int64_t n)
{
    enum { LONGEST_SHORT_ROW = 8 };
    if (n == 0 || n > LONGEST_SHORT_ROW)
        return nn_sum(x, NN_AXES(2), false);
    nn_tensor sums = sliced(x, 2, 0, 1);
    for (int64_t j = 1; j < n; j++)
        sums = nn_add(sums, sliced(x, 2, j, 1));
    return nn_squeeze(sums, NN_AXES(2));
}

// A pivot is what is left of an element after the products of its row in L and its column in U.
static nn_tensor singular_pivots(const matrices *m, lu_factors lu)
{
    nn_tensor terms = nn_abs(nn_mul(lu.both, transposed(lu.both)));
    terms = masked(terms, is_below(diagonals_of(lu.both), 0));
    nn_tensor noise = rounding_error(row_sums(terms, m->n));
    nn_tensor pivots = nn_abs(nn_diagonal(lu.both, 0));
    nn_tensor is_lost = nn_less_equal(pivots, noise);
    return first_failures(m, nn_and(is_lost, nn_isfinite(pivots)));
}

static nn_tensor build_solve(call c, nn_tensor a, nn_tensor b, bool strict, nn_tensor *failures)
{
    systems s;
    if (!read_systems(c.nn, a, b, true, &s))
        return abandon_both(c, failures);
    lu_factors lu = lu_factored(nn_detach(s.m.a));
    nn_tensor first = singular_pivots(&s.m, lu);
    lu.both = for_each_side(&s, lu.both);
    lu.order = for_each_side(&s, lu.order);
    nn_tensor x = solved(for_each_side(&s, s.m.a), lu, s.b, false);
    x = nn_mul(x, strict ? guard(&s.m, first, &op_check_regular)
                         : for_each_side(&s, spoilers(&s.m, first)));
    x = solution_of(&s, x);
    return return_both(c, x, reshaped(first, s.m.batch), failures);
}

nn_tensor nn_solve(nn_tensor a, nn_tensor b)
{
    return build_solve(call_begin(a.context ? a.context : b.context, "solve"), a, b, true, NULL);
}

nn_tensor nn_try_solve(nn_tensor a, nn_tensor b, nn_tensor *failures)
{
    call c = call_begin(a.context ? a.context : b.context, "try_solve");
    return build_solve(c, a, b, false, failures);
}

nn_tensor nn_inverse(nn_tensor a)
{
    call c = call_begin(a.context, "inverse");
    matrices m;
    if (!read_matrices(c.nn, a, &m))
        return call_abandon(c);
    lu_factors lu = lu_factored(nn_detach(m.a));
    nn_tensor x = inverted(m.a, lu);
    x = nn_mul(x, guard(&m, singular_pivots(&m, lu), &op_check_regular));
    return call_return(c, finished(&m, x, m.given.shape));
}

// ---- Determinants: each is [B, 1, 1] ------------------------------------------------------------

static nn_tensor from_factors(const op_def *op, tensor_type type, nn_tensor a, lu_factors lu)
{
    return add_node(a.context, op, type, (nn_tensor[]){a, lu.both, lu.order}, 3, NULL, 0);
}

static nn_tensor pivots_of(lu_factors lu)
{
    return nn_unsqueeze(nn_diagonal(lu.both, 0), 2);
}

// The product of some numbers [B, n, 1], negated if the rows were swapped an odd number of times.
static nn_tensor signed_product(nn_tensor factors, lu_factors lu)
{
    nn_tensor order = nn_unsqueeze(lu.order, 2);
    nn_tensor is_later = is_above(diagonals_of(lu.both), 0);
    nn_tensor inversions = nn_and(is_later, nn_greater(order, transposed(order)));
    nn_tensor count = reduced(nn_cast(inversions, NN_I32), NN_REDUCE_SUM, OVER_MATRIX);
    nn_tensor swapped_oddly = is_exactly(nn_bitwise_and(count, integer_literal(count, 1)), 1);
    return negated(reduced(factors, NN_REDUCE_PRODUCT, OVER_MATRIX), swapped_oddly);
}

// The determinant times the inverse's transpose. That has a limit where a pivot goes to zero, which
// is reached by putting a trifle in its place.
static void cofactors_decompose(const op_args *a, nn_tensor *outputs)
{
    lu_factors lu = factors_among(a);
    nn_tensor diagonals = diagonals_of(lu.both);
    nn_tensor upper = masked(nn_abs(lu.both), is_above(diagonals, -1));
    nn_tensor trifle = rounding_error(reduced(upper, NN_REDUCE_MAX, OVER_MATRIX));
    trifle = replaced(trifle, is_exactly(trifle, 0), sqrt(is_double(trifle) ? DBL_MIN : FLT_MIN));
    nn_tensor is_pivot = is_exactly(diagonals, 0);
    lu.both = nn_where(nn_and(is_pivot, is_exactly(lu.both, 0)), trifle, lu.both);
    nn_tensor determinant = signed_product(pivots_of(lu), lu);
    outputs[0] = nn_mul(determinant, transposed(inverted(a->input[MATRIX], lu)));
}

static void cofactors_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor cofactors = g->output[0];
    nn_tensor along = reduced(nn_mul(g->upstream[0], cofactors), NN_REDUCE_SUM, OVER_MATRIX);
    nn_tensor inverse = transposed(inverted(g->input[MATRIX], factors_among(g)));
    nn_tensor across = multiplied(multiplied(cofactors, transposed(g->upstream[0])), inverse);
    gradients[MATRIX] = nn_sub(nn_mul(along, inverse), across);
}

static void det_decompose(const op_args *a, nn_tensor *outputs)
{
    lu_factors lu = factors_among(a);
    outputs[0] = signed_product(pivots_of(lu), lu);
}

static void det_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {COMPOSITE_OP("cofactors", cofactors_decompose),
                              .gradient = cofactors_gradient};
    nn_tensor a = g->input[MATRIX];
    gradients[MATRIX] = nn_mul(g->upstream[0], from_factors(&op, type_of(a), a, factors_among(g)));
}

static void log_det_decompose(const op_args *a, nn_tensor *outputs)
{
    outputs[0] = reduced(nn_log(nn_abs(pivots_of(factors_among(a)))), NN_REDUCE_SUM, OVER_MATRIX);
}

static void log_det_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[MATRIX] =
        nn_mul(g->upstream[0], transposed(inverted(g->input[MATRIX], factors_among(g))));
}

static const op_def op_det = {COMPOSITE_OP("det", det_decompose), .gradient = det_gradient};
static const op_def op_log_det = {COMPOSITE_OP("log_det", log_det_decompose),
                                  .gradient = log_det_gradient};

static nn_tensor build_determinant(call c, const op_def *op, nn_tensor a, nn_tensor *sign)
{
    matrices m;
    if (!read_matrices(c.nn, a, &m))
        return abandon_both(c, sign);
    lu_factors lu = lu_factored(nn_detach(m.a));
    tensor_type type = {type_of(m.a).dtype, NN_SHAPE(shape_count(&m.batch), 1, 1)};
    nn_tensor value = finished(&m, from_factors(op, type, m.a, lu), m.batch);
    if (!sign)
        return call_return(c, value);
    nn_tensor signs = signed_product(nn_sign(pivots_of(lu)), lu);
    return return_both(c, value, finished(&m, signs, m.batch), sign);
}

nn_tensor nn_det(nn_tensor a)
{
    return build_determinant(call_begin(a.context, "det"), &op_det, a, NULL);
}

nn_tensor nn_slogdet(nn_tensor a, nn_tensor *sign)
{
    return build_determinant(call_begin(a.context, "slogdet"), &op_log_det, a, sign);
}

nn_tensor nn_logdet(nn_tensor a)
{
    call c = call_begin(a.context, "logdet");
    nn_tensor sign;
    nn_tensor size = nn_slogdet(a, &sign);
    return call_return(c, replaced(size, is_below(sign, 0), NAN));
}
