// Turns a dataset's raw samples into a model's inputs and targets.
#include "fit/model/encoder.h"
#include "fit/data/free_text.h"
#include "fit/data/token_samples.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// A dataset that was read for this model has its columns in order, whatever their letter case.
static int32_t find_input(const nn_dataset *data, const char *name, int32_t expected)
{
    int32_t count = (int32_t)data->sample.sizes[0];
    if (expected < count &&
        span_resembles(span_of(name), nn_table_column_name(data->table, data->inputs[expected])))
        return expected;
    int32_t column = nn_table_find(data->table, name);
    for (int32_t i = 0; i < count; i++)
        if (data->inputs[i] == column)
            return i;
    return -1;
}

static bool bind_columns(encoder *bound)
{
    static const char *const contents[] = {[COLUMN_NUMBERS] = "numbers",
                                           [COLUMN_TEXT] = "text",
                                           [COLUMN_DATES] = "dates",
                                           [COLUMN_TIMES] = "times"};
    const nn_dataset *data = bound->data;
    if (bound->form->tokens)
        return has_token_samples(data, bound->form->tokens) ||
               BAD_ARGUMENT(&data->to, "was not read by this model, so it lacks its tokens");
    for (int32_t i = 0; i < bound->form->inputs.count; i++) {
        const feature *input = &bound->form->inputs.items[i];
        source *from = &bound->sources[i];
        from->position = find_input(data, input->name, i);
        if (from->position < 0)
            return BAD_FILE(&data->to, "has no input column \"%s\"", input->name);
        const table_column *column = &data->table->columns[data->inputs[from->position]];
        if (column->kind != input->kind)
            return BAD_FILE(&data->to, "column \"%s\" held %s in training, but holds %s here",
                            input->name, contents[input->kind], contents[column->kind]);
        if (column->kind == COLUMN_TEXT && !input->buckets &&
            !(from->categories = names_match(&data->to, &column->words, &input->categories)))
            return false;
    }
    return true;
}

static bool bind_arrays(encoder *bound)
{
    const recipe *form = bound->form;
    const nn_dataset *data = bound->data;
    bool either_flat = form->sample.rank == 1 || data->sample.rank == 1;
    bool fits = shapes_equal(form->sample, data->sample) ||
                (either_flat && shape_elements(form->sample) == shape_elements(data->sample));
    for (int32_t i = 0; i < form->inputs.count; i++)
        bound->sources[i].position = i;
    return fits || FAIL(&data->to, NN_ERROR_SHAPE,
                        "has samples of %s along its first axis, but the model takes %s",
                        shape_text(data->sample).text, shape_text(form->sample).text);
}

static bool has_class(const nn_dataset *data, int32_t number)
{
    for (int64_t row = 0; row < data->count; row++)
        if (!data->dropped[row] && *targets_of(data, row) == number)
            return true;
    return false;
}

static bool bind_targets(encoder *bound)
{
    const nn_dataset *data = bound->data;
    const names *classes = recipe_classes(bound->form);
    bound->target_width = data->target_count;
    if (!data->target_count)
        return BAD_ARGUMENT(&data->to, "was read without its targets");
    if (!classes->count != !data->classes.count || data->target_count != bound->form->outputs.count)
        return BAD_FILE(&data->to, "its targets are not of the kind that the model predicts");
    bound->classes = names_match(&data->to, &data->classes, classes);
    for (int32_t i = 0; bound->classes && i < data->classes.count; i++)
        if (bound->classes[i] < 0 && has_class(data, i))
            return BAD_FILE(&data->to, "the model does not know the class \"%.60s\"",
                            names_at(&data->classes, i));
    return bound->classes != NULL;
}

bool encoder_bind(const recipe *form, const nn_dataset *data, bool with_targets, encoder *bound)
{
    *bound = (encoder){form, data, .width = shape_elements(recipe_input_shape(form)),
                       .slots = recipe_bag(form).slots};
    bound->sources = allocate(&data->to, (size_t)form->inputs.count, sizeof *bound->sources);
    if (data->table && form->kind != SAMPLES_TABLE)
        return BAD_FILE(&data->to, "is a table, but the model was not trained on one");
    if (!data->table && form->kind == SAMPLES_TABLE)
        return BAD_FILE(&data->to, "has no named columns, but the model was trained on a table");
    return bound->sources && (data->table ? bind_columns(bound) : bind_arrays(bound)) &&
           (!with_targets || bind_targets(bound));
}

