// A kernel of the runtime's is an OpenCL program.
#include "compilers.h"

#include <stdlib.h>

const char *api_build_options(const api_device *device)
{
    return device->build_options;
}

api_kernel *api_compile(api_device *device, const gpu_source *source, gpu_blob *binary,
                        gpu_text *log)
{
    *binary = opencl_compile_elsewhere(device, source->text);
    cl_program program = binary->size ? opencl_load(device, *binary, NULL) : NULL;
    if (program)
        return (api_kernel *)program;
    free(binary->bytes);
    program = opencl_build(device, source->text, log);
    *binary = program && device->host->cache_directory ? opencl_binary_of(program) : (gpu_blob){0};
    return (api_kernel *)program;
}

api_kernel *api_load(api_device *device, const gpu_source *source, gpu_blob binary)
{
    (void)source;
    return (api_kernel *)opencl_load(device, binary, NULL);
}

void api_free_kernel(api_device *device, api_kernel *kernel)
{
    (void)device;
    clReleaseProgram((cl_program)kernel);
}

int32_t api_thread_limit(api_device *device, api_kernel *kernel)
{
    size_t limit = INT32_MAX;
    cl_kernel entry = clCreateKernel((cl_program)kernel, "run", NULL);
    if (entry) {
        clGetKernelWorkGroupInfo(entry, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit,
                                 NULL);
        clReleaseKernel(entry);
    }
    return limit < INT32_MAX ? (int32_t)limit : INT32_MAX;
}
