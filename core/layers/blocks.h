// A layer's weight, whether or not it is quantised. `index` counts through the owner's variables.
#ifndef LAYERS_BLOCKS_H
#define LAYERS_BLOCKS_H

#include "layers/builtin.h"

// NULL unless the weight is quantised. Their forward function gives the rows that indices name.
nn_layer *blocks_of(const nn_layer *owner, int32_t index);

nn_shape weight_shape(const nn_layer *owner, int32_t index);

// Unpacked, but without any adapter.
nn_tensor plain_weight(nn_layer *owner, int32_t index);

// nn_affine. The backward pass unpacks the weight again, so that it takes no memory in between.
nn_tensor blocks_affine(nn_layer *blocks, nn_tensor x, nn_tensor bias);

// Drops the weight's rows, for blocks that are to stand for them. False if they do not fit it.
bool make_room_for_blocks(nn_layer *owner, int32_t index, const nn_layer *blocks);

#endif
