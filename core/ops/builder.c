// Argument checks and shape arithmetic for the builders.
#include "ops/builder.h"

#include <math.h>

bool read_type(nn_context *nn, nn_tensor x, tensor_type *type)
{
    const node *value = node_of(nn, x);
    *type = value ? value->type : (tensor_type){.dtype = NN_F32};
    return value != NULL;
}

tensor_type type_of(nn_tensor x)
{
    const node *value = node_of(x.context, x);
    return value ? value->type : (tensor_type){.dtype = NN_F32};
}

bool read_float_type(nn_context *nn, nn_tensor x, const char *role, tensor_type *type)
{
    if (!read_type(nn, x, type))
        return false;
    return nn_dtype_is_float(type->dtype) ||
           REFUSE(nn, NN_ERROR_DTYPE, "%s must hold floats, but is %s (see nn_cast)", role,
                  type_text(type).text);
}

bool check_rank(nn_context *nn, const char *role, const nn_shape *shape, int32_t least)
{
    return shape->rank >= least ||
           REFUSE(nn, NN_ERROR_SHAPE, "%s must have rank %d or more, but is %s", role, least,
                  shape_text(*shape).text);
}

bool check_shape(nn_context *nn, const char *role, const nn_shape *shape, const nn_shape *wanted)
{
    return shape_equal(shape, wanted) ||
           REFUSE(nn, NN_ERROR_SHAPE, "%s must be %s, but is %s", role, shape_text(*wanted).text,
                  shape_text(*shape).text);
}

bool check_dtype(nn_context *nn, const char *role, nn_dtype dtype, nn_dtype wanted)
{
    return dtype == wanted || REFUSE(nn, NN_ERROR_DTYPE, "%s must be %s, but is %s (see nn_cast)",
                                     role, nn_dtype_name(wanted), nn_dtype_name(dtype));
}

bool check_optional(nn_context *nn, const char *role, nn_tensor x, nn_shape wanted)
{
    tensor_type type;
    return !is_given(x) || (read_type(nn, x, &type) && check_shape(nn, role, &type.shape, &wanted));
}

bool check_positive(nn_context *nn, const char *role, double value)
{
    return (isfinite(value) && value > 0) ||
           REFUSE(nn, NN_ERROR_ARGUMENT, "%s must be positive and finite, but is %g", role, value);
}

bool check_probability(nn_context *nn, const char *role, double value)
{
    return (isfinite(value) && value >= 0 && value <= 1) ||
           REFUSE(nn, NN_ERROR_ARGUMENT, "%s must be from 0 to 1, but is %g", role, value);
}

bool check_new_type(nn_context *nn, const tensor_type *type)
{
    if (nn_failed(nn))
        return false;
    const nn_shape *shape = &type->shape;
    if (nn_dtype_size(type->dtype) == 0)
        return REFUSE(nn, NN_ERROR_DTYPE, "%d is not a dtype", (int)type->dtype);
    if (shape->rank < 0 || shape->rank > NN_MAX_RANK)
        return REFUSE(nn, NN_ERROR_SHAPE, "rank %d is outside 0 to %d", shape->rank, NN_MAX_RANK);
    int64_t bytes = sizeof(double);
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->sizes[axis];
        if (size < 0)
            return REFUSE(nn, NN_ERROR_SHAPE, "%s has a negative size", shape_text(*shape).text);
        if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes))
            return REFUSE(nn, NN_ERROR_SHAPE, "%s has too many elements", shape_text(*shape).text);
    }
    return true;
}

bool check_value_fits(nn_context *nn, double value, nn_dtype dtype)
{
    if (nn_dtype_is_float(dtype) || dtype == NN_BOOL ||
        (isfinite(value) && value >= (double)nn_dtype_lowest(dtype) &&
         value < (double)nn_dtype_highest(dtype) + 1))
        return true;
    return REFUSE(nn, NN_ERROR_ARGUMENT, "%g does not fit in %s", value, nn_dtype_name(dtype));
}

