// Pictures: decoding PNG and JPEG, turning them upright, and resizing them.
#ifndef IO_ARRAYS_PICTURE_H
#define IO_ARRAYS_PICTURE_H

#include "support/input.h"

// 16,384 squared: past any camera, and 768 MB as RGB.
enum { PICTURE_MAX_PIXELS = 1 << 28 };

typedef struct picture {
    uint8_t *pixels;  // interleaved channels, as stored; the caller frees them
    int32_t channels; // 1 or 3
    int32_t height;   // as shown
    int32_t width;
    int32_t orientation; // of the stored pixels, as EXIF numbers them; 0 or 1 is upright
} picture;

bool picture_recognize(const spool *file);

// A JPEG is decoded at a smaller scale if both sides then keep `enough` pixels; 0 asks for all.
// A failure leaves nothing to free.
bool picture_decode(const reporter *to, input file, int32_t enough, picture *image);

// Fills [channels, height, width] with the upright picture, stretched to fit, and grey or RGB.
void picture_resize(const picture *image, int32_t channels, int32_t height, int32_t width,
                    uint8_t *planes);

// For the decoders: checks the size against the limit and against what the file can hold.
bool picture_check_size(const reporter *to, uint64_t width, uint64_t height, uint64_t file_holds);
bool decode_png(const reporter *to, input file, picture *image);
bool decode_jpeg(const reporter *to, input file, int32_t enough, picture *image);

#endif
