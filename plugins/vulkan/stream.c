// The device's queue: a ring of batches, each one submission with staging memory of its own. The
// host fills the open batch while the others run.
#include "device.h"

#include <string.h>

#define STAGING_BYTES (8 << 20)
#define STAGING_ALIGNMENT 64
// A submission costs the host more than a tiny plan costs the device. So while the device is busy
// anyway, plans are held back until they add up to this.
#define HELD_SECONDS 1e-4

static batch *open_batch(api_device *device)
{
    return &device->batches[device->open_batch];
}

VkResult vulkan_allocate_commands(api_device *device, uint32_t count, VkCommandBuffer *commands)
{
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = device->commands,
                                        .commandBufferCount = count};
    return vkAllocateCommandBuffers(device->handle, &info, commands);
}

VkResult vulkan_open_stream(api_device *device)
{
    VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkResult result = VK_SUCCESS;
    for (int i = 0; i < BATCH_COUNT && result == VK_SUCCESS; i++) {
        result = vkCreateFence(device->handle, &fence, NULL, &device->batches[i].fence);
        if (result == VK_SUCCESS)
            result = vulkan_allocate_commands(device, 1, &device->batches[i].transfers);
    }
    return result;
}

static void collect_garbage(api_device *device, batch *self)
{
    while (self->garbage) {
        garbage *item = self->garbage;
        self->garbage = item->next;
        item->destroy(device, item);
    }
}

void vulkan_close_stream(api_device *device)
{
    vkDeviceWaitIdle(device->handle);
    for (batch *each = device->batches; each < device->batches + BATCH_COUNT; each++) {
        collect_garbage(device, each);
        vulkan_destroy_block(device, &each->staging);
        vkDestroyFence(device->handle, each->fence, NULL);
    }
}

void vulkan_dispose(api_device *device, garbage *item)
{
    batch *last = open_batch(device);
    if (!last->command_count)
        last = &device->batches[(device->open_batch + BATCH_COUNT - 1) % BATCH_COUNT];
    item->next = last->garbage;
    last->garbage = item;
    if (!last->command_count)
        collect_garbage(device, last);
}

// Waits for a batch, and empties it.
static VkResult retire(api_device *device, batch *self)
{
    // Work may still use its garbage after the device is lost. Vulkan promises that the wait ends.
    VkResult result = VK_SUCCESS;
    if (self->submitted)
        result = vkWaitForFences(device->handle, 1, &self->fence, VK_TRUE, UINT64_MAX);
    if (device->lost)
        result = VK_ERROR_DEVICE_LOST;
    if (self->submitted && result == VK_SUCCESS)
        result = vkResetFences(device->handle, 1, &self->fence);
    for (int i = 0; i < self->readback_count && self->submitted && result == VK_SUCCESS; i++)
        memcpy(self->readbacks[i].to, self->readbacks[i].from, self->readbacks[i].bytes);
    collect_garbage(device, self);
    *self = (batch){.fence = self->fence, .transfers = self->transfers, .staging = self->staging};
    return result;
}

static VkResult end_transfers(batch *self)
{
    if (!self->recording)
        return VK_SUCCESS;
    self->recording = false;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                               VK_ACCESS_HOST_READ_BIT};
    if (self->readback_count)
        vkCmdPipelineBarrier(self->transfers, VK_PIPELINE_STAGE_TRANSFER_BIT,
                             VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
    return vkEndCommandBuffer(self->transfers);
}

// Work that was accepted and then cannot be done leaves the device's memory in an unknown state.
static nn_status check_queue(api_device *device, VkResult result)
{
    return vulkan_check(device, result == VK_SUCCESS ? result : VK_ERROR_DEVICE_LOST,
                        "running on the device");
}

static nn_status submit(api_device *device)
{
    batch *self = open_batch(device);
    if (!self->command_count)
        return NN_OK;
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .commandBufferCount = self->command_count,
                         .pCommandBuffers = self->commands};
    VkResult result = device->lost ? VK_ERROR_DEVICE_LOST : end_transfers(self);
    if (result == VK_SUCCESS)
        result = vkQueueSubmit(device->queue, 1, &info, self->fence);
    self->submitted = result == VK_SUCCESS;
    device->open_batch = (device->open_batch + 1) % BATCH_COUNT;
    VkResult retired = retire(device, open_batch(device));
    return check_queue(device, result == VK_SUCCESS ? retired : result);
}

