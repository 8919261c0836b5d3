// Operators that read images between their pixels, or put patches back together.
#include "onnx/operators/windows.h"

// ---- Grids --------------------------------------------------------------------------------------

static nn_tensor grid_sample(const use *u)
{
    nn_grid_sample_options options;
    nn_grid_sample_options_init(&options, sizeof options);
    options.mode =
        (nn_sample_mode)(u->model->opset < 20 ? CHOICE(u, "mode", "bilinear", "nearest", "bicubic")
                                              : CHOICE(u, "mode", "linear", "nearest", "cubic"));
    options.padding = (nn_sample_padding)CHOICE(u, "padding_mode", "zeros", "border", "reflection");
    options.align_corners = integer_attribute(u, "align_corners", 0);
    nn_tensor x = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(x);
    x = nn_dtype_is_float(dtype) ? x : nn_cast(x, NN_F32);
    return nn_cast(nn_grid_sample(x, operand(u, 1), &options), dtype);
}

// Pixel numbers as coordinates that run from -1 to 1 between the outer edges.
static nn_tensor normalised(nn_tensor places, int64_t size)
{
    return nn_sub_scalar(nn_div_scalar(nn_add_scalar(nn_mul_scalar(places, 2), 1), (double)size),
                         1);
}

static nn_tensor affine_grid(const use *u)
{
    nn_tensor theta = at_least_f32(operand(u, 0));
    nn_shape shape = shape_from(u, integer_list(u, NULL, 1));
    int32_t sides = shape.rank - 2;
    if (sides < 2 || sides > MOST_SIDES || !shape_bytes(shape, 1, &(size_t){0}) ||
        !shapes_equal(nn_shape_of(theta), NN_SHAPE(nn_size(theta, 0), sides, sides + 1)))
        return malformed(u, "the matrices %s do not fit images %s",
                         shape_text(nn_shape_of(theta)).text, shape_text(shape).text);
    nn_dtype dtype = nn_dtype_of(theta);
    nn_shape columns = NN_SHAPE(nn_size(theta, 0), 1, 1, 1, 1);
    columns.sizes[sides + 1] = sides;
    columns.rank = sides + 2;
    nn_tensor grid = nn_reshape(nn_select(theta, 2, sides), columns);
    for (int32_t i = 0; i < sides; i++) { // x comes first, and is the last axis
        int64_t size = shape.sizes[shape.rank - 1 - i];
        nn_tensor line = integer_attribute(u, "align_corners", 0)
                             ? nn_linspace(u->nn, dtype, -1, 1, size)
                             : normalised(nn_arange(u->nn, dtype, 0, (double)size, 1), size);
        grid = nn_add(grid, nn_mul(with_trailing_ones(line, i + 1),
                                   nn_reshape(nn_select(theta, 2, i), columns)));
    }
    return nn_cast(grid, nn_dtype_of(operand(u, 0)));
}

// ---- Patches ------------------------------------------------------------------------------------

static int64_t window_count(const geometry *g, int32_t side)
{
    int64_t room = g->input[side] + g->before[side] + g->after[side] - span_of_window(g, side);
    return room < 0 ? 0 : room / g->stride[side] + 1;
}

// [taps, windows]: where each tap of each window lies along one side of the padded image.
static nn_tensor places_along(const use *u, const geometry *g, int32_t side)
{
    nn_tensor taps = nn_mul(counting(u->nn, g->size[side]), nn_integer(u->nn, g->dilation[side]));
    nn_tensor starts =
        nn_mul(counting(u->nn, window_count(g, side)), nn_integer(u->nn, g->stride[side]));
    nn_shape all = {.rank = 2 * g->dimensions};
    for (int32_t i = 0; i < g->dimensions; i++) {
        all.sizes[i] = g->size[i];
        all.sizes[g->dimensions + i] = window_count(g, i);
    }
    nn_tensor places = nn_add(with_trailing_ones(taps, all.rank - 1 - side),
                              with_trailing_ones(starts, g->dimensions - 1 - side));
    return nn_flatten(nn_flatten(nn_broadcast(places, all), g->dimensions, -1), 0, -2);
}

