// Convolution and pooling of volumes, by the kernels for images.
//
// Inside, a volume is [N, D, H, W, C]. That is an image in two ways, neither of which copies: as
// planes [N * D, H, W, C], and as columns [N, D, H * W, C], whose rows are the planes. A window is
// applied to the planes with its height and width, and down the columns with its depth.
#include "base/options.h"
#include "graph/context.h"
#include "ops/windows.h"

#include <string.h>

enum { VOLUME_BATCH, VOLUME_DEPTH, VOLUME_HEIGHT, VOLUME_WIDTH, VOLUME_CHANNELS, VOLUME_RANK };

static bool read_volume(nn_context *nn, nn_tensor x, nn_shape *volume)
{
    tensor_type type;
    if (!read_float_type(nn, x, "the input", &type))
        return false;
    bool batched = type.shape.rank == VOLUME_RANK;
    if (!batched && type.shape.rank != VOLUME_RANK - 1)
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "the input must be [N, C, D, H, W] or [C, D, H, W], but is %s",
                      shape_text(type.shape).text);
    const int64_t *sample = type.shape.sizes + batched;
    *volume =
        NN_SHAPE(batched ? type.shape.sizes[0] : 1, sample[1], sample[2], sample[3], sample[0]);
    return sizes_product(volume, VOLUME_DEPTH, VOLUME_CHANNELS) > 0 ||
           REFUSE(nn, NN_ERROR_SHAPE, "the volumes of %s are empty", shape_text(type.shape).text);
}

static nn_tensor to_volume(nn_tensor x)
{
    bool batched = type_of(x).shape.rank == VOLUME_RANK;
    return moved_axis(batched ? x : nn_unsqueeze(x, 0), 1, VOLUME_CHANNELS);
}

// In the form of the user's input x.
static nn_tensor from_volume(nn_tensor volume, nn_tensor x)
{
    nn_tensor y = moved_axis(volume, VOLUME_CHANNELS, 1);
    return type_of(x).shape.rank == VOLUME_RANK ? y : nn_squeeze(y, NN_AXES(0));
}

// The planes and the columns as the public ops take them, with the channels on axis 1.

static nn_tensor as_planes(nn_tensor volume)
{
    return moved_axis(nn_flatten(volume, VOLUME_BATCH, VOLUME_DEPTH), IMAGE_CHANNELS, 1);
}

static nn_tensor from_planes(nn_tensor planes, int64_t batch, int64_t depth)
{
    const nn_shape shape = type_of(planes).shape;
    return reshaped(moved_axis(planes, 1, IMAGE_CHANNELS),
                    NN_SHAPE(batch, depth, shape.sizes[2], shape.sizes[3], shape.sizes[1]));
}

static nn_tensor as_columns(nn_tensor volume)
{
    return moved_axis(nn_flatten(volume, VOLUME_HEIGHT, VOLUME_WIDTH), IMAGE_CHANNELS, 1);
}

static nn_tensor from_columns(nn_tensor columns, nn_tensor volume)
{
    int64_t depth = type_of(columns).shape.sizes[2];
    return reshaped(moved_axis(columns, 1, IMAGE_CHANNELS),
                    shape_with_size(type_of(volume).shape, VOLUME_DEPTH, depth));
}

// The window down the columns, from triples.
static bool read_depth_window(nn_context *nn, const window_options *triples, window *self)
{
    window_options pairs = {(int64_t[]){triples->size[0], 1}, (int64_t[]){triples->stride[0], 1},
                            (int64_t[]){triples->padding[0], 0},
                            (int64_t[]){triples->padding_end[0], 0},
                            (int64_t[]){triples->dilation[0], 1}};
    return read_window(nn, &pairs, 2, self);
}

static bool read_depth_count(nn_context *nn, const window *down, const nn_shape *volume,
                             bool ceil_mode, int64_t *count)
{
    return read_window_count(nn, down, 0, "depth", volume->sizes[VOLUME_DEPTH], ceil_mode, count);
}

