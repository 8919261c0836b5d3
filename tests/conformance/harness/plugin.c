// Finding the table of the plugin under test.
#include "harness/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static const nn_plugin *table;
static int32_t device_index;

static const nn_plugin *loaded_table(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    void *symbol = library ? dlsym(library, "nn_plugin_entry") : NULL;
    const nn_plugin *(*entry)(void) = NULL;
    memcpy((void *)&entry, (void *)&symbol, sizeof entry);
    return entry ? entry() : NULL;
}

// The core has loaded the file already, and no other of that name.
static int consider_library(struct dl_phdr_info *library, size_t size, void *device_id)
{
    (void)size;
    const nn_plugin *candidate = *library->dlpi_name ? loaded_table(library->dlpi_name) : NULL;
    size_t length = (size_t)(strrchr(device_id, ':') - (const char *)device_id);
    if (candidate && strlen(candidate->name) == length &&
        !strncasecmp(candidate->name, device_id, length))
        table = candidate;
    return table != NULL;
}

bool find_tested_plugin(const char *device_id)
{
    device_index = (int32_t)strtol(strrchr(device_id, ':') + 1, NULL, 10);
    return dl_iterate_phdr(consider_library, (void *)device_id);
}

const nn_plugin *tested_plugin(void)
{
    return table;
}

int32_t tested_device_index(void)
{
    return device_index;
}
