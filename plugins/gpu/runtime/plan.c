// Prepares, runs and times plans.
#include "runtime/pace.h"
#include "runtime/queue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FEWEST_THREADS 32 // that the kernels can make do with

// The plans that ran last keep their kernels, however many: those of a loop must not take turns.
#define LOADED_PLANS 32

// A guess at what a driver keeps for a dispatch: a kernel object, or commands and descriptors.
#define DISPATCH_BYTES 4096

nn_status gpu_allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    int64_t most = queue->description.traits.max_buffer_bytes;
    if (bytes > most)
        return gpu_fail(queue->host, NN_ERROR_MEMORY,
                        "a buffer of %" PRId64 " bytes is over the device's limit of %" PRId64,
                        bytes, most);
    return api_allocate(queue->device, bytes, buffer);
}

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
        if (!segment || segment->duration + dispatch->duration > GPU_SEGMENT_SECONDS) {
            segment = &prepared->segments[prepared->segment_count++];
            segment->first = i;
        }
        segment->end = i + 1;
        segment->duration += dispatch->duration;
        for (int32_t b = 0; b < dispatch->buffer_count; b++)
            prepared->may_fault |= dispatch->slots[b] == GPU_FAULT_SLOT;
    }
}

static nn_status schedule_plan(nn_queue *queue, const gpu_traits *traits, nn_prepared *prepared)
{
    if (traits != &queue->description.traits) {
        prepared->refit = calloc(1, sizeof *prepared->refit);
        if (!prepared->refit)
            return gpu_out_of_memory(queue->host);
        nn_status status = gpu_refit_plan(queue, traits, prepared->plan, prepared->refit);
        prepared->plan = &prepared->refit->plan;
        return status != NN_OK
                   ? status
                   : gpu_schedule_build(queue->host, traits, prepared->plan, &prepared->schedule);
    }
    bool changed = false;
    nn_status status = gpu_schedule_build(queue->host, traits, prepared->plan, &prepared->schedule);
    if (status == NN_OK)
        status = gpu_learn_pace(queue, &prepared->schedule, &changed);
    if (status != NN_OK || !changed)
        return status;
    gpu_schedule_free(&prepared->schedule);
    return gpu_schedule_build(queue->host, traits, prepared->plan, &prepared->schedule);
}

static nn_status build(nn_queue *queue, const gpu_traits *traits, nn_prepared *prepared)
{
    const gpu_schedule *schedule = &prepared->schedule;
    nn_status status = schedule_plan(queue, traits, prepared);
    if (status != NN_OK)
        return status;
    prepared->kernels = calloc((size_t)schedule->source_count + 1, sizeof(api_kernel *));
    prepared->segments = calloc((size_t)schedule->dispatch_count + 1, sizeof(gpu_segment));
    if (!prepared->kernels || !prepared->segments)
        return gpu_out_of_memory(queue->host);
    cut_segments(prepared);
    return load(queue, prepared);
}

// Lowers `threads` to a group size at which the device may run the kernels that it cannot run now.
static nn_status fit_groups(nn_queue *queue, const nn_prepared *prepared, int32_t *threads)
{
    int32_t allowed = *threads;
    for (int32_t i = 0; i < prepared->schedule.source_count; i++) {
        const gpu_source *source = &prepared->schedule.sources[i];
        int32_t limit = api_thread_limit(queue->device, prepared->kernels[i]);
        if (source->threads <= limit || source->sets_registers)
            continue;
        if (limit < FEWEST_THREADS || source->threads > allowed)
            return gpu_fail(queue->host, NN_ERROR_UNSUPPORTED,
                            "the device has registers for only %d threads of the %s kernel, which "
                            "needs %d",
                            limit, source->name,
                            limit < FEWEST_THREADS ? FEWEST_THREADS : source->threads);
        *threads = limit < *threads ? limit : *threads;
    }
    return NN_OK;
}

nn_status gpu_prepare_for(nn_queue *queue, const gpu_traits *traits, const nn_plan *plan,
                          nn_prepared **made)
{
    nn_prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return gpu_out_of_memory(queue->host);
    prepared->plan = plan;
    prepared->fault = queue->fault;
    nn_status status = build(queue, traits, prepared);
    gpu_traits narrower = *traits;
    if (status == NN_OK)
        status = fit_groups(queue, prepared, &narrower.max_threads);
    if (status == NN_OK && narrower.max_threads == traits->max_threads) {
        *made = prepared;
        return NN_OK;
    }
    gpu_discard(queue, prepared);
    narrower.tuner = NULL; // whose ways are those of the larger groups
    return status == NN_OK ? gpu_prepare_for(queue, &narrower, plan, made) : status;
}

nn_status gpu_prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **made)
{
    return gpu_prepare_for(queue, &queue->description.traits, plan, made);
}

void gpu_discard(nn_queue *queue, nn_prepared *prepared)
{
    unload(queue, prepared);
    gpu_schedule_free(&prepared->schedule);
    if (prepared->refit)
        gpu_refit_free(queue, prepared->refit);
    free(prepared->refit);
    free(prepared->kernels);
    free(prepared->segments);
    free(prepared);
}

// The compiled kernels are shared, and the library bounds those.
int64_t gpu_prepared_bytes(nn_queue *queue, const nn_prepared *prepared)
{
    (void)queue;
    const gpu_schedule *schedule = &prepared->schedule;
    int64_t bytes = (int64_t)schedule->dispatch_count * DISPATCH_BYTES;
    for (int32_t i = 0; i < schedule->source_count; i++)
        bytes += (int64_t)strlen(schedule->sources[i].text);
    return bytes;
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
    nn_buffer *const *buffers =
        prepared->refit ? gpu_refit_buffers(prepared->refit, run->buffers) : run->buffers;
    if (status == NN_OK)
        status = api_bind(queue->device, prepared->api, buffers);
    if (status != NN_OK)
        return status;

    queue->busy = true;
    queue->record_stale |= prepared->may_fault;
    queue->counters.runs++;
    queue->counters.dispatches += schedule->dispatch_count;
    return run->seconds ? time_launches(queue, prepared, run->seconds)
                        : submit_segments(queue, prepared);
}
