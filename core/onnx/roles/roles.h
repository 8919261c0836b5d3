// Telling which of a file's tensors were the parameters of the model that was exported.
//
// Exporters lose that: they fold parameters into new tensors, merge equal ones, drop zero biases,
// and store masks and tables beside the weights. What they did is undone by adding steps, so that
// each parameter is stored once, under its own name.
#ifndef ONNX_ROLES_ROLES_H
#define ONNX_ROLES_ROLES_H

#include "onnx/operators/operators.h"

// How the steps use a stored tensor, directly or through steps that only move its elements.
typedef struct usage {
    const char *weight_of;  // an operator that takes it as a weight or bias, or NULL
    const char *setting_of; // one that takes it as a bound, a size, a mask or a starting state
    bool is_used;
    bool is_in_product; // as a matrix or a filter
    bool is_table;      // whose rows are looked up
    bool is_statistic;  // of a batch norm
} usage;

// Gives a role and a reason to each stored tensor that is used, in a copy of a loaded model.
void assign_roles(model *self);

// For each slot, until one is added. NULL on failure.
usage *find_usage(model *self);

static inline void set_role(slot *tensor, role part, const char *reason)
{
    tensor->role = part;
    tensor->reason = reason;
}

// Whether it is a float that has no role yet.
static inline bool is_undecided(const model *self, int32_t slot_number)
{
    const slot *tensor = slot_number == ABSENT ? NULL : &self->slots[slot_number];
    return tensor && tensor->is_stored && tensor->role == ROLE_NONE && holds_floats(tensor);
}

void follow_pytorch_marks(model *self);
void restore_script_names(model *self); // once the roles are given

// The doc_string in which a written initializer keeps its role.
char *role_note(region *memory, role part, const char *reason);

// ---- What names and values suggest --------------------------------------------------------------

bool is_anonymous(const char *name); // an exporter made it up
bool is_named_as_weight(const char *name);
bool is_named_as_buffer(const char *name);
bool is_mask(const nn_array *array);
bool is_sinusoid_table(const nn_array *array);
bool is_filled(const nn_array *array); // with one number

// ---- Copies of parameters -----------------------------------------------------------------------

// Each makes a stored tensor a result of the parameter of this name, which is added unless it is
// there with the right values. They give false for a tensor that cannot be such a copy.
bool restore_transposed(model *self, int32_t copy, const char *name);
bool restore_exponential(model *self, int32_t copy, const char *name);
bool restore_repeated(model *self, int32_t copy, const char *name);
bool restore_looked_up(model *self, int32_t copy, const char *name);
bool restore_looked_up_across(model *self, int32_t copy, const char *name);
bool restore_sliced(model *self, int32_t copy, const char *name);   // only if it is there
bool restore_reshaped(model *self, int32_t copy, const char *name); // only if it is there

// Makes it that parameter itself, or ties it to an equal one of that name.
void name_parameter(model *self, int32_t slot_number, const char *name, const char *reason);

bool is_transpose_of(const nn_array *a, const nn_array *b);

#endif
