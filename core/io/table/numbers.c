// Numbers as people write them, whatever the program's locale.
#include "table/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// 19 digits fit in 64 bits. Powers of ten are exact up to 22 in a double, and 27 in 64 bits.
enum { KEPT_DIGITS = 19, EXACT_POWER = 22, EXACT_LONG_POWER = 27, LONGEST_NUMBER = 400 };

static const double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

// The value is digits * 10^exponent, if no more than KEPT_DIGITS are significant.
typedef struct decimal {
    const char *at;
    const char *end;
    uint64_t digits;
    int significant;
    int exponent;
    int points; // points and commas met
} decimal;

static int take_digits(decimal *d)
{
    const char *at = d->at;
    uint64_t digits = d->digits;
    while (!d->significant && at < d->end && *at == '0')
        at++;
    const char *first = at;
    for (; at < d->end && is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    int count = (int)(at - d->at);
    d->significant += (int)(at - first);
    d->digits = digits;
    d->at = at;
    return count;
}

static bool take(decimal *d, const char *text)
{
    size_t length = strlen(text);
    if ((size_t)(d->end - d->at) < length || memcmp(d->at, text, length) != 0)
        return false;
    d->at += length;
    return true;
}

// Whether it is a minus.
static bool take_sign(decimal *d)
{
    if (d->at < d->end && is_digit(*d->at))
        return false;
    return !take(d, "+") && (take(d, "-") || take(d, "\xE2\x88\x92"));
}

// The groups after the first, each behind the same mark: the other one, a space or an apostrophe.
static bool take_groups(decimal *d, char mark)
{
    const char *const marks[] = {mark == '.' ? "," : ".", " ",   "'", "\xC2\xA0", "\xE2\x80\xAF",
                                 "\xE2\x80\x99",          "\xA0"};
    for (int32_t i = 0; i < COUNT_OF(marks); i++) {
        const char *start = d->at;
        while (take(d, marks[i])) {
            d->points += i == 0;
            if (take_digits(d) != 3)
                return false;
        }
        if (d->at != start)
            break;
    }
    return true;
}

static bool take_exponent(decimal *d)
{
    enum { FAR_OUT = 100000 };
    if (!take(d, "e") && !take(d, "E"))
        return false;
    bool negative = take_sign(d);
    const char *first = d->at;
    int exponent = 0;
    for (; d->at < d->end && is_digit(*d->at); d->at++)
        if (exponent < FAR_OUT)
            exponent = exponent * 10 + (*d->at - '0');
    d->exponent += negative ? -exponent : exponent;
    return d->at > first;
}

static double convert_exactly(span text, int exponent)
{
    char plain[LONGEST_NUMBER + 16];
    size_t length = 0;
    for (size_t i = 0; i < text.length && text.text[i] != 'e' && text.text[i] != 'E'; i++)
        if (is_digit(text.text[i]))
            plain[length++] = text.text[i];
    snprintf(plain + length, sizeof plain - length, "e%d", exponent);
    return strtod_l(plain, NULL, c_locale());
}

// One operation on exact operands rounds correctly. In long double it rounds twice, which is
// harmless unless the first result lies next to a boundary of the second.
static double convert(const decimal *d, span text)
{
    int power = abs(d->exponent);
    if (d->significant > KEPT_DIGITS || power > EXACT_LONG_POWER)
        return convert_exactly(text, d->exponent);
    if (d->digits >> DBL_MANT_DIG == 0 && power <= EXACT_POWER)
        return d->exponent < 0 ? (double)d->digits / powers_of_ten[power]
                               : (double)d->digits * powers_of_ten[power];
    long double scale = (long double)powers_of_ten[power / 2] * powers_of_ten[power - power / 2];
    long double value = d->exponent < 0 ? d->digits / scale : d->digits * scale;
    double below = (double)(value * (1 - LDBL_EPSILON));
    bool safe = LDBL_MANT_DIG >= 64 && below == (double)(value * (1 + LDBL_EPSILON));
    return safe ? below : convert_exactly(text, d->exponent);
}

static bool parse_any(span text, char decimal_mark, number *result)
{
    if (text.length > LONGEST_NUMBER)
        return false;
    decimal d = {.at = text.text, .end = text.text + text.length};
    bool negative = take_sign(&d);
    int leading = take_digits(&d);
    bool may_group = leading >= 1 && leading <= 3 && d.significant == leading;
    if (may_group && d.at < d.end && *d.at != decimal_mark && !take_groups(&d, decimal_mark))
        return false;
    if (d.at < d.end && *d.at == decimal_mark) {
        d.at++;
        d.points++;
        d.exponent = -take_digits(&d);
        if (!d.exponent && decimal_mark == ',')
            return false;
    }
    if (!leading && !d.exponent)
        return false;
    bool ambiguous = may_group && d.points == 1 && d.significant == leading + 3 && d.at == d.end;
    if (d.at < d.end && !(take_exponent(&d) && d.at == d.end))
        return false;
    double size = convert(&d, text);
    bool fits = d.significant <= KEPT_DIGITS && d.digits < PACKED_LIMIT && d.exponent <= 0 &&
                d.exponent > -PACKED_PLACES;
    int32_t digits = fits ? (int32_t)d.digits : 0;
    *result = (number){
        .value = negative ? 0 - size : size,
        .packed = fits ? (negative ? -digits : digits) * PACKED_PLACES - d.exponent : PACKED_EMPTY,
        .evidence = ambiguous  ? EVIDENCE_AMBIGUOUS
                    : d.points ? EVIDENCE_PROOF
                               : EVIDENCE_NONE,
    };
    return isfinite(size);
}

// Most numbers are a few digits around a mark. These need no branch that depends on the digits.
static bool parse_short(span text, char decimal_mark, number *result)
{
    enum { LONGEST = 8 };
    int negative = *text.text == '-';
    const char *at = text.text + negative;
    int length = (int)text.length - negative;
    if (length < 1 || length > LONGEST)
        return false;
    uint32_t digits = 0;
    int marks = 0;
    int others = 0;
    int places = 0;
    for (int i = 0; i < length; i++) {
        uint32_t digit = (uint32_t)(at[i] - '0');
        uint32_t is_mark = at[i] == decimal_mark;
        digits += (9 * digits + digit) & (is_mark - 1);
        others += digit > 9;
        places += marks;
        marks += (int)is_mark;
    }
    if ((others != marks) | (marks > 1) | (marks > places))
        return false;
    int leading = length - places - marks;
    int ambiguous = (places == 3) & (leading >= 1) & (leading <= 3) & (*at != '0');
    int32_t signed_digits = (1 - 2 * negative) * (int32_t)digits;
    *result = (number){.value = signed_digits / powers_of_ten[places],
                       .packed = signed_digits * PACKED_PLACES + places,
                       .evidence = (evidence)(EVIDENCE_PROOF * marks - ambiguous)};
    return true;
}

bool parse_number(span text, char decimal_mark, number *result)
{
    return text.length &&
           (parse_short(text, decimal_mark, result) || parse_any(text, decimal_mark, result));
}

double unpack_number(int32_t packed)
{
    if (packed == PACKED_EMPTY)
        return NAN;
    int32_t places = packed & (PACKED_PLACES - 1);
    int32_t digits = (packed - places) / PACKED_PLACES;
    return digits / powers_of_ten[places];
}

bool means_missing(span text)
{
    static const char *const words[] = {
        "na",   "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan",         "null",
        "none", "\\N", "?",    "-",    "--",   ".",   "\xE2\x80\x93", "\xE2\x80\x94"};
    return span_is_among(text, words, COUNT_OF(words));
}
