// Failures that name their file, and allocation that reports its own.
#include "formats/support/report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *printable(char *text)
{
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' && *at != '\n')
            *at = '?';
    return text;
}

// Gives the length of the whole message, however little of it fits.
static PRINTF_LIKE(4, 0) size_t spell_out(char *message, size_t bytes, const reporter *to,
                                          const char *format, va_list arguments)
{
    const char *joint = strncmp(format, "line ", strlen("line ")) == 0 ? ", " : ": ";
    size_t length = (size_t)snprintf(message, bytes, "%s%s", to->subject, joint);
    size_t used = length < bytes ? length : bytes - 1;
    va_list copy;
    va_copy(copy, arguments);
    length += (size_t)vsnprintf(message + used, bytes - used, format, copy);
    va_end(copy);
    return length;
}

static PRINTF_LIKE(3, 0) void report_list(const reporter *to, nn_status code, const char *format,
                                          va_list arguments)
{
    char start[MESSAGE_BYTES]; // all that is left of a long message when memory has run out
    size_t length = spell_out(start, sizeof start, to, format, arguments);
    char *whole = length >= sizeof start && length < INT32_MAX ? malloc(length + 1) : NULL;
    if (whole)
        spell_out(whole, length + 1, to, format, arguments);
    const char *message = printable(whole ? whole : start);
    if (to->held)
        error_set(to->held, code, "%s", message);
    else if (to->nn)
        nn_fail(to->nn, code, message);
    free(whole);
}

void report(const reporter *to, nn_status code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report_list(to, code, format, arguments);
    va_end(arguments);
}

void report_system(const reporter *to, const char *action)
{
    int cause = errno;
    report(to, cause == ENOMEM ? NN_ERROR_MEMORY : NN_ERROR_FILE, "cannot %s: %s", action,
           strerror(cause));
}

void *allocate(const reporter *to, size_t count, size_t item_bytes)
{
    void *block = count && item_bytes ? calloc(count, item_bytes) : calloc(1, 1);
    if (!block)
        report(to, NN_ERROR_MEMORY, "out of memory for %zu items of %zu bytes", count, item_bytes);
    return block;
}

char *copy_text(const reporter *to, const char *text)
{
    return format_text(to, "%s", text);
}

char *format_text(const reporter *to, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        return text;
    report(to, NN_ERROR_MEMORY, "out of memory");
    return NULL;
}

bool reserve(const reporter *to, void *items, size_t *capacity, size_t wanted, size_t item_bytes)
{
    if (wanted <= *capacity)
        return true;
    size_t room = *capacity + *capacity / 2 + 8;
    if (room < wanted)
        room = wanted;
    void *block;
    memcpy(&block, items, sizeof block);
    block = reallocarray(block, room, item_bytes);
    if (!block)
        return OUT_OF_MEMORY(to);
    memcpy(items, &block, sizeof block);
    *capacity = room;
    return true;
}

void *reallocate_or_report(void *to, void *block, size_t bytes)
{
    void *resized = bytes ? realloc(block, bytes) : NULL;
    if (!bytes)
        free(block);
    else if (!resized)
        report(to, NN_ERROR_MEMORY, "out of memory for %zu bytes", bytes);
    return resized;
}
