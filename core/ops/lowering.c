// The optional instructions, written with the required ones, for a plugin that lacks them.
//
// Each reduces its argument and sums a series, as far as f32 or f64 needs. No step depends on
// whether the backend fuses a product with the sum that follows it.
#include "ops/lowering.h"

#include <float.h>

enum { MOST_TERMS = 24 };

// What differs between f32 and f64.
typedef struct precision {
    int32_t digits;        // bits of the significand
    int32_t largest_power; // 2 to this, and to its negative, are normal numbers
    double smallest_normal;
    // Sums whose leading terms are so short that their products with a reduced multiple are exact.
    double ln2[2];
    double half_pi[5];
    // Terms after which a series changes by less than a rounding, over its reduced range.
    int32_t exp_terms, log_terms, sine_terms, atan_terms, erf_terms;
    // exp(x^2) erfc(x) from 1 to where erf rounds to 1: a Chebyshev fit in (x - 2) / (x + 2).
    double erf_limit;
    int32_t erfc_terms;
    double erfc[16];
} precision;

static const precision single_precision = {
    .digits = FLT_MANT_DIG,
    .largest_power = 126,
    .smallest_normal = FLT_MIN,
    .ln2 = {0x1.62ep-1, 0x1.0bfbe8e7bcd5ep-15},
    .half_pi = {0x1.92p0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68cp-39, 0x1.1a62633145c07p-54},
    .exp_terms = 6,
    .log_terms = 4,
    .sine_terms = 5,
    .atan_terms = 8,
    .erf_terms = 11,
    .erf_limit = 4,
    .erfc_terms = 7,
    .erfc = {0.25539567631050575, -0.4271859897684867, 0.2416582015255602, -0.07896830612793473,
             0.0037323717589395444, 0.006811140131085635, -0.0008379754387023134},
};

static const precision double_precision = {
    .digits = DBL_MANT_DIG,
    .largest_power = 1022,
    .smallest_normal = DBL_MIN,
    .ln2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33},
    .half_pi = {0x1.921fb5p0, 0x1.110b46p-26, 0x1.1a6263p-54, 0x1.8a2e03707344ap-81, 0},
    .exp_terms = 12,
    .log_terms = 10,
    .sine_terms = 9,
    .atan_terms = 19,
    .erf_terms = 18,
    .erf_limit = 6,
    .erfc_terms = 16,
    .erfc = {0.2553956763105057, -0.4271858474139585, 0.24165819424248763, -0.07897858101571269,
             0.0037328924016564484, 0.006997461739200575, -0.0008471431229415333,
             -0.0009819771114740715, 4.355265359817883e-05, 0.00017436477257256738,
             2.7560352756678313e-05, -2.7640727821912852e-05, -1.4166339069117108e-05,
             1.859427387429402e-06, 4.146302183268488e-06, -2.22812957637235e-07},
};

static const precision *precision_of(nn_tensor x)
{
    return is_double(x) ? &double_precision : &single_precision;
}

// The sum of coefficient(k) * x^k over the first `count` k.
static nn_tensor series(nn_tensor x, double (*coefficient)(int32_t k), int32_t count)
{
    double coefficients[MOST_TERMS];
    for (int32_t k = 0; k < count; k++)
        coefficients[k] = coefficient(k);
    return polynomial(x, coefficients, count);
}

static double factorial(int32_t n)
{
    double product = 1;
    for (int32_t k = 2; k <= n; k++)
        product *= k;
    return product;
}

static double alternating(int32_t k)
{
    return k % 2 ? -1 : 1;
}

// ---- Exponents ----------------------------------------------------------------------------------

static nn_tensor shifted(nn_tensor x, nn_tensor power)
{
    static const op_def op = {.name = "ldexp", .form = FORM_MAP, .instruction = NN_INSTR_LDEXP};
    return apply_instruction(&op, type_of(x).dtype, (nn_tensor[]){x, nn_cast(power, NN_I32)}, 2);
}

// floor(log2 |x|) as a float; of any other than a normal number, some exponent that one could have.
static nn_tensor exponent_of(nn_tensor x)
{
    static const op_def op = {
        .name = "exponent", .form = FORM_MAP, .instruction = NN_INSTR_EXPONENT};
    int32_t largest = precision_of(x)->largest_power;
    return cast_like(clipped(apply_instruction(&op, NN_I32, &x, 1), -largest, largest + 1), x);
}

