// A launch's partial sums: their words for the kernels, a map that makes them, and a pass for a
// kernel's way that cannot.
#include "kernels/sums.h"

#define MAX_SUMS 4

static const gpu_item accumulators[MAX_SUMS] = {
    {.name = ""}, {.name = ""}, {.name = ""}, {.name = ""}};

void gpu_use_sums(gpu_builder *builder, const nn_view *sums)
{
    if (gpu_is_defined(builder, "HAS_SUMS"))
        return;
    gpu_constant(builder, "HAS_SUMS", sums != NULL);
    if (!sums) {
        gpu_paste(builder, gpu_sums_none_source);
        return;
    }
    gpu_operand(builder, "partial_sums", sums, GPU_STORE4);
    gpu_argument(builder, "partial_count", sums->sizes[1]);
    gpu_argument(builder, "sum_columns", sums->sizes[2]);
    gpu_use_shared(builder, 4 * (int64_t)gpu_usual_threads(gpu_traits_of(builder)));
    gpu_paste_each(builder, gpu_sums_source, accumulators, (int32_t)sums->sizes[0]);
}

void gpu_use_subgroup_sums(gpu_builder *builder, const nn_view *sums)
{
    if (sums)
        gpu_paste_each(builder, gpu_sums_subgroup_source, accumulators, (int32_t)sums->sizes[0]);
}

// ---- In strips of rows --------------------------------------------------------------------------

#define MOST_LANES 32  // each with four columns: whole cache lines
#define STRIP_GROUPS 3 // that a compute unit has registers for
#define ROWS_IN_FLIGHT 4
#define MOST_THREAD_ROWS 64 // more would leave the last groups running alone
#define DEVICE_FILLS 4      // likewise, with fewer

static gpu_indexing by_row(const nn_program *program)
{
    int32_t last = program->domain.rank - 1;
    return (gpu_indexing){2, {gpu_axis_range(0, last), NN_AXES(last)}};
}

static int64_t row_count(const nn_program *program)
{
    return gpu_index_size(program->domain.sizes, by_row(program).indices[0]);
}

static int64_t lane_count(const nn_view *sums)
{
    return gpu_even_share(sums->sizes[2] / 4, MOST_LANES);
}

// Ends a part that has `$sums $four(int row, int column)`.
static void finish_strips(gpu_builder *builder, const char *name, const nn_view *sums,
                          const nn_program *program)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t rows = row_count(program);
    int64_t blocks = gpu_divide_up(sums->sizes[2] / 4, lane_count(sums));
    gpu_check_size(builder, rows * sums->sizes[2]);
    gpu_constant(builder, "IN_FLIGHT", traits->software ? 1 : ROWS_IN_FLIGHT);
    gpu_argument(builder, "rows", rows);
    gpu_argument(builder, "strip_rows", gpu_divide_up(rows, sums->sizes[1]));
    gpu_argument(builder, "teams", gpu_usual_threads(traits) / lane_count(sums));
    gpu_divisor(builder, "lanes", lane_count(sums));
    gpu_divisor(builder, "column_blocks", blocks);
    gpu_expect_groups(builder, STRIP_GROUPS);
    gpu_paste(builder, gpu_sums_strips_source);
    gpu_finish_part(builder, name, sums->sizes[1] * blocks,
                    (double)rows * (double)sums->sizes[2] * program->instruction_count);
}

// A small map is better off with a thread for each element.
int64_t gpu_count_map_sums(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    const nn_program *body = launch->body;
    int32_t last = body->domain.rank - 1;
    int64_t rows = row_count(body);
    int64_t rounds = rows * (body->domain.sizes[last] / 4) / gpu_busy_threads(traits);
    bool takes = body->domain.sizes[last] % 4 == 0 && rounds >= ROWS_IN_FLIGHT;
    for (int32_t i = 0; i < body->view_count; i++)
        takes &= body->views[i]->strides[last] == 0 || body->views[i]->strides[last] == 1;
    if (!takes)
        return 0;
    int64_t bursts =
        gpu_divide_up(gpu_min(rounds / DEVICE_FILLS + 1, MOST_THREAD_ROWS), ROWS_IN_FLIGHT);
    int64_t teams = gpu_usual_threads(traits) / lane_count(launch->sums);
    return gpu_divide_up(rows, bursts * ROWS_IN_FLIGHT * teams);
}

void gpu_add_summing_map(gpu_builder *builder, const nn_launch *launch)
{
    gpu_use_sums(builder, launch->sums);
    gpu_program(builder, launch->body,
                (gpu_program_form){.name = "four",
                                   .indexing = by_row(launch->body),
                                   .vectorized = true,
                                   .returns = "$sums"});
    finish_strips(builder, "map", launch->sums, launch->body);
}

// ---- In a pass of their own ---------------------------------------------------------------------

// The same launch, but for an epilogue that stores the results as f32 at the workspace's start. The
// rest of that is its own.
typedef struct plain_launch {
    nn_launch launch;
    nn_program epilogue;
    nn_view results;
    nn_view workspace;
    const nn_view *views[1];
    int64_t result_bytes;
} plain_launch;

static bool needs_a_pass(const gpu_summing_kernel *kernel, const gpu_traits *traits,
                         const nn_launch *launch)
{
    return launch->sums && kernel->count(traits, launch) != launch->sums->sizes[1];
}

static void make_plain(plain_launch *self, const nn_launch *launch)
{
    static const nn_instruction result = {.opcode = NN_INSTR_RESULT, .type = NN_F32};
    static const nn_instruction store = {
        .opcode = NN_INSTR_STORE, .type = NN_F32, .argument_count = 1};
    static const nn_instruction *const instructions[] = {&result, &store};
    const nn_shape *domain = &launch->epilogue->domain;
    nn_view unplaced = {.size = sizeof unplaced, .shift = NN_NONE, .dtype = NN_F32};
    self->results = gpu_dense(launch->workspace ? gpu_scratch(launch, NN_F32, 0, 1) : unplaced,
                              domain->rank, domain->sizes);
    self->result_bytes = 4 * gpu_element_count(&self->results); // the columns come in fours
    self->views[0] = &self->results;
    self->epilogue = (nn_program){sizeof(nn_program), *domain, 1, 2, self->views, instructions};
    self->launch = *launch;
    self->launch.epilogue = &self->epilogue;
    self->launch.sums = NULL;
    if (!launch->workspace)
        return;
    self->workspace = *launch->workspace;
    self->workspace.offset += self->result_bytes;
    self->workspace.sizes[0] -= self->result_bytes;
    self->launch.workspace = &self->workspace;
}

int64_t gpu_summing_bytes(const gpu_summing_kernel *kernel, const gpu_traits *traits,
                          const nn_launch *launch)
{
    if (!needs_a_pass(kernel, traits, launch))
        return kernel->bytes(traits, launch);
    plain_launch plain;
    make_plain(&plain, launch);
    return plain.result_bytes + kernel->bytes(traits, &plain.launch);
}

void gpu_add_summing(const gpu_summing_kernel *kernel, gpu_builder *builder,
                     const nn_launch *launch)
{
    if (!needs_a_pass(kernel, gpu_traits_of(builder), launch)) {
        kernel->add(builder, launch);
        return;
    }
    plain_launch plain;
    make_plain(&plain, launch);
    kernel->add(builder, &plain.launch);
    gpu_operand(builder, "results", &plain.results, GPU_LOAD4);
    gpu_define_epilogue(builder, launch, by_row(launch->epilogue), true);
    gpu_paste(builder, gpu_sums_results_source);
    finish_strips(builder, "sums", launch->sums, launch->epilogue);
}
