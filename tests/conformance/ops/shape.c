// Ops that rearrange elements, and resizing.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static int32_t axis_of(const call *call)
{
    return (int32_t)whole_option(call, "axis", -1);
}

// The result has these positions of x along an axis, and `fill` for a position of -1.
static array picked(array x, int axis, const int64_t *positions, int64_t count, double fill)
{
    nn_shape shape = x.shape;
    shape.sizes[axis] = count;
    array y = new_array(x.dtype, shape);
    FOR_EACH(place, shape)
    {
        cursor from = place;
        from.at[axis] = positions[place.at[axis]];
        y.values[place.flat] = from.at[axis] < 0 ? fill : value_at(x, &from);
    }
    return y;
}

static array stepped(array x, int axis, int64_t start, int64_t step, int64_t count)
{
    int64_t *positions = scratch((size_t)count * sizeof *positions);
    for (int64_t i = 0; i < count; i++)
        positions[i] = start + i * step;
    return picked(x, axis, positions, count, 0);
}

// ---- The same elements in the same order: the call says which shape it `gives` ------------------

static nn_tensor build_reshape(const call *call, const nn_tensor *x)
{
    if (op_is(call, "reshape"))
        return nn_reshape(x[0], shape_option(call, "to"));
    if (op_is(call, "flatten"))
        return nn_flatten(x[0], (int32_t)whole_option(call, "first", 0), axis_of(call));
    return op_is(call, "unsqueeze") ? nn_unsqueeze(x[0], axis_of(call))
                                    : nn_squeeze(x[0], axes_option(call, "axes"));
}

static array reshape_reference(const call *call, const array *x)
{
    return reshaped(x[0], shape_option(call, "gives"));
}

// ---- Views --------------------------------------------------------------------------------------

static nn_tensor build_permute(const call *call, const nn_tensor *x)
{
    nn_axes axes = axes_option(call, "axes");
    return op_is(call, "permute") ? nn_permute(x[0], axes)
                                  : nn_transpose(x[0], axes.axes[0], axes.axes[1]);
}

static array permute_reference(const call *call, const array *x)
{
    nn_axes axes = axes_option(call, "axes");
    for (int i = 0; i < axes.count; i++)
        axes.axes[i] += axes.axes[i] < 0 ? x->shape.rank : 0;
    return op_is(call, "permute") ? permuted(x[0], axes)
                                  : swapped(x[0], axes.axes[0], axes.axes[1]);
}

static nn_tensor build_repeat(const call *call, const nn_tensor *x)
{
    return (op_is(call, "tile") ? nn_tile : nn_broadcast)(x[0], shape_option(call, "by"));
}

// Broadcasting is tiling along axes of size 1.
static array repeat_reference(const call *call, const array *x)
{
    array y = new_array(x->dtype, shape_option(call, "gives"));
    int added = y.shape.rank - x->shape.rank;
    FOR_EACH(place, y.shape)
    {
        cursor from = place;
        for (int axis = 0; axis < x->shape.rank; axis++)
            from.at[added + axis] %= x->shape.sizes[axis];
        y.values[place.flat] = value_at(x[0], &from);
    }
    return y;
}

static nn_tensor build_slice(const call *call, const nn_tensor *x)
{
    int64_t start = whole_option(call, "start", 0);
    if (op_is(call, "select"))
        return nn_select(x[0], axis_of(call), start);
    return nn_slice(x[0], axis_of(call), start, whole_option(call, "stop", INT64_MAX),
                    whole_option(call, "step", 1));
}

// Python's slice.indices.
static int64_t clipped(int64_t place, int64_t size, int64_t step)
{
    int64_t least = step < 0 ? -1 : 0;
    place += place < 0 ? size : 0;
    return place < least ? least : place > size + least ? size + least : place;
}

static array slice_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    int64_t step = whole_option(call, "step", 1);
    int64_t start = clipped(whole_option(call, "start", 0), x->shape.sizes[axis], step);
    int64_t stop = clipped(whole_option(call, "stop", INT64_MAX), x->shape.sizes[axis], step);
    if (op_is(call, "select"))
        return reshaped(stepped(x[0], axis, start, 1, 1), without_axis(x->shape, axis));
    int64_t count = 0;
    while (step > 0 ? start + count * step < stop : start + count * step > stop)
        count++;
    return stepped(x[0], axis, start, step, count);
}

