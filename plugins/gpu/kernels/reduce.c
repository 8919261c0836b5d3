// The reduce primitive: a reduction whose terms and finish are scalar programs.
#include "kernels/reduction.h"

#include <stdlib.h>

static int32_t kept_rank(const nn_launch *launch)
{
    return launch->body->domain.rank - (int32_t)launch->attributes[0].integer;
}

static void define_term(gpu_builder *builder, const gpu_reduction *reduction)
{
    const nn_launch *launch = reduction->launch;
    nn_axes kept = gpu_axis_range(0, kept_rank(launch));
    nn_axes reduced = gpu_axis_range(kept.count, launch->body->domain.rank);
    bool across = reduction->vectorized && !reduction->along;
    gpu_program(
        builder, launch->body,
        (gpu_program_form){.name = "term",
                           .indexing = {2, {across ? reduced : kept, across ? kept : reduced}},
                           .vectorized = reduction->vectorized,
                           .returns = reduction->vectorized ? "$vectors" : "$totals"});
}

static nn_dtype yielded_type(const nn_program *body, int32_t accumulator)
{
    const nn_instruction *const *yield = body->instructions;
    while ((*yield)->opcode != NN_INSTR_YIELD || (*yield)->number.integer != accumulator)
        yield++;
    return (*yield)->type;
}

static void define_finish(gpu_builder *builder, const gpu_reduction *reduction)
{
    const nn_launch *launch = reduction->launch;
    gpu_text parameters = {0};
    gpu_item fields[GPU_MAX_ACCUMULATORS];
    for (int32_t i = 0; i < reduction->accumulator_count; i++) {
        bool position = gpu_finds_position(reduction->accumulators[i].kind);
        text_add(&parameters, "%s%s result%d", i ? ", " : "",
                 gpu_type_name(position ? NN_I32 : reduction->accumulators[i].type), i);
        fields[i] = (gpu_item){.name = position ? "position" : "value"};
    }
    gpu_program(builder, launch->epilogue,
                (gpu_program_form){.name = "epilogue",
                                   .indexing = {1, {gpu_axis_range(0, kept_rank(launch))}},
                                   .parameters = text_string(&parameters)});
    gpu_paste_each(builder, gpu_reduce_source, fields, reduction->accumulator_count);
    if (parameters.failed)
        gpu_refuse(builder, NN_ERROR_MEMORY, "out of host memory");
    text_free(&parameters);
}

// Whether the view that covers the most memory has its shortest stride on a reduced axis.
static bool runs_along(const nn_launch *launch)
{
    bool along = true;
    int64_t most = 0;
    for (int32_t i = 0; i < launch->body->view_count; i++) {
        const nn_view *view = launch->body->views[i];
        int64_t count = 1;
        int32_t closest = NN_NONE;
        for (int32_t axis = 0; axis < view->rank; axis++) {
            if (view->sizes[axis] == 1 || view->strides[axis] == 0)
                continue;
            count *= view->sizes[axis];
            if (closest == NN_NONE || llabs(view->strides[axis]) < llabs(view->strides[closest]))
                closest = axis;
        }
        if (view->slot != NN_NONE && closest != NN_NONE && count > most) {
            most = count;
            along = closest >= kept_rank(launch);
        }
    }
    return along;
}

static gpu_reduction describe(const nn_launch *launch)
{
    const nn_program *body = launch->body;
    int32_t kept = kept_rank(launch);
    gpu_reduction made = {
        .name = "reduce",
        .launch = launch,
        .rows = gpu_index_size(body->domain.sizes, gpu_axis_range(0, kept)),
        .length = gpu_index_size(body->domain.sizes, gpu_axis_range(kept, body->domain.rank)),
        .along = runs_along(launch),
        .term_cost = body->instruction_count,
        .accumulator_count = (int32_t)gpu_min(launch->attribute_count - 1, GPU_MAX_ACCUMULATORS),
        .define_term = define_term,
        .define_finish = define_finish};
    made.vectorized = gpu_can_vectorize(body, made.along ? gpu_axis_range(kept, body->domain.rank)
                                                         : gpu_axis_range(0, kept));
    for (int32_t i = 0; i < made.accumulator_count; i++) {
        made.accumulators[i].kind = (nn_reduction)launch->attributes[1 + i].integer;
        made.accumulators[i].type = yielded_type(body, i);
    }
    for (int32_t i = 0; i < body->instruction_count; i++)
        made.term_stores |= body->instructions[i]->opcode == NN_INSTR_STORE;
    return made;
}

GPU_DESCRIBED_KERNEL(reduce, gpu_reduction, describe, gpu_reduction_bytes, gpu_add_reduction, NULL);
