// Numbers as people write them, whatever the program's locale.
//
// strtod takes 700 instructions for a short number, twice what all the rest of reading its cell
// does, and knows no groups. So it is called only where the arithmetic here could round wrongly.
#include "formats/table/numbers.h"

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
// In India all but the last have two digits.
static bool take_groups(decimal *d, char mark)
{
    const char *const marks[] = {
        mark == '.' ? "," : ".", " ",           "'", "\xC2\xA0", "\xE2\x80\xAF",
        "\xE2\x80\x99",          "\xE2\x80\x89"};
    for (int32_t i = 0; i < COUNT_OF(marks); i++) {
        const char *start = d->at;
        int length = 3;
        while ((length == 3 || (length == 2 && *marks[i] == ',')) && take(d, marks[i])) {
            d->points += i == 0;
            length = take_digits(d);
        }
        if (d->at != start)
            return length == 3;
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

bool parse_scaled(span text, char decimal_mark, int power, number *result)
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
    d.exponent += power;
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

static const uint64_t EACH_BYTE = UINT64_MAX / 255;

// One to eight characters less '0', with the last in the highest byte and zeros before the first.
static uint64_t load_digits(const char *at, int length)
{
    uint64_t word = 0;
    if (length >= 4) {
        uint32_t head;
        uint32_t tail;
        memcpy(&head, at, sizeof head);
        memcpy(&tail, at + length - 4, sizeof tail);
        word = head | (uint64_t)tail << 8 * (length - 4);
    } else {
        for (int i = 0; i < length; i++)
            word |= (uint64_t)(uint8_t)at[i] << 8 * i;
    }
    return (word ^ EACH_BYTE * '0') << 8 * (8 - length);
}

// Joins neighbours into numbers of two digits, then four, then eight.
static uint32_t join_digits(uint64_t word)
{
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    return (uint32_t)(word * 10000 + (word >> 32));
}

// Most numbers are a few digits around a mark. These are read as one word, with no loop to
// mispredict.
static bool parse_short(span text, char decimal_mark, number *result)
{
    int negative = *text.text == '-';
    const char *at = text.text + negative;
    if (text.length - (size_t)negative - 1 >= sizeof(uint64_t))
        return false;
    int length = (int)text.length - negative;
    uint64_t word = load_digits(at, length);
    uint64_t others = ((word + EACH_BYTE * (0x80 - 10)) | word) & EACH_BYTE * 0x80;
    int marks = others != 0;
    int places = marks ? __builtin_clzll(others) / 8 : 0;
    if (marks) {
        if ((others & (others - 1)) || !places || at[length - 1 - places] != decimal_mark)
            return false;
        uint64_t before = (others >> 7) - 1;
        word = (word & before) << 8 | (word & ~before << 8);
    }
    uint32_t digits = join_digits(word);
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
           (parse_short(text, decimal_mark, result) || parse_scaled(text, decimal_mark, 0, result));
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
