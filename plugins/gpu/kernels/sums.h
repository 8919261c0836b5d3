// What the kernels share whose epilogue yields to sums down the columns: nn_launch's `sums`.
#ifndef GPU_KERNELS_SUMS_H
#define GPU_KERNELS_SUMS_H

#include "kernels/kernels.h"

#define GPU_MAX_SUMS 4

// Pastes sums.kernel, which needs lanes.kernel before it. The epilogue is then to be defined as a
// vectorized program that returns "$sums".
void gpu_use_sums(gpu_builder *builder, const nn_launch *launch);

#endif
