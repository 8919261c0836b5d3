// What the parts of a workbook (workbook.c) and its sheets (sheet.c) share.
#ifndef FORMATS_TABLE_SHEET_H
#define FORMATS_TABLE_SHEET_H

#include "formats/support/archive.h"
#include "formats/support/text.h"
#include "formats/table/workbook.h"

// ---- XML ----------------------------------------------------------------------------------------

// Names come without their prefix. A handler that gives false stops the reading; it has reported
// its failure, or set `done`.
typedef struct xml_reader {
    const reporter *to;
    bool (*open)(struct xml_reader *reader, const char *name, const char **attributes);
    bool (*close)(struct xml_reader *reader, const char *name); // may be NULL
    void *user;
    bool done;
    // The text of the elements <t> and <v> since the handlers last set its length to 0.
    text_buffer text;
} xml_reader;

bool xml_read(xml_reader *reader, zip_t *archive, const char *member);
const char *xml_attribute(const char **attributes, const char *name); // "" if it is absent

// ---- Sheets -------------------------------------------------------------------------------------

typedef enum shown_as { AS_NUMBER, AS_PERCENT, AS_DATE, AS_TIME } shown_as;

typedef struct cell_style {
    shown_as kind;
    // A format such as 00000 or 0.00 shows zeros that the number lacks.
    int digits;
    int places;
} cell_style;

typedef struct workbook {
    const reporter *to;
    zip_t *archive;
    const sheet_request *asked;
    bool from_1904;
    cell_style *styles;
    size_t style_count;
    size_t style_capacity;
    spool strings;     // the shared ones
    spool string_ends; // size_t: 0, then where each ends
} workbook;

typedef struct sheet {
    spool csv;
    sheet_facts facts; // the width is 0 if it holds nothing
    bool holds_known;
} sheet;

// With `only_top` it looks at the first rows alone, and writes no CSV. Close `csv` in any case.
bool read_sheet(const workbook *book, const char *member, bool only_top, sheet *result);

#endif
