// Values as the tools print them: in JSON, and for people.
#ifndef COMMON_FORMAT_H
#define COMMON_FORMAT_H

#include <stdint.h>

// Each prints one JSON value on stdout. NULL and a number that is not finite print as null, and a
// byte that is not UTF-8 as U+FFFD.
void print_json_text(const char *text);
void print_json_number(double number);

typedef struct short_text {
    char text[32];
} short_text;

// Such as "1.5 GiB".
short_text format_bytes(int64_t bytes);

#endif
