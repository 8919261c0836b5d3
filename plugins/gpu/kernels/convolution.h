// What the ways to convolve share: as a product (convolution.c), as one of padded copies
// (regroup.c), and directly (direct.c).
#ifndef GPU_KERNELS_CONVOLUTION_H
#define GPU_KERNELS_CONVOLUTION_H

#include "kernels/kernels.h"

// The axes of the weights, once their first is cut into groups.
enum { GROUP, OUTPUT, CHANNEL, KH, KW, WEIGHT_RANK };

typedef enum gpu_pass { GPU_FORWARD, GPU_INPUT_GRAD, GPU_WEIGHT_GRAD } gpu_pass;

static inline int64_t gpu_window_attribute(const nn_launch *launch, int32_t which)
{
    return launch->attributes[which].integer;
}

// The weights of a forward pass or an input's gradient, with the axes above.
nn_view gpu_grouped_weights(const nn_launch *launch);

// Whether the launch's groups are so thin that it is better off with the functions below.
bool gpu_convolves_directly(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass);
int64_t gpu_direct_bytes(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass);
int64_t gpu_direct_sums(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass);
void gpu_add_direct(gpu_builder *builder, const nn_launch *launch, gpu_pass pass);

// A launch with the same result, whose groups have a multiple of eight channels. For a weight's
// gradient, the results for the padding are to be dropped.
typedef struct gpu_regrouped {
    nn_launch launch;
    const nn_launch *original;
    gpu_pass pass;
    int64_t fold; // taps across, which have become channels
    bool copied[2];
    nn_view views[2];
    const nn_view *inputs[2];
    nn_number attributes[NN_WINDOW_GROUPS + 1];
} gpu_regrouped;

// Returns false if the original is better left as it is.
bool gpu_regroup(gpu_regrouped *self, const gpu_traits *traits, const nn_launch *launch,
                 gpu_pass pass);
int64_t gpu_regrouped_bytes(const gpu_regrouped *self);
// Adds the parts that make the copies, from this byte of the workspace on, and points the launch at
// them.
void gpu_add_regrouping(gpu_builder *builder, gpu_regrouped *self, int64_t first_byte);

#endif
