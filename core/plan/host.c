// Work that the host does in the middle of a run. The plan is cut into pieces around it.
//
// A plugin reads and writes only whole buffers, so the operands of such work stand alone, outside
// the arena. Those whose lifetimes do not meet still share one buffer. Where a buffer is an
// address, a place in the arena will do.
#include "plan/planner.h"

#include <stdlib.h>
#include <string.h>

// ---- Tasks --------------------------------------------------------------------------------------

task *host_task(planner *p, const value *subject, int32_t spare_count)
{
    int32_t typed_count = subject->input_count + subject->result_count;
    region *memory = &p->made->memory;
    host_call *made = allocate_in(p, memory, 1, sizeof *made);
    tensor_type *types = allocate_in(p, memory, typed_count, sizeof *types);
    nn_number *attributes = allocate_in(p, memory, subject->attribute_count, sizeof *attributes);
    for (int32_t i = 0; i < subject->input_count; i++)
        types[i] = subject->inputs[i]->type;
    for (int32_t i = 0; i < subject->result_count; i++)
        types[subject->input_count + i] = subject->results ? subject->results[i] : subject->type;
    for (int32_t i = 0; i < subject->attribute_count; i++)
        attributes[i] = subject->attributes[i];
    made->operand_count = typed_count + spare_count;
    made->places = allocate_in(p, memory, made->operand_count, sizeof *made->places);
    made->buffers = allocate_in(p, memory, made->operand_count, sizeof(nn_buffer *));
    made->args = (host_args){.nn = p->nn,
                             .op = subject->op,
                             .origin = subject->origin,
                             .input = made->buffers,
                             .output = made->buffers + subject->input_count,
                             .input_type = types,
                             .output_type = types + subject->input_count,
                             .attribute = attributes,
                             .input_count = subject->input_count,
                             .output_count = subject->result_count,
                             .attribute_count = subject->attribute_count};
    task *work = task_create(p, TASK_HOST, made->operand_count);
    work->input_count = subject->input_count;
    work->origin = subject->origin;
    work->host = made;
    return work;
}

void add_host_input(planner *p, task *work, int32_t index, value *input)
{
    const nn_shape *shape = &input->type.shape;
    if (shape_count(shape) == 0)
        return;
    const access *place = store_value(p, input, true);
    if (place->offset != 0 || place->memory->parent) {
        program part = formula_of_access(p, shape, place);
        place = access_create(p, input->type.dtype, shape, row_major);
        store_formula(p, &part, place, false);
    }
    place->memory->stands_alone = true;
    work->parts[PART_OPERANDS + index] = formula_of_access(p, shape, place);
}

const access *add_host_output(planner *p, task *work, int32_t index, const tensor_type *type)
{
    if (shape_count(&type->shape) == 0)
        return NULL;
    const access *place = access_create(p, type->dtype, &type->shape, row_major);
    place->memory->stands_alone = true;
    work->parts[PART_OPERANDS + work->input_count + index] =
        formula_of_step(p, &type->shape, (step){.opcode = NN_INSTR_STORE, .place = place});
    return place;
}

program fuse_host(planner *p, value *subject)
{
    task *work = host_task(p, subject, 0);
    for (int32_t i = 0; i < subject->input_count; i++)
        add_host_input(p, work, i, subject->inputs[i]);
    for (int32_t i = 0; i < subject->result_count; i++)
        add_host_output(p, work, i, &work->host->args.output_type[i]);
    subject->work = work;
    add_task(p, work);
    return subject->results ? (program){0} : kernel_output(p, work, 0);
}

// ---- Buffers ------------------------------------------------------------------------------------

static int by_first_stage(const void *a, const void *b)
{
    const buffer *first = *(buffer *const *)a;
    const buffer *second = *(buffer *const *)b;
    int64_t order = first->first_stage - second->first_stage;
    order = order ? order : first->mark - second->mark;
    return (order > 0) - (order < 0);
}

// Of the results from `first` on, the one that is free by now and nearest in size; or a new one.
static buffer *free_result(planner *p, int32_t first, const buffer *wanted)
{
    buffer *best = NULL;
    for (int32_t i = first; i < p->results.count; i++) {
        buffer *other = p->results.items[i];
        int64_t distance = llabs(other->bytes - wanted->bytes);
        if (other->last_stage < wanted->first_stage &&
            (!best || distance < llabs(best->bytes - wanted->bytes)))
            best = other;
    }
    if (!best)
        add_result(p, best = buffer_create(p, 0));
    return best;
}

void place_lone_buffers(planner *p)
{
    if (!p->has_host_work || p->limits.host_memory)
        return;
    buffer **lone = scratch(p, p->temporaries.count, sizeof *lone);
    int32_t count = 0;
    int32_t kept = 0;
    for (int32_t i = 0; i < p->temporaries.count; i++) {
        buffer *memory = p->temporaries.items[i];
        memory->mark = i;
        *(memory->stands_alone ? &lone[count++] : &p->temporaries.items[kept++]) = memory;
    }
    p->temporaries.count = kept;
    qsort(lone, (size_t)count, sizeof *lone, by_first_stage);
    for (int32_t i = 0, first = p->results.count; i < count; i++) {
        buffer *shared = free_result(p, first, lone[i]);
        shared->bytes = lone[i]->bytes > shared->bytes ? lone[i]->bytes : shared->bytes;
        shared->last_stage = lone[i]->last_stage;
        lone[i]->slot = shared->slot;
    }
}

// ---- Pieces -------------------------------------------------------------------------------------

static void end_piece(plan *made, int32_t first, int32_t end, const task *host)
{
    plan_piece *piece = &made->pieces[made->piece_count++];
    int32_t first_commit = made->work.first_commit < end ? made->work.first_commit : end;
    piece->work = made->work;
    piece->work.launches += first;
    piece->work.launch_count = end - first;
    piece->work.first_commit = first_commit > first ? first_commit - first : 0;
    piece->host = host ? host->host : NULL;
    for (int32_t i = 0; host && i < host->host->operand_count; i++) {
        const program *operand = &host->parts[PART_OPERANDS + i];
        const buffer *memory = operand->count ? operand->steps[0].place->memory : NULL;
        piece->host->places[i] =
            (host_place){memory ? memory->slot : NN_NONE, memory ? memory->offset : 0};
    }
}

// The host's work comes after the launches of its stage, so that no stage is cut in two.
void cut_into_pieces(planner *p)
{
    plan *made = p->made;
    int32_t most = p->tasks.count - made->work.launch_count + 1;
    made->pieces = allocate_in(p, &made->memory, most, sizeof *made->pieces);
    int32_t first = 0;
    int32_t end = 0;
    for (int32_t i = 0; i < p->tasks.count; i++) {
        const task *next = p->tasks.items[i];
        while (end < made->work.launch_count && made->work.launches[end]->stage <= next->stage)
            end++;
        if (next->kind != TASK_HOST)
            continue;
        end_piece(made, first, end, next);
        first = end;
    }
    end_piece(made, first, end, NULL);
}
