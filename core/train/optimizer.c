// An optimizer's life: its options, its groups of variables, and its state by name.
#include "train/optimizer.h"

#include "base/options.h"
#include "graph/context.h"
#include "runtime/evaluate.h"

#include <stdio.h>

// ---- Options ------------------------------------------------------------------------------------

static nn_optimizer_options default_options(nn_rule rule)
{
    return (nn_optimizer_options){.weight_decay = rule == NN_ADAMW ? 0.01 : 0,
                                  .beta1 = 0.9,
                                  .beta2 = 0.999,
                                  .alpha = 0.99,
                                  .epsilon = rule == NN_ADAGRAD ? 1e-10 : 1e-8,
                                  .line_search = true,
                                  .history = 100,
                                  .iterations = 20,
                                  .gradient_tolerance = 1e-7,
                                  .change_tolerance = 1e-9};
}

static void check_options(nn_context *nn, nn_rule rule, double rate,
                          const nn_optimizer_options *options)
{
    const struct {
        const char *name;
        double value;
        double low;
        double end;
    } ranges[] = {
        {"the rate", rate, 0, INFINITY},
        {"weight_decay", options->weight_decay, 0, INFINITY},
        {"momentum", options->momentum, 0, INFINITY},
        {"beta1", options->beta1, 0, 1},
        {"beta2", options->beta2, 0, 1},
        {"alpha", options->alpha, 0, 1},
        {"epsilon", options->epsilon, 0, INFINITY},
        {"history", options->history, 1, INFINITY},
        {"iterations", options->iterations, 1, INFINITY},
        {"evaluations", options->evaluations, 0, INFINITY},
        {"gradient_tolerance", options->gradient_tolerance, 0, INFINITY},
        {"change_tolerance", options->change_tolerance, 0, INFINITY},
    };
    for (int32_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].low && ranges[i].value < ranges[i].end))
            fail(nn, NN_ERROR_ARGUMENT, "%s must be in [%g, %g), not %g", ranges[i].name,
                 ranges[i].low, ranges[i].end, ranges[i].value);
    if (options->momentum != 0 && rule != NN_SGD && rule != NN_RMSPROP)
        fail(nn, NN_ERROR_ARGUMENT, "only SGD and RMSprop take a momentum");
    if (options->nesterov && (rule != NN_SGD || options->momentum == 0))
        fail(nn, NN_ERROR_ARGUMENT, "nesterov needs SGD with a momentum");
    if (options->centered && rule != NN_RMSPROP)
        fail(nn, NN_ERROR_ARGUMENT, "only RMSprop can be centered");
    if (options->sparse && rule == NN_LBFGS)
        fail(nn, NN_ERROR_ARGUMENT, "L-BFGS cannot be sparse");
    if (options->weight_decay != 0 && rule == NN_LBFGS)
        fail(nn, NN_ERROR_ARGUMENT, "L-BFGS takes no weight decay: add it to the loss");
}

// ---- Creating and ending ------------------------------------------------------------------------

static void destroy_owned(owned *link)
{
    nn_optimizer_destroy((nn_optimizer *)link);
}

enum { FIRST_LOSS_SCALE = 65536, LOSS_SCALE_INTERVAL = 2000 }; // PyTorch's

nn_optimizer *nn_optimizer_create(nn_context *nn, nn_rule rule)
{
    if ((uint32_t)rule > NN_LBFGS)
        fail(nn, NN_ERROR_ARGUMENT, "optimizer_create: %d is no nn_rule", (int)rule);
    nn_optimizer *self = nn_failed(nn) ? NULL : heap_allocate(heap_of(nn), 1, sizeof *self);
    if (self) {
        *self = (nn_optimizer){.nn = nn, .rule = rule};
        owned_add(nn, &self->link, destroy_owned);
    }
    if (self && rule != NN_LBFGS && nn_context_precision(nn) == NN_PRECISION_F16 &&
        nn_set_loss_scaling(self, FIRST_LOSS_SCALE, LOSS_SCALE_INTERVAL) != NN_OK) {
        nn_optimizer_destroy(self);
        return NULL;
    }
    return self;
}

static void free_member(member *trained)
{
    variable_cancel(trained->gradient);
    release_variable(&trained->variable);
    release_variable(&trained->gradient);
    release_variable(&trained->master);
    for (int32_t i = 0; i < MOST_MOMENTS; i++)
        release_variable(&trained->moments[i]);
}

static void free_group(nn_context *nn, parameter_group *group)
{
    release_variable(&group->rate);
    release_variable(&group->steps);
    LIST_FREE(heap_of(nn), group->raised);
    node_release(nn, group->raised_value);
}

