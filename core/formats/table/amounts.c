// Numbers with a currency, a percent sign or a unit.
#include "formats/table/numbers.h"

#include <string.h>
#include <utf8proc.h>

// Whether there were any.
static bool take_spaces(span *text)
{
    static const char *const spaces[] = {" ", "\xC2\xA0", "\xE2\x80\xAF"};
    size_t before = text->length;
    for (int32_t i = 0; i < COUNT_OF(spaces); i++)
        while (take_start(text, spaces[i]) || take_end(text, spaces[i]))
            continue;
    return text->length < before;
}

static bool take_minus(span *text)
{
    return take_start(text, "-") || take_start(text, "\xE2\x88\x92");
}

static bool take_brackets(span *text)
{
    span inside = *text;
    if (!take_start(&inside, "(") || !take_end(&inside, ")"))
        return false;
    *text = inside;
    take_spaces(text);
    return true;
}

// A sign such as € or R$, or a currency's code or short name.
static bool is_currency(span unit)
{
    static const char *const known[] = {
        "USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "RMB",  "INR", "BRL",
        "MXN", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "RUB", "ZAR", "KRW",  "HKD", "SGD",
        "kr",  "kr.", "Fr.", "Rs",  "Rs.", "Rp",  "zł",  "Kč",  "руб", "руб.", "円",  "元"};
    const char *end = unit.text + unit.length;
    const char *sign = unit.text;
    while (sign < end && sign - unit.text < 2 && *sign >= 'A' && *sign <= 'Z')
        sign++;
    uint32_t code;
    int length = sign < end ? utf8_decode(sign, end, &code) : 0;
    if (length && sign + length == end && utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_SC)
        return true;
    return span_is_among(unit, known, COUNT_OF(known));
}

// Without a space only the common ones, since "3A" and "1st" are no amounts.
static bool is_unit(span unit, bool spaced)
{
    static const char *const common[] = {"kg", "mg", "lb", "lbs", "oz",  "km",   "cm",  "mm",  "ml",
                                         "ms", "m²", "m³", "°",   "°C",  "°F",   "kW",  "kWh", "GB",
                                         "MB", "Hz", "cc", "hp",  "mph", "km/h", "min", "‰"};
    bool word =
        (is_ascii_letter(*unit.text) || *unit.text & 0x80) && !memchr(unit.text, ' ', unit.length);
    return (spaced && word) || span_is_among(unit, common, COUNT_OF(common));
}

static unit_kind kind_of_unit(span unit, bool before, bool spaced)
{
    if (span_is(unit, "%") || span_is(unit, "％"))
        return UNIT_PERCENT;
    if (is_currency(unit))
        return UNIT_CURRENCY;
    return !before && is_unit(unit, spaced) ? UNIT_WORD : UNIT_NONE;
}

// Cuts the unit off the text, at one end or the other.
static bool take_unit(span *text, amount *result)
{
    const char *end = text->text + text->length;
    const char *first = text->text;
    while (first < end && !is_digit(*first) && !strchr("-(", *first))
        first++;
    bool mark = first > text->text && first < end && strchr(".,", first[-1]);
    first -= mark && !(first - 1 > text->text && is_ascii_letter(first[-2])); // $.50, but Rs.50
    const char *last = end;
    while (last > first && !is_digit(last[-1]) && !strchr("-)", last[-1]))
        last--;
    span before = {text->text, (size_t)(first - text->text)};
    span unit = before.length ? before : (span){last, (size_t)(end - last)};
    *text = (span){first, (size_t)((before.length ? end : last) - first)};
    bool spaced = take_spaces(&unit);
    if (!unit.length || unit.length >= sizeof result->unit)
        return !unit.length;
    result->kind = kind_of_unit(unit, before.length > 0, spaced);
    memcpy(result->unit, unit.text, unit.length);
    return result->kind != UNIT_NONE;
}

// Dollars, pounds, yen and rupees have a decimal point; other money with three places is in doubt.
static void weigh_evidence(span digits, char decimal_mark, amount *result)
{
    static const char *const pointed[] = {"$", "US$", "£", "¥", "￥", "₹"};
    if (result->size.evidence == EVIDENCE_AMBIGUOUS && decimal_mark == '.' &&
        memchr(digits.text, ',', digits.length) &&
        span_is_among(span_of(result->unit), pointed, COUNT_OF(pointed)))
        result->size.evidence = EVIDENCE_NONE;
}

bool parse_amount(span text, char decimal_mark, amount *result)
{
    enum { LONGEST_AMOUNT = 64 };
    *result = (amount){0};
    if (text.length > LONGEST_AMOUNT)
        return false;
    result->bracketed = take_brackets(&text);
    int minuses = take_start(&text, "+") ? 0 : take_minus(&text);
    if (!take_unit(&text, result))
        return false;
    result->bracketed = result->bracketed || take_brackets(&text);
    if (result->kind == UNIT_CURRENCY && span_is(text, "-")) // an accountant's zero
        return true;
    minuses += result->bracketed + take_minus(&text);
    if (minuses > 1 || !text.length || strchr("+-", *text.text) ||
        !parse_scaled(text, decimal_mark, result->kind == UNIT_PERCENT ? -2 : 0, &result->size))
        return false;
    weigh_evidence(text, decimal_mark, result);
    if (minuses) {
        int32_t places = result->size.packed & (PACKED_PLACES - 1);
        result->size.value = 0 - result->size.value;
        if (result->size.packed != PACKED_EMPTY)
            result->size.packed = places - (result->size.packed - places);
    }
    return true;
}
