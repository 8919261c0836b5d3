// Learns a recipe's statistics and categories from the training samples.
#include "fit/data/free_text.h"
#include "fit/data/from_table.h"
#include "fit/data/token_samples.h"

#include <complex.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Enough pictures to know their mean and deviation to a few thousandths.
enum { MEASURED_PICTURES = 1024 };

// A day, a week and a mean Gregorian year.
static const double PERIODS[CYCLES] = {86400, 7 * 86400, 365.2425 * 86400};

// A network's guess at a trend is wild far from what it saw, even if there is none. So one that the
// first target follows goes on for this share of training's time, on either side, and is then held.
// Any other is held from the ends of that time.
static const double TREND_REACH = 0.5;

// Rounding makes only a handful of numbers out of one.
enum { FEW_VALUES = 8 };

// Sums are of differences from the first value, so that a large offset costs no precision.
typedef struct tally {
    double origin;
    double count;
    double sum;
    double squares;
    double least;
    double most;
    double distinct[FEW_VALUES];
    int distinct_count; // counts no further than FEW_VALUES
    bool is_moment;
    double complex phases[CYCLES]; // the sums of a moment's places on each cycle
    double with_target;            // its products with the first target
    double target_sum;
    double target_squares;
    const names *words; // if it counts words instead
    int64_t *uses;
} tally;

static void note_distinct(tally *total, double value)
{
    for (int i = 0; i < total->distinct_count; i++)
        if (total->distinct[i] == value)
            return;
    total->distinct[total->distinct_count++] = value;
}

static void add_value(tally *total, double value)
{
    if (total->words)
        total->uses[(int32_t)value]++;
    if (total->count++ == 0)
        total->origin = total->least = total->most = value;
    double difference = value - total->origin;
    total->sum += difference;
    total->squares += difference * difference;
    total->least = value < total->least ? value : total->least;
    total->most = value > total->most ? value : total->most;
    if (total->distinct_count < FEW_VALUES)
        note_distinct(total, value);
    for (int i = 0; total->is_moment && i < CYCLES; i++)
        total->phases[i] += cexp(2 * M_PI * I * difference / PERIODS[i]);
}

static void add_values(tally *total, const double *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            add_value(total, values[i]);
}

// What is left of 0.1 + 0.2 - 0.3: tiny, and only a few bits long, as a measurement never is.
static bool is_residue(double value)
{
    return fabs(value) < 1e-12 && ldexp(value, 64) == round(ldexp(value, 64));
}

// Whether the values differ by no more than rounding, as 0.3 and 0.30000000000000004 do. Singles
// round more coarsely, but so finely also run the seconds since 1970 or a street's latitudes.
static bool is_constant(const tally *total)
{
    double range = total->most - total->least;
    double size = fmax(fabs(total->least), fabs(total->most));
    bool few = total->distinct_count < FEW_VALUES && range < 1;
    return (range < 1 && range <= 64 * DBL_EPSILON * size) ||
           (few && range <= 2 * FLT_EPSILON * size) ||
           (is_residue(total->least) && is_residue(total->most));
}

// Whether the correlation with the target is three times what luck gives.
static bool has_trend(const tally *total)
{
    double count = total->count;
    double together = total->with_target - total->sum * total->target_sum / count;
    double own = total->squares - total->sum * total->sum / count;
    double targets = total->target_squares - total->target_sum * total->target_sum / count;
    return together * together * count > 9 * own * targets;
}

static void add_target(tally *total, double value, double target)
{
    total->with_target += (value - total->origin) * target;
    total->target_sum += target;
    total->target_squares += target * target;
}

// A cycle tells something if training saw it come round, and at more than one point of it.
static void choose_cycles(const tally *total, feature *made)
{
    double length = total->most - total->least;
    double reach = has_trend(total) ? TREND_REACH * length : 0;
    made->earliest = total->least - reach;
    made->latest = total->most + reach;
    for (int i = 0; i < CYCLES; i++) {
        bool comes_round = made->kind == COLUMN_TIMES ? i == 0 : length >= 0.9 * PERIODS[i];
        if (comes_round && cabs(total->phases[i]) < 0.999 * total->count)
            made->periods[made->cycle_count++] = PERIODS[i];
    }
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
    if (made->buckets)
        return true;
    if (total->count == 0)
        return BAD_FILE(to, "\"%s\" has no value in any training sample (see --ignore)", name);
    if (total->words)
        return list_categories(to, total, is_output, made);
    double shift = total->sum / total->count;
    double variance = total->squares / total->count - shift * shift;
    made->mean = made->typical = total->origin + shift;
    made->deviation = variance > 0 && !is_constant(total) ? sqrt(variance) : is_output;
    if (total->is_moment)
        choose_cycles(total, made);
    return isfinite(variance) || BAD_FILE(to, "\"%s\" holds numbers too large to square", name);
}

