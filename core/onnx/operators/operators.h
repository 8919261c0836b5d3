// ONNX operators: the table row that defines one, and what its function works with.
//
// A model is interpreted at each forward call, and each node adds ordinary ops to the lazy graph.
// After a failure every tensor is invalid and has rank 0, so a function may run on to its end.
#ifndef ONNX_OPERATORS_OPERATORS_H
#define ONNX_OPERATORS_OPERATORS_H

#include "formats/arrays/elements.h"
#include "onnx/model.h"

#include <nngrad/nn.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Where a tensor has the samples of a call: an axis that is [some, samples, inner] flattened.
typedef struct placing {
    int32_t axis;
    int64_t inner; // 0 if it has none
} placing;

// What a slot holds in one call: a tensor, elements on the host, or both; or else a sequence.
typedef struct value {
    nn_tensor tensor;
    const known *host;
    struct shelf *shelf; // of a sequence, whose items are the first `length` there
    int32_t length;
    bool is_nothing; // an optional that is empty
    // The rest is for a model that is given another number of samples: see samples/samples.h.
    placing samples;
    const struct value *each; // the samples' own values, which may be all that it has
    // What it grows by from sample to sample, beyond what follows from their inputs. Negative if
    // only the first column does.
    int64_t stride;
    uint32_t repeats;    // with no samples: a bit for each axis along which it is known to repeat
    struct value *plain; // what it was before it was spread over the samples
} value;

// One node in one call.
typedef struct use {
    nn_context *nn;
    nn_layer *layer;
    const model *model;
    value *values;  // by slot
    region *memory; // lasts for the call
    // By slot: a hash that names a value which follows from constants and shapes alone, or else 0.
    // NULL if the model has no masks.
    uint64_t *origins;
    const step *step;
    int32_t *turns_left; // that the call's bodies may still be run
    int64_t samples;     // 0, unless the inputs have another number than the model declares:
    int64_t declared;    // this one
    bool sees_declared;  // shapes are given as if they had that one
} use;

enum { ANY_NUMBER = INT32_MAX };

struct onnx_operator {
    const char *name;
    int32_t least_inputs;
    int32_t most_inputs;
    int32_t most_outputs;
    nn_tensor (*build)(const use *u); // returns the first output
    const char *attributes;           // all that it knows, with spaces between them
    uint32_t settings;                // a bit for each input that is never a weight
    // Names an option of the node that is not supported, or gives NULL. May itself be NULL.
    const char *(*missing_option)(const Onnx__NodeProto *node);
    const char *bodies; // its attributes that are graphs
    const char *domain; // NULL for the standard one
    uint32_t omissible; // a bit for each input that may be left out though a later one may not
    // For a function that serves several operators.
    nn_tensor (*unary)(nn_tensor x);
    nn_tensor (*binary)(nn_tensor a, nn_tensor b);
    nn_tensor (*reduce)(nn_tensor x, nn_axes axes, bool keep);
};

#define FROM_INPUT(first) (~0U << (first))

// Each ends with a row that has no name.
extern const onnx_operator elementwise_operators[], reduction_operators[], shape_operators[],
    indexing_operators[], window_operators[], resize_operators[], network_operators[],
    recurrent_operators[], attention_operators[], quantised_operators[], sequence_operators[],
    control_operators[], selection_operators[], signal_operators[], sampling_operators[];

const onnx_operator *find_operator(const char *name); // or NULL

void run_model(nn_layer *layer, const nn_tensor *inputs, nn_tensor *outputs);

// Sets the node's outputs, in the best way that there is.
void run_node(const use *u);

// One of the node's bodies, with this many inputs and outputs; ANY_NUMBER accepts any. Else NULL.
const body *body_named(const use *u, const char *name, int32_t input_count, int32_t output_count);

// Fails unless the call may still run bodies this often.
void need_turns(const use *u, int64_t count);

// Runs it once. After a failure its outputs hold invalid tensors.
void run_body(const use *u, const body *inner, const value *inputs, value *outputs);

// If the node is a linear layer that is better run with later ones, sets the outputs of them all.
bool run_with_siblings(const use *u);

// Computes the node's output on the host, if its inputs are there and all is small. Else NULL.
const known *fold(const use *u);
const known *joined_on_host(const use *u, const value *parts,
                            int32_t part_count); // likewise, lists

// With `origins`: one follows each step, and the other comes before it.
void note_origins(const use *u);
void respell_masks(const use *u);

