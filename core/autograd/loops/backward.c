// The gradient of a loop is a loop in the other direction.
//
// Its body is what the reverse pass makes of one trip. Its states are the gradients of the forward
// states, and its inputs are the gradients of the forward outputs and the values that the forward
// loop saved. It is a loop like any other, so it has a gradient too.
#include "autograd/loops/backward.h"

#include "autograd/reverse.h"
#include "base/region.h"
#include "ops/builder.h"

// A product of stacks covers all steps, of which a loop may make few.
enum { MOST_IDLE_STEPS = 4096 };

// The reverse pass over one trip. The arrays follow the body's roots and its parameters.
typedef struct trip_pass {
    nn_tensor *roots;
    nn_tensor *cotangents;
    nn_tensor *xs;
    nn_tensor *gradients;
    loop_total *totals; // for each capture
    int32_t *places;    // for each parameter: its gradient's state or output in the draft
} trip_pass;

static void remember(nn_context *nn, table *where, nn_tensor inner, int32_t position)
{
    const node *subject = node_of(nn, inner);
    if (subject)
        table_set(&nn->memory, where, value_key(subject), position);
}

static void open_forward(backward_loop *self, const op_args *g)
{
    loop_draft *forward = &self->forward;
    self->began = self->nn->node_serial;
    bool recomputes = open_loop(forward, g->attribute, g->input);
    self->forward_end = self->nn->node_serial;
    self->stacks_terms = !recomputes && forward->steps > 1 &&
                         (g->op == &op_fixed_loop || forward->steps <= MOST_IDLE_STEPS);
    int32_t trips = forward->states.count;
    for (int32_t i = 0; i < forward->outputs.count && is_usable(self->nn); i++) {
        forward->outputs.items[i].outer = g->output[trips + 1 + i];
        remember(self->nn, &self->saved, forward->outputs.items[i].inner, i);
    }
    for (int32_t i = 0; i < forward->rows.count; i++)
        remember(self->nn, &self->forward_rows, forward->rows.items[i].inner, i);
    self->draft.steps = forward->steps;
    self->draft.reverse = !forward->reverse;
    self->draft.count = g->op == &op_open_loop ? g->output[trips] : NN_NO_TENSOR;
}

// ---- One trip -----------------------------------------------------------------------------------

static void carry_gradient(backward_loop *self, const op_args *g, trip_pass *pass, int32_t state)
{
    nn_tensor last = is_given(g->upstream[state]) ? g->upstream[state]
                                                  : constant_full(g->nn, g->result[state], 0);
    pass->places[state] = self->draft.states.count;
    pass->cotangents[state] = add_state(&self->draft, last);
}

static void seed_pass(backward_loop *self, const op_args *g, trip_pass *pass)
{
    const loop_draft *forward = &self->forward;
    int32_t states = forward->states.count;
    int32_t rows_end = states + forward->rows.count;
    for (int32_t i = 0; i < states; i++) {
        pass->roots[i] = forward->states.items[i].next;
        if (nn_dtype_is_float(g->result[i].dtype))
            pass->xs[i] = forward->states.items[i].inner;
        if (is_given(g->upstream[i]))
            carry_gradient(self, g, pass, i);
    }
    for (int32_t i = states + 1; i < g->output_count; i++) {
        pass->roots[i] = forward->outputs.items[i - states - 1].inner;
        if (is_given(g->upstream[i]))
            pass->cotangents[i] = add_row(&self->draft, g->upstream[i]);
    }
    for (int32_t i = states; i < rows_end + forward->captures.count; i++)
        if (g->needed[i])
            pass->xs[i] = i < rows_end ? forward->rows.items[i - states].inner
                                       : forward->captures.items[i - rows_end].inner;
}

// A state carries a gradient only if one reaches it. Zeros in its place would do no good, and would
// turn an infinite slope on their way into NaN.
static void differentiate_trip(backward_loop *self, const op_args *g, trip_pass *pass)
{
    for (int32_t carried = NN_NONE; carried < self->draft.states.count && is_usable(g->nn);) {
        carried = self->draft.states.count;
        reverse_from_many(g->nn, pass->roots, pass->cotangents, g->output_count, pass->xs,
                          g->input_count, pass->gradients);
        for (int32_t i = 0; i < self->forward.states.count; i++)
            if (is_given(pass->gradients[i]) && !is_given(pass->cotangents[i]))
                carry_gradient(self, g, pass, i);
    }
}

// ---- The loop around it -------------------------------------------------------------------------

int32_t stack_value(backward_loop *self, node *subject)
{
    int32_t position = subject ? table_get(&self->stacked, value_key(subject)) : 0;
    if (position != NN_NONE)
        return position;
    nn_tensor inner = handle_of(self->nn, subject);
    position = self->draft.outputs.count;
    remember(self->nn, &self->stacked, inner, position);
    add_link(&self->draft, &self->draft.outputs, (loop_link){.inner = inner});
    return position;
}

