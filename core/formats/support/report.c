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
    if (!to->held) {
        nn_fail(to->nn, code, message);
    } else if (to->held->code == NN_OK) {
        to->held->code = code;
        memcpy(to->held->message, message, sizeof message);
    }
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

void copy_sized(void *target, const void *source)
{
    size_t target_size;
    size_t source_size = 0;
    memcpy(&target_size, target, sizeof target_size);
    if (source)
        memcpy(&source_size, source, sizeof source_size);
    if (source_size > sizeof source_size)
        memcpy(target, source, source_size < target_size ? source_size : target_size);
    memcpy(target, &target_size, sizeof target_size);
}

void *object_create(nn_context *nn, const char *subject, size_t bytes)
{
    reporter to = {.nn = nn, .subject = subject};
    reporter *object = nn_failed(nn) ? NULL : allocate(&to, 1, bytes);
    if (!object)
        return NULL;
    *object = (reporter){.nn = nn, .subject = copy_text(&to, subject)};
    if (object->subject)
        return object;
    free(object);
    return NULL;
}

void object_free(void *object)
{
    free((char *)((reporter *)object)->subject);
    free(object);
}

void export_sized(void *theirs, size_t size, const void *ours)
{
    if (!theirs || size < sizeof size)
        return;
    memset(theirs, 0, size);
    memcpy(theirs, &size, sizeof size);
    copy_sized(theirs, ours);
}
