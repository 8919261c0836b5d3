// Combining the values that meet at one index: sums, means, products and extremes.
#include "ops/pointwise.h"

#include <inttypes.h>

// Where the values go. The indices broadcast to the values, and are counted or sorted as they are.
typedef struct routing {
    int32_t axis;
    nn_tensor indices;
    nn_shape values;
    int64_t size; // of the result along the axis
} routing;

static routing routing_of(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source)
{
    return (routing){axis, indices, type_of(source).shape, type_of(x).shape.sizes[axis]};
}

static nn_tensor added(nn_tensor x, const routing *route, nn_tensor source)
{
    return scattered(x, route->axis, expanded(route->indices, route->values), source, true);
}

// How many values each element of the result gets. This broadcasts to the result.
static nn_tensor arrivals(const routing *route)
{
    nn_context *nn = route->indices.context;
    nn_shape shape = type_of(route->indices).shape;
    nn_dtype dtype = counting_dtype(shape.sizes[route->axis] + 1);
    tensor_type counts = {dtype, shape_with_size(shape, route->axis, route->size)};
    nn_tensor zeros = constant_full(nn, counts, 0);
    return scattered(zeros, route->axis, route->indices,
                     constant_full(nn, (tensor_type){dtype, shape}, 1), true);
}

static nn_tensor sums(nn_tensor x, const routing *route, nn_tensor source, bool includes_self)
{
    return added(includes_self ? x : masked(x, is_exactly(arrivals(route), 0)), route, source);
}

static nn_tensor means(nn_tensor x, const routing *route, nn_tensor source, bool includes_self)
{
    nn_tensor totals = sums(x, route, source, includes_self);
    nn_tensor counts = arrivals(route);
    counts = includes_self ? plus(counts, 1) : nn_maximum(counts, literal(counts, 1));
    return (nn_dtype_is_float(type_of(x).dtype) ? nn_div : nn_floor_div)(totals, counts);
}

// ---- By sorting ---------------------------------------------------------------------------------

// The scatter kernel can only add, or let the last value win. So the values are sorted by index,
// and each takes in those before it in its run, twice as many at each pass.
static nn_tensor runs_combined(nn_tensor x, const routing *route, nn_tensor source,
                               nn_reduction kind)
{
    int32_t axis = route->axis;
    int64_t count = route->values.sizes[axis];
    nn_tensor order = nn_argsort(route->indices, axis, false);
    nn_tensor indices = gathered(route->indices, axis, order);
    nn_tensor values = gathered(source, axis, expanded(order, route->values));
    for (int64_t reach = 1; reach < count; reach *= 2) {
        int64_t rest = count - reach;
        nn_tensor later = sliced(indices, axis, reach, rest);
        nn_tensor joins = nn_equal(later, sliced(indices, axis, 0, rest));
        nn_tensor earlier = sliced(values, axis, 0, rest);
        nn_tensor parts[2] = {sliced(values, axis, 0, reach)};
        nn_tensor own = sliced(values, axis, reach, rest);
        if (kind == NN_REDUCE_PRODUCT)
            parts[1] = nn_mul(own, nn_where(joins, earlier, literal(own, 1)));
        else
            parts[1] = (kind == NN_REDUCE_MIN ? nn_minimum
                                              : nn_maximum)(own, nn_where(joins, earlier, own));
        values = nn_concat(parts, 2, axis);
    }
    return scattered(x, axis, expanded(indices, route->values), values, false);
}

static nn_tensor products(nn_tensor x, const routing *route, nn_tensor source, bool includes_self)
{
    if (!includes_self)
        return runs_combined(x, route, source, NN_REDUCE_PRODUCT);
    return nn_mul(x, runs_combined(nn_ones_like(x), route, source, NN_REDUCE_PRODUCT));
}

// ---- Extremes -----------------------------------------------------------------------------------

// The kernel's operands. Its last attribute says whether the start is among the values that may
// tie.
enum { SOURCE, INDICES, START, EXTREME_INPUTS };
enum { AXIS, KIND, START_COUNTS, EXTREME_ATTRIBUTES };

static routing extreme_routing(const op_args *a)
{
    return routing_of(a->input[START], (int32_t)a->attribute[AXIS].integer, a->input[INDICES],
                      a->input[SOURCE]);
}

static void extremes_decompose(const op_args *a, nn_tensor *outputs)
{
    routing route = extreme_routing(a);
    nn_reduction kind = (nn_reduction)a->attribute[KIND].integer;
    nn_tensor found = runs_combined(a->input[START], &route, a->input[SOURCE], kind);
    outputs[0] = (kind == NN_REDUCE_MIN ? nn_minimum : nn_maximum)(a->input[START], found);
}

static nn_tensor reaches(nn_tensor x, nn_tensor extreme)
{
    return nn_or(nn_equal(x, extreme), nn_isnan(x));
}

// The extremes are found again, as for nn_max.
static void extremes_gradient(const op_args *g, nn_tensor *gradients)
{
    routing route = extreme_routing(g);
    nn_tensor found = add_node(g->nn, g->op, *g->result, g->input, EXTREME_INPUTS, g->attribute,
                               EXTREME_ATTRIBUTES);
    nn_tensor everywhere = expanded(route.indices, route.values);
    nn_tensor source_wins = reaches(g->input[SOURCE], gathered(found, route.axis, everywhere));
    nn_tensor start_wins = g->attribute[START_COUNTS].integer
                               ? reaches(g->input[START], found)
                               : constant_full(g->nn, (tensor_type){NN_BOOL, g->result->shape}, 0);
    nn_tensor ties = added(nn_cast(start_wins, NN_I32), &route, nn_cast(source_wins, NN_I32));
    nn_tensor share = nn_div(g->upstream[0], nn_maximum(ties, literal(ties, 1)));
    gradients[START] = masked(share, start_wins);
    gradients[SOURCE] = masked(gathered(share, route.axis, everywhere), source_wins);
}

