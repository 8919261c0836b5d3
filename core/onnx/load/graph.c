// Linking the nodes of a model's graphs through numbered slots.
#include "onnx/load/load.h"

#include <stdlib.h>

// ---- Names --------------------------------------------------------------------------------------

bool bind_name(loader *l, scope *in, const char *name, int32_t slot_number)
{
    const reporter *to = &l->model->to;
    if (names_add(to, &in->names, span_of(name)) != in->slots.count)
        return BAD_FILE(to, "a function names its input \"%s\" twice", name);
    return PUSH(to, in->slots, slot_number);
}

void scope_free(scope *self)
{
    names_free(&self->names);
    free(self->slots.items);
}

int32_t own_slot(loader *l, scope *in, const char *name)
{
    model *self = l->model;
    if (text_of(name)[0] == '\0' || nn_failed(self->to.nn))
        return ABSENT;
    int32_t found = names_find(&in->names, span_of(name));
    if (found != ABSENT)
        return in->slots.items[found];
    int32_t added =
        add_slot(self, in->prefix[0] ? text_format(&self->memory, "%s%s", in->prefix, name) : name);
    return added != ABSENT && bind_name(l, in, name, added) ? added : ABSENT;
}

// False if no scope has the name.
static bool look_up(const scope *in, const char *name, int32_t *slot_number)
{
    for (; in; in = in->outer) {
        int32_t found = names_find(&in->names, span_of(name));
        if (found != ABSENT && found < in->slots.count) {
            *slot_number = in->slots.items[found];
            return true;
        }
    }
    return false;
}

int32_t read_slot(loader *l, const scope *in, const Onnx__NodeProto *reader, const char *name)
{
    int32_t found = ABSENT;
    if (name[0] != '\0' && !look_up(in, name, &found))
        report(&l->model->to, NN_ERROR_FORMAT, NODE_FORMAT " reads \"%s\", which nothing defines",
               NODE_TEXT(reader), name);
    return found;
}

// False if it was defined already.
static bool define(model *self, int32_t slot_number)
{
    bool is_new = slot_number == ABSENT || !self->slots[slot_number].is_defined;
    if (slot_number != ABSENT)
        self->slots[slot_number].is_defined = true;
    return is_new;
}

// ---- Stored tensors -----------------------------------------------------------------------------

static bool store(loader *l, Onnx__TensorProto *message, slot *tensor)
{
    tensor->message = message;
    tensor->small = small_type_of(message->data_type);
    tensor->is_stored =
        settle_tensor(&l->model->to, &l->model->memory, message, l->path, &tensor->array);
    return tensor->is_stored;
}

static bool read_initializers(loader *l, scope *in, const Onnx__GraphProto *graph)
{
    model *self = l->model;
    if (graph->n_sparse_initializer > 0)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "sparse initializers are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        int32_t found = own_slot(l, in, graph->initializer[i]->name);
        if (found == ABSENT)
            return BAD_FILE(&self->to, "initializer %zu has no name", i);
        if (!define(self, found))
            return BAD_FILE(&self->to, "an initializer defines \"%s\" a second time",
                            graph->initializer[i]->name);
        if (!store(l, graph->initializer[i], &self->slots[found]))
            return false;
    }
    return true;
}

static bool read_constant(loader *l, const Onnx__NodeProto *node, slot *output)
{
    const Onnx__AttributeProto *value = node->n_attribute == 1 ? node->attribute[0] : NULL;
    nn_array *array = &output->array;
    if (value && value->t)
        return store(l, value->t, output);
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
        return BAD_FILE(&l->model->to, NODE_FORMAT " must have one value", NODE_TEXT(node));
    return shape_bytes(array->shape, nn_dtype_size(array->dtype), &array->bytes);
}

// The output of a Constant is stored. So is an Identity of an initializer in the model's own graph:
// that is how exporters write a weight that merely equals another, so it has to train by itself.
static bool resolve(loader *l, const scope *in, step *current)
{
    model *self = l->model;
    const Onnx__AttributeProto *fill =
        step_is(current, "ConstantOfShape") ? find_attribute(current->node, "value") : NULL;
    if (fill && fill->t)
        return settle_tensor(&self->to, &l->scratch, fill->t, l->path, &(nn_array){0});
    if (current->outputs[0] == ABSENT)
        return true;
    slot *output = &self->slots[current->outputs[0]];
    if (step_is(current, "Constant")) {
        output->role = ROLE_CONSTANT;
        output->reason = "it is a Constant node";
        output->is_stored = current->is_resolved = read_constant(l, current->node, output);
        return output->is_stored;
    }
    slot *source = step_is(current, "Identity") ? &self->slots[current->inputs[0]] : NULL;
    if (source && source->is_stored && !source->small && in->depth == 0 && !is_alias(current)) {
        output->role = source->role;
        output->reason = source->reason;
        output->array = source->array;
        output->is_shared = source->is_shared = true;
        output->is_stored = current->is_resolved = true;
    }
    return true;
}

