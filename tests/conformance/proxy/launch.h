// Looking into launches, and copying them so that they can be changed.
#ifndef PROXY_LAUNCH_H
#define PROXY_LAUNCH_H

#include <nngrad/plugin.h>

enum { MAX_PROGRAM_VIEWS = 64, MAX_ACCESSES = 3 * MAX_PROGRAM_VIEWS };

// A view through which a launch touches memory.
typedef struct view_use {
    const nn_view *view;
    bool writes;
} view_use;

int list_accesses(const nn_launch *launch, view_use accesses[MAX_ACCESSES]);

int64_t element_count(const nn_view *view);

typedef struct byte_range {
    int64_t begin, end;
} byte_range;

// From a view's lowest byte to just past its highest, in this run.
byte_range bytes_of(const nn_view *view, const nn_run *run);

// Sets marks[i - origin] for each byte i of the view. Returns whether one was set already.
bool mark_bytes(const nn_view *view, const nn_run *run, uint8_t *marks, int64_t origin);

// `launch` points into the other fields, and into nothing of the original.
typedef struct launch_copy {
    nn_launch launch;
    nn_program programs[2];
    int view_count;
    nn_view *views; // inputs, outputs, the body's, the epilogue's, the workspace
    int instruction_count;
    nn_instruction *instructions;
    nn_number *attributes;
} launch_copy;

// One block, for free. NULL if memory runs out.
launch_copy *copy_launch(const nn_launch *launch);

#endif
