// Samples from the columns of a table.
#include "fit/data/from_table.h"
#include "fit/data/token_samples.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// A column with more different texts than this is refused or left out, so no more need be kept.
enum { MOST_JUDGED_WORDS = 4096 };

// The file's column for a name that the user gave; -1 on failure.
static int32_t require_column(const csv *source, const char *name, bool by_position)
{
    int32_t column = csv_find(source, span_of(name), by_position);
    if (column < 0)
        csv_lacks(source, format_short("\"%s\"", name).text);
    return column;
}

static bool is_empty(const nn_table *table, int32_t column)
{
    for (int64_t row = 0; row < table->rows; row++)
        if (!isnan(table_cell(table, row, column)))
            return false;
    return true;
}

// The source's state is, for each column of the table, its place in a sample or -1.
static bool table_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    enum { CELLS_AT_ONCE = 1024 };
    const int32_t *places = data->source.state;
    double cells[CELLS_AT_ONCE];
    for (int32_t first = 0; first < data->table->width; first += CELLS_AT_ONCE) {
        int32_t left = data->table->width - first;
        int32_t count = left < CELLS_AT_ONCE ? left : CELLS_AT_ONCE;
        if (!table_cells(data->table, to, row, first, count, cells))
            return false;
        for (int32_t i = 0; i < count; i++)
            if (places[first + i] >= 0)
                values[places[first + i]] = cells[i];
    }
    return true;
}

static bool open_source(nn_dataset *data)
{
    int32_t *places = allocate(&data->to, (size_t)data->table->width, sizeof *places);
    if (!places)
        return false;
    for (int32_t i = 0; i < data->table->width; i++)
        places[i] = -1;
    for (int32_t i = 0; i < data->sample.sizes[0]; i++)
        places[data->inputs[i]] = i;
    free(data->source.state);
    data->source = (sample_source){table_sample, free, places, .may_lack = true};
    return true;
}

static bool load(nn_dataset *data, csv *source)
{
    data->table = csv_load(source);
    if (!data->table)
        return false;
    for (char *rest = source->notes, *line; (line = strsep(&rest, "\n")) && *line;)
        dataset_warn(data, "%s", line);
    data->count = data->table->rows;
    data->id_column = source->ids.column;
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

// If nothing else would be left, a column that merely counts up is the thing to learn from.
static int32_t leave_out_indices(nn_dataset *data, int32_t count)
{
    const nn_table *table = data->table;
    bool by_name = true;
    for (int32_t i = 0; by_name && i < count; i++)
        by_name = is_index(table, data->inputs[i], false);
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t column = data->inputs[i];
        if (!is_index(table, column, by_name))
            data->inputs[kept++] = column;
        else
            dataset_warn(data, "column \"%.60s\" is an index or ID, and left out (see --%s)",
                         nn_table_column_name(table, column),
                         table->columns[column].kind == COLUMN_TEXT ? "categorical" : "numeric");
    }
    return kept;
}

// A model that will train on the data has decided already whether a column is free text.
static bool judge_text(nn_dataset *data, int32_t column, const recipe *like)
{
    nn_table *table = data->table;
    table_column *judged = &table->columns[column];
    const char *name = nn_table_column_name(table, column);
    const feature *known = NULL;
    for (int32_t i = 0; like && like->kind == SAMPLES_TABLE && i < like->inputs.count; i++)
        if (span_resembles(span_of(name), like->inputs.items[i].name))
            known = &like->inputs.items[i];
    judged->is_free_text = known ? known->buckets && !judged->full_at : is_free_text(table, column);
    if (!judged->is_free_text)
        return mark_gaps(data, column, NULL) && check_words(table, column);
    dataset_warn(data, "column \"%.60s\" is read as free text (see --categorical and --ignore)",
                 name);
    return true;
}

static bool choose_inputs(nn_dataset *data, const csv *source, int32_t target, const request *asked)
{
    const nn_table *table = data->table;
    data->inputs = allocate(&data->to, (size_t)table->width, sizeof *data->inputs);
    if (!data->inputs)
        return false;
    int32_t count = 0;
    for (int32_t i = 0; i < source->names.count; i++) {
        int32_t column = source->headings[i].column;
        if (column < 0 || i == target)
            continue;
        if (!is_empty(table, column))
            data->inputs[count++] = column;
        else if (!table->columns[column].unnamed)
            dataset_warn(data, "column \"%.60s\" is empty, and left out",
                         nn_table_column_name(table, column));
    }
    count = leave_out_indices(data, count);
    if (asked->only_texts)
        count = keep_text_columns(data, count);
    for (int32_t i = 0; !asked->only_texts && i < count; i++) {
        int32_t column = data->inputs[i];
        if (table->columns[column].kind == COLUMN_TEXT && !table->columns[column].declared &&
            !judge_text(data, column, asked->like))
            return false;
    }
    data->sample = NN_SHAPE(count);
    return count ? sort_inputs(data, count)
                 : BAD_FILE(&data->to, "has no column to learn from, beside the target");
}

