// Compiles GLSL into pipelines. A kernel's binary is the size of its SPIR-V, the SPIR-V, and the
// driver's pipeline cache for it.
#include "device.h"

#include <stdlib.h>
#include <string.h>

#define GLSL_VERSION 450

static void destroy_kernel(api_device *device, garbage *item)
{
    vkDestroyPipeline(device->handle, ((api_kernel *)item)->pipeline, NULL);
    free(item);
}

void api_free_kernel(api_device *device, api_kernel *kernel)
{
    vulkan_dispose(device, &kernel->garbage);
}

// A pipeline that was created can run.
int32_t api_thread_limit(api_device *device, api_kernel *kernel)
{
    (void)device, (void)kernel;
    return INT32_MAX;
}

static api_kernel *create_kernel(const api_device *device, const gpu_source *source,
                                 const void *code, size_t code_bytes, VkPipelineCache cache)
{
    VkShaderModuleCreateInfo module = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = code_bytes,
                                       .pCode = code};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = device->required_subgroup};
    // Kernels check their own bounds. Unless it is told this, NVIDIA's compiler guards each access
    // with a branch, though the device has no robust access, and loads then wait for each other.
    VkPipelineRobustnessCreateInfoEXT unguarded = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO_EXT,
        .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT,
        .uniformBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .pNext = device->can_refuse_guards ? &unguarded : NULL,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"},
        .layout = device->layouts[source->buffer_count]};
    if (source->full_subgroups) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
        info.stage.pNext = device->required_subgroup ? &subgroup : NULL;
    }

    api_kernel *kernel = calloc(1, sizeof *kernel);
    VkResult result = kernel
                          ? vkCreateShaderModule(device->handle, &module, NULL, &info.stage.module)
                          : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result == VK_SUCCESS) {
        kernel->garbage.destroy = destroy_kernel;
        result = vkCreateComputePipelines(device->handle, cache, 1, &info, NULL, &kernel->pipeline);
        vkDestroyShaderModule(device->handle, info.stage.module, NULL);
    }
    if (result == VK_SUCCESS)
        return kernel;
    free(kernel);
    return NULL;
}

static VkPipelineCache create_cache(const api_device *device, const void *bytes, size_t size)
{
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = size,
                                      .pInitialData = bytes};
    VkPipelineCache cache = VK_NULL_HANDLE;
    return vkCreatePipelineCache(device->handle, &info, NULL, &cache) == VK_SUCCESS
               ? cache
               : VK_NULL_HANDLE;
}

static gpu_blob pack_binary(const api_device *device, const void *code, uint64_t code_bytes,
                            VkPipelineCache cache)
{
    size_t cache_bytes = 0;
    if (!cache || vkGetPipelineCacheData(device->handle, cache, &cache_bytes, NULL) != VK_SUCCESS)
        cache_bytes = 0;
    size_t start = sizeof code_bytes + code_bytes;
    unsigned char *bytes = malloc(start + cache_bytes);
    if (!bytes)
        return (gpu_blob){0};
    memcpy(bytes, &code_bytes, sizeof code_bytes);
    memcpy(bytes + sizeof code_bytes, code, code_bytes);
    if (cache_bytes &&
        vkGetPipelineCacheData(device->handle, cache, &cache_bytes, bytes + start) != VK_SUCCESS)
        cache_bytes = 0;
    return (gpu_blob){bytes, start + cache_bytes};
}

const char *api_build_options(const api_device *device)
{
    (void)device;
    return "-std=450core --target-env=vulkan1.1 -O0"; // what `translate` sets
}

// shaderc's own optimiser stays off: it takes long, and every driver has a better one.
static shaderc_compilation_result_t translate(const api_device *device, const gpu_source *source)
{
    shaderc_compile_options_t options = shaderc_compile_options_initialize();
    if (!options)
        return NULL;
    shaderc_compile_options_set_target_env(options, shaderc_target_env_vulkan,
                                           shaderc_env_version_vulkan_1_1);
    shaderc_compile_options_set_forced_version_profile(options, GLSL_VERSION, shaderc_profile_core);
    shaderc_compile_options_set_suppress_warnings(options);
    shaderc_compilation_result_t result =
        shaderc_compile_into_spv(device->compiler, source->text, strlen(source->text),
                                 shaderc_compute_shader, source->name, "main", options);
    shaderc_compile_options_release(options);
    return result;
}

// shaderc and the drivers serve several threads at once.
void api_begin_compiling(api_device *device, int32_t sources, int32_t threads)
{
    (void)device, (void)sources, (void)threads;
}

void api_end_compiling(api_device *device)
{
    (void)device;
}

api_kernel *api_compile(api_device *device, const gpu_source *source, gpu_blob *binary,
                        gpu_text *log)
{
    shaderc_compilation_result_t result = translate(device, source);
    api_kernel *kernel = NULL;
    if (result &&
        shaderc_result_get_compilation_status(result) == shaderc_compilation_status_success) {
        const char *code = shaderc_result_get_bytes(result);
        size_t code_bytes = shaderc_result_get_length(result);
        VkPipelineCache cache = create_cache(device, NULL, 0);
        kernel = create_kernel(device, source, code, code_bytes, cache);
        if (kernel)
            *binary = pack_binary(device, code, code_bytes, cache);
        else
            text_add(log, "it refused the pipeline");
        vkDestroyPipelineCache(device->handle, cache, NULL);
    } else {
        text_add(log, "%s", result ? shaderc_result_get_error_message(result) : "out of memory");
    }
    shaderc_result_release(result);
    return kernel;
}

api_kernel *api_load(api_device *device, const gpu_source *source, gpu_blob binary)
{
    uint64_t code_bytes = 0;
    if (binary.size < sizeof code_bytes)
        return NULL;
    memcpy(&code_bytes, binary.bytes, sizeof code_bytes);
    if (code_bytes > binary.size - sizeof code_bytes)
        return NULL;
    const unsigned char *code = binary.bytes + sizeof code_bytes;
    VkPipelineCache cache =
        create_cache(device, code + code_bytes, binary.size - sizeof code_bytes - code_bytes);
    api_kernel *kernel = create_kernel(device, source, code, code_bytes, cache);
    vkDestroyPipelineCache(device->handle, cache, NULL);
    return kernel;
}
