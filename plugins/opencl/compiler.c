// nngrad-opencl-compiler, which only the OpenCL plugin runs; compilers.h says why and how.
#include "compilers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static cl_device_id find_device(unsigned long platform, unsigned long number)
{
    cl_platform_id platforms[MAX_PLATFORMS] = {0};
    cl_device_id ids[GPU_MAX_DEVICES] = {0};
    clGetPlatformIDs(MAX_PLATFORMS, platforms, NULL);
    if (platform >= MAX_PLATFORMS || !platforms[platform] || number >= GPU_MAX_DEVICES)
        return NULL;
    clGetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, GPU_MAX_DEVICES, ids, NULL);
    return ids[number];
}

// The driver opens a device for one process at a time. Left to it, all would finish last.
static cl_context open_in_turn(cl_device_id id)
{
    struct flock turn = {.l_type = F_WRLCK};
    fcntl(STDOUT_FILENO, F_SETLKW, &turn);
    cl_context context = clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
    turn.l_type = F_UNLCK;
    fcntl(STDOUT_FILENO, F_SETLK, &turn);
    return context;
}

static bool answer(const api_device *device)
{
    gpu_blob source = opencl_receive(STDIN_FILENO);
    cl_program program =
        source.size ? opencl_build(device, (const char *)source.bytes, NULL) : NULL;
    gpu_blob binary = program ? opencl_binary_of(program) : (gpu_blob){0};
    bool answered = binary.size && opencl_send(STDIN_FILENO, binary.bytes, binary.size);
    if (program)
        clReleaseProgram(program);
    free(binary.bytes);
    free(source.bytes);
    return answered;
}

int main(int argc, char **argv)
{
    api_device device = {0};
    if (argc == 3)
        device.id = find_device(strtoul(argv[1], NULL, 10), strtoul(argv[2], NULL, 10));
    if (device.id)
        device.context = open_in_turn(device.id);
    if (!device.context)
        return EXIT_FAILURE;
    opencl_learn_compiler(&device);
    while (answer(&device))
        continue;
    _exit(EXIT_SUCCESS); // the plugin waits for this, so the driver gets no time to tidy up
}
