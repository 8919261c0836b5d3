// Learns a recipe's statistics and categories from the training samples.
#include "data/dataset.h"

#include <math.h>
#include <stdlib.h>

// Enough pictures to know their mean and deviation to a few thousandths.
enum { MEASURED_PICTURES = 1024 };

// Sums are of differences from the first value, so that a large offset costs no precision.
typedef struct tally {
    double origin;
    double count;
    double sum;
    double squares;
    const names *words; // if it counts words instead
    int64_t *uses;
} tally;

static void add_values(tally *total, const double *values, int64_t count)
{
    double sum = 0;
    double squares = 0;
    int64_t present = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(values[i]))
            continue;
        if (total->words)
            total->uses[(int32_t)values[i]]++;
        if (!present++ && total->count == 0)
            total->origin = values[i];
        double difference = values[i] - total->origin;
        sum += difference;
        squares += difference * difference;
    }
    total->count += (double)present;
    total->sum += sum;
    total->squares += squares;
}

// Classes that only validation has are kept, so that it can be scored.
static bool list_categories(const reporter *to, const tally *total, bool are_classes, feature *made)
{
    names used = {0};
    names *list = are_classes ? &made->categories : &used;
    int32_t commonest = 0;
    bool good = true;
    for (int32_t i = 0; good && i < total->words->count; i++) {
        if (total->uses[i] > total->uses[commonest])
            commonest = i;
        if (total->uses[i] || are_classes)
            good = names_add(to, list, span_of(names_at(total->words, i))) >= 0;
    }
    good = good && (are_classes || names_sort(to, &used, &made->categories, NULL));
    made->commonest = names_find(&made->categories, span_of(names_at(total->words, commonest)));
    names_free(&used);
    return good;
}

static bool conclude(const reporter *to, const tally *total, bool is_output, feature *made)
{
    const char *name = made->name ? made->name : "x";
    if (total->count == 0)
        return BAD_FILE(to, "\"%s\" has no value in any training sample (see --ignore)", name);
    if (total->words)
        return list_categories(to, total, is_output, made);
    double shift = total->sum / total->count;
    double variance = total->squares / total->count - shift * shift;
    made->mean = total->origin + shift;
    made->deviation = variance > 0 ? sqrt(variance) : 1;
    return isfinite(variance) || BAD_FILE(to, "\"%s\" holds numbers too large to square", name);
}

static bool prepare(const reporter *to, const char *name, const names *words, feature *made,
                    tally *total)
{
    made->name = name ? copy_text(to, name) : NULL;
    if (words && words->count) {
        total->words = words;
        total->uses = allocate(to, (size_t)words->count, sizeof *total->uses);
    }
    return !nn_failed(to->nn);
}

// The tallies are those of the inputs, then those of the outputs.
static bool prepare_all(const nn_dataset *data, recipe *learned, tally *totals)
{
    const nn_table *table = data->table;
    bool good = true;
    for (int32_t i = 0; good && table && i < learned->inputs.count; i++)
        good =
            prepare(&data->to, nn_table_column_name(table, data->inputs[i]),
                    &table->columns[data->inputs[i]].words, &learned->inputs.items[i], totals + i);
    for (int32_t i = 0; good && i < learned->outputs.count; i++) {
        short_text numbered = {""};
        append_text(numbered.text, sizeof numbered.text, "%.100s%d", data->target_name, i);
        good =
            prepare(&data->to, learned->outputs.count > 1 ? numbered.text : data->target_name,
                    &data->classes, &learned->outputs.items[i], totals + learned->inputs.count + i);
    }
    return good;
}

static bool measure(const nn_dataset *data, const recipe *learned, tally *totals, double *values)
{
    int32_t inputs = learned->inputs.count;
    int64_t run = shape_elements(data->sample) / inputs;
    int64_t step = data->paths.count ? data->training_count / MEASURED_PICTURES + 1 : 1;
    for (int64_t i = 0; i < data->training_count; i++) {
        int64_t row = data->rows[i];
        for (int32_t j = 0; j < data->target_count; j++)
            add_values(&totals[inputs + j], data->targets + row * data->target_count + j, 1);
        if (i % step)
            continue;
        if (!dataset_sample(data, &data->to, row, values))
            return false;
        for (int32_t j = 0; j < inputs; j++)
            add_values(&totals[j], values + j * run, run);
    }
    return true;
}

static bool make_features(const reporter *to, features *list, int32_t count)
{
    list->items = allocate(to, (size_t)count, sizeof *list->items);
    list->count = list->items ? count : 0;
    return list->items != NULL;
}

bool recipe_learn(nn_dataset *data, recipe *learned)
{
    const reporter *to = &data->to;
    *learned = (recipe){.kind = data->kind, .sample = data->sample, .missing = data->missing};
    learned->pictures = data->pictures;
    if (nn_failed(to->nn))
        return false;
    if (!data->targets || !data->training_count)
        return BAD_ARGUMENT(to, "has no targets, or was not read for training");
    if (data->classes.count == 1)
        return BAD_FILE(to, "\"%s\" has only one class, \"%.60s\"", data->target_name,
                        names_at(&data->classes, 0));
    int32_t inputs = (int32_t)data->sample.sizes[0];
    size_t count = (size_t)inputs + (size_t)data->target_count;
    tally *totals = allocate(to, count, sizeof *totals);
    double *values = allocate(to, (size_t)shape_elements(data->sample), sizeof *values);
    bool good = totals && values && make_features(to, &learned->inputs, inputs) &&
                make_features(to, &learned->outputs, data->target_count) &&
                prepare_all(data, learned, totals) && measure(data, learned, totals, values);
    for (int32_t i = 0; good && i < inputs; i++)
        good = conclude(to, &totals[i], false, &learned->inputs.items[i]);
    for (int32_t i = 0; good && i < data->target_count; i++)
        good = conclude(to, &totals[inputs + i], true, &learned->outputs.items[i]);
    for (int32_t i = 0; good && data->raw_inputs && i < inputs; i++) {
        learned->inputs.items[i].mean = 0;
        learned->inputs.items[i].deviation = data->kind == SAMPLES_PIXELS ? UINT8_MAX : 1;
    }
    for (size_t i = 0; totals && i < count; i++)
        free(totals[i].uses);
    free(totals);
    free(values);
    return good;
}

nn_shape recipe_input_shape(const recipe *form)
{
    int64_t width = shape_elements(form->sample);
    for (int32_t i = 0; i < form->inputs.count; i++)
        if (form->inputs.items[i].categories.count)
            width += form->inputs.items[i].categories.count - 1;
    return form->flatten || form->kind == SAMPLES_TABLE ? NN_SHAPE(width) : form->sample;
}

nn_shape recipe_batch_shape(const recipe *form, int64_t count)
{
    nn_shape sample = recipe_input_shape(form);
    nn_shape batch = {.rank = sample.rank + 1, .sizes = {count}};
    for (int32_t axis = 0; axis < sample.rank; axis++)
        batch.sizes[axis + 1] = sample.sizes[axis];
    return batch;
}

int32_t recipe_output_count(const recipe *form)
{
    return recipe_classes(form)->count ? recipe_classes(form)->count : form->outputs.count;
}

static void free_features(features *list)
{
    for (int32_t i = 0; i < list->count; i++) {
        free(list->items[i].name);
        names_free(&list->items[i].categories);
    }
    free(list->items);
}

void recipe_free(recipe *form)
{
    free_features(&form->inputs);
    free_features(&form->outputs);
}
