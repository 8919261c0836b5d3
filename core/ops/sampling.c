// Reading images and volumes between their pixels.
//
// A point reads a few neighbouring pixels along each axis, its taps. They lie along axes of their
// own, as [N, taps, taps, points] for an image, so that one gather fetches them all and the
// gradient is one scatter.
#include "base/options.h"
#include "ops/windows.h"

void nn_grid_sample_options_init(nn_grid_sample_options *options, size_t size)
{
    sized_write(options, size, &(nn_grid_sample_options){0}, sizeof *options);
}

// Along one axis or several: which pixels are read, and how much each counts.
typedef struct taps {
    nn_tensor pixels; // 0 where `inside` is false
    nn_tensor inside;
    nn_tensor weights;
} taps;

// A place, in pixels, that is moved into the image unless there are zeros outside.
static nn_tensor padded(nn_tensor place, double size, const nn_grid_sample_options *options)
{
    if (options->padding == NN_OUTSIDE_ZEROS)
        return place;
    double margin = options->align_corners ? 0 : 0.5;
    double span = size - 1 + 2 * margin; // between the two mirrors
    if (options->padding == NN_OUTSIDE_REFLECTION && span > 0) {
        place = plus(place, margin);
        nn_tensor periods = nn_round(divided(place, 2 * span));
        place = plus(nn_abs(nn_sub(place, times(periods, 2 * span))), -margin);
    }
    // Unlike nn_clip, this passes no gradient at the border itself.
    place = replaced(place, nn_less_equal(place, literal(place, 0)), 0);
    return replaced(place, nn_less_equal(literal(place, size - 1), place), size - 1);
}

// Keys's kernel, for the taps at -1, 0, 1 and 2 from the pixel before the point.
static nn_tensor cubic_weights(nn_tensor offsets, nn_tensor fraction)
{
    const double a = -0.75;
    const double near[] = {1, 0, -a - 3, a + 2};
    const double far[] = {-4 * a, 8 * a, -5 * a, a};
    nn_tensor distance = negated(nn_sub(fraction, offsets), is_above(offsets, 0));
    nn_tensor is_near = is_within(offsets, 0, 2);
    nn_tensor near_weights = polynomial(distance, near, COUNT_OF(near));
    return nn_where(is_near, near_weights, polynomial(distance, far, COUNT_OF(far)));
}

// For coordinates from -1 to 1 along an axis of this size. The taps run along `tap_axis`.
static taps taps_along(nn_tensor coordinates, int64_t size, int32_t tap_axis, nn_dtype index,
                       const nn_grid_sample_options *options)
{
    static const int64_t counts[] = {
        [NN_SAMPLE_LINEAR] = 2, [NN_SAMPLE_NEAREST] = 1, [NN_SAMPLE_CUBIC] = 4};
    nn_shape along = shape_along(type_of(coordinates).shape.rank, tap_axis, counts[options->mode]);
    nn_tensor offsets = cast_like(positions(coordinates.context, along), coordinates);
    nn_tensor place = times(plus(coordinates, 1), (double)(size - options->align_corners) / 2);
    place = plus(place, options->align_corners ? 0 : -0.5);
    if (options->mode != NN_SAMPLE_CUBIC)
        place = padded(place, (double)size, options);
    nn_tensor before = nn_floor(nn_detach(place));
    nn_tensor fraction = nn_sub(place, before);
    taps self;
    if (options->mode == NN_SAMPLE_NEAREST) {
        self.pixels = nn_round(place);
        self.weights = literal(place, 1);
    } else if (options->mode == NN_SAMPLE_LINEAR) {
        self.pixels = nn_add(before, offsets);
        nn_tensor rest = one_minus(fraction);
        self.weights = nn_where(is_exactly(offsets, 0), rest, fraction);
    } else {
        offsets = plus(offsets, -1);
        self.pixels = padded(nn_add(before, offsets), (double)size, options);
        self.weights = cubic_weights(offsets, fraction);
    }
    self.inside = is_within(self.pixels, 0, size);
    self.pixels = nn_cast(masked(self.pixels, self.inside), index);
    return self;
}

