// Tensors made from numbers, and changes of dtype.
#include "ops/pointwise.h"

#include <inttypes.h>

nn_tensor nn_scalar(nn_context *nn, double value)
{
    call c = call_begin(nn, "scalar");
    return call_return(c, add_scalar(nn, NN_F32, real(value), true));
}

nn_tensor nn_integer(nn_context *nn, int64_t value)
{
    call c = call_begin(nn, "integer");
    return call_return(c, add_scalar(nn, index_dtype(nn), integer(value), true));
}

// ---- Casts --------------------------------------------------------------------------------------

static void cast_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = cast_like(g->upstream[0], g->input[0]);
}

const op_def op_cast = {
    .name = "cast", .form = FORM_MAP, .instruction = NN_INSTR_CAST, .gradient = cast_gradient};

nn_tensor nn_cast(nn_tensor x, nn_dtype dtype)
{
    call c = call_begin(x.context, "cast");
    const node *input = node_of(c.nn, x);
    if (!input || !check_new_type(c.nn, &(tensor_type){.dtype = dtype}))
        return call_abandon(c);
    if (input->type.dtype == dtype && !input->weak)
        return call_return(c, x);
    return call_return(c, apply_instruction(&op_cast, dtype, &x, 1));
}

nn_tensor as_number(nn_tensor unrounded)
{
    nn_dtype dtype = is_double(unrounded) ? NN_F32 : type_of(unrounded).dtype;
    nn_tensor number = apply_instruction(&op_cast, dtype, &unrounded, 1);
    node *made = node_of(number.context, number);
    if (made)
        made->weak = true;
    return number;
}

nn_tensor nn_detach(nn_tensor x)
{
    call c = call_begin(x.context, "detach");
    if (are_numbers(&x, 1))
        return call_return(c, as_number(nn_detach(nn_cast(x, unrounded_dtype(x)))));
    return call_return(c, unary_node(&op_detach, type_of(x), x, NULL, 0));
}

// ---- One value everywhere -----------------------------------------------------------------------

nn_tensor constant_full(nn_context *nn, tensor_type type, double value)
{
    nn_number number = number_convert(real(value), NN_F64, type.dtype);
    return expanded(add_literal(nn, type.dtype, number, false), type.shape);
}

static nn_tensor build_constant(const char *name, nn_context *nn, tensor_type type, double value)
{
    call c = call_begin(nn, name);
    if (!check_new_type(nn, &type))
        return call_abandon(c);
    return call_return(c, constant_full(nn, type, value));
}

nn_tensor nn_zeros(nn_context *nn, nn_dtype dtype, nn_shape shape)
{
    return build_constant("zeros", nn, (tensor_type){dtype, shape}, 0);
}

nn_tensor nn_ones(nn_context *nn, nn_dtype dtype, nn_shape shape)
{
    return build_constant("ones", nn, (tensor_type){dtype, shape}, 1);
}

nn_tensor nn_zeros_like(nn_tensor x)
{
    call c = call_begin(x.context, "zeros_like");
    return call_return(c, constant_full(c.nn, type_of(x), 0));
}

nn_tensor nn_ones_like(nn_tensor x)
{
    call c = call_begin(x.context, "ones_like");
    return call_return(c, constant_full(c.nn, type_of(x), 1));
}

static nn_tensor typed_scalar(nn_context *nn, nn_dtype dtype, double value)
{
    return add_scalar(nn, dtype, number_convert(real(value), NN_F64, dtype), false);
}

nn_tensor nn_full(nn_context *nn, nn_dtype dtype, nn_shape shape, double value)
{
    call c = call_begin(nn, "full");
    if (!check_new_type(nn, &(tensor_type){dtype, shape}) || !check_value_fits(nn, value, dtype))
        return call_abandon(c);
    return call_return(c, expanded(nn_cast(nn_scalar(nn, value), dtype), shape));
}

// ---- Sequences ----------------------------------------------------------------------------------

nn_tensor positions(nn_context *nn, nn_shape shape)
{
    static const op_def op = {.name = "iota", .form = FORM_IOTA};
    return add_node(nn, &op, (tensor_type){counting_dtype(shape_count(&shape)), shape}, NULL, 0,
                    NULL, 0);
}

// start + step * index, in the register of this dtype.
static nn_tensor progression(nn_tensor index, nn_dtype dtype, double start, double step)
{
    nn_context *nn = index.context;
    dtype = dtype_register(dtype);
    nn_tensor steps = nn_mul(nn_cast(index, dtype), typed_scalar(nn, dtype, step));
    return nn_add(steps, typed_scalar(nn, dtype, start));
}

nn_tensor nn_arange(nn_context *nn, nn_dtype dtype, double start, double stop, double step)
{
    call c = call_begin(nn, "arange");
    if (!check_new_type(nn, &(tensor_type){.dtype = dtype}))
        return call_abandon(c);
    if (dtype == NN_BOOL)
        return call_fail(c, NN_ERROR_DTYPE, "cannot count in bool");
    if (!isfinite(start) || !isfinite(stop) || !isfinite(step) || step == 0)
        return call_fail(c, NN_ERROR_ARGUMENT, "cannot count from %g to %g in steps of %g", start,
                         stop, step);
    if (!nn_dtype_is_float(dtype) && (start != floor(start) || step != floor(step)))
        return call_fail(c, NN_ERROR_ARGUMENT, "start %g and step %g must be whole numbers for %s",
                         start, step, nn_dtype_name(dtype));
    double count = fmax(ceil((stop - start) / step), 0);
    if (count >= 0x1p60)
        return call_fail(c, NN_ERROR_SHAPE, "%g elements are too many", count);
    if (count > 0 && (!check_value_fits(nn, start, dtype) ||
                      !check_value_fits(nn, start + (count - 1) * step, dtype)))
        return call_abandon(c);
    nn_tensor index = positions(nn, NN_SHAPE((int64_t)count));
    return call_return(c, nn_cast(progression(index, dtype, start, step), dtype));
}

