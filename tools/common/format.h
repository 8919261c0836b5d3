// Values as the tools print them: in JSON, and for people.
#ifndef COMMON_FORMAT_H
#define COMMON_FORMAT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// NULL, and a number that is not finite, become null. Text that is not UTF-8 keeps its ASCII.
json_t *json_of_text(const char *text);
json_t *json_of_number(double number);
void set_number(json_t *object, const char *name, double number);

// On stdout, with jansson's flags. Takes the value over.
void print_json_line(json_t *value, size_t flags);

typedef struct short_text {
    char text[32];
} short_text;

// Such as "1.5 GiB".
short_text format_bytes(int64_t bytes);

// From a clock that never goes back.
double seconds_now(void);

#endif
