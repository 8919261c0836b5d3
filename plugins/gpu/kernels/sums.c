// Binds a launch's partial sums, for sums.kernel.
#include "kernels/sums.h"

void gpu_use_sums(gpu_builder *builder, const nn_launch *launch)
{
    static const gpu_item accumulators[GPU_MAX_SUMS] = {
        {.name = ""}, {.name = ""}, {.name = ""}, {.name = ""}};
    const nn_view *sums = launch->sums;
    gpu_operand(builder, "partial_sums", sums, GPU_STORE4);
    gpu_argument(builder, "partial_count", sums->sizes[1]);
    gpu_argument(builder, "sum_columns", sums->sizes[2]);
    gpu_use_shared(builder, 4 * (int64_t)gpu_usual_threads(gpu_traits_of(builder)));
    gpu_paste_each(builder, gpu_sums_source, accumulators, (int32_t)sums->sizes[0]);
}
