// Convolution and pooling of volumes.
#include "families.h"
#include "harness/op.h"

#include <math.h>

// "2,1,3", or "2" for all three. Leaves `triple` alone if the option is missing.
static void triple_option(const call *call, const char *name, int64_t triple[3])
{
    nn_shape given = shape_option(call, name);
    for (int i = 0; i < 3 && given.rank > 0; i++)
        triple[i] = given.sizes[i % given.rank];
}

static nn_conv3d_options conv_options(const call *call)
{
    nn_conv3d_options options;
    nn_conv3d_options_init(&options, sizeof options);
    triple_option(call, "stride", options.stride);
    triple_option(call, "pad", options.padding);
    triple_option(call, "pad_end", options.padding_end);
    triple_option(call, "dilation", options.dilation);
    triple_option(call, "output_pad", options.output_padding);
    options.groups = whole_option(call, "groups", 1);
    return options;
}

static int64_t padding_end(const int64_t *padding, const int64_t *end, int axis)
{
    return end[axis] < 0 ? padding[axis] : end[axis];
}

static array with_batch(array x)
{
    return x.shape.rank == 5 ? x : reshaped(x, with_axis(x.shape, 0, 1));
}

static array like_input(array y, array x)
{
    return x.shape.rank == 5 ? y : reshaped(y, without_axis(y.shape, 0));
}

static bool is_inside(const cursor *place, nn_shape shape)
{
    for (int axis = 2; axis < 5; axis++)
        if (place->at[axis] < 0 || place->at[axis] >= shape.sizes[axis])
            return false;
    return true;
}

// ---- Convolution --------------------------------------------------------------------------------

static nn_tensor build_convolution(const call *call, const nn_tensor *x)
{
    nn_conv3d_options options = conv_options(call);
    return (op_is(call, "transpose") ? nn_conv_transpose3d : nn_conv3d)(x[0], x[1], x[2], &options);
}

static nn_shape convolved_shape(const call *call, nn_shape shape, nn_shape weight)
{
    nn_conv3d_options o = conv_options(call);
    bool transposed = op_is(call, "transpose");
    shape.sizes[1] = transposed ? weight.sizes[1] * o.groups : weight.sizes[0];
    for (int i = 0; i < 3; i++) {
        int64_t *size = &shape.sizes[2 + i];
        int64_t lost = (weight.sizes[2 + i] - 1) * o.dilation[i] - o.padding[i] -
                       padding_end(o.padding, o.padding_end, i);
        *size = transposed ? (*size - 1) * o.stride[i] + 1 + lost + o.output_padding[i]
                           : (*size - 1 - lost) / o.stride[i] + 1;
    }
    return shape;
}

// Each weight joins a voxel of the side with a window, the coarse one, to one of the fine side.
static array convolution_reference(const call *call, const array *x)
{
    nn_conv3d_options o = conv_options(call);
    bool transposed = op_is(call, "transpose");
    array input = with_batch(x[0]);
    array weight = x[1];
    array y = new_sums(input.dtype, convolved_shape(call, input.shape, weight.shape),
                       weight.count / weight.shape.sizes[0]);
    y.truncated = true;
    array coarse = transposed ? input : y;
    array fine = transposed ? y : input;
    nn_shape window = weight.shape;
    window.sizes[0] = 1;
    FOR_EACH(place, coarse.shape)
    FOR_EACH(tap, window)
    {
        cursor other = place;
        int64_t group = place.at[1] / (weight.shape.sizes[0] / o.groups);
        other.at[1] = group * window.sizes[1] + tap.at[1];
        for (int i = 0; i < 3; i++)
            other.at[2 + i] =
                place.at[2 + i] * o.stride[i] - o.padding[i] + tap.at[2 + i] * o.dilation[i];
        if (!is_inside(&other, fine.shape))
            continue;
        int64_t at = flat_index(fine, &other);
        add_products(y, transposed ? at : place.flat, input.values + (transposed ? place.flat : at),
                     1, weight.values + place.at[1] * tap.count + tap.flat, 1, 1);
    }
    // Winograd's transforms mix a whole tile, and the sum down the depth may be an op of its own.
    double largest = 0;
    for (int64_t i = 0; i < y.count; i++)
        largest = fmax(largest, y.magnitudes[i]);
    FOR_EACH(place, y.shape)
    {
        allow_rounding(y, place.flat, y.magnitudes[place.flat]);
        y.magnitudes[place.flat] = largest;
        if (x[2].values)
            add_term(y, place.flat, x[2].values[place.at[1]]);
    }
    return like_input(y, x[0]);
}

