// All that a context holds. Ops and layers do not need this: see build.h and variable.h.
#ifndef GRAPH_CONTEXT_H
#define GRAPH_CONTEXT_H

#include "backend/pool.h"
#include "base/table.h"
#include "graph/build.h"
#include "graph/owned.h"
#include "graph/trail.h"
#include "graph/variable.h"

// Scopes and calls nest. A handle has the level at which it was made, and dies when that ends.
typedef struct handle_slot {
    node *value;        // one of these two,
    variable *variable; // or neither if the slot is free
    uint32_t generation;
    int32_t level;  // 0: lives until it is released
    uint32_t older; // chains the handles that have a level, and the free slots
    uint32_t newer;
} handle_slot;

typedef struct open_scope {
    int32_t level;
    uint32_t serial;
} open_scope;

// What the current trace did with a mode.
typedef struct mode_use {
    int32_t *mode;
    int32_t before;
    int32_t after;
    bool read; // before any write
    bool written;
} mode_use;

// The samples for which nn_vmap is calling a function, in all the maps that are open.
typedef struct sample_numbers {
    nn_tensor number; // i32: the sample's own
    int64_t count;    // 0 outside nn_vmap
} sample_numbers;

enum { NODE_SIZE_CLASSES = 32, MAX_REWRITES = 32 };

// How builders reach the table of rewrites, which lies above them. Each mask is of op_bits.
typedef struct rewrite_index {
    void (*apply)(nn_context *nn, node *made, uint64_t nearby);
    uint64_t roots; // of all rows; 0 turns rewriting off
    struct {
        uint64_t roots; // the ops in which the row's pattern can end
        uint64_t needs; // those that must be nearby
    } rows[MAX_REWRITES];
} rewrite_index;

typedef LIST(node *) node_list;

// A variable's value that a loop's body read through a handle other than the variable's, as an op
// that changes nothing returns.
typedef struct held_value {
    int64_t serial;
    int32_t level; // of the handle
} held_value;

typedef LIST(held_value) held_list;

struct nn_context {
    heap memory;
    nn_context_options options;
    buffer_pool pool;
    nn_counters counters;
    owned *newest_owned;

    LIST(handle_slot) slots; // slot 0 is never used
    uint32_t free_slot;
    uint32_t newest_slot;
    int32_t level;
    int32_t call_level; // of the innermost call, or 0
    const char *call_name;
    LIST(open_scope) scopes;
    uint32_t scope_serial;

    int64_t node_serial;
    int64_t walk;
    node *spare_nodes[NODE_SIZE_CLASSES];
    int32_t spare_node_count;
    trail *spare_trails;
    int32_t spare_trail_count;
    int64_t trail_mark;
    int32_t recompute_depth; // above 0 inside nn_recompute
    int32_t reverse_depth;   // above 0 inside a reverse pass
    int32_t precision;       // a mode
    int32_t exact_depth;     // above 0 where that does not apply
    int32_t rough_depth;     // the exact_depth at which products are rough all the same, or 0
    rewrite_index rewrites;

    // What the next run has to take along. Each entry holds a reference.
    LIST(variable *) touched; // assigned, or used by the current trace
    int64_t assignments;      // made to those
    node_list kept;
    node_list wanted;
    nn_tensor random_state;
    int32_t draws; // not yet added to the random state
    sample_numbers samples;

    // See effects.h.
    int32_t skipping_optimizers;
    int32_t forward_depth;
    node_list replaced; // by the current forward pass, each with a reference

    bool tracing;
    bool planning;
    bool is_in_host_op;     // a run is under way, and has called the user's function
    int32_t body_depth;     // above 0 while a loop, a branch or nn_vmap calls its function
    held_list *held_values; // NULL outside a loop's body
    int64_t trace_began;    // the last serial before the current trace
    int64_t trace_epoch;
    LIST(mode_use) modes;
    table mode_positions; // by address; some may be out of date

    struct plan_cache *plans;
    int32_t live_plans; // in that cache or in compiled steps
    struct evaluator *evaluator;
    bool may_have_fault;  // a kernel that takes indices ran since the last wait
    storage *sound_runs;  // an i32: see count_sound_run in commit.c
    int32_t counted_runs; // what that is if no run has met a bad index
    nn_profile_function profile;
    void *profile_user;

    error_state error;
    char *long_message; // the whole of one that `error` has no room for, or NULL
    device device;
};

// Whether the context exists and has not failed.
static inline bool is_usable(const nn_context *nn)
{
    return nn && nn->error.code == NN_OK;
}

// Fails the context if a host op's function is using it.
static inline void refuse_host_op(nn_context *nn)
{
    if (nn->is_in_host_op)
        error_set(&nn->error, NN_ERROR_STATE,
                  "a host op cannot use its own context while it runs: give it another");
}

// The live slot behind a handle, or NULL. Never fails the context.
static inline handle_slot *slot_of(nn_tensor x)
{
    if (!x.context || x.slot == 0 || x.slot >= (uint32_t)x.context->slots.count)
        return NULL;
    handle_slot *slot = &x.context->slots.items[x.slot];
    return slot->generation == x.generation ? slot : NULL;
}

// Fails the context with what is wrong with a handle.
__attribute__((cold)) void refuse_handle(nn_context *nn, nn_tensor x);

// slot_of with the errors of node_of. Every op calls it several times, so it is inline.
static inline handle_slot *checked_slot(nn_context *nn, nn_tensor x)
{
    handle_slot *slot = is_usable(nn) && x.context == nn ? slot_of(x) : NULL;
    if (!slot)
        refuse_handle(nn, x);
    return slot;
}

// Takes over a reference to a node or a variable; releases it on failure.
nn_tensor handle_create(nn_context *nn, node *value, variable *named, int32_t level);
void handle_free(nn_context *nn, uint32_t index);

// Ends a level and those inside it. The results are replaced by handles of the enclosing level.
void level_end(nn_context *nn, int32_t level, nn_tensor *results, int32_t count);

// Adds a variable to `touched`.
bool variable_touch(nn_context *nn, variable *self);

// A node of FORM_DATA that takes over a reference to storage, or releases it on failure.
node *data_node(nn_context *nn, const tensor_type *type, storage *stored);

void nodes_release(nn_context *nn, node_list *list); // and empties the list

#endif
