// Shorthand for the tests of ops. Inputs are uploaded, so that the planner cannot fold them away.
#ifndef UNIT_OP_HELPERS_H
#define UNIT_OP_HELPERS_H

#include "support/support.h"

// Vectors on the context `nn`.
#define FLOATS(...) upload(nn, NN_F32, ARRAY(float, __VA_ARGS__))
#define INDICES(...) upload(nn, NN_I32, ARRAY(int32_t, __VA_ARGS__))

#define SHAPED(x, ...) nn_reshape(x, NN_SHAPE(__VA_ARGS__))

static inline nn_tensor upload(nn_context *nn, nn_dtype dtype, const void *values, int64_t count)
{
    return nn_from_data(nn, values, dtype, NN_SHAPE(count));
}

// first, first + step, ... in row-major order.
static inline nn_tensor counting(nn_context *nn, nn_shape shape, float first, float step)
{
    size_t count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= (size_t)shape.sizes[axis];
    float *values = malloc((count + 1) * sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = first + step * (float)i;
    nn_tensor x = nn_from_f32(nn, values, shape);
    free(values);
    return x;
}

static inline nn_tensor filled(nn_context *nn, nn_shape shape, float value)
{
    return counting(nn, shape, value, 0);
}

static inline nn_tensor total(nn_tensor x)
{
    return nn_sum(x, NN_ALL_AXES, false);
}

// Of y's sum.
static inline nn_tensor gradient(nn_tensor y, nn_tensor x)
{
    return nn_grad(total(y), x);
}

static inline nn_tensor pulled_back(nn_tensor y, nn_tensor upstream, nn_tensor x)
{
    nn_tensor result = NN_NO_TENSOR;
    nn_vjp(y, nn_reshape(upstream, nn_shape_of(y)), &x, 1, &result);
    return result;
}

#endif
