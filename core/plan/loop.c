// Plans a loop. A short one is unrolled into the plan around it. Any other is work for the host,
// which runs plans of the body: a few trips at a time, so that they fuse and a run's cost is
// shared.
//
// Those plans do not depend on the number of steps, and come from the cache. They have no memory of
// their own: their results and their arena are operands of the host's task in the outer plan.
#include "plan/loop.h"

#include "ops/builder.h"
#include "plan/planner.h"

enum {
    // Starting a run costs a CPU less than a tiny kernel, and a longer plan would leave its first
    // cache. It costs a GPU as much as several kernels.
    MOST_CPU_TRIPS = 4,
    MOST_GPU_TRIPS = 64,
    TRIPS_RATIO = 4, // from one plan of a body to the next
    MOST_UNROLLED_NODES = 8192,
    // Of the rows that one run copies in and out. A trip with large rows is long enough by itself.
    MOST_WINDOW_BYTES = 64 << 20
};

const op_def op_read_window = {.name = "window", .form = FORM_ALIAS};
const op_def op_write_window = {.name = "window", .form = FORM_ALIAS};

static int32_t most_trips(const planner *p, const loop_form *form)
{
    int32_t trips = p->limits.host_memory ? MOST_CPU_TRIPS : MOST_GPU_TRIPS;
    while (trips > 1 && (form->stops || trips * form->weight > MOST_UNROLLED_NODES))
        trips /= TRIPS_RATIO;
    return trips;
}

bool is_short_loop(const planner *p, const value *subject)
{
    loop_form form = loop_form_of(subject->attributes);
    int64_t trips = most_trips(p, &form);
    return form.steps <= (trips == 1 ? 1 : 2 * trips);
}

// As the gradient of a loop does: its count is the trips of the loop whose output it reads.
bool reads_only_written_rows(const value *user, int32_t input)
{
    if (user->op != &op_open_loop)
        return false;
    loop_form form = loop_form_of(user->attributes);
    const value *rows = user->inputs[input];
    const value *count = user->inputs[user->input_count - 1];
    if (!form.is_counted || input < form.state_count ||
        input >= form.state_count + form.row_count || rows->op->form != FORM_OUTPUT ||
        count->op->form != FORM_OUTPUT)
        return false;
    const value *writer = rows->inputs[0];
    return writer->op == &op_open_loop && count->inputs[0] == writer &&
           count->attributes[0].integer == loop_form_of(writer->attributes).state_count;
}

// ---- The graph of a few trips -------------------------------------------------------------------

typedef struct loop_planner {
    planner *p;
    const value *subject;
    loop_plan *made;
    bool *wanted;        // for each result
    int32_t first_spare; // among the operands
    int64_t *spare_bytes;
    int32_t spare_count;
} loop_planner;

typedef struct body_graph {
    int32_t trips;
    node *row;         // the number of the run's first row
    node **parameters; // placeholders and numbers
    int32_t *ordinals; // of those, among the outline's leaves or scalars
    nn_tensor *results;
    int32_t *targets; // for each result, or NN_NONE
    outline wanted;
} body_graph;

static const tensor_type *result_type(const value *subject, int32_t index)
{
    return subject->results ? &subject->results[index] : &subject->type;
}

// Whether something reads the rows of an output that no trip may have written.
static bool needs_zeros(const value *subject, int32_t index)
{
    const value *rows = subject->op == &op_open_loop ? subject->used_results[index] : NULL;
    return rows && rows->use_count > rows->partial_uses;
}

static bool is_number(const value *self)
{
    return self->op->form == FORM_SCALAR || self->op->form == FORM_LITERAL;
}

static int64_t row_bytes(const tensor_type *rows)
{
    tensor_type row = row_type(*rows);
    return type_bytes(&row);
}

// Where a buffer is an address, a run can be handed its rows as they lie. Elsewhere maps copy them.
static bool writes_in_place(const planner *p, const tensor_type *rows, int32_t trips)
{
    return p->limits.host_memory && row_bytes(rows) * trips % p->limits.alignment == 0;
}

