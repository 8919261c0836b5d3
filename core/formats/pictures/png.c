// PNG through libpng: every colour type, at its full depth.
#include "formats/pictures/decoders.h"

#ifdef HAVE_PNG

#include <png.h>
#include <string.h>

// Deflate cannot shrink data by more than this, so a larger claim is false.
enum { DEFLATE_MAX_RATIO = 1032 };

typedef struct png_source {
    const reporter *to;
    bool turns;
    spool rest;
} png_source;

static void on_error(png_structp png, png_const_charp message)
{
    const png_source *source = png_get_error_ptr(png);
    report(source->to, NN_ERROR_FORMAT, "the PNG data is damaged: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static void read_bytes(png_structp png, png_bytep target, size_t bytes)
{
    png_source *source = png_get_io_ptr(png);
    if (bytes > source->rest.bytes)
        png_error(png, "the file is cut short");
    memcpy(target, source->rest.memory, bytes);
    source->rest.memory += bytes;
    source->rest.bytes -= bytes;
}

// In place, from big-endian pairs of bytes to floats.
static void widen_levels(picture *image)
{
    size_t count = (size_t)image->width * (size_t)image->height * (size_t)image->channels;
    uint8_t *bytes = image->pixels;
    while (count--) {
        float level = (float)(bytes[2 * count] << 8 | bytes[2 * count + 1]) / DEEP_LEVELS_A_LEVEL;
        memcpy(bytes + count * sizeof level, &level, sizeof level);
    }
}

static bool read_pixels(png_structp png, png_infop info, const png_source *source, picture *image)
{
    uint64_t file_bits = 8 * (uint64_t)source->rest.bytes * DEFLATE_MAX_RATIO;
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    uint32_t width = png_get_image_width(png, info);
    uint32_t height = png_get_image_height(png, info);
    uint64_t pixel_bits = (uint64_t)png_get_bit_depth(png, info) * png_get_channels(png, info);
    if (!picture_check_size(source->to, width, height, file_bits / pixel_bits))
        return false;
    png_set_expand(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = png_get_rowbytes(png, info);
    image->channels = png_get_channels(png, info);
    image->deep = png_get_bit_depth(png, info) > 8;
    if (!picture_allocate(source->to, image, width, height))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (uint32_t y = 0; y < height; y++)
            png_read_row(png, (uint8_t *)image->pixels + y * row_bytes, NULL);
    png_read_end(png, info);
    if (image->deep)
        widen_levels(image);
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (source->turns && png_get_eXIf_1(png, info, &exif_bytes, &exif))
        image->orientation = exif_orientation(exif, exif_bytes);
    return true;
}

static bool read_or_unwind(png_structp png, png_infop info, png_source *source, picture *image)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, source, read_bytes);
    return read_pixels(png, info, source, image);
}

bool decode_png(const picture_file *file, picture *image)
{
    png_source source = {file->to, file->form->aligned, file->bytes};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    bool good = info ? read_or_unwind(png, info, &source, image) : OUT_OF_MEMORY(file->to);
    png_destroy_read_struct(&png, &info, NULL);
    return good;
}

#endif
