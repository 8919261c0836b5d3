// The public calls that list a layer's roles, and that give it others.
#include "onnx/roles/roles.h"

#include <fnmatch.h>

// ---- Listing ------------------------------------------------------------------------------------

int32_t nn_onnx_tensor_count(const nn_layer *layer)
{
    return imported_of(layer) ? imported_of(layer)->model->listed_count : 0;
}

static const slot *listed_at(const nn_layer *layer, int32_t index)
{
    static const slot none = {
        .name = "", .reason = "", .role = ROLE_MISSING, .array.shape.rank = -1};
    if (index >= 0 && index < nn_onnx_tensor_count(layer))
        return &imported_of(layer)->model->slots[imported_of(layer)->model->listed[index]];
    if (layer)
        report(&(reporter){.nn = nn_layer_context(layer), .subject = "onnx"}, NN_ERROR_ARGUMENT,
               "this %s layer has no tensor %d", nn_layer_kind(layer), index);
    return &none;
}

const char *nn_onnx_tensor_name(const nn_layer *layer, int32_t index)
{
    return listed_at(layer, index)->name;
}

nn_shape nn_onnx_tensor_shape(const nn_layer *layer, int32_t index)
{
    return listed_at(layer, index)->array.shape;
}

nn_onnx_role nn_onnx_tensor_role(const nn_layer *layer, int32_t index)
{
    return (nn_onnx_role)(listed_at(layer, index)->role - ROLE_PARAMETER);
}

const char *nn_onnx_tensor_reason(const nn_layer *layer, int32_t index)
{
    return listed_at(layer, index)->reason;
}

const char *nn_onnx_role_name(nn_onnx_role part)
{
    static const char *const words[] = {"parameter", "buffer", "constant", "copy", "missing"};
    return (unsigned)part < COUNT_OF(words) ? words[part] : "";
}

// ---- The user's choice --------------------------------------------------------------------------

// As layer.h has it: the name matches, or a part of it that ends before a dot.
static bool matches(region *memory, const char *pattern, const char *name)
{
    char *rest = text_format(memory, "%s", pattern ? pattern : "*");
    for (char *one = NULL; (one = strsep(&rest, ", "));) {
        const char *inside = text_format(memory, "%s.*", one);
        if (inside && (fnmatch(one, name, 0) == 0 || fnmatch(inside, name, 0) == 0))
            return true;
    }
    return false;
}

static void choose_role(model *self, const reporter *to, const char *pattern, role part)
{
    const usage *uses = find_usage(self);
    bool has_matched = false;
    for (int32_t i = 0; uses && i < self->listed_count; i++) {
        slot *tensor = &self->slots[self->listed[i]];
        if (!tensor->is_stored || !matches(&self->memory, pattern, tensor->name))
            continue;
        // Naming a batch norm's module must not turn its statistics into parameters.
        if (uses[self->listed[i]].is_statistic && part == ROLE_PARAMETER)
            continue;
        has_matched = true;
        if (tensor->role != part)
            set_role(tensor, part, "the user chose so");
    }
    if (!has_matched)
        report(to, NN_ERROR_ARGUMENT,
               "\"%s\" matches no stored float tensor that can be a %s; a name looks like \"%s\"",
               pattern ? pattern : "*", part == ROLE_PARAMETER ? "parameter" : "buffer",
               self->listed_count > 0 ? self->slots[self->listed[0]].name : "fc.weight");
}

nn_layer *nn_onnx_with_role(nn_layer *layer, const char *pattern, nn_onnx_role part)
{
    reporter to = {.nn = nn_layer_context(layer), .subject = "onnx_with_role"};
    if (layer && part != NN_ONNX_PARAMETER && part != NN_ONNX_BUFFER)
        report(&to, NN_ERROR_ARGUMENT, "a tensor can only be made a parameter or a buffer");
    model *changed = copy_of_model(layer, to.subject);
    if (changed)
        choose_role(changed, &to, pattern, part == NN_ONNX_BUFFER ? ROLE_BUFFER : ROLE_PARAMETER);
    return layer_of_model(model_finish(changed), layer, false);
}

