// Files that appear whole and synced, or not at all.
#ifndef FORMATS_SUPPORT_OUTPUT_H
#define FORMATS_SUPPORT_OUTPUT_H

#include "formats/support/report.h"

#include <stdio.h>

typedef struct output {
    reporter to;
    FILE *stream;
    char *target;    // the path with links resolved; NULL for a device or pipe, written directly
    char *temporary; // NULL while the new file has no name
} output;

// `path` must outlive the output. Call output_close whatever this returns.
bool output_open(nn_context *nn, const char *path, output *file);

// The standard output, through a stream of its own. The caller's is flushed first.
bool output_open_standard(nn_context *nn, output *file);

// A failure sticks to the context, so these need no checks.
void output_write(output *file, const void *data, size_t bytes);
void output_print(output *file, const char *format, ...) PRINTF_LIKE(2, 3); // in the C locale

// Puts the content on the disk, still hidden. For several files that must appear together.
void output_sync(output *file);

// Moves the new file into place; or, if the context has failed, drops it and keeps the old one.
nn_status output_close(output *file);

#endif
