// Element-wise ops of one tensor, against the C library in f64.
#include "families.h"
#include "harness/op.h"

#include <float.h>
#include <math.h>

typedef enum result_dtype { KEPT, FLOATING, TRUTH } result_dtype;

typedef struct unary {
    const char *name;
    nn_tensor (*op)(nn_tensor x);
    double (*reference)(double x);
    uint32_t dtypes;
    result_dtype result;
    int order;
    double ulps;
    double low, high; // where it is smooth
    // Where the function cancels, or magnifies the rounding of a step: what its error is
    // proportional to, besides its value.
    double (*magnitude)(double x);
} unary;

// ---- What C lacks -------------------------------------------------------------------------------

#define FORMULA(name, expression)                                                                  \
    static double name(double x)                                                                   \
    {                                                                                              \
        return (expression);                                                                       \
    }

FORMULA(same, x)
FORMULA(negated, -x)
FORMULA(reciprocal, 1 / x)
FORMULA(square, (x) * (x))
FORMULA(rsqrt, 1 / sqrt(x))
FORMULA(sign, (x > 0) - (x < 0))
FORMULA(is_zero, x == 0)
FORMULA(is_nan, isnan(x) != 0)
FORMULA(is_infinite, isinf(x) != 0)
FORMULA(is_finite, isfinite(x) != 0)
FORMULA(step, x > 0)
FORMULA(relu, x < 0 ? 0 : x)
FORMULA(sigmoid, x > 0 ? 1 / (1 + exp(-x)) : exp(x) / (1 + exp(x)))
FORMULA(silu, (x)*sigmoid(x))
FORMULA(softplus, relu(x) + log1p(exp(-fabs(x))))
FORMULA(gelu, (x)*erfc(-x / sqrt(2)) / 2)
FORMULA(gelu_tanh, (x)*sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)))

FORMULA(one, (x)*0 + 1)
FORMULA(slope_of_tan, 1 + square(tan(x)))
FORMULA(slope_of_exp2, (x)*exp2(x))
FORMULA(lgamma_terms, 8 + fabs(x) * log1p(fabs(x)))
FORMULA(digamma_terms, 4 + (x < 0 ? fabs(M_PI / tan(M_PI * (x - rint(x)))) : 0))

// Reflection, the recurrence, and then the asymptotic series (Abramowitz and Stegun 6.3).
static double digamma(double x)
{
    if (x == 0)
        return copysign(INFINITY, -x);
    if (x < 0)
        return x == floor(x) ? NAN : digamma(1 - x) - M_PI / tan(M_PI * (x - rint(x)));
    long double y = x;
    long double sum = 0;
    while (y < 40)
        sum -= 1 / y++;
    long double r = 1 / (y * y);
    return (double)(sum + logl(y) - 1 / (2 * y) -
                    r * (1.0L / 12 - r * (1.0L / 120 - r * (1.0L / 252 - r / 240))));
}

#define OP(name) #name, nn_##name

static const unary unaries[] = {
    {OP(detach), same, ANY_DTYPE, KEPT},
    {OP(neg), negated, NUMBERS, KEPT, 2},
    {OP(abs), fabs, NUMBERS, KEPT, 2},
    {OP(sign), sign, NUMBERS, KEPT, 1},
    {OP(floor), floor, NUMBERS, KEPT, 1},
    {OP(ceil), ceil, NUMBERS, KEPT, 1},
    {OP(trunc), trunc, NUMBERS, KEPT, 1},
    {OP(round), rint, NUMBERS, KEPT, 1},
    {OP(square), square, NUMBERS, KEPT, 2, 1},
    {OP(reciprocal), reciprocal, NUMBERS, FLOATING, 2, 3, 0.5, 3},
    {OP(sqrt), sqrt, NUMBERS, FLOATING, 2, 3, 0.5, 3},
    {OP(rsqrt), rsqrt, NUMBERS, FLOATING, 2, 5, 0.5, 3},
    {OP(exp), exp, ANY_DTYPE, FLOATING, 2, 4},
    {OP(exp2), exp2, NUMBERS, FLOATING, 2, 4, 0, 0, slope_of_exp2},
    {OP(expm1), expm1, NUMBERS, FLOATING, 2, 6},
    {OP(log), log, NUMBERS, FLOATING, 2, 4, 0.2, 4},
    {OP(log2), log2, NUMBERS, FLOATING, 2, 6, 0.2, 4},
    {OP(log10), log10, NUMBERS, FLOATING, 2, 6, 0.2, 4},
    {OP(log1p), log1p, NUMBERS, FLOATING, 2, 6, -0.7, 3},
    {OP(sin), sin, NUMBERS, FLOATING, 2, 2, -7, 7, one},
    {OP(cos), cos, NUMBERS, FLOATING, 2, 2, -7, 7, one},
    {OP(tan), tan, NUMBERS, FLOATING, 2, 4, -1.2, 1.2, slope_of_tan},
    {OP(asin), asin, NUMBERS, FLOATING, 2, 8, -0.9, 0.9},
    {OP(acos), acos, NUMBERS, FLOATING, 2, 8, -0.9, 0.9},
    {OP(atan), atan, NUMBERS, FLOATING, 2, 4},
    {OP(sinh), sinh, NUMBERS, FLOATING, 2, 10},
    {OP(cosh), cosh, NUMBERS, FLOATING, 2, 10},
    {OP(tanh), tanh, NUMBERS, FLOATING, 3, 4},
    {OP(asinh), asinh, NUMBERS, FLOATING, 2, 8},
    {OP(acosh), acosh, NUMBERS, FLOATING, 2, 8, 1.2, 4},
    {OP(atanh), atanh, NUMBERS, FLOATING, 2, 8, -0.9, 0.9},
    {OP(erf), erf, NUMBERS, FLOATING, 2, 4},
    {OP(lgamma), lgamma, NUMBERS, FLOATING, 2, 8, 0.3, 9, lgamma_terms},
    {OP(digamma), digamma, NUMBERS, FLOATING, 2, 8, 0.3, 9, digamma_terms},
    {OP(not ), is_zero, ANY_DTYPE, TRUTH},
    {OP(isnan), is_nan, ANY_DTYPE, TRUTH},
    {OP(isinf), is_infinite, ANY_DTYPE, TRUTH},
    {OP(isfinite), is_finite, ANY_DTYPE, TRUTH},
    {OP(step), step, NUMBERS, KEPT, 1},
    {OP(relu), relu, NUMBERS, KEPT, 3},
    {OP(sigmoid), sigmoid, FLOATS, FLOATING, 3, 8},
    {OP(silu), silu, FLOATS, FLOATING, 3, 8, 0, 0, one},
    {OP(softplus), softplus, FLOATS, FLOATING, 3, 8},
    {OP(gelu), gelu, FLOATS, FLOATING, 3, 4, 0, 0, same},
    {OP(gelu_tanh), gelu_tanh, FLOATS, FLOATING, 3, 4, 0, 0, same},
};

