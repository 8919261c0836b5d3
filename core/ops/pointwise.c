// Promotion and broadcasting for element-wise ops, and the shorthand of formulas.
#include "ops/pointwise.h"

// ---- Promotion ----------------------------------------------------------------------------------

static bool holds(nn_dtype wider, nn_dtype other)
{
    const nn_dtype_info *a = nn_dtype_info_of(wider);
    const nn_dtype_info *b = nn_dtype_info_of(other);
    return a->kind >= b->kind && a->digits >= b->digits && a->max_exponent >= b->max_exponent;
}

// Of two floats or two integers. If neither holds the other, as with bf16 and f16, both are small.
static nn_dtype promote(nn_dtype a, nn_dtype b)
{
    return a == b || holds(a, b) ? a : holds(b, a) ? b : dtype_register(a);
}

// Within the highest kind, tensors with axes decide before those of rank 0, and those before plain
// numbers.
static int32_t precedence(const node *x)
{
    int32_t standing = x->weak ? 0 : x->type.shape.rank == 0 ? 1 : 2;
    int32_t kind = nn_dtype_is_float(x->type.dtype) ? 2 : x->type.dtype != NN_BOOL;
    return 3 * kind + standing;
}

bool read_common_dtype(nn_context *nn, const nn_tensor *xs, int32_t count, nn_dtype *dtype)
{
    int32_t highest = -1;
    for (int32_t i = 0; i < count; i++) {
        const node *x = node_of(nn, xs[i]);
        if (!x)
            return false;
        int32_t own = precedence(x);
        if (own >= highest) {
            *dtype = own > highest ? x->type.dtype : promote(*dtype, x->type.dtype);
            highest = own;
        }
    }
    return true;
}

bool are_numbers(const nn_tensor *xs, int32_t count)
{
    bool has_scalar = false;
    for (int32_t i = 0; i < count; i++) {
        const node *x = node_of(xs[i].context, xs[i]);
        if (!x || !x->weak)
            return false;
        has_scalar = has_scalar || x->op != &op_literal;
    }
    return has_scalar;
}

static nn_dtype widest_float(nn_context *nn)
{
    return nn_supports_dtype(nn, NN_F64) ? NN_F64 : NN_F32;
}

nn_dtype unrounded_dtype(nn_tensor number)
{
    nn_dtype dtype = type_of(number).dtype;
    return nn_dtype_is_float(dtype) ? widest_float(number.context) : dtype;
}

// ---- Building -----------------------------------------------------------------------------------

// An operand of another dtype skips the rounding to bf16 or f16, unless it is to be compared.
static nn_tensor converted(nn_tensor x, nn_dtype from, nn_dtype to, dtype_rule rule)
{
    if (from == to)
        return x;
    bool widen = nn_dtype_is_float(to) && rule != COMPARES;
    nn_dtype target = widen ? dtype_register(to) : to;
    return from == target ? x : nn_cast(x, target);
}

static nn_tensor apply(const pointwise_op *op, nn_tensor *inputs, int32_t count)
{
    call c =
        call_begin(inputs[0].context ? inputs[0].context : inputs[count - 1].context, op->def.name);
    nn_dtype common = NN_F32;
    if (!read_common_dtype(c.nn, inputs, count, &common))
        return call_abandon(c);
    const tensor_type types[2] = {type_of(inputs[0]), type_of(inputs[count - 1])};
    tensor_type type = {common, types[0].shape};
    if (!shape_broadcast(&type.shape, &types[1].shape))
        return call_fail(c, NN_ERROR_SHAPE, "shapes %s and %s do not broadcast",
                         shape_text(types[0].shape).text, shape_text(types[1].shape).text);
    if (common == NN_BOOL && op->dtypes == TAKES_NUMBERS)
        return call_fail(c, NN_ERROR_DTYPE, "needs numbers, but got %s (see nn_cast)",
                         type_text(&types[0]).text);
    if (nn_dtype_is_float(common) ? op->dtypes == TAKES_BITS || op->dtypes == TAKES_INTEGERS
                                  : common == NN_BOOL && op->dtypes == TAKES_INTEGERS)
        return call_fail(c, NN_ERROR_DTYPE, "needs integers, but got %s (see nn_cast)",
                         type_text(&types[types[0].dtype != common]).text);

    if (op->dtypes == GIVES_FLOAT && !nn_dtype_is_float(common))
        type.dtype = common = NN_F32;
    if (common == NN_BOOL)
        type.dtype = NN_I32;
    bool of_numbers = are_numbers(inputs, count);
    if (of_numbers && nn_dtype_is_float(common))
        type.dtype = common = widest_float(c.nn);
    for (int32_t i = 0; i < count; i++)
        inputs[i] =
            expanded(converted(inputs[i], types[i].dtype, type.dtype, op->dtypes), type.shape);
    if (op->dtypes == COMPARES)
        type.dtype = common = NN_BOOL;
    nn_tensor result = add_node(c.nn, &op->def, type, inputs, count, NULL, 0);
    if (of_numbers && common != NN_BOOL)
        return call_return(c, as_number(result));
    return call_return(c, type.dtype == common ? result : nn_cast(result, common));
}

