// Opens an OpenCL device, and moves its memory.
#include "device.h"

#include <stdlib.h>
#include <string.h>

#define STAGING_BYTES (4 << 20)
#define STAGING_ALIGNMENT 64

nn_status opencl_check(const api_device *device, cl_int code, const char *action)
{
    // Some drivers give this code for a crash too, but then for every later call as well.
    if (code == CL_OUT_OF_RESOURCES && (!device->queue || clFinish(device->queue) == CL_SUCCESS))
        return gpu_fail(device->host, NN_ERROR_MEMORY,
                        "%s: the device ran out of resources, such as registers, local memory or "
                        "memory (OpenCL error %d)",
                        action, code);
    switch (code) {
    case CL_SUCCESS:
        return NN_OK;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
        return gpu_fail(device->host, NN_ERROR_MEMORY, "%s: out of memory (OpenCL error %d)",
                        action, code);
    // What drivers answer once a kernel has crashed or the device was reset.
    case CL_OUT_OF_RESOURCES:
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
        return gpu_fail(device->host, NN_ERROR_DEVICE_LOST,
                        "%s: the device was lost (OpenCL error %d)", action, code);
    default:
        return gpu_fail(device->host, NN_ERROR_BACKEND, "%s: OpenCL error %d", action, code);
    }
}

nn_status opencl_check_queued(const api_device *device, cl_int code, const char *action)
{
    nn_status status = opencl_check(device, code, action);
    return status != NN_OK && code == CL_OUT_OF_RESOURCES ? NN_ERROR_DEVICE_LOST : status;
}

nn_status opencl_renew(api_device *device, cl_event *event, bool mark)
{
    cl_int code = CL_SUCCESS;
    if (*event) {
        code = clWaitForEvents(1, event);
        clReleaseEvent(*event);
        *event = NULL;
    }
    if (mark && code == CL_SUCCESS)
        code = clEnqueueMarkerWithWaitList(device->queue, 0, NULL, event);
    return opencl_check_queued(device, code, "waiting for the device");
}

nn_status api_open(const nn_host *host, const gpu_description *description, api_device **opened)
{
    api_device *device = calloc(1, sizeof *device);
    if (!device)
        return gpu_out_of_memory(host);
    device->host = host;
    device->id = description->handle;
    device->software = description->software;

    opencl_learn_compiler(device);

    cl_int code = CL_SUCCESS;
    device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        device->queue = clCreateCommandQueue(device->context, device->id, 0, &code);
    nn_status status = opencl_check(device, code, "opening the device");
    if (status == NN_OK)
        *opened = device;
    else
        api_close(device);
    return status;
}

void api_close(api_device *device)
{
    for (int i = 0; i < RING_LENGTH; i++) {
        staging *stage = &device->stagings[i];
        if (stage->bytes)
            clEnqueueUnmapMemObject(device->queue, stage->memory, stage->bytes, 0, NULL, NULL);
        if (stage->memory)
            clReleaseMemObject(stage->memory);
        if (stage->drained)
            clReleaseEvent(stage->drained);
        if (device->markers[i])
            clReleaseEvent(device->markers[i]);
    }
    if (device->queue) {
        clFinish(device->queue);
        clReleaseCommandQueue(device->queue);
    }
    if (device->context)
        clReleaseContext(device->context);
    free(device);
}

nn_status api_allocate(api_device *device, int64_t bytes, nn_buffer **allocated)
{
    nn_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return gpu_out_of_memory(device->host);
    cl_int code = CL_SUCCESS;
    buffer->serial = ++device->buffers_made;
    buffer->memory = clCreateBuffer(device->context, CL_MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    // Drivers allocate at the first use. Running out must show now, not halfway through an update.
    if (code == CL_SUCCESS && !device->software)
        code = clEnqueueMigrateMemObjects(device->queue, 1, &buffer->memory,
                                          CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL);
    if (code == CL_SUCCESS) {
        *allocated = buffer;
        return NN_OK;
    }
    api_release(device, buffer);
    code = code == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : code;
    return opencl_check(device, code, "allocating device memory");
}

void api_release(api_device *device, nn_buffer *buffer)
{
    (void)device;
    if (buffer->memory)
        clReleaseMemObject(buffer->memory);
    free(buffer);
}

static nn_status map_staging(api_device *device, staging *stage)
{
    cl_int code = CL_SUCCESS;
    if (!stage->memory)
        stage->memory =
            clCreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES, NULL, &code);
    if (code == CL_SUCCESS && !stage->bytes)
        stage->bytes =
            clEnqueueMapBuffer(device->queue, stage->memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               STAGING_BYTES, 0, NULL, NULL, &code);
    return opencl_check(device, code, "allocating staging memory");
}

static nn_status reserve_staging(api_device *device, size_t bytes, char **room)
{
    nn_status status = NN_OK;
    staging *stage = &device->stagings[device->current_staging];
    if (stage->used + bytes > STAGING_BYTES) {
        status = opencl_renew(device, &stage->drained, true);
        device->current_staging = (device->current_staging + 1) % RING_LENGTH;
        stage = &device->stagings[device->current_staging];
        stage->used = 0;
    }
    if (status == NN_OK)
        status = opencl_renew(device, &stage->drained, false);
    if (status == NN_OK)
        status = map_staging(device, stage);
    if (status != NN_OK)
        return status;
    *room = stage->bytes + stage->used;
    stage->used += (bytes + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT;
    return NN_OK;
}

nn_status api_write(api_device *device, nn_buffer *to, const void *from, int64_t bytes)
{
    nn_status status = NN_OK;
    for (size_t done = 0; done < (size_t)bytes && status == NN_OK; done += STAGING_BYTES) {
        size_t size = (size_t)bytes - done < STAGING_BYTES ? (size_t)bytes - done : STAGING_BYTES;
        char *room = NULL;
        status = reserve_staging(device, size, &room);
        if (!room)
            break;
        memcpy(room, (const char *)from + done, size);
        cl_int code = clEnqueueWriteBuffer(device->queue, to->memory, CL_FALSE, done, size, room, 0,
                                           NULL, NULL);
        status = opencl_check(device, code, "uploading");
    }
    return status;
}

nn_status api_copy(api_device *device, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    cl_int code = clEnqueueCopyBuffer(device->queue, from->memory, to->memory, 0, 0, (size_t)bytes,
                                      0, NULL, NULL);
    return opencl_check(device, code, "copying");
}

nn_status api_read(api_device *device, void *to, nn_buffer *from, int64_t bytes)
{
    cl_int code = clEnqueueReadBuffer(device->queue, from->memory, CL_FALSE, 0, (size_t)bytes, to,
                                      0, NULL, NULL);
    return opencl_check(device, code, "downloading");
}

nn_status api_wait(api_device *device)
{
    return opencl_check_queued(device, clFinish(device->queue), "waiting for the device");
}
