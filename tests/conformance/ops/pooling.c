// Pooling and unpooling.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static nn_pool_options read_options(const call *call)
{
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    pair_option(call, "stride", options.stride);
    pair_option(call, "pad", options.padding);
    pair_option(call, "pad_end", options.padding_end);
    pair_option(call, "dilation", options.dilation);
    options.ceil_mode = has_option(call->text, "ceil");
    options.count_padding = !has_option(call->text, "inside");
    return options;
}

static nn_tensor build_pool(const call *call, const nn_tensor *x)
{
    nn_pool_options options = read_options(call);
    int64_t size[2] = {0};
    pair_option(call, "size", size);
    bool signal = op_is(call, "1d");
    if (op_is(call, "adaptive"))
        return signal ? nn_adaptive_avg_pool1d(x[0], size[0])
                      : nn_adaptive_avg_pool2d(x[0], size[0], size[1]);
    if (op_is(call, "unpool"))
        return signal ? nn_max_unpool1d(x[0], x[1], size[0])
                      : nn_max_unpool2d(x[0], x[1], size[0], size[1]);
    if (op_is(call, "avg"))
        return signal ? nn_avg_pool1d(x[0], size[0], &options)
                      : nn_avg_pool2d(x[0], size[0], size[1], &options);
    if (op_is(call, "indices"))
        return signal ? nn_max_pool1d_indices(x[0], size[0], &options)
                      : nn_max_pool2d_indices(x[0], size[0], size[1], &options);
    return signal ? nn_max_pool1d(x[0], size[0], &options)
                  : nn_max_pool2d(x[0], size[0], size[1], &options);
}

// The coordinates start, start + step, ... of one window along one axis.
typedef struct span {
    int64_t start, step, taps;
    int64_t counted; // in an average's divisor
} span;

// One of the two spatial axes. A signal is an image one pixel wide.
typedef struct extent {
    int64_t input, output;
    span *windows;
} extent;

static extent adaptive_extent(int64_t input, int64_t output)
{
    extent self = {input, output, scratch((size_t)output * sizeof(span))};
    for (int64_t i = 0; i < output; i++) {
        int64_t start = i * input / output;
        int64_t taps = ((i + 1) * input + output - 1) / output - start;
        self.windows[i] = (span){start, 1, taps, taps};
    }
    return self;
}

static extent measure(const call *call, int64_t input, int axis)
{
    int64_t size[2] = {0};
    pair_option(call, "size", size);
    if (op_is(call, "adaptive"))
        return adaptive_extent(input, size[axis]);
    nn_pool_options options = read_options(call);
    int64_t stride = options.stride[axis] ? options.stride[axis] : size[axis];
    int64_t step = options.dilation[axis];
    int64_t before = options.padding[axis];
    int64_t end = input + (options.padding_end[axis] < 0 ? before : options.padding_end[axis]);
    int64_t slack = before + end - (size[axis] - 1) * step - 1;
    extent self = {input, slack / stride + 1};
    self.output += options.ceil_mode && slack % stride && self.output * stride - before < input;
    self.windows = scratch((size_t)self.output * sizeof(span));
    for (int64_t i = 0; i < self.output; i++) {
        span *window = &self.windows[i];
        *window = (span){i * stride - before, step, size[axis], 0};
        for (int64_t at = window->start; at < window->start + window->taps * step; at += step)
            window->counted += options.count_padding ? at < end : at >= 0 && at < input;
    }
    return self;
}

typedef struct summary {
    double sum, magnitude, largest;
    int64_t position; // of the largest
} summary;

static summary summarise(const double *plane, int64_t height, int64_t width, span down, span across)
{
    summary self = {0, 0, -INFINITY, -1};
    for (int64_t tap = 0; tap < down.taps * across.taps; tap++) {
        int64_t h = down.start + tap / across.taps * down.step;
        int64_t w = across.start + tap % across.taps * across.step;
        if (h < 0 || h >= height || w < 0 || w >= width)
            continue;
        double value = plane[h * width + w];
        self.sum += value;
        self.magnitude += fabs(value);
        if (self.position < 0 || (!isnan(self.largest) && !(value <= self.largest))) {
            self.largest = value;
            self.position = h * width + w;
        }
    }
    return self;
}

static nn_shape with_plane(const call *call, nn_shape shape, int64_t height, int64_t width)
{
    shape.sizes[shape.rank - 1] = width;
    shape.sizes[shape.rank - (op_is(call, "1d") ? 1 : 2)] = height;
    return shape;
}

static array pool_reference(const call *call, const array *x)
{
    bool signal = op_is(call, "1d");
    bool average = op_is(call, "avg");
    bool indices = op_is(call, "indices");
    extent down = measure(call, size_from_end(x[0], signal ? 1 : 2), 0);
    extent across = signal ? adaptive_extent(1, 1) : measure(call, size_from_end(x[0], 1), 1);
    array y = new_sums(indices ? index_dtype() : x->dtype,
                       with_plane(call, x->shape, down.output, across.output),
                       down.windows->taps * across.windows->taps);
    for (int64_t i = 0; i < y.count; i++) {
        span rows = down.windows[i / across.output % down.output];
        span columns = across.windows[i % across.output];
        const double *plane =
            x->values + i / across.output / down.output * down.input * across.input;
        summary window = summarise(plane, down.input, across.input, rows, columns);
        double divisor = (double)(rows.counted * columns.counted);
        y.values[i] = average   ? window.sum / divisor
                      : indices ? (double)window.position
                                : window.largest;
        y.magnitudes[i] = window.magnitude / divisor;
    }
    return y;
}

