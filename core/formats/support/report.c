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

void report(const reporter *to, nn_status code, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    const char *joint = strncmp(format, "line ", strlen("line ")) == 0 ? ", " : ": ";
    int used = snprintf(message, sizeof message, "%.900s%s", to->subject, joint);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);
    printable(message);
    if (to->held)
        error_set(to->held, code, "%s", message);
    else if (to->nn)
        nn_fail(to->nn, code, message);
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
