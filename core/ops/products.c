// Matrix products.
#include "graph/precision.h"
#include "ops/pointwise.h"

nn_tensor autocast(nn_tensor x)
{
    nn_dtype dtype = product_dtype(x.context);
    return dtype != NN_F32 && type_of(x).dtype == NN_F32 ? nn_cast(x, dtype) : x;
}

nn_dtype unmixed_dtype(nn_context *nn, nn_dtype dtype)
{
    return dtype == product_dtype(nn) ? NN_F32 : dtype;
}

nn_tensor unmixed(nn_tensor x)
{
    nn_dtype dtype = type_of(x).dtype;
    return unmixed_dtype(x.context, dtype) == dtype ? x : nn_cast(x, NN_F32);
}

// Each gradient is computed in its operand's own layout. That of a weight which is used transposed
// then needs no copy, and its update can be the product's epilogue.
static void matmul_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor a = g->input[0];
    nn_tensor b = g->input[1];
    nn_tensor upstream = g->upstream[0];
    if (g->needed[0])
        gradients[0] = is_transposed(a) ? transposed(multiplied(b, transposed(upstream)))
                                        : multiplied(upstream, transposed(b));
    if (g->needed[1])
        gradients[1] = is_transposed(b) ? transposed(multiplied(transposed(upstream), a))
                                        : multiplied(transposed(a), upstream);
}

static void pair_gradient(const op_args *g, nn_tensor *gradients)
{
    matmul_gradient(g, gradients);
    if (g->needed[2])
        gradients[2] = multiplied(g->upstream[0], g->input[3]);
    if (g->needed[3])
        gradients[3] = multiplied(transposed(g->upstream[0]), g->input[2]);
}

static void pair_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor deep = multiplied(a->input[0], a->input[1]);
    outputs[0] = nn_add(deep, multiplied(a->input[2], transposed(a->input[3])));
}

const op_def op_matmul_pair = {KERNEL_OP("matmul_pair", "ssdd"), .multiplies = true,
                               .has_epilogue = true, .gradient = pair_gradient,
                               .decompose = pair_decompose};

// Plugins multiply only floats.
static nn_tensor integer_product(nn_tensor a, nn_tensor b, tensor_type type)
{
    nn_shape shape = type_of(a).shape;
    int32_t rank = shape.rank;
    int64_t batch = sizes_product(&shape, 0, rank - 2);
    int64_t inner = shape.sizes[rank - 1];
    a = reshaped(a, NN_SHAPE(batch, shape.sizes[rank - 2], inner, 1));
    b = reshaped(b, NN_SHAPE(batch, 1, inner, type.shape.sizes[rank - 1]));
    return reshaped(reduced(nn_mul(a, b), NN_REDUCE_SUM, 1U << 2), type.shape);
}

const op_def op_matmul = {KERNEL_OP("matmul", "s"), .multiplies = true, .has_epilogue = true,
                          .gradient = matmul_gradient};

nn_tensor multiplied(nn_tensor a, nn_tensor b)
{
    tensor_type type = type_of(a);
    nn_shape right = type_of(b).shape;
    if (type.shape.rank < 2 || right.rank < 2)
        return invalid_tensor(a.context);
    int32_t last = type.shape.rank - 1;
    int64_t inner = type.shape.sizes[last];
    type.shape.sizes[last] = right.sizes[last];
    if (inner == 0 || shape_count(&type.shape) == 0)
        return constant_full(a.context, type, 0);
    if (inner == 1) // an outer product, which as a map fuses with its neighbours
        return nn_mul(a, b);
    if (!nn_dtype_is_float(type.dtype))
        return integer_product(a, b, type);
    return add_node(a.context, &op_matmul, type, (nn_tensor[]){a, b}, 2, NULL, 0);
}

static bool read_factors(nn_context *nn, nn_tensor *a, nn_tensor *b, nn_shape *left,
                         nn_shape *right)
{
    tensor_type first;
    tensor_type second;
    *a = autocast(*a);
    *b = autocast(*b);
    if (!read_type(nn, *a, &first) || !read_type(nn, *b, &second))
        return false;
    *left = first.shape;
    *right = second.shape;
    if (first.dtype != second.dtype)
        return REFUSE(nn, NN_ERROR_DTYPE, "dtypes differ: %s x %s (see nn_cast)",
                      type_text(&first).text, type_text(&second).text);
    return first.dtype != NN_BOOL ||
           REFUSE(nn, NN_ERROR_DTYPE, "needs numbers, but got %s (see nn_cast)",
                  type_text(&first).text);
}

