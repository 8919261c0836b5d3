// Softmax, its gradient, and cross-entropy.
#include "kernels/rows.h"

static void build_softmax(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    gpu_row_result(builder, launch);
    gpu_constant(builder, "LOGARITHM", launch->attributes[0].integer);
    gpu_constant(builder, "CROSS_ENTROPY", false);
    gpu_finish_rows(builder, launch, "softmax", gpu_softmax_source);
}

static void build_softmax_grad(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "dy", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "y", launch->inputs[1], GPU_LOAD);
    gpu_row_result(builder, launch);
    gpu_constant(builder, "LOGARITHM", launch->attributes[0].integer);
    gpu_finish_rows(builder, launch, "softmax_grad", gpu_softmax_grad_source);
}

static void build_cross_entropy(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *targets = launch->inputs[1];
    int64_t ignored = launch->attributes[0].integer;
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    gpu_operand(builder, "logit", launch->inputs[0], GPU_LOAD);
    gpu_operand(builder, "targets", targets, GPU_LOAD);
    gpu_operand(builder, "loss", launch->outputs[0], GPU_STORE);
    gpu_operand(builder, "logsumexp", launch->outputs[1], GPU_STORE);
    gpu_define(builder, "TARGET", gpu_type_name(targets->dtype));
    gpu_define(builder, "TARGET_BITS", gpu_format("%s_bits", gpu_type_name(targets->dtype)).text);
    gpu_argument(builder, "target_stride", targets->strides[0]);
    gpu_argument(builder, "ignored_low", (int32_t)ignored);
    gpu_argument(builder, "ignored_high", ignored >> 32);
    gpu_use_faults(builder, targets->dtype);
    gpu_constant(builder, "CROSS_ENTROPY", true);
    gpu_constant(builder, "HAS_EPILOGUE", launch->epilogue != NULL);
    if (launch->epilogue)
        gpu_row_result(builder, launch);
    gpu_finish_rows(builder, launch, "cross_entropy", gpu_softmax_source);
}

// Large logits are better off with a map, which can store their gradient in their place.
static bool has_few_logits(nn_queue *queue, const nn_launch *launch)
{
    return gpu_element_count(launch->inputs[0]) <= 8 * gpu_busy_threads(gpu_queue_traits(queue));
}

GPU_KERNEL(softmax, build_softmax, .supports = gpu_supports_rows, .takes_epilogue = true);
GPU_KERNEL(softmax_grad, build_softmax_grad, .supports = gpu_supports_rows, .takes_epilogue = true);
GPU_KERNEL(cross_entropy, build_cross_entropy, .supports = gpu_supports_rows,
           .wants_epilogue = has_few_logits, .narrow_inputs = 1U << 0, .takes_row_epilogue = true);
