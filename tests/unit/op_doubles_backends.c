// Plain numbers keep their digits until they meet a tensor, and f64 on the CPU its subnormals.
#include "op_helpers.h"

#define DOUBLES(...) upload(nn, NN_F64, ARRAY(double, __VA_ARGS__))

static double negative(double x)
{
    return -x;
}

static double inverse(double x)
{
    return 1 / x;
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static double same(double x)
{
    return x;
}

static const struct {
    nn_tensor (*ours)(nn_tensor);
    double (*theirs)(double);
} functions[] = {
    {nn_neg, negative},     {nn_reciprocal, inverse},
    {nn_sqrt, sqrt},        {nn_exp, exp},
    {nn_expm1, expm1},      {nn_log, log},
    {nn_log2, log2},        {nn_log10, log10},
    {nn_log1p, log1p},      {nn_sin, sin},
    {nn_tan, tan},          {nn_asin, asin},
    {nn_atan, atan},        {nn_sinh, sinh},
    {nn_tanh, tanh},        {nn_asinh, asinh},
    {nn_atanh, atanh},      {nn_erf, erf},
    {nn_lgamma, lgamma},    {nn_abs, fabs},
    {nn_ceil, ceil},        {nn_detach, same},
    {nn_sigmoid, logistic}, {nn_relu, same},
};

enum { FUNCTION_COUNT = sizeof functions / sizeof *functions };

// ---- Plain numbers ------------------------------------------------------------------------------

// The number is as exact as the widest tensor of the device.
static void assert_number(nn_tensor number, double want)
{
    nn_context *nn = number.context;
    bool is_wide = nn_supports_dtype(nn, NN_F64);
    assert_near(nn_item(nn_mul(is_wide ? DOUBLES(1) : FLOATS(1), number)), want,
                is_wide ? 1e-14 : 1e-5, 0);
}

static void an_expression_of_numbers_keeps_its_digits(void **state)
{
    nn_context *nn = *state;
    nn_tensor tenth = nn_scalar(nn, 0.1);
    for (int i = 0; i < FUNCTION_COUNT; i++)
        assert_number(functions[i].ours(tenth), functions[i].theirs(0.1));
    assert_number(nn_sqrt(nn_integer(nn, 2)), sqrt(2));
    assert_number(nn_div(nn_integer(nn, 1), nn_neg(nn_integer(nn, 3))), -1.0 / 3);
    assert_number(nn_pow_scalar(nn_integer(nn, 3), -2), 1.0 / 9);
    assert_number(nn_add(nn_pow_scalar(tenth, 0), tenth), 1.1);
    assert_number(nn_pow(tenth, nn_add_scalar(tenth, 1)), pow(0.1, 1.1));
    assert_number(nn_clip_scalar(tenth, 0.3, 1), 0.3);
    assert_number(nn_where(nn_less(tenth, nn_integer(nn, 1)), tenth, nn_integer(nn, 2)), 0.1);
    assert_number(nn_digamma(nn_integer(nn, 1)), -0.57721566490153286);
}

static void a_computed_number_takes_the_dtype_that_it_meets(void **state)
{
    nn_context *nn = *state;
    nn_tensor root = nn_sqrt(nn_scalar(nn, 2));
    assert_int_equal(nn_dtype_of(root), NN_F32);
    assert_int_equal(nn_dtype_of(nn_mul(root, nn_ones(nn, NN_F16, NN_SCALAR_SHAPE))), NN_F16);
    assert_near(nn_item(root), (float)sqrt(2), 2e-7, 0);
    assert_number(root, sqrt(2));
    assert_number(nn_cast(root, NN_F32), nn_item(root));
    assert_number(nn_keep(nn_neg(root)), -nn_item(root));
    assert_values(gradient(nn_mul(FLOATS(3, 4), root), root), 0, 7);
    if (nn_supports_dtype(nn, NN_F64))
        assert_near(nn_item(nn_mul(FLOATS(1), nn_sub_scalar(nn_scalar(nn, 1), 0.999999))), 1e-6,
                    1e-7, 0);
}

static void negated_product(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_mul(inputs[0], nn_neg(inputs[1]));
}

static void a_number_keeps_its_digits_in_a_compiled_step(void **state)
{
    nn_context *nn = *state;
    nn_compiled *step = nn_compile(nn, negated_product, NULL, 2, 1);
    nn_tensor one = nn_supports_dtype(nn, NN_F64) ? DOUBLES(1) : FLOATS(1);
    for (int i = 2; i <= 3; i++) {
        nn_tensor result;
        nn_call(step, (nn_tensor[]){one, nn_scalar(nn, 0.1 * i)}, &result);
        assert_number(result, -0.1 * i);
        nn_call(step, (nn_tensor[]){one, nn_sqrt(nn_scalar(nn, i))}, &result);
        assert_number(result, -sqrt(i));
    }
}

// ---- Subnormals ---------------------------------------------------------------------------------

#define TINY 1e-310
#define assert_tiny(x, want) assert_near(nn_item(x), want, 1e-12, 0)

static void check_subnormals(nn_context *nn)
{
    nn_tensor tiny = DOUBLES(TINY);
    for (int i = 0; i < FUNCTION_COUNT; i++)
        assert_tiny(functions[i].ours(tiny), functions[i].theirs(TINY));
    assert_tiny(nn_exp(DOUBLES(log(TINY))), TINY);
    assert_tiny(nn_pow(tiny, DOUBLES(0.25)), pow(TINY, 0.25));
    assert_tiny(nn_pow(DOUBLES(0.5), DOUBLES(1030)), 0x1p-1030);
    assert_tiny(nn_mul_scalar(DOUBLES(2), TINY), 2 * TINY);
    assert_tiny(nn_cast(tiny, NN_BOOL), 1);
    assert_tiny(nn_argmax(DOUBLES(0, TINY), NN_ALL_AXES, false), 1);
    assert_tiny(nn_matmul(DOUBLES(TINY, TINY), DOUBLES(1, 2)), 3 * TINY);
    assert_tiny(nn_select(nn_cumsum(DOUBLES(TINY, TINY), 0), 0, 1), 2 * TINY);
    assert_tiny(nn_select(nn_softmax(DOUBLES(0, log(TINY)), 0), 0, 1), TINY);
    assert_tiny(nn_max_pool1d(SHAPED(DOUBLES(0, TINY), 1, 1, 2), 2, NULL), TINY);
    enum { MANY = 1 << 18 }; // enough for every thread
    assert_tiny(total(nn_broadcast(tiny, NN_SHAPE(MANY))), MANY * TINY);
}

static void f64_keeps_its_subnormals_on_the_cpu(void **state)
{
    (void)state;
    const char *const sets[] = {"portable", "avx2", "avx512", "neon"};
    int tried = 0;
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        for (int fast = 0; fast <= 1; fast++) {
            nn_context_options options;
            nn_context_options_init(&options, sizeof options);
            options.backend = "cpu";
            options.threads = 2;
            options.fast_functions = options.fast_kernels = fast;
            setenv("NN_CPU_ISA", sets[i], 1);
            nn_context *nn = nn_context_create(&options);
            unsetenv("NN_CPU_ISA");
            tried += !nn_failed(nn);
            if (!nn_failed(nn)) // the processor has this set
                check_subnormals(nn);
            nn_context_destroy(nn);
        }
    }
    assert_true(tried >= 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_expression_of_numbers_keeps_its_digits),
        CONTEXT_TEST(a_computed_number_takes_the_dtype_that_it_meets),
        CONTEXT_TEST(a_number_keeps_its_digits_in_a_compiled_step),
        cmocka_unit_test(f64_keeps_its_subnormals_on_the_cpu),
    };
    return RUN_TESTS(tests);
}
