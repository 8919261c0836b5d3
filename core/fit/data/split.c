// Splits a dataset's samples by their use, and walks over them.
#include "fit/data/dataset.h"

#include <math.h>
#include <stdlib.h>

static const double DEFAULT_VALIDATION = 0.2;
static const double SPARE_SHARE = 0.15;
static const double MOST_SPARE = 2000; // enough to tell one epoch from another

// ---- Walks --------------------------------------------------------------------------------------

row_walk walk_in_order(const nn_dataset *data, unsigned uses)
{
    return (row_walk){.data = data, .uses = uses};
}

row_walk walk_shuffled(const nn_dataset *data, unsigned uses, uint64_t seed)
{
    row_walk walk = {.data = data, .uses = uses, .bits = 2};
    while (INT64_C(1) << walk.bits < data->count)
        walk.bits++;
    uint64_t state = next_random(&seed);
    for (int round = 0; round < SHUFFLE_ROUNDS; round++)
        walk.keys[round] = next_random(&state);
    return walk;
}

// Each step can be undone within `bits` bits, so no two positions give the same row.
static uint64_t shuffle(const row_walk *walk, uint64_t position)
{
    uint64_t mask = (UINT64_C(1) << walk->bits) - 1;
    for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
        uint64_t key = walk->keys[round];
        position = (position * (key | 1) + (key >> 32)) & mask;
        position ^= position >> walk->bits / 2;
    }
    return position;
}

int64_t next_row(row_walk *walk)
{
    uint64_t count = (uint64_t)walk->data->count;
    uint64_t end = walk->bits ? UINT64_C(1) << walk->bits : count;
    while (walk->position < end) {
        uint64_t row = walk->bits ? shuffle(walk, walk->position++) : walk->position++;
        if (row < count && walk->data->uses[row] & walk->uses)
            return (int64_t)row;
    }
    return -1;
}

void skip_rows(row_walk *walk, int64_t count)
{
    while (count-- > 0)
        next_row(walk);
}

int64_t count_rows(const nn_dataset *data, unsigned uses)
{
    int64_t count = 0;
    for (int64_t row = 0; row < data->count; row++)
        count += (data->uses[row] & uses) != 0;
    return count;
}

unsigned scored_uses(const nn_dataset *data)
{
    if (count_rows(data, USE_TEST))
        return USE_TEST;
    return count_rows(data, USE_VALIDATION) ? USE_VALIDATION : USES_LEARNING;
}

// ---- Splitting ----------------------------------------------------------------------------------

// A regression counts as one class.
static int32_t class_of(const nn_dataset *data, int64_t row)
{
    return data->classes.count ? (int32_t)*targets_of(data, row) : 0;
}

// Turns each class's count into how many of it to draw. What one loses by rounding, the next gains.
static void share_out(int64_t *counts, int32_t class_count, double share)
{
    double owed = 0;
    for (int32_t i = 0; i < class_count; i++) {
        double fair = share * (double)counts[i];
        owed += fair;
        double drawn = fmin(round(owed), fmin(ceil(fair), (double)counts[i] - 1));
        counts[i] = (int64_t)fmax(drawn, 0);
        owed -= (double)counts[i];
    }
}

// Gives another use to this share of the training samples, and to one at least if a class can
// spare it.
static bool draw(nn_dataset *data, double share, uint8_t use)
{
    int32_t class_count = data->classes.count ? data->classes.count : 1;
    int64_t *wanted = allocate(&data->to, (size_t)class_count, sizeof *wanted);
    if (!wanted)
        return false;
    row_walk walk = walk_in_order(data, USE_TRAINING);
    for (int64_t row; (row = next_row(&walk)) >= 0;)
        wanted[class_of(data, row)]++;
    share_out(wanted, class_count, fmax(share, 1 / (double)count_rows(data, USE_TRAINING)));
    // These orders differ from those of the epochs under the same seed.
    walk = walk_shuffled(data, USE_TRAINING, ~data->seed + use);
    for (int64_t row; (row = next_row(&walk)) >= 0;)
        if (wanted[class_of(data, row)]-- > 0)
            data->uses[row] = use;
    free(wanted);
    return true;
}

static bool mark_parts(nn_dataset *data, const uint8_t uses[PARTS])
{
    data->uses = allocate(&data->to, (size_t)data->count, sizeof *data->uses);
    int64_t row = 0;
    for (int part = 0; data->uses && part < PARTS; part++)
        for (int64_t end = row + data->part_counts[part]; row < end; row++)
            data->uses[row] = data->dropped[row] ? USE_DROPPED : uses[part];
    return data->uses != NULL;
}

bool split_for_prediction(nn_dataset *data)
{
    return mark_parts(data, (uint8_t[PARTS]){USE_VALIDATION, USE_VALIDATION, USE_VALIDATION});
}

bool split_for_training(nn_dataset *data, double share)
{
    bool has_validation = data->part_counts[VALIDATION_PART] > 0;
    bool has_test = data->part_counts[TEST_PART] > 0;
    data->held_out = share >= 0 || (!has_validation && !has_test);
    // The last of the data's own parts is the test if something else validates.
    uint8_t uses[PARTS] = {USE_TRAINING, USE_VALIDATION, USE_TEST};
    if (data->held_out)
        uses[VALIDATION_PART] = has_test ? USE_TRAINING : USE_TEST;
    else if (!has_validation)
        uses[TEST_PART] = USE_VALIDATION;
    if (!mark_parts(data, uses))
        return false;
    if (!count_rows(data, USE_TRAINING))
        return BAD_FILE(&data->to, "no sample is left to train on");
    if (data->held_out && share != 0 &&
        !draw(data, share < 0 ? DEFAULT_VALIDATION : share, USE_VALIDATION))
        return false;
    double training = (double)count_rows(data, USE_TRAINING);
    return draw(data, fmin(SPARE_SHARE, MOST_SPARE / training), USE_SPARE);
}
