// Reductions, running sums and sorting.
#include "families.h"
#include "harness/op.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

// The elements that make one result.
typedef struct group {
    const double *values;
    int64_t count;
    double parameter; // a variance's correction, or a norm's order
    double magnitude; // set by a reference whose error is not in proportion to its result
} group;

typedef enum result_dtype { KEPT, SUMMED, FLOATING, POSITION, TRUTH } result_dtype;

typedef struct reduction {
    const char *name;
    nn_tensor (*op)(nn_tensor x, nn_axes axes, bool keep); // NULL: it has a parameter
    double (*reference)(group *self);
    uint32_t dtypes;
    result_dtype result;
    int order;
    double ulps;
    const char *const *calls;
} reduction;

static double sum(group *self)
{
    long double total = 0;
    for (int64_t i = 0; i < self->count; i++) {
        total += self->values[i];
        self->magnitude += fabs(self->values[i]);
    }
    return (double)total;
}

static double mean(group *self)
{
    double total = sum(self);
    self->magnitude /= (double)self->count;
    return total / (double)self->count;
}

static double product(group *self)
{
    double total = 1;
    for (int64_t i = 0; i < self->count; i++)
        total *= self->values[i];
    self->magnitude = fabs(total) * sqrt((double)self->count); // every factor rounds
    return total;
}

static int64_t first_extreme(const group *self, double direction)
{
    int64_t best = 0;
    for (int64_t i = 0; i < self->count && !isnan(self->values[best]); i++)
        if (isnan(self->values[i]) || direction * self->values[i] > direction * self->values[best])
            best = i;
    return best;
}

static double argmin(group *self)
{
    return (double)first_extreme(self, -1);
}

static double argmax(group *self)
{
    return (double)first_extreme(self, 1);
}

static double smallest(group *self)
{
    return self->values[first_extreme(self, -1)];
}

static double largest(group *self)
{
    return self->values[first_extreme(self, 1)];
}

static double logsumexp(group *self)
{
    double top = self->count ? largest(self) : -INFINITY;
    if (!isfinite(top))
        return top;
    long double total = 0;
    for (int64_t i = 0; i < self->count; i++)
        total += exp(self->values[i] - top);
    self->magnitude = fabs(top) + log((double)total) + 1;
    return top + log((double)total);
}

static double variance(group *self)
{
    double centre = mean(self);
    long double total = 0;
    for (int64_t i = 0; i < self->count; i++)
        total += (self->values[i] - centre) * (self->values[i] - centre);
    double result = (double)total / fmax(0, (double)self->count - self->parameter);
    self->magnitude = result + FLT_EPSILON * centre * centre; // the mean's own error, squared
    return result;
}

static double count_nonzero(const group *self)
{
    double total = 0;
    for (int64_t i = 0; i < self->count; i++)
        total += self->values[i] != 0;
    return total;
}

static double norm(group *self)
{
    double order = self->parameter;
    if (order == 0)
        return count_nonzero(self);
    long double total = isinf(order) && self->count ? fabs(self->values[0]) : 0;
    for (int64_t i = 0; i < self->count; i++) {
        double size = fabs(self->values[i]);
        if (!isinf(order))
            total += pow(size, order);
        else if (isnan(size) || (order > 0 ? size > total : size < total))
            total = size;
    }
    return isinf(order) ? (double)total : pow((double)total, 1 / order);
}

static double any(group *self)
{
    return count_nonzero(self) > 0;
}

static double all(group *self)
{
    return count_nonzero(self) == (double)self->count;
}

#define FEW_SHAPES "3x7 axes=1", "3x7 axes=0 keep", "2x3x4 axes=0,-1", "2x5", "scalar", "4x1 axes=1"
// Rows and columns, few and many, short and long: each has a path of its own in a tuned kernel.
#define MANY_SHAPES(kind)                                                                          \
    "5x31" kind " axes=1", "5x33" kind " axes=1", "3x65" kind " axes=1", "2x257" kind " axes=1",   \
        "3x1025" kind " axes=1", "513x2" kind " axes=1", "65x17" kind " axes=0",                   \
        "1031x3" kind " axes=0", "3x1031" kind " axes=0", "9x7x5x6" kind " axes=0,2,3",            \
        "4x37x9" kind " axes=1", "4099" kind, "131101" kind, "3x40009" kind " axes=1",             \
        "40009x3" kind " axes=0", "521x130" kind " axes=0", "521x130" kind " axes=1",              \
        "8x19x23x21" kind " axes=0,2,3", "15013x72" kind " axes=0", "5x49x4500" kind " axes=1",    \
        "3x3x120004" kind " axes=1", "270x4004" kind " axes=1"
#define EDGES "31x31:edges axes=0 values", "15x2:edges axes=1 values floats"

static const char *const sum_calls[] = {
    FEW_SHAPES,   MANY_SHAPES(""), "*17x67 axes=1", EDGES,
    "0x3 axes=0", "0x3 axes=1",    "2x3 axes=",     "2x1x2x3x1x2x2x3 axes=1,3,4,7",
    NULL};
