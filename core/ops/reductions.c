// Reductions over any axes, and the running sum.
#include "ops/pointwise.h"

enum { REDUCE_KIND, REDUCE_MASK };

static nn_shape reduced_shape(nn_shape shape, uint32_t mask)
{
    for (int32_t axis = 0; axis < shape.rank; axis++)
        if (has_axis(mask, axis))
            shape.sizes[axis] = 1;
    return shape;
}

// ---- The primitive ------------------------------------------------------------------------------

// For each element, the product of the others along an axis. Nothing is divided, so zeros are no
// special case, in any derivative.
static nn_tensor product_of_others(nn_tensor x, int32_t axis)
{
    int64_t size = type_of(x).shape.sizes[axis];
    if (size <= 1)
        return nn_ones_like(x);
    int64_t half = (size + 1) / 2;
    nn_tensor front = sliced(x, axis, 0, half);
    nn_tensor back =
        nn_pad(sliced(x, axis, half, size - half), axis, 0, size % 2, NN_PAD_CONSTANT, 1);
    nn_tensor rest = product_of_others(nn_mul(front, back), axis);
    nn_tensor halves[] = {nn_mul(rest, back), nn_mul(rest, front)};
    return sliced(nn_concat(halves, 2, axis), axis, 0, size);
}

static nn_tensor product_gradient(nn_tensor x, uint32_t mask, nn_tensor upstream)
{
    for (int32_t axis = 0; axis < NN_MAX_RANK; axis++) {
        if (!has_axis(mask, axis))
            continue;
        upstream = nn_mul(upstream, product_of_others(x, axis));
        x = reduced(x, NN_REDUCE_PRODUCT, 1U << axis);
    }
    return upstream;
}

// The extreme is found again: the result may come from an earlier run, in which x rounded
// differently. Within one run the planner merges the two, and computes x only once.
static nn_tensor extreme_gradient(nn_tensor x, nn_reduction kind, uint32_t mask, nn_tensor upstream)
{
    nn_tensor is_extreme = nn_or(nn_equal(x, reduced(x, kind, mask)), nn_isnan(x));
    nn_tensor ties = reduced(cast_like(is_extreme, upstream), NN_REDUCE_SUM, mask);
    return masked(nn_div(upstream, ties), is_extreme);
}

static void reduce_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor x = g->input[0];
    nn_tensor upstream = g->upstream[0];
    uint32_t mask = (uint32_t)g->attribute[REDUCE_MASK].integer;
    nn_reduction kind = (nn_reduction)g->attribute[REDUCE_KIND].integer;
    if (kind == NN_REDUCE_SUM)
        gradients[0] = expanded(upstream, type_of(x).shape);
    else if (kind == NN_REDUCE_PRODUCT)
        gradients[0] = cast_like(product_gradient(upcast(x), mask, upcast(upstream)), x);
    else
        gradients[0] = cast_like(extreme_gradient(x, kind, mask, upcast(upstream)), x);
}

const op_def op_reduce = {.name = "reduce", .form = FORM_REDUCE, .gradient = reduce_gradient};

nn_tensor reduced(nn_tensor x, nn_reduction reduction, uint32_t mask)
{
    tensor_type type = type_of(x);
    int64_t count = reduced_count(&type.shape, mask);
    bool is_position = reduction == NN_REDUCE_ARGMIN || reduction == NN_REDUCE_ARGMAX;
    if (count == 1 && !is_position)
        return x;
    tensor_type result = {is_position ? counting_dtype(count) : type.dtype,
                          reduced_shape(type.shape, mask)};
    if (count <= 1)
        return constant_full(x.context, result, reduction == NN_REDUCE_PRODUCT);
    return unary_node(&op_reduce, result, x, (nn_number[]){integer(reduction), integer(mask)}, 2);
}

nn_tensor averaged(nn_tensor x, uint32_t mask)
{
    nn_shape shape = type_of(x).shape;
    return divided(reduced(x, NN_REDUCE_SUM, mask), (double)reduced_count(&shape, mask));
}

// ---- Public reductions --------------------------------------------------------------------------

// A call of one, with its arguments checked.
typedef struct reducing {
    call call;
    tensor_type input;
    uint32_t mask;
    bool keep;
} reducing;

static reducing reducing_begin(const char *name, nn_tensor x, nn_axes axes, bool keep)
{
    reducing r = {.call = call_begin(x.context, name), .keep = keep};
    if (!read_type(x.context, x, &r.input) || !read_axes(x.context, &r.input.shape, &axes, &r.mask))
        r.mask = 0;
    return r;
}

