// Ops that follow indices: the gather and scatter kernels.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static int32_t axis_of(const call *call)
{
    return (int32_t)whole_option(call, "axis", 0);
}

static int front_axis(const call *call, array x)
{
    return axis_of(call) < 0 ? axis_of(call) + x.shape.rank : axis_of(call);
}

static nn_tensor build_take(const call *call, const nn_tensor *x)
{
    return op_is(call, "embedding") ? nn_embedding(x[0], x[1]) : nn_take(x[0], axis_of(call), x[1]);
}

static array take_reference(const call *call, const array *x)
{
    int axis = front_axis(call, x[0]);
    array indices = x[1];
    nn_shape shape = without_axis(x->shape, axis);
    int64_t inner = 1;
    for (int later = axis; later < shape.rank; later++)
        inner *= shape.sizes[later];
    for (int i = 0; i < indices.shape.rank; i++)
        shape = with_axis(shape, axis + i, indices.shape.sizes[i]);
    array y = new_array(x->dtype, shape);
    for (int64_t i = 0; i < y.count; i++) {
        int64_t outer = i / inner / indices.count;
        int64_t index = (int64_t)indices.values[i / inner % indices.count];
        y.values[i] = x->values[(outer * x->shape.sizes[axis] + index) * inner + i % inner];
    }
    return y;
}

static nn_tensor build_gather(const call *call, const nn_tensor *x)
{
    return nn_gather(x[0], axis_of(call), x[1]);
}

static array gather_reference(const call *call, const array *x)
{
    int axis = front_axis(call, x[0]);
    array y = new_array(x->dtype, x[1].shape);
    FOR_EACH(place, y.shape)
    {
        cursor from = place;
        from.at[axis] = (int64_t)x[1].values[place.flat];
        y.values[place.flat] = value_at(x[0], &from);
    }
    return y;
}

static nn_tensor build_scatter(const call *call, const nn_tensor *x)
{
    return (op_is(call, "add") ? nn_scatter_add : nn_scatter)(x[0], axis_of(call), x[1], x[2]);
}

static array scatter_reference(const call *call, const array *x)
{
    int axis = front_axis(call, x[0]);
    bool adds = op_is(call, "add");
    array y = new_sums(x->dtype, x->shape, 2 + x[1].shape.sizes[axis] / x->shape.sizes[axis]);
    for (int64_t i = 0; i < y.count; i++)
        add_term(y, i, x->values[i]);
    FOR_EACH(place, x[1].shape)
    {
        cursor to = place;
        to.at[axis] = (int64_t)x[1].values[place.flat];
        if (!adds)
            y.values[flat_index(y, &to)] = 0;
        add_running_term(y, flat_index(y, &to), value_at(x[2], &place));
    }
    return y;
}

// ---- Combining ----------------------------------------------------------------------------------

static nn_combination combination_of(const call *call)
{
    static const char *const names[] = {"sum", "mean", "product", "min", "max"};
    for (int i = 0; i < COUNT(names); i++)
        if (has_option(call->text, names[i]))
            return (nn_combination)i;
    return NN_COMBINE_SUM;
}

static nn_tensor build_combining(const call *call, const nn_tensor *x)
{
    if (op_is(call, "index_add"))
        return nn_index_add(x[0], axis_of(call), x[1], x[2]);
    if (op_is(call, "segment"))
        return nn_segment_reduce(x[0], axis_of(call), x[1], whole_option(call, "count", 0),
                                 combination_of(call));
    return nn_scatter_reduce(x[0], axis_of(call), x[1], x[2], combination_of(call),
                             has_option(call->text, "self"));
}

static double combine(nn_combination how, double a, double b)
{
    if (how == NN_COMBINE_MIN || how == NN_COMBINE_MAX)
        return isnan(a) || (how == NN_COMBINE_MIN ? a < b : a > b) ? a : b;
    return how == NN_COMBINE_PRODUCT ? a * b : a + b;
}

// The indices have the source's rank, and broadcast to `used`, the part of it that counts.
static array combined(const call *call, array x, array indices, array source, nn_shape used,
                      bool includes_self)
{
    int axis = front_axis(call, x);
    nn_combination how = combination_of(call);
    array y = new_formulas(x.dtype, x.shape);
    array counts = new_array(NN_F64, x.shape);
    for (int64_t i = 0; i < y.count; i++) {
        y.values[i] = x.values[i];
        y.magnitudes[i] = fabs(x.values[i]);
        counts.values[i] = includes_self;
    }
    FOR_EACH(place, used)
    {
        cursor to = place;
        to.at[axis] = (int64_t)value_at(indices, &place);
        int64_t i = flat_index(y, &to);
        double value = value_at(source, &place);
        y.values[i] = counts.values[i]++ > 0 ? combine(how, y.values[i], value) : value;
        y.magnitudes[i] += fabs(y.values[i]);
    }
    for (int64_t i = 0; i < y.count; i++) {
        if (how == NN_COMBINE_PRODUCT)
            y.magnitudes[i] = counts.values[i] * fabs(y.values[i]);
        if (how == NN_COMBINE_MEAN && counts.values[i] > 0)
            y.values[i] /= counts.values[i];
        if (!nn_dtype_is_float(y.dtype))
            y.values[i] = floor(y.values[i]);
    }
    return y;
}

