// Building the messages of an ONNX file, and writing it.
#include "onnx/export/writer.h"

#include "onnx/encode.h"
#include "onnx/roles/roles.h"

#include <nngrad/ops.h>

#include <stdlib.h>
#include <string.h>

enum { MOST_ATTRIBUTES = 8 }; // of a node that is written here

void add_opset(writer *w, const Onnx__OperatorSetIdProto *opset)
{
    size_t count = w->model.n_opset_import;
    Onnx__OperatorSetIdProto **list = region_allocate(&w->memory, count + 1, sizeof *list);
    for (size_t i = 0; list && i <= count; i++)
        list[i] = i < count ? w->model.opset_import[i] : COPY(w, *opset);
    w->model.opset_import = list;
    w->model.n_opset_import = count + 1;
}

// ---- Nodes --------------------------------------------------------------------------------------

void append_node(writer *w, Onnx__NodeProto *node)
{
    if (node && RESERVE(&w->to, w->graph.node, w->node_capacity, w->graph.n_node + 1))
        w->graph.node[w->graph.n_node++] = node;
}

const char *add_node(writer *w, const char *op_type, const char *const *inputs, int32_t count)
{
    Onnx__NodeProto node = ONNX__NODE_PROTO__INIT;
    node.op_type = field(op_type);
    node.name = text_format(&w->memory, "/%s_%zu", op_type, w->nodes_made++);
    node.input = region_copy(&w->memory, inputs, (size_t)count, sizeof *inputs);
    node.n_input = (size_t)count;
    node.output = region_copy(&w->memory, &node.name, 1, sizeof *node.output);
    node.n_output = 1;
    node.attribute = region_allocate(&w->memory, MOST_ATTRIBUTES, sizeof *node.attribute);
    append_node(w, COPY(w, node));
    return text_of(node.name);
}

static Onnx__NodeProto *newest_node(const writer *w)
{
    return nn_failed(w->to.nn) ? NULL : w->graph.node[w->graph.n_node - 1];
}

const char *add_output(writer *w)
{
    Onnx__NodeProto *node = newest_node(w);
    size_t count = node ? node->n_output : 0;
    bool is_full = (count & (count - 1)) == 0; // its room is a power of two
    char **list = is_full ? region_allocate(&w->memory, 2 * count, sizeof *list) : node->output;
    if (!node || !list)
        return "";
    node->output = memmove(list, node->output, count * sizeof *list);
    list[node->n_output++] = text_format(&w->memory, "%s_%zu", node->name, count);
    return text_of(list[count]);
}

void rename_output(writer *w, const char *name)
{
    if (newest_node(w))
        newest_node(w)->output[0] = field(name);
}

static void set_attribute(writer *w, const char *name, Onnx__AttributeProto__AttributeType type,
                          Onnx__AttributeProto attribute)
{
    attribute.base.descriptor = &onnx__attribute_proto__descriptor;
    attribute.name = field(name);
    attribute.has_type = true;
    attribute.type = type;
    Onnx__AttributeProto *copy = COPY(w, attribute);
    Onnx__NodeProto *node = newest_node(w);
    if (node)
        node->attribute[node->n_attribute++] = copy;
}

void set_integer(writer *w, const char *name, int64_t value)
{
    set_attribute(w, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
                  (Onnx__AttributeProto){.has_i = true, .i = value});
}

void set_integers(writer *w, const char *name, const int64_t *values, int32_t count)
{
    int64_t *copy = region_copy(&w->memory, values, (size_t)count, sizeof *values);
    set_attribute(w, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS,
                  (Onnx__AttributeProto){.n_ints = (size_t)count, .ints = copy});
}

void set_real(writer *w, const char *name, double value)
{
    set_attribute(w, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT,
                  (Onnx__AttributeProto){.has_f = true, .f = (float)value});
}

void set_graph(writer *w, const char *name, Onnx__GraphProto *graph)
{
    set_attribute(w, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH,
                  (Onnx__AttributeProto){.g = graph});
}

