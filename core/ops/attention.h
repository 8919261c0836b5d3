// Attention as a rewrite needs it, to give just what the written formula gives.
#ifndef OPS_ATTENTION_H
#define OPS_ATTENTION_H

#include <nngrad/functional.h>

typedef struct attention_extras {
    // A dropout that has been drawn already; see draw_stream. It counts unless the options have
    // one.
    nn_tensor stream;
    double dropout;
    double kept_scale;
    bool is_unguarded; // a query that sees no key gives NaN, as a softmax does
} attention_extras;

// nn_attention, with whole options.
nn_tensor attention_with(nn_tensor q, nn_tensor k, nn_tensor v, const nn_attention_options *options,
                         attention_extras extras);

#endif
