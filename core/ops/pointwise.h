// Element-wise ops: how one is defined, and the shorthand in which formulas are written.
#ifndef OPS_POINTWISE_H
#define OPS_POINTWISE_H

#include "ops/builder.h"

#include <math.h>

// What a formula or a gradient rule works on: tensors of one shape, never of a narrow dtype.
typedef struct operands {
    nn_tensor x;
    nn_tensor y; // of an op with two
    // Only in a gradient rule.
    nn_tensor result;
    nn_tensor upstream;
} operands;

typedef nn_tensor (*formula)(const operands *p);

// What an op makes of its operands' common dtype.
typedef enum dtype_rule {
    TAKES_NUMBERS, // bool is an error
    TAKES_ANY,     // bools are computed as 0 and 1
    TAKES_BITS,    // the same, but floats are an error
    TAKES_INTEGERS,
    GIVES_FLOAT, // integers and bools become f32
    COMPARES     // the result is bool
} dtype_rule;

typedef struct pointwise_op {
    op_def def; // one of the three below
    dtype_rule dtypes;
    formula value;       // from simpler ops
    formula gradient[2]; // for x and for y; NULL is zero
} pointwise_op;

// An instruction that every plugin has.
#define INSTRUCTION(op_name, opcode)                                                               \
    {                                                                                              \
        .name = (op_name), .form = FORM_MAP, .instruction = (opcode),                              \
        .gradient = pointwise_gradient                                                             \
    }

// An instruction for which `value` stands in where a plugin lacks it.
#define OPTIONAL_INSTRUCTION(op_name, opcode)                                                      \
    {                                                                                              \
        .name = (op_name), .form = FORM_MAP, .instruction = (opcode),                              \
        .decompose = pointwise_decompose, .gradient = pointwise_gradient                           \
    }

// Always computed by `value`.
#define FORMULA(op_name)                                                                           \
    {                                                                                              \
        COMPOSITE_OP(op_name, pointwise_decompose), .gradient = pointwise_gradient                 \
    }

void pointwise_decompose(const op_args *a, nn_tensor *outputs);
void pointwise_gradient(const op_args *g, nn_tensor *gradients);

// A whole public call: checks, promotes, broadcasts, and adds the node.
nn_tensor apply_unary(const pointwise_op *op, nn_tensor x);
nn_tensor apply_binary(const pointwise_op *op, nn_tensor x, nn_tensor y);

// The dtype that PyTorch gives to a combination of these tensors.
bool read_common_dtype(nn_context *nn, const nn_tensor *xs, int32_t count, nn_dtype *dtype);

// Whether all are plain numbers, and not just a formula's own literals. An op on such operands
// computes in the unrounded dtype, and gives a plain number.
bool are_numbers(const nn_tensor *xs, int32_t count);
nn_dtype unrounded_dtype(nn_tensor number);

// Adds the node of an op whose operands need no cast and no broadcast.
nn_tensor apply_instruction(const op_def *op, nn_dtype dtype, const nn_tensor *inputs,
                            int32_t count);

// ---- Shorthand. Its numbers are literals, so they are for a formula's constants only.

// x in the dtype of a register, so that a chain of ops on bf16 or f16 rounds only once.
nn_tensor upcast(nn_tensor x);

// A bf16 or f16 variable with the digits of its f32 master. Those count only where they round to
// the variable: elsewhere the master is new, or the variable has been assigned since.
nn_tensor refined(nn_tensor x, nn_tensor master);

// Integers and bools as f32; floats as they are.
nn_tensor as_floats(nn_tensor x);

// x in the dtype of another tensor.
nn_tensor cast_like(nn_tensor x, nn_tensor other);

bool is_double(nn_tensor x);

// A plain number of x's kind.
nn_tensor literal(nn_tensor x, double value);
nn_tensor integer_literal(nn_tensor x, int64_t value);

nn_tensor plus(nn_tensor x, double value);
nn_tensor times(nn_tensor x, double value);
nn_tensor divided(nn_tensor x, double value);
nn_tensor one_minus(nn_tensor x);
nn_tensor clipped(nn_tensor x, double low, double high);

nn_tensor is_exactly(nn_tensor x, double value);
nn_tensor is_below(nn_tensor x, double value);
nn_tensor is_above(nn_tensor x, double value);
nn_tensor is_odd(nn_tensor x); // of whole floats

nn_tensor replaced(nn_tensor x, nn_tensor condition, double value); // where it holds
nn_tensor masked(nn_tensor x, nn_tensor condition);                 // zero where it does not
nn_tensor negated(nn_tensor x, nn_tensor condition);                // -x where it holds

// Whether the sign bit of a number is set: -0 too.
nn_tensor has_minus_sign(nn_tensor x);

// coefficients[0] + coefficients[1] * x + ..., with at least two of them.
nn_tensor polynomial(nn_tensor x, const double *coefficients, int32_t count);

#endif
