// Building the messages of an ONNX file. After a failure, calls do nothing and give harmless
// values.
#ifndef ONNX_EXPORT_WRITER_H
#define ONNX_EXPORT_WRITER_H

#include "onnx/model.h"

#include <nngrad/io/onnx.h>

// A tensor's message, and unless that has its elements, where they are.
typedef struct payload {
    Onnx__TensorProto *message;
    nn_tensor source;
} payload;

typedef struct writer {
    reporter to;
    heap allocator;
    region memory;
    nn_scope scope;
    Onnx__ModelProto model;
    Onnx__GraphProto graph;
    size_t node_capacity;
    size_t initializer_capacity;
    size_t nodes_made;
    LIST(payload) payloads; // the tensors that may go to a file of their own
} writer;

#define COPY(w, item) region_copy(&(w)->memory, &(item), 1, sizeof(item))

// protobuf-c has no const fields, though packing changes none.
static inline char *field(const char *text)
{
    return (char *)text;
}

// Each fills in the writer's model and graph.
void write_imported(writer *w, nn_layer *layer);
void write_traced(writer *w, nn_layer *layer, const nn_tensor *examples, int32_t count,
                  uint64_t batched_inputs);

void add_opset(writer *w, const Onnx__OperatorSetIdProto *opset);
void append_node(writer *w, Onnx__NodeProto *node);

// Adds a node with one output, and returns that output's name.
const char *add_node(writer *w, const char *op_type, const char *const *inputs, int32_t count);
#define NODE(w, op_type, ...)                                                                      \
    add_node(w, op_type, (const char *const[]){__VA_ARGS__},                                       \
             COUNT_OF(((const char *const[]){__VA_ARGS__})))

const char *cast_to(writer *w, const char *name, nn_dtype from, nn_dtype to);

// These change the newest node.
const char *add_output(writer *w);
void rename_output(writer *w, const char *name);
void set_integer(writer *w, const char *name, int64_t value);
void set_integers(writer *w, const char *name, const int64_t *values, int32_t count);
void set_real(writer *w, const char *name, double value);
void set_graph(writer *w, const char *name, Onnx__GraphProto *graph);
void set_text(writer *w, const char *name, const char *value);

// Moves the nodes from this one on to a new graph, with room for its inputs and outputs.
Onnx__GraphProto *inner_graph(writer *w, size_t first_node, int32_t input_count,
                              int32_t output_count);

// An array's data has to last as long as the writer. A tensor is read only when the file is
// written.
Onnx__TensorProto *array_message(writer *w, const char *name, nn_array array);
Onnx__TensorProto *tensor_message(writer *w, const char *name, nn_tensor x);
Onnx__TensorProto *copied_message(writer *w, const char *name, const Onnx__TensorProto *original);
void add_initializer(writer *w, Onnx__TensorProto *tensor, char *note);
const char *add_constant(writer *w, nn_array array);
const char *integers_constant(writer *w, const int64_t *values, int32_t count);
const char *number_constant(writer *w, nn_dtype dtype, nn_number value);

// x's elements, in the writer's memory.
nn_array downloaded(writer *w, nn_tensor x);

// A size of -1 is symbolic, with the name in `symbols` for its axis, unless that is NULL.
Onnx__ValueInfoProto *declaration(writer *w, const char *name, nn_dtype dtype, nn_shape shape,
                                  const char *const *symbols);

// Drops the nodes and initializers that no output needs.
void drop_unused(writer *w);

// ---- files.c ------------------------------------------------------------------------------------

// Reads into their messages the tensors that have no file of their own. Gives the model's bytes.
size_t embed_tensors(writer *w);

// Writes the model. Its tensors get a file beside it if it would take more bytes than these.
void save_model(writer *w, const char *path, uint64_t most_bytes);

#endif
