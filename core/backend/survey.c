// Finds plugin files, and asks them for their devices.
#include "backend/survey.h"

#include "base/options.h"
#include "base/text.h"

#include <dirent.h>
#include <fenv.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char file_prefix[] = "libnngrad-";
static const char file_suffix[] = ".so";

// The length of NAME in "libnngrad-NAME.so", or 0.
static int name_length(const char *file)
{
    int length = (int)strlen(file) - (int)strlen(file_prefix) - (int)strlen(file_suffix);
    bool fits = length > 0 && strncmp(file, file_prefix, strlen(file_prefix)) == 0 &&
                strcmp(file + strlen(file_prefix) + length, file_suffix) == 0;
    return fits ? length : 0;
}

static found_plugin *add_plugin(survey *self, const char *path)
{
    found_plugin *plugin = path ? region_allocate(&self->texts, 1, sizeof *plugin) : NULL;
    if (!plugin)
        return NULL;
    const char *file = strrchr(path, '/') + 1;
    int length = name_length(file);
    char *name = length ? text_format(&self->texts, "%.*s", length, file + strlen(file_prefix))
                        : text_format(&self->texts, "%s", file);
    if (!name || !LIST_PUSH(self->texts.memory, self->plugins, plugin))
        return NULL;
    for (char *letter = name; *letter; letter++)
        *letter = ascii_lower(*letter);
    plugin->info = (nn_plugin_info){.size = sizeof plugin->info, .name = name, .path = path};
    return plugin;
}

found_plugin *survey_find(const survey *self, const char *name)
{
    for (int32_t i = 0; i < self->plugins.count; i++) {
        found_plugin *plugin = self->plugins.items[i];
        if (!plugin->named_by_path && text_matches(plugin->info.name, name))
            return plugin;
    }
    return NULL;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(found_plugin *const *)a)->info.path, (*(found_plugin *const *)b)->info.path);
}

static bool scan_folder(survey *self, const char *folder)
{
    DIR *directory = opendir(folder);
    if (!directory)
        return true;
    int32_t first = self->plugins.count;
    bool ok = true;
    for (const struct dirent *entry = NULL; ok && (entry = readdir(directory));) {
        // Two libraries are named like plugins, and their folder may be searched.
        if (name_length(entry->d_name) && strcmp(entry->d_name, "libnngrad-io.so") != 0 &&
            strcmp(entry->d_name, "libnngrad-mpi.so") != 0)
            ok = add_plugin(self, text_format(&self->texts, "%s/%s", folder, entry->d_name));
    }
    closedir(directory);
    if (self->plugins.count > first)
        qsort((void *)(self->plugins.items + first), (size_t)(self->plugins.count - first),
              sizeof *self->plugins.items, compare_paths);
    return ok;
}

static bool was_scanned(const survey *self, int32_t folder)
{
    struct stat mine;
    struct stat earlier;
    for (int32_t i = 0; i < folder && stat(self->folders.items[folder], &mine) == 0; i++) {
        if (stat(self->folders.items[i], &earlier) == 0 && mine.st_dev == earlier.st_dev &&
            mine.st_ino == earlier.st_ino)
            return true;
    }
    return false;
}

bool survey_begin(survey *self, heap *memory, const nn_host *host)
{
    *self = (survey){.texts = {.memory = memory}, .host = host};
    bool ok = loader_find_folders(&self->texts, &self->folders);
    for (int32_t i = 0; ok && i < self->folders.count; i++)
        ok = was_scanned(self, i) || scan_folder(self, self->folders.items[i]);
    return ok;
}

void survey_end(survey *self)
{
    LIST_FREE(self->texts.memory, self->folders);
    LIST_FREE(self->texts.memory, self->plugins);
    LIST_FREE(self->texts.memory, self->devices);
    region_free(&self->texts);
}

// ---- Listing one plugin's devices ---------------------------------------------------------------

typedef struct listing {
    survey *owner;
    found_plugin *plugin;
    int32_t device_count;
    error_state why;
} listing;

static nn_status listing_fail(void *self, nn_status status, const char *message)
{
    listing *current = self;
    error_clear(&current->why);
    if (message)
        error_set(&current->why, NN_ERROR_BACKEND, "%s", message);
    return status;
}

