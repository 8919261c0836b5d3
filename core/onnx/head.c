// The last steps before a model's first output: its head, and the function that ends it.
#include "onnx/operators/operators.h"

#define RESHAPES "Reshape Flatten Squeeze Unsqueeze "

static int32_t index_of(const model *self, const step *member)
{
    return member ? (int32_t)(member - self->steps) : ABSENT;
}

// ---- The ending ---------------------------------------------------------------------------------

static const char *const ending_operators[] = {[NN_ONNX_SCORES] = "Identity",
                                               [NN_ONNX_SIGMOID] = "Sigmoid",
                                               [NN_ONNX_SOFTMAX] = "Softmax",
                                               [NN_ONNX_LOG_SOFTMAX] = "LogSoftmax"};

// The step that computes a slot's elements, behind those that only move or cast them.
static const step *maker_of_elements(const model *self, int32_t slot_number)
{
    const step *maker = producer_of(self, slot_number);
    for (;; maker = producer_of(self, maker->inputs[0])) {
        nn_dtype dtype = NN_I64;
        if (step_is(maker, "Cast"))
            dtype_from_onnx(stored_integer(maker, "to", 0), &dtype);
        if (!step_is_among(maker, RESHAPES "Identity Transpose") && !nn_dtype_is_float(dtype))
            return maker;
    }
}

void find_ending(model *self)
{
    const step *last = maker_of_elements(self, self->outputs[0].slot);
    const step *before = last ? maker_of_elements(self, step_input(last, 0)) : NULL;
    self->ending = (ending){NN_ONNX_SCORES, ABSENT, ABSENT};
    if (step_is(last, "Log") && step_is(before, "Softmax"))
        self->ending = (ending){NN_ONNX_LOG_SOFTMAX, index_of(self, before), index_of(self, last)};
    if (step_is(last, "Exp") && step_is(before, "LogSoftmax"))
        self->ending = (ending){NN_ONNX_SOFTMAX, index_of(self, before), index_of(self, last)};
    for (int32_t kind = NN_ONNX_SIGMOID; kind <= NN_ONNX_LOG_SOFTMAX; kind++)
        if (step_is(last, ending_operators[kind]))
            self->ending = (ending){kind, index_of(self, last), index_of(self, last)};
}

// A slot after the first output, which takes over its place and its name.
static int32_t extend_output(model *self)
{
    int32_t old = self->outputs[0].slot;
    const char *name = self->slots[old].name;
    if (self->slots[old].producer == ABSENT || self->slots[old].is_stored)
        report(&self->to, NN_ERROR_UNSUPPORTED, "no node computes the output \"%s\"", name);
    int32_t added = add_slot(self, text_format(&self->memory, "%s.scores", name));
    if (added != ABSENT) {
        self->slots[old].name = self->slots[added].name;
        self->slots[added].name = name;
        self->outputs[0].slot = added;
    }
    return added;
}

// Before opset 13, a softmax is over all the axes from the given one on.
static bool can_take_softmax(const model *self, int64_t axis)
{
    nn_shape shape = self->outputs[0].shape;
    return self->opset >= 13 || axis != 1 || sizes_product(&shape, 2, shape.rank) == 1;
}

void change_ending(model *self, nn_onnx_ending kind)
{
    ending old = self->ending;
    if (kind == old.kind)
        return;
    int64_t axis = self->head.pattern ? self->head.output_axis : -1;
    if (old.kind >= NN_ONNX_SOFTMAX)
        axis = stored_integer(&self->steps[old.first], "axis", self->opset < 13 ? 1 : -1);
    else if (kind >= NN_ONNX_SOFTMAX && !can_take_softmax(self, axis))
        report(&self->to, NN_ERROR_UNSUPPORTED,
               "opset %" PRId64 " has no softmax over the channels of %s: export it for opset 13",
               self->opset, shape_text(self->outputs[0].shape).text);
    if (old.last != old.first)
        set_step(self, "Identity", self->steps[old.last].inputs[0], ABSENT,
                 self->steps[old.last].outputs[0]);
    int32_t scores = old.first == ABSENT ? self->outputs[0].slot : self->steps[old.first].inputs[0];
    int32_t result = old.first == ABSENT ? extend_output(self) : self->steps[old.first].outputs[0];
    set_step(self, ending_operators[kind], scores, ABSENT, result);
    if (kind >= NN_ONNX_SOFTMAX)
        set_axis(self, result, axis);
}

// ---- Finding the head ---------------------------------------------------------------------------

static bool is_parameter(const model *self, int32_t slot_number)
{
    return slot_number != ABSENT && self->slots[slot_number].role == ROLE_PARAMETER;
}

// Whether a node's output has as many classes as its first input, or can be made to.
static bool passes_classes_on(const step *current)
{
    return step_is_among(current, "Reshape Flatten Squeeze Identity Softmax LogSoftmax Sigmoid Log "
                                  "Exp Relu Tanh Dropout Cast GlobalAveragePool GlobalMaxPool");
}

static int32_t use_count(const model *self, int32_t slot_number)
{
    int32_t count = 0;
    for (const step *user = self->steps; user < self->steps + self->step_count; user++)
        for (int32_t i = 0; i < user->input_count && !user->is_resolved; i++)
            count += user->inputs[i] == slot_number;
    return count;
}

