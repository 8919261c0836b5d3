// Descriptions of devices, and what to tell a user who has none.
#ifndef GPU_RUNTIME_DEVICES_H
#define GPU_RUNTIME_DEVICES_H

#include "runtime/blob.h"
#include "schedule.h"

#define GPU_MAX_DEVICES 64
#define GPU_UUID_BYTES 16

// A driver that runs on the CPU counts as this many units, so that it sums in the same order on
// every machine.
#define GPU_SOFTWARE_UNITS 4

// A discrete card that reports this many multiprocessors is no slower than a CPU, nor than the
// kernels' guesses in f32.
#define GPU_AMPLE_UNITS 16

typedef struct gpu_description {
    void *handle; // the API's own
    char name[256];
    char driver[320]; // with its version
    char api_version[64];
    char pci_address[16];         // empty if unknown
    uint8_t uuid[GPU_UUID_BYTES]; // zeros if unknown
    uint32_t vendor;              // PCI or Khronos number
    bool software;                // runs on the CPU, whatever a test mode tells the kernels
    bool discrete;
    bool ample;       // see GPU_AMPLE_UNITS; a guessed number does not count
    uint32_t dtypes;  // for the list
    char checks[160]; // their verdict in words; empty until the device is opened
    int64_t memory_bytes;
    const char *no_matrix_units; // why traits.matrix_dtypes is 0; static
    const char *matrix_build;    // the dtypes that the build has them for, if that varies; static
    gpu_traits traits;
} gpu_description;

typedef struct gpu_device_list {
    int32_t count;
    gpu_description devices[GPU_MAX_DEVICES];
} gpu_device_list;

void gpu_set_pci_address(gpu_description *description, uint32_t domain, uint32_t bus,
                         uint32_t device, uint32_t function);

// Of the device, its driver and the library's version.
gpu_digest gpu_device_digest(const gpu_description *description);

// Brings the traits within the kernels' own bounds, and applies NN_GPU_LIMITS.
nn_status gpu_settle_traits(const nn_host *host, gpu_description *description);

static inline void gpu_drop_engines(gpu_traits *traits)
{
    traits->product_engine = NULL;
    traits->attention_engine = NULL;
}

// Adds the members of a JSON object, without its braces.
void gpu_add_details(gpu_text *json, const gpu_description *device);

// Calls host->add_device for each.
nn_status gpu_report_devices(const nn_host *host, const gpu_device_list *list);

// Ends api_list. Where it found no real GPU, `explain` adds the likely reasons: to the failure,
// after `absence`, or to the log if there are software devices. With no reason the user gets
// `remedy`.
nn_status gpu_check_list(const nn_host *host, const gpu_device_list *list,
                         void (*explain)(gpu_text *message), const char *absence,
                         const char *remedy);

// Adds a sentence if a GPU's device node under `root` (normally "/dev") is closed to this user.
void gpu_explain_permissions(gpu_text *message, const char *root);

// Whether the system's loader can find the library.
bool gpu_library_exists(const char *name);

// Tells the host why a call fails, and returns `status`.
nn_status gpu_fail(const nn_host *host, nn_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
nn_status gpu_out_of_memory(const nn_host *host);

#endif
