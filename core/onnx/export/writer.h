// Building the messages of an ONNX file. After a failure, calls do nothing and give harmless
// values.
#ifndef ONNX_EXPORT_WRITER_H
#define ONNX_EXPORT_WRITER_H

#include "onnx/model.h"

#include <nngrad/io/onnx.h>

typedef struct writer {
    reporter to;
    heap allocator;
    region memory;
    nn_scope scope;
    Onnx__ModelProto model;
    Onnx__GraphProto graph;
    size_t node_capacity;
    size_t initializer_capacity;
} writer;

// Each fills in the writer's model and graph.
void write_imported(writer *w, nn_layer *layer);
void write_traced(writer *w, nn_layer *layer, const nn_tensor *examples, int32_t count,
                  uint64_t batched_inputs);

void append_node(writer *w, Onnx__NodeProto *node);

// Adds a node with one output, and returns that output's name.
const char *add_node(writer *w, const char *op_type, const char *const *inputs, int32_t count);
#define NODE(w, op_type, ...)                                                                      \
    add_node(w, op_type, (const char *const[]){__VA_ARGS__},                                       \
             COUNT_OF(((const char *const[]){__VA_ARGS__})))

const char *cast_to(writer *w, const char *name, nn_dtype from, nn_dtype to);

// These change the newest node.
const char *add_second_output(writer *w);
void rename_output(writer *w, const char *name);
void set_integer(writer *w, const char *name, int64_t value);
void set_integers(writer *w, const char *name, const int64_t *values, int32_t count);
void set_real(writer *w, const char *name, double value);
void set_text(writer *w, const char *name, const char *value);

// The array's data has to last as long as the writer.
void add_initializer(writer *w, const char *name, nn_array array);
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

#endif
