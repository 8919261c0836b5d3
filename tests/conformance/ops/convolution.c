// Convolutions and their transposes.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static nn_conv_options read_options(const call *call)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    pair_option(call, "stride", options.stride);
    pair_option(call, "pad", options.padding);
    pair_option(call, "pad_end", options.padding_end);
    pair_option(call, "dilation", options.dilation);
    pair_option(call, "output_pad", options.output_padding);
    options.groups = whole_option(call, "groups", 1);
    return options;
}

static nn_tensor build_convolution(const call *call, const nn_tensor *x)
{
    nn_conv_options options = read_options(call);
    if (op_is(call, "transpose"))
        return (op_is(call, "1d") ? nn_conv_transpose1d : nn_conv_transpose2d)(x[0], x[1], x[2],
                                                                               &options);
    return (op_is(call, "1d") ? nn_conv1d : nn_conv2d)(x[0], x[1], x[2], &options);
}

// One of the two spatial axes. A signal is an image one pixel wide.
typedef struct extent {
    int64_t input, output, taps, stride, padding, dilation;
} extent;

static extent measure(const call *call, array image, array weight, int axis)
{
    if (axis == 1 && op_is(call, "1d"))
        return (extent){1, 1, 1, 1, 0, 1};
    nn_conv_options options = read_options(call);
    extent self = {image.shape.sizes[2 + axis],  0,
                   weight.shape.sizes[2 + axis], options.stride[axis],
                   options.padding[axis],        options.dilation[axis]};
    int64_t padding =
        self.padding + (options.padding_end[axis] < 0 ? self.padding : options.padding_end[axis]);
    int64_t reach = (self.taps - 1) * self.dilation + 1;
    if (op_is(call, "transpose"))
        self.output =
            (self.input - 1) * self.stride + reach - padding + options.output_padding[axis];
    else
        self.output = (self.input + padding - reach) / self.stride + 1;
    return self;
}

// The input coordinate that a tap joins to an output coordinate, or -1.
static int64_t joined(const extent *self, bool transposed, int64_t output, int64_t tap)
{
    int64_t shift = tap * self->dilation - self->padding;
    if (transposed && (output - shift) % self->stride != 0)
        return -1;
    int64_t input = transposed ? (output - shift) / self->stride : output * self->stride + shift;
    return input >= 0 && input < self->input ? input : -1;
}

// The weights as [O, KH, KW, C / groups], however they were given.
static array weights_by_output(array weight, int64_t groups, bool transposed)
{
    const int64_t *sizes = weight.shape.sizes;
    nn_shape grouped = NN_SHAPE(groups, sizes[0] / groups, sizes[1], sizes[2], sizes[3]);
    array y = permuted(reshaped(weight, grouped),
                       transposed ? NN_AXES(0, 2, 3, 4, 1) : NN_AXES(0, 1, 3, 4, 2));
    y.shape.sizes[1] *= groups;
    return reshaped(y, without_axis(y.shape, 0));
}

// Winograd's transforms mix a whole tile, so a pixel beside the padding, which has fewer terms, is
// rounded like the others.
static void allow_for_transforms(array y)
{
    double mean = 0;
    for (int64_t i = 0; i < y.count; i++)
        mean += y.magnitudes[i] / (double)y.count;
    for (int64_t i = 0; i < y.count; i++)
        y.magnitudes[i] = fmax(y.magnitudes[i], mean);
}

static array convolve(const call *call, array image, array weight)
{
    bool transposed = op_is(call, "transpose");
    int64_t groups = whole_option(call, "groups", 1);
    extent down = measure(call, image, weight, 0);
    extent across = measure(call, image, weight, 1);
    image = permuted(image, NN_AXES(0, 2, 3, 1));
    weight = weights_by_output(weight, groups, transposed);
    int64_t outputs = weight.shape.sizes[0];
    int64_t depth = weight.shape.sizes[3];
    array y =
        new_sums(image.dtype, NN_SHAPE(image.shape.sizes[0], down.output, across.output, outputs),
                 depth * down.taps * across.taps);
    y.truncated = true;
    FOR_EACH(place, NN_SHAPE(y.shape.sizes[0], down.output, across.output, down.taps, across.taps))
    {
        int64_t h = joined(&down, transposed, place.at[1], place.at[3]);
        int64_t w = joined(&across, transposed, place.at[2], place.at[4]);
        if (h < 0 || w < 0)
            continue;
        int64_t taps = down.taps * across.taps;
        const double *pixel =
            image.values + ((place.at[0] * down.input + h) * across.input + w) * depth * groups;
        for (int64_t o = 0; o < outputs; o++)
            add_products(y, place.flat / taps * outputs + o, pixel + o / (outputs / groups) * depth,
                         1, weight.values + (o * taps + place.flat % taps) * depth, 1, depth);
    }
    if (down.taps == 3 && across.taps == 3 && down.stride == 1 && across.stride == 1)
        allow_for_transforms(y);
    return permuted(y, NN_AXES(0, 3, 1, 2));
}

