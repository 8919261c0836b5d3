// An op under test: one row, from which all of its cases are made.
#ifndef HARNESS_OP_H
#define HARNESS_OP_H

#include "harness/call.h"

typedef struct op_row {
    const char *name; // of the public function, without "nn_"
    nn_tensor (*build)(const call *call, const nn_tensor *x);
    // The same in plain f64 arithmetic, unrounded, with the dtype that the result should have.
    array (*reference)(const call *call, const array *x);
    uint32_t dtypes;
    int order;   // of the highest derivative to check
    double ulps; // see expect_close
    // A call with the option "values" gets no check of derivatives, as at a kink or a pole. One
    // with "once" names its own dtypes, and makes a single case. "floats" and "integers" keep a
    // call to those dtypes.
    const char *const *calls;

    const char *kernel; // a fast kernel that the op may use
    bool epilogue;      // the op's kernel takes one
    bool spreads_nan;   // which outputs a NaN reaches is not specified
    double low, high;   // the default range of operands
    const void *data;   // for `build` and `reference`
    // In bf16 and f16; see gradients.c.
    int gradient_roundings; // if there are more than the usual two
    bool gradient_cancels;  // its terms can be far larger than it is
} op_row;

void add_ops(const char *family, const op_row *rows, int count);

// The row of an op that was added.
const op_row *find_op(const char *name);

// ---- For the checks -----------------------------------------------------------------------------

call start_call(const op_row *row, const char *text, nn_dtype dtype);

typedef enum layout {
    DENSE,
    STRIDED,  // a permuted, stepped or reversed view, with NaN in the gaps
    BROADCAST // a stride of 0 along one axis; this changes the call's operands to match
} layout;

void upload_operands(call *call, layout layout, nn_tensor *tensors);

bool is_differentiable(array x);

// Sets a gradient for each float operand, and NN_NO_TENSOR for the others.
void gradients_of(const call *call, nn_tensor y, nn_tensor upstream, const nn_tensor *x,
                  nn_tensor *gradients);

// What the terms of a derivative are the size of, however small their sum: the magnitude of
// sum(upstream * y), for each unit of the operands.
double size_of_terms(const call *call, array y, array upstream);

// How far f32 or f64 arithmetic may move a derivative, as a share of its largest element or term.
double derivative_error(const op_row *row, const call *call, array y, int order);

// The derivative of order self->number, against finite differences of the reference.
void check_derivative(const test_case *self);

// The op under nn_vmap, with some of its operands mapped.
void check_mapped(const test_case *self);

// The value and the gradients, against those that the primitives alone give in f32 or f64.
void check_against_primitives(const test_case *self);

// The same, of a call on another context against USUAL.
void expect_gradients_of_usual_context(const op_row *row, call *call);

#endif
