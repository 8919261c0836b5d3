// A patch is a small scatter into a variable that is then assigned to it, as a new token's keys are
// to their cache. It is written straight into the variable, where the rest of the run reads it, so
// its cost does not grow with the variable's size.
//
// A failed run must still change nothing. So the elements are saved first, and the last stages
// write them back if the device has met a bad index. From the patch on, a run cannot be
// interrupted.
#include "plan/planner.h"

#include "ops/definitions.h"

#include <string.h>

enum { SOURCE, INDICES, INITIAL }; // a scatter's inputs
enum { AXIS, ADDS };               // and attributes

// Saving and restoring cost a few passes over the source, and copying two over the variable.
enum { LEAST_RATIO = 4 };

static bool is_patch(const planner *p, int32_t target)
{
    const value *fresh = p->news[target];
    const value *old = p->olds[target];
    return old && p->wanted->targets.items[target].in_place && old->op->form == FORM_DATA &&
           fresh->op == &op_scatter && fresh->inputs[INITIAL] == old &&
           !fresh->attributes[ADDS].integer &&
           old->use_count == 2 && // by the scatter, and as the value that is replaced
           LEAST_RATIO * shape_count(&fresh->inputs[SOURCE]->type.shape) <=
               shape_count(&old->type.shape);
}

void find_patches(planner *p)
{
    for (int32_t i = 0; i < p->wanted->targets.count && p->nn->options.fuse; i++)
        if (is_patch(p, i))
            p->news[i]->patched = p->olds[i];
}

void aim_patch(planner *p, value *subject, task *scatter)
{
    value *saved = scratch(p, 1, sizeof *saved);
    *saved = (value){.op = &op_gather,
                     .type = subject->inputs[SOURCE]->type,
                     .result_count = 1,
                     .input_count = 2,
                     .attribute_count = 1,
                     .inputs = scratch(p, 2, sizeof(value *)),
                     .attributes = subject->attributes,
                     .origin = subject->origin,
                     .kernel = device_find_kernel(&p->nn->device, "gather")};
    saved->inputs[0] = subject->patched;
    saved->inputs[1] = subject->inputs[INDICES];
    saved->formula = fuse_kernel(p, saved);
    scatter->saver = saved->work;
    step store = {.opcode = NN_INSTR_STORE, .place = value_in_memory(subject->patched)};
    scatter->parts[PART_OPERANDS + scatter->input_count] =
        formula_of_step(p, &subject->type.shape, store);
    store.place->memory->is_needed = true;
}

void commit_patch(planner *p, const value *subject)
{
    const task *scatter = subject->work;
    const tensor_type *type = &subject->inputs[SOURCE]->type;
    const access *chosen = access_create(p, type->dtype, &type->shape, row_major);
    program saved = kernel_output(p, scatter->saver, 0);
    chosen->memory->is_needed = true;
    PUSH(p, p->commits, guarded_store(p, &scatter->parts[PART_OPERANDS + SOURCE], &saved, chosen));

    task *again = task_create(p, TASK_KERNEL, scatter->part_count - PART_OPERANDS);
    program *parts = again->parts;
    *again = *scatter;
    again->parts = memcpy(parts, scatter->parts, (size_t)scatter->part_count * sizeof *parts);
    again->parts[PART_OPERANDS + SOURCE] = formula_of_access(p, &type->shape, chosen);
    PUSH(p, p->commits, again);
}
