// Giving a model another number of samples than it was exported for.
//
// Each value that follows from the inputs knows which of its axes holds the samples. A node whose
// operator treats every place along that axis by itself runs once for all of them. Any other node
// runs once for each sample, if the model was exported for one. If it was exported for more, such
// a node would mix them, and the call is refused. Shapes are computed as they were at export.
#ifndef ONNX_SAMPLES_SAMPLES_H
#define ONNX_SAMPLES_SAMPLES_H

#include "onnx/operators/operators.h"

#define RESHAPING_OPERATORS "Reshape Flatten Squeeze Unsqueeze"

// A lane is an axis of a node's outputs whose places are computed apart from each other, from the
// same places of its inputs. It counts from the end, and is negative, if a size of 1 broadcasts.
enum { NO_LANE = INT32_MIN };

// Whether the operator can take the samples together at this input.
bool has_lanes(const step *current, int32_t input_index);
int32_t lane_of(const use *u, int32_t input_index, int32_t axis);      // or NO_LANE
int32_t axis_in_lane(const use *u, int32_t input_index, int32_t lane); // or ABSENT

// The node as it was at export.
static inline use as_declared(const use *u)
{
    use declared = *u;
    declared.sees_declared = true;
    return declared;
}

static inline value *value_of(const use *u, int32_t input_index)
{
    return &u->values[u->step->inputs[input_index]];
}

static inline bool holds_samples(const value *held)
{
    return held->samples.inner > 0 || held->each;
}

// For a node that reads no samples: notes along which axes its outputs only repeat.
void note_repeats(const use *u);

// Whether an input with no samples, such as a mask, has the same part for each at this place.
bool is_same_for_all(const use *u, int32_t input_index, placing at);

// For one that counts the samples instead, as an index into them does: the step from one to the
// next, as `value` has it. Else 0.
int64_t counting_step(const use *u, int32_t input_index, placing at);

// A shape of the export, with the samples of this call at an axis.
nn_shape for_samples(const use *u, nn_shape shape, int32_t axis);

// As [what comes before a sample's place, `count` samples, what comes after].
nn_shape around(nn_shape shape, placing at, int64_t count);

// [samples, one sample's elements]
nn_tensor samples_first(const use *u, const value *held);

// In a model for one sample, any axis can take the samples.
void move_samples(const use *u, int32_t slot_number, placing to);

// Until the next node that reads it, an input with no samples has its first sample's part for each.
void spread(const use *u, int32_t input_index, placing at, bool broadcasts);

void take_back_spread(value *held);

void run_apart(const use *u);

void run_on_samples(const use *u);
nn_tensor output_for_samples(const use *u, int32_t slot_number);

#endif
