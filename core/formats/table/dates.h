// Dates and times as people write them.
#ifndef FORMATS_TABLE_DATES_H
#define FORMATS_TABLE_DATES_H

#include "formats/support/text.h"

#include <nngrad/io/table.h>

enum { DATE_ORDERS = NN_DATE_YMD + 1, DAY_SECONDS = 86400 };

typedef struct moment {
    bool has_date;
    // Its text leaves the order of day, month and year to be known, as 01/02/2024 does.
    bool needs_order;
    bool dotted; // 01.02.2024
    // Since 1970 in UTC, or with no date since midnight; for each order, NaN where it is none.
    double seconds[DATE_ORDERS];
} moment;

// A date, a time of day, or both.
bool parse_moment(span text, moment *result);

// The seconds of a number such as 20240131, or NaN.
double compact_date(double digits);

#endif
