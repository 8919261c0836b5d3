// A companion is a child that belongs to one of its layer's variables: an adapter, or the blocks of
// a quantised weight. It is named for the variable and its own kind, as in "weight_lora".
#include "layers/builtin.h"

#include <stdio.h>

static bool accompanies(const char *name, const char *variable_name, const layer_kind *kind)
{
    size_t length = strlen(variable_name);
    return strncmp(name, variable_name, length) == 0 && name[length] == '_' &&
           strcmp(name + length + 1, kind->name) == 0;
}

int32_t accompanied_variable(const nn_layer *layer, const char *name, const layer_kind *kind)
{
    for (int32_t i = 0; i < layer->variables.count; i++)
        if (accompanies(name, layer->variables.items[i].name, kind))
            return i;
    return -1;
}

nn_layer *companion_of(const nn_layer *layer, int32_t index, const layer_kind *kind)
{
    for (int32_t i = 0; i < layer->children.count; i++) {
        const named_layer *child = &layer->children.items[i];
        if (child->layer->builtin == kind &&
            accompanies(child->name, layer->variables.items[index].name, kind))
            return child->layer;
    }
    return NULL;
}

bool add_companion(nn_layer *layer, int32_t index, nn_layer *companion)
{
    if (!companion)
        return false;
    const char *variable_name = layer->variables.items[index].name;
    size_t bytes = strlen(variable_name) + strlen(companion->kind) + sizeof "_";
    char *name = heap_allocate(heap_of(layer->nn), bytes, 1);
    if (name)
        snprintf(name, bytes, "%s_%s", variable_name, companion->kind);
    add_child(layer, name, companion);
    heap_free(heap_of(layer->nn), name);
    return !nn_failed(layer->nn);
}
