// Running a plan, and waiting for the device.
#ifndef RUNTIME_RUN_H
#define RUNTIME_RUN_H

#include "plan/plan.h"

// Runs the plan on what the caller has put in its `leaves`, with the outline's scalars. On success
// its `results` hold storage, until release_results.
bool run_plan(nn_context *nn, plan *self, const nn_number *scalars);

// `offset` is 0 unless a buffer is an address.
static inline nn_buffer *part_of_buffer(nn_buffer *whole, int64_t offset)
{
    return (nn_buffer *)((char *)whole + offset);
}

// Runs a plan whose `buffers` the caller has filled in.
bool run_bound_plan(nn_context *nn, plan *self, const nn_number *scalars);

// loop.c: the host's work for a loop of the outer plan, which is running.
bool run_loop(nn_context *nn, const plan *outer, const host_call *host);

// A reference to the storage of one of the run's targets, which is not stored in place. If it is an
// output, a fault that turns up later spoils it.
storage *take_result(nn_context *nn, const plan *self, int32_t target, bool is_output);
void release_results(nn_context *nn, plan *self);

// Waits for the device. A fault record becomes the context's error.
bool wait_for_device(nn_context *nn);

#endif