static array convolution_reference(const call *call, const array *x)
{
    array image = x[0];
    array weight = x[1];
    bool batched = image.shape.rank == weight.shape.rank;
    if (!batched)
        image.shape = with_axis(image.shape, 0, 1);
    if (op_is(call, "1d")) {
        image.shape = with_axis(image.shape, 3, 1);
        weight.shape = with_axis(weight.shape, 3, 1);
    }
    array y = convolve(call, image, weight);
    int64_t plane = y.shape.sizes[2] * y.shape.sizes[3];
    for (int64_t i = 0; x[2].values && i < y.count; i++) {
        allow_rounding(y, i, y.values[i]); // the convolution is an op of its own
        add_term(y, i, x[2].values[(x[2].shape.rank == 1 ? i / plane : i) % x[2].count]);
    }
    y.shape.rank = x[1].shape.rank;
    return batched ? y : reshaped(y, without_axis(y.shape, 0));
}

static const char *const image_calls[] = {
    "2x2x5x4 3x2x3x2 3", "1x2x4x4 2x2x3x3 2x2x2", "2x4x5 3x2x2x2 none", "1x1x1x1 1x1x1x1 1",
    "0x2x4x4 3x2x3x3 3", "1x2x5x6 2x2x3x3 none pad=1", "1x2x6x7 3x2x3x2 3 stride=2,3 pad=1,0",
    "1x2x7x6 2x2x2x3 none dilation=3,2", "1x2x5x5 2x2x2x2 2 pad=0,2 pad_end=1,0",
    "1x4x5x5 6x2x3x3 6 groups=2 stride=2 pad=2,1 dilation=2,1", "2x3x4x4 3x1x3x3 3 groups=3 pad=1",
    "1x3x4x4 6x1x2x2 none groups=3", "1x2x2x2 2x2x3x3 none pad=3", "1x3x7x7 2x3x1x1 none stride=3",
    // Channels and pixels around the edges of tiles.
    "**2x5x9x11 17x5x3x3 17 pad=1", "3x1x14x14 16x1x5x5 16 pad=2",
    "2x3x17x15 33x3x3x3 none stride=2", "2x17x7x9 7x17x3x3 none", "1x32x8x8 32x32x3x3 none pad=1",
    "2x33x7x5 65x33x1x1 65", "2x16x9x9 32x16x1x1 none stride=2",
    "2x12x9x9 132x12x1x1 none stride=2", "2x19x9x10 19x1x3x3 19 groups=19 pad=1",
    "1x32x11x9 32x1x5x5 none groups=32 stride=2 pad=2", "1x3x20x20 8x3x7x7 none stride=2 pad=3",
    "2x24x6x7 36x8x3x3 none groups=3 dilation=2 pad=2",
    // Blocks and threads. Wide 3x3 ones may use Winograd's transforms.
    "4x32x14x14 64x32x3x3 64 pad=1", "3x64x13x11 48x64x3x3 none pad=1", "2x67x10x15 35x67x3x3 35",
    "2x128x8x8 128x128x3x3 none pad=1", "1x48x19x18 40x48x3x3 none pad=2,0 pad_end=0,1",
    "16x16x16x16 16x16x3x3 none pad=1", "4x32x15x16 64x32x3x3 none stride=2 pad=1",
    "4x56x57x56 64x56x3x3 64 stride=2 pad=1", "16x1x28x28 32x1x3x3 32",
    "8x3x32x32 16x3x3x3 none pad=1", "4x130x7x9 70x130x1x1 none",
    "4x48x17x19 48x1x3x3 none groups=48 pad=1", "2x20x19x17 24x20x5x5 24 pad=2",
    "4x200x8x7 168x200x3x3 none pad=1", "2x19x41x38 45x19x3x3 45 pad=3,1",
    "3x43x21x26 45x43x3x3 45 pad=2,1",
    // Thin groups: whole and cut strips, long windows, strides, dilations and multipliers.
    "*2x8x7x14 8x1x7x7 8 groups=8 pad=3", "2x72x9x13 72x1x3x3 none groups=72 stride=2 pad=1",
    "1x4x12x21 4x1x11x13 none groups=4 pad=5,6", "1x8x9x23 8x1x2x10 8 groups=8 stride=2,3 pad=1,4",
    "2x12x11x30 12x1x3x3 none groups=12 dilation=4,12 pad=4,12",
    "1x4x10x17 4x1x3x3 none groups=4 stride=2 dilation=2,3 pad=2,1 pad_end=0,3",
    "2x4x6x9 8x1x3x3 8 groups=4 pad=1", "2x3x6x9 12x1x5x3 none groups=3 stride=2,1",
    "2x16x7x7 16x4x3x3 16 groups=4 pad=1", "2x24x9x8 24x8x3x3 none groups=3 stride=2 pad=1",
    "1x6x5x6 9x2x3x3 none groups=3 pad=1", "1x16x6x11 16x8x7x7 none groups=2 pad=3",
    "1x4x3x40 4x1x1x2 none groups=4 stride=1,17", "24x8x40x33 8x1x3x3 none groups=8 pad=1",
    "2x140x6x9 140x4x3x3 none groups=35 pad=1", "1x33x7x19 33x3x5x5 33 groups=11 stride=2 pad=2",
    "2x38x5x7 19x2x2x4 none groups=19 stride=3,1 dilation=1,2",
    "2x104x9x21 104x1x5x5 104 groups=104 pad=2",
    "3x12x6x10 12x1x4x2 none groups=12 stride=1,2 pad=1,0 pad_end=2,0",
    // Few or odd channels, with enough work for a padded copy on any device.
    "6x3x96x100 72x3x7x7 72 stride=2 pad=3",
    "8x2x90x301 61x2x4x3 none stride=1,2 dilation=1,3 pad=0,2",
    "4x42x50x47 90x21x3x3 90 groups=2 pad=1", "2x192x33x32 176x192x3x3 none pad=1", NULL};

