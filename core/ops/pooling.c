// Maxima and means over windows.
#include "base/options.h"
#include "ops/windows.h"

#include <inttypes.h>

static const nn_pool_options default_options = {
    .padding_end = {-1, -1}, .dilation = {1, 1}, .count_padding = true};

void nn_pool_options_init(nn_pool_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

// A call's arguments, checked.
typedef struct pooling {
    nn_pool_options options;
    image_form form;
    window window;
    nn_shape output; // [N, OH, OW, C]
} pooling;

static bool read_pooling(nn_context *nn, nn_tensor x, int32_t dimensions, const int64_t *size,
                         const nn_pool_options *options, pooling *self)
{
    nn_pool_options *o = &self->options;
    *o = default_options;
    sized_read(o, sizeof *o, options);
    for (int32_t i = 0; i < dimensions; i++)
        o->stride[i] = o->stride[i] ? o->stride[i] : size[i];
    window_options settings = {size, o->stride, o->padding, o->padding_end, o->dilation};
    if (!read_image_form(nn, x, dimensions, &self->form) ||
        !read_window(nn, &settings, dimensions, &self->window))
        return false;
    for (int32_t side = 0; side < 2; side++) {
        int64_t span = window_span(self->window.attribute, side);
        int64_t before = self->window.attribute[NN_WINDOW_PAD_TOP + side].integer;
        if (before >= span || self->window.padding_end[side] >= span)
            return REFUSE(nn, NN_ERROR_ARGUMENT,
                          "padding of %" PRId64 " and %" PRId64 " fills a whole window of %" PRId64,
                          before, self->window.padding_end[side], span);
    }
    return read_window_counts(nn, &self->window, &self->form, o->ceil_mode, &self->output);
}

// [N, OH, OW, C] as one value for each unfolded window.
static nn_tensor per_window(nn_tensor y)
{
    const nn_shape shape = type_of(y).shape;
    return reshaped(y,
                    NN_SHAPE(shape.sizes[0], shape.sizes[1], shape.sizes[2], 1, 1, shape.sizes[3]));
}

// [N, H * W, C]
static nn_tensor with_flat_planes(nn_tensor image)
{
    return nn_flatten(image, IMAGE_HEIGHT, IMAGE_WIDTH);
}

// ---- Maxima -------------------------------------------------------------------------------------

// The index in its plane of each element of unfolded windows; for padding, INT32_MAX.
static nn_tensor plane_indices(const op_args *a, const nn_shape *image, const nn_shape *counts)
{
    nn_tensor row = window_places(a->nn, a->attribute, counts, 0);
    nn_tensor column = window_places(a->nn, a->attribute, counts, 1);
    int64_t width = image->sizes[IMAGE_WIDTH];
    nn_tensor in_rows = is_within(row, 0, image->sizes[IMAGE_HEIGHT]);
    nn_tensor outside = nn_not(nn_and(in_rows, is_within(column, 0, width)));
    return replaced(nn_cast(nn_add(times(row, (double)width), column), NN_I32), outside, INT32_MAX);
}

static void max_pool_decompose(const op_args *a, nn_tensor *outputs)
{
    const nn_shape *counts = &a->result->shape;
    nn_shape image = type_of(a->input[0]).shape;
    nn_tensor windows = unfolded(a->input[0], a->attribute, counts, -INFINITY);
    nn_tensor largest = reduced(windows, NN_REDUCE_MAX, WITHIN_WINDOW);
    nn_tensor loses = nn_less(windows, largest);
    loses = nn_or(loses, nn_xor(nn_isnan(largest), nn_isnan(windows)));
    nn_tensor first = reduced(replaced(plane_indices(a, &image, counts), loses, INT32_MAX),
                              NN_REDUCE_MIN, WITHIN_WINDOW);
    outputs[0] = reshaped(largest, *counts);
    outputs[1] = reshaped(replaced(first, is_exactly(first, INT32_MAX), -1), *counts);
}

static void max_pool_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_shape counts = type_of(a->input[0]).shape;
    nn_tensor indices = plane_indices(a, &a->result->shape, &counts);
    nn_tensor wins = nn_equal(indices, per_window(a->input[1]));
    outputs[0] = folded(masked(per_window(a->input[0]), wins), a->attribute, a->result->shape);
}

static void max_pool_grad_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor indices = with_flat_planes(g->input[1]);
    nn_tensor picked = gathered(with_flat_planes(g->upstream[0]), 1, nn_relu(indices));
    gradients[0] = reshaped(replaced(picked, is_below(indices, 0), 0), type_of(g->input[0]).shape);
}

const op_def op_max_pool_grad = {KERNEL_OP("max_pool_grad", "d"), .has_epilogue = true,
                                 .decompose = max_pool_grad_decompose,
                                 .gradient = max_pool_grad_gradient};

static void max_pool_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor inputs[] = {g->upstream[0], g->output[1]};
    gradients[0] = add_node(g->nn, &op_max_pool_grad, type_of(g->input[0]), inputs, 2, g->attribute,
                            WINDOW_ATTRIBUTES);
}

