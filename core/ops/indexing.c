// Reading and writing at indices: take, gather, scatter.
#include "graph/owned.h"
#include "ops/pointwise.h"

#include <stdlib.h>

// ---- The primitives -----------------------------------------------------------------------------

enum { INDEX_AXIS, INDEX_ADDS };

static bool check_indexable(nn_context *nn, const nn_shape *shape, int32_t axis)
{
    return shape->sizes[axis] > 0 ||
           REFUSE(nn, NN_ERROR_INDEX, "every index is out of range for an axis of size 0");
}

static void gather_gradient(const op_args *g, nn_tensor *gradients)
{
    int32_t axis = (int32_t)g->attribute[INDEX_AXIS].integer;
    gradients[0] = scattered(nn_zeros_like(g->input[0]), axis, g->input[1], g->upstream[0], true);
}

const op_def op_gather = {KERNEL_OP("gather", "s"), .can_fault = true, .gradient = gather_gradient};

nn_tensor gathered(nn_tensor source, int32_t axis, nn_tensor indices)
{
    nn_context *nn = source.context;
    tensor_type from = type_of(source);
    tensor_type type = {from.dtype, type_of(indices).shape};
    if (shape_count(&type.shape) == 0 || !check_indexable(nn, &from.shape, axis))
        return constant_full(nn, type, 0);
    return add_node(nn, &op_gather, type, (nn_tensor[]){source, indices}, 2,
                    (nn_number[]){integer(axis)}, 1);
}

// Whether no later element along the axis has the same index.
static nn_tensor is_last_written(nn_tensor indices, int32_t axis, nn_shape target)
{
    nn_shape shape = type_of(indices).shape;
    nn_tensor order = expanded(
        positions(indices.context, shape_along(shape.rank, axis, shape.sizes[axis])), shape);
    nn_tensor blank =
        constant_full(indices.context, (tensor_type){type_of(order).dtype, target}, 0);
    return nn_equal(gathered(scattered(blank, axis, indices, order, false), axis, indices), order);
}

static void scatter_gradient(const op_args *g, nn_tensor *gradients)
{
    int32_t axis = (int32_t)g->attribute[INDEX_AXIS].integer;
    bool adds = g->attribute[INDEX_ADDS].integer;
    nn_tensor indices = g->input[1];
    nn_tensor upstream = g->upstream[0];
    if (g->needed[0]) {
        nn_tensor picked = gathered(upstream, axis, indices);
        gradients[0] =
            adds ? picked : masked(picked, is_last_written(indices, axis, g->result->shape));
    }
    if (g->needed[2])
        gradients[2] =
            adds ? upstream : scattered(upstream, axis, indices, nn_zeros_like(g->input[0]), false);
}

const op_def op_scatter = {KERNEL_OP("scatter", "s"), .can_fault = true,
                           .gradient = scatter_gradient};

nn_tensor scattered(nn_tensor initial, int32_t axis, nn_tensor indices, nn_tensor source, bool add)
{
    nn_context *nn = initial.context;
    tensor_type type = type_of(initial);
    if (nn_element_count(indices) == 0 || !check_indexable(nn, &type.shape, axis))
        return initial;
    nn_dtype dtype = type.dtype;
    if (add) // a sum is rounded once
        type.dtype = dtype == NN_BOOL ? NN_I32 : dtype_register(dtype);
    nn_tensor inputs[] = {nn_cast(source, type.dtype), indices, nn_cast(initial, type.dtype)};
    return nn_cast(
        add_node(nn, &op_scatter, type, inputs, 3, (nn_number[]){integer(axis), integer(add)}, 2),
        dtype);
}

nn_tensor checked_indices(nn_tensor indices, int64_t bound)
{
    nn_shape shape = type_of(indices).shape;
    nn_tensor all = positions(indices.context, NN_SHAPE(bound));
    return reshaped(gathered(all, 0, reshaped(indices, NN_SHAPE(shape_count(&shape)))), shape);
}

// ---- Take ---------------------------------------------------------------------------------------

nn_tensor nn_take(nn_tensor x, int32_t axis, nn_tensor indices)
{
    call c = call_begin(x.context ? x.context : indices.context, "take");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    indices = as_indices(c.nn, indices, "the indices");
    nn_shape places = type_of(indices).shape;
    nn_shape shape = {.rank = type.shape.rank - 1 + places.rank};
    if (shape.rank > NN_MAX_RANK)
        return call_fail(c, NN_ERROR_SHAPE, "indices %s into %s give rank %d: the greatest is %d",
                         shape_text(places).text, shape_text(type.shape).text, shape.rank,
                         NN_MAX_RANK);
    for (int32_t i = 0; i < shape.rank; i++)
        shape.sizes[i] = i < axis                 ? type.shape.sizes[i]
                         : i < axis + places.rank ? places.sizes[i - axis]
                                                  : type.shape.sizes[i + 1 - places.rank];
    int64_t count = shape_count(&places);
    nn_tensor along = reshaped(indices, shape_along(type.shape.rank, axis, count));
    nn_tensor picked = gathered(x, axis, expanded(along, shape_with_size(type.shape, axis, count)));
    return call_return(c, reshaped(picked, shape));
}

nn_tensor nn_embedding(nn_tensor table, nn_tensor indices)
{
    call c = call_begin(table.context ? table.context : indices.context, "embedding");
    tensor_type type;
    if (read_type(c.nn, table, &type) && type.shape.rank != 2)
        return call_fail(c, NN_ERROR_SHAPE, "the table must be [count, width], but is %s",
                         shape_text(type.shape).text);
    return call_return(c, nn_take(table, 0, indices));
}

