// exp and its kin, inline, since softmax and most activations spend their time in them.
#ifndef CPU_EXPONENTIAL_H
#define CPU_EXPONENTIAL_H

#include "vector.h"

enum { FRACTION_BITS = BY_WIDTH(23, 52), EXPONENT_BIAS = BY_WIDTH(127, 1023) };

// Splits x into n ln 2 + r, with |r| <= ln 2 / 2, and returns exp(r) - 1 by its Taylor series.
INLINE vector reduced_expm1(vector x, mask *n)
{
    static const real inverse_factorials[] = {1.0 / 2,        1.0 / 6,         1.0 / 24,
                                              1.0 / 120,      1.0 / 720,       1.0 / 5040,
                                              1.0 / 40320,    1.0 / 362880,    1.0 / 3628800,
                                              1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    enum { TERMS = BY_WIDTH(6, 12) };
    // Adding this rounds to an integer, and leaves it in the low bits.
    const real shifter = BY_WIDTH(0x1.8p23, 0x1.8p52);
    // The first part of ln 2 is short, so that its product with n is exact.
    const real ln2_high = BY_WIDTH(0x1.62e4p-1, 0x1.62e42feep-1);
    const real ln2_low = BY_WIDTH(0x1.7f7d1cp-20, 0x1.a39ef35793c76p-33);

    vector shifted = x * (real)M_LOG2E + shifter;
    vector rounded = shifted - shifter;
    *n = (mask)((vector_bits)shifted - (vector_bits)splat(shifter));
    vector r = x - rounded * ln2_high - rounded * ln2_low;
    vector sum = splat(inverse_factorials[TERMS - 1]);
    UNROLL
    for (int i = TERMS - 2; i >= 0; i--)
        sum = sum * r + inverse_factorials[i];
    return sum * (r * r) + r;
}

// 2 to the n; zero for n = -EXPONENT_BIAS.
INLINE vector power_of_two(mask n)
{
    return (vector)(((vector_bits)n + EXPONENT_BIAS) << FRACTION_BITS);
}

INLINE vector vector_exp(vector x)
{
    const real limit = BY_WIDTH(104, 746); // beyond it lie only zero and infinity
    mask n;
    vector fraction = reduced_expm1(smaller(splat(limit), larger(splat(-limit), x)), &n) + 1;
    // In two steps, since 2 to the n may be out of range when the result is not.
    mask half = n >> 1;
    return fraction * power_of_two(half) * power_of_two(n - half);
}

// For x that is not far above zero, as in a softmax. The short cut gives no subnormal numbers.
INLINE vector bounded_exp(vector x)
{
    if (BITS == 64)
        return vector_exp(x);
    mask n;
    vector fraction = reduced_expm1(larger(splat(-EXPONENT_BIAS * (real)M_LN2), x), &n);
    vector scale = power_of_two(n);
    return fraction * scale + scale;
}

INLINE vector sign_of(vector x)
{
    return (vector)((mask)x & (mask)splat((real)-0.0));
}

// Flips the sign of x where `sign` is negative.
INLINE vector with_sign(vector x, vector sign)
{
    return (vector)((mask)x ^ (mask)sign);
}

// tanh x = t / (t + 2), where t = exp(2x) - 1 loses nothing near zero.
INLINE vector vector_tanh(vector x)
{
    const real saturated = BY_WIDTH(10, 20);
    vector sign = sign_of(x);
    vector size = smaller(splat(saturated), with_sign(x, sign));
    mask n;
    vector fraction = reduced_expm1(size + size, &n);
    vector scale = power_of_two(n);
    vector t = fraction * scale + (scale - 1);
    return with_sign(t / (t + 2), sign);
}

#if BITS == 32
INLINE vector polynomial(const float coefficients[7], vector x)
{
    vector sum = splat(coefficients[6]);
    UNROLL
    for (int i = 5; i >= 0; i--)
        sum = sum * x + coefficients[i];
    return sum;
}

// GELU calls this, and SLEEF's takes ten times as long. The coefficients are minimax fits: of
// erf(x) / x - 1 in x^2 up to 1, and of log erfc(x) in x - 1 up to 4, where erf rounds to 1.
INLINE vector vector_erf(vector x)
{
    static const float inner[7] = {0.128379166F,   -0.37612626F,     0.112835854F,   -0.0268538129F,
                                   0.00518832775F, -0.000801019371F, 7.85386073e-05F};
    static const float outer[7] = {-1.84960556F,   -2.63896298F,   -0.843165576F,  -0.041308824F,
                                   0.00957200211F, -0.0016044759F, 0.000133306312F};
    vector sign = sign_of(x);
    vector size = smaller(splat(4), with_sign(x, sign));
    vector near = size * polynomial(inner, size * size) + size;
    vector far = 1 - bounded_exp(polynomial(outer, size - 1));
    return with_sign(choose(size > 1, far, near), sign);
}
#endif

#endif
