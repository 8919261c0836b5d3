// Samples from arrays: an npz or safetensors file, a single array, or a folder of IDX files.
#include "data/from_arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct array_samples {
    nn_arrays *files[2 * PARTS];
    nn_array parts[PARTS];
    bool channels_last;
} array_samples;

static bool array_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    (void)to;
    const array_samples *stored = data->source.state;
    int part = TRAINING_PART;
    while (row >= data->part_counts[part])
        row -= data->part_counts[part++];
    int64_t count = shape_elements(data->sample);
    int64_t planes = stored->channels_last ? data->sample.sizes[0] : 1;
    for (int64_t i = 0; i < planes; i++)
        array_to_f64(&stored->parts[part], row * count + i, planes, count / planes,
                     values + i * (count / planes));
    return true;
}

static void close_arrays(void *state)
{
    array_samples *stored = state;
    for (int32_t i = 0; stored && i < COUNT_OF(stored->files); i++)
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

static bool take_samples(nn_dataset *data, const nn_array *x[PARTS])
{
    for (int part = 0; part < PARTS; part++) {
        const nn_array *array = x[part] ? x[part] : x[TRAINING_PART];
        if (array->text || !array->shape.rank || !shape_elements(array->shape))
            return BAD_FILE(&data->to, "the samples must be numbers [count, ...], but are %s %s",
                            array->text ? "text" : "of shape", shape_text(array->shape).text);
        if (!shapes_equal(without_first_axis(array->shape), without_first_axis(x[0]->shape)))
            return BAD_FILE(&data->to, "the training samples are %s, but the test samples are %s",
                            shape_text(x[0]->shape).text, shape_text(array->shape).text);
        samples_of(data)->parts[part] = *array;
        data->source.may_lack |= nn_dtype_is_float(array->dtype);
        data->count += data->part_counts[part] = x[part] ? array->shape.sizes[0] : 0;
    }
    choose_sample_shape(data, without_first_axis(x[TRAINING_PART]->shape));
    bool pixels = x[TRAINING_PART]->dtype == NN_U8 && data->sample.rank == 3;
    data->kind = pixels ? SAMPLES_PIXELS : SAMPLES_ARRAY;
    return data->sample.sizes[0] <= INT32_MAX || BAD_FILE(&data->to, "a sample is too large");
}

// The numbers, or the strings, that each sample has as its target.
static int64_t targets_per_sample(const nn_array *y)
{
    nn_shape rest = without_first_axis(y->shape);
    rest.rank -= y->text;
    return rest.rank < 0 ? 0 : shape_elements(rest);
}

static bool copy_targets(nn_dataset *data, const nn_array *y, double *targets)
{
    int64_t count = y->shape.sizes[0];
    if (!y->text) {
        array_to_f64(y, 0, 1, count * data->target_count, targets);
        return true;
    }
    size_t room = (size_t)y->shape.sizes[y->shape.rank - 1];
    for (int64_t i = 0; i < count; i++) {
        const char *label = (const char *)y->data + (size_t)i * room;
        targets[i] = names_add(&data->to, &data->classes, (span){label, strnlen(label, room)});
        if (targets[i] < 0)
            return false;
    }
    return true;
}

static bool take_targets(nn_dataset *data, const nn_array *x[PARTS], const nn_array *y[PARTS],
                         const char *name)
{
    for (int part = 0; part < PARTS; part++) {
        if (!x[part])
            continue;
        if (!y[part])
            return BAD_FILE(&data->to, "has %ssamples, but no targets", part ? "test " : "");
        if (!y[part]->shape.rank || y[part]->shape.sizes[0] != x[part]->shape.sizes[0])
            return BAD_FILE(&data->to, "has %" PRId64 " %ssamples, but targets of shape %s",
                            x[part]->shape.sizes[0], part ? "test " : "",
                            shape_text(y[part]->shape).text);
        int64_t count = targets_per_sample(y[part]);
        if (count < 1 || count > (y[part]->text ? 1 : INT32_MAX) ||
            count != targets_per_sample(y[0]) || y[part]->text != y[0]->text)
            return BAD_FILE(&data->to, "targets of shape %s cannot be used",
                            shape_text(y[part]->shape).text);
    }
    data->target_count = (int32_t)targets_per_sample(y[0]);
    data->integer_targets = !nn_dtype_is_float(y[0]->dtype) && !y[0]->text;
    data->target_name = copy_text(&data->to, name);
    data->targets = allocate(&data->to, (size_t)(data->count * data->target_count), sizeof(double));
    return data->targets && copy_targets(data, y[TRAINING_PART], data->targets) &&
           (!x[TEST_PART] ||
            copy_targets(data, y[TEST_PART],
                         data->targets + data->part_counts[TRAINING_PART] * data->target_count));
}

bool take_arrays(nn_dataset *data, const nn_array *x[PARTS], const nn_array *y[PARTS],
                 const request *asked)
{
    if (nn_failed(data->to.nn) || !x[TRAINING_PART] || !samples_of(data) || !take_samples(data, x))
        return false;
    if (asked->form && asked->form->kind == SAMPLES_PIXELS &&
        nn_dtype_is_float(x[TRAINING_PART]->dtype))
        dataset_warn(data, "the samples are floats; the model was trained on pixels from 0 to 255");
    const char *name = asked->options.target;
    return !asked->wants_targets || take_targets(data, x, y, name ? name : "y");
}

// ---- One file -----------------------------------------------------------------------------------

// The array "x" or "X" with this suffix, or for 'y' the targets; NULL, with no failure, if absent.
static const nn_array *find_array(nn_arrays *arrays, const char *stem, const char *suffix)
{
    short_text name = {""};
    append_text(name.text, sizeof name.text, "%s%s", stem, suffix);
    for (int32_t i = 0; i < nn_arrays_count(arrays); i++)
        if (span_resembles(span_of(nn_arrays_name(arrays, i)), name.text))
            return arrays_at(arrays, i);
    return NULL;
}

bool read_array_samples(nn_dataset *data, input file, const char *path, const request *asked)
{
    if (!samples_of(data)) {
        input_close(&file);
        return false;
    }
    nn_arrays *arrays = samples_of(data)->files[0] = arrays_from_input(data->to.nn, file, path);
    if (!arrays)
        return false;
    const char *suffixes[PARTS] = {find_array(arrays, "x", "_train") ? "_train" : "", NULL,
                                   "_test"};
    if (!find_array(arrays, "x", "_test"))
        suffixes[TEST_PART] = find_array(arrays, "x", "_val") ? "_val" : NULL;
    if (asked->form && suffixes[TEST_PART]) {
        suffixes[TRAINING_PART] = suffixes[TEST_PART];
        suffixes[TEST_PART] = NULL;
    }
    const char *stem = asked->options.target ? asked->options.target : "y";
    const nn_array *x[PARTS] = {0};
    const nn_array *y[PARTS] = {0};
    for (int part = 0; part < PARTS; part++) {
        if (!suffixes[part])
            continue;
        x[part] = find_array(arrays, "x", suffixes[part]);
        y[part] = asked->wants_targets ? find_array(arrays, stem, suffixes[part]) : NULL;
        if (!asked->wants_targets && nn_arrays_count(arrays) == 1)
            x[part] = arrays_at(arrays, 0);
        if (x[part] && (y[part] || !asked->wants_targets))
            continue;
        char present[400];
        names_list(&arrays->names, present, sizeof present);
        return BAD_FILE(&data->to, "has no array \"%s%s\" with the %s; it holds %s",
                        x[part] ? stem : "x", suffixes[part], x[part] ? "targets" : "samples",
                        *present ? present : "none");
    }
    return take_arrays(data, x, y, asked);
}

// ---- A folder of IDX files ----------------------------------------------------------------------

enum { IMAGES, LABELS, ROLES };

// Which of the four files this is, as part * ROLES + role; or -1.
static int idx_slot(const char *name)
{
    bool named = has_suffix(name, "ubyte") || has_suffix(name, "ubyte.gz") ||
                 has_suffix(name, ".idx") || has_suffix(name, ".idx.gz");
    int part = strstr(name, "train")                          ? 0
               : strstr(name, "t10k") || strstr(name, "test") ? TEST_PART
                                                              : -1;
    int role = strstr(name, "images") ? IMAGES : strstr(name, "labels") ? LABELS : -1;
    return named && part >= 0 && role >= 0 ? part * ROLES + role : -1;
}

// A plain file sorts before its gzipped copy, and is the one taken.
static bool find_idx_files(nn_dataset *data, const names *entries, const char *found[])
{
    bool any = false;
    for (int32_t i = 0; i < entries->count; i++) {
        const char *name = names_at(entries, i);
        int slot = idx_slot(name);
        if (slot < 0)
            continue;
        if (found[slot] && strncmp(found[slot], name, strlen(found[slot])) != 0)
            return BAD_FILE(&data->to, "holds both %s and %s: keep one dataset in a folder",
                            found[slot], name);
        if (!found[slot])
            found[slot] = name;
        any = true;
    }
    return any;
}

static const nn_array *read_idx(nn_dataset *data, const char *folder, const char *found[], int slot)
{
    static const char *const usual[] = {"train-images-idx3", "train-labels-idx1",
                                        [TEST_PART * ROLES] = "t10k-images-idx3",
                                        "t10k-labels-idx1"};
    if (!found[slot]) {
        report(&data->to, NN_ERROR_FILE, "the file %s-ubyte, gzipped or not, is missing",
               usual[slot]);
        return NULL;
    }
    char *path = path_inside(&data->to, folder, found[slot]);
    nn_arrays *arrays = path && samples_of(data)
                            ? samples_of(data)->files[slot] = arrays_read(data->to.nn, path)
                            : NULL;
    free(path);
    return nn_arrays_get(arrays, NULL);
}

bool read_idx_folder(nn_dataset *data, const char *folder, const request *asked)
{
    names entries = {0};
    const char *found[PARTS * ROLES] = {0};
    bool any = list_folder(&data->to, folder, &entries) && find_idx_files(data, &entries, found);
    bool has_test = found[TEST_PART * ROLES + IMAGES] || found[TEST_PART * ROLES + LABELS];
    int first = asked->form && has_test ? TEST_PART : TRAINING_PART;
    const nn_array *x[PARTS] = {0};
    const nn_array *y[PARTS] = {0};
    for (int part = first; any && part <= (has_test ? TEST_PART : TRAINING_PART);
         part += TEST_PART) {
        x[part - first] = read_idx(data, folder, found, part * ROLES + IMAGES);
        if (asked->wants_targets)
            y[part - first] = read_idx(data, folder, found, part * ROLES + LABELS);
    }
    names_free(&entries);
    request labelled = *asked;
    labelled.options.target = "label";
    return any && take_arrays(data, x, y, &labelled);
}
