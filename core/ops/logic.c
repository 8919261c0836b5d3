// Comparisons, logic, and selecting by a condition.
#include "ops/pointwise.h"

// ---- Comparisons --------------------------------------------------------------------------------

nn_tensor nn_equal(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("equal", NN_INSTR_EQUAL), .dtypes = COMPARES};
    return apply_binary(&op, a, b);
}

const pointwise_op op_not_equal = {INSTRUCTION("not_equal", NN_INSTR_NOT_EQUAL),
                                   .dtypes = COMPARES};

nn_tensor nn_not_equal(nn_tensor a, nn_tensor b)
{
    return apply_binary(&op_not_equal, a, b);
}

nn_tensor nn_less(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("less", NN_INSTR_LESS), .dtypes = COMPARES};
    return apply_binary(&op, a, b);
}

nn_tensor nn_less_equal(nn_tensor a, nn_tensor b)
{
    static const pointwise_op op = {INSTRUCTION("less_equal", NN_INSTR_LESS_EQUAL),
                                    .dtypes = COMPARES};
    return apply_binary(&op, a, b);
}

nn_tensor nn_greater(nn_tensor a, nn_tensor b)
{
    call c = call_begin(a.context ? a.context : b.context, "greater");
    return call_return(c, nn_less(b, a));
}

nn_tensor nn_greater_equal(nn_tensor a, nn_tensor b)
{
    call c = call_begin(a.context ? a.context : b.context, "greater_equal");
    return call_return(c, nn_less_equal(b, a));
}

nn_tensor nn_isnan(nn_tensor x)
{
    call c = call_begin(x.context, "isnan");
    return call_return(c, nn_not_equal(x, x));
}

nn_tensor nn_isinf(nn_tensor x)
{
    call c = call_begin(x.context, "isinf");
    return call_return(c, is_exactly(nn_abs(as_floats(x)), INFINITY));
}

nn_tensor nn_isfinite(nn_tensor x)
{
    call c = call_begin(x.context, "isfinite");
    return call_return(c, is_below(nn_abs(as_floats(x)), INFINITY));
}

// ---- Logic --------------------------------------------------------------------------------------

static const op_def op_and = {.name = "and", .form = FORM_MAP, .instruction = NN_INSTR_AND};
static const op_def op_or = {.name = "or", .form = FORM_MAP, .instruction = NN_INSTR_OR};
static const op_def op_xor = {.name = "xor", .form = FORM_MAP, .instruction = NN_INSTR_XOR};

static nn_tensor apply_bitwise(const op_def *op, nn_tensor a, nn_tensor b)
{
    nn_context *nn = a.context ? a.context : b.context;
    tensor_type first;
    tensor_type second;
    if (!read_type(nn, a, &first) || !read_type(nn, b, &second))
        return invalid_tensor(nn);
    tensor_type type = first;
    if (!shape_broadcast(&type.shape, &second.shape))
        fail(nn, NN_ERROR_SHAPE, "shapes %s and %s do not broadcast", shape_text(first.shape).text,
             shape_text(second.shape).text);
    nn_tensor inputs[] = {expanded(a, type.shape), expanded(b, type.shape)};
    return add_node(nn, op, type, inputs, 2, NULL, 0);
}

static nn_tensor apply_logical(const op_def *op, nn_tensor a, nn_tensor b)
{
    call c = call_begin(a.context ? a.context : b.context, op->name);
    nn_tensor first = nn_cast(a, NN_BOOL);
    return call_return(c, apply_bitwise(op, first, nn_cast(b, NN_BOOL)));
}

nn_tensor nn_and(nn_tensor a, nn_tensor b)
{
    return apply_logical(&op_and, a, b);
}

nn_tensor nn_or(nn_tensor a, nn_tensor b)
{
    return apply_logical(&op_or, a, b);
}

nn_tensor nn_xor(nn_tensor a, nn_tensor b)
{
    return apply_logical(&op_xor, a, b);
}

nn_tensor nn_not(nn_tensor x)
{
    call c = call_begin(x.context, "not");
    return call_return(c, nn_xor(x, literal(x, 1)));
}

// ---- Selecting ----------------------------------------------------------------------------------

static void where_gradient(const op_args *g, nn_tensor *gradients)
{
    if (g->needed[1])
        gradients[1] = masked(g->upstream[0], g->input[0]);
    if (g->needed[2])
        gradients[2] = replaced(g->upstream[0], g->input[0], 0);
}

const op_def op_where = {
    .name = "where", .form = FORM_MAP, .instruction = NN_INSTR_SELECT, .gradient = where_gradient};

nn_tensor nn_where(nn_tensor condition, nn_tensor a, nn_tensor b)
{
    call c = call_begin(condition.context ? condition.context : a.context, "where");
    tensor_type test;
    nn_dtype dtype = NN_F32;
    if (!read_type(c.nn, condition, &test) ||
        !check_dtype(c.nn, "the condition", test.dtype, NN_BOOL) ||
        !read_common_dtype(c.nn, (nn_tensor[]){a, b}, 2, &dtype))
        return call_abandon(c);
    const tensor_type sides[2] = {type_of(a), type_of(b)};
    nn_shape shape = test.shape;
    if (!shape_broadcast(&shape, &sides[0].shape) || !shape_broadcast(&shape, &sides[1].shape))
        return call_fail(c, NN_ERROR_SHAPE, "shapes %s, %s and %s do not broadcast",
                         shape_text(test.shape).text, shape_text(sides[0].shape).text,
                         shape_text(sides[1].shape).text);
    bool of_numbers = shape.rank == 0 && are_numbers((nn_tensor[]){a, b}, 2);
    if (of_numbers)
        dtype = unrounded_dtype(sides[0].dtype == dtype ? a : b);
    nn_tensor inputs[3] = {expanded(condition, shape), a, b};
    for (int32_t i = 0; i < 2; i++) {
        nn_tensor side = inputs[1 + i];
        inputs[1 + i] = expanded(sides[i].dtype == dtype ? side : nn_cast(side, dtype), shape);
    }
    nn_tensor result = apply_instruction(&op_where, dtype, inputs, 3);
    return call_return(c, of_numbers ? as_number(result) : result);
}
