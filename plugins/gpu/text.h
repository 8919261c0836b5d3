// A growing string. A failed allocation sticks, so one check at the end is enough.
#ifndef GPU_TEXT_H
#define GPU_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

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

// Makes room for this many more bytes. False if the text has failed.
bool text_reserve(gpu_text *text, size_t more);

static inline void text_append(gpu_text *text, const char *bytes, size_t length)
{
    if (text->length + length >= text->capacity && !text_reserve(text, length + 1))
        return;
    char *end = text->bytes + text->length;
    text->length += length;
    end[length] = 0;
    memcpy(end, bytes, length);
}

static inline void text_append_string(gpu_text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_append_number(gpu_text *text, long number);

// The content so far, never NULL.
const char *text_string(const gpu_text *text);

// Empties it, and keeps its memory.
void text_clear(gpu_text *text);
void text_free(gpu_text *text);

// A short string, passed by value: a piece of source, or a name.
typedef struct gpu_phrase {
    char text[96];
} gpu_phrase;

gpu_phrase gpu_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
