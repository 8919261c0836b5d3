// Changing a copy of a model, and getting it ready to run.
#include "onnx/operators/operators.h"

model *model_copy(model *original)
{
    model *self = onnx_model_create(&original->to, original);
    if (!self)
        return NULL;
    self->original = original;
    original->users++;
    self->names = (names){0};
    self->slot_capacity = (size_t)original->names.count;
    self->step_capacity = (size_t)original->step_count;
    self->slots = allocate(&self->to, self->slot_capacity, sizeof(slot));
    self->steps = allocate(&self->to, self->step_capacity, sizeof(step));
    self->outputs =
        region_copy(&self->memory, original->outputs, (size_t)self->output_count, sizeof(port));
    for (int32_t i = 0; i < original->names.count && !nn_failed(self->to.nn); i++) {
        if (names_add(&self->to, &self->names, span_of(names_at(&original->names, i))) < 0)
            break;
        self->slots[i] = original->slots[i];
        if (original->slots[i].constant.context)
            self->slots[i].constant = nn_keep(original->slots[i].constant);
    }
    for (int32_t i = 0; i < self->step_count && !nn_failed(self->to.nn); i++) {
        self->steps[i] = original->steps[i];
        self->steps[i].inputs =
            region_copy(&self->memory, original->steps[i].inputs,
                        (size_t)original->steps[i].input_count, sizeof(int32_t));
    }
    if (!nn_failed(self->to.nn))
        return self;
    model_release(self);
    return NULL;
}

// ---- Slots --------------------------------------------------------------------------------------

int32_t find_slot(const model *self, span name)
{
    int32_t found = names_find(&self->names, name);
    return found != ABSENT && self->slots[found].renamed != ABSENT ? self->slots[found].renamed
                                                                   : found;
}

int32_t add_slot(model *self, const char *name)
{
    while (name && names_find(&self->names, span_of(name)) != ABSENT)
        name = text_format(&self->memory, "%s.%d", name, self->names.count);
    if (!name || nn_failed(self->to.nn) ||
        !RESERVE(&self->to, self->slots, self->slot_capacity, self->names.count + 1))
        return ABSENT;
    self->slots[self->names.count] =
        (slot){.name = name, .producer = ABSENT, .renamed = ABSENT, .variable = ABSENT};
    return names_add(&self->to, &self->names, span_of(name));
}

int32_t add_stored(model *self, const char *name, nn_array array, role part, const char *reason)
{
    int32_t added = add_slot(self, name);
    if (added != ABSENT) {
        slot *tensor = &self->slots[added];
        tensor->is_defined = tensor->is_stored = true;
        tensor->array = array;
        tensor->role = part;
        tensor->reason = reason;
    }
    return added;
}

int32_t add_sizes(model *self, nn_shape sizes)
{
    nn_array array = {.data = region_copy(&self->memory, sizes.sizes, NN_MAX_RANK, sizeof(int64_t)),
                      .bytes = (size_t)sizes.rank * sizeof(int64_t),
                      .shape = NN_SHAPE(sizes.rank),
                      .dtype = NN_I64};
    return add_stored(self, "sizes", array, ROLE_CONSTANT, "it lists sizes");
}

void rename_slot(model *self, int32_t slot_number, const char *name)
{
    int32_t holder = add_slot(self, name);
    if (holder != ABSENT) {
        self->slots[holder].renamed = slot_number;
        self->slots[slot_number].name = self->slots[holder].name;
    }
}

// ---- Steps --------------------------------------------------------------------------------------

void set_step(model *self, const char *op_type, int32_t first, int32_t second, int32_t output)
{
    Onnx__NodeProto plain = ONNX__NODE_PROTO__INIT;
    plain.op_type = (char *)op_type;
    plain.n_output = 1;
    plain.name =
        output == ABSENT ? NULL : text_format(&self->memory, "%s/node", self->slots[output].name);
    const Onnx__NodeProto *node = region_copy(&self->memory, &plain, 1, sizeof plain);
    int32_t *slots =
        region_copy(&self->memory, (int32_t[]){first, second, output}, 3, sizeof *slots);
    if (nn_failed(self->to.nn) || output == ABSENT ||
        !RESERVE(&self->to, self->steps, self->step_capacity, self->step_count + 1))
        return;
    slot *result = &self->slots[output];
    result->is_defined = true;
    result->is_stored = false;
    if (result->producer == ABSENT)
        result->producer = self->step_count++;
    self->steps[result->producer] = (step){.node = node,
                                           .op = find_operator(op_type),
                                           .inputs = slots,
                                           .outputs = slots + 2,
                                           .input_count = second == ABSENT ? 1 : 2,
                                           .output_count = 1};
}

