// Measures how much longer work takes on a device than the kernels guess, to size its submissions.
#ifndef GPU_RUNTIME_PACE_H
#define GPU_RUNTIME_PACE_H

#include "runtime/api.h"

// A driver resets a GPU whose submission runs too long: Panfrost after half a second.
#define GPU_SEGMENT_SECONDS 0.25

// Sets the queue's traits.slowness, from the cache or by measuring, for each precision in which the
// schedule could outlast a submission. `changed` tells whether the schedule must be built again.
nn_status gpu_learn_pace(nn_queue *queue, const gpu_schedule *schedule, bool *changed);

#endif
