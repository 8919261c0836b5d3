// Writes tasks as the launches of the plugin contract.
#include "plan/planner.h"

// ---- Domains ------------------------------------------------------------------------------------

// Whether every access runs evenly from one axis on through an outer one.
static bool can_join(const program *self, int32_t outer, int32_t inner)
{
    for (int32_t i = 0; i < self->count; i++) {
        const access *place = self->steps[i].place;
        if (place && place->strides[outer] != place->strides[inner] * self->shape.sizes[inner])
            return false;
    }
    return true;
}

// Adds to `shape` the fewest axes, but at least one, that can stand for axes [first, end) of both
// programs.
static void add_joined_axes(nn_shape *shape, const program *a, const program *b, int32_t first,
                            int32_t end)
{
    int32_t outer = NN_NONE;
    shape->sizes[shape->rank++] = 1;
    for (int32_t axis = first; axis < end; axis++) {
        if (a->shape.sizes[axis] == 1)
            continue;
        if (outer != NN_NONE && !(can_join(a, outer, axis) && can_join(b, outer, axis)))
            shape->sizes[shape->rank++] = 1;
        shape->sizes[shape->rank - 1] *= a->shape.sizes[axis];
        outer = axis;
    }
}

static program map_body(planner *p, const program *tail)
{
    const step *store = tail->steps;
    while (store->opcode != NN_INSTR_STORE)
        store++;
    program body = program_permuted(p, tail, access_order(store->place, &tail->shape));
    nn_shape shape = {0};
    add_joined_axes(&shape, &body, &body, 0, body.shape.rank);
    program_reshape(p, &body, &shape);
    return body;
}

// Returns how many axes are reduced.
static int32_t join_reduction_axes(planner *p, program *body, program *tail)
{
    int32_t kept_count = tail->shape.rank;
    nn_shape kept = {0};
    add_joined_axes(&kept, body, tail, 0, kept_count);
    nn_shape whole = kept;
    add_joined_axes(&whole, body, body, kept_count, body->shape.rank);
    program_reshape(p, body, &whole);
    program_reshape(p, tail, &kept);
    return whole.rank - kept.rank;
}

// ---- Views and programs -------------------------------------------------------------------------

static nn_view *export_view(planner *p, region *memory, const access *place, const nn_shape *shape)
{
    nn_view *view = allocate_in(p, memory, 1, sizeof *view);
    *view = (nn_view){.size = sizeof *view,
                      .slot = place->memory ? 0 : NN_NONE,
                      .shift = place->shift,
                      .dtype = place->dtype,
                      .rank = shape->rank,
                      .offset = place->offset};
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        view->sizes[axis] = shape->sizes[axis];
        view->strides[axis] = place->strides[axis];
    }
    if (place->memory)
        PUSH(p, p->bindings, ((view_binding){view, place->memory}));
    return view;
}

// An axis of size 1 gets the stride that it would have in a dense operand.
static const nn_view *export_operand(planner *p, region *memory, const program *operand)
{
    if (operand->count == 0)
        return NULL;
    nn_view *view = export_view(p, memory, operand->steps[0].place, &operand->shape);
    int64_t dense = 1;
    for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
        if (view->sizes[axis] == 1)
            view->strides[axis] = dense;
        dense *= view->sizes[axis];
    }
    return view;
}

static const nn_program *export_program(planner *p, region *memory, const program *self)
{
    if (self->count == 0)
        return NULL;
    int32_t view_count = 0;
    for (int32_t i = 0; i < self->count; i++)
        view_count += self->steps[i].place != NULL;
    nn_program *made = allocate_in(p, memory, 1, sizeof *made);
    const nn_view **views = allocate_in(p, memory, view_count, sizeof *views);
    const nn_instruction **list = allocate_in(p, memory, self->count, sizeof *list);
    nn_instruction *instructions = allocate_in(p, memory, self->count, sizeof *instructions);
    *made = (nn_program){sizeof *made, self->shape, 0, self->count, views, list};
    for (int32_t i = 0; i < self->count; i++) {
        const step *from = &self->steps[i];
        nn_instruction *to = &instructions[i];
        *to = (nn_instruction){.size = sizeof *to,
                               .opcode = (nn_opcode)from->opcode,
                               .type = (nn_dtype)from->type,
                               .argument_count = from->argument_count,
                               .number = from->number};
        for (int32_t k = 0; k < from->argument_count; k++)
            to->arguments[k] = from->arguments[k];
        if (from->place) {
            to->number.integer = made->view_count;
            views[made->view_count++] = export_view(p, memory, from->place, &self->shape);
        }
        list[i] = to;
    }
    return made;
}

