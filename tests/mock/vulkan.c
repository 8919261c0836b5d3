// Preloaded, this makes a software Vulkan device pass for the GPU that MOCK_DEVICE names. It
// reports that GPU's limits and ends the process if one is exceeded. The work really runs.
//
// MOCK_FAULT plants a compiler's fault: shuffle, scale, half, divide32 or divide64. With `unfused`
// the device passes for one whose fma() rounds once, which lavapipe's does not.
#include <nngrad/types.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define REAL(function)                                                                             \
    ((PFN_##function)dlsym(dlopen("libvulkan.so.1", RTLD_NOW | RTLD_NOLOAD), #function))
#define PORTABILITY "VK_KHR_portability_subset"
#define BUFFER_BYTES (128 << 20) // all that lavapipe can bind

typedef struct profile {
    const char *name;
    uint32_t vendor;
    uint32_t threads;
    uint32_t shared_bytes;
    uint32_t buffers;
    uint32_t groups;
    bool f64, i64, narrow_storage;
    bool subgroups; // lavapipe's have 8 lanes, so a GPU with another number is shown without
    bool metal;     // uniform and storage buffers share one table
} profile;

static const profile profiles[] = {
    {"mali-g52", 0x13b5, 384, 32768, 35, UINT32_MAX, false, false, true, true, false},
    {"adreno-610", 0x5143, 1024, 16384, 24, 65535, false, false, false, false, false},
    {"raspberry-pi", 0x14e4, 256, 16384, 8, 65535, false, false, true, false, false},
    {"moltenvk", 0x106b, 1024, 32768, 31, 1 << 30, false, true, true, false, true},
    {"plain", 0x1002, 1024, 32768, 32, 65535, true, true, true, true, false},
};

static const profile *mocked(void)
{
    const char *name = getenv("MOCK_DEVICE");
    for (size_t i = 0; name && i < sizeof profiles / sizeof *profiles; i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    fputs("MOCK_DEVICE names no profile\n", stderr);
    abort();
}

static bool has_fault(const char *name)
{
    const char *fault = getenv("MOCK_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static void require(bool holds, const char *limit)
{
    if (!holds) {
        fprintf(stderr, "%s: over the limit of %s\n", mocked()->name, limit);
        abort();
    }
}

// ---- SPIR-V -------------------------------------------------------------------------------------

enum { HEADER_WORDS = 5, BOUND_WORD = 3, LOCAL_SIZE = 17, WORKGROUP = 4 };
enum { HALF_BIAS = 0x38000000 }; // what widening an f16 adds to its exponent
enum { FLOAT64 = 10, INT64 = 11, STORAGE_16 = 4433, STORAGE_8 = 4448 };
enum {
    OP_NOTHING = 0,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    OP_TYPE_INT = 21,
    OP_TYPE_FLOAT = 22,
    OP_TYPE_VECTOR = 23,
    OP_TYPE_ARRAY = 28,
    OP_TYPE_POINTER = 32,
    OP_CONSTANT = 43,
    OP_VARIABLE = 59,
    OP_COPY = 83,
    OP_MULTIPLY = 133,
    OP_DIVIDE = 136,
    OP_SCALE = 142,
    OP_SHUFFLE_XOR = 346,
    OP_SHUFFLE = 345
};

// By id, `sizes` has a type's bytes, those that a pointer points to, or a constant's value.
static void inspect(const uint32_t *words, uint32_t *sizes, uint32_t *shared_bytes)
{
    const profile *gpu = mocked();
    switch (words[0] & 0xffff) {
    case OP_CAPABILITY:
        require(gpu->f64 || words[1] != FLOAT64, "f64");
        require(gpu->i64 || words[1] != INT64, "i64");
        require(gpu->narrow_storage || (words[1] != STORAGE_8 && words[1] != STORAGE_16),
                "narrow storage");
        break;
    case OP_EXECUTION_MODE:
        require(words[2] != LOCAL_SIZE || words[3] <= gpu->threads, "threads");
        break;
    case OP_SHUFFLE_XOR:
        require(gpu->subgroups, "subgroups");
        break;
    case OP_TYPE_INT:
    case OP_TYPE_FLOAT:
        sizes[words[1]] = words[2] / 8;
        break;
    case OP_TYPE_VECTOR:
        sizes[words[1]] = sizes[words[2]] * words[3];
        break;
    case OP_TYPE_ARRAY:
        sizes[words[1]] = sizes[words[2]] * sizes[words[3]];
        break;
    case OP_TYPE_POINTER:
        sizes[words[1]] = sizes[words[3]];
        break;
    case OP_CONSTANT:
        sizes[words[2]] = words[3];
        break;
    case OP_VARIABLE:
        *shared_bytes += words[3] == WORKGROUP ? sizes[words[1]] : 0;
        require(*shared_bytes <= gpu->shared_bytes, "shared memory");
        break;
    default:
        break;
    }
}

static void plant(uint32_t *words, const uint32_t *sizes)
{
    uint32_t opcode = words[0] & 0xffff;
    if (opcode == OP_SHUFFLE_XOR && has_fault("shuffle"))
        words[0] -= OP_SHUFFLE_XOR - OP_SHUFFLE;
    if (opcode == OP_SCALE && has_fault("scale")) { // a vector times a number stays as it is
        words[0] = 4 << 16 | OP_COPY;
        words[4] = 1 << 16 | OP_NOTHING;
    }
    if (opcode == OP_CONSTANT && words[3] == HALF_BIAS && has_fault("half"))
        words[3] /= 2;
    if (opcode == OP_DIVIDE && has_fault(sizes[words[1]] == 8 ? "divide64" : "divide32"))
        words[0] -= OP_DIVIDE - OP_MULTIPLY;
}

// ---- What the loader would do -------------------------------------------------------------------

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
NN_API void vkGetPhysicalDeviceProperties2(VkPhysicalDevice device,
                                           VkPhysicalDeviceProperties2 *all)
{
    REAL(vkGetPhysicalDeviceProperties2)(device, all);
    const profile *gpu = mocked();
    VkPhysicalDeviceLimits *limits = &all->properties.limits;
    snprintf(all->properties.deviceName, sizeof all->properties.deviceName, "Mock %s %s", gpu->name,
             getenv("MOCK_FAULT") ? getenv("MOCK_FAULT") : "");
    all->properties.vendorID = gpu->vendor;
    if (!getenv("EMULATE")) // vendors/emulated.c looks for software, and makes a GPU of it itself
        all->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    limits->maxComputeWorkGroupInvocations = limits->maxComputeWorkGroupSize[0] = gpu->threads;
    limits->maxComputeSharedMemorySize = gpu->shared_bytes;
    limits->maxPerStageDescriptorStorageBuffers = gpu->buffers;
    limits->maxComputeWorkGroupCount[0] = gpu->groups;
    limits->maxStorageBufferRange = BUFFER_BYTES;
    for (VkBaseOutStructure *item = all->pNext; item; item = item->pNext)
        if (item->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
            ((VkPhysicalDeviceShaderSMBuiltinsPropertiesNV *)item)->shaderSMCount = 4;
}

NN_API void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *all)
{
    REAL(vkGetPhysicalDeviceFeatures2)(device, all);
    const profile *gpu = mocked();
    all->features.shaderFloat64 &= gpu->f64;
    all->features.shaderInt64 &= gpu->i64;
    for (VkBaseOutStructure *item = all->pNext; item; item = item->pNext) {
        if (item->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES)
            ((VkPhysicalDevice8BitStorageFeatures *)item)->storageBuffer8BitAccess &=
                gpu->narrow_storage;
        if (item->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT)
            ((VkPhysicalDeviceSubgroupSizeControlFeaturesEXT *)item)->computeFullSubgroups &=
                gpu->subgroups;
    }
}

// A mock extension takes the place of one for windows.
NN_API VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer,
                                                     uint32_t *count, VkExtensionProperties *items)
{
    VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, items);
    const char *added = has_fault("unfused") ? "VK_NV_shader_sm_builtins" : NULL;
    added = mocked()->metal ? PORTABILITY : added;
    for (uint32_t i = 0; items && added && i < *count; i++)
        if (strcmp(items[i].extensionName, "VK_KHR_swapchain") == 0)
            snprintf(items[i].extensionName, sizeof items[i].extensionName, "%s", added);
    return result;
}

NN_API VkResult vkCreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDevice *device)
{
    const char *names[64];
    VkDeviceCreateInfo own = *info;
    own.ppEnabledExtensionNames = names;
    own.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (strcmp(info->ppEnabledExtensionNames[i], PORTABILITY) != 0)
            names[own.enabledExtensionCount++] = info->ppEnabledExtensionNames[i];
    require(info->enabledExtensionCount - own.enabledExtensionCount == mocked()->metal,
            PORTABILITY);
    return REAL(vkCreateDevice)(physical, &own, allocator, device);
}

NN_API VkResult vkCreateDescriptorSetLayout(VkDevice device,
                                            const VkDescriptorSetLayoutCreateInfo *info,
                                            const VkAllocationCallbacks *allocator,
                                            VkDescriptorSetLayout *layout)
{
    uint32_t buffers = 0;
    for (uint32_t i = 0; i < info->bindingCount; i++)
        buffers += mocked()->metal ||
                   info->pBindings[i].descriptorType == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    require(buffers <= mocked()->buffers, "buffers");
    return REAL(vkCreateDescriptorSetLayout)(device, info, allocator, layout);
}

NN_API VkResult vkCreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkShaderModule *module)
{
    VkShaderModuleCreateInfo own = *info;
    uint32_t *code = malloc(info->codeSize);
    uint32_t *sizes = calloc(info->pCode[BOUND_WORD], sizeof *sizes);
    if (!code || !sizes)
        abort();
    own.pCode = memcpy(code, info->pCode, info->codeSize);
    uint32_t shared_bytes = 0;
    for (size_t at = HEADER_WORDS; at < info->codeSize / sizeof *code; at += code[at] >> 16) {
        inspect(code + at, sizes, &shared_bytes);
        plant(code + at, sizes);
    }
    VkResult result = REAL(vkCreateShaderModule)(device, &own, allocator, module);
    free(code);
    free(sizes);
    return result;
}

NN_API void vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z)
{
    require(x <= mocked()->groups, "groups");
    REAL(vkCmdDispatch)(commands, x, y, z);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
