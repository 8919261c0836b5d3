// Operations on the bits of integers.
#include "ops/lowering.h"

nn_tensor nn_bitwise_and(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("bitwise_and", NN_INSTR_AND), .dtypes = TAKES_BITS};
    return apply_binary(&op, a, b);
}

nn_tensor nn_bitwise_or(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("bitwise_or", NN_INSTR_OR), .dtypes = TAKES_BITS};
    return apply_binary(&op, a, b);
}

nn_tensor nn_bitwise_xor(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("bitwise_xor", NN_INSTR_XOR), .dtypes = TAKES_BITS};
    return apply_binary(&op, a, b);
}

nn_tensor nn_bitwise_not(nn_tensor x)
{
    call c = call_begin(x.context, "bitwise_not");
    return call_return(c, nn_bitwise_xor(x, integer_literal(x, -1)));
}

// ---- Shifts, as products and quotients, so that they need no instruction of their own -----------

// The place of the sign bit.
static int32_t top_bit(nn_tensor x)
{
    return nn_dtype_info_of(type_of(x).dtype)->digits;
}

// 2^count where that is a positive number of count's dtype, and else 0.
static nn_tensor power_of_two(nn_tensor count)
{
    nn_tensor fits = nn_and(is_above(count, -1), is_below(count, top_bit(count)));
    nn_tensor exponent = nn_cast(masked(count, fits), NN_F32);
    return masked(cast_like(scaled_by_power_of_two(nn_ones_like(exponent), exponent), count), fits);
}

static nn_tensor left_shift_value(const operands *p)
{
    nn_tensor sign_bit = integer_literal(p->x, nn_dtype_lowest(type_of(p->x).dtype));
    return nn_mul(p->x, nn_where(is_exactly(p->y, top_bit(p->x)), sign_bit, power_of_two(p->y)));
}

nn_tensor nn_bitwise_left_shift(nn_tensor x, nn_tensor count)
{
    static const pointwise_op op = {FORMULA("bitwise_left_shift"), TAKES_INTEGERS,
                                    .value = left_shift_value};
    return apply_binary(&op, x, count);
}

// A quotient rounds towards zero, so a negative number is inverted for it.
static nn_tensor right_shift_value(const operands *p)
{
    nn_tensor signs = nn_neg(cast_like(is_below(p->x, 0), p->x));
    nn_tensor power = power_of_two(p->y);
    nn_tensor is_gone = is_exactly(power, 0);
    nn_tensor quotient = nn_trunc_div(nn_bitwise_xor(p->x, signs), replaced(power, is_gone, 1));
    return nn_bitwise_xor(replaced(quotient, is_gone, 0), signs);
}

nn_tensor nn_bitwise_right_shift(nn_tensor x, nn_tensor count)
{
    static const pointwise_op op = {FORMULA("bitwise_right_shift"), TAKES_INTEGERS,
                                    .value = right_shift_value};
    return apply_binary(&op, x, count);
}
