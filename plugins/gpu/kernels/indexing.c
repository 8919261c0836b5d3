// The gather and scatter primitives.
#include "kernels/kernels.h"

#define INDEX_COST 8          // instructions to fetch and test one index
#define SEARCH_BATCH 8        // positions whose loads are in flight together
#define SHARED_INDEX_LINES 16 // from here on, a group does better to search the indices together

static void define_index(gpu_builder *builder, const nn_launch *launch, gpu_indexing indexing,
                         int64_t bound)
{
    const nn_view *index = launch->inputs[1];
    gpu_define(builder, "TYPE", gpu_type_name(launch->inputs[0]->dtype));
    gpu_define(builder, "ZERO", launch->inputs[0]->dtype == NN_BOOL ? "false" : "0");
    gpu_define(builder, "INDEX", gpu_type_name(index->dtype));
    gpu_argument(builder, "bound", bound);
    gpu_operand(builder, "index", index, GPU_LOAD);
    gpu_address(builder, "in_index", index, indexing);
    gpu_use_faults(builder, index->dtype);
}

static void build_gather(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *source = launch->inputs[0];
    const nn_view *out = launch->outputs[0];
    int32_t axis = (int32_t)launch->attributes[0].integer;
    gpu_indexing flat = {1, {gpu_axis_range(0, out->rank)}};
    define_index(builder, launch, flat, source->sizes[axis]);

    // An empty source may have no buffer. Nothing is read, so any other can stand in.
    nn_view line_starts = source->sizes[axis] ? *source : *out;
    int32_t last = out->rank - 1;
    int64_t width = gpu_define_mover(builder, &line_starts, out,
                                     axis != last && launch->inputs[1]->strides[last] == 0);
    line_starts.sizes[axis] = out->sizes[axis];
    line_starts.strides[axis] = 0;
    gpu_address(builder, "in_source", &line_starts, flat);
    gpu_argument(builder, "source_stride", source->strides[axis]);
    gpu_address(builder, "in_out", out, flat);
    gpu_paste(builder, gpu_indexing_gather_source);
    int64_t count = gpu_element_count(out);
    gpu_finish_elements(builder, "gather", count / width, INDEX_COST * (double)count);
}

static bool lines_share_index(const nn_view *index, int32_t axis)
{
    bool shared = gpu_element_count(index) >= SHARED_INDEX_LINES * index->sizes[axis];
    for (int32_t other = 0; other < index->rank; other++)
        shared &= other == axis || index->sizes[other] == 1 || index->strides[other] == 0;
    return shared;
}

// Scatters the positions from `start` to `end` along the axis.
static void add_scatter(gpu_builder *builder, const nn_launch *launch, const nn_view *out,
                        int64_t start, int64_t end)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    const nn_view *source = launch->inputs[0];
    int32_t axis = (int32_t)launch->attributes[0].integer;
    gpu_indexing indexing = {2, {gpu_other_axes(out->rank, axis), gpu_axis_range(axis, axis + 1)}};
    int64_t lines = gpu_index_size(out->sizes, indexing.indices[0]);
    int32_t bucket_shift = gpu_log2_up(
        gpu_min(gpu_min(out->sizes[axis], end - start), 2 * gpu_busy_threads(traits) / lines));
    bool shared = lines_share_index(launch->inputs[1], axis);

    define_index(builder, launch, indexing, out->sizes[axis]);
    gpu_operand(builder, "source", source, GPU_LOAD);
    gpu_address(builder, "in_source", source, indexing);
    gpu_operand(builder, "out", out, GPU_LOAD | GPU_STORE);
    gpu_address(builder, "in_out", out, indexing);
    gpu_constant(builder, "ADDS", launch->attributes[1].integer == 1);
    gpu_define(builder, "ADD", gpu_format("add_%s", gpu_type_name(out->dtype)).text);
    gpu_constant(builder, "SHARED_INDEX", shared);
    gpu_argument(builder, "start", start);
    gpu_argument(builder, "end", end);
    gpu_argument(builder, "bucket_shift", bucket_shift);
    gpu_argument(builder, "bucket_mask", (INT64_C(1) << bucket_shift) - 1);
    gpu_divisor(builder, "lines", lines);
    gpu_paste(builder, gpu_indexing_scatter_source);

    int64_t threads = lines << bucket_shift;
    double searches = INDEX_COST * (double)threads * (double)(end - start);
    if (shared) {
        gpu_constant(builder, "SUMMARY", GPU_MAX_ROUNDS / 32 / 32);
        gpu_constant(builder, "BATCH", traits->software ? 1 : SEARCH_BATCH);
        gpu_define(builder, "BLOCK_LOOP", traits->software ? "NO_UNROLL" : "UNROLL");
        gpu_use_shared(builder, GPU_MAX_ROUNDS / 32 + GPU_MAX_ROUNDS / 32 / 32);
        gpu_finish_part(builder, "scatter",
                        gpu_divide_up(lines, gpu_usual_threads(traits)) << bucket_shift,
                        searches / 32);
    } else {
        gpu_finish_elements(builder, "scatter", threads, searches);
    }
}

// Sums of a narrow float, such as bf16, are made in an f32 copy of the output.
static bool sums_in_workspace(const nn_launch *launch)
{
    nn_dtype dtype = launch->outputs[0]->dtype;
    return launch->attributes[1].integer == 1 && gpu_register_type(dtype) != dtype;
}

static int64_t scatter_workspace(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return sums_in_workspace(launch) ? 4 * gpu_element_count(launch->outputs[0]) : 0;
}

static void build_scatter(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *out = launch->outputs[0];
    nn_view target = *out;
    if (sums_in_workspace(launch)) {
        target = gpu_dense(gpu_scratch(launch, NN_F32, 0, 1), out->rank, out->sizes);
        gpu_add_copy(builder, out, &target);
    }
    int64_t length = launch->inputs[0]->sizes[launch->attributes[0].integer];
    for (int64_t start = 0; start < length; start += GPU_MAX_ROUNDS)
        add_scatter(builder, launch, &target, start, gpu_min(start + GPU_MAX_ROUNDS, length));
    if (sums_in_workspace(launch))
        gpu_add_copy(builder, &target, out);
}

GPU_KERNEL(gather, build_gather, .supports = NULL);
GPU_KERNEL(scatter, build_scatter, .workspace = scatter_workspace);
