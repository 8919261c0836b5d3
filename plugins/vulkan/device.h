// An open Vulkan device.
#ifndef VULKAN_DEVICE_H
#define VULKAN_DEVICE_H

#include "runtime/api.h"

#include <shaderc/shaderc.h>
#include <vulkan/vulkan.h>

#define BATCH_COUNT 4     // submissions in flight
#define BATCH_COMMANDS 16 // command buffers in one
#define BATCH_READBACKS 2
#define BUFFER_ALIGNMENT 256 // the most that a device may ask of a binding's offset

// The first member of an object that is destroyed once the work queued so far has ended.
typedef struct garbage {
    struct garbage *next;
    void (*destroy)(api_device *device, struct garbage *self);
} garbage;

// One allocation of the driver's, as one buffer.
typedef struct block {
    VkBuffer buffer;
    VkDeviceMemory memory;
    char *mapped; // if it is host memory
} block;

typedef struct slab slab;

struct nn_buffer {
    slab *owner;
    uint64_t serial; // equal only for the same bytes of the same allocation
    VkDescriptorBufferInfo range;
};

typedef struct readback {
    void *to;
    const char *from;
    size_t bytes;
} readback;

// One submission: the plans' command buffers, and among them one for transfers.
typedef struct batch {
    VkFence fence;
    bool submitted;
    VkCommandBuffer transfers;
    bool recording; // `transfers` is open
    VkCommandBuffer commands[BATCH_COMMANDS];
    uint32_t command_count;
    double duration;
    block staging;
    VkDeviceSize staged;
    readback readbacks[BATCH_READBACKS];
    int readback_count;
    garbage *garbage;
} batch;

struct api_device {
    const nn_host *host;
    VkDevice handle;
    VkQueue queue;
    VkCommandPool commands;
    VkPhysicalDeviceMemoryProperties memory;
    double tick_seconds; // of a timestamp; 0 if the queue has none
    uint64_t tick_mask;
    uint32_t required_subgroup; // 0 if the device has just one size
    bool can_refuse_guards;     // against accesses past a buffer's end
    shaderc_compiler_t compiler;
    VkDescriptorSetLayout set_layouts[GPU_MAX_BUFFERS + 1]; // by count of buffers
    VkPipelineLayout layouts[GPU_MAX_BUFFERS + 1];
    slab *slabs;
    uint64_t serials;
    batch batches[BATCH_COUNT];
    int open_batch;
    bool lost;
};

struct api_kernel {
    garbage garbage;
    VkPipeline pipeline;
};

// NN_OK for VK_SUCCESS. Otherwise tells the host that `action` failed.
nn_status vulkan_check(api_device *device, VkResult result, const char *action);

// ---- memory.c -----------------------------------------------------------------------------------

VkResult vulkan_create_block(api_device *device, VkDeviceSize bytes, bool on_host, block *made);
void vulkan_destroy_block(api_device *device, block *self);
void vulkan_destroy_slabs(api_device *device);

// ---- stream.c -----------------------------------------------------------------------------------

VkResult vulkan_open_stream(api_device *device);
void vulkan_close_stream(api_device *device);
void vulkan_dispose(api_device *device, garbage *item);
nn_status vulkan_upload(api_device *device, const nn_buffer *to, VkDeviceSize offset,
                        const void *from, VkDeviceSize bytes);

// Queues a recorded command buffer that takes about `duration`.
nn_status vulkan_queue(api_device *device, VkCommandBuffer commands, double duration);

VkResult vulkan_allocate_commands(api_device *device, uint32_t count, VkCommandBuffer *commands);

// Orders all earlier kernels and transfers before all later ones.
void vulkan_full_barrier(VkCommandBuffer commands);

#endif
