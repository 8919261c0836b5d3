// The public face of a table.
#include "table/table.h"
#include "support/keeper.h"

#include <math.h>
#include <stdlib.h>

static void free_table(void *object)
{
    nn_table *table = object;
    for (int32_t i = 0; i < table->width; i++)
        names_free(&table->columns[i].words);
    names_free(&table->names);
    free(table->columns);
    free(table->cells);
    free(table->jumps);
    object_free(table);
}

void nn_table_destroy(nn_table *table)
{
    if (table && table->keeper)
        nn_layer_destroy(table->keeper);
    else if (table)
        free_table(table);
}

static nn_table *read_table(const reporter *to, input file, const nn_table_options *options)
{
    csv source;
    nn_table *table = csv_open(to, file, options, NULL, &source) ? csv_load(&source) : NULL;
    csv_close(&source);
    nn_layer *keeper = table ? keeper_create(to->nn, table, free_table) : NULL;
    if (!keeper)
        return NULL;
    table->keeper = keeper;
    return table;
}

nn_table *nn_table_read(nn_context *nn, const char *path, const nn_table_options *options)
{
    reporter to = {.nn = nn, .subject = path ? path : "table_read"};
    input file;
    return !nn_failed(nn) && input_open(&to, path, &file) ? read_table(&to, file, options) : NULL;
}

nn_table *nn_table_parse(nn_context *nn, const void *data, size_t bytes,
                         const nn_table_options *options)
{
    reporter to = {.nn = nn, .subject = "table in memory"};
    return nn_failed(nn) ? NULL : read_table(&to, input_borrow(data, bytes), options);
}

int64_t nn_table_row_count(const nn_table *table)
{
    return table ? table->rows : 0;
}

int32_t nn_table_column_count(const nn_table *table)
{
    return table ? table->width : 0;
}

int32_t nn_table_find(const nn_table *table, const char *name)
{
    return table && name ? names_find(&table->names, span_of(name)) : -1;
}

int64_t nn_table_bytes(const nn_table *table)
{
    return table ? table->rows * table->width * (table->wide ? 8 : 4) : 0;
}

static bool has_column(const nn_table *table, int32_t column)
{
    return column >= 0 && column < nn_table_column_count(table);
}

static bool has_row(const nn_table *table, int64_t row)
{
    return row >= 0 && row < nn_table_row_count(table);
}

const char *nn_table_column_name(const nn_table *table, int32_t column)
{
    return has_column(table, column) ? names_at(&table->names, column) : NULL;
}

bool nn_table_is_text(const nn_table *table, int32_t column)
{
    return has_column(table, column) && table->columns[column].text;
}

double nn_table_number(const nn_table *table, int64_t row, int32_t column)
{
    return has_row(table, row) && has_column(table, column) ? table_cell(table, row, column) : NAN;
}

const char *nn_table_text(const nn_table *table, int64_t row, int32_t column)
{
    if (!has_row(table, row) || !nn_table_is_text(table, column))
        return NULL;
    double code = table_cell(table, row, column);
    return isnan(code) ? "" : names_at(&table->columns[column].words, (int32_t)code);
}

int64_t nn_table_line(const nn_table *table, int64_t row)
{
    if (!has_row(table, row))
        return 0;
    size_t low = 0;
    for (size_t high = table->jump_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(table->jumps[middle].row <= row ? &low : &high) = middle;
    }
    return table->jumps[low].line + row - table->jumps[low].row;
}
