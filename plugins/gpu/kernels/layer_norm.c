// Layer norm and RMS norm, and their gradient for the input.
#include "kernels/rows.h"
#include "kernels/sums.h"

static void build_layer_norm(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "weight", launch->inputs[1], GPU_LOAD);
    gpu_row_operand(builder, "bias", launch->inputs[2], GPU_LOAD);
    gpu_row_result(builder, launch);
    gpu_operand(builder, "mean", launch->outputs[1], GPU_STORE);
    gpu_operand(builder, "rstd", launch->outputs[2], GPU_STORE);
    gpu_real_argument(builder, "epsilon", (float)launch->attributes[0].real);
    gpu_constant(builder, "RMS", launch->attributes[1].integer);
    gpu_finish_rows(builder, launch, "layer_norm", gpu_layer_norm_source);
}

static void build_layer_norm_grad(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "dy", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "x", launch->inputs[1], GPU_LOAD);
    gpu_row_operand(builder, "weight", launch->inputs[2], GPU_LOAD);
    gpu_operand(builder, "mean", launch->inputs[3], GPU_LOAD);
    gpu_operand(builder, "rstd", launch->inputs[4], GPU_LOAD);
    gpu_constant(builder, "RMS", launch->attributes[1].integer);
    gpu_use_sums(builder, launch->sums);
    if (launch->sums) {
        gpu_finish_summing_rows(builder, launch, "layer_norm_grad", gpu_layer_norm_grad_source);
        return;
    }
    gpu_row_result(builder, launch);
    gpu_finish_rows(builder, launch, "layer_norm_grad", gpu_layer_norm_grad_source);
}

GPU_KERNEL(layer_norm, build_layer_norm, .supports = gpu_supports_rows, .takes_epilogue = true);
GPU_KERNEL(layer_norm_grad, build_layer_norm_grad, .supports = gpu_supports_rows,
           .takes_epilogue = true, .count_sums = gpu_count_row_sums,
           .narrow_inputs = 1U << 0 | 1U << 1);
