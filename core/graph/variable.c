// Variables, their pending assignments, and the host-side state that a trace depends on.
#include "graph/effects.h"

variable *variable_of(nn_context *nn, nn_tensor x)
{
    handle_slot *slot = checked_slot(nn, x);
    if (slot && !slot->variable)
        fail(nn, NN_ERROR_ARGUMENT, "the tensor, %s, is not a variable (see nn_variable)",
             type_text(&slot->value->type).text);
    return slot ? slot->variable : NULL;
}

// One of the variable's values. Gradients go no further back than this node.
static node *create_value(nn_context *nn, const variable *self, node *source)
{
    node *made = node_create(nn, source ? &op_detach : &op_placeholder, &self->type, 1, &source,
                             source != NULL, NULL, 0);
    if (made) {
        made->variable = self->identity;
        made->trail = trail_own(self->trail);
        made->recomputed = false;
    }
    return made;
}

nn_tensor variable_create(nn_context *nn, nn_tensor value)
{
    node *first = node_of(nn, value);
    variable *made = first ? heap_allocate(&nn->memory, 1, sizeof *made) : NULL;
    if (!made)
        return invalid_tensor(nn);
    made->identity = ++nn->node_serial;
    made->references = 1;
    made->type = first->type;
    made->trail = trail_create(nn, made->identity);
    if (made->trail)
        made->trail->variable = made;
    made->stored = create_value(nn, made, first);
    if (made->stored)
        return handle_create(nn, NULL, made, 0);
    variable_release(nn, made);
    return invalid_tensor(nn);
}

nn_tensor nn_share(nn_tensor x)
{
    return nn_is_variable(x) ? variable_share(x) : handle_of(x.context, node_of(x.context, x));
}

nn_tensor variable_share(nn_tensor x)
{
    variable *shared = variable_of(x.context, x);
    if (!shared)
        return invalid_tensor(x.context);
    shared->references++;
    return handle_create(x.context, NULL, shared, 0);
}

void release_variable(nn_tensor *place)
{
    if (nn_is_valid(*place))
        nn_release(*place);
    *place = NN_NO_TENSOR;
}

void variable_release(nn_context *nn, variable *self)
{
    if (--self->references > 0)
        return;
    node_release(nn, self->stored);
    release_variable(&self->average);
    if (self->trail)
        self->trail->variable = NULL;
    trail_disown(nn, self->trail);
    heap_free(&nn->memory, self);
}

bool variable_touch(nn_context *nn, variable *self)
{
    if (self->listed)
        return true;
    if (!LIST_PUSH(&nn->memory, nn->touched, self))
        return false;
    self->listed = true;
    self->references++;
    return true;
}

node *variable_placeholder(nn_context *nn, variable *self)
{
    if (!self->placeholder && variable_touch(nn, self))
        self->placeholder = create_value(nn, self, NULL);
    return self->placeholder;
}

node *variable_value(nn_context *nn, variable *self)
{
    if (self->substitute || self->assigned)
        return self->substitute ? self->substitute : self->assigned;
    return nn->tracing ? variable_placeholder(nn, self) : self->stored;
}

static node *create_assigned(nn_context *nn, variable *self, node *source)
{
    if (nn->body_depth == 0)
        return create_value(nn, self, source);
    if (source->weak) // which only an alias of one input rounds
        source = node_of(nn, add_alias(nn, &op_identity, handle_of(nn, source)));
    node *inputs[] = {source, variable_value(nn, self)};
    return node_create(nn, &op_reassigned, &self->type, 1, inputs, COUNT_OF(inputs), NULL, 0);
}

