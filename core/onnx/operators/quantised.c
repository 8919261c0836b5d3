// Quantised tensors: integers or tiny floats, with a scale and a zero point.
#include "onnx/operators/windows.h"

// A scale or zero point with a number for the whole of x, for each place along an axis, or for each
// block of places, in a shape that broadcasts to x's.
static nn_tensor spread_over(const use *u, nn_tensor setting, nn_shape shape)
{
    int64_t block = integer_attribute(u, "block_size", 0);
    if (nn_element_count(setting) == 1)
        return nn_reshape(setting, NN_SCALAR_SHAPE);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 1), shape.rank);
    int64_t size = shape.sizes[axis];
    nn_shape wanted = block > 0 ? shape : NN_SHAPE(size);
    if (block > 0)
        wanted.sizes[axis] = size / block + (size % block > 0);
    if (block < 0 || !shapes_equal(nn_shape_of(setting), wanted))
        return malformed(u, "the scale and zero point of %s must be %s, not %s",
                         shape_text(shape).text, shape_text(wanted).text,
                         shape_text(nn_shape_of(setting)).text);
    if (block == 0)
        return with_trailing_ones(setting, shape.rank - 1 - axis);
    nn_tensor blocks = nn_unsqueeze(setting, axis + 1);
    nn_shape repeated = nn_shape_of(blocks);
    repeated.sizes[axis + 1] = block < size ? block : size;
    return nn_slice(nn_flatten(nn_broadcast(blocks, repeated), axis, axis + 1), axis, 0, size, 1);
}

static nn_tensor zero_point_of(const use *u)
{
    return has_input(u, 2) ? spread_over(u, nn_cast(operand(u, 2), NN_F32), input_shape(u, 0))
                           : nn_scalar(u->nn, 0);
}

// The first output's values for x over its scale, as floats. The gradient passes through the
// rounding, and stops at the ends of the range, as in quantisation-aware training.
static nn_tensor levels_of(const use *u, nn_tensor ratio, nn_tensor zero_point)
{
    const small_type *type = small_output(u);
    if (type && type->kind == NN_KIND_FLOAT)
        return narrowed(nn_add(ratio, zero_point), type, integer_attribute(u, "saturate", 1));
    return nn_clip_scalar(nn_add(straight_through(nn_round(ratio), ratio), zero_point),
                          type ? small_lowest(type) : 0, type ? small_highest(type) : UINT8_MAX);
}

// Levels that are only dequantised stay floats, and so keep their gradient.
static nn_tensor as_quantised(const use *u, nn_tensor levels)
{
    if (has_output(u, 0) && u->model->slots[u->step->outputs[0]].is_only_dequantized)
        return levels;
    return nn_cast(levels, small_output(u) ? small_output(u)->holder : NN_U8);
}

// ---- To and from floats -------------------------------------------------------------------------

// The dtype that an attribute names, where 0 stands for none.
static nn_dtype dtype_if_named(const use *u, const char *name, nn_dtype absent)
{
    return integer_attribute(u, name, 0) ? dtype_attribute(u, name, absent) : absent;
}

static nn_tensor quantize(const use *u)
{
    nn_dtype dtype =
        dtype_if_named(u, "output_dtype", has_input(u, 2) ? nn_dtype_of(operand(u, 2)) : NN_U8);
    if (!small_output(u) && dtype != NN_U8)
        return unsupported(u, "quantising to %s is not supported", nn_dtype_name(dtype));
    nn_tensor scale = spread_over(u, operand(u, 1), input_shape(u, 0));
    nn_dtype precision = dtype_if_named(u, "precision", nn_dtype_of(scale));
    nn_tensor ratio = nn_div(nn_cast(operand(u, 0), precision), nn_cast(scale, precision));
    return as_quantised(u, levels_of(u, at_least_f32(ratio), zero_point_of(u)));
}

static nn_tensor dequantize(const use *u)
{
    nn_tensor scale = spread_over(u, operand(u, 1), input_shape(u, 0));
    nn_tensor levels = nn_sub(nn_cast(operand(u, 0), NN_F32), zero_point_of(u));
    return nn_cast(nn_mul(levels, at_least_f32(scale)),
                   dtype_if_named(u, "output_dtype", nn_dtype_of(scale)));
}

