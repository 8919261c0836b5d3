// Loading a model: checking its graph, and linking the nodes through numbered slots.
#include "onnx/operators/operators.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- Looking things up --------------------------------------------------------------------------

bool step_is(const step *self, const char *op_type)
{
    return self && strcmp(self->op->name, op_type) == 0;
}

bool has_word(const char *words, const char *word)
{
    for (const char *at = text_of(words); *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (span_is((span){at, length}, word))
            return true;
        at += length;
    }
    return false;
}

bool step_is_among(const step *self, const char *op_types)
{
    return self && has_word(op_types, self->op->name);
}

bool is_alias(const step *self)
{
    return step_is(self, "Identity") && strcmp(text_of(self->node->doc_string), ALIAS_NOTE) == 0;
}

int64_t stored_integer(const step *self, const char *attribute, int64_t absent)
{
    const Onnx__AttributeProto *found = find_attribute(self->node, attribute);
    return found ? found->i : absent;
}

const step *producer_of(const model *self, int32_t slot_number)
{
    int32_t producer = slot_number == ABSENT ? ABSENT : self->slots[slot_number].producer;
    return producer == ABSENT ? NULL : &self->steps[producer];
}

int32_t step_input(const step *self, int32_t index)
{
    return self && index < self->input_count ? self->inputs[index] : ABSENT;
}

const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(text_of(node->attribute[i]->name), name) == 0)
            return node->attribute[i];
    return NULL;
}

short_text node_text(const Onnx__NodeProto *node)
{
    const char *name =
        text_of(node->name)[0] || node->n_output == 0 ? text_of(node->name) : node->output[0];
    return format_short("node \"%.120s\" (%.60s)", name, text_of(node->op_type));
}

// ---- What the model needs -----------------------------------------------------------------------

static bool is_standard_domain(const char *domain)
{
    return text_of(domain)[0] == '\0' || strcmp(domain, "ai.onnx") == 0;
}

static bool check_operators(model *self, const Onnx__GraphProto *graph)
{
    names missing = {0};
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        bool is_standard = is_standard_domain(node->domain);
        const onnx_operator *op = is_standard ? find_operator(text_of(node->op_type)) : NULL;
        const char *option = op && op->missing_option ? op->missing_option(node) : NULL;
        if (op && !option)
            continue;
        short_text name = option ? format_short("%s with %s", op->name, option)
                                 : format_short("%.90s%s%.90s", is_standard ? "" : node->domain,
                                                is_standard ? "" : ".", text_of(node->op_type));
        names_add(&self->to, &missing, span_of(name.text));
    }
    char list[MESSAGE_BYTES - 256] = "";
    names_list(&missing, list, sizeof list);
    if (missing.count > 0)
        report(&self->to, NN_ERROR_UNSUPPORTED, "these operators are not supported: %s", list);
    names_free(&missing);
    return !nn_failed(self->to.nn);
}

static bool read_opset(model *self)
{
    for (size_t i = 0; i < self->proto->n_opset_import; i++)
        if (is_standard_domain(self->proto->opset_import[i]->domain))
            self->opset = self->proto->opset_import[i]->version;
    if (self->opset == 0)
        return BAD_FILE(&self->to, "the model does not say which opset it uses");
    return (self->opset >= OLDEST_OPSET && self->opset <= NEWEST_OPSET) ||
           FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                "opset %" PRId64 " is not among the supported ones, %d to %d", self->opset,
                OLDEST_OPSET, NEWEST_OPSET);
}

// An attribute that is not known may change the result, so it is never passed over.
static bool check_node(model *self, const Onnx__NodeProto *node, const onnx_operator *op)
{
    if (node->n_input < (size_t)op->least_inputs || node->n_input > (size_t)op->most_inputs ||
        node->n_output < 1 || node->n_output > (size_t)op->most_outputs)
        return BAD_FILE(&self->to, "%s cannot have %zu inputs and %zu outputs",
                        node_text(node).text, node->n_input, node->n_output);
    for (size_t i = 0; i < node->n_input; i++)
        if (node->input[i][0] == '\0' &&
            (i < (size_t)op->least_inputs || op->most_inputs == ANY_NUMBER))
            return BAD_FILE(&self->to, "%s needs its input %zu", node_text(node).text, i);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!has_word(op->attributes, text_of(node->attribute[i]->name)))
            return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                        "%s: the attribute \"%s\" is not supported", node_text(node).text,
                        text_of(node->attribute[i]->name));
    return true;
}