// The target is loaded as numbers if it may be those, and as written if it may be labels.
static void prepare_target(csv *source, int32_t position, nn_task task)
{
    column_role *role = &source->headings[position].role;
    bool classes = task == NN_TASK_CLASSIFICATION || *role == ROLE_TEXT;
    if (classes || task != NN_TASK_REGRESSION)
        source->labels =
            (column_copy){position, .most_words = classes ? MAX_CLASSES : MOST_JUDGED_WORDS};
    if (classes)
        *role = ROLE_UNUSED;
    else if (*role == ROLE_DETECT && task == NN_TASK_REGRESSION)
        *role = ROLE_MEASURE;
}

// `column` is the target's as numbers, or -1.
static bool choose_targets(nn_dataset *data, int32_t column, bool keeps_all)
{
    const nn_table *table = data->table;
    if (column >= 0 && table->columns[column].kind != COLUMN_TEXT) {
        if (!take_numbers(data, column))
            return false;
        if (table->labels < 0 || !are_labels(data))
            return true;
    }
    bool detected_text = column >= 0 && table->columns[column].kind == COLUMN_TEXT;
    return (keeps_all || mark_gaps(data, table->labels, NULL)) &&
           (keeps_all || (detected_text ? check_words : check_spellings)(table, table->labels)) &&
           take_labels(data, NULL, keeps_all);
}

// Format 1 does not say how a column was read: it knew only plain numbers and text.
static void read_as_first_format(csv *source, const features *inputs)
{
    for (const feature *input = inputs->items; input < inputs->items + inputs->count; input++) {
        int32_t position =
            input->name && !*input->reading ? csv_find(source, span_of(input->name), false) : -1;
        if (position >= 0 && source->headings[position].role == ROLE_DETECT)
            source->headings[position].role = (column_role)input->kind;
    }
}

static bool read_for_training(nn_dataset *data, csv *source, const request *asked)
{
    if (!asked->options.target) {
        char present[600];
        names_list(&source->names, present, sizeof present);
        return BAD_ARGUMENT(&data->to, "say which column to predict (see --target): %s", present);
    }
    int32_t position = require_column(source, asked->options.target, true);
    if (position < 0)
        return false;
    heading *target = &source->headings[position];
    if (target->role == ROLE_IGNORED || position == source->ids.position)
        return BAD_ARGUMENT(&data->to, "the target \"%s\" is also ignored, or the ID",
                            asked->options.target);
    bool keeps_all = target->role == ROLE_TEXT;
    if (asked->like)
        read_as_first_format(source, &asked->like->inputs);
    for (int32_t i = 0; i < source->names.count; i++)
        if (source->headings[i].role == ROLE_DETECT && (!asked->only_texts || i == position))
            source->headings[i].most_words = MOST_JUDGED_WORDS;
    if (source->ids.position >= 0)
        source->headings[source->ids.position].role = ROLE_UNUSED;
    prepare_target(source, position, asked->options.task);
    return load(data, source) && choose_targets(data, target->column, keeps_all) &&
           choose_inputs(data, source, position, asked);
}

static int compare_numbers(const void *left, const void *right)
{
    return *(const int32_t *)left - *(const int32_t *)right;
}

bool order_columns(nn_dataset *data, const features *model_inputs)
{
    int32_t *inputs = data->inputs;
    int64_t count = data->sample.sizes[0];
    if (!model_inputs)
        qsort(inputs, (size_t)count, sizeof *inputs, compare_numbers);
    for (int32_t i = 0; model_inputs && i < model_inputs->count; i++) {
        span name = span_of(model_inputs->items[i].name);
        int32_t j = i;
        while (j < count && !span_resembles(name, nn_table_column_name(data->table, inputs[j])))
            j++;
        if (j < count) {
            int32_t column = inputs[j];
            inputs[j] = inputs[i];
            inputs[i] = column;
        }
    }
    return open_source(data);
}

// ---- For a trained model ------------------------------------------------------------------------

// Beside the ID, and the target if that is wanted; -1 if there are several.
static int32_t only_column(const csv *source, const request *asked)
{
    const char *name =
        asked->options.target ? asked->options.target : asked->form->outputs.items[0].name;
    int32_t target = csv_find(source, span_of(name), true);
    int32_t found = -1;
    int32_t count = 0;
    for (int32_t i = 0; i < source->names.count; i++) {
        if (source->headings[i].role == ROLE_UNUSED && i != target && i != source->ids.position) {
            found = i;
            count++;
        }
    }
    return count == 1 ? found : -1;
}

static bool find_inputs(nn_dataset *data, csv *source, const request *asked)
{
    const features *inputs = &asked->form->inputs;
    char absent[400] = "";
    for (int32_t i = 0; i < inputs->count; i++) {
        const feature *input = &inputs->items[i];
        int32_t position = data->inputs[i] = csv_find(source, span_of(input->name), false);
        if (position < 0 && asked->form->guesses_column)
            position = data->inputs[i] = only_column(source, asked);
        if (position < 0 || source->headings[position].role != ROLE_UNUSED) {
            append_text(absent, sizeof absent, "%s\"%s\"", *absent ? ", " : "", input->name);
            continue;
        }
        heading *found = &source->headings[position];
        found->role = (column_role)input->kind;
        found->reading = input->reading;
    }
    return !*absent || csv_lacks(source, absent);
}

