// Windows that slide over images: what convolution and pooling share.
#include "ops/windows.h"

#include <inttypes.h>
#include <string.h>

// ---- Images -------------------------------------------------------------------------------------

// [N, C, H, W], with ones for the axes that the form lacks.
static nn_shape with_four_axes(const nn_shape *shape, const image_form *form)
{
    const int64_t *sample = shape->sizes + form->batched;
    return NN_SHAPE(form->batched ? shape->sizes[0] : 1, sample[0],
                    form->dimensions == 2 ? sample[1] : 1, sample[form->dimensions]);
}

bool read_image_form(nn_context *nn, nn_tensor x, int32_t dimensions, image_form *form)
{
    tensor_type type;
    if (!read_float_type(nn, x, "the input", &type))
        return false;
    *form = (image_form){.dimensions = dimensions, .batched = type.shape.rank == dimensions + 2};
    if (!form->batched && type.shape.rank != dimensions + 1)
        return REFUSE(nn, NN_ERROR_SHAPE, "the input must be %s, but is %s",
                      dimensions == 2 ? "[N, C, H, W] or [C, H, W]" : "[N, C, L] or [C, L]",
                      shape_text(type.shape).text);
    nn_shape full = with_four_axes(&type.shape, form);
    form->shape = NN_SHAPE(full.sizes[0], full.sizes[2], full.sizes[3], full.sizes[1]);
    return (full.sizes[2] > 0 && full.sizes[3] > 0) ||
           REFUSE(nn, NN_ERROR_SHAPE, "the planes of %s are empty", shape_text(type.shape).text);
}

nn_tensor to_image(nn_tensor x, const image_form *form)
{
    nn_shape shape = type_of(x).shape;
    return nn_permute(reshaped(x, with_four_axes(&shape, form)), NN_AXES(0, 2, 3, 1));
}

nn_tensor from_image(nn_tensor image, const image_form *form)
{
    nn_tensor x = nn_permute(image, NN_AXES(0, 3, 1, 2));
    nn_shape shape = type_of(x).shape;
    uint32_t absent = (uint32_t)!form->batched | (uint32_t)(form->dimensions == 1) << 2;
    return reshaped(x, shape_without_axes(&shape, absent));
}

// ---- Geometry -----------------------------------------------------------------------------------

static bool check_setting(nn_context *nn, const char *name, int64_t value, int64_t least)
{
    return (value >= least && value <= INT32_MAX) ||
           REFUSE(nn, NN_ERROR_ARGUMENT, "the %s must be from %" PRId64 " to %d, but is %" PRId64,
                  name, least, INT32_MAX, value);
}

bool read_window(nn_context *nn, const window_options *options, int32_t dimensions, window *self)
{
    *self = (window){.attribute = {[NN_WINDOW_SIZE_H] = {1},
                                   [NN_WINDOW_STRIDE_H] = {1},
                                   [NN_WINDOW_DILATION_H] = {1},
                                   [NN_WINDOW_GROUPS] = {1}}};
    for (int32_t i = 0; i < dimensions; i++) {
        int32_t side = i + 2 - dimensions;
        int64_t end = options->padding_end[i] == -1 ? options->padding[i] : options->padding_end[i];
        if (!check_setting(nn, "window's size", options->size[i], 1) ||
            !check_setting(nn, "stride", options->stride[i], 1) ||
            !check_setting(nn, "dilation", options->dilation[i], 1) ||
            !check_setting(nn, "padding", options->padding[i], 0) ||
            !check_setting(nn, "padding at the end", end, 0))
            return false;
        self->attribute[NN_WINDOW_SIZE_H + side] = integer(options->size[i]);
        self->attribute[NN_WINDOW_STRIDE_H + side] = integer(options->stride[i]);
        self->attribute[NN_WINDOW_PAD_TOP + side] = integer(options->padding[i]);
        self->attribute[NN_WINDOW_DILATION_H + side] = integer(options->dilation[i]);
        self->padding_end[side] = end;
    }
    return true;
}

int64_t window_span(const nn_number *attribute, int32_t side)
{
    int64_t gaps = attribute[NN_WINDOW_SIZE_H + side].integer - 1;
    return gaps * attribute[NN_WINDOW_DILATION_H + side].integer + 1;
}

bool read_window_count(nn_context *nn, const window *self, int32_t side, const char *name,
                       int64_t size, bool ceil_mode, int64_t *count)
{
    int64_t stride = self->attribute[NN_WINDOW_STRIDE_H + side].integer;
    int64_t end_of_image = self->attribute[NN_WINDOW_PAD_TOP + side].integer + size;
    int64_t padded = end_of_image + self->padding_end[side];
    int64_t span = window_span(self->attribute, side);
    int64_t room = padded - span + (ceil_mode ? stride - 1 : 0);
    if (room < 0)
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "the window spans %" PRId64 ", but the input's %s is %" PRId64 ", or %" PRId64
                      " with padding",
                      span, name, size, padded);
    int64_t last = room / stride;
    *count = last + !(ceil_mode && last * stride >= end_of_image);
    return true;
}