static head head_at(const model *self, const step *last)
{
    head found = {.weight = ABSENT,
                  .bias = step_input(last, 2),
                  .bias_reader = index_of(self, last),
                  .output_axis = -1};
    if (step_is(last, "Add")) {
        int32_t side = is_parameter(self, last->inputs[1]);
        found.bias = last->inputs[side];
        last = producer_of(self, last->inputs[!side]);
        if (!step_is(last, "MatMul"))
            return found;
    }
    if (step_is(last, "Conv") && stored_integer(last, "group", 1) == 1)
        found.output_axis = 1;
    else if (step_is_among(last, "MatMul Gemm"))
        found.weight_axis = !stored_integer(last, "transB", 0);
    else
        return found;
    found.weight = last->inputs[1];
    found.weight_reader = index_of(self, last);
    const step *view = producer_of(self, found.weight);
    if (step_is(view, "Transpose") && found.output_axis == -1 &&
        use_count(self, found.weight) == 1) {
        found.weight = view->inputs[0];
        found.weight_reader = index_of(self, view);
        found.weight_axis = !found.weight_axis;
    }
    return found;
}

// A name in a pattern, with a wildcard for each character that would mean something else.
static const char *as_pattern(model *self, int32_t slot_number)
{
    char *text = text_format(&self->memory, "%s", self->slots[slot_number].name);
    for (char *special = text; special && (special = strpbrk(special, ",[]*\\ ")); special++)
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
    if (!is_parameter(self, found.weight) || found.weight == found.bias ||
        (found.bias != ABSENT && !is_parameter(self, found.bias)))
        return;
    int32_t rank = self->slots[found.weight].array.shape.rank;
    if (rank < 2 || (rank > 2 && found.output_axis == -1))
        return;
    found.pattern = as_pattern(self, found.weight);
    if (found.bias != ABSENT)
        found.pattern =
            text_format(&self->memory, "%s,%s", found.pattern, as_pattern(self, found.bias));
    self->head = found;
}

// ---- Another number of classes ------------------------------------------------------------------

// Gives a weight or bias another shape. One that other steps read too is left to them.
static void reshape_own(model *self, int32_t slot_number, int32_t reader, const char *name,
                        nn_shape shape)
{
    nn_array array = {.dtype = self->slots[slot_number].array.dtype, .shape = shape};
    const char *reason = "it is a part of a new head";
    if (use_count(self, slot_number) == 1) {
        self->slots[slot_number].array = array;
        self->slots[slot_number].reason = reason;
        return;
    }
    int32_t own = add_stored(self, name, array, ROLE_PARAMETER, reason);
    for (int32_t i = 0; i < self->steps[reader].input_count; i++)
        if (self->steps[reader].inputs[i] == slot_number)
            set_input(self, &self->steps[reader], i, own);
}

// A shape after the head, with the new count in place of the old. A size of -1 stays, unless the
// samples need it. A lone score may have lost its axis.
static nn_shape with_classes(nn_shape shape, int32_t axis, int64_t old, int64_t outputs)
{
    axis += axis < 0 ? shape.rank : 0;
    if (shape.rank > 1 && axis < shape.rank && shape.sizes[axis] == old) {
        shape.sizes[axis] = outputs;
    } else if (old == 1 && outputs > 1 && shape.rank >= 0 && shape.rank < 2) {
        shape = NN_SHAPE(shape.rank == 0 ? 1 : shape.sizes[0], outputs);
    } else if (old == 1 && outputs > 1 && shape.rank >= 2 && shape.sizes[shape.rank - 1] > 1 &&
               shape.rank < NN_MAX_RANK) {
        axis += axis == shape.rank - 1;
        for (int32_t i = shape.rank++; i > axis; i--)
            shape.sizes[i] = shape.sizes[i - 1];
        shape.sizes[axis] = outputs;
    }
    return shape;
}

static void resize_step(model *self, int32_t index, int64_t old, int64_t outputs)
{
    step current = self->steps[index];
    int32_t axis = self->head.output_axis;
    const known *sizes = step_is(&current, "Reshape") ? self->slots[current.inputs[1]].host : NULL;
    if (sizes && sizes->count <= NN_MAX_RANK) {
        nn_shape shape = {.rank = (int32_t)sizes->count};
        for (int32_t i = 0; i < shape.rank; i++)
            shape.sizes[i] = integer_item(sizes, i);
        int32_t changed = add_sizes(self, with_classes(shape, axis, old, outputs));
        set_input(self, &self->steps[index], 1, changed);
    } else if (step_is(&current, "Squeeze") && old == 1 && outputs > 1) {
        bool flattens = axis == 1 && self->outputs[0].shape.rank <= 2;
        set_step(self, flattens ? "Flatten" : "Identity", current.inputs[0], ABSENT,
                 current.outputs[0]);
    }
}

void resize_head(model *self, int64_t outputs)
{
    head last = self->head;
    nn_shape shape = self->slots[last.weight].array.shape;
    int64_t old = shape.sizes[last.weight_axis];
    shape.sizes[last.weight_axis] = outputs;
    reshape_own(self, last.weight, last.weight_reader, "new_head.weight", shape);
    if (last.bias != ABSENT)
        reshape_own(self, last.bias, last.bias_reader, "new_head.bias", NN_SHAPE(outputs));
    for (int32_t at = self->outputs[0].slot; passes_classes_on(producer_of(self, at));
         at = producer_of(self, at)->inputs[0])
        resize_step(self, self->slots[at].producer, old, outputs);
    self->outputs[0].shape = with_classes(self->outputs[0].shape, last.output_axis, old, outputs);
    self->head_outputs = outputs;
}
