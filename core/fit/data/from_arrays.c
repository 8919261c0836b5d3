// Samples from arrays, which stay in their file if memory is short.
#include "fit/data/from_arrays.h"
#include "formats/pictures/picture.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const part_titles[PARTS] = {"training", "validation", "test"};

typedef struct array_samples {
    nn_arrays *files[2 * PARTS];
    int file_count;
    stored_elements parts[PARTS];
    nn_shape sample; // before any fitting, with its channels first
    bool channels_last;
    bool past_bytes; // 16-bit pixels have a level above 255
} array_samples;

// ---- Samples ------------------------------------------------------------------------------------

// Reads the sample as it is stored. Gives its part's elements, or NULL on failure.
static const stored_elements *read_row(const nn_dataset *data, const reporter *to, int64_t row,
                                       double *values)
{
    const array_samples *stored = data->source.state;
    int part = TRAINING_PART;
    while (row >= data->part_counts[part])
        row -= data->part_counts[part++];
    int64_t count = shape_elements(stored->sample);
    int64_t planes = stored->channels_last ? stored->sample.sizes[0] : 1;
    const stored_elements *elements = &stored->parts[part];
    return elements_to_f64(to, elements, row * count, count, planes, values) ? elements : NULL;
}

// How many of these elements' units make one level of a picture.
static double units_a_level(const nn_dataset *data, const stored_elements *elements)
{
    const array_samples *stored = data->source.state;
    bool deep = picture_form_is_deep(&data->pictures) || stored->past_bytes;
    return deep && elements->type->dtype != NN_U8 ? DEEP_LEVELS_A_LEVEL : 1;
}

static bool fitted_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    nn_shape shape = ((const array_samples *)data->source.state)->sample;
    picture image = {.deep = true,
                     .channels = (int32_t)shape.sizes[0],
                     .height = (int32_t)shape.sizes[1],
                     .width = (int32_t)shape.sizes[2]};
    int64_t count = shape_elements(shape);
    int64_t plane = count / image.channels;
    double *numbers = allocate(to, (size_t)count, sizeof *numbers);
    float *levels = allocate(to, (size_t)(count + shape_elements(data->sample)), sizeof *levels);
    const stored_elements *elements = numbers && levels ? read_row(data, to, row, numbers) : NULL;
    double unit = elements ? units_a_level(data, elements) : 1;
    for (int64_t i = 0; elements && i < count; i++)
        levels[i % plane * image.channels + i / plane] = (float)(numbers[i] / unit);
    image.pixels = levels;
    picture_form form = data->pictures;
    if (shape.sizes[1] == data->sample.sizes[1] && shape.sizes[2] == data->sample.sizes[2])
        form.crop = 0; // it has been cut to size already
    bool good = elements && picture_fit(to, &image, &form, data->sample, levels + count);
    if (good)
        planes_to_values(data, levels + count, values);
    free(numbers);
    free(levels);
    return good;
}

static bool array_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    const array_samples *stored = data->source.state;
    if (!shapes_equal(stored->sample, data->sample))
        return fitted_sample(data, to, row, values);
    const stored_elements *elements = read_row(data, to, row, values);
    bool deep = picture_form_is_deep(&data->pictures);
    if (!elements || !(deep || stored->past_bytes))
        return elements != NULL;
    double unit = units_a_level(data, elements);
    for (int64_t i = shape_elements(data->sample); i--;)
        values[i] = deep ? picture_form_level(&data->pictures, values[i] / unit) : values[i] / unit;
    return true;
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
    data->stored_sample = stored;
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
        if (!shapes_equal(sizes_from(array->shape, 1), sizes_from(first->shape, 1)))
            return BAD_FILE(&data->to, "the training samples are %s, but the %s samples are %s",
                            shape_text(first->shape).text, part_titles[part],
                            shape_text(array->shape).text);
        if (!spool_cache(&data->to, x[part]->stored.file))
            return false;
        samples_of(data)->parts[part] = x[part]->stored;
        data->source.may_lack |= nn_dtype_is_float(array->dtype);
        data->count += data->part_counts[part] = array->shape.sizes[0];
    }
    choose_sample_shape(data, sizes_from(first->shape, 1));
    samples_of(data)->sample = data->sample;
    return data->sample.sizes[0] <= INT32_MAX || BAD_FILE(&data->to, "a sample is too large");
}

// ---- Pixels -------------------------------------------------------------------------------------

