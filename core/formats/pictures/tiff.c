// The first page of a TIFF file, through libtiff, at its full depth.
#include "formats/arrays/elements.h"
#include "formats/pictures/decoders.h"

#ifdef HAVE_TIFF

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

typedef struct tiff_reader {
    const reporter *to;
    spool file;
    uint64_t position;
    TIFF *tiff;
    char complaint[200]; // libtiff's last, which need not be a failure
} tiff_reader;

// ---- The file as libtiff sees it ----------------------------------------------------------------

static tmsize_t read_bytes(thandle_t user, void *target, tmsize_t wanted)
{
    tiff_reader *reader = user;
    if (reader->position >= reader->file.bytes)
        return 0;
    size_t left = reader->file.bytes - reader->position;
    size_t bytes = (size_t)wanted < left ? (size_t)wanted : left;
    memcpy(target, reader->file.memory + reader->position, bytes);
    reader->position += bytes;
    return (tmsize_t)bytes;
}

static toff_t size_of(thandle_t user)
{
    return ((tiff_reader *)user)->file.bytes;
}

static toff_t seek(thandle_t user, toff_t offset, int whence)
{
    tiff_reader *reader = user;
    toff_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? reader->position : size_of(user);
    return reader->position = origin + offset;
}

static int close_nothing(thandle_t user)
{
    (void)user;
    return 0;
}

static int on_message(TIFF *tiff, void *user, const char *module, const char *format,
                      va_list arguments)
{
    (void)tiff;
    (void)module;
    tiff_reader *reader = user;
    if (reader)
        vsnprintf(reader->complaint, sizeof reader->complaint, format, arguments);
    return 1;
}

static bool refuse(const tiff_reader *reader)
{
    return BAD_FILE(reader->to, "the TIFF data is damaged or of an unknown kind: %s",
                    reader->complaint);
}

static uint16_t short_field(const tiff_reader *reader, uint32_t tag)
{
    uint16_t value = 0;
    TIFFGetFieldDefaulted(reader->tiff, tag, &value);
    return value;
}

static uint32_t long_field(const tiff_reader *reader, uint32_t tag)
{
    uint32_t value = 0;
    TIFFGetFieldDefaulted(reader->tiff, tag, &value);
    return value;
}

// ---- Grey and RGB in whole bytes ----------------------------------------------------------------

// The pixels are stored in blocks, strips or tiles, that hold all samples or just one.
typedef struct tiff_layout {
    stored_elements elements;
    double scale; // from a stored number to a level
    bool inverted;
    int32_t colours;
    int32_t block_samples;
    uint32_t block_width;
    uint32_t block_height;
} tiff_layout;

static const element_type *sample_type(const tiff_reader *reader)
{
    int bits = short_field(reader, TIFFTAG_BITSPERSAMPLE);
    int format = short_field(reader, TIFFTAG_SAMPLEFORMAT);
    short_text name = format_short("%c%d",
                                   format == SAMPLEFORMAT_IEEEFP ? 'f'
                                   : format == SAMPLEFORMAT_INT  ? 'i'
                                                                 : 'u',
                                   bits / 8);
    return bits % 8 ? NULL : element_by_numpy_name(name.text);
}

static void set_level(picture *image, size_t index, double level)
{
    static const double LARGEST = 1e30; // beyond it, floats mark pixels that have no value
    if (image->deep)
        ((float *)image->pixels)[index] = fabs(level) < LARGEST ? (float)level : 0;
    else
        ((uint8_t *)image->pixels)[index] = (uint8_t)(level < UINT8_MAX ? level + 0.5 : UINT8_MAX);
}

// Copies the block whose first pixel and sample these are. `numbers` has room for a row of it.
static bool copy_block(const reporter *to, const tiff_layout *layout, uint32_t left, uint32_t top,
                       int32_t first, double *numbers, picture *image)
{
    int64_t row_samples = (int64_t)layout->block_width * layout->block_samples;
    size_t width = (size_t)image->width;
    for (size_t y = top; y < (size_t)image->height && y - top < layout->block_height; y++) {
        if (!elements_to_f64(to, &layout->elements, (int64_t)(y - top) * row_samples, row_samples,
                             1, numbers))
            return false;
        for (size_t x = left; x < width && x - left < layout->block_width; x++) {
            const double *pixel = numbers + (x - left) * (size_t)layout->block_samples;
            for (int32_t i = first; i < image->channels && i - first < layout->block_samples; i++) {
                double level = pixel[i - first] * layout->scale;
                set_level(image, (y * width + x) * (size_t)image->channels + (size_t)i,
                          layout->inverted && i < layout->colours ? UINT8_MAX - level : level);
            }
        }
    }
    return true;
}

