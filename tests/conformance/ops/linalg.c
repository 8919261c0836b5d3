// Linear algebra. A random x is first made into a matrix that is well conditioned: 4 x / n + P. For
// elimination P reverses the rows, so that they must be swapped. Elsewhere it is the identity.
#include "families.h"
#include "harness/op.h"

#include <math.h>

enum { WIDE_FLOATS = 1 << NN_F32 | 1 << NN_F64 };

// Small operands with a large weight make the higher derivatives large enough to check.
#define SMALL_OPERANDS .spreads_nan = true, .low = -0.125, .high = 0.125

static bool eliminates(const call *call)
{
    return !op_is(call, "cholesky") && !op_is(call, "triangular");
}

static bool needs_symmetry(const call *call)
{
    return op_is(call, "cholesky") && !op_is(call, "solve");
}

static nn_tensor build_matrix(const call *call, nn_tensor x)
{
    int64_t n = nn_size(x, -1);
    nn_tensor ones = nn_eye(call->nn, nn_dtype_of(x), n, n);
    if (needs_symmetry(call))
        x = nn_mul_scalar(nn_add(x, nn_transpose(x, -1, -2)), 0.5);
    return nn_add(nn_div_scalar(x, 0.25 * (double)n),
                  eliminates(call) ? nn_flip(ones, NN_AXES(0)) : ones);
}

// Matrix number `which`, with zeros where the op must not read.
static double *matrix_of(const call *call, array x, int64_t which)
{
    int64_t n = size_from_end(x, 1);
    const double *given = x.values + which * n * n;
    double *a = scratch((size_t)(n * n) * sizeof *a);
    bool is_triangle = !eliminates(call) && !needs_symmetry(call);
    bool upper = has_option(call->text, "upper");
    bool unit = has_option(call->text, "unit");
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) {
            double value = given[i * n + j];
            value = needs_symmetry(call) ? (value + given[j * n + i]) / 2 : value;
            if ((is_triangle && (upper ? j < i : j > i)) || (unit && i == j))
                value = 0;
            a[i * n + j] = value / (0.25 * (double)n) + (j == (eliminates(call) ? n - 1 - i : i));
        }
    return a;
}

// Errors are relative to the largest element.
static array with_even_magnitudes(array y)
{
    double largest = largest_size(y);
    for (int64_t i = 0; i < y.count; i++)
        y.magnitudes[i] = largest;
    return y;
}

static array without_matrix(array x)
{
    x.shape.rank -= 2;
    return x;
}

// ---- Diagonals and Cholesky ---------------------------------------------------------------------

static nn_tensor build_diagonal(const call *call, const nn_tensor *x)
{
    return nn_diagonal(x[0], whole_option(call, "diagonal", 0));
}

static array diagonal_reference(const call *call, const array *x)
{
    int rank = x->shape.rank;
    array y = new_array(x->dtype, x->shape);
    y.count = 0;
    FOR_EACH(place, x->shape)
    {
        if (place.at[rank - 1] - place.at[rank - 2] == whole_option(call, "diagonal", 0))
            y.values[y.count++] = x->values[place.flat];
    }
    y.shape = without_matrix(*x).shape;
    y.shape = with_axis(y.shape, rank - 2, y.count / shape_count(y.shape));
    return y;
}

static nn_tensor build_cholesky(const call *call, const nn_tensor *x)
{
    nn_tensor a = build_matrix(call, x[0]);
    bool upper = has_option(call->text, "upper");
    return op_is(call, "try") ? nn_try_cholesky(a, upper, NULL) : nn_cholesky(a, upper);
}

static array cholesky_reference(const call *call, const array *x)
{
    int64_t n = size_from_end(*x, 1);
    array y = new_sums(x->dtype, x->shape, n);
    for (int64_t which = 0; which * n * n < y.count; which++) {
        const double *a = matrix_of(call, *x, which);
        double *l = y.values + which * n * n;
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = 0; j <= i; j++) {
                double sum = 0;
                for (int64_t k = 0; k < j; k++)
                    sum += l[i * n + k] * l[j * n + k];
                double rest = a[i * n + j] - sum;
                l[i * n + j] = i == j ? sqrt(rest) : rest / l[j * n + j];
            }
    }
    y = with_even_magnitudes(y);
    return has_option(call->text, "upper") ? swapped(y, y.shape.rank - 2, y.shape.rank - 1) : y;
}

