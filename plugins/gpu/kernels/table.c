// The list of kernels, and the limits that they put on a plan.
#include "codegen/part.h"
#include "kernels/kernels.h"

#define ALIGNMENT 128     // a cache line on most GPUs
#define UNIT_THREADS 1024 // that a compute unit needs to hide the latency of memory
#define LIST_KERNEL(name) &gpu_##name##_kernel,

const nn_kernel *const *gpu_kernels(int32_t *count)
{
    static const nn_kernel *const kernels[] = {GPU_KERNELS(LIST_KERNEL)};
    *count = sizeof kernels / sizeof *kernels;
    return kernels;
}

void gpu_lower_limits(const gpu_traits *traits, nn_limits *limits)
{
    limits->dtypes = 1U << NN_F32 | 1U << NN_BF16 | 1U << NN_F16 | 1U << NN_I32 | 1U << NN_U8 |
                     1U << NN_BOOL | (unsigned)traits->f64 << NN_F64 |
                     (unsigned)traits->i64 << NN_I64;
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
    return type == NN_F32 && (opcode == NN_INSTR_EXP || opcode == NN_INSTR_TANH);
}

int64_t gpu_busy_threads(const gpu_traits *traits)
{
    return traits->compute_units * (traits->software ? gpu_usual_threads(traits) : UNIT_THREADS);
}