// A list of sizes after two ones, for the samples and the channels.
static nn_shape as_image(const use *u, int32_t index)
{
    nn_shape sizes = shape_from(u, integer_list(u, NULL, index));
    bool fits = sizes.rank <= MOST_SIDES && shape_bytes(sizes, 1, &(size_t){0});
    if (!fits)
        malformed(u, "%s is no size of an image or a block", shape_text(sizes).text);
    return fits ? with_first_axis(with_first_axis(sizes, 1), 1) : NN_SCALAR_SHAPE;
}

static nn_tensor columns_to_image(const use *u)
{
    geometry g;
    nn_shape shape = as_image(u, 1);
    if (!read_geometry(u, shape, as_image(u, 2), &g))
        return NN_NO_TENSOR;
    nn_tensor places = nn_integer(u->nn, 0);
    for (int32_t side = 0; side < g.dimensions; side++) {
        shape.sizes[2 + side] += g.before[side] + g.after[side];
        places = nn_add(nn_mul(places, nn_integer(u->nn, shape.sizes[2 + side])),
                        places_along(u, &g, side));
    }
    nn_tensor x = operand(u, 0);
    int64_t taps = nn_size(places, 0);
    if (nn_rank(x) != 3 || taps == 0 || nn_size(x, 1) % taps != 0 ||
        nn_size(x, 2) != nn_size(places, 1))
        return malformed(u, "%s does not hold %" PRId64 " blocks of %" PRId64 " pixels",
                         shape_text(nn_shape_of(x)).text, nn_size(places, 1), taps);
    shape.sizes[0] = nn_size(x, 0);
    shape.sizes[1] = nn_size(x, 1) / taps;
    nn_tensor y = nn_index_add(
        nn_flatten(nn_zeros(u->nn, nn_dtype_of(x), shape), 2, -1), 2, nn_flatten(places, 0, 1),
        nn_reshape(x, NN_SHAPE(shape.sizes[0], shape.sizes[1], nn_element_count(places))));
    y = nn_reshape(y, shape);
    for (int32_t side = 0; side < g.dimensions; side++)
        y = nn_pad(y, 2 + side, -g.before[side], -g.after[side], NN_PAD_CONSTANT, 0);
    return y;
}

// [N * groups of offsets, a group's channels, taps, windows]: what each moved tap sees.
static nn_tensor deformed_patches(const use *u, const geometry *g, int64_t groups)
{
    nn_tensor x = operand(u, 0);
    nn_tensor coordinates[MOST_SIDES];
    for (int32_t side = 0; side < g->dimensions; side++) {
        int64_t size = 1; // a power of two, so that a tap with no offset lands exactly on its pixel
        while (size < g->input[side])
            size *= 2;
        nn_tensor places = nn_sub(places_along(u, g, side), nn_integer(u->nn, g->before[side]));
        nn_tensor offsets = nn_reshape(at_least_f32(operand(u, 2)),
                                       NN_SHAPE(nn_size(x, 0) * groups, nn_size(places, 0),
                                                g->dimensions, nn_size(places, 1)));
        coordinates[g->dimensions - 1 - side] =
            normalised(nn_add(nn_select(offsets, 2, side), places), size);
        x = nn_pad(x, 2 + side, 0, size - g->input[side], NN_PAD_CONSTANT, 0);
    }
    nn_tensor grid = nn_stack(coordinates, g->dimensions, -1);
    nn_shape shape = nn_shape_of(x);
    shape.sizes[0] *= groups;
    shape.sizes[1] /= groups;
    x = nn_reshape(x, shape);
    if (g->dimensions == 3)
        return nn_squeeze(nn_grid_sample(x, nn_unsqueeze(grid, 1), NULL), NN_AXES(2));
    return nn_grid_sample(x, grid, NULL);
}

