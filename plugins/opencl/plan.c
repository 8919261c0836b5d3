// Enqueues plans. Each dispatch has a kernel object of its own, so an argument is set only when it
// changes.
#include "device.h"

#include <stdlib.h>

// The host waits once it is RING_LENGTH times this far ahead of the device.
#define DISPATCHES_PER_MARKER 1024
#define SECONDS_PER_MARKER 0.2

typedef struct bound_kernel {
    cl_kernel kernel;
    uint64_t serials[GPU_MAX_BUFFERS]; // of the buffers that are set
} bound_kernel;

struct api_plan {
    const nn_prepared *prepared;
    bound_kernel dispatches[];
};

nn_status api_prepare(api_device *device, const nn_prepared *prepared, api_plan **made)
{
    const gpu_schedule *schedule = &prepared->schedule;
    api_plan *plan = calloc(1, sizeof *plan + schedule->dispatch_count * sizeof(bound_kernel));
    if (!plan)
        return gpu_out_of_memory(device->host);
    plan->prepared = prepared;
    *made = plan;

    nn_status status = NN_OK;
    for (int32_t i = 0; i < schedule->dispatch_count && status == NN_OK; i++) {
        cl_program program = (cl_program)prepared->kernels[schedule->dispatches[i].source];
        cl_int code = CL_SUCCESS;
        plan->dispatches[i].kernel = clCreateKernel(program, "run", &code);
        status = opencl_check(device, code, "creating a kernel");
        if (status == NN_OK)
            status = api_set_words(device, plan, i);
    }
    return status;
}

void api_discard(api_device *device, api_plan *plan)
{
    (void)device;
    for (int32_t i = 0; i < plan->prepared->schedule.dispatch_count; i++)
        if (plan->dispatches[i].kernel)
            clReleaseKernel(plan->dispatches[i].kernel);
    free(plan);
}

nn_status api_set_words(api_device *device, api_plan *plan, int32_t dispatch)
{
    const gpu_dispatch *work = &plan->prepared->schedule.dispatches[dispatch];
    cl_int code = clSetKernelArg(plan->dispatches[dispatch].kernel, (cl_uint)work->buffer_count,
                                 work->word_count * sizeof *work->words, work->words);
    return opencl_check(device, code, "setting a kernel's arguments");
}

nn_status api_bind(api_device *device, api_plan *plan, nn_buffer *const *buffers)
{
    const gpu_schedule *schedule = &plan->prepared->schedule;
    for (int32_t i = 0; i < schedule->dispatch_count; i++) {
        bound_kernel *bound = &plan->dispatches[i];
        for (int32_t b = 0; b < schedule->dispatches[i].buffer_count; b++) {
            int32_t slot = schedule->dispatches[i].slots[b];
            const nn_buffer *buffer =
                slot == GPU_FAULT_SLOT ? plan->prepared->fault : buffers[slot];
            if (bound->serials[b] == buffer->serial)
                continue;
            cl_int code =
                clSetKernelArg(bound->kernel, (cl_uint)b, sizeof(cl_mem), &buffer->memory);
            if (code != CL_SUCCESS)
                return opencl_check(device, code, "binding a buffer");
            bound->serials[b] = buffer->serial;
        }
    }
    return NN_OK;
}

static cl_int enqueue(cl_command_queue queue, const api_plan *plan, int32_t index, cl_event *event)
{
    const gpu_schedule *schedule = &plan->prepared->schedule;
    const gpu_dispatch *dispatch = &schedule->dispatches[index];
    size_t threads = (size_t)schedule->sources[dispatch->source].threads;
    size_t total = threads * dispatch->groups;
    return clEnqueueNDRangeKernel(queue, plan->dispatches[index].kernel, 1, NULL, &total, &threads,
                                  0, NULL, event);
}

static nn_status keep_pace(api_device *device, const gpu_segment *segment)
{
    device->unmarked_dispatches += segment->end - segment->first;
    device->unmarked_seconds += segment->duration;
    if (device->unmarked_dispatches < DISPATCHES_PER_MARKER &&
        device->unmarked_seconds < SECONDS_PER_MARKER)
        return NN_OK;
    device->unmarked_dispatches = 0;
    device->unmarked_seconds = 0;
    device->next_marker = (device->next_marker + 1) % RING_LENGTH;
    return opencl_renew(device, &device->markers[device->next_marker], true);
}

// A run that stops among its updates leaves some variables changed, and others not.
static nn_status refuse_dispatch(api_device *device, const api_plan *plan, int32_t index,
                                 cl_int code)
{
    const gpu_schedule *schedule = &plan->prepared->schedule;
    const gpu_source *source = &schedule->sources[schedule->dispatches[index].source];
    gpu_phrase action =
        gpu_format("starting the %s kernel in groups of %d threads", source->name, source->threads);
    return (index > schedule->first_commit ? opencl_check_queued : opencl_check)(device, code,
                                                                                 action.text);
}

nn_status api_submit(api_device *device, api_plan *plan, int32_t segment)
{
    const gpu_segment *range = &plan->prepared->segments[segment];
    for (int32_t i = range->first; i < range->end; i++) {
        cl_int code = enqueue(device->queue, plan, i, NULL);
        if (code != CL_SUCCESS)
            return refuse_dispatch(device, plan, i, code);
    }
    nn_status status = opencl_check_queued(device, clFlush(device->queue), "starting kernels");
    return status == NN_OK ? keep_pace(device, range) : status;
}

static cl_int time_dispatch(cl_command_queue queue, const api_plan *plan, int32_t index,
                            double *seconds)
{
    cl_event event = NULL;
    cl_int code = enqueue(queue, plan, index, &event);
    if (code != CL_SUCCESS)
        return code;
    cl_ulong start = 0;
    cl_ulong end = 0;
    code = clWaitForEvents(1, &event);
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    clReleaseEvent(event);
    *seconds = 1e-9 * (double)(end - start);
    return code;
}

// Timestamps slow a queue down, so they get one of their own.
nn_status api_time(api_device *device, api_plan *plan, double *seconds)
{
    cl_int code = clFinish(device->queue);
    cl_command_queue queue = NULL;
    if (code == CL_SUCCESS)
        queue = clCreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &code);
    for (int32_t i = 0; i < plan->prepared->schedule.dispatch_count && code == CL_SUCCESS; i++)
        code = time_dispatch(queue, plan, i, &seconds[i]);
    if (queue)
        clReleaseCommandQueue(queue);
    return opencl_check_queued(device, code, "timing a kernel");
}
