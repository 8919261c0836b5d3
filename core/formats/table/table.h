// The inside of a table, and the two steps that read one: open to see its headings, then load.
#ifndef FORMATS_TABLE_TABLE_H
#define FORMATS_TABLE_TABLE_H

#include "formats/support/names.h"
#include "formats/table/numbers.h"
#include "formats/table/records.h"

#include <nngrad/io/table.h>
#include <nngrad/layer.h>

// ---- Opening ------------------------------------------------------------------------------------

// A date is seconds since 1970, and a time of day is seconds since midnight.
typedef enum column_kind { COLUMN_NUMBERS, COLUMN_TEXT, COLUMN_DATES, COLUMN_TIMES } column_kind;

typedef enum column_role {
    ROLE_NUMBERS = COLUMN_NUMBERS,
    ROLE_TEXT = COLUMN_TEXT,
    ROLE_DATES = COLUMN_DATES,
    ROLE_TIMES = COLUMN_TIMES,
    ROLE_DETECT,
    ROLE_MEASURE, // numbers, dates or times, as detected; never text
    ROLE_IGNORED, // by the user
    ROLE_UNUSED
} column_role;

// The caller may set `role`, `reading` and `most_words` before loading.
typedef struct heading {
    column_role role;
    const char *reading; // how training read this column, or NULL
    int32_t
        most_words; // if it is text, no more different ones are kept, sentences aside; 0 for all
    bool unnamed;   // so it is named by its position
    int32_t twin;   // the position, from 1, of another column with its name; or 0
    int32_t column; // in the table, once it is loaded
} heading;

// A column that is loaded as written, beside whatever its role makes of it.
typedef struct column_copy {
    int32_t position; // -1 for none
    int32_t most_words;
    int32_t column;
} column_copy;

typedef struct csv {
    const reporter *to;
    spool file;
    nn_table_options options;
    scanner scan;
    place rows; // where they start
    char decimal_mark;
    bool mark_is_fixed; // a workbook's numbers were written with it
    bool has_header;
    names names;
    heading *headings;
    char notes[MESSAGE_BYTES / 4]; // lines that say what was assumed
    // The caller may set these before loading.
    column_copy labels;
    column_copy ids;       // these need not fit in memory
    bool keeps_blank_rows; // such as ",,", between other rows
} csv;

// Takes the file over; call csv_close whatever this returns. `known`, if not NULL, is a name that
// the header should hold, which helps to find it.
bool csv_open(const reporter *to, spool file, const nn_table_options *options, const char *known,
              csv *source);

// The column with this name, in any letter case if need be, or at this position from 1; or -1.
int32_t csv_find(const csv *source, span name, bool by_position);

// Fails with the names that the file has. `wanted` is in quotes.
bool csv_lacks(const csv *source, const char *wanted);

// The context does not own these tables.
nn_table *table_create(const reporter *to);
nn_table *csv_load(csv *source);
void csv_close(csv *source);

// `encoding` is one of iconv's names, or NULL to detect it. If that took a guess, `guessed` is set
// to the name. A byte-order mark stays, as that of UTF-8.
bool convert_to_utf8(const reporter *to, spool *file, const char *encoding, short_text *guessed);

// Sets the separator, the decimal mark and where the rows start. Leaves the scanner on the header,
// or with no header on the first row. Returns the number of columns, or 0 on failure.
int32_t detect_layout(csv *source, const char *known);

// ---- The table ----------------------------------------------------------------------------------

enum { READING_BYTES = 32 };

typedef struct table_column {
    column_kind kind;
    char reading[READING_BYTES]; // how its cells were read, so that another file is read alike
    names words;                 // a cell of text holds the number of its word
    bool *gaps;                  // if not NULL: for each word, whether it counts as an empty cell
    int32_t most_words;
    int64_t full_at; // if not 0, the row whose word was one too many; such cells hold the last word
    bool spooled;    // its cells hold offsets in the table's `texts` instead
    bool declared;   // the caller chose its kind
    bool is_free_text; // the caller takes its cells for sentences, and not for categories
    bool unnamed;
    int32_t name;     // in the table's `names`
    int32_t position; // in the file, from 0
} table_column;

// A row that does not start on the line after the row before it.
typedef struct line_jump {
    int64_t row;
    int64_t line;
} line_jump;

struct nn_table {
    reporter to;
    names names;
    table_column *columns;
    int32_t width; // of a row of cells
    int64_t rows;
    spool cells; // row-major: packed numbers, or doubles if any does not fit
    bool wide;
    spool jumps;
    spool blank_rows;   // int64_t: those kept for `keeps_blank_rows` alone
    spool texts;        // each is its length as a uint32_t, then its bytes
    text_buffer *shown; // the last of them that nn_table_text gave
    int32_t labels;     // the column that is the copy of the labels, or -1
};

// Reads `count` cells of a row. Threads may do so at once, each with a reporter of its own.
bool table_cells(const nn_table *table, const reporter *to, int64_t row, int32_t first,
                 int32_t count, double *values);

// For the context's own thread. NaN on failure too.
double table_cell(const nn_table *table, int64_t row, int32_t column);

#endif
