// The logarithm of the gamma function, and all of its derivatives.
#include "ops/pointwise.h"

// B(2), B(4), ...: the coefficients of the asymptotic series.
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

enum {
    ASYMPTOTIC_TERMS = COUNT_OF(bernoulli),
    ASYMPTOTIC_FROM = 10, // from here on those terms reach f64's precision
    HIGHEST_ORDER = 24,   // of a derivative of digamma
    TAYLOR_TERMS = 27     // of lgamma around 2; each is a quarter of the one before
};

// n (n + 1) ... up to but without `end`.
static double rising_product(int32_t n, int32_t end)
{
    double product = 1;
    for (int32_t k = n; k < end; k++)
        product *= k;
    return product;
}

// The distance from x to the nearest whole number, as an angle of which a half turn is 1.
static nn_tensor angle_past_whole(nn_tensor x)
{
    return times(nn_sub(x, nn_round(x)), M_PI);
}

// ---- Digamma and its derivatives ----------------------------------------------------------------

static nn_tensor polygamma(nn_tensor x, int32_t order);

// (-1)^(n + 1) psi_n(x) for a positive x: ASYMPTOTIC_FROM terms of n! / (x + k)^(n + 1), then the
// Euler-Maclaurin formula for the rest.
static nn_tensor polygamma_magnitude(nn_tensor x, int32_t n)
{
    double factorial = rising_product(1, n + 1);
    double coefficients[ASYMPTOTIC_TERMS];
    for (int32_t k = 1; k <= ASYMPTOTIC_TERMS; k++)
        coefficients[k - 1] = bernoulli[k - 1] * rising_product(2 * k, 2 * k + n) / (2 * k);
    nn_tensor far = plus(x, ASYMPTOTIC_FROM);
    nn_tensor inverse = nn_reciprocal(far);
    nn_tensor sum = polynomial(nn_square(inverse), coefficients, ASYMPTOTIC_TERMS);
    sum = nn_mul(inverse, plus(nn_mul(inverse, sum), factorial / 2));
    if (n == 0)
        sum = nn_sub(sum, nn_log(far));
    else
        sum = plus(sum, factorial / n);
    for (int32_t i = 0; i < n; i++)
        sum = nn_mul(sum, inverse);
    for (int32_t k = ASYMPTOTIC_FROM - 1; k >= 0; k--) {
        inverse = nn_reciprocal(plus(x, k));
        nn_tensor term = times(inverse, factorial);
        for (int32_t i = 0; i < n; i++)
            term = nn_mul(term, inverse);
        sum = nn_add(sum, term);
    }
    return sum;
}

// The n-th derivative of pi cot(pi x). As cot' = -(1 + cot^2), it is a polynomial in the cotangent.
static nn_tensor cotangent_derivative(nn_tensor x, int32_t n)
{
    double coefficients[HIGHEST_ORDER + 3] = {0, M_PI};
    for (int32_t order = 0; order < n; order++) {
        double below = 0;
        for (int32_t k = 0; k <= order + 2; k++) {
            double own = coefficients[k];
            coefficients[k] = -M_PI * ((k - 1) * below + (k + 1) * coefficients[k + 1]);
            below = own;
        }
    }
    return polynomial(nn_reciprocal(nn_tan(angle_past_whole(x))), coefficients, n + 2);
}

// For negative x, psi(x) = psi(1 - x) - pi cot(pi x).
static void polygamma_decompose(const op_args *a, nn_tensor *outputs)
{
    int32_t n = (int32_t)a->attribute[0].integer;
    nn_tensor x = upcast(a->input[0]);
    nn_tensor negative = is_below(x, 0);
    nn_tensor magnitude = polygamma_magnitude(nn_where(negative, one_minus(x), x), n);
    nn_tensor reflected = nn_neg(nn_add(magnitude, cotangent_derivative(x, n)));
    reflected = replaced(reflected, nn_equal(nn_floor(x), x), n % 2 ? INFINITY : NAN);
    nn_tensor result = nn_where(negative, reflected, n % 2 ? magnitude : nn_neg(magnitude));
    outputs[0] = nn_cast(result, a->result->dtype);
}

static void polygamma_gradient(const op_args *g, nn_tensor *gradients)
{
    int32_t order = (int32_t)g->attribute[0].integer;
    gradients[0] = nn_mul(g->upstream[0], polygamma(g->input[0], order + 1));
}

