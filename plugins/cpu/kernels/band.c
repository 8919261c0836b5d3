// Cutting images into bands, and staging them.
#include "band.h"

#include <string.h>

bool tap_offset(const sweep *sweep, int64_t residue, int64_t tap, int64_t *offset)
{
    int64_t pixel = pixel_of(&sweep->window, 0, tap);
    *offset = (sweep->backward ? (residue - pixel) / sweep->period : pixel) - sweep->low;
    return (residue - pixel) % sweep->period == 0;
}

static sweep sweep_of(const window_axis *window, bool backward)
{
    sweep result = {.window = *window,
                    .backward = backward,
                    .sources = backward ? window->windows : window->pixels,
                    .targets = backward ? window->pixels : window->windows,
                    .period = backward ? window->stride : 1,
                    .advance = backward ? 1 : window->stride};
    result.steps = divide_up(result.targets, result.period);
    int64_t low = INT64_MAX;
    int64_t high = INT64_MIN;
    for (int64_t tap = 0; tap < window->taps; tap++) {
        int64_t residue =
            (pixel_of(window, 0, tap) % result.period + result.period) % result.period;
        int64_t offset;
        tap_offset(&result, residue, tap, &offset);
        low = min(low, offset);
        high = max(high, offset);
    }
    result.low = low;
    result.reach = high - low + 1;
    return result;
}

banding banding_of(const geometry *shape, const nn_view *source, bool backward)
{
    return (banding){.down = sweep_of(&shape->axes[0], backward),
                     .across = sweep_of(&shape->axes[1], backward),
                     .all_images = shape->images,
                     .all_channels = source->sizes[3],
                     .dtype = source->dtype};
}

void choose_bands(banding *bands, int64_t pixels, int64_t channels)
{
    const sweep *down = &bands->down;
    const sweep *across = &bands->across;
    int64_t steps = max(pixels / across->steps, 1);
    bands->steps = even_block(down->steps, steps, 1);
    bands->images = even_block(bands->all_images, steps / down->steps, 1);
    bands->per_image = divide_up(down->steps, bands->steps);
    bands->count = divide_up(bands->all_images, bands->images) * bands->per_image;
    bands->height = (bands->steps - 1) * down->advance + down->reach;
    bands->width = (across->steps - 1) * across->advance + across->reach;
    int64_t bytes = dtype_bytes(bands->staged_type);
    bool conflicts = !is_narrow(bands->staged_type) && channels * bytes % (4 * CACHE_LINE) == 0;
    bands->pixel_stride = conflicts ? padded_stride(channels, bytes) : channels;
}

int64_t staged_bytes(const banding *bands)
{
    return bands->images * bands->height * bands->width * bands->pixel_stride *
           dtype_bytes(bands->staged_type);
}

band band_of(const banding *bands, int64_t number)
{
    span steps =
        block_of(bands->down.steps, take_coordinate(&number, bands->per_image), bands->steps);
    return (band){block_of(bands->all_images, number, bands->images), steps};
}

span pixels_of_band(const banding *bands, band band)
{
    const sweep *down = &bands->down;
    int64_t top = band.steps.first * down->period;
    int64_t height = min(band.steps.count * down->period, down->targets - top);
    int64_t width = bands->across.targets;
    return (span){(band.images.first * down->targets + top) * width,
                  band.images.count * height * width};
}

lookahead area_of_band(const banding *bands, const char *source, int64_t number, span channels)
{
    if (number >= bands->count)
        return (lookahead){0};
    const sweep *down = &bands->down;
    band band = band_of(bands, number);
    int64_t top = band.steps.first * down->advance + down->low;
    int64_t end = top + (band.steps.count - 1) * down->advance + down->reach;
    top = band.images.first * down->sources + clamp(top, 0, down->sources);
    end =
        (band.images.first + band.images.count - 1) * down->sources + clamp(end, 0, down->sources);
    int64_t bytes = dtype_bytes(bands->dtype);
    int64_t width = bands->across.sources;
    matrix pixels = {(char *)source, bands->all_channels, 1};
    return area_of_block(corner(pixels, top * width, channels.first, bytes), (end - top) * width,
                         channels.count, bytes);
}

void stage_band(const banding *bands, const nn_queue *queue, char *staged, const char *source,
                band band, span channels)
{
    const sweep *down = &bands->down;
    const sweep *across = &bands->across;
    int64_t pixel_bytes = bands->pixel_stride * dtype_bytes(bands->staged_type);
    span columns = steps_inside(across->low, 1, bands->width, (span){0, across->sources});
    int64_t height = (band.steps.count - 1) * down->advance + down->reach;
    for (int64_t image = 0; image < band.images.count; image++) {
        for (int64_t i = 0; i < height; i++) {
            char *row = staged + (image * bands->height + i) * bands->width * pixel_bytes;
            int64_t h = band.steps.first * down->advance + down->low + i;
            span inside = h >= 0 && h < down->sources ? columns : (span){0, 0};
            int64_t end = inside.first + inside.count;
            memset(row, 0, (size_t)(inside.first * pixel_bytes));
            memset(row + end * pixel_bytes, 0, (size_t)((bands->width - end) * pixel_bytes));
            if (inside.count == 0)
                continue;
            int64_t pixel = ((band.images.first + image) * down->sources + h) * across->sources +
                            across->low + inside.first;
            matrix pixels = {(char *)source, bands->all_channels, 1};
            matrix to = {row + inside.first * pixel_bytes, bands->pixel_stride, 1};
            matrix from = corner(pixels, pixel, channels.first, dtype_bytes(bands->dtype));
            if (bands->staged_type == bands->dtype)
                copy_block(queue, dtype_bytes(bands->dtype), to, from, inside.count,
                           channels.count);
            else
                load_block(queue, bands->dtype, to, from, inside.count, channels.count);
        }
    }
}