// ---- Slots --------------------------------------------------------------------------------------

// ABSENT on failure, and for the empty name that stands for an argument which is left out.
static int32_t slot_named(model *self, const char *name)
{
    if (text_of(name)[0] == '\0')
        return ABSENT;
    int32_t found = find_slot(self, span_of(name));
    return found != ABSENT ? found : add_slot(self, name);
}

static int32_t define_slot(model *self, const char *name, const char *definer)
{
    int32_t found = slot_named(self, name);
    if (found != ABSENT && self->slots[found].is_defined)
        report(&self->to, NN_ERROR_FORMAT, "%s defines \"%s\" a second time", definer, name);
    if (found != ABSENT)
        self->slots[found].is_defined = true;
    return found;
}

static bool make_room(model *self, const Onnx__GraphProto *graph)
{
    (void)RESERVE(&self->to, self->steps, self->step_capacity, graph->n_node);
    self->inputs = region_allocate(&self->memory, graph->n_input, sizeof *self->inputs);
    self->outputs = region_allocate(&self->memory, graph->n_output, sizeof *self->outputs);
    return !nn_failed(self->to.nn);
}

static bool read_initializers(model *self, const Onnx__GraphProto *graph, const char *path)
{
    if (graph->n_sparse_initializer > 0)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "sparse initializers are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        int32_t found = define_slot(self, graph->initializer[i]->name, "an initializer");
        if (found == ABSENT)
            return BAD_FILE(&self->to, "initializer %zu has no name", i);
        self->slots[found].is_stored = true;
        self->slots[found].note = graph->initializer[i]->doc_string;
        if (!settle_tensor(&self->to, graph->initializer[i], path, &self->slots[found].array))
            return false;
    }
    return !nn_failed(self->to.nn);
}

static bool read_port(model *self, const Onnx__ValueInfoProto *declaration, bool is_input,
                      port *result)
{
    const char *name = text_of(declaration->name);
    const char *kind = is_input ? "input" : "output";
    *result = (port){.shape.rank = -1, .declaration = declaration};
    result->slot = is_input ? define_slot(self, name, "an input") : slot_named(self, name);
    if (result->slot == ABSENT || !self->slots[result->slot].is_defined)
        return BAD_FILE(&self->to, "nothing defines the %s \"%s\"", kind, name);
    if (!declaration->type && !is_input)
        return true;
    if (!declaration->type || declaration->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "the %s \"%s\" is not a tensor", kind, name);
    const Onnx__TypeProto__Tensor *type = declaration->type->tensor_type;
    if (!dtype_from_onnx(type->elem_type, &result->dtype))
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                    "the %s \"%s\" holds %s, which is not supported", kind, name,
                    onnx_type_name(type->elem_type));
    if (type->shape && type->shape->n_dim > NN_MAX_RANK)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "the %s \"%s\" has %zu axes: the most is %d",
                    kind, name, type->shape->n_dim, NN_MAX_RANK);
    result->shape.rank = type->shape ? (int32_t)type->shape->n_dim : -1;
    for (int32_t axis = 0; axis < result->shape.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = type->shape->dim[axis];
        bool is_fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
                        size->dim_value >= 0;
        result->shape.sizes[axis] = is_fixed ? size->dim_value : -1;
    }
    return !nn_failed(self->to.nn);
}

// Older files list their initializers among the inputs.
static bool read_inputs(model *self, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_input; i++) {
        int32_t found = names_find(&self->names, span_of(text_of(graph->input[i]->name)));
        if ((found == ABSENT || !self->slots[found].is_stored) &&
            !read_port(self, graph->input[i], true, &self->inputs[self->input_count++]))
            return false;
    }
    return true;
}