// ---- Pooling ------------------------------------------------------------------------------------

static nn_pool3d_options pool_options(const call *call)
{
    nn_pool3d_options options;
    nn_pool3d_options_init(&options, sizeof options);
    triple_option(call, "stride", options.stride);
    triple_option(call, "pad", options.padding);
    triple_option(call, "pad_end", options.padding_end);
    triple_option(call, "dilation", options.dilation);
    options.ceil_mode = has_option(call->text, "ceil");
    options.count_padding = !has_option(call->text, "inside");
    return options;
}

static nn_tensor build_pool(const call *call, const nn_tensor *x)
{
    nn_pool3d_options options = pool_options(call);
    int64_t size[3] = {0};
    triple_option(call, "size", size);
    if (op_is(call, "adaptive"))
        return nn_adaptive_avg_pool3d(x[0], size[0], size[1], size[2]);
    if (op_is(call, "unpool"))
        return nn_max_unpool3d(x[0], x[1], size[0], size[1], size[2]);
    return (op_is(call, "avg")       ? nn_avg_pool3d
            : op_is(call, "indices") ? nn_max_pool3d_indices
                                     : nn_max_pool3d)(x[0], size[0], size[1], size[2], &options);
}

// Along one axis: how many windows there are, and the coordinates of one of them.
typedef struct span {
    int64_t windows, start, step, taps;
    int64_t counted; // in an average's divisor
} span;

static span span_of(const call *call, int axis, int64_t input, int64_t window)
{
    int64_t sizes[3] = {1, 1, 1};
    triple_option(call, "size", sizes);
    int64_t size = sizes[axis];
    if (op_is(call, "adaptive")) {
        int64_t start = window * input / size;
        int64_t taps = ((window + 1) * input + size - 1) / size - start;
        return (span){size, start, 1, taps, taps};
    }
    nn_pool3d_options o = pool_options(call);
    int64_t stride = o.stride[axis] ? o.stride[axis] : size;
    int64_t end = input + padding_end(o.padding, o.padding_end, axis);
    int64_t slack = o.padding[axis] + end - (size - 1) * o.dilation[axis] - 1;
    span self = {slack / stride + 1, window * stride - o.padding[axis], o.dilation[axis], size};
    self.windows +=
        o.ceil_mode && slack % stride && self.windows * stride - o.padding[axis] < input;
    for (int64_t at = self.start; at < self.start + size * self.step; at += self.step)
        self.counted += o.count_padding ? at < end : at >= 0 && at < input;
    return self;
}

static void pool_window(const call *call, array x, array y, const cursor *place)
{
    span spans[3];
    for (int i = 0; i < 3; i++)
        spans[i] = span_of(call, i, x.shape.sizes[2 + i], place->at[2 + i]);
    double divisor = (double)(spans[0].counted * spans[1].counted * spans[2].counted);
    double largest = -INFINITY;
    int64_t winner = -1;
    FOR_EACH(tap, NN_SHAPE(spans[0].taps, spans[1].taps, spans[2].taps))
    {
        cursor from = *place;
        for (int i = 0; i < 3; i++)
            from.at[2 + i] = spans[i].start + tap.at[i] * spans[i].step;
        if (!is_inside(&from, x.shape))
            continue;
        double value = value_at(x, &from);
        add_term(y, place->flat, value / divisor);
        if (winner < 0 || (!isnan(largest) && !(value <= largest))) {
            largest = value;
            winner = (from.at[2] * x.shape.sizes[3] + from.at[3]) * x.shape.sizes[4] + from.at[4];
        }
    }
    if (op_is(call, "max"))
        y.values[place->flat] = op_is(call, "indices") ? (double)winner : largest;
}

static array pool_reference(const call *call, const array *x)
{
    array input = with_batch(x[0]);
    nn_shape shape = input.shape;
    for (int i = 0; i < 3; i++)
        shape.sizes[2 + i] = span_of(call, i, shape.sizes[2 + i], 0).windows;
    array y = new_sums(op_is(call, "indices") ? index_dtype() : x->dtype, shape, 27);
    FOR_EACH(place, shape)
    pool_window(call, input, y, &place);
    return like_input(y, x[0]);
}

