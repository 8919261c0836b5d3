// The plan of a kernel that works on the rows of its first input, x [rows, n], which is dense.
#ifndef CPU_ROWS_H
#define CPU_ROWS_H

#include "kernels.h"

enum { MOST_ROW_INPUTS = 3 };

// Its operands are in the compute type, and so in the scratch if they are bf16 or f16.
typedef struct row {
    int64_t number, n;
    const void *inputs[MOST_ROW_INPUTS];
    void *result; // the first output's row. With a row epilogue, the one number for that
} row;

typedef void row_function(const task *task, const row *row);

typedef struct row_kernel {
    row_function *function;
    int32_t input_count; // of those that come first, and are [rows, n] or [n]
    double vector_cost;  // the cycles that the function takes for each vector of a row
    bool gives_number;   // it stores its outputs itself, and takes a row epilogue
} row_kernel;

void plan_rows(builder *builder, row_kernel kernel);

#endif