// ---- Gather and scatter -------------------------------------------------------------------------

// Whether the indices have a tensor's rank, and at most its sizes along all but one axis.
static bool check_covers(nn_context *nn, const char *role, const nn_shape *shape,
                         const nn_shape *places, int32_t free_axis)
{
    bool fits = shape->rank == places->rank;
    for (int32_t axis = 0; fits && axis < shape->rank; axis++)
        fits = axis == free_axis || places->sizes[axis] <= shape->sizes[axis];
    return fits ||
           REFUSE(nn, NN_ERROR_SHAPE, "indices %s need the rank of %s %s, and at most its sizes",
                  shape_text(*places).text, role, shape_text(*shape).text);
}

static nn_tensor cropped(nn_tensor x, const nn_shape *shape, int32_t free_axis)
{
    for (int32_t axis = 0; axis < shape->rank; axis++)
        if (axis != free_axis)
            x = sliced(x, axis, 0, shape->sizes[axis]);
    return x;
}

static bool read_indexed(nn_context *nn, nn_tensor x, int32_t *axis, nn_tensor *indices,
                         tensor_type *type, nn_shape *places)
{
    if (!read_type(nn, x, type) || !read_axis(nn, &type->shape, axis))
        return false;
    *indices = as_indices(nn, *indices, "the indices");
    *places = type_of(*indices).shape;
    return !nn_failed(nn) && check_covers(nn, "the input", &type->shape, places, *axis);
}

nn_tensor nn_gather(nn_tensor x, int32_t axis, nn_tensor indices)
{
    call c = call_begin(x.context ? x.context : indices.context, "gather");
    tensor_type type;
    nn_shape places;
    if (!read_indexed(c.nn, x, &axis, &indices, &type, &places))
        return call_abandon(c);
    return call_return(c, gathered(cropped(x, &places, axis), axis, indices));
}

// Scatters into the corner of x that the indices cover, and puts the rest back around it. With no
// `way`, it overwrites.
static nn_tensor scattered_in_corner(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source,
                                     const combining *way)
{
    nn_shape shape = type_of(x).shape;
    nn_shape places = type_of(indices).shape;
    for (int32_t other = 0; other < shape.rank; other++) {
        int64_t covered = places.sizes[other];
        if (other == axis || covered >= shape.sizes[other])
            continue;
        nn_tensor parts[] = {
            scattered_in_corner(sliced(x, other, 0, covered), axis, indices, source, way),
            sliced(x, other, covered, shape.sizes[other] - covered)};
        return nn_concat(parts, 2, other);
    }
    return way ? combined(x, axis, indices, source, *way)
               : scattered(x, axis, indices, source, false);
}

static nn_tensor build_scatter(const char *name, nn_tensor x, int32_t axis, nn_tensor indices,
                               nn_tensor source, const combining *way)
{
    call c = call_begin(x.context ? x.context : indices.context, name);
    tensor_type type;
    tensor_type from;
    nn_shape places;
    if (!read_indexed(c.nn, x, &axis, &indices, &type, &places) || !read_type(c.nn, source, &from))
        return call_abandon(c);
    if (from.shape.rank == 0)
        source = expanded(nn_cast(source, type.dtype), places);
    else if (check_dtype(c.nn, "the source", from.dtype, type.dtype) &&
             check_covers(c.nn, "the source", &from.shape, &places, NN_NONE))
        source = cropped(source, &places, NN_NONE);
    return call_return(c, scattered_in_corner(x, axis, indices, source, way));
}

nn_tensor nn_scatter(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source)
{
    return build_scatter("scatter", x, axis, indices, source, NULL);
}

nn_tensor nn_scatter_add(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source)
{
    return build_scatter("scatter_add", x, axis, indices, source,
                         &(combining){NN_COMBINE_SUM, true});
}

nn_tensor nn_scatter_reduce(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source,
                            nn_combination how, bool include_self)
{
    return build_scatter("scatter_reduce", x, axis, indices, source,
                         &(combining){how, include_self});
}

// ---- On the host --------------------------------------------------------------------------------

static int by_value(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a;
    int64_t second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static int64_t *sorted_copy(nn_context *nn, const int64_t *values, int64_t count)
{
    int64_t *copy = heap_allocate(heap_of(nn), (size_t)count, sizeof *copy);
    for (int64_t i = 0; copy && i < count; i++)
        copy[i] = values[i];
    if (copy)
        qsort(copy, (size_t)count, sizeof *copy, by_value);
    return copy;
}

int64_t nn_set_difference(nn_context *nn, const int64_t *a, int64_t a_count, const int64_t *b,
                          int64_t b_count, int64_t *result)
{
    if (!nn || nn_failed(nn))
        return -1;
    if (a_count < 0 || b_count < 0 || (a_count > 0 && (!a || !result)) || (b_count > 0 && !b)) {
        fail(nn, NN_ERROR_ARGUMENT, "set_difference: a list is NULL, or has a negative count");
        return -1;
    }
    int64_t *kept = sorted_copy(nn, a, a_count);
    int64_t *dropped = sorted_copy(nn, b, b_count);
    int64_t count = kept && dropped ? 0 : -1;
    for (int64_t i = 0; kept && dropped && i < a_count; i++) {
        bool repeats = i > 0 && kept[i] == kept[i - 1];
        if (!repeats && !bsearch(&kept[i], dropped, (size_t)b_count, sizeof *dropped, by_value))
            result[count++] = kept[i];
    }
    heap_free(heap_of(nn), kept);
    heap_free(heap_of(nn), dropped);
    return count;
}
