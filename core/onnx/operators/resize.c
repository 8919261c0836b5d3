// Resize: along each axis, every output is a weighted sum of a few inputs, worked out on the host.
#include "onnx/operators/operators.h"

enum { NEAREST, LINEAR, CUBIC };
enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP,
    HALF_PIXEL_FOR_NEAREST
};
enum { HALVES_DOWN, HALVES_UP, DOWN, UP };
enum { MOST_TAPS = 1 << 26 }; // along one axis, for all outputs together

typedef struct method {
    int32_t mode;
    int32_t coordinates;
    int32_t rounding;
    bool antialias;
    bool exclude_outside;
    double cubic;
} method;

typedef struct stretch {
    int32_t axis;
    int64_t size;
    int64_t count;
    double scale;
    double crop[2];
} stretch;

// Where an output element lies among the input's.
static double source_of(const method *how, const stretch *s, int64_t index)
{
    double x = (double)index;
    double size = (double)s->size;
    double length = s->scale * size; // not rounded to whole elements
    switch (how->coordinates) {
    case SYMMETRIC:
        return size / 2 * (1 - (double)s->count / length) + (x + 0.5) / s->scale - 0.5;
    case PYTORCH_HALF_PIXEL:
        return s->count > 1 ? (x + 0.5) / s->scale - 0.5 : 0;
    case ALIGN_CORNERS:
        return s->count > 1 ? x * (size - 1) / (length - 1) : 0;
    case ASYMMETRIC:
        return x / s->scale;
    case CROP:
        return (size - 1) * (s->crop[0] + (s->crop[1] - s->crop[0]) *
                                              (s->count > 1 ? x / (double)(s->count - 1) : 0.5));
    case HALF_PIXEL_FOR_NEAREST:
        return (x + 0.5) / s->scale;
    default:
        return (x + 0.5) / s->scale - 0.5;
    }
}

static int32_t index_within(double place, int64_t size)
{
    return (int32_t)fmin(fmax(place, 0), (double)(size - 1));
}

// A scale such as 1/3 or 0.7 is stored in f32. A place or a length that misses a multiple of one
// half by no more than that rounding was meant to hit it.
static double as_meant(double value)
{
    double half = round(2 * value) / 2;
    return fabs(value - half) <= fmin(0x1p-24 * (fabs(value) + 1), 0x1p-10) ? half : value;
}

static double rounded(const method *how, const stretch *s, double place)
{
    place = as_meant(place);
    if (how->rounding == HALVES_DOWN || how->rounding == HALVES_UP)
        return how->rounding == HALVES_DOWN ? ceil(place - 0.5) : floor(place + 0.5);
    bool is_before_opset_11 = how->rounding == ABSENT;
    return how->rounding == UP || (is_before_opset_11 && s->scale < 1) ? ceil(place) : floor(place);
}

static nn_tensor nearest(const use *u, nn_tensor x, const method *how, const stretch *s)
{
    int32_t *indices = region_allocate(u->memory, (size_t)s->count, sizeof *indices);
    bool repeats = s->count % s->size == 0 && nn_rank(x) < NN_MAX_RANK;
    for (int64_t i = 0; indices && i < s->count; i++) {
        indices[i] = index_within(rounded(how, s, source_of(how, s, i)), s->size);
        repeats = repeats && indices[i] == i / (s->count / s->size);
    }
    if (!repeats)
        return nn_take(x, s->axis, nn_from_i32(u->nn, indices, NN_SHAPE(s->count)));
    x = nn_unsqueeze(x, s->axis + 1); // a view, whose gradient is a plain sum
    nn_shape shape = nn_shape_of(x);
    shape.sizes[s->axis + 1] = s->count / s->size;
    return nn_flatten(nn_broadcast(x, shape), s->axis, s->axis + 1);
}

