// Values as the tools print them: in JSON, and for people.
#include "common/format.h"

#include <math.h>
#include <stdio.h>

// The length of the valid UTF-8 sequence here, or 0.
static int utf8_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80)
        return 1;
    if (*text < 0xC0 || *text > 0xF4)
        return 0;
    int length = *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    uint32_t code = *text & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    return code < smallest[length] || code > 0x10FFFF || (code >> 11) == 0x1B ? 0 : length;
}

void print_json_text(const char *text)
{
    if (!text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = utf8_length(next);
        if (length == 0 || *next < ' ')
            printf("\\u%04x", length ? *next : 0xFFFD);
        else if (*next == '"' || *next == '\\')
            printf("\\%c", *next);
        else
            fwrite(next, 1, (size_t)length, stdout);
        next += length ? length : 1;
    }
    putchar('"');
}

void print_json_number(double number)
{
    if (!isfinite(number))
        fputs("null", stdout);
    else if (number == floor(number) && fabs(number) < 0x1p53)
        printf("%.0f", number);
    else
        printf("%.9g", number);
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
