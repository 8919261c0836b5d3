// Samples from arrays, which stay in their file if memory is short.
#include "data/from_arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const part_titles[PARTS] = {"training", "validation", "test"};

typedef struct array_samples {
    nn_arrays *files[2 * PARTS];
    int file_count;
    stored_elements parts[PARTS];
    bool channels_last;
} array_samples;

static bool array_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    const array_samples *stored = data->source.state;
    int part = TRAINING_PART;
    while (row >= data->part_counts[part])
        row -= data->part_counts[part++];
    int64_t count = shape_elements(data->sample);
    return elements_to_f64(to, &stored->parts[part], row * count, count,
                           stored->channels_last ? data->sample.sizes[0] : 1, values);
}

static void close_arrays(void *state)
{
    array_samples *stored = state;
    for (int32_t i = 0; stored && i < stored->file_count; i++)
        nn_arrays_destroy(stored->files[i]);
    free(stored);
}

// NULL on failure.
static array_samples *samples_of(nn_dataset *data)
{
    if (!data->source.state)
        data->source = (sample_source){array_sample, close_arrays,
                                       .state = allocate(&data->to, 1, sizeof(array_samples))};
    return data->source.state;
}

nn_arrays *keep_arrays(nn_dataset *data, nn_arrays *arrays)
{
    array_samples *stored = arrays ? samples_of(data) : NULL;
    if (stored)
        return stored->files[stored->file_count++] = arrays;
    nn_arrays_destroy(arrays);
    return NULL;
}

static nn_shape without_first_axis(nn_shape shape)
{
    nn_shape rest = {.rank = shape.rank - 1};
    memcpy(rest.sizes, shape.sizes + 1, (size_t)rest.rank * sizeof *rest.sizes);
    return rest;
}

static bool may_be_channels(int64_t size)
{
    return size == 1 || size == 3 || size == 4;
}

static void choose_sample_shape(nn_dataset *data, nn_shape stored)
{
    const int64_t *sizes = stored.sizes;
    bool channels_last = samples_of(data)->channels_last =
        stored.rank == 3 && may_be_channels(sizes[2]) && sizes[0] > 4;
    if (stored.rank == 0)
        data->sample = NN_SHAPE(1);
    else if (stored.rank == 2)
        data->sample = NN_SHAPE(1, sizes[0], sizes[1]);
    else if (channels_last)
        data->sample = NN_SHAPE(sizes[2], sizes[0], sizes[1]);
    else
        data->sample = stored;
}

static bool take_samples(nn_dataset *data, const array_entry *x[PARTS])
{
    const nn_array *first = &x[TRAINING_PART]->array;
    for (int part = 0; part < PARTS; part++) {
        if (!x[part])
            continue;
        const nn_array *array = &x[part]->array;
        if (array->text || !array->shape.rank || !shape_elements(array->shape))
            return BAD_FILE(&data->to, "the samples must be numbers [count, ...], but are %s %s",
                            array->text ? "text" : "of shape", shape_text(array->shape).text);
        if (!shapes_equal(without_first_axis(array->shape), without_first_axis(first->shape)))
            return BAD_FILE(&data->to, "the training samples are %s, but the %s samples are %s",
                            shape_text(first->shape).text, part_titles[part],
                            shape_text(array->shape).text);
        if (!spool_cache(&data->to, x[part]->stored.file))
            return false;
        samples_of(data)->parts[part] = x[part]->stored;
        data->source.may_lack |= nn_dtype_is_float(array->dtype);
        data->count += data->part_counts[part] = array->shape.sizes[0];
    }
    choose_sample_shape(data, without_first_axis(first->shape));
    data->kind = first->dtype == NN_U8 && data->sample.rank == 3 ? SAMPLES_PIXELS : SAMPLES_ARRAY;
    return data->sample.sizes[0] <= INT32_MAX || BAD_FILE(&data->to, "a sample is too large");
}

// ---- Targets ------------------------------------------------------------------------------------

// The numbers, or the strings, that each sample has as its target.
static int64_t targets_per_sample(const nn_array *y)
{
    nn_shape rest = without_first_axis(y->shape);
    rest.rank -= y->text;
    return rest.rank < 0 ? 0 : shape_elements(rest);
}