static bool read_blocks(tiff_reader *reader, tiff_layout layout, picture *image)
{
    TIFF *tiff = reader->tiff;
    bool tiled = TIFFIsTiled(tiff);
    tmsize_t bytes = tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
    if (bytes <= 0 || bytes > (tmsize_t)PICTURE_MAX_PIXELS * 8)
        return refuse(reader);
    uint8_t *block = allocate(reader->to, (size_t)bytes, 1);
    double *numbers =
        allocate(reader->to, layout.block_width, (size_t)layout.block_samples * sizeof(double));
    spool decoded = spool_borrow(block, (size_t)bytes);
    layout.elements.file = &decoded;
    bool good = block && numbers;
    for (int32_t first = 0; first < image->channels; first += layout.block_samples) {
        for (uint32_t y = 0; good && y < (uint32_t)image->height; y += layout.block_height) {
            for (uint32_t x = 0; good && x < (uint32_t)image->width; x += layout.block_width) {
                uint16_t plane = (uint16_t)first;
                tmsize_t got =
                    tiled ? TIFFReadTile(tiff, block, x, y, 0, plane)
                          : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, y, plane), block, -1);
                good = got > 0 ? copy_block(reader->to, &layout, x, y, first, numbers, image)
                               : refuse(reader);
            }
        }
    }
    free(block);
    free(numbers);
    return good;
}

static void undo_premultiplying(picture *image)
{
    size_t channels = (size_t)image->channels;
    size_t count = (size_t)image->width * (size_t)image->height * channels;
    for (size_t at = 0; at < count; at += channels) {
        double opacity = picture_level(image, (ptrdiff_t)(at + channels - 1)) / UINT8_MAX;
        for (size_t i = at; opacity > 0 && opacity < 1 && i < at + channels - 1; i++)
            set_level(image, i, picture_level(image, (ptrdiff_t)i) / opacity);
    }
}

static bool read_samples(tiff_reader *reader, uint32_t width, uint32_t height, picture *image)
{
    const element_type *type = sample_type(reader);
    int photometric = short_field(reader, TIFFTAG_PHOTOMETRIC);
    int32_t samples = short_field(reader, TIFFTAG_SAMPLESPERPIXEL);
    bool tiled = TIFFIsTiled(reader->tiff);
    bool separate = short_field(reader, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    tiff_layout layout = {
        .elements.type = type,
        .scale = nn_dtype_is_float(type->dtype) ? UINT8_MAX
                 : type->bytes > 1              ? 1.0 / DEEP_LEVELS_A_LEVEL
                                                : 1,
        .inverted = photometric == PHOTOMETRIC_MINISWHITE,
        .colours = photometric == PHOTOMETRIC_RGB ? 3 : 1,
        .block_samples = separate ? 1 : samples,
        .block_width = tiled ? long_field(reader, TIFFTAG_TILEWIDTH) : width,
        .block_height = long_field(reader, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP),
    };
    uint16_t extra_count = 0;
    const uint16_t *extras = NULL;
    TIFFGetFieldDefaulted(reader->tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    int extra = extra_count && samples > layout.colours ? *extras : EXTRASAMPLE_UNSPECIFIED;
    image->channels = layout.colours + (extra != EXTRASAMPLE_UNSPECIFIED);
    image->deep = type->dtype != NN_U8;
    if (samples < layout.colours || !layout.block_width || !layout.block_height)
        return refuse(reader);
    if (layout.colours == 1 && samples > image->channels)
        return FAIL(reader->to, NN_ERROR_UNSUPPORTED,
                    "has %d bands, and is neither grey nor RGB: save such data as an npz file",
                    samples);
    if (!picture_allocate(reader->to, image, width, height) || !read_blocks(reader, layout, image))
        return false;
    if (extra == EXTRASAMPLE_ASSOCALPHA)
        undo_premultiplying(image);
    return true;
}

// ---- Any file -----------------------------------------------------------------------------------

// Palettes, single bits, YCbCr and inks, which libtiff turns into RGBA.
static bool read_rgba(tiff_reader *reader, uint32_t width, uint32_t height, picture *image)
{
    image->channels = 4;
    if (!picture_allocate(reader->to, image, width, height))
        return false;
    // Asked for the file's own orientation, it leaves the pixels in their order.
    if (!TIFFReadRGBAImageOriented(reader->tiff, width, height, image->pixels, image->orientation,
                                   1))
        return refuse(reader);
    undo_premultiplying(image);
    return true;
}

static bool read_pixels(tiff_reader *reader, picture *image)
{
    uint32_t width = long_field(reader, TIFFTAG_IMAGEWIDTH);
    uint32_t height = long_field(reader, TIFFTAG_IMAGELENGTH);
    bool plain = short_field(reader, TIFFTAG_COMPRESSION) == COMPRESSION_NONE;
    if (!picture_check_size(reader->to, width, height, plain ? 8 * reader->file.bytes : UINT64_MAX))
        return false;
    image->orientation = short_field(reader, TIFFTAG_ORIENTATION);
    return short_field(reader, TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_RGB && sample_type(reader)
               ? read_samples(reader, width, height, image)
               : read_rgba(reader, width, height, image);
}

bool decode_tiff(const picture_file *file, picture *image)
{
    tiff_reader reader = {.to = file->to, .file = file->bytes};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return OUT_OF_MEMORY(file->to);
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, &reader);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    reader.tiff = TIFFClientOpenExt("TIFF", "rm", &reader, read_bytes, read_bytes, seek,
                                    close_nothing, size_of, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    if (!reader.tiff)
        return refuse(&reader);
    bool good = read_pixels(&reader, image);
    TIFFClose(reader.tiff);
    return good;
}

#endif
