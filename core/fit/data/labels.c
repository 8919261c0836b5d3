// A table's targets: numbers, or labels as they are written.
#include "fit/data/from_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool take_numbers(nn_dataset *data, int32_t column)
{
    const nn_table *table = data->table;
    if (!data->target_name)
        data->target_name = copy_text(&data->to, nn_table_column_name(table, column));
    data->target_column =
        table->columns[column].kind == COLUMN_TEXT ? NULL : &table->columns[column];
    begin_targets(data, 1);
    for (int64_t row = 0; !nn_failed(data->to.nn) && row < table->rows; row++)
        add_targets(data, &(double){table_cell(table, row, column)}, 1);
    return !nn_failed(data->to.nn);
}

// NaN for what is no number.
static double value_of(const char *label)
{
    amount parsed;
    bool good =
        parse_amount(span_of(label), '.', &parsed) || parse_amount(span_of(label), ',', &parsed);
    return good ? parsed.size.value : NAN;
}

bool are_labels(const nn_dataset *data)
{
    enum { SPELLINGS = 4 * FEW_CLASSES };
    const names *words = &data->table->columns[data->table->labels].words;
    double values[FEW_CLASSES];
    int32_t count = 0;
    bool whole = true;
    for (int64_t row = 0; words->count <= SPELLINGS && row < data->count; row++) {
        double value = *targets_of(data, row);
        int32_t i = 0;
        while (i < count && values[i] != value)
            i++;
        if (i < count || isnan(value))
            continue;
        if (count == FEW_CLASSES)
            return false;
        values[count++] = value;
        whole &= value == floor(value);
    }
    // Nothing that measures writes both 1.1 and 1.10, but versions and sections do.
    bool twins = false;
    for (int32_t i = 0; count && i < words->count; i++) {
        double value = value_of(names_at(words, i));
        for (int32_t j = 0; value != floor(value) && j < i; j++)
            twins |= value == value_of(names_at(words, j));
    }
    return count && (whole || twins) && 2 * (int64_t)count <= data->count + 1;
}

// ---- From words to classes ----------------------------------------------------------------------

// Of "2.0" it is "2": pandas writes whole numbers so once their column has had a gap. The text is
// NULL if the label is no whole number.
static span whole_part(const char *label)
{
    size_t sign = *label == '-';
    size_t length = sign + strspn(label + sign, "0123456789");
    const char *rest = label + length;
    bool zeros = !*rest || (strchr(".,", *rest) && !rest[1 + strspn(rest + 1, "0")]);
    return (span){length > sign && zeros ? label : NULL, length};
}

typedef struct label {
    const char *text;
    double value;
    int32_t word;
} label;

static int compare_labels(const void *left, const void *right)
{
    const label *a = left;
    const label *b = right;
    int order = (a->value > b->value) - (a->value < b->value);
    return order ? order : strcmp(a->text, b->text);
}

// In the order of their values if all are numbers, and else of their bytes. Among whole numbers,
// 2 and 2.0 are one class.
static bool number_words(nn_dataset *data, const table_column *column, bool keeps_all,
                         int32_t *classes)
{
    label *labels = allocate(&data->to, (size_t)column->words.count, sizeof *labels);
    int32_t count = 0;
    bool numbers = true;
    bool whole = !keeps_all;
    for (int32_t i = 0; labels && i < column->words.count; i++) {
        const char *text = names_at(&column->words, i);
        if (column->gaps && column->gaps[i])
            continue;
        labels[count] = (label){text, value_of(text), i};
        numbers &= !isnan(labels[count++].value);
        whole &= whole_part(text).text != NULL;
    }
    if (!labels)
        return false;
    for (int32_t i = 0; !numbers && i < count; i++)
        labels[i].value = 0;
    qsort(labels, (size_t)count, sizeof *labels, compare_labels);
    names keys = {0};
    for (int32_t i = 0; i < count; i++) {
        span text = span_of(labels[i].text);
        classes[labels[i].word] = names_add(&data->to, &keys, whole ? whole_part(text.text) : text);
        if (keys.count > data->classes.count)
            names_add(&data->to, &data->classes, text);
    }
    names_free(&keys);
    free(labels);
    return !nn_failed(data->to.nn);
}

// What a label shares with its other spellings. A model that does not say how it read its columns
// has its classes respelled as numbers.
static short_text loose_key(const char *text, const recipe *form)
{
    span whole = whole_part(text);
    if (!*form->inputs.items[0].reading && !isnan(value_of(text)))
        return exact_text(value_of(text));
    return format_short("%.*s", (int)whole.length, whole.text ? whole.text : "");
}

// Words are spelled as the model's classes, where they are those.
static bool match_words(nn_dataset *data, const names *words, const recipe *form, int32_t *classes)
{
    const reporter *to = &data->to;
    const names *known = recipe_classes(form);
    int32_t *owners = allocate(to, (size_t)known->count, sizeof *owners);
    names keys = {0};
    for (int32_t i = 0; owners && i < known->count; i++) {
        short_text key = loose_key(names_at(known, i), form);
        int32_t before = keys.count;
        int32_t index = *key.text ? names_add(to, &keys, span_of(key.text)) : -1;
        if (index >= 0)
            owners[index] = index == before ? i : -1;
    }
    const bool *gaps = data->table->columns[data->table->labels].gaps;
    for (int32_t i = 0; owners && i < words->count; i++) {
        const char *text = names_at(words, i);
        int32_t index = names_find(&keys, span_of(loose_key(text, form).text));
        if (index >= 0 && owners[index] >= 0 && names_find(known, span_of(text)) < 0)
            text = names_at(known, owners[index]);
        if (!gaps || !gaps[i])
            classes[i] = names_add(to, &data->classes, span_of(text));
    }
    names_free(&keys);
    free(owners);
    return !nn_failed(to->nn);
}

bool take_labels(nn_dataset *data, const recipe *form, bool keeps_all)
{
    int32_t index = data->table->labels;
    const table_column *column = &data->table->columns[index];
    if (column->full_at)
        return BAD_FILE(&data->to, "\"%s\" has more than %d classes (see --task)",
                        nn_table_column_name(data->table, index), MAX_CLASSES);
    int32_t *classes = allocate(&data->to, (size_t)column->words.count, sizeof *classes);
    bool good = classes && take_numbers(data, index) &&
                (form ? match_words(data, &column->words, form, classes)
                      : number_words(data, column, keeps_all, classes)) &&
                map_targets(data, look_up_class, classes);
    free(classes);
    return good;
}
