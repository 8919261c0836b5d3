// Sampling images and volumes at the points of a grid.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static nn_grid_sample_options read_options(const call *call)
{
    nn_grid_sample_options options;
    nn_grid_sample_options_init(&options, sizeof options);
    options.mode = has_option(call->text, "nearest") ? NN_SAMPLE_NEAREST
                   : has_option(call->text, "cubic") ? NN_SAMPLE_CUBIC
                                                     : NN_SAMPLE_LINEAR;
    options.padding = has_option(call->text, "border")    ? NN_OUTSIDE_BORDER
                      : has_option(call->text, "reflect") ? NN_OUTSIDE_REFLECTION
                                                          : NN_OUTSIDE_ZEROS;
    options.align_corners = has_option(call->text, "corners");
    return options;
}

static nn_tensor build_sample(const call *call, const nn_tensor *x)
{
    nn_grid_sample_options options = read_options(call);
    return nn_grid_sample(x[0], x[1], &options);
}

static double moved_inside(const nn_grid_sample_options *o, double place, double size)
{
    double low = o->align_corners ? 0 : -0.5;
    double high = size - 1 - low;
    while (o->padding == NN_OUTSIDE_REFLECTION && high > low && (place < low || place > high))
        place = place < low ? 2 * low - place : 2 * high - place;
    return o->padding == NN_OUTSIDE_ZEROS ? place : fmin(fmax(place, 0), size - 1);
}

static double cubic_kernel(double distance)
{
    double d = fabs(distance);
    return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : d < 2 ? -0.75 * (d - 1) * (d - 2) * (d - 2) : 0;
}

// How much one pixel counts at a coordinate.
static double weight_of(const nn_grid_sample_options *o, double coordinate, int64_t pixel,
                        int64_t pixels)
{
    double size = (double)pixels;
    double place =
        o->align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (o->mode == NN_SAMPLE_NEAREST)
        return rint(moved_inside(o, place, size)) == (double)pixel;
    if (o->mode == NN_SAMPLE_LINEAR)
        return fmax(0, 1 - fabs(moved_inside(o, place, size) - (double)pixel));
    double sum = 0;
    for (int offset = -1; offset <= 2; offset++)
        if (moved_inside(o, floor(place) + offset, size) == (double)pixel)
            sum += cubic_kernel(floor(place) + offset - place);
    return sum;
}

static array sample_reference(const call *call, const array *x)
{
    nn_grid_sample_options options = read_options(call);
    int dimensions = x->shape.rank - 2;
    nn_shape image = without_axis(without_axis(x->shape, 0), 0);
    nn_shape shape = with_axis(without_axis(x[1].shape, dimensions + 1), 1, x->shape.sizes[1]);
    array y = new_formulas(x->dtype, shape);
    int64_t points = shape_count(without_axis(without_axis(shape, 0), 0));
    FOR_EACH(place, shape)
    {
        const double *point =
            x[1].values + (place.at[0] * points + place.flat % points) * dimensions;
        FOR_EACH(pixel, image)
        {
            double term = x->values[place.flat / points * pixel.count + pixel.flat];
            for (int i = 0; i < dimensions; i++)
                term *= weight_of(&options, point[dimensions - 1 - i], pixel.at[i], image.sizes[i]);
            y.values[place.flat] += term;
        }
        // A place is rounded to a share of the image's size, and the slope is up to twice a value.
        y.magnitudes[place.flat] = 2 * largest_size(x[0]) * (double)image.sizes[0];
    }
    return y;
}

// No point lies near the edge of a pixel or its centre, where the derivatives jump.
#define POINTS "=-0.9,0.3,0.65,-0.35,1.3,0.1,-0.15,-1.35,2.4,0.85,-2.7,0.4,0.6"

static const op_row rows[] = {
    {"grid_sample", build_sample, sample_reference, FLOATS, 2, 6,
     CALLS("*2x2x4x4 2x2x3x2" POINTS, "1x2x4x4 1x2x3x2" POINTS " border",
           "1x2x4x4 1x2x3x2" POINTS " reflect", "1x2x5x3 1x2x3x2" POINTS " reflect corners",
           "1x2x4x4 1x2x3x2" POINTS " nearest", "1x2x4x4 1x2x3x2" POINTS " cubic",
           "1x2x5x3 1x2x3x2" POINTS " cubic reflect corners", "2x1x4x2x4 2x2x1x3x3" POINTS,
           "1x1x4x2x4 1x1x2x2x3" POINTS " cubic border",
           "1x2x4x2x4 1x1x2x2x3" POINTS " nearest reflect",
           "1x1x1x1 1x2x2x2" POINTS " reflect corners", "2x2x3x3 2x0x2x2",
           "1x1x3x3 1x1x2x2=30000,0,0,-30000 values", "2x17x9x7 2x6x5x2:-1.2~1.2 values"),
     .spreads_nan = true, .gradient_cancels = true},
};

void add_sampling_cases(void)
{
    add_ops("sampling", rows, COUNT(rows));
}