// The instruction is unspecified on overflow, so a product does the last part.
nn_tensor scaled_by_power_of_two(nn_tensor x, nn_tensor power)
{
    double limit = 2 * precision_of(x)->largest_power - 4;
    power = clipped(power, -limit, limit);
    nn_tensor half = nn_floor(times(power, 0.5));
    return nn_mul(shifted(x, half), shifted(nn_ones_like(x), nn_sub(power, half)));
}

nn_tensor split_exponent(nn_tensor x, nn_tensor *exponent)
{
    const precision *kind = precision_of(x);
    nn_tensor tiny = is_below(x, kind->smallest_normal);
    nn_tensor normal = nn_where(tiny, times(x, ldexp(1, kind->digits)), x);
    nn_tensor power = exponent_of(normal);
    nn_tensor mantissa = shifted(normal, nn_neg(power));
    nn_tensor large = is_above(mantissa, M_SQRT2);
    power = nn_where(large, plus(power, 1), power);
    *exponent = nn_where(tiny, plus(power, -kind->digits), power);
    return nn_where(large, times(mantissa, 0.5), mantissa);
}

// x rounded to half its bits: the product of two such halves, or of what they leave, is exact.
static nn_tensor high_half(nn_tensor x)
{
    nn_tensor unit = plus(exponent_of(x), 1 - (precision_of(x)->digits >> 1));
    return shifted(nn_round(shifted(x, nn_neg(unit))), unit);
}

// ---- Exponential --------------------------------------------------------------------------------

static double exp_coefficient(int32_t k)
{
    return 1 / factorial(k + 2);
}

// Writes exp(x) as 2^power * (1 + result).
static nn_tensor reduced_expm1(nn_tensor x, nn_tensor *power)
{
    const precision *kind = precision_of(x);
    x = clipped(x, -kind->largest_power, kind->largest_power);
    *power = nn_round(times(x, M_LOG2E));
    nn_tensor r = nn_sub(nn_sub(x, times(*power, kind->ln2[0])), times(*power, kind->ln2[1]));
    return nn_add(r, nn_mul(nn_square(r), series(r, exp_coefficient, kind->exp_terms)));
}

nn_tensor lower_exp(const operands *p)
{
    nn_tensor power;
    nn_tensor fraction = reduced_expm1(p->x, &power);
    return scaled_by_power_of_two(plus(fraction, 1), power);
}

// 2^n (1 + f) - 1 = 2^n (f + 1 - 2^-n), which loses nothing for n = 0.
nn_tensor lower_expm1(const operands *p)
{
    int32_t digits = precision_of(p->x)->digits;
    nn_tensor power;
    nn_tensor fraction = reduced_expm1(nn_maximum(p->x, literal(p->x, -digits)), &power);
    nn_tensor inverse =
        shifted(nn_ones_like(p->x), clipped(nn_neg(power), -2 * digits, 2 * digits));
    return scaled_by_power_of_two(nn_add(fraction, one_minus(inverse)), power);
}

// (1 - e^-2a) / (1 + e^-2a), which cannot overflow.
nn_tensor lower_tanh(const operands *p)
{
    nn_tensor t = nn_expm1(times(nn_abs(p->x), -2));
    return negated(nn_abs(nn_div(t, plus(t, 2))), is_below(p->x, 0));
}

// ---- Logarithm ----------------------------------------------------------------------------------

static double log_coefficient(int32_t k)
{
    return 2.0 / (2 * k + 3);
}

// log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged around its exact leading term f.
static nn_tensor log_near_one(nn_tensor mantissa)
{
    nn_tensor f = plus(mantissa, -1);
    nn_tensor s = nn_div(f, plus(f, 2));
    nn_tensor z = nn_square(s);
    nn_tensor tail = nn_mul(z, series(z, log_coefficient, precision_of(f)->log_terms));
    return nn_sub(f, nn_mul(s, nn_sub(f, tail)));
}

static nn_tensor is_positive_and_finite(nn_tensor x)
{
    return nn_and(is_above(x, 0), is_below(x, INFINITY));
}