// The range takes in zero. If that is all it has, the scale is 1.
static nn_tensor quantize_dynamically(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_tensor all = nn_pad(nn_flatten(nn_detach(x), 0, -1), 0, 1, 0, NN_PAD_CONSTANT, 0);
    nn_tensor least = nn_min(all, NN_ALL_AXES, false);
    nn_tensor range = nn_sub(nn_max(all, NN_ALL_AXES, false), least);
    nn_tensor scale = nn_where(nn_equal(range, number_like(range, 0)), number_like(range, 1),
                               nn_div(range, number_like(range, UINT8_MAX)));
    nn_tensor zero_point = nn_round(nn_clip_scalar(nn_div(nn_neg(least), scale), 0, UINT8_MAX));
    set_output(u, 1, scale);
    set_output(u, 2, nn_cast(zero_point, NN_U8));
    return as_quantised(u, levels_of(u, nn_div(x, scale), zero_point));
}

// ---- Products of integers -----------------------------------------------------------------------

// An input that is one number, or one for each place along the axis with this many after it.
static nn_tensor along(const use *u, int32_t index, int32_t later_axes, nn_dtype dtype)
{
    nn_tensor setting = has_input(u, index) ? operand(u, index) : nn_integer(u->nn, 0);
    if (nn_element_count(setting) == 1)
        return nn_cast(nn_reshape(setting, NN_SCALAR_SHAPE), dtype);
    return nn_cast(nn_rank(setting) == 1 ? with_trailing_ones(setting, later_axes) : setting,
                   dtype);
}

static nn_tensor centred(const use *u, int32_t index, int32_t zero_index, int32_t later_axes,
                         nn_dtype dtype)
{
    return nn_sub(nn_cast(operand(u, index), dtype), along(u, zero_index, later_axes, dtype));
}

// f32 would round the sums.
static nn_tensor convolved_exactly(const use *u, int32_t x_zero, int32_t weight,
                                   int32_t weight_zero)
{
    nn_tensor w = centred(u, weight, weight_zero, input_shape(u, weight).rank - 1, NN_F64);
    nn_tensor sums = convolved(u, centred(u, 0, x_zero, 0, NN_F64), w, NN_NO_TENSOR);
    return nn_cast(nn_round(sums), NN_I32);
}

static nn_tensor integer_matmul(const use *u)
{
    return nn_matmul(centred(u, 0, 2, 1, NN_I32), centred(u, 1, 3, 0, NN_I32));
}

static nn_tensor integer_convolution(const use *u)
{
    return convolved_exactly(u, 2, 1, 3);
}

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

static nn_tensor requantised(const use *u, nn_tensor sums, int32_t after_a, int32_t after_b)
{
    nn_tensor factor =
        nn_div(nn_mul(along(u, A_SCALE, after_a, NN_F32), along(u, B_SCALE, after_b, NN_F32)),
               along(u, Y_SCALE, 0, NN_F32));
    return as_quantised(
        u, levels_of(u, nn_mul(nn_cast(sums, NN_F32), factor), along(u, Y_ZERO, 0, NN_F32)));
}

static nn_tensor quantised_matmul(const use *u)
{
    nn_dtype dtype = nn_dtype_is_float(nn_dtype_of(operand(u, A))) ||
                             nn_dtype_is_float(nn_dtype_of(operand(u, B)))
                         ? NN_F32
                         : NN_I32;
    return requantised(
        u, nn_matmul(centred(u, A, A_ZERO, 1, dtype), centred(u, B, B_ZERO, 0, dtype)), 1, 0);
}

static nn_tensor quantised_convolution(const use *u)
{
    int32_t dimensions = input_shape(u, A).rank - 2;
    nn_tensor sums =
        nn_add(convolved_exactly(u, A_ZERO, B, B_ZERO), along(u, BIAS, dimensions, NN_I32));
    return requantised(u, sums, 0, dimensions);
}

const onnx_operator quantised_operators[] = {
    {"ConvInteger", 2, 4, 1, integer_convolution, .attributes = WINDOW_ATTRIBUTES "group"},
    {"DequantizeLinear", 2, 3, 1, dequantize, "axis block_size output_dtype",
     .settings = FROM_INPUT(1)},
    {"DynamicQuantizeLinear", 1, 1, 3, quantize_dynamically, .attributes = ""},
    {"MatMulInteger", 2, 4, 1, integer_matmul, .attributes = ""},
    {"QLinearConv", 8, 9, 1, quantised_convolution, WINDOW_ATTRIBUTES "group",
     .settings = FROM_INPUT(1)},
    {"QLinearMatMul", 8, 8, 1, quantised_matmul, .settings = FROM_INPUT(1)},
    {"QuantizeLinear", 2, 3, 1, quantize, "axis block_size output_dtype precision saturate",
     .settings = FROM_INPUT(1)},
    {0},
};
