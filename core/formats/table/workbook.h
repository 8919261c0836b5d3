// Turns a sheet of an .xlsx workbook into the CSV that a spreadsheet would save.
#ifndef FORMATS_TABLE_WORKBOOK_H
#define FORMATS_TABLE_WORKBOOK_H

#include "formats/support/spool.h"

typedef struct sheet_request {
    const char *sheet; // a name or a position; if NULL, the only one that holds data
    const char *known; // if not NULL and several hold data, the one with this text near its top
    char decimal_mark;
} sheet_request;

typedef struct sheet_facts {
    int32_t width;      // of the longest row
    bool has_fractions; // so it has the decimal mark that was asked for
} sheet_facts;

// Whether it is a zip archive of some office program's.
bool workbook_recognize(const spool *file);

// Replaces the file. The CSV has a line for each row, with commas, and lacks the empty cells at a
// row's end.
bool workbook_to_csv(const reporter *to, spool *file, const sheet_request *asked,
                     sheet_facts *facts);

#endif