// A model has one watcher: its newest optimizer.
static void watch_model(nn_optimizer *self, nn_layer *model)
{
    if (self->model)
        self->model->watcher = NULL;
    if (model && model->watcher)
        *model->watcher = NULL;
    if (model)
        model->watcher = &self->model;
    self->model = model;
}

void nn_optimizer_destroy(nn_optimizer *optimizer)
{
    if (!optimizer)
        return;
    nn_context *nn = optimizer->nn;
    traces_invalidate(nn);
    owned_remove(nn, &optimizer->link);
    for (int32_t i = 0; i < optimizer->members.count; i++)
        free_member(&optimizer->members.items[i]);
    for (int32_t i = 0; i < optimizer->groups.count; i++)
        free_group(nn, &optimizer->groups.items[i]);
    for (int32_t i = 0; i < LBFGS_VARIABLE_COUNT; i++)
        release_variable(&optimizer->lbfgs[i]);
    free_backups(optimizer);
    watch_model(optimizer, NULL);
    release_variable(&optimizer->schedule_position);
    release_variable(&optimizer->loss_scale);
    release_variable(&optimizer->good_steps);
    LIST_FREE(heap_of(nn), optimizer->members);
    table_free(heap_of(nn), &optimizer->positions);
    LIST_FREE(heap_of(nn), optimizer->groups);
    heap_free(heap_of(nn), optimizer);
}

nn_context *nn_optimizer_context(const nn_optimizer *optimizer)
{
    return optimizer ? optimizer->nn : NULL;
}

nn_rule nn_optimizer_rule(const nn_optimizer *optimizer)
{
    return optimizer ? optimizer->rule : NN_SGD;
}

int32_t nn_optimizer_group_count(const nn_optimizer *optimizer)
{
    return optimizer ? optimizer->groups.count : 0;
}

// ---- Groups -------------------------------------------------------------------------------------

static uint64_t identity_of(nn_tensor x)
{
    const handle_slot *slot = slot_of(x);
    return slot && slot->variable ? (uint64_t)slot->variable->identity : 0;
}

member *find_member(const nn_optimizer *self, nn_tensor x)
{
    int32_t at = table_get(&self->positions, identity_of(x));
    member *found = at != NN_NONE && at < self->members.count ? &self->members.items[at] : NULL;
    return found && nn_is_same(found->variable, x) ? found : NULL;
}

// Of the gradient and the moments of a variable.
static tensor_type wide_type(nn_tensor x)
{
    return (tensor_type){dtype_register(nn_dtype_of(x)), nn_shape_of(x)};
}

static nn_tensor zero_variable(nn_tensor like)
{
    return variable_create(like.context, constant_full(like.context, wide_type(like), 0));
}

static void check_variables(nn_optimizer *self, const nn_tensor *variables, int32_t count)
{
    nn_context *nn = self->nn;
    if (count < 1 || !variables)
        fail(nn, NN_ERROR_ARGUMENT, "there is no variable to train");
    if (self->rule == NN_LBFGS && self->groups.count > 0)
        fail(nn, NN_ERROR_ARGUMENT, "L-BFGS takes only one group");
    for (int32_t i = 0; i < count && variables && variable_of(nn, variables[i]); i++) {
        const member *known = find_member(self, variables[i]);
        if (!nn_dtype_is_float(nn_dtype_of(variables[i])))
            fail(nn, NN_ERROR_DTYPE, "variable %d is %s, and only floats can be trained", i,
                 nn_dtype_name(nn_dtype_of(variables[i])));
        else if (known && is_given(known->moments[0]))
            fail(nn, NN_ERROR_STATE, "variable %d has state in group %d, so it cannot move", i,
                 known->group);
    }
}

// A new member is in no group yet.
static void add_member(nn_optimizer *self, nn_tensor x)
{
    member added = {.variable = variable_share(x), .gradient = zero_variable(x), .group = NN_NONE};
    heap *memory = heap_of(self->nn);
    if (nn_failed(self->nn) ||
        !table_set(memory, &self->positions, identity_of(x), self->members.count) ||
        !LIST_PUSH(memory, self->members, added))
        free_member(&added);
}

