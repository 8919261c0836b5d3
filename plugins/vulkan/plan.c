// Records plans. A plan is recorded once for each table of buffers that it meets, and the words of
// all its dispatches lie in one uniform buffer, so new scalars need no new recording.
#include "device.h"

#include <stdlib.h>
#include <string.h>

#define KEPT_RECORDINGS 16

typedef struct recording {
    garbage garbage;
    uint64_t *serials; // of the buffers, by slot
    VkDescriptorPool pool;
    VkDescriptorSet *sets; // by dispatch
    uint32_t command_count;
    VkCommandBuffer commands[]; // by segment
} recording;

struct api_plan {
    const nn_prepared *prepared;
    nn_buffer *words;
    char *mirror;          // of `words`
    VkDeviceSize *offsets; // of each dispatch's words
    VkDeviceSize changed_start;
    VkDeviceSize changed_end;
    uint64_t *serials;                      // of the table being bound
    recording *recordings[KEPT_RECORDINGS]; // the latest used first
};

static VkDeviceSize word_bytes(const gpu_dispatch *dispatch)
{
    return dispatch->word_count * sizeof *dispatch->words;
}

nn_status api_prepare(api_device *device, const nn_prepared *prepared, api_plan **made)
{
    const gpu_schedule *schedule = &prepared->schedule;
    api_plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return gpu_out_of_memory(device->host);
    *made = plan;
    plan->prepared = prepared;
    plan->serials = calloc((size_t)prepared->plan->slot_count + 1, sizeof *plan->serials);
    plan->offsets = calloc((size_t)schedule->dispatch_count + 1, sizeof *plan->offsets);
    if (!plan->serials || !plan->offsets)
        return gpu_out_of_memory(device->host);

    VkDeviceSize bytes = BUFFER_ALIGNMENT;
    for (int32_t i = 0; i < schedule->dispatch_count; i++) {
        plan->offsets[i] = bytes;
        bytes += (word_bytes(&schedule->dispatches[i]) + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT *
                 BUFFER_ALIGNMENT;
    }
    plan->mirror = calloc(bytes, 1);
    if (!plan->mirror)
        return gpu_out_of_memory(device->host);
    for (int32_t i = 0; i < schedule->dispatch_count; i++)
        api_set_words(device, plan, i);
    return api_allocate(device, (int64_t)bytes, &plan->words);
}

void api_discard(api_device *device, api_plan *plan)
{
    for (int i = 0; i < KEPT_RECORDINGS && plan->recordings[i]; i++)
        vulkan_dispose(device, &plan->recordings[i]->garbage);
    if (plan->words)
        api_release(device, plan->words);
    free(plan->mirror);
    free(plan->offsets);
    free(plan->serials);
    free(plan);
}

nn_status api_set_words(api_device *device, api_plan *plan, int32_t dispatch)
{
    (void)device;
    const gpu_dispatch *work = &plan->prepared->schedule.dispatches[dispatch];
    VkDeviceSize start = plan->offsets[dispatch];
    VkDeviceSize end = start + word_bytes(work);
    memcpy(plan->mirror + start, work->words, end - start);
    if (!plan->changed_end || start < plan->changed_start)
        plan->changed_start = start;
    if (end > plan->changed_end)
        plan->changed_end = end;
    return NN_OK;
}

// ---- Recording ----------------------------------------------------------------------------------

static void destroy_recording(api_device *device, garbage *item)
{
    recording *self = (recording *)item;
    if (self->command_count)
        vkFreeCommandBuffers(device->handle, device->commands, self->command_count, self->commands);
    vkDestroyDescriptorPool(device->handle, self->pool, NULL);
    free(self->serials);
    free(self->sets);
    free(self);
}

static VkResult create_pool(const api_device *device, const gpu_schedule *schedule,
                            VkDescriptorPool *pool)
{
    VkDescriptorPoolSize sizes[] = {
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, (uint32_t)schedule->dispatch_count},
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0}};
    for (int32_t i = 0; i < schedule->dispatch_count; i++)
        sizes[1].descriptorCount += (uint32_t)schedule->dispatches[i].buffer_count;
    VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = (uint32_t)schedule->dispatch_count,
                                       .poolSizeCount = 2,
                                       .pPoolSizes = sizes};
    return vkCreateDescriptorPool(device->handle, &info, NULL, pool);
}

