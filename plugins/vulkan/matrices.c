// Chooses the size of a device's subgroups, and the shape in which they multiply matrices.
#include "dialect_sources.h"
#include "survey.h"

#define PREFERRED_SUBGROUP 32
#define LANE_ELEMENTS 8 // of one tile, as the kernels expect
#define MAX_MATRIX_SHAPES 256

// The size that a driver reports is not always the one it runs, unless a pipeline can demand it.
static int32_t certain_subgroup(const VkPhysicalDeviceSubgroupProperties *subgroup,
                                const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes,
                                survey *result)
{
    uint32_t least = sizes->minSubgroupSize;
    uint32_t most = sizes->maxSubgroupSize;
    VkSubgroupFeatureFlags needed = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
    if (!result->subgroups.computeFullSubgroups ||
        !(subgroup->supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        (subgroup->supportedOperations & needed) != needed)
        return 0;
    if (least == most)
        return (int32_t)least;
    result->must_choose_subgroup = true;
    bool possible = result->subgroups.subgroupSizeControl &&
                    (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                    least <= PREFERRED_SUBGROUP && PREFERRED_SUBGROUP <= most;
    return possible ? PREFERRED_SUBGROUP : 0;
}

void vulkan_find_subgroups(const VkPhysicalDeviceSubgroupProperties *subgroup,
                           const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes,
                           survey *result)
{
    result->description.traits.subgroup_size = certain_subgroup(subgroup, sizes, result);
}

#ifdef WITH_MATRICES
static uint32_t matrix_dtype_bit(const survey *result,
                                 const VkCooperativeMatrixPropertiesKHR *shape)
{
    uint32_t side = shape->MSize;
    uint32_t lanes = (uint32_t)result->description.traits.subgroup_size;
    if (side * side != LANE_ELEMENTS * lanes || shape->NSize != side || shape->KSize != side ||
        shape->scope != VK_SCOPE_SUBGROUP_KHR || shape->AType != shape->BType ||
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
    description->no_matrix_units = "the driver lacks VK_KHR_cooperative_matrix";
    if (!list_shapes || !result->matrices.cooperativeMatrix ||
        !result->memory_model.vulkanMemoryModelDeviceScope || !description->traits.subgroup_size)
        return;
    description->traits.matrix_dialect = gpu_matrices_source;
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRIX_SHAPES] = {0};
    uint32_t count = MAX_MATRIX_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    if (list_shapes(physical, &count, shapes) < 0)
        return;
    description->no_matrix_units = "the device has no product of square tiles with f32 sums";
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bit = matrix_dtype_bit(result, &shapes[i]);
        description->traits.matrix_dtypes |= bit;
        if (bit)
            description->traits.matrix_side = (int32_t)shapes[i].MSize;
    }
}
#else
void vulkan_find_matrix_units(VkInstance instance, VkPhysicalDevice physical, survey *result)
{
    (void)instance;
    (void)physical;
    result->description.no_matrix_units =
        "built with a shaderc or Vulkan headers that predate VK_KHR_cooperative_matrix";
}
#endif