// ---- Launches -----------------------------------------------------------------------------------

nn_launch *export_task(planner *p, region *memory, const task *subject)
{
    int32_t operand_count = subject->part_count - PART_OPERANDS;
    const nn_view **operands = allocate_in(p, memory, operand_count, sizeof *operands);
    for (int32_t i = 0; i < operand_count; i++)
        operands[i] = export_operand(p, memory, &subject->parts[PART_OPERANDS + i]);
    nn_number *attributes = allocate_in(p, memory, subject->attribute_count, sizeof *attributes);
    for (int32_t i = 0; i < subject->attribute_count; i++)
        attributes[i] = subject->attributes[i];
    program body = subject->parts[PART_BODY];
    program tail = subject->parts[PART_TAIL];
    if (subject->kind == TASK_REDUCE)
        attributes[0].integer = join_reduction_axes(p, &body, &tail);
    if (subject->kind == TASK_MAP) {
        body = subject->parts[PART_SUMS].count ? tail : map_body(p, &tail);
        tail.count = 0;
    }
    nn_launch *launch = allocate_in(p, memory, 1, sizeof *launch);
    *launch = (nn_launch){
        .size = sizeof *launch,
        .kernel = subject->kernel,
        .stage = subject->stage,
        .tag = subject->can_fault
                   ? fault_tag(p->nn, (fault_source){subject->origin, subject->explain_fault})
                   : 0,
        .input_count = subject->input_count,
        .output_count = operand_count - subject->input_count,
        .attribute_count = subject->attribute_count,
        .inputs = operands,
        .outputs = operands + subject->input_count,
        .attributes = attributes,
        .rough_products = subject->rough};
    if (subject->attribute_scalars) {
        int32_t *scalars = allocate_in(p, memory, subject->attribute_count, sizeof *scalars);
        for (int32_t i = 0; i < subject->attribute_count; i++)
            scalars[i] = subject->attribute_scalars[i];
        launch->attribute_scalars = scalars;
    }
    launch->body = export_program(p, memory, &body);
    launch->epilogue = export_program(p, memory, &tail);
    launch->sums = export_operand(p, memory, &subject->parts[PART_SUMS]);
    if (launch->tag == NN_NONE)
        abandon(p);
    return launch;
}

const nn_launch *trial_launch(planner *p, const task *subject)
{
    int32_t binding_count = p->bindings.count;
    const nn_launch *launch = export_task(p, &p->temporary, subject);
    p->bindings.count = binding_count;
    return launch;
}

// A GPU can run a kernel's first and last passes beside the neighbouring stages, and so save a
// barrier, if those leave its workspace alone. Up to this size that is worth the memory.
enum { LINGERING_WORKSPACE_BYTES = 16 << 20 };

void add_workspace(planner *p, nn_launch *launch)
{
    const device *target = &p->nn->device;
    const nn_kernel *kernel = target->plugin.kernels[launch->kernel];
    nn_shape shape = NN_SHAPE(kernel->workspace ? kernel->workspace(target->queue, launch) : 0);
    if (shape.sizes[0] <= 0)
        return;
    access *place = access_create(p, NN_U8, &shape, row_major);
    place->strides[0] = 1;
    bool lingers = !p->limits.host_memory && shape.sizes[0] <= LINGERING_WORKSPACE_BYTES;
    place->memory->first_stage = launch->stage - (lingers ? 1 : 0);
    place->memory->last_stage = launch->stage + (lingers ? 2 : 0);
    PUSH(p, p->temporaries, place->memory);
    launch->workspace = export_view(p, &p->made->memory, place, &shape);
}
