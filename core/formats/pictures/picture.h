// Pictures: decoding them, and fitting them to the shape of a sample.
#ifndef FORMATS_PICTURES_PICTURE_H
#define FORMATS_PICTURES_PICTURE_H

#include "formats/pictures/form.h"
#include "formats/support/spool.h"

// 16,384 squared: past any camera, and 768 MB as RGB.
enum { PICTURE_MAX_PIXELS = 1 << 28 };

// A picture as its file stores it. Its levels run from 0 to 255, and a deep one's have fractions.
typedef struct picture {
    void *pixels;     // interleaved bytes, or floats if it is deep; the caller frees them
    bool deep;        // it has more than 8 bits
    int32_t channels; // grey or RGB, then the opacity if the count is even; not premultiplied
    int32_t height;
    int32_t width;
    int32_t orientation; // as EXIF numbers them; 0 or 1 is upright
    // The share of the last row and column that lies outside a picture decoded at a smaller scale.
    double spare_row;
    double spare_column;
} picture;

static inline float picture_level(const picture *image, ptrdiff_t index)
{
    return image->deep ? ((const float *)image->pixels)[index]
                       : (float)((const uint8_t *)image->pixels)[index];
}

static inline float picture_luma(const float rgb[3]) // of ITU-R 601
{
    return rgb[1] + 0.299F * (rgb[0] - rgb[1]) + 0.114F * (rgb[2] - rgb[1]);
}

// Whether its rows are shown as columns.
static inline bool picture_is_turned(const picture *image)
{
    return image->orientation >= 5;
}

bool picture_recognize(const spool *file);
bool picture_has_suffix(const char *path);

// Fails, naming the package, if the file is a picture whose library this build lacks.
bool picture_check_build(const reporter *to, spool file);

// A JPEG is decoded at a smaller scale if both sides then keep `enough` pixels; 0 asks for all.
// A failure leaves nothing to free.
bool picture_decode(const reporter *to, spool file, const picture_form *form, int32_t enough,
                    picture *image);

// Fills a sample, [1 to 4 channels, height, width], with the upright picture: as floats if the form
// is deep, and else as bytes.
bool picture_fit(const reporter *to, const picture *image, const picture_form *form,
                 nn_shape sample, void *planes);

static inline size_t picture_level_bytes(const picture_form *form)
{
    return picture_form_is_deep(form) ? sizeof(float) : 1;
}

#endif