Onnx__GraphProto *inner_graph(writer *w, size_t first_node, int32_t input_count,
                              int32_t output_count)
{
    if (nn_failed(w->to.nn))
        return NULL;
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.name = text_format(&w->memory, "body_%zu", w->nodes_made++);
    graph.n_node = w->graph.n_node - first_node;
    graph.node =
        region_copy(&w->memory, w->graph.node + first_node, graph.n_node, sizeof *graph.node);
    graph.input = region_allocate(&w->memory, (size_t)input_count, sizeof *graph.input);
    graph.output = region_allocate(&w->memory, (size_t)output_count, sizeof *graph.output);
    w->graph.n_node = first_node;
    Onnx__GraphProto *copy = COPY(w, graph);
    return nn_failed(w->to.nn) ? NULL : copy;
}

void set_text(writer *w, const char *name, const char *value)
{
    set_attribute(
        w, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING,
        (Onnx__AttributeProto){.has_s = true, .s = {strlen(value), (uint8_t *)field(value)}});
}

// ---- Tensors ------------------------------------------------------------------------------------

Onnx__TensorProto *copied_message(writer *w, const char *name, const Onnx__TensorProto *original)
{
    Onnx__TensorProto *tensor = COPY(w, *original);
    if (!tensor || !PUSH(&w->to, w->payloads, ((payload){.message = tensor})))
        return NULL;
    tensor->name = field(name);
    return tensor;
}

Onnx__TensorProto *array_message(writer *w, const char *name, nn_array array)
{
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    tensor.has_data_type = true;
    tensor.data_type = dtype_to_onnx(array.dtype);
    tensor.n_dims = (size_t)array.shape.rank;
    tensor.dims = COPY(w, array.shape.sizes);
    tensor.has_raw_data = true;
    tensor.raw_data = (ProtobufCBinaryData){array.bytes, (uint8_t *)array.data};
    return copied_message(w, name, &tensor);
}

static nn_array described(nn_tensor x)
{
    nn_array array = {.shape = nn_shape_of(x), .dtype = nn_dtype_of(x)};
    array.bytes = (size_t)nn_element_count(x) * nn_dtype_size(array.dtype);
    return array;
}

Onnx__TensorProto *tensor_message(writer *w, const char *name, nn_tensor x)
{
    Onnx__TensorProto *tensor = array_message(w, name, described(x));
    if (tensor)
        w->payloads.items[w->payloads.count - 1].source = x;
    return tensor;
}

void add_initializer(writer *w, Onnx__TensorProto *tensor, char *note)
{
    if (!tensor ||
        !RESERVE(&w->to, w->graph.initializer, w->initializer_capacity, w->graph.n_initializer + 1))
        return;
    tensor->doc_string = note;
    w->graph.initializer[w->graph.n_initializer++] = tensor;
}

const char *add_constant(writer *w, nn_array array)
{
    const char *name = add_node(w, "Constant", NULL, 0);
    set_attribute(w, "value", ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR,
                  (Onnx__AttributeProto){.t = array_message(w, NULL, array)});
    return name;
}

const char *integers_constant(writer *w, const int64_t *values, int32_t count)
{
    return add_constant(
        w, (nn_array){.data = region_copy(&w->memory, values, (size_t)count, sizeof *values),
                      .bytes = (size_t)count * sizeof *values,
                      .shape = NN_SHAPE(count),
                      .dtype = NN_I64});
}

// A narrow integer is the low bytes of a wide one. A narrow float is cast from f32.
const char *number_constant(writer *w, nn_dtype dtype, nn_number value)
{
    nn_array array = {.data = COPY(w, value), .dtype = dtype};
    if (nn_dtype_is_float(dtype) && dtype != NN_F64) {
        float single = (float)value.real;
        array = (nn_array){.data = COPY(w, single), .dtype = NN_F32};
    }
    array.bytes = nn_dtype_size(array.dtype);
    return cast_to(w, add_constant(w, array), array.dtype, dtype);
}

