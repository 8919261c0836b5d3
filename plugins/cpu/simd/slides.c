// The microkernels of convolutions with thin groups (see kernels/conv_thin.c), on one thread.
//
// A lane is a target channel. A filter slides along a row of pixels, so each pixel is loaded once
// for a row of taps, and not once for each tap. Unless the convolution is depthwise, a shuffle then
// gives each lane the same source channel of its own group.
#include "fetch.h"
#include "vector.h"

enum { MOST_TAPS = 7, MOST_SHUFFLED_TAPS = 3 }; // at once, along a row

// What is constant in one copy of a kernel, so that its sums stay in registers.
typedef struct variant {
    int taps;
    int advance; // of the filter from one pixel to the next, in taps. Any if there is one tap
    bool shuffles;
} variant;

// A vector of channels by some neighbouring taps of each row of the filter.
typedef struct piece {
    const real *sources;
    real *filter, *targets;
    int64_t channels;
    bool accumulate;
    mask lanes; // the source of each, from that of the first
    // To reach each group's next source, the load moves on by 1. But where a vector holds all their
    // sources this is 0, and the lanes move on, since a load that spans two cache lines is slow.
    int64_t load_step;
    line_fetcher ahead;
} piece;

INLINE mask lanes_for(const piece *p, int64_t source)
{
    return p->lanes + (word)(source - source * p->load_step);
}

INLINE vector load_source(const real *from, mask lanes, variant way)
{
    vector x = load(from);
    return way.shuffles ? permute(x, lanes) : x;
}

// Adds one row of taps to the sums of a run of pixels.
INLINE void add_taps(vector sums[SLIDE_RUN], const slide *s, const real *x, const real *filter,
                     mask lanes, variant way)
{
    vector taps[MOST_TAPS];
    UNROLL
    for (int k = 0; k < way.taps; k++)
        taps[k] = load(filter + k * s->across.filter_stride);
    int64_t stride = way.taps == 1 ? s->across.advance : s->across.tap_stride;
#pragma GCC unroll 32
    for (int at = 0; at < (SLIDE_RUN - 1) * way.advance + way.taps; at++, x += stride) {
        vector pixel = load_source(x, lanes, way);
        UNROLL
        for (int k = 0; k < way.taps; k++)
            if (at >= k && (at - k) % way.advance == 0 && (at - k) / way.advance < SLIDE_RUN)
                sums[(at - k) / way.advance] += pixel * taps[k];
    }
}

INLINE void convolve_piece(const slide *s, piece *p, variant way)
{
    for (int64_t row = 0; row < s->down.pixels; row++) {
        for (int64_t first = 0; first < s->across.pixels; first += SLIDE_RUN) {
            const real *x = p->sources + row * s->down.advance + first * s->across.advance;
            vector sums[SLIDE_RUN] = {0};
            fetch_lines(&p->ahead);
            for (int64_t kh = 0; kh < s->down.taps; kh++)
                for (int64_t c = 0; c < (way.shuffles ? s->group_sources : 1); c++)
                    add_taps(sums, s, x + kh * s->down.tap_stride + c * p->load_step,
                             p->filter + kh * s->down.filter_stride + c * s->source_stride,
                             lanes_for(p, c), way);
            int64_t stride = s->across.target_stride;
            int64_t count = s->across.pixels - first;
            int64_t channels = p->channels;
            bool accumulate = p->accumulate;
            real *y = p->targets + row * s->down.target_stride + first * stride;
            UNROLL
            for (int i = 0; i < SLIDE_RUN; i++, y += stride)
                if (i < count)
                    store_some(y, channels, accumulate ? load(y) + sums[i] : sums[i]);
        }
    }
}

// The sources under a row of taps, as it moves along a row of pixels.
typedef struct window {
    vector sources[MOST_TAPS];
    const real *next;
    int64_t stride;
    mask lanes;
} window;

INLINE void move_window(window *w, int count, variant way)
{
    UNROLL
    for (int k = 0; k < way.taps - count; k++)
        w->sources[k] = w->sources[k + count];
    UNROLL
    for (int k = way.taps - count; k < way.taps; k++, w->next += w->stride)
        w->sources[k] = load_source(w->next, w->lanes, way);
}

INLINE void add_pixel(vector sums[MOST_TAPS], window *w, const real *dy, variant way)
{
    move_window(w, way.advance, way);
    vector gradient = load(dy);
    UNROLL
    for (int k = 0; k < way.taps; k++)
        sums[k] += w->sources[k] * gradient;
}

// Adds one row of pixels to the sums of a row of taps. Odd pixels have sums of their own where the
// taps are too few to hide the latency.
INLINE void add_pixels(vector sums[2][MOST_TAPS], const slide *s, const real *x, const real *dy,
                       mask lanes, variant way)
{
    window w = {.next = x,
                .stride = way.taps == 1 ? s->across.advance : s->across.tap_stride,
                .lanes = lanes};
    move_window(&w, way.taps - way.advance, way);
    int64_t stride = s->across.target_stride;
    int64_t left = s->across.pixels;
    for (; left >= 2; left -= 2, dy += 2 * stride) {
        add_pixel(sums[0], &w, dy, way);
        add_pixel(sums[way.taps <= 4], &w, dy + stride, way);
    }
    if (left > 0)
        add_pixel(sums[0], &w, dy, way);
}

