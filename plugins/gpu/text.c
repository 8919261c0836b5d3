// A growing string.
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPARE_BYTES 256 // room for a usual line, so that most are formatted only once

static bool reserve(gpu_text *text, size_t more)
{
    if (!text->failed && text->length + more > text->capacity) {
        size_t capacity = 2 * (text->length + more);
        char *bytes = realloc(text->bytes, capacity);
        text->failed = !bytes;
        if (bytes) {
            text->bytes = bytes;
            text->capacity = capacity;
        }
    }
    return !text->failed;
}

void text_add_list(gpu_text *text, const char *format, va_list arguments)
{
    size_t needed = SPARE_BYTES;
    while (reserve(text, needed)) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(text->bytes + text->length, room, format, copy);
        va_end(copy);
        text->failed = length < 0;
        needed = (size_t)length + 1;
        if (!text->failed && needed <= room) {
            text->length += (size_t)length;
            return;
        }
    }
}

void text_add(gpu_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

void text_append(gpu_text *text, const char *bytes, size_t length)
{
    if (!reserve(text, length + 1))
        return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = 0;
}

const char *text_string(const gpu_text *text)
{
    return text->bytes && !text->failed ? text->bytes : "";
}

void text_free(gpu_text *text)
{
    free(text->bytes);
    *text = (gpu_text){0};
}

gpu_phrase gpu_format(const char *format, ...)
{
    gpu_phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}
