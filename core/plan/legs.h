// Cutting a run of very many small nodes into legs, each of which is a plan.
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

// Lists the crossings behind the outline's targets, the newest first; none if the run is better
// left whole. The caller frees the list.
bool cut_into_legs(nn_context *nn, const outline *wanted, crossing_list *found);

#endif
