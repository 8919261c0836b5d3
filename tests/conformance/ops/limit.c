// Sizes past what a GPU API guarantees, and integers past what a double holds.
#include "families.h"
#include "harness/array.h"

#include <inttypes.h>
#include <string.h>

// i mod 251 for each element, without a host array of doubles.
static nn_tensor upload_sawtooth(nn_shape shape)
{
    size_t mark = deferred_mark();
    int64_t count = shape_count(shape);
    float *values = scratch((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(i % 251);
    nn_tensor x = nn_from_f32(context(USUAL), values, shape);
    unwind(mark);
    return x;
}

// A device may refuse, if it says that its limit is the reason.
static void expect_increment(int64_t count)
{
    nn_context *nn = own_context(USUAL);
    float *values = scratch((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(i % 251);
    nn_to_f32(nn_add_scalar(nn_from_f32(nn, values, NN_SHAPE(count)), 1), values, count);
    if (nn_failed(nn) && strstr(nn_error_message(nn), "limit") && count > 1 << 25)
        return;
    expect_no_error(nn);
    for (int64_t i = 0; i < count; i++)
        if (values[i] != (float)(i % 251 + 1))
            fail_case("element %" PRId64 " is %g, expected %" PRId64, i, values[i], i % 251 + 1);
}

static void more_than_65535_workgroups(void)
{
    expect_increment(17000000);
}

static void more_than_128_mebibytes(void)
{
    expect_increment((1 << 25) + 1);
}

static void a_batch_of_70000_products(void)
{
    nn_tensor x = upload_sawtooth(NN_SHAPE(70000, 2, 2));
    array a = download(x.context, x);
    array expected = new_sums(NN_F32, a.shape, 2);
    for (int64_t i = 0; i < a.count; i++)
        add_products(expected, i, a.values + i / 2 * 2, 1, a.values + i / 4 * 4 + i % 2, 2, 2);
    expect_close("the products", download(x.context, nn_matmul(x, x)), expected, 0);
}

// One driver ends any loop after 65,535 turns.
static void loops_of_100000_turns(void)
{
    nn_tensor ones = upload_list(NN_F32, NN_SHAPE(1, 100000), "1");
    nn_tensor zeros = upload_list(NN_I32, NN_SHAPE(1, 100000), "0");
    expect_list("matmul", nn_matmul(ones, nn_transpose(ones, 0, 1)), "100000");
    expect_list("cumsum", nn_select(nn_cumsum(ones, 1), 1, -1), "100000");
    expect_list("scatter_add",
                nn_scatter_add(upload_list(NN_F32, NN_SHAPE(1, 1), "0"), 1, zeros, ones), "100000");
    expect_list("softmax", nn_mul_scalar(nn_softmax(ones, 1), 100000), "1");
    nn_tensor signal = nn_reshape(ones, NN_SHAPE(1, 1, 100000));
    nn_tensor weight = upload_list(NN_F32, NN_SHAPE(1, 1, 1), "2");
    nn_tensor total = nn_sum(nn_conv1d(signal, weight, NN_NO_TENSOR, NULL), NN_ALL_AXES, false);
    expect_list("a convolution's weight gradient", nn_grad(total, weight), "100000");
}

// A running sum in f32 stalls at 2^24, and one in bf16 at 256.
static void long_sums_do_not_stall(void)
{
    nn_tensor tenths =
        nn_broadcast(upload_list(NN_F32, NN_SHAPE(1, 2), "0.1"), NN_SHAPE(2000000, 2));
    expect_list("the mean down columns", nn_mul_scalar(nn_mean(tenths, NN_AXES(0), false), 10),
                "1");
    expect_list("the sum of a sawtooth",
                nn_sum(upload_sawtooth(NN_SHAPE(251 * 8000)), NN_ALL_AXES, false), "251000000");
    expect_list("a sum of bf16",
                nn_sum(upload_list(NN_BF16, NN_SHAPE(4096), "1"), NN_ALL_AXES, false), "4096");
}

#define expect_integers(what, x, ...)                                                              \
    compare_integers(what, x, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / 8)

static void compare_integers(const char *what, nn_tensor x, const int64_t *expected, int64_t count)
{
    int64_t got[4] = {0};
    nn_to_i64(x, got, count);
    expect_no_error(context(USUAL));
    for (int64_t i = 0; i < count; i++)
        expect(got[i] == expected[i], "%s: element %" PRId64 " is %" PRId64 ", expected %" PRId64,
               what, i, got[i], expected[i]);
}

static void i64_keeps_every_bit(void)
{
    require_dtype(NN_I64);
    const int64_t big = INT64_C(1) << 60;
    nn_context *nn = context(USUAL);
    nn_tensor x = nn_from_i64(nn, (int64_t[]){big, big + 1, -big - 3}, NN_SHAPE(3));
    expect_integers("add", nn_add(x, nn_integer(nn, big + 5)), 2 * big + 5, 2 * big + 6, 2);
    expect_integers("mul", nn_mul(x, nn_integer(nn, 16)), 0, 16, -48);
    expect_integers("floor_div", nn_floor_div(x, nn_integer(nn, 3)), big / 3, big / 3,
                    -(big / 3) - 2);
    expect_integers("sum", nn_sum(x, NN_ALL_AXES, false), big - 2);
    expect_integers("argmax", nn_argmax(x, NN_ALL_AXES, false), 1);
    expect_integers("cumsum", nn_cumsum(x, 0), big, 2 * big + 1, big - 2);
    expect_integers("sort", nn_sort(x, 0, true), big + 1, big, -big - 3);
}

static void i32_wraps_and_never_traps(void)
{
    nn_tensor x = nn_from_i32(context(USUAL), (int32_t[]){INT32_MIN, INT32_MAX, 7}, NN_SHAPE(3));
    nn_tensor y = upload_list(NN_I32, NN_SHAPE(3), "-1,1,0");
    expect_integers("add", nn_add(x, y), INT32_MAX, INT32_MIN, 7);
    expect_integers("trunc_div", nn_trunc_div(x, y), INT32_MIN, INT32_MAX, 0);
    expect_integers("abs", nn_abs(x), INT32_MIN, INT32_MAX, 7);
}

void add_limit_cases(void)
{
    static const plain_case cases[] = {
        PLAIN(more_than_65535_workgroups, CASE_LARGE), PLAIN(more_than_128_mebibytes, CASE_LARGE),
        PLAIN(a_batch_of_70000_products, CASE_LARGE),  PLAIN(loops_of_100000_turns, CASE_LARGE),
        PLAIN(long_sums_do_not_stall, CASE_LARGE),     PLAIN(i64_keeps_every_bit, CASE_TINY),
        PLAIN(i32_wraps_and_never_traps, CASE_TINY),
    };
    add_plain_cases("limit", cases, COUNT(cases));
}
