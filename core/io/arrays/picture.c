// Pictures: the choice of a decoder, turning them upright, and resizing them.
#include "arrays/picture.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FIRST_TRANSPOSED = 5 };

static bool is_png(const input *file)
{
    return INPUT_STARTS_WITH(file, "\x89PNG\r\n\x1a\n");
}

bool picture_recognize(const spool *file)
{
    return SPOOL_STARTS_WITH(file, "\x89PNG\r\n\x1a\n") || SPOOL_STARTS_WITH(file, "\xFF\xD8\xFF");
}

bool picture_check_size(const reporter *to, uint64_t width, uint64_t height, uint64_t file_holds)
{
    if (width * height > file_holds)
        return BAD_FILE(to, "is cut short: it cannot hold %" PRIu64 " x %" PRIu64 " pixels", width,
                        height);
    if (width * height > PICTURE_MAX_PIXELS)
        return FAIL(to, NN_ERROR_UNSUPPORTED,
                    "has %" PRIu64 " x %" PRIu64 " pixels; the limit is %d", width, height,
                    PICTURE_MAX_PIXELS);
    return true;
}

bool picture_decode(const reporter *to, input file, int32_t enough, picture *image)
{
    *image = (picture){0};
    spool bytes = spool_borrow(file.data, file.bytes);
    if (!picture_recognize(&bytes))
        return BAD_FILE(to, "%s", file.bytes ? "is neither PNG nor JPEG" : "the file is empty");
    if (!(is_png(&file) ? decode_png(to, file, image) : decode_jpeg(to, file, enough, image))) {
        free(image->pixels);
        return false;
    }
    if (image->orientation >= FIRST_TRANSPOSED) {
        int32_t stored_height = image->height;
        image->height = image->width;
        image->width = stored_height;
    }
    return true;
}

// The upright picture as steps through the stored pixels.
typedef struct view {
    const uint8_t *corner;
    ptrdiff_t down;
    ptrdiff_t across;
} view;

static view upright_view(const picture *image)
{
    static const bool flips_across[] = {0, 0, 1, 1, 0, 0, 1, 1, 0};
    static const bool flips_down[] = {0, 0, 0, 1, 1, 0, 0, 1, 1};
    ptrdiff_t pixel = image->channels;
    view seen = {image->pixels, pixel * image->width, pixel};
    if (image->orientation >= FIRST_TRANSPOSED)
        seen = (view){image->pixels, pixel, pixel * image->height};
    if (flips_across[image->orientation]) {
        seen.corner += seen.across * (image->width - 1);
        seen.across = -seen.across;
    }
    if (flips_down[image->orientation]) {
        seen.corner += seen.down * (image->height - 1);
        seen.down = -seen.down;
    }
    return seen;
}

// The source pixels under a triangle around one target pixel. The triangle widens when the
// picture shrinks, so that every source pixel counts.
typedef struct window {
    int32_t first;
    int32_t end;
    double center;
    double slope;
} window;

static window window_at(int32_t position, int32_t source_size, int32_t target_size)
{
    double scale = (double)source_size / target_size;
    double reach = scale > 1 ? scale : 1;
    double center = (position + 0.5) * scale;
    int32_t first = (int32_t)(center - reach + 0.5);
    int32_t end = (int32_t)(center + reach + 0.5);
    return (window){first > 0 ? first : 0, end < source_size ? end : source_size, center - 0.5,
                    1 / reach};
}

static double window_weight(const window *range, int32_t position)
{
    return 1 - __builtin_fabs(position - range->center) * range->slope;
}

static void blend(const view *seen, int32_t channels, window rows, window columns, double rgb[3])
{
    ptrdiff_t next = channels == 3;
    double sums[3] = {0};
    double total = 0;
    for (int32_t y = rows.first; y < rows.end; y++) {
        double row_weight = window_weight(&rows, y);
        for (int32_t x = columns.first; x < columns.end; x++) {
            const uint8_t *pixel = seen->corner + y * seen->down + x * seen->across;
            double weight = row_weight * window_weight(&columns, x);
            total += weight;
            for (int channel = 0; channel < 3; channel++)
                sums[channel] += weight * pixel[channel * next];
        }
    }
    for (int channel = 0; channel < 3; channel++)
        rgb[channel] = sums[channel] / total;
}

void picture_resize(const picture *image, int32_t channels, int32_t height, int32_t width,
                    uint8_t *planes)
{
    view seen = upright_view(image);
    ptrdiff_t plane = (ptrdiff_t)height * width;
    for (int32_t y = 0; y < height; y++) {
        window rows = window_at(y, image->height, height);
        for (int32_t x = 0; x < width; x++, planes++) {
            double rgb[3];
            blend(&seen, image->channels, rows, window_at(x, image->width, width), rgb);
            if (channels == 1) // the luma of ITU-R 601
                rgb[0] = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
            for (int channel = 0; channel < (channels == 1 ? 1 : 3); channel++)
                planes[channel * plane] = (uint8_t)(rgb[channel] + 0.5);
        }
    }
}
