// JPEG through libjpeg: grey, colour and CMYK, with the camera's orientation.
#include "formats/pictures/decoders.h"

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
enum { EXIF_MARKER = JPEG_APP0 + 1 };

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
    if (decoder->err->msg_code == JERR_OUT_OF_MEMORY)
        report(reader->to, NN_ERROR_MEMORY, "out of memory");
    else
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

static bool read_pixels(jpeg_reader *reader, const picture_file *file, picture *image)
{
    j_decompress_ptr decoder = &reader->decoder;
    jpeg_mem_src(decoder, file->bytes.memory, file->bytes.bytes);
    jpeg_save_markers(decoder, EXIF_MARKER, 0xFFFF);
    jpeg_read_header(decoder, TRUE);
    uint32_t width = decoder->image_width;
    uint32_t height = decoder->image_height;
    if (!picture_check_size(reader->to, width, height, file->bytes.bytes * MAX_PIXELS_A_BYTE))
        return false;
    if (decoder->num_components == 2 || decoder->num_components > 4)
        return BAD_FILE(reader->to, "a JPEG with %d channels", decoder->num_components);
    for (jpeg_saved_marker_ptr at = decoder->marker_list; at && !image->orientation; at = at->next)
        image->orientation = exif_orientation(at->data, at->data_length);
    decoder->scale_num = decoder->scale_denom = 1;
    while (file->enough && decoder->scale_denom < SMALLEST_SCALE &&
           (width < height ? width : height) / (2 * decoder->scale_denom) >= (uint32_t)file->enough)
        decoder->scale_denom *= 2;
    jpeg_start_decompress(decoder);
    size_t row_bytes = (size_t)decoder->output_width * (size_t)decoder->output_components;
    image->channels = decoder->output_components;
    if (!picture_allocate(reader->to, image, decoder->output_width, decoder->output_height))
        return false;
    if (file->form->aligned) {
        image->spare_row = image->height - (double)height / decoder->scale_denom;
        image->spare_column = image->width - (double)width / decoder->scale_denom;
    }
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = (uint8_t *)image->pixels + decoder->output_scanline * row_bytes;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (decoder->output_components == 4)
        cmyk_to_rgb(image->pixels, (size_t)image->width * (size_t)image->height,
                    decoder->saw_Adobe_marker);
    image->channels = decoder->output_components == 1 ? 1 : 3;
    return true;
}

static bool read_or_unwind(jpeg_reader *reader, const picture_file *file, picture *image)
{
    if (setjmp(reader->unwind))
        return false;
    jpeg_create_decompress(&reader->decoder);
    reader->decoder.progress = &reader->progress;
    return read_pixels(reader, file, image);
}

bool decode_jpeg(const picture_file *file, picture *image)
{
    jpeg_reader reader = {.to = file->to, .progress.progress_monitor = on_progress};
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.decoder.client_data = &reader;
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    bool good = read_or_unwind(&reader, file, image);
    jpeg_destroy_decompress(&reader.decoder);
    return good;
}

#endif
