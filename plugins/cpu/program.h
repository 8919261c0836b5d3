// Scalar programs, run a tile at a time. The domain is seen as rows by columns, and a tile is a
// rectangle of it. Steps find the tile's operands, in place or copied into L1; a chain (see
// simd/chains.c) does all the arithmetic; and further steps copy out what it could not write in
// place.
#ifndef CPU_PROGRAM_H
#define CPU_PROGRAM_H

#include "operand.h"

typedef enum step_kind {
    STEP_LOAD,
    STEP_INDEX,
    STEP_CONSTANT,
    STEP_SCALAR,
    STEP_FAULTED,
    STEP_AIM, // says where the chain is to write a value: if it can, straight to its view
    STEP_CHAIN,
    STEP_STORE,
    STEP_SPREAD // fills a value's home with its first element
} step_kind;

// How often a step has to run.
typedef enum level { ONCE, PER_COLUMN_RANGE, PER_TILE, LEVEL_COUNT } level;

typedef struct step {
    step_kind kind;
    nn_dtype type; // of the value defined or stored
    bool in_place; // the chain may use the view's own memory
    int16_t view;  // or NN_NONE
    int16_t value;
    union {
        const chain_link *links;
        nn_number number;
    };
} step;

// A value's own memory.
typedef struct home {
    int32_t offset; // in bytes from the runner
    int32_t step;   // as of an operand
} home;

typedef struct program_view {
    const nn_view *view;
    bool flat;    // one stride leads along the rows, and one along the columns
    bool streams; // it is dense, and too large for L2
    axis_run rows, columns;
    const lane_shuffle *shuffles; // that load a whole row; or NULL
} program_view;

typedef struct program {
    int64_t rows, columns;
    int64_t tile;    // elements
    bool transposes; // some view runs along the rows, so tiles should be tall as well as wide
    bool has_gaps;   // some view's rows are contiguous, but do not follow each other
    bool gathers;    // some view has shuffles
    bool tests_fault;
    const chain_routines *chains;
    int32_t view_count, result_count, value_count;
    program_view *views; // the results follow these in a runner's bindings
    step *steps;
    int32_t level_ends[LEVEL_COUNT];
    home *homes;       // by value
    int32_t sum_count; // of the accumulators, if they are the launch's `sums`
    int16_t *yields;   // by accumulator: the value
    nn_dtype *yield_types;
    const program_view *plain_store; // set if all that the program does is store result 0 there
    double cost;                     // cycles an element
    int64_t scratch_bytes;
} program;

// How a kernel sees a program.
typedef struct program_layout {
    int32_t split; // the axes before this one count the rows, and the others the columns
    bool flipped;  // the other way round
    int32_t result_count;
    const nn_dtype *result_types;
    bool faultless; // it will run only while the device holds no fault record
} program_layout;

const program *compile_program(builder *builder, const nn_program *source, program_layout layout);

// The launch's epilogue, for one result of a float dtype, in its compute type.
const program *compile_epilogue(builder *builder, int32_t split, nn_dtype dtype);

static inline double program_cost(const program *program)
{
    return program->cost * (double)(program->rows * program->columns);
}

typedef struct region {
    span rows, columns;
} region;

typedef struct binding {
    char *memory;
    int64_t offset, row_stride, column_stride;
} binding;

// A program bound to a run, in one thread's scratch.
typedef struct runner {
    const program *program;
    const nn_queue *queue;
    region prepared;    // what the PER_COLUMN_RANGE steps last ran for
    float *sums;        // the first of this task's partial sums
    int64_t partials;   // how many it has of each column
    int64_t sum_stride; // from one accumulator to the next
    binding *bindings;
    int64_t *row_strides; // by value, when a tile is run row by row; 0 for those of earlier levels
    operand values[];     // where each is now
} runner;

// Sets up a runner at this offset of the task's scratch, unless it is still there. If the launch
// has `sums`, each task of its last job calls this once.
runner *start_runner(const program *program, const task *task, int64_t offset);

// `result` starts at the first element of `block`.
void bind_result(runner *runner, int32_t number, matrix result, region block);

// Runs a region of at most program->tile elements. What it yields has no gaps between its rows.
void run_tile(runner *runner, region tile);

// Runs a region of any size, and adds what it yields to the launch's `sums`.
void run_block(runner *runner, region block);

// Lists up to `most` areas of memory that running a region will touch. Returns how many.
int32_t look_ahead(const runner *runner, region block, lookahead *areas, int32_t most);

static inline void run_epilogue(runner *runner, matrix result, region block)
{
    bind_result(runner, 0, result, block);
    run_block(runner, block);
}

#endif
