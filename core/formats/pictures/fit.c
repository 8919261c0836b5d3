// Fits a picture to a sample: upright, over its backdrop, grey or RGB, resized and cropped.
#include "formats/pictures/picture.h"

#include <math.h>
#include <stdlib.h>

#ifdef HAVE_STB
#include <stb_image_resize.h>
#endif

// A large picture is turned into floats in bands of about so many.
enum { BAND_VALUES = 1 << 21 };

// One axis of the upright picture. Pixel i of the sample spans `step` of its pixels, from
// `start + i * step` on.
typedef struct axis {
    ptrdiff_t stride; // through the stored levels
    int32_t size;
    double start;
    double extent;
    double step;
    int32_t sample_size;
} axis;

typedef struct fitting {
    const reporter *to;
    const picture *image;
    const picture_form *form;
    ptrdiff_t corner; // the stored level of the top left pixel
    axis down;
    axis across;
    int32_t channels; // of the sample
    bool resized;
} fitting;

// ---- Geometry -----------------------------------------------------------------------------------

static void flip(fitting *fit, axis *along)
{
    fit->corner += along->stride * (along->size - 1);
    along->stride = -along->stride;
    along->start = along->size - along->extent;
}

static void turn_upright(fitting *fit)
{
    static const bool flips_across[] = {0, 0, 1, 1, 0, 0, 1, 1, 0};
    static const bool flips_down[] = {0, 0, 0, 1, 1, 0, 0, 1, 1};
    const picture *image = fit->image;
    axis rows = {(ptrdiff_t)image->channels * image->width, image->height,
                 .extent = image->height - image->spare_row};
    axis columns = {image->channels, image->width, .extent = image->width - image->spare_column};
    fit->down = picture_is_turned(image) ? columns : rows;
    fit->across = picture_is_turned(image) ? rows : columns;
    if (flips_across[image->orientation])
        flip(fit, &fit->across);
    if (flips_down[image->orientation])
        flip(fit, &fit->down);
}

// Sizes are rounded as torchvision's Resize and CenterCrop round them.
static void place_sample(fitting *fit, int32_t height, int32_t width)
{
    static const double SLACK = 1e-9;
    axis *axes[] = {&fit->down, &fit->across};
    fit->down.sample_size = height;
    fit->across.sample_size = width;
    double crop = fit->form->crop;
    double zoom = 0;
    for (int i = 0; crop && i < 2; i++)
        zoom = fmax(zoom, floor(axes[i]->sample_size / crop + SLACK) / axes[i]->extent);
    for (int i = 0; i < 2; i++) {
        axis *along = axes[i];
        double whole = crop ? floor(along->extent * zoom + SLACK) : along->sample_size;
        along->step = along->extent / whole;
        along->start += nearbyint((whole - along->sample_size) / 2) * along->step;
        fit->resized |= along->step != 1 || along->start != floor(along->start);
    }
}

// A run of the sample's pixels along an axis, and the picture's pixels that they depend on.
typedef struct stretch {
    int32_t count;
    int32_t source_first;
    int32_t source_count;
    float scale;
    float shift;
} stretch;

static bool is_bicubic(const picture_form *form)
{
    return (form->crop != 0) != form->other_filter;
}

static stretch stretch_of(const fitting *fit, const axis *along, int32_t first, int32_t count)
{
    double reach = fit->resized * (is_bicubic(fit->form) ? 2 : 1) * fmax(along->step, 1);
    double begin = along->start + first * along->step;
    double low = fmax(floor(begin - reach), 0);
    double high = fmin(ceil(begin + count * along->step + reach), along->size);
    return (stretch){count, (int32_t)low, (int32_t)(high - low), (float)(1 / along->step),
                     (float)((begin - low) / along->step)};
}

// ---- Levels -------------------------------------------------------------------------------------

// Gives the sample's channels, then a 1. The library takes all beyond the picture for zeros, and
// what becomes of that 1 tells how much of a filter lay inside.
static void load_pixel(const fitting *fit, ptrdiff_t at, float *pixel)
{
    const picture *image = fit->image;
    ptrdiff_t next = image->channels >= 3;
    float rgb[] = {picture_level(image, at), picture_level(image, at + next),
                   picture_level(image, at + 2 * next)};
    float opacity = image->channels % 2 ? UINT8_MAX : picture_level(image, at + 2 * next + 1);
    for (int i = 0; (opacity < UINT8_MAX || image->deep) && i < 3; i++) {
        rgb[i] += (UINT8_MAX - (float)fit->form->shade - rgb[i]) * (1 - opacity / UINT8_MAX);
        if (!picture_form_is_deep(fit->form))
            rgb[i] = rintf(rgb[i]);
    }
    if (fit->channels < 3)
        *pixel++ = picture_luma(rgb);
    for (int i = 0; fit->channels >= 3 && i < 3; i++)
        *pixel++ = rgb[i];
    if (fit->channels % 2 == 0)
        *pixel++ = opacity;
    *pixel = 1;
}

