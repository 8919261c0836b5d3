// A plan for other traits than the core sized its workspaces for.
#ifndef GPU_RUNTIME_REFIT_H
#define GPU_RUNTIME_REFIT_H

#include "runtime/api.h"

// A copy of the plan, in which each launch that lacks workspace finds it in one more slot.
typedef struct gpu_refit {
    nn_plan plan;
    struct refitted_launch *copies;
    const nn_launch **launches;
    nn_buffer **buffers; // a run's table; the last is the refit's own, or NULL
} gpu_refit;

// The workspace that the launch would ask for on such a device.
int64_t gpu_workspace_bytes(const gpu_traits *traits, const nn_launch *launch);

// `refit` starts as zeros. Free it after a failure too.
nn_status gpu_refit_plan(nn_queue *queue, const gpu_traits *traits, const nn_plan *plan,
                         gpu_refit *refit);
void gpu_refit_free(nn_queue *queue, gpu_refit *refit);

// The table for a run of the copy, from that for the original.
nn_buffer *const *gpu_refit_buffers(gpu_refit *refit, nn_buffer *const *buffers);

#endif