nn_status nn_assign(nn_tensor target, nn_tensor value)
{
    call c = call_begin(target.context ? target.context : value.context, "assign");
    variable *self = variable_of(c.nn, target);
    node *source = node_of(c.nn, value);
    if (!self || !source)
        return call_end(c);
    if (!type_equal(&self->type, &source->type))
        fail(c.nn, self->type.dtype == source->type.dtype ? NN_ERROR_SHAPE : NN_ERROR_DTYPE,
             "the variable is %s, and the value is %s", type_text(&self->type).text,
             type_text(&source->type).text);
    else if (c.nn->planning)
        fail(c.nn, NN_ERROR_STATE, "a custom op cannot assign to a variable");
    bool is_random_state = self == slot_of(c.nn->random_state)->variable;
    if (!is_random_state && (c.nn->samples.count > 0 || self->substitute))
        fail(c.nn, NN_ERROR_STATE,
             "a variable cannot be assigned %s: make the value an output. Batch norm assigns in "
             "training: see nn_set_training, or use group norm",
             c.nn->samples.count > 0 ? "inside nn_vmap" : "while nn_forward_with replaces it");
    if (is_usable(c.nn) && !is_random_state) // its draws are not to repeat
        effects_note(c.nn, self, source, !c.outer_name);
    node *assigned =
        is_usable(c.nn) && variable_touch(c.nn, self) ? create_assigned(c.nn, self, source) : NULL;
    if (assigned) {
        node_release(c.nn, self->assigned);
        self->assigned = assigned;
        c.nn->assignments++;
        if (is_random_state)
            c.nn->draws = 0;
    }
    return call_end(c);
}

void variable_set(nn_tensor x, nn_tensor uploaded)
{
    nn_context *nn = x.context;
    if (nn_assign(x, uploaded) != NN_OK || is_tracing(nn))
        return;
    variable *self = variable_of(nn, x);
    self->assigned->storage = storage_retain(node_of(nn, uploaded)->storage);
    variable_adopt(nn, self);
}

void variable_adopt(nn_context *nn, variable *self)
{
    if (!self->assigned)
        return;
    node_drop_inputs(nn, self->assigned);
    node_release(nn, self->stored);
    self->stored = self->assigned;
    self->assigned = NULL;
}

void variable_cancel(nn_tensor x)
{
    handle_slot *slot = slot_of(x);
    if (!slot || !slot->variable)
        return;
    node_release(x.context, slot->variable->assigned);
    slot->variable->assigned = NULL;
}

void variables_cancel_all(nn_context *nn)
{
    nn->assignments = 0;
    while (nn->touched.count > 0) {
        variable *self = nn->touched.items[--nn->touched.count];
        node_release(nn, self->assigned);
        node_release(nn, self->placeholder);
        self->assigned = NULL;
        self->placeholder = NULL;
        self->listed = self->has_gradient = false;
        variable_release(nn, self);
    }
}

// A trace holds on to each variable whose flag it used.
static int32_t *frozen_mode(nn_tensor x)
{
    handle_slot *slot = slot_of(x);
    if (!slot || !slot->variable ||
        (x.context->tracing && !variable_touch(x.context, slot->variable)))
        return NULL;
    return &slot->variable->frozen;
}

void nn_set_frozen(nn_tensor target, bool frozen)
{
    call c = call_begin(target.context, "set_frozen");
    int32_t *mode = variable_of(c.nn, target) ? frozen_mode(target) : NULL;
    if (mode)
        mode_write(c.nn, mode, frozen);
    call_end(c);
}

bool nn_is_frozen(nn_tensor target)
{
    int32_t *mode = frozen_mode(target);
    return mode && mode_read(target.context, mode);
}

// The current trace's record of a mode, or NULL outside a trace.
static mode_use *use_mode(nn_context *nn, int32_t *mode)
{
    if (!nn->tracing)
        return NULL;
    int32_t at = table_get(&nn->mode_positions, (uintptr_t)mode);
    if (at != NN_NONE && at < nn->modes.count && nn->modes.items[at].mode == mode)
        return &nn->modes.items[at];
    at = nn->modes.count;
    bool is_added = table_set(&nn->memory, &nn->mode_positions, (uintptr_t)mode, at) &&
                    LIST_PUSH(&nn->memory, nn->modes, ((mode_use){.mode = mode, .before = *mode}));
    return is_added ? &nn->modes.items[at] : NULL;
}

int32_t mode_read(nn_context *nn, int32_t *mode)
{
    mode_use *use = use_mode(nn, mode);
    if (use && !use->written)
        use->read = true;
    return *mode;
}

void mode_write(nn_context *nn, int32_t *mode, int32_t value)
{
    mode_use *use = use_mode(nn, mode);
    if (use) {
        use->written = true;
        use->after = value;
    }
    *mode = value;
}

void traces_invalidate(nn_context *nn)
{
    nn->trace_epoch++;
    nn->modes.count = 0; // a trace that is being made now runs once, and needs none of them
}
