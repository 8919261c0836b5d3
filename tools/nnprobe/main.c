// nnprobe: lists the plugins and devices, and says why one is missing.
#include "common/options.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>

static void *checked(void *block)
{
    if (!block)
        exit(tool_error("out of memory"));
    return block;
}

// Without the library's closing advice to run this very program.
static char *copy_error(const nn_context *nn)
{
    if (!nn_failed(nn))
        return NULL;
    const char *message = nn_error_message(nn);
    const char *advice = strstr(message, " Run nnprobe");
    return checked(strndup(message, advice ? (size_t)(advice - message) : strlen(message)));
}

static nn_context *open_device(const char *backend)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = backend;
    options.log = tool_log;
    return nn_context_create(&options);
}

// Asks the library, so that the answer is the one that any program would get. A plugin file that
// is named by its path comes last, and wins over a plugin of the same name.
static void find_selected(report *found, const char *backend)
{
    nn_context *nn = open_device(backend);
    found->error = copy_error(nn);
    device_report *last = NULL;
    for (device_report *device = found->devices; device->info; device++)
        if (strcmp(device->info->id, nn_context_device_id(nn)) == 0)
            last = device;
    if (last)
        last->selected = true;
    found->selected = last;
    nn_context_destroy(nn);
}

// Only an open CPU device knows its threads. Opening a GPU is slow, and tells nothing more.
static void examine(device_report *device, bool with_trial)
{
    bool is_cpu = device->info->kind == NN_DEVICE_CPU;
    if (!is_cpu && !with_trial)
        return;
    nn_context *nn = open_device(device->info->backend);
    if (is_cpu && !nn_failed(nn))
        device->open_details = checked(strdup(nn_context_device_details(nn)));
    if (with_trial)
        device->trial = run_trial(nn);
    device->error = copy_error(nn);
    nn_context_destroy(nn);
}

static int probe_and_print(report *found, const char *backend, bool json)
{
    nn_probe *probe = checked(nn_probe_create(backend));
    found->probe = probe;
    while (nn_probe_device(probe, found->device_count))
        found->device_count++;
    found->devices = checked(calloc((size_t)found->device_count + 1, sizeof *found->devices));
    for (int32_t i = 0; i < found->device_count; i++) {
        found->devices[i].info = nn_probe_device(probe, i);
        examine(&found->devices[i], found->with_trials);
    }
    find_selected(found, backend);
    (json ? print_report_json : print_report_text)(found);

    int status = found->error ? tool_error("%s", found->error) : 0;
    for (device_report *device = found->devices; device->info; device++) {
        if (found->with_trials && device->error)
            status = tool_error("%s failed the test: %s", device->info->id, device->error);
        free(device->open_details);
        free(device->error);
    }
    free(found->devices);
    free(found->error);
    nn_probe_destroy(probe);
    return status;
}

int main(int argc, char **argv)
{
    report found = {0};
    const char *backend = NULL;
    bool json = false;
    const tool_option options[] = {
        {"backend", "NAME", "use this in place of NN_BACKEND", .text = &backend},
        {"json", NULL, "print one JSON object", .flag = &json},
        {"ops", NULL, "say which kernels are native on each device, and which are decomposed",
         .flag = &found.with_kernels},
        {"test", NULL,
         "run a checked computation on each device, and print its matmul rate and bandwidth",
         .flag = &found.with_trials},
        {0},
    };
    const tool_description tool = {
        .name = "nnprobe",
        .summary = "List nngrad's plugins and devices, and say why one is missing.",
        .options = options,
        .details = "Plugins are searched for in NN_PLUGIN_PATH, then in nngrad/ beside libnngrad.\n"
                   "The exit status is 1 if NN_BACKEND selects no device, or a test fails.\n"};
    tool_parse(&tool, argc, argv);
    return tool_finish(probe_and_print(&found, backend, json));
}
