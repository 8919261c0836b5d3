// Making a loop's node from a draft, and the reverse; and unrolling it.
#include "autograd/loops/loop.h"

#include "ops/builder.h"

enum { STEPS, WEIGHT, STATE_COUNT, ROW_COUNT, IS_COUNTED, STOPS, REVERSE, BODY }; // attributes

// Nothing is gained by unrolling a body that returns to the host anyway.
#define HOST_WEIGHT (INT64_C(1) << 24)

// A value of which all trips together have more elements than this is never saved.
#define MOST_SAVED_ELEMENTS (INT64_C(1) << 44)

loop_form loop_form_of(const nn_number *attributes)
{
    return (loop_form){.steps = attributes[STEPS].integer,
                       .weight = attributes[WEIGHT].integer,
                       .state_count = (int32_t)attributes[STATE_COUNT].integer,
                       .row_count = (int32_t)attributes[ROW_COUNT].integer,
                       .parameter_count = written_parameter_count(attributes + BODY),
                       .root_count = written_root_count(attributes + BODY),
                       .is_counted = attributes[IS_COUNTED].integer,
                       .stops = attributes[STOPS].integer,
                       .reverse = attributes[REVERSE].integer,
                       .body = attributes + BODY};
}

tensor_type row_type(tensor_type rows)
{
    return (tensor_type){rows.dtype, shape_without_axes(&rows.shape, 1)};
}

tensor_type stacked_type(tensor_type row, int64_t steps)
{
    tensor_type rows = {row.dtype, {.rank = row.shape.rank + 1, .sizes = {steps}}};
    for (int32_t axis = 0; axis < row.shape.rank && axis + 1 < NN_MAX_RANK; axis++)
        rows.shape.sizes[axis + 1] = row.shape.sizes[axis];
    return rows;
}

bool is_built_since(void *began, node *subject)
{
    op_form form = subject->op->form;
    if (form == FORM_DATA || form == FORM_SCALAR || subject->variable)
        return false;
    const node *maker = form == FORM_OUTPUT ? subject->inputs[0] : subject;
    return subject->weak || maker->serial > *(const int64_t *)began;
}

bool was_built_by_call(void *start, node *subject)
{
    call_start *self = start;
    if (!is_built_since(&self->began, subject))
        return false;
    for (int32_t i = 0; subject->shortcut && i < subject->shortcut->attribute_count; i++) {
        if (subject->shortcut->attributes[i].integer <= self->began) {
            node_release(self->nn, subject->shortcut);
            subject->shortcut = NULL;
        }
    }
    return true;
}

bool is_view(const node *subject)
{
    op_form form = subject->op->form;
    return subject->weak || form == FORM_ALIAS || form == FORM_RESHAPE || form == FORM_PERMUTE ||
           form == FORM_BROADCAST || form == FORM_LITERAL || form == FORM_IOTA;
}

uint64_t value_key(const node *subject)
{
    enum { RESULT_BITS = 20 };
    if (subject->op->form != FORM_OUTPUT)
        return (uint64_t)subject->serial << RESULT_BITS;
    return value_key(subject->inputs[0]) + 1 + (uint64_t)subject->attributes[0].integer;
}

// ---- Unrolling ----------------------------------------------------------------------------------

// `rows` has room for `trips` of each root.
static void repeat_body(nn_context *nn, const loop_form *form, int32_t trips,
                        const nn_tensor *inputs, nn_tensor *parameters, nn_tensor *roots,
                        nn_tensor *rows)
{
    for (int32_t i = 0; i < form->parameter_count; i++)
        parameters[i] = inputs[i];
    for (int32_t i = 0; i < form->state_count; i++)
        roots[i] = inputs[i];
    for (int32_t trip = 0; trip < trips && is_usable(nn); trip++) {
        int32_t row = form->reverse ? trips - 1 - trip : trip;
        for (int32_t i = form->state_count; i < form->state_count + form->row_count; i++)
            parameters[i] =
                reshaped(sliced(inputs[i], 0, row, 1), row_type(type_of(inputs[i])).shape);
        subgraph_build(nn, form->body, parameters, roots);
        for (int32_t i = 0; i < form->state_count; i++)
            parameters[i] = roots[i];
        for (int32_t i = 0; i < form->root_count; i++)
            rows[(size_t)i * trips + row] = roots[i];
    }
}

