// Files that appear whole and synced, or not at all.
#include "formats/support/output.h"
#include "formats/support/text.h"

#include <nngrad/io/arrays.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_ATTEMPTS = 1000 };

static int open_folder(const output *file, int flags)
{
    char *folder = path_beside(&file->to, file->target, ".");
    int descriptor = folder ? open(folder, flags | O_CLOEXEC, 0666) : -1;
    free(folder);
    return descriptor;
}

// Creates a file under a free name beside the target, or gives such a name to `unnamed`.
static int take_temporary_name(output *file, int unnamed)
{
    char name[64];
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", unnamed);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        snprintf(name, sizeof name, ".nngrad-%ld-%d.tmp", (long)getpid(), attempt);
        char *path = path_beside(&file->to, file->target, name);
        if (!path)
            return -1;
        int result = unnamed >= 0 ? linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW)
                                  : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (result >= 0) {
            file->temporary = path;
            return result;
        }
        free(path);
        if (errno != EEXIST)
            break;
    }
    return -1;
}

// A file without a name leaves nothing behind when the process is killed.
static int create_hidden(output *file)
{
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0) {
        int descriptor = open_folder(file, O_TMPFILE | O_WRONLY);
        if (descriptor >= 0)
            return descriptor;
    }
#endif
    return take_temporary_name(file, -1);
}

static int create(output *file, const char *path)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return -1;
    if (exists && !S_ISREG(old.st_mode))
        return open(path, O_WRONLY | O_CLOEXEC);
    if (exists && access(path, W_OK) != 0)
        return -1;
    file->target = exists ? realpath(path, NULL) : strdup(path);
    int descriptor = file->target ? create_hidden(file) : -1;
    if (descriptor >= 0 && exists)
        fchmod(descriptor, old.st_mode & 0777);
    return descriptor;
}

static bool open_stream(output *file, int descriptor)
{
    file->stream = descriptor >= 0 ? fdopen(descriptor, "wb") : NULL;
    if (file->stream)
        return true;
    report_system(&file->to, "write it");
    if (descriptor >= 0)
        close(descriptor);
    return false;
}

bool output_open(nn_context *nn, const char *path, output *file)
{
    *file = (output){.to = {.nn = nn, .subject = path ? path : "write"}};
    if (!path)
        return BAD_ARGUMENT(&file->to, "the path is NULL");
    return !nn_failed(nn) && open_stream(file, create(file, path));
}

bool output_open_standard(nn_context *nn, output *file)
{
    *file = (output){.to = {.nn = nn, .subject = "the standard output"}};
    fflush(stdout);
    return !nn_failed(nn) && open_stream(file, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
}

void output_write(output *file, const void *data, size_t bytes)
{
    if (bytes && !nn_failed(file->to.nn) && fwrite(data, 1, bytes, file->stream) != bytes)
        report_system(&file->to, "write it");
}

void output_print(output *file, const char *format, ...)
{
    if (nn_failed(file->to.nn))
        return;
    va_list arguments;
    va_start(arguments, format);
    locale_t callers = uselocale(c_locale());
    int length = vfprintf(file->stream, format, arguments);
    uselocale(callers);
    va_end(arguments);
    if (length < 0)
        report_system(&file->to, "write it");
}

void output_sync(output *file)
{
    if (nn_failed(file->to.nn))
        return;
    // EINVAL: the file system has no way to sync.
    if (fflush(file->stream) != 0 ||
        (file->target && fsync(fileno(file->stream)) != 0 && errno != EINVAL))
        report_system(&file->to, "write it");
}

static void publish(output *file)
{
    if ((!file->temporary && take_temporary_name(file, fileno(file->stream)) < 0) ||
        rename(file->temporary, file->target) != 0) {
        report_system(&file->to, "replace it");
        return;
    }
    free(file->temporary);
    file->temporary = NULL;
    // The new name survives a power cut only once its folder is synced.
    int folder = open_folder(file, O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

static nn_status discard(output *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->target);
    return nn_error_code(file->to.nn);
}

nn_status output_close(output *file)
{
    output_sync(file);
    if (file->target && !nn_failed(file->to.nn))
        publish(file);
    return discard(file);
}

nn_status nn_check_writable(nn_context *nn, const char *path)
{
    struct stat status;
    // Opening and closing a pipe would end its reader's input.
    if (path && stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return nn_error_code(nn);
    output file;
    output_open(nn, path, &file);
    return discard(&file);
}
