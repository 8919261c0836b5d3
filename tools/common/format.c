// Values as the tools print them: in JSON, and for people.
#include "common/format.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

json_t *json_of_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    char *plain = value ? NULL : strdup(text);
    for (char *at = plain; at && *at; at++)
        *at = *at & 0x80 ? '?' : *at;
    value = value ? value : json_string(plain);
    free(plain);
    return value;
}

json_t *json_of_number(double number)
{
    if (!isfinite(number))
        return json_null();
    bool is_whole = number == floor(number) && fabs(number) < 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

void set_number(json_t *object, const char *name, double number)
{
    json_object_set_new(object, name, json_of_number(number));
}

void print_json_line(json_t *value, size_t flags)
{
    json_dumpf(value, stdout, flags | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
}

short_text format_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; fabs(amount) >= 1024; unit++)
        amount /= 1024;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
