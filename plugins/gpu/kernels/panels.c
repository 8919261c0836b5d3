// Triangular systems, Cholesky and elimination, on the narrow panels that the core cuts them into.
#include "kernels/kernels.h"

#define FEWEST_COLUMNS 4 // that a kernel is compiled for
#define FEWEST_THREADS 32

static bool is_narrow(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->sizes[2] <= NN_PANEL;
}

static void define_input(gpu_builder *builder, const char *name, const nn_view *view)
{
    gpu_operand(builder, name, view, GPU_LOAD);
    gpu_address(builder, gpu_format("in_%s", name).text, view,
                (gpu_indexing){3, {NN_AXES(0), NN_AXES(1), NN_AXES(2)}});
}

// Returns the words of a square of shared memory, with a spare column.
static int64_t define_panel(gpu_builder *builder, const nn_view *a)
{
    int64_t most = gpu_max(INT64_C(1) << gpu_log2_up(a->sizes[2]), FEWEST_COLUMNS);
    define_input(builder, "a", a);
    gpu_constant(builder, "MOST", most);
    gpu_argument(builder, "m", a->sizes[1]);
    gpu_argument(builder, "n", a->sizes[2]);
    gpu_define(builder, "LOOP", gpu_traits_of(builder)->software ? "NO_UNROLL" : "UNROLL");
    return most * (most + 1) * gpu_dtype_bytes(a->dtype) / 4;
}

static void paste_typed(gpu_builder *builder, const char *source, const nn_view *a)
{
    gpu_paste_for(builder, source, (gpu_item){.type = gpu_type_name(a->dtype)});
}

static int32_t threads_for(const gpu_traits *traits, const nn_view *a)
{
    return a->sizes[1] <= FEWEST_THREADS ? FEWEST_THREADS : gpu_usual_threads(traits);
}

static void build_solve_triangular(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *a = launch->inputs[0];
    const nn_view *b = launch->inputs[1];
    bool upper = launch->attributes[0].integer;
    define_panel(builder, a);
    define_input(builder, "b", b);
    gpu_operand(builder, "x", launch->outputs[0], GPU_STORE);
    gpu_argument(builder, "first_row", upper ? a->sizes[1] - 1 : 0);
    gpu_argument(builder, "direction", upper ? -1 : 1);
    gpu_argument(builder, "unit", launch->attributes[1].integer);
    gpu_divisor(builder, "columns", b->sizes[2]);
    paste_typed(builder, gpu_panels_triangle_source, a);
    gpu_finish_elements(builder, "solve_triangular", b->sizes[0] * b->sizes[2],
                        (double)gpu_element_count(b) * (double)a->sizes[1]);
}

static void build_cholesky(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *a = launch->inputs[0];
    int32_t threads = threads_for(gpu_traits_of(builder), a);
    int64_t bands = gpu_divide_up(a->sizes[1], threads);
    gpu_set_threads(builder, threads);
    gpu_use_shared(builder, define_panel(builder, a));
    gpu_operand(builder, "l", launch->outputs[0], GPU_STORE);
    gpu_divisor(builder, "bands", bands);
    paste_typed(builder, gpu_panels_cholesky_source, a);
    gpu_finish_part(builder, "cholesky", a->sizes[0] * bands,
                    (double)gpu_element_count(a) * (double)a->sizes[2]);
}

static int64_t lu_work_count(const nn_view *a)
{
    return a->sizes[0] * a->sizes[1] * (a->sizes[2] + 1);
}

static int64_t lu_workspace(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return lu_work_count(launch->inputs[0]) * gpu_dtype_bytes(launch->inputs[0]->dtype);
}

static bool takes_lu(nn_queue *queue, const nn_launch *launch)
{
    const nn_view *a = launch->inputs[0];
    int64_t own_rows = gpu_divide_up(a->sizes[1], threads_for(gpu_queue_traits(queue), a));
    return is_narrow(queue, launch) && own_rows * NN_PANEL * NN_PANEL / 2 <= GPU_MAX_ROUNDS;
}

static void build_lu(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *a = launch->inputs[0];
    int32_t threads = threads_for(gpu_traits_of(builder), a);
    nn_view work = gpu_scratch(launch, a->dtype, 0, lu_work_count(a));
    gpu_set_threads(builder, threads);
    gpu_use_lanes(builder);
    gpu_use_shared(builder, threads * gpu_dtype_bytes(a->dtype) / 4 + define_panel(builder, a));
    gpu_operand(builder, "work", &work, GPU_LOAD | GPU_STORE);
    gpu_operand(builder, "both", launch->outputs[0], GPU_STORE);
    gpu_operand(builder, "order", launch->outputs[1], GPU_STORE);
    paste_typed(builder, gpu_panels_lu_source, a);
    gpu_finish_part(builder, "lu", a->sizes[0], (double)gpu_element_count(a) * (double)a->sizes[2]);
}

GPU_KERNEL(solve_triangular, build_solve_triangular, .supports = is_narrow);
GPU_KERNEL(cholesky, build_cholesky, .supports = is_narrow);
GPU_KERNEL(lu, build_lu, .supports = takes_lu, .workspace = lu_workspace);
