// Nodes of the lazy graph, and the table row that defines an op.
#ifndef GRAPH_NODE_H
#define GRAPH_NODE_H

#include "base/error.h"
#include "graph/shape.h"

#include <nngrad/tensor.h>

typedef struct node node;
typedef struct storage storage;
typedef struct trail trail;

// All that the planner knows of ops. Attributes are integers unless stated.
typedef enum op_form {
    FORM_DATA,    // no inputs: a value in storage
    FORM_SCALAR,  // rank 0, attribute 0 is its value: data, so plans do not depend on it
    FORM_LITERAL, // rank 0, attribute 0 is its value: part of the plan
    FORM_IOTA,    // no inputs, i32 or i64: each element is its own row-major position
    FORM_ALIAS,   // input 0's value
    FORM_RESHAPE,
    FORM_PERMUTE,   // attribute i: the input's axis that becomes axis i
    FORM_BROADCAST, // the input has the same rank; axes of size 1 grow
    // Attributes: axis, start, step (may be negative). An optional input 1, an integer
    // FORM_SCALAR, is added to the start.
    FORM_SLICE,
    // The reverse: the first n inputs are laid side by side in zeros, and do not overlap.
    // Attributes: axis, step, then the n starts. With n = 1, input 1 may add to the start as above.
    FORM_ASSEMBLE,
    // `instruction` on inputs of the node's own shape, whose dtypes are what the instruction takes
    // or narrow forms of that. The planner widens and narrows.
    FORM_MAP,
    // Attributes: an nn_reduction, a bit mask of axes. The reduced axes, none empty, stay with size
    // 1. The input is not bool. The dtype is the input's; i32 or i64 for a position.
    FORM_REDUCE,
    // `kernel` with the inputs and attributes of plugin.h, or else `decompose`. As the exception,
    // scatter has a third input: what its output holds at first.
    FORM_KERNEL,
    FORM_OUTPUT // result number attribute 0 of input 0, which has several
} op_form;

// The attributes of FORM_ASSEMBLE. Split has them too, with a step of 1.
enum { PARTS_AXIS, PARTS_STEP, PARTS_STARTS };

typedef struct op_def op_def;

// What a decomposition or gradient rule gets. Its handles are freed for it afterwards.
typedef struct op_args {
    nn_context *nn;
    const op_def *op;
    const nn_tensor *input;
    const nn_number *attribute;
    const tensor_type *result; // one for each output
    int32_t input_count;
    int32_t attribute_count;
    int32_t output_count;
    // Only in a gradient rule.
    const nn_tensor *output;
    const nn_tensor *upstream; // for each output; NN_NO_TENSOR where nothing flows back
    const bool *needed;        // for each input
} op_args;

// What an op gets that the host runs. Each operand is dense, and starts its buffer. That of an
// empty one is NULL.
typedef struct host_args {
    nn_context *nn;
    const op_def *op;
    const char *origin;
    nn_buffer *const *input;
    nn_buffer *const *output;
    const tensor_type *input_type;
    const tensor_type *output_type;
    const nn_number *attribute;
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
} host_args;

// Records the error that a fault record stands for. `origin` is the public op behind it.
typedef void fault_explanation(error_state *error, const char *origin, int64_t index,
                               int64_t bound);

struct op_def {
    const char *name;
    op_form form;
    nn_opcode instruction; // of FORM_MAP
    const char *kernel;    // of FORM_KERNEL; NULL: always decomposed
    // What the kernel needs of each input, a letter each: 'd' dense, 'r' rows with a stride of 1,
    // 's' any strides, 'c' likewise but on a GPU best with axis 1 of its four innermost. The last
    // letter serves for further inputs.
    const char *layouts;
    // A bit for each attribute of the kernel that is data. Their values are the node's last inputs,
    // in order, each of FORM_SCALAR or FORM_LITERAL.
    uint32_t scalar_attributes;
    bool has_epilogue;
    bool can_fault;
    bool multiplies; // matrices, so that its nodes may be `rough`
    // Builds the outputs, with exactly the types in `result`, from simpler ops. NULL for primitives
    // and required instructions. A kernel's also runs when an operand is empty.
    void (*decompose)(const op_args *a, nn_tensor *outputs);
    // Sets the gradient, with the input's type, of each needed input; one left alone is zero.
    // NULL: the decomposition is differentiated, or with none the op is a constant.
    void (*gradient)(const op_args *g, nn_tensor *gradients);
    // How many of the last outputs only serve the gradient's kernel. If something flows back into
    // one of them, as in a second derivative, the decomposition takes the place of the rule.
    int32_t saved_outputs;
    // In the place of a kernel and a decomposition: the host does the work in the middle of a run,
    // through the plugin's `read` and `write`. If that fails the context, no variable changes.
    void (*run_on_host)(const host_args *h);
    fault_explanation *explain_fault; // NULL: it is an index out of range
};

// The start of an op_def of FORM_KERNEL: one that plugin.h describes, or one with no kernel.
#define KERNEL_OP(id, letters)                                                                     \
    .name = (id), .form = FORM_KERNEL, .kernel = (id), .layouts = (letters)