static nn_tensor number_like(nn_context *nn, const value *number)
{
    if (number->op->form == FORM_LITERAL)
        return add_literal(nn, number->type.dtype, number->attributes[0], number->weak);
    return add_scalar(nn, number->type.dtype, integer(0), number->weak);
}

static nn_tensor add_parameter(const loop_planner *self, body_graph *graph, int32_t index)
{
    nn_context *nn = self->p->nn;
    const loop_form *form = &self->made->form;
    const value *input = self->subject->inputs[index];
    bool is_capture = index >= form->state_count + form->row_count;
    bool is_rows = !is_capture && index >= form->state_count;
    bool is_copied = is_rows && !self->p->limits.host_memory;
    tensor_type type = input->type;
    if (is_rows) // a slice of all the rows would drop its shift
        type.shape.sizes[0] = graph->trips + is_copied;
    nn_tensor made = is_capture && is_number(input)
                         ? number_like(nn, input)
                         : add_node(nn, &op_placeholder, type, NULL, 0, NULL, 0);
    graph->parameters[index] = node_of(nn, made);
    if (!is_copied)
        return made;
    return add_alias(nn, &op_read_window,
                     shifted_slice(made, 0, 0, graph->trips, 1, handle_of(nn, graph->row)));
}

static void add_target(const loop_planner *self, body_graph *graph, int32_t index)
{
    nn_context *nn = self->p->nn;
    const loop_form *form = &self->made->form;
    nn_tensor result = graph->results[index];
    graph->targets[index] = NN_NONE;
    if (!is_given(result) || nn_element_count(result) == 0 ||
        (index == form->state_count && !form->stops))
        return;
    if (index > form->state_count &&
        !writes_in_place(self->p, result_type(self->subject, index), graph->trips))
        result = add_node(nn, &op_write_window, type_of(result),
                          (nn_tensor[]){result, handle_of(nn, graph->row)}, 2, NULL, 0);
    graph->targets[index] = graph->wanted.targets.count;
    (void)LIST_PUSH(&nn->memory, graph->wanted.targets, (target){.value = node_of(nn, result)});
}

static plan *plan_trips(const loop_planner *self, body_graph *graph, nn_tensor *inputs)
{
    nn_context *nn = self->p->nn;
    const loop_form *form = &self->made->form;
    graph->row = node_of(nn, add_scalar(nn, NN_I32, integer(0), false));
    for (int32_t i = 0; i < form->parameter_count; i++)
        inputs[i] = add_parameter(self, graph, i);
    unroll_loop(nn, form, graph->trips, inputs, self->wanted, graph->results);
    for (int32_t i = 0; i < form->root_count; i++)
        add_target(self, graph, i);
    graph->wanted.is_body = true;
    if (!is_usable(nn) || !outline_build(nn, &graph->wanted, true))
        return NULL;
    for (int32_t i = 0; i < form->parameter_count; i++)
        graph->ordinals[i] = outline_ordinal(nn, &graph->wanted, graph->parameters[i]);
    return plan_for(nn, &graph->wanted);
}

// ---- What its slots get -------------------------------------------------------------------------

static slot_source operand_source(int32_t operand)
{
    return (slot_source){.operands = {operand, operand}};
}

static void bind_parameters(loop_planner *self, const body_graph *graph, body_plan *body)
{
    planner *p = self->p;
    const loop_form *form = &self->made->form;
    for (int32_t i = 0; i < body->scalar_count; i++)
        body->scalar_sources[i] = NN_NONE;
    for (int32_t i = 0; i < form->parameter_count; i++) {
        const value *input = self->subject->inputs[i];
        int32_t ordinal = graph->ordinals[i];
        if (ordinal == NN_NONE)
            continue;
        if (graph->parameters[i]->op->form == FORM_SCALAR) {
            body->scalar_sources[ordinal] = add_run_scalar(p, input->scalar);
            continue;
        }
        slot_source *source = &body->slots[ordinal];
        *source = operand_source(i);
        if (i < form->state_count)
            *source =
                (slot_source){.operands = {self->subject->input_count + i, self->first_spare + i}};
        else if (i < form->state_count + form->row_count && p->limits.host_memory)
            source->row_bytes = row_bytes(&input->type);
    }
}

