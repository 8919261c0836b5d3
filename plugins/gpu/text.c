// A growing string.
#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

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

void text_add(gpu_text *text, const char *format, ...)
{
    size_t needed = SPARE_BYTES;
    while (reserve(text, needed)) {
        size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(text->bytes + text->length, room, format, arguments);
        va_end(arguments);
        text->failed = length < 0;
        needed = (size_t)length + 1;
        if (!text->failed && needed <= room) {
            text->length += (size_t)length;
            return;
        }
    }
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
