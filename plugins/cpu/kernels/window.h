// The geometry that unfold, fold, pooling and convolution share. Axis 0 is the height and axis 1
// the width.
#ifndef CPU_WINDOW_H
#define CPU_WINDOW_H

#include "kernels.h"

typedef struct window_axis {
    int64_t pixels, windows, taps;
    int64_t stride, pad, dilation;
} window_axis;

typedef struct geometry {
    int64_t images;
    int64_t channels;
    window_axis axes[2];
} geometry;

// `image` and `windows` are the sizes [N, H, W, C] and [N, OH, OW, ...].
static inline geometry geometry_of(const nn_launch *launch, const int64_t *image,
                                   const int64_t *windows)
{
    geometry shape = {.images = image[0], .channels = image[3]};
    for (int axis = 0; axis < 2; axis++) {
        const nn_number *attributes = launch->attributes + axis;
        shape.axes[axis] = (window_axis){image[1 + axis],
                                         windows[1 + axis],
                                         attributes[NN_WINDOW_SIZE_H].integer,
                                         attributes[NN_WINDOW_STRIDE_H].integer,
                                         attributes[NN_WINDOW_PAD_TOP].integer,
                                         attributes[NN_WINDOW_DILATION_H].integer};
    }
    return shape;
}

static inline int64_t pixel_of(const window_axis *axis, int64_t window, int64_t tap)
{
    return window * axis->stride - axis->pad + tap * axis->dilation;
}

// Those i in [0, count) for which start + i * step lies in `range`.
static inline span steps_inside(int64_t start, int64_t step, int64_t count, span range)
{
    int64_t before = range.first - start;
    int64_t until = before + range.count;
    if (before <= 0 && (count - 1) * step < until)
        return (span){0, count};
    int64_t first = before > 0 ? divide_up(before, step) : 0;
    int64_t end = until > 0 ? min(count, divide_up(until, step)) : 0;
    return first < end ? (span){first, end - first} : (span){0, 0};
}

// The cycles that it takes to visit each tap of each window.
static inline double window_cost(const geometry *shape, double per_element)
{
    const window_axis *axes = shape->axes;
    return (double)(shape->images * axes[0].windows * axes[1].windows) *
           (double)(axes[0].taps * axes[1].taps) * (per_element * (double)shape->channels + 4);
}

#endif
