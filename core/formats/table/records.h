// Splits CSV text, in UTF-8, into records and fields.
#ifndef FORMATS_TABLE_RECORDS_H
#define FORMATS_TABLE_RECORDS_H

#include "formats/support/spool.h"
#include "formats/support/text.h"

enum { MAX_COLUMNS = 1 << 20, MAX_RECORD_BYTES = 32 << 20, NO_SEPARATOR = '\n' };

// Without its quotes, and without the spaces around it.
typedef struct field {
    span text;
    bool escaped; // its quotes are still doubled
} field;

typedef enum scan_result {
    SCAN_RECORD,
    SCAN_END,
    SCAN_UNCLOSED_QUOTE,
    SCAN_TEXT_AFTER_QUOTE,
    SCAN_FAILED // and reported
} scan_result;

typedef struct place {
    size_t offset;
    int64_t line; // from 1, so 0 is no place
} place;

typedef struct scanner {
    const reporter *to;
    const spool *file;
    size_t end; // of the text in it
    place next; // the caller may move it
    char separator;
    // A sheet's rows count as one line each, and are filled up to its width with empty fields.
    int32_t sheet_width;
    // The part of the text that is in memory.
    span window;
    size_t window_offset;
    char *room;
    size_t room_capacity;
    // The last record. Its fields are valid until the scanner moves.
    place start;
    field *fields;
    int32_t count;
    size_t capacity;
    bool blank;   // all its fields are empty
    bool bare;    // and it has no separator or quote either
    bool comment; // it starts with '#'
    // The last field that had to be rewritten.
    char *scratch;
    size_t scratch_capacity;
} scanner;

// Read the next record, and the next that is not blank. After a bad quote, `count` is the number of
// good fields, and scanning goes on from the line after the record's first.
scan_result scan_any_record(scanner *scan);
scan_result scan_record(scanner *scan);

// The rest of the line, as it is; valid until the scanner moves. Empty at the end, and on failure.
span scan_line(scanner *scan);

// The field with single quotes and LF for line ends, valid until the next call.
bool field_text(scanner *scan, field cell, span *text);

bool report_bad_quote(const scanner *scan, scan_result result);

void scanner_free(scanner *scan);

#endif
