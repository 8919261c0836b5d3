// Operators that reduce, accumulate or rank along axes.
#include "onnx/operators/operators.h"

static nn_tensor sum_of_magnitudes(nn_tensor x, nn_axes axes, bool keep)
{
    return nn_sum(nn_abs(x), axes, keep);
}

static nn_tensor euclidean_norm(nn_tensor x, nn_axes axes, bool keep)
{
    return nn_norm(x, 2, axes, keep);
}

static nn_tensor log_of_sum(nn_tensor x, nn_axes axes, bool keep)
{
    return nn_log(nn_sum(at_least_f32(x), axes, keep));
}

static nn_tensor sum_of_squares(nn_tensor x, nn_axes axes, bool keep)
{
    return nn_sum(nn_square(x), axes, keep);
}

static nn_tensor mean(nn_tensor x, nn_axes axes, bool keep)
{
    if (nn_dtype_is_float(nn_dtype_of(x)))
        return nn_mean(x, axes, keep);
    return nn_trunc_div(nn_sum(x, axes, keep), nn_sum(nn_ones_like(x), axes, keep));
}

// Of no elements, it is the far end of the dtype.
static nn_tensor extreme(nn_tensor x, nn_axes axes, bool keep, bool largest)
{
    if (nn_element_count(x) > 0)
        return (largest ? nn_max : nn_min)(x, axes, keep);
    nn_dtype dtype = nn_dtype_of(x);
    nn_tensor end =
        nn_dtype_is_float(dtype)
            ? nn_scalar(x.context, largest ? -INFINITY : INFINITY)
            : nn_integer(x.context, largest ? nn_dtype_lowest(dtype) : nn_dtype_highest(dtype));
    return nn_broadcast(nn_cast(end, dtype), nn_shape_of(nn_sum(x, axes, keep)));
}

static nn_tensor maximum(nn_tensor x, nn_axes axes, bool keep)
{
    return extreme(x, axes, keep, true);
}

static nn_tensor minimum(nn_tensor x, nn_axes axes, bool keep)
{
    return extreme(x, axes, keep, false);
}

static nn_tensor reduce(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_axes axes = axes_within(u, integer_list(u, "axes", 1), nn_rank(x));
    if (axes.count == 0 && !integer_attribute(u, "noop_with_empty_axes", 0))
        axes = NN_ALL_AXES;
    return nn_cast(u->step->op->reduce(x, axes, integer_attribute(u, "keepdims", 1)),
                   nn_dtype_of(x));
}

static nn_tensor global_pool(const use *u)
{
    nn_tensor x = operand(u, 0);
    return u->step->op->reduce(x, axes_from(2, nn_rank(x)), true);
}

static nn_tensor global_norm_pool(const use *u)
{
    nn_tensor x = operand(u, 0);
    return nn_norm(x, (double)integer_attribute(u, "p", 2), axes_from(2, nn_rank(x)), true);
}

static nn_tensor position_of_extreme(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    bool keep = integer_attribute(u, "keepdims", 1);
    if (!integer_attribute(u, "select_last_index", 0))
        return u->step->op->reduce(x, NN_AXES(axis), keep);
    nn_tensor from_end = u->step->op->reduce(nn_flip(x, NN_AXES(axis)), NN_AXES(axis), keep);
    return nn_sub(nn_integer(u->nn, nn_size(x, axis) - 1), from_end);
}

// Each pass doubles the number of factors that an element has. No division is needed, so zeros
// have their gradients.
static nn_tensor running_product(nn_tensor x, int32_t axis)
{
    x = at_least_f32(x);
    for (int64_t distance = 1; distance < nn_size(x, axis); distance *= 2)
        x = nn_mul(x, shifted(x, axis, distance, 1));
    return x;
}

static nn_tensor running_total(const use *u)
{
    bool multiplies = step_is(u->step, "CumProd");
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_input(u, 1, 0), nn_rank(x));
    nn_axes reversed = integer_attribute(u, "reverse", 0) ? NN_AXES(axis) : (nn_axes){0};
    nn_tensor totals = (multiplies ? running_product : nn_cumsum)(nn_flip(x, reversed), axis);
    if (integer_attribute(u, "exclusive", 0) && nn_element_count(x) > 0)
        totals = shifted(totals, axis, 1, multiplies);
    return nn_cast(nn_flip(totals, reversed), nn_dtype_of(x));
}

static nn_tensor determinant(const use *u)
{
    return nn_det(operand(u, 0));
}

static nn_tensor top_k(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", -1), nn_rank(x));
    int64_t k = integer_input(u, 1, integer_attribute(u, "k", -1));
    nn_tensor indices;
    nn_tensor values = nn_topk(x, k, axis, integer_attribute(u, "largest", 1), &indices);
    set_output(u, 1, indices);
    return values;
}

#define REDUCTION(name, function)                                                                  \
    {                                                                                              \
        name, 1, 2, 1, reduce, "axes keepdims noop_with_empty_axes", .reduce = (function)          \
    }

const onnx_operator reduction_operators[] = {
    REDUCTION("ReduceL1", sum_of_magnitudes),
    REDUCTION("ReduceL2", euclidean_norm),
    REDUCTION("ReduceLogSum", log_of_sum),
    REDUCTION("ReduceLogSumExp", nn_logsumexp),
    REDUCTION("ReduceMax", maximum),
    REDUCTION("ReduceMean", mean),
    REDUCTION("ReduceMin", minimum),
    REDUCTION("ReduceProd", nn_prod),
    REDUCTION("ReduceSum", nn_sum),
    REDUCTION("ReduceSumSquare", sum_of_squares),
    {"ArgMax", 1, 1, 1, position_of_extreme, "axis keepdims select_last_index",
     .reduce = nn_argmax},
    {"ArgMin", 1, 1, 1, position_of_extreme, "axis keepdims select_last_index",
     .reduce = nn_argmin},
    {"CumProd", 2, 2, 1, running_total, .attributes = "exclusive reverse"},
    {"Det", 1, 1, 1, determinant, .attributes = ""},
    {"CumSum", 2, 2, 1, running_total, .attributes = "exclusive reverse"},
    {"GlobalAveragePool", 1, 1, 1, global_pool, .reduce = nn_mean},
    {"GlobalLpPool", 1, 1, 1, global_norm_pool, .attributes = "p"},
    {"GlobalMaxPool", 1, 1, 1, global_pool, .reduce = nn_max},
    {"TopK", 1, 2, 2, top_k, .attributes = "axis k largest sorted"},
    {0},
};
