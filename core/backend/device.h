// An open device: the chosen plugin, its queue, its limits and its kernels.
#ifndef BACKEND_DEVICE_H
#define BACKEND_DEVICE_H

#include "base/memory.h"

#include <nngrad/context.h>
#include <nngrad/plugin.h>

#include <stdatomic.h>

typedef struct device {
    nn_plugin plugin; // a copy of full size: what an older plugin lacks is zero
    nn_queue *queue;  // NULL unless open
    nn_limits limits;
    nn_host host;
    heap *memory; // its error is the context's
    char id[64];  // such as "vulkan:0"
    char name[256];
    nn_device_kind kind;
    char others[NN_DTYPE_COUNT][96]; // for a dtype that it lacks: advice that names who has it
    char stronger[64];               // the backend to which large products should move, or ""
    int64_t memory_limit;            // 0: none
    int64_t host_bytes;              // the limit in its place, if the device's memory is the host's
    char *cache_directory;
    nn_log_function log;
    void *log_user;
    nn_log_level log_level;
    atomic_bool interrupted;
    char failure[ERROR_MESSAGE_BYTES]; // what the plugin last said through host.fail
} device;

// Chooses and opens a device, by the options and then the NN_* variables. `self` is zeroed, and
// does not move afterwards. On failure sets the error; device_close is still safe.
bool device_open(device *self, const nn_context_options *options, heap *memory);
void device_close(device *self);

// Opens `stronger` in the place of the device, which stays open as `left`. It is tried only once.
// On failure sets the error, and leaves the device as it was.
bool device_open_stronger(device *self, device *left);

// Closes one of those two, and keeps the other in `self`.
void device_settle(device *self, const device *left, bool moves);

// True for NN_OK. Otherwise makes the status of a plugin's call, with what the plugin said, the
// context's error.
bool device_check(device *self, nn_status status);

// The kernel's position in the plugin's table, or NN_NONE.
int32_t device_find_kernel(const device *self, const char *name);

void device_log(const device *self, nn_log_level level, const char *format, ...) PRINTF_LIKE(3, 4);

#endif