// ---- Systems and determinants -------------------------------------------------------------------

static void swap_rows(double *x, int64_t width, int64_t first, int64_t second)
{
    for (int64_t j = 0; j < width; j++) {
        double kept = x[first * width + j];
        x[first * width + j] = x[second * width + j];
        x[second * width + j] = kept;
    }
}

// Gauss and Jordan's way: turns b [n, columns] into the solution, and returns the determinant.
static double reduce(double *a, double *b, int64_t n, int64_t columns)
{
    double determinant = 1;
    for (int64_t k = 0; k < n; k++) {
        int64_t best = k;
        for (int64_t i = k; i < n; i++)
            best = fabs(a[i * n + k]) > fabs(a[best * n + k]) ? i : best;
        swap_rows(a, n, k, best);
        swap_rows(b, columns, k, best);
        determinant *= best == k ? a[k * n + k] : -a[k * n + k];
        for (int64_t i = 0; i < n; i++) {
            double factor = a[i * n + k] / a[k * n + k];
            for (int64_t j = k; i != k && j < n; j++)
                a[i * n + j] -= factor * a[k * n + j];
            for (int64_t j = 0; i != k && j < columns; j++)
                b[i * columns + j] -= factor * b[k * columns + j];
        }
    }
    for (int64_t i = 0; i < n * columns; i++)
        b[i] /= a[i / columns * (n + 1)];
    return determinant;
}

static nn_tensor build_solve(const call *call, const nn_tensor *x)
{
    nn_tensor a = build_matrix(call, x[0]);
    bool upper = has_option(call->text, "upper");
    if (op_is(call, "triangular"))
        return nn_solve_triangular(a, x[1], upper, has_option(call->text, "unit"));
    return op_is(call, "cholesky")  ? nn_cholesky_solve(a, x[1], upper)
           : op_is(call, "inverse") ? nn_inverse(a)
           : op_is(call, "try")     ? nn_try_solve(a, x[1], NULL)
                                    : nn_solve(a, x[1]);
}

// L L', or U' U.
static double *unfactored(const call *call, const double *factor, int64_t n)
{
    int64_t along = has_option(call->text, "upper") ? n : 1;
    int64_t across = n / along;
    double *a = scratch((size_t)(n * n) * sizeof *a);
    for (int64_t i = 0; i < n * n; i++) {
        a[i] = 0;
        for (int64_t k = 0; k < n; k++)
            a[i] += factor[i / n * across + k * along] * factor[i % n * across + k * along];
    }
    return a;
}

// The option "vectors" says that b lacks its last axis.
static array solve_reference(const call *call, const array *x)
{
    int64_t n = size_from_end(x[0], 1);
    bool vectors = has_option(call->text, "vectors");
    array b = op_is(call, "inverse") ? new_array(x->dtype, NN_SHAPE(n, n)) : x[1];
    for (int64_t i = 0; op_is(call, "inverse") && i < n; i++)
        b.values[i * n + i] = 1;
    b.shape = vectors ? with_axis(b.shape, b.shape.rank, 1) : b.shape;
    int64_t columns = size_from_end(b, 1);
    nn_shape batch = broadcast_shape(without_matrix(x[0]).shape, without_matrix(b).shape);
    array y =
        new_sums(x->dtype, with_axis(with_axis(batch, batch.rank, n), batch.rank + 1, columns), n);
    FOR_EACH(place, batch)
    {
        double *a = matrix_of(call, x[0], flat_index(without_matrix(x[0]), &place));
        double *solution = y.values + place.flat * n * columns;
        const double *side = b.values + flat_index(without_matrix(b), &place) * n * columns;
        for (int64_t i = 0; i < n * columns; i++)
            solution[i] = side[i];
        reduce(op_is(call, "cholesky") ? unfactored(call, a, n) : a, solution, n, columns);
    }
    y.shape.rank -= vectors;
    return with_even_magnitudes(y);
}

static nn_tensor build_determinant(const call *call, const nn_tensor *x)
{
    nn_tensor a = build_matrix(call, x[0]);
    if (!op_is(call, "slogdet"))
        return op_is(call, "logdet") ? nn_logdet(a) : nn_det(a);
    nn_tensor sign;
    nn_tensor size = nn_slogdet(a, &sign);
    return nn_add(size, sign);
}

