// Where the blocks of a product go: straight to the epilogue, or, when the depth was cut into parts
// to share it out (split-K), to the workspace. A last job then adds the parts, always in the same
// order, and runs the epilogue.
#ifndef CPU_WRITEBACK_H
#define CPU_WRITEBACK_H

#include "kernels.h"

typedef struct writeback {
    const program *epilogue;
    nn_dtype type;
    int64_t parts;
    int64_t workspace; // [parts][rows][columns] of the epilogue
} writeback;

// The first epilogue->scratch_bytes of the task's scratch are the writeback's.
static inline void open_writeback(const writeback *writeback, const task *task)
{
    if (writeback->parts == 1)
        start_runner(writeback->epilogue, task, 0);
}

void write_back(const writeback *writeback, const task *task, matrix result, region block,
                int64_t part);

// Plans what has to follow the job that writes back.
void close_writeback(builder *builder, writeback *writeback);

#endif
