// Arithmetic on complex tensors.
#include "ops/complex.h"

bool read_complex_type(nn_context *nn, nn_tensor z, const char *role, tensor_type *type)
{
    if (!read_float_type(nn, z, role, type))
        return false;
    const nn_shape *shape = &type->shape;
    return (shape->rank > 0 && shape->sizes[shape->rank - 1] == 2) ||
           REFUSE(nn, NN_ERROR_SHAPE,
                  "%s must be complex, with a last axis of 2, but is %s (see nn_complex)", role,
                  shape_text(*shape).text);
}

nn_tensor complex_part(nn_tensor z, int64_t part)
{
    nn_shape shape = leading_axes(type_of(z).shape, 1);
    return reshaped(sliced(z, shape.rank, part, 1), shape);
}

nn_tensor is_imaginary(nn_context *nn)
{
    return is_exactly(positions(nn, NN_SHAPE(2)), 1);
}

static nn_tensor from_parts(nn_tensor re, nn_tensor im)
{
    return nn_stack((nn_tensor[]){re, im}, 2, -1);
}

nn_tensor nn_complex(nn_tensor re, nn_tensor im)
{
    call c = call_begin(re.context ? re.context : im.context, "complex");
    tensor_type first;
    tensor_type second;
    if (!read_float_type(c.nn, re, "the real part", &first))
        return call_abandon(c);
    im = is_given(im) ? im : nn_zeros_like(re);
    if (!read_float_type(c.nn, im, "the imaginary part", &second))
        return call_abandon(c);
    nn_shape shape = first.shape;
    if (!shape_broadcast(&shape, &second.shape))
        return call_fail(c, NN_ERROR_SHAPE, "the parts %s and %s do not broadcast",
                         shape_text(first.shape).text, shape_text(second.shape).text);
    nn_dtype dtype;
    if (!read_common_dtype(c.nn, (nn_tensor[]){re, im}, 2, &dtype))
        return call_abandon(c);
    re = expanded(nn_cast(re, dtype), shape);
    return call_return(c, from_parts(re, expanded(nn_cast(im, dtype), shape)));
}

nn_tensor nn_complex_conj(nn_tensor z)
{
    call c = call_begin(z.context, "complex_conj");
    tensor_type type;
    if (!read_complex_type(c.nn, z, "the input", &type))
        return call_abandon(c);
    return call_return(c, negated(z, is_imaginary(c.nn)));
}

// ---- Products -----------------------------------------------------------------------------------

static bool read_sides(nn_context *nn, nn_tensor a, nn_tensor b, tensor_type *left,
                       tensor_type *right)
{
    return read_complex_type(nn, a, "the left side", left) &&
           read_complex_type(nn, b, "the right side", right);
}

static void product_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x_re = complex_part(a->input[0], 0);
    nn_tensor x_im = complex_part(a->input[0], 1);
    nn_tensor y_re = complex_part(a->input[1], 0);
    nn_tensor y_im = complex_part(a->input[1], 1);
    nn_tensor re = nn_mul(x_re, y_re);
    re = nn_sub(re, nn_mul(x_im, y_im));
    nn_tensor im = nn_mul(x_re, y_im);
    outputs[0] = from_parts(re, nn_add(im, nn_mul(x_im, y_re)));
}

static void product_gradient(const op_args *g, nn_tensor *gradients)
{
    for (int32_t i = 0; i < 2; i++)
        if (g->needed[i])
            gradients[i] =
                summed_to(nn_complex_mul(g->upstream[0], nn_complex_conj(g->input[1 - i])),
                          type_of(g->input[i]).shape);
}

