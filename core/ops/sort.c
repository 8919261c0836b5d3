// Sorting, as a bitonic network of element-wise steps.
#include "ops/pointwise.h"

#include <inttypes.h>

// Rows of keys, whose length is a power of two, and where each key came from.
typedef struct entries {
    nn_tensor keys;
    nn_tensor places;
} entries;

// A total order: NaN is the largest, and equal keys keep their order.
static nn_tensor comes_before(entries a, entries b, bool descending)
{
    nn_tensor low = descending ? b.keys : a.keys;
    nn_tensor high = descending ? a.keys : b.keys;
    nn_tensor is_earlier = nn_less(a.places, b.places);
    nn_tensor is_less = nn_less(low, high);
    nn_tensor before = nn_where(nn_equal(low, high), is_earlier, is_less);
    if (!nn_dtype_is_float(type_of(low).dtype))
        return before;
    nn_tensor below_nan = nn_or(nn_equal(low, low), is_earlier);
    return nn_where(nn_isnan(high), below_nan, before);
}

// Pairs the two halves of each block of 2 * half, the second one mirrored or not, and puts the
// earlier entry of each pair in the first.
static entries exchanged(entries all, int64_t count, int64_t half, bool mirrored, bool descending)
{
    nn_shape blocks = NN_SHAPE(count / (2 * half), 2, half);
    nn_axes across = mirrored ? NN_AXES(1, 2) : NN_AXES(1);
    entries own = {reshaped(all.keys, blocks), reshaped(all.places, blocks)};
    entries other = {nn_flip(own.keys, across), nn_flip(own.places, across)};
    nn_tensor in_second_half = is_exactly(positions(all.keys.context, NN_SHAPE(2, 1)), 1);
    nn_tensor stays = nn_xor(comes_before(own, other, descending), in_second_half);
    return (entries){nn_where(stays, own.keys, other.keys),
                     nn_where(stays, own.places, other.places)};
}

// A key that nothing comes after.
static nn_tensor last_key(nn_tensor keys, bool descending)
{
    nn_dtype dtype = type_of(keys).dtype;
    if (nn_dtype_is_float(dtype))
        return literal(keys, descending ? -INFINITY : NAN);
    int64_t largest = dtype == NN_I64 ? INT64_MAX : INT32_MAX;
    return integer_literal(keys, descending ? -largest - 1 : largest);
}

static void argsort_decompose(const op_args *a, nn_tensor *outputs)
{
    bool descending = a->attribute[0].integer;
    int64_t rows = a->result->shape.sizes[0];
    int64_t size = a->result->shape.sizes[1];
    int64_t length = 1;
    while (length < size)
        length *= 2;
    nn_tensor keys =
        type_of(a->input[0]).dtype == NN_BOOL ? nn_cast(a->input[0], NN_I32) : upcast(a->input[0]);
    nn_tensor parts[] = {keys, expanded(last_key(keys, descending), NN_SHAPE(rows, length - size))};
    entries all = {nn_concat(parts, 2, 1),
                   expanded(positions(a->nn, NN_SHAPE(length)), NN_SHAPE(rows, length))};
    for (int64_t sorted = 1; sorted < length; sorted *= 2)
        for (int64_t half = sorted; half > 0; half /= 2)
            all = exchanged(all, rows * length, half, half == sorted, descending);
    outputs[0] =
        nn_cast(sliced(reshaped(all.places, NN_SHAPE(rows, length)), 1, 0, size), a->result->dtype);
}

// Checks the arguments. The order is in the counting dtype.
static nn_tensor sorting_order(nn_tensor x, int32_t *axis, bool descending)
{
    static const op_def op = {COMPOSITE_OP("argsort", argsort_decompose)};
    tensor_type type;
    if (!read_type(x.context, x, &type) || !read_axis(x.context, &type.shape, axis)) {
        *axis = 0;
        return invalid_tensor(x.context);
    }
    nn_tensor rows = to_rows(x, *axis);
    tensor_type order = {counting_dtype(type.shape.sizes[*axis]), type_of(rows).shape};
    return from_rows(unary_node(&op, order, rows, (nn_number[]){integer(descending)}, 1),
                     &type.shape, *axis);
}

nn_tensor nn_argsort(nn_tensor x, int32_t axis, bool descending)
{
    call c = call_begin(x.context, "argsort");
    return call_return(c, nn_cast(sorting_order(x, &axis, descending), index_dtype(c.nn)));
}

nn_tensor nn_sort(nn_tensor x, int32_t axis, bool descending)
{
    call c = call_begin(x.context, "sort");
    nn_tensor order = sorting_order(x, &axis, descending);
    return call_return(c, gathered(x, axis, order));
}

nn_tensor nn_topk(nn_tensor x, int64_t k, int32_t axis, bool largest, nn_tensor *indices)
{
    call c = call_begin(x.context, "topk");
    nn_tensor order = sorting_order(x, &axis, largest);
    nn_shape shape = type_of(x).shape;
    if (k < 0 || k > shape.sizes[axis])
        fail(c.nn, NN_ERROR_ARGUMENT, "cannot take %" PRId64 " elements from axis %d of %s", k,
             axis, shape_text(shape).text);
    order = k == 1 && largest ? nn_argmax(x, NN_AXES(axis), true) : sliced(order, axis, 0, k);
    nn_tensor results[] = {gathered(x, axis, order), nn_cast(order, index_dtype(c.nn))};
    call_return_all(c, results, indices ? 2 : 1);
    if (indices)
        *indices = results[1];
    return results[0];
}