nn_status api_wait(api_device *device)
{
    nn_status status = submit(device);
    for (int i = 0; i < BATCH_COUNT; i++) {
        batch *oldest = &device->batches[(device->open_batch + i) % BATCH_COUNT];
        nn_status retired = check_queue(device, retire(device, oldest));
        status = status == NN_OK ? retired : status;
    }
    return status;
}

nn_status vulkan_queue(api_device *device, VkCommandBuffer commands, double duration)
{
    batch *self = open_batch(device);
    const batch *previous = &device->batches[(device->open_batch + BATCH_COUNT - 1) % BATCH_COUNT];
    self->commands[self->command_count++] = commands;
    self->duration += duration;
    bool hold = self->duration < HELD_SECONDS && self->command_count + 2 < BATCH_COMMANDS &&
                previous->submitted &&
                vkGetFenceStatus(device->handle, previous->fence) == VK_NOT_READY;
    return hold ? NN_OK : submit(device);
}

// ---- Transfers ----------------------------------------------------------------------------------

void vulkan_full_barrier(VkCommandBuffer commands)
{
    VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkAccessFlags reads =
        VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, reads | writes};
    vkCmdPipelineBarrier(commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

// Makes the open batch ready for a transfer that needs this much staging memory.
static nn_status begin_transfer(api_device *device, VkDeviceSize bytes)
{
    batch *self = open_batch(device);
    bool overtakes = self->recording && self->commands[self->command_count - 1] != self->transfers;
    if (overtakes || self->staged + bytes > STAGING_BYTES ||
        self->readback_count == BATCH_READBACKS) {
        nn_status status = submit(device);
        if (status != NN_OK)
            return status;
        self = open_batch(device);
    }
    VkResult result = VK_SUCCESS;
    if (bytes && !self->staging.buffer)
        result = vulkan_create_block(device, STAGING_BYTES, true, &self->staging);
    if (result == VK_SUCCESS && !self->recording) {
        VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
        result = vkBeginCommandBuffer(self->transfers, &info);
        self->recording = result == VK_SUCCESS;
        if (self->recording)
            self->commands[self->command_count++] = self->transfers;
    }
    if (result == VK_SUCCESS)
        vulkan_full_barrier(self->transfers);
    return vulkan_check(device, result, "starting a transfer");
}

// Moves bytes between a buffer and the host: from `source`, or else to `target`.
static nn_status transfer(api_device *device, const nn_buffer *buffer, VkDeviceSize offset,
                          const char *source, char *target, VkDeviceSize bytes)
{
    for (VkDeviceSize done = 0; done < bytes; done += STAGING_BYTES) {
        VkDeviceSize size = bytes - done < STAGING_BYTES ? bytes - done : STAGING_BYTES;
        nn_status status = begin_transfer(device, size);
        if (status != NN_OK)
            return status;
        batch *self = open_batch(device);
        char *room = self->staging.mapped + self->staged;
        VkDeviceSize place = buffer->range.offset + offset + done;
        if (source) {
            memcpy(room, source + done, size);
            vkCmdCopyBuffer(self->transfers, self->staging.buffer, buffer->range.buffer, 1,
                            &(VkBufferCopy){self->staged, place, size});
        } else {
            self->readbacks[self->readback_count++] = (readback){target + done, room, size};
            vkCmdCopyBuffer(self->transfers, buffer->range.buffer, self->staging.buffer, 1,
                            &(VkBufferCopy){place, self->staged, size});
        }
        self->staged += (size + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT;
    }
    return NN_OK;
}

nn_status vulkan_upload(api_device *device, const nn_buffer *to, VkDeviceSize offset,
                        const void *from, VkDeviceSize bytes)
{
    return transfer(device, to, offset, from, NULL, bytes);
}

nn_status api_write(api_device *device, nn_buffer *to, const void *from, int64_t bytes)
{
    return vulkan_upload(device, to, 0, from, (VkDeviceSize)bytes);
}

nn_status api_read(api_device *device, void *to, nn_buffer *from, int64_t bytes)
{
    return transfer(device, from, 0, NULL, to, (VkDeviceSize)bytes);
}

nn_status api_copy(api_device *device, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    nn_status status = begin_transfer(device, 0);
    if (status == NN_OK)
        vkCmdCopyBuffer(open_batch(device)->transfers, from->range.buffer, to->range.buffer, 1,
                        &(VkBufferCopy){from->range.offset, to->range.offset, (VkDeviceSize)bytes});
    return status;
}
