// The plugin under test, reached without the core.
#ifndef HARNESS_PLUGIN_H
#define HARNESS_PLUGIN_H

#include <nngrad/plugin.h>

// Finds the plugin that the core has opened as `device_id`.
bool find_tested_plugin(const char *device_id);

const nn_plugin *tested_plugin(void);
int32_t tested_device_index(void);

#endif
