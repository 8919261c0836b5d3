// Builds OpenCL programs, in the plugin and in its compilers.
#include "device.h"
#include "hopper/hopper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// When PoCL 3.1 turns an optimised kernel with barriers into loops over its threads, it can take a
// bounds check as the same for all of them. Given the kernel unoptimised, it gets that right.
void opencl_learn_compiler(api_device *device)
{
    cl_device_fp_config floats = 0;
    char version[256] = "";
    clGetDeviceInfo(device->id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL);
    clGetDeviceInfo(device->id, CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
    (void)snprintf(device->build_options, sizeof device->build_options, "-cl-std=CL1.2 -w%s%s",
                   floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                       ? " -cl-fp32-correctly-rounded-divide-sqrt"
                       : "",
                   strcasestr(version, "pocl") ? " -cl-opt-disable" : "");
    device->compiles_in_turn = strcasestr(version, "pocl") || strstr(version, "CUDA");
}

static void add_build_log(const api_device *device, cl_program program, gpu_text *log)
{
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *text = calloc(size + 1, 1);
    if (text)
        clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, text, NULL);
    text_add(log, "%s", text ? text : "");
    free(text);
}

static cl_program build(const api_device *device, cl_program program, gpu_text *log)
{
    if (!program)
        return NULL;
    cl_int code = clBuildProgram(program, 1, &device->id, device->build_options, NULL, NULL);
    if (code == CL_SUCCESS)
        return program;
    if (log) {
        text_add(log, "OpenCL error %d. ", code);
        add_build_log(device, program, log);
    }
    clReleaseProgram(program);
    return NULL;
}

// A zero follows it, since NVIDIA's is text.
gpu_blob opencl_binary_of(cl_program program)
{
    gpu_blob binary = {0};
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.size, &binary.size, NULL);
    binary.bytes = binary.size ? calloc(binary.size + 1, 1) : NULL;
    if (binary.bytes && clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary.bytes,
                                         &binary.bytes, NULL) == CL_SUCCESS)
        return binary;
    free(binary.bytes);
    return (gpu_blob){0};
}

cl_program opencl_load(const api_device *device, gpu_blob binary, gpu_text *log)
{
    const unsigned char *bytes = binary.bytes;
    return build(device,
                 clCreateProgramWithBinary(device->context, 1, &device->id, &binary.size, &bytes,
                                           NULL, NULL),
                 log);
}

// Replaces the draft by the program that has Hopper's instructions.
static cl_program complete(const api_device *device, cl_program draft, gpu_text *log)
{
    gpu_blob assembly = opencl_binary_of(draft);
    clReleaseProgram(draft);
    if (!assembly.bytes)
        return NULL;
    gpu_text meant = hopper_admit((const char *)assembly.bytes);
    gpu_blob binary = {(unsigned char *)meant.bytes, meant.length};
    cl_program program = meant.failed ? NULL : opencl_load(device, binary, log);
    text_free(&meant);
    free(assembly.bytes);
    return program;
}

// NVIDIA's assembler saves registers by waiting for each load before it issues the next, unless the
// PTX says how many groups a unit is to hold. OpenCL C has no word for that. If the changed PTX is
// refused, the draft serves.
static cl_program with_budget(const api_device *device, cl_program draft, int groups)
{
    gpu_blob assembly = opencl_binary_of(draft);
    const char *start = (const char *)assembly.bytes;
    const char *place = start ? strstr(start, ".reqntid") : NULL;
    gpu_text meant = {0};
    cl_program program = NULL;
    if (place)
        text_add(&meant, "%.*s.minnctapersm %d\n%s", (int)(place - start), start, groups, place);
    if (place && !meant.failed)
        program = opencl_load(device, (gpu_blob){(unsigned char *)meant.bytes, meant.length}, NULL);
    text_free(&meant);
    free(assembly.bytes);
    if (program)
        clReleaseProgram(draft);
    return program ? program : draft;
}

static int unit_groups(const char *text)
{
    static const char definition[] = "#define UNIT_GROUPS ";
    const char *found = strstr(text, definition);
    return found ? (int)strtol(found + strlen(definition), NULL, 10) : 0;
}

cl_program opencl_build(const api_device *device, const char *text, gpu_text *log)
{
    cl_program program =
        build(device, clCreateProgramWithSource(device->context, 1, &text, NULL, NULL), log);
    if (program && hopper_is_needed(text))
        return complete(device, program, log);
    return program && unit_groups(text) ? with_budget(device, program, unit_groups(text)) : program;
}
