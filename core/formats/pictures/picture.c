// The formats of pictures, and the choice of a decoder.
#include "formats/pictures/decoders.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#ifndef HAVE_PNG
#define decode_png NULL
#endif
#ifndef HAVE_JPEG
#define decode_jpeg NULL
#endif
#ifndef HAVE_WEBP
#define decode_webp NULL
#endif
#ifndef HAVE_TIFF
#define decode_tiff NULL
#endif
#ifndef HAVE_STB
#define decode_bmp_or_gif NULL
#endif

typedef struct picture_format {
    const char *name;
    const char *magic; // '?' is any byte
    size_t magic_bytes;
    bool (*decode)(const picture_file *file, picture *image);
    const char *package;
} picture_format;

#define MAGIC(literal) literal, sizeof(literal) - 1

static const picture_format formats[] = {
    {"PNG", MAGIC("\x89PNG\r\n\x1a\n"), decode_png, "libpng-dev"},
    {"JPEG", MAGIC("\xFF\xD8\xFF"), decode_jpeg, "libjpeg-dev"},
    {"WebP", MAGIC("RIFF????WEBP"), decode_webp, "libwebp-dev"},
    {"TIFF", MAGIC("II*\0"), decode_tiff, "libtiff-dev"},
    {"TIFF", MAGIC("MM\0*"), decode_tiff, "libtiff-dev"},
    {"TIFF", MAGIC("II+\0"), decode_tiff, "libtiff-dev"},
    {"TIFF", MAGIC("MM\0+"), decode_tiff, "libtiff-dev"},
    {"BMP", MAGIC("BM?????????????\0\0\0"), decode_bmp_or_gif, "libstb-dev"},
    {"GIF", MAGIC("GIF87a"), decode_bmp_or_gif, "libstb-dev"},
    {"GIF", MAGIC("GIF89a"), decode_bmp_or_gif, "libstb-dev"},
};

static const picture_format *format_of(const spool *file)
{
    char head[18];
    size_t present = file->bytes < sizeof head ? file->bytes : sizeof head;
    if (!read_head(file, head, present))
        return NULL;
    // A safetensors file starts with a length, which may look like any mark.
    if (present > 8 && memcmp(head + 4, "\0\0\0\0{", 5) == 0)
        return NULL;
    for (const picture_format *format = formats; format < formats + COUNT_OF(formats); format++) {
        bool matches = format->magic_bytes <= present;
        for (size_t i = 0; matches && i < format->magic_bytes; i++)
            matches = format->magic[i] == '?' || format->magic[i] == head[i];
        if (matches)
            return format;
    }
    return NULL;
}

bool picture_recognize(const spool *file)
{
    return format_of(file) != NULL;
}

bool picture_has_suffix(const char *path)
{
    static const char *const suffixes[] = {".png", ".jpg",  ".jpeg", ".jpe", ".jfif", ".webp",
                                           ".tif", ".tiff", ".bmp",  ".dib", ".gif"};
    const char *dot = strrchr(path, '.');
    return dot && span_is_among(span_of(dot), suffixes, COUNT_OF(suffixes));
}

bool picture_check_build(const reporter *to, spool file)
{
    const picture_format *format = format_of(&file);
    return !format || format->decode ||
           FAIL(to, NN_ERROR_UNSUPPORTED, "this build reads no %s: build with %s", format->name,
                format->package);
}

bool picture_decode(const reporter *to, spool file, const picture_form *form, int32_t enough,
                    picture *image)
{
    *image = (picture){0};
    const picture_format *format = format_of(&file);
    if (!format)
        return BAD_FILE(to, "%s",
                        file.bytes ? "is not a PNG, JPEG, WebP, TIFF, BMP or GIF picture"
                                   : "the file is empty");
    if (picture_check_build(to, file) &&
        format->decode(&(picture_file){to, file, form, enough}, image))
        return true;
    free(image->pixels);
    image->pixels = NULL;
    return false;
}

// ---- For the decoders ---------------------------------------------------------------------------

bool picture_check_size(const reporter *to, uint64_t width, uint64_t height, uint64_t file_holds)
{
    if (!width || !height)
        return BAD_FILE(to, "has no pixels");
    if (width * height > file_holds)
        return BAD_FILE(to, "is cut short: it cannot hold %" PRIu64 " x %" PRIu64 " pixels", width,
                        height);
    if (width * height > PICTURE_MAX_PIXELS)
        return FAIL(to, NN_ERROR_UNSUPPORTED,
                    "has %" PRIu64 " x %" PRIu64 " pixels; the limit is %d", width, height,
                    PICTURE_MAX_PIXELS);
    return true;
}

bool picture_allocate(const reporter *to, picture *image, uint32_t width, uint32_t height)
{
    image->width = (int32_t)width;
    image->height = (int32_t)height;
    image->pixels = allocate(to, (size_t)width * height,
                             (size_t)image->channels * (image->deep ? sizeof(float) : 1));
    return image->pixels != NULL;
}

// EXIF is a TIFF structure, and the orientation is in its first directory.
int32_t exif_orientation(const uint8_t *exif, size_t bytes)
{
    enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112 };
    static const char signature[] = "Exif\0";
    if (bytes >= sizeof signature && memcmp(exif, signature, sizeof signature) == 0) {
        exif += sizeof signature;
        bytes -= sizeof signature;
    }
    if (bytes < HEADER_BYTES || (*exif != 'M' && *exif != 'I'))
        return 0;
    bool big_endian = *exif == 'M';
    uint64_t at = read_unsigned(exif + 4, 4, big_endian) + 2;
    uint64_t count = at <= bytes ? read_unsigned(exif + at - 2, 2, big_endian) : 0;
    for (; count && at + ENTRY_BYTES <= bytes; count--, at += ENTRY_BYTES)
        if (read_unsigned(exif + at, 2, big_endian) == ORIENTATION_TAG &&
            read_unsigned(exif + at + 8, 2, big_endian) <= 8)
            return (int32_t)read_unsigned(exif + at + 8, 2, big_endian);
    return 0;
}
