// Dates and times as people write them.
//
// The text is cut into a time of day and up to three parts of a date, whose lengths and names then
// say which orders are possible. strptime would need each spelling's format in advance.
#include "formats/table/dates.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { LONGEST_MOMENT = 64, FIRST_YEAR = 1000 };

typedef struct part {
    int value;
    int digits; // 0 for the name of a month
} part;

typedef struct pieces {
    const char *at;
    const char *end;
    part parts[3];
    int count;
    char joint; // after the first part
    bool has_time;
    double time;
    int zone; // seconds ahead of UTC
} pieces;

static bool take(pieces *p, const char *text)
{
    size_t length = strlen(text);
    if ((size_t)(p->end - p->at) < length || !span_is_among((span){p->at, length}, &text, 1))
        return false;
    p->at += length;
    return true;
}

static void skip_spaces(pieces *p)
{
    while (take(p, " ") || take(p, "\xC2\xA0") || take(p, "\xE2\x80\xAF"))
        continue;
}

static part take_digits(pieces *p, int most)
{
    part taken = {0};
    for (; p->at < p->end && is_digit(*p->at) && taken.digits < most; taken.digits++)
        taken.value = taken.value * 10 + (*p->at++ - '0');
    return taken;
}

// ---- The time of day ----------------------------------------------------------------------------

static bool take_sixtieths(pieces *p, int *value)
{
    part taken = take_digits(p, 2);
    *value = taken.value;
    return taken.digits == 2 && taken.value <= 60;
}

static bool take_zone(pieces *p)
{
    skip_spaces(p);
    (void)(take(p, "Z") || take(p, "UTC") || take(p, "GMT"));
    int sign = take(p, "+") ? 1 : take(p, "-") ? -1 : 0;
    if (!sign)
        return true;
    part hours = take_digits(p, 2);
    take(p, ":");
    p->zone = sign * (hours.value * 3600 + take_digits(p, 2).value * 60);
    return hours.digits && hours.value <= 14;
}

// From after the hour's colon.
static bool take_time(pieces *p, part hour)
{
    int minutes;
    int seconds = 0;
    double fraction = 0;
    if (p->has_time || hour.digits > 2 || !take_sixtieths(p, &minutes))
        return false;
    if (take(p, ":") && !take_sixtieths(p, &seconds))
        return false;
    if (p->end - p->at > 1 && strchr(".,", *p->at) && is_digit(p->at[1])) {
        p->at++;
        part digits = take_digits(p, 9);
        fraction = digits.value / pow(10, digits.digits);
    }
    skip_spaces(p);
    bool morning = take(p, "AM") || take(p, "a.m.");
    bool afternoon = !morning && (take(p, "PM") || take(p, "p.m."));
    if (morning || afternoon)
        hour.value = hour.value > 12 ? 25 : hour.value % 12 + 12 * afternoon;
    p->has_time = true;
    p->time = hour.value * 3600 + minutes * 60 + seconds + fraction;
    return p->time <= DAY_SECONDS && take_zone(p);
}

// ---- The parts of the date ----------------------------------------------------------------------

// Its number from 1, if the word is three or more letters of a name's start.
static int find_name(span word, const char *const *names, int count)
{
    for (int i = 0; word.length >= 3 && i < count; i++)
        if (strncasecmp_l(word.text, names[i], word.length, c_locale()) == 0)
            return i + 1;
    return 0;
}

static bool add_part(pieces *p, part found)
{
    if (p->count == COUNT_OF(p->parts))
        return false;
    if (!p->count && p->at < p->end)
        p->joint = *p->at;
    p->parts[p->count++] = found;
    return true;
}

static bool take_word(pieces *p)
{
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    static const char *const days[] = {"monday", "tuesday",  "wednesday", "thursday",
                                       "friday", "saturday", "sunday"};
    static const char *const fillers[] = {"st", "nd", "rd", "th", "of", "at", "T"};
    span word = {p->at, 0};
    for (; p->at < p->end && is_ascii_letter(*p->at); p->at++)
        word.length++;
    int month = find_name(word, months, COUNT_OF(months));
    if (month)
        return add_part(p, (part){month, 0});
    return find_name(word, days, COUNT_OF(days)) ||
           (p->count && span_is_among(word, fillers, COUNT_OF(fillers)));
}

