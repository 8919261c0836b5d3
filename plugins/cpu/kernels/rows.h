// The plan of a kernel that works on the rows of its first input, x [rows, n], which is dense.
#ifndef CPU_ROWS_H
#define CPU_ROWS_H

#include "kernels.h"

typedef struct rowwise rowwise;

// Computes one row. Its first output goes to `y`, which with an epilogue is in the scratch.
typedef void row_function(const task *task, void *y, int64_t row, int64_t n);

struct rowwise {
    row_function *function;
    int64_t rows, n;
    int64_t band;            // rows that go to the epilogue at once
    int64_t result_bytes;    // of a row of the first output: as of x, unless the kernel changes it
    const program *epilogue; // or NULL
};

// `vector_cost` is the cycles that the function takes for each vector of a row.
rowwise *plan_rows(builder *builder, row_function *function, double vector_cost);

#endif
