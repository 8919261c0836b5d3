// The options that say how to read a table, for the tools that link libnngrad-io.
#ifndef COMMON_CSV_OPTIONS_H
#define COMMON_CSV_OPTIONS_H

#include "common/options.h"

#include <nngrad/io/dataset.h>

#include <string.h>

typedef struct csv_arguments {
    nn_table_options table;
    const char *separator;
    const char *decimal;
    int header;
    int date_order;
    int missing; // an nn_missing less one
} csv_arguments;

// Rows for a table of options.
// clang-format off
#define CSV_OPTIONS(csv)                                                                           \
    {"missing", "WHAT", "for an empty cell: stop, drop its row, or use the training mean",         \
     .choice = &(csv).missing, .choices = "error|drop|mean"},                                      \
    {"separator", "CHARACTER", "of the fields, or tab or space (default: detected)",               \
     .text = &(csv).separator},                                                                    \
    {"decimal", "MARK", "point or comma (default: detected)", .text = &(csv).decimal},             \
    {"date-order", "ORDER", "of day, month and year in a date such as 01/02/03",                   \
     .choice = &(csv).date_order, .choices = "detect|dmy|mdy|ymd"},                                \
    {"encoding", "NAME", "of the text, as iconv names it (default: detected)",                     \
     .text = &(csv).table.encoding},                                                               \
    {"sheet", "NAME", "of a workbook, or its position from 1", .text = &(csv).table.sheet},        \
    {"header", "ANSWER", "whether a row names the columns",                                        \
     .choice = &(csv).header, .choices = "detect|yes|no"},                                         \
    {"skip-lines", "N", "at the start of the file", .integer = &(csv).table.skip_lines}
// clang-format on

static inline csv_arguments csv_defaults(void)
{
    csv_arguments csv = {.missing = -1};
    nn_table_options_init(&csv.table, sizeof csv.table);
    return csv;
}

static inline char csv_character(const char *option, const char *text)
{
    static const char *const words[] = {"\ttab",  "\t\\t",  " space",
                                        ",comma", ".point", ";semicolon"};
    for (size_t i = 0; text && i < sizeof words / sizeof *words; i++)
        if (strcmp(text, words[i] + 1) == 0)
            return *words[i];
    if (text && strlen(text) != 1)
        tool_usage_error("--%s: \"%s\" is not one character", option, text);
    return text ? *text : 0;
}

// `csv` must outlive the options.
static inline void csv_apply(csv_arguments *csv, nn_dataset_options *options)
{
    csv->table.separator = csv_character("separator", csv->separator);
    csv->table.decimal_mark = csv_character("decimal", csv->decimal);
    csv->table.header = (nn_header)csv->header;
    csv->table.date_order = (nn_date_order)csv->date_order;
    options->missing = (nn_missing)(csv->missing + 1);
    options->table = &csv->table;
}

#endif
