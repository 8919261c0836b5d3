// The unfold and fold primitives, and the names for a window's attributes.
#include "codegen/part.h"
#include "kernels/kernels.h"

#define ELEMENT_COST 32 // instructions, nearly all for the address

void gpu_define_window(gpu_builder *builder, const nn_launch *launch)
{
    for (int32_t axis = 0; axis < 2; axis++) {
        const nn_number *attributes = launch->attributes + axis;
        char letter = "hw"[axis];
        gpu_divisor_setting(builder, gpu_format("size_%c", letter).text,
                            attributes[NN_WINDOW_SIZE_H].integer);
        gpu_divisor_setting(builder, gpu_format("stride_%c", letter).text,
                            attributes[NN_WINDOW_STRIDE_H].integer);
        gpu_divisor_setting(builder, gpu_format("dilation_%c", letter).text,
                            attributes[NN_WINDOW_DILATION_H].integer);
        gpu_setting(builder, gpu_format("pad_%c", letter).text,
                    attributes[NN_WINDOW_PAD_TOP].integer);
    }
}

void gpu_define_images(gpu_builder *builder, const int64_t *image, const int64_t *windows)
{
    gpu_divisor(builder, "height", image[1]);
    gpu_divisor(builder, "width", image[2]);
    gpu_divisor(builder, "channels", image[3]);
    gpu_divisor(builder, "out_height", windows[1]);
    gpu_divisor(builder, "out_width", windows[2]);
}

// Returns the channels of a thread.
static int64_t define_operands(gpu_builder *builder, const nn_launch *launch, int32_t leading_axes)
{
    const nn_view *x = launch->inputs[0];
    gpu_define_window(builder, launch);
    gpu_address(
        builder, "in_x", x,
        (gpu_indexing){3,
                       {gpu_axis_range(0, leading_axes), gpu_axis_range(leading_axes, x->rank - 1),
                        gpu_axis_range(x->rank - 1, x->rank)}});
    return gpu_define_mover(builder, x, launch->outputs[0], true);
}

static void build_unfold(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *windows = launch->outputs[0];
    int64_t width = define_operands(builder, launch, 1);
    gpu_define_images(builder, launch->inputs[0]->sizes, windows->sizes);
    nn_number fill = launch->attributes[NN_WINDOW_FILL];
    gpu_define(builder, "fill", gpu_number(builder, gpu_register_type(windows->dtype), fill).text);
    gpu_paste(builder, gpu_window_unfold_source);
    int64_t count = gpu_element_count(windows);
    gpu_finish_elements(builder, "unfold", count / width, ELEMENT_COST * (double)count);
}

static void build_fold(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *windows = launch->inputs[0];
    int64_t visits = 1;
    for (int32_t axis = 0; axis < 2; axis++) {
        const nn_number *attributes = launch->attributes + axis;
        int64_t reach =
            attributes[NN_WINDOW_SIZE_H].integer * attributes[NN_WINDOW_DILATION_H].integer;
        visits *=
            1 + gpu_min(windows->sizes[1 + axis], reach / attributes[NN_WINDOW_STRIDE_H].integer);
    }
    if (gpu_traits_of(builder)->software && visits > 2 * GPU_MAX_ROUNDS)
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED,
                   "over the limit of 32768 windows on one pixel, on a software device");
    int64_t width = define_operands(builder, launch, 3);
    gpu_define_images(builder, launch->outputs[0]->sizes, windows->sizes);
    gpu_paste(builder, gpu_window_fold_source);
    gpu_finish_elements(builder, "fold", gpu_element_count(launch->outputs[0]) / width,
                        ELEMENT_COST * (double)gpu_element_count(windows));
}

GPU_KERNEL(unfold, build_unfold, .supports = NULL);
GPU_KERNEL(fold, build_fold, .supports = NULL);