static bool copy_targets(nn_dataset *data, const array_entry *y, double *targets)
{
    const nn_shape *shape = &y->array.shape;
    if (!y->array.text)
        return elements_to_f64(&data->to, &y->stored, 0, shape_elements(*shape), 1, targets);
    int64_t room = shape->sizes[shape->rank - 1];
    char *scratch = allocate(&data->to, (size_t)room, 1);
    bool good = scratch != NULL;
    for (int64_t i = 0; good && i < shape->sizes[0]; i++) {
        const char *label = elements_view(&data->to, &y->stored, i * room, room, scratch);
        targets[i] = label ? names_add(&data->to, &data->classes,
                                       (span){label, strnlen(label, (size_t)room)})
                           : -1;
        good = targets[i] >= 0;
    }
    free(scratch);
    return good;
}

static bool check_targets(nn_dataset *data, int part, const nn_array *y, const nn_array *first)
{
    if (!y->shape.rank || y->shape.sizes[0] != data->part_counts[part])
        return BAD_FILE(&data->to, "has %" PRId64 " %s%ssamples, but targets of shape %s",
                        data->part_counts[part], part ? part_titles[part] : "", part ? " " : "",
                        shape_text(y->shape).text);
    int64_t count = targets_per_sample(y);
    if (count < 1 || count > (y->text ? 1 : INT32_MAX) || count != targets_per_sample(first) ||
        y->text != first->text)
        return BAD_FILE(&data->to, "targets of shape %s cannot be used", shape_text(y->shape).text);
    return true;
}

static bool take_targets(nn_dataset *data, const array_entry *y[PARTS], const char *name)
{
    const nn_array *first = &y[TRAINING_PART]->array;
    for (int part = 0; part < PARTS; part++)
        if (y[part] && !check_targets(data, part, &y[part]->array, first))
            return false;
    data->target_count = (int32_t)targets_per_sample(first);
    data->integer_targets = !nn_dtype_is_float(first->dtype) && !first->text;
    data->target_name = copy_text(&data->to, name);
    data->targets = allocate(&data->to, (size_t)(data->count * data->target_count), sizeof(double));
    bool good = data->targets != NULL;
    for (int64_t part = 0, row = 0; good && part < PARTS; row += data->part_counts[part++])
        good = !y[part] || copy_targets(data, y[part], data->targets + row * data->target_count);
    return good;
}

// ---- Both ---------------------------------------------------------------------------------------

bool take_entries(nn_dataset *data, const array_entry *x[PARTS], const array_entry *y[PARTS],
                  const request *asked)
{
    if (nn_failed(data->to.nn) || !x[TRAINING_PART] || !take_samples(data, x))
        return false;
    if (asked->form && asked->form->kind == SAMPLES_PIXELS &&
        nn_dtype_is_float(x[TRAINING_PART]->array.dtype))
        dataset_warn(data, "the samples are floats; the model was trained on pixels from 0 to 255");
    const char *name = asked->options.target;
    return !y[TRAINING_PART] || take_targets(data, y, name ? name : "y");
}

// An entry for the caller's memory.
static const array_entry *borrow_array(nn_arrays *owner, const nn_array *array, array_entry *entry)
{
    if (!array)
        return NULL;
    size_t bytes = (size_t)shape_elements(array->shape) * nn_dtype_size(array->dtype);
    *entry = (array_entry){.array = *array, .stored.type = element_of_dtype(array->dtype)};
    entry->stored.file = arrays_keep(owner, spool_borrow(array->data, bytes));
    return entry;
}

bool take_arrays(nn_dataset *data, const nn_array *x[PARTS], const nn_array *y[PARTS],
                 const request *asked)
{
    nn_arrays *owner = keep_arrays(data, arrays_create(data->to.nn, data->to.subject));
    array_entry entries[2][PARTS];
    const array_entry *samples[PARTS] = {0};
    const array_entry *targets[PARTS] = {0};
    for (int part = 0; owner && part < PARTS; part++) {
        samples[part] = borrow_array(owner, x[part], &entries[0][part]);
        targets[part] = borrow_array(owner, y[part], &entries[1][part]);
    }
    return take_entries(data, samples, targets, asked);
}
