// BMP, and the first frame of a GIF, through stb_image.
#include "formats/pictures/decoders.h"

#ifdef HAVE_STB

#include <stb_image.h>
#include <stdlib.h>
#include <string.h>

// stb_image takes what lies past the end for zeros, so its reads are watched.
typedef struct watched_input {
    spool rest;
    bool overrun;
} watched_input;

static size_t advance(watched_input *source, int wanted)
{
    size_t bytes = (size_t)wanted < source->rest.bytes ? (size_t)wanted : source->rest.bytes;
    source->rest.memory += bytes;
    source->rest.bytes -= bytes;
    return bytes;
}

static int read_bytes(void *user, char *target, int wanted)
{
    watched_input *source = user;
    size_t bytes = advance(source, wanted);
    memcpy(target, source->rest.memory - bytes, bytes);
    source->overrun |= !bytes;
    return (int)bytes;
}

static void skip_bytes(void *user, int wanted)
{
    advance(user, wanted);
}

static int is_at_end(void *user)
{
    return !((watched_input *)user)->rest.bytes;
}

bool decode_bmp_or_gif(const picture_file *file, picture *image)
{
    // A BMP's pixel takes at least a bit, and a GIF's code of 12 bits stands for at most 4,096.
    enum { BMP_PIXELS_A_BYTE = 8, GIF_PIXELS_A_BYTE = 4096 };
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, is_at_end};
    bool is_bmp = *file->bytes.memory == 'B';
    const char *name = is_bmp ? "BMP" : "GIF";
    watched_input source = {.rest = file->bytes};
    int width;
    int height;
    if (!stbi_info_from_callbacks(&callbacks, &source, &width, &height, &image->channels))
        return BAD_FILE(file->to, "the %s header is damaged%s", name,
                        is_bmp ? ", or the pixels are compressed" : "");
    if (!picture_check_size(file->to, (uint32_t)width, (uint64_t)llabs(height),
                            file->bytes.bytes * (is_bmp ? BMP_PIXELS_A_BYTE : GIF_PIXELS_A_BYTE)))
        return false;
    source = (watched_input){.rest = file->bytes};
    image->pixels = stbi_load_from_callbacks(&callbacks, &source, &image->width, &image->height,
                                             &image->channels, 0);
    if (source.overrun)
        return BAD_FILE(file->to, "the %s data is cut short", name);
    const char *reason = image->pixels ? NULL : stbi_failure_reason();
    if (reason && strcmp(reason, "outofmem") == 0)
        return OUT_OF_MEMORY(file->to);
    return image->pixels ||
           BAD_FILE(file->to, "the %s data is damaged: %s", name, reason ? reason : "no picture");
}

#endif
