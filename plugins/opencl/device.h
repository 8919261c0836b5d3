// An open OpenCL device.
#ifndef OPENCL_DEVICE_H
#define OPENCL_DEVICE_H

#include "runtime/api.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define MAX_PLATFORMS 16
#define RING_LENGTH 4

// Pinned memory through which uploads go, so that they do not wait for the running step.
typedef struct staging {
    cl_mem memory;
    char *bytes;
    size_t used;
    cl_event drained; // or NULL
} staging;

struct api_device {
    const nn_host *host;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    char build_options[96];
    bool compiles_in_turn;       // one source at a time in a process
    struct compilers *compilers; // NULL except while there are many to compile
    bool software;
    uint64_t buffers_made;
    staging stagings[RING_LENGTH];
    int current_staging;
    // Markers in the queue, which keep the host from running far ahead of the device.
    cl_event markers[RING_LENGTH];
    int next_marker;
    int32_t unmarked_dispatches;
    double unmarked_seconds;
};

struct nn_buffer {
    cl_mem memory;
    uint64_t serial; // a driver reuses handles, but this is never reused
};

// NN_OK for CL_SUCCESS. Otherwise tells the host that `action` failed.
nn_status opencl_check(const api_device *device, cl_int code, const char *action);

// The same where accepted work may have been dropped, after which the context cannot go on.
nn_status opencl_check_queued(const api_device *device, cl_int code, const char *action);

// Waits for *event, if there is one, and replaces it by a marker of all work so far, or by NULL.
nn_status opencl_renew(api_device *device, cl_event *event, bool mark);

// ---- program.c, which needs only the device's id and context

// Sets build_options and compiles_in_turn.
void opencl_learn_compiler(api_device *device);

// Each gives NULL on failure, and the reason to `log` unless that is NULL.
cl_program opencl_build(const api_device *device, const char *text, gpu_text *log);
cl_program opencl_load(const api_device *device, gpu_blob binary, gpu_text *log);

gpu_blob opencl_binary_of(cl_program program);

#endif