// ---- Convolution --------------------------------------------------------------------------------
//
// The KD planes under a window become channels of one plane, so a single 2-D convolution makes the
// whole sum. A transposed one does the reverse: it gives each plane KD sets of channels, which are
// then added to the planes that they belong to.

static const nn_conv3d_options default_conv_options = {
    .stride = {1, 1, 1}, .padding_end = {-1, -1, -1}, .dilation = {1, 1, 1}, .groups = 1};

void nn_conv3d_options_init(nn_conv3d_options *options, size_t size)
{
    sized_write(options, size, &default_conv_options, sizeof default_conv_options);
}

// A call's arguments, checked.
typedef struct convolution {
    nn_shape volume;
    nn_shape weight;
    window down;
    nn_conv_options across;
    int64_t depth; // of the output
} convolution;

static bool read_convolution(nn_context *nn, nn_tensor x, nn_tensor weight, bool is_transposed,
                             const nn_conv3d_options *options, convolution *self)
{
    nn_conv3d_options o = default_conv_options;
    sized_read(&o, sizeof o, options);
    if (!read_volume(nn, x, &self->volume) ||
        !check_conv_weight(nn, x, weight, 3, o.groups, is_transposed))
        return false;
    self->weight = type_of(weight).shape;
    self->across = (nn_conv_options){.size = sizeof self->across, .groups = o.groups};
    for (int32_t i = 0; i < 2; i++) {
        self->across.stride[i] = o.stride[1 + i];
        self->across.padding[i] = o.padding[1 + i];
        self->across.padding_end[i] = o.padding_end[1 + i];
        self->across.dilation[i] = o.dilation[1 + i];
        self->across.output_padding[i] = o.output_padding[1 + i];
    }
    window_options triples = {self->weight.sizes + 2, o.stride, o.padding, o.padding_end,
                              o.dilation};
    if (!read_depth_window(nn, &triples, &self->down))
        return false;
    self->depth = self->volume.sizes[VOLUME_DEPTH];
    if (is_transposed)
        return read_transposed_size(nn, &self->down, 0, o.output_padding[0], &self->depth);
    if (o.output_padding[0] != 0)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "only a transposed convolution has output padding");
    return read_depth_count(nn, &self->down, &self->volume, false, &self->depth);
}

// [O, C / groups, KD, KH, KW] as [O, KD * C / groups, KH, KW]
static nn_tensor plane_weight(nn_tensor weight)
{
    return nn_flatten(moved_axis(weight, 2, 1), 1, 2);
}

// Whether a window down the columns is each plane by itself.
static bool takes_single_planes(const convolution *self)
{
    const nn_number *attribute = self->down.attribute;
    return attribute[NN_WINDOW_SIZE_H].integer == 1 && attribute[NN_WINDOW_STRIDE_H].integer == 1 &&
           attribute[NN_WINDOW_PAD_TOP].integer == 0 &&
           self->depth == self->volume.sizes[VOLUME_DEPTH];
}

// [N, OD, H, W, groups * KD * C / groups]
static nn_tensor stacked_planes(const convolution *self, nn_tensor volume, int64_t groups)
{
    if (takes_single_planes(self))
        return volume;
    const int64_t *sizes = self->volume.sizes;
    nn_shape columns = NN_SHAPE(sizes[VOLUME_BATCH], sizes[VOLUME_DEPTH],
                                sizes[VOLUME_HEIGHT] * sizes[VOLUME_WIDTH] * groups,
                                sizes[VOLUME_CHANNELS] / groups);
    nn_shape counts = shape_with_size(columns, IMAGE_HEIGHT, self->depth);
    nn_shape stacked = shape_with_size(self->volume, VOLUME_DEPTH, self->depth);
    stacked.sizes[VOLUME_CHANNELS] *= self->weight.sizes[2];
    return reshaped(unfolded(reshaped(volume, columns), self->down.attribute, &counts, 0), stacked);
}

