// Ops that only look at their input in another way: reshape, permute, broadcast, slice.
#include "ops/builder.h"
#include "ops/definitions.h"

#include <inttypes.h>

// ---- Reshape ------------------------------------------------------------------------------------

static void reshape_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = reshaped(g->upstream[0], type_of(g->input[0]).shape);
}

nn_tensor reshaped(nn_tensor x, nn_shape shape)
{
    static const op_def op = {
        .name = "reshape", .form = FORM_RESHAPE, .gradient = reshape_gradient};
    tensor_type type = type_of(x);
    if (shape_equal(&type.shape, &shape))
        return x;
    return unary_node(&op, (tensor_type){type.dtype, shape}, x, NULL, 0);
}

nn_tensor nn_reshape(nn_tensor x, nn_shape shape)
{
    call c = call_begin(x.context, "reshape");
    tensor_type type;
    if (!read_type(c.nn, x, &type))
        return call_abandon(c);
    tensor_type result = {type.dtype, shape};
    int32_t open_axis = NN_NONE;
    for (int32_t axis = 0; axis < shape.rank && axis < NN_MAX_RANK; axis++) {
        if (shape.sizes[axis] != -1)
            continue;
        if (open_axis != NN_NONE)
            return call_fail(c, NN_ERROR_SHAPE, "only one size may be -1, but axes %d and %d are",
                             open_axis, axis);
        open_axis = axis;
        result.shape.sizes[axis] = 1;
    }
    if (!check_new_type(c.nn, &result))
        return call_abandon(c);
    int64_t count = shape_count(&type.shape);
    int64_t known = shape_count(&result.shape);
    if (open_axis == NN_NONE ? known != count : known == 0 || count % known != 0)
        return call_fail(c, NN_ERROR_SHAPE, "%s has %" PRId64 " elements, which do not make %s",
                         shape_text(type.shape).text, count, shape_text(shape).text);
    if (open_axis != NN_NONE)
        result.shape.sizes[open_axis] = count / known;
    return call_return(c, reshaped(x, result.shape));
}

nn_tensor nn_flatten(nn_tensor x, int32_t first, int32_t last)
{
    call c = call_begin(x.context, "flatten");
    tensor_type type;
    if (!read_type(c.nn, x, &type))
        return call_abandon(c);
    nn_shape shape = type.shape.rank ? type.shape : NN_SHAPE(1);
    if (!read_axis(c.nn, &shape, &first) || !read_axis(c.nn, &shape, &last))
        return call_abandon(c);
    if (first > last)
        return call_fail(c, NN_ERROR_ARGUMENT, "axis %d comes after axis %d in %s", first, last,
                         shape_text(shape).text);
    shape.sizes[last] = sizes_product(&shape, first, last + 1);
    return call_return(c, reshaped(x, shape_without_axes(&shape, (1U << last) - (1U << first))));
}

nn_tensor nn_squeeze(nn_tensor x, nn_axes axes)
{
    call c = call_begin(x.context, "squeeze");
    bool any = axes.count == -1;
    tensor_type type;
    uint32_t mask;
    if (!read_type(c.nn, x, &type) || !read_axes(c.nn, &type.shape, &axes, &mask))
        return call_abandon(c);
    for (int32_t axis = 0; axis < type.shape.rank; axis++) {
        if (!has_axis(mask, axis) || type.shape.sizes[axis] == 1)
            continue;
        if (!any)
            return call_fail(c, NN_ERROR_SHAPE, "axis %d of %s does not have size 1", axis,
                             shape_text(type.shape).text);
        mask ^= 1U << axis;
    }
    return call_return(c, reshaped(x, shape_without_axes(&type.shape, mask)));
}