static nn_tensor polygamma(nn_tensor x, int32_t order)
{
    static const op_def op = {COMPOSITE_OP("digamma", polygamma_decompose),
                              .gradient = polygamma_gradient};
    if (order > HIGHEST_ORDER)
        fail(x.context, NN_ERROR_UNSUPPORTED, "digamma has only %d derivatives here",
             HIGHEST_ORDER);
    return unary_node(&op, type_of(x), x, (nn_number[]){integer(order)}, 1);
}

nn_tensor nn_digamma(nn_tensor x)
{
    call c = call_begin(x.context, "digamma");
    x = as_floats(x);
    if (are_numbers(&x, 1))
        return call_return(c, as_number(polygamma(nn_cast(x, unrounded_dtype(x)), 0)));
    return call_return(c, polygamma(x, 0));
}

// ---- Log-gamma ----------------------------------------------------------------------------------

// zeta(s) - 1, by the Euler-Maclaurin formula.
static double zeta_excess(int32_t s)
{
    const double far = 2 * ASYMPTOTIC_FROM;
    double sum = pow(far, 1 - s) / (s - 1) + pow(far, -s) / 2;
    for (int32_t k = 1; k <= ASYMPTOTIC_TERMS; k++)
        sum += bernoulli[k - 1] * rising_product(s, s + 2 * k - 1) / rising_product(1, 2 * k + 1) *
               pow(far, 1 - s - 2 * k);
    for (int32_t k = 2 * ASYMPTOTIC_FROM - 1; k >= 2; k--)
        sum += pow(k, -s);
    return sum;
}

// From the Taylor series around 2 and the recurrence, which keeps the zeros at 1 and 2 sharp.
static nn_tensor small_lgamma(nn_tensor x)
{
    const double euler = 0.57721566490153286;
    double coefficients[TAYLOR_TERMS] = {1 - euler};
    int32_t terms = is_double(x) ? TAYLOR_TERMS : TAYLOR_TERMS / 2;
    for (int32_t k = 2; k <= terms; k++)
        coefficients[k - 1] = (k % 2 ? -1 : 1) * zeta_excess(k) / k;
    nn_tensor n = nn_round(x);
    nn_tensor t = nn_sub(x, n);
    nn_tensor sum = nn_mul(t, polynomial(t, coefficients, terms));
    sum = nn_sub(sum, nn_log1p(masked(t, is_below(n, 2))));
    nn_tensor product = nn_where(is_below(n, 1), t, literal(t, 1));
    for (int32_t k = 2; k < ASYMPTOTIC_FROM; k++)
        product = nn_where(is_above(n, k), nn_mul(product, plus(t, k)), product);
    return nn_add(sum, negated(nn_log(product), is_below(n, 1)));
}

// Stirling's series.
static nn_tensor large_lgamma(nn_tensor x)
{
    double coefficients[ASYMPTOTIC_TERMS];
    for (int32_t k = 1; k <= ASYMPTOTIC_TERMS; k++)
        coefficients[k - 1] = bernoulli[k - 1] / (2 * k * (2 * k - 1));
    nn_tensor tail =
        nn_div(polynomial(nn_square(nn_reciprocal(x)), coefficients, ASYMPTOTIC_TERMS), x);
    nn_tensor leading = nn_mul(plus(x, -0.5), plus(nn_log(x), -1));
    return nn_add(leading, plus(tail, (log(2 * M_PI) - 1) / 2));
}

// For negative x, gamma(x) gamma(1 - x) = pi / sin(pi x).
static nn_tensor lgamma_value(const operands *p)
{
    nn_tensor negative = is_below(p->x, 0);
    nn_tensor x = nn_where(negative, one_minus(p->x), p->x);
    nn_tensor direct = nn_where(is_below(x, ASYMPTOTIC_FROM), small_lgamma(x), large_lgamma(x));
    nn_tensor sine = nn_abs(nn_sin(angle_past_whole(p->x)));
    nn_tensor reflected = nn_neg(nn_add(nn_log(divided(sine, M_PI)), direct));
    return replaced(nn_where(negative, reflected, direct), nn_isinf(p->x), INFINITY);
}

static nn_tensor lgamma_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_digamma(p->x));
}

nn_tensor nn_lgamma(nn_tensor x)
{
    static const pointwise_op op = {
        FORMULA("lgamma"), GIVES_FLOAT, lgamma_value, {lgamma_gradient}};
    return apply_unary(&op, x);
}