static void listing_log(void *self, nn_log_level level, const char *message)
{
    const nn_host *host = ((listing *)self)->owner->host;
    if (host)
        host->log(host->self, level, message);
}

static bool listing_interrupted(void *self)
{
    (void)self;
    return false;
}

static const char *copy_text(survey *self, const char *text)
{
    return text && *text ? text_format(&self->texts, "%s", text) : NULL;
}

static void listing_add_device(void *self, const nn_device_entry *given)
{
    listing *current = self;
    survey *owner = current->owner;
    found_plugin *plugin = current->plugin;
    nn_device_entry entry = {0};
    sized_read(&entry, sizeof entry, given);
    found_device *device = region_allocate(&owner->texts, 1, sizeof *device);
    if (!device || !LIST_PUSH(owner->texts.memory, owner->devices, device))
        return;
    device->plugin = plugin;
    device->index = current->device_count++;
    device->dtypes = entry.dtypes;
    device->product_grade = entry.product_grade;
    const char *handle = plugin->named_by_path ? plugin->info.path : plugin->info.name;
    device->info = (nn_device_info){
        .size = sizeof device->info,
        .id = text_format(&owner->texts, "%s:%d", plugin->info.name, device->index),
        .backend = text_format(&owner->texts, "%s:%d", handle, device->index),
        .name = copy_text(owner, entry.name && *entry.name ? entry.name : "unnamed device"),
        .plugin = &plugin->info,
        .kind = (uint32_t)entry.kind <= NN_DEVICE_SOFTWARE ? entry.kind : NN_DEVICE_SOFTWARE,
        .discrete = entry.discrete,
        .memory_bytes = entry.memory_bytes,
        .card = copy_text(owner, entry.card),
        .details = copy_text(owner, entry.details),
        .may_be_slow = entry.may_be_slow};
}

static void list_devices(listing *current)
{
    survey *owner = current->owner;
    nn_host host = owner->host ? *owner->host : (nn_host){.size = sizeof host};
    host.self = current;
    host.fail = listing_fail;
    host.log = listing_log;
    host.add_device = listing_add_device;
    host.interrupted = listing_interrupted;
    int32_t before = owner->devices.count;
    nn_status status = current->plugin->table.list(&host);
    if (status == NN_OK && current->device_count > 0) {
        error_clear(&current->why);
        return;
    }
    owner->devices.count = before;
    error_set(&current->why, NN_ERROR_BACKEND, "it found no device");
}

static void describe_loaded(survey *self, found_plugin *plugin)
{
    const nn_plugin *table = &plugin->table;
    const char **names = region_allocate(&self->texts, (size_t)table->kernel_count, sizeof *names);
    for (int32_t i = 0; names && i < table->kernel_count; i++)
        names[i] = table->kernels[i]->name;
    plugin->info.kernels = names;
    plugin->info.kernel_count = table->kernel_count;
    plugin->info.version = table->version;
    plugin->info.loaded = true;
    if (plugin->named_by_path)
        plugin->info.name = table->name;
}

bool survey_ask(survey *self, found_plugin *plugin)
{
    if (plugin->asked)
        return true;
    plugin->asked = true;
    listing current = {.owner = self, .plugin = plugin};
    const found_plugin *first = survey_find(self, plugin->info.name);
    // Drivers are not written for a caller that traps, and some change the mode as they load.
    fenv_t mode;
    feholdexcept(&mode);
    if (!plugin->named_by_path && first != plugin) {
        error_set(&current.why, NN_ERROR_BACKEND, "hidden by %s", first->info.path);
    } else if (loader_load(plugin->info.path, &plugin->table, &current.why)) {
        describe_loaded(self, plugin);
        list_devices(&current);
    }
    fesetenv(&mode);
    plugin->info.error = copy_text(self, current.why.message);
    return self->texts.memory->error->code == NN_OK;
}

bool survey_ask_all(survey *self)
{
    bool ok = true;
    for (int32_t i = 0; ok && i < self->plugins.count; i++)
        ok = survey_ask(self, self->plugins.items[i]);
    return ok;
}

found_plugin *survey_add_file(survey *self, const char *path)
{
    found_plugin *plugin = add_plugin(self, path);
    if (!plugin)
        return NULL;
    plugin->named_by_path = true;
    return survey_ask(self, plugin) ? plugin : NULL;
}
