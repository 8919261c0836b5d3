// Max pooling and its gradient.
#include "kernels/kernels.h"

#define TAP_COST 12 // instructions
#define UNROLLED_TAPS 9

static int64_t tap_count(const nn_launch *launch)
{
    return launch->attributes[NN_WINDOW_SIZE_H].integer *
           launch->attributes[NN_WINDOW_SIZE_W].integer;
}

// At most this many windows cover one pixel, along an axis.
static int64_t overlap(const nn_launch *launch, int32_t axis)
{
    const nn_number *attributes = launch->attributes + axis;
    int64_t reach =
        (attributes[NN_WINDOW_SIZE_H].integer - 1) * attributes[NN_WINDOW_DILATION_H].integer;
    return reach / attributes[NN_WINDOW_STRIDE_H].integer + 1;
}

static bool supports(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return tap_count(launch) <= GPU_MAX_ROUNDS &&
           overlap(launch, 0) * overlap(launch, 1) <= GPU_MAX_ROUNDS &&
           gpu_element_count(launch->inputs[0]) > 0;
}

static void build_max_pool(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *x = launch->inputs[0];
    const char *type = gpu_type_name(x->dtype);
    int64_t count = gpu_element_count(launch->outputs[1]);
    const gpu_traits *traits = gpu_traits_of(builder);
    bool vectorized = count >= 2 * gpu_busy_threads(traits) && x->dtype != NN_F64 &&
                      gpu_is_aligned(x, 3, 4) && gpu_is_aligned(launch->outputs[1], 3, 4) &&
                      (launch->epilogue || gpu_is_aligned(launch->outputs[0], 3, 4));
    gpu_constant(builder, "WIDTH", vectorized ? 4 : 1);
    bool hasty = vectorized && !traits->software && tap_count(launch) <= UNROLLED_TAPS;
    gpu_constant(builder, "HASTY", hasty);
    gpu_define(builder, "CAREFUL_LOOP", hasty ? "NO_UNROLL" : "");
    gpu_define(builder, "TYPE", type);
    gpu_define(builder, "IS_NAN", gpu_format("is_nan_%s", type).text);
    gpu_define_window(builder, launch);
    gpu_define_images(builder, x->sizes, launch->outputs[1]->sizes);
    gpu_operand(builder, "x", x, vectorized ? GPU_LOAD4 : GPU_LOAD);
    gpu_constant(builder, "FUSED", launch->epilogue != NULL);
    if (launch->epilogue)
        gpu_define_epilogue(builder, launch, gpu_by_pixel(), vectorized);
    else
        gpu_operand(builder, "y", launch->outputs[0], vectorized ? GPU_STORE4 : GPU_STORE);
    gpu_operand(builder, "places", launch->outputs[1], GPU_STORE | (vectorized ? GPU_RAW : 0));
    gpu_paste(builder, gpu_pooling_source);
    gpu_finish_elements(builder, "max_pool", vectorized ? count / 4 : count,
                        TAP_COST * (double)(count * tap_count(launch)));
}

// Cells of more than a pixel are for the usual stride of 2, once the device is full. Returns how
// many there are.
static int64_t define_cells(gpu_builder *builder, const nn_launch *launch, int64_t elements)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    const nn_number *attributes = launch->attributes;
    const int64_t *image = launch->epilogue->domain.sizes;
    bool unrolled = !traits->software && tap_count(launch) <= UNROLLED_TAPS &&
                    overlap(launch, 0) * overlap(launch, 1) <= UNROLLED_TAPS;
    bool halves =
        attributes[NN_WINDOW_STRIDE_H].integer == 2 && attributes[NN_WINDOW_STRIDE_W].integer == 2;
    int64_t cell = unrolled && halves && elements >= 4 * gpu_busy_threads(traits) ? 2 : 1;
    int64_t down = gpu_divide_up(image[1] + attributes[NN_WINDOW_PAD_TOP].integer % cell, cell);
    int64_t across = gpu_divide_up(image[2] + attributes[NN_WINDOW_PAD_LEFT].integer % cell, cell);
    gpu_define(builder, "WINDOW_LOOP", unrolled ? "UNROLL" : "");
    gpu_constant(builder, "CELL", cell);
    gpu_divisor(builder, "cells_down", down);
    gpu_divisor(builder, "cells_across", across);
    return image[0] * down * across;
}

static void build_max_pool_grad(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *dy = launch->inputs[0];
    const nn_view *places = launch->inputs[1];
    const int64_t *image = launch->epilogue->domain.sizes;
    bool vectorized =
        dy->dtype != NN_F64 && gpu_is_aligned(dy, 3, 4) && gpu_is_aligned(places, 3, 4);
    gpu_constant(builder, "WIDTH", vectorized ? 4 : 1);
    gpu_define(builder, "ZERO", vectorized ? "vec4(0, 0, 0, 0)" : "0.0f");
    gpu_define_window(builder, launch);
    gpu_define_images(builder, image, dy->sizes);
    gpu_setting(builder, "overlap_h", overlap(launch, 0));
    gpu_setting(builder, "overlap_w", overlap(launch, 1));
    gpu_operand(builder, "dy", dy, vectorized ? GPU_LOAD4 : GPU_LOAD);
    gpu_operand(builder, "places", places, vectorized ? GPU_RAW : GPU_LOAD);
    gpu_define_epilogue(builder, launch, gpu_by_pixel(), vectorized);
    gpu_paste(builder, gpu_pooling_grad_source);
    int64_t count = gpu_index_size(image, gpu_axis_range(0, 4));
    gpu_check_size(builder, count);
    int64_t cells = define_cells(builder, launch, count);
    gpu_finish_elements(builder, "max_pool_grad", cells * image[3] / (vectorized ? 4 : 1),
                        TAP_COST * (double)(count * overlap(launch, 0) * overlap(launch, 1)));
}

GPU_KERNEL(max_pool, build_max_pool, .supports = supports, .takes_epilogue = true);
GPU_KERNEL(max_pool_grad, build_max_pool_grad, .supports = supports);
