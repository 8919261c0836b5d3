// An optimizer's part of a checkpoint: its state, which of its variables are frozen, and the
// gradients that wait to be applied.
//
// A variable gets its state when it is first trained. So a file may have state that the optimizer
// has not made yet, and lack some that it has.
#include "formats/weights/weights.h"

#include <nngrad/ops.h>

#include <stdlib.h>
#include <string.h>

#define FROZEN_NAME "nngrad.frozen.%s"
#define GRADIENT_NAME "nngrad.gradient.%s.%d"
#define STATE_PREFIX "state."

// The optimizer's present flags, which the caller frees.
static bool *frozen_flags(const reporter *to, nn_optimizer *optimizer, int32_t *count)
{
    nn_state *variables = nn_optimizer_variables(optimizer);
    *count = nn_state_count(variables);
    bool *frozen = allocate(to, (size_t)*count, sizeof *frozen);
    for (int32_t i = 0; frozen && i < *count; i++)
        frozen[i] = nn_is_frozen(nn_state_variable(variables, i));
    nn_state_destroy(variables);
    return frozen;
}

void exchange_frozen_flags(nn_optimizer *optimizer, bool *frozen)
{
    nn_state *variables = nn_optimizer_variables(optimizer);
    for (int32_t i = 0; i < nn_state_count(variables); i++) {
        bool was_frozen = nn_is_frozen(nn_state_variable(variables, i));
        nn_set_frozen(nn_state_variable(variables, i), frozen[i]);
        frozen[i] = was_frozen;
    }
    nn_state_destroy(variables);
}

void store_frozen_flags(nn_optimizer *optimizer, const char *name, nn_arrays *arrays)
{
    int32_t count;
    bool *frozen = frozen_flags(&arrays->to, optimizer, &count);
    char *key = format_text(&arrays->to, FROZEN_NAME, name);
    nn_arrays_add_data(arrays, key, frozen, NN_BOOL, NN_SHAPE(count));
    free(key);
    free(frozen);
}

bool move_gradients(nn_optimizer *optimizer, const char *name, nn_arrays *arrays, gradient_move way)
{
    nn_scope scope = nn_scope_begin(arrays->to.nn);
    nn_state *variables = nn_optimizer_variables(optimizer);
    if (way == RESTORE_GRADIENTS && !nn_failed(arrays->to.nn))
        nn_discard_gradients(optimizer);
    for (int32_t i = 0; i < nn_state_count(variables); i++) {
        nn_tensor variable = nn_state_variable(variables, i);
        char *key = format_text(&arrays->to, GRADIENT_NAME, name, i);
        const nn_array *stored = way != STORE_GRADIENTS && nn_arrays_has(arrays, key)
                                     ? nn_arrays_get(arrays, key)
                                     : NULL;
        if (way == STORE_GRADIENTS && nn_holds_gradient(optimizer, variable))
            nn_arrays_add(arrays, key, nn_gradient(optimizer, variable));
        else if (stored && !shapes_equal(stored->shape, nn_shape_of(variable)))
            report(&arrays->to, NN_ERROR_FORMAT, "\"%s\" has another shape than its variable", key);
        else if (stored && way == RESTORE_GRADIENTS)
            nn_set_gradient(optimizer, variable, nn_arrays_tensor(arrays, key));
        free(key);
    }
    nn_state_destroy(variables);
    nn_scope_end(scope);
    return !nn_failed(arrays->to.nn);
}

// ---- Loading ------------------------------------------------------------------------------------

typedef struct loading {
    nn_arrays *arrays;
    nn_optimizer *optimizer;
    char *prefix;
    int32_t count;   // of variables
    bool *frozen;    // for each, when the file was saved
    bool *stateless; // for each: the file has no state for it
    bool infers;     // the file has no flags, but its state shows what was being trained
} loading;

// The variable whose state this is, or -1.
static int32_t owner_of(const loading *self, const char *name)
{
    size_t skipped = strlen(STATE_PREFIX);
    long index = strncmp(name, STATE_PREFIX, skipped) == 0 ? strtol(name + skipped, NULL, 10) : -1;
    return index >= 0 && index < self->count ? (int32_t)index : -1;
}

