// Attention, for those who have drawn its dropout already.
#ifndef OPS_ATTENTION_H
#define OPS_ATTENTION_H

#include <nngrad/functional.h>

typedef struct dropping {
    nn_tensor stream; // see draw_stream; NN_NO_TENSOR for no dropout
    double probability;
    double kept_scale;
} dropping;

// nn_attention, with whole options. `drop` counts unless they have a dropout of their own.
nn_tensor attention_with(nn_tensor q, nn_tensor k, nn_tensor v, const nn_attention_options *options,
                         dropping drop);

#endif