static void bind_results(const loop_planner *self, const body_graph *graph, body_plan *body)
{
    const loop_form *form = &self->made->form;
    const plan *work = body->work;
    for (int32_t i = 0; i < form->root_count; i++) {
        if (graph->targets[i] == NN_NONE || i == form->state_count)
            continue;
        slot_source *source =
            &body->slots[work->leaf_count + work->target_results[graph->targets[i]]];
        const tensor_type *type = result_type(self->subject, i);
        *source = operand_source(self->subject->input_count + i);
        if (i < form->state_count)
            source->operands[0] = self->first_spare + i;
        else if (writes_in_place(self->p, type, graph->trips))
            source->row_bytes = row_bytes(type);
    }
}

// The plans of one body never run at once, and so share their spares.
static void bind_spares(loop_planner *self, body_plan *body)
{
    const plan *work = body->work;
    int32_t first_constant = work->leaf_count + work->result_count;
    int32_t first_chunk = first_constant + work->constant_count;
    int32_t next = self->made->form.state_count;
    int64_t *bytes = scratch(self->p, self->spare_count + work->work.slot_count, sizeof *bytes);
    for (int32_t i = 0; i < self->spare_count; i++)
        bytes[i] = self->spare_bytes[i];
    for (int32_t slot = work->leaf_count; slot < work->work.slot_count; slot++) {
        if (body->slots[slot].operands[0] != NN_NONE ||
            (slot >= first_constant && slot < first_chunk))
            continue;
        int64_t needed = slot < first_constant ? work->result_bytes[slot - work->leaf_count]
                                               : work->chunk_bytes[slot - first_chunk];
        bytes[next] = needed > bytes[next] ? needed : bytes[next];
        body->slots[slot] = operand_source(self->first_spare + next++);
    }
    self->spare_bytes = bytes;
    self->spare_count = next > self->spare_count ? next : self->spare_count;
}

static void add_body_plan(loop_planner *self, int32_t trips)
{
    planner *p = self->p;
    const loop_form *form = &self->made->form;
    body_plan *body = &self->made->bodies[self->made->body_count++];
    body_graph graph = {.trips = trips,
                        .parameters = scratch(p, form->parameter_count, sizeof(node *)),
                        .ordinals = scratch(p, form->parameter_count, sizeof(int32_t)),
                        .results = scratch(p, form->root_count, sizeof(nn_tensor)),
                        .targets = scratch(p, form->root_count, sizeof(int32_t))};
    nn_tensor *inputs = scratch(p, form->parameter_count, sizeof *inputs);
    if (!LIST_RESERVE(&p->nn->memory, p->made->bodies, p->made->bodies.count + 1))
        abandon(p);
    call c = call_begin(p->nn, NULL);
    body->work = plan_trips(self, &graph, inputs);
    body->scalar_count = graph.wanted.scalars.count;
    outline_free(&p->nn->memory, &graph.wanted);
    if (!body->work)
        abandon(p);
    p->made->bodies.items[p->made->bodies.count++] = body->work;
    region *memory = &p->made->memory;
    body->trips = trips;
    body->slots = allocate_in(p, memory, body->work->work.slot_count, sizeof *body->slots);
    body->scalar_sources = allocate_in(p, memory, body->scalar_count, sizeof(int32_t));
    body->scalars = allocate_in(p, memory, body->scalar_count, sizeof(nn_number));
    for (int32_t i = 0; i < body->work->work.slot_count; i++)
        body->slots[i] = operand_source(NN_NONE);
    bind_parameters(self, &graph, body);
    bind_results(self, &graph, body);
    bind_spares(self, body);
    if (form->stops) {
        int32_t result = body->work->target_results[graph.targets[form->state_count]];
        body->stop = body->slots[body->work->leaf_count + result].operands[0];
    }
    call_end(c);
}

// ---- The host's task ----------------------------------------------------------------------------

