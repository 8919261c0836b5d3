// Powers and roots.
#include "ops/lowering.h"

static nn_tensor sqrt_gradient(const operands *p)
{
    return nn_div(times(p->upstream, 0.5), p->result);
}

const pointwise_op op_sqrt = {INSTRUCTION("sqrt", NN_INSTR_SQRT), GIVES_FLOAT,
                              .gradient = {sqrt_gradient}};

nn_tensor nn_sqrt(nn_tensor x)
{
    return apply_unary(&op_sqrt, x);
}

static nn_tensor rsqrt_value(const operands *p)
{
    return nn_reciprocal(nn_sqrt(p->x));
}

static nn_tensor rsqrt_gradient(const operands *p)
{
    return nn_mul(times(p->upstream, -0.5), nn_mul(p->result, nn_square(p->result)));
}

const pointwise_op op_rsqrt = {FORMULA("rsqrt"), GIVES_FLOAT, rsqrt_value, {rsqrt_gradient}};

nn_tensor nn_rsqrt(nn_tensor x)
{
    return apply_unary(&op_rsqrt, x);
}

// y * x^(y - 1). At 0^0 the power is made finite, rather than masked afterwards, so that no NaN
// reaches a higher derivative.
static nn_tensor base_gradient(const operands *p)
{
    nn_tensor both_zero = nn_and(is_exactly(p->x, 0), is_exactly(p->y, 0));
    nn_tensor power = nn_pow(p->x, replaced(plus(p->y, -1), both_zero, 0));
    return nn_mul(p->upstream, nn_mul(p->y, power));
}

// x^y * log(x), which tends to 0 with x for a positive y.
static nn_tensor exponent_gradient(const operands *p)
{
    nn_tensor vanishes = nn_and(is_exactly(p->x, 0), nn_not(is_below(p->y, 0)));
    return nn_mul(p->upstream, nn_mul(p->result, nn_log(replaced(p->x, vanishes, 1))));
}

// Squares and multiplies. Past 63 only the bases 0, 1 and -1 do not overflow, and for those, as for
// negative exponents, parity is all that counts.
static nn_tensor integer_power_value(const operands *p)
{
    enum { EXPONENT_BITS = 6, LARGEST_EVEN = 62 };
    nn_tensor negative = is_below(p->y, 0);
    nn_tensor outside = nn_or(negative, is_above(p->y, LARGEST_EVEN));
    nn_tensor parity = nn_bitwise_and(p->y, literal(p->y, 1));
    nn_tensor exponent = nn_where(outside, plus(parity, LARGEST_EVEN), p->y);
    nn_tensor result = nn_ones_like(p->x);
    nn_tensor power = p->x;
    for (int32_t bit = 0; bit < EXPONENT_BITS; bit++) {
        nn_tensor is_set = is_above(nn_bitwise_and(exponent, literal(exponent, 1 << bit)), 0);
        result = nn_where(is_set, nn_mul(result, power), result);
        power = nn_square(power);
    }
    return replaced(result, nn_and(negative, is_above(nn_abs(p->x), 1)), 0);
}

// Up to here a chain of products is as exact as pow, and much faster.
enum { LARGEST_MULTIPLIED_EXPONENT = 8 };

static nn_tensor multiplied_out(nn_tensor x, int32_t exponent)
{
    if (exponent < 0)
        return multiplied_out(nn_reciprocal(x), -exponent);
    if (exponent <= 1)
        return exponent == 0 ? nn_ones_like(x) : x;
    nn_tensor even = nn_square(multiplied_out(x, exponent / 2));
    return exponent % 2 ? nn_mul(even, x) : even;
}

static bool is_small_integer(double value)
{
    return isfinite(value) && fabs(value) <= LARGEST_MULTIPLIED_EXPONENT && value == floor(value);
}

const pointwise_op op_pow = {OPTIONAL_INSTRUCTION("pow", NN_INSTR_POW),
                             GIVES_FLOAT,
                             lower_pow,
                             {base_gradient, exponent_gradient}};

nn_tensor nn_pow(nn_tensor base, nn_tensor exponent)
{
    static const pointwise_op of_integers = {FORMULA("pow"), TAKES_NUMBERS,
                                             .value = integer_power_value};
    call c = call_begin(base.context ? base.context : exponent.context, "pow");
    nn_dtype dtype = NN_F32;
    if (!read_common_dtype(c.nn, (nn_tensor[]){base, exponent}, 2, &dtype))
        return call_abandon(c);
    if (!nn_dtype_is_float(dtype))
        return call_return(c, apply_binary(&of_integers, base, exponent));
    const node *number = node_of(c.nn, exponent);
    if (number->op == &op_scalar && !nn_dtype_is_float(number->type.dtype) &&
        is_small_integer((double)number->attributes[0].integer))
        return call_return(c, nn_pow_scalar(base, (double)number->attributes[0].integer));
    return call_return(c, apply_binary(&op_pow, base, exponent));
}

nn_tensor nn_pow_scalar(nn_tensor x, double exponent)
{
    call c = call_begin(x.context, "pow");
    if (!is_small_integer(exponent))
        return call_return(c, nn_pow(x, nn_scalar(c.nn, exponent)));
    x = as_floats(x);
    if (exponent == 0 && are_numbers(&x, 1))
        return call_return(c, nn_scalar(c.nn, 1));
    return call_return(c, cast_like(multiplied_out(upcast(x), (int32_t)exponent), x));
}
