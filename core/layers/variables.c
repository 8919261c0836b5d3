// A layer's parameters and buffers: adding, finding, listing, tying and freezing them.
#include "graph/variable.h"
#include "layers/state.h"

#include <string.h>

static named_variable *find_variable(nn_layer *layer, const char *name)
{
    for (int32_t i = 0; i < layer->variables.count; i++)
        if (strcmp(layer->variables.items[i].name, name) == 0)
            return &layer->variables.items[i];
    named_variable *found = NULL;
    for (int32_t i = 0; i < layer->children.count && !found; i++) {
        const char *rest = path_after(name, layer->children.items[i].name);
        found = rest ? find_variable(layer->children.items[i].layer, rest) : NULL;
    }
    return found;
}

static named_variable *require_variable(nn_layer *layer, const char *name)
{
    named_variable *found = name ? find_variable(layer, name) : NULL;
    if (!found)
        fail(layer->nn, NN_ERROR_ARGUMENT, "%s has no parameter or buffer \"%s\"", layer->kind,
             name ? name : "");
    return nn_failed(layer->nn) ? NULL : found;
}

// ---- Adding -------------------------------------------------------------------------------------

static void check_new_variable(nn_layer *layer, const char *name, nn_tensor value,
                               bool is_parameter)
{
    const node *given = node_of(layer->nn, value);
    if (!name || !*name)
        fail(layer->nn, NN_ERROR_ARGUMENT, "the name is empty");
    else if (find_variable(layer, name))
        fail(layer->nn, NN_ERROR_ARGUMENT, "%s has a \"%s\" already", layer->kind, name);
    else if (given && is_parameter && !nn_dtype_is_float(given->type.dtype))
        fail(layer->nn, NN_ERROR_DTYPE, "the parameter \"%s\" must be a float, not %s", name,
             type_text(&given->type).text);
}

static int32_t add_variable(nn_layer *layer, const char *name, nn_tensor value, bool is_parameter)
{
    if (!layer) {
        missing_object(value.context, "layer");
        return -1;
    }
    nn_context *nn = layer->nn;
    call c = call_begin(nn, is_parameter ? "add_parameter" : "add_buffer");
    check_new_variable(layer, name, value, is_parameter);
    if (!nn_failed(nn) && LIST_RESERVE(heap_of(nn), layer->variables, layer->variables.count + 1)) {
        char *copy = heap_copy_text(heap_of(nn), name);
        nn_tensor kept = nn_is_variable(value) ? variable_share(value) : nn_variable(value);
        if (nn_failed(nn))
            heap_free(heap_of(nn), copy);
        else
            layer->variables.items[layer->variables.count++] =
                (named_variable){copy, kept, is_parameter};
    }
    return call_end(c) == NN_OK ? layer->variables.count - 1 : -1;
}

int32_t nn_add_parameter(nn_layer *layer, const char *name, nn_tensor value)
{
    return add_variable(layer, name, value, true);
}

int32_t nn_add_buffer(nn_layer *layer, const char *name, nn_tensor value)
{
    return add_variable(layer, name, value, false);
}

// ---- By name ------------------------------------------------------------------------------------

nn_tensor nn_layer_variable(nn_layer *layer, const char *name)
{
    if (!layer)
        return NN_NO_TENSOR;
    call c = call_begin(layer->nn, "layer_variable");
    const named_variable *found = require_variable(layer, name);
    call_end(c);
    return found ? found->variable : invalid_tensor(layer->nn);
}

void replace_variable(named_variable *place, nn_tensor variable)
{
    nn_tensor shared = variable_share(variable);
    if (!nn_is_valid(shared))
        return;
    traces_invalidate(shared.context);
    nn_release(place->variable);
    place->variable = shared;
}

nn_status nn_layer_set_variable(nn_layer *layer, const char *name, nn_tensor handle)
{
    if (!layer)
        return missing_object(handle.context, "layer");
    call c = call_begin(layer->nn, "layer_set_variable");
    named_variable *place = require_variable(layer, name);
    const variable *given = variable_of(c.nn, handle);
    const variable *old = place ? variable_of(c.nn, place->variable) : NULL;
    if (!given || !old)
        return call_end(c);
    if (!shape_equal(&given->type.shape, &old->type.shape) ||
        nn_dtype_is_float(given->type.dtype) != nn_dtype_is_float(old->type.dtype))
        fail(c.nn, NN_ERROR_SHAPE, "\"%s\" is %s, not %s", name, type_text(&old->type).text,
             type_text(&given->type).text);
    else
        replace_variable(place, handle);
    return call_end(c);
}

// ---- Lists --------------------------------------------------------------------------------------

nn_state *nn_layer_state(nn_layer *layer)
{
    return state_of_layers(layer, NULL);
}

nn_state *nn_layer_parameters(nn_layer *layer, const char *pattern)
{
    nn_state *all = nn_layer_state(layer);
    if (!all)
        return NULL;
    call c = call_begin(layer->nn, "layer_parameters");
    nn_state *chosen = state_create(c.nn);
    for (int32_t i = 0; i < all->entries.count; i++) {
        const named_variable *entry = &all->entries.items[i];
        if (entry->is_parameter && pattern_matches(c.nn, pattern, entry->name) &&
            !state_holds(chosen, entry->variable))
            state_add(chosen, "", entry->name, entry->variable, true);
    }
    if (pattern && nn_state_count(chosen) == 0)
        fail(c.nn, NN_ERROR_ARGUMENT, "no parameter matches \"%s\"; a name looks like \"%s\"",
             pattern, all->entries.count ? all->entries.items[0].name : "0.weight");
    nn_state_destroy(all);
    call_end(c);
    return state_finish(chosen);
}

int64_t nn_layer_parameter_count(nn_layer *layer, bool trainable_only)
{
    nn_state *parameters = nn_layer_parameters(layer, NULL);
    int64_t count = 0;
    for (int32_t i = 0; i < nn_state_count(parameters); i++) {
        nn_tensor parameter = nn_state_variable(parameters, i);
        if (!trainable_only || !nn_is_frozen(parameter))
            count += nn_element_count(parameter);
    }
    nn_state_destroy(parameters);
    return count;
}

nn_status nn_freeze(nn_layer *layer, const char *pattern, bool frozen)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(layer->nn, "freeze");
    nn_state *parameters = nn_layer_parameters(layer, pattern);
    for (int32_t i = 0; i < nn_state_count(parameters); i++)
        nn_set_frozen(nn_state_variable(parameters, i), frozen);
    nn_state_destroy(parameters);
    return call_end(c);
}
