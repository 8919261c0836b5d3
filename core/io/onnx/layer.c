// An ONNX model as a layer.
#include "onnx/operators/operators.h"

#include <nngrad/io/onnx.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void destroy_imported(void *user)
{
    imported *self = user;
    model_release(self->model);
    free(self);
}

static void *copy_imported(void *user)
{
    const imported *original = user;
    imported *copy = allocate(&original->model->to, 1, sizeof *copy);
    if (copy) {
        *copy = *original;
        copy->model->users++;
    }
    return copy;
}

const imported *imported_of(const nn_layer *layer)
{
    return strcmp(nn_layer_kind(layer), "onnx") == 0 ? nn_layer_user(layer) : NULL;
}

// ---- Making the layer ---------------------------------------------------------------------------

static const char **port_names(pile *memory, const model *source, const port *ports, int32_t count)
{
    const char **list = pile_take(memory, (size_t)count, sizeof *list);
    for (int32_t i = 0; list && i < count; i++)
        list[i] = source->slots[ports[i].slot].name;
    return list;
}

static nn_layer *layer_without_variables(imported user)
{
    const model *source = user.model;
    pile memory = {&source->to, NULL};
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.settings = &(nn_setting){"opset", (double)source->opset};
    options.setting_count = 1;
    options.input_count = source->input_count;
    options.output_count = source->output_count;
    options.input_names = port_names(&memory, source, source->inputs, source->input_count);
    options.output_names = port_names(&memory, source, source->outputs, source->output_count);
    options.destroy = destroy_imported;
    options.copy = copy_imported;
    options.user = copy_imported(&user);
    nn_layer *layer =
        options.user ? nn_layer_create(source->to.nn, "onnx", run_model, &options) : NULL;
    pile_free(&memory);
    return layer;
}

static void add_variable(nn_layer *layer, const slot *tensor, nn_tensor value)
{
    (tensor->role == ROLE_PARAMETER ? nn_add_parameter : nn_add_buffer)(layer, tensor->name, value);
}

static nn_layer *finished(nn_context *nn, nn_layer *layer)
{
    if (!nn_failed(nn))
        return layer;
    nn_layer_destroy(layer);
    return NULL;
}

// The variables hold the weights now, so the file's copy can go, unless a constant shares it.
static void drop_stored_weights(model *source)
{
    const Onnx__GraphProto *graph = source->proto->graph;
    bool *is_shared = pile_take(&source->memory, (size_t)source->names.count, sizeof *is_shared);
    for (int32_t i = source->step_count - 1; is_shared && i >= 0; i--) {
        const step *current = &source->steps[i];
        if (current->is_resolved && current->input_count > 0)
            is_shared[current->inputs[0]] |=
                is_shared[current->outputs[0]] || !is_variable(&source->slots[current->outputs[0]]);
    }
    for (size_t i = 0; is_shared && i < graph->n_initializer; i++) { // these are the first slots
        if (is_variable(&source->slots[i]) && !is_shared[i]) {
            free(graph->initializer[i]->raw_data.data);
            graph->initializer[i]->raw_data = (ProtobufCBinaryData){0};
        }
    }
}

static nn_layer *import(const reporter *to, input file, const char *path)
{
    model *source = model_load(to, file, path);
    if (!source)
        return NULL;
    nn_layer *layer = layer_without_variables((imported){.model = source});
    for (slot *tensor = source->slots; tensor < source->slots + source->names.count; tensor++) {
        if (!is_variable(tensor))
            continue;
        nn_tensor value = upload_array(to, &tensor->array);
        add_variable(layer, tensor, value);
        nn_release(value);
        tensor->array.data = NULL;
    }
    drop_stored_weights(source);
    nn_set_training(layer, source->is_for_training);
    model_release(source);
    return finished(to->nn, layer);
}

nn_layer *nn_onnx_read(nn_context *nn, const char *path)
{
    reporter to = {.nn = nn, .subject = path ? path : "onnx_read"};
    input file;
    if (!nn || nn_failed(nn) || !input_open(&to, path, &file))
        return NULL;
    nn_layer *layer = import(&to, file, path);
    input_close(&file);
    return layer;
}

nn_layer *nn_onnx_parse(nn_context *nn, const void *data, size_t bytes)
{
    return import(&(reporter){.nn = nn, .subject = "onnx_parse"}, input_borrow(data, bytes), NULL);
}

