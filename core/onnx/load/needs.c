// What a model needs, and refusing what is not supported.
#include "onnx/load/load.h"

#include <stdlib.h>

static bool is_standard_domain(const char *domain)
{
    return text_of(domain)[0] == '\0' || strcmp(domain, "ai.onnx") == 0;
}

// ---- Operators ----------------------------------------------------------------------------------

const onnx_operator *operator_of(const Onnx__NodeProto *node)
{
    const onnx_operator *op = find_operator(text_of(node->op_type));
    if (op && op->domain)
        return strcmp(text_of(node->domain), op->domain) == 0 ? op : NULL;
    return is_standard_domain(node->domain) ? op : NULL;
}

typedef struct survey {
    loader *loader;
    names missing;
    LIST(const Onnx__FunctionProto *) called;
} survey;

// In a function, only a call tells what the attributes are.
static void note_if_missing(survey *self, const Onnx__NodeProto *node, bool is_in_function)
{
    loader *l = self->loader;
    const onnx_operator *op = operator_of(node);
    function *called = op ? NULL : function_of(l, node);
    if (called && !called->is_called)
        called->is_called = PUSH(&l->model->to, self->called, called->proto);
    const char *option =
        op && op->missing_option && !is_in_function ? op->missing_option(node) : NULL;
    if ((op || called) && !option)
        return;
    bool is_standard = is_standard_domain(node->domain);
    const char *name = text_format(&l->scratch, "%s%s%s%s%s", is_standard ? "" : node->domain,
                                   is_standard ? "" : ".", text_of(node->op_type),
                                   option ? " with " : "", text_of(option));
    names_add(&l->model->to, &self->missing, span_of(text_of(name)));
}

// unpack_message bounds the depth of the recursion.
static void survey_nodes(survey *self, Onnx__NodeProto *const *nodes, size_t count,
                         bool is_in_function)
{
    for (size_t i = 0; i < count; i++) {
        note_if_missing(self, nodes[i], is_in_function);
        for (size_t k = 0; k < nodes[i]->n_attribute; k++) {
            const Onnx__GraphProto *inner = nodes[i]->attribute[k]->g;
            if (inner)
                survey_nodes(self, inner->node, inner->n_node, is_in_function);
        }
    }
}

bool check_operators(loader *l)
{
    const reporter *to = &l->model->to;
    survey found = {.loader = l};
    survey_nodes(&found, l->model->proto->graph->node, l->model->proto->graph->n_node, false);
    for (int32_t i = 0; i < found.called.count; i++)
        survey_nodes(&found, found.called.items[i]->node, found.called.items[i]->n_node, true);
    text_buffer list = {0};
    for (int32_t i = 0; i < found.missing.count; i++)
        buffer_print(to, &list, "%s\"%s\"", i ? ", " : "", names_at(&found.missing, i));
    if (list.text)
        report(to, NN_ERROR_UNSUPPORTED, "these operators are not supported: %s", list.text);
    free(list.text);
    free(found.called.items);
    names_free(&found.missing);
    return !nn_failed(to->nn);
}

bool needs_input(const onnx_operator *op, size_t index)
{
    bool is_omissible = index < 32 && (op->omissible >> index & 1);
    return !is_omissible && (index < (size_t)op->least_inputs || op->most_inputs == ANY_NUMBER);
}

// An attribute that is not known may change the result, so it is never passed over.
bool check_node(model *self, const Onnx__NodeProto *node, const onnx_operator *op)
{
    if (node->n_input < (size_t)op->least_inputs || node->n_input > (size_t)op->most_inputs ||
        node->n_output < 1 || node->n_output > (size_t)op->most_outputs)
        return BAD_FILE(&self->to, NODE_FORMAT " cannot have %zu inputs and %zu outputs",
                        NODE_TEXT(node), node->n_input, node->n_output);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const char *name = text_of(node->attribute[i]->name);
        if (!has_word(node->attribute[i]->g ? op->bodies : op->attributes, name))
            return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                        NODE_FORMAT ": the attribute \"%s\" is not supported", NODE_TEXT(node),
                        name);
    }
    const char *option = op->missing_option ? op->missing_option(node) : NULL;
    return !option || FAIL(&self->to, NN_ERROR_UNSUPPORTED, NODE_FORMAT ": %s is not supported",
                           NODE_TEXT(node), option);
}

// ---- The opset ----------------------------------------------------------------------------------

static Onnx__OperatorSetIdProto *standard_opset(Onnx__OperatorSetIdProto *const *list, size_t count)
{
    while (count-- > 0)
        if (is_standard_domain(list[count]->domain))
            return list[count];
    return NULL;
}

// A model that only calls functions may leave it to them.
bool read_opset(model *self)
{
    const Onnx__ModelProto *proto = self->proto;
    Onnx__OperatorSetIdProto *found = standard_opset(proto->opset_import, proto->n_opset_import);
    for (size_t i = 0; !found && i < proto->n_functions; i++)
        found = self->borrowed_opset =
            standard_opset(proto->functions[i]->opset_import, proto->functions[i]->n_opset_import);
    self->opset = found ? found->version : 0;
    if (self->opset == 0)
        return BAD_FILE(&self->to, "the model does not say which opset it uses");
    return (self->opset >= OLDEST_OPSET && self->opset <= NEWEST_OPSET) ||
           FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                "opset %" PRId64 " is not among the supported ones, %d to %d", self->opset,
                OLDEST_OPSET, NEWEST_OPSET);
}

// ---- Inputs and outputs -------------------------------------------------------------------------

// The tensor behind an optional, a sequence or both. NULL for anything else.
static const Onnx__TypeProto__Tensor *unwrapped(const Onnx__TypeProto *type, port *result)
{
    result->is_optional = type && type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE;
    type = result->is_optional ? type->optional_type->elem_type : type;
    result->is_sequence = type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE;
    type = result->is_sequence ? type->sequence_type->elem_type : type;
    return type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ? type->tensor_type
                                                                           : NULL;
}

static int64_t declared_size(const Onnx__TensorShapeProto__Dimension *size)
{
    bool is_fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    return is_fixed && size->dim_value >= 0 ? size->dim_value : -1;
}

bool read_declaration(model *self, const Onnx__ValueInfoProto *declaration, bool is_input,
                      port *result)
{
    const char *name = text_of(declaration->name);
    const char *kind = is_input ? "input" : "output";
    result->shape.rank = -1;
    result->declaration = declaration;
    if (!declaration->type || declaration->type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET)
        return true;
    const Onnx__TypeProto__Tensor *type = unwrapped(declaration->type, result);
    if (!type)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                    "the %s \"%s\" is not a tensor, or a sequence of tensors", kind, name);
    if (type->elem_type == ONNX__TENSOR_PROTO__DATA_TYPE__UNDEFINED)
        return true;
    if (!holder_from_onnx(self->to.nn, type->elem_type, &result->dtype))
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED,
                    "the %s \"%s\" holds %s, which is not supported", kind, name,
                    onnx_type_name(type->elem_type));
    result->element_type = type->elem_type;
    if (!type->shape || result->is_sequence)
        return true;
    if (type->shape->n_dim > NN_MAX_RANK)
        return FAIL(&self->to, NN_ERROR_UNSUPPORTED, "the %s \"%s\" has %zu axes: the most is %d",
                    kind, name, type->shape->n_dim, NN_MAX_RANK);
    result->shape.rank = (int32_t)type->shape->n_dim;
    for (int32_t axis = 0; axis < result->shape.rank; axis++)
        result->shape.sizes[axis] = declared_size(type->shape->dim[axis]);
    return true;
}