nn_tensor lower_log(const operands *p)
{
    const precision *kind = precision_of(p->x);
    nn_tensor exponent;
    nn_tensor small = log_near_one(split_exponent(p->x, &exponent));
    small = nn_add(small, times(exponent, kind->ln2[1]));
    nn_tensor result = nn_add(small, times(exponent, kind->ln2[0]));
    nn_tensor special =
        replaced(replaced(p->x, is_below(p->x, 0), NAN), is_exactly(p->x, 0), -INFINITY);
    return nn_where(is_positive_and_finite(p->x), result, special);
}

// The logarithm of the rounded sum, corrected to first order for that rounding. The maximum keeps
// a shader compiler from cancelling (1 + x) - 1.
nn_tensor lower_log1p(const operands *p)
{
    nn_tensor sum = nn_maximum(plus(p->x, 1), literal(p->x, -1));
    nn_tensor correction = nn_div(nn_sub(p->x, plus(sum, -1)), sum);
    return nn_add(nn_log(sum), masked(correction, is_positive_and_finite(sum)));
}

// ---- Power and remainder ------------------------------------------------------------------------

// (m 2^e)^y = 2^(y e) exp(y log m), where y e is exact as two products. So the error grows only
// with y log m, and |log m| < 0.35.
static nn_tensor positive_power(nn_tensor x, nn_tensor y)
{
    nn_tensor exponent;
    nn_tensor mantissa = split_exponent(x, &exponent);
    double saturated = ldexp(1, precision_of(x)->digits + 12); // any x but 1 overflows by here
    y = clipped(y, -saturated, saturated);
    nn_tensor high = high_half(y);
    nn_tensor product = nn_mul(high, exponent);
    nn_tensor whole_part = nn_round(product);
    nn_tensor fraction = nn_add(nn_sub(product, whole_part), nn_mul(nn_sub(y, high), exponent));
    nn_tensor rest = nn_add(times(fraction, M_LN2), nn_mul(y, log_near_one(mantissa)));
    nn_tensor power;
    nn_tensor scaled = plus(reduced_expm1(rest, &power), 1);
    return scaled_by_power_of_two(scaled, nn_add(whole_part, power));
}

nn_tensor lower_pow(const operands *p)
{
    nn_tensor size = nn_abs(p->x);
    nn_tensor regular = is_positive_and_finite(size);
    nn_tensor extreme = nn_where(is_below(p->y, 0), nn_reciprocal(size), size);
    nn_tensor result = nn_where(regular, positive_power(size, p->y), extreme);
    nn_tensor is_whole = nn_equal(nn_floor(p->y), p->y);
    result = negated(result, nn_and(has_minus_sign(p->x), nn_and(is_whole, is_odd(p->y))));
    nn_tensor complex = nn_and(nn_and(is_below(p->x, 0), regular), nn_not(is_whole));
    result = replaced(result, nn_or(complex, nn_isnan(p->y)), NAN);
    return replaced(result, nn_or(is_exactly(p->y, 0), is_exactly(p->x, 1)), 1);
}

// Each round takes away a multiple of y so short that the products and differences are exact. That
// removes half a significand's bits from the quotient, so quotients up to 2^60 come out exact in
// f32, and up to 2^150 in f64. Larger ones give some number below y.
nn_tensor lower_fmod(const operands *p)
{
    enum { ROUNDS = 6 };
    nn_tensor y = nn_abs(p->y);
    nn_tensor high = high_half(y);
    nn_tensor low = nn_sub(y, high);
    nn_tensor rest = nn_abs(p->x);
    for (int32_t round = 0; round < ROUNDS; round++) {
        nn_tensor quotient = nn_round(high_half(nn_div(rest, y)));
        rest = nn_sub(nn_sub(rest, nn_mul(quotient, high)), nn_mul(quotient, low));
    }
    rest = nn_where(is_below(rest, 0), nn_add(rest, y), rest);
    rest = masked(rest, nn_and(nn_less(rest, y), nn_not(is_below(rest, 0))));
    rest = replaced(rest, nn_not(nn_and(nn_isfinite(p->x), is_above(y, 0))), NAN);
    return nn_where(nn_less(nn_abs(p->x), y), p->x, negated(rest, is_below(p->x, 0)));
}