static array unpool_reference(const call *call, const array *x)
{
    nn_shape shape = x->shape;
    triple_option(call, "size", shape.sizes + shape.rank - 3);
    array y = new_array(x->dtype, shape);
    int64_t from = size_from_end(x[0], 1) * size_from_end(x[0], 2) * size_from_end(x[0], 3);
    int64_t to = from * y.count / x->count;
    for (int64_t i = 0; i < x->count; i++)
        y.values[i / from * to + (int64_t)x[1].values[i]] = x->values[i];
    return y;
}

static const char *const max_calls[] = {
    "*2x2x4x2x4:distinct size=2",
    "2x5x4x3:distinct size=3,2,1 stride=2,1,2 pad=1,1,0",
    "1x1x6x5x4:distinct size=2 stride=3,2,1 dilation=2,1,2 ceil",
    "0x2x4x4x4 size=2",
    "1x3x5x4x4:ties size=3 stride=2 pad=1 pad_end=2,0,1 values",
    "1x2x4x4x4:edges size=2 stride=1 values",
    "1x1x1x3x3 size=2 stride=1 pad=1,0,0 dilation=2,1,1 values",
    "2x17x6x8x10:distinct size=2",
    NULL};

static const op_row rows[] = {
    {"conv3d", build_convolution, convolution_reference, FLOATS, 3, 1,
     CALLS("2x2x3x3x2 2x2x2x2x2 2", "2x4x3x3 1x2x3x1x2 none stride=2,1,1 pad=1,0,1",
           "0x2x3x3x3 3x2x2x2x2 3", "1x2x3x2x2 3x2x1x1x1 3", "1x2x3x2x2 2x2x1x2x1 none stride=2",
           "1x4x5x3x2 2x2x2x2x1 2 groups=2 dilation=3,1,1 pad=0,1,0 pad_end=2,0,0",
           "2x2x3x2x3 2x1x3x2x2 2 groups=2 pad=1,0,0", "1x2x3x2x2 4x1x2x1x2 none groups=2",
           "*2x3x5x6x7 9x3x3x3x3 9 pad=1", "1x16x4x12x12 16x16x3x3x3 none pad=1",
           "2x17x5x6x7 17x1x3x3x3 none groups=17 stride=2 pad=1"),
     "conv", false, true, .gradient_roundings = 3},
    {"conv_transpose3d", build_convolution, convolution_reference, FLOATS, 3, 1,
     CALLS("2x2x2x1x2 2x2x2x2x2 2 stride=2", "2x3x2x2 2x1x3x1x2 none", "1x2x2x2x2 2x3x1x1x1 3",
           "1x4x3x2x2 4x1x2x2x1 2 groups=2 stride=3,2,1 dilation=2,1,1 pad=1,0,0 output_pad=2,1,0",
           "2x17x3x4x5 17x9x3x3x3 9 stride=2 pad=1 pad_end=0"),
     "conv_input_grad", false, true, .gradient_roundings = 3},
    {"max_pool3d", build_pool, pool_reference, FLOATS, 3, 0, max_calls, "max_pool",
     .gradient_roundings = 3},
    {"max_pool3d_indices", build_pool, pool_reference, FLOATS, 0, 0, max_calls},
    {"avg_pool3d", build_pool, pool_reference, FLOATS, 3, 3,
     CALLS("2x2x4x2x4 size=2", "1x5x4x3 size=3,2,2 stride=2,1,2 pad=1",
           "1x1x6x5x4 size=3 stride=2 pad=1,0,1 ceil inside",
           "1x1x6x3x4 size=3 stride=2 pad=1 ceil")},
    {"adaptive_avg_pool3d", build_pool, pool_reference, FLOATS, 3, 3,
     CALLS("2x2x4x2x3 size=1", "1x5x4x3 size=3,2,4"), .spreads_nan = true},
    {"max_unpool3d", build_pool, unpool_reference, FLOATS, 2, 0,
     CALLS("2x2x2x1x2 2x2x2x1x2:index=0,7,9,23,5,2,18,19 size=3,2,4")},
};

void add_volume_cases(void)
{
    add_ops("volume", rows, COUNT(rows));
}
