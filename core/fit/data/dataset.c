// Datasets: their options, missing values, and what they tell of themselves.
#include "fit/data/dataset.h"
#include "fit/data/from_arrays.h"
#include "fit/data/from_table.h"
#include "fit/data/token_samples.h"
#include "formats/weights/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const nn_dataset_options default_options = {
    .size = sizeof default_options, .validation = -1, .cache_bytes = 256 << 20};

void nn_dataset_options_init(nn_dataset_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

static void free_dataset(void *object)
{
    nn_dataset *data = object;
    nn_table_destroy(data->table);
    if (data->source.close)
        data->source.close(data->source.state);
    names_free(&data->paths);
    names_free(&data->classes);
    free(data->inputs);
    token_samples_free(data->tokens);
    spool_close(&data->targets);
    free(data->target_scratch);
    free(data->target_name);
    free(data->dropped);
    json_decref(data->run_recipe);
    free(data->uses);
    free(data->given.means);
    free(data->given.deviations);
}

void nn_dataset_destroy(nn_dataset *data)
{
    object_destroy(data);
}

void dataset_warn(nn_dataset *data, const char *format, ...)
{
    char line[MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    append_text(data->warnings, sizeof data->warnings, "%s\n", printable(line));
}

bool dataset_drop(nn_dataset *data, int64_t row)
{
    if (!data->dropped)
        data->dropped = allocate(&data->to, (size_t)data->count, sizeof *data->dropped);
    return data->dropped && (data->dropped[row] = true);
}

// ---- Missing values -----------------------------------------------------------------------------

// `position` is in the sample, or -1 for its target.
static bool refuse_value(const nn_dataset *data, int64_t row, int64_t position, double value)
{
    if (data->table)
        return BAD_FILE(&data->to,
                        "line %" PRId64 ", column \"%s\": the cell is empty or marked as missing "
                        "(see --missing)",
                        nn_table_line(data->table, row),
                        position < 0 ? data->target_name
                                     : nn_table_column_name(data->table, data->inputs[position]));
    static const char *const places[PARTS] = {"", " of the validation part", " of the test part"};
    int part = TRAINING_PART;
    while (part < PARTS - 1 && row >= data->part_counts[part])
        row -= data->part_counts[part++];
    return BAD_FILE(&data->to, "the %s at index %" PRId64 "%s holds %s",
                    position < 0 ? "target" : "sample", row, places[part],
                    isnan(value) ? "NaN (see --missing)" : "an infinity");
}

// An empty cell of free text is a text with no words, unless such samples are to be dropped.
static bool may_be_empty(const nn_dataset *data, int64_t position)
{
    return data->table && data->table->columns[data->inputs[position]].is_free_text &&
           data->missing != NN_MISSING_DROP;
}

static bool count_gaps(const nn_dataset *data, int64_t row, const double *values, int64_t count,
                       bool are_targets, int64_t *gaps)
{
    *gaps = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isfinite(values[i]) || (!are_targets && may_be_empty(data, i)))
            continue;
        if (isinf(values[i]) || data->missing == NN_MISSING_ERROR)
            return refuse_value(data, row, are_targets ? -1 : i, values[i]);
        ++*gaps;
    }
    return true;
}

static bool find_missing(nn_dataset *data, double *values)
{
    int64_t count = data->source.may_lack ? shape_elements(data->sample) : 0;
    int64_t filled = 0;
    int64_t dropped = 0;
    for (int64_t row = 0; row < data->count; row++) {
        if (data->dropped[row])
            continue;
        int64_t gaps;
        int64_t target_gaps = 0;
        if ((count && !dataset_sample(data, &data->to, row, values)) ||
            !count_gaps(data, row, values, count, false, &gaps) ||
            (data->target_count &&
             !count_gaps(data, row, targets_of(data, row), data->target_count, true, &target_gaps)))
            return false;
        data->dropped[row] = target_gaps || (gaps && data->missing == NN_MISSING_DROP);
        dropped += data->dropped[row];
        filled += data->dropped[row] ? 0 : gaps;
    }
    if (dropped)
        dataset_warn(data, "samples left out for a missing value: %" PRId64, dropped);
    if (filled)
        dataset_warn(data, "missing values filled in from the training samples: %" PRId64, filled);
    return true;
}

static bool mark_missing(nn_dataset *data)
{
    double *values = allocate(&data->to, (size_t)shape_elements(data->sample), sizeof *values);
    if (!data->dropped)
        data->dropped = allocate(&data->to, (size_t)data->count, sizeof *data->dropped);
    bool good = values && data->dropped && find_missing(data, values);
    free(values);
    return good;
}

