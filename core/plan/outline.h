// The part of the graph that a run has to compute, and the key under which its plan is cached.
#ifndef PLAN_OUTLINE_H
#define PLAN_OUTLINE_H

#include "graph/context.h"

// A value that a run stores. It is not empty.
typedef struct target {
    node *value;
    node *old;          // if this is a variable's new value, the one that it replaces; else NULL
    bool sheds;         // the node drops its inputs after the run
    bool in_place;      // the new value overwrites the old one's storage
    bool is_remembered; // nobody asked for it; see repeats.c
} target;

typedef struct outline_frame {
    node *subject;
    int32_t next_input;
} outline_frame;

typedef struct outline_entry {
    node *subject;
    int32_t ordinal;   // among the leaves or the scalars, if it is one
    int32_t vanishing; // references that will be gone after the run
    bool is_end;       // its inputs play no part
    bool is_target;
    bool sheds;
    // Scratch of repeats.c.
    bool is_wanted;
    bool feeds_new_work;
    uint8_t weight;
    uint8_t marks; // of steady.c
    int32_t uses;
} outline_entry;

// All zeros is an empty outline. It is reused from run to run, and holds no references.
typedef struct outline {
    LIST(target) targets; // filled in by the caller
    bool is_body;         // of a loop; likewise
    bool sizes_vary;      // from step to step; likewise
    node_list leaves;     // computed values and placeholders, in the order of their slots
    node_list scalars;
    LIST(uint64_t) key;
    uint64_t hash;               // of the key
    LIST(outline_entry) entries; // inputs first
    LIST(outline_frame) stack;
    bool has_commits;
    bool has_repeats; // an earlier run computed some entry too
} outline;

// Walks the graph from the targets, and decides which are stored in place. Only a trace may depend
// on placeholders, and it stores every variable in place.
bool outline_build(nn_context *nn, outline *self, bool is_trace);

// How many of the entry's node_sources count.
static inline int32_t entry_source_count(const outline_entry *entry)
{
    return entry->is_end ? 0 : node_source_count(entry->subject);
}

// Whether a variable's new value is a scatter into its old one.
bool scatters_into_old(const target *goal);

// For the passes of outline_build.
bool outline_add_target(nn_context *nn, outline *self, outline_entry *entry);

// After so many runs have computed a value, it is worth its memory.
enum { MOST_RUNS = 3 };

// repeats.c: adds targets for what is computed too often, and counts a run that has its results.
bool store_repeats(nn_context *nn, outline *self);
void note_run(nn_context *nn, const outline *self);

// A node's position among the leaves or the scalars of the latest outline, or NN_NONE.
int32_t outline_ordinal(const nn_context *nn, const outline *self, const node *subject);

void outline_free(heap *memory, outline *self);

// A number that was read stays a number: its storage has lost digits.
bool is_number_node(const node *subject);

// Whether the node has a value in storage. One that came from a run with a bad index is forgotten,
// so that it is computed again; if it cannot be, the context fails.
bool is_computed(nn_context *nn, node *subject);

// Whether a run needs nothing that lies behind the node.
bool is_outline_end(nn_context *nn, node *subject);

#endif
