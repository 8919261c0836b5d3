// The plugins and devices of this machine, for a device menu or a diagnosis.
#ifndef NNGRAD_PROBE_H
#define NNGRAD_PROBE_H

#include <nngrad/types.h>

#ifdef __cplusplus
extern "C" {
#endif

// A probe owns the structs and texts that it hands out. The structs only ever gain fields at
// their end.
typedef struct nn_probe nn_probe;

typedef struct nn_plugin_info {
    size_t size;
    const char *name;
    const char *path;
    const char *version; // NULL unless loaded
    const char *error;   // why it did not load, or has no device; else NULL
    bool loaded;
    int32_t kernel_count;
    const char *const *kernels; // the names of those that it registers
} nn_plugin_info;

typedef struct nn_device_info {
    size_t size;
    const char *id;      // such as "vulkan:0"
    const char *backend; // opens this device, as nn_context_options.backend
    const char *name;
    const nn_plugin_info *plugin;
    nn_device_kind kind;
    bool discrete; // a GPU with memory of its own
    int64_t memory_bytes;
    const char *card;    // such as a PCI address, or NULL
    const char *same_as; // the id of an earlier device that is the same card, or NULL
    const char *details; // a JSON object from the plugin, or NULL
    bool may_be_slow;    // a GPU that "auto" takes only after timing it against the CPU
} nn_device_info;

// Loads every plugin in the search path, and any plugin file that `backend` names (NULL:
// NN_BACKEND), and lists their devices without opening one. NULL only if memory runs out.
NN_API nn_probe *nn_probe_create(const char *backend);
NN_API void nn_probe_destroy(nn_probe *probe);

// Each gives the item at this position, or NULL past the last. The folders are those searched, in
// order.
NN_API const char *nn_probe_folder(const nn_probe *probe, int32_t position);
NN_API const nn_plugin_info *nn_probe_plugin(const nn_probe *probe, int32_t position);
NN_API const nn_device_info *nn_probe_device(const nn_probe *probe, int32_t position);

// The kernels that plugin.h describes, the primitives first; NULL past the last.
NN_API const char *nn_kernel_name(int32_t position);

#ifdef __cplusplus
}
#endif

#endif
