// A scalar program while it is compiled: program.c drafts it, and links.c chains its arithmetic.
#ifndef CPU_DRAFT_H
#define CPU_DRAFT_H

#include "program.h"

// An instruction may need a cast and a narrowing besides its own value.
enum { MAX_VALUES = 3 * MAX_INSTRUCTIONS };

typedef struct draft_value {
    step step;       // that gives or stores it; STEP_CHAIN if it is computed
    chain_link link; // how it is computed, and from what. LINK_LOOP always serves
    level level;     // how often
    int32_t argument_count;
    int32_t uses;     // by steps and by links
    bool lasts;       // it has a home, since a step gives it or it is read after its chain
    bool spreads;     // it is the same for all elements, and a later level reads it
    bool fills_tile;  // it is stored or yielded
    int32_t aimed_at; // the view that it is computed into, or NN_NONE
    int32_t slot;     // where a value that does not last waits for its next use, or NN_NONE
} draft_value;

typedef struct draft {
    const nn_queue *queue;
    const nn_program *source;
    program_layout layout;
    program *program;
    int32_t count, slot_count;
    draft_value values[MAX_VALUES];
    int16_t value_of[MAX_INSTRUCTIONS];
} draft;

// The load whose memory a store to this view overwrites, or NULL.
draft_value *overwritten_load(draft *draft, int32_t view);

// The links that compute the lasting values of a level, or NULL if there are none. Counts down the
// uses, and gives out the slots.
const chain_link *link_level(builder *builder, draft *draft, level level);

#endif
