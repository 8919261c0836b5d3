// Cloning a model, with whatever it shares inside itself.
#include "graph/variable.h"
#include "layers/builtin.h"

typedef struct layer_pair {
    const nn_layer *original;
    nn_layer *copy;
} layer_pair;

typedef struct variable_pair {
    nn_tensor original;
    nn_tensor copy;
} variable_pair;

typedef struct cloning {
    nn_context *nn;
    LIST(layer_pair) layers;
    LIST(variable_pair) variables;
} cloning;

static void clone_variable(cloning *work, nn_layer *copy, const named_variable *original)
{
    nn_tensor value = NN_NO_TENSOR;
    for (int32_t i = 0; i < work->variables.count && !is_given(value); i++)
        if (nn_is_same(work->variables.items[i].original, original->variable))
            value = work->variables.items[i].copy;
    if (!is_given(value)) // a plain value, which the layer makes a new variable of
        value = handle_of(work->nn, node_of(work->nn, original->variable));
    int32_t index = original->is_parameter ? nn_add_parameter(copy, original->name, value)
                                           : nn_add_buffer(copy, original->name, value);
    if (index < 0)
        return;
    variable_pair pair = {original->variable, copy->variables.items[index].variable};
    nn_set_frozen(pair.copy, nn_is_frozen(pair.original));
    (void)LIST_PUSH(heap_of(work->nn), work->variables, pair);
}

// The same layer, without variables or children.
static nn_layer *clone_shell(const nn_layer *original)
{
    nn_context *nn = original->nn;
    if (original->builtin)
        return builtin_shell(nn, original->builtin, original->config);
    nn_layer_options options = {.size = sizeof options,
                                .settings = original->settings.items,
                                .setting_count = original->settings.count,
                                .input_count = original->inputs.count,
                                .optional_input_count = original->optional_inputs,
                                .output_count = original->outputs.count,
                                .input_names = (const char *const *)original->inputs.items,
                                .output_names = (const char *const *)original->outputs.items,
                                .user = original->user,
                                .destroy = original->destroy_user,
                                .copy = original->copy_user};
    if (options.destroy && !options.copy) {
        fail(nn, NN_ERROR_UNSUPPORTED, "%s has no copy function", original->kind);
        return NULL;
    }
    if (options.copy && !(options.user = options.copy(original->user))) {
        fail(nn, NN_ERROR_MEMORY, "the copy function of %s failed", original->kind);
        return NULL;
    }
    return nn_layer_create(nn, original->kind, original->forward, &options);
}

static nn_layer *clone_layer(cloning *work, const nn_layer *original)
{
    for (int32_t i = 0; i < work->layers.count; i++)
        if (work->layers.items[i].original == original)
            return work->layers.items[i].copy;
    nn_layer *copy = clone_shell(original);
    if (!copy)
        return NULL;
    copy->training = original->training;
    (void)LIST_PUSH(heap_of(work->nn), work->layers, ((layer_pair){original, copy}));
    for (int32_t i = 0; i < original->variables.count; i++)
        clone_variable(work, copy, &original->variables.items[i]);
    for (int32_t i = 0; i < original->children.count && !nn_failed(work->nn); i++)
        add_child(copy, original->children.items[i].name,
                  clone_layer(work, original->children.items[i].layer));
    return copy;
}

nn_layer *nn_layer_clone(nn_layer *layer)
{
    if (!layer_is_usable(layer))
        return NULL;
    call c = call_begin(layer->nn, "layer_clone");
    cloning work = {.nn = c.nn};
    nn_layer *copy = clone_layer(&work, layer);
    LIST_FREE(heap_of(c.nn), work.layers);
    LIST_FREE(heap_of(c.nn), work.variables);
    return finish_layer(c, copy);
}
