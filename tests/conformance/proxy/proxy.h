// A plugin that stands between the core and the plugin under test, and watches both.
//
// It fails a plan that breaks the promises of plugin.h, so that the core's mistakes are not taken
// for the plugin's, and it can make a device look weaker than it is.
#ifndef PROXY_PROXY_H
#define PROXY_PROXY_H

#include <nngrad/plugin.h>

typedef struct proxy_settings {
    const nn_plugin *plugin;
    int32_t device;
    // Runs one launch at a time, with guard bytes around every buffer, and fails one that changes
    // a byte outside its outputs. New buffers are full of NaN.
    bool guarded;
    bool limited; // the least limits that the contract allows, and neither f64 nor i64
} proxy_settings;

// The backend for the next context. The plugin must be the same each time.
NN_API const char *proxy_backend(proxy_settings settings);

// Whether the device that the proxy last opened has an optional instruction for f32 or f64.
NN_API bool proxy_saw_instruction(nn_opcode opcode, nn_dtype type);

#endif