// A value that a kernel has stored. Two maps may round one formula differently, and an extreme must
// equal one of the values.
static nn_tensor stored(nn_tensor x, int32_t axis)
{
    nn_shape shape = type_of(x).shape;
    nn_tensor places = positions(x.context, shape_along(shape.rank, axis, shape.sizes[axis]));
    return gathered(x, axis, expanded(places, shape));
}

// What no value loses to, in x's type.
static nn_tensor least_extreme(nn_tensor x, bool is_min)
{
    tensor_type type = type_of(x);
    if (nn_dtype_is_float(type.dtype))
        return constant_full(x.context, type, is_min ? INFINITY : -INFINITY);
    int64_t bound = is_min ? nn_dtype_highest(type.dtype) : nn_dtype_lowest(type.dtype);
    return expanded(add_literal(x.context, type.dtype, integer(bound), false), type.shape);
}

static nn_tensor extremes(nn_tensor x, const routing *route, nn_tensor source, combining way)
{
    static const op_def op = {KERNEL_OP("scatter_extremes", "ssd"), .can_fault = true,
                              .decompose = extremes_decompose, .gradient = extremes_gradient};
    bool is_min = way.how == NN_COMBINE_MIN;
    nn_tensor start = way.includes_self ? stored(x, route->axis) : least_extreme(x, is_min);
    nn_number attributes[] = {integer(route->axis), integer(is_min ? NN_REDUCE_MIN : NN_REDUCE_MAX),
                              integer(way.includes_self)};
    nn_tensor found =
        add_node(x.context, &op, type_of(x), (nn_tensor[]){source, route->indices, start},
                 EXTREME_INPUTS, attributes, EXTREME_ATTRIBUTES);
    return way.includes_self ? found : nn_where(is_exactly(arrivals(route), 0), x, found);
}

// ---- Any of them --------------------------------------------------------------------------------

nn_tensor combined(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source, combining way)
{
    routing route = routing_of(x, axis, indices, source);
    if ((uint32_t)way.how > NN_COMBINE_MAX)
        fail(x.context, NN_ERROR_ARGUMENT, "%d is not a way to combine values", (int)way.how);
    if (way.how != NN_COMBINE_SUM && type_of(x).dtype == NN_BOOL)
        fail(x.context, NN_ERROR_DTYPE, "needs numbers, but got bool (see nn_cast)");
    if (way.how == NN_COMBINE_SUM || shape_count(&route.values) == 0 || route.size == 0)
        return sums(x, &route, source, way.includes_self);
    if (way.how == NN_COMBINE_MIN || way.how == NN_COMBINE_MAX)
        return extremes(x, &route, source, way);
    nn_tensor wide = upcast(x);
    return cast_like((way.how == NN_COMBINE_MEAN ? means : products)(wide, &route, upcast(source),
                                                                     way.includes_self),
                     x);
}

// ---- One index for each slice -------------------------------------------------------------------

// The list of indices, lying along an axis of the slices' shape.
static nn_tensor along_slices(nn_context *nn, nn_tensor list, const char *role,
                              const nn_shape *slices, int32_t axis)
{
    list = as_indices(nn, list, role);
    nn_shape shape = type_of(list).shape;
    if (shape.rank > 1 || shape_count(&shape) != slices->sizes[axis])
        fail(nn, NN_ERROR_SHAPE, "%s must be [%" PRId64 "], like axis %d of %s, but are %s", role,
             slices->sizes[axis], axis, shape_text(*slices).text, shape_text(shape).text);
    return reshaped(list, shape_along(slices->rank, axis, slices->sizes[axis]));
}

nn_tensor nn_index_add(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source)
{
    call c = call_begin(x.context ? x.context : indices.context, "index_add");
    tensor_type type;
    tensor_type from;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis) ||
        !read_type(c.nn, source, &from) || !check_dtype(c.nn, "the source", from.dtype, type.dtype))
        return call_abandon(c);
    nn_shape wanted = shape_with_size(type.shape, axis, nn_element_count(indices));
    if (!check_shape(c.nn, "the source", &from.shape, &wanted))
        return call_abandon(c);
    indices = along_slices(c.nn, indices, "the indices", &wanted, axis);
    return call_return(c, combined(x, axis, indices, source, (combining){NN_COMBINE_SUM, true}));
}

nn_tensor nn_segment_reduce(nn_tensor x, int32_t axis, nn_tensor segments, int64_t count,
                            nn_combination how)
{
    call c = call_begin(x.context ? x.context : segments.context, "segment_reduce");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    segments = along_slices(c.nn, segments, "the segments", &type.shape, axis);
    type.shape.sizes[axis] = count;
    if (!check_new_type(c.nn, &type))
        return call_abandon(c);
    nn_tensor empty = constant_full(c.nn, type, how == NN_COMBINE_PRODUCT);
    combining way = {how, .includes_self = how == NN_COMBINE_SUM}; // zeros need not be left out
    return call_return(c, combined(empty, axis, segments, x, way));
}
