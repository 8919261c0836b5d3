// Comparing a result with what was expected, within a tolerance that follows from the dtype and
// from the length of the sums.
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

// The error of a blocked sum grows with the logarithm of its length. A narrow float is computed in
// f32, and then rounded; its partial sums may be rounded too, and those errors add like noise.
void expect_close(const char *what, array got, array expected, double ulps)
{
    bool narrow = is_narrow_float(expected.dtype);
    double terms = (double)expected.terms;
    double depth = fmax(1 + log2(terms), expected.unblocked ? terms / 2 : 0);
    double computing = ulps * depth * epsilon_of(narrow ? NN_F32 : expected.dtype);
    double storing = narrow && ulps > 0 ? epsilon_of(expected.dtype) : 0;
    double partial = terms > 1 ? 2 * storing / sqrt(terms) : 0;
    double flushing = smallest_normal(expected.dtype);

    double *tolerances = scratch((size_t)expected.count * sizeof *tolerances);
    for (int64_t i = 0; i < expected.count; i++) {
        double size = fabs(expected.values[i]);
        double magnitude = size;
        if (expected.magnitudes && isfinite(expected.magnitudes[i]))
            magnitude = expected.magnitudes[i];
        tolerances[i] = (computing + partial) * magnitude + storing * size + flushing;
    }
    compare(what, got, expected, tolerances, 1);
}

void expect_within(const char *what, array got, array expected, double tolerance)
{
    compare(what, got, expected, &tolerance, 0);
}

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
        tolerances[i] = 1e-6 + 2e-6 * fabs(expected.values[i]);
    compare(what, values, expected, tolerances, 1);
}