static double weight_at(const method *how, double distance)
{
    if (how->mode == LINEAR)
        return fmax(1 - distance, 0);
    if (distance <= 1)
        return ((how->cubic + 2) * distance - (how->cubic + 3)) * distance * distance + 1;
    return distance < 2 ? how->cubic * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

static nn_tensor interpolated(const use *u, nn_tensor x, const method *how, const stretch *s)
{
    double squeeze = how->antialias ? fmin(s->scale, 1) : 1;
    double reach = ceil((how->mode == LINEAR ? 1 : 2) / squeeze);
    if (2 * reach * (double)s->count > MOST_TAPS)
        return unsupported(u, "a scale of %g needs too many weights", s->scale);
    nn_shape shape = NN_SHAPE(s->count, 2 * (int64_t)reach);
    int64_t taps = shape.sizes[1];
    int32_t *indices = region_allocate(u->memory, (size_t)(s->count * taps), sizeof *indices);
    float *weights = region_allocate(u->memory, (size_t)(s->count * taps), sizeof *weights);
    for (int64_t i = 0; indices && weights && i < s->count; i++) {
        double place = source_of(how, s, i);
        double total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double at = floor(place) - reach + 1 + (double)tap;
            bool counts = !how->exclude_outside || (at >= 0 && at < (double)s->size);
            indices[i * taps + tap] = index_within(at, s->size);
            weights[i * taps + tap] =
                counts ? (float)weight_at(how, fabs(at - place) * squeeze) : 0;
            total += weights[i * taps + tap];
        }
        for (int64_t tap = 0; tap < taps && total != 0; tap++)
            weights[i * taps + tap] /= (float)total;
    }
    nn_tensor shares = nn_from_f32(u->nn, weights, shape);
    for (int32_t axis = s->axis + 1; axis < nn_rank(x); axis++)
        shares = nn_unsqueeze(shares, -1);
    nn_tensor windows = nn_take(x, s->axis, nn_from_i32(u->nn, indices, shape));
    return nn_sum(nn_mul(windows, shares), NN_AXES(s->axis + 1), false);
}

// For a crop that reaches past the input.
static nn_tensor outside_of(const use *u, const method *how, const stretch *s, int32_t rank)
{
    uint8_t *outside = region_allocate(u->memory, (size_t)s->count, 1);
    for (int64_t i = 0; outside && i < s->count; i++)
        outside[i] = source_of(how, s, i) < 0 || source_of(how, s, i) > (double)(s->size - 1);
    return with_trailing_ones(nn_from_data(u->nn, outside, NN_BOOL, NN_SHAPE(s->count)),
                              rank - 1 - s->axis);
}

