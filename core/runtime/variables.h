// Making variables, and the random state.
#ifndef RUNTIME_VARIABLES_H
#define RUNTIME_VARIABLES_H

#include <nngrad/tensor.h>

// The random state's value before the first draw.
nn_tensor random_state_for(nn_context *nn, uint64_t seed);

#endif
