// Compiled steps: a function of tensors, traced once and then replayed.
#ifndef NNGRAD_COMPILE_H
#define NNGRAD_COMPILE_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// Builds its outputs from its inputs. It reports a failure through the context.
typedef void (*nn_function)(void *user, const nn_tensor *inputs, nn_tensor *outputs);

typedef struct nn_compiled nn_compiled;

// The function is traced at the first call with each set of shapes, dtypes, layer modes and frozen
// flags. Replays read and advance variables; all else that it captured is constant. Reading a
// value inside it is an error. Returns NULL on failure. The context owns the result.
NN_API nn_compiled *nn_compile(nn_context *nn, nn_function function, void *user,
                               int32_t input_count, int32_t output_count);

// The same for a step that updates whichever variables it is called with. Its first
// `updated_count` inputs must be different variables, which the function does not also capture. The
// function sees their values, and its first `updated_count` outputs are assigned to them, in place.
// nn_call gives NN_NO_TENSOR for those outputs.
NN_API nn_compiled *nn_compile_update(nn_context *nn, nn_function function, void *user,
                                      int32_t input_count, int32_t output_count,
                                      int32_t updated_count);

// Runs the step, and does not wait for the device. The outputs are new handles in the current
// scope; no later call overwrites them. A replay builds no graph and allocates nothing. No gradient
// flows into or out of the step, and asking for one that would is an error: nn_detach says that a
// tensor is meant as a constant. Inside another trace, the function becomes part of that trace.
NN_API nn_status nn_call(nn_compiled *step, const nn_tensor *inputs, nn_tensor *outputs);

NN_API void nn_compiled_destroy(nn_compiled *step);

// Shows the context a typical result of the work to come, such as a batch's loss, and does not
// compute it. If the products behind it are large, and "auto" chose a card that has better matrix
// units through another API, the context moves there with all its tensors. It stays where it is
// once a compiled step has run. Only shapes and the devices' properties decide, never a clock.
NN_API nn_status nn_suit_device(nn_tensor y);

#ifdef __cplusplus
}
#endif

#endif