void set_alias(model *self, int32_t alias, int32_t variable)
{
    set_step(self, "Identity", variable, ABSENT, alias);
    if (!nn_failed(self->to.nn))
        ((Onnx__NodeProto *)producer_of(self, alias)->node)->doc_string = (char *)ALIAS_NOTE;
}

void set_axis(model *self, int32_t output, int64_t axis)
{
    Onnx__AttributeProto plain = ONNX__ATTRIBUTE_PROTO__INIT;
    plain.name = (char *)"axis";
    plain.has_type = plain.has_i = true;
    plain.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    plain.i = axis;
    Onnx__AttributeProto *attribute = region_copy(&self->memory, &plain, 1, sizeof plain);
    Onnx__AttributeProto **list = region_copy(&self->memory, &attribute, 1, sizeof *list);
    if (nn_failed(self->to.nn))
        return;
    Onnx__NodeProto *node = (Onnx__NodeProto *)producer_of(self, output)->node;
    node->attribute = list;
    node->n_attribute = 1;
}

void set_input(model *self, step *reader, int32_t index, int32_t slot_number)
{
    if (index >= reader->input_count) {
        int32_t inputs[] = {step_input(reader, 0), step_input(reader, 1), ABSENT};
        int32_t *longer = region_copy(&self->memory, inputs, 3, sizeof *inputs);
        if (!longer)
            return;
        reader->inputs = longer;
        reader->input_count = index + 1;
    }
    if (slot_number != ABSENT)
        reader->inputs[index] = slot_number;
}

// ---- Finishing ----------------------------------------------------------------------------------

static bool says_training(const model *self, const step *current)
{
    if (step_is(current, "BatchNormalization"))
        return stored_integer(current, "training_mode", 0) || current->output_count > 1;
    int32_t flag = step_is(current, "Dropout") ? step_input(current, 2) : ABSENT;
    const known *value = flag == ABSENT ? NULL : self->slots[flag].host;
    return value && value->count == 1 && value->items[0].integer;
}

static void prepare_constant(model *self, slot *tensor)
{
    int64_t count = shape_elements(tensor->array.shape);
    bool may_steer = self->graph_count > 1 && tensor->array.dtype == NN_I64 &&
                     tensor->array.shape.rank == 1 && count <= MAX_KNOWN_INDICES;
    if (count <= MAX_KNOWN || may_steer)
        tensor->host = known_of_array(&self->memory, &tensor->array);
    if (count <= MAX_KNOWN)
        return;
    nn_tensor uploaded = upload_array(&self->to, &tensor->array);
    tensor->constant = nn_keep(uploaded);
    nn_release(uploaded);
}

static bool is_listed(const model *self, int32_t slot_number)
{
    const slot *tensor = &self->slots[slot_number];
    bool is_lone_number = tensor->role == ROLE_CONSTANT && tensor->producer != ABSENT &&
                          shape_elements(tensor->array.shape) <= 1;
    return tensor->role != ROLE_NONE && holds_floats(tensor) && !is_lone_number;
}

static void prepare_slots(model *self)
{
    int32_t variable_count = 0;
    self->listed_count = 0;
    self->listed = region_allocate(&self->memory, (size_t)self->names.count, sizeof *self->listed);
    for (int32_t i = 0; self->listed && i < self->names.count; i++) {
        slot *tensor = &self->slots[i];
        const step *maker = producer_of(self, i);
        if (is_alias(maker) && is_variable(&self->slots[maker->inputs[0]])) {
            const slot *tied = &self->slots[maker->inputs[0]];
            tensor->role = ROLE_COPY;
            tensor->reason = text_format(&self->memory, "it is another name of %s", tied->name);
            tensor->array = (nn_array){.dtype = tied->array.dtype, .shape = tied->array.shape};
        } else if (is_variable(tensor)) {
            tensor->variable = variable_count++;
            tensor->host = NULL;
        } else if (tensor->role == ROLE_CONSTANT && !tensor->host && !tensor->constant.context) {
            prepare_constant(self, tensor);
        }
        if (is_listed(self, i))
            self->listed[self->listed_count++] = i;
    }
}

model *model_finish(model *self)
{
    if (self && !nn_failed(self->to.nn) && sort_steps(self)) {
        prepare_slots(self);
        find_mask_readers(self);
        for (int32_t i = 0; i < self->step_count; i++) {
            self->steps[i].says_training = says_training(self, &self->steps[i]);
            self->is_for_training = self->is_for_training || self->steps[i].says_training;
        }
        find_ending(self);
        find_head(self);
    }
    if (self && !nn_failed(self->to.nn))
        return self;
    model_release(self);
    return NULL;
}
