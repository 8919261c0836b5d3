// Random draws: their bits against the Philox specification, and their distributions.
#include "families.h"
#include "harness/op.h"
#include "harness/philox.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// ---- Bits ---------------------------------------------------------------------------------------

// The state is chosen so that the second draw carries into the high half of the count.
static const uint32_t STATE[4] = {0xFFFFFFFF, 6, 0x9ABCDEF0, 0x12345678};

// The call's own draw comes after one other. A draw of n elements that needs several words for
// each gives element i the words i, n + i, and so on.
static uint32_t word(int64_t position)
{
    return philox((uint32_t[]){(uint32_t)(position / 4), 0, 0, STATE[1] + 1}, STATE + 2,
                  (int)(position % 4));
}

static nn_tensor build_draw(const call *call, const nn_tensor *x)
{
    (void)x;
    nn_shape shape = shape_option(call, "shape");
    nn_assign(nn_random_state(call->nn), nn_from_data(call->nn, STATE, NN_I32, NN_SHAPE(4)));
    nn_random_uniform(call->nn, NN_F32, NN_SHAPE(3), 0, 1);
    nn_tensor y = op_is(call, "uniform") ? nn_random_uniform(call->nn, call->dtype, shape, 0, 1)
                  : op_is(call, "bernoulli")
                      ? nn_random_bernoulli(call->nn, call->dtype, shape, 0.375)
                      : nn_random_integers(call->nn, call->dtype, shape, 3, 40);
    return has_option(call->text, "transposed") ? nn_transpose(y, 0, -1) : y;
}

static array draw_reference(const call *call, const array *x)
{
    (void)x;
    array y = new_array(call->dtype, shape_option(call, "shape"));
    for (int64_t i = 0; i < y.count; i++) {
        double unit = (word(i) & 0xFFFFFF) * 0x1p-24;
        int64_t whole = word(i) & INT32_MAX;
        for (int round = 1; round < 4; round++)
            whole -= word(round * y.count + i) & INT32_MAX;
        if (op_is(call, "uniform"))
            y.values[i] =
                unit + (y.dtype == NN_F64 ? (word(y.count + i) & 0x1FFFFFFF) * 0x1p-53 : 0);
        else
            y.values[i] =
                op_is(call, "bernoulli") ? unit < 0.375 : (double)(3 + (whole % 37 + 37) % 37);
    }
    return has_option(call->text, "transposed") ? swapped(y, 0, y.shape.rank - 1) : y;
}

static const char *const draw_calls[] = {"shape=7", "shape=5,3,9 transposed", "rank_0",
                                         "shape=0", "shape=131,257 large",    NULL};

static const op_row rows[] = {
    {"random_uniform", build_draw, draw_reference, 1 << NN_F32 | 1 << NN_F64, 0, 0, draw_calls},
    {"random_bernoulli", build_draw, draw_reference, ANY_DTYPE, 0, 0, draw_calls},
    {"random_integers", build_draw, draw_reference, NUMBERS, 0, 0, draw_calls},
};

// ---- Distributions ------------------------------------------------------------------------------

enum { SAMPLES = 4000 };

typedef struct distribution {
    const char *name;
    nn_tensor (*draw)(nn_context *nn, nn_dtype dtype, nn_shape shape, double first, double second);
    double first, second;
    double (*below)(double x); // the share of draws below x
} distribution;

static nn_tensor draw_exponential(nn_context *nn, nn_dtype dtype, nn_shape shape, double rate,
                                  double unused)
{
    (void)unused;
    return nn_random_exponential(nn, dtype, shape, rate);
}

#define FORMULA(name, expression)                                                                  \
    static double name(double x)                                                                   \
    {                                                                                              \
        return (expression);                                                                       \
    }

FORMULA(uniform_below, (x + 2) / 5)
FORMULA(normal_below, erfc((1 - x) / 2 / sqrt(2)) / 2)
FORMULA(log_normal_below, erfc(-log(x) / 0.5 / sqrt(2)) / 2)
FORMULA(exponential_below, 1 - exp(-3 * x))
FORMULA(gamma_of_two_below, 1 - exp(-3 * x) * (1 + 3 * x))
FORMULA(gamma_of_half_below, erf(sqrt(2 * x)))