// Each half counts from its own end, so both ends are exact.
nn_tensor nn_linspace(nn_context *nn, nn_dtype dtype, double start, double stop, int64_t count)
{
    call c = call_begin(nn, "linspace");
    if (!check_new_type(nn, &(tensor_type){dtype, NN_SHAPE(count)}) ||
        !check_value_fits(nn, start, dtype) || !check_value_fits(nn, stop, dtype))
        return call_abandon(c);
    bool exact = dtype == NN_F64 || (!nn_dtype_is_float(dtype) && nn_supports_dtype(nn, NN_F64));
    nn_dtype working = exact ? NN_F64 : NN_F32;
    double step = count > 1 ? (stop - start) / (double)(count - 1) : 0;
    nn_tensor index = positions(nn, NN_SHAPE(count));
    nn_tensor rising = progression(index, working, start, step);
    nn_tensor falling =
        progression(nn_sub(integer_literal(index, count - 1), index), working, stop, -step);
    nn_tensor in_first_half = nn_less(index, integer_literal(index, (count + 1) / 2));
    return call_return(c, nn_cast(nn_where(in_first_half, rising, falling), dtype));
}

// ---- Diagonals ----------------------------------------------------------------------------------

// [rows, columns]: how far each element is above the main diagonal.
static nn_tensor diagonal_numbers(nn_context *nn, int64_t rows, int64_t columns)
{
    nn_tensor column = positions(nn, NN_SHAPE(1, columns));
    return nn_sub(column, positions(nn, NN_SHAPE(rows, 1)));
}

nn_tensor nn_eye(nn_context *nn, nn_dtype dtype, int64_t rows, int64_t columns)
{
    call c = call_begin(nn, "eye");
    if (!check_new_type(nn, &(tensor_type){dtype, NN_SHAPE(rows, columns)}))
        return call_abandon(c);
    return call_return(c, nn_cast(is_exactly(diagonal_numbers(nn, rows, columns), 0), dtype));
}

nn_tensor nn_diagflat(nn_tensor x, int64_t diagonal)
{
    call c = call_begin(x.context, "diagflat");
    tensor_type type;
    if (!read_type(c.nn, x, &type))
        return call_abandon(c);
    if (diagonal < -INT32_MAX || diagonal > INT32_MAX)
        return call_fail(c, NN_ERROR_ARGUMENT, "diagonal %" PRId64 " is too far out", diagonal);
    int64_t count = shape_count(&type.shape);
    int64_t size = count + (diagonal < 0 ? -diagonal : diagonal);
    if (!check_new_type(c.nn, &(tensor_type){type.dtype, NN_SHAPE(size, size)}))
        return call_abandon(c);
    nn_tensor row = placed(reshaped(x, NN_SHAPE(1, count)), 1, diagonal > 0 ? diagonal : 0, size);
    nn_tensor on_diagonal = is_exactly(diagonal_numbers(c.nn, size, size), (double)diagonal);
    return call_return(c, masked(row, on_diagonal));
}

static nn_tensor build_triangle(const char *name, nn_tensor x, int64_t diagonal, bool upper)
{
    call c = call_begin(x.context, name);
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !check_rank(c.nn, "the input", &type.shape, 2))
        return call_abandon(c);
    int64_t rows = type.shape.sizes[type.shape.rank - 2];
    int64_t columns = type.shape.sizes[type.shape.rank - 1];
    nn_tensor numbers = diagonal_numbers(c.nn, rows, columns);
    nn_tensor limit = nn_integer(c.nn, clamp_integer(diagonal, -rows, columns));
    return call_return(
        c, masked(x, upper ? nn_less_equal(limit, numbers) : nn_less_equal(numbers, limit)));
}

nn_tensor nn_tril(nn_tensor x, int64_t diagonal)
{
    return build_triangle("tril", x, diagonal, false);
}

nn_tensor nn_triu(nn_tensor x, int64_t diagonal)
{
    return build_triangle("triu", x, diagonal, true);
}

nn_tensor nn_one_hot(nn_tensor indices, int64_t classes, nn_dtype dtype)
{
    call c = call_begin(indices.context, "one_hot");
    indices = as_indices(c.nn, indices, "the indices");
    tensor_type type;
    if (!read_type(c.nn, indices, &type) || !check_spare_axis(c.nn, &type.shape))
        return call_abandon(c);
    if (classes < 1)
        return call_fail(c, NN_ERROR_ARGUMENT, "there must be a class, but got %" PRId64, classes);
    nn_tensor column = nn_unsqueeze(checked_indices(indices, classes), -1);
    return call_return(c, nn_cast(nn_equal(column, positions(c.nn, NN_SHAPE(classes))), dtype));
}
