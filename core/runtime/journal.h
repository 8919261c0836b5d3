// Taking back several runs at once, for a step that is made of many.
#ifndef RUNTIME_JOURNAL_H
#define RUNTIME_JOURNAL_H

#include "graph/context.h"
#include "graph/variable.h"

typedef struct journal_entry {
    variable *subject; // each with a reference
    node *value;
} journal_entry;

// The first value of each variable that has changed since the journal began.
typedef struct journal {
    struct journal *outer;
    int64_t began; // the last serial before it
    LIST(journal_entry) entries;
} journal;

// No assignment may be pending.
void journal_begin(nn_context *nn, journal *self);

// If the context has failed, puts those values back. That takes no run, and so cannot fail.
void journal_end(nn_context *nn, journal *self);

// Before a run changes a variable.
void journal_note(nn_context *nn, variable *subject);

#endif
