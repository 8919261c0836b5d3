// Loops and branches whose course is decided while the graph runs. See docs/loops.md.
#ifndef NNGRAD_LOOP_H
#define NNGRAD_LOOP_H

#include <nngrad/compile.h>

#ifdef __cplusplus
extern "C" {
#endif

// Set `size`, and leave at zero what does not apply.
typedef struct nn_loop_description {
    size_t size;
    // How many trips there are at most, up to INT32_MAX. With 0, the first size of the inputs; a
    // loop with no inputs then needs a count.
    int64_t steps;
    int32_t state_count;  // tensors that each trip hands to the next
    int32_t input_count;  // tensors [steps, ...], of which each trip reads its own row
    int32_t output_count; // tensors [steps, ...], of which each trip writes its own row
    bool stops;           // the body has a last output: a bool that makes this trip the last
    bool reverse;         // goes from the last row to the first; not with `stops`
    // A gradient keeps the states of only about sqrt(steps) trips, and runs the others again.
    bool checkpoint;
} nn_loop_description;

// Calls `body` once, and adds a loop that repeats what it built. The body gets the states and then
// one row of each input. It gives the next states, with the same shapes and dtypes, and then one
// row of each output. A first state that is a plain number takes the dtype that the body makes of
// it, for which the body is called again.
//
// `inputs` has the first states and then the inputs. `outputs` gets the last states, the outputs,
// and with `stops` the i32 number of trips made. It may be the same array. Rows that no trip wrote
// are zero.
//
// `count` is NN_NO_TENSOR for all `steps`, or one integer: the loop covers that many of the first
// rows. A count below 0 or above `steps` is an NN_ERROR_INDEX when the loop runs.
//
// The body may use any tensor and variable from outside, and gradients of any order reach them. It
// may draw random numbers and assign to variables, anew at each trip. Reading a value in it is an
// error, and its handles are freed when it returns.
NN_API nn_status nn_loop(nn_context *nn, nn_function body, void *user,
                         const nn_loop_description *description, nn_tensor count,
                         const nn_tensor *inputs, nn_tensor *outputs);

// The outputs of `if_true` if the one element of the bool `condition` holds, and else those of
// `if_false`, which have the same shapes and dtypes. Each function is called once with `inputs`,
// and may do what a loop's body may. Only the chosen one runs, draws, assigns and passes gradients.
NN_API nn_status nn_cond(nn_tensor condition, nn_function if_true, nn_function if_false, void *user,
                         const nn_tensor *inputs, nn_tensor *outputs, int32_t output_count);

#ifdef __cplusplus
}
#endif

#endif