static bool prepare(const reporter *to, const char *name, const names *words, feature *made,
                    tally *total)
{
    made->name = name ? copy_text(to, name) : NULL;
    if (words && words->count) {
        made->kind = COLUMN_TEXT;
        total->words = words;
        total->uses = allocate(to, (size_t)words->count, sizeof *total->uses);
    }
    return !nn_failed(to->nn);
}

static void take_kind(const table_column *column, feature *made, tally *total)
{
    made->kind = column->kind;
    memcpy(made->reading, column->reading, sizeof made->reading);
    total->is_moment = column->kind == COLUMN_DATES || column->kind == COLUMN_TIMES;
}

// The tallies are those of the inputs, then those of the outputs.
static bool prepare_all(const nn_dataset *data, recipe *learned, bool takes_text, tally *totals)
{
    const nn_table *table = data->table;
    int32_t text_columns = 0;
    for (int32_t i = 0; table && i < learned->inputs.count; i++)
        text_columns += table->columns[data->inputs[i]].is_free_text;
    bool good = true;
    for (int32_t i = 0; good && table && i < learned->inputs.count; i++) {
        const table_column *column = &table->columns[data->inputs[i]];
        feature *input = &learned->inputs.items[i];
        take_kind(column, input, totals + i);
        good = prepare(&data->to, nn_table_column_name(table, data->inputs[i]), &column->words,
                       input, totals + i);
        if (good && column->is_free_text)
            good = takes_text ? learn_free_text(data, data->inputs[i], text_columns, input)
                              : check_words(table, data->inputs[i]);
    }
    for (int32_t i = 0; good && i < learned->outputs.count; i++) {
        if (data->target_column)
            take_kind(data->target_column, &learned->outputs.items[i],
                      totals + learned->inputs.count + i);
        short_text numbered = format_short("%.100s%d", data->target_name, i);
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
    bool samples_some = data->paths.count > 0;
    row_walk walk = samples_some ? walk_shuffled(data, USES_LEARNING, data->seed)
                                 : walk_in_order(data, USES_LEARNING);
    for (int64_t seen = 0, row; (row = next_row(&walk)) >= 0; seen++) {
        const double *targets = targets_of(data, row);
        for (int32_t j = 0; j < data->target_count; j++)
            add_values(&totals[inputs + j], targets + j, 1);
        if (samples_some && seen >= MEASURED_PICTURES)
            continue;
        if (!dataset_sample(data, &data->to, row, values))
            return false;
        for (int32_t j = 0; j < inputs; j++) {
            add_values(&totals[j], values + j * run, run);
            if (totals[j].is_moment && !isnan(values[j]))
                add_target(&totals[j], values[j], *targets - totals[inputs].origin);
        }
    }
    return true;
}

static bool make_features(const reporter *to, features *list, int32_t count)
{
    list->items = allocate(to, (size_t)count, sizeof *list->items);
    list->count = list->items ? count : 0;
    return list->items != NULL;
}

// A run that is resumed may have had other training samples, and so other categories.
static bool take_runs_recipe(nn_dataset *data, recipe *learned)
{
    data->statistics_checksum = checksum_of_recipe(learned);
    recipe saved = {0};
    bool fits = data->run_recipe && recipe_from_json(&data->to, data->run_recipe, &saved) &&
                saved.kind == learned->kind && shapes_equal(saved.sample, learned->sample);
    if (fits) {
        features own = learned->inputs;
        learned->inputs = saved.inputs;
        saved.inputs = own;
    }
    recipe_free(&saved);
    return !nn_failed(data->to.nn);
}

static bool learn(nn_dataset *data, bool takes_text, recipe *learned)
{
    const reporter *to = &data->to;
    *learned = (recipe){.kind = data->kind,
                        .sample = data->sample,
                        .pictures = data->pictures,
                        .missing = data->missing};
    if (nn_failed(to->nn))
        return false;
    if (!data->target_count || !count_rows(data, USES_LEARNING))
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
                prepare_all(data, learned, takes_text, totals) &&
                measure(data, learned, totals, values);
    for (int32_t i = 0; good && i < inputs; i++)
        good = conclude(to, &totals[i], false, &learned->inputs.items[i]);
    for (int32_t i = 0; good && i < data->target_count; i++)
        good = conclude(to, &totals[inputs + i], true, &learned->outputs.items[i]);
    for (size_t i = 0; totals && i < count; i++)
        free(totals[i].uses);
    free(totals);
    free(values);
    return good && recipe_scale_as_given(data, learned) && take_runs_recipe(data, learned);
}

bool recipe_learn(nn_dataset *data, recipe *learned)
{
    return learn(data, true, learned);
}

bool recipe_learn_plain(nn_dataset *data, recipe *learned)
{
    return learn(data, false, learned);
}

// What the given numbers are multiplied by.
static double unit_of(const given_scaling *given, const recipe *form)
{
    double largest = 0;
    for (int32_t i = 0; i < given->mean_count; i++)
        largest = fmax(largest, given->means[i]);
    for (int32_t i = 0; i < given->deviation_count; i++)
        largest = fmax(largest, given->deviations[i]);
    return form->kind == SAMPLES_PIXELS && largest <= 1 ? UINT8_MAX : 1;
}

bool recipe_scale_as_given(const nn_dataset *data, recipe *form)
{
    const given_scaling *given = &data->given;
    int32_t count = form->inputs.count;
    if ((given->mean_count > 1 && given->mean_count != count) ||
        (given->deviation_count > 1 && given->deviation_count != count))
        return BAD_ARGUMENT(&data->to, "--mean and --std need one number, or one for each of %d %s",
                            count, form->kind == SAMPLES_PIXELS ? "channels" : "inputs");
    if (form->kind == SAMPLES_TABLE && (given->mean_count > 1 || given->deviation_count > 1))
        return BAD_ARGUMENT(&data->to, "for a table, --mean and --std take one number each");
    double unit = unit_of(given, form);
    for (int32_t i = 0; i < count; i++) {
        feature *input = &form->inputs.items[i];
        if (input->kind != COLUMN_NUMBERS)
            continue;
        if (data->raw_inputs) {
            input->mean = 0;
            input->deviation = form->kind == SAMPLES_PIXELS ? UINT8_MAX : 1;
        }
        if (given->mean_count)
            input->mean = unit * given->means[i % given->mean_count];
        if (given->deviation_count)
            input->deviation = unit * given->deviations[i % given->deviation_count];
        if (given->deviation_count && input->deviation <= 0)
            return BAD_ARGUMENT(&data->to, "--std must be above 0");
    }
    return true;
}

bag_size recipe_bag(const recipe *form)
{
    bag_size total = {0};
    for (int32_t i = 0; i < form->inputs.count; i++) {
        total.slots += form->inputs.items[i].slots;
        total.buckets += form->inputs.items[i].buckets;
    }
    return total;
}

nn_shape recipe_input_shape(const recipe *form)
{
    if (form->tokens)
        return NN_SHAPE(TOKEN_ROWS, form->tokens);
    int64_t width = shape_elements(form->sample);
    for (int32_t i = 0; i < form->inputs.count; i++) {
        const feature *input = &form->inputs.items[i];
        width += input->categories.count ? input->categories.count - 1 : 2 * input->cycle_count;
        width += input->buckets ? 2 * input->slots - 1 : 0;
    }
    return form->flatten || form->kind == SAMPLES_TABLE ? NN_SHAPE(width) : form->sample;
}

nn_shape recipe_batch_shape(const recipe *form, int64_t count)
{
    return with_first_axis(recipe_input_shape(form), count);
}

int32_t recipe_output_count(const recipe *form)
{
    return recipe_classes(form)->count ? recipe_classes(form)->count : form->outputs.count;
}

static void free_features(features *list)
{
    for (int32_t i = 0; i < list->count; i++) {
        free(list->items[i].name);
        free(list->items[i].rarity);
        names_free(&list->items[i].categories);
    }
    free(list->items);
}

void recipe_free(recipe *form)
{
    free_features(&form->inputs);
    free_features(&form->outputs);
}
