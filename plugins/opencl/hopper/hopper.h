// NVIDIA's Hopper GPUs, whose fastest matrix instructions only inline PTX can reach.
#ifndef OPENCL_HOPPER_H
#define OPENCL_HOPPER_H

#include "kernels/attention.h"
#include "kernels/engine.h"

extern const gpu_product_engine hopper_products;
extern const gpu_attention_engine hopper_attention;

// ---- assembly.c

// Whether the source has instructions that hopper_admit must let in.
bool hopper_is_needed(const char *source);

// Turns the PTX that the driver made of such a source into that which is meant.
gpu_text hopper_admit(const char *assembly);

// ---- warpgroups.c

#define HOPPER_TEAM_THREADS 128
#define HOPPER_WORKERS 2                 // teams that multiply; a third measured no faster
#define HOPPER_SHARED_BYTES (227 * 1024) // the most that a group can have

// Starts a part with warpgroups.cl: a team that loads, with that many registers in each thread, and
// the workers, which share the rest.
void hopper_use_teams(gpu_builder *builder, int32_t loader_registers, int32_t shared_bytes);

typedef struct hopper_multiply {
    nn_dtype dtype;
    int32_t columns;
    bool left_held;  // in registers, as four pairs that lie like sums[0] to sums[7]
    bool left_along; // its depth runs along the rows of shared memory
    bool right_along;
} hopper_multiply;

// Defines `void $name(float *sums, LEFT, ulong right, bool adds)`, which starts one product of
// depth
// 16. LEFT is `const uint *left` if that is held, and else a `ulong` from `describe`.
void hopper_define_multiply(gpu_builder *builder, const char *name, hopper_multiply kind);

// Ends the part.
void hopper_finish(gpu_builder *builder, const char *name, int64_t groups, double operations);

#endif
