// The temporary folder, files in it, and shell commands.
#include "support/support.h"

#include <ftw.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// Texts stay on this list, so that tests need not free them and leak checkers stay quiet.
typedef struct kept_text {
    struct kept_text *next;
    _Alignas(16) char text[];
} kept_text;

static kept_text *kept_texts;
static char folder[4096];
static pid_t folder_owner;

static char *keep_text(size_t length)
{
    kept_text *kept = calloc(1, sizeof *kept + length + 1);
    if (!kept)
        fail_at(HERE, "no memory for %zu bytes", length);
    kept->next = kept_texts;
    kept_texts = kept;
    return kept->text;
}

static __attribute__((format(printf, 1, 0))) const char *formatted_list(const char *format,
                                                                        va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    char *text = keep_text(length);
    vsnprintf(text, length + 1, format, arguments);
    return text;
}

const char *formatted(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = formatted_list(format, arguments);
    va_end(arguments);
    return text;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    if (getpid() == folder_owner) // not in a forked child
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *temporary_path(const char *name)
{
    if (!folder_owner) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/nngrad-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(folder));
        folder_owner = getpid();
        atexit(remove_folder);
    }
    return *name ? formatted("%s/%s", folder, name) : folder;
}

const char *write_file(const char *name, const void *bytes, size_t size)
{
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(temporary_path(formatted("%.*s", (int)(slash - name), name)), 0700);
    const char *path = temporary_path(name);
    FILE *file = fopen(path, "wb");
    if (!file || (size && fwrite(bytes, 1, size, file) != size) || fclose(file) != 0)
        fail_at(HERE, "cannot write %s", path);
    return path;
}

const char *write_text(const char *name, const char *text)
{
    return write_file(name, text, strlen(text));
}

char *read_file(const char *path, size_t *size)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        fail_at(HERE, "cannot read %s", path);
    char *text = keep_text((size_t)status.st_size);
    assert_int_equal(fread(text, 1, (size_t)status.st_size, file), status.st_size);
    fclose(file);
    if (size)
        *size = (size_t)status.st_size;
    return text;
}

command_result run_command(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *command = formatted_list(format, arguments);
    va_end(arguments);
    const char *out = temporary_path(".stdout");
    const char *err = temporary_path(".stderr");
    // Through the environment, so that it needs no quoting. A failure anywhere in a pipe counts.
    setenv("TEST_COMMAND", command, 1);
    int status =
        system(formatted("cd '%s' && PATH='%s/bin':$PATH bash -o pipefail -c \"$TEST_COMMAND\" "
                         "</dev/null >'%s' 2>'%s'",
                         folder, BUILD_DIRECTORY, out, err));
    status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return (command_result){status, read_file(out, NULL), read_file(err, NULL)};
}

void check_command(place where, command_result result, const char *complaint)
{
    // The shell uses 126 and up for a program that is missing, or that a signal ended.
    bool refused = result.status > 0 && result.status < 126;
    if (complaint ? !refused : result.status != 0)
        fail_at(where, "exit status %d\nstderr: %s\nstdout: %s", result.status, result.err,
                result.out);
    if (complaint)
        check_contains(where, result.err, complaint);
}
