// Operators that rearrange elements, or make a tensor from a shape.
#include "base/elements.h"
#include "onnx/operators/operators.h"

// ---- New shapes ---------------------------------------------------------------------------------

static nn_shape shape_for_reshape(const use *u, nn_shape old)
{
    nn_shape asked = shape_from(u, integer_list(u, NULL, 1));
    nn_shape shape = asked;
    int32_t open_axis = ABSENT;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        if (shape.sizes[axis] == 0 && !integer_attribute(u, "allowzero", 0))
            shape.sizes[axis] = axis < old.rank ? old.sizes[axis] : -2;
        if (shape.sizes[axis] == -1 && open_axis == ABSENT) {
            open_axis = axis;
            shape.sizes[axis] = 1;
        }
    }
    size_t known_count = 0;
    size_t count = (size_t)shape_elements(old);
    bool fits =
        shape_bytes(shape, 1, &known_count) &&
        (open_axis == ABSENT ? known_count == count : known_count > 0 && count % known_count == 0);
    if (!fits)
        malformed(u, "cannot reshape %s to %s", shape_text(old).text, shape_text(asked).text);
    else if (open_axis != ABSENT)
        shape.sizes[open_axis] = (int64_t)(count / known_count);
    return fits ? shape : old;
}

static nn_shape shape_for_flatten(const use *u, nn_shape old)
{
    int64_t given = integer_attribute(u, "axis", 1);
    int32_t axis = given == old.rank ? old.rank : axis_within(u, given, old.rank);
    return NN_SHAPE(sizes_product(&old, 0, axis), sizes_product(&old, axis, old.rank));
}

static bool is_listed(nn_axes axes, int32_t axis)
{
    for (int32_t i = 0; i < axes.count; i++)
        if (axes.axes[i] == axis)
            return true;
    return false;
}

static nn_shape shape_for_squeeze(const use *u, nn_shape old)
{
    nn_axes axes = axes_within(u, integer_list(u, "axes", 1), old.rank);
    nn_shape shape = {0};
    for (int32_t axis = 0; axis < old.rank; axis++) {
        if (is_listed(axes, axis) && old.sizes[axis] != 1)
            malformed(u, "axis %d of %s does not have size 1", axis, shape_text(old).text);
        if (old.sizes[axis] != 1 || (axes.count > 0 && !is_listed(axes, axis)))
            shape.sizes[shape.rank++] = old.sizes[axis];
    }
    return shape;
}