// ---- The summary --------------------------------------------------------------------------------

void dataset_summarize(nn_dataset *data)
{
    char *text = data->summary;
    size_t room = sizeof data->summary;
    *text = '\0';
    append_text(text, room, "%" PRId64 " ", data->count);
    if (data->table)
        append_text(text, room, "rows of %" PRId64 " input column%s", data->sample.sizes[0],
                    data->sample.sizes[0] == 1 ? "" : "s");
    else
        append_text(text, room, "%s of %s", data->kind == SAMPLES_PIXELS ? "pictures" : "samples",
                    shape_text(data->sample).text);
    if (data->classes.count)
        append_text(text, room, "; classification of \"%.100s\" into %d classes", data->target_name,
                    data->classes.count);
    else if (data->target_count)
        append_text(text, room, "; regression on \"%.100s\"", data->target_name);
    int64_t training = count_rows(data, USES_LEARNING);
    int64_t test = count_rows(data, USE_TEST);
    if (training)
        append_text(text, room, "; %" PRId64 " for training, %" PRId64 " %s", training,
                    count_rows(data, USE_VALIDATION),
                    data->held_out                          ? "held out for validation"
                    : test || !data->part_counts[TEST_PART] ? "in the validation part"
                                                            : "in the test part");
    if (test)
        append_text(text, room, ", %" PRId64 " in the test part", test);
    append_text(printable(text), room, "\n");
}

// ---- Reading ------------------------------------------------------------------------------------

// The numbers of a list such as "0.5,0.25"; NULL if there is none.
static double *parse_list(const reporter *to, const char *option, const char *list, int32_t *count)
{
    double *numbers = list ? allocate(to, strlen(list) + 1, sizeof *numbers) : NULL;
    for (const char *at = list; numbers && at;) {
        char *end;
        double value = numbers[(*count)++] = strtod_l(at, &end, c_locale());
        if (end == at || (*end && *end != ',') || !isfinite(value))
            report(to, NN_ERROR_ARGUMENT, "--%s: \"%.60s\" is not a list such as 0.5,0.4,0.3",
                   option, list);
        at = *end == ',' ? end + 1 : NULL;
    }
    return numbers;
}

static nn_dataset *begin(nn_context *nn, const char *subject, const nn_dataset_options *options,
                         request *asked)
{
    asked->options = default_options;
    sized_read(&asked->options, sizeof asked->options, options);
    const nn_dataset_options *given = &asked->options;
    asked->wants_targets = !asked->form || given->labelled;
    reporter to = {.nn = nn, .subject = subject};
    if (!(given->validation < 1))
        report(&to, NN_ERROR_ARGUMENT, "the validation share must be less than 1");
    if ((unsigned)given->task > NN_TASK_REGRESSION || (unsigned)given->missing > NN_MISSING_MEAN ||
        given->image_height < 0 || given->image_width < 0 || given->cache_bytes < 0 ||
        !given->image_height != !given->image_width)
        report(&to, NN_ERROR_ARGUMENT, "the task, `missing`, image size or cache is out of range");
    nn_dataset *data = object_create(nn, subject, sizeof *data, free_dataset);
    if (!data)
        return NULL;
    data->id_column = -1;
    data->seed = given->seed;
    data->raw_inputs = given->raw_inputs;
    data->given.means = parse_list(&to, "mean", given->mean, &data->given.mean_count);
    data->given.deviations = parse_list(&to, "std", given->std, &data->given.deviation_count);
    data->cache_bytes =
        asked->form ? 0 : given->cache_bytes; // a prediction needs each picture once
    data->size_given = given->image_height;
    data->missing = given->missing ? given->missing
                    : asked->form  ? asked->form->missing
                                   : NN_MISSING_ERROR;
    return data;
}

static nn_dataset *finish(nn_dataset *data, const request *asked)
{
    nn_context *nn = data->to.nn;
    nn_task task = asked->options.task;
    if (asked->form)
        task = recipe_classes(asked->form)->count ? NN_TASK_CLASSIFICATION : NN_TASK_REGRESSION;
    if (!data->count)
        report(&data->to, NN_ERROR_FORMAT, "holds no samples");
    if (asked->options.id && !data->table)
        report(&data->to, NN_ERROR_ARGUMENT, "is no table, so it has no ID column");
    if (!data->part_counts[TRAINING_PART])
        data->part_counts[TRAINING_PART] = data->count;
    if (!nn_failed(nn) && mark_missing(data) &&
        (!data->target_count || settle_targets(data, task)) &&
        (asked->form ? split_for_prediction(data)
                     : split_for_training(data, asked->options.validation)))
        dataset_summarize(data);
    return object_give_to_context(data);
}

