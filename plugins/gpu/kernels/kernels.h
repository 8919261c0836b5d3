// What the kernels' host code shares. docs/gpu-kernels.md shows how to add a kernel.
#ifndef GPU_KERNELS_KERNELS_H
#define GPU_KERNELS_KERNELS_H

#include "codegen/builder.h"
#include "kernel_sources.h"

// llvmpipe silently ends a thread's loops after 65,535 rounds in all, and a desktop's watchdog
// would not wait for many more.
#define GPU_MAX_ROUNDS 16384

#define GPU_USUAL_REGISTERS 128 // what Intel gives each lane of its narrowest subgroup
#define GPU_SPARE_REGISTERS 40  // for addresses and counters

// What an nn_kernel's `data` points to.
typedef struct gpu_routine {
    void (*build)(gpu_builder *builder, const nn_launch *launch);
} gpu_routine;

// Registers a kernel under its name in <nngrad/plugin.h>. The other arguments are fields of
// nn_kernel: .supports, .workspace and .takes_epilogue. The linker gathers these rows into the
// plugin's table, so no other file lists them.
#define GPU_KERNEL(kernel, build, ...) GPU_KERNEL_OF_VERSION(kernel, 1, build, __VA_ARGS__)
#define GPU_KERNEL_OF_VERSION(kernel, number, build, ...)                                          \
    __attribute__((used, section("gpu_table"))) static const nn_kernel *const kernel##_row =       \
        &(const nn_kernel)                                                                         \
    {                                                                                              \
        .size = sizeof(nn_kernel), .name = #kernel, .version = (number),                           \
        .data = &(const gpu_routine){build}, __VA_ARGS__                                           \
    }

// The same for a kernel whose work `describe(launch)` returns as a `type`. Both `bytes(traits,
// &work)`, which sizes the workspace, and `add(builder, &work)` take that description.
#define GPU_DESCRIBED_KERNEL(kernel, type, describe, bytes, add, accepts)                          \
    static int64_t kernel##_workspace(nn_queue *queue, const nn_launch *launch)                    \
    {                                                                                              \
        const type work = describe(launch);                                                        \
        return bytes(gpu_queue_traits(queue), &work);                                              \
    }                                                                                              \
    static void build_##kernel(gpu_builder *builder, const nn_launch *launch)                      \
    {                                                                                              \
        const type work = describe(launch);                                                        \
        add(builder, &work);                                                                       \
    }                                                                                              \
    GPU_KERNEL(kernel, build_##kernel, .supports = (accepts), .workspace = kernel##_workspace)

// How many threads keep the whole device busy.
int64_t gpu_busy_threads(const gpu_traits *traits);

// The shared memory that a group can take and still leave room for another on its compute unit,
// which works while the first waits.
static inline int32_t gpu_modest_shared_bytes(const gpu_traits *traits)
{
    return traits->roomy ? traits->shared_bytes : traits->shared_bytes / 2;
}

// Whether a thread can hold this many numbers, next to its addresses, and spill none.
static inline bool gpu_can_hold(const gpu_traits *traits, int64_t registers)
{
    return traits->roomy ||
           registers + GPU_SPARE_REGISTERS <= gpu_max(traits->registers, GPU_USUAL_REGISTERS);
}

// Ends a part whose `void $element(int index)` is to run for each index below `count`.
void gpu_finish_elements(gpu_builder *builder, const char *name, int64_t count, double operations);

// For a kernel that moves elements from one view to another. Defines `$VALUE $take(int at)`,
// `void $give(int at, $VALUE value)` and `$VALUE $splat(x)`. A value is $WIDTH neighbours along the
// last axis: four where both views allow that and the device is full, or else one. Returns $WIDTH.
int64_t gpu_define_mover(gpu_builder *builder, const nn_view *from, const nn_view *to,
                         bool may_vectorize);

// Defines `$sums $epilogue(int index0, ..., $RESULT result0)`, which runs the launch's epilogue on
// one result, or on four if `vectorized`. $RESULT is the first input's register type, or vec4.
// In a part that has defined $STAGES_EPILOGUE, the program is staged: see gpu_program_form.
// It returns what it yields, as in sums.kernel; a launch with sums must be vectorized.
void gpu_define_epilogue(gpu_builder *builder, const nn_launch *launch, gpu_indexing indexing,
                         bool vectorized);

// Adds a complete part that copies between two views of one shape and one register type.
void gpu_add_copy(gpu_builder *builder, const nn_view *from, const nn_view *to);

// Indexes an image [N, H, W, C] by pixel and channel.
static inline gpu_indexing gpu_by_pixel(void)
{
    return (gpu_indexing){2, {NN_AXES(0, 1, 2), NN_AXES(3)}};
}

// Defines the settings $size_h, $stride_h, $pad_h and $dilation_h, and the same for w. Sizes,
// strides and dilations are divisors too.
void gpu_define_window(gpu_builder *builder, const nn_launch *launch);
// Defines the divisors $height, $width and $channels from sizes [N, H, W, C], and $out_height and
// $out_width from [N, OH, OW, ...].
void gpu_define_images(gpu_builder *builder, const int64_t *image, const int64_t *windows);

#endif