// Spreads 16-bit pixels over the levels, from the darkest to the lightest.
static bool measure_levels(nn_dataset *data)
{
    int64_t count = shape_elements(data->sample);
    double *values = allocate(&data->to, (size_t)count, sizeof *values);
    double darkest = INFINITY;
    double lightest = -INFINITY;
    bool good = values != NULL;
    for (int64_t row = 0; good && row < data->part_counts[TRAINING_PART]; row++) {
        good = read_row(data, &data->to, row, values);
        for (int64_t i = 0; i < count; i++) {
            darkest = values[i] < darkest ? values[i] : darkest;
            lightest = values[i] > lightest ? values[i] : lightest;
        }
    }
    free(values);
    samples_of(data)->past_bytes = lightest > UINT8_MAX;
    data->pictures.black = darkest / DEEP_LEVELS_A_LEVEL;
    data->pictures.white = fmax(lightest, darkest + 1) / DEEP_LEVELS_A_LEVEL;
    return good;
}

// Samples of three axes are pictures if they are u8 or u16, and if a model takes them so.
static bool take_pixels(nn_dataset *data, const element_type *type, const recipe *form)
{
    bool for_pixels = form && form->kind == SAMPLES_PIXELS;
    bool deep = type == element_by_numpy_name("u2") && (form ? for_pixels : !data->raw_inputs);
    bool pixels = data->sample.rank == 3 && (type->dtype == NN_U8 || deep);
    data->kind = pixels ? SAMPLES_PIXELS : SAMPLES_ARRAY;
    data->pictures.aligned = pixels;
    if (pixels && deep && !measure_levels(data))
        return false;
    if (!for_pixels)
        return true;
    data->pictures = form->pictures;
    if (pixels && form->pictures.resizes_arrays && is_grey_or_rgb(data->sample) &&
        is_grey_or_rgb(form->sample))
        data->sample = form->sample;
    if (nn_dtype_is_float(type->dtype))
        dataset_warn(data, "the samples are floats; the model was trained on pixels from 0 to %d",
                     picture_form_is_deep(&form->pictures) ? UINT16_MAX : UINT8_MAX);
    return true;
}

// ---- Targets ------------------------------------------------------------------------------------

// The numbers, or the strings, that each sample has as its target.
static int64_t targets_per_sample(const nn_array *y)
{
    nn_shape rest = sizes_from(y->shape, 1);
    rest.rank -= y->text;
    return rest.rank < 0 ? 0 : shape_elements(rest);
}

static bool copy_numbers(nn_dataset *data, const array_entry *y)
{
    enum { PIECE = 1024 };
    double values[PIECE];
    int64_t total = shape_elements(y->array.shape);
    bool good = true;
    for (int64_t first = 0; good && first < total; first += PIECE) {
        int64_t count = total - first < PIECE ? total - first : PIECE;
        good = elements_to_f64(&data->to, &y->stored, first, count, 1, values) &&
               add_targets(data, values, count);
    }
    return good;
}

static bool copy_labels(nn_dataset *data, const array_entry *y)
{
    const nn_shape *shape = &y->array.shape;
    int64_t room = shape->sizes[shape->rank - 1];
    char *scratch = allocate(&data->to, (size_t)room, 1);
    bool good = scratch != NULL;
    for (int64_t i = 0; good && i < shape->sizes[0]; i++) {
        const char *label = elements_view(&data->to, &y->stored, i * room, room, scratch);
        double code = label ? names_add(&data->to, &data->classes,
                                        (span){label, strnlen(label, (size_t)room)})
                            : -1;
        good = code >= 0 && add_targets(data, &code, 1);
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
    data->integer_targets = !nn_dtype_is_float(first->dtype) && !first->text;
    data->target_name = copy_text(&data->to, name);
    bool good = begin_targets(data, (int32_t)targets_per_sample(first));
    for (int part = 0; good && part < PARTS; part++)
        good = !y[part] || (first->text ? copy_labels : copy_numbers)(data, y[part]);
    return good;
}

// ---- Both ---------------------------------------------------------------------------------------

bool take_entries(nn_dataset *data, const array_entry *x[PARTS], const array_entry *y[PARTS],
                  const request *asked)
{
    if (nn_failed(data->to.nn) || !x[TRAINING_PART] || !take_samples(data, x) ||
        !take_pixels(data, x[TRAINING_PART]->stored.type, asked->form))
        return false;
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
