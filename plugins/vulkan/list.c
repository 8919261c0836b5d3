// Finds the Vulkan devices, and reads their features and limits.
#include "dialect_sources.h"
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
// Guesses of the multiprocessors of a card that does not tell.
#define DISCRETE_UNITS 32
#define INTEGRATED_UNITS 8
// NVIDIA's multiprocessors for graphics hold fewer subgroups, and have far weaker matrix units.
#define DATA_CENTRE_WARPS 64

const char api_name[] = "vulkan";

// One for the process, never destroyed: that would unload the drivers.
static VkInstance instance;

typedef struct extension_list {
    VkExtensionProperties *items;
    uint32_t count;
} extension_list;

typedef struct properties {
    VkPhysicalDeviceProperties2 base;
    VkPhysicalDeviceIDProperties id;
    VkPhysicalDeviceSubgroupProperties subgroup;
    VkPhysicalDeviceMaintenance3Properties allocation;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
} properties;

// A struct that joins a chain if the device has the extension; NULL is in Vulkan 1.1.
typedef struct link {
    const char *extension;
    void *item;
    VkStructureType type;
} link;

static bool has_extension(const extension_list *list, const char *name)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].extensionName, name) == 0)
            return true;
    return false;
}

static bool add_link(const extension_list *list, const link *wanted, void **chain)
{
    if (wanted->extension && !has_extension(list, wanted->extension))
        return false;
    VkBaseOutStructure *item = wanted->item;
    item->sType = wanted->type;
    item->pNext = *chain;
    *chain = item;
    return true;
}

static void read_properties(VkPhysicalDevice physical, const extension_list *list, properties *all)
{
    const link links[] = {
        {NULL, &all->id, TYPE(ID_PROPERTIES)},
        {NULL, &all->subgroup, TYPE(SUBGROUP_PROPERTIES)},
        {NULL, &all->allocation, TYPE(MAINTENANCE_3_PROPERTIES)},
        {"VK_KHR_driver_properties", &all->driver, TYPE(DRIVER_PROPERTIES)},
        {"VK_EXT_pci_bus_info", &all->pci, TYPE(PCI_BUS_INFO_PROPERTIES_EXT)},
        {"VK_EXT_subgroup_size_control", &all->sizes, TYPE(SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT)},
        {"VK_NV_shader_sm_builtins", &all->nvidia, TYPE(SHADER_SM_BUILTINS_PROPERTIES_NV)},
        {"VK_AMD_shader_core_properties", &all->amd, TYPE(SHADER_CORE_PROPERTIES_AMD)},
    };
    all->base.sType = TYPE(PROPERTIES_2);
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        add_link(list, &links[i], &all->base.pNext);
    vkGetPhysicalDeviceProperties2(physical, &all->base);
}

static void read_features(VkPhysicalDevice physical, const extension_list *list, survey *all)
{
    const link links[] = {
        {NULL, &all->halves, TYPE(16BIT_STORAGE_FEATURES)},
        {"VK_KHR_8bit_storage", &all->bytes, TYPE(8BIT_STORAGE_FEATURES)},
        {"VK_EXT_subgroup_size_control", &all->subgroups, TYPE(SUBGROUP_SIZE_CONTROL_FEATURES_EXT)},
        {"VK_EXT_pipeline_robustness", &all->robustness, TYPE(PIPELINE_ROBUSTNESS_FEATURES_EXT)},
#ifdef WITH_MATRICES
        {"VK_KHR_shader_float16_int8", &all->float16, TYPE(SHADER_FLOAT16_INT8_FEATURES)},
        {"VK_KHR_vulkan_memory_model", &all->memory_model, TYPE(VULKAN_MEMORY_MODEL_FEATURES)},
        {"VK_KHR_cooperative_matrix", &all->matrices, TYPE(COOPERATIVE_MATRIX_FEATURES_KHR)},
#endif
#ifdef WITH_BFLOAT16
        {"VK_KHR_shader_bfloat16", &all->bfloat16, TYPE(SHADER_BFLOAT16_FEATURES_KHR)},
#endif
    };
    all->features.sType = TYPE(FEATURES_2);
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        if (add_link(list, &links[i], &all->features.pNext) && links[i].extension)
            all->extensions[all->extension_count++] = links[i].extension;
    all->layered = has_extension(list, "VK_KHR_portability_subset");
    if (all->layered)
        all->extensions[all->extension_count++] = "VK_KHR_portability_subset";
    vkGetPhysicalDeviceFeatures2(physical, &all->features);

    // Kernels check their own bounds, so robust access would only cost time.
    VkPhysicalDeviceFeatures *core = &all->features.features;
    *core = (VkPhysicalDeviceFeatures){.shaderFloat64 = core->shaderFloat64,
                                       .shaderInt64 = core->shaderInt64,
                                       .shaderInt16 = core->shaderInt16};
#ifdef WITH_MATRICES
    all->matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
#endif
}

static int32_t least_of(uint64_t a, uint64_t b)
{
    uint64_t least = a < b ? a : b;
    return least < INT32_MAX ? (int32_t)least : INT32_MAX;
}

// The words take one more binding. Under a layered driver, Metal has one table for both kinds.
static int32_t most_buffers(const VkPhysicalDeviceLimits *limits, bool layered)
{
    int32_t storage = least_of(limits->maxPerStageDescriptorStorageBuffers - layered,
                               limits->maxDescriptorSetStorageBuffers);
    return least_of((uint64_t)storage, limits->maxPerStageResources - 1);
}

