// What the marks of PyTorch's default exporter say of the model that was exported.
#ifndef ONNX_ROLES_PYTORCH_H
#define ONNX_ROLES_PYTORCH_H

#include "onnx/roles/roles.h"

// A parameter, buffer or constant of the exported model.
typedef struct source {
    const char *name;
    role role;
    bool is_held;    // by the file, in any form
    bool is_stored;  // under its own name
    bool is_used;    // its values reach a tensor that can train
    int32_t tied_to; // the source that its module was called with in its place, or ABSENT
} source;

typedef struct reading {
    model *model;
    names targets; // numbered as the sources are
    names placeholders;
    source *sources;
    int32_t *of_placeholder;
    bool has_folded;
} reading;

// Kinds of PyTorch's calls.
#define RESHAPING "view reshape unsqueeze squeeze flatten clone alias contiguous "
#define REPEATING "expand repeat tile broadcast_to "
#define FILLING "zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full "
#define CUTTING "select slice narrow getitem view_as_complex complex real imag "
#define LOOKING_UP "embedding index index_select "

// Takes the next 'quoted' text off a Python list.
bool next_quoted(const char **list, span *item);

// The source that a tensor is, or the first parameter that it was folded from. Else ABSENT.
int32_t source_of(const reading *r, int32_t slot_number);

// Whether a value is named after one of these calls, as "expand" and "expand_3" are.
bool is_call_among(span name, const char *calls);

// A copy that was taken apart from an equal one has its name, then a dot and a number.
bool is_result_of(const slot *tensor, const char *calls);

// Whether all that a tensor was folded from is sources, unnamed values, and results of these calls.
bool went_only_through(const reading *r, const slot *tensor, const char *calls);

// Gives each call back the parameters that it had before equal ones were merged, or zeros dropped.
void follow_calls(reading *r);

#endif
