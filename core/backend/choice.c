// Reads a backend's name, such as "vulkan:1,cpu", and tries the devices that it stands for.
#include "backend/choice.h"

#include "backend/speed.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// A GPU that is slower than this share of the CPU is passed over. The margin covers noise.
static const double least_share = 0.5;

static const char blanks[] = " \t\r\n";

// The colon of a final ":INDEX", or NULL. Any other colon stays in the name, which then is unknown.
static char *find_index(char *entry)
{
    char *colon = strrchr(entry, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    return digits > 0 && digits < 10 && !colon[1 + digits] ? colon : NULL;
}

static bool parse_request(region *texts, const char *start, size_t length, request *parsed)
{
    while (length && strchr(blanks, start[length - 1]))
        length--;
    parsed->text = text_format(texts, "%.*s", (int)length, start);
    char *name = text_format(texts, "%.*s", (int)length, start);
    if (!parsed->text || !name)
        return false;
    char *colon = find_index(name);
    parsed->index = colon ? (int32_t)strtol(colon + 1, NULL, 10) : NN_NONE;
    if (colon)
        *colon = '\0';
    parsed->name = name;
    parsed->is_path = strchr(name, '/');
    return true;
}

bool choice_parse(region *texts, const char *backend, request_list *requests)
{
    if (!backend || !backend[strspn(backend, ", \t\r\n")])
        backend = "auto";
    request parsed;
    if (!parse_request(texts, backend, strlen(backend), &parsed))
        return false;
    if (parsed.is_path && access(parsed.name, F_OK) == 0) // a path may hold commas
        return LIST_PUSH(texts->memory, *requests, parsed);
    while (*backend) {
        backend += strspn(backend, blanks);
        size_t length = strcspn(backend, ",");
        if (length && !(parse_request(texts, backend, length, &parsed) &&
                        LIST_PUSH(texts->memory, *requests, parsed)))
            return false;
        backend += length + (backend[length] == ',');
    }
    return true;
}

// ---- Which device is best -----------------------------------------------------------------------

static int64_t merit(const found_device *device)
{
    static const int kinds[] = {[NN_DEVICE_GPU] = 2, [NN_DEVICE_CPU] = 1, [NN_DEVICE_SOFTWARE] = 0};
    const char *plugin = device->plugin->info.name;
    int api = strcmp(plugin, "vulkan") == 0 ? 2 : strcmp(plugin, "opencl") == 0;
    return kinds[device->info.kind] * 8 + device->info.discrete * 4 + api;
}

static int compare_devices(const void *first, const void *second)
{
    const found_device *a = *(found_device *const *)first;
    const found_device *b = *(found_device *const *)second;
    if (merit(a) != merit(b))
        return merit(a) > merit(b) ? -1 : 1;
    return a->plugin == b->plugin ? a->index - b->index : strcmp(a->info.id, b->info.id);
}

static void sort_best_first(survey *found)
{
    if (found->devices.count)
        qsort((void *)found->devices.items, (size_t)found->devices.count,
              sizeof *found->devices.items, compare_devices);
}

// ---- Trying them --------------------------------------------------------------------------------

typedef struct attempt {
    survey *found;
    region *texts;
    open_function open;
    void *user;
    const char *reasons; // why each entry failed; NULL if memory ran out
    bool name_entries;   // in the reasons, since there are several
} attempt;

static bool refuse(attempt *self, const char *entry, const char *reason)
{
    if (self->name_entries)
        reason = text_join(self->texts, entry, ": ", reason);
    self->reasons = text_join(self->texts, self->reasons, "; ", reason);
    return false;
}

static bool try_device(attempt *self, const found_device *device)
{
    error_state why = {0};
    if (self->open(self->user, device, &why))
        return true;
    const char *reason = text_format(self->texts, "cannot open %s (%s): %s", device->info.id,
                                     device->info.name, why.message);
    self->reasons = text_join(self->texts, self->reasons, "; ", reason);
    return false;
}

static bool refuse_unknown(attempt *self, const request *wanted)
{
    const char *folders = "";
    for (int32_t i = 0; i < self->found->folders.count; i++)
        folders = text_join(self->texts, folders, ", ", self->found->folders.items[i]);
    const char *reason = NULL;
    if (strchr(wanted->name, ':'))
        reason = "the device index after the colon must be a number, as in cpu:0";
    else if (strstr(wanted->name, ".so"))
        reason =
            text_format(self->texts, "name a plugin file by its path, as in ./%s", wanted->name);
    else if (folders)
        reason = text_format(self->texts, "no plugin libnngrad-%s.so in %s", wanted->name, folders);
    return refuse(self, wanted->text, reason);
}

static bool try_plugin(attempt *self, const request *wanted)
{
    survey *found = self->found;
    found_plugin *plugin =
        wanted->is_path ? survey_add_file(found, wanted->name) : survey_find(found, wanted->name);
    if (!plugin)
        return !wanted->is_path && refuse_unknown(self, wanted);
    if (!survey_ask(found, plugin))
        return false;
    if (!plugin->info.loaded)
        return refuse(
            self, wanted->text,
            text_format(self->texts, "cannot load %s: %s", plugin->info.path, plugin->info.error));
    if (plugin->info.error)
        return refuse(self, wanted->text, plugin->info.error);
    sort_best_first(found);
    for (int32_t i = 0; i < found->devices.count; i++) {
        const found_device *device = found->devices.items[i];
        if (device->plugin == plugin &&
            (wanted->index == NN_NONE || wanted->index == device->index))
            return try_device(self, device);
    }
    return refuse(
        self, wanted->text,
        text_format(self->texts, "%s has no device %d", plugin->info.name, wanted->index));
}

// A GPU's driver reserves gigabytes of address space. With less, some take what the job needs just
// by being listed, and some end the process.
static bool has_room_for_drivers(void)
{
    const rlim_t needed = (rlim_t)2 << 30;
    struct rlimit space;
    struct rlimit data;
    return getrlimit(RLIMIT_AS, &space) != 0 || getrlimit(RLIMIT_DATA, &data) != 0 ||
           (space.rlim_cur >= needed && data.rlim_cur >= needed);
}

// Whether a measurement finds the GPU clearly slower than the CPU. `cpu_rate` starts below zero.
static bool pass_over(attempt *self, const found_device *gpu, double *cpu_rate)
{
    survey *found = self->found;
    double rate = gpu->info.may_be_slow ? speed_of(found, gpu) : 0;
    for (int32_t i = 0; rate > 0 && *cpu_rate < 0 && i < found->devices.count; i++)
        if (found->devices.items[i]->plugin == survey_find(found, "cpu"))
            *cpu_rate = speed_of(found, found->devices.items[i]);
    if (found->texts.memory->error->code != NN_OK)
        self->reasons = NULL;
    if (rate <= 0 || rate >= least_share * *cpu_rate)
        return !self->reasons;
    const char *reason =
        text_format(self->texts,
                    "passed over %s (%s), which multiplies at %.0f%% of the CPU's rate: "
                    "NN_BACKEND=%s takes it all the same",
                    gpu->info.id, gpu->info.name, 100 * rate / *cpu_rate, gpu->info.backend);
    self->reasons = text_join(self->texts, self->reasons, "; ", reason);
    return true;
}

// The devices before this one were passed over, or did not open.
static const found_device *find_stronger(const survey *found, int32_t position)
{
    const found_device *taken = found->devices.items[position];
    const found_device *best = taken;
    for (int32_t i = position + 1; taken->info.card && i < found->devices.count; i++) {
        const found_device *other = found->devices.items[i];
        if (other->info.card && strcmp(other->info.card, taken->info.card) == 0 &&
            other->product_grade > best->product_grade)
            best = other;
    }
    return best == taken ? NULL : best;
}

static bool try_auto(attempt *self)
{
    const request cpu = {"cpu", "cpu", false, NN_NONE};
    survey *found = self->found;
    if (!has_room_for_drivers()) {
        found->host->log(found->host->self, NN_LOG_INFO,
                         "ulimit leaves no room for a GPU's driver");
        return try_plugin(self, &cpu);
    }
    if (!survey_ask_all(found))
        return false;
    sort_best_first(found);
    double cpu_rate = -1;
    for (int32_t i = 0; self->reasons && i < found->devices.count; i++) {
        const found_device *device = found->devices.items[i];
        if (device->info.kind == NN_DEVICE_GPU && !pass_over(self, device, &cpu_rate) &&
            try_device(self, device)) {
            found->stronger = find_stronger(found, i);
            return true;
        }
    }
    if (self->reasons && *self->reasons) // a GPU is there, and the user will wonder why it idles
        found->host->log(found->host->self, NN_LOG_WARNING, self->reasons);
    return self->reasons && try_plugin(self, &cpu);
}

static void report(attempt *self, const char *backend, const char *source)
{
    survey *found = self->found;
    if (!self->reasons || !survey_ask_all(found))
        return;
    sort_best_first(found);
    const char *available = "";
    for (int32_t i = 0; i < found->devices.count; i++)
        available = text_join(self->texts, available, ", ", found->devices.items[i]->info.id);
    if (!available)
        return;
    int length = (int)strlen(self->reasons);
    length -= length && self->reasons[length - 1] == '.';
    error_set(self->texts->memory->error, NN_ERROR_BACKEND,
              "%s%s: %.*s. Available: %s. Run nnprobe for details.",
              backend ? source : "no usable device", backend ? backend : "", length, self->reasons,
              *available ? available : "none");
}

bool choice_open(survey *found, const char *backend, const char *source, open_function open,
                 void *user)
{
    heap *memory = found->texts.memory;
    request_list requests = {0};
    bool opened = false;
    choice_parse(&found->texts, backend, &requests);
    attempt self = {found, &found->texts, open, user, "", requests.count > 1};
    for (int32_t i = 0; !opened && memory->error->code == NN_OK && i < requests.count; i++) {
        const request *wanted = &requests.items[i];
        if (i > 0)
            found->host->log(found->host->self, NN_LOG_INFO, self.reasons);
        opened = text_matches(wanted->text, "auto") ? try_auto(&self) : try_plugin(&self, wanted);
    }
    if (!opened && memory->error->code == NN_OK)
        report(&self, backend && *backend ? backend : NULL, source);
    LIST_FREE(memory, requests);
    return opened;
}