// ---- Inputs and outputs -------------------------------------------------------------------------

// Older files list their initializers among the inputs.
static bool read_inputs(loader *l, scope *in, const Onnx__GraphProto *graph, body *result)
{
    model *self = l->model;
    result->inputs = region_allocate(&self->memory, graph->n_input, sizeof *result->inputs);
    for (size_t i = 0; i < graph->n_input && !nn_failed(self->to.nn); i++) {
        const char *name = text_of(graph->input[i]->name);
        int32_t found = own_slot(l, in, name);
        if (found == ABSENT)
            return BAD_FILE(&self->to, "input %zu has no name", i);
        if (self->slots[found].is_stored)
            continue;
        if (!define(self, found))
            return BAD_FILE(&self->to, "an input defines \"%s\" a second time", name);
        port *made = &result->inputs[result->input_count++];
        made->slot = found;
        if (read_declaration(self, graph->input[i], true, made) && !made->element_type &&
            in->depth == 0)
            return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "the input \"%s\" is not a tensor", name);
        self->slots[found].small = small_type_of(made->element_type);
    }
    return !nn_failed(self->to.nn);
}

void add_identity(loader *l, const scope *in, int32_t input, int32_t output)
{
    model *self = l->model;
    if (output == ABSENT || input == ABSENT)
        return;
    if (!define(self, output))
        report(&self->to, NN_ERROR_FORMAT, "a call defines \"%s\" a second time",
               self->slots[output].name);
    set_step(self, "Identity", input, ABSENT, output);
    if (!nn_failed(self->to.nn))
        self->steps[self->slots[output].producer].graph = in->graph;
}

// Each output of a body is made by a step of its own, which spares the rest of the library a case.
static int32_t made_within(loader *l, const scope *in, int32_t slot_number)
{
    const step *maker = producer_of(l->model, slot_number);
    if (in->depth == 0 || (maker && maker->graph == in->graph && !maker->is_resolved))
        return slot_number;
    int32_t added = add_slot(l->model, l->model->slots[slot_number].name);
    add_identity(l, in, slot_number, added);
    return added;
}

static bool read_outputs(loader *l, const scope *in, const Onnx__GraphProto *graph, body *result)
{
    model *self = l->model;
    result->outputs = region_allocate(&self->memory, graph->n_output, sizeof *result->outputs);
    for (size_t i = 0; i < graph->n_output && !nn_failed(self->to.nn); i++) {
        const char *name = text_of(graph->output[i]->name);
        int32_t found = ABSENT;
        if (!look_up(in, name, &found) || found == ABSENT ||
            (in->depth == 0 && !self->slots[found].is_defined))
            return BAD_FILE(&self->to, "nothing defines the output \"%s\"", name);
        port *made = &result->outputs[result->output_count++];
        made->slot = made_within(l, in, found);
        read_declaration(self, graph->output[i], false, made);
    }
    if (graph->n_output == 0)
        return BAD_FILE(&self->to, "the graph has no outputs");
    return !nn_failed(self->to.nn);
}

// ---- Steps --------------------------------------------------------------------------------------

static bool read_whole(loader *l, scope *in, const Onnx__GraphProto *graph, body *result)
{
    return read_initializers(l, in, graph) && read_inputs(l, in, graph, result) &&
           read_nodes(l, in, graph->node, graph->n_node) && read_outputs(l, in, graph, result);
}

static bool read_bodies(loader *l, const scope *in, step *owner)
{
    model *self = l->model;
    const Onnx__NodeProto *node = owner->node;
    body *bodies = region_allocate(&self->memory, node->n_attribute, sizeof *bodies);
    owner->bodies = bodies;
    for (size_t i = 0; i < node->n_attribute && !nn_failed(self->to.nn); i++) {
        if (!node->attribute[i]->g)
            continue;
        body *made = &bodies[owner->body_count++];
        *made = (body){.attribute = node->attribute[i], .number = self->graph_count++};
        scope inner = {.outer = in,
                       .graph = made->number,
                       .depth = in->depth + 1,
                       .prefix = in->prefix,
                       .called = in->called,
                       .call = in->call};
        read_whole(l, &inner, made->attribute->g, made);
        scope_free(&inner);
    }
    return !nn_failed(self->to.nn);
}