static float *encode_word(const feature *input, const source *from, double word, float *inputs)
{
    int32_t hot = isnan(word) ? input->commonest : from->categories[(int32_t)word];
    for (int32_t i = 0; i < input->categories.count; i++)
        *inputs++ = (float)(i == hot);
    return inputs;
}

static float *encode_numbers(const feature *input, const double *values, int64_t count,
                             float *inputs)
{
    double typical = input->typical;
    double mean = input->mean;
    double scale = input->deviation > 0 ? 1 / input->deviation : 0;
    for (int64_t i = 0; i < count; i++)
        *inputs++ = (float)(((isnan(values[i]) ? typical : values[i]) - mean) * scale);
    return inputs;
}

static float *encode_moment(const feature *input, double seconds, float *inputs)
{
    double held = isnan(seconds) ? seconds : fmin(fmax(seconds, input->earliest), input->latest);
    inputs = encode_numbers(input, &held, 1, inputs);
    for (int32_t i = 0; i < input->cycle_count; i++) {
        double angle = 2 * M_PI * remainder(seconds / input->periods[i], 1);
        *inputs++ = isnan(angle) ? 0 : (float)sin(angle);
        *inputs++ = isnan(angle) ? 0 : (float)cos(angle);
    }
    return inputs;
}

static const char *text_at(const encoder *bound, const source *from, double word)
{
    const nn_dataset *data = bound->data;
    const names *texts = &data->table->columns[data->inputs[from->position]].words;
    return isnan(word) ? "" : names_at(texts, (int32_t)word);
}

// They travel as floats.
static bool check_integers(const reporter *to, int64_t row, const double *values, int64_t count)
{
    enum { LARGEST = 1 << FLT_MANT_DIG };
    for (int64_t i = 0; i < count; i++)
        if (values[i] != floor(values[i]) || fabs(values[i]) > LARGEST)
            return BAD_FILE(to,
                            "the sample at index %" PRId64
                            " holds %s, but the network takes whole numbers up to %d",
                            row, exact_text(values[i]).text, LARGEST);
    return true;
}

bool encode_sample(const encoder *bound, const reporter *to, int64_t row, double *raw,
                   float *inputs)
{
    const recipe *form = bound->form;
    int64_t count = shape_elements(form->sample);
    if (form->tokens) {
        encode_token_sample(bound->data, row, inputs);
        return true;
    }
    if (bound->data->dropped[row]) {
        memset(inputs, 0, (size_t)bound->width * sizeof *inputs);
        return true;
    }
    if (!dataset_sample(bound->data, to, row, raw) ||
        (form->integers && !check_integers(to, row, raw, count)))
        return false;
    int64_t run = count / form->inputs.count;
    float *slots = inputs + bound->width - 2 * bound->slots;
    int32_t buckets = 0;
    for (int32_t i = 0; i < form->inputs.count; i++) {
        const feature *input = &form->inputs.items[i];
        const source *from = &bound->sources[i];
        const double *values = raw + from->position * run;
        if (input->buckets && !encode_free_text(to, input, text_at(bound, from, *values), buckets,
                                                slots, slots + bound->slots))
            return false;
        slots += input->slots;
        buckets += input->buckets;
        if (from->categories)
            inputs = encode_word(input, from, *values, inputs);
        else if (input->kind == COLUMN_NUMBERS)
            inputs = encode_numbers(input, values, run, inputs);
        else if (!input->buckets)
            inputs = encode_moment(input, *values, inputs);
    }
    return true;
}

void encode_target(const encoder *bound, const reporter *to, int64_t row, double *scratch,
                   float *targets)
{
    const double *values = bound->target_width ? view_targets(bound->data, to, row, scratch) : NULL;
    for (int32_t i = 0; i < bound->target_width; i++) {
        const feature *output = &bound->form->outputs.items[i];
        double raw = values[i];
        targets[i] = output->categories.count ? (float)bound->classes[(int32_t)raw]
                                              : (float)((raw - output->mean) / output->deviation);
    }
}

void encoder_free(encoder *bound)
{
    for (int32_t i = 0; bound->sources && i < bound->form->inputs.count; i++)
        free(bound->sources[i].categories);
    free(bound->sources);
    free(bound->classes);
}