static bool take_piece(pieces *p)
{
    if (is_ascii_letter(*p->at))
        return take_word(p);
    if (is_digit(*p->at)) {
        part digits = take_digits(p, 5);
        if (take(p, ":"))
            return take_time(p, digits);
        return (digits.digits <= 2 || digits.digits == 4) && add_part(p, digits);
    }
    const char *before = p->at;
    skip_spaces(p);
    return p->at > before || take(p, ",") ||
           (p->count && (take(p, "-") || take(p, "/") || take(p, ".") || take(p, "年") ||
                         take(p, "月") || take(p, "日")));
}

// As in POSIX, 69 is 1969 and 68 is 2068.
static double midnight(part year, part month, part day)
{
    if (year.digits == 2)
        year.value += year.value < 69 ? 2000 : 1900;
    if (year.value < FIRST_YEAR || month.digits > 2 || !day.digits || day.digits > 2 ||
        month.value < 1 || month.value > 12 || day.value < 1 || day.value > 31)
        return NAN;
    struct tm date = {
        .tm_year = year.value - 1900, .tm_mon = month.value - 1, .tm_mday = day.value};
    double seconds = (double)timegm(&date);
    return date.tm_mday == day.value ? seconds : NAN;
}

// A month stands for its first day. 2024.1 is a number, and Jan 24 may lack its year or its day.
static double month_start(const pieces *p)
{
    bool year_first = p->parts[0].digits == 4;
    part year = p->parts[!year_first];
    part month = p->parts[year_first];
    bool joined = !month.digits || p->joint == '-' || p->joint == '/' || p->joint & 0x80;
    bool likely = year.value >= 1800 && year.value <= 2200;
    return joined && likely && !p->has_time ? midnight(year, month, (part){1, 1}) : NAN;
}

static void place_parts(const pieces *p, moment *result)
{
    const part *at = p->parts;
    double *seconds = result->seconds;
    if (p->count == 2) {
        *seconds = month_start(p);
    } else if (at[0].digits == 4) {
        *seconds = midnight(at[0], at[1], at[2]);
    } else if (!at[0].digits) {
        *seconds = midnight(at[2], at[0], at[1]);
    } else if (!at[1].digits) {
        *seconds = midnight(at[2], at[1], at[0]);
    } else if (p->joint != ' ' && p->joint != ',') {
        result->needs_order = true;
        result->dotted = p->joint == '.';
        seconds[NN_DATE_DMY] = midnight(at[2], at[1], at[0]);
        seconds[NN_DATE_MDY] = midnight(at[2], at[0], at[1]);
        seconds[NN_DATE_YMD] = midnight(at[0], at[1], at[2]);
    }
}

bool parse_moment(span text, moment *result)
{
    pieces p = {.at = text.text, .end = text.text + text.length};
    if (text.length > LONGEST_MOMENT)
        return false;
    while (p.at < p.end)
        if (!take_piece(&p))
            return false;
    *result = (moment){.has_date = p.count > 0, .seconds = {NAN, NAN, NAN, NAN}};
    if (p.count > 1)
        place_parts(&p, result);
    else if (!p.count && p.has_time && !p.zone && is_digit(*text.text)) // 10:00-11:00 is a range
        result->seconds[0] = 0;
    bool any = false;
    for (int order = DATE_ORDERS - 1; order >= 0; order--) {
        result->seconds[order] = result->seconds[result->needs_order ? order : 0] + p.time - p.zone;
        any |= !isnan(result->seconds[order]);
    }
    return any;
}

double compact_date(double digits)
{
    if (!(digits >= 19000101 && digits <= 21001231) || digits != floor(digits))
        return NAN;
    int date = (int)digits;
    return midnight((part){date / 10000, 4}, (part){date / 100 % 100, 2}, (part){date % 100, 2});
}
