// One direction of an LSTM or GRU over a whole sequence, as a single op.
#ifndef LAYERS_RECURRENCE_H
#define LAYERS_RECURRENCE_H

#include <nngrad/tensor.h>

typedef enum cell_type { CELL_LSTM, CELL_GRU } cell_type;

// G is the width H times the number of gates. All floats have one dtype, and T is at least 1.
enum {
    SEQUENCE_PROJECTED, // [T, N, G]: the inputs times their weight, plus bias
    SEQUENCE_WEIGHT,    // [G, H], for the hidden state
    SEQUENCE_HIDDEN,    // [N, H]
    SEQUENCE_EXTRA,     // LSTM: the cell [N, H]. GRU: the bias [G] of the hidden state's product
    SEQUENCE_ACTIVE,    // bool [T, N, 1]: false where a state stays as it is; or NN_NO_TENSOR
    SEQUENCE_INPUT_COUNT
};

enum {
    SEQUENCE_STATES, // [T, N, H]: the hidden state after each step
    SEQUENCE_LAST_HIDDEN,
    SEQUENCE_LAST_CELL, // not of a GRU
    SEQUENCE_OUTPUT_COUNT
};

void run_recurrence(cell_type cell, bool backwards, const nn_tensor *inputs, nn_tensor *outputs);

#endif
