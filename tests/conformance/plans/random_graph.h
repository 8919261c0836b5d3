// Random graphs of ops, with their values worked out on the host by the ops' references.
//
// Inputs are small whole numbers, and most ops keep them whole. Those values are exact in any order
// of evaluation, so they may feed comparisons and maxima, and must come out bit for bit. A value
// that is not exact feeds only smooth ops.
//
// In a `rounded` graph the inputs are fractions instead, so that a value may come out differently
// each time that it is computed. Those feed maxima and the like too, where no rounding could change
// the winner.
#ifndef PLANS_RANDOM_GRAPH_H
#define PLANS_RANDOM_GRAPH_H

#include "harness/op.h"

enum { MAX_STEPS = 200, MAX_STEP_OPERANDS = 4, ROUNDS = 3, TEXT_BYTES = 96 };

typedef enum step_kind {
    INPUT,    // new values in each round
    VARIABLE, // lasts through the rounds
    OP,
    ASSIGN, // operand 1 to the variable that is operand 0
    // These do nothing to the values, and are left out of a compiled step.
    READ,
    WANT,
    EVALUATE
} step_kind;

typedef struct step {
    step_kind kind;
    const op_row *row;
    char options[ROUNDS][TEXT_BYTES]; // numbers that are data may differ between rounds
    int operand_count;
    int operands[MAX_STEP_OPERANDS]; // earlier steps
    nn_dtype dtype;                  // of an input
    double low, high;                // of an input
    array first_value;               // of a variable
    bool exact;
    bool output;
    bool read_late; // after the outputs, and so after the assignments
    array value;    // in the present round
} step;

typedef struct graph {
    uint32_t dtypes;
    int64_t sizes[3];    // that axes may have, besides 1
    int order;           // of the derivative that is compared; 0 for none
    bool favours_layers; // starts from images, and often convolves or pools them
    bool rounded;
    bool reads_singly; // a plan for each output, where else one computes all
    int count;
    step steps[MAX_STEPS];
} graph;

// Adds `length` steps, and the inputs that they need, to a graph with dtypes and sizes.
void grow_graph(graph *self, int length);

call call_of(const graph *self, const step *item, int round, nn_context *nn);

// How far a step's value may be off: not at all if it is exact. Otherwise by this many roundings of
// the largest value so far, which is some 16 for each of up to 50 ops.
enum { GRAPH_ROUNDINGS = 800 };
double step_tolerance(const graph *self, const step *item);

// Computes a step on the host. False if its value is too large to stay exact, or too near a kink.
bool compute_step(graph *self, step *item, int round);

#endif
