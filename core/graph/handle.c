// Handles: the table of slots, nested levels, and what a handle tells about its tensor.
#include "graph/context.h"

static void release_target(nn_context *nn, node *value, variable *named)
{
    if (named)
        variable_release(nn, named);
    else
        node_release(nn, value);
}

static void link_slot(nn_context *nn, uint32_t index, int32_t level)
{
    handle_slot *slots = nn->slots.items;
    slots[index].level = level;
    if (level == 0)
        return;
    slots[index].older = nn->newest_slot;
    slots[index].newer = 0;
    slots[nn->newest_slot].newer = index;
    nn->newest_slot = index;
}

static void unlink_slot(nn_context *nn, uint32_t index)
{
    handle_slot *slots = nn->slots.items;
    handle_slot *slot = &slots[index];
    if (slot->level == 0)
        return;
    slots[slot->older].newer = slot->newer;
    if (slot->newer)
        slots[slot->newer].older = slot->older;
    else
        nn->newest_slot = slot->older;
    slot->level = 0;
}

nn_tensor handle_create(nn_context *nn, node *value, variable *named, int32_t level)
{
    if (!value && !named)
        return invalid_tensor(nn);
    uint32_t index = nn->free_slot;
    if (index) {
        nn->free_slot = nn->slots.items[index].older;
    } else if (LIST_PUSH(&nn->memory, nn->slots, (handle_slot){0})) {
        index = (uint32_t)nn->slots.count - 1;
    } else {
        release_target(nn, value, named);
        return invalid_tensor(nn);
    }
    handle_slot *slot = &nn->slots.items[index];
    slot->value = value;
    slot->variable = named;
    slot->generation++; // odd while the slot is in use
    link_slot(nn, index, level);
    return (nn_tensor){nn, index, slot->generation};
}

void handle_free(nn_context *nn, uint32_t index)
{
    unlink_slot(nn, index);
    handle_slot *slot = &nn->slots.items[index];
    release_target(nn, slot->value, slot->variable);
    *slot = (handle_slot){.generation = slot->generation + 1, .older = nn->free_slot};
    nn->free_slot = index;
}

nn_tensor handle_of(nn_context *nn, node *value)
{
    return value ? handle_create(nn, node_retain(value), NULL, nn->level) : invalid_tensor(nn);
}

// A handle with no level yet that stands for what x is now. It is always a new one, so that the
// caller can release a result without freeing an argument.
static nn_tensor carry_out(nn_context *nn, nn_tensor x)
{
    node *value = node_of(nn, x);
    return handle_create(nn, value ? node_retain(value) : NULL, NULL, 0);
}

void level_end(nn_context *nn, int32_t level, nn_tensor *results, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (is_given(results[i]))
            results[i] = carry_out(nn, results[i]);
    while (nn->newest_slot && nn->slots.items[nn->newest_slot].level >= level)
        handle_free(nn, nn->newest_slot);
    while (nn->scopes.count && nn->scopes.items[nn->scopes.count - 1].level >= level)
        nn->scopes.count--;
    nn->level = level - 1;
    for (int32_t i = 0; i < count; i++) {
        if (!results[i].slot)
            continue;
        if (is_usable(nn)) {
            link_slot(nn, results[i].slot, nn->level);
        } else {
            handle_free(nn, results[i].slot);
            results[i] = invalid_tensor(nn);
        }
    }
}

void refuse_handle(nn_context *nn, nn_tensor x)
{
    if (!is_usable(nn))
        return;
    if (!x.context)
        fail(nn, NN_ERROR_HANDLE, "a tensor is missing: the handle is NN_NO_TENSOR");
    else if (x.context != nn)
        fail(nn, NN_ERROR_HANDLE, "the tensors belong to different contexts (see nn_copy_to)");
    else if (x.slot == 0)
        fail(nn, NN_ERROR_HANDLE, "the tensor is invalid: the call that made it failed");
    else
        fail(
            nn, NN_ERROR_HANDLE,
            "the tensor was freed: it was released, or its scope ended. To get one out of a loop's "
            "body, a branch, nn_vmap or a compiled step, make it an output; out of any other "
            "scope, see nn_keep and nn_scope_return");
}

node *node_of(nn_context *nn, nn_tensor x)
{
    handle_slot *slot = checked_slot(nn, x);
    if (!slot)
        return NULL;
    if (slot->variable)
        return variable_value(nn, slot->variable);
    node *value = slot->value;
    if (nn->held_values && (value->variable || value->op == &op_reassigned))
        (void)LIST_PUSH(&nn->memory, *nn->held_values, ((held_value){value->serial, slot->level}));
    return value;
}

bool nn_is_valid(nn_tensor x)
{
    return slot_of(x) != NULL;
}

bool nn_is_variable(nn_tensor x)
{
    const handle_slot *slot = slot_of(x);
    return slot && slot->variable;
}

bool nn_is_same(nn_tensor a, nn_tensor b)
{
    const handle_slot *first = slot_of(a);
    const handle_slot *second = slot_of(b);
    return first && second && first->value == second->value && first->variable == second->variable;
}

void nn_release(nn_tensor x)
{
    nn_context *nn = x.context;
    if (!nn || x.slot == 0)
        return;
    if (!slot_of(x))
        fail(nn, NN_ERROR_HANDLE, "release: the tensor was freed already");
    else if (x.slot == nn->random_state.slot)
        fail(nn, NN_ERROR_HANDLE, "release: the random state belongs to the context");
    else
        handle_free(nn, x.slot);
}

static const tensor_type *type_behind(nn_tensor x)
{
    const handle_slot *slot = slot_of(x);
    if (slot)
        return slot->variable ? &slot->variable->type : &slot->value->type;
    if (x.slot)
        checked_slot(x.context, x);
    return NULL;
}

nn_shape nn_shape_of(nn_tensor x)
{
    const tensor_type *type = type_behind(x);
    nn_shape shape = {.rank = type ? type->shape.rank : 0};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.sizes[i] = type->shape.sizes[i];
    return shape;
}

nn_dtype nn_dtype_of(nn_tensor x)
{
    const tensor_type *type = type_behind(x);
    return type ? type->dtype : NN_F32;
}

int32_t nn_rank(nn_tensor x)
{
    const tensor_type *type = type_behind(x);
    return type ? type->shape.rank : 0;
}

int64_t nn_size(nn_tensor x, int32_t axis)
{
    const tensor_type *type = type_behind(x);
    if (!type)
        return 0;
    int32_t rank = type->shape.rank;
    if (axis >= -rank && axis < rank)
        return type->shape.sizes[axis < 0 ? axis + rank : axis];
    call c = call_begin(x.context, "size");
    call_fail(c, NN_ERROR_ARGUMENT, "axis %d is out of range for %s", axis,
              shape_text(type->shape).text);
    return 0;
}

int64_t nn_element_count(nn_tensor x)
{
    const tensor_type *type = type_behind(x);
    return type ? shape_count(&type->shape) : 0;
}