nn_tensor apply_unary(const pointwise_op *op, nn_tensor x)
{
    return apply(op, &x, 1);
}

nn_tensor apply_binary(const pointwise_op *op, nn_tensor x, nn_tensor y)
{
    return apply(op, (nn_tensor[]){x, y}, 2);
}

nn_tensor apply_instruction(const op_def *op, nn_dtype dtype, const nn_tensor *inputs,
                            int32_t count)
{
    tensor_type type = {dtype, type_of(inputs[0]).shape};
    return add_node(inputs[0].context, op, type, inputs, count, NULL, 0);
}

static operands operands_of(const op_args *a)
{
    return (operands){.x = upcast(a->input[0]),
                      .y = a->input_count > 1 ? upcast(a->input[1]) : NN_NO_TENSOR};
}

void pointwise_decompose(const op_args *a, nn_tensor *outputs)
{
    operands p = operands_of(a);
    outputs[0] = nn_cast(((const pointwise_op *)a->op)->value(&p), a->result->dtype);
}

void pointwise_gradient(const op_args *g, nn_tensor *gradients)
{
    const pointwise_op *op = (const pointwise_op *)g->op;
    if (!op->gradient[0] && !op->gradient[1])
        return;
    operands p = operands_of(g);
    p.result = upcast(g->output[0]);
    p.upstream = upcast(g->upstream[0]);
    for (int32_t i = 0; i < g->input_count; i++) {
        if (!g->needed[i] || !op->gradient[i])
            continue;
        nn_tensor gradient = op->gradient[i](&p);
        bool unchanged = gradient.slot == p.upstream.slot;
        gradients[i] = cast_like(unchanged ? g->upstream[0] : gradient, g->input[i]);
    }
}

// ---- Shorthand ----------------------------------------------------------------------------------

nn_tensor upcast(nn_tensor x)
{
    nn_dtype dtype = type_of(x).dtype;
    return dtype_register(dtype) == dtype ? x : nn_cast(x, dtype_register(dtype));
}

nn_tensor refined(nn_tensor x, nn_tensor master)
{
    return nn_where(nn_equal(cast_like(master, x), x), master, upcast(x));
}

nn_tensor as_floats(nn_tensor x)
{
    if (nn_dtype_is_float(type_of(x).dtype))
        return x;
    return are_numbers(&x, 1) ? as_number(nn_cast(x, widest_float(x.context))) : nn_cast(x, NN_F32);
}

nn_tensor cast_like(nn_tensor x, nn_tensor other)
{
    nn_dtype dtype = type_of(other).dtype;
    return type_of(x).dtype == dtype ? x : nn_cast(x, dtype);
}

bool is_double(nn_tensor x)
{
    return type_of(x).dtype == NN_F64;
}

static nn_tensor number_like(nn_tensor x, nn_number value, nn_dtype given)
{
    const node *like = node_of(x.context, x);
    if (!like)
        return invalid_tensor(x.context);
    nn_dtype dtype = dtype_register(like->type.dtype);
    return add_literal(x.context, dtype, number_convert(value, given, dtype), true);
}

nn_tensor literal(nn_tensor x, double value)
{
    return number_like(x, real(value), NN_F64);
}

nn_tensor integer_literal(nn_tensor x, int64_t value)
{
    return number_like(x, integer(value), NN_I64);
}

nn_tensor plus(nn_tensor x, double value)
{
    return nn_add(x, literal(x, value));
}

nn_tensor times(nn_tensor x, double value)
{
    return nn_mul(x, literal(x, value));
}

nn_tensor divided(nn_tensor x, double value)
{
    return nn_div(x, literal(x, value));
}

nn_tensor one_minus(nn_tensor x)
{
    return nn_sub(literal(x, 1), x);
}

nn_tensor clipped(nn_tensor x, double low, double high)
{
    return nn_clip(x, literal(x, low), literal(x, high));
}

nn_tensor is_exactly(nn_tensor x, double value)
{
    return nn_equal(x, literal(x, value));
}

nn_tensor is_below(nn_tensor x, double value)
{
    return nn_less(x, literal(x, value));
}

nn_tensor is_above(nn_tensor x, double value)
{
    return nn_less(literal(x, value), x);
}

nn_tensor is_odd(nn_tensor x)
{
    return nn_less(times(nn_floor(times(x, 0.5)), 2), x);
}

nn_tensor replaced(nn_tensor x, nn_tensor condition, double value)
{
    return nn_where(condition, literal(x, value), x);
}

nn_tensor masked(nn_tensor x, nn_tensor condition)
{
    return nn_where(condition, x, literal(x, 0));
}

nn_tensor negated(nn_tensor x, nn_tensor condition)
{
    return nn_where(condition, nn_neg(x), x);
}

nn_tensor has_minus_sign(nn_tensor x)
{
    return nn_or(is_below(x, 0), is_below(nn_reciprocal(x), 0));
}

nn_tensor polynomial(nn_tensor x, const double *coefficients, int32_t count)
{
    nn_tensor sum = literal(x, coefficients[count - 1]);
    for (int32_t i = count - 2; i >= 0; i--)
        sum = plus(nn_mul(x, sum), coefficients[i]);
    return sum;
}
