// Cutting a run into legs, each of which has a plan of its own.
#ifndef PLAN_LEGS_H
#define PLAN_LEGS_H

#include "plan/outline.h"

// A value that one leg stores for later ones. Legs count down to 0, which has the run's
// targets.
typedef struct crossing {
    node *subject;
    int32_t leg;
    int32_t last_leg; // that reads it
} crossing;

typedef LIST(crossing) crossing_list;

// legs.c: lists the crossings behind the outline's targets, the newest first; none if the run is
// better left whole. The caller frees the list.
bool cut_into_legs(nn_context *nn, const outline *wanted, crossing_list *found);

// steady.c: the same for an outline that is built, and has no plan yet.
enum { MOST_FAMILIES = 8 };

typedef struct family {
    uint64_t structure;
    int32_t misses;
    LIST(uint64_t) sizes; // a hash for each entry, or 0 once it has varied
} family;

// All zeros is none.
typedef struct families {
    family items[MOST_FAMILIES];
    uint32_t next;
} families;

bool cut_off_steady_leg(nn_context *nn, families *known, outline *wanted, crossing_list *found);
void families_free(nn_context *nn, families *known);

#endif
