// Writing an imported model: its own graph, with the layer's present weights.
#include "onnx/export/writer.h"
#include "onnx/roles/roles.h"

#include <nngrad/ops.h>

#include <string.h>

// Whether a stored tensor is written as an initializer, rather than as a Constant node.
static bool is_initializer(const model *source, int32_t slot_number)
{
    if (slot_number == ABSENT || !source->slots[slot_number].is_stored)
        return false;
    return is_variable(&source->slots[slot_number]) ||
           !step_is(producer_of(source, slot_number), "Constant");
}

static void write_alias(writer *w, const char *name, const char *variable)
{
    NODE(w, "Identity", variable);
    rename_output(w, name);
    if (nn_failed(w->to.nn))
        return;
    w->graph.node[w->graph.n_node - 1]->name = text_format(&w->memory, "%s/alias", name);
    w->graph.node[w->graph.n_node - 1]->doc_string = (char *)ALIAS_NOTE;
}

static void write_initializers(writer *w, nn_layer *layer, const model *source)
{
    nn_state *state = nn_layer_state(layer);
    for (int32_t i = 0; state && i < source->names.count; i++) {
        const slot *tensor = &source->slots[i];
        if (tensor->role == ROLE_NONE || !is_initializer(source, i))
            continue;
        int32_t tied = first_tied(source, state, i);
        if (tied != i) {
            write_alias(w, tensor->name, source->slots[tied].name);
            continue;
        }
        Onnx__TensorProto *message;
        if (is_variable(tensor))
            message = tensor_message(
                w, tensor->name, nn_cast(nn_weight(layer, tensor->variable), tensor->array.dtype));
        else if (tensor->small)
            message = copied_message(w, tensor->name, tensor->message);
        else
            message = array_message(w, tensor->name, tensor->array);
        add_initializer(w, message, role_note(&w->memory, tensor->role, tensor->reason));
    }
    nn_state_destroy(state);
}

static char **slot_names(writer *w, const model *source, const int32_t *slots, int32_t count)
{
    char **list = region_allocate(&w->memory, (size_t)count, sizeof *list);
    for (int32_t i = 0; list && i < count; i++)
        list[i] = (char *)(slots[i] == ABSENT ? "" : source->slots[slots[i]].name);
    return list;
}

static void write_steps(writer *w, const model *source, int32_t graph, int32_t end);

static Onnx__ValueInfoProto *under_slot_name(writer *w, const model *source, const port *old)
{
    Onnx__ValueInfoProto declared = *old->declaration;
    declared.name = field(source->slots[old->slot].name);
    return COPY(w, declared);
}

// Its initializers have joined the model's.
static Onnx__GraphProto *written_body(writer *w, const model *source, const step *owner,
                                      const body *inner)
{
    size_t first_node = w->graph.n_node;
    write_steps(w, source, inner->number, (int32_t)(owner - source->steps));
    Onnx__GraphProto *graph = inner_graph(w, first_node, inner->input_count, inner->output_count);
    for (int32_t i = 0; graph && i < inner->input_count; i++)
        graph->input[graph->n_input++] = under_slot_name(w, source, &inner->inputs[i]);
    for (int32_t i = 0; graph && i < inner->output_count; i++)
        graph->output[graph->n_output++] = under_slot_name(w, source, &inner->outputs[i]);
    return graph;
}

// A batch norm that follows the layer's mode loses whatever asks for training.
static void write_attributes(writer *w, const model *source, const step *current, bool follows_mode,
                             Onnx__NodeProto *node)
{
    const body *inner = current->bodies;
    node->n_attribute = 0;
    node->attribute =
        region_allocate(&w->memory, current->node->n_attribute, sizeof *node->attribute);
    for (size_t i = 0; node->attribute && i < current->node->n_attribute; i++) {
        Onnx__AttributeProto attribute = *current->node->attribute[i];
        if (attribute.g)
            attribute.g = written_body(w, source, current, inner++);
        if (attribute.t && attribute.t->has_raw_data)
            attribute.t = copied_message(w, attribute.t->name, attribute.t);
        if (!follows_mode || strcmp(attribute.name, "training_mode") != 0)
            node->attribute[node->n_attribute++] = COPY(w, attribute);
    }
}

static Onnx__NodeProto *for_evaluation(writer *w, const model *source, const step *current)
{
    Onnx__NodeProto node = *current->node;
    node.input = slot_names(w, source, current->inputs, current->input_count);
    node.output = slot_names(w, source, current->outputs, current->output_count);
    node.n_input = (size_t)listed_inputs(current);
    if (step_is(current, "Dropout") && step_input(current, 2) != ABSENT &&
        source->slots[current->inputs[2]].is_stored)
        node.n_input = 2;
    bool follows_mode =
        step_is(current, "BatchNormalization") && is_variable(&source->slots[current->inputs[3]]);
    if (follows_mode)
        node.n_output = 1;
    write_attributes(w, source, current, follows_mode, &node);
    return COPY(w, node);
}

// Those of a graph that come before this one.
static void write_steps(writer *w, const model *source, int32_t graph, int32_t end)
{
    for (int32_t i = source->first_steps[graph]; i != ABSENT && i < end; i = source->steps[i].next)
        if (!is_initializer(source, source->steps[i].outputs[0]))
            append_node(w, for_evaluation(w, source, &source->steps[i]));
}

static Onnx__ValueInfoProto *redeclared(writer *w, const port *old)
{
    if (!old->element_type || old->is_sequence || old->is_optional)
        return COPY(w, *old->declaration);
    const Onnx__TensorShapeProto *sizes = old->declaration->type->tensor_type->shape;
    const char *symbols[NN_MAX_RANK] = {0};
    for (int32_t axis = 0; sizes && axis < (int32_t)sizes->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = sizes->dim[axis];
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            symbols[axis] = size->dim_param;
    }
    Onnx__ValueInfoProto *declared =
        declaration(w, old->declaration->name, old->dtype, old->shape, symbols);
    if (!nn_failed(w->to.nn))
        declared->type->tensor_type->elem_type = old->element_type;
    return declared;
}

void write_imported(writer *w, nn_layer *layer)
{
    enum { INITIALIZERS_NEED_NO_INPUTS = 4 }; // from this IR version on
    const model *source = imported_of(layer)->model;
    w->model = *source->proto;
    w->model.n_training_info = w->model.n_functions = 0; // whose calls have become steps
    if (source->borrowed_opset)
        add_opset(w, source->borrowed_opset);
    w->model.has_ir_version = true;
    if (w->model.ir_version < INITIALIZERS_NEED_NO_INPUTS)
        w->model.ir_version = INITIALIZERS_NEED_NO_INPUTS;
    w->graph.name = source->proto->graph->name;
    w->graph.doc_string = source->proto->graph->doc_string;
    write_initializers(w, layer, source);
    write_steps(w, source, 0, source->step_count);
    w->graph.input =
        region_allocate(&w->memory, (size_t)source->input_count, sizeof *w->graph.input);
    w->graph.output =
        region_allocate(&w->memory, (size_t)source->output_count, sizeof *w->graph.output);
    for (int32_t i = 0; w->graph.input && i < source->input_count; i++)
        w->graph.input[w->graph.n_input++] = redeclared(w, &source->inputs[i]);
    for (int32_t i = 0; w->graph.output && i < source->output_count; i++)
        w->graph.output[w->graph.n_output++] = redeclared(w, &source->outputs[i]);
}
