// The one file that a user attaches to a bug report.
#include "bundle.h"

#include "common/format.h"
#include "common/options.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- The conformance sample ---------------------------------------------------------------------

// nnconform is installed beside this program. In a process of its own, a driver's crash is a
// result.
static int start_sample(const char *backend, FILE *output, pid_t *child)
{
    char program[PATH_MAX + sizeof "nnconform"] = "";
    if (readlink("/proc/self/exe", program, PATH_MAX) < 0)
        return errno;
    memcpy(strrchr(program, '/') + 1, "nnconform", sizeof "nnconform");
    char *arguments[] = {program, "--quick", "--json", "--", (char *)backend, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
    int error = posix_spawn(child, program, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

// Each line is a case that failed or was skipped, but the last has the totals.
static void read_sample(FILE *output, json_t *sample)
{
    json_t *cases = json_array();
    rewind(output);
    for (json_t *line; (line = json_loadf(output, JSON_DISABLE_EOF_CHECK, NULL));) {
        if (json_object_del(line, "repeat") == 0)
            json_array_append_new(cases, line);
        else
            json_object_update_new(sample, line);
    }
    json_object_set_new(sample, "cases", cases);
}

static json_t *run_sample(const nn_device_info *device)
{
    fprintf(stderr, "nnprobe: running a conformance sample on %s\n", device->id);
    FILE *output = tmpfile();
    pid_t child = 0;
    int status = 0;
    int error = output ? start_sample(device->backend, output, &child) : errno;
    if (!error && waitpid(child, &status, 0) < 0)
        error = errno;
    json_t *sample = json_object();
    if (error)
        json_object_set_new(sample, "error", json_sprintf("nnconform: %s", strerror(error)));
    else if (WIFSIGNALED(status))
        json_object_set_new(sample, "error", json_of_text(strsignal(WTERMSIG(status))));
    else if (WEXITSTATUS(status) > 1)
        json_object_set_new(sample, "error", json_string("nnconform could run no case"));
    if (output) {
        read_sample(output, sample);
        fclose(output);
    }
    return sample;
}

// ---- Nothing personal ---------------------------------------------------------------------------

// A path can hold a user's name, and blanks too. So all goes from the word in which a text's first
// path starts to its last slash.
static void hide_paths(json_t *text)
{
    const char *old = json_string_value(text);
    const char *start = old;
    while (*start && !((start == old || strchr(" =:'\"(", start[-1])) &&
                       start[strspn(start, ".~")] == '/' && strncmp(start, "/dev/", 5) != 0))
        start++;
    if (!*start)
        return;
    json_t *hidden = json_sprintf("%.*s...%s", (int)(start - old), old, strrchr(start, '/'));
    json_string_set(text, hidden ? json_string_value(hidden) : "");
    json_decref(hidden);
}

static void anonymise(json_t *value)
{
    static const char *const private[] = {"folders", "path", "card", "pci_address"};
    for (size_t i = 0; i < sizeof private / sizeof *private; i++)
        json_object_del(value, private[i]);
    for (size_t i = 0; i < json_array_size(value); i++)
        anonymise(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        anonymise(json_object_iter_value(at));
    if (json_is_string(value))
        hide_paths(value);
}

// ---- The file -----------------------------------------------------------------------------------

static json_t *describe_system(void)
{
    struct utsname system = {0};
    uname(&system);
    // The rest of a kernel's release may be the name of whoever built it.
    return json_sprintf("%s %.*s %s", system.sysname, (int)strspn(system.release, "0123456789."),
                        system.release, system.machine);
}

static int save(const json_t *bundle)
{
    char name[64] = "nngrad-report.json";
    FILE *file = NULL;
    for (int number = 1; !(file = fopen(name, "wx")) && errno == EEXIST; number++)
        snprintf(name, sizeof name, "nngrad-report.%d.json", number);
    if (!file)
        return tool_error("cannot write %s: %s", name, strerror(errno));
    bool written = json_dumpf(bundle, file, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) == 0 &&
                   fputc('\n', file) != EOF;
    if (fclose(file) != 0 || !written) {
        int status = tool_error("cannot write %s: %s", name, strerror(errno));
        remove(name);
        return status;
    }
    printf("Wrote %s. Attach it to your bug report.\n", name);
    return 0;
}

int write_bundle(const report *found)
{
    json_t *bundle = describe_report(found);
    json_object_set_new(bundle, "system", describe_system());
    json_object_set(bundle, "messages", found->messages);
    for (int32_t i = 0; i < found->device_count; i++) {
        const device_report *device = &found->devices[i];
        if (device->tried)
            json_object_set_new(json_array_get(json_object_get(bundle, "devices"), (size_t)i),
                                "conformance", run_sample(device->info));
        else
            fprintf(stderr, "nnprobe: %s is software, and is tested only with --backend %s\n",
                    device->info->id, device->info->id);
    }
    anonymise(bundle);
    int status = save(bundle);
    json_decref(bundle);
    return status;
}