// The steps from `first_step` on are those of the owner's bodies. What they read of the slots
// before `first_slot`, unless it is stored, becomes an input of the owner.
static void add_captures(model *self, step *owner, int32_t first_step, int32_t first_slot)
{
    LIST(int32_t) inputs = {0};
    table seen = {0};
    for (int32_t i = 0; i < owner->input_count; i++)
        (void)PUSH(&self->to, inputs, owner->inputs[i]);
    for (const step *inner = self->steps + first_step; inner < self->steps + self->step_count;
         inner++) {
        for (const int32_t *read = inner->inputs; read < inner->inputs + inner->input_count; read++)
            if (*read != ABSENT && *read < first_slot && !self->slots[*read].is_stored &&
                table_get(&seen, (uint64_t)*read) < 0 &&
                table_set(&self->allocator, &seen, (uint64_t)*read, 0))
                (void)PUSH(&self->to, inputs, *read);
    }
    owner->inputs = region_copy(&self->memory, inputs.items, (size_t)inputs.count, sizeof(int32_t));
    owner->capture_count = inputs.count - owner->input_count;
    owner->input_count = inputs.count;
    table_free(&self->allocator, &seen);
    free(inputs.items);
}

// In a function, an input may be one that the call left out.
static bool link_inputs(loader *l, const scope *in, step *made)
{
    const Onnx__NodeProto *node = made->node;
    for (size_t i = 0; i < node->n_input; i++) {
        made->inputs[made->input_count++] = read_slot(l, in, node, node->input[i]);
        if (made->inputs[i] == ABSENT && needs_input(made->op, i))
            return BAD_FILE(&l->model->to, NODE_FORMAT " needs its input %zu", NODE_TEXT(node), i);
    }
    return !nn_failed(l->model->to.nn);
}

static bool read_step(loader *l, scope *in, const Onnx__NodeProto *node, const onnx_operator *op)
{
    model *self = l->model;
    step made = {.node = node, .op = op, .graph = in->graph};
    made.inputs = region_allocate(&self->memory, node->n_input + node->n_output, sizeof(int32_t));
    if (!made.inputs || !check_node(self, node, op) || !link_inputs(l, in, &made))
        return false;
    made.outputs = made.inputs + node->n_input;
    int32_t first_step = self->step_count;
    int32_t first_slot = self->names.count;
    if (op->bodies && read_bodies(l, in, &made))
        add_captures(self, &made, first_step, first_slot);
    for (size_t i = 0; i < node->n_output; i++) {
        int32_t found = made.outputs[made.output_count++] = own_slot(l, in, node->output[i]);
        if (!define(self, found))
            return BAD_FILE(&self->to, NODE_FORMAT " defines \"%s\" a second time", NODE_TEXT(node),
                            node->output[i]);
        if (found != ABSENT)
            self->slots[found].producer = self->step_count;
    }
    if (nn_failed(self->to.nn) ||
        !RESERVE(&self->to, self->steps, self->step_capacity, self->step_count + 1))
        return false;
    self->steps[self->step_count] = made;
    return resolve(l, in, &self->steps[self->step_count++]);
}

// All their outputs get slots first: the nodes may be in any order, and no inner graph is to take
// one of their names.
bool read_nodes(loader *l, scope *in, Onnx__NodeProto *const *nodes, size_t count)
{
    model *self = l->model;
    if (in->depth > MOST_NESTING)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                    "graphs and calls are nested more than %d deep", MOST_NESTING);
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->n_output; k++)
            own_slot(l, in, nodes[i]->output[k]);
    for (size_t i = 0; i < count && !nn_failed(self->to.nn); i++) {
        const Onnx__NodeProto *node = in->call ? node_in_call(l, in, nodes[i]) : nodes[i];
        const onnx_operator *op = node ? operator_of(node) : NULL;
        function *called = node && !op ? function_of(l, node) : NULL;
        if (op)
            read_step(l, in, node, op);
        else if (called)
            read_call(l, in, node, called);
    }
    return !nn_failed(self->to.nn);
}

// ---- The whole ----------------------------------------------------------------------------------

bool read_graph(model *self, spool file, const char *path)
{
    enum { FREE_ALLOWANCE = 1 << 28, MOST_GROWTH = 16 };
    const Onnx__GraphProto *graph = self->proto->graph;
    if (!graph)
        return BAD_FILE(&self->to, "this is not an ONNX model, or is cut short: it has no graph");
    loader l = {.model = self,
                .path = path,
                .scratch = {.memory = &self->allocator},
                .allowance = FREE_ALLOWANCE + MOST_GROWTH * file.bytes};
    scope top = {.graph = self->graph_count++, .prefix = ""};
    body ports = {0};
    (void)RESERVE(&self->to, self->steps, self->step_capacity, graph->n_node + 1);
    if (list_functions(&l) && check_operators(&l) && read_opset(self) &&
        read_whole(&l, &top, graph, &ports))
        read_marks(self, file);
    self->inputs = ports.inputs;
    self->outputs = ports.outputs;
    self->input_count = ports.input_count;
    self->output_count = ports.output_count;
    scope_free(&top);
    names_free(&l.function_names);
    region_free(&l.scratch);
    return !nn_failed(self->to.nn) && sort_steps(self);
}
