// What the kernels that work along rows share.
#ifndef GPU_KERNELS_ROWS_H
#define GPU_KERNELS_ROWS_H

#include "kernels/kernels.h"

// Reaches a float view's last axis four elements at a time. With GPU_LOAD it defines
// `vec4 $read_NAME(int start, int column, int count, float fill)`, and with GPU_STORE
// `void $write_NAME(int start, int column, int count, vec4 value)`. The row begins at `start` and
// has `count` elements, or none; `column` is a multiple of 4.
void gpu_row_operand(gpu_builder *builder, const char *name, const nn_view *view,
                     gpu_access access);

// Shares out the rows of a view among the threads, and pastes rows.kernel. Returns the groups.
int64_t gpu_use_rows(gpu_builder *builder, const nn_view *view);

// Whether the launch's floats fit in f32, and the device can bind its operands and `more`.
bool gpu_takes_operands(const gpu_traits *traits, const nn_launch *launch, int32_t more);

// The rest is for a kernel whose first input is a dense matrix [rows, n].
bool gpu_supports_rows(nn_queue *queue, const nn_launch *launch);

// Defines $write_result, as gpu_row_operand would. It stores to the first output, or runs the
// epilogue if the launch has one.
void gpu_row_result(gpu_builder *builder, const nn_launch *launch);

// Shares out the first input's rows, pastes the source, which defines $run, and ends the part.
void gpu_finish_rows(gpu_builder *builder, const nn_launch *launch, const char *name,
                     const char *source);

// The kernel's `count_sums`.
int64_t gpu_count_row_sums(nn_queue *queue, const nn_launch *launch);

// Stands for the last two where the launch has sums. There is a group for each partial sum,
// whose threads layer_norm.kernel describes. Defines
// `$sums $epilogue(int row, int column, vec4 result)`.
void gpu_finish_summing_rows(gpu_builder *builder, const nn_launch *launch, const char *name,
                             const char *source);

#endif
