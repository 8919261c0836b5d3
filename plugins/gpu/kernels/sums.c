// A launch's partial sums: their words for the kernels, and a pass for a way that cannot make them.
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
    int32_t last = plain.results.rank - 1;
    int64_t count = gpu_element_count(&plain.results);
    int64_t columns = plain.results.sizes[last];
    gpu_operand(builder, "results", &plain.results, GPU_LOAD4);
    gpu_argument(builder, "rows", count / columns);
    gpu_divisor(builder, "vectors", columns / 4);
    gpu_define_epilogue(builder, launch,
                        (gpu_indexing){2, {gpu_axis_range(0, last), NN_AXES(last)}}, true);
    gpu_paste(builder, gpu_sums_pass_source);
    gpu_finish_elements(builder, "sums", launch->sums->sizes[1] * columns / 4,
                        (double)count * launch->epilogue->instruction_count);
}