static array determinant_reference(const call *call, const array *x)
{
    int64_t n = size_from_end(*x, 1);
    array y = new_sums(x->dtype, without_matrix(*x).shape, n + 1);
    for (int64_t i = 0; i < y.count; i++) {
        double value = reduce(matrix_of(call, *x, i), NULL, n, 0);
        y.values[i] = op_is(call, "slogdet")  ? log(fabs(value)) + copysign(1, value)
                      : op_is(call, "logdet") ? log(value)
                                              : value;
        y.magnitudes[i] = (double)n; // each pivot is near 1, and has its own error
    }
    return y;
}

// Sizes lie around a vector, a panel of the decomposition, and a block of a kernel.
static const op_row rows[] = {
    {"diagonal", build_diagonal, diagonal_reference, ANY_DTYPE, 1, 0,
     CALLS("3x3", "2x3x5 diagonal=1", "5x3 diagonal=-3", "3x4 diagonal=4", "4x1")},
    {"cholesky", build_cholesky, cholesky_reference, WIDE_FLOATS, 3, 2,
     CALLS("1x1", "3x3", "2x1x4x4 upper", "0x3x3", "0x0 values", "*5x17x17", "37x37", "70x70 upper",
           "9x2x2", "19x5x5 upper", "301x12x12", "40x13x13", "2x135x135", "277x277"),
     "cholesky", SMALL_OPERANDS},
    {"try_cholesky", build_cholesky, cholesky_reference, WIDE_FLOATS, 2, 2, CALLS("2x3x3"),
     "cholesky", SMALL_OPERANDS},
    {"solve_triangular", build_solve, solve_reference, WIDE_FLOATS, 3, 2,
     CALLS("1x1 1x1", "3x3 3x2", "3x3 3 upper vectors", "2x3x3 3x2 unit", "3x3 2x3x1 upper unit",
           "2x1x2x2 3x2x2", "3x3 3x0", "*3x17x17 3x17x19", "37x37 37x5 upper", "70x70 70x1 unit",
           "9x2x2 9x2x1 unit", "301x9x9 301x9x2 upper", "19x5x5 19x5x13",
           "2x135x135 2x135x70 upper unit", "277x277 277x150"),
     "solve_triangular", SMALL_OPERANDS},
    {"cholesky_solve", build_solve, solve_reference, WIDE_FLOATS, 2, 4,
     CALLS("3x3 3x2", "2x3x3 3 upper vectors", "37x37 37x5", "135x135 135x70 upper"),
     "solve_triangular", SMALL_OPERANDS},
    {"solve", build_solve, solve_reference, WIDE_FLOATS, 3, 4,
     CALLS("1x1 1x1", "3x3 3x2", "4x4 4 vectors", "2x3x3 2x3 vectors", "3x3 2x3x1", "2x1x2x2 3x2x2",
           "0x3x3 3x2", "0x0 0x2 values", "*3x17x17 3x17x19", "37x37 37x5", "70x70 70x1",
           "9x2x2 9x2x1", "301x9x9 301x9x2", "40x13x13 40x13x1", "2x135x135 2x135x3",
           "277x277 277x20"),
     "lu", SMALL_OPERANDS},
    {"try_solve", build_solve, solve_reference, WIDE_FLOATS, 2, 4,
     CALLS("2x3x3 3x2", "2x1x2x2 3x2x1"), "lu", SMALL_OPERANDS},
    {"inverse", build_solve, solve_reference, WIDE_FLOATS, 3, 4, CALLS("1x1", "2x3x3", "35x35"),
     "lu", SMALL_OPERANDS},
    {"det", build_determinant, determinant_reference, WIDE_FLOATS, 3, 1,
     CALLS("1x1", "2x2x2", "4x4", "0x0 values", "3x18x18"), "lu", SMALL_OPERANDS},
    {"slogdet", build_determinant, determinant_reference, WIDE_FLOATS, 3, 1,
     CALLS("1x1", "2x3x3", "4x4", "35x35", "2x134x134"), "lu", SMALL_OPERANDS},
    {"logdet", build_determinant, determinant_reference, WIDE_FLOATS, 2, 1,
     CALLS("2x4x4", "3x3 values"), "lu", SMALL_OPERANDS},
};

void add_linalg_cases(void)
{
    add_ops("linalg", rows, COUNT(rows));
}
