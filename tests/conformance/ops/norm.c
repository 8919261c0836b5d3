// Softmax and the norms: ops that rescale groups of elements by the group's own statistics.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static const double EPSILON = 1e-3; // large enough to show if it is lost or misplaced

static nn_tensor build_softmax(const call *call, const nn_tensor *x)
{
    int32_t axis = (int32_t)whole_option(call, "axis", -1);
    return (op_is(call, "log") ? nn_log_softmax : nn_softmax)(x[0], axis);
}

static array softmax_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    bool logarithm = op_is(call, "log");
    array rows = swapped(x[0], axis, x->shape.rank - 1);
    int64_t length = size_from_end(rows, 1);
    array y = new_formulas(x->dtype, rows.shape);
    for (int64_t start = 0; start < y.count; start += length) {
        double top = -INFINITY;
        long double total = 0;
        for (int64_t i = start; i < start + length; i++)
            top = fmax(top, rows.values[i]);
        for (int64_t i = start; i < start + length; i++)
            total += exp(rows.values[i] - top);
        double shift = log((double)total);
        for (int64_t i = start; i < start + length; i++) {
            double value = rows.values[i] - top - shift;
            double size = 1 + fabs(value); // the exponent's rounding is magnified
            y.values[i] = logarithm ? value : exp(value);
            y.magnitudes[i] = logarithm ? size : size * y.values[i];
        }
    }
    return swapped(y, axis, x->shape.rank - 1);
}

// ---- Norms --------------------------------------------------------------------------------------

// The operands are x, weight and bias, and for batch_norm then the mean and the variance.
static nn_tensor build_norm(const call *call, const nn_tensor *x)
{
    int32_t axes = (int32_t)whole_option(call, "axes", 1);
    if (op_is(call, "layer"))
        return nn_layer_norm(x[0], axes, x[1], x[2], EPSILON);
    if (op_is(call, "rms"))
        return nn_rms_norm(x[0], axes, x[1], EPSILON);
    if (op_is(call, "group"))
        return nn_group_norm(x[0], whole_option(call, "groups", 1), x[1], x[2], EPSILON);
    if (!op_is(call, "training"))
        return nn_batch_norm(x[0], x[3], x[4], x[1], x[2], EPSILON);
    nn_tensor mean = NN_NO_TENSOR;
    nn_tensor variance = NN_NO_TENSOR;
    nn_tensor y = nn_batch_norm_training(x[0], x[1], x[2], EPSILON, &mean, &variance);
    return has_option(call->text, "mean")       ? mean
           : has_option(call->text, "variance") ? variance
                                                : y;
}

// Element i belongs to member i / run % count.
typedef struct partition {
    int64_t run, count;
} partition;

static int64_t member(partition self, int64_t i)
{
    return i / self.run % self.count;
}

// Which elements share statistics, and which share a weight.
static void partition_elements(const call *call, array x, partition *groups, partition *weights)
{
    bool by_channel = op_is(call, "batch") || op_is(call, "group");
    int first = by_channel ? 2 : x.shape.rank - (int)whole_option(call, "axes", 1);
    int64_t inner = 1;
    for (int axis = first; axis < x.shape.rank; axis++)
        inner *= x.shape.sizes[axis];
    *weights = by_channel ? (partition){inner, x.shape.sizes[1]} : (partition){1, inner};
    if (op_is(call, "group"))
        inner *= x.shape.sizes[1] / whole_option(call, "groups", 1);
    *groups = op_is(call, "batch") ? *weights : (partition){inner, x.count / inner};
}

static void measure(array x, partition groups, bool centred, array mean, array variance)
{
    long double *sums = scratch(2 * (size_t)groups.count * sizeof *sums);
    long double *squares = sums + groups.count;
    for (int64_t i = 0; centred && i < x.count; i++)
        sums[member(groups, i)] += x.values[i] * (long double)groups.count / x.count;
    for (int64_t i = 0; i < x.count; i++) {
        long double deviation = x.values[i] - sums[member(groups, i)];
        squares[member(groups, i)] += deviation * deviation * groups.count / x.count;
    }
    for (int64_t i = 0; i < groups.count; i++) {
        add_term(variance, i, (double)squares[i]);
        add_term(mean, i, (double)sums[i]);
        mean.magnitudes[i] += sqrt(variance.values[i]);
    }
}