void unroll_loop(nn_context *nn, const loop_form *form, int32_t trips, const nn_tensor *inputs,
                 const bool *wanted, nn_tensor *results)
{
    heap *memory = &nn->memory;
    nn_tensor *parameters = heap_allocate(memory, (size_t)form->parameter_count, sizeof(nn_tensor));
    nn_tensor *rows = heap_allocate(memory, (size_t)form->root_count * trips, sizeof *rows);
    if (parameters && rows)
        repeat_body(nn, form, trips, inputs, parameters, results, rows);
    for (int32_t i = form->state_count + 1; i < form->root_count; i++) {
        bool is_wanted = is_usable(nn) && trips > 0 && (!wanted || wanted[i]);
        results[i] = is_wanted ? nn_stack(rows + (size_t)i * trips, trips, 0) : NN_NO_TENSOR;
    }
    heap_free(memory, parameters);
    heap_free(memory, rows);
}

static void loop_decompose(const op_args *a, nn_tensor *outputs)
{
    loop_form form = loop_form_of(a->attribute);
    unroll_loop(a->nn, &form, (int32_t)form.steps, a->input, NULL, outputs);
    for (int32_t i = form.state_count; i < a->output_count; i++)
        if (i == form.state_count || form.steps == 0)
            outputs[i] = constant_full(a->nn, a->result[i], (double)form.steps);
}

const op_def op_fixed_loop = {COMPOSITE_OP("loop", loop_decompose), .gradient = loop_gradient};
const op_def op_open_loop = {COMPOSITE_OP("loop", NULL), .gradient = loop_gradient};

// ---- Drafts -------------------------------------------------------------------------------------

void add_link(loop_draft *self, link_list *list, loop_link added)
{
    (void)LIST_PUSH(&self->nn->memory, *list, added);
}

static nn_tensor link_to(loop_draft *self, link_list *list, nn_tensor outer, tensor_type type)
{
    nn_tensor inner = add_node(self->nn, &op_placeholder, type, NULL, 0, NULL, 0);
    add_link(self, list, (loop_link){.outer = outer, .inner = inner});
    return inner;
}

nn_tensor add_state(loop_draft *self, nn_tensor first)
{
    return link_to(self, &self->states, first, type_of(first));
}

nn_tensor add_row(loop_draft *self, nn_tensor rows)
{
    return link_to(self, &self->rows, rows, row_type(type_of(rows)));
}

// A number stays one, since some ops take nothing else.
static nn_tensor add_capture(loop_draft *self, nn_tensor outer)
{
    const node *given = node_of(self->nn, outer);
    if (!given || (given->op->form != FORM_SCALAR && given->op->form != FORM_LITERAL))
        return link_to(self, &self->captures, outer, type_of(outer));
    node *number =
        node_create(self->nn, &op_traced_number, &given->type, 1, NULL, 0, given->attributes, 1);
    if (number)
        number->weak = given->weak;
    nn_tensor inner = handle_create(self->nn, number, NULL, self->nn->level);
    add_link(self, &self->captures, (loop_link){.outer = outer, .inner = inner});
    return inner;
}

bool open_loop(loop_draft *self, const nn_number *attributes, const nn_tensor *inputs)
{
    loop_form form = loop_form_of(attributes);
    heap *memory = &self->nn->memory;
    self->steps = form.steps;
    self->reverse = form.reverse;
    self->count = form.is_counted ? inputs[form.parameter_count] : NN_NO_TENSOR;
    nn_tensor *parameters =
        heap_allocate(memory, (size_t)form.parameter_count + form.root_count, sizeof *parameters);
    if (!parameters)
        return false;
    nn_tensor *roots = parameters + form.parameter_count;
    for (int32_t i = 0; i < form.parameter_count; i++)
        parameters[i] = i < form.state_count                    ? add_state(self, inputs[i])
                        : i < form.state_count + form.row_count ? add_row(self, inputs[i])
                                                                : add_capture(self, inputs[i]);
    bool recomputes = subgraph_build(self->nn, form.body, parameters, roots);
    for (int32_t i = 0; i < self->states.count; i++)
        self->states.items[i].next = roots[i];
    self->stop = form.stops ? roots[form.state_count] : NN_NO_TENSOR;
    for (int32_t i = form.state_count + 1; i < form.root_count; i++)
        add_link(self, &self->outputs, (loop_link){.inner = roots[i]});
    heap_free(memory, parameters);
    return recomputes;
}

