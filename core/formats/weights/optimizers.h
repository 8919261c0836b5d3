// An optimizer's part of a checkpoint: its state, and which of its variables are frozen.
#ifndef FORMATS_WEIGHTS_OPTIMIZERS_H
#define FORMATS_WEIGHTS_OPTIMIZERS_H

#include "formats/weights/weights.h"

#include <nngrad/train.h>

void store_frozen_flags(nn_optimizer *optimizer, const char *name, nn_arrays *arrays);

// Stages the state, whichever variables are frozen now. `frozen` gets a flag for each variable,
// to be set once the load has succeeded. The caller frees it.
bool stage_optimizer(staged *stage, nn_arrays *arrays, const char *name, nn_optimizer *optimizer,
                     bool **frozen);

// Sets the flags, and leaves the earlier ones in their place. Does nothing on a failed context.
void exchange_frozen_flags(nn_optimizer *optimizer, bool *frozen);

#endif
