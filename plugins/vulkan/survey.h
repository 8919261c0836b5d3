// What a physical device offers, in the form that vkCreateDevice takes.
#ifndef VULKAN_SURVEY_H
#define VULKAN_SURVEY_H

#include "runtime/api.h"

#include <vulkan/vulkan.h>

#if defined(VK_KHR_cooperative_matrix) && defined(SHADERC_HAS_MATRICES)
#define WITH_MATRICES
#if defined(VK_KHR_shader_bfloat16) && defined(SHADERC_HAS_BFLOAT16)
#define WITH_BFLOAT16
#endif
#endif

#define MAX_EXTENSIONS 12

// The structs are chained to each other, so a survey does not move.
typedef struct survey {
    VkPhysicalDeviceFeatures2 features;
    VkPhysicalDevice8BitStorageFeatures bytes;
    VkPhysicalDevice16BitStorageFeatures halves;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
    VkPhysicalDeviceShaderFloat16Int8Features float16;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDevicePipelineRobustnessFeaturesEXT robustness;
#ifdef WITH_MATRICES
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
#ifdef WITH_BFLOAT16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif
    const char *extensions[MAX_EXTENSIONS];
    uint32_t extension_count;
    bool must_choose_subgroup; // the device has several sizes
    bool layered;              // on top of another API, as MoltenVK is
    gpu_description description;
} survey;

// False if the host is out of memory.
bool vulkan_survey(VkPhysicalDevice physical, survey *result);

// These complete a survey's traits, in this order.
void vulkan_find_subgroups(const VkPhysicalDeviceSubgroupProperties *subgroup,
                           const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes,
                           survey *result);
void vulkan_find_matrix_units(VkInstance instance, VkPhysicalDevice physical, survey *result);

#endif
