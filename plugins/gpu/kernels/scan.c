// The scan primitive.
#include "kernels/kernels.h"

#define SHORTEST_RUN 8
#define LONGEST_RUN 256

typedef struct layout {
    int64_t rows;
    int64_t length;
    int32_t lane_shift;
    int64_t run;
    int64_t pieces;
} layout;

static layout choose_layout(const gpu_traits *traits, const nn_view *x)
{
    layout made = {.length = x->sizes[x->rank - 1]};
    made.rows = gpu_element_count(x) / made.length;
    made.lane_shift =
        gpu_log2_up(gpu_min(gpu_divide_up(made.length, SHORTEST_RUN), gpu_usual_threads(traits)));
    made.run = gpu_min(gpu_divide_up(made.length, INT64_C(1) << made.lane_shift), LONGEST_RUN);
    made.pieces = gpu_divide_up(made.length, made.run << made.lane_shift);
    return made;
}

static int64_t scan_workspace(nn_queue *queue, const nn_launch *launch)
{
    layout layout = choose_layout(gpu_queue_traits(queue), launch->inputs[0]);
    return layout.pieces > 1 ? layout.rows * layout.pieces * (int64_t)sizeof(double) : 0;
}

static void add_pass(gpu_builder *builder, const nn_launch *launch, layout layout, bool first)
{
    const nn_view *x = launch->inputs[0];
    gpu_indexing indexing = {
        2, {gpu_axis_range(0, x->rank - 1), gpu_axis_range(x->rank - 1, x->rank)}};
    gpu_operand(builder, "x", x, GPU_LOAD);
    gpu_address(builder, "in_x", x, indexing);
    if (!first) {
        gpu_operand(builder, "y", launch->outputs[0], GPU_STORE);
        gpu_address(builder, "in_y", launch->outputs[0], indexing);
    }
    int64_t teams = layout.rows * layout.pieces;
    if (layout.pieces > 1) {
        nn_view totals = gpu_scratch(launch, gpu_register_type(x->dtype), 0, teams);
        gpu_operand(builder, "totals", &totals, first ? GPU_STORE : GPU_LOAD);
    }
    const char *type = gpu_type_name(x->dtype);
    gpu_use_lanes(builder);
    gpu_constant(builder, "FIRST_PASS", first);
    gpu_constant(builder, "HAS_PIECES", layout.pieces > 1);
    gpu_argument(builder, "rows", layout.rows);
    gpu_argument(builder, "row_length", layout.length);
    gpu_argument(builder, "run_length", layout.run);
    gpu_argument(builder, "lane_shift", layout.lane_shift);
    gpu_divisor(builder, "pieces", layout.pieces);
    gpu_paste_for(builder, gpu_scan_source, (gpu_item){.type = type});
    int32_t threads = gpu_usual_threads(gpu_traits_of(builder));
    gpu_finish_part(builder, "scan", gpu_divide_up(teams, threads >> layout.lane_shift),
                    (double)gpu_element_count(x));
}

static void build_scan(gpu_builder *builder, const nn_launch *launch)
{
    layout layout = choose_layout(gpu_traits_of(builder), launch->inputs[0]);
    if (layout.pieces > 1)
        add_pass(builder, launch, layout, true);
    add_pass(builder, launch, layout, false);
}

GPU_KERNEL(scan, build_scan, .workspace = scan_workspace);