// ---- Describing ---------------------------------------------------------------------------------

static port port_of(const nn_layer *layer, bool is_input, int32_t index)
{
    const imported *self = imported_of(layer);
    const model *source = self ? self->model : NULL;
    if (!source || index < 0 || index >= (is_input ? source->input_count : source->output_count)) {
        if (layer)
            report(&(reporter){.nn = nn_layer_context(layer), .subject = "onnx"}, NN_ERROR_ARGUMENT,
                   "this %s layer has no declared %s %d", nn_layer_kind(layer),
                   is_input ? "input" : "output", index);
        return (port){.shape.rank = -1};
    }
    port found = is_input ? source->inputs[index] : source->outputs[index];
    int32_t axis = source->head.output_axis + (source->head.output_axis < 0 ? found.shape.rank : 0);
    if (!is_input && index == 0 && self->head_outputs > 0 && axis >= 0 && axis < found.shape.rank)
        found.shape.sizes[axis] = self->head_outputs;
    return found;
}

nn_dtype nn_onnx_input_dtype(const nn_layer *layer, int32_t index)
{
    return port_of(layer, true, index).dtype;
}

nn_shape nn_onnx_input_shape(const nn_layer *layer, int32_t index)
{
    return port_of(layer, true, index).shape;
}

nn_dtype nn_onnx_output_dtype(const nn_layer *layer, int32_t index)
{
    return port_of(layer, false, index).dtype;
}

nn_shape nn_onnx_output_shape(const nn_layer *layer, int32_t index)
{
    return port_of(layer, false, index).shape;
}

const char *nn_onnx_metadata(const nn_layer *layer, const char *key)
{
    const imported *self = imported_of(layer);
    const Onnx__ModelProto *proto = self ? self->model->proto : NULL;
    return proto && key ? entry_value(proto->metadata_props, proto->n_metadata_props, key) : NULL;
}

// ---- A new head ---------------------------------------------------------------------------------

const char *nn_onnx_head_pattern(const nn_layer *layer)
{
    const imported *self = imported_of(layer);
    return self ? self->model->head.pattern : NULL;
}

static nn_tensor fresh_weight(nn_tensor old, int32_t axis, int64_t outputs)
{
    nn_shape shape = nn_shape_of(nn_transpose(old, 0, axis));
    shape.sizes[0] = outputs;
    return nn_transpose(nn_initial_weight(old.context, NN_INIT_DEFAULT, nn_dtype_of(old), shape), 0,
                        axis);
}

nn_layer *nn_onnx_with_new_head(nn_layer *layer, int64_t outputs)
{
    reporter to = {.nn = nn_layer_context(layer), .subject = "onnx_with_new_head"};
    if (!layer || nn_failed(to.nn))
        return NULL;
    if (outputs < 1)
        report(&to, NN_ERROR_ARGUMENT, "a head cannot have %" PRId64 " outputs", outputs);
    else if (!nn_onnx_head_pattern(layer))
        report(&to, NN_ERROR_UNSUPPORTED,
               "this %s layer does not end in a Gemm, MatMul or Conv with weights of its own",
               nn_layer_kind(layer));
    if (nn_failed(to.nn))
        return NULL;
    model *source = imported_of(layer)->model;
    nn_layer *copy = layer_without_variables((imported){source, outputs});
    for (int32_t i = 0; i < source->names.count; i++) {
        const slot *tensor = &source->slots[i];
        if (!is_variable(tensor))
            continue;
        nn_scope scope = nn_scope_begin(to.nn);
        nn_tensor value = nn_detach(nn_weight(layer, tensor->variable));
        if (i == source->head.weight)
            value = fresh_weight(value, source->head.weight_axis, outputs);
        else if (i == source->head.bias)
            value = nn_zeros(to.nn, nn_dtype_of(value), NN_SHAPE(outputs));
        add_variable(copy, tensor, value);
        if (i != source->head.weight && i != source->head.bias)
            nn_set_frozen(nn_layer_variable(copy, tensor->name),
                          nn_is_frozen(nn_layer_variable(layer, tensor->name)));
        nn_scope_end(scope);
    }
    nn_set_training(copy, nn_is_training(layer));
    return finished(to.nn, copy);
}
