// The files that a tool writes: it never destroys another file, or an earlier result unasked.
#include "common/outputs.h"

#include <nngrad/io/arrays.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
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

static bool holds_model(int folder)
{
    return faccessat(folder, "config.json", F_OK, 0) == 0 ||
           faccessat(folder, "adapter_config.json", F_OK, 0) == 0;
}

// A new result replaces files, and does not write into them, so second names keep the old ones.
static bool link_files(DIR *folder, const char *backup)
{
    int target = open(backup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool linked = target >= 0;
    struct stat status;
    for (const struct dirent *entry; linked && (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            linked =
                linkat(dirfd(folder), entry->d_name, target, entry->d_name, AT_SYMLINK_FOLLOW) == 0;
    if (target >= 0)
        close(target);
    return linked;
}

static void keep_folder(nn_context *nn, const char *path, DIR *folder, FILE *notes)
{
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    char backup[PATH_MAX + 16];
    int number = 0;
    int made;
    do
        snprintf(backup, sizeof backup, "%.*s.%d", length, path, ++number);
    while ((made = mkdir(backup, 0777)) != 0 && errno == EEXIST);
    // Not every disk has links.
    if (made == 0 && (link_files(folder, backup) || rename(path, backup) == 0))
        fprintf(notes, "the earlier %s is kept as %s\n", path, backup);
    else
        tool_fail(nn, NN_ERROR_FILE, "%s: cannot keep it as %s: %s (see --force)", path, backup,
                  strerror(errno));
}

bool tool_keep_earlier(nn_context *nn, const char *path, FILE *notes)
{
    DIR *folder = path && !nn_failed(nn) ? opendir(path) : NULL;
    if (folder && holds_model(dirfd(folder)))
        keep_folder(nn, path, folder, notes);
    if (folder)
        closedir(folder);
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
