// Convolution and pooling, in one or two dimensions.
#include "onnx/operators/operators.h"

typedef enum auto_pad { PAD_EXPLICIT, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad;

typedef struct geometry {
    int32_t dimensions;
    auto_pad padding;
    int64_t input[2];
    int64_t size[2];
    int64_t stride[2];
    int64_t dilation[2];
    int64_t before[2];
    int64_t after[2];
} geometry;

// A list with `count` items or none, each from 0 to INT32_MAX.
static integers window_list(const use *u, const char *name, int32_t count)
{
    integers list = integer_list(u, name, ABSENT);
    bool fits = list.count == 0 || list.count == count;
    for (int32_t i = 0; i < list.count; i++)
        fits = fits && list.items[i] >= 0 && list.items[i] <= INT32_MAX;
    if (!fits)
        malformed(u, "the attribute \"%s\" must be %d numbers, none of them negative", name, count);
    return fits ? list : (integers){0};
}

static int64_t span_of_window(const geometry *g, int32_t side)
{
    return (g->size[side] - 1) * g->dilation[side] + 1;
}

// An odd amount leaves one more at the end for SAME_UPPER, and else at the start.
static void share_padding(geometry *g, int32_t side, int64_t total)
{
    int64_t half = (total - (total < 0)) / 2;
    g->before[side] = g->padding == PAD_SAME_UPPER ? half : total - half;
    g->after[side] = total - g->before[side];
}

// The window's size is that of the weight, for a node that has one.
static bool read_geometry(const use *u, bool has_weight, geometry *g)
{
    nn_shape shape = input_shape(u, 0);
    *g = (geometry){.dimensions = shape.rank - 2};
    if (g->dimensions < 1 || g->dimensions > 2) {
        unsupported(u, "the input is %s, but only 1-D and 2-D windows are supported",
                    shape_text(shape).text);
        return false;
    }
    g->padding = (auto_pad)CHOICE(u, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
    integers sizes = window_list(u, "kernel_shape", g->dimensions);
    integers strides = window_list(u, "strides", g->dimensions);
    integers dilations = window_list(u, "dilations", g->dimensions);
    integers pads =
        g->padding == PAD_EXPLICIT ? window_list(u, "pads", 2 * g->dimensions) : (integers){0};
    for (int32_t side = 0; side < g->dimensions; side++) {
        g->input[side] = shape.sizes[2 + side];
        g->size[side] = has_weight ? nn_size(operand(u, 1), 2 + side) : item_or(sizes, side, 0);
        g->stride[side] = item_or(strides, side, 1);
        g->dilation[side] = item_or(dilations, side, 1);
        g->before[side] = item_or(pads, side, 0);
        g->after[side] = item_or(pads, g->dimensions + side, 0);
        if (g->size[side] != item_or(sizes, side, g->size[side]))
            malformed(u, "the kernel_shape is not that of the weight %s",
                      shape_text(input_shape(u, 1)).text);
        if (g->size[side] == 0 || g->stride[side] == 0 || g->size[side] > INT32_MAX ||
            g->input[side] > INT32_MAX)
            malformed(
                u, "the kernel_shape and the strides must be positive, and all sizes below 2^31");
    }
    return !nn_failed(u->nn);
}

// For SAME: as much as gives ceil(input / stride) windows.
static void pad_automatically(geometry *g)
{
    for (int32_t side = 0; side < g->dimensions && g->padding >= PAD_SAME_UPPER; side++) {
        int64_t count = (g->input[side] + g->stride[side] - 1) / g->stride[side];
        int64_t total = (count - 1) * g->stride[side] + span_of_window(g, side) - g->input[side];
        share_padding(g, side, total > 0 ? total : 0);
    }
}

// ---- Convolution --------------------------------------------------------------------------------

static nn_conv_options conv_options(const use *u, const geometry *g)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = integer_attribute(u, "group", 1);
    for (int32_t side = 0; side < g->dimensions; side++) {
        options.stride[side] = g->stride[side];
        options.dilation[side] = g->dilation[side];
        options.padding[side] = g->before[side] > 0 ? g->before[side] : 0;
        options.padding_end[side] = g->after[side] > 0 ? g->after[side] : 0;
    }
    return options;
}

static nn_tensor convolution(const use *u)
{
    geometry g;
    if (!read_geometry(u, true, &g))
        return NN_NO_TENSOR;
    pad_automatically(&g);
    nn_conv_options options = conv_options(u, &g);
    return (g.dimensions == 1 ? nn_conv1d : nn_conv2d)(operand(u, 0), operand(u, 1), operand(u, 2),
                                                       &options);
}

// Here padding cuts the output, and a negative amount lengthens it with zeros.
static nn_tensor transposed_convolution(const use *u)
{
    geometry g;
    if (!read_geometry(u, true, &g))
        return NN_NO_TENSOR;
    integers extra = window_list(u, "output_padding", g.dimensions);
    bool names_all_axes = integer_list(u, "output_shape", ABSENT).count == g.dimensions + 2;
    integers wanted = window_list(u, "output_shape", g.dimensions + (names_all_axes ? 2 : 0));
    for (int32_t side = 0; side < g.dimensions; side++) {
        int64_t full = (g.input[side] - 1) * g.stride[side] + span_of_window(&g, side) +
                       item_or(extra, side, 0);
        if (wanted.count > 0 || g.padding >= PAD_SAME_UPPER)
            share_padding(&g, side,
                          full - item_or(wanted, side + (names_all_axes ? 2 : 0),
                                         g.input[side] * g.stride[side]));
        g.after[side] -= item_or(extra, side, 0);
    }
    nn_conv_options options = conv_options(u, &g);
    nn_tensor y = (g.dimensions == 1 ? nn_conv_transpose1d : nn_conv_transpose2d)(
        operand(u, 0), operand(u, 1), NN_NO_TENSOR, &options);
    for (int32_t side = 0; side < g.dimensions; side++)
        y = nn_pad(y, 2 + side, options.padding[side] - g.before[side],
                   options.padding_end[side] - g.after[side], NN_PAD_CONSTANT, 0);
    return has_input(u, 2) ? nn_add(y, with_trailing_ones(operand(u, 2), g.dimensions)) : y;
}

// ---- Pooling ------------------------------------------------------------------------------------

static bool read_pool(const use *u, geometry *g, nn_pool_options *options)
{
    if (!read_geometry(u, false, g))
        return false;
    pad_automatically(g);
    nn_pool_options_init(options, sizeof *options);
    options->ceil_mode = g->padding == PAD_EXPLICIT && integer_attribute(u, "ceil_mode", 0);
    options->count_padding = integer_attribute(u, "count_include_pad", 0);
    memcpy(options->stride, g->stride, sizeof g->stride);
    memcpy(options->dilation, g->dilation, sizeof g->dilation);
    memcpy(options->padding, g->before, sizeof g->before);
    memcpy(options->padding_end, g->after, sizeof g->after);
    return true;
}

static nn_tensor average_pool(const use *u)
{
    geometry g;
    nn_pool_options options;
    if (!read_pool(u, &g, &options))
        return NN_NO_TENSOR;
    nn_tensor x = operand(u, 0);
    return g.dimensions == 1 ? nn_avg_pool1d(x, g.size[0], &options)
                             : nn_avg_pool2d(x, g.size[0], g.size[1], &options);
}

// ONNX's indices count through the whole tensor, and within a plane by rows or by columns.
static nn_tensor indices_of_maxima(const use *u, nn_tensor x, const geometry *g,
                                   const nn_pool_options *options)
{
    nn_tensor within = g->dimensions == 1
                           ? nn_max_pool1d_indices(x, g->size[0], options)
                           : nn_max_pool2d_indices(x, g->size[0], g->size[1], options);
    if (g->dimensions == 2 && integer_attribute(u, "storage_order", 0)) {
        nn_tensor width = nn_integer(u->nn, g->input[1]);
        within = nn_add(nn_mul(nn_mod(within, width), nn_integer(u->nn, g->input[0])),
                        nn_floor_div(within, width));
    }
    nn_shape shape = nn_shape_of(x);
    nn_tensor starts = nn_mul(counting(u->nn, sizes_product(&shape, 0, 2)),
                              nn_integer(u->nn, sizes_product(&shape, 2, shape.rank)));
    shape.sizes[2] = shape.sizes[3] = 1;
    return nn_add(within, nn_reshape(starts, shape));
}

static nn_tensor max_pool(const use *u)
{
    geometry g;
    nn_pool_options options;
    if (!read_pool(u, &g, &options))
        return NN_NO_TENSOR;
    nn_tensor x = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(x);
    x = dtype != NN_BOOL && nn_dtype_size(dtype) == 1 ? nn_cast(x, NN_F32) : x;
    if (has_output(u, 1))
        set_output(u, 1, indices_of_maxima(u, x, &g, &options));
    return nn_cast(g.dimensions == 1 ? nn_max_pool1d(x, g.size[0], &options)
                                     : nn_max_pool2d(x, g.size[0], g.size[1], &options),
                   dtype);
}

// A larger output_shape than the windows imply adds zeros at the end of each axis.
static nn_tensor max_unpool(const use *u)
{
    geometry g;
    if (!read_geometry(u, false, &g))
        return NN_NO_TENSOR;
    nn_tensor x = operand(u, 0);
    nn_shape shape = nn_shape_of(x);
    for (int32_t side = 0; side < g.dimensions; side++)
        shape.sizes[2 + side] =
            (g.input[side] - 1) * g.stride[side] + g.size[side] - g.before[side] - g.after[side];
    nn_tensor zeros = nn_flatten(nn_zeros(u->nn, nn_dtype_of(x), shape), 0, -1);
    nn_tensor y = nn_reshape(
        nn_scatter(zeros, 0, nn_flatten(operand(u, 1), 0, -1), nn_flatten(x, 0, -1)), shape);
    integers wanted = integer_list(u, NULL, 2);
    for (int32_t axis = 0; axis < wanted.count && !nn_failed(u->nn); axis++) {
        if (wanted.items[axis] < nn_size(y, axis))
            return malformed(u, "the output_shape is smaller than %s", shape_text(shape).text);
        y = nn_pad(y, axis, 0, wanted.items[axis] - nn_size(y, axis), NN_PAD_CONSTANT, 0);
    }
    return y;
}

// A convolution may leave its window's size to the weight; read_geometry then refuses it.
static const char *missing_window(const Onnx__NodeProto *node)
{
    const Onnx__AttributeProto *sizes = find_attribute(node, "kernel_shape");
    return sizes && sizes->n_ints > 2 ? "a 3-D window" : NULL;
}

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides "

const onnx_operator window_operators[] = {
    {"AveragePool", 1, 1, 1, average_pool,
     .attributes = WINDOW_ATTRIBUTES "ceil_mode count_include_pad",
     .missing_option = missing_window},
    {"Conv", 2, 3, 1, convolution, .attributes = WINDOW_ATTRIBUTES "group",
     .missing_option = missing_window},
    {"ConvTranspose", 2, 3, 1, transposed_convolution,
     .attributes = WINDOW_ATTRIBUTES "group output_padding output_shape",
     .missing_option = missing_window},
    {"MaxPool", 1, 1, 2, max_pool, .attributes = WINDOW_ATTRIBUTES "ceil_mode storage_order",
     .missing_option = missing_window},
    {"MaxUnpool", 2, 3, 1, max_unpool, .attributes = "kernel_shape pads strides",
     .missing_option = missing_window},
    {0},
};
