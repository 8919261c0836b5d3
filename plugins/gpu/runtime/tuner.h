// Times the ways that the kernels offer, and remembers the winners on disk.
#ifndef GPU_RUNTIME_TUNER_H
#define GPU_RUNTIME_TUNER_H

#include "schedule.h"

// Winners are listed as "\nPROBLEM\tWAY\t". A plan's workspace is sized before the plan is
// prepared, so a choice cannot change while a device is open: new winners serve later contexts.
typedef struct gpu_tuner {
    bool searching; // NN_GPU_TUNE=1
    gpu_text known; // when the device was opened
    gpu_text found; // since then

    // During a trial, gpu_choose gives way number `trial`, and notes what it was asked.
    int32_t trial;
    int32_t way_count;
    gpu_phrase problem;
    gpu_phrase ways[GPU_MAX_WAYS];
} gpu_tuner;

void gpu_tuner_open(nn_queue *queue);
void gpu_tuner_close(gpu_tuner *tuner);

// Searches each of the plan's problems that has no winner yet.
nn_status gpu_tune(nn_queue *queue, const nn_plan *plan);

#endif