// The kernels are fast for groups of one channel, and not for groups of KD. So each plane of a
// stack is convolved by itself, and the results are added.
static nn_tensor convolved_depthwise(const convolution *self, nn_tensor volume, nn_tensor weight)
{
    int64_t taps = self->weight.sizes[2];
    nn_conv_options options = self->across;
    options.groups *= taps;
    weight = nn_flatten(moved_axis(weight, 2, 0), 0, 1);
    nn_tensor planes =
        nn_conv2d(as_planes(stacked_planes(self, volume, 1)), weight, NN_NO_TENSOR, &options);
    planes = from_planes(planes, self->volume.sizes[VOLUME_BATCH], self->depth);
    nn_shape apart = shape_with_size(type_of(planes).shape, VOLUME_CHANNELS, taps);
    apart.sizes[apart.rank++] = self->across.groups;
    return nn_sum(reshaped(planes, apart), NN_AXES(VOLUME_CHANNELS), false);
}

static nn_tensor convolved_in_groups(const convolution *self, nn_tensor volume, nn_tensor weight)
{
    nn_tensor planes = as_planes(stacked_planes(self, volume, self->across.groups));
    planes = nn_conv2d(planes, plane_weight(weight), NN_NO_TENSOR, &self->across);
    return from_planes(planes, self->volume.sizes[VOLUME_BATCH], self->depth);
}

// As under nn_recompute, the gradient stacks the planes again, so that they are not kept KD times.
static nn_tensor convolved(const convolution *self, nn_tensor volume, nn_tensor weight)
{
    nn_context *nn = weight.context;
    int64_t groups = self->across.groups;
    bool is_depthwise = groups > 1 && self->weight.sizes[0] == groups && self->weight.sizes[1] == 1;
    nn->recompute_depth++;
    nn_tensor y = (is_depthwise ? convolved_depthwise : convolved_in_groups)(self, volume, weight);
    nn->recompute_depth--;
    return add_alias(nn, &op_identity, y);
}

static nn_tensor convolved_back(const convolution *self, nn_tensor volume, nn_tensor weight)
{
    int64_t batch = self->volume.sizes[VOLUME_BATCH];
    int64_t depth = self->volume.sizes[VOLUME_DEPTH];
    int64_t channels = self->weight.sizes[1]; // of a group
    nn_tensor planes =
        nn_conv_transpose2d(as_planes(volume), plane_weight(weight), NN_NO_TENSOR, &self->across);
    nn_tensor stacked = from_planes(planes, batch, depth);
    if (takes_single_planes(self))
        return stacked;
    nn_shape result = shape_with_size(type_of(stacked).shape, VOLUME_DEPTH, self->depth);
    result.sizes[VOLUME_CHANNELS] = channels * self->across.groups;
    int64_t columns = sizes_product(&result, VOLUME_HEIGHT, VOLUME_CHANNELS) * self->across.groups;
    stacked =
        reshaped(stacked, NN_SHAPE(batch, depth, columns, self->weight.sizes[2], 1, channels));
    return reshaped(
        folded(stacked, self->down.attribute, NN_SHAPE(batch, self->depth, columns, channels)),
        result);
}

static nn_tensor build_convolution(const char *name, bool is_transposed, nn_tensor x,
                                   nn_tensor weight, nn_tensor bias,
                                   const nn_conv3d_options *options)
{
    call c = call_begin(x.context ? x.context : weight.context, name);
    convolution self;
    x = autocast(x);
    weight = autocast(weight);
    if (!read_convolution(c.nn, x, weight, is_transposed, options, &self))
        return call_abandon(c);
    nn_tensor y = (is_transposed ? convolved_back : convolved)(&self, to_volume(x), weight);
    nn_shape channels = NN_SHAPE(type_of(y).shape.sizes[VOLUME_CHANNELS]);
    if (is_given(bias) && check_optional(c.nn, "the bias", bias, channels))
        y = nn_add(y, cast_like(bias, y));
    return call_return(c, from_volume(y, x));
}

