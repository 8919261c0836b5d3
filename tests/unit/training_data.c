// Shuffling, splitting, batching, standardising, and the metrics.
#include "layer_helpers.h"

static void assert_permutation(const int64_t *rows, int64_t count)
{
    bool seen[MOST_ELEMENTS] = {0};
    for (int64_t i = 0; i < count; i++) {
        assert_in_range(rows[i], 0, count - 1);
        assert_false(seen[rows[i]]);
        seen[rows[i]] = true;
    }
}

static void every_order_is_about_equally_likely(void **state)
{
    (void)state;
    int counts[3][3] = {0};
    for (uint64_t seed = 0; seed < 6000; seed++) {
        int64_t rows[] = {0, 1, 2};
        nn_shuffle_rows(rows, 3, seed);
        counts[rows[0]][rows[1]]++;
    }
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            assert_near(counts[first][second], first == second ? 0 : 1000, 0.12, 0);
}

static void a_split_uses_every_row_and_leaves_no_part_empty(void **state)
{
    nn_context *nn = *state;
    int64_t rows[50];
    assert_int_equal(nn_split_rows(nn, rows, 50, 0.2, 1), 40);
    assert_permutation(rows, 50);
    assert_int_equal(nn_split_rows(nn, rows, 3, 0.01, 1), 2);
    assert_int_equal(nn_split_rows(nn, rows, 3, 0.99, 1), 1);
    assert_int_equal(nn_split_rows(nn, rows, 3, 0, 1), 3);
    assert_int_equal(nn_split_rows(nn, rows, 3, 20, 1), -1);
    assert_error(nn, NN_ERROR_ARGUMENT, "fraction 20");
}

static void deal_epoch(nn_batches *batches, int64_t *all)
{
    const int64_t *rows;
    for (int i = 0; i < 3; i++) {
        int64_t count = nn_batches_next(batches, &rows);
        assert_int_equal(count, i < 2 ? 8 : 4);
        memcpy(all + 8 * i, rows, (size_t)count * sizeof *rows);
    }
    assert_int_equal(nn_batches_next(batches, &rows), 0);
}

static void batches_cover_each_epoch_and_resume_anywhere(void **state)
{
    nn_context *nn = *state;
    nn_batches *batches = nn_batches_create(nn, 20, 8, NULL);
    int64_t epochs[2][20];
    for (int i = 0; i < 2; i++) {
        deal_epoch(batches, epochs[i]);
        assert_permutation(epochs[i], 20);
    }
    assert_memory_not_equal(epochs[0], epochs[1], sizeof epochs[0]);
    assert_int_equal(nn_batches_epoch(batches), 2);

    nn_batches *resumed = nn_batches_create(nn, 20, 8, NULL);
    const int64_t *rows;
    nn_batches_seek(resumed, 1, 1);
    assert_int_equal(nn_batches_next(resumed, &rows), 8);
    assert_memory_equal(rows, epochs[1] + 8, 8 * sizeof *rows);
    nn_batches_seek(resumed, 0, 4);
    assert_error(nn, NN_ERROR_ARGUMENT, "no batch 4");
}

static void listed_rows_can_be_dealt_in_order_without_a_short_batch(void **state)
{
    nn_context *nn = *state;
    const float table[4][2] = {{0, 1}, {2, 3}, {4, 5}, {6, 7}};
    nn_batches_options options = {sizeof options, (const int64_t[]){3, 1, 2}, .drop_last = true};
    nn_batches *batches = nn_batches_create(nn, 3, 2, &options);
    const int64_t *rows;
    assert_int_equal(nn_batches_next(batches, &rows), 2);
    assert_values(nn_from_rows(nn, table, NN_F32, NN_SHAPE(4, 2), rows, 2), 0, 6, 7, 2, 3);
    nn_from_rows(nn, table, NN_F32, NN_SHAPE(3, 2), rows, 2);
    assert_error(nn, NN_ERROR_INDEX, "row 3", "[3, 2]");
    assert_int_equal(nn_batches_next(batches, &rows), 0);
}

static void zscore_leaves_a_constant_column_at_zero(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(3, 2), 1, 0.1F, 4, 0.1F, 7, 0.1F);
    nn_tensor mean;
    nn_tensor deviation;
    assert_values(nn_zscore(x, NN_AXES(0), &mean, &deviation), 1e-6, -sqrt(1.5), 0, 0, 0, sqrt(1.5),
                  0);
    assert_shape(mean, 1, 2);
    assert_values(mean, 1e-6, 4, 0.1);
    assert_values(deviation, 1e-6, sqrt(6), 1);
}

static void metrics_leave_out_negative_labels(void **state)
{
    nn_context *nn = *state;
    nn_tensor scores = FLOATS(nn, NN_SHAPE(4, 3), 1, 0, 0, 0, 2, 2, 0, 0, 1, 5, 0, 0);
    nn_tensor labels = INTEGERS(nn, NN_SHAPE(4), 0, 2, 2, -100);
    assert_values(nn_accuracy(scores, labels), 1e-6, 2.0 / 3);
    assert_values(nn_confusion_matrix(scores, labels), 0, 1, 0, 0, 0, 0, 0, 0, 1, 1);
    assert_values(nn_accuracy(scores, INTEGERS(nn, NN_SHAPE(4), -1, -1, -1, -1)), 0, 0);
    nn_tensor logits = FLOATS(nn, NN_SHAPE(3, 1), -1, 0.1F, 2);
    assert_values(nn_confusion_matrix(logits, INTEGERS(nn, NN_SHAPE(3), 0, 0, 1)), 0, 1, 1, 0, 1);
    nn_item(nn_accuracy(scores, INTEGERS(nn, NN_SHAPE(4), 0, 3, 0, 0)));
    assert_error(nn, NN_ERROR_INDEX, "accuracy", "3");
    nn_accuracy(logits, labels);
    assert_error(nn, NN_ERROR_SHAPE, "accuracy", "[4]", "[3]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_order_is_about_equally_likely),
        CONTEXT_TEST(a_split_uses_every_row_and_leaves_no_part_empty),
        CONTEXT_TEST(batches_cover_each_epoch_and_resume_anywhere),
        CONTEXT_TEST(listed_rows_can_be_dealt_in_order_without_a_short_batch),
        CONTEXT_TEST(zscore_leaves_a_constant_column_at_zero),
        CONTEXT_TEST(metrics_leave_out_negative_labels),
    };
    return RUN_TESTS(tests);
}
