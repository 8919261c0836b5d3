// The files that a tool writes: it never destroys another file, or an earlier result unasked.
#ifndef COMMON_OUTPUTS_H
#define COMMON_OUTPUTS_H

#include <nngrad/context.h>

#include <stdio.h>

typedef struct tool_output {
    const char *option; // that names it
    const char *path;   // NULL if it is not written
    const char *kind;   // such as "model"
    // Whether the file is of that kind. It may leave the context failed.
    bool (*recognise)(nn_context *nn, const char *path, const void *user);
    const void *user;
} tool_output;

// Before the work: fails if the file cannot be written, or exists and is of another kind.
bool tool_check_output(nn_context *nn, const tool_output *output);

// Just before writing: keeps a file NAME.SUFFIX that is there as NAME.N.SUFFIX, with the first N
// that is free, and says so. The files of a model's folder NAME are kept in NAME.N.
bool tool_keep_earlier(nn_context *nn, const char *path, FILE *notes);

// Copies the start of a file, and ends it with a zero.
void tool_read_start(const char *path, char *start, size_t bytes);

// nn_fail, with a format.
void tool_fail(nn_context *nn, nn_status code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
