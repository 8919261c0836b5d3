// Writing an imported model: its own graph, with the layer's present weights.
#include "onnx/export/writer.h"

#include <nngrad/ops.h>

#include <string.h>

// Whether a stored tensor began as an initializer, rather than as a Constant node.
static bool is_initializer(const model *source, int32_t slot_number)
{
    const step *maker = producer_of(source, slot_number);
    while (step_is(maker, "Identity") && maker->is_resolved)
        maker = producer_of(source, maker->inputs[0]);
    return slot_number != ABSENT && source->slots[slot_number].is_stored && !maker;
}

static void write_initializers(writer *w, nn_layer *layer, const model *source)
{
    for (int32_t i = 0; i < source->names.count; i++) {
        const slot *tensor = &source->slots[i];
        if (is_variable(tensor))
            add_initializer(
                w, tensor->name,
                downloaded(w, nn_cast(nn_weight(layer, tensor->variable), tensor->array.dtype)));
        else if (tensor->role == ROLE_CONSTANT && is_initializer(source, i))
            add_initializer(w, tensor->name, tensor->array);
    }
}

// A node that follows the layer's mode loses whatever asks for training.
static Onnx__NodeProto *for_evaluation(writer *w, const model *source, const step *current)
{
    Onnx__NodeProto node = *current->node;
    if (step_is(current, "Dropout") && step_input(current, 2) != ABSENT &&
        source->slots[current->inputs[2]].is_stored)
        node.n_input = 2;
    if (step_is(current, "BatchNormalization") &&
        source->slots[current->inputs[3]].role == ROLE_BUFFER) {
        node.n_output = 1;
        node.n_attribute = 0;
        node.attribute = pile_take(&w->memory, current->node->n_attribute, sizeof *node.attribute);
        for (size_t i = 0; node.attribute && i < current->node->n_attribute; i++)
            if (strcmp(current->node->attribute[i]->name, "training_mode") != 0)
                node.attribute[node.n_attribute++] = current->node->attribute[i];
    }
    return pile_copy(&w->memory, &node, 1, sizeof node);
}

static Onnx__ValueInfoProto *redeclared(writer *w, const port *old, nn_shape shape)
{
    const char *symbols[NN_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < old->shape.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *size =
            old->declaration->type->tensor_type->shape->dim[axis];
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            symbols[axis] = size->dim_param;
    }
    Onnx__ValueInfoProto *declared =
        declaration(w, old->declaration->name, old->dtype, shape, symbols);
    if (declared && !old->declaration->type)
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
    w->graph.input = pile_take(&w->memory, (size_t)source->input_count, sizeof *w->graph.input);
    w->graph.output = pile_take(&w->memory, (size_t)source->output_count, sizeof *w->graph.output);
    for (int32_t i = 0; w->graph.input && i < source->input_count; i++)
        w->graph.input[w->graph.n_input++] =
            redeclared(w, &source->inputs[i], source->inputs[i].shape);
    for (int32_t i = 0; w->graph.output && i < source->output_count; i++)
        w->graph.output[w->graph.n_output++] =
            redeclared(w, &source->outputs[i], nn_onnx_output_shape(layer, i));
}
