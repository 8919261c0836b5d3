// An ONNX model, checked and linked: what a layer and all its clones share.
#ifndef IO_ONNX_MODEL_H
#define IO_ONNX_MODEL_H

#include "onnx/messages.h"
#include "onnx/pile.h"
#include "support/names.h"

#include <nngrad/layer.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29, ABSENT = -1 };

// A tensor whose elements are on the host, as shapes and the arithmetic on them are.
enum { MAX_KNOWN = 128 }; // elements, beyond which nothing is computed there

typedef union number {
    int64_t integer;
    double real; // for the float dtypes
} number;

typedef struct known {
    nn_dtype dtype;
    nn_shape shape;
    int64_t count;
    number items[];
} known;

// NULL on failure. The shape's elements must be few enough to count.
known *known_create(pile *memory, nn_dtype dtype, nn_shape shape);
known *known_of_array(pile *memory, const nn_array *array);

// What a tensor in the file is for. If its uses differ, the last of these wins.
typedef enum role { ROLE_UNUSED, ROLE_PARAMETER, ROLE_BUFFER, ROLE_CONSTANT } role;

// A named value of the graph.
typedef struct slot {
    const char *name;
    int32_t producer; // a step, or ABSENT
    bool is_defined;
    // The rest is for an initializer, or the output of a Constant.
    bool is_stored;
    role role;
    nn_array array;     // its data is gone once a variable holds it
    int32_t variable;   // the layer's, of a parameter or buffer
    const known *host;  // of a small constant
    nn_tensor constant; // of a large one
} slot;

typedef struct onnx_operator onnx_operator;

typedef struct step {
    const Onnx__NodeProto *node;
    const onnx_operator *op;
    int32_t *inputs; // slots, or ABSENT
    int32_t *outputs;
    int32_t input_count;
    int32_t output_count;
    bool is_resolved;   // while loading: its output is stored
    bool says_training; // a batch norm or dropout that was exported in that mode
} step;

// An input or output of the graph.
typedef struct port {
    int32_t slot;
    nn_dtype dtype;
    nn_shape shape; // with -1 for what is not declared
    const Onnx__ValueInfoProto *declaration;
} port;

// The last product before the first output.
typedef struct head {
    int32_t weight; // slots, or ABSENT
    int32_t bias;
    int32_t weight_axis; // that counts its outputs
    int32_t output_axis; // likewise, of the model's output; from the end if negative
    const char *pattern;
} head;

typedef struct model {
    reporter to;
    int32_t users;
    pile memory;
    Onnx__ModelProto *proto;
    int64_t opset;
    names names; // numbered as the slots are
    slot *slots;
    step *steps; // each after those that it reads
    port *inputs;
    port *outputs;
    int32_t step_count;
    int32_t input_count;
    int32_t output_count;
    head head;
    bool is_for_training; // it was exported in that mode
} model;

// NULL on failure. `path` is NULL for a model in memory.
model *model_load(const reporter *to, input file, const char *path);
void model_release(model *self);

// Gives each stored tensor its role, and prepares the constants.
bool assign_roles(model *self);
void find_head(model *self);

static inline bool is_variable(const slot *self)
{
    return self->role == ROLE_PARAMETER || self->role == ROLE_BUFFER;
}

bool step_is(const step *self, const char *op_type);             // false for NULL
const step *producer_of(const model *self, int32_t slot_number); // or NULL
int32_t step_input(const step *self, int32_t index);             // or ABSENT
const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name);

// `node "name" (Conv)`, with the first output in place of a name that is missing.
short_text node_text(const Onnx__NodeProto *node);

// The user data of an imported layer.
typedef struct imported {
    model *model;
    int64_t head_outputs; // 0 unless the head was replaced
} imported;

// NULL, and no failure, for another kind of layer.
const imported *imported_of(const nn_layer *layer);

#endif