static bool check_sampling(nn_context *nn, const nn_shape *image, const nn_shape *grid,
                           const nn_grid_sample_options *options)
{
    if ((uint32_t)options->mode > NN_SAMPLE_CUBIC)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%d is not a sampling mode", (int)options->mode);
    if ((uint32_t)options->padding > NN_OUTSIDE_REFLECTION)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%d is not a padding mode", (int)options->padding);
    if (image->rank != 4 && image->rank != 5)
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "the input must be [N, C, H, W] or [N, C, D, H, W], but is %s",
                      shape_text(*image).text);
    if (grid->rank != image->rank || grid->sizes[0] != image->sizes[0] ||
        grid->sizes[grid->rank - 1] != image->rank - 2)
        return REFUSE(
            nn, NN_ERROR_SHAPE, "the grid for %s must be %s, but is %s", shape_text(*image).text,
            image->rank == 4 ? "[N, OH, OW, 2]" : "[N, OD, OH, OW, 3]", shape_text(*grid).text);
    return sizes_product(image, 2, image->rank) > 0 ||
           REFUSE(nn, NN_ERROR_SHAPE, "%s has no pixels to sample", shape_text(*image).text);
}

// Of all axes together, for points [N, 1, ..., P, dimensions]. A pixel is a row-major position.
static taps taps_at(nn_tensor points, const nn_shape *image, const nn_grid_sample_options *options)
{
    int32_t dimensions = image->rank - 2;
    nn_dtype index = counting_dtype(sizes_product(image, 2, image->rank));
    taps all;
    for (int32_t i = 0; i < dimensions; i++) {
        int64_t size = image->sizes[2 + i];
        nn_tensor coordinates = sliced(points, dimensions + 2, dimensions - 1 - i, 1);
        taps own = taps_along(coordinates, size, 1 + i, index, options);
        if (i > 0) {
            own.pixels = nn_add(times(all.pixels, (double)size), own.pixels);
            own.inside = nn_and(all.inside, own.inside);
            own.weights = nn_mul(all.weights, own.weights);
        }
        all = own;
    }
    return all;
}

nn_tensor nn_grid_sample(nn_tensor x, nn_tensor grid, const nn_grid_sample_options *options)
{
    call c = call_begin(x.context ? x.context : grid.context, "grid_sample");
    nn_grid_sample_options o = {0};
    sized_read(&o, sizeof o, options);
    tensor_type image;
    tensor_type points;
    if (!read_float_type(c.nn, x, "the input", &image) ||
        !read_float_type(c.nn, grid, "the grid", &points) ||
        !check_sampling(c.nn, &image.shape, &points.shape, &o))
        return call_abandon(c);
    int32_t last = image.shape.rank - 1;
    int64_t batch = image.shape.sizes[0];
    int64_t channels = image.shape.sizes[1];
    nn_shape listed = shape_along(last + 2, 0, batch);
    listed.sizes[last] = sizes_product(&points.shape, 1, last);
    listed.sizes[last + 1] = last - 1;
    nn_tensor wide = upcast(x);
    taps read = taps_at(reshaped(cast_like(grid, wide), listed), &image.shape, &o);

    nn_shape fetched = shape_with_size(type_of(read.pixels).shape, last + 1, channels);
    int64_t count = sizes_product(&fetched, 1, last + 1);
    nn_tensor rows = expanded(reshaped(read.pixels, NN_SHAPE(batch, count, 1)),
                              NN_SHAPE(batch, count, channels));
    nn_tensor values = gathered(moved_axis(nn_flatten(wide, 2, last), 1, 2), 1, rows);
    values = nn_mul(masked(reshaped(values, fetched), read.inside), read.weights);
    nn_tensor y = reduced(values, NN_REDUCE_SUM, (1U << last) - 2);
    y = reshaped(cast_like(y, x), shape_with_size(points.shape, last, channels));
    return call_return(c, moved_axis(y, last, 1));
}