INLINE void correlate_rows(const slide *s, piece *p, int64_t first, int64_t end, variant way)
{
    for (int64_t kh = 0; kh < s->down.taps; kh++) {
        for (int64_t c = 0; c < (way.shuffles ? s->group_sources : 1); c++) {
            vector sums[2][MOST_TAPS] = {0};
            for (int64_t row = first; row < end; row++) {
                fetch_lines(&p->ahead);
                add_pixels(sums, s,
                           p->sources + row * s->down.advance + kh * s->down.tap_stride +
                               c * p->load_step,
                           p->targets + row * s->down.target_stride, lanes_for(p, c), way);
            }
            real *dw = p->filter + kh * s->down.filter_stride + c * s->source_stride;
            UNROLL
            for (int k = 0; k < way.taps; k++, dw += s->across.filter_stride)
                store_some(dw, p->channels, load(dw) + (sums[0][k] + sums[1][k]));
        }
    }
}

INLINE void correlate_piece(const slide *s, piece *p, variant way)
{
    enum { NEAR_PIXELS = 96 }; // of each operand: they stay in L1 from one row of taps to the next
    int64_t rows = NEAR_PIXELS / s->across.pixels + 1;
    for (int64_t first = 0; first < s->down.pixels; first += rows)
        correlate_rows(s, p, first, first + rows < s->down.pixels ? first + rows : s->down.pixels,
                       way);
}

// ---- Choosing among the copies ------------------------------------------------------------------

// clang-format off
#define VARIANTS(ROW)                                                                              \
    ROW(1, 1, 0) ROW(2, 1, 0) ROW(3, 1, 0) ROW(4, 1, 0) ROW(5, 1, 0) ROW(6, 1, 0) ROW(7, 1, 0)     \
                 ROW(2, 2, 0) ROW(3, 2, 0) ROW(4, 2, 0) ROW(5, 2, 0) ROW(6, 2, 0) ROW(7, 2, 0)     \
    ROW(1, 1, 1) ROW(2, 1, 1) ROW(3, 1, 1) ROW(2, 2, 1) ROW(3, 2, 1)
// clang-format on

#define DEFINE(taps, advance, shuffles)                                                            \
    static void run_##taps##_##advance##_##shuffles(const slide *s, piece *p)                      \
    {                                                                                              \
        if (s->sums_filter)                                                                        \
            correlate_piece(s, p, (variant){taps, advance, shuffles});                             \
        else                                                                                       \
            convolve_piece(s, p, (variant){taps, advance, shuffles});                              \
    }
VARIANTS(DEFINE)

#define LIST(taps, advance, shuffles)                                                              \
    [taps][advance][shuffles] = run_##taps##_##advance##_##shuffles,
static void (*const copies[MOST_TAPS + 1][3][2])(const slide *, piece *) = {VARIANTS(LIST)};

void NAMED(slide)(const slide *s)
{
    const slide_axis *across = &s->across;
    bool shuffles = s->group_sources > 1 || s->group_targets > 1;
    int advance = across->advance == 2 * across->tap_stride ? 2 : 1;
    int64_t most = across->advance != advance * across->tap_stride ? 1
                   : shuffles                                      ? MOST_SHUFFLED_TAPS
                                                                   : MOST_TAPS;
    int64_t step = s->vector_groups * s->group_targets;
    int64_t turns = s->sums_filter ? s->down.taps * s->group_sources
                                   : (across->pixels + SLIDE_RUN - 1) / SLIDE_RUN;
    lookahead areas[MOST_AREAS];
    piece p = {.ahead = start_fetching_lines(areas, s->ahead, s->ahead_count,
                                             turns * s->down.pixels * (s->channels / step))};
    p.load_step = s->vector_groups * s->group_sources > LANES;
    for (word i = 0; i < step; i++)
        p.lanes[i] = i / (word)s->group_targets * (word)s->group_sources;
    const real *sources = (const real *)s->sources;
    for (int64_t c = 0; c < s->channels; c += step) {
        p.channels = s->channels - c < step ? s->channels - c : step;
        p.targets = (real *)s->targets + c;
        for (int64_t kw = 0, taps; kw < across->taps; kw += taps) {
            taps = across->taps - kw < most ? across->taps - kw : most;
            p.sources = sources + kw * across->tap_stride;
            p.filter = (real *)s->filter + kw * across->filter_stride + c;
            p.accumulate = kw > 0;
            copies[taps][taps > 1 ? advance : 1][shuffles](s, &p);
        }
        sources += s->vector_groups * s->group_sources;
    }
}
