// Element-wise arithmetic.
#include "ops/lowering.h"

// ---- Sums and products --------------------------------------------------------------------------

static nn_tensor passed(const operands *p)
{
    return p->upstream;
}

static nn_tensor passed_negated(const operands *p)
{
    return nn_neg(p->upstream);
}

const pointwise_op op_add = {INSTRUCTION("add", NN_INSTR_ADD), TAKES_ANY,
                             .gradient = {passed, passed}};

nn_tensor nn_add(nn_tensor a, nn_tensor b)
{
    return apply_binary(&op_add, a, b);
}

const pointwise_op op_sub = {INSTRUCTION("sub", NN_INSTR_SUB), TAKES_NUMBERS,
                             .gradient = {passed, passed_negated}};

nn_tensor nn_sub(nn_tensor a, nn_tensor b)
{
    return apply_binary(&op_sub, a, b);
}

const pointwise_op op_neg = {INSTRUCTION("neg", NN_INSTR_NEG), TAKES_NUMBERS,
                             .gradient = {passed_negated}};

nn_tensor nn_neg(nn_tensor x)
{
    return apply_unary(&op_neg, x);
}

static nn_tensor upstream_times_y(const operands *p)
{
    return nn_mul(p->upstream, p->y);
}

static nn_tensor upstream_times_x(const operands *p)
{
    return nn_mul(p->upstream, p->x);
}

const pointwise_op op_mul = {INSTRUCTION("mul", NN_INSTR_MUL), TAKES_ANY,
                             .gradient = {upstream_times_y, upstream_times_x}};

nn_tensor nn_mul(nn_tensor a, nn_tensor b)
{
    return apply_binary(&op_mul, a, b);
}

static nn_tensor square_value(const operands *p)
{
    return nn_mul(p->x, p->x);
}

static nn_tensor square_gradient(const operands *p)
{
    return nn_mul(times(p->upstream, 2), p->x);
}

const pointwise_op op_square = {FORMULA("square"), TAKES_ANY, square_value, {square_gradient}};

nn_tensor nn_square(nn_tensor x)
{
    return apply_unary(&op_square, x);
}

// ---- Quotients ----------------------------------------------------------------------------------

static nn_tensor dividend_gradient(const operands *p)
{
    return nn_div(p->upstream, p->y);
}

// -x / y^2, in an order that cannot overflow sooner than the result does.
static nn_tensor divisor_gradient(const operands *p)
{
    return nn_neg(nn_mul(p->upstream, nn_div(p->result, p->y)));
}

const pointwise_op op_div = {INSTRUCTION("div", NN_INSTR_DIV), GIVES_FLOAT,
                             .gradient = {dividend_gradient, divisor_gradient}};

nn_tensor nn_div(nn_tensor a, nn_tensor b)
{
    return apply_binary(&op_div, a, b);
}

nn_tensor nn_reciprocal(nn_tensor x)
{
    call c = call_begin(x.context, "reciprocal");
    return call_return(c, nn_div(literal(x, 1), x));
}

static bool holds_floats(nn_tensor x)
{
    return nn_dtype_is_float(type_of(x).dtype);
}

static nn_tensor trunc_div_value(const operands *p)
{
    static const pointwise_op quotient = {INSTRUCTION("div", NN_INSTR_DIV),
                                          .dtypes = TAKES_NUMBERS};
    nn_tensor result = apply_binary(&quotient, p->x, p->y);
    return holds_floats(p->x) ? nn_trunc(result) : result;
}

nn_tensor nn_trunc_div(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {FORMULA("trunc_div"), TAKES_NUMBERS, .value = trunc_div_value};
    return apply_binary(&op, a, b);
}

// The whole number q for which x = q * y + remainder.
static nn_tensor quotient_of(const operands *p, nn_tensor remainder)
{
    return nn_round(nn_div(nn_sub(p->x, remainder), p->y));
}

static nn_tensor modulus_gradient(const operands *p)
{
    return nn_neg(nn_mul(p->upstream, quotient_of(p, p->result)));
}

static nn_tensor fmod_value(const operands *p)
{
    static const pointwise_op instruction = {OPTIONAL_INSTRUCTION("fmod", NN_INSTR_FMOD),
                                             GIVES_FLOAT,
                                             lower_fmod,
                                             {passed, modulus_gradient}};
    if (holds_floats(p->x))
        return apply_binary(&instruction, p->x, p->y);
    nn_tensor remainder = nn_sub(p->x, nn_mul(nn_trunc_div(p->x, p->y), p->y));
    return replaced(remainder, is_exactly(p->y, 0), 0);
}

nn_tensor nn_fmod(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {
        FORMULA("fmod"), TAKES_NUMBERS, fmod_value, {passed, modulus_gradient}};
    return apply_binary(&op, a, b);
}

// Whether the quotient that goes with C's remainder was rounded up.
static nn_tensor was_rounded_up(nn_tensor remainder, nn_tensor divisor)
{
    return nn_where(is_below(divisor, 0), is_above(remainder, 0), is_below(remainder, 0));
}

static nn_tensor mod_value(const operands *p)
{
    nn_tensor remainder = nn_fmod(p->x, p->y);
    return nn_where(was_rounded_up(remainder, p->y), nn_add(remainder, p->y), remainder);
}

nn_tensor nn_mod(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {
        FORMULA("mod"), TAKES_NUMBERS, mod_value, {passed, modulus_gradient}};
    return apply_binary(&op, a, b);
}

