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
    print_details_text(device->open_details, info->details);
    if (found->with_kernels) {
        print_kernels_text(info->plugin, true);
        print_kernels_text(info->plugin, false);
    }
    print_line(found->with_trials ? "test FAILED" : "cannot be opened", device->error);
    if (found->with_trials && !device->error) {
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

// Prints `before`, which ends in the member's name, and its value.
static void print_member(const char *before, const char *value)
{
    fputs(before, stdout);
    print_json_text(value);
}

static void print_kernels_json(const nn_plugin_info *plugin, bool native)
{
    printf(",\"%s\":[", native ? "native" : "decomposed");
    for (int32_t i = 0; kernel_at(plugin, native, i); i++)
        print_member(i ? "," : "", kernel_at(plugin, native, i));
    putchar(']');
}

static void print_device_json(const report *found, const device_report *device)
{
    static const char taken[] = "{\"id\":0,\"name\":0,\"kind\":0,\"memory_bytes\":0,\"discrete\":0,"
                                "\"card\":0,\"same_as\":0,\"error\":0,\"native\":0,"
                                "\"decomposed\":0,\"test\":0}";
    const nn_device_info *info = device->info;
    print_member("{\"id\":", info->id);
    print_member(",\"name\":", info->name);
    print_member(",\"kind\":", kind_names[info->kind]);
    printf(",\"memory_bytes\":%lld,\"discrete\":%s", (long long)info->memory_bytes,
           info->discrete ? "true" : "false");
    print_member(",\"card\":", info->card);
    print_member(",\"same_as\":", info->same_as);
    print_member(",\"error\":", device->error);
    print_details_json(taken, device->open_details, info->details);
    if (found->with_kernels) {
        print_kernels_json(info->plugin, true);
        print_kernels_json(info->plugin, false);
    }
    if (found->with_trials) {
        printf(",\"test\":{\"passed\":%s,\"matmul_gflops\":", device->error ? "false" : "true");
        print_json_number(device->trial.matmul_gflops);
        fputs(",\"bandwidth_gbps\":", stdout);
        print_json_number(device->trial.bandwidth_gbps);
        putchar('}');
    }
    putchar('}');
}

void print_report_json(const report *found)
{
    print_member("{\"version\":", nn_version());
    fputs(",\"folders\":[", stdout);
    for (int32_t i = 0; nn_probe_folder(found->probe, i); i++)
        print_member(i ? "," : "", nn_probe_folder(found->probe, i));
    fputs("],\"plugins\":[", stdout);
    const nn_plugin_info *plugin = NULL;
    for (int32_t i = 0; (plugin = nn_probe_plugin(found->probe, i)); i++) {
        print_member(i ? ",{\"name\":" : "{\"name\":", plugin->name);
        print_member(",\"path\":", plugin->path);
        print_member(",\"version\":", plugin->version);
        printf(",\"loaded\":%s", plugin->loaded ? "true" : "false");
        print_member(",\"error\":", plugin->error);
        putchar('}');
    }
    fputs("],\"devices\":[", stdout);
    for (int32_t i = 0; i < found->device_count; i++) {
        fputs(i ? "," : "", stdout);
        print_device_json(found, &found->devices[i]);
    }
    print_member("],\"selected\":", found->selected ? found->selected->info->id : NULL);
    print_member(",\"error\":", found->error);
    puts("}");
}