static nn_tensor reducing_end(const reducing *r, nn_tensor result, nn_dtype dtype)
{
    if (!r->keep)
        result = reshaped(result, shape_without_axes(&r->input.shape, r->mask));
    return call_return(r->call, nn_cast(result, dtype));
}

static nn_dtype float_dtype(nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) ? dtype : NN_F32;
}

static nn_dtype sum_dtype(nn_context *nn, nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) ? dtype : index_dtype(nn);
}

static nn_tensor build_accumulation(const char *name, nn_reduction reduction, nn_tensor x,
                                    nn_axes axes, bool keep)
{
    reducing r = reducing_begin(name, x, axes, keep);
    nn_dtype dtype = sum_dtype(x.context, r.input.dtype);
    return reducing_end(&r, reduced(nn_cast(x, dtype), reduction, r.mask), dtype);
}

nn_tensor nn_sum(nn_tensor x, nn_axes axes, bool keep)
{
    return build_accumulation("sum", NN_REDUCE_SUM, x, axes, keep);
}

nn_tensor nn_prod(nn_tensor x, nn_axes axes, bool keep)
{
    return build_accumulation("prod", NN_REDUCE_PRODUCT, x, axes, keep);
}

nn_tensor nn_mean(nn_tensor x, nn_axes axes, bool keep)
{
    reducing r = reducing_begin("mean", x, axes, keep);
    return reducing_end(&r, averaged(upcast(as_floats(x)), r.mask), float_dtype(r.input.dtype));
}

nn_tensor nn_variance(nn_tensor x, nn_axes axes, double correction, bool keep)
{
    reducing r = reducing_begin("variance", x, axes, keep);
    x = upcast(as_floats(x));
    nn_tensor squares = reduced(nn_square(nn_sub(x, averaged(x, r.mask))), NN_REDUCE_SUM, r.mask);
    double freedom = fmax((double)reduced_count(&r.input.shape, r.mask) - correction, 0);
    return reducing_end(&r, nn_div_scalar(squares, freedom), float_dtype(r.input.dtype));
}

static nn_tensor build_extreme(const char *name, nn_reduction reduction, nn_tensor x, nn_axes axes,
                               bool keep)
{
    reducing r = reducing_begin(name, x, axes, keep);
    if (reduced_count(&r.input.shape, r.mask) == 0)
        return call_fail(r.call, NN_ERROR_SHAPE, "an empty axis of %s has no extreme",
                         shape_text(r.input.shape).text);
    bool is_position = reduction == NN_REDUCE_ARGMIN || reduction == NN_REDUCE_ARGMAX;
    nn_tensor result =
        reduced(r.input.dtype == NN_BOOL ? nn_cast(x, NN_I32) : x, reduction, r.mask);
    return reducing_end(&r, result, is_position ? index_dtype(x.context) : r.input.dtype);
}

nn_tensor nn_min(nn_tensor x, nn_axes axes, bool keep)
{
    return build_extreme("min", NN_REDUCE_MIN, x, axes, keep);
}

nn_tensor nn_max(nn_tensor x, nn_axes axes, bool keep)
{
    return build_extreme("max", NN_REDUCE_MAX, x, axes, keep);
}

nn_tensor nn_argmin(nn_tensor x, nn_axes axes, bool keep)
{
    return build_extreme("argmin", NN_REDUCE_ARGMIN, x, axes, keep);
}

nn_tensor nn_argmax(nn_tensor x, nn_axes axes, bool keep)
{
    return build_extreme("argmax", NN_REDUCE_ARGMAX, x, axes, keep);
}

// With nothing to reduce, `reduced` gives 0 for a maximum and 1 for a product: just what these
// need.
static nn_tensor build_quantifier(const char *name, nn_reduction reduction, nn_tensor x,
                                  nn_axes axes, bool keep)
{
    reducing r = reducing_begin(name, x, axes, keep);
    return reducing_end(&r, reduced(nn_cast(nn_cast(x, NN_BOOL), NN_I32), reduction, r.mask),
                        NN_BOOL);
}

nn_tensor nn_any(nn_tensor x, nn_axes axes, bool keep)
{
    return build_quantifier("any", NN_REDUCE_MAX, x, axes, keep);
}

nn_tensor nn_all(nn_tensor x, nn_axes axes, bool keep)
{
    return build_quantifier("all", NN_REDUCE_PRODUCT, x, axes, keep);
}

// ---- Logsumexp ----------------------------------------------------------------------------------

nn_tensor exponent_shift(nn_tensor x, uint32_t mask)
{
    nn_tensor largest = reduced(nn_detach(x), NN_REDUCE_MAX, mask);
    return replaced(largest, nn_isinf(largest), 0);
}