static int32_t first_trips(const loop_planner *self)
{
    const loop_form *form = &self->made->form;
    int64_t bytes = 0;
    for (int32_t i = 0; i < form->row_count; i++)
        bytes += row_bytes(&self->subject->inputs[form->state_count + i]->type);
    for (int32_t i = form->state_count + 1; i < form->root_count; i++)
        bytes += self->wanted[i] ? row_bytes(result_type(self->subject, i)) : 0;
    int32_t trips = most_trips(self->p, form);
    while (trips > 1 && (trips > form->steps || bytes > MOST_WINDOW_BYTES / trips))
        trips /= TRIPS_RATIO;
    return trips;
}

static void add_inputs(const loop_planner *self, task *work)
{
    loop_plan *made = self->made;
    made->count = made->form.steps;
    made->count_scalar = NN_NONE;
    for (int32_t i = 0; i < self->subject->input_count; i++) {
        value *input = self->subject->inputs[i];
        bool is_count = i == made->form.parameter_count;
        if (i < made->form.state_count || !is_number(input))
            add_host_input(self->p, work, i, input);
        else if (is_count && input->op->form == FORM_LITERAL)
            made->count = input->attributes[0].integer;
        else if (is_count)
            made->count_scalar = add_run_scalar(self->p, input->scalar);
    }
}

// Rows that no trip may write start as zeros, unless the host can clear them afterwards.
static void add_outputs(const loop_planner *self, task *work)
{
    planner *p = self->p;
    const loop_form *form = &self->made->form;
    for (int32_t i = 0; i < form->root_count; i++) {
        const tensor_type *type = result_type(self->subject, i);
        const access *place = self->wanted[i] ? add_host_output(p, work, i, type) : NULL;
        if (!place || i <= form->state_count || !needs_zeros(self->subject, i))
            continue;
        self->made->clears[i] = p->limits.host_memory;
        if (self->made->clears[i])
            continue;
        step zero = {.opcode = NN_INSTR_CONSTANT, .type = dtype_register(type->dtype)};
        program zeros = formula_of_step(p, &type->shape, zero);
        store_formula(p, &zeros, place, false);
        work->overwrites = true;
    }
    for (int32_t i = 0; i < self->spare_count; i++) {
        tensor_type bytes = {NN_U8, NN_SHAPE(self->spare_bytes[i])};
        add_host_output(p, work, form->root_count + i, &bytes);
    }
}

program fuse_loop(planner *p, value *subject)
{
    loop_plan *made = allocate_in(p, &p->made->memory, 1, sizeof *made);
    made->form = loop_form_of(subject->attributes);
    loop_planner self = {.p = p,
                         .subject = subject,
                         .made = made,
                         .wanted = scratch(p, subject->result_count, sizeof(bool)),
                         .first_spare = subject->input_count + subject->result_count,
                         .spare_bytes = scratch(p, made->form.state_count, sizeof(int64_t)),
                         .spare_count = made->form.state_count};
    for (int32_t i = 0; i < made->form.state_count; i++)
        self.spare_bytes[i] = type_bytes(result_type(subject, i));
    for (int32_t i = 0; i < subject->result_count; i++)
        self.wanted[i] =
            i < made->form.state_count || !subject->results || subject->used_results[i];
    made->clears = allocate_in(p, &p->made->memory, subject->result_count, sizeof *made->clears);
    for (int32_t trips = first_trips(&self); trips > 0; trips /= TRIPS_RATIO)
        add_body_plan(&self, trips);
    made->form.body = NULL; // which is the planner's
    task *work = host_task(p, subject, self.spare_count);
    work->host->loop = made;
    for (int32_t i = 0; i < made->body_count; i++)
        work->can_fault = work->can_fault || made->bodies[i].work->can_fault;
    add_inputs(&self, work);
    add_outputs(&self, work);
    subject->work = work;
    add_task(p, work);
    return subject->results ? (program){0} : kernel_output(p, work, 0);
}

int32_t store_window(planner *p, value *subject)
{
    const nn_shape *shape = &subject->type.shape;
    access *place = access_create(p, subject->type.dtype, shape, row_major);
    scalar_source row = {subject->inputs[1]->scalar.ordinal, NN_I64, NN_I64,
                         shape_count(shape) / shape->sizes[0]};
    place->shift = add_run_scalar(p, row);
    store_formula(p, &subject->formula, place, false);
    return add_result(p, place->memory);
}
