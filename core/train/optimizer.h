// What an optimizer is made of, and what the folder's files need from each other.
#ifndef TRAIN_OPTIMIZER_H
#define TRAIN_OPTIMIZER_H

#include "base/table.h"
#include "graph/variable.h"
#include "layers/state.h"
#include "ops/pointwise.h"

#include <nngrad/train.h>

enum { MOST_MOMENTS = 3 };

// One trained variable. Its gradient and moments are f32 if it is bf16 or f16.
typedef struct member {
    nn_tensor variable;
    nn_tensor gradient;   // a variable, whose value counts only while `has_gradient`
    int32_t has_gradient; // a mode
    int32_t group;
    int32_t position;                // in its group's `steps`
    nn_tensor moments[MOST_MOMENTS]; // variables, made when they are first needed
    nn_tensor master;                // likewise, for bf16 and f16: the value before it was rounded
} member;

typedef struct parameter_group {
    nn_optimizer_options options;
    nn_tensor rate;  // a variable: f64 if a member is, else f32
    nn_tensor steps; // of Adam: an i32 variable with each member's count of updates
    // Which counts the last step raised, on the host and on the device. Only made once a step has
    // left a member out.
    LIST(int32_t) raised;
    node *raised_value;
} parameter_group;

typedef struct backup backup;

enum { LBFGS_VARIABLE_COUNT = 7 };

struct nn_optimizer {
    owned link;
    nn_context *nn;
    nn_rule rule;
    LIST(member) members;
    table positions; // of those, by their variables' identities; some may be out of date
    LIST(parameter_group) groups;
    nn_layer *model;       // or NULL: the last one of which it took every parameter
    int64_t checked_epoch; // the context's trace epoch when that was last looked at

    nn_schedule_options schedule;
    nn_tensor schedule_position; // an i32 variable, or NN_NO_TENSOR with no schedule

    bool skips_non_finite;
    nn_tensor loss_scale; // an f32 variable, or NN_NO_TENSOR with no loss scaling
    nn_tensor good_steps; // an i32 variable: finite steps since the scale last changed
    int32_t growth_interval;
    bool may_skip; // for either reason
    backup *backups;
    int32_t held_backups; // a mode
    int64_t last_step;    // the last serial when gradients were last applied

    nn_combine_function combine;
    void *combine_user;
    int32_t is_combined; // a mode

    nn_tensor lbfgs[LBFGS_VARIABLE_COUNT];
};

static inline bool optimizer_is_usable(const nn_optimizer *self)
{
    return self && !nn_failed(self->nn);
}

// What a call returns when the optimizer is not usable.
static inline nn_status optimizer_error(const nn_optimizer *self)
{
    return self ? nn_error_code(self->nn) : NN_ERROR_ARGUMENT;
}

// ---- optimizer.c

// The member for this variable, or NULL.
member *find_member(const nn_optimizer *self, nn_tensor x);

// Fails if the model has gained a parameter that no optimizer trains.
void check_model(nn_optimizer *self);

// Makes the moments that the member lacks, as zeros. Returns how many it has.
int32_t prepare_moments(nn_optimizer *self, member *trained);

// The member's value in its wide type, with the digits that its variable has no room for. Here and
// below, `places` are those of a gradient_rows, or NN_NO_TENSOR for the whole.
nn_tensor precise_value(member *trained, nn_tensor places);

// `allowed` is a bool that broadcasts to the value, or NN_NO_TENSOR for always.
void assign_if(nn_tensor allowed, nn_tensor target, nn_tensor places, nn_tensor value);
void assign_precise_if(nn_tensor allowed, member *trained, nn_tensor places, nn_tensor value);

// ---- sparse.c

// A held gradient as n of its rows, outside which it is zero. All three are [n, ...]. If it is not
// known to be so, `values` is the whole gradient, and the others are NN_NO_TENSOR.
typedef struct gradient_rows {
    nn_tensor places; // each element's row, which may occur several times
    nn_tensor values; // a row's gradient at one of its occurrences, and zeros at the others
    nn_tensor shared; // that occurrence
} gradient_rows;

gradient_rows held_rows(nn_optimizer *self, const member *trained);
nn_tensor rows_of(nn_tensor x, nn_tensor places);
nn_tensor whole_gradient(const member *trained, nn_tensor places, nn_tensor values);

// ---- backups.c

// Brings `may_skip` up to date.
void settle_skipping(nn_optimizer *self);

// Keeps what computing this loss has overwritten, unless the step has an earlier value already.
void hold_backups(nn_optimizer *self, nn_tensor loss);
void restore_backups_unless(nn_optimizer *self, nn_tensor allowed);
void discard_backups(nn_optimizer *self);
void free_backups(nn_optimizer *self);

// ---- rules.c

// PyTorch's names for the moments that a rule keeps with these options. Returns their number.
int32_t moment_names(nn_rule rule, const nn_optimizer_options *options, const char **names);

// What the updates of a group's members share, given the rate of this step.
nn_tensor group_factors(nn_rule rule, const parameter_group *group, nn_tensor rate);

// Whether an update with a gradient of zero changes nothing.
bool rests_at_zero(nn_rule rule, const nn_optimizer_options *options);

// The member's next value in its wide type, and then those of its moments.
void build_update(nn_optimizer *self, member *trained, const gradient_rows *rows,
                  int32_t moment_count, nn_tensor factors, nn_tensor *results);

// ---- gradients.c

bool has_gradient(nn_optimizer *self, member *trained);

// Runs the combine function, unless that has seen the held gradients.
void combine_gradients(nn_optimizer *self);

// A bool scalar.
nn_tensor gradients_are_finite(nn_optimizer *self);

// ---- schedule.c

nn_tensor scheduled_rate(const nn_optimizer *self, const parameter_group *group);

// ---- lbfgs.c

void lbfgs_add_state(nn_optimizer *self, nn_state *state);
double lbfgs_minimize(nn_optimizer *self, nn_loss_function loss, void *user);

#endif
