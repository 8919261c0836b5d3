// A growing string.
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPARE_BYTES 256 // room for a usual line, so that most are formatted only once
#define NUMBER_BYTES 24 // for any long, with its sign and a terminator

bool text_reserve(gpu_text *text, size_t more)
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

// Writes the digits so that they end at `end`, and returns where they start.
static char *write_digits(char *end, long number)
{
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    do
        *--end = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--end = '-';
    return end;
}

// As vsnprintf, but -1 if the format has more than %s, %d and %ld, or the result does not fit.
static int print_plain(char *bytes, size_t room, const char *format, va_list arguments)
{
    char digits[NUMBER_BYTES] = {0};
    size_t length = 0;
    for (const char *at = format; *at && length < room; at++) {
        if (*at != '%') {
            bytes[length++] = *at;
            continue;
        }
        const char *piece = NULL;
        bool is_long = at[1] == 'l';
        at += 1 + is_long;
        if (*at == 'd')
            piece = write_digits(digits + sizeof digits - 1,
                                 is_long ? va_arg(arguments, long) : va_arg(arguments, int));
        else if (*at == 's' && !is_long)
            piece = va_arg(arguments, const char *);
        if (!piece)
            return -1;
        while (*piece && length < room)
            bytes[length++] = *piece++;
    }
    if (length == room)
        return -1;
    bytes[length] = 0;
    return (int)length;
}

// A plan prints tens of thousands of short pieces, and vsnprintf takes longer to start than
// print_plain takes for one.
static int print(char *bytes, size_t room, const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    int length = print_plain(bytes, room, format, copy);
    va_end(copy);
    return length >= 0 ? length : vsnprintf(bytes, room, format, arguments);
}

void text_add_list(gpu_text *text, const char *format, va_list arguments)
{
    size_t needed = SPARE_BYTES;
    while (text_reserve(text, needed)) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = print(text->bytes + text->length, room, format, copy);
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

void text_append_number(gpu_text *text, long number)
{
    char digits[NUMBER_BYTES];
    const char *first = write_digits(digits + sizeof digits, number);
    text_append(text, first, (size_t)(digits + sizeof digits - first));
}

const char *text_string(const gpu_text *text)
{
    return text->bytes && !text->failed ? text->bytes : "";
}

void text_clear(gpu_text *text)
{
    text->length = 0;
    if (text->bytes)
        text->bytes[0] = 0;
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
    (void)print(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}