static array norm_reference(const call *call, const array *x)
{
    partition groups;
    partition weights;
    partition_elements(call, x[0], &groups, &weights);
    array mean = x[3];
    array variance = x[4];
    if (!mean.values) {
        nn_dtype dtype = is_narrow_float(x->dtype) ? NN_F32 : x->dtype;
        mean = new_formulas(dtype, NN_SHAPE(groups.count));
        variance = new_formulas(dtype, mean.shape);
        measure(x[0], groups, !op_is(call, "rms"), mean, variance);
    }
    if (has_option(call->text, "mean"))
        return mean;
    if (has_option(call->text, "variance")) {
        for (int64_t i = 0; i < groups.count; i++)
            variance.values[i] *= (double)x->count / (double)(x->count - groups.count);
        return variance;
    }
    array y = new_formulas(x->dtype, x->shape);
    for (int64_t i = 0; i < y.count; i++) {
        double centre = mean.values[member(groups, i)];
        double weight = x[1].values ? x[1].values[member(weights, i)] : 1;
        double factor = weight / sqrt(variance.values[member(groups, i)] + EPSILON);
        add_term(y, i, (x->values[i] - centre) * factor);
        add_term(y, i, x[2].values ? x[2].values[member(weights, i)] : 0);
        y.magnitudes[i] += fabs(centre * factor) + fabs(weight) / 4; // for the mean's own error
    }
    return y;
}

static nn_tensor build_normalize(const call *call, const nn_tensor *x)
{
    return nn_normalize(x[0], option(call, "order", 2), (int32_t)whole_option(call, "axis", -1),
                        EPSILON);
}

static array normalize_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    double order = option(call, "order", 2);
    array rows = swapped(x[0], axis, x->shape.rank - 1);
    int64_t length = size_from_end(rows, 1);
    array y = new_formulas(x->dtype, rows.shape);
    for (int64_t start = 0; start < y.count; start += length) {
        double total = 0;
        for (int64_t i = start; i < start + length; i++)
            total += pow(fabs(rows.values[i]), order);
        double norm = pow(total, 1 / order);
        for (int64_t i = start; i < start + length; i++)
            add_term(y, i, rows.values[i] / (norm < EPSILON ? EPSILON : norm));
    }
    return swapped(y, axis, x->shape.rank - 1);
}

static const char *const softmax_calls[] = {"3x7",
                                            "5x3 axis=0",
                                            "2x3x4 axis=1",
                                            "3x1",
                                            "0x4",
                                            "2x4=-inf,0,1,-inf,1000,1000,-1000,999 values",
                                            "2x2=-inf,-inf,inf,0 values",
                                            "4x31:-40~40",
                                            "**9x33",
                                            "5x64",
                                            "5x65",
                                            "3x257",
                                            "2x1025",
                                            "300x10",
                                            "2x4099",
                                            "521x130",
                                            "3x30011",
                                            NULL};

static const op_row rows[] = {
    {"softmax", build_softmax, softmax_reference, FLOATS, 3, 3, softmax_calls, "softmax",
     .gradient_cancels = true, .epilogue = true},
    {"log_softmax", build_softmax, softmax_reference, FLOATS, 3, 3, softmax_calls, "softmax"},
    {"layer_norm", build_norm, norm_reference, FLOATS, 2, 4,
     CALLS("3x7 7 7", "2x3x4 3x4 3x4 axes=2", "5 none none", "3x5 5 none", "3x5 none 5", "3x1 1 1",
           "0x4 4 4", "**9x33 33 33", "5x64 64 64", "3x257 257 257", "2x1025 1025 1025",
           "300x6 6 6", "4x130:999~1001 130 130 values", "521x128 128 128", "3x8209 8209 8209"),
     "layer_norm", .epilogue = true},
    {"rms_norm", build_norm, norm_reference, FLOATS, 2, 4,
     CALLS("3x7 7", "2x3x4 3x4 axes=2", "5 none", "9x65 65", "2x1025 1025", "259x130 130"),
     "layer_norm"},
    {"group_norm", build_norm, norm_reference, FLOATS, 2, 4,
     CALLS("2x6x3 6 6 groups=2", "2x4x2x3 none none groups=4", "3x4 4 4",
           "2x32x5x7 32 32 groups=8"),
     "layer_norm"},
    {"batch_norm", build_norm, norm_reference, FLOATS, 2, 4,
     CALLS("2x3x2x2 3 3 3 3:0.5~2", "1x4 none none 4 4:0.5~2", "2x17x5x7 17 17 17 17:0.5~2")},
    {"batch_norm_training", build_norm, norm_reference, FLOATS, 2, 4,
     CALLS("2x3x2x2 3 3", "5x4 none none", "1x2x7 2 2", "3x17x5x7 17 17", "8x35x14x15 35 35",
           "4x3x9x9:999~1001 3 3 values", "3x5x4 5 5 mean values", "3x5x4 5 5 variance values",
           "9x5x40:99~101 5 5 variance values")},
    {"normalize", build_normalize, normalize_reference, FLOATS, 2, 4,
     CALLS("3x7", "5x3 axis=0 order=1", "2x4 order=3", "2x2=0,0,1e-4,0 values")},
};

void add_norm_cases(void)
{
    add_ops("norm", rows, COUNT(rows));
}
