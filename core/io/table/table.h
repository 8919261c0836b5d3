// The inside of a table, and the two steps that read one: open to see its headings, then load.
#ifndef IO_TABLE_TABLE_H
#define IO_TABLE_TABLE_H

#include "support/names.h"
#include "table/numbers.h"
#include "table/records.h"

#include <nngrad/io/table.h>
#include <nngrad/layer.h>

typedef enum column_role {
    ROLE_DETECT,
    ROLE_TEXT,
    ROLE_NUMBERS,
    ROLE_IGNORED, // by the user
    ROLE_UNUSED
} column_role;

typedef struct heading {
    column_role role; // the caller may change it before loading
    bool unnamed;     // so it is named by its position
    int32_t twin;     // the position, from 1, of another column with its name; or 0
} heading;

typedef struct csv {
    const reporter *to;
    input file;
    nn_table_options options;
    scanner scan;
    place rows; // where they start
    char decimal_mark;
    bool has_header;
    names names;
    heading *headings;
} csv;

// Takes the file over; call csv_close whatever this returns. `known`, if not NULL, is a name that
// the header should hold, which helps to find it.
bool csv_open(const reporter *to, input file, const nn_table_options *options, const char *known,
              csv *source);

// The column with this name, in any letter case if need be, or at this position from 1; or -1.
int32_t csv_find(const csv *source, span name, bool by_position);

// Fails with the names that the file has. `wanted` is in quotes.
bool csv_lacks(const csv *source, const char *wanted);

// The context does not own this table.
nn_table *csv_load(csv *source);
void csv_close(csv *source);

// Sets the separator, the decimal mark and where the rows start. Leaves the scanner on the header,
// or with no header on the first row. Returns the number of columns, or 0 on failure.
int32_t detect_layout(csv *source, const char *known);

bool report_bad_quote(const scanner *scan, scan_result result);

// A date is seconds since 1970, and a time of day is seconds since midnight.
typedef enum column_kind { COLUMN_NUMBERS, COLUMN_TEXT, COLUMN_DATES, COLUMN_TIMES } column_kind;

enum { READING_BYTES = 32 };

typedef struct table_column {
    column_kind kind;
    char reading[READING_BYTES]; // how its cells were read, so that another file is read alike
    names words;                 // a cell of text holds the number of its word
    bool text;
    bool declared; // the caller chose its kind
    bool unnamed;
    int32_t position; // in the file, from 0
} table_column;

// A row that does not start on the line after the row before it.
typedef struct line_jump {
    int64_t row;
    int64_t line;
} line_jump;

struct nn_table {
    reporter to;
    nn_layer *keeper;
    names names;
    table_column *columns;
    int32_t width; // of a row of cells
    int64_t rows;
    // Row-major: packed numbers until one does not fit, and from then on doubles.
    uint8_t *cells;
    size_t capacity;
    bool wide;
    line_jump *jumps;
    size_t jump_count;
    size_t jump_capacity;
};

static inline double table_cell(const nn_table *table, int64_t row, int32_t column)
{
    int64_t index = row * table->width + column;
    return table->wide ? ((const double *)table->cells)[index]
                       : unpack_number(((const int32_t *)table->cells)[index]);
}

#endif
