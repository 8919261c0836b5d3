// Operators that read or write at indices.
#include "onnx/operators/operators.h"

// ONNX's indices may count from the end. One that is out of range stays as it is, for the message.
static nn_tensor from_front(nn_tensor indices, int64_t size)
{
    nn_tensor moved = nn_add(indices, nn_integer(indices.context, size));
    nn_tensor zero = nn_integer(indices.context, 0);
    return nn_where(nn_and(nn_less(indices, zero), nn_greater_equal(moved, zero)), moved, indices);
}

static nn_tensor gather(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    const known *fixed = u->values[u->step->inputs[1]].host;
    if (fixed && fixed->shape.rank == 0 && !nn_dtype_is_float(fixed->dtype))
        return nn_select(x, axis, fixed->items[0].integer);
    nn_tensor indices = from_front(operand(u, 1), nn_size(x, axis));
    nn_tensor rows = nn_take(x, axis, indices);
    if (!u->step->padding || nn_rank(x) != 2 || axis != 0)
        return rows;
    nn_tensor pads = nn_equal(indices, nn_integer(u->nn, u->step->padding->items[0].integer));
    return nn_where(nn_unsqueeze(pads, -1), nn_detach(rows), rows);
}

static nn_tensor gather_elements(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    return nn_gather(x, axis, from_front(operand(u, 1), nn_size(x, axis)));
}

// Indices into several axes, as the ND operators have them, turned into indices along the middle
// axis of the data seen as [batch, places, inner].
typedef struct flat_indexing {
    nn_tensor data;
    nn_tensor indices; // [batch, count, inner]
    nn_shape picked;   // the shape of what they select
} flat_indexing;

static bool flatten_indexing(const use *u, int64_t batch_axes, flat_indexing *flat)
{
    nn_shape data = input_shape(u, 0);
    nn_shape listed = input_shape(u, 1);
    int64_t depth = listed.rank > 0 ? listed.sizes[listed.rank - 1] : 0;
    bool fits = depth >= 1 && batch_axes >= 0 && batch_axes < listed.rank &&
                depth <= data.rank - batch_axes &&
                listed.rank - 1 + data.rank - batch_axes - depth <= NN_MAX_RANK;
    for (int32_t axis = 0; fits && axis < batch_axes; axis++)
        fits = data.sizes[axis] == listed.sizes[axis];
    if (!fits) {
        malformed(u, "indices %s do not fit the data %s", shape_text(listed).text,
                  shape_text(data).text);
        return false;
    }
    int32_t first = (int32_t)batch_axes;
    int32_t end = first + (int32_t)depth;
    nn_tensor place = nn_integer(u->nn, 0);
    nn_tensor outside = nn_zeros(u->nn, NN_BOOL, NN_SCALAR_SHAPE);
    for (int32_t axis = first; axis < end; axis++) {
        nn_tensor size = nn_integer(u->nn, data.sizes[axis]);
        nn_tensor index = from_front(nn_select(operand(u, 1), -1, axis - first), data.sizes[axis]);
        outside = nn_or(outside,
                        nn_or(nn_less(index, nn_integer(u->nn, 0)), nn_greater_equal(index, size)));
        place = nn_add(nn_mul(place, size), index);
    }
    place = nn_where(outside, nn_integer(u->nn, -1), place); // else it could pass for another place
    int64_t batch = sizes_product(&data, 0, first);
    int64_t inner = sizes_product(&data, end, data.rank);
    flat->data =
        nn_reshape(operand(u, 0), NN_SHAPE(batch, sizes_product(&data, first, end), inner));
    flat->indices = nn_broadcast(
        nn_reshape(place, NN_SHAPE(batch, sizes_product(&listed, first, listed.rank - 1), 1)),
        NN_SHAPE(-1, -1, inner));
    flat->picked = listed;
    flat->picked.rank--;
    for (int32_t axis = end; axis < data.rank; axis++)
        flat->picked.sizes[flat->picked.rank++] = data.sizes[axis];
    return true;
}

static nn_tensor gather_nd(const use *u)
{
    flat_indexing flat;
    if (!flatten_indexing(u, integer_attribute(u, "batch_dims", 0), &flat))
        return NN_NO_TENSOR;
    return nn_reshape(nn_gather(flat.data, 1, flat.indices), flat.picked);
}

