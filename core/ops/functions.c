// Exponentials, logarithms, and circular and hyperbolic functions.
#include "ops/lowering.h"

// ---- Exponentials and logarithms ----------------------------------------------------------------

static nn_tensor exp_gradient(const operands *p)
{
    return nn_mul(p->upstream, p->result);
}

const pointwise_op op_exp = {
    OPTIONAL_INSTRUCTION("exp", NN_INSTR_EXP), GIVES_FLOAT, lower_exp, {exp_gradient}};

nn_tensor nn_exp(nn_tensor x)
{
    return apply_unary(&op_exp, x);
}

// Only the fraction goes through exp, so whole powers are exact.
static nn_tensor exp2_value(const operands *p)
{
    enum { SATURATED = 2000 };
    nn_tensor x = clipped(p->x, -SATURATED, SATURATED);
    nn_tensor power = nn_round(x);
    return scaled_by_power_of_two(nn_exp(times(nn_sub(x, power), M_LN2)), power);
}

static nn_tensor exp2_gradient(const operands *p)
{
    return nn_mul(times(p->upstream, M_LN2), p->result);
}

nn_tensor nn_exp2(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("exp2"), GIVES_FLOAT, exp2_value, {exp2_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor expm1_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_exp(p->x));
}

nn_tensor nn_expm1(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("expm1", NN_INSTR_EXPM1), GIVES_FLOAT, lower_expm1, {expm1_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor log_gradient(const operands *p)
{
    return nn_div(p->upstream, p->x);
}

nn_tensor nn_log(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("log", NN_INSTR_LOG), GIVES_FLOAT, lower_log, {log_gradient}};
    return apply_unary(&op, x);
}

// Only the mantissa goes through log, so powers of two are exact.
static nn_tensor log2_value(const operands *p)
{
    nn_tensor exponent;
    nn_tensor mantissa = split_exponent(p->x, &exponent);
    nn_tensor regular = nn_and(is_above(p->x, 0), is_below(p->x, INFINITY));
    nn_tensor fraction = times(nn_log(nn_where(regular, mantissa, p->x)), M_LOG2E);
    return nn_add(fraction, masked(exponent, regular));
}

static nn_tensor log2_gradient(const operands *p)
{
    return nn_div(times(p->upstream, M_LOG2E), p->x);
}

nn_tensor nn_log2(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("log2"), GIVES_FLOAT, log2_value, {log2_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor log10_value(const operands *p)
{
    return times(nn_log(p->x), M_LOG10E);
}

static nn_tensor log10_gradient(const operands *p)
{
    return nn_div(times(p->upstream, M_LOG10E), p->x);
}

nn_tensor nn_log10(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("log10"), GIVES_FLOAT, log10_value, {log10_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor log1p_gradient(const operands *p)
{
    return nn_div(p->upstream, plus(p->x, 1));
}

nn_tensor nn_log1p(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("log1p", NN_INSTR_LOG1P), GIVES_FLOAT, lower_log1p, {log1p_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor erf_gradient(const operands *p)
{
    return nn_mul(times(p->upstream, M_2_SQRTPI), nn_exp(nn_neg(nn_square(p->x))));
}

const pointwise_op op_erf = {
    OPTIONAL_INSTRUCTION("erf", NN_INSTR_ERF), GIVES_FLOAT, lower_erf, {erf_gradient}};

nn_tensor nn_erf(nn_tensor x)
{
    return apply_unary(&op_erf, x);
}

// ---- Circular functions -------------------------------------------------------------------------

// 1 - x^2, with no cancellation near 1.
static nn_tensor one_minus_square(nn_tensor x)
{
    return nn_mul(one_minus(x), plus(x, 1));
}

static nn_tensor sin_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_cos(p->x));
}

nn_tensor nn_sin(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("sin", NN_INSTR_SIN), GIVES_FLOAT, lower_sin, {sin_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor cos_gradient(const operands *p)
{
    return nn_neg(nn_mul(p->upstream, nn_sin(p->x)));
}

nn_tensor nn_cos(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("cos", NN_INSTR_COS), GIVES_FLOAT, lower_cos, {cos_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor tan_value(const operands *p)
{
    nn_tensor sine = nn_sin(p->x);
    return nn_div(sine, nn_cos(p->x));
}

static nn_tensor tan_gradient(const operands *p)
{
    return nn_mul(p->upstream, plus(nn_square(p->result), 1));
}

nn_tensor nn_tan(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("tan"), GIVES_FLOAT, tan_value, {tan_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor asin_value(const operands *p)
{
    return nn_atan(nn_div(p->x, nn_sqrt(one_minus_square(p->x))));
}

static nn_tensor asin_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_rsqrt(one_minus_square(p->x)));
}

nn_tensor nn_asin(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("asin"), GIVES_FLOAT, asin_value, {asin_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor acos_value(const operands *p)
{
    return times(nn_atan(nn_sqrt(nn_div(one_minus(p->x), plus(p->x, 1)))), 2);
}

static nn_tensor acos_gradient(const operands *p)
{
    return nn_neg(asin_gradient(p));
}

nn_tensor nn_acos(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("acos"), GIVES_FLOAT, acos_value, {acos_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor atan_gradient(const operands *p)
{
    return nn_div(p->upstream, plus(nn_square(p->x), 1));
}

nn_tensor nn_atan(nn_tensor x)
{
    static const pointwise_op op = {
        OPTIONAL_INSTRUCTION("atan", NN_INSTR_ATAN), GIVES_FLOAT, lower_atan, {atan_gradient}};
    return apply_unary(&op, x);
}

// The angle of the point whose height is p->x and whose abscissa is p->y.
static nn_tensor atan2_value(const operands *p)
{
    nn_tensor height = nn_abs(p->x);
    nn_tensor width = nn_abs(p->y);
    // Two zeros and two infinities have no quotient, but C gives them an angle.
    nn_tensor tie = cast_like(is_above(height, 0), height);
    nn_tensor angle = nn_atan(nn_where(nn_equal(height, width), tie, nn_div(height, width)));
    angle = nn_where(has_minus_sign(p->y), plus(nn_neg(angle), M_PI), angle);
    return negated(angle, has_minus_sign(p->x));
}

// The upstream over the squared distance from the origin, at which the gradient is taken to be 0.
static nn_tensor over_squared_distance(const operands *p)
{
    nn_tensor squared = nn_add(nn_square(p->x), nn_square(p->y));
    return nn_div(p->upstream, replaced(squared, is_exactly(squared, 0), 1));
}

static nn_tensor height_gradient(const operands *p)
{
    return nn_mul(over_squared_distance(p), p->y);
}

static nn_tensor abscissa_gradient(const operands *p)
{
    return nn_neg(nn_mul(over_squared_distance(p), p->x));
}

nn_tensor nn_atan2(nn_tensor y, nn_tensor x)
{
    static const pointwise_op op = {
        FORMULA("atan2"), GIVES_FLOAT, atan2_value, {height_gradient, abscissa_gradient}};
    return apply_binary(&op, y, x);
}

// ---- Hyperbolic functions -----------------------------------------------------------------------

// Past this, e^-x is lost in the rounding of e^x, and 1 in that of x^2.
static const double large_exponent = 20;
static const double large_root = 1e9;

// e^a / 2, which is finite for a little longer than e^a.
static nn_tensor half_exp(nn_tensor a)
{
    nn_tensor root = nn_exp(times(a, 0.5));
    return nn_mul(times(root, 0.5), root);
}

static nn_tensor sinh_value(const operands *p)
{
    nn_tensor a = nn_abs(p->x);
    nn_tensor t = nn_expm1(a);
    nn_tensor moderate = times(nn_add(t, nn_div(t, plus(t, 1))), 0.5);
    return negated(nn_where(is_above(a, large_exponent), half_exp(a), moderate), is_below(p->x, 0));
}

static nn_tensor sinh_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_cosh(p->x));
}

nn_tensor nn_sinh(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("sinh"), GIVES_FLOAT, sinh_value, {sinh_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor cosh_value(const operands *p)
{
    nn_tensor half = half_exp(nn_abs(p->x));
    return nn_add(half, nn_div(literal(half, 0.25), half));
}

static nn_tensor cosh_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_sinh(p->x));
}

nn_tensor nn_cosh(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("cosh"), GIVES_FLOAT, cosh_value, {cosh_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor tanh_gradient(const operands *p)
{
    return nn_mul(p->upstream, one_minus(nn_square(p->result)));
}

const pointwise_op op_tanh = {
    OPTIONAL_INSTRUCTION("tanh", NN_INSTR_TANH), GIVES_FLOAT, lower_tanh, {tanh_gradient}};

nn_tensor nn_tanh(nn_tensor x)
{
    return apply_unary(&op_tanh, x);
}

// log(1 + excess) for a moderate a, and log(2a) for a large one, whose excess would overflow.
static nn_tensor inverse_hyperbolic(nn_tensor a, nn_tensor excess)
{
    nn_tensor large = is_above(a, large_root);
    nn_tensor logarithm = nn_log1p(nn_where(large, plus(a, -1), excess));
    return nn_where(large, plus(logarithm, M_LN2), logarithm);
}

static nn_tensor asinh_value(const operands *p)
{
    nn_tensor a = nn_abs(p->x);
    nn_tensor squared = nn_square(a);
    nn_tensor excess = nn_add(a, nn_div(squared, plus(nn_sqrt(plus(squared, 1)), 1)));
    return negated(inverse_hyperbolic(a, excess), is_below(p->x, 0));
}

// 1 / sqrt(x^2 + 1), with both terms scaled down where the square could overflow.
static nn_tensor asinh_gradient(const operands *p)
{
    nn_tensor a = nn_abs(nn_detach(p->x));
    nn_tensor scale =
        replaced(nn_ones_like(a), is_above(a, large_root), is_double(a) ? 0x1p-520 : 0x1p-70);
    nn_tensor sum = nn_add(nn_square(nn_mul(p->x, scale)), nn_square(scale));
    return nn_mul(p->upstream, nn_mul(scale, nn_rsqrt(sum)));
}

nn_tensor nn_asinh(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("asinh"), GIVES_FLOAT, asinh_value, {asinh_gradient}};
    return apply_unary(&op, x);
}

// sqrt(x^2 - 1), which is NaN for every x below 1, and does not overflow.
static nn_tensor root_of_square_minus_one(nn_tensor x)
{
    return nn_mul(nn_sqrt(plus(x, -1)), nn_sqrt(plus(x, 1)));
}

static nn_tensor acosh_value(const operands *p)
{
    return inverse_hyperbolic(p->x, nn_add(plus(p->x, -1), root_of_square_minus_one(p->x)));
}

static nn_tensor acosh_gradient(const operands *p)
{
    return nn_div(p->upstream, root_of_square_minus_one(p->x));
}

nn_tensor nn_acosh(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("acosh"), GIVES_FLOAT, acosh_value, {acosh_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor atanh_value(const operands *p)
{
    nn_tensor a = nn_abs(p->x);
    return negated(times(nn_log1p(nn_div(times(a, 2), one_minus(a))), 0.5), is_below(p->x, 0));
}

static nn_tensor atanh_gradient(const operands *p)
{
    return nn_div(p->upstream, one_minus_square(p->x));
}

nn_tensor nn_atanh(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("atanh"), GIVES_FLOAT, atanh_value, {atanh_gradient}};
    return apply_unary(&op, x);
}
