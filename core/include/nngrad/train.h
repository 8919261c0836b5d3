// Training: optimizers, gradients between the two halves of a step, schedules and metrics.
#ifndef NNGRAD_TRAIN_H
#define NNGRAD_TRAIN_H

#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Optimizers ---------------------------------------------------------------------------------

// The formulas and defaults are PyTorch's. A shared variable counts once. One that is frozen, or
// that the loss does not use, is skipped and has no state. A bf16 or f16 variable is updated
// through an f32 master weight, which follows any assignment to it. A call that makes an optimizer
// returns NULL on failure, and every call accepts NULL.
typedef struct nn_optimizer nn_optimizer;

typedef enum nn_rule {
    NN_SGD = 0,
    NN_ADAM = 1,
    NN_ADAMW = 2,
    NN_ADAGRAD = 3,
    NN_RMSPROP = 4,
    NN_LBFGS = 5
} nn_rule;

// One struct serves all rules. Fill it with the init function of yours.
typedef struct nn_optimizer_options {
    size_t size;
    double weight_decay; // L2, default 0; for AdamW decoupled, default 0.01. Not for L-BFGS
    double momentum;     // SGD and RMSprop; default 0
    double beta1;        // Adam and AdamW; default 0.9
    double beta2;        // Adam and AdamW; default 0.999
    double alpha;        // RMSprop's smoothing; default 0.99
    double epsilon;      // default 1e-8; for AdaGrad 1e-10
    bool nesterov;       // SGD
    bool centered;       // RMSprop
    // L-BFGS
    bool line_search;          // strong Wolfe; default true
    int32_t history;           // default 100
    int32_t iterations;        // in one call, at most; default 20
    int32_t evaluations;       // of the loss in one call; default 0, which means 1.25 * iterations
    double gradient_tolerance; // default 1e-7
    double change_tolerance;   // default 1e-9
    // In a variable of rank 2 or more, a row whose gradient is all zeros keeps its value and its
    // moments. A step then costs an embedding only the rows that it looked up. Default false: SGD
    // and AdaGrad with no momentum or weight decay cost that little anyway. Not for L-BFGS
    bool sparse;
} nn_optimizer_options;

NN_API void nn_sgd_options_init(nn_optimizer_options *options, size_t size);
NN_API void nn_adam_options_init(nn_optimizer_options *options, size_t size);
NN_API void nn_adamw_options_init(nn_optimizer_options *options, size_t size);
NN_API void nn_adagrad_options_init(nn_optimizer_options *options, size_t size);
NN_API void nn_rmsprop_options_init(nn_optimizer_options *options, size_t size);
NN_API void nn_lbfgs_options_init(nn_optimizer_options *options, size_t size);

// Each takes the parameters that the model has now, as group 0. `rate` is the learning rate.
NN_API nn_optimizer *nn_sgd(nn_layer *model, double rate, const nn_optimizer_options *options);
NN_API nn_optimizer *nn_adam(nn_layer *model, double rate, const nn_optimizer_options *options);
NN_API nn_optimizer *nn_adamw(nn_layer *model, double rate, const nn_optimizer_options *options);
NN_API nn_optimizer *nn_adagrad(nn_layer *model, double rate, const nn_optimizer_options *options);
NN_API nn_optimizer *nn_rmsprop(nn_layer *model, double rate, const nn_optimizer_options *options);
NN_API nn_optimizer *nn_lbfgs(nn_layer *model, double rate, const nn_optimizer_options *options);

// An optimizer with no group yet.
NN_API nn_optimizer *nn_optimizer_create(nn_context *nn, nn_rule rule);

// Each adds a group with its own rate and options: a model's parameters that match the pattern, or
// any float variables. One that is in an earlier group moves to this one, which is allowed until it
// has state. L-BFGS takes one group.
NN_API nn_status nn_optimizer_add_layer(nn_optimizer *optimizer, nn_layer *model,
                                        const char *pattern, double rate,
                                        const nn_optimizer_options *options);
NN_API nn_status nn_optimizer_add_variables(nn_optimizer *optimizer, const nn_tensor *variables,
                                            int32_t count, double rate,
                                            const nn_optimizer_options *options);

NN_API nn_context *nn_optimizer_context(const nn_optimizer *optimizer);
NN_API nn_rule nn_optimizer_rule(const nn_optimizer *optimizer);
NN_API int32_t nn_optimizer_group_count(const nn_optimizer *optimizer);

// The variables that it trains, frozen ones too, named "0", "1" and so on. The state of variable i
// is named "state.i." and so on in the next list.
NN_API nn_state *nn_optimizer_variables(nn_optimizer *optimizer);

// All that changes as the optimizer runs, except gradients that wait to be applied: rates, step
// counts, moments, master weights, the schedule's position and the loss scale. Optimizers that were
// set up alike give the same names, shapes and dtypes on every backend, whether or not they have
// taken a step. A frozen variable's moments are listed only if it got some before it was frozen.
NN_API nn_state *nn_optimizer_state(nn_optimizer *optimizer);

NN_API void nn_optimizer_destroy(nn_optimizer *optimizer);

// ---- Steps --------------------------------------------------------------------------------------

