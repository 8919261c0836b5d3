// Samples from the columns of a CSV file.
#include "data/from_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// The file's column for a name that the user gave; -1 on failure.
static int32_t require_column(const csv *source, const char *name, bool by_position)
{
    int32_t column = csv_find(source, span_of(name), by_position);
    if (column < 0) {
        short_text wanted = {""};
        append_text(wanted.text, sizeof wanted.text, "\"%s\"", name);
        csv_lacks(source, wanted.text);
    }
    return column;
}

static int32_t column_at(const nn_table *table, int32_t position)
{
    int32_t low = 0;
    for (int32_t high = table->width; high - low > 1;) {
        int32_t middle = low + (high - low) / 2;
        *(table->columns[middle].position <= position ? &low : &high) = middle;
    }
    return low;
}

static bool is_empty(const nn_table *table, int32_t column)
{
    for (int64_t row = 0; row < table->rows; row++)
        if (!isnan(table_cell(table, row, column)))
            return false;
    return true;
}

static bool take_targets(nn_dataset *data, int32_t column)
{
    const nn_table *table = data->table;
    const names *words = &table->columns[column].words;
    data->target_count = 1;
    data->target_name = copy_text(&data->to, nn_table_column_name(table, column));
    data->targets = allocate(&data->to, (size_t)table->rows, sizeof *data->targets);
    for (int64_t row = 0; data->targets && row < table->rows; row++)
        data->targets[row] = table_cell(table, row, column);
    for (int32_t i = 0; i < words->count; i++)
        names_add(&data->to, &data->classes, span_of(names_at(words, i)));
    return !nn_failed(data->to.nn);
}

static bool table_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    (void)to;
    for (int64_t i = 0; i < data->sample.sizes[0]; i++)
        values[i] = table_cell(data->table, row, data->inputs[i]);
    return true;
}

static bool load(nn_dataset *data, csv *source, int32_t id)
{
    data->table = csv_load(source);
    if (!data->table)
        return false;
    data->source = (sample_source){table_sample, .may_lack = true};
    data->count = data->table->rows;
    data->id_column = id < 0 ? -1 : column_at(data->table, id);
    return data->count || BAD_FILE(&data->to, "has a header, but no rows");
}

// ---- For training -------------------------------------------------------------------------------

typedef struct named_column {
    const char *name;
    int32_t column;
} named_column;

static int compare_columns(const void *left, const void *right)
{
    const char *a = ((const named_column *)left)->name;
    const char *b = ((const named_column *)right)->name;
    int order = strcasecmp_l(a, b, c_locale());
    return order ? order : strcmp(a, b);
}

// By name, so that moving a column in the spreadsheet does not change the model.
static bool sort_inputs(nn_dataset *data, int32_t count)
{
    named_column *columns = allocate(&data->to, (size_t)count, sizeof *columns);
    if (!columns)
        return false;
    for (int32_t i = 0; i < count; i++)
        columns[i] =
            (named_column){nn_table_column_name(data->table, data->inputs[i]), data->inputs[i]};
    qsort(columns, (size_t)count, sizeof *columns, compare_columns);
    for (int32_t i = 0; i < count; i++)
        data->inputs[i] = columns[i].column;
    free(columns);
    return true;
}

static bool choose_inputs(nn_dataset *data, int32_t target)
{
    const nn_table *table = data->table;
    data->inputs = allocate(&data->to, (size_t)table->width, sizeof *data->inputs);
    if (!data->inputs)
        return false;
    int32_t count = 0;
    for (int32_t i = 0; i < table->width; i++) {
        if (i == target || i == data->id_column)
            continue;
        if (!is_empty(table, i))
            data->inputs[count++] = i;
        else if (!table->columns[i].unnamed)
            dataset_warn(data, "column \"%.60s\" is empty, and left out",
                         nn_table_column_name(table, i));
    }
    for (int32_t i = 0; i < count; i++)
        if (!check_column(table, data->inputs[i], count == 1))
            return false;
    data->sample = NN_SHAPE(count);
    return count ? sort_inputs(data, count)
                 : BAD_FILE(&data->to, "has no column to learn from, beside the target");
}

static bool read_for_training(nn_dataset *data, csv *source, const request *asked, int32_t id)
{
    if (!asked->options.target) {
        char present[600];
        names_list(&source->names, present, sizeof present);
        return BAD_ARGUMENT(&data->to, "say which column to predict (see --target): %s", present);
    }
    int32_t position = require_column(source, asked->options.target, true);
    if (position < 0)
        return false;
    column_role *role = &source->headings[position].role;
    if (*role == ROLE_IGNORED || position == id)
        return BAD_ARGUMENT(&data->to, "the target \"%s\" is also ignored, or the ID",
                            asked->options.target);
    if (asked->options.task == NN_TASK_REGRESSION && *role == ROLE_DETECT)
        *role = ROLE_NUMBERS;
    if (id >= 0)
        source->headings[id].role = ROLE_TEXT;
    if (!load(data, source, id))
        return false;
    int32_t target = column_at(data->table, position);
    return (!nn_table_is_text(data->table, target) || check_column(data->table, target, true)) &&
           choose_inputs(data, target) && take_targets(data, target);
}

