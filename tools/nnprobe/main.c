// nnprobe: lists the plugins and devices, and says why one is missing.
#include "bundle.h"
#include "common/format.h"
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

static void note_message(void *messages, nn_log_level level, const char *message)
{
    json_array_append_new(messages, json_of_text(message));
    tool_log(NULL, level, message);
}

static nn_context *open_device(report *found, const char *backend)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = backend;
    options.log = note_message;
    options.log_user = found->messages;
    return nn_context_create(&options);
}

// Asks the library, so that the answer is the one that any program would get. A plugin file that
// is named by its path wins over a plugin of the same name.
static void find_selected(report *found, const char *backend)
{
    nn_context *nn = open_device(found, backend);
    found->error = copy_error(nn);
    device_report *selected = NULL;
    for (device_report *device = found->devices; device->info; device++)
        if (strcmp(device->info->id, nn_context_device_id(nn)) == 0 &&
            (!selected || strchr(device->info->backend, '/')))
            selected = device;
    if (selected)
        selected->selected = true;
    found->selected = selected;
    nn_context_destroy(nn);
}

// Only an open device knows its threads, or the verdict of its checks. Software is slow to compile
// for, so it is opened only if it is asked for.
static void examine(report *found, device_report *device)
{
    bool matters = device->info->kind != NN_DEVICE_SOFTWARE || device->selected;
    device->tried = found->with_trials || (found->for_bundle && matters);
    if (!matters && !device->tried)
        return;
    nn_context *nn = open_device(found, device->info->backend);
    if (!nn_failed(nn))
        device->open_details = checked(strdup(nn_context_device_details(nn)));
    if (device->tried)
        device->trial = run_trial(nn);
    device->error = copy_error(nn);
    nn_context_destroy(nn);
}

static int print_report(const report *found, bool json)
{
    if (json)
        print_json_line(describe_report(found), JSON_COMPACT);
    else
        print_report_text(found);
    int status = found->error ? tool_error("%s", found->error) : 0;
    for (const device_report *device = found->devices; device->info; device++)
        if (device->tried && device->error)
            status = tool_error("%s failed the test: %s", device->info->id, device->error);
    return status;
}

static int probe_and_print(report *found, const char *backend, bool json)
{
    nn_probe *probe = checked(nn_probe_create(backend));
    found->probe = probe;
    found->messages = checked(json_array());
    while (nn_probe_device(probe, found->device_count))
        found->device_count++;
    found->devices = checked(calloc((size_t)found->device_count + 1, sizeof *found->devices));
    for (int32_t i = 0; i < found->device_count; i++)
        found->devices[i].info = nn_probe_device(probe, i);
    find_selected(found, backend);
    for (int32_t i = 0; i < found->device_count; i++)
        examine(found, &found->devices[i]);
    int status = found->for_bundle ? write_bundle(found) : print_report(found, json);

    for (device_report *device = found->devices; device->info; device++) {
        free(device->open_details);
        free(device->error);
    }
    free(found->devices);
    free(found->error);
    json_decref(found->messages);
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
        {"report", NULL,
         "write nngrad-report.json for a bug report: devices, a conformance sample and timings",
         .flag = &found.for_bundle},
        {0},
    };
    const tool_description tool = {
        .name = "nnprobe",
        .summary = "List nngrad's plugins and devices, and say why one is missing.",
        .options = options,
        .details = "Plugins are searched for in NN_PLUGIN_PATH, then in nngrad/ beside libnngrad.\n"
                   "The exit status is 1 if NN_BACKEND selects no device, or a test fails.\n"};
    tool_parse(&tool, argc, argv);
    if (found.for_bundle)
        setenv("NN_GPU_CHECK", "1", false); // today's verdict, not the cache's
    return tool_finish(probe_and_print(&found, backend, json));
}