const op_def op_max_pool = {KERNEL_OP("max_pool", "d"), .decompose = max_pool_decompose,
                            .gradient = max_pool_gradient};

static nn_tensor build_max_pool(const char *name, nn_tensor x, int32_t dimensions,
                                const int64_t *size, const nn_pool_options *options,
                                bool wants_indices)
{
    call c = call_begin(x.context, name);
    pooling self;
    if (!read_pooling(c.nn, x, dimensions, size, options, &self))
        return call_abandon(c);
    int64_t plane = sizes_product(&self.form.shape, IMAGE_HEIGHT, IMAGE_CHANNELS);
    if (plane > INT32_MAX)
        return call_fail(c, NN_ERROR_UNSUPPORTED,
                         "a plane has %" PRId64 " elements: the most is %d", plane, INT32_MAX);
    nn_tensor image = to_image(x, &self.form);
    tensor_type results[] = {{type_of(x).dtype, self.output}, {NN_I32, self.output}};
    nn_tensor outputs[2];
    add_node_with_results(c.nn, &op_max_pool, results, 2, &image, 1, self.window.attribute,
                          WINDOW_ATTRIBUTES, outputs);
    return call_return(
        c, from_image(wants_indices ? nn_cast(outputs[1], index_dtype(c.nn)) : outputs[0],
                      &self.form));
}

nn_tensor nn_max_pool1d(nn_tensor x, int64_t length, const nn_pool_options *options)
{
    return build_max_pool("max_pool1d", x, 1, &length, options, false);
}

nn_tensor nn_max_pool2d(nn_tensor x, int64_t height, int64_t width, const nn_pool_options *options)
{
    return build_max_pool("max_pool2d", x, 2, (int64_t[]){height, width}, options, false);
}

nn_tensor nn_max_pool1d_indices(nn_tensor x, int64_t length, const nn_pool_options *options)
{
    return build_max_pool("max_pool1d_indices", x, 1, &length, options, true);
}

nn_tensor nn_max_pool2d_indices(nn_tensor x, int64_t height, int64_t width,
                                const nn_pool_options *options)
{
    return build_max_pool("max_pool2d_indices", x, 2, (int64_t[]){height, width}, options, true);
}

// The image's shape with planes of another size.
static bool read_resized(nn_context *nn, const image_form *form, int64_t height, int64_t width,
                         nn_shape *shape)
{
    if (height < 1 || width < 1)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "the output's size must be positive, but is %" PRId64,
                      height < 1 ? height : width);
    *shape =
        NN_SHAPE(form->shape.sizes[IMAGE_BATCH], height, width, form->shape.sizes[IMAGE_CHANNELS]);
    return check_new_type(nn, &(tensor_type){NN_F32, *shape});
}

static nn_tensor build_unpool(const char *name, nn_tensor x, nn_tensor indices, int32_t dimensions,
                              int64_t height, int64_t width)
{
    call c = call_begin(x.context, name);
    image_form form;
    nn_shape shape;
    if (!read_image_form(c.nn, x, dimensions, &form) ||
        !read_resized(c.nn, &form, height, width, &shape))
        return call_abandon(c);
    indices = as_indices(c.nn, indices, "the indices");
    tensor_type type = type_of(x);
    if (!check_optional(c.nn, "the indices", indices, type.shape))
        return call_abandon(c);
    nn_tensor zeros = with_flat_planes(constant_full(c.nn, (tensor_type){type.dtype, shape}, 0));
    indices = with_flat_planes(to_image(indices, &form));
    nn_tensor planes = scattered(zeros, 1, indices, with_flat_planes(to_image(x, &form)), false);
    return call_return(c, from_image(reshaped(planes, shape), &form));
}

nn_tensor nn_max_unpool1d(nn_tensor x, nn_tensor indices, int64_t length)
{
    return build_unpool("max_unpool1d", x, indices, 1, 1, length);
}

nn_tensor nn_max_unpool2d(nn_tensor x, nn_tensor indices, int64_t height, int64_t width)
{
    return build_unpool("max_unpool2d", x, indices, 2, height, width);
}

// ---- Means --------------------------------------------------------------------------------------

// The means of windows that lie edge to edge and cover the image: one reduction of a view.
static nn_tensor tile_means(nn_tensor image, const nn_shape *output)
{
    const nn_shape shape = type_of(image).shape;
    int64_t height = output->sizes[IMAGE_HEIGHT];
    int64_t width = output->sizes[IMAGE_WIDTH];
    nn_shape tiles = NN_SHAPE(shape.sizes[IMAGE_BATCH], height, shape.sizes[IMAGE_HEIGHT] / height,
                              width, shape.sizes[IMAGE_WIDTH] / width, shape.sizes[IMAGE_CHANNELS]);
    return reshaped(averaged(upcast(reshaped(image, tiles)), 1U << 2 | 1U << 4), *output);
}

static bool has_tiles(const pooling *self)
{
    const nn_number *attribute = self->window.attribute;
    bool tiles = true;
    for (int32_t side = 0; side < 2; side++) {
        int64_t size = attribute[NN_WINDOW_SIZE_H + side].integer;
        tiles = tiles && attribute[NN_WINDOW_STRIDE_H + side].integer == size &&
                window_span(attribute, side) == size &&
                attribute[NN_WINDOW_PAD_TOP + side].integer == 0 &&
                self->output.sizes[IMAGE_HEIGHT + side] * size ==
                    self->form.shape.sizes[IMAGE_HEIGHT + side];
    }
    return tiles;
}

