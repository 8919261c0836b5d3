// A call of an op, spelled as a line of text, such as "2x3x7x7 4x3x3x3 none stride=2,1".
//
// Its words are operands and options. An operand is a shape ("2x3", "scalar"), or "none" for one
// that is left out. It is filled with random values of the case's dtype, unless it goes on:
//
//   :i32, :bool, ...   this dtype; ":index" is the device's dtype for indices
//   :0~5               values in [0, 5)
//   :wide              either sign, and sizes from 1e-6 to 1e3
//   :ties              few different values
//   :distinct          all different, so that a maximum is well clear of the others
//   :edges             zeros, ones, halves, huge and tiny values, infinities and NaN, in turn
//   =1,2,-inf          these values, repeated as needed
//
// An option is "name=1,2", or just "name" for 1. A line that starts with "*" is part of --quick,
// and with "**" so is its derivative.
#ifndef HARNESS_CALL_H
#define HARNESS_CALL_H

#include "harness/array.h"

#define CALLS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { MAX_OPERANDS = 12 };

typedef struct call {
    const char *op;
    const char *text;
    nn_dtype dtype;
    nn_context *nn;
    const void *data; // of the op's row
    int count;
    array operands[MAX_OPERANDS];
} call;

// Draws the operands. Those without a range get [low, high), or a default if the two are equal.
call parse_call(const char *text, nn_dtype dtype, double low, double high);

// By the largest operand, or by the option "large" where the work is more than they suggest.
case_size call_size(const char *text);

bool has_operands(const char *text);
bool has_option(const char *text, const char *name);

// For rows that share their functions: whether the op's name holds this word.
bool op_is(const call *call, const char *word);

double option(const call *call, const char *name, double fallback);
int64_t whole_option(const call *call, const char *name, int64_t fallback);
int axis_option(const call *call, const char *name, int rank); // from the front; default: the last
nn_shape shape_option(const call *call, const char *name);     // default: rank 0
nn_axes axes_option(const call *call, const char *name);       // default: all axes
nn_dtype dtype_option(const call *call, const char *name);     // default: the case's
const char *text_option(const call *call, const char *name);   // default: NULL

// "2,1", or "2" for both. Leaves `pair` alone if the option is missing.
void pair_option(const call *call, const char *name, int64_t pair[2]);

// Which of `rank` axes a list names.
void mark_axes(nn_axes axes, int rank, bool marked[NN_MAX_RANK]);

#endif
