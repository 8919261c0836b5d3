// Refusing a gradient that would be zero, or too small, because y's history misses x.
#include "autograd/cuts.h"

#include "base/table.h"

// ---- Compiled steps -----------------------------------------------------------------------------

static const trail *trail_behind(nn_tensor x)
{
    const handle_slot *slot = slot_of(x);
    return !slot ? NULL : slot->variable ? slot->variable->trail : slot->value->trail;
}

int64_t oldest_trail(const nn_tensor *xs, int32_t count)
{
    int64_t oldest = INT64_MAX;
    for (int32_t i = 0; i < count; i++) {
        const trail *own = trail_behind(xs[i]);
        oldest = own && own->serial < oldest ? own->serial : oldest;
    }
    return oldest;
}

void mark_behind_cut(node *reached, int64_t mark, int64_t oldest)
{
    if (reached->trail && reached->trail->is_cut)
        trail_mark_sources(reached->trail, mark, true, oldest);
    if (reached->op == &op_placeholder)
        reached->has_gradient = true; // each call of the trace checks what is passed for it
}

void check_not_behind_cut(nn_tensor x, int64_t mark)
{
    nn_context *nn = x.context;
    const handle_slot *slot = slot_of(x);
    variable *named = slot->variable;
    if (named && nn->tracing && variable_touch(nn, named))
        named->has_gradient = true;
    if (trail_is_marked(trail_behind(x), mark))
        fail(nn, NN_ERROR_ARGUMENT,
             "the gradient for %s, %s, would have to flow through nn_call, which passes none: call "
             "the function itself, or mark its output as a constant with nn_detach",
             named ? "a variable" : "a tensor",
             type_text(named ? &named->type : &slot->value->type).text);
}

// ---- An x that y does not use -------------------------------------------------------------------

// Nodes that a walk has met. All values of a variable count as one.
typedef struct node_set {
    node_list nodes;
    table positions;
} node_set;

static uint64_t key_of(const node *subject)
{
    return (uint64_t)(subject->variable ? subject->variable : subject->serial);
}

static bool holds(const node_set *self, const node *subject)
{
    return table_get(&self->positions, key_of(subject)) != NN_NONE;
}

static void add(nn_context *nn, node_set *self, node *subject)
{
    if (!holds(self, subject) && LIST_PUSH(&nn->memory, self->nodes, subject))
        table_set(&nn->memory, &self->positions, key_of(subject), self->nodes.count - 1);
}

static void set_free(nn_context *nn, node_set *self)
{
    LIST_FREE(&nn->memory, self->nodes);
    table_free(&nn->memory, &self->positions);
}

// Lists y and all that it was computed from. Returns whether a gradient is among that.
static bool list_history(nn_context *nn, node *y, node_set *history)
{
    bool has_gradient = false;
    add(nn, history, y);
    for (int32_t i = 0; i < history->nodes.count && is_usable(nn); i++) {
        const node *subject = history->nodes.items[i];
        has_gradient = has_gradient || subject->is_gradient;
        for (int32_t k = 0; !subject->variable && k < subject->input_count; k++)
            add(nn, history, subject->inputs[k]);
    }
    return has_gradient;
}

// The places from `first` to `last` along an axis.
typedef struct span {
    int64_t axis;
    int64_t first;
    int64_t last;
} span;

static span span_of(const node *slice)
{
    int64_t axis = slice->attributes[0].integer;
    int64_t start = slice->attributes[1].integer;
    if (slice->input_count > 1)
        start += slice->inputs[1]->attributes[0].integer;
    int64_t end = start + (slice->type.shape.sizes[axis] - 1) * slice->attributes[2].integer;
    return start <= end ? (span){axis, start, end} : (span){axis, end, start};
}

static bool are_disjoint(span a, span b)
{
    return a.axis == b.axis && (a.last < b.first || b.last < a.first);
}

// Whether this is a part of its input, and y uses only other parts: one column of a table of
// coordinates, say, of which y is truly independent.
static bool is_unused_part(const node *part, const node_set *history)
{
    if (part->op->form != FORM_SLICE || key_of(part->inputs[0]) == key_of(history->nodes.items[0]))
        return part->op->form == FORM_OUTPUT;
    for (int32_t i = 0; i < history->nodes.count; i++) {
        const node *user = history->nodes.items[i];
        for (int32_t k = 0; !user->variable && k < user->input_count; k++)
            if (key_of(user->inputs[k]) == key_of(part->inputs[0]) &&
                !(user->op->form == FORM_SLICE && are_disjoint(span_of(user), span_of(part))))
                return false;
    }
    return true;
}

// Something that both x and y were computed from, or NULL. A tensor that was detached before y was
// made stands on its own.
static const node *shared_source(nn_context *nn, node *x, const node *y, const node_set *history)
{
    const node *found = NULL;
    node_set sources = {0};
    add(nn, &sources, x);
    for (int32_t i = 0; !found && i < sources.nodes.count && is_usable(nn); i++) {
        const node *subject = sources.nodes.items[i];
        bool goes_on = node_is_differentiable(subject) ||
                       (subject->op == &op_detach && subject->serial > y->serial);
        for (int32_t k = 0; goes_on && !subject->variable && k < subject->input_count; k++) {
            node *input = subject->inputs[k];
            if (!nn_dtype_is_float(input->type.dtype))
                continue;
            if (!holds(history, input))
                add(nn, &sources, input);
            else if (!is_unused_part(subject, history))
                found = input;
        }
    }
    set_free(nn, &sources);
    return found;
}

void check_unreached(nn_tensor y, const nn_tensor *xs, const nn_tensor *gradients, int32_t count)
{
    nn_context *nn = y.context;
    node *output = node_of(nn, y);
    node_set history = {0};
    bool is_higher_order = false;
    for (int32_t i = 0; i < count && is_usable(nn); i++) {
        node *x = slot_of(xs[i])->value; // NULL for a variable
        if (x && is_given(gradients[i]))
            x->has_gradient = node_of(nn, gradients[i])->is_gradient = true;
        if (!x || is_given(gradients[i]) || x->input_count == 0)
            continue;
        if (history.nodes.count == 0)
            is_higher_order = list_history(nn, output, &history);
        // A derivative of something that did use x may well be constant in x.
        if (!is_usable(nn) || holds(&history, x) || (is_higher_order && x->has_gradient))
            continue;
        const node *source = shared_source(nn, x, output, &history);
        if (source)
            fail(nn, NN_ERROR_ARGUMENT,
                 "y was not computed from x, the result of %s, but from a tensor that x was made "
                 "of, %s: take the gradient for that tensor, or make x first and compute y from it",
                 x->origin, type_text(&source->type).text);
    }
    set_free(nn, &history);
}