nn_tensor nn_unsqueeze(nn_tensor x, int32_t axis)
{
    call c = call_begin(x.context, "unsqueeze");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !check_spare_axis(c.nn, &type.shape))
        return call_abandon(c);
    nn_shape shape = {.rank = type.shape.rank + 1};
    if (axis < -shape.rank || axis >= shape.rank)
        return call_fail(c, NN_ERROR_ARGUMENT, "%s has no place for a new axis %d",
                         shape_text(type.shape).text, axis);
    axis += axis < 0 ? shape.rank : 0;
    for (int32_t i = 0; i < shape.rank; i++)
        shape.sizes[i] = i == axis ? 1 : type.shape.sizes[i - (i > axis)];
    return call_return(c, reshaped(x, shape));
}

// ---- Permute ------------------------------------------------------------------------------------

static void permute_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_axes inverse = {.count = g->attribute_count};
    for (int32_t axis = 0; axis < inverse.count; axis++)
        inverse.axes[g->attribute[axis].integer] = axis;
    gradients[0] = nn_permute(g->upstream[0], inverse);
}

const op_def op_permute = {.name = "permute", .form = FORM_PERMUTE, .gradient = permute_gradient};

nn_tensor nn_permute(nn_tensor x, nn_axes order)
{
    call c = call_begin(x.context, "permute");
    tensor_type type;
    uint32_t mask;
    if (!read_type(c.nn, x, &type) || !read_axes(c.nn, &type.shape, &order, &mask))
        return call_abandon(c);
    if (order.count != type.shape.rank)
        return call_fail(c, NN_ERROR_ARGUMENT, "the order names %d axes, but %s has %d",
                         order.count, shape_text(type.shape).text, type.shape.rank);
    tensor_type result = type;
    nn_number attributes[NN_MAX_RANK];
    bool moves = false;
    for (int32_t axis = 0; axis < order.count; axis++) {
        attributes[axis] = integer(order.axes[axis]);
        result.shape.sizes[axis] = type.shape.sizes[order.axes[axis]];
        moves |= order.axes[axis] != axis;
    }
    return call_return(c, moves ? unary_node(&op_permute, result, x, attributes, order.count) : x);
}

nn_tensor nn_transpose(nn_tensor x, int32_t first, int32_t second)
{
    call c = call_begin(x.context, "transpose");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &first) ||
        !read_axis(c.nn, &type.shape, &second))
        return call_abandon(c);
    nn_axes order = {.count = type.shape.rank};
    for (int32_t axis = 0; axis < order.count; axis++)
        order.axes[axis] = axis == first ? second : axis == second ? first : axis;
    return call_return(c, nn_permute(x, order));
}

