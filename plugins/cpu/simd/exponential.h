// exp and its kin, inline, since softmax and most activations spend their time in them.
#ifndef CPU_EXPONENTIAL_H
#define CPU_EXPONENTIAL_H

#include "vector.h"

enum { FRACTION_BITS = BY_WIDTH(23, 52), EXPONENT_BIAS = BY_WIDTH(127, 1023) };

// Adding this rounds to an integer, and leaves it in the low bits.
#define SHIFTER ((real)BY_WIDTH(0x1.8p23, 0x1.8p52))

// x = n ln 2 + r, with |r| <= ln 2 / 2, and exp(r) = 1 + r + r^2 series.
typedef struct reduced {
    vector shifted; // n + SHIFTER
    vector r, series;
} reduced;

INLINE reduced reduce_exponent(vector x)
{
    static const real inverse_factorials[] = {1.0 / 2,        1.0 / 6,         1.0 / 24,
                                              1.0 / 120,      1.0 / 720,       1.0 / 5040,
                                              1.0 / 40320,    1.0 / 362880,    1.0 / 3628800,
                                              1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    enum { TERMS = BY_WIDTH(6, 12) };
    // The first part of ln 2 is short, so that its product with n is exact.
    const real ln2_high = BY_WIDTH(0x1.62e4p-1, 0x1.62e42feep-1);
    const real ln2_low = BY_WIDTH(0x1.7f7d1cp-20, 0x1.a39ef35793c76p-33);

    vector shifted = x * (real)M_LOG2E + SHIFTER;
    vector n = shifted - SHIFTER;
    vector r = x - n * ln2_high - n * ln2_low;
    vector series = splat(inverse_factorials[TERMS - 1]);
    UNROLL
    for (int i = TERMS - 2; i >= 0; i--)
        series = series * r + inverse_factorials[i];
    return (reduced){shifted, r, series};
}

INLINE mask power_in(reduced x)
{
    return (mask)((vector_bits)x.shifted - (vector_bits)splat(SHIFTER));
}

INLINE vector exp_of_rest(reduced x)
{
    return (x.series * x.r + 1) * x.r + 1;
}

// 2 to the n; zero for n = -EXPONENT_BIAS.
INLINE vector power_of_two(mask n)
{
    return (vector)(((vector_bits)n + EXPONENT_BIAS) << FRACTION_BITS);
}

INLINE vector vector_exp(vector x)
{
    const real limit = BY_WIDTH(104, 746); // beyond it lie only zero and infinity
    reduced parts = reduce_exponent(smaller(splat(limit), larger(splat(-limit), x)));
#if defined(ISA_avx512)
    return X86(scalef)(exp_of_rest(parts), parts.shifted - SHIFTER);
#else
    // In two steps, since 2 to the n may be out of range when the result is not.
    mask half = power_in(parts) >> 1;
    return exp_of_rest(parts) * power_of_two(half) * power_of_two(power_in(parts) - half);
#endif
}

// For x that is not far above zero, as in a softmax. The short cut gives no subnormal numbers.
INLINE vector bounded_exp(vector x)
{
    if (BITS == 64)
        return vector_exp(x);
    reduced parts = reduce_exponent(larger(splat(-EXPONENT_BIAS * (real)M_LN2), x));
    return exp_of_rest(parts) * power_of_two(power_in(parts));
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
    reduced parts = reduce_exponent(size + size);
    vector fraction = parts.series * (parts.r * parts.r) + parts.r;
    vector scale = power_of_two(power_in(parts));
    vector t = fraction * scale + (scale - 1);
    return with_sign(t / (t + 2), sign);
}

#if BITS == 32 && defined(ISA_avx512)
// A register holds a coefficient for each quarter from 0 to 4, where erf rounds to 1. They are fits
// by least squares of the relative error, in the distance from the quarter's start.
INLINE vector vector_erf(vector x)
{
    static const float coefficients[6][LANES] = {
        {0.0F, 0.2763264F, 0.5204999F, 0.71115565F, 0.8427008F, 0.92290014F, 0.96610516F,
         0.9866717F, 0.9953223F, 0.9985373F, 0.999593F, 0.9998994F, 0.9999779F, 0.9999957F,
         0.9999993F, 0.9999999F},
        {1.1283791F, 1.0600133F, 0.878781F, 0.6429292F, 0.41510895F, 0.2365207F, 0.11892933F,
         0.05277391F, 0.02066518F, 0.007140754F, 0.0021805062F, 5.855052e-04F, 1.4106679e-04F,
         2.8285696e-05F, 3.1714412e-06F, 1.3196476e-06F},
        {8.003994e-06F, -0.26494807F, -0.43932176F, -0.482145F, -0.4151517F, -0.29566F,
         -0.17838652F, -0.09233599F, -0.041292287F, -0.016032575F, -0.00549352F, -0.0015939525F,
         -4.5796367e-04F, -7.449744e-05F, 3.103534e-05F, -1.311043e-05F},
        {-0.3763448F, -0.31026164F, -0.14764836F, 0.026114626F, 0.13893944F, 0.16789414F,
         0.1388695F, 0.09003889F, 0.047825117F, 0.021341098F, 0.008756736F, 0.0025769584F,
         0.0011500178F, 7.445737e-06F, -4.147438e-04F, 9.745318e-05F},
        {0.002084046F, 0.13604459F, 0.19237462F, 0.15507552F, 0.06570643F, -0.009836959F,
         -0.046727553F, -0.048223432F, -0.032746285F, -0.017236533F, -0.00999844F, -0.0023897146F,
         -0.0024316548F, 4.8564162e-04F, 0.0017653373F, -3.7043833e-04F},
        {0.1058499F, 0.04694322F, -0.026981741F, -0.06850704F, -0.059907433F, -0.032094195F,
         -0.004070832F, 0.009844469F, 0.01035806F, 0.006622929F, 0.006975756F, 8.571204e-04F,
         0.002763062F, -9.0241584e-04F, -0.0026101859F, 5.305278e-04F}};
    enum { BEYOND_QUARTERS = 2 << 4 | _MM_FROUND_TO_ZERO };
    vector sign = sign_of(x);
    vector size = smaller(splat(0x1.fffffep1F), with_sign(x, sign));
    __m512i quarter = _mm512_cvttps_epi32(size * 4);
    vector distance = _mm512_reduce_ps(size, BEYOND_QUARTERS);
    vector sum = _mm512_permutexvar_ps(quarter, load(coefficients[5]));
    UNROLL
    for (int i = 4; i >= 0; i--)
        sum = sum * distance + _mm512_permutexvar_ps(quarter, load(coefficients[i]));
    return with_sign(sum, sign);
}
#elif BITS == 32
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
