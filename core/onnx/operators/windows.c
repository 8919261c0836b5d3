// Convolution and pooling, in one, two or three dimensions.
#include "onnx/operators/windows.h"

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

int64_t span_of_window(const geometry *g, int32_t side)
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

bool read_geometry(const use *u, nn_shape images, nn_shape weight, geometry *g)
{
    *g = (geometry){.dimensions = images.rank - 2};
    if (g->dimensions < 1 || g->dimensions > MOST_SIDES) {
        unsupported(u, "the input is %s, but only windows of 1 to 3 axes are supported",
                    shape_text(images).text);
        return false;
    }
    if (weight.rank > 0 && weight.rank != images.rank)
        malformed(u, "the input is %s, but the window %s", shape_text(images).text,
                  shape_text(weight).text);
    g->padding = (auto_pad)CHOICE(u, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
    integers sizes = window_list(u, "kernel_shape", g->dimensions);
    integers strides = window_list(u, "strides", g->dimensions);
    integers dilations = window_list(u, "dilations", g->dimensions);
    integers pads =
        g->padding == PAD_EXPLICIT ? window_list(u, "pads", 2 * g->dimensions) : (integers){0};
    for (int32_t side = 0; side < g->dimensions; side++) {
        g->input[side] = images.sizes[2 + side];
        g->size[side] =
            weight.rank == images.rank ? weight.sizes[2 + side] : item_or(sizes, side, 0);
        g->stride[side] = item_or(strides, side, 1);
        g->dilation[side] = item_or(dilations, side, 1);
        g->before[side] = item_or(pads, side, 0);
        g->after[side] = item_or(pads, g->dimensions + side, 0);
        if (g->size[side] != item_or(sizes, side, g->size[side]))
            malformed(u, "the kernel_shape is not that of the weight %s", shape_text(weight).text);
        if (g->size[side] <= 0 || g->stride[side] == 0 || g->size[side] > INT32_MAX ||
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

static int64_t at_least_zero(int64_t amount)
{
    return amount > 0 ? amount : 0;
}

// The options of 2-D and 3-D convolutions and pools all have these arrays.
#define PLACE_WINDOWS(options, g)                                                                  \
    for (int32_t side = 0; side < (g)->dimensions; side++) {                                       \
        (options).stride[side] = (g)->stride[side];                                                \
        (options).dilation[side] = (g)->dilation[side];                                            \
        (options).padding[side] = at_least_zero((g)->before[side]);                                \
        (options).padding_end[side] = at_least_zero((g)->after[side]);                             \
    }

// ---- Convolution --------------------------------------------------------------------------------

static nn_tensor convolve(const use *u, const geometry *g, nn_tensor x, nn_tensor weight,
                          nn_tensor bias)
{
    bool is_transposed = step_is(u->step, "ConvTranspose");
    if (g->dimensions == 3) {
        nn_conv3d_options options;
        nn_conv3d_options_init(&options, sizeof options);
        options.groups = integer_attribute(u, "group", 1);
        PLACE_WINDOWS(options, g)
        return (is_transposed ? nn_conv_transpose3d : nn_conv3d)(x, weight, bias, &options);
    }
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = integer_attribute(u, "group", 1);
    PLACE_WINDOWS(options, g)
    if (g->dimensions == 2)
        return (is_transposed ? nn_conv_transpose2d : nn_conv2d)(x, weight, bias, &options);
    return (is_transposed ? nn_conv_transpose1d : nn_conv1d)(x, weight, bias, &options);
}

nn_tensor convolved(const use *u, nn_tensor x, nn_tensor weight, nn_tensor bias)
{
    geometry g;
    if (!read_geometry(u, nn_shape_of(x), nn_shape_of(weight), &g))
        return (nn_tensor){.context = u->nn};
    pad_automatically(&g);
    return convolve(u, &g, x, weight, bias);
}

static nn_tensor convolution(const use *u)
{
    return convolved(u, operand(u, 0), operand(u, 1), operand(u, 2));
}

// Here padding cuts the output, and a negative amount lengthens it with zeros.
static nn_tensor transposed_convolution(const use *u)
{
    geometry g;
    if (!read_geometry(u, input_shape(u, 0), input_shape(u, 1), &g))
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
    nn_tensor y = convolve(u, &g, operand(u, 0), operand(u, 1), NN_NO_TENSOR);
    for (int32_t side = 0; side < g.dimensions; side++)
        y = nn_pad(y, 2 + side, at_least_zero(-g.before[side]), at_least_zero(-g.after[side]),
                   NN_PAD_CONSTANT, 0);
    return has_input(u, 2) ? nn_add(y, with_trailing_ones(operand(u, 2), g.dimensions)) : y;
}

// ---- Pooling ------------------------------------------------------------------------------------

typedef enum pooling { MEANS, MAXIMA, PLACES_OF_MAXIMA } pooling;

typedef struct pool {
    geometry g;
    bool ceil_mode;
    bool count_padding;
} pool;

static bool read_pool(const use *u, pool *p)
{
    if (!read_geometry(u, input_shape(u, 0), NN_SCALAR_SHAPE, &p->g))
        return false;
    pad_automatically(&p->g);
    p->ceil_mode = p->g.padding == PAD_EXPLICIT && integer_attribute(u, "ceil_mode", 0);
    p->count_padding = integer_attribute(u, "count_include_pad", 0);
    return true;
}

static nn_tensor pooled(nn_tensor x, const pool *p, pooling what)
{
    const int64_t *size = p->g.size;
    if (p->g.dimensions == 3) {
        nn_pool3d_options options;
        nn_pool3d_options_init(&options, sizeof options);
        options.ceil_mode = p->ceil_mode;
        options.count_padding = p->count_padding;
        PLACE_WINDOWS(options, &p->g)
        return (what == MEANS    ? nn_avg_pool3d
                : what == MAXIMA ? nn_max_pool3d
                                 : nn_max_pool3d_indices)(x, size[0], size[1], size[2], &options);
    }
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.ceil_mode = p->ceil_mode;
    options.count_padding = p->count_padding;
    PLACE_WINDOWS(options, &p->g)
    if (p->g.dimensions == 2)
        return (what == MEANS    ? nn_avg_pool2d
                : what == MAXIMA ? nn_max_pool2d
                                 : nn_max_pool2d_indices)(x, size[0], size[1], &options);
    return (what == MEANS    ? nn_avg_pool1d
            : what == MAXIMA ? nn_max_pool1d
                             : nn_max_pool1d_indices)(x, size[0], &options);
}

static nn_tensor average_pool(const use *u)
{
    pool p;
    return read_pool(u, &p) ? pooled(operand(u, 0), &p, MEANS) : NN_NO_TENSOR;
}

// A last window that reaches past the end gets padding, so that every mean has the same divisor.
static nn_tensor norm_pool(const use *u)
{
    pool p;
    if (!read_pool(u, &p))
        return NN_NO_TENSOR;
    double order = (double)size_attribute_or(u, "p", 2);
    nn_tensor powers = nn_pow_scalar(nn_abs(at_least_f32(operand(u, 0))), order);
    nn_shape shape = nn_shape_of(pooled(powers, &p, MEANS));
    double taps = 1;
    for (int32_t side = 0; side < p.g.dimensions; side++) {
        p.g.after[side] = (shape.sizes[2 + side] - 1) * p.g.stride[side] +
                          span_of_window(&p.g, side) - p.g.input[side] - p.g.before[side];
        taps *= (double)p.g.size[side];
    }
    p = (pool){p.g, .count_padding = true};
    nn_tensor sums = nn_mul_scalar(pooled(powers, &p, MEANS), taps);
    nn_tensor is_zero = nn_equal(sums, number_like(sums, 0)); // where the root has no gradient
    nn_tensor roots = nn_pow_scalar(nn_where(is_zero, number_like(sums, 1), sums), 1 / order);
    return nn_cast(nn_where(is_zero, sums, roots), nn_dtype_of(operand(u, 0)));
}

// Places in a plane, counted with its first axis fastest in place of its last.
static nn_tensor by_columns(nn_tensor places, const geometry *g)
{
    nn_tensor result = nn_integer(places.context, 0);
    for (int32_t side = g->dimensions - 1; side >= 0; side--) {
        nn_tensor size = nn_integer(places.context, g->input[side]);
        result = nn_add(nn_mul(result, size), nn_mod(places, size));
        places = nn_floor_div(places, size);
    }
    return result;
}

// ONNX's indices count through the whole tensor, and within a plane by rows or by columns.
static nn_tensor indices_of_maxima(const use *u, nn_tensor x, const pool *p)
{
    nn_tensor within = pooled(x, p, PLACES_OF_MAXIMA);
    if (integer_attribute(u, "storage_order", 0))
        within = by_columns(within, &p->g);
    nn_shape shape = nn_shape_of(x);
    nn_tensor starts = nn_mul(counting(u->nn, sizes_product(&shape, 0, 2)),
                              nn_integer(u->nn, sizes_product(&shape, 2, shape.rank)));
    shape.sizes[2] = shape.sizes[3] = shape.sizes[4] = 1;
    return nn_add(within, nn_reshape(starts, shape));
}

static nn_tensor max_pool(const use *u)
{
    pool p;
    if (!read_pool(u, &p))
        return NN_NO_TENSOR;
    nn_tensor x = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(x);
    x = dtype == NN_U8 || small_input(u, 0) ? nn_cast(x, NN_F32) : x;
    if (has_output(u, 1))
        set_output(u, 1, indices_of_maxima(u, x, &p));
    return nn_cast(pooled(x, &p, MAXIMA), dtype);
}

// A larger output_shape than the windows imply adds zeros at the end of each axis.
static nn_tensor max_unpool(const use *u)
{
    geometry g;
    if (!read_geometry(u, input_shape(u, 0), NN_SCALAR_SHAPE, &g))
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
    return sizes && sizes->n_ints > MOST_SIDES ? "a window of more than 3 axes" : NULL;
}

const onnx_operator window_operators[] = {
    {"AveragePool", 1, 1, 1, average_pool,
     .attributes = WINDOW_ATTRIBUTES "ceil_mode count_include_pad",
     .missing_option = missing_window},
    {"Conv", 2, 3, 1, convolution, .attributes = WINDOW_ATTRIBUTES "group",
     .missing_option = missing_window},
    {"ConvTranspose", 2, 3, 1, transposed_convolution,
     .attributes = WINDOW_ATTRIBUTES "group output_padding output_shape",
     .missing_option = missing_window},
    {"LpPool", 1, 1, 1, norm_pool, .attributes = WINDOW_ATTRIBUTES "ceil_mode p",
     .missing_option = missing_window},
    {"MaxPool", 1, 1, 2, max_pool, .attributes = WINDOW_ATTRIBUTES "ceil_mode storage_order",
     .missing_option = missing_window},
    {"MaxUnpool", 2, 3, 1, max_unpool, .attributes = "kernel_shape pads strides",
     .missing_option = missing_window},
    {0},
};