static nn_tensor deformable_convolution(const use *u)
{
    geometry g;
    nn_shape shape = input_shape(u, 0);
    nn_tensor weight = operand(u, 1);
    int64_t groups = size_attribute_or(u, "group", 1);
    int64_t offset_groups = size_attribute_or(u, "offset_group", 1);
    if (!read_geometry(u, shape, nn_shape_of(weight), &g))
        return NN_NO_TENSOR;
    if (g.dimensions == 1 || shape.sizes[1] == 0 || shape.sizes[1] % offset_groups != 0)
        return unsupported(u, "%s is no image or volume with %" PRId64 " groups of channels",
                           shape_text(shape).text, offset_groups);
    nn_tensor patches = deformed_patches(u, &g, offset_groups);
    int64_t windows = nn_size(patches, 3);
    if (has_input(u, 4))
        patches =
            nn_mul(patches, nn_reshape(operand(u, 4), NN_SHAPE(nn_size(patches, 0), 1,
                                                               nn_size(patches, 2), windows)));
    weight = nn_flatten(weight, 1, -1);
    nn_tensor y = nn_matmul(nn_reshape(weight, NN_SHAPE(groups, -1, nn_size(weight, 1))),
                            nn_reshape(patches, NN_SHAPE(shape.sizes[0], groups, -1, windows)));
    shape.sizes[1] = nn_size(weight, 0);
    for (int32_t side = 0; side < g.dimensions; side++)
        shape.sizes[2 + side] = window_count(&g, side);
    y = nn_reshape(y, shape);
    return has_input(u, 3) ? nn_add(y, with_trailing_ones(operand(u, 3), g.dimensions)) : y;
}

// ---- Regions ------------------------------------------------------------------------------------

// Along one side, the two pixels beside each sample of each bin, and their weights.
typedef struct neighbours {
    nn_tensor places[2]; // [regions, bins, samples]
    nn_tensor weights[2];
} neighbours;

typedef struct aligning {
    nn_tensor pixels; // [N * H * W, C]
    int64_t sizes[2]; // H and W
    int64_t bins[2];
    bool takes_largest;
} aligning;

// A sample that is more than a pixel outside counts as zero.
static neighbours neighbours_along(const aligning *a, int32_t side, nn_tensor start,
                                   nn_tensor length, int64_t samples)
{
    nn_context *nn = start.context;
    double last = (double)a->sizes[side] - 1;
    double count = (double)a->bins[side] * (double)samples;
    nn_tensor shares = nn_div_scalar(nn_arange(nn, nn_dtype_of(start), 0.5, count, 1), count);
    shares = nn_reshape(shares, NN_SHAPE(a->bins[side], samples));
    nn_tensor at =
        nn_add(with_trailing_ones(start, 2), nn_mul(with_trailing_ones(length, 2), shares));
    nn_tensor is_near = nn_equal(at, nn_clip_scalar(at, -1, last + 1));
    at = nn_where(is_near, nn_clip_scalar(at, 0, last), nn_zeros_like(at));
    nn_tensor low = nn_floor(at);
    nn_tensor high = nn_clip_scalar(nn_add_scalar(low, 1), 0, last);
    nn_dtype index = device_dtype(nn, NN_I64);
    return (neighbours){{nn_cast(low, index), nn_cast(high, index)},
                        {nn_mul(nn_sub(nn_add_scalar(low, 1), at), is_near), nn_sub(at, low)}};
}

// Gives [regions, bins down, bins across, C]. `starts` and `lengths` are [regions, 2], with y
// first.
static nn_tensor aligned(const aligning *a, nn_tensor images, nn_tensor starts, nn_tensor lengths,
                         const int64_t *samples)
{
    nn_context *nn = images.context;
    neighbours sides[2];
    for (int32_t side = 0; side < 2; side++)
        sides[side] = neighbours_along(a, side, nn_select(starts, 1, side),
                                       nn_select(lengths, 1, side), samples[side]);
    nn_shape down = NN_SHAPE(nn_size(starts, 0), a->bins[0], samples[0], 1, 1);
    nn_shape across = NN_SHAPE(nn_size(starts, 0), 1, 1, a->bins[1], samples[1]);
    nn_tensor top = nn_mul(with_trailing_ones(images, 4), nn_integer(nn, a->sizes[0]));
    nn_tensor all = NN_NO_TENSOR;
    for (int32_t corner = 0; corner < 4; corner++) {
        nn_tensor row = nn_add(top, nn_reshape(sides[0].places[corner / 2], down));
        nn_tensor places = nn_add(nn_mul(row, nn_integer(nn, a->sizes[1])),
                                  nn_reshape(sides[1].places[corner % 2], across));
        nn_tensor weights = nn_mul(nn_reshape(sides[0].weights[corner / 2], down),
                                   nn_reshape(sides[1].weights[corner % 2], across));
        nn_tensor part = nn_mul(nn_take(a->pixels, 0, places), nn_unsqueeze(weights, -1));
        all = corner == 0 ? part : (a->takes_largest ? nn_maximum : nn_add)(all, part);
    }
    return (a->takes_largest ? nn_max : nn_mean)(all, NN_AXES(2, 4), false);
}

