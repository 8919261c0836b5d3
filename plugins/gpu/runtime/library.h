// The kernels of one device: kept in memory, else loaded from disk, else compiled in parallel.
#ifndef GPU_RUNTIME_LIBRARY_H
#define GPU_RUNTIME_LIBRARY_H

#include "runtime/api.h"

typedef struct library_entry library_entry;

typedef struct gpu_library {
    const nn_host *host;
    api_device *device;
    gpu_digest identity; // of the device, its driver and the build options
    library_entry *entries;
    int32_t count;
    int32_t capacity;
    int64_t bytes; // of the entries' binaries
    int64_t clock;
    int64_t compiled;
    int64_t loaded;
} gpu_library;

void gpu_library_open(gpu_library *library, const nn_host *host, api_device *device,
                      const gpu_description *description);
void gpu_library_close(gpu_library *library);

// Fills `kernels`, which starts as NULLs, for the schedule's sources. Give them back with
// gpu_library_release, after a failure too.
nn_status gpu_library_acquire(gpu_library *library, const gpu_schedule *schedule,
                              api_kernel **kernels);
void gpu_library_release(gpu_library *library, api_kernel *const *kernels, int32_t count);

// Builds the kernels of several schedules side by side, and keeps them for later.
nn_status gpu_library_build(gpu_library *library, const gpu_schedule *schedules, int32_t count);

// Drops kernels that no plan uses, down to the capacity. False if too many are in use for that.
bool gpu_library_trim(gpu_library *library);

#endif
