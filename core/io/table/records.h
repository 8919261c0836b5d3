// Splits CSV text into records and fields, and brings it into UTF-8.
#ifndef IO_TABLE_RECORDS_H
#define IO_TABLE_RECORDS_H

#include "support/input.h"
#include "support/text.h"

enum { MAX_COLUMNS = 1 << 20, NO_SEPARATOR = '\n' };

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
    const char *at;
    int64_t line;
} place;

typedef struct scanner {
    const reporter *to;
    place next;
    const char *end;
    char separator;
    // The last record.
    place start;
    field *fields;
    int32_t count;
    size_t capacity;
    // The last field that had to be rewritten.
    char *scratch;
    size_t scratch_capacity;
} scanner;

// Reads the next record that is not blank. After a bad quote, `count` is the number of good fields,
// and scanning goes on from the line after the record's first.
scan_result scan_record(scanner *scan);
void skip_line(scanner *scan);

// The field as UTF-8, valid until the next call. What is not UTF-8 is taken for Windows-1252.
bool field_text(scanner *scan, field cell, span *text);

void scanner_free(scanner *scan);

// Converts UTF-16 and UTF-32, refuses what is no text, and gives the text without its marks.
bool prepare_text(const reporter *to, input *file, span *text);

#endif
