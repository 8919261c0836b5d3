// Reading the graph behind a tensor: for exporters, and for tools that draw or count.
#ifndef NNGRAD_INSPECT_H
#define NNGRAD_INSPECT_H

#include <nngrad/autograd.h>
#include <nngrad/loop.h>
#include <nngrad/plugin.h>
#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// The step that makes a tensor. A public op adds one or several, and which ones may change from
// version to version. Each is an instruction or a kernel of plugin.h, has a decomposition, or is:
//
//   data, placeholder   no inputs: a value that was uploaded, or stored without its history
//   scalar, literal     rank 0; attribute 0 is the value
//   iota                each element is its own row-major position
//   identity, detach, opaque, reshape, broadcast   input 0, in the tensor's shape
//   permute             attribute i is the input's axis that becomes axis i
//   slice               attributes: axis, start, step. Input 1, if any, is added to the start
//   assemble            inputs side by side in zeros. Attributes: axis, step, each input's start.
//                       One more input, if any, is added to the start
//   reduce              attributes: an nn_reduction, and a bit for each axis, which is kept
//   loop                see nn_operation_body. One that always makes all its trips has a
//                       decomposition, which repeats the body
typedef struct nn_operation {
    size_t size;
    const char *name;   // lives as long as the context
    const char *kernel; // the kernel's name, or NULL. A scatter's last input is what it writes over
    int32_t instruction; // an nn_opcode, applied element by element; or NN_NONE
    bool has_decomposition;
    int64_t identity; // equal for all the outputs of one step, and for no other step
    int32_t output;   // which of them the tensor is
    int32_t output_count;
    int32_t input_count;
    int32_t attribute_count;
    const nn_number *attributes; // valid while the tensor is
} nn_operation;

// For a variable, these describe its present value.
NN_API nn_status nn_operation_of(nn_tensor x, nn_operation *operation, size_t size);
NN_API nn_tensor nn_operation_input(nn_tensor x, int32_t index);

// Builds all `output_count` outputs of x's step again, from simpler steps.
NN_API nn_status nn_decompose(nn_tensor x, nn_tensor *outputs);

// Builds the body of x's step, a "loop", on new placeholders. The step's inputs are the first
// states, the loop's inputs, what the body uses from outside, and perhaps a count. `parameters`
// gets a placeholder for each, and NN_NO_TENSOR for the count. The step's outputs are the last
// states, the number of trips, and the loop's outputs, among which are values that only a gradient
// needs. `results` gets what the body gives for each: for the trips the stopping test, or
// NN_NO_TENSOR.
NN_API nn_status nn_operation_body(nn_tensor x, nn_loop_description *description, size_t size,
                                   nn_tensor *parameters, int32_t parameter_count,
                                   nn_tensor *results, int32_t result_count);

// For a binding that knows how long its arrays are: these fail unless that is enough for
// nn_apply_op, or for nn_call.
NN_API nn_status nn_check_op_arrays(const nn_op *op, int32_t input_count, int32_t attribute_count,
                                    int32_t output_count);
NN_API nn_status nn_check_call_arrays(const nn_compiled *step, int32_t input_count,
                                      int32_t output_count);

#ifdef __cplusplus
}
#endif

#endif