static array unpool_reference(const call *call, const array *x)
{
    int64_t size[2] = {0};
    pair_option(call, "size", size);
    bool signal = op_is(call, "1d");
    array y = new_array(x->dtype, with_plane(call, x->shape, size[0], size[1]));
    int64_t from = size_from_end(x[0], 1) * (signal ? 1 : size_from_end(x[0], 2));
    int64_t to = size[0] * (signal ? 1 : size[1]);
    for (int64_t i = 0; i < x->count; i++)
        y.values[i / from * to + (int64_t)x[1].values[i]] = x->values[i];
    return y;
}

static const char *const max_image_calls[] = {"2x2x4x6:distinct size=2",
                                              "1x2x5x5:distinct size=2",
                                              "2x4x5:distinct size=3,2 stride=1",
                                              "1x2x6x7:distinct size=3 stride=2 pad=1",
                                              "1x1x7x8:distinct size=2,3 stride=2,1 dilation=3,2",
                                              "1x2x5x6:distinct size=2,3 ceil",
                                              "1x1x5x5:distinct size=2 pad=1 ceil",
                                              "0x2x4x4 size=2",
                                              "1x2x5x4:distinct size=3 stride=2 pad=0 pad_end=1",
                                              "1x2x3x3:distinct size=1 stride=2",
                                              "2x3x6x6:ties size=3 stride=2 pad=1 values",
                                              "1x2x8x8:edges size=2 stride=1 values",
                                              "2x132x65x67:ties size=3 stride=2 pad=1 values",
                                              "1x68x91x90:distinct size=3 stride=2 pad=1",
                                              "1x8x20x20:edges size=2 stride=1 values",
                                              "1x2x4x4=-inf size=3 stride=1 pad=1 values",
                                              "1x3x3x3=1,nan,5,nan size=2 stride=1 values",
                                              "**2x17x8x10:distinct size=2",
                                              "2x33x7x9:distinct size=3 stride=2 pad=1",
                                              "1x5x17x18:distinct size=17,18",
                                              "8x32x26x26:distinct size=2",
                                              "3x67x19x21:distinct size=3 stride=2 pad=1",
                                              NULL};
static const char *const max_signal_calls[] = {"2x3x8:distinct size=2",
                                               "3x9:distinct size=3 stride=2 pad=1 dilation=2 ceil",
                                               "2x2x9:ties size=3 stride=1 values", NULL};

static const op_row rows[] = {
    {"max_pool2d", build_pool, pool_reference, FLOATS, 3, 0, max_image_calls, "max_pool"},
    {"max_pool1d", build_pool, pool_reference, FLOATS, 3, 0, max_signal_calls, "max_pool"},
    {"max_pool2d_indices", build_pool, pool_reference, FLOATS, 0, 0, max_image_calls},
    {"max_pool1d_indices", build_pool, pool_reference, FLOATS, 0, 0, max_signal_calls},
    {"avg_pool2d", build_pool, pool_reference, FLOATS, 3, 2,
     CALLS("2x2x4x6 size=2", "2x5x5 size=3,2 stride=1", "**1x2x6x7 size=3 stride=2 pad=1",
           "1x2x6x7 size=3 stride=2 pad=1 inside", "1x2x6x5 size=3,2 stride=2 pad=1,0 ceil",
           "1x2x6x5 size=3,2 stride=2 pad=1,0 ceil inside",
           "1x1x7x8 size=2,3 stride=1 dilation=3,2", "1x2x5x4 size=3 stride=2 pad=0 pad_end=1",
           "2x17x9x10 size=3 stride=2 pad=1", "4x35x20x22 size=3 stride=1 pad=1",
           "2x132x33x35 size=2 stride=1")},
    {"avg_pool1d", build_pool, pool_reference, FLOATS, 3, 2,
     CALLS("2x3x8 size=2", "3x10 size=3 stride=2 pad=1 ceil inside")},
    {"adaptive_avg_pool2d", build_pool, pool_reference, FLOATS, 3, 2,
     CALLS("2x2x4x6 size=2,3", "1x2x5x7 size=3,4", "2x3x3 size=5,1", "2x33x7x7 size=1"),
     .spreads_nan = true},
    {"adaptive_avg_pool1d", build_pool, pool_reference, FLOATS, 3, 2,
     CALLS("2x3x7 size=3", "2x4 size=1"), .spreads_nan = true},
    {"max_unpool2d", build_pool, unpool_reference, FLOATS, 3, 0,
     CALLS("2x2x2x2 2x2x2x2:index=0,3,9,14,5,2,8,19 size=4,5", "1x1x2 1x1x2:i32=3,0 size=2")},
    {"max_unpool1d", build_pool, unpool_reference, FLOATS, 3, 0,
     CALLS("2x2x3 2x2x3:index=0,3,4,1,2,6 size=7")},
};

void add_pooling_cases(void)
{
    add_ops("pooling", rows, COUNT(rows));
}