// False, with no failure, for a file that holds none, as ONNX from elsewhere does. A model that is
// tuned has its pictures fitted later, but the network of a run is made for them.
static bool read_stored_recipe(nn_dataset *data, const char *path, recipe *form)
{
    nn_arrays *arrays = has_suffix(path, ".onnx") ? NULL : arrays_read(data->to.nn, path);
    json_t *description =
        nn_arrays_metadata(arrays, DATA_KEY) ? metadata_json(arrays, DATA_KEY) : NULL;
    bool found = description && format_check(arrays, DATA_KEY, "model") &&
                 recipe_from_json(&arrays->to, description, form);
    if (found && nn_arrays_metadata(arrays, CHECKPOINT_KEY))
        data->run_recipe = json_incref(description);
    json_decref(description);
    nn_arrays_destroy(arrays);
    return found;
}

static nn_dataset *read_as_asked(nn_context *nn, const char *path, spool memory,
                                 const nn_dataset_options *options, request asked)
{
    nn_dataset *data = begin(nn, path ? path : "data in memory", options, &asked);
    if (!data)
        return NULL;
    recipe like = {0};
    if (!asked.form && asked.options.like && read_stored_recipe(data, asked.options.like, &like))
        asked.like = &like;
    if (!nn_failed(nn))
        read_samples(data, path, memory, &asked);
    data = finish(data, &asked);
    if (data && data->run_recipe && like.kind == SAMPLES_PIXELS)
        reshape_pictures(data, like.sample, &like.pictures);
    recipe_free(&like);
    return data;
}

nn_dataset *dataset_read(nn_context *nn, const char *path, spool memory,
                         const nn_dataset_options *options, const recipe *form)
{
    return read_as_asked(nn, path, memory, options, (request){.form = form});
}

nn_dataset *dataset_read_texts(nn_context *nn, const char *path, const nn_dataset_options *options)
{
    return read_as_asked(nn, path, (spool){0}, options, (request){.only_texts = true});
}

nn_dataset *nn_dataset_read(nn_context *nn, const char *path, const nn_dataset_options *options)
{
    return dataset_read(nn, path, (spool){0}, options, NULL);
}

nn_dataset *nn_dataset_parse(nn_context *nn, const void *data, size_t bytes,
                             const nn_dataset_options *options)
{
    return dataset_read(nn, NULL, spool_borrow(data, bytes), options, NULL);
}

static bool is_whole(const nn_array *array)
{
    size_t bytes;
    return array && array->data && nn_dtype_size(array->dtype) &&
           shape_bytes(array->shape, nn_dtype_size(array->dtype), &bytes);
}

nn_dataset *nn_dataset_from_arrays(nn_context *nn, const nn_array *x, const nn_array *y,
                                   const nn_dataset_options *options)
{
    request asked = {0};
    nn_dataset *data = begin(nn, "dataset_from_arrays", options, &asked);
    if (!data)
        return NULL;
    asked.wants_targets = y != NULL;
    if (is_whole(x) && (!y || is_whole(y)))
        take_arrays(data, (const nn_array *[PARTS]){x}, (const nn_array *[PARTS]){y}, &asked);
    else
        report(&data->to, NN_ERROR_ARGUMENT, "an array has no data, or an invalid dtype or shape");
    return finish(data, &asked);
}

int64_t nn_dataset_count(const nn_dataset *data)
{
    return data ? data->count : 0;
}

int32_t nn_dataset_output_count(const nn_dataset *data)
{
    return !data ? 0 : data->classes.count > 0 ? data->classes.count : data->target_count;
}

int64_t nn_dataset_training_count(const nn_dataset *data)
{
    return data ? count_rows(data, USES_LEARNING) : 0;
}

int64_t nn_dataset_validation_count(const nn_dataset *data)
{
    return data ? count_rows(data, USE_VALIDATION) : 0;
}

int64_t nn_dataset_test_count(const nn_dataset *data)
{
    return data ? count_rows(data, USE_TEST) : 0;
}

const char *nn_dataset_summary(const nn_dataset *data)
{
    return data ? data->summary : "";
}

const char *nn_dataset_warnings(const nn_dataset *data)
{
    return data ? data->warnings : "";
}
