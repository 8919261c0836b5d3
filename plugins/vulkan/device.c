// Opens and closes a Vulkan device.
#include "device.h"
#include "survey.h"

#include <stdlib.h>

#define MAX_FAMILIES 16

nn_status vulkan_check(api_device *device, VkResult result, const char *action)
{
    switch (result) {
    case VK_SUCCESS:
        return NN_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return gpu_fail(device->host, NN_ERROR_MEMORY, "%s: out of host memory", action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
        return gpu_fail(device->host, NN_ERROR_MEMORY, "%s: out of device memory", action);
    case VK_ERROR_DEVICE_LOST:
        device->lost = true;
        return gpu_fail(device->host, NN_ERROR_DEVICE_LOST, "%s: the device was lost", action);
    default:
        return gpu_fail(device->host, NN_ERROR_BACKEND, "%s: Vulkan error %d", action, result);
    }
}

// A family that computes, and if possible does not draw. On a queue that can draw, NVIDIA's driver
// leaves a multiprocessor 48 KiB of shared memory for all its groups, half of what it otherwise
// has.
static uint32_t choose_family(api_device *device, VkPhysicalDevice physical)
{
    VkQueueFamilyProperties families[MAX_FAMILIES] = {0};
    uint32_t count = MAX_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    uint32_t family = 0;
    while (family + 1 < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        family++;
    for (uint32_t other = count; other-- > 0;)
        if ((families[other].queueFlags & (VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT)) ==
            VK_QUEUE_COMPUTE_BIT)
            family = other;

    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(physical, &properties);
    uint32_t bits = families[family].timestampValidBits;
    device->tick_seconds = bits ? 1e-9 * properties.limits.timestampPeriod : 0;
    device->tick_mask = bits ? UINT64_MAX >> (64 - bits) : 0;
    return family;
}

static VkResult create_device(api_device *device, const gpu_description *description)
{
    VkPhysicalDevice physical = description->handle;
    survey offered;
    if (!vulkan_survey(physical, &offered))
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    if (offered.must_choose_subgroup)
        device->required_subgroup = (uint32_t)description->traits.subgroup_size;
    device->can_refuse_guards = offered.robustness.pipelineRobustness;
    vkGetPhysicalDeviceMemoryProperties(physical, &device->memory);

    float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = choose_family(device, physical),
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &offered.features,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = offered.extension_count,
                               .ppEnabledExtensionNames = offered.extensions};
    VkDevice handle = VK_NULL_HANDLE;
    VkResult result = vkCreateDevice(physical, &info, NULL, &handle);
    if (result != VK_SUCCESS)
        return result;
    device->handle = handle;
    vkGetDeviceQueue(handle, queue.queueFamilyIndex, 0, &device->queue);
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = queue.queueFamilyIndex};
    return vkCreateCommandPool(handle, &pool, NULL, &device->commands);
}

static VkResult create_layouts(api_device *device, uint32_t max_buffers)
{
    VkDescriptorSetLayoutBinding bindings[GPU_MAX_BUFFERS + 1];
    VkResult result = VK_SUCCESS;
    for (uint32_t count = 0; count <= max_buffers && result == VK_SUCCESS; count++) {
        bindings[count] = (VkDescriptorSetLayoutBinding){
            .binding = count,
            .descriptorType =
                count ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
            .descriptorCount = 1,
            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
        VkDescriptorSetLayoutCreateInfo set = {
            .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
            .bindingCount = count + 1,
            .pBindings = bindings};
        VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .setLayoutCount = 1,
                                             .pSetLayouts = &device->set_layouts[count]};
        result =
            vkCreateDescriptorSetLayout(device->handle, &set, NULL, &device->set_layouts[count]);
        if (result == VK_SUCCESS)
            result = vkCreatePipelineLayout(device->handle, &layout, NULL, &device->layouts[count]);
    }
    return result;
}

nn_status api_open(const nn_host *host, const gpu_description *description, api_device **opened)
{
    api_device *device = calloc(1, sizeof *device);
    if (!device)
        return gpu_out_of_memory(host);
    device->host = host;
    device->compiler = shaderc_compiler_initialize();
    VkResult result =
        device->compiler ? create_device(device, description) : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result == VK_SUCCESS)
        result = create_layouts(device, (uint32_t)description->traits.max_buffers);
    if (result == VK_SUCCESS)
        result = vulkan_open_stream(device);
    nn_status status = vulkan_check(device, result, "opening the device");
    if (status == NN_OK)
        *opened = device;
    else
        api_close(device);
    return status;
}

void api_close(api_device *device)
{
    if (device->handle) {
        vulkan_close_stream(device);
        vulkan_destroy_slabs(device);
        for (int count = 0; count <= GPU_MAX_BUFFERS; count++) {
            vkDestroyPipelineLayout(device->handle, device->layouts[count], NULL);
            vkDestroyDescriptorSetLayout(device->handle, device->set_layouts[count], NULL);
        }
        vkDestroyCommandPool(device->handle, device->commands, NULL);
        vkDestroyDevice(device->handle, NULL);
    }
    shaderc_compiler_release(device->compiler);
    free(device);
}
