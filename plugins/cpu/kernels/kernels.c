// The table of kernels.
#include "kernels.h"

static bool takes_f32(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->dtype == NN_F32;
}

// The decompositions widen bf16 and f16 as they load them, and lose little. On many rows that are
// shorter than a vector they are the faster, since they take a vector of rows at a time.
static bool takes_rows(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    const nn_view *x = launch->inputs[0];
    return !is_narrow(x->dtype) && (x->sizes[1] >= GRAIN / 2 || x->sizes[0] < 16 * GRAIN);
}

#define KERNEL(name, supports, workspace, takes_epilogue)                                          \
    (&(const nn_kernel){sizeof(nn_kernel), #name, 1, supports, workspace,                          \
                        &(const planner){plan_##name}, takes_epilogue})

const nn_kernel *const kernels[KERNEL_COUNT] = {
    KERNEL(map, NULL, NULL, false),
    KERNEL(reduce, NULL, measure_workspace, false),
    KERNEL(scan, NULL, NULL, false),
    KERNEL(matmul, NULL, measure_workspace, false),
    KERNEL(gather, NULL, NULL, false),
    KERNEL(scatter, NULL, NULL, false),
    KERNEL(unfold, NULL, NULL, false),
    KERNEL(fold, NULL, NULL, false),
    KERNEL(conv, NULL, measure_workspace, false),
    KERNEL(conv_input_grad, NULL, measure_workspace, false),
    KERNEL(conv_weight_grad, NULL, measure_workspace, false),
    KERNEL(max_pool, takes_f32, NULL, true),
    KERNEL(max_pool_grad, takes_f32, NULL, false),
    KERNEL(softmax, takes_rows, NULL, true),
    KERNEL(softmax_grad, takes_rows, NULL, true),
    KERNEL(cross_entropy, takes_rows, NULL, false),
    KERNEL(layer_norm, takes_rows, NULL, true),
    KERNEL(layer_norm_grad, takes_rows, NULL, true),
    KERNEL(attention, NULL, NULL, false),
    KERNEL(attention_grad, NULL, NULL, false),
};
