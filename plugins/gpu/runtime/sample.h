// Plans of one launch that the runtime makes for itself, to check a device or to time it.
#ifndef GPU_RUNTIME_SAMPLE_H
#define GPU_RUNTIME_SAMPLE_H

#include "runtime/api.h"

#define GPU_SAMPLE_OPERANDS 3 // a, b and the result: dense matrices, each in a slot of its own

typedef enum gpu_sample_kind {
    GPU_PRODUCT,   // a [rows, depth] times b [depth, columns]
    GPU_ROW_SUMS,  // of a [rows, depth]; `columns` is 1
    GPU_QUOTIENTS, // a / b, both [rows, columns]
    // Attention on a [rows, columns], in which query i sees only key i + depth. b gets the
    // logsumexp.
    GPU_LATER_ROWS
} gpu_sample_kind;

typedef struct gpu_problem {
    gpu_sample_kind kind;
    nn_dtype dtype; // of a and b; the result has its register type
    int64_t rows;
    int64_t columns;
    int64_t depth;
} gpu_problem;

// Its members point to each other, so it does not move.
typedef struct gpu_sample {
    nn_view operands[GPU_SAMPLE_OPERANDS];
    const nn_view *views[GPU_SAMPLE_OPERANDS];
    nn_number attributes[NN_ATTENTION_SCORE_SUMS + 1];
    const nn_view *attended[5];
    nn_instruction instructions[4];
    const nn_instruction *steps[4];
    nn_program body;
    nn_program epilogue;
    nn_launch launch;
    const nn_launch *launches[1];
    nn_plan plan;
    nn_buffer *buffers[GPU_SAMPLE_OPERANDS];
    nn_prepared *prepared;
} gpu_sample;

// Fills in the plan, and leaves the device alone.
void gpu_sample_describe(gpu_sample *sample, gpu_problem problem);

// What element `index` of operand 0 or 1 holds: a whole number that the dtype can represent.
typedef int32_t gpu_filler(int32_t operand, int64_t index);

// Uploads the operands, and prepares the plan. Close the sample after a failure too.
nn_status gpu_sample_open(nn_queue *queue, const gpu_traits *traits, gpu_sample *sample,
                          gpu_filler *fill);
void gpu_sample_close(nn_queue *queue, gpu_sample *sample);

// Both wait for the device. `results` has room for rows * columns numbers.
nn_status gpu_sample_run(nn_queue *queue, gpu_sample *sample);
nn_status gpu_sample_read(nn_queue *queue, gpu_sample *sample, double *results);

#endif