nn_tensor nn_conv3d(nn_tensor x, nn_tensor weight, nn_tensor bias, const nn_conv3d_options *options)
{
    return build_convolution("conv3d", false, x, weight, bias, options);
}

nn_tensor nn_conv_transpose3d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                              const nn_conv3d_options *options)
{
    return build_convolution("conv_transpose3d", true, x, weight, bias, options);
}

// ---- Pooling ------------------------------------------------------------------------------------
//
// The planes come first, so that the first of equal maxima is the first in row-major order.

static const nn_pool3d_options default_pool_options = {
    .padding_end = {-1, -1, -1}, .dilation = {1, 1, 1}, .count_padding = true};

void nn_pool3d_options_init(nn_pool3d_options *options, size_t size)
{
    sized_write(options, size, &default_pool_options, sizeof default_pool_options);
}

// A call's arguments, with the options of the two pools.
typedef struct pooling {
    nn_shape volume;
    const int64_t *size;
    nn_pool_options across;
    nn_pool_options down;
} pooling;

typedef nn_tensor (*image_pool)(nn_tensor x, int64_t height, int64_t width,
                                const nn_pool_options *options);

static void copy_side(const nn_pool3d_options *from, int32_t axis, nn_pool_options *to,
                      int32_t side)
{
    to->stride[side] = from->stride[axis];
    to->padding[side] = from->padding[axis];
    to->padding_end[side] = from->padding_end[axis];
    to->dilation[side] = from->dilation[axis];
}

static bool read_pooling(nn_context *nn, nn_tensor x, const int64_t *size,
                         const nn_pool3d_options *options, pooling *self)
{
    nn_pool3d_options o = default_pool_options;
    sized_read(&o, sizeof o, options);
    o.stride[0] = o.stride[0] ? o.stride[0] : size[0];
    self->size = size;
    nn_pool_options_init(&self->down, sizeof self->down);
    self->down.ceil_mode = o.ceil_mode;
    self->down.count_padding = o.count_padding;
    self->across = self->down;
    copy_side(&o, 0, &self->down, 0);
    copy_side(&o, 1, &self->across, 0);
    copy_side(&o, 2, &self->across, 1);
    window down;
    int64_t depth;
    window_options triples = {size, o.stride, o.padding, o.padding_end, o.dilation};
    return read_volume(nn, x, &self->volume) && read_depth_window(nn, &triples, &down) &&
           read_depth_count(nn, &down, &self->volume, o.ceil_mode, &depth);
}

static nn_tensor pooled_across(const pooling *self, image_pool pool, nn_tensor volume)
{
    nn_tensor planes = pool(as_planes(volume), self->size[1], self->size[2], &self->across);
    return from_planes(planes, self->volume.sizes[VOLUME_BATCH], self->volume.sizes[VOLUME_DEPTH]);
}

static nn_tensor pooled_down(const pooling *self, image_pool pool, nn_tensor volume)
{
    return from_columns(pool(as_columns(volume), self->size[0], 1, &self->down), volume);
}

nn_tensor nn_max_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                        const nn_pool3d_options *options)
{
    call c = call_begin(x.context, "max_pool3d");
    const int64_t size[] = {depth, height, width};
    pooling self;
    if (!read_pooling(c.nn, x, size, options, &self))
        return call_abandon(c);
    nn_tensor y = pooled_across(&self, nn_max_pool2d, to_volume(x));
    return call_return(c, from_volume(pooled_down(&self, nn_max_pool2d, y), x));
}