static void add_group(nn_optimizer *self, const nn_tensor *variables, int32_t count, double rate,
                      const nn_optimizer_options *options)
{
    nn_context *nn = self->nn;
    int32_t earlier_members = self->members.count;
    nn_dtype rate_dtype = NN_F32;
    traces_invalidate(nn); // the members' modes may move
    for (int32_t i = 0; i < count; i++) {
        if (!find_member(self, variables[i]))
            add_member(self, variables[i]);
        rate_dtype = nn_dtype_of(variables[i]) == NN_F64 ? NN_F64 : rate_dtype;
    }
    parameter_group group = {.options = *options};
    group.rate = nn_variable(nn_full(nn, rate_dtype, NN_SCALAR_SHAPE, rate));
    if (self->rule == NN_ADAM || self->rule == NN_ADAMW)
        group.steps = nn_variable(nn_zeros(nn, NN_I32, NN_SHAPE(count)));
    if (nn_failed(nn) || !LIST_PUSH(heap_of(nn), self->groups, group)) {
        free_group(nn, &group);
        while (self->members.count > earlier_members)
            free_member(&self->members.items[--self->members.count]);
        return;
    }
    for (int32_t i = 0; i < count; i++) {
        member *trained = find_member(self, variables[i]);
        trained->group = self->groups.count - 1;
        trained->position = i;
        variable_of(nn, variables[i])->is_trained = true;
    }
}

nn_status nn_optimizer_add_variables(nn_optimizer *optimizer, const nn_tensor *variables,
                                     int32_t count, double rate,
                                     const nn_optimizer_options *options)
{
    if (!optimizer_is_usable(optimizer))
        return optimizer_error(optimizer);
    call c = call_begin(optimizer->nn, "optimizer_add_variables");
    nn_optimizer_options chosen = default_options(optimizer->rule);
    sized_read(&chosen, sizeof chosen, options);
    check_options(c.nn, optimizer->rule, rate, &chosen);
    check_variables(optimizer, variables, count);
    // Left pending, the draws of the starting weights would give the first step a plan of its own.
    if (evaluate_pending(c.nn) == NN_OK && (variables || count == 0))
        add_group(optimizer, variables, count, rate, &chosen);
    return call_end(c);
}

nn_status nn_optimizer_add_layer(nn_optimizer *optimizer, nn_layer *model, const char *pattern,
                                 double rate, const nn_optimizer_options *options)
{
    if (!optimizer_is_usable(optimizer))
        return optimizer_error(optimizer);
    call c = call_begin(optimizer->nn, "optimizer_add_layer");
    if (nn_layer_context(model) != c.nn)
        fail(c.nn, NN_ERROR_ARGUMENT, "the model is NULL, or belongs to another context");
    nn_state *parameters = nn_failed(c.nn) ? NULL : nn_layer_parameters(model, pattern);
    int32_t count = nn_state_count(parameters);
    nn_tensor *variables = heap_allocate(heap_of(c.nn), (size_t)count, sizeof *variables);
    for (int32_t i = 0; variables && i < count; i++)
        variables[i] = nn_state_variable(parameters, i);
    if (nn_optimizer_add_variables(optimizer, variables, count, rate, options) == NN_OK && !pattern)
        watch_model(optimizer, model);
    heap_free(heap_of(c.nn), variables);
    nn_state_destroy(parameters);
    return call_end(c);
}

// Every change to a model's layers starts a new trace epoch.
void check_model(nn_optimizer *self)
{
    nn_context *nn = self->nn;
    if (!self->model || self->checked_epoch == nn->trace_epoch)
        return;
    nn_state *state = nn_layer_state(self->model);
    for (int32_t i = 0; i < nn_state_count(state) && !nn_failed(nn); i++) {
        const variable *named = variable_of(nn, nn_state_variable(state, i));
        if (nn_state_is_parameter(state, i) && !named->is_trained && !named->frozen)
            fail(nn, NN_ERROR_STATE,
                 "the model got \"%s\" after its optimizer was made, so nothing trains it: add it "
                 "with nn_optimizer_add_layer, make a new optimizer, or freeze it",
                 nn_state_name(state, i));
    }
    nn_state_destroy(state);
    if (!nn_failed(nn))
        self->checked_epoch = nn->trace_epoch;
}

static nn_optimizer *create_for_model(const char *name, nn_rule rule, nn_layer *model, double rate,
                                      const nn_optimizer_options *options)
{
    call c = call_begin(nn_layer_context(model), name);
    nn_optimizer *self = nn_optimizer_create(c.nn, rule);
    nn_optimizer_add_layer(self, model, NULL, rate, options);
    if (call_end(c) == NN_OK)
        return self;
    nn_optimizer_destroy(self);
    return NULL;
}