static nn_shape shape_for_unsqueeze(const use *u, nn_shape old)
{
    integers added = integer_list(u, "axes", 1);
    if (!added.is_given)
        malformed(u, "the axes are missing");
    if (added.count > NN_MAX_RANK - old.rank) {
        unsupported(u, "%s cannot have %d more axes: the greatest rank is %d", shape_text(old).text,
                    added.count, NN_MAX_RANK);
        return old;
    }
    nn_shape shape = {.rank = old.rank + added.count};
    nn_axes axes = axes_within(u, added, shape.rank);
    for (int32_t axis = 0, next = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = is_listed(axes, axis) || next == old.rank ? 1 : old.sizes[next++];
    return shape;
}

nn_shape reshaped_by(const use *u)
{
    nn_shape old = input_shape(u, 0);
    if (step_is(u->step, "Reshape"))
        return shape_for_reshape(u, old);
    if (step_is(u->step, "Flatten"))
        return shape_for_flatten(u, old);
    return step_is(u->step, "Squeeze") ? shape_for_squeeze(u, old) : shape_for_unsqueeze(u, old);
}

static nn_tensor reshape(const use *u)
{
    return nn_reshape(operand(u, 0), reshaped_by(u));
}

nn_shape expanded_by(const use *u)
{
    nn_shape shape = input_shape(u, 0);
    nn_shape asked = shape_from(u, integer_list(u, NULL, 1));
    if (sample_axis(u) != ABSENT && shape.rank - sample_axis(u) <= asked.rank)
        asked.sizes[asked.rank - shape.rank + sample_axis(u)] = 1;
    if (!shape_bytes(asked, 1, &(size_t){0}) || !shape_broadcast(&shape, &asked))
        malformed(u, "cannot expand %s to %s", shape_text(shape).text, shape_text(asked).text);
    return shape;
}

static nn_tensor expand(const use *u)
{
    return nn_broadcast(operand(u, 0), expanded_by(u));
}

static nn_tensor tile(const use *u)
{
    nn_shape repeats = shape_from(u, integer_list(u, NULL, 1));
    if (repeats.rank != input_shape(u, 0).rank)
        return malformed(u, "%s cannot be repeated %s times", shape_text(input_shape(u, 0)).text,
                         shape_text(repeats).text);
    return nn_tile(operand(u, 0), repeats);
}

// ---- New orders ---------------------------------------------------------------------------------

nn_axes permutation_of(const use *u)
{
    int32_t rank = input_shape(u, 0).rank;
    integers given = integer_list(u, "perm", ABSENT);
    nn_axes order = axes_within(u, given, rank);
    for (; !given.is_given && order.count < rank; order.count++)
        order.axes[order.count] = rank - 1 - order.count;
    if (order.count != rank)
        malformed(u, "the permutation has %d axes, and the input %d", order.count, rank);
    return order;
}

static nn_tensor transpose(const use *u)
{
    return nn_permute(operand(u, 0), permutation_of(u));
}

static nn_tensor move_blocks(const use *u, bool to_space)
{
    nn_tensor x = operand(u, 0);
    nn_shape shape = nn_shape_of(x);
    int64_t block = size_attribute(u, "blocksize");
    bool channels_first = CHOICE(u, "mode", "DCR", "CRD");
    const int64_t *sizes = shape.sizes;
    if (shape.rank != 4 || nn_element_count(x) == 0 ||
        (to_space ? sizes[1] % (block * block) : sizes[2] % block + sizes[3] % block) != 0)
        return malformed(u, "%s does not divide into blocks of %" PRId64, shape_text(shape).text,
                         block);
    if (to_space) {
        int64_t channels = sizes[1] / (block * block);
        x = channels_first
                ? nn_permute(
                      nn_reshape(x, NN_SHAPE(sizes[0], channels, block, block, sizes[2], sizes[3])),
                      NN_AXES(0, 1, 4, 2, 5, 3))
                : nn_permute(
                      nn_reshape(x, NN_SHAPE(sizes[0], block, block, channels, sizes[2], sizes[3])),
                      NN_AXES(0, 3, 4, 1, 5, 2));
        return nn_reshape(x, NN_SHAPE(sizes[0], channels, sizes[2] * block, sizes[3] * block));
    }
    x = nn_reshape(x,
                   NN_SHAPE(sizes[0], sizes[1], sizes[2] / block, block, sizes[3] / block, block));
    x = nn_permute(x, channels_first ? NN_AXES(0, 1, 3, 5, 2, 4) : NN_AXES(0, 3, 5, 1, 2, 4));
    return nn_reshape(x, NN_SHAPE(sizes[0], -1, sizes[2] / block, sizes[3] / block));
}

static nn_tensor depth_to_space(const use *u)
{
    return move_blocks(u, true);
}

static nn_tensor space_to_depth(const use *u)
{
    return move_blocks(u, false);
}

// ---- Parts --------------------------------------------------------------------------------------

slicing slicing_of(const use *u)
{
    slicing cut = {.shape = input_shape(u, 0)};
    integers starts = integer_list(u, "starts", 1);
    integers ends = integer_list(u, "ends", 2);
    integers axes = integer_list(u, "axes", 3);
    integers steps = integer_list(u, NULL, 4);
    for (int32_t axis = 0; axis < cut.shape.rank; axis++)
        cut.step[axis] = 1;
    axes_within(u, axes, cut.shape.rank);
    if (!starts.is_given || ends.count != starts.count ||
        (axes.is_given && axes.count != starts.count) ||
        (steps.is_given && steps.count != starts.count))
        malformed(u, "the starts, ends, axes and steps must be lists of one length");
    for (int32_t i = 0; i < starts.count; i++) {
        int32_t axis = axis_within(u, item_or(axes, i, i), cut.shape.rank);
        int64_t size = cut.shape.sizes[axis];
        int64_t stride = clamp_integer(item_or(steps, i, 1), -size - 1, size + 1);
        if (stride == 0)
            malformed(u, "a step is 0");
        if (nn_failed(u->nn) || stride == 0)
            break;
        if (axis == sample_axis(u))
            continue;
        int64_t back = stride < 0;
        int64_t start =
            clamp_integer(starts.items[i] + (starts.items[i] < 0 ? size : 0), 0, size - back);
        int64_t end =
            clamp_integer(ends.items[i] + (ends.items[i] < 0 ? size : 0), -back, size - back);
        int64_t length = size == 0 ? 0 : back ? start - end : end - start;
        cut.shape.sizes[axis] = length > 0 ? (length - 1) / (back ? -stride : stride) + 1 : 0;
        cut.start[axis] = start;
        cut.step[axis] = stride;
    }
    return cut;
}

static nn_tensor slice(const use *u)
{
    nn_tensor x = operand(u, 0);
    slicing cut = slicing_of(u);
    for (int32_t axis = 0; axis < cut.shape.rank; axis++) {
        int64_t stop = cut.start[axis] + cut.shape.sizes[axis] * cut.step[axis];
        x = nn_slice(x, axis, cut.start[axis], stop < 0 ? INT64_MIN : stop, cut.step[axis]);
    }
    return x;
}

// With no sizes, the parts are equal but for a shorter end.
static nn_tensor split(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    int32_t count = u->step->output_count;
    integers given = integer_list(u, "split", 1);
    int64_t *sizes = region_allocate(u->memory, (size_t)count, sizeof *sizes);
    nn_tensor *parts = region_allocate(u->memory, (size_t)count, sizeof *parts);
    if (!sizes || !parts ||
        (given.is_given ? given.count : integer_attribute(u, "num_outputs", count)) != count)
        return malformed(u, "the number of parts is not that of the %d outputs", count);
    int64_t size = nn_size(x, axis);
    int64_t usual = (size + count - 1) / count;
    for (int32_t i = 0; i < count; i++)
        sizes[i] = item_or(given, i, clamp_integer(size - i * usual, 0, usual));
    nn_split(x, axis, sizes, count, parts);
    for (int32_t i = 1; i < count; i++)
        set_output(u, i, parts[i]);
    return parts[0];
}

static nn_tensor concat(const use *u)
{
    int32_t count = u->step->input_count;
    nn_tensor *parts = region_allocate(u->memory, (size_t)count, sizeof *parts);
    if (!parts || !has_attribute(u, "axis"))
        return malformed(u, "the attribute \"axis\" is missing");
    for (int32_t i = 0; i < count; i++)
        parts[i] = operand(u, i);
    return nn_concat(parts, count,
                     axis_within(u, integer_attribute(u, "axis", 0), nn_rank(parts[0])));
}

// Reflecting or wrapping may go round more than once, which nn_pad does not do.
static nn_tensor padded_periodically(nn_tensor x, int32_t axis, int64_t before, int64_t after,
                                     nn_pad_mode mode)
{
    x = nn_pad(x, axis, before < 0 ? before : 0, after < 0 ? after : 0, NN_PAD_CONSTANT, 0);
    before = clamp_integer(before, 0, INT32_MAX);
    after = clamp_integer(after, 0, INT32_MAX);
    int64_t size = nn_size(x, axis);
    if (mode == NN_PAD_REPLICATE || size == 0 || (before < size && after < size))
        return nn_pad(x, axis, before, after, mode, 0);
    nn_context *nn = x.context;
    int64_t period = mode == NN_PAD_REFLECT && size > 1 ? 2 * size - 2 : size;
    nn_tensor places = nn_mod(nn_sub(counting(nn, before + size + after), nn_integer(nn, before)),
                              nn_integer(nn, period));
    return nn_take(x, axis,
                   mode == NN_PAD_REFLECT
                       ? nn_minimum(places, nn_sub(nn_integer(nn, period), places))
                       : places);
}

// A fill that is not on the host, or that a double cannot hold, is selected as a tensor.
static nn_tensor padded_with_fill(const use *u, nn_tensor x, int32_t axis, int64_t before,
                                  int64_t after)
{
    if (!has_input(u, 2) || shape_elements(input_shape(u, 2)) == 0)
        return nn_pad(x, axis, before, after, NN_PAD_CONSTANT, real_attribute(u, "value", 0));
    if (u->values[u->step->inputs[2]].host &&
        (nn_dtype_is_float(nn_dtype_of(x)) || fabs(real_input(u, 2, 0)) <= INT32_MAX))
        return nn_pad(x, axis, before, after, NN_PAD_CONSTANT, real_input(u, 2, 0));
    nn_tensor is_old =
        nn_pad(nn_ones(u->nn, NN_BOOL, nn_shape_of(x)), axis, before, after, NN_PAD_CONSTANT, 0);
    return nn_where(is_old, nn_pad(x, axis, before, after, NN_PAD_CONSTANT, 0),
                    nn_cast(nn_reshape(operand(u, 2), NN_SCALAR_SHAPE), nn_dtype_of(x)));
}

static nn_tensor pad(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_pad_mode mode = (nn_pad_mode)CHOICE(u, "mode", "constant", "reflect", "edge", "wrap");
    integers amounts = integer_list(u, "pads", 1);
    integers axes = integer_list(u, NULL, 3);
    int32_t count = axes.is_given ? axes_within(u, axes, nn_rank(x)).count : nn_rank(x);
    if (amounts.count != 2 * count)
        return malformed(u, "%d axes need %d pads, not %d", count, 2 * count, amounts.count);
    for (int32_t i = 0; i < count; i++) {
        int32_t axis = axis_within(u, item_or(axes, i, i), nn_rank(x));
        x = mode == NN_PAD_CONSTANT
                ? padded_with_fill(u, x, axis, amounts.items[i], amounts.items[count + i])
                : padded_periodically(x, axis, amounts.items[i], amounts.items[count + i], mode);
    }
    return x;
}

// What is odd in an amount is cut from the end, or added there.
static nn_tensor center_crop_pad(const use *u)
{
    nn_tensor x = operand(u, 0);
    integers sizes = integer_list(u, NULL, 1);
    integers listed = integer_list(u, "axes", ABSENT);
    nn_axes axes = listed.is_given ? axes_within(u, listed, nn_rank(x)) : axes_from(0, nn_rank(x));
    if (sizes.count != axes.count || !shape_bytes(shape_from(u, sizes), 1, &(size_t){0}))
        return malformed(u, "%d axes need as many sizes, none of them negative", axes.count);
    for (int32_t i = 0; i < axes.count; i++) {
        int64_t amount = sizes.items[i] - nn_size(x, axes.axes[i]);
        x = nn_pad(x, axes.axes[i], amount / 2, amount - amount / 2, NN_PAD_CONSTANT, 0);
    }
    return x;
}

static nn_tensor triangle(const use *u)
{
    return (integer_attribute(u, "upper", 1) ? nn_triu : nn_tril)(operand(u, 0),
                                                                  integer_input(u, 1, 0));
}

// ---- New tensors --------------------------------------------------------------------------------

static nn_tensor on_the_host(const use *u)
{
    return malformed(u, "its output has no name");
}

static nn_tensor constant_of_shape(const use *u)
{
    nn_shape shape = shape_from(u, integer_list(u, NULL, 0));
    const Onnx__AttributeProto *fill = find_attribute(u->step->node, "value");
    nn_array array;
    if (!fill)
        return nn_zeros(u->nn, NN_F32, shape);
    if (!fill->t || !settle_tensor(&u->model->to, u->memory, fill->t, NULL, &array) ||
        shape_elements(array.shape) != 1)
        return malformed(u, "the value must be a tensor of one element");
    double element = element_real(array.data, array.dtype, 0);
    if (array.dtype != NN_I64 || fabs(element) <= INT32_MAX)
        return nn_full(u->nn, device_dtype(u->nn, array.dtype), shape, element);
    array.shape.rank = 0;
    return nn_broadcast(upload_array(&u->model->to, &array), shape);
}

// A double would round the ends.
static uint64_t whole_range_length(int64_t start, int64_t limit, int64_t delta)
{
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t distance = (uint64_t)limit - (uint64_t)start;
    return delta > 0 ? (distance - 1) / (uint64_t)delta + 1
                     : (-distance - 1) / -(uint64_t)delta + 1;
}

int64_t range_length(const use *u)
{
    double start = real_input(u, 0, 0);
    double limit = real_input(u, 1, 0);
    double delta = real_input(u, 2, 1);
    const known *step_size = known_input(u, 2);
    if (step_size && isfinite(start) && isfinite(limit) && isnormal(delta) &&
        (limit - start) / delta < 0x1p48)
        return nn_dtype_is_float(step_size->dtype)
                   ? (int64_t)fmax(ceil((limit - start) / delta), 0)
                   : (int64_t)whole_range_length(integer_input(u, 0, 0), integer_input(u, 1, 0),
                                                 integer_input(u, 2, 1));
    malformed(u, "cannot count from %g to %g in steps of %g", start, limit, delta);
    return 0;
}

static nn_tensor range(const use *u)
{
    nn_tensor start = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(start);
    nn_tensor steps = nn_arange(u->nn, nn_dtype_is_float(dtype) && dtype != NN_F64 ? NN_F32 : dtype,
                                0, (double)range_length(u), 1);
    return nn_cast(
        nn_add(nn_mul(steps, nn_flatten(operand(u, 2), 0, -1)), nn_flatten(start, 0, -1)), dtype);
}

static nn_tensor eye_like(const use *u)
{
    nn_tensor x = operand(u, 0);
    if (nn_rank(x) != 2)
        return malformed(u, "the input must be a matrix, but is %s",
                         shape_text(nn_shape_of(x)).text);
    int64_t diagonal = integer_attribute(u, "k", 0);
    nn_dtype dtype = device_dtype(u->nn, dtype_attribute(u, "dtype", nn_dtype_of(x)));
    return nn_tril(nn_triu(nn_ones(u->nn, dtype, nn_shape_of(x)), diagonal), diagonal);
}

const onnx_operator shape_operators[] = {
    {"CenterCropPad", 2, 2, 1, center_crop_pad, .attributes = "axes"},
    {"Concat", 1, ANY_NUMBER, 1, concat, .attributes = "axis"},
    {"Constant", 0, 0, 1, on_the_host,
     .attributes = "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", 1, 1, 1, constant_of_shape, .attributes = "value"},
    {"DepthToSpace", 1, 1, 1, depth_to_space, .attributes = "blocksize mode"},
    {"Expand", 2, 2, 1, expand, .attributes = ""},
    {"EyeLike", 1, 1, 1, eye_like, "dtype k", .settings = FROM_INPUT(0)},
    {"Flatten", 1, 1, 1, reshape, .attributes = "axis"},
    {"Pad", 1, 4, 1, pad, "mode pads value", .settings = FROM_INPUT(1)},
    {"Range", 3, 3, 1, range, "stash_type", .settings = FROM_INPUT(0)},
    {"Reshape", 2, 2, 1, reshape, .attributes = "allowzero"},
    {"Shape", 1, 1, 1, on_the_host, .attributes = "start end"},
    {"Size", 1, 1, 1, on_the_host, .attributes = ""},
    {"Slice", 1, 5, 1, slice, .attributes = "starts ends axes"},
    {"SpaceToDepth", 1, 1, 1, space_to_depth, .attributes = "blocksize mode"},
    {"Split", 1, 2, ANY_NUMBER, split, .attributes = "axis split num_outputs"},
    {"Squeeze", 1, 2, 1, reshape, .attributes = "axes"},
    {"Tile", 2, 2, 1, tile, .attributes = ""},
    {"Transpose", 1, 1, 1, transpose, .attributes = "perm"},
    {"Trilu", 1, 2, 1, triangle, .attributes = "upper"},
    {"Unsqueeze", 1, 2, 1, reshape, .attributes = "axes"},
    {0},
};
