// The public face of a table.
#include "formats/table/table.h"
#include "formats/support/object.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void free_table(void *object)
{
    nn_table *table = object;
    for (int32_t i = 0; i < table->width; i++) {
        names_free(&table->columns[i].words);
        free(table->columns[i].gaps);
    }
    names_free(&table->names);
    free(table->columns);
    spool_close(&table->cells);
    spool_close(&table->jumps);
    spool_close(&table->blank_rows);
    spool_close(&table->texts);
    if (table->shown)
        free(table->shown->text);
    free(table->shown);
}

nn_table *table_create(const reporter *to)
{
    return object_create(to->nn, to->subject, sizeof(nn_table), free_table);
}

void nn_table_destroy(nn_table *table)
{
    object_destroy(table);
}

static nn_table *read_table(const reporter *to, spool file, const nn_table_options *options)
{
    csv source;
    nn_table *table = csv_open(to, file, options, NULL, &source) ? csv_load(&source) : NULL;
    csv_close(&source);
    return object_give_to_context(table);
}

nn_table *nn_table_read(nn_context *nn, const char *path, const nn_table_options *options)
{
    reporter to = {.nn = nn, .subject = path ? path : "table_read"};
    spool file;
    return !nn_failed(nn) && spool_open(&to, path, &file) ? read_table(&to, file, options) : NULL;
}

nn_table *nn_table_parse(nn_context *nn, const void *data, size_t bytes,
                         const nn_table_options *options)
{
    reporter to = {.nn = nn, .subject = "table in memory"};
    return nn_failed(nn) ? NULL : read_table(&to, spool_borrow(data, bytes), options);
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
    return table ? (int64_t)table->cells.bytes : 0;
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
    return has_column(table, column) ? names_at(&table->names, table->columns[column].name) : NULL;
}

bool nn_table_is_text(const nn_table *table, int32_t column)
{
    return has_column(table, column) && table->columns[column].kind == COLUMN_TEXT;
}

bool table_cells(const nn_table *table, const reporter *to, int64_t row, int32_t first,
                 int32_t count, double *values)
{
    size_t size = table->wide ? sizeof(double) : sizeof(int32_t);
    size_t offset = (size_t)(row * table->width + first) * size;
    const char *cells = spool_view(to, &table->cells, offset, (size_t)count * size, values);
    if (!cells)
        return false;
    // From the end, since the cells may lie where the values go.
    for (int32_t i = count - 1; i >= 0; i--) {
        int32_t packed;
        double value;
        if (table->wide) {
            memcpy(&value, cells + (size_t)i * sizeof value, sizeof value);
        } else {
            memcpy(&packed, cells + (size_t)i * sizeof packed, sizeof packed);
            value = unpack_number(packed);
        }
        const bool *gaps = table->columns[first + i].gaps;
        values[i] = gaps && !isnan(value) && gaps[(int32_t)value] ? NAN : value;
    }
    return true;
}

double table_cell(const nn_table *table, int64_t row, int32_t column)
{
    double value;
    return table_cells(table, &table->to, row, column, 1, &value) ? value : NAN;
}

double nn_table_number(const nn_table *table, int64_t row, int32_t column)
{
    return has_row(table, row) && has_column(table, column) ? table_cell(table, row, column) : NAN;
}

static const char *spooled_text(const nn_table *table, size_t offset)
{
    uint32_t length;
    text_buffer *shown = table->shown;
    if (!spool_read(&table->to, &table->texts, offset, sizeof length, &length) ||
        !RESERVE(&table->to, shown->text, shown->capacity, (size_t)length + 1) ||
        !spool_read(&table->to, &table->texts, offset + sizeof length, length, shown->text))
        return "";
    shown->text[length] = '\0';
    return shown->text;
}

const char *nn_table_text(const nn_table *table, int64_t row, int32_t column)
{
    if (!has_row(table, row) || !nn_table_is_text(table, column))
        return NULL;
    double code = table_cell(table, row, column);
    if (isnan(code))
        return "";
    return table->columns[column].spooled ? spooled_text(table, (size_t)code)
                                          : names_at(&table->columns[column].words, (int32_t)code);
}

int64_t nn_table_line(const nn_table *table, int64_t row)
{
    if (!has_row(table, row))
        return 0;
    line_jump found = {0};
    for (size_t low = 0, high = table->jumps.bytes / sizeof found; low < high;) {
        size_t middle = low + (high - low) / 2;
        line_jump jump;
        if (!spool_read(&table->to, &table->jumps, middle * sizeof jump, sizeof jump, &jump))
            return 0;
        if (jump.row <= row) {
            found = jump;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found.line + row - found.row;
}
