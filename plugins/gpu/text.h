// A growing string. A failed allocation sticks, so one check at the end is enough.
#ifndef GPU_TEXT_H
#define GPU_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

// Starts as all zeros.
typedef struct gpu_text {
    char *bytes;
    size_t length;
    size_t capacity;
    bool failed;
} gpu_text;

// As printf. Pass no floating-point number: its form would depend on the locale.
void text_add(gpu_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_add_list(gpu_text *text, const char *format, va_list arguments);
void text_append(gpu_text *text, const char *bytes, size_t length);

// The content so far, never NULL.
const char *text_string(const gpu_text *text);

void text_free(gpu_text *text);

// A short string, passed by value: a piece of source, or a name.
typedef struct gpu_phrase {
    char text[96];
} gpu_phrase;

gpu_phrase gpu_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
