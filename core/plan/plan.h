// Plans: what the planner makes of an outline, and the cache that keeps them.
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "base/region.h"
#include "plan/outline.h"

// How one of a run's scalars follows from one of the outline's.
typedef struct scalar_source {
    int32_t ordinal;
    nn_dtype from;
    nn_dtype to;
    int64_t factor; // of an integer
} scalar_source;

typedef struct host_place {
    int32_t slot;   // NN_NONE for an operand that has no memory
    int64_t offset; // in bytes; 0 unless the device's memory is the host's
} host_place;

// Work for the host. Its operands are the inputs, the outputs, and any scratch buffers.
typedef struct host_call {
    host_args args;
    const struct loop_plan *loop; // or NULL, and the op's run_on_host does the work
    int32_t operand_count;
    host_place *places;
    nn_buffer **buffers; // room for a run's
} host_call;

// Launches that the plugin runs in one go, if any, and what the host does after them.
typedef struct plan_piece {
    nn_plan work;
    nn_prepared *prepared;
    bool is_prepared;
    host_call *host; // NULL in the last piece
} plan_piece;

// The slots are the outline's leaves, then the results, the constants and the arena's chunks.
typedef struct plan {
    int32_t references;
    region memory;
    int64_t held_bytes; // between runs: its launches, its constants, and the plugin's share
    nn_plan work;       // of all pieces
    plan_piece *pieces;
    int32_t piece_count;
    LIST(struct plan *) bodies; // of its loops, each with a reference
    bool can_fault;
    bool is_counted; // it can fault and has outputs, so it raises the context's `sound_runs`
    int32_t leaf_count;
    int32_t result_count; // buffers that each run acquires
    int32_t constant_count;
    int32_t chunk_count;
    int64_t *result_bytes;
    storage **constants;
    int64_t *chunk_bytes;
    int64_t run_bytes;       // of the results and chunks
    int32_t *target_results; // for each target; NN_NONE for one stored in place
    scalar_source *scalar_sources;
    // Room for a run's arguments.
    bool is_suspect;     // the run may meet a bad index, or use what came from one
    int32_t suspect_run; // ...in this counted run at the latest
    storage **leaves;
    storage **results;
    nn_buffer **buffers;
    nn_number *scalars;
} plan;

// The outline's plan, from the cache or new, with a reference for the caller. NULL on failure.
plan *plan_for(nn_context *nn, const outline *wanted);
plan *plan_in_cache(nn_context *nn, const outline *wanted); // NULL if it is not
void plan_release(nn_context *nn, plan *self);
void plan_cache_free(nn_context *nn);

// Whether the cache, or a compiled step, holds too much with so many plans of so many bytes.
bool is_over_budget(const nn_context *nn, int32_t count, int64_t bytes);

typedef struct fault_source {
    const char *origin;
    fault_explanation *explain; // or NULL
} fault_source;

// The op behind a fault record's tag, and the reverse: NN_NONE on failure.
fault_source fault_source_of(const nn_context *nn, int32_t tag);
int32_t fault_tag(nn_context *nn, fault_source source);

plan *plan_build(nn_context *nn, const outline *wanted);

enum { DESCRIPTION_BYTES = 512 };

// Fills in all of `time` but the seconds. The description goes to `text`.
void describe_launch(const nn_context *nn, const plan *self, int32_t position, char *text,
                     size_t text_bytes, nn_kernel_time *time);

#endif
