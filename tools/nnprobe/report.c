// What nnprobe found, printed for people or as JSON.
#include "report.h"

#include "common/format.h"
#include "details.h"

#include <stdio.h>
#include <string.h>

enum { VALUE_COLUMN = 25, LINE_WIDTH = 100 };

static const char *const kind_names[] = {
    [NN_DEVICE_CPU] = "cpu", [NN_DEVICE_GPU] = "gpu", [NN_DEVICE_SOFTWARE] = "software"};

// The plugin's own kernels, or those of plugin.h that it lacks. NULL past the last.
static const char *kernel_at(const nn_plugin_info *plugin, bool native, int32_t position)
{
    if (native)
        return position < plugin->kernel_count ? plugin->kernels[position] : NULL;
    const char *name = NULL;
    for (int32_t i = 0; position >= 0 && (name = nn_kernel_name(i)); i++) {
        bool present = false;
        for (int32_t j = 0; j < plugin->kernel_count; j++)
            present = present || strcmp(plugin->kernels[j], name) == 0;
        position -= !present;
    }
    return name;
}

// An open GPU knows the verdict of its checks. Its counters tell nothing here.
static void add_device_details(json_t *object, const device_report *device)
{
    json_t *details = json_object();
    json_t *open = json_object();
    add_details(details, device->info->details);
    add_details(open, device->open_details);
    if (device->info->kind == NN_DEVICE_CPU)
        json_object_update_new(details, open);
    else
        json_object_update_existing_new(details, open);
    json_object_update_missing_new(object, details);
}

// ---- For people ---------------------------------------------------------------------------------

static void print_label(const char *label)
{
    printf("      %-*s", VALUE_COLUMN - 6, label);
}

static void print_line(const char *label, const char *value)
{
    if (value) {
        print_label(label);
        puts(value);
    }
}

static void print_kernels_text(const nn_plugin_info *plugin, bool native)
{
    print_label(native ? "native" : "decomposed");
    int column = VALUE_COLUMN;
    const char *name = NULL;
    for (int32_t i = 0; (name = kernel_at(plugin, native, i)); i++) {
        if (i > 0 && column + 1 + (int)strlen(name) > LINE_WIDTH)
            column = printf("\n%*s", VALUE_COLUMN, "") - 1;
        column += printf("%s%s", column > VALUE_COLUMN ? " " : "", name);
    }
    puts(column > VALUE_COLUMN ? "" : "none");
}

static void print_device_text(const report *found, const device_report *device)
{
    const nn_device_info *info = device->info;
    printf("%c %s  %s\n", device->selected ? '*' : ' ', info->id, info->name);
    print_line("kind", info->discrete ? "gpu, discrete" : kind_names[info->kind]);
    if (info->memory_bytes)
        print_line("memory", format_bytes(info->memory_bytes).text);
    print_line("same card as", info->same_as);
    json_t *details = json_object();
    add_device_details(details, device);
    print_details(details);
    json_decref(details);
    if (found->with_kernels) {
        print_kernels_text(info->plugin, true);
        print_kernels_text(info->plugin, false);
    }
    print_line(device->tried ? "test FAILED" : "cannot be opened", device->error);
    if (device->tried && !device->error) {
        print_label("test passed");
        printf("matmul %.1f GFLOP/s (f32), bandwidth %.1f GB/s\n", device->trial.matmul_gflops,
               device->trial.bandwidth_gbps);
    }
}

void print_report_text(const report *found)
{
    printf("nngrad %s\n\nPlugin folders\n", nn_version());
    for (int32_t i = 0; nn_probe_folder(found->probe, i); i++)
        printf("  %s\n", nn_probe_folder(found->probe, i));
    printf("\nPlugins\n%s", nn_probe_plugin(found->probe, 0) ? "" : "  none\n");
    const nn_plugin_info *plugin = NULL;
    for (int32_t i = 0; (plugin = nn_probe_plugin(found->probe, i)); i++) {
        printf("  %-8s %-8s %s\n", plugin->name, plugin->loaded ? plugin->version : "-",
               plugin->path);
        print_line(plugin->loaded ? "no device" : "not loaded", plugin->error);
    }
    printf("\nDevices\n%s", found->device_count ? "" : "  none\n");
    for (int32_t i = 0; i < found->device_count; i++)
        print_device_text(found, &found->devices[i]);
    if (found->selected)
        printf("\nSelected (*): %s. NN_BACKEND chooses another.\n", found->selected->info->id);
}

// ---- As JSON ------------------------------------------------------------------------------------

static json_t *describe_kernels(const nn_plugin_info *plugin, bool native)
{
    json_t *names = json_array();
    for (int32_t i = 0; kernel_at(plugin, native, i); i++)
        json_array_append_new(names, json_of_text(kernel_at(plugin, native, i)));
    return names;
}

static json_t *describe_device(const report *found, const device_report *device)
{
    const nn_device_info *info = device->info;
    json_t *described =
        json_pack("{s:o, s:o, s:s, s:I, s:b, s:o, s:o, s:o}", "id", json_of_text(info->id), "name",
                  json_of_text(info->name), "kind", kind_names[info->kind], "memory_bytes",
                  (json_int_t)info->memory_bytes, "discrete", info->discrete, "card",
                  json_of_text(info->card), "same_as", json_of_text(info->same_as), "error",
                  json_of_text(device->error));
    add_device_details(described, device);
    if (found->with_kernels) {
        json_object_set_new(described, "native", describe_kernels(info->plugin, true));
        json_object_set_new(described, "decomposed", describe_kernels(info->plugin, false));
    }
    if (device->tried) {
        json_t *test = json_pack("{s:b}", "passed", !device->error);
        set_number(test, "matmul_gflops", device->trial.matmul_gflops);
        set_number(test, "bandwidth_gbps", device->trial.bandwidth_gbps);
        json_object_set_new(described, "test", test);
    }
    return described;
}

static json_t *describe_plugin(const nn_plugin_info *plugin)
{
    return json_pack("{s:o, s:o, s:o, s:b, s:o}", "name", json_of_text(plugin->name), "path",
                     json_of_text(plugin->path), "version", json_of_text(plugin->version), "loaded",
                     plugin->loaded, "error", json_of_text(plugin->error));
}

json_t *describe_report(const report *found)
{
    json_t *folders = json_array();
    json_t *plugins = json_array();
    json_t *devices = json_array();
    for (int32_t i = 0; nn_probe_folder(found->probe, i); i++)
        json_array_append_new(folders, json_of_text(nn_probe_folder(found->probe, i)));
    for (int32_t i = 0; nn_probe_plugin(found->probe, i); i++)
        json_array_append_new(plugins, describe_plugin(nn_probe_plugin(found->probe, i)));
    for (int32_t i = 0; i < found->device_count; i++)
        json_array_append_new(devices, describe_device(found, &found->devices[i]));
    const char *selected = found->selected ? found->selected->info->id : NULL;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "version", nn_version(), "folders", folders,
                     "plugins", plugins, "devices", devices, "selected", json_of_text(selected),
                     "error", json_of_text(found->error));
}
