// Running a layer on other values than its own, and many layers of one design at once.
#include "graph/context.h"
#include "layers/layer.h"
#include "ops/builder.h"

#include <nngrad/autograd.h>

#include <string.h>

static variable *variable_at_index(const nn_state *state, int32_t index)
{
    return slot_of(nn_state_variable(state, index))->variable;
}

static bool check_values(nn_context *nn, const nn_state *state, const nn_tensor *values,
                         int32_t count)
{
    if (count != nn_state_count(state) || (count > 0 && !values))
        return REFUSE(nn, NN_ERROR_ARGUMENT,
                      "the layer's state has %d variables, but got %d values",
                      nn_state_count(state), values ? count : 0);
    for (int32_t i = 0; i < count; i++) {
        const tensor_type *own = &variable_at_index(state, i)->type;
        const node *given = is_given(values[i]) ? node_of(nn, values[i]) : NULL;
        if (given && !type_equal(own, &given->type))
            fail(nn, own->dtype == given->type.dtype ? NN_ERROR_SHAPE : NN_ERROR_DTYPE,
                 "%s is %s, but value %d is %s", nn_state_name(state, i), type_text(own).text, i,
                 type_text(&given->type).text);
    }
    return is_usable(nn);
}

// Gives the variables the substitutes in `nodes`, which get those that they had.
static void swap_substitute(const nn_state *state, node **nodes, int32_t index)
{
    variable *subject = variable_at_index(state, index);
    node *earlier = subject->substitute;
    subject->substitute = nodes[index];
    nodes[index] = earlier;
}

nn_tensor nn_forward_with(nn_layer *layer, const nn_tensor *values, int32_t count, nn_tensor x)
{
    call c = call_begin(layer ? layer->nn : x.context, "forward_with");
    if (!layer)
        return call_fail(c, NN_ERROR_ARGUMENT, "the layer is NULL");
    nn_state *state = nn_layer_state(layer);
    node **nodes = state && check_values(c.nn, state, values, count)
                       ? heap_allocate(&c.nn->memory, (size_t)count, sizeof(node *))
                       : NULL;
    nn_tensor y = invalid_tensor(c.nn);
    if (nodes) {
        for (int32_t i = 0; i < count; i++) // held by a handle of this call
            nodes[i] = is_given(values[i]) ? node_of(c.nn, add_alias(c.nn, &op_identity, values[i]))
                                           : NULL;
        for (int32_t i = 0; i < count; i++)
            if (is_given(values[i]))
                swap_substitute(state, nodes, i);
        y = nn_forward(layer, x);
        for (int32_t i = count - 1; i >= 0; i--) // backwards, since a shared one is listed again
            if (is_given(values[i]))
                swap_substitute(state, nodes, i);
    }
    heap_free(&c.nn->memory, nodes);
    nn_state_destroy(state);
    return call_return(c, y);
}

// ---- Ensembles ----------------------------------------------------------------------------------

typedef struct ensemble {
    nn_layer *design;
    nn_tensor x;
    int32_t count; // of a member's variables
} ensemble;

static void forward_member(void *user, const nn_tensor *values, nn_tensor *outputs)
{
    const ensemble *self = user;
    outputs[0] = nn_forward_with(self->design, values, self->count, self->x);
}

static bool have_one_design(const nn_layer *a, const nn_layer *b)
{
    bool same = strcmp(a->kind, b->kind) == 0 && a->forward == b->forward &&
                nn_layer_setting_count(a) == nn_layer_setting_count(b) &&
                nn_layer_child_count(a) == nn_layer_child_count(b);
    for (int32_t i = 0; same && i < nn_layer_setting_count(a); i++)
        same = nn_layer_setting(a, i).value == nn_layer_setting(b, i).value;
    for (int32_t i = 0; same && i < nn_layer_child_count(a); i++)
        same = have_one_design(nn_layer_child(a, i), nn_layer_child(b, i));
    return same;
}

// Sets variables[i * members + m] to variable i of member m.
static void list_variables(nn_layer *members, int32_t count, nn_tensor *variables)
{
    nn_context *nn = members->nn;
    int32_t size = nn_layer_child_count(members);
    for (int32_t m = 0; m < size && is_usable(nn); m++) {
        nn_state *state = nn_layer_state(nn_layer_child(members, m));
        if (nn_state_count(state) != count ||
            !have_one_design(nn_layer_child(members, 0), nn_layer_child(members, m)))
            fail(nn, NN_ERROR_ARGUMENT,
                 "the members \"%s\" and \"%s\" differ in more than their values",
                 nn_layer_child_name(members, 0), nn_layer_child_name(members, m));
        for (int32_t i = 0; i < count && is_usable(nn); i++)
            variables[(size_t)i * size + m] =
                handle_of(nn, node_of(nn, nn_state_variable(state, i)));
        nn_state_destroy(state);
    }
}

nn_tensor nn_forward_ensemble(nn_layer *members, nn_tensor x)
{
    call c = call_begin(members ? members->nn : x.context, "forward_ensemble");
    int32_t size = nn_layer_child_count(members);
    ensemble self = {nn_layer_child(members, 0), .x = x};
    nn_state *state = self.design ? nn_layer_state(self.design) : NULL;
    self.count = nn_state_count(state);
    nn_state_destroy(state);
    if (self.count == 0)
        return call_fail(c, NN_ERROR_ARGUMENT, "needs a layer whose children have variables");
    nn_tensor *stacks =
        heap_allocate(&c.nn->memory, (size_t)self.count * ((size_t)size + 1), sizeof *stacks);
    nn_tensor y = invalid_tensor(c.nn);
    if (stacks) {
        nn_tensor *variables = stacks + self.count;
        list_variables(members, self.count, variables);
        for (int32_t i = 0; i < self.count && is_usable(c.nn); i++)
            stacks[i] = nn_stack(variables + (size_t)i * size, size, 0);
        nn_vmap(forward_member, &self, stacks, self.count, &y, 1);
    }
    heap_free(&c.nn->memory, stacks);
    return call_return(c, y);
}