const char *cast_to(writer *w, const char *name, nn_dtype from, nn_dtype to)
{
    if (from == to)
        return name;
    name = NODE(w, "Cast", name);
    set_integer(w, "to", dtype_to_onnx(to));
    return name;
}

nn_array downloaded(writer *w, nn_tensor x)
{
    nn_array array = described(x);
    void *data = region_allocate(&w->memory, array.bytes, 1);
    nn_to_data(x, data, array.bytes);
    array.data = data;
    return array;
}

Onnx__ValueInfoProto *declaration(writer *w, const char *name, nn_dtype dtype, nn_shape shape,
                                  const char *const *symbols)
{
    Onnx__TensorShapeProto sizes = ONNX__TENSOR_SHAPE_PROTO__INIT;
    sizes.dim = region_allocate(&w->memory, NN_MAX_RANK, sizeof *sizes.dim);
    for (int32_t axis = 0; sizes.dim && axis < shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension size = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        if (shape.sizes[axis] >= 0) {
            size.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            size.dim_value = shape.sizes[axis];
        } else if (symbols[axis]) {
            size.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            size.dim_param = field(symbols[axis]);
        }
        sizes.dim[sizes.n_dim++] = COPY(w, size);
    }
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor.has_elem_type = true;
    tensor.elem_type = dtype_to_onnx(dtype);
    tensor.shape = shape.rank < 0 ? NULL : COPY(w, sizes);
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = COPY(w, tensor);
    Onnx__ValueInfoProto declared = ONNX__VALUE_INFO_PROTO__INIT;
    declared.name = field(name);
    declared.type = COPY(w, type);
    return COPY(w, declared);
}

// ---- The file -----------------------------------------------------------------------------------

// A payload with no bytes is written nowhere.
static void drop_tensor(Onnx__TensorProto *tensor)
{
    if (tensor)
        tensor->raw_data.len = 0;
}

static bool is_needed(const Onnx__NodeProto *node, const names *used)
{
    for (size_t i = 0; i < node->n_output; i++)
        if (names_find(used, span_of(node->output[i])) >= 0)
            return true;
    return false;
}

static void drop_unused_nodes(writer *w, Onnx__GraphProto *graph, names *used)
{
    for (size_t i = 0; i < graph->n_output; i++)
        names_add(&w->to, used, span_of(graph->output[i]->name));
    size_t first_kept = graph->n_node;
    for (size_t i = graph->n_node; i-- > 0;) {
        Onnx__NodeProto *node = graph->node[i];
        if (!is_needed(node, used)) {
            drop_tensor(node->n_attribute > 0 ? node->attribute[0]->t : NULL);
            continue;
        }
        graph->node[--first_kept] = node;
        for (size_t k = 0; k < node->n_input; k++)
            names_add(&w->to, used, span_of(node->input[k]));
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g)
                drop_unused_nodes(w, node->attribute[k]->g, used);
    }
    graph->n_node -= first_kept;
    memmove(graph->node, graph->node + first_kept, graph->n_node * sizeof *graph->node);
}

void drop_unused(writer *w)
{
    Onnx__GraphProto *graph = &w->graph;
    if (nn_failed(w->to.nn))
        return;
    names used = {0};
    drop_unused_nodes(w, graph, &used);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        if (names_find(&used, span_of(graph->initializer[i]->name)) >= 0)
            graph->initializer[kept++] = graph->initializer[i];
        else
            drop_tensor(graph->initializer[i]);
    }
    graph->n_initializer = kept;
    names_free(&used);
}