// nn_accumulate and nn_apply_gradients in one plan, which computes the loss too. It does not wait.
NN_API nn_status nn_minimize(nn_optimizer *optimizer, nn_tensor loss);

// Builds a loss with one element from the variables' present values.
typedef nn_tensor (*nn_loss_function)(void *user);

// One step of any optimizer, and the only kind that L-BFGS takes: it calls the function many
// times, each in a scope of its own. Returns the loss before the step; NaN on failure. It reads
// values, so it cannot be part of a compiled step.
NN_API double nn_minimize_function(nn_optimizer *optimizer, nn_loss_function loss, void *user);

// Adds the gradients of a loss with one element to those that the optimizer holds. A loss that
// reaches none of its variables is an error, unless a combiner is set.
NN_API nn_status nn_accumulate(nn_optimizer *optimizer, nn_tensor loss);

// Updates each variable that has a gradient, and forgets the gradients, on a failed context too. If
// you clear an error between the halves of a step, discard them: some may not have been computed.
NN_API nn_status nn_apply_gradients(nn_optimizer *optimizer);
NN_API void nn_discard_gradients(nn_optimizer *optimizer);

// The gradient held for one of the optimizer's variables; zeros if there is none. It is f32 for a
// bf16 or f16 variable, as the moments are.
NN_API nn_tensor nn_gradient(nn_optimizer *optimizer, nn_tensor variable);
NN_API nn_status nn_set_gradient(nn_optimizer *optimizer, nn_tensor variable, nn_tensor gradient);

// Whether it holds one. That is an error to ask while processes have yet to combine their shares.
NN_API bool nn_holds_gradient(nn_optimizer *optimizer, nn_tensor variable);

// Scales the held gradients so that their joint L2 norm is at most `limit`, and returns the norm
// that they had. If that is not finite they stay as they are.
NN_API nn_tensor nn_clip_gradient_norm(nn_optimizer *optimizer, double limit);

// Clips each element of the held gradients to [-limit, limit].
NN_API nn_status nn_clip_gradient_values(nn_optimizer *optimizer, double limit);

// Whether a step with an infinite or NaN gradient is skipped. Parameters and optimizer state then
// stay, and what was assigned in computing its losses, such as running statistics, is put back.
// The device decides, so nothing waits. Default false.
NN_API void nn_set_skip_non_finite(nn_optimizer *optimizer, bool skip);

// Dynamic loss scaling, for f16: the backward pass starts from `scale` instead of 1, and gradients
// are divided by it before they are held. A non-finite step is skipped and halves the scale;
// `growth_interval` good ones in a row double it. PyTorch starts with 65536 and 2000. A scale of 0
// turns it off.
NN_API nn_status nn_set_loss_scaling(nn_optimizer *optimizer, double scale,
                                     int32_t growth_interval);

// For training in several processes. The function gets every variable that is not frozen, and its
// held gradient or NN_NO_TENSOR, and replaces the gradients by those combined over all processes.
// It runs once the gradients are first read, clipped or applied, and may read values, unless the
// step is compiled. It reports a failure through the context. NULL removes it.
typedef void (*nn_combine_function)(void *user, const nn_tensor *variables, nn_tensor *gradients,
                                    int32_t count);
NN_API void nn_set_gradient_combiner(nn_optimizer *optimizer, nn_combine_function combine,
                                     void *user);

// ---- Learning rates -----------------------------------------------------------------------------

// Sets the rate of one group, or of all with -1. A compiled step sees the change.
NN_API nn_status nn_set_learning_rate(nn_optimizer *optimizer, int32_t group, double rate);

// The rate that the group's next step will use, schedule included. Waits for the device.
NN_API double nn_learning_rate(nn_optimizer *optimizer, int32_t group);

typedef enum nn_decay {
    NN_DECAY_NONE = 0,
    NN_DECAY_STEP = 1,   // times `factor` after every `steps` steps
    NN_DECAY_COSINE = 2, // from 1 to `factor` along half a cosine of `steps` steps, then level
    NN_DECAY_LINEAR = 3  // the same along a straight line
} nn_decay;

typedef struct nn_schedule_options {
    size_t size;
    nn_decay decay;
    int64_t warmup_steps; // before the decay: step i, from 0, has (i + 1) / warmup_steps
    int64_t steps;
    double factor; // default 0
} nn_schedule_options;

NN_API void nn_schedule_options_init(nn_schedule_options *options, size_t size);

// Multiplies every group's rate by a function of the number of steps taken from now on. The
// schedule advances by itself, also in a compiled step. NULL removes it.
NN_API nn_status nn_set_schedule(nn_optimizer *optimizer, const nn_schedule_options *options);

// ---- Metrics ------------------------------------------------------------------------------------

// Both take scores [..., classes] and integer labels [...]. The prediction is the highest score;
// with a single score, it is class 1 if that logit is above 0. Negative labels are left out.

// The share of right predictions, as an f32 scalar; 0 if there is no label.
NN_API nn_tensor nn_accuracy(nn_tensor scores, nn_tensor labels);

// Counts as i32 [classes, classes]: a row for each label, a column for each prediction.
NN_API nn_tensor nn_confusion_matrix(nn_tensor scores, nn_tensor labels);

#ifdef __cplusplus
}
#endif

#endif
