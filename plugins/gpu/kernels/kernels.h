// The kernels' host code, and their sources: NAME.kernel is embedded as gpu_NAME_source.
#ifndef GPU_KERNELS_KERNELS_H
#define GPU_KERNELS_KERNELS_H

#include "codegen/builder.h"

// llvmpipe silently ends a thread's loops after 65,535 rounds in all, and a desktop's watchdog
// would not wait for many more.
#define GPU_MAX_ROUNDS 16384

// What an nn_kernel's `data` points to.
typedef struct gpu_routine {
    void (*build)(gpu_builder *builder, const nn_launch *launch);
} gpu_routine;

// Defines gpu_NAME_kernel. `supports` and `workspace` may be NULL.
#define GPU_KERNEL(name, build, supports, workspace)                                               \
    const nn_kernel gpu_##name##_kernel = {                                                        \
        sizeof(nn_kernel), #name, 1, supports, workspace, &(const gpu_routine){build}, false}
// The same for a kernel that can hand its first output to an epilogue.
#define GPU_FUSING_KERNEL(name, build, supports, workspace)                                        \
    const nn_kernel gpu_##name##_kernel = {                                                        \
        sizeof(nn_kernel), #name, 1, supports, workspace, &(const gpu_routine){build}, true}

#define GPU_KERNELS(X)                                                                             \
    X(map)                                                                                         \
    X(reduce)                                                                                      \
    X(scan)                                                                                        \
    X(matmul)                                                                                      \
    X(gather)                                                                                      \
    X(scatter)                                                                                     \
    X(unfold)                                                                                      \
    X(fold)                                                                                        \
    X(max_pool)                                                                                    \
    X(max_pool_grad)                                                                               \
    X(conv)                                                                                        \
    X(conv_input_grad)                                                                             \
    X(conv_weight_grad)                                                                            \
    X(softmax)                                                                                     \
    X(softmax_grad)                                                                                \
    X(cross_entropy)                                                                               \
    X(layer_norm)                                                                                  \
    X(layer_norm_grad)                                                                             \
    X(attention)                                                                                   \
    X(attention_grad)

#define GPU_DECLARE_KERNEL(name) extern const nn_kernel gpu_##name##_kernel;
GPU_KERNELS(GPU_DECLARE_KERNEL)

extern const char gpu_storage_source[], gpu_arithmetic_source[], gpu_fault_source[],
    gpu_lanes_source[];

// How many threads keep the whole device busy.
int64_t gpu_busy_threads(const gpu_traits *traits);

// Ends a part whose `void $element(int index)` is to run for each index below `count`.
void gpu_finish_elements(gpu_builder *builder, const char *name, int64_t count, double operations);

// Adds a whole part that copies between two views of one shape and one register type.
void gpu_add_copy(gpu_builder *builder, const nn_view *from, const nn_view *to);

// Defines the settings $size_h, $stride_h, $pad_h and $dilation_h, and the same for w. Sizes,
// strides and dilations are divisors too.
void gpu_define_window(gpu_builder *builder, const nn_launch *launch);
// Defines the divisors $height, $width and $channels from sizes [N, H, W, C], and $out_height and
// $out_width from [N, OH, OW, ...].
void gpu_define_images(gpu_builder *builder, const int64_t *image, const int64_t *windows);

#endif
