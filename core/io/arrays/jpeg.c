// JPEG through libjpeg: grey, colour and CMYK, with the camera's orientation.
#include "arrays/picture.h"

#ifdef HAVE_JPEG

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

// A scan passes over the whole picture, and can be written in a few bytes.
enum { MAX_SCANS = 200 };
// A block of 64 pixels takes at least one bit, unless the coding is arithmetic.
enum { MAX_PIXELS_A_BYTE = 8 * 64, SMALLEST_SCALE = 8 };
enum { EXIF_MARKER = JPEG_APP0 + 1, EXIF_ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112 };

typedef struct jpeg_reader {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf unwind;
    const reporter *to;
} jpeg_reader;

static void on_error(j_common_ptr decoder)
{
    jpeg_reader *reader = decoder->client_data;
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    report(reader->to, NN_ERROR_FORMAT, "the JPEG data is damaged: %s", message);
    longjmp(reader->unwind, 1);
}

// libjpeg would warn, and make up the pixels that are lost.
static void on_message(j_common_ptr decoder, int level)
{
    int code = decoder->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(decoder);
}

static void on_progress(j_common_ptr decoder)
{
    jpeg_reader *reader = decoder->client_data;
    if (reader->decoder.input_scan_number <= MAX_SCANS)
        return;
    report(reader->to, NN_ERROR_FORMAT, "the JPEG data has more than %d scans", MAX_SCANS);
    longjmp(reader->unwind, 1);
}

// Looks through the first directory of the TIFF structure in an EXIF marker.
static int32_t exif_orientation(jpeg_saved_marker_ptr marker)
{
    static const char signature[] = "Exif\0";
    if (marker->data_length < sizeof signature + 8 ||
        memcmp(marker->data, signature, sizeof signature) != 0)
        return 0;
    const uint8_t *tiff = marker->data + sizeof signature;
    size_t bytes = marker->data_length - sizeof signature;
    uint64_t (*number)(const uint8_t *, int) = *tiff == 'M' ? read_big_endian : read_little_endian;
    uint64_t at = number(tiff + 4, 4) + 2;
    uint64_t count = at <= bytes ? number(tiff + at - 2, 2) : 0;
    for (; count && at + EXIF_ENTRY_BYTES <= bytes; count--, at += EXIF_ENTRY_BYTES)
        if (number(tiff + at, 2) == ORIENTATION_TAG && number(tiff + at + 8, 2) <= 8)
            return (int32_t)number(tiff + at + 8, 2);
    return 0;
}

// Adobe's files, which are nearly all, store each ink inverted.
static void cmyk_to_rgb(uint8_t *pixels, size_t count, bool inverted)
{
    int flip = inverted ? 0 : 255;
    for (size_t i = 0; i < count; i++) {
        int light = pixels[4 * i + 3] ^ flip;
        for (size_t channel = 0; channel < 3; channel++)
            pixels[3 * i + channel] =
                (uint8_t)(((pixels[4 * i + channel] ^ flip) * light + 127) / 255);
    }
}

static bool read_pixels(jpeg_reader *reader, input file, int32_t enough, picture *image)
{
    j_decompress_ptr decoder = &reader->decoder;
    jpeg_mem_src(decoder, file.data, file.bytes);
    jpeg_save_markers(decoder, EXIF_MARKER, 0xFFFF);
    jpeg_read_header(decoder, TRUE);
    uint32_t width = decoder->image_width;
    uint32_t height = decoder->image_height;
    if (!picture_check_size(reader->to, width, height, (uint64_t)file.bytes * MAX_PIXELS_A_BYTE))
        return false;
    if (decoder->num_components == 2 || decoder->num_components > 4)
        return BAD_FILE(reader->to, "a JPEG with %d channels", decoder->num_components);
    for (jpeg_saved_marker_ptr at = decoder->marker_list; at && !image->orientation; at = at->next)
        image->orientation = exif_orientation(at);
    decoder->scale_num = decoder->scale_denom = 1;
    while (enough && decoder->scale_denom < SMALLEST_SCALE &&
           (width < height ? width : height) / (2 * decoder->scale_denom) >= (uint32_t)enough)
        decoder->scale_denom *= 2;
    jpeg_start_decompress(decoder);
    size_t row_bytes = (size_t)decoder->output_width * (size_t)decoder->output_components;
    image->channels = decoder->output_components == 1 ? 1 : 3;
    image->width = (int32_t)decoder->output_width;
    image->height = (int32_t)decoder->output_height;
    image->pixels = allocate(reader->to, decoder->output_height, row_bytes);
    if (!image->pixels)
        return false;
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = image->pixels + decoder->output_scanline * row_bytes;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (decoder->output_components == 4)
        cmyk_to_rgb(image->pixels, (size_t)image->width * (size_t)image->height,
                    decoder->saw_Adobe_marker);
    return true;
}

static bool read_or_unwind(jpeg_reader *reader, input file, int32_t enough, picture *image)
{
    if (setjmp(reader->unwind))
        return false;
    jpeg_create_decompress(&reader->decoder);
    reader->decoder.progress = &reader->progress;
    return read_pixels(reader, file, enough, image);
}

bool decode_jpeg(const reporter *to, input file, int32_t enough, picture *image)
{
    jpeg_reader reader = {.to = to, .progress.progress_monitor = on_progress};
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.decoder.client_data = &reader;
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    bool good = read_or_unwind(&reader, file, enough, image);
    jpeg_destroy_decompress(&reader.decoder);
    return good;
}

#else

bool decode_jpeg(const reporter *to, input file, int32_t enough, picture *image)
{
    (void)file;
    (void)enough;
    (void)image;
    return FAIL(to, NN_ERROR_UNSUPPORTED, "this build reads no JPEG: build with libjpeg-dev");
}

#endif
