// Tables from CSV, TSV and .xlsx files, as people and spreadsheets save them.
#ifndef NNGRAD_IO_TABLE_H
#define NNGRAD_IO_TABLE_H

#include <nngrad/context.h>

#ifdef __cplusplus
extern "C" {
#endif

// Named columns, each of numbers or of text. Amounts such as $5 and 12% are numbers, and so are
// dates (seconds since 1970) and times of day (seconds since midnight). Codes such as 00501 are
// text.
typedef struct nn_table nn_table;

typedef enum nn_header { NN_HEADER_DETECT = 0, NN_HEADER_YES = 1, NN_HEADER_NO = 2 } nn_header;

// Of day, month and year, in a date such as 01/02/03.
typedef enum nn_date_order {
    NN_DATE_DETECT = 0,
    NN_DATE_DMY = 1,
    NN_DATE_MDY = 2,
    NN_DATE_YMD = 3
} nn_date_order;

// By default all is detected, and what is ambiguous is an error with its line and column. A list of
// columns holds names, or positions from 1, with commas between them.
typedef struct nn_table_options {
    size_t size;
    const char *ignore;   // a list of columns to leave out
    const char *text;     // a list of columns that are text, whatever they look like
    const char *numbers;  // a list of columns that must be numbers
    int64_t skip_lines;   // at the start of the file
    nn_header header;     // without one, the columns are named "1", "2" and so on
    char separator;       // 0: detect. A space stands for any run of spaces and tabs
    char decimal_mark;    // '.', ',' or 0: detect
    const char *encoding; // one of iconv's names, such as "CP932"; NULL: detect
    const char *sheet; // of a workbook: a name, or a position from 1; NULL: the only one with data
    nn_date_order date_order;
} nn_table_options;

NN_API void nn_table_options_init(nn_table_options *options, size_t size);

// The file may be gzipped. The table keeps no reference to the file, the memory or the options.
NN_API nn_table *nn_table_read(nn_context *nn, const char *path, const nn_table_options *options);
NN_API nn_table *nn_table_parse(nn_context *nn, const void *data, size_t bytes,
                                const nn_table_options *options);

NN_API int64_t nn_table_row_count(const nn_table *table);
NN_API int32_t nn_table_column_count(const nn_table *table);
NN_API int32_t nn_table_find(const nn_table *table, const char *name); // -1 if it is not there

// What the cells take: 4 bytes each, or 8 if a number has more than 8 digits. Past a sixteenth of
// the memory that the process may use, they are kept in a temporary file, in $TMPDIR or /var/tmp.
NN_API int64_t nn_table_bytes(const nn_table *table);

// For a row or column that is out of range these give NULL, false, NaN and 0. All text is UTF-8.
NN_API const char *nn_table_column_name(const nn_table *table, int32_t column);
NN_API bool nn_table_is_text(const nn_table *table, int32_t column);

// NaN for an empty cell. For text, the number of its category, in the order of first appearance.
NN_API double nn_table_number(const nn_table *table, int64_t row, int32_t column);

// "" for an empty cell, and NULL in a column of numbers.
NN_API const char *nn_table_text(const nn_table *table, int64_t row, int32_t column);

// The line of the file on which the row starts, from 1.
NN_API int64_t nn_table_line(const nn_table *table, int64_t row);

NN_API void nn_table_destroy(nn_table *table);

#ifdef __cplusplus
}
#endif

#endif