nn_tensor nn_max_pool3d_indices(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                                const nn_pool3d_options *options)
{
    call c = call_begin(x.context, "max_pool3d_indices");
    const int64_t size[] = {depth, height, width};
    pooling self;
    if (!read_pooling(c.nn, x, size, options, &self))
        return call_abandon(c);
    nn_tensor volume = to_volume(x);
    nn_tensor in_planes = pooled_across(&self, nn_max_pool2d_indices, volume);
    nn_tensor winners =
        pooled_down(&self, nn_max_pool2d_indices, pooled_across(&self, nn_max_pool2d, volume));
    nn_shape pooled = type_of(winners).shape;
    int64_t columns = sizes_product(&pooled, VOLUME_HEIGHT, VOLUME_CHANNELS);
    nn_tensor plane = nn_trunc_div(winners, integer_literal(winners, columns));
    nn_tensor in_plane = gathered(in_planes, VOLUME_DEPTH, nn_relu(plane));
    int64_t area = sizes_product(&self.volume, VOLUME_HEIGHT, VOLUME_CHANNELS);
    nn_tensor indices = nn_add(times(plane, (double)area), in_plane);
    nn_tensor is_only_padding = is_below(nn_minimum(winners, in_plane), 0);
    return call_return(c, from_volume(replaced(indices, is_only_padding, -1), x));
}

nn_tensor nn_avg_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                        const nn_pool3d_options *options)
{
    call c = call_begin(x.context, "avg_pool3d");
    const int64_t size[] = {depth, height, width};
    pooling self;
    if (!read_pooling(c.nn, x, size, options, &self))
        return call_abandon(c);
    nn_tensor y = pooled_across(&self, nn_avg_pool2d, to_volume(upcast(x)));
    return call_return(c, from_volume(cast_like(pooled_down(&self, nn_avg_pool2d, y), x), x));
}

// The volume's shape with another depth, height and width.
static bool read_resized(nn_context *nn, nn_tensor x, nn_shape sizes, nn_shape *resized)
{
    if (!read_volume(nn, x, resized))
        return false;
    for (int32_t i = 0; i < sizes.rank; i++)
        if (sizes.sizes[i] < 1)
            return REFUSE(nn, NN_ERROR_ARGUMENT, "the output's size must be positive, but is %s",
                          shape_text(sizes).text);
    memcpy(resized->sizes + VOLUME_DEPTH, sizes.sizes, (size_t)sizes.rank * sizeof *sizes.sizes);
    return check_new_type(nn, &(tensor_type){NN_F32, *resized});
}

nn_tensor nn_adaptive_avg_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width)
{
    call c = call_begin(x.context, "adaptive_avg_pool3d");
    nn_shape resized;
    if (!read_resized(c.nn, x, NN_SHAPE(depth, height, width), &resized))
        return call_abandon(c);
    nn_tensor y = to_volume(upcast(x));
    y = from_planes(nn_adaptive_avg_pool2d(as_planes(y), height, width),
                    resized.sizes[VOLUME_BATCH], type_of(y).shape.sizes[VOLUME_DEPTH]);
    y = from_columns(nn_adaptive_avg_pool2d(as_columns(y), depth, height * width), y);
    return call_return(c, from_volume(cast_like(y, x), x));
}

nn_tensor nn_max_unpool3d(nn_tensor x, nn_tensor indices, int64_t depth, int64_t height,
                          int64_t width)
{
    call c = call_begin(x.context, "max_unpool3d");
    nn_shape resized;
    if (!read_resized(c.nn, x, NN_SHAPE(depth, height, width), &resized) ||
        !node_of(c.nn, indices) || !check_optional(c.nn, "the indices", indices, type_of(x).shape))
        return call_abandon(c);
    nn_tensor places = as_columns(to_volume(indices));
    nn_tensor y = nn_max_unpool2d(as_columns(to_volume(x)), places, depth, height * width);
    return call_return(c, from_volume(reshaped(moved_axis(y, 1, IMAGE_CHANNELS), resized), x));
}
