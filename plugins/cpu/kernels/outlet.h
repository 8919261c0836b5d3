// Where the blocks of a product go: straight to the epilogue, or, when the sum was cut into parts
// to share it out, to the workspace, for a last job to add up.
#ifndef CPU_OUTLET_H
#define CPU_OUTLET_H

#include "kernels.h"

typedef struct outlet {
    const program *epilogue;
    nn_dtype type;
    int64_t parts;
    int64_t workspace; // [parts][rows][columns] of the epilogue
} outlet;

// The first epilogue->scratch_bytes of the task's scratch are the outlet's.
static inline void open_outlet(const outlet *outlet, const task *task)
{
    if (outlet->parts == 1)
        start_runner(outlet->epilogue, task, 0);
}

void deliver(const outlet *outlet, const task *task, matrix result, region block, int64_t part);

// Plans what has to follow the job that delivers.
void close_outlet(builder *builder, outlet *outlet);

#endif
