// Resizing images and volumes, one axis after the other.
#include "ops/pointwise.h"

// Each element `factor` times in a row: a view, whose gradient is a plain sum.
static nn_tensor repeated(nn_tensor x, int32_t axis, int64_t factor)
{
    nn_shape shape = type_of(x).shape;
    nn_shape single = shape;
    single.rank++;
    for (int32_t i = shape.rank; i > axis; i--)
        single.sizes[i] = i == axis + 1 ? 1 : shape.sizes[i - 1];
    x = expanded(reshaped(x, single), shape_with_size(single, axis + 1, factor));
    return reshaped(x, shape_with_size(shape, axis, shape.sizes[axis] * factor));
}

// x at whole float places, of which none is negative.
static nn_tensor taken_at(nn_tensor x, int32_t axis, nn_tensor places)
{
    int64_t size = type_of(x).shape.sizes[axis];
    nn_tensor indices = nn_cast(places, counting_dtype(size + 1));
    return nn_take(x, axis, nn_minimum(indices, integer_literal(indices, size - 1)));
}

static nn_tensor nearest(nn_tensor x, int32_t axis, int64_t count)
{
    nn_shape shape = type_of(x).shape;
    int64_t size = shape.sizes[axis];
    if (size == 0 || count == size)
        return x;
    if (count % size == 0 && shape.rank < NN_MAX_RANK)
        return repeated(x, axis, count / size);
    // PyTorch rounds this product to f32, which now and then decides the pixel.
    nn_tensor output = nn_cast(positions(x.context, NN_SHAPE(count)), NN_F32);
    return taken_at(x, axis, times(output, (double)size / (double)count));
}

static nn_tensor linear(nn_tensor x, int32_t axis, int64_t count, bool align_corners)
{
    tensor_type type = type_of(x);
    double size = (double)type.shape.sizes[axis];
    if (count == type.shape.sizes[axis])
        return x;
    nn_tensor output = nn_cast(positions(x.context, NN_SHAPE(count)), type.dtype);
    nn_tensor place = align_corners
                          ? times(output, count > 1 ? (size - 1) / (double)(count - 1) : 0)
                          : nn_relu(plus(times(plus(output, 0.5), size / (double)count), -0.5));
    nn_tensor before = nn_floor(place);
    nn_tensor share = reshaped(nn_sub(place, before), shape_along(type.shape.rank, axis, count));
    nn_tensor near = taken_at(x, axis, before);
    near = nn_mul(near, one_minus(share));
    return nn_add(near, nn_mul(taken_at(x, axis, plus(before, 1)), share));
}

// Gives the last axes these sizes.
static nn_tensor build_resize(const char *name, nn_tensor x, nn_shape sizes, nn_resize_mode mode)
{
    call c = call_begin(x.context, name);
    tensor_type type;
    if ((uint32_t)mode > NN_RESIZE_BILINEAR_CORNERS)
        return call_fail(c, NN_ERROR_ARGUMENT, "%d is not a resizing mode", (int)mode);
    if (!(mode == NN_RESIZE_NEAREST ? read_type(c.nn, x, &type)
                                    : read_float_type(c.nn, x, "the input", &type)) ||
        !check_rank(c.nn, "the input", &type.shape, sizes.rank))
        return call_abandon(c);
    int32_t first = type.shape.rank - sizes.rank;
    for (int32_t i = 0; i < sizes.rank; i++)
        if (sizes.sizes[i] < 1 || type.shape.sizes[first + i] == 0)
            return call_fail(c, NN_ERROR_SHAPE, "cannot resize %s to %s",
                             shape_text(type.shape).text, shape_text(sizes).text);
    nn_tensor y = mode == NN_RESIZE_NEAREST ? x : upcast(x);
    for (int32_t i = sizes.rank - 1; i >= 0 && !nn_failed(c.nn); i--)
        y = mode == NN_RESIZE_NEAREST
                ? nearest(y, first + i, sizes.sizes[i])
                : linear(y, first + i, sizes.sizes[i], mode == NN_RESIZE_BILINEAR_CORNERS);
    return call_return(c, cast_like(y, x));
}

nn_tensor nn_resize(nn_tensor x, int64_t height, int64_t width, nn_resize_mode mode)
{
    return build_resize("resize", x, NN_SHAPE(height, width), mode);
}

nn_tensor nn_resize3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                      nn_resize_mode mode)
{
    return build_resize("resize3d", x, NN_SHAPE(depth, height, width), mode);
}
