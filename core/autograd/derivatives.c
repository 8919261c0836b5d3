// Derivatives that take several reverse passes: Jacobians, Hessians, and their products.
#include "graph/owned.h"
#include "ops/pointwise.h"

#include <nngrad/autograd.h>

static nn_tensor pulled_back(nn_tensor y, nn_tensor cotangent, nn_tensor x)
{
    nn_tensor gradient = invalid_tensor(y.context);
    nn_vjp(y, cotangent, &x, 1, &gradient);
    return gradient;
}

// A gradient is linear in its cotangent. So with respect to that, whatever its value, the reverse
// pass runs forwards. Replaces y and x by the pair whose Jacobian is the transpose of theirs.
static void transpose_problem(nn_tensor *y, nn_tensor *x)
{
    nn_tensor cotangent = add_alias(y->context, &op_identity, nn_zeros_like(*y));
    *y = pulled_back(*y, cotangent, *x);
    *x = cotangent;
}

static bool read_pair(nn_context *nn, nn_tensor y, nn_tensor x, tensor_type *output,
                      tensor_type *input)
{
    return read_float_type(nn, y, "y", output) && read_float_type(nn, x, "x", input);
}

nn_tensor nn_jvp(nn_tensor y, nn_tensor x, nn_tensor tangent)
{
    call c = call_begin(y.context, "jvp");
    tensor_type output;
    tensor_type input;
    if (!read_pair(c.nn, y, x, &output, &input) ||
        !check_optional(c.nn, "the tangent, like x,", tangent, input.shape))
        return call_abandon(c);
    transpose_problem(&y, &x);
    return call_return(c, pulled_back(y, tangent, x));
}

// [batch, elements of a sample of y, elements of a sample of x], a reverse pass for each row.
static nn_tensor jacobian_rows(nn_tensor y, nn_tensor x, nn_shape matrices)
{
    nn_context *nn = y.context;
    int64_t count = matrices.sizes[1];
    if (count > INT32_MAX)
        fail(nn, NN_ERROR_SHAPE, "%s has too many elements", shape_text(matrices).text);
    nn_tensor *rows =
        nn_failed(nn) ? NULL : heap_allocate(heap_of(nn), (size_t)count, sizeof *rows);
    if (!rows)
        return invalid_tensor(nn);
    tensor_type type = type_of(y);
    nn_tensor element = expanded(positions(nn, NN_SHAPE(count)), leading_axes(matrices, 1));
    for (int64_t i = 0; i < count; i++) {
        nn_tensor unit = nn_cast(reshaped(is_exactly(element, (double)i), type.shape), type.dtype);
        rows[i] = reshaped(pulled_back(y, unit, x), shape_with_size(matrices, 1, 1));
    }
    nn_tensor jacobian = nn_concat(rows, (int32_t)count, 1);
    heap_free(heap_of(nn), rows);
    return jacobian;
}

// The first `shared` axes, none or one, are a batch.
static nn_tensor build_jacobian(const char *name, nn_tensor y, nn_tensor x, int32_t shared)
{
    call c = call_begin(y.context, name);
    tensor_type output;
    tensor_type input;
    if (!read_pair(c.nn, y, x, &output, &input))
        return call_abandon(c);
    if (shared && (output.shape.rank == 0 || input.shape.rank == 0 ||
                   output.shape.sizes[0] != input.shape.sizes[0]))
        return call_fail(c, NN_ERROR_SHAPE, "y %s and x %s do not start with one batch axis",
                         shape_text(output.shape).text, shape_text(input.shape).text);
    tensor_type result = {input.dtype, output.shape};
    if (output.shape.rank + input.shape.rank - shared > NN_MAX_RANK)
        return call_fail(c, NN_ERROR_SHAPE, "y %s and x %s together have more than %d axes",
                         shape_text(output.shape).text, shape_text(input.shape).text, NN_MAX_RANK);
    for (int32_t axis = shared; axis < input.shape.rank; axis++)
        result.shape.sizes[result.shape.rank++] = input.shape.sizes[axis];
    if (!check_new_type(c.nn, &result) || shape_count(&result.shape) == 0)
        return call_return(c, constant_full(c.nn, result, 0));

    int64_t batch = sizes_product(&input.shape, 0, shared);
    int64_t rows = shape_count(&output.shape) / batch;
    int64_t columns = shape_count(&input.shape) / batch;
    if (rows <= columns)
        return call_return(
            c, reshaped(jacobian_rows(y, x, NN_SHAPE(batch, rows, columns)), result.shape));
    transpose_problem(&y, &x);
    nn_tensor jacobian = transposed(jacobian_rows(y, x, NN_SHAPE(batch, columns, rows)));
    return call_return(c, reshaped(nn_cast(jacobian, result.dtype), result.shape));
}

nn_tensor nn_jacobian(nn_tensor y, nn_tensor x)
{
    return build_jacobian("jacobian", y, x, 0);
}

nn_tensor nn_batch_jacobian(nn_tensor y, nn_tensor x)
{
    return build_jacobian("batch_jacobian", y, x, 1);
}

nn_tensor nn_hessian(nn_tensor y, nn_tensor x)
{
    call c = call_begin(y.context, "hessian");
    return call_return(c, nn_jacobian(nn_grad(y, x), x));
}

nn_tensor nn_hvp(nn_tensor y, nn_tensor x, nn_tensor vector)
{
    call c = call_begin(y.context, "hvp");
    tensor_type input;
    if (!read_type(c.nn, x, &input) ||
        !check_optional(c.nn, "the vector, like x,", vector, input.shape))
        return call_abandon(c);
    return call_return(c, pulled_back(nn_grad(y, x), vector, x));
}
