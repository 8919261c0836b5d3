// The samples' targets: keeping them, telling classes from numbers, and numbering the classes.
#include "fit/data/from_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool begin_targets(nn_dataset *data, int32_t count)
{
    spool_close(&data->targets);
    free(data->target_scratch);
    data->target_count = count;
    data->target_scratch = allocate(&data->to, (size_t)count, sizeof(double));
    return data->target_scratch != NULL;
}

bool add_targets(nn_dataset *data, const double *values, int64_t count)
{
    return spool_append(&data->to, &data->targets, values, (size_t)count * sizeof *values);
}

const double *view_targets(const nn_dataset *data, const reporter *to, int64_t row, double *scratch)
{
    size_t bytes = (size_t)data->target_count * sizeof *scratch;
    const double *values = spool_view(to, &data->targets, (size_t)row * bytes, bytes, scratch);
    return values ? values : memset(scratch, 0, bytes);
}

bool map_targets(nn_dataset *data, target_function function, const void *user)
{
    spool mapped = {0};
    for (int64_t row = 0; row < data->count && !nn_failed(data->to.nn); row++) {
        const double *targets = targets_of(data, row);
        bool is_absent =
            (data->dropped && data->dropped[row]) || isnan(*targets) || nn_failed(data->to.nn);
        double value = is_absent ? NAN : function(user, targets);
        spool_append(&data->to, &mapped, &value, sizeof value);
    }
    spool_close(&data->targets);
    data->targets = mapped;
    data->target_count = 1;
    return !nn_failed(data->to.nn);
}

double look_up_class(const void *classes, const double *targets)
{
    return ((const int32_t *)classes)[(int32_t)*targets];
}

// ---- Classes or numbers -------------------------------------------------------------------------

static bool is_one_hot(const nn_dataset *data)
{
    for (int64_t row = 0; row < data->count; row++) {
        const double *target = targets_of(data, row);
        int32_t ones = 0;
        int32_t zeros = 0;
        for (int32_t i = 0; i < data->target_count; i++) {
            ones += target[i] == 1;
            zeros += target[i] == 0;
        }
        if (!data->dropped[row] && (ones != 1 || zeros != data->target_count - 1))
            return false;
    }
    return true;
}

static double hot_place(const void *data, const double *targets)
{
    int32_t hot = 0;
    while (hot + 1 < ((const nn_dataset *)data)->target_count && targets[hot] != 1)
        hot++;
    return hot;
}

static bool number_one_hot(nn_dataset *data)
{
    for (int32_t i = 0; i < data->target_count; i++)
        if (names_add(&data->to, &data->classes, span_of(format_short("%d", i).text)) < 0)
            return false;
    return map_targets(data, hot_place, data);
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

// The different targets in rising order. Gives up, with a count of -1, past the limit.
static double *distinct_targets(const nn_dataset *data, int32_t limit, int32_t *count)
{
    names seen = {0};
    double *values = allocate(&data->to, (size_t)limit + 1, sizeof *values);
    for (int64_t row = 0; values && row < data->count && seen.count <= limit; row++) {
        if (data->dropped[row])
            continue;
        double value = *targets_of(data, row) + 0.0; // one zero, not two
        int32_t index = names_add(&data->to, &seen, (span){(const char *)&value, sizeof value});
        if (index < 0)
            break;
        values[index] = value;
    }
    *count = seen.count <= limit ? seen.count : -1;
    if (values)
        qsort(values, (size_t)seen.count, sizeof *values, compare_numbers);
    names_free(&seen);
    return values;
}

// More than a few must come as an integer array that uses every number from 0 or 1 on.
static bool look_like_classes(const nn_dataset *data, const double *values, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (values[i] != floor(values[i]))
            return false;
    if (count <= 0 || (!data->integer_targets && 2 * (int64_t)count > data->count + 1))
        return false;
    bool dense = (values[0] == 0 || values[0] == 1) && values[count - 1] - values[0] == count - 1;
    return count <= FEW_CLASSES || (dense && 2 * (int64_t)count <= data->count);
}

typedef struct sorted_numbers {
    const double *values;
    size_t count;
} sorted_numbers;

static double place_among(const void *user, const double *target)
{
    const sorted_numbers *all = user;
    const double *found = bsearch(target, all->values, all->count, sizeof *target, compare_numbers);
    return (double)(found - all->values);
}

// Integers past 2^53 have neighbours that a double cannot tell from them.
static bool number_classes(nn_dataset *data, const double *values, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        if (data->integer_targets && fabs(values[i]) >= 0x1p53)
            return BAD_FILE(
                &data->to, "\"%s\" has a label of more than 15 digits: store the labels as strings",
                data->target_name);
        if (names_add(&data->to, &data->classes, span_of(exact_text(values[i]).text)) < 0)
            return false;
    }
    return map_targets(data, place_among, &(sorted_numbers){values, (size_t)count});
}

static bool settle_numbers(nn_dataset *data, nn_task task)
{
    bool asked = task == NN_TASK_CLASSIFICATION;
    int32_t count;
    double *values =
        distinct_targets(data, asked || data->integer_targets ? MAX_CLASSES : FEW_CLASSES, &count);
    if (asked && count < 0)
        report(&data->to, NN_ERROR_FORMAT, "\"%s\" has more than %d classes (see --task)",
               data->target_name, MAX_CLASSES);
    if (values && !nn_failed(data->to.nn) && (asked || look_like_classes(data, values, count)))
        number_classes(data, values, count);
    free(values);
    return !nn_failed(data->to.nn);
}

// The order of the classes does not depend on that of the samples.
static bool sort_classes(nn_dataset *data)
{
    names sorted = {0};
    int32_t *places = allocate(&data->to, (size_t)data->classes.count, sizeof *places);
    bool good = places && names_sort(&data->to, &data->classes, &sorted, places) &&
                map_targets(data, look_up_class, places);
    free(places);
    names_free(&data->classes);
    data->classes = sorted;
    return good;
}

bool settle_targets(nn_dataset *data, nn_task task)
{
    if (data->table && task != NN_TASK_REGRESSION) // its reader has done this, with the spellings
        return true;
    if (task == NN_TASK_REGRESSION)
        return !data->classes.count ||
               BAD_FILE(&data->to, "regression needs numbers, but \"%s\" holds \"%.60s\"",
                        data->target_name, names_at(&data->classes, 0));
    if (data->classes.count)
        return sort_classes(data);
    if (data->target_count == 1)
        return settle_numbers(data, task);
    if (is_one_hot(data))
        return number_one_hot(data);
    return task == NN_TASK_DETECT ||
           BAD_FILE(&data->to,
                    "\"%s\" has %d numbers for each sample, which are not one-hot classes",
                    data->target_name, data->target_count);
}
