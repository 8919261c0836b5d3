// Numbers as people write them, whatever the program's locale.
#ifndef FORMATS_TABLE_NUMBERS_H
#define FORMATS_TABLE_NUMBERS_H

#include "formats/support/text.h"

// Most cells have few digits, and fit in 32 bits with no loss: the digits as an integer, times 16,
// plus the number of decimal places.
enum { PACKED_PLACES = 16, PACKED_LIMIT = 1 << 27, PACKED_EMPTY = INT32_MIN };

// What a number's points and commas say about the decimal mark.
typedef enum evidence {
    EVIDENCE_NONE,      // 12
    EVIDENCE_AMBIGUOUS, // 1.234, which may be thousands
    EVIDENCE_PROOF      // 1.5, 0.234 or 1,234,567
} evidence;

typedef struct number {
    double value;
    int32_t packed; // PACKED_EMPTY if it does not fit
    evidence evidence;
} number;

// Takes a sign, digits in groups, a fraction and an exponent. The result is finite, and
// correctly rounded.
bool parse_number(span text, char decimal_mark, number *result);
bool parse_scaled(span text, char decimal_mark, int power, number *result); // times 10^power

enum { UNIT_BYTES = 16 };

typedef enum unit_kind { UNIT_NONE, UNIT_CURRENCY, UNIT_PERCENT, UNIT_WORD } unit_kind;

typedef struct amount {
    number size; // of 12% it is 0.12
    unit_kind kind;
    char unit[UNIT_BYTES];
    bool bracketed; // which is how accountants write a minus
} amount;

// A number with a currency before or after it, a unit after it, or brackets around it.
bool parse_amount(span text, char decimal_mark, amount *result);

double unpack_number(int32_t packed);

// "NA", "null", "?" and their like.
bool means_missing(span text);

static inline char other_mark(char mark)
{
    return mark == '.' ? ',' : '.';
}

#endif