static void add_results(backward_loop *self, const op_args *g, trip_pass *pass)
{
    int32_t states = self->forward.states.count;
    int32_t rows_end = states + self->forward.rows.count;
    for (int32_t i = 0; i < states && is_usable(g->nn); i++)
        if (is_given(pass->cotangents[i]))
            self->draft.states.items[pass->places[i]].next =
                is_given(pass->gradients[i]) ? pass->gradients[i]
                                             : constant_full(g->nn, g->result[i], 0);
    for (int32_t i = states; i < rows_end; i++)
        if (is_given(pass->gradients[i]))
            pass->places[i] = stack_value(self, node_of(g->nn, pass->gradients[i]));
    for (int32_t i = 0; i < self->forward.captures.count; i++) {
        pass->totals[i].value = pass->gradients[rows_end + i];
        stack_factors(self, &pass->totals[i]);
    }
    for (int32_t i = 0; i < self->forward.captures.count; i++)
        add_up_terms(self, &pass->totals[i]);
}

// A forward value that was not saved is computed again.
static bool is_in_backward_body(void *user, node *subject)
{
    backward_loop *self = user;
    return is_built_since(&self->began, subject) &&
           table_get(&self->saved, value_key(subject)) == NN_NONE;
}

static void link_forward_value(backward_loop *self, node *subject)
{
    const loop_draft *forward = &self->forward;
    int32_t row = table_get(&self->forward_rows, value_key(subject));
    int32_t output = table_get(&self->saved, value_key(subject));
    for (int32_t i = 0; output == NN_NONE && i < forward->states.count; i++)
        if (node_of(self->nn, forward->states.items[i].inner) == subject)
            fail(self->nn, NN_ERROR_SHAPE,
                 "the gradient needs state %d, %s, of each of %lld steps, and no tensor can hold "
                 "that",
                 i, type_text(&subject->type).text, (long long)forward->steps);
    if (row == NN_NONE && output == NN_NONE)
        return;
    nn_tensor outer =
        (row == NN_NONE ? forward->outputs.items[output] : forward->rows.items[row]).outer;
    add_link(&self->draft, &self->draft.rows,
             (loop_link){.outer = outer, .inner = handle_of(self->nn, subject)});
}

// Gives the draft the forward loop's captures and values that its body reads.
static void link_forward_values(backward_loop *self)
{
    nn_context *nn = self->nn;
    loop_draft *draft = &self->draft;
    const link_list *captures = &self->forward.captures;
    node_list roots = {0};
    subgraph body = {0};
    for (int32_t i = 0; i < draft->states.count; i++)
        (void)LIST_PUSH(&nn->memory, roots, node_of(nn, draft->states.items[i].next));
    for (int32_t i = 0; i < draft->outputs.count; i++)
        (void)LIST_PUSH(&nn->memory, roots, node_of(nn, draft->outputs.items[i].inner));
    bool found = subgraph_find(nn, &body, &roots, is_in_backward_body, self);
    for (int32_t i = 0; found && i < captures->count; i++) {
        const node *inner = node_of(nn, captures->items[i].inner);
        int32_t position = inner ? subgraph_position(&body, inner) : NN_NONE;
        if (position == NN_NONE)
            continue;
        add_link(draft, &draft->captures, captures->items[i]);
        body.nodes.items[position] = NULL;
    }
    for (int32_t i = 0; found && i < body.parameter_count; i++)
        if (body.nodes.items[i])
            link_forward_value(self, body.nodes.items[i]);
    subgraph_free(nn, &body);
    LIST_FREE(&nn->memory, roots);
}

static void take_gradients(backward_loop *self, const op_args *g, trip_pass *pass,
                           nn_tensor *gradients)
{
    int32_t states = self->forward.states.count;
    int32_t rows_end = states + self->forward.rows.count;
    for (int32_t i = 0; i < rows_end && is_usable(g->nn); i++) {
        if (i < states && is_given(pass->cotangents[i]))
            gradients[i] = self->draft.states.items[pass->places[i]].outer;
        else if (i >= states && is_given(pass->gradients[i]))
            gradients[i] = self->draft.outputs.items[pass->places[i]].outer;
    }
    for (int32_t i = 0; i < self->forward.captures.count; i++)
        gradients[rows_end + i] = finish_total(self, &pass->totals[i]);
}

void loop_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_context *nn = g->nn;
    backward_loop self = {.nn = nn, .forward = {.nn = nn}, .draft = {.nn = nn}};
    region memory = {.memory = &nn->memory};
    size_t inputs = (size_t)g->input_count;
    size_t outputs = (size_t)g->output_count;
    trip_pass pass = {.roots = region_allocate(&memory, outputs, sizeof(nn_tensor)),
                      .cotangents = region_allocate(&memory, outputs, sizeof(nn_tensor)),
                      .xs = region_allocate(&memory, inputs, sizeof(nn_tensor)),
                      .gradients = region_allocate(&memory, inputs, sizeof(nn_tensor)),
                      .totals = region_allocate(&memory, inputs, sizeof(loop_total)),
                      .places = region_allocate(&memory, inputs, sizeof(int32_t))};
    int32_t recompute_depth = nn->recompute_depth;
    nn->recompute_depth = 0;
    open_forward(&self, g);
    if (is_usable(nn)) {
        seed_pass(&self, g, &pass);
        differentiate_trip(&self, g, &pass);
        add_results(&self, g, &pass);
        link_forward_values(&self);
        add_loop(&self.draft, is_in_backward_body, &self);
        take_gradients(&self, g, &pass, gradients);
    }
    nn->recompute_depth = recompute_depth;
    loop_draft_free(&self.forward);
    loop_draft_free(&self.draft);
    table_free(&nn->memory, &self.forward_rows);
    table_free(&nn->memory, &self.saved);
    table_free(&nn->memory, &self.stacked);
    region_free(&memory);
}
