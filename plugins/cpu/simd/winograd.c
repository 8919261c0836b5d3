// The transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), a vector of channels at a time:
//
//     y = A^T [(G g G^T) * (B^T d B)] A
//
// The points are 0, +-NEAR, +-FAR and infinity. These two round several times less than 1 and 2.
#include "vector.h"

#if BITS == 32
#include "halves.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

// G's rows, which are 1, p, p^2 over the product of p's distances to the other points.
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

enum { SIDE = WINOGRAD_SIDE };

typedef void line_transform(vector *y, const vector *x);

INLINE void plus_and_minus(vector *y, vector even, vector odd, float scale)
{
    y[0] = even + scale * odd;
    y[1] = even - scale * odd;
}

// B^T: 6 to 6
INLINE void from_pixels(vector *y, const vector *x)
{
    y[0] = NEAR2 * FAR2 * x[0] + (x[4] - (NEAR2 + FAR2) * x[2]);
    plus_and_minus(y + 1, x[4] - FAR2 * x[2], x[3] - FAR2 * x[1], NEAR);
    plus_and_minus(y + 3, x[4] - NEAR2 * x[2], x[3] - NEAR2 * x[1], FAR);
    y[5] = NEAR2 * FAR2 * x[1] + (x[5] - (NEAR2 + FAR2) * x[3]);
}

// G: 3 to 6
INLINE void from_taps(vector *y, const vector *x)
{
    y[0] = ZERO_SCALE * x[0];
    plus_and_minus(y + 1, NEAR_SCALE * (x[0] + NEAR2 * x[2]), x[1], NEAR_SCALE * NEAR);
    plus_and_minus(y + 3, FAR_SCALE * (x[0] + FAR2 * x[2]), x[1], FAR_SCALE * FAR);
    y[5] = x[2];
}

// G^T: 6 to 3
INLINE void to_taps(vector *y, const vector *x)
{
    vector near = NEAR_SCALE * (x[1] + x[2]);
    vector far = FAR_SCALE * (x[3] + x[4]);
    y[0] = ZERO_SCALE * x[0] + (near + far);
    y[1] = NEAR_SCALE * NEAR * (x[1] - x[2]) + FAR_SCALE * FAR * (x[3] - x[4]);
    y[2] = NEAR2 * near + (FAR2 * far + x[5]);
}

// A: 4 to 6
INLINE void from_results(vector *y, const vector *x)
{
    y[0] = x[0];
    plus_and_minus(y + 1, x[0] + NEAR2 * x[2], x[1] + NEAR2 * x[3], NEAR);
    plus_and_minus(y + 3, x[0] + FAR2 * x[2], x[1] + FAR2 * x[3], FAR);
    y[5] = x[3];
}

// A^T: 6 to 4
INLINE void to_results(vector *y, const vector *x)
{
    vector near_sum = x[1] + x[2];
    vector near_difference = x[1] - x[2];
    vector far_sum = x[3] + x[4];
    vector far_difference = x[3] - x[4];
    y[0] = x[0] + (near_sum + far_sum);
    y[1] = NEAR * near_difference + FAR * far_difference;
    y[2] = NEAR2 * near_sum + FAR2 * far_sum;
    y[3] = NEAR2 * NEAR * near_difference + (FAR2 * FAR * far_difference + x[5]);
}

INLINE void to_points_vector(float *points, int64_t stride, void *const *square, int64_t channel,
                             int64_t count, int side, line_transform *transform, nn_dtype dtype)
{
    vector half[SIDE][SIDE];
    vector x[SIDE];
    vector y[SIDE];
    for (int i = 0; i < side; i++) {
        UNROLL
        for (int j = 0; j < side; j++)
            x[j] = load_channels(square[i * side + j], channel, count, dtype);
        transform(y, x);
        UNROLL
        for (int j = 0; j < SIDE; j++)
            half[j][i] = y[j];
    }
    for (int j = 0; j < SIDE; j++, points += SIDE * stride) {
        transform(y, half[j]);
        UNROLL
        for (int i = 0; i < SIDE; i++)
            store(points + i * stride + channel, y[i]);
    }
}

INLINE void to_points(float *points, int64_t stride, void *const *square, int64_t channels,
                      int side, line_transform *transform, nn_dtype dtype)
{
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        to_points_vector(points, stride, square, c, LANES, side, transform, dtype);
    if (c < channels)
        to_points_vector(points, stride, square, c, channels % LANES, side, transform, dtype);
}

INLINE void from_points(const float *points, int64_t stride, void *const *square, int64_t channels,
                        int side, line_transform *transform)
{
    for (int64_t c = 0; c < channels; c += LANES) {
        vector half[SIDE][SIDE];
        vector x[SIDE];
        vector y[SIDE];
        for (int j = 0; j < SIDE; j++) {
            UNROLL
            for (int i = 0; i < SIDE; i++)
                x[i] = load(points + (j * SIDE + i) * stride + c);
            transform(y, x);
            UNROLL
            for (int i = 0; i < side; i++)
                half[i][j] = y[i];
        }
        for (int i = 0; i < side; i++) {
            transform(y, half[i]);
            UNROLL
            for (int j = 0; j < side; j++)
                store((float *)square[i * side + j] + c, y[j]);
        }
    }
}

#define TRANSFORM(name, direction, ...)                                                            \
    static void name(float *points, int64_t stride, void *const *square, int64_t channels)         \
    {                                                                                              \
        direction(points, stride, square, channels, __VA_ARGS__);                                  \
    }

TRANSFORM(transform_input, to_points, WINOGRAD_SIDE, from_pixels, NN_F32)
TRANSFORM(transform_bf16_input, to_points, WINOGRAD_SIDE, from_pixels, NN_BF16)
TRANSFORM(transform_filter, to_points, WINOGRAD_TAPS, from_taps, NN_F32)
TRANSFORM(transform_output_grad, to_points, WINOGRAD_TILE, from_results, NN_F32)
TRANSFORM(transform_bf16_output_grad, to_points, WINOGRAD_TILE, from_results, NN_BF16)
TRANSFORM(transform_filter_grad, from_points, WINOGRAD_TAPS, to_taps)
TRANSFORM(transform_output, from_points, WINOGRAD_TILE, to_results)

const winograd_routines NAMED(winograd) = {{transform_input, transform_bf16_input},
                                           {transform_output_grad, transform_bf16_output_grad},
                                           transform_filter,
                                           transform_filter_grad,
                                           transform_output};

#endif
