// An open device, and the plans that run on it.
#ifndef GPU_RUNTIME_QUEUE_H
#define GPU_RUNTIME_QUEUE_H

#include "runtime/api.h"
#include "runtime/library.h"
#include "runtime/refit.h"
#include "runtime/tuner.h"

typedef struct gpu_counters {
    int64_t runs;
    int64_t dispatches;
    int64_t uploads;
    int64_t upload_bytes;
    int64_t downloads; // with those of the fault record
    int64_t download_bytes;
} gpu_counters;

struct nn_queue {
    const nn_host *host;
    gpu_description description;
    api_device *device;
    gpu_library library;
    TAILQ_HEAD(, nn_prepared) loaded; // plans, the one that ran longest ago first
    int32_t loaded_count;
    gpu_tuner tuner;
    nn_buffer *fault;
    gpu_fault_record record; // as last downloaded
    bool record_stale;       // a run since then may have faulted
    bool busy;               // work was queued since the last wait
    gpu_counters counters;
    gpu_text json;
};

// Refuses what is over the device's limit for one buffer.
nn_status gpu_allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer);

// The second takes other traits than the queue's, and finds the workspace that they need.
nn_status gpu_prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **made);
nn_status gpu_prepare_for(nn_queue *queue, const gpu_traits *traits, const nn_plan *plan,
                          nn_prepared **made);
nn_status gpu_run(nn_queue *queue, nn_prepared *prepared, const nn_run *run);
void gpu_discard(nn_queue *queue, nn_prepared *prepared);
int64_t gpu_prepared_bytes(nn_queue *queue, const nn_prepared *prepared);

#endif
