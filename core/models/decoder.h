// What all decoders share: their output layer, and the two halves of their network.
#ifndef MODELS_DECODER_H
#define MODELS_DECODER_H

#include "models/modules.h"

// Adds "lm_head", which shares the weight of the embedding at this path if they are tied.
void add_output_layer(site root, const char *embedding, bool tied_by_default);

// For a network whose first child is its body.
nn_tensor decoder_hidden(nn_layer *network, const nn_tensor *inputs);
nn_tensor decoder_logits(nn_layer *network, nn_tensor hidden);

// The part of a family's row that is the same for all.
#define DECODER_FAMILY                                                                             \
    .kind = NN_PRETRAINED_DECODER, .hidden = decoder_hidden, .logits = decoder_logits,             \
    .last_layer = "lm_head"

#endif