// A given key replaces the model's own.
static void add_metadata(writer *w, const nn_onnx_options *options)
{
    Onnx__StringStringEntryProto **own = w->model.metadata_props;
    size_t own_count = w->model.n_metadata_props;
    Onnx__StringStringEntryProto **all =
        region_allocate(&w->memory, own_count + (size_t)options->metadata_count, sizeof *all);
    size_t count = 0;
    for (int32_t i = 0; options->metadata && i < options->metadata_count && !nn_failed(w->to.nn);
         i++) {
        Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
        entry.key = field(options->metadata[2 * i]);
        entry.value = field(options->metadata[2 * i + 1]);
        if (!entry.key || !entry.value || entry_value(all, count, entry.key))
            report(&w->to, NN_ERROR_ARGUMENT, "metadata pair %d is NULL, or repeats a key", i);
        all[count++] = COPY(w, entry);
    }
    for (size_t i = 0; i < own_count && !nn_failed(w->to.nn); i++)
        if (!entry_value(all, count, text_of(own[i]->key)))
            all[count++] = own[i];
    w->model.metadata_props = all;
    w->model.n_metadata_props = count;
}

// The initializers of a traced layer are its variables.
static void note_roles(writer *w, nn_layer *layer)
{
    nn_state *state = nn_layer_state(layer);
    for (size_t i = 0; state && i < w->graph.n_initializer; i++) {
        Onnx__TensorProto *tensor = w->graph.initializer[i];
        bool trains = nn_state_is_parameter(state, nn_state_find(state, tensor->name));
        tensor->doc_string = role_note(&w->memory, trains ? ROLE_PARAMETER : ROLE_BUFFER,
                                       "it was one in the layer that was written");
    }
    nn_state_destroy(state);
}

static void writer_begin(writer *w, nn_context *nn, const char *subject)
{
    *w = (writer){.to = {.nn = nn, .subject = subject},
                  .allocator = HEAP_OF(&w->to),
                  .memory = {.memory = &w->allocator},
                  .model = ONNX__MODEL_PROTO__INIT,
                  .graph = ONNX__GRAPH_PROTO__INIT,
                  .scope = nn_scope_begin(nn)};
}

static nn_status writer_end(writer *w)
{
    nn_scope_end(w->scope);
    free(w->graph.node);
    free(w->graph.initializer);
    free(w->payloads.items);
    region_free(&w->memory);
    return nn_error_code(w->to.nn);
}

static void seal(writer *w)
{
    w->model.graph = &w->graph;
    w->model.producer_name = field("nngrad");
    w->model.producer_version = field(nn_version());
}

bool onnx_encode(nn_layer *layer, spool *bytes)
{
    writer w;
    writer_begin(&w, nn_layer_context(layer), "onnx");
    write_imported(&w, layer);
    seal(&w);
    size_t size = embed_tensors(&w);
    uint8_t *data = nn_failed(w.to.nn) ? NULL : allocate(&w.to, size, 1);
    *bytes = spool_adopt(data, data ? onnx__model_proto__pack(&w.model, data) : 0);
    writer_end(&w);
    return data != NULL;
}

static const nn_onnx_options default_options = {
    .size = sizeof default_options, .batched_inputs = UINT64_MAX, .external_above = INT32_MAX};

void nn_onnx_options_init(nn_onnx_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

nn_status nn_onnx_write(nn_layer *layer, const nn_tensor *examples, int32_t count, const char *path,
                        const nn_onnx_options *options)
{
    nn_context *nn = nn_layer_context(layer);
    if (!layer || nn_failed(nn))
        return layer ? nn_error_code(nn) : NN_ERROR_ARGUMENT;
    nn_onnx_options chosen = default_options;
    sized_read(&chosen, sizeof chosen, options);
    writer w;
    writer_begin(&w, nn, path ? path : "onnx_write");
    if (!path || count < 0 || (count > 0 && !examples) || chosen.metadata_count < 0 ||
        (chosen.metadata_count > 0 && !chosen.metadata))
        report(&w.to, NN_ERROR_ARGUMENT,
               "the path, the examples or the metadata are NULL, or a count is negative");
    else if (imported_of(layer))
        write_imported(&w, layer);
    else
        write_traced(&w, layer, examples, count, chosen.batched_inputs);
    if (!imported_of(layer))
        note_roles(&w, layer);
    add_metadata(&w, &chosen);
    seal(&w);
    save_model(&w, path, chosen.external_above);
    return writer_end(&w);
}