static const char *const mean_calls[] = {FEW_SHAPES, "0x3 axes=0 values", "70001x2:0~9 axes=0",
                                         NULL};
static const char *const product_calls[] = {FEW_SHAPES,
                                            "0x3 axes=0",
                                            "3x4=0,2,3,1.5,0,0,2 axes=1",
                                            "3x521:0.9~1.1 axes=1 floats",
                                            "20011x2:0.99~1.01 axes=0 floats",
                                            NULL};
static const char *const extreme_calls[] = {"3x7:distinct axes=1",
                                            "3x7:distinct axes=0 keep",
                                            "2x3x4:distinct axes=0,-1",
                                            "scalar",
                                            "4x1 axes=1",
                                            MANY_SHAPES(" values"),
                                            EDGES,
                                            "3x9=-inf axes=1 values floats",
                                            "3x9=inf axes=1 values floats",
                                            NULL};
static const char *const position_calls[] = {FEW_SHAPES,
                                             MANY_SHAPES(""),
                                             EDGES,
                                             "3x700:ties axes=1",
                                             "700x3:ties axes=0",
                                             "50021:ties",
                                             "3x70=-inf axes=1 values floats",
                                             "3x70=inf axes=1 values floats",
                                             "2x90=1,5,nan,9,nan axes=1 values floats",
                                             NULL};
static const char *const logsumexp_calls[] = {
    FEW_SHAPES, "5x300:-90~90 axes=1", "0x3 axes=0 values",
    "3x2=-inf,-inf,inf,0,1000,1000 axes=1 values floats", NULL};
static const char *const variance_calls[] = {"3x7 axes=1",
                                             "5x4 axes=0 keep by=1",
                                             "2x3x4 axes=0,2",
                                             "3x1031 axes=1 by=1",
                                             "3x257:99~101 axes=1 values",
                                             "30011x3:9~11 axes=0 values",
                                             NULL};
static const char *const norm_calls[] = {"3x7 axes=1 by=2",
                                         "3x7 axes=0 by=1",
                                         "2x5 by=3 keep",
                                         "3x7:distinct axes=1 by=inf values",
                                         "3x7:distinct axes=1 by=-inf values",
                                         "4x3:0.2~2 axes=1 by=0.5",
                                         "3x7:ties axes=1 by=0 values",
                                         "2x1031 axes=1 by=2",
                                         "2x2=0 axes=1 by=2 values",
                                         NULL};
static const char *const truth_calls[] = {"9x3:ties axes=1", "2x9:ties axes=0 keep", "0x3 axes=0",
                                          "2x1031=0 axes=1", "2x1031=1 axes=1",      NULL};

#define OP(name) #name, nn_##name

static const reduction reductions[] = {
    {OP(sum), sum, ANY_DTYPE, SUMMED, 2, 1, sum_calls},
    {OP(mean), mean, ANY_DTYPE, FLOATING, 2, 2, mean_calls},
    {OP(prod), product, ANY_DTYPE, SUMMED, 2, 1, product_calls},
    {OP(min), smallest, ANY_DTYPE, KEPT, 2, 0, extreme_calls},
    {OP(max), largest, ANY_DTYPE, KEPT, 2, 0, extreme_calls},
    {OP(argmin), argmin, NUMBERS, POSITION, 0, 0, position_calls},
    {OP(argmax), argmax, NUMBERS, POSITION, 0, 0, position_calls},
    {OP(logsumexp), logsumexp, FLOATS, FLOATING, 2, 4, logsumexp_calls},
    {"variance", NULL, variance, FLOATS, FLOATING, 2, 4, variance_calls},
    {"norm", NULL, norm, FLOATS, FLOATING, 2, 6, norm_calls},
    {OP(any), any, ANY_DTYPE, TRUTH, 0, 0, truth_calls},
    {OP(all), all, ANY_DTYPE, TRUTH, 0, 0, truth_calls},
};

static nn_tensor build_reduction(const call *call, const nn_tensor *x)
{
    const reduction *row = call->data;
    nn_axes axes = axes_option(call, "axes");
    bool keep = has_option(call->text, "keep");
    if (row->op)
        return row->op(x[0], axes, keep);
    return op_is(call, "norm") ? nn_norm(x[0], option(call, "by", 0), axes, keep)
                               : nn_variance(x[0], axes, option(call, "by", 0), keep);
}

static nn_dtype dtype_of_result(result_dtype result, nn_dtype dtype)
{
    if (result == POSITION || (result == SUMMED && !nn_dtype_is_float(dtype)))
        return index_dtype();
    return result == TRUTH ? NN_BOOL : result == FLOATING ? floating(dtype) : dtype;
}

