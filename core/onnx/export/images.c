// Convolutions and pools as ONNX nodes.
#include "onnx/export/steps.h"

// Images are [N, H, W, C] in a trace, and [N, C, H, W] in the file.
#define IMAGE_ORDER NN_AXES(0, 2, 3, 1)

// The padding at the end is what gives the step's number of windows. For a transposed convolution,
// whose image is the result, a negative amount is output padding.
static void set_window(exporter *e, int32_t index, nn_shape image, nn_shape windows,
                       bool is_transposed)
{
    const nn_number *a = step_at(e, index)->op.attributes;
    int64_t pads[4];
    int64_t extra[2];
    for (int32_t side = 0; side < 2; side++) {
        int64_t reach =
            (a[NN_WINDOW_SIZE_H + side].integer - 1) * a[NN_WINDOW_DILATION_H + side].integer + 1;
        pads[side] = a[NN_WINDOW_PAD_TOP + side].integer;
        int64_t end = (windows.sizes[1 + side] - 1) * a[NN_WINDOW_STRIDE_H + side].integer + reach -
                      image.sizes[1 + side] - pads[side];
        bool may_be_even = !is_transposed && end < pads[side] &&
                           pads[side] - end < a[NN_WINDOW_STRIDE_H + side].integer;
        pads[2 + side] = may_be_even ? pads[side] : end > 0 ? end : 0;
        extra[side] = pads[2 + side] - end;
    }
    set_integers(e->w, "kernel_shape", &a[NN_WINDOW_SIZE_H].integer, 2);
    set_integers(e->w, "strides", &a[NN_WINDOW_STRIDE_H].integer, 2);
    set_integers(e->w, "dilations", &a[NN_WINDOW_DILATION_H].integer, 2);
    set_integers(e->w, "pads", pads, 4);
    if (is_transposed)
        set_integers(e->w, "output_padding", extra, 2);
}

written convolution_with(exporter *e, int32_t index, const char *bias)
{
    const traced *self = step_at(e, index);
    bool is_transposed = !is_named(self, "conv");
    nn_shape source = step_at(e, self->inputs[0])->shape;
    const char *inputs[] = {arranged(e, self->inputs[0], IMAGE_ORDER), plain_input(e, index, 1),
                            bias};
    const char *name =
        add_node(e->w, is_transposed ? "ConvTranspose" : "Conv", inputs, bias ? 3 : 2);
    set_window(e, index, is_transposed ? self->shape : source, is_transposed ? source : self->shape,
               is_transposed);
    set_integer(e->w, "group", attribute_of(e, index, NN_WINDOW_GROUPS));
    return (written){.name = name, .order = IMAGE_ORDER};
}

written translate_convolution(exporter *e, int32_t index)
{
    return convolution_with(e, index, NULL);
}

written translate_max_pool(exporter *e, int32_t index)
{
    writer *w = e->w;
    const traced *self = step_at(e, index);
    nn_shape image = step_at(e, self->inputs[0])->shape;
    const char *name = NODE(w, "MaxPool", arranged(e, self->inputs[0], IMAGE_ORDER));
    set_window(e, index, image, self->shape, false);
    if (self->op.output == 1) { // ONNX counts through the whole tensor
        name = add_output(w);
        name = cast_to(w, NODE(w, "Mod", name, one_integer(w, image.sizes[1] * image.sizes[2])),
                       NN_I64, self->dtype);
    }
    return (written){.name = name, .order = IMAGE_ORDER};
}

// The sum over each unfolded window, as in an average pool.
written window_sums(exporter *e, int32_t index, int32_t unfold)
{
    writer *w = e->w;
    const traced *windows = step_at(e, unfold);
    const char *name = NODE(w, "AveragePool", arranged(e, windows->inputs[0], IMAGE_ORDER));
    set_window(e, unfold, step_at(e, windows->inputs[0])->shape, windows->shape, false);
    set_integer(w, "count_include_pad", 1);
    nn_dtype dtype = step_at(e, index)->dtype;
    nn_number taps = {.real = (double)(windows->shape.sizes[3] * windows->shape.sizes[4])};
    name = NODE(w, "Mul", cast_to(w, name, windows->dtype, dtype), number_constant(w, dtype, taps));
    name = NODE(w, "Unsqueeze", name, integers_constant(w, (int64_t[]){4, 5}, 2));
    return (written){.name = name, .order = NN_AXES(0, 2, 3, 4, 5, 1)};
}
