// A layer's life: creating it, running it, and what it says about itself.
#include "layers/layer.h"

#include "base/options.h"
#include "graph/effects.h"
#include "graph/variable.h"

#include <stdio.h>

enum { FEW_TENSORS = 8 }; // inputs and outputs that fit on the stack

nn_status missing_object(nn_context *nn, const char *what)
{
    return nn ? fail(nn, NN_ERROR_ARGUMENT, "the %s is NULL", what) : NN_ERROR_ARGUMENT;
}

bool layer_is_usable(const nn_layer *layer)
{
    return layer && !nn_failed(layer->nn);
}

// ---- Ending -------------------------------------------------------------------------------------

static void free_names(heap *memory, name_list *names)
{
    for (int32_t i = 0; i < names->count; i++)
        heap_free(memory, names->items[i]);
    LIST_FREE(memory, *names);
}

void layer_clear_scratch(nn_layer *layer)
{
    for (int32_t i = 0; i < LAYER_SCRATCH_COUNT; i++)
        release_variable(&layer->scratch[i]);
}

static void free_layer(nn_layer *layer)
{
    heap *memory = heap_of(layer->nn);
    traces_invalidate(layer->nn);
    if (layer->destroy_user)
        layer->destroy_user(layer->user);
    while (layer->children.count > 0)
        layer_remove_child(layer, layer->children.count - 1);
    for (int32_t i = 0; i < layer->variables.count; i++) {
        heap_free(memory, layer->variables.items[i].name);
        nn_release(layer->variables.items[i].variable);
    }
    for (int32_t i = 0; i < layer->settings.count; i++)
        heap_free(memory, (char *)layer->settings.items[i].name);
    layer_clear_scratch(layer);
    free_names(memory, &layer->inputs);
    free_names(memory, &layer->outputs);
    LIST_FREE(memory, layer->children);
    LIST_FREE(memory, layer->variables);
    LIST_FREE(memory, layer->settings);
    heap_free(memory, layer->summary);
    heap_free(memory, layer->config);
    heap_free(memory, layer->kind);
    if (layer->watcher)
        *layer->watcher = NULL;
    heap_free(memory, layer);
}

static void destroy_owned(owned *link)
{
    nn_layer *layer = (nn_layer *)link;
    layer->holds = 0;
    nn_layer_destroy(layer);
}

void nn_layer_destroy(nn_layer *layer)
{
    if (!layer || layer->parents > 0)
        return;
    layer->is_orphan = true;
    if (layer->holds > 0)
        return;
    owned_remove(layer->nn, &layer->link);
    free_layer(layer);
}

void nn_layer_retain(nn_layer *layer)
{
    if (layer)
        layer->holds++;
}

void nn_layer_release(nn_layer *layer)
{
    if (layer && layer->holds > 0 && --layer->holds == 0 && layer->is_orphan)
        nn_layer_destroy(layer);
}

void layer_remove_child(nn_layer *layer, int32_t index)
{
    named_layer *child = &layer->children.items[index];
    nn_layer *removed = child->layer;
    heap_free(heap_of(layer->nn), child->name);
    memmove(child, child + 1, (size_t)(--layer->children.count - index) * sizeof *child);
    traces_invalidate(layer->nn);
    if (--removed->parents == 0) {
        owned_add(layer->nn, &removed->link, destroy_owned);
        nn_layer_destroy(removed);
    }
}

// ---- Creating -----------------------------------------------------------------------------------

static const nn_layer_options default_options = {.input_count = 1, .output_count = 1};