// ---- For a trained model ------------------------------------------------------------------------

static bool find_inputs(nn_dataset *data, csv *source, const features *inputs)
{
    char absent[400] = "";
    for (int32_t i = 0; i < inputs->count; i++) {
        const feature *input = &inputs->items[i];
        int32_t position = data->inputs[i] = csv_find(source, span_of(input->name), false);
        if (position >= 0 && source->headings[position].role == ROLE_UNUSED)
            source->headings[position].role = input->categories.count ? ROLE_TEXT : ROLE_NUMBERS;
        else
            append_text(absent, sizeof absent, "%s\"%s\"", *absent ? ", " : "", input->name);
    }
    return !*absent || csv_lacks(source, absent);
}

// Classes that were numbers in training may be written 1 or 1.0 now.
static column_role role_of_target(const recipe *form)
{
    const names *classes = recipe_classes(form);
    number parsed;
    for (int32_t i = 0; i < classes->count; i++)
        if (!parse_number(span_of(names_at(classes, i)), '.', &parsed) ||
            strcmp(exact_text(parsed.value).text, names_at(classes, i)) != 0)
            return ROLE_TEXT;
    return ROLE_NUMBERS;
}

static bool read_for_model(nn_dataset *data, csv *source, const request *asked, int32_t id)
{
    const features *inputs = &asked->form->inputs;
    for (int32_t i = 0; i < source->names.count; i++)
        if (source->headings[i].role != ROLE_IGNORED)
            source->headings[i].role = ROLE_UNUSED;
    data->sample = NN_SHAPE(inputs->count);
    data->inputs = allocate(&data->to, (size_t)inputs->count, sizeof *data->inputs);
    if (!data->inputs || !find_inputs(data, source, inputs))
        return false;
    int32_t target = -1;
    if (asked->wants_targets) {
        const char *name = asked->options.target;
        target = require_column(source, name ? name : asked->form->outputs.items[0].name, true);
        if (target < 0)
            return false;
        if (source->headings[target].role >= ROLE_IGNORED)
            source->headings[target].role = role_of_target(asked->form);
    }
    if (id >= 0 && source->headings[id].role >= ROLE_IGNORED)
        source->headings[id].role = ROLE_TEXT;
    if (!load(data, source, id))
        return false;
    for (int32_t i = 0; i < inputs->count; i++)
        data->inputs[i] = column_at(data->table, data->inputs[i]);
    return target < 0 || take_targets(data, column_at(data->table, target));
}

bool read_table_samples(nn_dataset *data, input file, const request *asked)
{
    const recipe *form = asked->form;
    if (form && form->kind != SAMPLES_TABLE) {
        input_close(&file);
        return BAD_FILE(&data->to, "is no file of arrays or picture, and the model takes %s %s",
                        form->kind == SAMPLES_PIXELS ? "pictures of" : "arrays with samples of",
                        shape_text(form->sample).text);
    }
    data->kind = SAMPLES_TABLE;
    const char *known = form ? form->inputs.items[0].name : asked->options.target;
    csv source;
    bool good = csv_open(&data->to, file, asked->options.table, known, &source);
    int32_t id = good && asked->options.id ? require_column(&source, asked->options.id, true) : -1;
    good = good && !nn_failed(data->to.nn) &&
           (form ? read_for_model : read_for_training)(data, &source, asked, id);
    csv_close(&source);
    return good;
}

// ---- Categories that training never saw ---------------------------------------------------------

static void count_unseen_in(nn_dataset *data, int32_t column, const feature *input)
{
    const names *words = &data->table->columns[column].words;
    int32_t *known = words->count ? names_match(&data->to, words, &input->categories) : NULL;
    int64_t count = 0;
    int64_t first = 0;
    for (int64_t row = 0; known && row < data->count; row++) {
        double word = table_cell(data->table, row, column);
        if (!isnan(word) && !data->dropped[row] && known[(int32_t)word] < 0 && !count++)
            first = row;
    }
    free(known);
    if (count)
        dataset_warn(data,
                     "column \"%.60s\": %" PRId64 " %s a category never seen in training, such as "
                     "\"%.*s\" on line %" PRId64 "; it counts as none of the known ones",
                     input->name, count, count == 1 ? "row has" : "rows have",
                     SHOWN(span_of(nn_table_text(data->table, first, column))),
                     nn_table_line(data->table, first));
}

void count_unseen(nn_dataset *data, const recipe *form)
{
    for (int32_t i = 0; data->table && !data->unseen_counted && i < form->inputs.count; i++)
        count_unseen_in(data, data->inputs[i], &form->inputs.items[i]);
    data->unseen_counted = true;
}