static array reduction_reference(const call *call, const array *x)
{
    const reduction *row = call->data;
    bool reduced[NN_MAX_RANK];
    mark_axes(axes_option(call, "axes"), x->shape.rank, reduced);
    nn_shape shape = {0};
    nn_axes order = {0}; // the kept axes, and then the reduced ones
    int64_t length = 1;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!reduced[axis])
            order.axes[order.count++] = axis;
        if (!reduced[axis] || has_option(call->text, "keep"))
            shape.sizes[shape.rank++] = reduced[axis] ? 1 : x->shape.sizes[axis];
    }
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (reduced[axis]) {
            order.axes[order.count++] = axis;
            length *= x->shape.sizes[axis];
        }
    array groups = permuted(x[0], order);
    array y = new_sums(dtype_of_result(row->result, x->dtype), shape, length);
    double parameter = option(call, "by", 0);
    for (int64_t i = 0; i < y.count; i++) {
        group members = {groups.values + i * length, length, parameter, 0};
        y.values[i] = row->reference(&members);
        y.magnitudes[i] = fmax(members.magnitude, fabs(y.values[i]));
    }
    return y;
}

// ---- Along one axis -----------------------------------------------------------------------------

static nn_tensor build_cumsum(const call *call, const nn_tensor *x)
{
    return nn_cumsum(x[0], (int32_t)whole_option(call, "axis", -1));
}

static array cumsum_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    array rows = swapped(x[0], axis, x->shape.rank - 1);
    int64_t length = size_from_end(rows, 1);
    array y = new_sums(dtype_of_result(SUMMED, x->dtype), rows.shape, length);
    for (int64_t i = 0; i < y.count; i++) {
        if (i % length > 0) {
            y.values[i] = y.values[i - 1];
            y.magnitudes[i] = y.magnitudes[i - 1];
        }
        add_term(y, i, rows.values[i]);
    }
    return swapped(y, axis, x->shape.rank - 1);
}

typedef struct entry {
    double value;
    int64_t position;
} entry;

static int compare_entries(const void *first, const void *second, void *descending)
{
    const entry *a = first;
    const entry *b = second;
    int order = isnan(a->value) || isnan(b->value) ? (isnan(a->value) != 0) - (isnan(b->value) != 0)
                                                   : (a->value > b->value) - (a->value < b->value);
    if (order == 0)
        return a->position < b->position ? -1 : 1;
    return *(const bool *)descending ? -order : order;
}

static nn_tensor build_sort(const call *call, const nn_tensor *x)
{
    int32_t axis = (int32_t)whole_option(call, "axis", -1);
    bool descending = has_option(call->text, "descending");
    if (!op_is(call, "topk"))
        return (op_is(call, "arg") ? nn_argsort : nn_sort)(x[0], axis, descending);
    nn_tensor indices = NN_NO_TENSOR;
    nn_tensor values = nn_topk(x[0], whole_option(call, "k", 0), axis, descending, &indices);
    return has_option(call->text, "indices") ? indices : values;
}

static array sort_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    int last = x->shape.rank - 1;
    bool descending = has_option(call->text, "descending");
    bool indices = op_is(call, "arg") || has_option(call->text, "indices");
    array rows = swapped(x[0], axis, last);
    int64_t length = rows.shape.sizes[last];
    nn_shape shape = rows.shape;
    int64_t kept = shape.sizes[last] = whole_option(call, "k", length);
    array y = new_array(indices ? index_dtype() : x->dtype, shape);
    entry *entries = scratch((size_t)length * sizeof *entries);
    for (int64_t row = 0; row * kept < y.count; row++) {
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){rows.values[row * length + i], i};
        qsort_r(entries, (size_t)length, sizeof *entries, compare_entries, &descending);
        for (int64_t i = 0; i < kept; i++)
            y.values[row * kept + i] = indices ? (double)entries[i].position : entries[i].value;
    }
    return swapped(y, axis, last);
}

static const char *const sort_calls[] = {"3x7:distinct",
                                         "8x2:distinct axis=0 descending",
                                         "2x1",
                                         "2x0",
                                         "2x37:ties values",
                                         "2x37:ties descending values",
                                         "31:edges values",
                                         "31:edges descending values",
                                         "2x300 values",
                                         NULL};

static const op_row rows[] = {
    {"cumsum", build_cumsum, cumsum_reference, ANY_DTYPE, 2, 2,
     CALLS("*3x7", "5x3 axis=0", "2x3x4 axis=1", "2x1", "0x3", "2x257", "3x1025", "300x5 axis=0",
           "2x40009", "521x67", "31:edges values")},
    {"sort", build_sort, sort_reference, NUMBERS, 2, 0, sort_calls},
    {"argsort", build_sort, sort_reference, NUMBERS, 0, 0, sort_calls},
    {"topk", build_sort, sort_reference, NUMBERS, 1, 0,
     CALLS("3x7:distinct k=3 descending", "6x2:distinct k=1 axis=0", "5 k=0 values",
           "2x37:ties k=5 descending indices values", "2x9:ties k=1 indices values")},
};

void add_reduction_cases(void)
{
    for (const reduction *row = reductions; row < reductions + COUNT(reductions); row++)
        add_ops("reduction",
                &(op_row){row->name, build_reduction, reduction_reference, row->dtypes, row->order,
                          row->ulps, row->calls, .epilogue = row->op == nn_sum, .data = row},
                1);
    add_ops("reduction", rows, COUNT(rows));
}