static bool read_outputs(model *self, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_output; i++)
        if (!read_port(self, graph->output[i], false, &self->outputs[self->output_count++]))
            return false;
    return self->output_count > 0 || BAD_FILE(&self->to, "the graph has no outputs");
}

// ---- Steps --------------------------------------------------------------------------------------

static bool read_constant(model *self, const Onnx__NodeProto *node, const char *path,
                          nn_array *array)
{
    const Onnx__AttributeProto *value = node->n_attribute == 1 ? node->attribute[0] : NULL;
    if (value && value->t)
        return settle_tensor(&self->to, value->t, path, array);
    if (value && value->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT)
        *array = (nn_array){.data = &value->f, .dtype = NN_F32};
    else if (value && value->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT)
        *array = (nn_array){.data = &value->i, .dtype = NN_I64};
    else if (value && value->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS)
        *array =
            (nn_array){.data = value->floats, .dtype = NN_F32, .shape = NN_SHAPE(value->n_floats)};
    else if (value && value->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS)
        *array = (nn_array){.data = value->ints, .dtype = NN_I64, .shape = NN_SHAPE(value->n_ints)};
    else
        return BAD_FILE(&self->to, "%s must have one value", node_text(node).text);
    return shape_bytes(array->shape, nn_dtype_size(array->dtype), &array->bytes);
}

// The output of a Constant is stored. So is an Identity of an initializer: that is how exporters
// write a weight that merely equals another, so it has to train as a weight of its own.
static bool resolve(model *self, step *current, const char *path)
{
    const Onnx__AttributeProto *fill =
        step_is(current, "ConstantOfShape") ? find_attribute(current->node, "value") : NULL;
    if (fill && fill->t)
        return settle_tensor(&self->to, fill->t, path, &(nn_array){0});
    if (current->outputs[0] == ABSENT)
        return true;
    slot *output = &self->slots[current->outputs[0]];
    if (step_is(current, "Constant")) {
        output->role = ROLE_CONSTANT;
        output->reason = "it is a Constant node";
        output->is_stored = current->is_resolved =
            read_constant(self, current->node, path, &output->array);
        return output->is_stored;
    }
    if (step_is(current, "Identity") && self->slots[current->inputs[0]].is_stored &&
        !is_alias(current)) {
        slot *source = &self->slots[current->inputs[0]];
        output->role = source->role;
        output->reason = source->reason;
        output->array = source->array;
        output->is_shared = source->is_shared = true;
        output->is_stored = current->is_resolved = true;
    }
    return true;
}

static bool read_step(model *self, const Onnx__NodeProto *node, const char *path)
{
    step *current = &self->steps[self->step_count];
    *current = (step){.node = node, .op = find_operator(node->op_type)};
    current->inputs =
        region_allocate(&self->memory, node->n_input + node->n_output, sizeof *current->inputs);
    if (!current->inputs || !check_node(self, node, current->op))
        return false;
    current->outputs = current->inputs + node->n_input;
    for (size_t i = 0; i < node->n_input; i++)
        current->inputs[current->input_count++] = slot_named(self, node->input[i]);
    for (size_t i = 0; i < node->n_output; i++) {
        int32_t found = define_slot(self, node->output[i], node_text(node).text);
        current->outputs[current->output_count++] = found;
        if (found != ABSENT)
            self->slots[found].producer = self->step_count;
    }
    self->step_count++;
    return !nn_failed(self->to.nn) && resolve(self, current, path);
}

// A depth-first walk, which lists each step after those that it reads.
typedef struct sorting {
    step *sorted;
    int32_t *places;  // of each step in `sorted`; or UNSEEN, or OPEN while it is on the path
    int32_t *path;    // the steps that wait for an input,
    int32_t *cursors; // and for which one
    int32_t count;
} sorting;

enum { UNSEEN = -1, OPEN = -2 };