#define COMPOSITE_OP(id, function) .name = (id), .form = FORM_KERNEL, .decompose = (function)

struct node {
    const op_def *op;
    tensor_type type; // of the first result
    int32_t references;
    int32_t input_count;
    int32_t attribute_count;
    int32_t result_count; // if above 1, only FORM_OUTPUT nodes use this one
    node **inputs;
    tensor_type *results;
    storage *storage;       // the value, once it is computed
    trail *trail;           // or NULL; see trail.h
    node *undo;             // or NULL; see effects.h
    node *shortcut;         // or NULL: an alias of the same value, computed faster. See rewrite.h.
    uint64_t nearby;        // the op_bit of its op, and of those behind it that are not hidden
    const char *origin;     // the public op that made it, for messages
    int64_t serial;         // rises with each node, so inputs have lower ones
    int64_t variable;       // identifies the variable of which this is a value, or 0
    bool weak : 1;          // a plain number: takes the dtype of what it is combined with
    bool rough : 1;         // may round its factors: see nn_launch.rough_products
    bool recomputed : 1;    // the reverse pass computes it again instead of keeping it
    bool is_gradient : 1;   // a reverse pass returned it
    bool has_gradient : 1;  // a reverse pass reached it as an x, or as an input of a trace
    bool is_backward : 1;   // a reverse pass built it
    bool is_remembered : 1; // its storage may be given up again; see plan/repeats.c
    bool was_forgotten : 1; // ...and was
    bool is_passing : 1;    // it is stored only until the last leg of a run; see plan/legs.h
    uint8_t runs;           // how many have computed it
    uint8_t size_class;
    // Scratch of the current walk: `position` counts only if `walk` is that walk's number.
    int32_t position;
    int64_t walk;
    node *next;             // links a walk's stack, the nodes that are being freed, or a free list
    nn_number attributes[]; // and then the other arrays
};

// False, with an error, if a size is out of range or the device lacks the dtype.
bool check_type(nn_context *nn, const tensor_type *type);

// A node with one reference, which the caller owns. NULL, with an error, if memory runs out or a
// type is invalid. If `inputs` is NULL, the caller fills in the retained inputs at once.
node *node_create(nn_context *nn, const op_def *op, const tensor_type *results,
                  int32_t result_count, node *const *inputs, int32_t input_count,
                  const nn_number *attributes, int32_t attribute_count);

static inline node *node_retain(node *self)
{
    self->references++;
    return self;
}

void node_release(nn_context *nn, node *self);

// Makes a computed node plain data, so that it holds on to nothing.
void node_drop_inputs(nn_context *nn, node *self);

// Whatever storage the node has or gets now is its own for good.
static inline void node_pin_storage(node *self)
{
    self->is_remembered = self->is_passing = false;
}

void node_free_spares(nn_context *nn);

// A hash. Ops that share one only cost a rewrite's pattern a closer look.
static inline uint64_t op_bit(const op_def *op)
{
    return UINT64_C(1) << (uintptr_t)op / 32 % 64;
}

static inline bool op_hides_inputs(const op_def *op)
{
    return op->kernel || op->form == FORM_REDUCE;
}

// What a run computes the node from: its shortcut, or else its inputs.
static inline int32_t node_source_count(const node *self)
{
    return self->shortcut ? 1 : self->input_count;
}

static inline node *const *node_sources(const node *self)
{
    return self->shortcut ? &self->shortcut : self->inputs;
}

// Whether gradients flow from the node to its float inputs.
bool node_is_differentiable(const node *self);

// Whether computing it is more than a view of its sources, or a number.
static inline bool node_is_worth_memory(const node *self)
{
    op_form form = self->op->form;
    return !self->shortcut && !self->weak &&
           (form == FORM_MAP || form == FORM_REDUCE || form == FORM_KERNEL ||
            form == FORM_ASSEMBLE);
}

// Whether a run may store it to save computing it again. If not, it stores the node's sources.
static inline bool node_can_be_stored(const node *self)
{
    return self->op->form == FORM_OUTPUT || (node_is_worth_memory(self) && self->result_count == 1);
}

static inline bool node_is_empty(const node *self)
{
    return self->result_count == 1 && shape_count(&self->type.shape) == 0;
}

// The result of an op on plain numbers is a weak cast of an unrounded value. This is that value,
// and for any other node the node itself.
static inline node *node_unrounded(node *self)
{
    return self->weak && self->input_count > 0 ? self->inputs[0] : self;
}

// Ops that the graph itself needs. A placeholder is data that only a trace or the planner binds.
extern const op_def op_data, op_placeholder, op_scalar, op_literal, op_output;
// The placeholder for a plain number. It has FORM_SCALAR, but only a replay knows its value.
extern const op_def op_traced_number;
// Aliases. Gradients stop at the first. The planner never merges what is computed from the last
// with what is computed from its input.
extern const op_def op_detach, op_identity, op_opaque;
// A variable's value after a loop's body has assigned input 0 to it. Its gradient goes to input 1,
// the value before, since a variable's gradient is that of all its values.
extern const op_def op_reassigned;

// For qsort: pointers to nodes, in the order in which those were built.
int by_serial(const void *a, const void *b);

#endif
