// How the host runs a loop: by running plans of its body, each of which makes a few trips.
#ifndef PLAN_LOOP_H
#define PLAN_LOOP_H

#include "autograd/loops/loop.h"
#include "plan/plan.h"

// Which of the host call's operands a body's slot gets.
typedef struct slot_source {
    int32_t operands[2]; // for the even and the odd runs, in which a state's two buffers take turns
    int64_t row_bytes;   // 0, or the slot gets the address of the run's first row
} slot_source;

typedef struct body_plan {
    plan *work;
    int32_t trips;
    int32_t stop;       // the operand that says whether to stop, if the loop may
    slot_source *slots; // NN_NONE for the plan's own constants
    // For each scalar of the body's outline: the outer run's scalar, or NN_NONE for the first row.
    int32_t scalar_count;
    int32_t *scalar_sources;
    nn_number *scalars; // room for them
} body_plan;

enum { MOST_BODY_PLANS = 4 };

// The host call's first spares are the states' second buffers.
typedef struct loop_plan {
    loop_form form;
    int64_t count;        // of trips, unless that is an operand, or else
    int32_t count_scalar; // this scalar of the outer run
    bool *clears; // for each result: whether the host writes zeros to the rows that no trip wrote
    int32_t body_count;
    body_plan bodies[MOST_BODY_PLANS]; // by falling trips; the last makes one
} loop_plan;

#endif