static bool sort_from(model *self, sorting *work, int32_t first)
{
    int32_t depth = 0;
    work->path[depth++] = first;
    while (depth > 0) {
        int32_t index = work->path[depth - 1];
        const step *current = &self->steps[index];
        work->places[index] = OPEN;
        if (work->cursors[index] == current->input_count) {
            work->places[index] = work->count;
            work->sorted[work->count++] = *current;
            depth--;
            continue;
        }
        int32_t read = current->inputs[work->cursors[index]++];
        const slot *source = read == ABSENT ? NULL : &self->slots[read];
        if (source && !source->is_defined)
            return BAD_FILE(&self->to, "%s reads \"%s\", which nothing defines",
                            node_text(current->node).text, source->name);
        if (source && source->producer != ABSENT && work->places[source->producer] == OPEN)
            return BAD_FILE(&self->to, "the graph has a cycle: %s depends on itself through \"%s\"",
                            node_text(current->node).text, source->name);
        if (source && source->producer != ABSENT && work->places[source->producer] == UNSEEN)
            work->path[depth++] = source->producer;
    }
    return true;
}

bool sort_steps(model *self)
{
    size_t count = (size_t)self->step_count;
    sorting work = {.sorted = region_allocate(&self->memory, count, sizeof(step)),
                    .places = region_allocate(&self->memory, 3 * count, sizeof(int32_t))};
    if (!work.sorted || !work.places)
        return false;
    work.path = work.places + count;
    work.cursors = work.path + count;
    for (size_t i = 0; i < count; i++)
        work.places[i] = UNSEEN;
    for (int32_t i = 0; i < self->step_count; i++)
        if (work.places[i] == UNSEEN && !sort_from(self, &work, i))
            return false;
    for (int32_t i = 0; i < self->names.count; i++)
        if (self->slots[i].producer != ABSENT)
            self->slots[i].producer = work.places[self->slots[i].producer];
    if (count > 0)
        memcpy(self->steps, work.sorted, count * sizeof(step));
    return true;
}

// ---- The whole ----------------------------------------------------------------------------------

static bool read_graph(model *self, spool file, const char *path)
{
    const Onnx__GraphProto *graph = self->proto->graph;
    if (!graph)
        return BAD_FILE(&self->to, "this is not an ONNX model, or is cut short: it has no graph");
    bool good = check_operators(self, graph) && read_opset(self) && make_room(self, graph) &&
                read_initializers(self, graph, path) && read_inputs(self, graph);
    for (size_t i = 0; good && i < graph->n_node; i++)
        good = read_step(self, graph->node[i], path);
    if (good)
        read_marks(self, file);
    return good && sort_steps(self) && read_outputs(self, graph);
}

static void free_model(void *object)
{
    model *self = object;
    for (int32_t i = 0; i < self->names.count; i++)
        if (nn_is_valid(self->slots[i].constant))
            nn_release(self->slots[i].constant);
    model_release(self->original);
    if (self->proto && !self->original)
        protobuf_c_message_free_unpacked(&self->proto->base, NULL);
    free(self->slots);
    free(self->steps);
    names_free(&self->names);
    region_free(&self->memory);
}

model *onnx_model_create(const reporter *to, const model *like)
{
    model *self = object_create(to->nn, to->subject, sizeof *self, free_model);
    if (!self)
        return NULL;
    reporter own = self->to;
    if (like)
        *self = *like;
    self->to = own;
    self->users = 1;
    self->allocator = HEAP_OF(&self->to);
    self->memory = (region){&self->allocator, NULL};
    return self;
}

model *model_load(const reporter *to, spool file, const char *path)
{
    model *self = onnx_model_create(to, NULL);
    if (!self)
        return NULL;
    self->proto = unpack_message(to, &onnx__model_proto__descriptor, file);
    spool_forget(&file);
    if (self->proto && read_graph(self, file, path))
        return self;
    model_release(self);
    return NULL;
}

void model_release(model *self)
{
    if (self && --self->users == 0)
        object_destroy(self);
}
