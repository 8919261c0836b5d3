// A patch is a small scatter into a variable that is then assigned to it, as a new token's keys are
// to their cache, or an embedding's rows to their table. It is written straight into the variable,
// so its cost does not grow with the variable's size.
//
// A failed run must still change nothing. So the elements are gathered first, which also finds a
// bad index, and the last stages scatter either the new ones or those. If the run itself reads the
// new value, the patch is also written early, and from there on the run cannot be interrupted.
#include "plan/planner.h"

#include "ops/definitions.h"

#include <string.h>

enum { SOURCE, INDICES, INITIAL }; // a scatter's inputs
enum { AXIS, ADDS };               // and attributes

// Saving and restoring cost a few passes over the source, and copying two over the variable.
enum { LEAST_RATIO = 4 };

bool is_early_patch(const value *subject)
{
    return subject->use_count > 1;
}

static bool is_patch(const planner *p, int32_t target)
{
    const value *fresh = p->news[target];
    const value *old = p->olds[target];
    if (!old || !p->wanted->targets.items[target].in_place || old->op->form != FORM_DATA ||
        fresh->op != &op_scatter || fresh->inputs[INITIAL] != old)
        return false;
    // Nothing but the scatter and the commit may use the old value, and host work might fail.
    bool may_be_early =
        old->use_count == 2 && !fresh->attributes[ADDS].integer && !p->has_host_work;
    return (may_be_early || !is_early_patch(fresh)) &&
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

// What the scatter takes in place of its source so as to change nothing. x + -0 is x, bit for bit.
static program harmless_source(planner *p, const value *subject)
{
    const tensor_type *type = &subject->inputs[SOURCE]->type;
    if (!subject->attributes[ADDS].integer)
        return kernel_output(p, subject->work->saver, 0);
    step zero = {.opcode = NN_INSTR_CONSTANT, .type = dtype_register(type->dtype)};
    if (nn_dtype_is_float(type->dtype))
        zero.number.real = -0.0;
    return formula_of_step(p, &type->shape, zero);
}

void commit_patch(planner *p, const value *subject)
{
    const task *scatter = subject->work;
    const tensor_type *type = &subject->inputs[SOURCE]->type;
    const access *chosen = access_create(p, type->dtype, &type->shape, row_major);
    program saved = harmless_source(p, subject);
    chosen->memory->is_needed = true;
    PUSH(p, p->commits, guarded_store(p, &scatter->parts[PART_OPERANDS + SOURCE], &saved, chosen));

    task *again = task_create(p, TASK_KERNEL, scatter->part_count - PART_OPERANDS);
    program *parts = again->parts;
    *again = *scatter;
    again->parts = memcpy(parts, scatter->parts, (size_t)scatter->part_count * sizeof *parts);
    again->parts[PART_OPERANDS + SOURCE] = formula_of_access(p, &type->shape, chosen);
    // Its own load of the indices, which a commit may make it take from a copy.
    const program *indices = &scatter->parts[PART_OPERANDS + INDICES];
    again->parts[PART_OPERANDS + INDICES] =
        formula_of_access(p, &indices->shape, indices->steps[0].place);
    if (!is_early_patch(subject))
        subject->patched->memory->overwriter = again;
    PUSH(p, p->commits, again);
}
