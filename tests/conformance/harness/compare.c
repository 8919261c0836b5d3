// Comparing a result with what was expected, within the error that rounding explains.
//
// The model. Rounding to nearest errs by at most epsilon / 2 of a value, and truncating by epsilon.
// An element is a sum of n terms, whose sizes add up to its magnitude M. It may be off by:
//
//   computing   ulps (1 + log2 n) epsilon M, with the epsilon of f32 for bf16 and f16. A sum in
//               blocks has about log2 n levels, each of which errs by M epsilon / 2 at worst. The
//               roundings of a running sum of terms with either sign cancel, and stay below that.
//   truncating  Matrix units truncate their f32 sum after every 8 products or more. Those errors
//               need not cancel. Each is at most epsilon of a partial sum, which strays from the
//               way to the result by 3 M / sqrt(n) at most.
//   storing     bf16 and f16 are rounded once, when the op ends. The expected value is rounded too,
//               and the two may fall on either side of a tie: epsilon of the element itself.
//   flushing    The smallest normal number, where the result or an f32 step may be less.
//   allowances  What a reference adds for its own op: see add_running_term, allow_rounding and
//               rough_error.
#include "harness/array.h"

#include <inttypes.h>
#include <math.h>

// How many times the tolerance a value is off by: more than 1 is wrong.
static double excess(double got, double expected, double tolerance)
{
    if (got == expected || (isnan(got) && isnan(expected)))
        return 0;
    if (!isfinite(got) || !isfinite(expected) || !(tolerance > 0))
        return INFINITY;
    return fabs(got - expected) / tolerance;
}

static const char *position_text(nn_shape shape, int64_t flat)
{
    nn_shape position = shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        position.sizes[axis] = flat % shape.sizes[axis];
        flat /= shape.sizes[axis];
    }
    return shape_text(position);
}

// Element i may be off by tolerances[i * stride].
static void compare(const char *what, array got, array expected, const double *tolerances,
                    int64_t stride)
{
    if (got.dtype != expected.dtype || !same_shape(got.shape, expected.shape))
        fail_case("%s is %s %s, expected %s %s", what, nn_dtype_name(got.dtype),
                  shape_text(got.shape), nn_dtype_name(expected.dtype), shape_text(expected.shape));
    int64_t wrong = 0;
    int64_t worst = 0;
    double worst_excess = 1;
    for (int64_t i = 0; i < got.count; i++) {
        double off =
            excess(got.values[i], round_to(got.dtype, expected.values[i]), tolerances[i * stride]);
        wrong += off > 1;
        if (off > worst_excess) {
            worst = i;
            worst_excess = off;
        }
    }
    int digits = got.dtype == NN_F64 || got.dtype == NN_I64 ? 17 : 10;
    if (wrong)
        fail_case("%s, %s %s: %" PRId64 " of %" PRId64 " elements are wrong; the worst is %s: "
                  "%.*g, expected %.*g, tolerance %.3g",
                  what, nn_dtype_name(got.dtype), shape_text(got.shape), wrong, got.count,
                  position_text(got.shape, worst), digits, got.values[worst], digits,
                  expected.values[worst], tolerances[worst * stride]);
}

static double storing_error(nn_dtype dtype, double size)
{
    double least = smallest_normal(dtype);
    double flushing = size < 2 * least ? least : smallest_normal(register_dtype(dtype));
    return flushing + (is_narrow_float(dtype) ? epsilon_of(dtype) * size : 0);
}

static double finite_or(const double *values, int64_t i, double fallback)
{
    return values && isfinite(values[i]) ? values[i] : fallback;
}

void expect_close(const char *what, array got, array expected, double ulps)
{
    enum { PRODUCTS_PER_TRUNCATION = 8 };
    nn_dtype dtype = expected.dtype;
    double epsilon = epsilon_of(register_dtype(dtype));
    double terms = (double)expected.terms;
    double truncations = expected.truncated && (is_narrow_float(dtype) || factor_epsilon() > 0)
                             ? terms / PRODUCTS_PER_TRUNCATION
                             : 0;

    double *tolerances = scratch((size_t)expected.count * sizeof *tolerances);
    for (int64_t i = 0; i < expected.count; i++) {
        double size = fabs(expected.values[i]);
        double magnitude = finite_or(expected.magnitudes, i, size);
        double computing = ulps * (1 + log2(terms)) * epsilon * magnitude;
        double truncating =
            truncations * epsilon * size + 3 * truncations * epsilon / sqrt(terms) * magnitude;
        double flushing = size < smallest_normal(dtype) ? smallest_normal(dtype) : 0;
        tolerances[i] = ulps == 0 ? flushing
                                  : computing + truncating + storing_error(dtype, size) +
                                        finite_or(expected.allowances, i, 0);
    }
    compare(what, got, expected, tolerances, 1);
}

void expect_rounded_within(const char *what, array got, array expected, double tolerance)
{
    double *tolerances = scratch((size_t)expected.count * sizeof *tolerances);
    for (int64_t i = 0; i < expected.count; i++)
        tolerances[i] = tolerance + storing_error(expected.dtype, fabs(expected.values[i]));
    compare(what, got, expected, tolerances, 1);
}

void expect_within(const char *what, array got, array expected, double tolerance)
{
    compare(what, got, expected, &tolerance, 0);
}

// A number is listed to six decimals, and is the result of a few ops: 16 roundings in all.
#define LISTED_DECIMAL 1e-6

void expect_list(const char *what, nn_tensor got, const char *numbers)
{
    array values = download(got.context ? got.context : context(USUAL), got);
    int64_t listed = 1;
    for (const char *letter = numbers; *letter; letter++)
        listed += *letter == ',';
    expect(values.count >= listed && values.count % listed == 0, "%s is %s, expected %s", what,
           shape_text(values.shape), numbers);

    array expected = parse_array(values.dtype, values.shape, numbers);
    double *tolerances = scratch((size_t)expected.count * sizeof *tolerances);
    for (int64_t i = 0; nn_dtype_is_float(values.dtype) && i < expected.count; i++)
        tolerances[i] = LISTED_DECIMAL + 16 * epsilon_of(NN_F32) * fabs(expected.values[i]);
    compare(what, values, expected, tolerances, 1);
}