// How many of each window's rows, or columns, count in its divisor.
static nn_tensor counted_places(nn_context *nn, const pooling *self, int32_t side, nn_dtype dtype)
{
    int64_t low = 0;
    int64_t end = self->form.shape.sizes[IMAGE_HEIGHT + side];
    if (self->options.count_padding) {
        low -= self->window.attribute[NN_WINDOW_PAD_TOP + side].integer;
        end += self->window.padding_end[side];
    }
    nn_tensor counts =
        is_within(window_places(nn, self->window.attribute, &self->output, side), low, end);
    return reduced(nn_cast(counts, dtype), NN_REDUCE_SUM, WITHIN_WINDOW);
}

static nn_tensor window_means(nn_tensor image, const pooling *self)
{
    nn_tensor windows = upcast(unfolded(image, self->window.attribute, &self->output, 0));
    nn_dtype dtype = type_of(windows).dtype;
    nn_tensor rows = counted_places(image.context, self, 0, dtype);
    nn_tensor counts = nn_mul(rows, counted_places(image.context, self, 1, dtype));
    return reshaped(nn_div(reduced(windows, NN_REDUCE_SUM, WITHIN_WINDOW), counts), self->output);
}

static nn_tensor build_average_pool(const char *name, nn_tensor x, int32_t dimensions,
                                    const int64_t *size, const nn_pool_options *options)
{
    call c = call_begin(x.context, name);
    pooling self;
    if (!read_pooling(c.nn, x, dimensions, size, options, &self))
        return call_abandon(c);
    nn_tensor image = to_image(x, &self.form);
    nn_tensor means =
        has_tiles(&self) ? tile_means(image, &self.output) : window_means(image, &self);
    return call_return(c, from_image(cast_like(means, x), &self.form));
}

nn_tensor nn_avg_pool1d(nn_tensor x, int64_t length, const nn_pool_options *options)
{
    return build_average_pool("avg_pool1d", x, 1, &length, options);
}

nn_tensor nn_avg_pool2d(nn_tensor x, int64_t height, int64_t width, const nn_pool_options *options)
{
    return build_average_pool("avg_pool2d", x, 2, (int64_t[]){height, width}, options);
}

// Along one axis. Window i runs from floor(i * size / count) to ceil((i + 1) * size / count).
static nn_tensor adaptive_means(nn_tensor image, int32_t axis, int64_t count)
{
    nn_context *nn = image.context;
    nn_shape shape = type_of(image).shape;
    int64_t size = shape.sizes[axis];
    if (size % count == 0) {
        shape.sizes[axis] = count;
        return tile_means(image, &shape);
    }
    nn_dtype dtype = size < INT32_MAX / 2 / count ? NN_I32 : NN_I64;
    nn_tensor scaled = times(nn_cast(positions(nn, NN_SHAPE(count, 1)), dtype), (double)size);
    nn_tensor divisor = integer_literal(scaled, count);
    nn_tensor start = nn_trunc_div(scaled, divisor);
    nn_tensor end = nn_trunc_div(plus(scaled, (double)(size + count - 1)), divisor);
    nn_tensor places = nn_add(start, positions(nn, NN_SHAPE(size / count + 2)));
    nn_tensor inside = nn_less(places, end);
    nn_tensor windows = nn_take(moved_axis(image, axis, 3), 3, masked(places, inside));
    nn_tensor sums = reduced(masked(upcast(windows), inside), NN_REDUCE_SUM, 1U << 4);
    return moved_axis(nn_squeeze(nn_div(sums, nn_sub(end, start)), NN_AXES(4)), 3, axis);
}

static nn_tensor build_adaptive_pool(const char *name, nn_tensor x, int32_t dimensions,
                                     int64_t height, int64_t width)
{
    call c = call_begin(x.context, name);
    image_form form;
    nn_shape shape;
    if (!read_image_form(c.nn, x, dimensions, &form) ||
        !read_resized(c.nn, &form, height, width, &shape))
        return call_abandon(c);
    nn_tensor image = to_image(x, &form);
    if (form.shape.sizes[IMAGE_HEIGHT] % height == 0 && form.shape.sizes[IMAGE_WIDTH] % width == 0)
        image = tile_means(image, &shape);
    else
        image = adaptive_means(adaptive_means(image, IMAGE_HEIGHT, height), IMAGE_WIDTH, width);
    return call_return(c, from_image(cast_like(image, x), &form));
}

nn_tensor nn_adaptive_avg_pool1d(nn_tensor x, int64_t length)
{
    return build_adaptive_pool("adaptive_avg_pool1d", x, 1, 1, length);
}

nn_tensor nn_adaptive_avg_pool2d(nn_tensor x, int64_t height, int64_t width)
{
    return build_adaptive_pool("adaptive_avg_pool2d", x, 2, height, width);
}
