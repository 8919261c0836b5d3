// A model as a tree of named layers: paths, patterns, adding and replacing children.
#include "graph/variable.h"
#include "layers/blocks.h"

#include <fnmatch.h>
#include <stdio.h>

// ---- Names --------------------------------------------------------------------------------------

char *join_names(nn_context *nn, const char *first, const char *second)
{
    size_t bytes = strlen(first) + strlen(second) + 2;
    char *joined = heap_allocate(heap_of(nn), bytes, 1);
    if (joined)
        snprintf(joined, bytes, "%s%s%s", first, *first && *second ? "." : "", second);
    return joined;
}

const char *path_after(const char *path, const char *name)
{
    size_t length = strlen(name);
    if (strncmp(path, name, length) != 0)
        return NULL;
    return path[length] == '.' ? path + length + 1 : path[length] ? NULL : path + length;
}

// Tries the name, and each part of it that ends before a dot.
static bool matches_or_holds(const char *pattern, char *name)
{
    bool found = fnmatch(pattern, name, 0) == 0;
    for (char *dot = strchr(name, '.'); dot && !found; dot = strchr(dot + 1, '.')) {
        *dot = '\0';
        found = fnmatch(pattern, name, 0) == 0;
        *dot = '.';
    }
    return found;
}

bool pattern_matches(nn_context *nn, const char *pattern, const char *name)
{
    if (!pattern)
        return true;
    char *patterns = heap_copy_text(heap_of(nn), pattern);
    char *scratch = heap_copy_text(heap_of(nn), name);
    char *rest = NULL;
    char *next = patterns && scratch ? strtok_r(patterns, ", ", &rest) : NULL;
    while (next && !matches_or_holds(next, scratch))
        next = strtok_r(NULL, ", ", &rest);
    bool found = next != NULL;
    heap_free(heap_of(nn), patterns);
    heap_free(heap_of(nn), scratch);
    return found;
}

// ---- Listing ------------------------------------------------------------------------------------

static void list_from(nn_layer *layer, const char *parent_path, const char *name, layer_list *list)
{
    nn_context *nn = layer->nn;
    char *path = nn_failed(nn) ? NULL : join_names(nn, parent_path, name);
    if (!path || !LIST_PUSH(heap_of(nn), *list, ((named_layer){path, layer}))) {
        heap_free(heap_of(nn), path);
        return;
    }
    for (int32_t i = 0; i < layer->children.count; i++)
        list_from(layer->children.items[i].layer, path, layer->children.items[i].name, list);
}

layer_list list_layers(nn_layer *root)
{
    layer_list list = {0};
    list_from(root, "", "", &list);
    return list;
}

void free_layer_list(nn_context *nn, layer_list *list)
{
    for (int32_t i = 0; i < list->count; i++)
        heap_free(heap_of(nn), list->items[i].name);
    LIST_FREE(heap_of(nn), *list);
}

int32_t nn_layer_child_count(const nn_layer *layer)
{
    return layer ? layer->children.count : 0;
}

nn_layer *nn_layer_child(const nn_layer *layer, int32_t index)
{
    bool exists = index >= 0 && index < nn_layer_child_count(layer);
    return exists ? layer->children.items[index].layer : NULL;
}

const char *nn_layer_child_name(const nn_layer *layer, int32_t index)
{
    return nn_layer_child(layer, index) ? layer->children.items[index].name : NULL;
}

nn_layer *nn_layer_find(nn_layer *layer, const char *path)
{
    if (!path || !*path)
        return path ? layer : NULL;
    nn_layer *found = NULL;
    for (int32_t i = 0; i < nn_layer_child_count(layer) && !found; i++)
        found = nn_layer_find(layer->children.items[i].layer,
                              path_after(path, layer->children.items[i].name));
    return found;
}

// ---- Changing -----------------------------------------------------------------------------------

static bool contains(const nn_layer *outer, const nn_layer *inner)
{
    bool found = outer == inner;
    for (int32_t i = 0; i < outer->children.count && !found; i++)
        found = contains(outer->children.items[i].layer, inner);
    return found;
}