static nn_tensor scatter_along(const use *u, nn_tensor x, int32_t axis, nn_tensor indices,
                               nn_tensor updates)
{
    enum { NONE, ADD, MUL, MAX, MIN };
    static const nn_combination combinations[] = {
        [MUL] = NN_COMBINE_PRODUCT, [MAX] = NN_COMBINE_MAX, [MIN] = NN_COMBINE_MIN};
    int32_t reduction = CHOICE(u, "reduction", "none", "add", "mul", "max", "min");
    if (reduction <= ADD)
        return (reduction == ADD ? nn_scatter_add : nn_scatter)(x, axis, indices, updates);
    nn_dtype dtype = nn_dtype_of(x) == NN_BOOL ? NN_U8 : nn_dtype_of(x);
    return nn_cast(nn_scatter_reduce(nn_cast(x, dtype), axis, indices, nn_cast(updates, dtype),
                                     combinations[reduction], true),
                   nn_dtype_of(x));
}

static nn_tensor scatter_elements(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    return scatter_along(u, x, axis, from_front(operand(u, 1), nn_size(x, axis)), operand(u, 2));
}

static nn_tensor scatter_nd(const use *u)
{
    flat_indexing flat;
    if (!flatten_indexing(u, 0, &flat))
        return NN_NO_TENSOR;
    if (!shapes_equal(input_shape(u, 2), flat.picked))
        return malformed(u, "the updates must be %s, but are %s", shape_text(flat.picked).text,
                         shape_text(input_shape(u, 2)).text);
    nn_tensor updates = nn_reshape(operand(u, 2), nn_shape_of(flat.indices));
    return nn_reshape(scatter_along(u, flat.data, 1, flat.indices, updates), input_shape(u, 0));
}

// An index that is out of range matches no class.
static nn_tensor one_hot(const use *u)
{
    nn_tensor indices = nn_cast(operand(u, 0), device_dtype(u->nn, NN_I64));
    int64_t depth = integer_input(u, 1, 0);
    int32_t rank = nn_rank(indices) + 1;
    int32_t axis = axis_within(u, integer_attribute(u, "axis", -1), rank);
    if (u->model->opset >= 11)
        indices = from_front(indices, depth);
    nn_tensor is_on = nn_equal(nn_unsqueeze(indices, axis),
                               with_trailing_ones(counting(u->nn, depth), rank - 1 - axis));
    return nn_where(is_on, nn_select(operand(u, 2), 0, 1), nn_select(operand(u, 2), 0, 0));
}

static nn_tensor reverse_sequence(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t rank = nn_rank(x);
    int64_t time = integer_attribute(u, "time_axis", 0);
    if (rank < 2 || time < 0 || time > 1 || integer_attribute(u, "batch_axis", 1) != !time)
        return malformed(u, "time and the batch must be the first two axes");
    nn_tensor places = with_trailing_ones(counting(u->nn, nn_size(x, time)), rank - 1 - time);
    nn_tensor lengths = with_trailing_ones(operand(u, 1), rank - 2 + time);
    nn_tensor mirrored = nn_sub(nn_sub(lengths, places), nn_integer(u->nn, 1));
    places = nn_where(nn_less(places, lengths), mirrored, places);
    return nn_gather(x, time, nn_broadcast(places, nn_shape_of(x)));
}

// Writes the update into a cache, from each sample's own place on.
static nn_tensor tensor_scatter(const use *u)
{
    nn_tensor cache = operand(u, 0);
    nn_tensor update = operand(u, 1);
    int32_t rank = nn_rank(cache);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", -2), rank);
    if (axis == 0)
        return malformed(u, "the axis cannot be that of the batch");
    nn_tensor places = with_trailing_ones(counting(u->nn, nn_size(update, axis)), rank - 1 - axis);
    if (has_input(u, 2))
        places = nn_add(places, with_trailing_ones(operand(u, 2), rank - 1));
    if (CHOICE(u, "mode", "linear", "circular"))
        places = nn_mod(places, nn_integer(u->nn, nn_size(cache, axis)));
    return nn_scatter(cache, axis, nn_broadcast(places, nn_shape_of(update)), update);
}

const onnx_operator indexing_operators[] = {
    {"Gather", 2, 2, 1, gather, .attributes = "axis"},
    {"GatherElements", 2, 2, 1, gather_elements, .attributes = "axis"},
    {"GatherND", 2, 2, 1, gather_nd, .attributes = "batch_dims"},
    {"OneHot", 3, 3, 1, one_hot, "axis", .settings = FROM_INPUT(0)},
    {"ReverseSequence", 2, 2, 1, reverse_sequence, .attributes = "batch_axis time_axis"},
    {"Scatter", 3, 3, 1, scatter_elements, .attributes = "axis"},
    {"ScatterElements", 3, 3, 1, scatter_elements, .attributes = "axis reduction"},
    {"ScatterND", 3, 3, 1, scatter_nd, .attributes = "reduction"},
    {"TensorScatter", 2, 3, 1, tensor_scatter, .attributes = "axis mode"},
    {0},
};