static nn_tensor build_flip(const call *call, const nn_tensor *x)
{
    return nn_flip(x[0], axes_option(call, "axes"));
}

static array flip_reference(const call *call, const array *x)
{
    bool flipped[NN_MAX_RANK];
    mark_axes(axes_option(call, "axes"), x->shape.rank, flipped);
    array y = x[0];
    for (int axis = 0; axis < y.shape.rank; axis++)
        if (flipped[axis])
            y = stepped(y, axis, y.shape.sizes[axis] - 1, -1, y.shape.sizes[axis]);
    return y;
}

// The call names the `part` to return; its sizes are equal unless it gives `sizes`.
static nn_tensor build_split(const call *call, const nn_tensor *x)
{
    nn_shape sizes = shape_option(call, "sizes");
    nn_tensor parts[NN_MAX_RANK] = {0};
    nn_split(x[0], axis_of(call), sizes.rank ? sizes.sizes : NULL,
             (int32_t)whole_option(call, "count", sizes.rank), parts);
    return parts[whole_option(call, "part", 0)];
}

// ---- Padding and joining ------------------------------------------------------------------------

static nn_pad_mode pad_mode(const call *call)
{
    return has_option(call->text, "reflect")     ? NN_PAD_REFLECT
           : has_option(call->text, "replicate") ? NN_PAD_REPLICATE
           : has_option(call->text, "circular")  ? NN_PAD_CIRCULAR
                                                 : NN_PAD_CONSTANT;
}

static nn_tensor build_pad(const call *call, const nn_tensor *x)
{
    nn_shape by = shape_option(call, "by");
    return nn_pad(x[0], axis_of(call), by.sizes[0], by.sizes[1], pad_mode(call),
                  option(call, "value", 0));
}

static array pad_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    nn_shape by = shape_option(call, "by");
    int64_t size = x->shape.sizes[axis];
    int64_t count = by.sizes[0] + size + by.sizes[1];
    int64_t *positions = scratch((size_t)count * sizeof *positions);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = i - by.sizes[0];
        const int64_t outside[] = {[NN_PAD_CONSTANT] = -1,
                                   [NN_PAD_REFLECT] = at < 0 ? -at : 2 * (size - 1) - at,
                                   [NN_PAD_REPLICATE] = at < 0 ? 0 : size - 1,
                                   [NN_PAD_CIRCULAR] = at < 0 ? at + size : at - size};
        positions[i] = at >= 0 && at < size ? at : outside[pad_mode(call)];
    }
    return picked(x[0], axis, positions, count, option(call, "value", 0));
}

static nn_tensor build_join(const call *call, const nn_tensor *x)
{
    return (op_is(call, "stack") ? nn_stack : nn_concat)(x, call->count, axis_of(call));
}

static array join_reference(const call *call, const array *x)
{
    bool stacks = op_is(call, "stack");
    int axis = axis_option(call, "axis", x->shape.rank + stacks);
    array whole = {x->dtype, stacks ? with_axis(x->shape, axis, 0) : x->shape};
    whole.shape.sizes[axis] = 0;
    for (int i = 0; i < call->count; i++) {
        whole.shape.sizes[axis] += stacks ? 1 : x[i].shape.sizes[axis];
        whole.dtype = promoted(whole, x[i]);
    }
    whole = new_array(whole.dtype, whole.shape);
    int64_t start = 0;
    for (int i = 0; i < call->count; i++) {
        nn_shape shape = stacks ? with_axis(x[i].shape, axis, 1) : x[i].shape;
        FOR_EACH(place, shape)
        {
            cursor to = place;
            to.at[axis] += start;
            whole.values[flat_index(whole, &to)] = x[i].values[place.flat];
        }
        start += shape.sizes[axis];
    }
    return whole;
}

static nn_tensor build_triangle(const call *call, const nn_tensor *x)
{
    return (op_is(call, "tril") ? nn_tril : nn_triu)(x[0], whole_option(call, "diagonal", 0));
}