nn_tensor moved_axis(nn_tensor x, int32_t from, int32_t to)
{
    nn_axes order = {.count = type_of(x).shape.rank};
    for (int32_t axis = 0; axis < order.count; axis++) {
        int32_t among_others = axis - (axis > to);
        order.axes[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    return from == to ? x : nn_permute(x, order);
}

nn_tensor transposed(nn_tensor x)
{
    return nn_transpose(x, -2, -1);
}

bool is_transposed(nn_tensor x)
{
    const node *view = node_of(x.context, x);
    if (!view)
        return false;
    int64_t rows = view->type.shape.rank - 2;
    int64_t columns = rows + 1;
    // A cast and an assembly are stored in the order of their first input.
    for (; view->op == &op_permute || view->op == &op_cast || view->op == &op_assemble;
         view = view->inputs[0]) {
        if (view->op != &op_permute)
            continue;
        rows = view->attributes[rows].integer;
        columns = view->attributes[columns].integer;
    }
    return rows > columns;
}

nn_tensor to_rows(nn_tensor x, int32_t axis)
{
    nn_shape shape = type_of(x).shape;
    nn_shape others = shape_with_size(shape, axis, 1);
    nn_shape rows = NN_SHAPE(shape_count(&others), shape.sizes[axis]);
    return reshaped(moved_axis(x, axis, shape.rank - 1), rows);
}

nn_tensor from_rows(nn_tensor rows, const nn_shape *shape, int32_t axis)
{
    nn_shape moved = shape_without_axes(shape, 1U << axis);
    moved.sizes[moved.rank++] = shape->sizes[axis];
    return moved_axis(reshaped(rows, moved), shape->rank - 1, axis);
}

// ---- Broadcast ----------------------------------------------------------------------------------

static void broadcast_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = summed_to(g->upstream[0], type_of(g->input[0]).shape);
}

static nn_shape with_leading_ones(const nn_shape *shape, int32_t rank)
{
    nn_shape result = {.rank = rank};
    int32_t added = rank - shape->rank;
    for (int32_t axis = 0; axis < rank; axis++)
        result.sizes[axis] = axis < added ? 1 : shape->sizes[axis - added];
    return result;
}

const op_def op_broadcast = {
    .name = "broadcast", .form = FORM_BROADCAST, .gradient = broadcast_gradient};

nn_tensor expanded(nn_tensor x, nn_shape shape)
{
    tensor_type type = type_of(x);
    if (type.shape.rank < shape.rank) {
        type.shape = with_leading_ones(&type.shape, shape.rank);
        x = reshaped(x, type.shape);
    }
    if (shape_equal(&type.shape, &shape))
        return x;
    return unary_node(&op_broadcast, (tensor_type){type.dtype, shape}, x, NULL, 0);
}

nn_tensor summed_to(nn_tensor x, nn_shape shape)
{
    nn_shape grown = type_of(x).shape;
    nn_shape aligned = with_leading_ones(&shape, grown.rank);
    uint32_t mask = 0;
    for (int32_t axis = 0; axis < grown.rank; axis++)
        mask |= (uint32_t)(aligned.sizes[axis] != grown.sizes[axis]) << axis;
    return reshaped(reduced(x, NN_REDUCE_SUM, mask), shape);
}

nn_tensor nn_broadcast(nn_tensor x, nn_shape shape)
{
    call c = call_begin(x.context, "broadcast");
    tensor_type type;
    if (!read_type(c.nn, x, &type))
        return call_abandon(c);
    int32_t added = shape.rank <= NN_MAX_RANK ? shape.rank - type.shape.rank : -1;
    for (int32_t axis = 0; added >= 0 && axis < type.shape.rank; axis++)
        if (shape.sizes[added + axis] == -1)
            shape.sizes[added + axis] = type.shape.sizes[axis];
    if (!check_new_type(c.nn, &(tensor_type){type.dtype, shape}))
        return call_abandon(c);
    if (!shape_fits(&type.shape, &shape))
        return call_fail(c, NN_ERROR_SHAPE, "%s does not broadcast to %s",
                         shape_text(type.shape).text, shape_text(shape).text);
    return call_return(c, expanded(x, shape));
}

nn_tensor nn_tile(nn_tensor x, nn_shape repeats)
{
    call c = call_begin(x.context, "tile");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !check_new_type(c.nn, &(tensor_type){type.dtype, repeats}))
        return call_abandon(c);
    int32_t rank = repeats.rank > type.shape.rank ? repeats.rank : type.shape.rank;
    nn_shape shape = with_leading_ones(&type.shape, rank);
    repeats = with_leading_ones(&repeats, rank);
    for (int32_t axis = 0; axis < rank; axis++) {
        if (repeats.sizes[axis] == 1)
            continue;
        nn_shape copies = NN_SHAPE(sizes_product(&shape, 0, axis), repeats.sizes[axis],
                                   shape.sizes[axis], sizes_product(&shape, axis + 1, rank));
        if (!check_new_type(c.nn, &(tensor_type){type.dtype, copies}))
            return call_abandon(c);
        x = expanded(reshaped(x, shape_with_size(copies, 1, 1)), copies);
        shape.sizes[axis] *= repeats.sizes[axis];
    }
    return call_return(c, reshaped(x, shape));
}

// ---- Slice --------------------------------------------------------------------------------------

