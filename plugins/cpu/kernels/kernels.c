// The table of kernels.
#include "kernels.h"

static bool takes_f32(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->dtype == NN_F32;
}

// The decompositions of these widen bf16 and f16 as they load them, and lose little.
static bool takes_f32_or_f64(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return !is_narrow(launch->inputs[0]->dtype);
}

#define KERNEL(name, supports, workspace)                                                          \
    (&(const nn_kernel){sizeof(nn_kernel), #name, 1, supports, workspace,                          \
                        &(const planner){plan_##name}, false})

const nn_kernel *const kernels[KERNEL_COUNT] = {
    KERNEL(map, NULL, NULL),
    KERNEL(reduce, NULL, measure_workspace),
    KERNEL(scan, NULL, NULL),
    KERNEL(matmul, NULL, measure_workspace),
    KERNEL(gather, NULL, NULL),
    KERNEL(scatter, NULL, NULL),
    KERNEL(unfold, NULL, NULL),
    KERNEL(fold, NULL, NULL),
    KERNEL(conv, NULL, measure_workspace),
    KERNEL(conv_input_grad, NULL, measure_workspace),
    KERNEL(conv_weight_grad, NULL, measure_workspace),
    KERNEL(max_pool, takes_f32, NULL),
    KERNEL(max_pool_grad, takes_f32, NULL),
    KERNEL(softmax, takes_f32_or_f64, NULL),
    KERNEL(softmax_grad, takes_f32_or_f64, NULL),
    KERNEL(cross_entropy, takes_f32_or_f64, NULL),
    KERNEL(layer_norm, takes_f32_or_f64, NULL),
    KERNEL(layer_norm_grad, takes_f32_or_f64, NULL),
    KERNEL(attention, NULL, NULL),
    KERNEL(attention_grad, NULL, NULL),
};