// ---- The roles of stored variables --------------------------------------------------------------

typedef struct stored_names {
    const nn_arrays *arrays;
    const char *prefix;
    region *memory;
} stored_names;

static bool is_stored_as(const stored_names *stored, const char *name, const char *suffix)
{
    return nn_arrays_has(stored->arrays, text_of(text_format(stored->memory, "%s%s%s",
                                                             stored->prefix, name, suffix)));
}

static bool was_variable(const stored_names *stored, const slot *tensor)
{
    return tensor->is_stored && nn_dtype_is_float(tensor->array.dtype) &&
           (is_stored_as(stored, tensor->name, "") ||
            is_stored_as(stored, tensor->name, "_lora.A"));
}

// Whether the stored names are those of the file's tensors, and not of this model's variables.
static bool are_names_of_file(const stored_names *stored, const model *now, const model *plain)
{
    for (int32_t i = 0; i < plain->names.count; i++)
        if (was_variable(stored, &plain->slots[i]) &&
            (!is_variable(&now->slots[i]) || strcmp(now->slots[i].name, plain->slots[i].name) != 0))
            return true;
    bool has_some = false;
    bool lacks_some = false;
    for (int32_t i = 0; i < now->names.count; i++)
        if (is_variable(&now->slots[i]))
            *(is_stored_as(stored, now->slots[i].name, "") ? &has_some : &lacks_some) = true;
    return has_some && lacks_some;
}

static void take_as_constant(model *self, int32_t slot_number, nn_layer *layer)
{
    nn_array *array = &self->slots[slot_number].array;
    const slot *now = &imported_of(layer)->model->slots[slot_number];
    if (is_variable(now) || now->role == ROLE_COPY) { // the file's data is gone
        nn_scope scope = nn_scope_begin(self->to.nn);
        void *data = region_allocate(&self->memory, array->bytes, 1);
        nn_to_data(nn_cast(stored_value(layer, slot_number), array->dtype), data, array->bytes);
        array->data = data;
        nn_scope_end(scope);
    }
    set_role(&self->slots[slot_number], ROLE_CONSTANT, "it is not among the stored variables");
}

static model *with_stored_roles(model *plain, const stored_names *stored, nn_layer *layer)
{
    const model *now = imported_of(layer)->model;
    model *self = model_copy(plain);
    const usage *uses = self ? find_usage(self) : NULL;
    for (int32_t i = 0; uses && i < self->names.count; i++) {
        slot *tensor = &self->slots[i];
        if (!uses[i].is_used || !tensor->is_stored || tensor->role != ROLE_NONE)
            continue;
        if (was_variable(stored, tensor))
            set_role(tensor, uses[i].is_statistic ? ROLE_BUFFER : ROLE_PARAMETER,
                     "it is among the stored variables");
        else
            take_as_constant(self, i, layer);
    }
    self = model_finish(self);
    if (self && now->head_outputs > 0 && self->head.pattern) {
        resize_head(self, now->head_outputs);
        self = model_finish(self);
    }
    if (self)
        change_ending(self, now->ending.kind);
    return model_finish(self);
}

nn_layer *nn_onnx_for_stored(nn_layer *layer, const nn_arrays *arrays, const char *prefix)
{
    model *now = copy_of_model(layer, "onnx_for_stored");
    if (!now)
        return NULL;
    model *plain = now;
    while (plain->original)
        plain = plain->original;
    stored_names stored = {arrays, text_of(prefix), &now->memory};
    nn_layer *copy = are_names_of_file(&stored, now, plain)
                         ? layer_of_model(with_stored_roles(plain, &stored, layer), layer, false)
                         : nn_layer_clone(layer);
    model_release(now);
    return copy;
}
