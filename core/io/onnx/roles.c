// What a model's tensors are for. The file does not say, so it is told from the nodes that use
// them.
#include "onnx/operators/operators.h"

#include <string.h>

// ---- Parameters, buffers and constants ----------------------------------------------------------

// Exporters store a formula's constants as initializers too. A lone number is taken for one, unless
// it has an axis and is used as a weight or a bias may be.
static bool is_formula_constant(const step *user, const slot *tensor)
{
    if (shape_elements(tensor->array.shape) > 1)
        return false;
    return tensor->array.shape.rank == 0 || step_is(user, "Mul") || step_is(user, "Div") ||
           step_is(user, "Sub") || step_is(user, "Where");
}

static role role_in(const step *user, int32_t position, const slot *tensor)
{
    bool is_setting = position < 32 && (user->op->settings >> position & 1);
    if (is_setting || !nn_dtype_is_float(tensor->array.dtype) || is_formula_constant(user, tensor))
        return ROLE_CONSTANT;
    return step_is(user, "BatchNormalization") && position >= 3 ? ROLE_BUFFER : ROLE_PARAMETER;
}

static bool says_training(const model *self, const step *current)
{
    if (step_is(current, "BatchNormalization")) {
        const Onnx__AttributeProto *mode = find_attribute(current->node, "training_mode");
        return (mode && mode->i) || current->output_count > 1;
    }
    int32_t flag = step_is(current, "Dropout") ? step_input(current, 2) : ABSENT;
    const known *value = flag == ABSENT ? NULL : self->slots[flag].host;
    return value && value->count == 1 && value->items[0].integer;
}

static void prepare_constant(model *self, slot *tensor)
{
    if (shape_elements(tensor->array.shape) <= MAX_KNOWN) {
        tensor->host = known_of_array(&self->memory, &tensor->array);
        return;
    }
    nn_tensor uploaded = upload_array(&self->to, &tensor->array);
    tensor->constant = nn_keep(uploaded);
    nn_release(uploaded);
}

bool assign_roles(model *self)
{
    for (const step *user = self->steps; user < self->steps + self->step_count; user++) {
        for (int32_t i = 0; i < user->input_count && !user->is_resolved; i++) {
            if (user->inputs[i] == ABSENT)
                continue;
            slot *tensor = &self->slots[user->inputs[i]];
            if (tensor->is_stored && role_in(user, i, tensor) > tensor->role)
                tensor->role = role_in(user, i, tensor);
        }
    }
    for (int32_t i = 0; i < self->output_count; i++) {
        slot *tensor = &self->slots[self->outputs[i].slot];
        if (tensor->is_stored && tensor->role == ROLE_UNUSED)
            tensor->role = ROLE_CONSTANT;
    }
    int32_t variable_count = 0;
    for (slot *tensor = self->slots; tensor < self->slots + self->names.count; tensor++) {
        if (is_variable(tensor))
            tensor->variable = variable_count++;
        else if (tensor->role == ROLE_CONSTANT)
            prepare_constant(self, tensor);
    }
    for (step *current = self->steps; current < self->steps + self->step_count; current++) {
        current->says_training = says_training(self, current);
        self->is_for_training = self->is_for_training || current->says_training;
    }
    return !nn_failed(self->to.nn);
}

// ---- The head -----------------------------------------------------------------------------------

static bool is_parameter(const model *self, int32_t slot_number)
{
    return slot_number != ABSENT && self->slots[slot_number].role == ROLE_PARAMETER;
}

// Whether a node's output has as many classes as its first input, whatever that number is.
static bool passes_classes_on(const step *current)
{
    static const char *const passing[] = {
        "Identity", "Softmax", "LogSoftmax", "Sigmoid",           "Relu",         "Tanh", "Dropout",
        "Cast",     "Flatten", "Squeeze",    "GlobalAveragePool", "GlobalMaxPool"};
    return current && span_is_among(span_of(current->op->name), passing, COUNT_OF(passing));
}

static int64_t stored_integer(const step *current, const char *name, int64_t absent)
{
    const Onnx__AttributeProto *attribute = find_attribute(current->node, name);
    return attribute ? attribute->i : absent;
}

static head head_at(const model *self, const step *last)
{
    head found = {.weight = ABSENT, .bias = step_input(last, 2), .output_axis = -1};
    if (step_is(last, "Add")) {
        int32_t side = is_parameter(self, last->inputs[1]);
        found.bias = last->inputs[side];
        last = producer_of(self, last->inputs[!side]);
        if (!step_is(last, "MatMul"))
            return found;
    }
    if (step_is(last, "Conv") && stored_integer(last, "group", 1) == 1)
        found.output_axis = 1;
    else if (step_is(last, "MatMul") || step_is(last, "Gemm"))
        found.weight_axis = !stored_integer(last, "transB", 0);
    else
        return found;
    found.weight = last->inputs[1];
    const step *view = producer_of(self, found.weight);
    if (step_is(view, "Transpose") && found.output_axis == -1) {
        found.weight = view->inputs[0];
        found.weight_axis = !found.weight_axis;
    }
    return found;
}

static int32_t use_count(const model *self, int32_t slot_number)
{
    int32_t count = 0;
    for (const step *user = self->steps; user < self->steps + self->step_count; user++)
        for (int32_t i = 0; i < user->input_count && !user->is_resolved; i++)
            count += user->inputs[i] == slot_number;
    return count;
}

// A name in a pattern, with a wildcard for each character that would mean something else.
static const char *as_pattern(model *self, int32_t slot_number)
{
    char *text = pile_print(&self->memory, "%s", self->slots[slot_number].name);
    for (char *special = text; special && (special = strpbrk(special, ",[]*\\")); special++)
        *special = '?';
    return text_of(text);
}

void find_head(model *self)
{
    const step *last = producer_of(self, self->outputs[0].slot);
    while (passes_classes_on(last))
        last = producer_of(self, last->inputs[0]);
    head found = head_at(self, last);
    self->head = (head){.weight = ABSENT, .bias = ABSENT};
    if (!is_parameter(self, found.weight) || use_count(self, found.weight) != 1)
        return;
    int32_t rank = self->slots[found.weight].array.shape.rank;
    if (rank < 2 || (rank > 2 && found.output_axis == -1))
        return;
    if (found.bias != ABSENT &&
        (!is_parameter(self, found.bias) || use_count(self, found.bias) != 1))
        return;
    found.pattern = as_pattern(self, found.weight);
    if (found.bias != ABSENT)
        found.pattern =
            pile_print(&self->memory, "%s,%s", found.pattern, as_pattern(self, found.bias));
    self->head = found;
}