static array triangle_reference(const call *call, const array *x)
{
    array y = copy_of(x[0]);
    int64_t diagonal = whole_option(call, "diagonal", 0);
    FOR_EACH(place, y.shape)
    {
        int64_t height = place.at[y.shape.rank - 1] - place.at[y.shape.rank - 2];
        if (op_is(call, "tril") ? height > diagonal : height < diagonal)
            y.values[place.flat] = 0;
    }
    return y;
}

// ---- Resizing -----------------------------------------------------------------------------------

static nn_resize_mode resize_mode(const call *call)
{
    return has_option(call->text, "bilinear")  ? NN_RESIZE_BILINEAR
           : has_option(call->text, "corners") ? NN_RESIZE_BILINEAR_CORNERS
                                               : NN_RESIZE_NEAREST;
}

static nn_tensor build_resize(const call *call, const nn_tensor *x)
{
    nn_shape to = shape_option(call, "to");
    if (op_is(call, "3d"))
        return nn_resize3d(x[0], to.sizes[0], to.sizes[1], to.sizes[2], resize_mode(call));
    return nn_resize(x[0], to.sizes[0], to.sizes[1], resize_mode(call));
}

static double source_position(nn_resize_mode mode, double i, double from, double to)
{
    if (mode == NN_RESIZE_NEAREST)
        return floor(i * from / to);
    if (mode == NN_RESIZE_BILINEAR)
        return fmax(0, (i + 0.5) * from / to - 0.5);
    return to > 1 ? i * (from - 1) / (to - 1) : 0;
}

static array resized_axis(array x, int axis, int64_t size, nn_resize_mode mode)
{
    nn_shape shape = x.shape;
    shape.sizes[axis] = size;
    array y = new_formulas(x.dtype, shape);
    double largest = largest_size(x);
    FOR_EACH(place, shape)
    {
        double at = source_position(mode, (double)place.at[axis], (double)x.shape.sizes[axis],
                                    (double)size);
        cursor from = place;
        from.at[axis] = (int64_t)at;
        double first = value_at(x, &from);
        from.at[axis] += at > floor(at) && from.at[axis] + 1 < x.shape.sizes[axis];
        y.values[place.flat] = first + (at - floor(at)) * (value_at(x, &from) - first);
        y.magnitudes[place.flat] = mode == NN_RESIZE_NEAREST ? 0 : largest;
    }
    return y;
}

static array resize_reference(const call *call, const array *x)
{
    nn_shape to = shape_option(call, "to");
    array y = x[0];
    for (int i = 0; i < to.rank; i++)
        y = resized_axis(y, x->shape.rank - to.rank + i, to.sizes[i], resize_mode(call));
    return y;
}

// ---- Rolling ------------------------------------------------------------------------------------

static nn_tensor build_roll(const call *call, const nn_tensor *x)
{
    return nn_roll(x[0], (int32_t)whole_option(call, "axis", -1), whole_option(call, "by", 0));
}

static array roll_reference(const call *call, const array *x)
{
    int axis = axis_option(call, "axis", x->shape.rank);
    int64_t size = x->shape.sizes[axis];
    array y = new_array(x->dtype, x->shape);
    FOR_EACH(place, x->shape)
    {
        cursor to = place;
        to.at[axis] = (place.at[axis] + whole_option(call, "by", 0) + 9 * size) % size;
        y.values[flat_index(y, &to)] = x->values[place.flat];
    }
    return y;
}

static const char *const triangle_calls[] = {
    "4x5", "2x4x3 diagonal=1", "3x3 diagonal=-1", "3x3 diagonal=9", "31x31:edges values", NULL};

