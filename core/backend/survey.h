// The plugin files that were found and, for those that were asked, their devices.
#ifndef BACKEND_SURVEY_H
#define BACKEND_SURVEY_H

#include "backend/loader.h"

#include <nngrad/probe.h>

typedef struct found_plugin {
    nn_plugin_info info;
    nn_plugin table;
    bool named_by_path;
    bool asked; // its devices are listed, or info.error says why not
} found_plugin;

typedef struct found_device {
    nn_device_info info;
    found_plugin *plugin;
    int32_t index;   // among the plugin's devices
    uint32_t dtypes; // 0 if the plugin does not tell
    int64_t product_grade;
} found_device;

typedef struct survey {
    region texts;        // and the structs that the lists point to
    const nn_host *host; // whose settings and log the plugins get
    text_list folders;
    LIST(found_plugin *) plugins;
    LIST(found_device *) devices;
    const found_device *stronger; // than what "auto" took, for large products on that card; or NULL
} survey;

// These return false or NULL only if memory runs out. A plugin's own failure goes to its info.

// Finds the files in the search path, and loads none. survey_end is safe even after a failure.
bool survey_begin(survey *self, heap *memory, const nn_host *host);
void survey_end(survey *self);

// Adds a file that the user named, and lists its devices.
found_plugin *survey_add_file(survey *self, const char *path);

// Loads the plugin and lists its devices, once.
bool survey_ask(survey *self, found_plugin *plugin);
bool survey_ask_all(survey *self);

// The first plugin of this name in the search path, or NULL.
found_plugin *survey_find(const survey *self, const char *name);

#endif