static void find_state(loading *self)
{
    size_t skipped = strlen(self->prefix);
    for (int32_t i = 0; i < self->count; i++)
        self->stateless[i] = true;
    for (int32_t i = 0; i < nn_arrays_count(self->arrays); i++) {
        const char *name = nn_arrays_name(self->arrays, i);
        int32_t owner = strncmp(name, self->prefix, skipped) ? -1 : owner_of(self, name + skipped);
        if (owner < 0)
            continue;
        self->stateless[owner] = self->frozen[owner] = false;
        self->infers = true;
    }
}

static bool read_flags(loading *self, const char *key)
{
    if (!nn_arrays_has(self->arrays, key))
        return true;
    const nn_array *flags = nn_arrays_get(self->arrays, key);
    if (!flags)
        return false;
    if (flags->dtype != NN_BOOL || !shapes_equal(flags->shape, NN_SHAPE(self->count)))
        return BAD_FILE(&self->arrays->to,
                        "\"%s\" is %s %s, but must be a bool for each of the optimizer's %d "
                        "variables",
                        key, nn_dtype_name(flags->dtype), shape_text(flags->shape).text,
                        self->count);
    for (int32_t i = 0; i < self->count; i++)
        self->frozen[i] = ((const uint8_t *)flags->data)[i] != 0;
    self->infers = false;
    return true;
}

// The state that the optimizer would list with these flags.
static nn_state *state_under(nn_optimizer *optimizer, bool *frozen)
{
    exchange_frozen_flags(optimizer, frozen);
    nn_state *state = nn_optimizer_state(optimizer);
    exchange_frozen_flags(optimizer, frozen);
    return state;
}

// A variable that was trained and then frozen has state, which listing it thawed brings about.
static void make_state_of_frozen(const loading *self)
{
    bool *untrained = allocate(&self->arrays->to, (size_t)self->count, sizeof *untrained);
    for (int32_t i = 0; untrained && i < self->count; i++)
        untrained[i] = self->frozen[i] && self->stateless[i];
    if (untrained)
        nn_state_destroy(state_under(self->optimizer, untrained));
    free(untrained);
}

// State that did not exist yet starts from zero, as does a master weight that the file lacks.
static bool stage_absent(staged *stage, loading *self, const char *name, nn_tensor variable)
{
    int32_t owner = owner_of(self, name);
    bool is_master = has_suffix(name, ".master_weight");
    bool is_untrained =
        owner >= 0 && self->stateless[owner] && (self->frozen[owner] || self->infers);
    if (!is_master && !is_untrained)
        return BAD_FILE(&self->arrays->to, "the optimizer does not fit: \"%s%s\" is missing",
                        self->prefix, name);
    if (!is_master)
        self->frozen[owner] = true;
    return stage_value(stage, &self->arrays->to, variable, nn_zeros_like(variable));
}

static bool stage_listed(staged *stage, loading *self)
{
    const reporter *to = &self->arrays->to;
    nn_load_options options = {
        .size = sizeof options, .prefix = self->prefix, .allow_missing = true};
    nn_state *state = state_under(self->optimizer, self->frozen);
    bool good = stage_hold(stage, to, state) && stage_state(stage, self->arrays, state, &options);
    for (int32_t i = 0; good && i < nn_state_count(state); i++) {
        const char *name = nn_state_name(state, i);
        char *key = format_text(to, "%s%s", self->prefix, name);
        good = key && (nn_arrays_has(self->arrays, key) ||
                       stage_absent(stage, self, name, nn_state_variable(state, i)));
        free(key);
    }
    return good;
}

bool stage_optimizer(staged *stage, nn_arrays *arrays, const char *name, nn_optimizer *optimizer,
                     bool **frozen)
{
    const reporter *to = &arrays->to;
    loading self = {
        .arrays = arrays, .optimizer = optimizer, .prefix = format_text(to, "%s.", name)};
    *frozen = self.frozen = frozen_flags(to, optimizer, &self.count);
    self.stateless = allocate(to, (size_t)self.count, sizeof *self.stateless);
    char *key = format_text(to, FROZEN_NAME, name);
    bool good = self.prefix && self.frozen && self.stateless && key;
    if (good)
        find_state(&self);
    good = good && read_flags(&self, key);
    if (good)
        make_state_of_frozen(&self);
    good = good && stage_listed(stage, &self) &&
           move_gradients(optimizer, name, arrays, CHECK_GRADIENTS);
    free(key);
    free(self.stateless);
    free(self.prefix);
    return good;
}
