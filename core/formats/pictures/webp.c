// WebP through libwebp: the picture, or the first frame of an animation.
#include "formats/pictures/decoders.h"

#ifdef HAVE_WEBP

#include <webp/demux.h>

static bool read_frame(const reporter *to, const WebPIterator *frame, picture *image)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return FAIL(to, NN_ERROR_UNSUPPORTED, "libwebp is not the version of this build");
    size_t stride = (size_t)image->width * (size_t)image->channels;
    size_t corner = (size_t)frame->y_offset * stride + (size_t)(frame->x_offset * image->channels);
    config.output.colorspace = image->channels == 4 ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){(uint8_t *)image->pixels + corner, (int)stride,
                                            (size_t)image->height * stride - corner};
    VP8StatusCode status = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return OUT_OF_MEMORY(to);
    return status == VP8_STATUS_OK || BAD_FILE(to, "the WebP data is damaged");
}

static bool read_pixels(const reporter *to, const WebPDemuxer *chunks, picture *image)
{
    uint32_t width = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH);
    uint32_t height = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        image->orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks, 1, &frame))
        return BAD_FILE(to, "the WebP data has no picture");
    bool covers = frame.width == (int)width && frame.height == (int)height;
    image->channels = frame.has_alpha || !covers ? 4 : 3;
    bool good = picture_check_size(to, width, height, UINT64_MAX) &&
                picture_allocate(to, image, width, height) && read_frame(to, &frame, image);
    WebPDemuxReleaseIterator(&frame);
    return good;
}

bool decode_webp(const picture_file *file, picture *image)
{
    WebPDemuxer *chunks = WebPDemux(&(WebPData){file->bytes.memory, file->bytes.bytes});
    bool good = chunks ? read_pixels(file->to, chunks, image)
                       : BAD_FILE(file->to, "the WebP data is damaged or cut short");
    WebPDemuxDelete(chunks);
    return good;
}

#endif