void loop_draft_free(loop_draft *self)
{
    heap *memory = &self->nn->memory;
    LIST_FREE(memory, self->states);
    LIST_FREE(memory, self->rows);
    LIST_FREE(memory, self->captures);
    LIST_FREE(memory, self->outputs);
}

// ---- Adding the node ----------------------------------------------------------------------------

typedef struct loop_parts {
    nn_context *nn;
    loop_draft *draft;
    node_test is_inside;
    void *user;
    node_list roots; // which handles of the current call keep alive
    table stacked;   // the value_key of each root that is an output
    subgraph body;
    node_list inputs;
    LIST(tensor_type) results;
    word_list attributes;
} loop_parts;

// A plain number stops being one when it leaves the body, or enters it as a state.
static node *firm_node(nn_context *nn, nn_tensor x)
{
    node *found = node_of(nn, x);
    return found && found->weak ? node_of(nn, add_alias(nn, &op_identity, x)) : found;
}

static bool add_root(loop_parts *self, node *root, bool is_output)
{
    heap *memory = &self->nn->memory;
    if (!root || !LIST_PUSH(memory, self->roots, root))
        return false;
    tensor_type type = is_output ? stacked_type(root->type, self->draft->steps) : root->type;
    return LIST_PUSH(memory, self->results, type) &&
           (!is_output || table_set(memory, &self->stacked, value_key(root), 0));
}

static bool add_roots(loop_parts *self)
{
    nn_context *nn = self->nn;
    const loop_draft *draft = self->draft;
    nn_tensor stop = is_given(draft->stop) ? draft->stop : add_literal(nn, NN_BOOL, integer(0), 0);
    for (int32_t i = 0; i < draft->states.count; i++)
        add_root(self, firm_node(nn, draft->states.items[i].next), false);
    if (add_root(self, firm_node(nn, stop), false))
        self->results.items[self->results.count - 1].dtype = NN_I32;
    for (int32_t i = 0; i < draft->outputs.count; i++)
        add_root(self, firm_node(nn, draft->outputs.items[i].inner), true);
    return is_usable(nn);
}

// Also for the nodes that saving adds to the body.
static bool belongs_inside(void *user, node *subject)
{
    const loop_parts *self = user;
    if (subject->op->form == FORM_OUTPUT)
        subject = subject->inputs[0];
    return self->is_inside(self->user, subject);
}

static bool find_body(loop_parts *self)
{
    const loop_draft *draft = self->draft;
    const link_list *lists[] = {&draft->states, &draft->rows, &draft->captures};
    subgraph_free(self->nn, &self->body);
    for (int32_t i = 0; i < COUNT_OF(lists); i++)
        for (int32_t k = 0; k < lists[i]->count; k++)
            subgraph_add_parameter(self->nn, &self->body,
                                   node_of(self->nn, lists[i]->items[k].inner));
    return subgraph_find(self->nn, &self->body, &self->roots, belongs_inside, self);
}

static void save_results(loop_parts *self, node *subject)
{
    for (int32_t i = 0; i < subject->result_count; i++) {
        const nn_shape *shape = &subject->results[i].shape;
        if (shape->rank == NN_MAX_RANK ||
            shape_count(shape) > MOST_SAVED_ELEMENTS / (self->draft->steps + 1))
            continue;
        node *result = node_of(self->nn, result_of(self->nn, subject, i));
        if (result && table_get(&self->stacked, value_key(result)) == NN_NONE)
            add_root(self, result, true);
    }
}