// Each region gets a sample for each of its pixels, so their sizes are read.
static nn_tensor aligned_one_by_one(const use *u, const aligning *a, nn_tensor starts,
                                    nn_tensor lengths)
{
    const known *sizes = read_value(u, (value){.tensor = lengths});
    int64_t count = nn_size(starts, 0);
    nn_tensor *parts = region_allocate(u->memory, (size_t)count, sizeof *parts);
    for (int64_t i = 0; i < count && !nn_failed(u->nn); i++) {
        int64_t samples[2];
        bool is_empty = false;
        for (int32_t side = 0; side < 2; side++) {
            double wanted = ceilf((float)(real_item(sizes, 2 * i + side) / (double)a->bins[side]));
            is_empty = is_empty || !isgreater(wanted, 0);
            samples[side] = (int64_t)fmin(fmax(wanted, 1), INT32_MAX);
        }
        parts[i] =
            aligned(a, nn_slice(operand(u, 2), 0, i, i + 1, 1), nn_slice(starts, 0, i, i + 1, 1),
                    nn_slice(lengths, 0, i, i + 1, 1), samples);
        parts[i] = is_empty ? nn_zeros_like(parts[i]) : parts[i];
    }
    return nn_failed(u->nn) ? (nn_tensor){.context = u->nn} : nn_concat(parts, (int32_t)count, 0);
}

static nn_tensor roi_align(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_shape boxes = input_shape(u, 1);
    if (nn_rank(x) != 4 || !shapes_equal(boxes, NN_SHAPE(nn_element_count(operand(u, 2)), 4)))
        return malformed(u, "the images %s and the regions %s do not fit together",
                         shape_text(nn_shape_of(x)).text, shape_text(boxes).text);
    aligning a = {
        nn_flatten(nn_permute(x, NN_AXES(0, 2, 3, 1)), 0, 2),
        {nn_size(x, 2), nn_size(x, 3)},
        {size_attribute_or(u, "output_height", 1), size_attribute_or(u, "output_width", 1)},
        CHOICE(u, "mode", "avg", "max")};
    bool is_old = u->model->opset < 16 ||
                  CHOICE(u, "coordinate_transformation_mode", "half_pixel", "output_half_pixel");
    nn_tensor corners =
        nn_mul_scalar(at_least_f32(operand(u, 1)), real_attribute(u, "spatial_scale", 1));
    corners = nn_flip(
        nn_reshape(nn_sub_scalar(corners, is_old ? 0 : 0.5), NN_SHAPE(boxes.sizes[0], 2, 2)),
        NN_AXES(2));
    nn_tensor starts = nn_select(corners, 1, 0);
    nn_tensor lengths =
        nn_clip_scalar(nn_sub(nn_select(corners, 1, 1), starts), is_old ? 1 : -INFINITY, INFINITY);
    int64_t ratio = integer_attribute(u, "sampling_ratio", 0);
    int64_t samples[] = {clamp_integer(ratio, 1, INT32_MAX), clamp_integer(ratio, 1, INT32_MAX)};
    nn_tensor y = ratio > 0 || boxes.sizes[0] == 0
                      ? aligned(&a, operand(u, 2), starts, lengths, samples)
                      : aligned_one_by_one(u, &a, starts, lengths);
    return nn_cast(nn_permute(y, NN_AXES(0, 3, 1, 2)), nn_dtype_of(x));
}

const onnx_operator sampling_operators[] = {
    {"AffineGrid", 2, 2, 1, affine_grid, .attributes = "align_corners"},
    {"Col2Im", 3, 3, 1, columns_to_image, .attributes = "dilations pads strides"},
    {"DeformConv", 3, 5, 1, deformable_convolution,
     "dilations group kernel_shape offset_group pads strides", .settings = 1U << 2 | 1U << 4},
    {"GridSample", 2, 2, 1, grid_sample, "align_corners mode padding_mode",
     .settings = FROM_INPUT(1)},
    {"RoiAlign", 3, 3, 1, roi_align,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     .settings = FROM_INPUT(1)},
    {0},
};
