// Device memory. Drivers allow as few as 4096 allocations, so small buffers share slabs.
#include "device.h"

#include <stdlib.h>

#define SLAB_PIECES 64
#define SLAB_BYTES (4 << 20)      // at most, unless it is one large buffer
#define LARGEST_PIECE (256 << 10) // pieces are powers of two, which would waste much beyond this

// Equal pieces of one block. A released piece can be reused at once, since the queue is in order.
struct slab {
    garbage garbage;
    slab *next;
    block block;
    int piece_count;
    uint64_t taken; // a bit for each piece
    nn_buffer pieces[];
};

// Memory types come in the driver's order of preference.
static int find_memory_type(const api_device *device, uint32_t allowed, VkMemoryPropertyFlags flags)
{
    for (uint32_t i = 0; i < device->memory.memoryTypeCount; i++)
        if ((allowed >> i & 1) && (device->memory.memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    return -1;
}

static VkResult back_with_memory(api_device *device, bool on_host, block *self)
{
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->handle, self->buffer, &needs);
    VkMemoryPropertyFlags required =
        on_host ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
    VkMemoryPropertyFlags wanted =
        on_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    int type = find_memory_type(device, needs.memoryTypeBits, required | wanted);
    if (type < 0)
        type = find_memory_type(device, needs.memoryTypeBits, required);
    if (type < 0)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;

    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .allocationSize = needs.size,
                                 .memoryTypeIndex = (uint32_t)type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    VkResult result = vkAllocateMemory(device->handle, &info, NULL, &memory);
    if (result != VK_SUCCESS)
        return result;
    self->memory = memory;
    result = vkBindBufferMemory(device->handle, self->buffer, memory, 0);
    if (result == VK_SUCCESS && on_host)
        result = vkMapMemory(device->handle, memory, 0, VK_WHOLE_SIZE, 0, (void **)&self->mapped);
    return result;
}

VkResult vulkan_create_block(api_device *device, VkDeviceSize bytes, bool on_host, block *made)
{
    VkBufferUsageFlags bound =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = bytes,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT | (on_host ? 0 : bound)};
    VkBuffer buffer = VK_NULL_HANDLE;
    VkResult result = vkCreateBuffer(device->handle, &info, NULL, &buffer);
    if (result != VK_SUCCESS)
        return result;
    *made = (block){.buffer = buffer};
    result = back_with_memory(device, on_host, made);
    if (result != VK_SUCCESS)
        vulkan_destroy_block(device, made);
    return result;
}

void vulkan_destroy_block(api_device *device, block *self)
{
    vkDestroyBuffer(device->handle, self->buffer, NULL);
    vkFreeMemory(device->handle, self->memory, NULL);
    *self = (block){0};
}

static void destroy_slab(api_device *device, garbage *item)
{
    vulkan_destroy_block(device, &((slab *)item)->block);
    free(item);
}

void vulkan_destroy_slabs(api_device *device)
{
    while (device->slabs) {
        slab *first = device->slabs;
        device->slabs = first->next;
        destroy_slab(device, &first->garbage);
    }
}

static nn_status add_slab(api_device *device, VkDeviceSize piece_bytes, int count)
{
    slab *made = calloc(1, sizeof *made + count * sizeof *made->pieces);
    if (!made)
        return gpu_out_of_memory(device->host);
    VkResult result = vulkan_create_block(device, count * piece_bytes, false, &made->block);
    // Released buffers are freed only once the queued work has ended.
    if (result != VK_SUCCESS && api_wait(device) == NN_OK)
        result = vulkan_create_block(device, count * piece_bytes, false, &made->block);
    if (result != VK_SUCCESS) {
        free(made);
        return vulkan_check(device, result, "allocating device memory");
    }
    for (int i = 0; i < count; i++)
        made->pieces[i] = (nn_buffer){
            made, ++device->serials, {made->block.buffer, i * piece_bytes, piece_bytes}};
    made->garbage.destroy = destroy_slab;
    made->piece_count = count;
    made->next = device->slabs;
    device->slabs = made;
    return NN_OK;
}

static nn_buffer *take_piece(api_device *device, VkDeviceSize piece_bytes)
{
    for (slab *each = device->slabs; each; each = each->next) {
        if (each->taken == UINT64_MAX)
            continue;
        int vacant = __builtin_ctzll(~each->taken);
        if (each->pieces[0].range.range == piece_bytes && vacant < each->piece_count) {
            each->taken |= UINT64_C(1) << vacant;
            return &each->pieces[vacant];
        }
    }
    return NULL;
}

nn_status api_allocate(api_device *device, int64_t bytes, nn_buffer **allocated)
{
    VkDeviceSize piece_bytes = bytes > LARGEST_PIECE ? (VkDeviceSize)bytes : BUFFER_ALIGNMENT;
    while (piece_bytes < (VkDeviceSize)bytes)
        piece_bytes *= 2;
    *allocated = take_piece(device, piece_bytes);
    if (*allocated)
        return NN_OK;
    int count = bytes > LARGEST_PIECE ? 1 : (int)(SLAB_BYTES / piece_bytes);
    nn_status status = add_slab(device, piece_bytes, count < SLAB_PIECES ? count : SLAB_PIECES);
    *allocated = take_piece(device, piece_bytes);
    return status;
}

void api_release(api_device *device, nn_buffer *buffer)
{
    slab *owner = buffer->owner;
    owner->taken &= ~(UINT64_C(1) << (buffer - owner->pieces));
    // The newest slab of small pieces stays, or one short-lived buffer would cost an allocation.
    if (owner->taken || (owner == device->slabs && owner->piece_count > 1))
        return;
    slab **place = &device->slabs;
    while (*place != owner)
        place = &(*place)->next;
    *place = owner->next;
    vulkan_dispose(device, &owner->garbage);
}