// ---- Trigonometry -------------------------------------------------------------------------------

static double sine_coefficient(int32_t k)
{
    return -alternating(k) / factorial(2 * k + 3);
}

static double cosine_coefficient(int32_t k)
{
    return alternating(k) / factorial(2 * k);
}

// Writes x as result + n pi/2, and gives n less a multiple of 4. The multiple is taken away in two
// halves, so the products are exact until the spacing of floats passes 1.
static nn_tensor reduced_angle(nn_tensor x, nn_tensor *quadrant)
{
    const precision *kind = precision_of(x);
    const double *part = kind->half_pi;
    double unit = ldexp(1, kind->digits >> 1);
    nn_tensor coarse = times(nn_round(times(x, M_2_PI / unit)), unit);
    nn_tensor r = nn_sub(x, times(coarse, part[0]));
    nn_tensor estimate = nn_sub(nn_sub(r, times(coarse, part[1])), times(coarse, part[2]));
    *quadrant = nn_round(times(estimate, M_2_PI));
    for (int32_t i = 1; i < COUNT_OF(kind->half_pi); i++)
        r = nn_sub(nn_sub(r, times(coarse, part[i])), times(*quadrant, part[i - 1]));
    return clipped(nn_sub(r, times(*quadrant, part[4])), -1, 1);
}

// sin(x + quarter_turns * pi/2)
static nn_tensor turned_sine(nn_tensor x, int32_t quarter_turns)
{
    int32_t terms = precision_of(x)->sine_terms;
    nn_tensor quadrant;
    nn_tensor r = reduced_angle(x, &quadrant);
    nn_tensor z = nn_square(r);
    nn_tensor sine = nn_add(r, nn_mul(nn_mul(r, z), series(z, sine_coefficient, terms - 1)));
    nn_tensor cosine = series(z, cosine_coefficient, terms + 1);
    quadrant = plus(quadrant, quarter_turns);
    return negated(nn_where(is_odd(quadrant), cosine, sine),
                   is_odd(nn_floor(times(quadrant, 0.5))));
}

nn_tensor lower_sin(const operands *p)
{
    return turned_sine(p->x, 0);
}

nn_tensor lower_cos(const operands *p)
{
    return turned_sine(p->x, 1);
}

static double atan_coefficient(int32_t k)
{
    return -alternating(k) / (2 * k + 3);
}

// atan(a) = pi/4 + atan((a - 1) / (a + 1)) = pi/2 + atan(-1 / a), so that |t| <= tan(pi/8).
nn_tensor lower_atan(const operands *p)
{
    nn_tensor a = nn_abs(p->x);
    nn_tensor middle = is_above(a, M_SQRT2 - 1);
    nn_tensor large = is_above(a, M_SQRT2 + 1);
    nn_tensor above = replaced(nn_where(middle, plus(a, -1), a), large, -1);
    nn_tensor below = nn_where(large, a, plus(masked(a, middle), 1));
    nn_tensor t = nn_div(above, below);
    nn_tensor z = nn_square(t);
    nn_tensor tail = nn_mul(nn_mul(t, z), series(z, atan_coefficient, precision_of(a)->atan_terms));
    nn_tensor base = replaced(replaced(nn_zeros_like(a), middle, M_PI_4), large, M_PI_2);
    return negated(nn_add(base, nn_add(t, tail)), is_below(p->x, 0));
}

// ---- Error function -----------------------------------------------------------------------------

static double erf_coefficient(int32_t k)
{
    return M_2_SQRTPI * alternating(k) / (factorial(k) * (2 * k + 1));
}

nn_tensor lower_erf(const operands *p)
{
    const precision *kind = precision_of(p->x);
    nn_tensor a = nn_minimum(nn_abs(p->x), literal(p->x, kind->erf_limit));
    nn_tensor z = nn_square(a);
    nn_tensor near = nn_mul(a, series(z, erf_coefficient, kind->erf_terms));
    nn_tensor fit = polynomial(nn_div(plus(a, -2), plus(a, 2)), kind->erfc, kind->erfc_terms);
    nn_tensor far = one_minus(nn_mul(nn_exp(nn_neg(z)), fit));
    return negated(nn_where(is_below(a, 1), near, far), is_below(p->x, 0));
}
