// Squareplus, for the floats that fit in f32.
#include "kernels/kernels.h"

static bool supports(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return gpu_register_type(launch->inputs[0]->dtype) == NN_F32;
}

static void build(gpu_builder *builder, const nn_launch *launch)
{
    int64_t count = gpu_element_count(launch->inputs[0]);
    gpu_operand(builder, "x", launch->inputs[0], GPU_LOAD);   // $load_x
    gpu_operand(builder, "y", launch->outputs[0], GPU_STORE); // $store_y
    gpu_real_argument(builder, "b", (float)launch->attributes[0].real);
    gpu_paste(builder, gpu_squareplus_source); // the text of squareplus.kernel
    gpu_finish_elements(builder, "squareplus", count, 8.0 * (double)count); // 8 operations each
}

GPU_KERNEL(squareplus, build, .supports = supports);
