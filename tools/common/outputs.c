// The files that a tool writes: it never destroys another file, or an earlier result unasked.
#include "common/outputs.h"

#include <nngrad/io/arrays.h>

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2 * PATH_MAX + 200 };

// A device, a pipe and an empty file hold nothing that could be lost.
static bool holds_data(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

bool tool_check_output(nn_context *nn, const tool_output *output)
{
    if (!output->path || nn_check_writable(nn, output->path) != NN_OK || !holds_data(output->path))
        return !nn_failed(nn);
    bool is_earlier = output->recognise(nn, output->path, output->user) && !nn_failed(nn);
    if (nn_error_code(nn) == NN_ERROR_MEMORY)
        return false;
    nn_clear_error(nn);
    if (is_earlier)
        return true;
    tool_fail(
        nn, NN_ERROR_FILE,
        "%s would overwrite %s, which is no earlier %s: give another name, or remove the file",
        output->option, output->path, output->kind);
    return false;
}

static void name_backup(const char *path, char *backup, size_t bytes)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *suffix = strrchr(name + 1, '.') ? strrchr(name + 1, '.') : name + strlen(name);
    struct stat status;
    int number = 0;
    do
        snprintf(backup, bytes, "%.*s.%d%s", (int)(suffix - path), path, ++number, suffix);
    while (lstat(backup, &status) == 0);
}

bool tool_keep_earlier(nn_context *nn, const char *path, FILE *notes)
{
    // A write goes through a link, so the file that it points to is the one to keep.
    char target[PATH_MAX];
    struct stat status;
    if (nn_failed(nn) || !holds_data(path))
        return !nn_failed(nn);
    bool is_link = lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
    const char *old = is_link && realpath(path, target) ? target : path;
    char backup[PATH_MAX + 16];
    name_backup(old, backup, sizeof backup);
    // With a second name, it stays in place until the new file is whole. Not every disk has links.
    if (link(old, backup) == 0 || rename(old, backup) == 0) {
        fprintf(notes, "the earlier %s is kept as %s\n", path, backup);
        return true;
    }
    tool_fail(nn, NN_ERROR_FILE, "%s: cannot keep it as %s: %s (see --force)", path, backup,
              strerror(errno));
    return false;
}

void tool_read_start(const char *path, char *start, size_t bytes)
{
    FILE *file = fopen(path, "rb");
    start[file ? fread(start, 1, bytes - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

void tool_fail(nn_context *nn, nn_status code, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    nn_fail(nn, code, message);
}
