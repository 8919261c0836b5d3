// Chooses the size of a device's subgroups, and the shape in which they multiply matrices.
#include "dialect_sources.h"
#include "survey.h"

#define LARGEST_GROUP 256 // of any kernel
#define MAX_MATRIX_SHAPES 256

// The size that a driver reports is not always the one it runs, unless a pipeline can demand it.
// The narrowest leaves each lane the most registers, and is the one that matrix units are built
// for.
void vulkan_find_subgroups(const VkPhysicalDeviceSubgroupProperties *subgroup,
                           const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes,
                           survey *result)
{
    VkSubgroupFeatureFlags needed = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
    if (!result->subgroups.computeFullSubgroups ||
        !(subgroup->supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        (subgroup->supportedOperations & needed) != needed)
        return;
    uint32_t size = sizes->minSubgroupSize;
    if (size != sizes->maxSubgroupSize) {
        if (!result->subgroups.subgroupSizeControl ||
            !(sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
            return;
        result->must_choose_subgroup = true;
        while (size < sizes->maxSubgroupSize &&
               (uint64_t)size * sizes->maxComputeWorkgroupSubgroups < LARGEST_GROUP)
            size *= 2;
    }
    result->description.traits.subgroup_size = (int32_t)size;
}

#ifdef WITH_MATRICES
static uint32_t dtype_bit(const survey *result, const VkCooperativeMatrixPropertiesKHR *shape)
{
    if (shape->scope != VK_SCOPE_SUBGROUP_KHR || shape->AType != shape->BType ||
        shape->CType != VK_COMPONENT_TYPE_FLOAT32_KHR || shape->ResultType != shape->CType)
        return 0;
#ifdef WITH_BFLOAT16
    if (shape->AType == VK_COMPONENT_TYPE_BFLOAT16_KHR)
        return result->bfloat16.shaderBFloat16CooperativeMatrix ? 1U << NN_BF16 : 0;
#endif
    bool half = shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && result->float16.shaderFloat16;
    return half ? 1U << NN_F16 : 0;
}

void vulkan_find_matrix_units(VkInstance instance, VkPhysicalDevice physical, survey *result)
{
    gpu_description *description = &result->description;
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list_shapes =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vkGetInstanceProcAddr(
            instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
#ifdef WITH_BFLOAT16
    description->matrix_build = "bf16, f16";
#else
    description->matrix_build = "f16";
#endif
    description->no_matrix_units = "the driver lacks VK_KHR_cooperative_matrix";
    if (!list_shapes || !result->matrices.cooperativeMatrix ||
        !result->memory_model.vulkanMemoryModelDeviceScope || !description->traits.subgroup_size)
        return;
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRIX_SHAPES] = {0};
    uint32_t count = MAX_MATRIX_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    if (list_shapes(physical, &count, shapes) < 0)
        return;
    description->no_matrix_units =
        "the device has no product of 16-bit tiles, 8 to 64 wide, with f32 sums";
    description->traits.matrix_dialect = gpu_matrices_source;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++)
        gpu_offer_fragment(
            &description->traits,
            (gpu_fragment){(int32_t)shape->MSize, (int32_t)shape->NSize, (int32_t)shape->KSize},
            dtype_bit(result, shape));
    // NVIDIA's drivers have had two layouts. The one that came with bf16 is the guess.
    gpu_traits *traits = &description->traits;
    traits->guesses_layout = traits->roomy && traits->matrix_dtypes >> NN_BF16 & 1 &&
                             traits->subgroup_size == 32 && traits->fragment.rows == 16 &&
                             traits->fragment.columns == 16 && traits->fragment.depth == 16;
    traits->register_dialect = traits->guesses_layout ? gpu_registers_source : NULL;
}
#else
void vulkan_find_matrix_units(VkInstance instance, VkPhysicalDevice physical, survey *result)
{
    (void)instance;
    (void)physical;
    result->description.matrix_build = "none";
    result->description.no_matrix_units =
        "built with a shaderc or Vulkan headers that predate VK_KHR_cooperative_matrix; "
        "CMake's warning says how to get newer ones";
}
#endif