static const op_row rows[] = {
    {"reshape", build_reshape, reshape_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3x4 to=4,-1 gives=4,6", "6x4 to=2,3,2,2 gives=2,3,2,2", "1x1",
           "0x3 to=3,0 gives=3,0")},
    {"flatten", build_reshape, reshape_reference, ANY_DTYPE, 1, 0,
     CALLS("2x3x4 gives=24", "2x3x4x2 first=1 axis=2 gives=2,12,2", "scalar gives=1")},
    {"squeeze", build_reshape, reshape_reference, ANY_DTYPE, 1, 0,
     CALLS("1x3x1x2 gives=3,2", "1x3x1 axes=-1 gives=1,3")},
    {"unsqueeze", build_reshape, reshape_reference, ANY_DTYPE, 1, 0,
     CALLS("3x2 axis=1 gives=3,1,2", "3x2 gives=3,2,1", "scalar axis=0 gives=1")},
    {"permute", build_permute, permute_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3x4 axes=2,0,-2", "2x1x2x3x1x2x2x3 axes=7,2,0,5,1,6,4,3", "3x17x9x10 axes=0,2,3,1",
           "4x35x21x19 axes=0,2,3,1", "4x21x19x35 axes=0,3,1,2", "5x33x4x24 axes=0,2,1,3")},
    {"transpose", build_permute, permute_reference, ANY_DTYPE, 1, 0,
     CALLS("3x5 axes=0,1", "2x3x4 axes=-1,0", "33x65 axes=0,1", "64x32 axes=0,1",
           "259x263 axes=1,0", "2x3 axes=1,1", "3x700x144 axes=1,2", "1028x301 axes=0,1",
           "301x1028 axes=0,1")},
    {"broadcast", build_repeat, repeat_reference, ANY_DTYPE, 2, 0,
     CALLS("3x1 by=2,-1,4 gives=2,3,4", "scalar by=5 gives=5", "1 by=0 gives=0")},
    {"tile", build_repeat, repeat_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3 by=2,3 gives=4,9", "3 by=2,2 gives=2,6", "2x3 by=2 gives=2,6", "2 by=0 gives=0")},
    {"slice", build_slice, slice_reference, ANY_DTYPE, 2, 0,
     CALLS("3x9 start=2 stop=7", "9x3 axis=0 start=-8 step=3", "2x9 start=7 stop=1 step=-2",
           "7 start=99 stop=-99 step=-1", "7 start=5 stop=2", "9x131 start=1 stop=-1")},
    {"select", build_slice, slice_reference, ANY_DTYPE, 2, 0,
     CALLS("3x4x2 axis=1 start=2", "5 start=-1")},
    {"flip", build_flip, flip_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3x4 axes=0,-1", "3x5", "9x131 axes=1")},
    {"split", build_split, slice_reference, ANY_DTYPE, 2, 0,
     CALLS("2x9 count=3 part=1 start=3 stop=6", "7x2 axis=0 sizes=1,0,4,2 part=2 start=1 stop=5")},
    {"pad", build_pad, pad_reference, ANY_DTYPE, 2, 0,
     CALLS("3x4 by=2,1 value=1", "4x3 axis=0 by=-1,2", "2x5 by=3,4 reflect", "2x5 by=6,1 replicate",
           "5x2 axis=0 by=2,5 circular", "2x5 by=-1,-2", "2x0 by=1,1 value=1", "9x67 by=3,61")},
    {"concat", build_join, join_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3 2x1 2x4", "2x3 0x3 1x3 axis=0", "3", "2x1 2x2 2x3 2x1 2x2 2x3 2x1 2x2 2x1",
           "9x33 9x67", "2:i32 3 once")},
    {"stack", build_join, join_reference, ANY_DTYPE, 2, 0,
     CALLS("2x3 2x3 axis=0", "2x3 2x3 2x3", "scalar scalar")},
    {"tril", build_triangle, triangle_reference, ANY_DTYPE, 2, 0, triangle_calls},
    {"triu", build_triangle, triangle_reference, ANY_DTYPE, 2, 0, triangle_calls},
    {"resize", build_resize, resize_reference, FLOATS, 2, 6,
     CALLS("1x2x3x4 to=6,8", "2x5x7 to=3,9", "1x2x3x4 to=7,5 bilinear", "6x8 to=3,1 bilinear",
           "1x2x3x4 to=5,9 corners", "4x4 to=1,3 corners"),
     .spreads_nan = true},
    {"resize3d", build_resize, resize_reference, FLOATS, 2, 8,
     CALLS("1x2x2x3x2 to=4,2,3", "2x3x2x2 to=2,3,4 bilinear", "2x3x2 to=3,4,2 corners"),
     .spreads_nan = true},
    {"roll", build_roll, roll_reference, ANY_DTYPE, 2, 0,
     CALLS("3x5 by=2", "4x2x3 axis=0 by=-9", "5 by=5", "0x2 axis=0 by=1")},
};

void add_shape_cases(void)
{
    add_ops("shape", rows, COUNT(rows));
}