// nn_sgd and nn_sgd_options_init, and so on.
#define DEFINE_RULE(name, rule)                                                                    \
    nn_optimizer *nn_##name(nn_layer *model, double rate, const nn_optimizer_options *options)     \
    {                                                                                              \
        return create_for_model(#name, rule, model, rate, options);                                \
    }                                                                                              \
    void nn_##name##_options_init(nn_optimizer_options *options, size_t size)                      \
    {                                                                                              \
        nn_optimizer_options defaults = default_options(rule);                                     \
        sized_write(options, size, &defaults, sizeof defaults);                                    \
    }

DEFINE_RULE(sgd, NN_SGD)
DEFINE_RULE(adam, NN_ADAM)
DEFINE_RULE(adamw, NN_ADAMW)
DEFINE_RULE(adagrad, NN_ADAGRAD)
DEFINE_RULE(rmsprop, NN_RMSPROP)
DEFINE_RULE(lbfgs, NN_LBFGS)

// ---- State --------------------------------------------------------------------------------------

int32_t prepare_moments(nn_optimizer *self, member *trained)
{
    const char *names[MOST_MOMENTS];
    int32_t count = moment_names(self->rule, &self->groups.items[trained->group].options, names);
    for (int32_t i = 0; i < count; i++)
        if (!nn_is_valid(trained->moments[i]))
            trained->moments[i] = zero_variable(trained->variable);
    return count;
}

// Makes the master weight if the member needs one. Returns whether it does.
static bool prepare_master(member *trained)
{
    bool is_narrow = nn_dtype_of(trained->variable) != nn_dtype_of(trained->gradient);
    if (is_narrow && !nn_is_valid(trained->master))
        trained->master = zero_variable(trained->variable);
    return is_narrow;
}

nn_tensor precise_value(member *trained, nn_tensor places)
{
    nn_tensor value = rows_of(trained->variable, places);
    return prepare_master(trained) ? refined(value, rows_of(trained->master, places)) : value;
}

void assign_if(nn_tensor allowed, nn_tensor target, nn_tensor places, nn_tensor value)
{
    if (is_given(allowed))
        value = nn_where(allowed, value, rows_of(target, places));
    nn_assign(target, is_given(places) ? scattered(target, 0, places, value, false) : value);
}

void assign_precise_if(nn_tensor allowed, member *trained, nn_tensor places, nn_tensor value)
{
    assign_if(allowed, trained->variable, places, cast_like(value, trained->variable));
    if (prepare_master(trained))
        assign_if(allowed, trained->master, places, cast_like(value, trained->master));
}

static void add_numbered(nn_state *state, const char *list, int32_t index, const char *name,
                         nn_tensor x)
{
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s.%d", list, index);
    if (is_given(x))
        state_add(state, prefix, name, x, false);
}

nn_state *nn_optimizer_variables(nn_optimizer *optimizer)
{
    if (!optimizer_is_usable(optimizer))
        return NULL;
    call c = call_begin(optimizer->nn, "optimizer_variables");
    nn_state *state = state_create(c.nn);
    for (int32_t i = 0; i < optimizer->members.count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        state_add(state, "", name, optimizer->members.items[i].variable, true);
    }
    call_end(c);
    return state_finish(state);
}

nn_state *nn_optimizer_state(nn_optimizer *optimizer)
{
    if (!optimizer_is_usable(optimizer))
        return NULL;
    call c = call_begin(optimizer->nn, "optimizer_state");
    nn_state *state = state_create(c.nn);
    for (int32_t i = 0; i < optimizer->groups.count; i++) {
        add_numbered(state, "groups", i, "rate", optimizer->groups.items[i].rate);
        add_numbered(state, "groups", i, "steps", optimizer->groups.items[i].steps);
    }
    for (int32_t i = 0; i < optimizer->members.count; i++) {
        member *trained = &optimizer->members.items[i];
        const char *names[MOST_MOMENTS];
        const nn_optimizer_options *options = &optimizer->groups.items[trained->group].options;
        int32_t count = moment_names(optimizer->rule, options, names);
        if (!nn_is_frozen(trained->variable)) {
            prepare_moments(optimizer, trained);
            prepare_master(trained);
        }
        add_numbered(state, "state", i, "master_weight", trained->master);
        for (int32_t j = 0; j < count; j++)
            add_numbered(state, "state", i, names[j], trained->moments[j]);
    }
    if (is_given(optimizer->schedule_position))
        state_add(state, "schedule", "position", optimizer->schedule_position, false);
    if (is_given(optimizer->loss_scale)) {
        state_add(state, "loss_scaling", "scale", optimizer->loss_scale, false);
        state_add(state, "loss_scaling", "good_steps", optimizer->good_steps, false);
    }
    if (optimizer->rule == NN_LBFGS && optimizer->groups.count > 0)
        lbfgs_add_state(optimizer, state);
    call_end(c);
    return state_finish(state);
}
