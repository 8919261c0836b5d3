// Division and square roots are exact wherever the true result is a number of the dtype.
#include "common.h"

#include <float.h>

#define COUNT 20000

typedef struct format {
    nn_dtype dtype;
    int digits;
    int reach; // the largest power of two by which operands are scaled
} format;

static const format f32 = {NN_F32, FLT_MANT_DIG, FLT_MAX_EXP - 3};
static const format f64 = {NN_F64, DBL_MANT_DIG, DBL_MAX_EXP - 3};

static double a[COUNT], b[COUNT], want[COUNT];

static uint64_t draw(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 11;
}

// From 1 to 2, with so many binary digits.
static double mantissa(int digits)
{
    return 1 + ldexp((double)(draw() >> (54 - digits)), 1 - digits);
}

static int between(int least, int most)
{
    return least + (int)(draw() % (uint64_t)(most - least + 1));
}

static void check(const format *type, int count, bool root)
{
    static double got[COUNT];
    nn_context *nn = nn_context_create(NULL);
    if (!nn_supports_dtype(nn, type->dtype)) {
        nn_context_destroy(nn);
        skip();
    }
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    nn_context *cpu = nn_context_create(&options);
    nn_tensor x = nn_copy_to(nn_cast(nn_from_f64(cpu, a, NN_SHAPE(count)), type->dtype), nn);
    nn_tensor y = nn_copy_to(nn_cast(nn_from_f64(cpu, b, NN_SHAPE(count)), type->dtype), nn);
    nn_tensor result = nn_copy_to(root ? nn_sqrt(x) : nn_div(x, y), cpu);
    assert_ok(nn);
    assert_int_equal(nn_to_f64(result, got, count), NN_OK);
    for (int i = 0; i < count; i++)
        if (isnan(want[i]) ? !isnan(got[i])
                           : got[i] != want[i] || signbit(got[i]) != signbit(want[i]))
            fail_msg("%a and %a give %a, not %a", a[i], b[i], got[i], want[i]);
    nn_context_destroy(nn);
    nn_context_destroy(cpu);
}

static void whole_quotients(void **state)
{
    for (int i = 0; i < COUNT; i++) {
        b[i] = 1 + i % 1000;
        want[i] = (i - i % 1000) / 1000.0 - 9;
        a[i] = want[i] * b[i];
    }
    check(*state, COUNT, false);
}

static void quotients_of_every_size(void **state)
{
    const format *type = *state;
    for (int i = 0; i < COUNT; i++) {
        int digits = between(1, type->digits - 1);
        int scale = between(-type->reach, type->reach);
        int other = scale < 0 ? between(-type->reach - scale, type->reach)
                              : between(-type->reach, type->reach - scale);
        b[i] = ldexp(mantissa(digits), scale) * (i % 2 ? -1 : 1);
        want[i] = ldexp(mantissa(type->digits - digits), other);
        a[i] = want[i] * b[i];
    }
    check(type, COUNT, false);
}

static void roots_of_squares(void **state)
{
    const format *type = *state;
    for (int i = 0; i < COUNT; i++) {
        want[i] = ldexp(mantissa(type->digits / 2), between(-type->reach / 2, type->reach / 2));
        a[i] = b[i] = want[i] * want[i];
    }
    check(type, COUNT, true);
}

static void zeros_and_infinities(void **state)
{
    const format *type = *state;
    double huge = ldexp(1, type->reach + 2);
    const double values[] = {0, -0.0, INFINITY, -INFINITY, NAN, -4};
    const int count = sizeof values / sizeof *values;
    int pairs = 0;
    for (int i = 0; i < count; i++) {
        for (int k = 0; k <= count; k++, pairs++) {
            a[pairs] = values[i];
            b[pairs] = k < count ? values[k] : huge;
            want[pairs] = a[pairs] / b[pairs];
        }
    }
    check(type, pairs, false);
    for (int i = 0; i < pairs; i++)
        want[i] = sqrt(a[i]);
    check(type, pairs, true);
}

#define IN(test, type)                                                                             \
    {                                                                                              \
#test "_" #type, test, .initial_state = (void *)&(type)                                    \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN(whole_quotients, f32),         IN(whole_quotients, f64),
        IN(quotients_of_every_size, f32), IN(quotients_of_every_size, f64),
        IN(roots_of_squares, f32),        IN(roots_of_squares, f64),
        IN(zeros_and_infinities, f32),    IN(zeros_and_infinities, f64),
    };
    return RUN_TESTS(tests);
}