// Each fails the context, and gives an invalid tensor. The node's name is added later.
nn_tensor refuse_node(const use *u, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
#define malformed(u, ...) refuse_node(u, NN_ERROR_FORMAT, __VA_ARGS__)
#define unsupported(u, ...) refuse_node(u, NN_ERROR_UNSUPPORTED, __VA_ARGS__)

// ---- Inputs and outputs -------------------------------------------------------------------------

nn_tensor tensor_at(const use *u, int32_t slot_number);
nn_tensor tensor_of(const use *u, value held);
value on_host(const use *u, nn_dtype dtype, int64_t integer);
value value_at(const use *u, int32_t slot_number); // with nothing about samples
nn_shape shape_at(const use *u, int32_t slot_number);

bool has_input(const use *u, int32_t index);
nn_tensor operand(const use *u, int32_t index); // NN_NO_TENSOR if it is left out
nn_shape input_shape(const use *u, int32_t index);

// The axis of the first input that has more or fewer samples than the node expects, or ABSENT.
int32_t sample_axis(const use *u);

const small_type *small_input(const use *u, int32_t index);
const small_type *small_output(const use *u); // of the first

bool has_output(const use *u, int32_t index);
void set_output(const use *u, int32_t index, nn_tensor x);

// Gives its tensor, if it has one, for the function to return.
nn_tensor set_value(const use *u, int32_t index, value held);

// An input that decides a shape. It is read from the device if need be. NULL if it is left out.
const known *known_input(const use *u, int32_t index);
const known *whole_input(const use *u, int32_t index); // likewise, of any size
const known *read_value(const use *u, value held);     // NULL on failure
double real_item(const known *self, int64_t index);
int64_t integer_item(const known *self, int64_t index);

// The one element of such an input.
double real_input(const use *u, int32_t index, double absent);
int64_t integer_input(const use *u, int32_t index, int64_t absent);

// ---- Sequences ----------------------------------------------------------------------------------

// At a model's inputs and outputs, a sequence is its tensors along a new first axis.
value unstacked(const use *u, nn_tensor x);
nn_tensor restacked(const use *u, value sequence);

// ---- Attributes ---------------------------------------------------------------------------------

bool has_attribute(const use *u, const char *name);
int64_t integer_attribute(const use *u, const char *name, int64_t absent);
int64_t size_attribute(const use *u, const char *name); // required, from 1 to INT32_MAX
int64_t size_attribute_or(const use *u, const char *name, int64_t absent);
double real_attribute(const use *u, const char *name, double absent);
const char *text_attribute(const use *u, const char *name, const char *absent);
nn_dtype dtype_attribute(const use *u, const char *name, nn_dtype absent);

// The place of the attribute's text among these, which end with NULL. The first is the default.
int32_t choice_attribute(const use *u, const char *name, const char *const *choices);
#define CHOICE(u, name, ...) choice_attribute(u, name, (const char *const[]){__VA_ARGS__, NULL})

typedef struct integers {
    bool is_given;
    int32_t count;
    const int64_t *items;
} integers;

// Many lists were attributes in older opsets, and are inputs now. Pass NULL or ABSENT for neither.
integers integer_list(const use *u, const char *name, int32_t input_index);

static inline int64_t item_or(integers list, int32_t index, int64_t absent)
{
    return index < list.count ? list.items[index] : absent;
}

// ---- Shapes -------------------------------------------------------------------------------------

// These count from the front, and give 0, or no axes, on failure.
int32_t axis_within(const use *u, int64_t axis, int32_t rank);
nn_axes axes_within(const use *u, integers list, int32_t rank);

nn_shape shape_from(const use *u, integers list);
nn_axes axes_from(int32_t first, int32_t rank);

// Whether the slices along the middle axis of an array, seen as [outer, count, rest], are equal.
bool repeats_along(const nn_array *array, int64_t outer, int64_t count);

// x as [x's elements, 1, ...] with this many ones.
nn_tensor with_trailing_ones(nn_tensor x, int32_t count);

// A plain number that keeps the dtype of x, even an integer one.
nn_tensor number_like(nn_tensor x, double value);

// x with this many places moved out at the end of an axis, and filled in at its start.
nn_tensor shifted(nn_tensor x, int32_t axis, int64_t distance, double fill);

// x in f32 if it has 16-bit floats, so that the steps of a function round only once.
nn_tensor at_least_f32(nn_tensor x);

// Indices that are on the host, as a tensor.
nn_tensor indices_from(const use *u, const int64_t *items, nn_shape shape);

// 0, 1, ... count - 1, as indices.
nn_tensor counting(nn_context *nn, int64_t count);

// What these nodes make of their first input's shape, on the host and on the device alike.
nn_shape reshaped_by(const use *u); // Reshape, Flatten, Squeeze, Unsqueeze
nn_shape expanded_by(const use *u);
nn_axes permutation_of(const use *u);

typedef struct slicing {
    int64_t start[NN_MAX_RANK];
    int64_t step[NN_MAX_RANK];
    nn_shape shape;
} slicing;

slicing slicing_of(const use *u);
int64_t range_length(const use *u);

#endif