bool check_spare_axis(nn_context *nn, const nn_shape *shape)
{
    return shape->rank < NN_MAX_RANK ||
           REFUSE(nn, NN_ERROR_SHAPE, "%s has no room for another axis: the greatest rank is %d",
                  shape_text(*shape).text, NN_MAX_RANK);
}

bool read_axis(nn_context *nn, const nn_shape *shape, int32_t *axis)
{
    if (*axis < -shape->rank || *axis >= shape->rank)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "axis %d is out of range for %s", *axis,
                      shape_text(*shape).text);
    if (*axis < 0)
        *axis += shape->rank;
    return true;
}

bool read_axes(nn_context *nn, const nn_shape *shape, nn_axes *axes, uint32_t *mask)
{
    if (axes->count < -1 || axes->count > NN_MAX_RANK)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "a list cannot have %d axes", axes->count);
    if (axes->count == -1)
        for (axes->count = 0; axes->count < shape->rank; axes->count++)
            axes->axes[axes->count] = axes->count;
    *mask = 0;
    for (int32_t i = 0; i < axes->count; i++) {
        if (!read_axis(nn, shape, &axes->axes[i]))
            return false;
        if (has_axis(*mask, axes->axes[i]))
            return REFUSE(nn, NN_ERROR_ARGUMENT, "axis %d of %s is named twice", axes->axes[i],
                          shape_text(*shape).text);
        *mask |= 1U << axes->axes[i];
    }
    return true;
}

nn_tensor as_indices(nn_context *nn, nn_tensor x, const char *role)
{
    tensor_type type;
    if (!read_type(nn, x, &type))
        return invalid_tensor(nn);
    nn_dtype in_register = dtype_register(type.dtype);
    if (in_register == NN_I32 || in_register == NN_I64)
        return in_register == type.dtype ? x : nn_cast(x, in_register);
    fail(nn, NN_ERROR_DTYPE, "%s must hold integers, not %s (see nn_cast)", role,
         type_text(&type).text);
    return invalid_tensor(nn);
}

nn_context *context_among(const nn_tensor *xs, int32_t count)
{
    for (int32_t i = 0; xs && i < count; i++)
        if (xs[i].context)
            return xs[i].context;
    return NULL;
}

nn_dtype index_dtype(nn_context *nn)
{
    return nn && nn_supports_dtype(nn, NN_I64) ? NN_I64 : NN_I32;
}

nn_dtype counting_dtype(int64_t count)
{
    return count <= INT32_MAX ? NN_I32 : NN_I64;
}

nn_shape shape_with_size(nn_shape shape, int32_t axis, int64_t size)
{
    shape.sizes[axis] = size;
    return shape;
}

nn_shape shape_without_axes(const nn_shape *shape, uint32_t mask)
{
    nn_shape result = {0};
    for (int32_t axis = 0; axis < shape->rank; axis++)
        if (!has_axis(mask, axis))
            result.sizes[result.rank++] = shape->sizes[axis];
    return result;
}

nn_shape leading_axes(nn_shape shape, int32_t dropped)
{
    shape.rank = shape.rank > dropped ? shape.rank - dropped : 0;
    return shape;
}

int64_t reduced_count(const nn_shape *shape, uint32_t mask)
{
    nn_shape along = shape_without_axes(shape, ~mask);
    return shape_count(&along);
}

nn_shape shape_along(int32_t rank, int32_t axis, int64_t size)
{
    nn_shape shape = {.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        shape.sizes[i] = i == axis ? size : 1;
    return shape;
}

bool shape_fits(const nn_shape *shape, const nn_shape *target)
{
    nn_shape both = *target;
    return shape_broadcast(&both, shape) && shape_equal(&both, target);
}

nn_tensor unary_node(const op_def *op, tensor_type type, nn_tensor x, const nn_number *attributes,
                     int32_t attribute_count)
{
    return add_node(x.context, op, type, &x, 1, attributes, attribute_count);
}