static array combining_reference(const call *call, const array *x)
{
    if (op_is(call, "scatter"))
        return combined(call, x[0], x[1], x[2], x[1].shape, has_option(call->text, "self"));
    int axis = front_axis(call, x[0]);
    nn_shape along = x->shape;
    for (int i = 0; i < along.rank; i++)
        along.sizes[i] = i == axis ? x[1].count : 1;
    array indices = reshaped(x[1], along);
    if (op_is(call, "index_add"))
        return combined(call, x[0], indices, x[2], x[2].shape, true);
    nn_shape shape = x->shape;
    shape.sizes[axis] = whole_option(call, "count", 0);
    array empty = parse_array(x->dtype, shape, has_option(call->text, "product") ? "1" : "0");
    return combined(call, empty, indices, x[0], x->shape, false);
}

static const char *const scatter_calls[] = {"*5x3 7x3:index:0~5 7x3",
                                            "3x6 2x4:i32:0~6 3x5 axis=-1",
                                            "2x4x3 2x5x3:index:0~4 scalar axis=1",
                                            "4 0:index 0",
                                            "1 9:i32=0 9",
                                            "7 700:i32:0~7 700",
                                            "37x33 90x33:index:0~37 90x33",
                                            "33x300 33x65:i32:0~300 33x65 axis=1",
                                            "50021 30011:i32:0~50021 30011",
                                            "3 20011:i32:0~3 20011",
                                            "300x67 521x67:i32:0~300 521x67",
                                            NULL};

static const op_row rows[] = {
    {"take", build_take, take_reference, ANY_DTYPE, 2, 0,
     CALLS("5x3 7:index:0~5", "2x4x3 2x3:i32:0~4 axis=1", "3x4 scalar:index=3 axis=-1",
           "3x2 0:index", "9x300 70:i32:0~300 axis=1")},
    {"embedding", build_take, take_reference, FLOATS, 2, 0,
     CALLS("*5x4 2x6:index:0~5", "3x1 3:i32=1,1,0", "37x65 90:i32:0~37",
           "65x128 8x67:i32:0~65 large", "1031x33 2000:index:0~1031", "3x260 1100:i32:0~3 large",
           "5x16 70:i32:0~5", "3x16 70:i32=2"),
     .kernel = "scatter"},
    {"gather", build_gather, gather_reference, ANY_DTYPE, 2, 0,
     CALLS("5x3 7x3:index:0~5", "3x6 2x4:i32:0~6 axis=-1", "2x4x3 2x5x2:index:0~4 axis=1",
           "4 0:index", "300 1031:i32:0~300", "259x67 259x130:i32:0~67 axis=1")},
    {"scatter", build_scatter, scatter_reference, ANY_DTYPE, 2, 0, scatter_calls},
    {"scatter_add", build_scatter, scatter_reference, NUMBERS, 2, 1, scatter_calls},
    {"index_add", build_combining, combining_reference, NUMBERS, 2, 1,
     CALLS("5x3 7:index:0~5 7x3", "2x4x3 5:i32:0~4 2x5x3 axis=-2", "4x2 0:index 0x2",
           "37x33 90:i32:0~37 90x33")},
    {"scatter_reduce", build_combining, combining_reference, NUMBERS, 2, 1,
     CALLS("5x3 4x3:index:0~5 4x3 sum", "3x4 2x5:i32:0~4 3x6 axis=1 mean self",
           "5x2 4x2:index:0~5 4x2 mean", "4x2 5x2:i32:0~4 5x2 product self",
           "4x2 5x2:i32:0~4 5x2 product", "4x2:-9~-3 5x2:i32:0~4 5x2:distinct min",
           "2x3=-2,0.5,2 2x5:index=1,0,2,1,0 2x5=1,-1,0,-0.5,1.5 axis=1 max self",
           "3x4:edges 9x4:i32:0~3 9x4:edges max self values floats", "4 0:index 0 max",
           "300x131 700x131:i32:0~300 700x131 min self values",
           "67x90 67x800:i32:0~90 67x800 axis=1 max values")},
    {"segment_reduce", build_combining, combining_reference, NUMBERS, 2, 1,
     CALLS("7x3 7:index:0~4 count=5", "7x3 7:i32:0~4 count=5 mean",
           "2x6 6:i32=2,0,2,2,3,0 count=4 axis=1 product",
           "3x2=0,2,3,0,1,2 3:i32=1 count=2 product",
           "*7x3:distinct 7:index=3,1,1,0,3,1,1 count=4 max", "5:distinct 5:i32:0~2 count=3 min",
           "0x2 0:index count=3 mean", "70x17 70:i32:0~9 count=9 max values",
           "3x900x150 900:i32:0~300 axis=1 count=300 min values")},
};

static void set_difference(void)
{
    const int64_t a[] = {9, -2, 4, 9, 7, 0};
    const int64_t b[] = {7, 100, 0, 7};
    int64_t result[COUNT(a)] = {0};
    int64_t count = nn_set_difference(context(USUAL), a, COUNT(a), b, COUNT(b), result);
    expect(count == 3 && result[0] == -2 && result[1] == 4 && result[2] == 9,
           "the result is not -2, 4, 9");
}

void add_indexing_cases(void)
{
    static const plain_case cases[] = {PLAIN(set_difference, CASE_TINY)};
    add_ops("indexing", rows, COUNT(rows));
    add_plain_cases("indexing", cases, COUNT(cases));
}
