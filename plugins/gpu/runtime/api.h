// What a GPU API provides to the shared runtime. Each plugin defines these functions once.
//
// Calls on a device take effect in order. One that fails has told the host why.
#ifndef GPU_RUNTIME_API_H
#define GPU_RUNTIME_API_H

#include "runtime/blob.h"
#include "runtime/devices.h"
#include "schedule.h"

#include <sys/queue.h>

typedef struct api_device api_device;
typedef struct api_kernel api_kernel;
typedef struct api_plan api_plan;

extern const char api_name[];

// Describes every device, or fails and says what is missing.
nn_status api_list(const nn_host *host, gpu_device_list *list);

// `description` is an entry of that list. The host outlives the device.
nn_status api_open(const nn_host *host, const gpu_description *description, api_device **opened);
void api_close(api_device *device);

// ---- Memory -------------------------------------------------------------------------------------

nn_status api_allocate(api_device *device, int64_t bytes, nn_buffer **allocated);
void api_release(api_device *device, nn_buffer *buffer);
nn_status api_write(api_device *device, nn_buffer *to, const void *from, int64_t bytes);
nn_status api_copy(api_device *device, nn_buffer *to, nn_buffer *from, int64_t bytes);

// The bytes have arrived when api_wait returns, which must be the next call other than a read.
nn_status api_read(api_device *device, void *to, nn_buffer *from, int64_t bytes);
nn_status api_wait(api_device *device);

// ---- Kernels ------------------------------------------------------------------------------------

// Stands for all that the compiler is told besides the source.
const char *api_build_options(const api_device *device);

// Around the calls of api_compile for that many sources, from that many threads.
void api_begin_compiling(api_device *device, int32_t sources, int32_t threads);
void api_end_compiling(api_device *device);

// These two run on several threads at once, and so never call the host. Both give NULL on failure.
// `binary` is left empty if the driver has none to give.
api_kernel *api_compile(api_device *device, const gpu_source *source, gpu_blob *binary,
                        gpu_text *log);
api_kernel *api_load(api_device *device, const gpu_source *source, gpu_blob binary);
void api_free_kernel(api_device *device, api_kernel *kernel);

// The largest group that can run the kernel. Its registers may allow less than the device does.
int32_t api_thread_limit(api_device *device, api_kernel *kernel);

// ---- Plans --------------------------------------------------------------------------------------

// Dispatches that are submitted together.
typedef struct gpu_segment {
    int32_t first;
    int32_t end;
    double duration; // the sum of their guesses
} gpu_segment;

// A schedule. While it is loaded it has its kernels, and an api_plan that is made from it.
struct nn_prepared {
    const nn_plan *plan;
    struct gpu_refit *refit; // holds `plan` if that is not the core's own; else NULL
    gpu_schedule schedule;
    api_kernel **kernels; // by source
    gpu_segment *segments;
    int32_t segment_count;
    bool may_fault;
    nn_buffer *fault; // for GPU_FAULT_SLOT
    api_plan *api;
    TAILQ_ENTRY(nn_prepared) link; // among the queue's loaded plans
    bool loaded;
};

// If it fails after setting `made`, the caller discards that.
nn_status api_prepare(api_device *device, const nn_prepared *prepared, api_plan **made);
void api_discard(api_device *device, api_plan *plan);

// A run is api_set_words for each dispatch whose words changed, api_bind, and then either
// api_submit for each segment, or api_time, which waits and gives each dispatch's seconds.
nn_status api_set_words(api_device *device, api_plan *plan, int32_t dispatch);
nn_status api_bind(api_device *device, api_plan *plan, nn_buffer *const *buffers);
nn_status api_submit(api_device *device, api_plan *plan, int32_t segment);
nn_status api_time(api_device *device, api_plan *plan, double *seconds);

#endif
