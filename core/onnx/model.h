// An ONNX model, checked and linked: what a layer and all its clones share.
#ifndef ONNX_MODEL_H
#define ONNX_MODEL_H

#include "base/text.h"
#include "formats/support/names.h"
#include "formats/support/object.h"
#include "onnx/messages.h"

#include <nngrad/io/onnx.h>
#include <nngrad/plugin.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29, ABSENT = -1 };

// A tensor whose elements are on the host, as shapes and the arithmetic on them are.
enum { MAX_KNOWN = 128 };             // elements, beyond which nothing is computed there
enum { MAX_KNOWN_INDICES = 1 << 20 }; // but for i64, where they may count samples or steer a loop

typedef struct known {
    nn_dtype dtype;
    nn_shape shape;
    int64_t count;
    nn_number items[];
} known;

// NULL on failure. The shape's elements must be few enough to count.
known *known_create(region *memory, nn_dtype dtype, nn_shape shape);
known *known_of_array(region *memory, const nn_array *array);

typedef enum role {
    ROLE_NONE, // it is computed, or nothing uses it
    ROLE_PARAMETER,
    ROLE_BUFFER,
    ROLE_CONSTANT,
    ROLE_COPY,
    ROLE_MISSING
} role;

// A named value of the graph.
typedef struct slot {
    const char *name;
    int32_t producer; // a step, or ABSENT
    int32_t renamed;  // of a slot that only holds the new name of another: that one; else ABSENT
    bool is_defined;
    const small_type *small;  // of its elements, or NULL if a dtype is their type
    bool is_only_dequantized; // no other operator reads it
    // The rest is for an initializer, or the output of a Constant.
    bool is_stored;
    bool is_shared; // another slot has the same data
    role role;
    const char *reason;
    const Onnx__TensorProto *message; // or NULL
    const char *kind;        // PyTorch's marks, or NULL: PARAMETER, BUFFER or CONSTANT_TENSOR,
    const char *folded_from; // and a Python list of the values that it was computed from
    nn_array array;          // its data is gone once a variable holds it
    int32_t variable;        // the layer's, of a parameter or buffer
    const known *host;       // of a constant that is small
    nn_tensor constant;      // of one that is not
} slot;

typedef struct onnx_operator onnx_operator;

// An input or output of a graph.
typedef struct port {
    int32_t slot;
    int32_t element_type; // ONNX's number, or 0 if it is not declared
    nn_dtype dtype;
    nn_shape shape; // with -1 for what is not declared
    const Onnx__ValueInfoProto *declaration;
    bool is_sequence; // whose tensors the layer stacks along a new first axis
    bool is_optional;
} port;

// A graph that is an attribute of a node, such as what a Loop repeats. Its slots and steps are
// among the model's, and its steps come before that node's.
typedef struct body {
    const Onnx__AttributeProto *attribute;
    int32_t number; // from 1; the model's own graph is 0
    port *inputs;
    port *outputs;
    int32_t input_count;
    int32_t output_count;
} body;

typedef struct step {
    const Onnx__NodeProto *node;
    const onnx_operator *op;
    int32_t *inputs; // slots, or ABSENT
    int32_t *outputs;
    int32_t input_count;
    int32_t output_count;
    int32_t capture_count; // of the last inputs, which its bodies read and the node does not list
    const body *bodies;
    int32_t body_count;
    int32_t graph;        // the number of the one that it is in,
    int32_t next;         // and the next step there, or ABSENT
    const char *call;     // PyTorch's marks, or NULL: the call that it is a part of,
    const char *scopes;   // and a Python list of the modules around that
    const known *padding; // of a Gather: the row that gets no gradient, or NULL
    bool is_resolved;     // while loading: its output is stored
    uint32_t mask_inputs; // a bit for each input that may be a mask of attention
    bool says_training;   // a batch norm or dropout that was exported in that mode
} step;

// The last product before the first output.
typedef struct head {
    int32_t weight; // slots, or ABSENT
    int32_t bias;
    int32_t weight_reader; // the steps that read them for the head
    int32_t bias_reader;
    int32_t weight_axis; // that counts its outputs
    int32_t output_axis; // likewise, of the model's output; from the end if negative
    const char *pattern;
} head;

// The steps that turn scores into the first output: one, or a Softmax and its Log.
typedef struct ending {
    nn_onnx_ending kind;
    int32_t first; // or ABSENT
    int32_t last;
} ending;