static void slice_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor inputs[] = {g->upstream[0], g->input[g->input_count - 1]};
    nn_number attributes[] = {g->attribute[0], g->attribute[2], g->attribute[1]};
    gradients[0] =
        add_node(g->nn, &op_assemble, type_of(g->input[0]), inputs, g->input_count, attributes, 3);
}

const op_def op_slice = {.name = "slice", .form = FORM_SLICE, .gradient = slice_gradient};

nn_tensor shifted_slice(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step,
                        nn_tensor shift)
{
    tensor_type type = type_of(x);
    if (count == type.shape.sizes[axis] && (step == 1 || count <= 1))
        return x;
    type.shape.sizes[axis] = count;
    nn_number attributes[] = {integer(axis), integer(start), integer(count > 1 ? step : 1)};
    return add_node(x.context, &op_slice, type, (nn_tensor[]){x, shift}, is_given(shift) ? 2 : 1,
                    attributes, 3);
}

nn_tensor sliced(nn_tensor x, int32_t axis, int64_t start, int64_t count)
{
    return shifted_slice(x, axis, start, count, 1, NN_NO_TENSOR);
}

nn_tensor strided(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step)
{
    return shifted_slice(x, axis, start, count, step, NN_NO_TENSOR);
}

// A user's start is data, so that a loop over batches or time steps needs only one plan. In a
// compiled step it can never change, and a fixed one fuses better.
static nn_tensor slice_from(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step)
{
    int64_t size = type_of(x).shape.sizes[axis];
    if (count == 0 || count == size || is_tracing(x.context))
        return strided(x, axis, count ? start : 0, count, step);
    int64_t first = step < 0 ? (count - 1) * -step : 0; // leaves a shift that is not negative
    nn_tensor shift = add_scalar(x.context, counting_dtype(size), integer(start - first), false);
    return shifted_slice(x, axis, first, count, step, shift);
}

nn_tensor nn_slice(nn_tensor x, int32_t axis, int64_t start, int64_t stop, int64_t step)
{
    call c = call_begin(x.context, "slice");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    if (step == 0)
        return call_fail(c, NN_ERROR_ARGUMENT, "the step must not be 0");
    int64_t size = type.shape.sizes[axis];
    int64_t lowest = step < 0 ? -1 : 0;
    start = clamp_integer(start < 0 ? start + size : start, lowest, size + lowest);
    stop = clamp_integer(stop < 0 ? stop + size : stop, lowest, size + lowest);
    step = clamp_integer(step, -size - 1, size + 1);
    int64_t span = step < 0 ? start - stop : stop - start;
    int64_t count = span > 0 ? (span - 1) / (step < 0 ? -step : step) + 1 : 0;
    return call_return(c, slice_from(x, axis, start, count, step));
}

nn_tensor nn_select(nn_tensor x, int32_t axis, int64_t index)
{
    call c = call_begin(x.context, "select");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    int64_t size = type.shape.sizes[axis];
    if (index < -size || index >= size)
        return call_fail(c, NN_ERROR_INDEX, "index %" PRId64 " is out of range for axis %d of %s",
                         index, axis, shape_text(type.shape).text);
    nn_tensor one = slice_from(x, axis, index < 0 ? index + size : index, 1, 1);
    return call_return(c, reshaped(one, shape_without_axes(&type.shape, 1U << axis)));
}

nn_tensor nn_flip(nn_tensor x, nn_axes axes)
{
    call c = call_begin(x.context, "flip");
    tensor_type type;
    uint32_t mask;
    if (!read_type(c.nn, x, &type) || !read_axes(c.nn, &type.shape, &axes, &mask))
        return call_abandon(c);
    for (int32_t i = 0; i < axes.count; i++) {
        int64_t size = type.shape.sizes[axes.axes[i]];
        x = strided(x, axes.axes[i], size - 1, size, -1);
    }
    return call_return(c, x);
}