// Makes outputs of the states, and of all that is computed anew at each trip.
static bool save_values(loop_parts *self)
{
    const subgraph *body = &self->body;
    int32_t state_count = self->draft->states.count;
    int32_t fresh_count =
        self->draft->steps == 1 ? body->parameter_count : state_count + self->draft->rows.count;
    bool *varies = subgraph_dependents(self->nn, body, fresh_count);
    for (int32_t i = 0; varies && i < body->nodes.count; i++) {
        node *subject = body->nodes.items[i];
        bool is_computed = i >= body->parameter_count && varies[i] && !is_view(subject) &&
                           !subject->shortcut && subject->op->form != FORM_OUTPUT;
        if (i < state_count || (is_computed && !subject->recomputed))
            save_results(self, subject);
    }
    heap_free(&self->nn->memory, varies);
    return is_usable(self->nn);
}

static bool list_inputs(loop_parts *self)
{
    nn_context *nn = self->nn;
    const loop_draft *draft = self->draft;
    if (!LIST_RESERVE(&nn->memory, self->inputs, self->body.parameter_count + 1))
        return false;
    node **next = self->inputs.items;
    for (int32_t i = 0; i < draft->states.count; i++)
        *next++ = firm_node(nn, draft->states.items[i].outer);
    for (int32_t i = 0; i < draft->rows.count; i++)
        *next++ = node_of(nn, draft->rows.items[i].outer);
    for (int32_t i = 0; i < draft->captures.count; i++)
        *next++ = node_of(nn, draft->captures.items[i].outer);
    for (ptrdiff_t i = next - self->inputs.items; i < self->body.parameter_count; i++)
        *next++ = self->body.nodes.items[i];
    if (is_given(draft->count))
        *next++ = firm_node(nn, draft->count);
    self->inputs.count = (int32_t)(next - self->inputs.items);
    return is_usable(nn);
}

static int64_t weight_of(const subgraph *body)
{
    int64_t weight = 1;
    for (int32_t i = body->parameter_count; i < body->nodes.count; i++) {
        const op_def *op = body->nodes.items[i]->op;
        weight += is_loop(op) || op->run_on_host ? HOST_WEIGHT : op->form != FORM_OUTPUT;
    }
    return weight;
}

static bool write_attributes(loop_parts *self)
{
    const loop_draft *draft = self->draft;
    const int64_t head[BODY] = {[STEPS] = draft->steps,
                                [WEIGHT] = weight_of(&self->body),
                                [STATE_COUNT] = draft->states.count,
                                [ROW_COUNT] = draft->rows.count,
                                [IS_COUNTED] = is_given(draft->count),
                                [STOPS] = is_given(draft->stop),
                                [REVERSE] = draft->reverse};
    for (int32_t i = 0; i < BODY; i++)
        if (!LIST_PUSH(&self->nn->memory, self->attributes, integer(head[i])))
            return false;
    return subgraph_write(self->nn, &self->body, &self->roots, &self->attributes);
}

static node *create_loop(loop_parts *self)
{
    if (!add_roots(self) || !find_body(self) || !save_values(self) || !find_body(self) ||
        !list_inputs(self) || !write_attributes(self))
        return NULL;
    bool is_open = is_given(self->draft->count) || is_given(self->draft->stop);
    return node_create(self->nn, is_open ? &op_open_loop : &op_fixed_loop, self->results.items,
                       self->results.count, self->inputs.items, self->inputs.count,
                       self->attributes.items, self->attributes.count);
}

void add_loop(loop_draft *self, node_test is_inside, void *user)
{
    nn_context *nn = self->nn;
    loop_parts parts = {.nn = nn, .draft = self, .is_inside = is_inside, .user = user};
    node *made = is_usable(nn) ? create_loop(&parts) : NULL;
    int32_t result = 0;
    for (int32_t i = 0; i < self->states.count; i++)
        self->states.items[i].outer = result_of(nn, made, result++);
    self->trips = result_of(nn, made, result++);
    for (int32_t i = 0; i < self->outputs.count; i++)
        self->outputs.items[i].outer = result_of(nn, made, result++);
    node_release(nn, made);
    LIST_FREE(&nn->memory, parts.roots);
    LIST_FREE(&nn->memory, parts.inputs);
    LIST_FREE(&nn->memory, parts.results);
    LIST_FREE(&nn->memory, parts.attributes);
    table_free(&nn->memory, &parts.stacked);
    subgraph_free(nn, &parts.body);
}