bool read_window_counts(nn_context *nn, const window *self, const image_form *form, bool ceil_mode,
                        nn_shape *counts)
{
    const char *const names[] = {"height", form->dimensions == 1 ? "length" : "width"};
    *counts = form->shape;
    for (int32_t side = 0; side < 2; side++) {
        int64_t *size = &counts->sizes[IMAGE_HEIGHT + side];
        if (!read_window_count(nn, self, side, names[side], *size, ceil_mode, size))
            return false;
    }
    return true;
}

bool read_transposed_size(nn_context *nn, const window *self, int32_t side, int64_t output_padding,
                          int64_t *size)
{
    const nn_number *attribute = self->attribute;
    int64_t stride = attribute[NN_WINDOW_STRIDE_H + side].integer;
    int64_t dilation = attribute[NN_WINDOW_DILATION_H + side].integer;
    if (output_padding < 0 || (output_padding >= stride && output_padding >= dilation))
        return REFUSE(nn, NN_ERROR_ARGUMENT,
                      "the output padding must be from 0 to below the stride or the dilation, "
                      "but is %" PRId64,
                      output_padding);
    if (*size > INT64_MAX / 4 / stride)
        return REFUSE(nn, NN_ERROR_SHAPE, "a stride of %" PRId64 " gives too many elements",
                      stride);
    int64_t full = (*size - 1) * stride + window_span(attribute, side) + output_padding;
    *size = full - attribute[NN_WINDOW_PAD_TOP + side].integer - self->padding_end[side];
    return *size > 0 || REFUSE(nn, NN_ERROR_SHAPE,
                               "the padding leaves nothing of an output of size %" PRId64, full);
}

nn_tensor window_places(nn_context *nn, const nn_number *attribute, const nn_shape *counts,
                        int32_t side)
{
    enum { RANK = 6 };
    int64_t count = counts->sizes[IMAGE_HEIGHT + side];
    int64_t stride = attribute[NN_WINDOW_STRIDE_H + side].integer;
    nn_dtype dtype = counting_dtype((count - 1) * stride + window_span(attribute, side));
    nn_tensor which = nn_cast(positions(nn, shape_along(RANK, 1 + side, count)), dtype);
    nn_tensor within = nn_cast(
        positions(nn, shape_along(RANK, 3 + side, attribute[NN_WINDOW_SIZE_H + side].integer)),
        dtype);
    nn_tensor first =
        plus(times(which, (double)stride), -(double)attribute[NN_WINDOW_PAD_TOP + side].integer);
    return nn_add(first, times(within, (double)attribute[NN_WINDOW_DILATION_H + side].integer));
}

nn_tensor is_within(nn_tensor x, int64_t low, int64_t end)
{
    nn_tensor is_past_start = is_above(x, (double)(low - 1));
    return nn_and(is_past_start, is_below(x, (double)end));
}

// ---- The primitives -----------------------------------------------------------------------------

static void unfold_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = folded(g->upstream[0], g->attribute, type_of(g->input[0]).shape);
}

static void fold_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_shape counts = type_of(g->input[0]).shape;
    gradients[0] = unfolded(g->upstream[0], g->attribute, &counts, 0);
}

static nn_tensor window_node(const op_def *op, nn_shape shape, nn_tensor x,
                             const nn_number *attribute, double fill)
{
    tensor_type type = {type_of(x).dtype, shape};
    if (shape_count(&shape) == 0)
        return constant_full(x.context, type, 0);
    nn_number own[WINDOW_ATTRIBUTES];
    memcpy(own, attribute, sizeof own);
    own[NN_WINDOW_GROUPS] = integer(1);
    own[NN_WINDOW_FILL] = real(fill);
    return unary_node(op, type, x, own, WINDOW_ATTRIBUTES);
}

const op_def op_unfold = {KERNEL_OP("unfold", "s"), .gradient = unfold_gradient};

nn_tensor unfolded(nn_tensor image, const nn_number *attribute, const nn_shape *counts, double fill)
{
    nn_shape shape =
        NN_SHAPE(counts->sizes[IMAGE_BATCH], counts->sizes[IMAGE_HEIGHT],
                 counts->sizes[IMAGE_WIDTH], attribute[NN_WINDOW_SIZE_H].integer,
                 attribute[NN_WINDOW_SIZE_W].integer, type_of(image).shape.sizes[IMAGE_CHANNELS]);
    return window_node(&op_unfold, shape, image, attribute, fill);
}

nn_tensor folded(nn_tensor windows, const nn_number *attribute, nn_shape image)
{
    static const op_def op = {KERNEL_OP("fold", "s"), .gradient = fold_gradient};
    return window_node(&op, image, windows, attribute, 0);
}
