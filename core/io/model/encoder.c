// Turns a dataset's raw samples into a model's inputs and targets.
#include "model/encoder.h"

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
    const nn_dataset *data = bound->data;
    for (int32_t i = 0; i < bound->form->inputs.count; i++) {
        const feature *input = &bound->form->inputs.items[i];
        source *from = &bound->sources[i];
        from->position = find_input(data, input->name, i);
        if (from->position < 0)
            return BAD_FILE(&data->to, "has no input column \"%s\"", input->name);
        const table_column *column = &data->table->columns[data->inputs[from->position]];
        if (column->text != (input->categories.count > 0))
            return BAD_FILE(&data->to, "column \"%s\" held %s in training, but does not here",
                            input->name, column->text ? "numbers" : "text");
        if (column->text &&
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

static bool bind_targets(encoder *bound)
{
    const nn_dataset *data = bound->data;
    const names *classes = recipe_classes(bound->form);
    bound->target_width = data->target_count;
    if (!data->targets)
        return BAD_ARGUMENT(&data->to, "was read without its targets");
    if (!classes->count != !data->classes.count || data->target_count != bound->form->outputs.count)
        return BAD_FILE(&data->to, "its targets are not of the kind that the model predicts");
    bound->classes = names_match(&data->to, &data->classes, classes);
    for (int64_t row = 0; bound->classes && classes->count && row < data->count; row++)
        if (!data->dropped[row] && bound->classes[(int32_t)data->targets[row]] < 0)
            return BAD_FILE(&data->to, "the model does not know the class \"%.60s\"",
                            names_at(&data->classes, (int32_t)data->targets[row]));
    return bound->classes != NULL;
}

bool encoder_bind(const recipe *form, const nn_dataset *data, bool with_targets, encoder *bound)
{
    *bound = (encoder){form, data, .width = shape_elements(recipe_input_shape(form))};
    bound->sources = allocate(&data->to, (size_t)form->inputs.count, sizeof *bound->sources);
    if (data->table && form->kind != SAMPLES_TABLE)
        return BAD_FILE(&data->to, "is a table, but the model was not trained on one");
    if (!data->table && form->kind == SAMPLES_TABLE)
        return BAD_FILE(&data->to, "has no named columns, but the model was trained on a table");
    return bound->sources && (data->table ? bind_columns(bound) : bind_arrays(bound)) &&
           (!with_targets || bind_targets(bound));
}

bool encode_sample(const encoder *bound, const reporter *to, int64_t row, double *raw,
                   float *inputs)
{
    if (!dataset_sample(bound->data, to, row, raw))
        return false;
    const features *list = &bound->form->inputs;
    int64_t run = shape_elements(bound->form->sample) / list->count;
    for (int32_t i = 0; i < list->count; i++) {
        const feature *input = &list->items[i];
        const source *from = &bound->sources[i];
        const double *values = raw + from->position * run;
        if (from->categories) {
            int32_t hot = isnan(*values) ? input->commonest : from->categories[(int32_t)*values];
            for (int32_t j = 0; j < input->categories.count; j++)
                *inputs++ = (float)(j == hot);
            continue;
        }
        double mean = input->mean;
        double scale = 1 / input->deviation;
        for (int64_t j = 0; j < run; j++)
            *inputs++ = isnan(values[j]) ? 0 : (float)((values[j] - mean) * scale);
    }
    return true;
}

void encode_target(const encoder *bound, int64_t row, float *targets)
{
    for (int32_t i = 0; i < bound->target_width; i++) {
        const feature *output = &bound->form->outputs.items[i];
        double raw = bound->data->targets[row * bound->target_width + i];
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