nn_tensor nn_complex_mul(nn_tensor a, nn_tensor b)
{
    static const op_def op = {KERNEL_OP("complex_mul", "d"), .decompose = product_decompose,
                              .gradient = product_gradient};
    call c = call_begin(a.context ? a.context : b.context, "complex_mul");
    tensor_type left;
    tensor_type right;
    nn_dtype dtype;
    if (!read_sides(c.nn, a, b, &left, &right) ||
        !read_common_dtype(c.nn, (nn_tensor[]){a, b}, 2, &dtype))
        return call_abandon(c);
    tensor_type type = {dtype_register(dtype), left.shape};
    if (!shape_broadcast(&type.shape, &right.shape))
        return call_fail(c, NN_ERROR_SHAPE, "%s and %s do not broadcast",
                         shape_text(left.shape).text, shape_text(right.shape).text);
    a = nn_cast(a, type.dtype);
    b = nn_cast(b, type.dtype);
    return call_return(c,
                       nn_cast(add_node(c.nn, &op, type, (nn_tensor[]){a, b}, 2, NULL, 0), dtype));
}

// [..., 2 M, N, 2], where row 2 m is p and the next is q, gives p + i q as [..., M, N, 2].
static void join_decompose(const op_args *a, nn_tensor *outputs)
{
    int32_t axis = a->result->shape.rank - 3;
    int64_t rows = a->result->shape.sizes[axis];
    nn_tensor p = strided(a->input[0], axis, 0, rows, 2);
    nn_tensor q = strided(a->input[0], axis, 1, rows, 2);
    nn_tensor re = nn_sub(complex_part(p, 0), complex_part(q, 1));
    outputs[0] = from_parts(re, nn_add(complex_part(p, 1), complex_part(q, 0)));
}

// The gradient of p is the upstream one, and that of q is -i times it.
static void join_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor re = complex_part(g->upstream[0], 0);
    nn_tensor both[] = {g->upstream[0], from_parts(complex_part(g->upstream[0], 1), nn_neg(re))};
    nn_shape shape = g->result->shape;
    nn_shape rows =
        NN_SHAPE(sizes_product(&shape, 0, shape.rank - 2), 1, 2 * shape.sizes[shape.rank - 2]);
    for (int32_t i = 0; i < 2; i++)
        both[i] = reshaped(both[i], rows);
    gradients[0] = reshaped(nn_concat(both, 2, 1), type_of(g->input[0]).shape);
}

// [..., rows, columns, 2] as a real matrix, whose rows or whose columns take in the parts.
static nn_tensor as_real_matrix(nn_tensor z, bool parts_as_rows)
{
    nn_shape shape = leading_axes(type_of(z).shape, 1);
    shape.sizes[shape.rank - 1 - parts_as_rows] *= 2;
    return reshaped(parts_as_rows ? transposed(z) : z, shape);
}

nn_tensor nn_complex_matmul(nn_tensor a, nn_tensor b)
{
    static const op_def op = {COMPOSITE_OP("complex_join", join_decompose),
                              .gradient = join_gradient};
    call c = call_begin(a.context ? a.context : b.context, "complex_matmul");
    tensor_type left;
    tensor_type right;
    if (!read_sides(c.nn, a, b, &left, &right) ||
        !check_rank(c.nn, "the left side", &left.shape, 3) ||
        !check_rank(c.nn, "the right side", &right.shape, 3))
        return call_abandon(c);
    nn_shape shape = leading_axes(left.shape, 3);
    nn_shape right_batch = leading_axes(right.shape, 3);
    if (nn_size(a, -2) != nn_size(b, -3) || !shape_broadcast(&shape, &right_batch))
        return call_fail(c, NN_ERROR_SHAPE, "%s x %s do not fit [..., M, K, 2] x [..., K, N, 2]",
                         shape_text(left.shape).text, shape_text(right.shape).text);
    int32_t rows = shape.rank;
    shape.sizes[shape.rank++] = nn_size(a, -3);
    shape.sizes[shape.rank++] = nn_size(b, -2);
    shape.sizes[shape.rank++] = 2;
    a = as_real_matrix(a, true);
    nn_tensor products = nn_matmul(a, as_real_matrix(b, false));
    products = reshaped(products, shape_with_size(shape, rows, 2 * shape.sizes[rows]));
    return call_return(
        c, unary_node(&op, (tensor_type){type_of(products).dtype, shape}, products, NULL, 0));
}
