// The decoder of each format of pictures, and what they share.
#ifndef FORMATS_PICTURES_DECODERS_H
#define FORMATS_PICTURES_DECODERS_H

#include "formats/pictures/picture.h"

typedef struct picture_file {
    const reporter *to;
    spool bytes;
    const picture_form *form;
    int32_t enough;
} picture_file;

// Each is there only if its library is. After a failure the caller frees the pixels.
bool decode_png(const picture_file *file, picture *image);
bool decode_jpeg(const picture_file *file, picture *image);
bool decode_webp(const picture_file *file, picture *image);
bool decode_tiff(const picture_file *file, picture *image);
bool decode_bmp_or_gif(const picture_file *file, picture *image);

// Checks a size against the limit, and against the number of pixels that the file can hold.
bool picture_check_size(const reporter *to, uint64_t width, uint64_t height, uint64_t file_holds);

// Zeroed pixels for a picture whose channels and depth are set.
bool picture_allocate(const reporter *to, picture *image, uint32_t width, uint32_t height);

int32_t exif_orientation(const uint8_t *exif, size_t bytes); // 0 if it tells none

#endif