static const op_row rows[] = {
    {"conv2d", build_convolution, convolution_reference, FLOATS, 3, 1, image_calls, "conv", true,
     true},
    {"conv1d", build_convolution, convolution_reference, FLOATS, 3, 1,
     CALLS("2x3x7 2x3x3 2", "3x6 2x3x2 2x5", "1x2x4 2x1x3 none groups=2 stride=2 pad=1",
           "1x2x9 3x2x3 none dilation=2 pad=4 pad_end=0", "2x17x70 19x17x5 19 pad=2",
           "4x32x257 48x32x3 none stride=2", "3x20x70 20x1x31 20 groups=20 pad=15"),
     "conv", true, true},
    {"conv_transpose2d", build_convolution, convolution_reference, FLOATS, 3, 1,
     CALLS("2x2x3x2 2x3x2x2 3", "2x3x3 2x1x3x2 none stride=2,3", "1x2x2x2 2x2x2x2 2x3x3",
           "1x2x3x4 2x2x3x3 2 stride=2 pad=1 output_pad=1,0", "1x2x3x3 2x2x1x1 none stride=3",
           "1x4x3x3 4x3x2x3 6 groups=2 dilation=2,1 pad=0,1 pad_end=2,0",
           "2x17x5x6 17x9x3x3 9 pad=1", "2x16x5x5 16x33x4x4 none stride=2 pad=1",
           "2x19x6x5 19x1x3x3 none groups=19 stride=2", "3x64x13x11 64x48x3x3 none pad=1",
           "4x48x8x9 48x35x3x3 35 stride=2 pad=1 output_pad=1", "8x32x14x14 32x3x5x5 none",
           "2x8x5x6 8x1x4x4 8 groups=8 stride=2 pad=1"),
     "conv_input_grad", true, true},
    {"conv_transpose1d", build_convolution, convolution_reference, FLOATS, 3, 1,
     CALLS("2x3x4 3x2x3 2", "2x5 2x1x3 none groups=2 stride=3 pad=1 output_pad=2 dilation=2",
           "2x17x33 17x19x4 19 stride=2"),
     "conv_input_grad", true, true},
};

void add_convolution_cases(void)
{
    add_ops("convolution", rows, COUNT(rows));
}
