// The list of kernels, and the limits that they put on a plan.
#include "codegen/part.h"
#include "kernels/kernels.h"

#define ALIGNMENT 128     // a cache line on most GPUs
#define UNIT_THREADS 1024 // that a compute unit needs to hide the latency of memory

// The linker marks the ends of the section that GPU_KERNEL fills.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
extern const nn_kernel *const __start_gpu_table[], *const __stop_gpu_table[];

const nn_kernel *const *gpu_kernels(int32_t *count)
{
    *count = (int32_t)(((uintptr_t)__stop_gpu_table - (uintptr_t)__start_gpu_table) /
                       sizeof(nn_kernel *));
    return __start_gpu_table;
}

void gpu_lower_limits(const gpu_traits *traits, nn_limits *limits)
{
    limits->dtypes = gpu_dtypes(traits);
    limits->max_buffers = traits->max_buffers;
    limits->max_views = MAX_VIEWS;
    // Half of a program's instructions may be scalars of two words, and a reduce has two programs.
    limits->max_instructions = (int32_t)gpu_min(MAX_INSTRUCTIONS, traits->max_words / 2 - 8);
    limits->alignment = ALIGNMENT;
    limits->host_memory = false;
    limits->max_buffer_bytes = traits->max_buffer_bytes;
}

bool gpu_has_instruction(const gpu_traits *traits, nn_opcode opcode, nn_dtype type)
{
    if (traits->math_library)
        return opcode <= NN_INSTR_FMOD;
    return type == NN_F32 &&
           (opcode == NN_INSTR_EXP || opcode == NN_INSTR_TANH || opcode == NN_INSTR_ERF);
}

int64_t gpu_busy_threads(const gpu_traits *traits)
{
    return traits->compute_units * (traits->software ? gpu_usual_threads(traits) : UNIT_THREADS);
}
