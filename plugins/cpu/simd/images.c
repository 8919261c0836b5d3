// Pooling of channels-last f32 images, a vector of channels at a time.
#include "vector.h"

static void max_pool(float *y, int32_t *indices, const float *image, int64_t channels,
                     const pool_window *window)
{
    pool_window w = *window;
    for (int64_t c = 0; c < channels; c += LANES) {
        vector best = splat(-INFINITY);
        mask where = (w.rows > 0 && w.columns > 0 ? (int32_t)w.first : -1) + (mask){0};
        for (int64_t i = 0; i < w.rows; i++) {
            int64_t pixel = w.first + i * w.row_step;
            for (int64_t j = 0; j < w.columns; j++, pixel += w.column_step) {
                vector x = load_some(image + pixel * channels + c, channels - c, 0);
                // NOLINTNEXTLINE(misc-redundant-expression): nothing beats the first NaN
                mask wins = ~(x <= best) & (best == best);
                best = choose(wins, x, best);
                where = (wins & (int32_t)pixel) | (~wins & where);
            }
        }
        store_some(y + c, channels - c, best);
        store_some((float *)indices + c, channels - c, (vector)where);
    }
}

static void max_pool_grad(float *dx, int64_t origin, const float *dy, const int32_t *indices,
                          int64_t channels, const pool_window *window)
{
    pool_window w = *window;
    for (int64_t c = 0; c < channels; c += LANES) {
        int64_t left = channels - c;
        mask upstream = (mask)load_some(dy + c, left, 0);
        mask where = (mask)load_some((const float *)indices + c, left, 0);
        for (int64_t i = 0; i < w.rows; i++) {
            int64_t pixel = w.first + i * w.row_step;
            for (int64_t j = 0; j < w.columns; j++, pixel += w.column_step) {
                float *to = dx + (pixel - origin) * channels + c;
                vector share = (vector)((where == (int32_t)pixel) & upstream);
                store_some(to, left, load_some(to, left, 0) + share);
            }
        }
    }
}

const image_routines NAMED(images) = {max_pool, max_pool_grad};
