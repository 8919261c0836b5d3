// Lists of named variables.
#include "layers/state.h"

#include "graph/variable.h"

#include <string.h>

static void destroy_owned(owned *link)
{
    nn_state_destroy((nn_state *)link);
}

nn_state *state_create(nn_context *nn)
{
    nn_state *state = nn_failed(nn) ? NULL : heap_allocate(heap_of(nn), 1, sizeof *state);
    if (state) {
        state->nn = nn;
        owned_add(nn, &state->link, destroy_owned);
    }
    return state;
}

void state_add(nn_state *state, const char *prefix, const char *name, nn_tensor variable,
               bool is_parameter)
{
    if (!state || !LIST_RESERVE(heap_of(state->nn), state->entries, state->entries.count + 1))
        return;
    char *joined = join_names(state->nn, prefix, name);
    nn_tensor shared = variable_share(variable);
    if (nn_failed(state->nn))
        heap_free(heap_of(state->nn), joined);
    else
        state->entries.items[state->entries.count++] =
            (named_variable){joined, shared, is_parameter};
}

nn_state *state_of_layers(nn_layer *root, const layer_kind *kind)
{
    if (!root)
        return NULL;
    nn_state *state = state_create(root->nn);
    layer_list layers = list_layers(root);
    for (int32_t i = 0; i < layers.count; i++) {
        const nn_layer *owner = layers.items[i].layer;
        for (int32_t j = 0; j < owner->variables.count && (!kind || owner->builtin == kind); j++) {
            const named_variable *own = &owner->variables.items[j];
            state_add(state, layers.items[i].name, own->name, own->variable, own->is_parameter);
        }
    }
    free_layer_list(root->nn, &layers);
    return state_finish(state);
}

void state_cancel(const nn_state *state)
{
    for (int32_t i = 0; i < nn_state_count(state); i++)
        variable_cancel(state->entries.items[i].variable);
}

bool state_holds(const nn_state *state, nn_tensor variable)
{
    for (int32_t i = 0; i < nn_state_count(state); i++)
        if (nn_is_same(state->entries.items[i].variable, variable))
            return true;
    return false;
}

nn_state *state_finish(nn_state *state)
{
    if (!state || !nn_failed(state->nn))
        return state;
    nn_state_destroy(state);
    return NULL;
}

int32_t nn_state_count(const nn_state *state)
{
    return state ? state->entries.count : 0;
}

static const named_variable *entry_at(const nn_state *state, int32_t index)
{
    static const named_variable none;
    return index >= 0 && index < nn_state_count(state) ? &state->entries.items[index] : &none;
}

const char *nn_state_name(const nn_state *state, int32_t index)
{
    return entry_at(state, index)->name;
}

nn_tensor nn_state_variable(const nn_state *state, int32_t index)
{
    if (!state || nn_state_name(state, index))
        return entry_at(state, index)->variable;
    fail(state->nn, NN_ERROR_ARGUMENT, "state_variable: no entry %d in a list of %d", index,
         state->entries.count);
    return invalid_tensor(state->nn);
}

bool nn_state_is_parameter(const nn_state *state, int32_t index)
{
    return entry_at(state, index)->is_parameter;
}

int32_t nn_state_find(const nn_state *state, const char *name)
{
    for (int32_t i = 0; name && i < nn_state_count(state); i++)
        if (strcmp(state->entries.items[i].name, name) == 0)
            return i;
    return -1;
}

void nn_state_destroy(nn_state *state)
{
    if (!state)
        return;
    heap *memory = heap_of(state->nn);
    owned_remove(state->nn, &state->link);
    for (int32_t i = 0; i < state->entries.count; i++) {
        heap_free(memory, state->entries.items[i].name);
        nn_release(state->entries.items[i].variable);
    }
    LIST_FREE(memory, state->entries);
    heap_free(memory, state);
}