static nn_tensor build_unary(const call *call, const nn_tensor *x)
{
    return ((const unary *)call->data)->op(x[0]);
}

// The core's stand-ins for sin and cos promise nothing where floats are more than 1 apart.
static bool is_beyond_reduction(const call *call, double x, nn_dtype dtype)
{
    const unary *row = call->data;
    return (row->op == nn_sin || row->op == nn_cos || row->op == nn_tan) &&
           fabs(x) >= (dtype == NN_F64 ? 0x1p53 : 0x1p24) &&
           (is_lowered(call->nn, NN_INSTR_SIN, dtype) || is_lowered(call->nn, NN_INSTR_COS, dtype));
}

static array unary_reference(const call *call, const array *x)
{
    const unary *row = call->data;
    nn_dtype dtypes[] = {[KEPT] = x->dtype, [FLOATING] = floating(x->dtype), [TRUTH] = NN_BOOL};
    array y = new_sums(dtypes[row->result], x->shape, 1);
    for (int64_t i = 0; i < y.count; i++) {
        add_term(y, i, row->reference(x->values[i]));
        y.magnitudes[i] += row->magnitude ? fabs(row->magnitude(x->values[i])) : 0;
        if (is_beyond_reduction(call, x->values[i], y.dtype))
            y.magnitudes[i] = DBL_MAX;
    }
    return y;
}

// ---- With a number ------------------------------------------------------------------------------

static nn_tensor build_leaky(const call *call, const nn_tensor *x)
{
    double factor = option(call, "factor", 0);
    return op_is(call, "leaky") ? nn_leaky_relu(x[0], factor) : nn_elu(x[0], factor);
}

static array leaky_reference(const call *call, const array *x)
{
    double factor = option(call, "factor", 0);
    bool leaky = op_is(call, "leaky");
    array y = copy_of(x[0]);
    for (int64_t i = 0; i < y.count; i++)
        if (y.values[i] < 0)
            y.values[i] = factor * (leaky ? y.values[i] : expm1(y.values[i]));
    return y;
}

// With the option "via", by way of another dtype, whose rounding must stay.
static nn_tensor build_cast(const call *call, const nn_tensor *x)
{
    nn_tensor from =
        has_option(call->text, "via") ? nn_cast(x[0], dtype_option(call, "via")) : x[0];
    return nn_cast(from, dtype_option(call, "to"));
}

static array cast_reference(const call *call, const array *x)
{
    array y = copy_of(x[0]);
    for (int64_t i = 0; has_option(call->text, "via") && i < y.count; i++)
        y.values[i] = round_to(dtype_option(call, "via"), y.values[i]);
    y.dtype = dtype_option(call, "to");
    return y;
}

void add_unary_cases(void)
{
    static const char *const calls[] = {"3x7", "31:edges values", "1031:wide values", NULL};
    for (const unary *row = unaries; row < unaries + COUNT(unaries); row++)
        add_ops("unary",
                &(op_row){row->name, build_unary, unary_reference, row->dtypes, row->order,
                          row->ulps, calls, .low = row->low, .high = row->high, .data = row},
                1);

    static const char *const leaky_calls[] = {"3x7 factor=0.25", "2x5 factor=-1.5",
                                              "31:edges factor=0.1 values", NULL};
    static const char *const cast_calls[] = {
        "37:0~200 to=u8",
        "37:-99~99 to=i32",
        "37:-99~99 to=i64",
        "31:edges to=bool",
        "531:wide to=f32",
        "531:wide to=f64",
        "531:wide to=bf16",
        "531:wide to=f16",
        "31:edges to=bf16",
        "31:edges to=f16",
        "4=1.00390625,1.01171875,-257,259 to=bf16 once",
        "5=2049,2051,65519,65520,-1e9 to=f16 once",
        "531:wide via=f16 to=f32 once",
        "531:wide via=bf16 to=f32 once",
        "31:edges via=f16 to=f32 once",
        "7=2049,2051,65519,65520,-1e9,2.9e-8,-6.1e-5 via=f16 to=f32 once",
        "4:i32=256,257,-1,511 to=u8 once",
        NULL};
    const op_row rows[] = {
        {"leaky_relu", build_leaky, leaky_reference, FLOATS, 3, 2, leaky_calls},
        {"elu", build_leaky, leaky_reference, FLOATS, 3, 8, leaky_calls},
        {"cast", build_cast, cast_reference, ANY_DTYPE, 0, 0, cast_calls, .spreads_nan = true},
    };
    add_ops("unary", rows, COUNT(rows));
}