static void load_band(const fitting *fit, stretch rows, stretch columns, float *band)
{
    for (int32_t y = 0; y < rows.source_count; y++) {
        ptrdiff_t at = fit->corner + (rows.source_first + y) * fit->down.stride +
                       columns.source_first * fit->across.stride;
        for (int32_t x = 0; x < columns.source_count; x++, band += fit->channels + 1)
            load_pixel(fit, at + x * fit->across.stride, band);
    }
}

static void store_band(const fitting *fit, const float *band, size_t first, size_t count,
                       void *planes)
{
    static const float HALF = 0.5001F; // an exact half goes up, however the filter rounded
    const picture_form *form = fit->form;
    size_t plane = (size_t)fit->down.sample_size * (size_t)fit->across.sample_size;
    size_t channels = (size_t)fit->channels;
    for (size_t i = 0; i < count; i++, band += channels + 1) {
        for (size_t channel = 0; channel < channels; channel++) {
            float level = band[channel] / band[channels];
            bool is_opacity = channels % 2 == 0 && channel == channels - 1;
            size_t at = channel * plane + first + i;
            if (picture_form_is_deep(form))
                ((float *)planes)[at] = is_opacity ? level : (float)picture_form_level(form, level);
            else
                ((uint8_t *)planes)[at] = level > UINT8_MAX ? UINT8_MAX
                                          : level > 0       ? (uint8_t)(level + HALF)
                                                            : 0;
        }
    }
}

// ---- Resizing -----------------------------------------------------------------------------------

// The filters widen when the picture shrinks, so that every pixel counts. They are Pillow's.
static bool resize_band(const fitting *fit, stretch rows, stretch columns, const float *band,
                        float *resized)
{
#ifdef HAVE_STB
    stbir_filter filter = is_bicubic(fit->form) ? STBIR_FILTER_CATMULLROM : STBIR_FILTER_TRIANGLE;
    return stbir_resize_subpixel(band, columns.source_count, rows.source_count, 0, resized,
                                 columns.count, rows.count, 0, STBIR_TYPE_FLOAT, fit->channels + 1,
                                 STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_ZERO, STBIR_EDGE_ZERO,
                                 filter, filter, STBIR_COLORSPACE_LINEAR, NULL, columns.scale,
                                 rows.scale, columns.shift, rows.shift) ||
           OUT_OF_MEMORY(fit->to);
#else
    (void)rows, (void)columns, (void)band, (void)resized;
    return FAIL(fit->to, NN_ERROR_UNSUPPORTED,
                "this build cannot resize pictures: build with libstb-dev");
#endif
}

static bool fit_band(const fitting *fit, int32_t first, stretch rows, stretch columns, void *planes)
{
    size_t values = (size_t)fit->channels + 1;
    size_t loaded = (size_t)rows.source_count * (size_t)columns.source_count;
    size_t count = (size_t)rows.count * (size_t)columns.count;
    float *band = allocate(fit->to, loaded + (fit->resized ? count : 0), values * sizeof *band);
    if (!band)
        return false;
    load_band(fit, rows, columns, band);
    float *fitted = fit->resized ? band + loaded * values : band;
    bool good = !fit->resized || resize_band(fit, rows, columns, band, fitted);
    if (good)
        store_band(fit, fitted, (size_t)first * (size_t)columns.count, count, planes);
    free(band);
    return good;
}

bool picture_fit(const reporter *to, const picture *image, const picture_form *form,
                 nn_shape sample, void *planes)
{
    fitting fit = {to, image, form, .channels = (int32_t)sample.sizes[0]};
    int32_t height = (int32_t)sample.sizes[1];
    turn_upright(&fit);
    place_sample(&fit, height, (int32_t)sample.sizes[2]);
    stretch columns = stretch_of(&fit, &fit.across, 0, fit.across.sample_size);
    double row_values = fit.down.step * columns.source_count * (fit.channels + 1);
    int32_t most = (int32_t)fmin(ceil(BAND_VALUES / row_values), height);
    bool good = true;
    for (int32_t first = 0; good && first < height; first += most) {
        int32_t count = height - first < most ? height - first : most;
        good = fit_band(&fit, first, stretch_of(&fit, &fit.down, first, count), columns, planes);
    }
    return good;
}
