// The table of dtypes, which the conformance suite trusts, against values worked out by hand.
#include "support/support.h"

#include <float.h>

static void rows_are_in_the_order_of_the_enum(void **state)
{
    (void)state;
    int position = 0;
#define CHECK_ROW(dtype, ...) assert_int_equal(dtype, position++);
    NN_DTYPES(CHECK_ROW)
}

static void ranges_are_those_of_the_formats(void **state)
{
    (void)state;
    static const struct {
        nn_dtype dtype;
        int bytes, max_exponent;
        int64_t lowest, highest;
    } rows[] = {{NN_F32, 4, FLT_MAX_EXP, -16777216, 16777216},
                {NN_F64, 8, DBL_MAX_EXP, -9007199254740992, 9007199254740992},
                {NN_BF16, 2, FLT_MAX_EXP, -256, 256},
                {NN_F16, 2, 16, -2048, 2048},
                {NN_I64, 8, 63, INT64_MIN, INT64_MAX},
                {NN_I32, 4, 31, INT32_MIN, INT32_MAX},
                {NN_U8, 1, 8, 0, 255},
                {NN_BOOL, 1, 1, 0, 1}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        assert_int_equal(nn_dtype_size(rows[i].dtype), rows[i].bytes);
        assert_int_equal(nn_dtype_info_of(rows[i].dtype)->max_exponent, rows[i].max_exponent);
        assert_int_equal(nn_dtype_lowest(rows[i].dtype), rows[i].lowest);
        assert_int_equal(nn_dtype_highest(rows[i].dtype), rows[i].highest);
    }
}

static void integers_wrap(void **state)
{
    (void)state;
    assert_int_equal(nn_dtype_wrap(NN_U8, -1), 255);
    assert_int_equal(nn_dtype_wrap(NN_U8, 258), 2);
    assert_int_equal(nn_dtype_wrap(NN_I32, INT64_C(1) << 31), INT32_MIN);
    assert_int_equal(nn_dtype_wrap(NN_I32, -5), -5);
    assert_int_equal(nn_dtype_wrap(NN_I64, INT64_MIN), INT64_MIN);
    assert_int_equal(nn_dtype_wrap(NN_BOOL, 256), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_are_in_the_order_of_the_enum),
                                       cmocka_unit_test(ranges_are_those_of_the_formats),
                                       cmocka_unit_test(integers_wrap)};
    return RUN_TESTS(tests);
}