// Not floor(x / y): that quotient may round up to a whole number, as 1 / 0.1 does.
static nn_tensor floor_div_value(const operands *p)
{
    nn_tensor remainder = nn_fmod(p->x, p->y);
    nn_tensor quotient = nn_trunc_div(p->x, p->y);
    if (holds_floats(p->x))
        quotient = nn_where(is_exactly(p->y, 0), quotient, quotient_of(p, remainder));
    return nn_where(was_rounded_up(remainder, p->y), plus(quotient, -1), quotient);
}

nn_tensor nn_floor_div(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {FORMULA("floor_div"), TAKES_NUMBERS, .value = floor_div_value};
    return apply_binary(&op, a, b);
}

// ---- With a number ------------------------------------------------------------------------------

nn_tensor nn_add_scalar(nn_tensor x, double value)
{
    call c = call_begin(x.context, "add");
    return call_return(c, nn_add(x, nn_scalar(c.nn, value)));
}

nn_tensor nn_sub_scalar(nn_tensor x, double value)
{
    call c = call_begin(x.context, "sub");
    return call_return(c, nn_sub(x, nn_scalar(c.nn, value)));
}

nn_tensor nn_mul_scalar(nn_tensor x, double value)
{
    call c = call_begin(x.context, "mul");
    return call_return(c, nn_mul(x, nn_scalar(c.nn, value)));
}

nn_tensor nn_div_scalar(nn_tensor x, double value)
{
    call c = call_begin(x.context, "div");
    return call_return(c, nn_div(x, nn_scalar(c.nn, value)));
}

// ---- Signs and rounding -------------------------------------------------------------------------

static nn_tensor abs_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_sign(p->x));
}

nn_tensor nn_abs(nn_tensor x)
{
    static const pointwise_op op = {INSTRUCTION("abs", NN_INSTR_ABS), TAKES_ANY,
                                    .gradient = {abs_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor sign_value(const operands *p)
{
    return replaced(cast_like(is_above(p->x, 0), p->x), is_below(p->x, 0), -1);
}

nn_tensor nn_sign(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("sign"), TAKES_ANY, .value = sign_value};
    return apply_unary(&op, x);
}

static nn_tensor apply_rounding(const pointwise_op *op, nn_tensor x)
{
    call c = call_begin(x.context, op->def.name);
    return call_return(c, holds_floats(x) ? apply_unary(op, x) : x);
}

nn_tensor nn_floor(nn_tensor x)
{
    static const pointwise_op op = {INSTRUCTION("floor", NN_INSTR_FLOOR), .dtypes = GIVES_FLOAT};
    return apply_rounding(&op, x);
}

nn_tensor nn_round(nn_tensor x)
{
    static const pointwise_op op = {INSTRUCTION("round", NN_INSTR_ROUND), .dtypes = GIVES_FLOAT};
    return apply_rounding(&op, x);
}

static nn_tensor ceil_value(const operands *p)
{
    return nn_neg(nn_floor(nn_neg(p->x)));
}

nn_tensor nn_ceil(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("ceil"), GIVES_FLOAT, .value = ceil_value};
    return apply_rounding(&op, x);
}

static nn_tensor trunc_value(const operands *p)
{
    return nn_where(is_below(p->x, 0), nn_ceil(p->x), nn_floor(p->x));
}

nn_tensor nn_trunc(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("trunc"), GIVES_FLOAT, .value = trunc_value};
    return apply_rounding(&op, x);
}

// ---- Extremes -----------------------------------------------------------------------------------

static nn_tensor shared_unless(const operands *p, nn_tensor lost)
{
    nn_tensor share = nn_where(nn_equal(p->x, p->y), times(p->upstream, 0.5), p->upstream);
    return replaced(share, lost, 0);
}

static nn_tensor shared_unless_less(const operands *p)
{
    return shared_unless(p, nn_less(p->x, p->y));
}

static nn_tensor shared_unless_greater(const operands *p)
{
    return shared_unless(p, nn_greater(p->x, p->y));
}

nn_tensor nn_minimum(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("minimum", NN_INSTR_MIN), TAKES_ANY,
                                    .gradient = {shared_unless_greater, shared_unless_less}};
    return apply_binary(&op, a, b);
}

nn_tensor nn_maximum(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("maximum", NN_INSTR_MAX), TAKES_ANY,
                                    .gradient = {shared_unless_less, shared_unless_greater}};
    return apply_binary(&op, a, b);
}

static nn_tensor passed_if_at_least(const operands *p)
{
    return masked(p->upstream, nn_greater_equal(p->x, p->y));
}

static nn_tensor passed_if_at_most(const operands *p)
{
    return masked(p->upstream, nn_less_equal(p->x, p->y));
}

static nn_tensor passed_if_less(const operands *p)
{
    return masked(p->upstream, nn_less(p->x, p->y));
}

static nn_tensor passed_if_greater(const operands *p)
{
    return masked(p->upstream, nn_greater(p->x, p->y));
}

nn_tensor nn_clip(nn_tensor x, nn_tensor low, nn_tensor high)
{
    static const pointwise_op at_least = {INSTRUCTION("clip", NN_INSTR_MAX), TAKES_ANY,
                                          .gradient = {passed_if_at_least, passed_if_less}};
    static const pointwise_op at_most = {INSTRUCTION("clip", NN_INSTR_MIN), TAKES_ANY,
                                         .gradient = {passed_if_at_most, passed_if_greater}};
    call c = call_begin(x.context, "clip");
    if (is_given(low))
        x = apply_binary(&at_least, x, low);
    if (is_given(high))
        x = apply_binary(&at_most, x, high);
    return call_return(c, x);
}

nn_tensor nn_clip_scalar(nn_tensor x, double low, double high)
{
    call c = call_begin(x.context, "clip");
    nn_tensor lower = nn_scalar(c.nn, low);
    return call_return(c, nn_clip(x, lower, nn_scalar(c.nn, high)));
}