// Once a layer has a model, it stays as it is: changes are made to a copy.
typedef struct model {
    reporter to;
    int32_t users;
    heap allocator;
    region memory;
    struct model *original; // that it is a copy of; NULL for the graph as the file has it
    Onnx__ModelProto *proto;
    int64_t opset;
    Onnx__OperatorSetIdProto *borrowed_opset; // from a function, if the model names none
    const char *signature; // PyTorch's list of its parameters and buffers, or NULL
    names names;           // numbered as the slots are
    slot *slots;
    step *steps; // each after those that it reads
    size_t slot_capacity;
    size_t step_capacity;
    port *inputs;
    port *outputs;
    int32_t *listed;                       // the slots that nn_onnx_tensor_count counts
    int32_t *first_steps;                  // of each graph, or ABSENT
    LIST(Onnx__AttributeProto *) defaults; // of its functions' attributes, which the original owns
    int32_t graph_count;
    int32_t step_count;
    int32_t input_count;
    int32_t output_count;
    int32_t listed_count;
    head head;
    ending ending;
    struct mask_forms *masks; // what is known of its constant masks; NULL if it can have none
    int64_t head_outputs;     // 0 unless the head was replaced
    bool is_for_training;     // it was exported in that mode
} model;

// With no memory of its own yet, and otherwise empty or the same as `like`. NULL on failure.
model *onnx_model_create(const reporter *to, const model *like);

// The graph as the file has it, with no roles. NULL on failure. `path` is NULL for one in memory.
model *model_load(const reporter *to, spool file, const char *path);
void model_release(model *self); // accepts NULL

// The stages of loading.
bool read_graph(model *self, spool file, const char *path);
void read_marks(model *self, spool file);
bool sort_steps(model *self);
bool find_types(model *self);

// ---- Changing a model ---------------------------------------------------------------------------

// A failure shows in the context, and gives NULL or ABSENT. Adding moves the slots and the steps.
model *model_copy(model *original);
int32_t find_slot(const model *self, span name);
int32_t add_slot(model *self, const char *name); // with a number after a name that is taken
int32_t add_stored(model *self, const char *name, nn_array array, role part, const char *reason);
int32_t add_sizes(model *self, nn_shape sizes); // a constant that lists them
void rename_slot(model *self, int32_t slot_number, const char *name);

// A step with one or two inputs. It may replace one that makes that output already.
void set_step(model *self, const char *op_type, int32_t first, int32_t second, int32_t output);
void set_alias(model *self, int32_t alias, int32_t variable); // the layer lists it under both names
void set_axis(model *self, int32_t output, int64_t axis); // of the step that set_step made for it
void set_input(model *self, step *reader, int32_t index, int32_t slot_number); // at most 2

// Sorts the steps, numbers the variables, prepares the constants, and finds the head and ending.
// On failure it releases the model, and gives NULL.
model *model_finish(model *self);

void find_head(model *self);
void find_ending(model *self);
void find_mask_readers(model *self);
void resize_head(model *self, int64_t outputs); // on a copy of a finished model
void change_ending(model *self, nn_onnx_ending kind);

// ---- Looking things up --------------------------------------------------------------------------

static inline bool is_variable(const slot *self)
{
    return self->role == ROLE_PARAMETER || self->role == ROLE_BUFFER;
}

// Of a stored tensor: whether it has a dtype that could be trained.
static inline bool holds_floats(const slot *self)
{
    return nn_dtype_is_float(self->array.dtype) && !self->small;
}

// An Identity with this doc_string gives a variable another name.
#define ALIAS_NOTE "nngrad alias"
bool is_alias(const step *self); // false for NULL

bool has_word(const char *words, const char *word);         // they have spaces between them
bool step_is_among(const step *self, const char *op_types); // likewise; false for NULL
int64_t stored_integer(const step *self, const char *attribute, int64_t absent);
bool step_is(const step *self, const char *op_type);             // false for NULL
const step *producer_of(const model *self, int32_t slot_number); // or NULL
int32_t step_input(const step *self, int32_t index);             // or ABSENT
const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name);

static inline int32_t listed_inputs(const step *self)
{
    return self->input_count - self->capture_count;
}

// The first output stands in for a name that is missing.
const char *node_name(const Onnx__NodeProto *node);

// For a message: node "name" (Conv).
#define NODE_FORMAT "node \"%s\" (%s)"
#define NODE_TEXT(node) node_name(node), text_of((node)->op_type)

// The user data of an imported layer.
typedef struct imported {
    model *model;
    bool gives_scores; // during nn_onnx_scores
} imported;

// NULL, and no failure, for another kind of layer.
const imported *imported_of(const nn_layer *layer);

// A copy of the layer's model, for this public call. NULL on failure, as for another kind of layer.
model *copy_of_model(const nn_layer *layer, const char *call);

// Takes over a finished model, which may be NULL. Its variables start from the arrays of their
// slots, or as the same slots are in an older layer.
nn_layer *layer_of_model(model *source, nn_layer *old, bool has_fresh_head);

// The first slot whose variable, in the state of the model's layer, is that of this one.
int32_t first_tied(const model *source, const nn_state *state, int32_t slot_number);

// The present value of a slot that the file stored.
nn_tensor stored_value(nn_layer *layer, int32_t slot_number);

#endif
