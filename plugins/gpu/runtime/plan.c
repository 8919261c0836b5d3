// Prepares, runs and times plans.
#include "runtime/queue.h"

#include <stdlib.h>
#include <string.h>

// A desktop resets a GPU whose submission runs for about two seconds.
#define SEGMENT_SECONDS 0.25

// The plans that ran last keep their kernels, however many: those of a loop must not take turns.
#define LOADED_PLANS 32

// ---- Kernels in memory --------------------------------------------------------------------------

static void unload(nn_queue *queue, nn_prepared *prepared)
{
    if (!prepared->loaded)
        return;
    if (prepared->api)
        api_discard(queue->device, prepared->api);
    int32_t count = prepared->schedule.source_count;
    gpu_library_release(&queue->library, prepared->kernels, count);
    memset(prepared->kernels, 0, (size_t)count * sizeof(api_kernel *));
    TAILQ_REMOVE(&queue->loaded, prepared, link);
    queue->loaded_count--;
    prepared->api = NULL;
    prepared->loaded = false;
}

// Makes a plan the latest to have run. To find room for its kernels, those that ran longest ago
// give theirs up, until they run again.
static nn_status load(nn_queue *queue, nn_prepared *prepared)
{
    if (prepared->loaded)
        TAILQ_REMOVE(&queue->loaded, prepared, link);
    TAILQ_INSERT_TAIL(&queue->loaded, prepared, link);
    if (prepared->loaded)
        return NN_OK;
    prepared->loaded = true;
    queue->loaded_count++;
    nn_status status = gpu_library_acquire(&queue->library, &prepared->schedule, prepared->kernels);
    if (status == NN_OK)
        status = api_prepare(queue->device, prepared, &prepared->api);
    if (status != NN_OK)
        unload(queue, prepared);
    while (!gpu_library_trim(&queue->library) && queue->loaded_count > LOADED_PLANS)
        unload(queue, TAILQ_FIRST(&queue->loaded));
    return status;
}

// ---- Plans --------------------------------------------------------------------------------------

static void cut_segments(nn_prepared *prepared)
{
    gpu_segment *segment = NULL;
    for (int32_t i = 0; i < prepared->schedule.dispatch_count; i++) {
        const gpu_dispatch *dispatch = &prepared->schedule.dispatches[i];
        if (!segment || segment->duration + dispatch->duration > SEGMENT_SECONDS) {
            segment = &prepared->segments[prepared->segment_count++];
            segment->first = i;
        }
        segment->end = i + 1;
        segment->duration += dispatch->duration;
        for (int32_t b = 0; b < dispatch->buffer_count; b++)
            prepared->may_fault |= dispatch->slots[b] == GPU_FAULT_SLOT;
    }
}

static nn_status build(nn_queue *queue, nn_prepared *prepared)
{
    gpu_schedule *schedule = &prepared->schedule;
    nn_status status =
        gpu_schedule_build(queue->host, &queue->description.traits, prepared->plan, schedule);
    if (status != NN_OK)
        return status;
    prepared->kernels = calloc((size_t)schedule->source_count + 1, sizeof(api_kernel *));
    prepared->segments = calloc((size_t)schedule->dispatch_count + 1, sizeof(gpu_segment));
    if (!prepared->kernels || !prepared->segments)
        return gpu_out_of_memory(queue->host);
    cut_segments(prepared);
    return load(queue, prepared);
}

nn_status gpu_prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **made)
{
    nn_prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return gpu_out_of_memory(queue->host);
    prepared->plan = plan;
    prepared->fault = queue->fault;
    nn_status status = build(queue, prepared);
    if (status == NN_OK)
        *made = prepared;
    else
        gpu_discard(queue, prepared);
    return status;
}

void gpu_discard(nn_queue *queue, nn_prepared *prepared)
{
    unload(queue, prepared);
    gpu_schedule_free(&prepared->schedule);
    free(prepared->kernels);
    free(prepared->segments);
    free(prepared);
}

// Launches that share a dispatch share its time equally.
static nn_status time_launches(nn_queue *queue, const nn_prepared *prepared, double *seconds)
{
    const gpu_schedule *schedule = &prepared->schedule;
    double *times = calloc((size_t)schedule->dispatch_count + 1, sizeof *times);
    if (!times)
        return gpu_out_of_memory(queue->host);
    nn_status status = api_time(queue->device, prepared->api, times);
    for (int32_t i = 0; i < prepared->plan->launch_count; i++)
        seconds[i] = 0;
    for (int32_t i = 0; i < schedule->dispatch_count; i++) {
        const gpu_dispatch *dispatch = &schedule->dispatches[i];
        for (int32_t part = 0; part < dispatch->launch_count; part++)
            seconds[dispatch->launches[part]] += times[i] / dispatch->launch_count;
    }
    free(times);
    return status;
}

static nn_status submit_segments(nn_queue *queue, const nn_prepared *prepared)
{
    const nn_host *host = queue->host;
    nn_status status = NN_OK;
    for (int32_t i = 0; i < prepared->segment_count && status == NN_OK; i++) {
        if (prepared->segments[i].first <= prepared->schedule.first_commit &&
            host->interrupted(host->self))
            return gpu_fail(host, NN_ERROR_INTERRUPTED, "interrupted");
        status = api_submit(queue->device, prepared->api, i);
    }
    return status;
}

nn_status gpu_run(nn_queue *queue, nn_prepared *prepared, const nn_run *run)
{
    gpu_schedule *schedule = &prepared->schedule;
    nn_status status = load(queue, prepared);
    for (int32_t i = 0; i < schedule->dispatch_count && status == NN_OK; i++)
        if (gpu_dispatch_patch(&schedule->dispatches[i], run->scalars))
            status = api_set_words(queue->device, prepared->api, i);
    if (status == NN_OK)
        status = api_bind(queue->device, prepared->api, run->buffers);
    if (status != NN_OK)
        return status;

    queue->busy = true;
    queue->record_stale |= prepared->may_fault;
    queue->counters.runs++;
    queue->counters.dispatches += schedule->dispatch_count;
    return run->seconds ? time_launches(queue, prepared, run->seconds)
                        : submit_segments(queue, prepared);
}
