// An ONNX model as a layer.
#include "formats/weights/weights.h"
#include "onnx/operators/operators.h"
#include "onnx/roles/roles.h"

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

static const char **port_names(region *memory, const model *source, const port *ports,
                               int32_t count)
{
    const char **list = region_allocate(memory, (size_t)count, sizeof *list);
    for (int32_t i = 0; list && i < count; i++)
        list[i] = source->slots[ports[i].slot].name;
    return list;
}

static nn_layer *layer_without_variables(imported user)
{
    const model *source = user.model;
    region memory = {.memory = &HEAP_OF(&source->to)};
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.settings = &(nn_setting){"opset", (double)source->opset};
    options.setting_count = 1;
    options.input_count = source->input_count;
    for (int32_t i = source->input_count - 1; i >= 0 && source->inputs[i].is_optional; i--)
        options.optional_input_count++;
    options.output_count = source->output_count;
    options.input_names = port_names(&memory, source, source->inputs, source->input_count);
    options.output_names = port_names(&memory, source, source->outputs, source->output_count);
    options.destroy = destroy_imported;
    options.copy = copy_imported;
    options.user = copy_imported(&user);
    nn_layer *layer =
        options.user ? nn_layer_create(source->to.nn, "onnx", run_model, &options) : NULL;
    region_free(&memory);
    return layer;
}

static nn_tensor fresh_value(const model *source, int32_t slot_number)
{
    nn_array array = source->slots[slot_number].array;
    int32_t axis = source->head.weight_axis;
    if (slot_number == source->head.bias)
        return nn_zeros(source->to.nn, array.dtype, array.shape);
    nn_shape shape = array.shape;
    shape.sizes[0] = array.shape.sizes[axis];
    shape.sizes[axis] = array.shape.sizes[0];
    return nn_transpose(nn_initial_weight(source->to.nn, NN_INIT_DEFAULT, array.dtype, shape), 0,
                        axis);
}

int32_t first_tied(const model *source, const nn_state *state, int32_t slot_number)
{
    if (slot_number >= source->names.count || !is_variable(&source->slots[slot_number]))
        return slot_number;
    int32_t own = source->slots[slot_number].variable;
    int32_t first = first_alias(state, own);
    return first < own ? find_slot(source, span_of(nn_state_name(state, first))) : slot_number;
}

// A layer that another is made from.
typedef struct older {
    nn_layer *layer;
    const model *model;
    nn_state *state;
    bool gives_up_head;
} older;

// Whether the parameter that a slot's value comes from is frozen.
static bool was_frozen(const older *old, int32_t slot_number)
{
    while (slot_number != ABSENT && !old->model->slots[slot_number].is_stored)
        slot_number = step_input(producer_of(old->model, slot_number), 0);
    const slot *tensor = slot_number == ABSENT ? NULL : &old->model->slots[slot_number];
    return tensor && tensor->role == ROLE_PARAMETER &&
           nn_is_frozen(nn_state_variable(old->state, tensor->variable));
}

static bool is_in_head(const model *source, int32_t slot_number)
{
    return slot_number == source->head.weight || slot_number == source->head.bias;
}

static void add_variable(nn_layer *layer, int32_t slot_number, const older *old)
{
    const model *source = imported_of(layer)->model;
    const slot *tensor = &source->slots[slot_number];
    bool is_fresh = old->gives_up_head && is_in_head(source, slot_number);
    int32_t tied = old->layer ? first_tied(old->model, old->state, slot_number) : slot_number;
    nn_tensor start;
    if (!old->layer)
        start = upload_array(&source->to, &tensor->array);
    else if (is_fresh)
        start = nn_cast(fresh_value(source, slot_number),
                        nn_dtype_of(stored_value(old->layer, old->model->head.weight)));
    else if (tied < slot_number && source->slots[tied].role == tensor->role &&
             !(old->gives_up_head && is_in_head(source, tied)))
        start = nn_weight(layer, source->slots[tied].variable);
    else
        start = nn_detach(stored_value(old->layer, slot_number));
    (tensor->role == ROLE_PARAMETER ? nn_add_parameter : nn_add_buffer)(layer, tensor->name, start);
    if (old->layer && !is_fresh && tensor->role == ROLE_PARAMETER && was_frozen(old, slot_number))
        nn_set_frozen(nn_weight(layer, tensor->variable), true);
}

// After the variables, whose numbers they would change.
static void add_aliases(nn_layer *layer, const model *source)
{
    for (int32_t i = 0; i < source->names.count; i++) {
        const step *maker = producer_of(source, i);
        const slot *tied = is_alias(maker) ? &source->slots[maker->inputs[0]] : NULL;
        if (tied && is_variable(tied))
            (tied->role == ROLE_PARAMETER ? nn_add_parameter : nn_add_buffer)(
                layer, source->slots[i].name, nn_weight(layer, tied->variable));
    }
}