static const distribution distributions[] = {
    {"random_uniform", nn_random_uniform, -2, 3, uniform_below},
    {"random_normal", nn_random_normal, 1, 2, normal_below},
    {"random_log_normal", nn_random_log_normal, 0, 0.5, log_normal_below},
    {"random_exponential", draw_exponential, 3, 0, exponential_below},
    {"random_gamma", nn_random_gamma, 2, 3, gamma_of_two_below},
    {"random_gamma", nn_random_gamma, 0.5, 2, gamma_of_half_below},
};

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static nn_context *seeded_context(void)
{
    nn_seed(context(USUAL), random_bits());
    return context(USUAL);
}

// Kolmogorov and Smirnov's test. A right generator fails it once in 30 million times.
static void check_distribution(const test_case *self)
{
    const distribution *row = self->data;
    require_dtype(self->dtype);
    nn_context *nn = seeded_context();
    array x = download(nn, row->draw(nn, self->dtype, NN_SHAPE(SAMPLES), row->first, row->second));
    qsort(x.values, SAMPLES, sizeof *x.values, compare_doubles);
    for (int i = 0; i < SAMPLES; i++) {
        double share = row->below(x.values[i]);
        expect(fabs(share - (i + 0.5) / SAMPLES) < 3 / sqrt(SAMPLES) + epsilon_of(self->dtype),
               "%d of %d draws are below %g, expected %.0f", i, SAMPLES, x.values[i],
               share * SAMPLES);
    }
}

static void expect_share(const char *what, int64_t count, double probability)
{
    double expected = SAMPLES * probability;
    expect(fabs((double)count - expected) <= 6 * sqrt(expected * (1 - probability)),
           "%s: %" PRId64 " of %d, expected about %.0f", what, count, SAMPLES, expected);
}

static void random_permutation(void)
{
    enum { LENGTH = 300 };
    nn_context *nn = seeded_context();
    array order = download(nn, nn_random_permutation(nn, LENGTH));
    int rises = 0;
    for (int i = 1; i < LENGTH; i++)
        rises += order.values[i] > order.values[i - 1];
    expect(abs(rises - LENGTH / 2) < 6 * sqrt(LENGTH / 12.0), "%d of %d steps rise", rises, LENGTH);
    qsort(order.values, LENGTH, sizeof *order.values, compare_doubles);
    for (int i = 0; i < LENGTH; i++)
        expect(order.values[i] == i, "%d is missing or repeated", i);
}

static void random_categorical(void)
{
    static const double shares[] = {0.1, 0, 0.6, 0.3};
    nn_context *nn = seeded_context();
    array logits = new_array(NN_F32, NN_SHAPE(SAMPLES, COUNT(shares)));
    for (int64_t i = 0; i < logits.count; i++)
        logits.values[i] = log(shares[i % COUNT(shares)]) + 7;
    array classes = download(nn, nn_random_categorical(upload(nn, logits)));
    for (int class = 0; class < COUNT(shares); class ++) {
        int64_t count = 0;
        for (int i = 0; i < SAMPLES; i++)
            count += classes.values[i] == class;
        expect_share(formatted("class %d", class), count, shares[class]);
    }
}

// The backward pass computes the mask again, and must get the same one.
static void dropout(void)
{
    nn_context *nn = seeded_context();
    array x = random_array(NN_F32, NN_SHAPE(SAMPLES / 40, 40), 1, 2);
    nn_tensor input = upload(nn, x);
    nn_tensor output = nn_dropout(input, 0.75, true);
    array gradient =
        download(nn, nn_grad(nn_sum(nn_transpose(output, 0, 1), NN_ALL_AXES, false), input));
    int64_t kept = 0;
    for (int i = 0; i < SAMPLES; i++) {
        expect(gradient.values[i] == 0 || gradient.values[i] == 4, "a gradient is %g",
               gradient.values[i]);
        kept += gradient.values[i] != 0;
        x.values[i] *= gradient.values[i];
    }
    expect_share("elements kept", kept, 0.25);
    expect_close("the result", download(nn, output), x, 0);
}

void add_random_cases(void)
{
    static const plain_case cases[] = {PLAIN(random_permutation, CASE_SMALL),
                                       PLAIN(random_categorical, CASE_SMALL),
                                       PLAIN(dropout, CASE_SMALL)};
    add_ops("random", rows, COUNT(rows));
    add_plain_cases("random", cases, COUNT(cases));
    for (const distribution *row = distributions; row < distributions + COUNT(distributions); row++)
        for (nn_dtype dtype = NN_F32; nn_dtype_is_float(dtype); dtype++)
            add_case((test_case){check_distribution, CASE_SMALL, .data = row, .dtype = dtype},
                     "random/%s(%g, %g) %s distribution", row->name, row->first, row->second,
                     nn_dtype_name(dtype));
}
