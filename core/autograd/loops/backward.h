// The loop that goes back through another one, while it is being drafted.
#ifndef AUTOGRAD_LOOPS_BACKWARD_H
#define AUTOGRAD_LOOPS_BACKWARD_H

#include "autograd/loops/loop.h"

typedef struct backward_loop {
    nn_context *nn;
    int64_t began;       // the last serial before the forward body was built again
    int64_t forward_end; // and the last of that body
    loop_draft forward;  // the `outer` of each output is set
    loop_draft draft;
    table forward_rows; // a value_key to its position in the forward loop's rows,
    table saved;        // or in its outputs,
    table stacked;      // or in the draft's outputs
    bool stacks_terms;  // see totals.c
} backward_loop;

// The sum over all trips of a value of the draft's body. All zeros is a sum of nothing.
typedef struct loop_total {
    nn_tensor value;
    subgraph terms;
    int32_t *states; // for each term, the draft's state that adds it up, or NN_NONE
} loop_total;

// The three steps for all totals, in this order. The first two add to the draft. The last needs
// its results, gives NN_NO_TENSOR for a sum of nothing, and frees the total.
void stack_factors(backward_loop *self, const loop_total *total);
void add_up_terms(backward_loop *self, loop_total *total);
nn_tensor finish_total(backward_loop *self, loop_total *total);

// Makes a value an output of the draft, unless it is one. Returns its position among those.
int32_t stack_value(backward_loop *self, node *subject);

#endif
