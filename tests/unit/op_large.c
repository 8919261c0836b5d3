// Tensors of more than 2^31 elements. Skipped unless NN_TEST_LARGE is set: see tests/slow.
#include "op_helpers.h"

enum { ROWS = 32771, COLUMNS = 65537, PERIOD = 251 };

// u8 [ROWS, COLUMNS], stored, where element (i, j) is i % 5 + j % PERIOD, and the last is 255.
static nn_tensor large_table(nn_context *nn)
{
    if (!getenv("NN_TEST_LARGE"))
        skip();
    nn_tensor row = nn_cast(counting(nn, NN_SHAPE(ROWS, 1), 0, 1), NN_I32);
    nn_tensor column = nn_cast(counting(nn, NN_SHAPE(COLUMNS), 0, 1), NN_I32);
    nn_tensor x = nn_add(nn_mod(row, nn_integer(nn, 5)), nn_mod(column, nn_integer(nn, PERIOD)));
    nn_tensor is_last = nn_equal(nn_add(row, column), nn_integer(nn, ROWS + COLUMNS - 2));
    return nn_variable(nn_cast(nn_where(is_last, nn_integer(nn, 255), x), NN_U8));
}

static double element(int64_t row, int64_t column)
{
    return (double)(row % 5 + column % PERIOD);
}

static void reductions_and_indices_reach_the_last_element(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = large_table(nn);
    const int64_t count = (int64_t)ROWS * COLUMNS;
    assert_true(count > INT32_MAX);
    double sum = 255 - element(ROWS - 1, COLUMNS - 1);
    for (int64_t row = 0; row < ROWS; row++)
        sum += element(row, 0) * COLUMNS;
    for (int64_t column = 0; column < COLUMNS; column++)
        sum += element(0, column) * ROWS;
    assert_values(total(x), 0, sum);
    assert_values(nn_argmax(x, NN_ALL_AXES, false), 0, (double)(count - 1));

    nn_tensor flat = nn_flatten(x, 0, 1);
    double before_last = element(ROWS - 1, COLUMNS - 2);
    assert_values(nn_slice(flat, 0, -2, INT64_MAX, 1), 0, before_last, 255);
    nn_tensor places = nn_from_i64(nn, (int64_t[]){count - 1, 7, count - 2}, NN_SHAPE(3));
    assert_values(nn_take(flat, 0, places), 0, 255, 7, before_last);
    assert_values(nn_slice(nn_max(x, NN_AXES(1), false), 0, -2, INT64_MAX, 1), 0,
                  element(ROWS - 2, PERIOD - 1), 255);
}

static void a_count_goes_past_the_range_of_i32(void **state)
{
    nn_context *nn = *state;
    if (!getenv("NN_TEST_LARGE"))
        skip();
    nn_tensor x = nn_arange(nn, NN_I64, 0, 0x1p31 + 10, 1);
    assert_values(nn_max(x, NN_ALL_AXES, false), 0, 0x1p31 + 9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(reductions_and_indices_reach_the_last_element),
        CONTEXT_TEST(a_count_goes_past_the_range_of_i32),
    };
    return RUN_TESTS(tests);
}