static VkResult create_set(const api_device *device, const api_plan *plan, int32_t index,
                           nn_buffer *const *buffers, recording *self)
{
    const gpu_dispatch *dispatch = &plan->prepared->schedule.dispatches[index];
    VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = self->pool,
                                        .descriptorSetCount = 1,
                                        .pSetLayouts =
                                            &device->set_layouts[dispatch->buffer_count]};
    VkResult result = vkAllocateDescriptorSets(device->handle, &info, &self->sets[index]);
    if (result != VK_SUCCESS)
        return result;

    VkDescriptorBufferInfo words = plan->words->range;
    words.offset += plan->offsets[index];
    words.range = word_bytes(dispatch);
    VkWriteDescriptorSet writes[GPU_MAX_BUFFERS + 1];
    writes[0] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                       .dstSet = self->sets[index],
                                       .descriptorCount = 1,
                                       .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                       .pBufferInfo = &words};
    for (int32_t b = 0; b < dispatch->buffer_count; b++) {
        int32_t slot = dispatch->slots[b];
        const nn_buffer *buffer = slot == GPU_FAULT_SLOT ? plan->prepared->fault : buffers[slot];
        writes[b + 1] = writes[0];
        writes[b + 1].dstBinding = (uint32_t)b + 1;
        writes[b + 1].descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        writes[b + 1].pBufferInfo = &buffer->range;
    }
    vkUpdateDescriptorSets(device->handle, (uint32_t)dispatch->buffer_count + 1, writes, 0, NULL);
    return VK_SUCCESS;
}

static void record_dispatch(const api_device *device, const api_plan *plan, const recording *self,
                            int32_t index, VkCommandBuffer commands)
{
    const gpu_dispatch *dispatch = &plan->prepared->schedule.dispatches[index];
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                      plan->prepared->kernels[dispatch->source]->pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                            device->layouts[dispatch->buffer_count], 0, 1, &self->sets[index], 0,
                            NULL);
    vkCmdDispatch(commands, dispatch->groups, 1, 1);
}

static void record_barrier(VkCommandBuffer commands)
{
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                               VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
}

// With `timestamps`, each dispatch runs alone, and timestamp i + 1 follows dispatch i.
static VkResult record_range(const api_device *device, const api_plan *plan, const recording *self,
                             gpu_segment range, VkQueryPool timestamps, VkCommandBuffer commands)
{
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    VkResult result = vkBeginCommandBuffer(commands, &begin);
    if (result != VK_SUCCESS)
        return result;
    vulkan_full_barrier(commands);
    if (timestamps) {
        vkCmdResetQueryPool(commands, timestamps, 0, (uint32_t)(range.end - range.first + 1));
        vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 0);
    }
    for (int32_t i = range.first; i < range.end; i++) {
        if (i > range.first && (timestamps || plan->prepared->schedule.dispatches[i].barrier))
            record_barrier(commands);
        record_dispatch(device, plan, self, i, commands);
        if (timestamps)
            vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps,
                                (uint32_t)(i - range.first + 1));
    }
    return vkEndCommandBuffer(commands);
}

static VkResult fill_recording(api_device *device, const api_plan *plan, nn_buffer *const *buffers,
                               recording *self)
{
    const nn_prepared *prepared = plan->prepared;
    size_t table_bytes = ((size_t)prepared->plan->slot_count + 1) * sizeof *self->serials;
    self->serials = malloc(table_bytes);
    self->sets = calloc((size_t)prepared->schedule.dispatch_count, sizeof(VkDescriptorSet));
    if (!self->serials || !self->sets)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    memcpy(self->serials, plan->serials, table_bytes);

    VkResult result = create_pool(device, &prepared->schedule, &self->pool);
    for (int32_t i = 0; i < prepared->schedule.dispatch_count && result == VK_SUCCESS; i++)
        result = create_set(device, plan, i, buffers, self);
    if (result == VK_SUCCESS)
        result =
            vulkan_allocate_commands(device, (uint32_t)prepared->segment_count, self->commands);
    if (result == VK_SUCCESS)
        self->command_count = (uint32_t)prepared->segment_count;
    for (uint32_t i = 0; i < self->command_count && result == VK_SUCCESS; i++)
        result = record_range(device, plan, self, prepared->segments[i], VK_NULL_HANDLE,
                              self->commands[i]);
    return result;
}