void nn_layer_options_init(nn_layer_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

nn_layer *finish_layer(call c, nn_layer *layer)
{
    if (call_end(c) == NN_OK)
        return layer;
    nn_layer_destroy(layer);
    return NULL;
}

static void copy_names(nn_context *nn, name_list *list, const char *const *names, int32_t count,
                       const char *stem)
{
    if (!LIST_RESERVE(heap_of(nn), *list, count))
        return;
    for (int32_t i = 0; i < count; i++) {
        char numbered[32];
        snprintf(numbered, sizeof numbered, "%s%.0d", stem, i); // %.0d prints nothing for 0
        const char *name = names && names[i] ? names[i] : numbered;
        list->items[list->count++] = heap_copy_text(heap_of(nn), name);
    }
}

static void copy_settings(nn_layer *layer, const nn_setting *settings, int32_t count)
{
    heap *memory = heap_of(layer->nn);
    if (!LIST_RESERVE(memory, layer->settings, count))
        return;
    for (int32_t i = 0; i < count; i++) {
        if (!settings || !settings[i].name) {
            fail(layer->nn, NN_ERROR_ARGUMENT, "setting %d has no name", i);
            return;
        }
        layer->settings.items[layer->settings.count++] =
            (nn_setting){heap_copy_text(memory, settings[i].name), settings[i].value};
    }
}

static void check_options(nn_context *nn, const char *kind, const nn_layer_options *options)
{
    if (!kind || !*kind)
        fail(nn, NN_ERROR_ARGUMENT, "a layer needs a kind, such as \"gate\"");
    else if (options->output_count < 1 || options->optional_input_count < 0 ||
             options->optional_input_count > options->input_count)
        fail(nn, NN_ERROR_ARGUMENT, "%s cannot have %d inputs, %d of them optional, and %d outputs",
             kind, options->input_count, options->optional_input_count, options->output_count);
}

nn_layer *nn_layer_create(nn_context *nn, const char *kind, nn_forward_function forward,
                          const nn_layer_options *options)
{
    nn_layer_options chosen = default_options;
    sized_read(&chosen, sizeof chosen, options);
    call c = call_begin(nn, "layer_create");
    check_options(nn, kind, &chosen);
    nn_layer *layer = nn_failed(nn) ? NULL : heap_allocate(heap_of(nn), 1, sizeof *layer);
    if (layer) {
        *layer = (nn_layer){.nn = nn,
                            .training = true,
                            .kind = heap_copy_text(heap_of(nn), kind),
                            .forward = forward,
                            .optional_inputs = chosen.optional_input_count,
                            .user = chosen.user,
                            .destroy_user = chosen.destroy,
                            .copy_user = chosen.copy};
        owned_add(nn, &layer->link, destroy_owned);
        copy_names(nn, &layer->inputs, chosen.input_names, chosen.input_count, "input");
        copy_names(nn, &layer->outputs, chosen.output_names, chosen.output_count, "output");
        copy_settings(layer, chosen.settings, chosen.setting_count);
    } else if (chosen.destroy) {
        chosen.destroy(chosen.user);
    }
    return finish_layer(c, layer);
}

// ---- Running ------------------------------------------------------------------------------------

static bool check_arguments(const nn_layer *layer, const nn_tensor *inputs, int32_t input_count,
                            int32_t output_count)
{
    nn_context *nn = layer->nn;
    if (!layer->forward)
        fail(nn, NN_ERROR_STATE, "%s: this layer has no forward function", layer->kind);
    if (input_count < 0 || input_count > layer->inputs.count || output_count < 0 ||
        output_count > layer->outputs.count)
        fail(nn, NN_ERROR_ARGUMENT, "%s: has %d inputs and %d outputs, not %d and %d", layer->kind,
             layer->inputs.count, layer->outputs.count, input_count, output_count);
    for (int32_t i = 0; i < layer->inputs.count && !nn_failed(nn); i++) {
        if (inputs && i < input_count && is_given(inputs[i]))
            node_of(nn, inputs[i]);
        else if (i < layer->inputs.count - layer->optional_inputs)
            fail(nn, NN_ERROR_ARGUMENT, "%s: the input \"%s\" is missing", layer->kind,
                 layer->inputs.items[i]);
    }
    return !nn_failed(nn);
}

// The forward function sees all of its inputs and outputs, however few the caller has.
static void run_forward(nn_layer *layer, const nn_tensor *inputs, int32_t input_count,
                        nn_tensor *outputs, int32_t output_count)
{
    heap *memory = heap_of(layer->nn);
    size_t total = (size_t)layer->inputs.count + (size_t)layer->outputs.count;
    nn_tensor few[FEW_TENSORS] = {{0}};
    nn_tensor *all = total <= FEW_TENSORS ? few : heap_allocate(memory, total, sizeof *all);
    if (!all)
        return;
    nn_tensor *results = all + layer->inputs.count;
    for (int32_t i = 0; inputs && i < input_count; i++)
        all[i] = inputs[i];
    effects_begin(layer->nn);
    layer->forward(layer, all, results);
    for (int32_t i = 0; i < output_count; i++) {
        if (!is_given(results[i]))
            fail(layer->nn, NN_ERROR_STATE, "%s: the forward function did not set \"%s\"",
                 layer->kind, layer->outputs.items[i]);
        outputs[i] = results[i];
    }
    effects_end(layer->nn, outputs, output_count);
    if (all != few)
        heap_free(memory, all);
}

nn_status nn_forward_many(nn_layer *layer, const nn_tensor *inputs, int32_t input_count,
                          nn_tensor *outputs, int32_t output_count)
{
    nn_context *nn = layer ? layer->nn : inputs && input_count > 0 ? inputs[0].context : NULL;
    if (!outputs && output_count > 0)
        return missing_object(nn, "array of outputs");
    call c = call_begin(nn, NULL); // unnamed, so that a message names the op that failed
    if (!layer)
        missing_object(nn, "layer given to forward");
    else if (check_arguments(layer, inputs, input_count, output_count))
        run_forward(layer, inputs, input_count, outputs, output_count);
    if (layer && !nn_failed(nn))
        return call_return_all(c, outputs, output_count);
    for (int32_t i = 0; i < output_count; i++)
        outputs[i] = invalid_tensor(nn);
    call_end(c);
    return nn ? nn_error_code(nn) : NN_ERROR_ARGUMENT;
}

nn_tensor nn_forward(nn_layer *layer, nn_tensor x)
{
    nn_tensor y;
    nn_forward_many(layer, &x, 1, &y, 1);
    return y;
}

void nn_set_training(nn_layer *layer, bool training)
{
    if (!layer)
        return;
    mode_write(layer->nn, &layer->training, training);
    for (int32_t i = 0; i < layer->children.count; i++)
        nn_set_training(layer->children.items[i].layer, training);
}

bool nn_is_training(nn_layer *layer)
{
    return layer && mode_read(layer->nn, &layer->training);
}

// ---- Describing ---------------------------------------------------------------------------------

nn_context *nn_layer_context(const nn_layer *layer)
{
    return layer ? layer->nn : NULL;
}

const char *nn_layer_kind(const nn_layer *layer)
{
    return layer ? layer->kind : "";
}

bool nn_layer_is_builtin(const nn_layer *layer)
{
    return layer && layer->builtin;
}

void *nn_layer_user(const nn_layer *layer)
{
    return layer ? layer->user : NULL;
}

int32_t nn_layer_input_count(const nn_layer *layer)
{
    return layer ? layer->inputs.count : 0;
}

int32_t nn_layer_output_count(const nn_layer *layer)
{
    return layer ? layer->outputs.count : 0;
}

int32_t nn_layer_setting_count(const nn_layer *layer)
{
    return layer ? layer->settings.count : 0;
}

const char *nn_layer_input_name(const nn_layer *layer, int32_t index)
{
    return index >= 0 && index < nn_layer_input_count(layer) ? layer->inputs.items[index] : NULL;
}

const char *nn_layer_output_name(const nn_layer *layer, int32_t index)
{
    return index >= 0 && index < nn_layer_output_count(layer) ? layer->outputs.items[index] : NULL;
}

nn_setting nn_layer_setting(const nn_layer *layer, int32_t index)
{
    bool exists = index >= 0 && index < nn_layer_setting_count(layer);
    return exists ? layer->settings.items[index] : (nn_setting){NULL, 0};
}