nn_layer *layer_of_model(model *source, nn_layer *old, bool has_fresh_head)
{
    if (!source)
        return NULL;
    nn_context *nn = source->to.nn;
    nn_layer *layer = layer_without_variables((imported){.model = source});
    older before = {old, old ? imported_of(old)->model : NULL, nn_layer_state(old), has_fresh_head};
    for (int32_t i = 0; i < source->names.count && !nn_failed(nn); i++) {
        if (!is_variable(&source->slots[i]))
            continue;
        nn_scope scope = nn_scope_begin(nn);
        add_variable(layer, i, &before);
        nn_scope_end(scope);
    }
    nn_state_destroy(before.state);
    add_aliases(layer, source);
    nn_set_training(layer, old ? nn_is_training(old) : source->is_for_training);
    model_release(source);
    if (!nn_failed(nn))
        return layer;
    nn_layer_destroy(layer);
    return NULL;
}

// The variables hold the weights now, so the file's copy can go, unless a constant shares it.
static void drop_stored_weights(model *source)
{
    const Onnx__GraphProto *graph = source->proto->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) { // these are the first slots
        const slot *tensor = &source->slots[i];
        if ((is_variable(tensor) || tensor->role == ROLE_COPY) && !tensor->is_shared) {
            free(graph->initializer[i]->raw_data.data);
            graph->initializer[i]->raw_data = (ProtobufCBinaryData){0};
        }
    }
    for (slot *tensor = source->slots; tensor < source->slots + source->names.count; tensor++)
        if (is_variable(tensor) || tensor->role == ROLE_COPY)
            tensor->array.data = NULL;
}

static nn_layer *import(const reporter *to, spool file, const char *path)
{
    model *plain = model_load(to, file, path);
    model *source = plain ? model_copy(plain) : NULL;
    model_release(plain);
    if (!source)
        return NULL;
    assign_roles(source);
    nn_layer *layer = layer_of_model(model_finish(source), NULL, false);
    if (layer)
        drop_stored_weights(source);
    return layer;
}

model *copy_of_model(const nn_layer *layer, const char *call)
{
    reporter to = {.nn = nn_layer_context(layer), .subject = call};
    if (layer && !imported_of(layer))
        report(&to, NN_ERROR_UNSUPPORTED, "this %s layer was not read from an ONNX file",
               nn_layer_kind(layer));
    return layer && !nn_failed(to.nn) ? model_copy(imported_of(layer)->model) : NULL;
}

nn_layer *nn_onnx_read(nn_context *nn, const char *path)
{
    reporter to = {.nn = nn, .subject = path ? path : "onnx_read"};
    spool file;
    if (!nn || nn_failed(nn) || !spool_open_loaded(&to, path, &file))
        return NULL;
    nn_layer *layer = import(&to, file, path);
    spool_close(&file);
    return layer;
}

nn_layer *nn_onnx_parse(nn_context *nn, const void *data, size_t bytes)
{
    return import(&(reporter){.nn = nn, .subject = "onnx_parse"}, spool_borrow(data, bytes), NULL);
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
    return is_input ? source->inputs[index] : source->outputs[index];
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

// ---- The last steps -----------------------------------------------------------------------------

nn_onnx_ending nn_onnx_ending_of(const nn_layer *layer)
{
    const imported *self = imported_of(layer);
    return self ? self->model->ending.kind : NN_ONNX_SCORES;
}

nn_status nn_onnx_set_ending(nn_layer *layer, nn_onnx_ending kind)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    reporter to = {.nn = nn_layer_context(layer), .subject = "onnx_set_ending"};
    if ((unsigned)kind > NN_ONNX_LOG_SOFTMAX)
        report(&to, NN_ERROR_ARGUMENT, "%d is no ending", (int)kind);
    model *changed = copy_of_model(layer, to.subject);
    if (changed)
        change_ending(changed, kind);
    changed = model_finish(changed);
    if (changed) {
        imported *self = nn_layer_user(layer);
        // The old model ends with a layer, which has compiled functions traced again.
        nn_layer_destroy(layer_without_variables(*self));
        model_release(self->model);
        self->model = changed;
    }
    return nn_error_code(to.nn);
}

nn_tensor nn_onnx_scores(nn_layer *layer, const nn_tensor *inputs, int32_t count)
{
    imported *self = imported_of(layer) ? nn_layer_user(layer) : &(imported){0};
    nn_tensor scores = {.context = nn_layer_context(layer)};
    self->gives_scores = true;
    nn_forward_many(layer, inputs, count, &scores, 1);
    self->gives_scores = false;
    return scores;
}

const char *nn_onnx_head_pattern(const nn_layer *layer)
{
    const imported *self = imported_of(layer);
    return self ? self->model->head.pattern : NULL;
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
    model *changed = copy_of_model(layer, to.subject);
    if (changed)
        resize_head(changed, outputs);
    return layer_of_model(model_finish(changed), layer, true);
}
