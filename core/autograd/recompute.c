// Recomputing in the backward pass: gradient rules read copies of a function's inner nodes. The
// copies start from opaque aliases, so that the planner does not merge them with the originals.
#include "autograd/recompute.h"

#include <nngrad/autograd.h>

static node *find_copy(const replicas *self, const node *original)
{
    int32_t position = table_get(&self->positions, (uint64_t)original->serial);
    return position < 0 ? NULL : self->copies.items[position];
}

// The inputs and the shortcut of a marked node have their copies already.
static node *create_copy(nn_context *nn, const replicas *self, node *original)
{
    if (original->op->form == FORM_SCALAR || original->op->form == FORM_LITERAL)
        return node_retain(original);
    if (!original->recomputed)
        return node_create(nn, &op_opaque, &original->type, 1, &original, 1, NULL, 0);
    node *copy =
        node_create(nn, original->op, original->results, original->result_count, NULL,
                    original->input_count, original->attributes, original->attribute_count);
    if (!copy)
        return NULL;
    copy->origin = original->origin;
    copy->rough = original->rough;
    for (int32_t i = 0; i < copy->input_count; i++)
        copy->inputs[i] = node_retain(find_copy(self, original->inputs[i]));
    if (original->shortcut)
        copy->shortcut = node_retain(find_copy(self, original->shortcut));
    return copy;
}

static bool add_copy(nn_context *nn, replicas *self, node *original)
{
    if (!LIST_RESERVE(&nn->memory, self->copies, self->copies.count + 1))
        return false;
    node *copy = create_copy(nn, self, original);
    if (!copy)
        return false;
    self->copies.items[self->copies.count++] = copy;
    return table_set(&nn->memory, &self->positions, (uint64_t)original->serial,
                     self->copies.count - 1);
}

node *replica_of(nn_context *nn, replicas *self, node *original)
{
    if (!original->recomputed)
        return original;
    if (!LIST_PUSH(&nn->memory, self->stack, original))
        return NULL;
    while (self->stack.count > 0) {
        int32_t height = self->stack.count;
        node *top = self->stack.items[height - 1];
        for (int32_t i = 0; top->recomputed && i <= top->input_count; i++) {
            node *source = i < top->input_count ? top->inputs[i] : top->shortcut;
            if (source && !find_copy(self, source) && !LIST_PUSH(&nn->memory, self->stack, source))
                return NULL;
        }
        if (self->stack.count > height)
            continue;
        self->stack.count--;
        if (!find_copy(self, top) && !add_copy(nn, self, top))
            return NULL;
    }
    return find_copy(self, original);
}

void replicas_free(nn_context *nn, replicas *self)
{
    nodes_release(nn, &self->copies);
    LIST_FREE(&nn->memory, self->copies);
    LIST_FREE(&nn->memory, self->stack);
    table_free(&nn->memory, &self->positions);
}

nn_status nn_recompute(nn_function function, void *user, const nn_tensor *inputs,
                       int32_t input_count, nn_tensor *outputs, int32_t output_count)
{
    nn_context *nn = inputs && input_count > 0 ? inputs[0].context : NULL;
    if (!nn || !function || !outputs || output_count < 1)
        return fail(nn, NN_ERROR_ARGUMENT, "recompute: needs a function, an input and an output");
    call c = call_begin(nn, NULL);
    for (int32_t i = 0; i < output_count; i++)
        outputs[i] = invalid_tensor(nn);
    nn->recompute_depth++;
    if (is_usable(nn))
        function(user, inputs, outputs);
    nn->recompute_depth--;
    // What uses an output reads the original, through an alias that is not marked.
    for (int32_t i = 0; i < output_count; i++)
        outputs[i] = add_alias(nn, &op_identity, outputs[i]);
    return call_return_all(c, outputs, output_count);
}