static method method_of(const use *u)
{
    method how = {.mode = CHOICE(u, "mode", "nearest", "linear", "cubic"),
                  .coordinates = ASYMMETRIC,
                  .rounding = ABSENT};
    if (u->model->opset < 11)
        return how;
    how.coordinates = CHOICE(u, "coordinate_transformation_mode", "half_pixel",
                             "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                             "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn");
    how.rounding =
        CHOICE(u, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
    how.antialias = integer_attribute(u, "antialias", 0);
    how.exclude_outside = integer_attribute(u, "exclude_outside", 0);
    how.cubic = real_attribute(u, "cubic_coeff_a", -0.75);
    return how;
}

static const known *scales_of(const use *u)
{
    const Onnx__AttributeProto *listed = find_attribute(u->step->node, "scales");
    if (listed)
        return known_of_array(u->memory, &(nn_array){.data = listed->floats,
                                                     .dtype = NN_F32,
                                                     .shape = NN_SHAPE(listed->n_floats)});
    return known_input(u, u->model->opset < 11 ? 1 : 2);
}

// With a policy other than "stretch", all axes take the least or the greatest of their scales.
static void keep_aspect_ratio(const use *u, stretch *axes, int32_t count)
{
    int32_t policy = CHOICE(u, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    double scale = axes[0].scale;
    for (int32_t i = 0; i < count; i++)
        scale = policy == 1 ? fmin(scale, axes[i].scale) : fmax(scale, axes[i].scale);
    for (int32_t i = 0; i < count && policy != 0; i++) {
        axes[i].scale = scale;
        axes[i].count = (int64_t)fmin(scale * (double)axes[i].size + 0.5, MOST_TAPS + 1);
    }
}

// Returns the number of axes that are resized.
static int32_t read_stretches(const use *u, const method *how, stretch *axes)
{
    nn_shape shape = input_shape(u, 0);
    integers listed = integer_list(u, "axes", ABSENT);
    int32_t count = listed.is_given ? axes_within(u, listed, shape.rank).count : shape.rank;
    const known *scales = scales_of(u);
    const known *crop = how->coordinates == CROP ? known_input(u, 1) : NULL;
    integers sizes = integer_list(u, NULL, 3);
    bool has_scales = scales && scales->count > 0;
    if ((has_scales ? scales->count : sizes.count) != count || (has_scales && sizes.count > 0) ||
        (crop && crop->count != 2 * count))
        malformed(u, "there must be %d scales or else %d sizes, and a roi of twice that", count,
                  count);
    for (int32_t i = 0; i < count && !nn_failed(u->nn); i++) {
        stretch *s = &axes[i];
        s->axis = axis_within(u, item_or(listed, i, i), shape.rank);
        s->size = shape.sizes[s->axis];
        s->crop[0] = crop ? real_item(crop, i) : 0;
        s->crop[1] = crop ? real_item(crop, count + i) : 1;
        if (s->axis == sample_axis(u)) {
            s->scale = 1;
            s->count = s->size;
            continue;
        }
        s->scale = has_scales    ? real_item(scales, i)
                   : s->size > 0 ? (double)item_or(sizes, i, 0) / (double)s->size
                                 : 1;
        if (!isnormal(s->scale) || s->scale < 0 || s->scale * (double)s->size > MOST_TAPS ||
            s->size > INT32_MAX || (s->size == 0 && item_or(sizes, i, 0) != 0) ||
            !isfinite(s->crop[1] - s->crop[0]))
            malformed(u, "axis %d of %s cannot be scaled by %g", s->axis, shape_text(shape).text,
                      s->scale);
        else
            s->count =
                has_scales ? (int64_t)as_meant(s->scale * (double)s->size) : item_or(sizes, i, 0);
    }
    if (!has_scales && count > 0 && !nn_failed(u->nn))
        keep_aspect_ratio(u, axes, count);
    return nn_failed(u->nn) ? 0 : count;
}

static nn_tensor resize(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(x);
    method how = method_of(u);
    stretch axes[NN_MAX_RANK] = {0};
    int32_t count = read_stretches(u, &how, axes);
    nn_tensor outside = NN_NO_TENSOR;
    for (const stretch *s = axes; s < axes + count; s++) {
        if (s->size == 0 || (s->scale == 1 && s->crop[0] == 0 && s->crop[1] == 1))
            continue;
        x = s->count == 0         ? nn_slice(x, s->axis, 0, 0, 1)
            : how.mode == NEAREST ? nearest(u, x, &how, s)
                                  : interpolated(u, x, &how, s);
        if (how.coordinates == CROP)
            outside = outside.context ? nn_or(outside, outside_of(u, &how, s, nn_rank(x)))
                                      : outside_of(u, &how, s, nn_rank(x));
    }
    if (outside.context)
        x = nn_where(outside, nn_scalar(u->nn, real_attribute(u, "extrapolation_value", 0)), x);
    if (!nn_dtype_is_float(dtype) && nn_dtype_of(x) != dtype &&
        nn_dtype_info_of(dtype)->in_register != dtype)
        x = nn_clip_scalar(x, (double)nn_dtype_lowest(dtype), (double)nn_dtype_highest(dtype));
    return nn_cast(nn_dtype_is_float(dtype) ? x : nn_round(x), dtype);
}

const onnx_operator resize_operators[] = {
    {"Resize", 1, 4, 1, resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     .settings = FROM_INPUT(1)},
    {"Upsample", 1, 2, 1, resize, "mode scales", .settings = FROM_INPUT(1)},
    {0},
};