// Gives its position, or -1 on failure.
static int32_t find_target(csv *source, const request *asked)
{
    const feature *output = &asked->form->outputs.items[0];
    const char *name = asked->options.target;
    int32_t position = require_column(source, name ? name : output->name, true);
    if (position >= 0 && output->categories.count) {
        source->labels = (column_copy){position, .most_words = MAX_CLASSES};
    } else if (position >= 0 && source->headings[position].role >= ROLE_IGNORED) {
        source->headings[position].role = (column_role)output->kind;
        source->headings[position].reading = *output->reading ? output->reading : NULL;
    }
    return position;
}

// They are no samples, but each keeps its row, so that the predictions line up with the file.
static bool drop_blank_rows(nn_dataset *data)
{
    const spool *rows = &data->table->blank_rows;
    int64_t row;
    for (size_t offset = 0; offset < rows->bytes; offset += sizeof row)
        if (!spool_read(&data->to, rows, offset, sizeof row, &row) || !dataset_drop(data, row))
            return false;
    return true;
}

static bool read_for_model(nn_dataset *data, csv *source, const request *asked)
{
    const recipe *form = asked->form;
    for (int32_t i = 0; i < source->names.count; i++)
        if (source->headings[i].role != ROLE_IGNORED)
            source->headings[i].role = ROLE_UNUSED;
    source->keeps_blank_rows = !asked->wants_targets;
    data->sample = NN_SHAPE(form->inputs.count);
    data->inputs = allocate(&data->to, (size_t)form->inputs.count, sizeof *data->inputs);
    if (!data->inputs || !find_inputs(data, source, asked))
        return false;
    int32_t target = asked->wants_targets ? find_target(source, asked) : -1;
    if (nn_failed(data->to.nn) || !load(data, source))
        return false;
    for (int32_t i = 0; i < form->inputs.count; i++) {
        data->inputs[i] = source->headings[data->inputs[i]].column;
        const feature *input = &form->inputs.items[i];
        bool is_free_text = input->buckets || form->tokens;
        data->table->columns[data->inputs[i]].is_free_text = is_free_text;
        if (!is_free_text && !mark_gaps(data, data->inputs[i], &input->categories))
            return false;
    }
    if (target < 0)
        return data->missing != NN_MISSING_ERROR || drop_blank_rows(data);
    if (data->table->labels < 0)
        return take_numbers(data, source->headings[target].column);
    return mark_gaps(data, data->table->labels, recipe_classes(form)) &&
           take_labels(data, form, false);
}

bool read_table_samples(nn_dataset *data, spool file, const request *asked)
{
    const recipe *form = asked->form;
    if (form && form->kind != SAMPLES_TABLE) {
        spool_close(&file);
        return BAD_FILE(&data->to, "is no file of arrays or picture, and the model takes %s %s",
                        form->kind == SAMPLES_PIXELS ? "pictures of" : "arrays with samples of",
                        shape_text(form->sample).text);
    }
    data->kind = SAMPLES_TABLE;
    const char *known = form ? form->inputs.items[0].name : asked->options.target;
    csv source;
    bool good = csv_open(&data->to, file, asked->options.table, known, &source);
    if (good && asked->options.id)
        good = (source.ids.position = require_column(&source, asked->options.id, true)) >= 0;
    good = good && (form ? read_for_model : read_for_training)(data, &source, asked) &&
           open_source(data);
    csv_close(&source);
    return good;
}

// ---- What training never saw --------------------------------------------------------------------

static void count_unseen_in(nn_dataset *data, int32_t column, const feature *input)
{
    const names *words = &data->table->columns[column].words;
    int32_t *known =
        words->count && !input->buckets ? names_match(&data->to, words, &input->categories) : NULL;
    bool any = false;
    for (int32_t i = 0; known && i < words->count; i++)
        any |= known[i] < 0;
    int64_t count = 0;
    int64_t first = 0;
    for (int64_t row = 0; any && row < data->count; row++) {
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

static void count_far_dates(nn_dataset *data, int32_t column, const feature *input)
{
    int64_t count = 0;
    for (int64_t row = 0; row < data->count; row++) {
        double seconds = table_cell(data->table, row, column);
        // Evenly spread dates lie within 1.7 deviations of their mean.
        count += !data->dropped[row] && (seconds < input->earliest || seconds > input->latest) &&
                 input->deviation > 0 && fabs(seconds - input->mean) > 3.4 * input->deviation;
    }
    if (count)
        dataset_warn(data,
                     "column \"%.60s\": dates far from those of training, whose trend is not "
                     "carried so far: %" PRId64,
                     input->name, count);
}

void count_unseen(nn_dataset *data, const recipe *form)
{
    for (int32_t i = 0;
         data->table && !form->tokens && !data->unseen_counted && i < form->inputs.count; i++)
        (form->inputs.items[i].kind == COLUMN_DATES ? count_far_dates : count_unseen_in)(
            data, data->inputs[i], &form->inputs.items[i]);
    data->unseen_counted = true;
}
