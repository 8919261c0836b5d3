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
        nn_array array = tensor->array;
        if (is_variable(tensor))
            array = downloaded(w, nn_cast(nn_weight(layer, tensor->variable), array.dtype));
        add_initializer(w, tensor->name, array);
        if (!nn_failed(w->to.nn))
            w->graph.initializer[w->graph.n_initializer - 1]->doc_string =
                role_note(&w->memory, tensor->role, tensor->reason);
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

// A node that follows the layer's mode loses whatever asks for training.
static Onnx__NodeProto *for_evaluation(writer *w, const model *source, const step *current)
{
    Onnx__NodeProto node = *current->node;
    node.input = slot_names(w, source, current->inputs, current->input_count);
    node.output = slot_names(w, source, current->outputs, current->output_count);
    node.n_input = (size_t)current->input_count;
    if (step_is(current, "Dropout") && step_input(current, 2) != ABSENT &&
        source->slots[current->inputs[2]].is_stored)
        node.n_input = 2;
    if (step_is(current, "BatchNormalization") && is_variable(&source->slots[current->inputs[3]])) {
        node.n_output = 1;
        node.n_attribute = 0;
        node.attribute =
            region_allocate(&w->memory, current->node->n_attribute, sizeof *node.attribute);
        for (size_t i = 0; node.attribute && i < current->node->n_attribute; i++)
            if (strcmp(current->node->attribute[i]->name, "training_mode") != 0)
                node.attribute[node.n_attribute++] = current->node->attribute[i];
    }
    return region_copy(&w->memory, &node, 1, sizeof node);
}

static Onnx__ValueInfoProto *redeclared(writer *w, const port *old)
{
    const Onnx__TypeProto *type = old->declaration->type;
    const Onnx__TensorShapeProto *sizes = type ? type->tensor_type->shape : NULL;
    const char *symbols[NN_MAX_RANK] = {0};
    for (int32_t axis = 0; sizes && axis < (int32_t)sizes->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = sizes->dim[axis];
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            symbols[axis] = size->dim_param;
    }
    Onnx__ValueInfoProto *declared =
        declaration(w, old->declaration->name, old->dtype, old->shape, symbols);
    if (declared && !type)
        declared->type = NULL;
    return declared;
}

void write_imported(writer *w, nn_layer *layer)
{
    enum { INITIALIZERS_NEED_NO_INPUTS = 4 }; // from this IR version on
    const model *source = imported_of(layer)->model;
    w->model = *source->proto;
    w->model.n_training_info = 0;
    w->model.has_ir_version = true;
    if (w->model.ir_version < INITIALIZERS_NEED_NO_INPUTS)
        w->model.ir_version = INITIALIZERS_NEED_NO_INPUTS;
    w->graph.name = source->proto->graph->name;
    w->graph.doc_string = source->proto->graph->doc_string;
    write_initializers(w, layer, source);
    for (const step *current = source->steps; current < source->steps + source->step_count;
         current++)
        if (!is_initializer(source, current->outputs[0]))
            append_node(w, for_evaluation(w, source, current));
    w->graph.input =
        region_allocate(&w->memory, (size_t)source->input_count, sizeof *w->graph.input);
    w->graph.output =
        region_allocate(&w->memory, (size_t)source->output_count, sizeof *w->graph.output);
    for (int32_t i = 0; w->graph.input && i < source->input_count; i++)
        w->graph.input[w->graph.n_input++] = redeclared(w, &source->inputs[i]);
    for (int32_t i = 0; w->graph.output && i < source->output_count; i++)
        w->graph.output[w->graph.n_output++] = redeclared(w, &source->outputs[i]);
}
