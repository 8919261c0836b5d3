// What the direct convolutions share. A task copies a band of the source image, with its padding,
// into its scratch. Every tap of every pixel is then at a fixed offset, so two tables of offsets
// make the band the matrix A of a product, and no im2col matrix is built.
#ifndef CPU_BAND_H
#define CPU_BAND_H

#include "multiplier.h"
#include "window.h"

// Target position q * period + r reads, for each tap, source position q * advance + an offset.
// Forward, the period is 1. Backward through a stride, the advance is 1, and each residue r meets
// only some of the taps.
typedef struct sweep {
    window_axis window;
    bool backward;
    int64_t sources, targets;
    int64_t period, advance;
    int64_t steps;      // values of q
    int64_t low, reach; // the least offset, and how many there are up to the greatest
} sweep;

// Whether residue r meets this tap, and at which offset from `low`.
bool tap_offset(const sweep *sweep, int64_t residue, int64_t tap, int64_t *offset);

// A band is some steps down one image, or some whole images.
typedef struct banding {
    sweep down, across;
    int64_t all_images, all_channels; // of the source
    nn_dtype dtype, staged_type;
    int64_t images, steps; // in a whole band
    int64_t per_image, count;
    int64_t height, width, pixel_stride; // of a staged image
} banding;

// Still to be given a staged type, and to be cut.
banding banding_of(const geometry *shape, const nn_view *source, bool backward);

// Bands of about `pixels` steps down by across, staged with `channels` channels.
void choose_bands(banding *bands, int64_t pixels, int64_t channels);

int64_t staged_bytes(const banding *bands);

typedef struct band {
    span images, steps;
} band;

band band_of(const banding *bands, int64_t number);

// The target pixels of a band, among those of all images.
span pixels_of_band(const banding *bands, band band);

// The memory that staging band `number` reads; none if there is no such band.
lookahead area_of_band(const banding *bands, const char *source, int64_t number, span channels);

void stage_band(const banding *bands, const nn_queue *queue, char *staged, const char *source,
                band band, span channels);

// Where step (q, p) of a band's image reads offset 0 of the staged copy.
static inline int64_t staged_offset(const banding *bands, int64_t image, int64_t q, int64_t p)
{
    return ((image * bands->height + q * bands->down.advance) * bands->width +
            p * bands->across.advance) *
           bands->pixel_stride;
}

// In conv_thin.c. Each returns false, having planned nothing, unless the groups are thin.
bool plan_thin(builder *builder, const geometry *shape, bool backward);
bool plan_thin_weight_grad(builder *builder, const geometry *shape);

#endif