nn_status layer_adopt(nn_layer *layer, const char *name, nn_layer *child)
{
    nn_context *nn = layer->nn;
    if (nn_failed(nn) || !child)
        return missing_object(nn, "child layer");
    if (child->nn != nn)
        return fail(nn, NN_ERROR_HANDLE, "the child \"%s\" belongs to another context", name);
    if (contains(child, layer))
        return fail(nn, NN_ERROR_ARGUMENT, "as the child \"%s\", a layer would hold itself", name);
    char *copy = heap_copy_text(heap_of(nn), name);
    if (!copy || !LIST_PUSH(heap_of(nn), layer->children, ((named_layer){copy, child}))) {
        heap_free(heap_of(nn), copy);
        return nn_error_code(nn);
    }
    if (child->parents++ == 0)
        owned_remove(nn, &child->link);
    traces_invalidate(nn);
    return NN_OK;
}

static int32_t find_child(const nn_layer *layer, const char *name)
{
    for (int32_t i = 0; i < layer->children.count; i++)
        if (strcmp(layer->children.items[i].name, name) == 0)
            return i;
    return -1;
}

// A child that nothing would ever run is a slip in the path.
static bool takes_new_child(const nn_layer *layer, const char *name, const nn_layer *child)
{
    if (child && (child->builtin == &lora_kind || child->builtin == &blocks_kind))
        return accompanied_variable(layer, name, child->builtin) >= 0;
    if (!*name || strchr(name, '.'))
        return false;
    if (layer->builtin == &residual_kind)
        return strcmp(name, "main") == 0 || strcmp(name, "skip") == 0;
    return !layer->builtin || layer->builtin == &sequential_kind;
}

static void set_own_child(nn_layer *layer, const char *name, nn_layer *child, const char *path)
{
    int32_t old = find_child(layer, name);
    if (old < 0 && !takes_new_child(layer, name, child)) {
        fail(layer->nn, NN_ERROR_ARGUMENT, "no layer is at \"%s\", and %s has no place for \"%s\"",
             path, layer->kind, name);
    } else if (old < 0 && child && child->builtin == &blocks_kind &&
               !make_room_for_blocks(layer, accompanied_variable(layer, name, &blocks_kind),
                                     child)) {
        fail(layer->nn, NN_ERROR_SHAPE, "the blocks \"%s\" have other sizes than their weight",
             path);
    } else if (layer_adopt(layer, name, child) == NN_OK && old >= 0) {
        named_layer *children = layer->children.items;
        int32_t last = layer->children.count - 1;
        children[last].layer = children[old].layer;
        children[old].layer = child;
        layer_remove_child(layer, last);
    }
}

// The deepest layer on the path's way. `path` keeps the part that is left.
static nn_layer *descend(nn_layer *layer, const char **path)
{
    for (int32_t i = 0; i < layer->children.count; i++) {
        const char *rest = path_after(*path, layer->children.items[i].name);
        if (rest && *rest) {
            *path = rest;
            return descend(layer->children.items[i].layer, path);
        }
    }
    return layer;
}

nn_status nn_layer_set_child(nn_layer *layer, const char *path, nn_layer *child)
{
    if (!layer || !path)
        return missing_object(nn_layer_context(layer ? layer : child), "parent layer or the path");
    call c = call_begin(layer->nn, "layer_set_child");
    const char *name = path;
    nn_layer *parent = descend(layer, &name);
    set_own_child(parent, name, child, path);
    return call_end(c);
}

nn_status nn_append(nn_layer *layer, nn_layer *child)
{
    if (!layer)
        return missing_object(nn_layer_context(child), "parent layer");
    call c = call_begin(layer->nn, "append");
    char name[16];
    int32_t position = layer->children.count;
    do
        snprintf(name, sizeof name, "%d", position++);
    while (find_child(layer, name) >= 0);
    set_own_child(layer, name, child, name);
    return call_end(c);
}