static nn_shape with_matrix(nn_shape batch, int64_t rows, int64_t columns)
{
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

nn_tensor nn_matmul(nn_tensor a, nn_tensor b)
{
    call c = call_begin(a.context ? a.context : b.context, "matmul");
    nn_shape left;
    nn_shape right;
    if (!read_factors(c.nn, &a, &b, &left, &right) ||
        !check_rank(c.nn, "the left side", &left, 1) ||
        !check_rank(c.nn, "the right side", &right, 1))
        return call_abandon(c);
    int64_t rows = left.rank > 1 ? left.sizes[left.rank - 2] : 1;
    int64_t inner = left.sizes[left.rank - 1];
    int64_t columns = right.rank > 1 ? right.sizes[right.rank - 1] : 1;
    if (inner != right.sizes[right.rank > 1 ? right.rank - 2 : 0])
        return call_fail(c, NN_ERROR_SHAPE, "inner sizes differ: %s x %s", shape_text(left).text,
                         shape_text(right).text);
    nn_shape batch = leading_axes(left, 2);
    nn_shape right_batch = leading_axes(right, 2);
    if (!shape_broadcast(&batch, &right_batch))
        return call_fail(c, NN_ERROR_SHAPE, "leading axes do not broadcast: %s x %s",
                         shape_text(left).text, shape_text(right).text);

    if (shape_count(&right_batch) == 1) { // one tall product, whose gradient needs no sum
        a = reshaped(a, NN_SHAPE(sizes_product(&left, 0, left.rank - 1), inner));
        b = reshaped(b, NN_SHAPE(inner, columns));
    } else {
        a = expanded(a, with_matrix(batch, rows, inner));
        b = expanded(b, with_matrix(batch, inner, columns));
    }
    nn_shape shape = with_matrix(batch, rows, columns);
    uint32_t of_vectors = (uint32_t)(left.rank == 1) | (uint32_t)(right.rank == 1) << 1;
    return call_return(
        c, reshaped(multiplied(a, b), shape_without_axes(&shape, of_vectors << batch.rank)));
}

nn_tensor exact_matmul(nn_tensor a, nn_tensor b)
{
    exact_begin(a.context);
    nn_tensor product = nn_matmul(a, b);
    exact_end(a.context);
    return product;
}

nn_tensor nn_affine(nn_tensor x, nn_tensor weight, nn_tensor bias)
{
    call c = call_begin(x.context ? x.context : weight.context, "linear");
    nn_shape input;
    nn_shape matrix;
    if (!read_factors(c.nn, &x, &weight, &input, &matrix) ||
        !check_rank(c.nn, "the input", &input, 1))
        return call_abandon(c);
    int32_t last = input.rank - 1;
    if (matrix.rank != 2 || matrix.sizes[1] != input.sizes[last])
        return call_fail(c, NN_ERROR_SHAPE,
                         "the input %s does not fit the weight %s, which is [out, in]",
                         shape_text(input).text, shape_text(matrix).text);
    if (!check_optional(c.nn, "the bias", bias, NN_SHAPE(matrix.sizes[0])))
        return call_abandon(c);
    nn_tensor rows = to_rows(x, last);
    nn_tensor y = multiplied(rows, transposed(weight));
    if (is_given(bias))
        y = nn_add(y, cast_like(bias, y));
    return call_return(c, reshaped(y, shape_with_size(input, last, matrix.sizes[0])));
}

// [the other axes as one, these axes as one]
static nn_tensor with_axes_last(nn_tensor x, const nn_shape *shape, const nn_axes *axes,
                                uint32_t mask)
{
    nn_axes order = {0};
    for (int32_t axis = 0; axis < shape->rank; axis++)
        if (!has_axis(mask, axis))
            order.axes[order.count++] = axis;
    for (int32_t i = 0; i < axes->count; i++)
        order.axes[order.count++] = axes->axes[i];
    return reshaped(nn_permute(x, order),
                    NN_SHAPE(reduced_count(shape, ~mask), reduced_count(shape, mask)));
}

nn_tensor nn_tensordot(nn_tensor a, nn_tensor b, nn_axes a_axes, nn_axes b_axes)
{
    call c = call_begin(a.context ? a.context : b.context, "tensordot");
    nn_shape left;
    nn_shape right;
    uint32_t a_mask;
    uint32_t b_mask;
    if (!read_factors(c.nn, &a, &b, &left, &right) || !read_axes(c.nn, &left, &a_axes, &a_mask) ||
        !read_axes(c.nn, &right, &b_axes, &b_mask))
        return call_abandon(c);
    if (a_axes.count != b_axes.count)
        return call_fail(c, NN_ERROR_ARGUMENT, "cannot pair %d axes with %d", a_axes.count,
                         b_axes.count);
    for (int32_t i = 0; i < a_axes.count; i++)
        if (left.sizes[a_axes.axes[i]] != right.sizes[b_axes.axes[i]])
            return call_fail(c, NN_ERROR_SHAPE, "axis %d of %s and axis %d of %s differ in size",
                             a_axes.axes[i], shape_text(left).text, b_axes.axes[i],
                             shape_text(right).text);
    nn_shape shape = shape_without_axes(&left, a_mask);
    nn_shape rest = shape_without_axes(&right, b_mask);
    if (shape.rank + rest.rank > NN_MAX_RANK)
        return call_fail(c, NN_ERROR_SHAPE, "the result would have rank %d: the greatest is %d",
                         shape.rank + rest.rank, NN_MAX_RANK);
    for (int32_t axis = 0; axis < rest.rank; axis++)
        shape.sizes[shape.rank++] = rest.sizes[axis];
    a = with_axes_last(a, &left, &a_axes, a_mask);
    b = with_axes_last(b, &right, &b_axes, b_mask);
    return call_return(c, reshaped(multiplied(a, transposed(b)), shape));
}