static void read_traits(const properties *all, survey *result)
{
    const VkPhysicalDeviceLimits *limits = &all->base.properties.limits;
    uint32_t units = all->nvidia.shaderSMCount + all->amd.shaderEngineCount *
                                                     all->amd.shaderArraysPerEngineCount *
                                                     all->amd.computeUnitsPerShaderArray;
    result->description.ample = result->description.discrete && units >= GPU_AMPLE_UNITS;
    uint32_t guess = result->description.discrete ? DISCRETE_UNITS : INTEGRATED_UNITS;
    VkDeviceSize allocation = all->allocation.maxMemoryAllocationSize;
    result->description.traits = (gpu_traits){
        .dialect = gpu_dialect_source,
        .compute_units = (int32_t)(units ? units : guess),
        .max_threads =
            least_of(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .shared_bytes = least_of(limits->maxComputeSharedMemorySize, INT32_MAX),
        .registers = (int32_t)all->amd.maxVgprAllocation,
        .roomy = all->nvidia.shaderSMCount > 0,
        .strong_matrices = all->nvidia.shaderWarpsPerSM >= DATA_CENTRE_WARPS,
        .faithful = all->nvidia.shaderSMCount > 0,
        .shortcuts = all->nvidia.shaderSMCount > 0,
        .max_buffers = most_buffers(limits, result->layered),
        .max_words = least_of(limits->maxUniformBufferRange / 4, INT32_MAX),
        .max_groups = limits->maxComputeWorkGroupCount[0],
        .max_buffer_bytes =
            (int64_t)(allocation < limits->maxStorageBufferRange ? allocation
                                                                 : limits->maxStorageBufferRange),
        .f64 = result->features.features.shaderFloat64,
        .i64 = result->features.features.shaderInt64,
        .narrow_storage =
            result->bytes.storageBuffer8BitAccess && result->halves.storageBuffer16BitAccess,
    };
}

static void describe(VkPhysicalDevice physical, const properties *all, gpu_description *description)
{
    const VkPhysicalDeviceProperties *base = &all->base.properties;
    description->handle = physical;
    description->vendor = base->vendorID;
    description->software = base->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    description->discrete = base->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    memcpy(description->name, base->deviceName, sizeof description->name);
    memcpy(description->uuid, all->id.deviceUUID, sizeof description->uuid);
    (void)snprintf(description->driver, sizeof description->driver, "%.100s %.200s (%#x)",
                   all->driver.driverName, all->driver.driverInfo, base->driverVersion);
    (void)snprintf(description->api_version, sizeof description->api_version, "%u.%u.%u",
                   VK_VERSION_MAJOR(base->apiVersion), VK_VERSION_MINOR(base->apiVersion),
                   VK_VERSION_PATCH(base->apiVersion));
    if (all->pci.sType)
        gpu_set_pci_address(description, all->pci.pciDomain, all->pci.pciBus, all->pci.pciDevice,
                            all->pci.pciFunction);

    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    for (const VkMemoryHeap *heap = memory.memoryHeaps;
         heap < memory.memoryHeaps + memory.memoryHeapCount; heap++)
        if ((heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) &&
            (int64_t)heap->size > description->memory_bytes)
            description->memory_bytes = (int64_t)heap->size;
}

bool vulkan_survey(VkPhysicalDevice physical, survey *result)
{
    uint32_t count = 0;
    vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *items = calloc((size_t)count + 1, sizeof *items);
    if (!items)
        return false;
    vkEnumerateDeviceExtensionProperties(physical, NULL, &count, items);
    extension_list list = {.items = items, .count = count};

    properties all = {0};
    *result = (survey){0};
    read_properties(physical, &list, &all);
    read_features(physical, &list, result);
    free(items);
    describe(physical, &all, &result->description);
    read_traits(&all, result);
    vulkan_find_subgroups(&all.subgroup, &all.sizes, result);
    vulkan_find_matrix_units(instance, physical, result);
    return true;
}

// The first try also asks for drivers that sit on top of another API, such as MoltenVK.
static void create_instance(void)
{
    const char *portability = "VK_KHR_portability_enumeration";
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "nngrad",
                                     .apiVersion = VK_API_VERSION_1_1};
    for (int portable = 1; portable >= 0 && !instance; portable--) {
        VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .flags = (VkInstanceCreateFlags)portable,
                                     .pApplicationInfo = &application,
                                     .enabledExtensionCount = (uint32_t)portable,
                                     .ppEnabledExtensionNames = &portability};
        if (vkCreateInstance(&info, NULL, &instance) != VK_SUCCESS)
            instance = VK_NULL_HANDLE;
    }
}

static void explain(gpu_text *message)
{
    gpu_explain_permissions(message, "/dev");
    if (gpu_library_exists("libnvidia-ml.so.1"))
        text_add(message, " NVIDIA's driver is installed, but not its Vulkan part: install "
                          "nvidia-vulkan-icd and libegl1, or name its nvidia_icd.json in "
                          "VK_DRIVER_FILES.");
}

nn_status api_list(const nn_host *host, gpu_device_list *list)
{
    VkPhysicalDevice physicals[GPU_MAX_DEVICES];
    uint32_t count = GPU_MAX_DEVICES;
    create_instance();
    if (!instance || vkEnumeratePhysicalDevices(instance, &count, physicals) < 0)
        count = 0;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties base;
        vkGetPhysicalDeviceProperties(physicals[i], &base);
        if (base.apiVersion < VK_API_VERSION_1_1)
            continue;
        survey result;
        if (!vulkan_survey(physicals[i], &result))
            return gpu_out_of_memory(host);
        list->devices[list->count++] = result.description;
    }
    return gpu_check_list(host, list, explain,
                          instance ? "no Vulkan driver has a usable device (1.1 or later)."
                                   : "no Vulkan driver found.",
                          "Install mesa-vulkan-drivers (AMD, Intel, Arm, and lavapipe for the "
                          "CPU) or nvidia-vulkan-icd.");
}
