// Reading a file's graphs into one list of slots and one of steps. A call of a local function
// becomes that function's steps.
#ifndef ONNX_LOAD_LOAD_H
#define ONNX_LOAD_LOAD_H

#include "onnx/operators/operators.h"

typedef struct function {
    const Onnx__FunctionProto *proto;
    int32_t first_default; // among the model's
    int32_t default_count;
    bool is_called;
    bool is_open; // its nodes are being read
} function;

typedef struct loader {
    model *model;
    const char *path;
    names function_names; // numbered as these are:
    function *functions;
    region scratch;
    size_t allowance; // bytes that the nodes of calls may still take
} loader;

// What the names of a graph, or of one call of a function, stand for.
typedef struct scope {
    const struct scope *outer; // whose names it sees too, or NULL
    names names;               // numbered as these are:
    LIST(int32_t) slots;
    int32_t graph;
    int32_t depth;
    const char *prefix; // of the names of its slots and nodes
    // Inside a function; else NULL.
    const function *called;
    const Onnx__NodeProto *call;
} scope;

// ---- needs.c ------------------------------------------------------------------------------------

const onnx_operator *operator_of(const Onnx__NodeProto *node); // or NULL
bool needs_input(const onnx_operator *op, size_t index);

// Each refuses what is not supported. The first names all such operators at once.
bool check_operators(loader *l);
bool read_opset(model *self);
bool check_node(model *self, const Onnx__NodeProto *node, const onnx_operator *op);
bool read_declaration(model *self, const Onnx__ValueInfoProto *declaration, bool is_input,
                      port *result);

// ---- functions.c --------------------------------------------------------------------------------

bool list_functions(loader *l);
function *function_of(loader *l, const Onnx__NodeProto *node); // or NULL

// A function's node with the attributes of this call, and a name of its own. NULL on failure.
const Onnx__NodeProto *node_in_call(loader *l, const scope *in, const Onnx__NodeProto *node);

bool read_call(loader *l, scope *in, const Onnx__NodeProto *call, function *called);

// ---- graph.c ------------------------------------------------------------------------------------

enum { MOST_NESTING = 64 }; // of graphs and calls together

bool bind_name(loader *l, scope *in, const char *name, int32_t slot_number);
void scope_free(scope *self);

// Each gives ABSENT on failure, and for the empty name that stands for what is left out.
int32_t own_slot(loader *l, scope *in, const char *name); // which is added if need be
int32_t read_slot(loader *l, const scope *in, const Onnx__NodeProto *reader, const char *name);

bool read_nodes(loader *l, scope *in, Onnx__NodeProto *const *nodes, size_t count);

void add_identity(loader *l, const scope *in, int32_t input, int32_t output);

#endif