static void logsumexp_decompose(const op_args *a, nn_tensor *outputs)
{
    uint32_t mask = (uint32_t)a->attribute[0].integer;
    nn_tensor shift = exponent_shift(a->input[0], mask);
    nn_tensor total = reduced(nn_exp(nn_sub(a->input[0], shift)), NN_REDUCE_SUM, mask);
    outputs[0] = nn_add(nn_log(total), shift);
}

// The softmax, which is taken to be zero where every element is -infinity. It is not taken from the
// result, since an exponential would magnify any difference in how x rounded for that.
static void logsumexp_gradient(const op_args *g, nn_tensor *gradients)
{
    uint32_t mask = (uint32_t)g->attribute[0].integer;
    nn_tensor largest = reduced(nn_detach(g->input[0]), NN_REDUCE_MAX, mask);
    nn_tensor powers =
        nn_exp(nn_sub(g->input[0], replaced(largest, is_exactly(largest, -INFINITY), 0)));
    nn_tensor total = replaced(reduced(powers, NN_REDUCE_SUM, mask), nn_isinf(largest), 1);
    gradients[0] = nn_mul(nn_div(g->upstream[0], total), powers);
}

nn_tensor nn_logsumexp(nn_tensor x, nn_axes axes, bool keep)
{
    static const op_def op = {COMPOSITE_OP("logsumexp", logsumexp_decompose),
                              .gradient = logsumexp_gradient};
    reducing r = reducing_begin("logsumexp", x, axes, keep);
    nn_dtype dtype = float_dtype(r.input.dtype);
    tensor_type type = {dtype_register(dtype), reduced_shape(r.input.shape, r.mask)};
    nn_number mask = integer(r.mask);
    return reducing_end(&r, unary_node(&op, type, nn_cast(x, type.dtype), &mask, 1), dtype);
}

// ---- Norms --------------------------------------------------------------------------------------

// x^exponent for x >= 0. Where that is 0, so is its gradient, even if the slope is infinite.
static nn_tensor power_flat_at_zero(nn_tensor x, double exponent)
{
    if (exponent < 0)
        return nn_pow_scalar(x, exponent);
    nn_tensor is_zero = is_exactly(x, 0);
    nn_tensor positive = replaced(x, is_zero, 1);
    return replaced(exponent == 0.5 ? nn_sqrt(positive) : nn_pow_scalar(positive, exponent),
                    is_zero, 0);
}

static nn_tensor norm_of(nn_tensor x, double order, uint32_t mask)
{
    if (order == 0)
        return reduced(cast_like(nn_cast(x, NN_BOOL), x), NN_REDUCE_SUM, mask);
    if (order == 1)
        return reduced(nn_abs(x), NN_REDUCE_SUM, mask);
    if (isinf(order))
        return reduced(nn_abs(x), order > 0 ? NN_REDUCE_MAX : NN_REDUCE_MIN, mask);
    nn_tensor powers = order == 2 ? nn_square(x) : power_flat_at_zero(nn_abs(x), order);
    return power_flat_at_zero(reduced(powers, NN_REDUCE_SUM, mask), 1 / order);
}

nn_tensor nn_norm(nn_tensor x, double order, nn_axes axes, bool keep)
{
    reducing r = reducing_begin("norm", x, axes, keep);
    if (isnan(order))
        return call_fail(r.call, NN_ERROR_ARGUMENT, "the order is NaN");
    if (order < 0 && reduced_count(&r.input.shape, r.mask) == 0)
        return call_fail(r.call, NN_ERROR_SHAPE, "an empty axis of %s has no norm of order %g",
                         shape_text(r.input.shape).text, order);
    return reducing_end(&r, norm_of(upcast(as_floats(x)), order, r.mask),
                        float_dtype(r.input.dtype));
}

// ---- Running sum --------------------------------------------------------------------------------

static void scan_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = nn_flip(nn_cumsum(nn_flip(g->upstream[0], NN_AXES(-1)), -1), NN_AXES(-1));
}

nn_tensor nn_cumsum(nn_tensor x, int32_t axis)
{
    static const op_def op = {.name = "cumsum",
                              .form = FORM_KERNEL,
                              .kernel = "scan",
                              .layouts = "s",
                              .gradient = scan_gradient};
    call c = call_begin(x.context, "cumsum");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    x = nn_cast(x, sum_dtype(c.nn, type.dtype));
    if (shape_count(&type.shape) == 0)
        return call_return(c, x);
    int32_t last = type.shape.rank - 1;
    x = moved_axis(x, axis, last);
    return call_return(c, moved_axis(unary_node(&op, type_of(x), x, NULL, 0), last, axis));
}