// Puts a new recording in `place`, instead of any that is there.
static nn_status add_recording(api_device *device, const api_plan *plan, nn_buffer *const *buffers,
                               recording **place)
{
    recording *self =
        calloc(1, sizeof *self + plan->prepared->segment_count * sizeof(VkCommandBuffer));
    if (!self)
        return gpu_out_of_memory(device->host);
    self->garbage.destroy = destroy_recording;
    VkResult result = fill_recording(device, plan, buffers, self);
    if (result != VK_SUCCESS) {
        destroy_recording(device, &self->garbage);
        return vulkan_check(device, result, "recording a plan");
    }
    if (*place)
        vulkan_dispose(device, &(*place)->garbage);
    *place = self;
    return NN_OK;
}

// Serials are never reused, so a recording of a freed buffer never matches, and just grows old.
static nn_status find_recording(api_device *device, api_plan *plan, nn_buffer *const *buffers)
{
    int32_t slots = plan->prepared->plan->slot_count;
    for (int32_t slot = 0; slot < slots; slot++)
        plan->serials[slot] = buffers[slot] ? buffers[slot]->serial : 0;
    recording **place = plan->recordings;
    bool found = false;
    for (; *place; place++) {
        found = memcmp((*place)->serials, plan->serials, slots * sizeof *plan->serials) == 0;
        if (found || place == plan->recordings + KEPT_RECORDINGS - 1)
            break;
    }
    nn_status status = found ? NN_OK : add_recording(device, plan, buffers, place);
    for (; status == NN_OK && place > plan->recordings; place--) {
        recording *latest = place[0];
        place[0] = place[-1];
        place[-1] = latest;
    }
    return status;
}

// ---- Running ------------------------------------------------------------------------------------

nn_status api_bind(api_device *device, api_plan *plan, nn_buffer *const *buffers)
{
    if (!plan->prepared->segment_count)
        return NN_OK;
    nn_status status = find_recording(device, plan, buffers);
    if (status == NN_OK && plan->changed_end)
        status = vulkan_upload(device, plan->words, plan->changed_start,
                               plan->mirror + plan->changed_start,
                               plan->changed_end - plan->changed_start);
    if (status == NN_OK)
        plan->changed_end = 0;
    return status;
}

nn_status api_submit(api_device *device, api_plan *plan, int32_t segment)
{
    return vulkan_queue(device, plan->recordings[0]->commands[segment],
                        plan->prepared->segments[segment].duration);
}

static nn_status read_timestamps(api_device *device, VkQueryPool timestamps, gpu_segment range,
                                 double *seconds)
{
    for (int32_t i = range.first; i < range.end; i++) {
        uint64_t ticks[2];
        VkResult result =
            vkGetQueryPoolResults(device->handle, timestamps, (uint32_t)(i - range.first), 2,
                                  sizeof ticks, ticks, sizeof *ticks, VK_QUERY_RESULT_64_BIT);
        if (result != VK_SUCCESS)
            return vulkan_check(device, result, "reading timestamps");
        seconds[i] = (double)((ticks[1] - ticks[0]) & device->tick_mask) * device->tick_seconds;
    }
    return NN_OK;
}

static nn_status time_segment(api_device *device, const api_plan *plan, gpu_segment range,
                              double *seconds)
{
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)(range.end - range.first + 1)};
    VkQueryPool timestamps = VK_NULL_HANDLE;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VkResult result = vkCreateQueryPool(device->handle, &info, NULL, &timestamps);
    if (result == VK_SUCCESS)
        result = vulkan_allocate_commands(device, 1, &commands);
    if (result == VK_SUCCESS)
        result = record_range(device, plan, plan->recordings[0], range, timestamps, commands);
    nn_status status = vulkan_check(device, result, "recording a timed plan");
    if (status == NN_OK)
        status = vulkan_queue(device, commands, range.duration);
    if (status == NN_OK)
        status = api_wait(device);
    if (status == NN_OK)
        status = read_timestamps(device, timestamps, range, seconds);
    vkFreeCommandBuffers(device->handle, device->commands, 1, &commands);
    vkDestroyQueryPool(device->handle, timestamps, NULL);
    return status;
}

nn_status api_time(api_device *device, api_plan *plan, double *seconds)
{
    if (device->tick_seconds == 0)
        return gpu_fail(device->host, NN_ERROR_UNSUPPORTED, "the device has no timestamps");
    nn_status status = NN_OK;
    for (int32_t i = 0; i < plan->prepared->segment_count && status == NN_OK; i++)
        status = time_segment(device, plan, plan->prepared->segments[i], seconds);
    return status;
}
