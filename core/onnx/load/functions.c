// A model's local functions, whose nodes are read again for each call.
#include "onnx/load/load.h"

// Fields that ONNX gained after 1.12, which a system's onnx.proto may not have.
enum { NODE_OVERLOAD = 8, FUNCTION_DEFAULTS = 11, FUNCTION_OVERLOAD = 13 };

// What a step and its slot take, besides their names.
enum { STEP_BYTES = 512 };

static span key_of(loader *l, const char *domain, const char *name, span overload)
{
    return span_of(text_of(text_format(&l->scratch, "%s\n%s\n%.*s", text_of(domain), text_of(name),
                                       (int)overload.length, overload.text)));
}

static void read_defaults(model *self, span bytes, function *owner)
{
    owner->first_default = self->defaults.count;
    span content;
    for (uint32_t field = 0; next_field(&bytes, &field, &content);) {
        if (field != FUNCTION_DEFAULTS ||
            !LIST_RESERVE(&self->allocator, self->defaults, self->defaults.count + 1))
            continue;
        Onnx__AttributeProto *attribute =
            unpack_message(&self->to, &onnx__attribute_proto__descriptor,
                           spool_borrow(content.text, content.length));
        if (!attribute)
            break;
        self->defaults.items[self->defaults.count++] = attribute;
        owner->default_count++;
    }
}

bool list_functions(loader *l)
{
    model *self = l->model;
    l->functions = region_allocate(&l->scratch, self->proto->n_functions, sizeof *l->functions);
    for (size_t i = 0; i < self->proto->n_functions && !nn_failed(self->to.nn); i++) {
        const Onnx__FunctionProto *proto = self->proto->functions[i];
        span bytes = repacked(&l->scratch, &proto->base);
        span key = key_of(l, proto->domain, proto->name, field_of(bytes, FUNCTION_OVERLOAD));
        if (names_add(&self->to, &l->function_names, key) != (int32_t)i)
            return BAD_FILE(&self->to, "the function \"%s\" is defined twice",
                            text_of(proto->name));
        l->functions[i].proto = proto;
        read_defaults(self, bytes, &l->functions[i]);
    }
    return !nn_failed(self->to.nn);
}

function *function_of(loader *l, const Onnx__NodeProto *node)
{
    span overload = field_of(fields_of_node(&l->scratch, node), NODE_OVERLOAD);
    int32_t found =
        names_find(&l->function_names, key_of(l, node->domain, node->op_type, overload));
    return found == ABSENT ? NULL : &l->functions[found];
}

// A few bytes of functions that call each other can stand for any number of nodes.
static bool charge(loader *l, size_t bytes)
{
    if (bytes > l->allowance)
        return FAIL(&l->model->to, NN_ERROR_UNSUPPORTED,
                    "its functions expand to far more nodes than any real model of its size has");
    l->allowance -= bytes;
    return true;
}

// What the call gives for an attribute of the function, or else its default. NULL for neither.
static const Onnx__AttributeProto *argument_of(const model *self, const scope *in, const char *name)
{
    const Onnx__AttributeProto *found = find_attribute(in->call, name);
    for (int32_t i = 0; !found && i < in->called->default_count; i++) {
        const Onnx__AttributeProto *usual = self->defaults.items[in->called->first_default + i];
        found = strcmp(text_of(usual->name), name) == 0 ? usual : NULL;
    }
    return found;
}

const Onnx__NodeProto *node_in_call(loader *l, const scope *in, const Onnx__NodeProto *node)
{
    model *self = l->model;
    Onnx__NodeProto own = *node;
    own.name = text_format(&self->memory, "%s%s", in->prefix, node_name(node));
    own.attribute = region_allocate(&self->memory, node->n_attribute, sizeof *own.attribute);
    own.n_attribute = 0;
    for (size_t i = 0; i < node->n_attribute && !nn_failed(self->to.nn); i++) {
        Onnx__AttributeProto *attribute = node->attribute[i];
        if (text_of(attribute->ref_attr_name)[0]) {
            const Onnx__AttributeProto *given = argument_of(self, in, attribute->ref_attr_name);
            if (!given)
                continue;
            if (given->g)
                report(&self->to, NN_ERROR_UNSUPPORTED,
                       NODE_FORMAT ": a graph as a function's attribute is not supported",
                       NODE_TEXT(in->call));
            Onnx__AttributeProto renamed = *given;
            renamed.name = attribute->name;
            attribute = region_copy(&self->memory, &renamed, 1, sizeof renamed);
        }
        own.attribute[own.n_attribute++] = attribute;
    }
    bool good = !nn_failed(self->to.nn) &&
                charge(l, protobuf_c_message_get_packed_size(&own.base) +
                              (STEP_BYTES + strlen(in->prefix)) * (node->n_output + 1));
    return good ? region_copy(&self->memory, &own, 1, sizeof own) : NULL;
}

// An output that is also an input, or an earlier output, has a slot there already.
static void bind_output(loader *l, scope *inner, const char *name, int32_t slot_number)
{
    if (slot_number == ABSENT)
        return;
    if (names_find(&inner->names, span_of(name)) == ABSENT)
        bind_name(l, inner, name, slot_number);
    else
        add_identity(l, inner, own_slot(l, inner, name), slot_number);
}

// read_nodes bounds the depth of the recursion.
bool read_call(loader *l, scope *in, const Onnx__NodeProto *call, function *called)
{
    model *self = l->model;
    const Onnx__FunctionProto *proto = called->proto;
    if (called->is_open)
        return BAD_FILE(&self->to, "the function \"%s\" calls itself", text_of(proto->name));
    if (call->n_input > proto->n_input || call->n_output > proto->n_output)
        return BAD_FILE(&self->to, NODE_FORMAT " cannot have %zu inputs and %zu outputs",
                        NODE_TEXT(call), call->n_input, call->n_output);
    scope inner = {.graph = in->graph,
                   .depth = in->depth + 1,
                   .prefix = text_format(&l->scratch, "%s/", node_name(call)),
                   .called = called,
                   .call = call};
    charge(l, sizeof(int64_t) * proto->n_input);
    for (size_t i = 0; i < proto->n_input && !nn_failed(self->to.nn); i++)
        bind_name(l, &inner, proto->input[i],
                  i < call->n_input ? read_slot(l, in, call, call->input[i]) : ABSENT);
    for (size_t i = 0; i < call->n_output && !nn_failed(self->to.nn); i++)
        bind_output(l, &inner, proto->output[i], own_slot(l, in, call->output[i]));
    called->is_open = true;
    bool good = !nn_failed(self->to.nn) && read_nodes(l, &inner, proto->node, proto->n_node);
    called->is_open = false;
    scope_free(&inner);
    return good;
}
