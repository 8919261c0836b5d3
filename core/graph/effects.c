// The assignments that computing a loss makes on the way, so that a skipped step can undo them.
#include "graph/effects.h"

#include <stdlib.h>

// What a node's `undo` points to. Its inputs are values of variables, and perhaps another like it.
static const op_def op_undo = {.name = "undo", .form = FORM_ALIAS};

static node *create_undo(nn_context *nn, node *const *inputs, int32_t count)
{
    return node_create(nn, &op_undo, &(tensor_type){.dtype = NN_F32}, 1, inputs, count, NULL, 0);
}

static void push_once(const nn_context *nn, node *subject, node **stack)
{
    if (!subject || subject->walk == nn->walk)
        return;
    subject->walk = nn->walk;
    subject->next = *stack;
    *stack = subject;
}

// A trace answers only for what it builds itself.
static int64_t last_foreign_serial(const nn_context *nn)
{
    return nn->tracing ? nn->trace_began : 0;
}

// ---- Recording ----------------------------------------------------------------------------------

void effects_begin(nn_context *nn)
{
    nn->forward_depth++;
}

void effects_end(nn_context *nn, nn_tensor *outputs, int32_t count)
{
    if (--nn->forward_depth > 0 || nn->replaced.count == 0)
        return;
    node *undo = create_undo(nn, nn->replaced.items, nn->replaced.count);
    for (int32_t i = 0; undo && i < count; i++) {
        outputs[i] = add_alias(nn, &op_identity, outputs[i]);
        node *output = node_of(nn, outputs[i]);
        if (output)
            output->undo = node_retain(undo);
    }
    node_release(nn, undo);
    nodes_release(nn, &nn->replaced);
}

// A newer value may itself hold the cause, and then neither would ever be freed. What lies behind a
// node is older still, so a walk along a chain ends at the previous assignment.
static bool can_hang_on(const node *cause, const node *old)
{
    return old->serial <= cause->serial || old->op == &op_placeholder;
}

static void hang_on(nn_context *nn, node *cause, node *old)
{
    node *undo = create_undo(nn, (node *[]){old, cause->undo}, cause->undo ? 2 : 1);
    if (!undo)
        return;
    node_release(nn, cause->undo);
    cause->undo = undo;
}

void effects_note(nn_context *nn, variable *target, node *source, bool is_users)
{
    bool in_layer = nn->forward_depth > 0;
    if (nn->skipping_optimizers == 0 ||
        !(in_layer || (is_users && nn_dtype_is_float(target->type.dtype))))
        return;
    node *old = variable_value(nn, target);
    if (old && in_layer && LIST_PUSH(&nn->memory, nn->replaced, old))
        node_retain(old);
    node *stack = NULL;
    nn->walk++;
    for (push_once(nn, old && !in_layer ? source : NULL, &stack); stack;) {
        node *subject = stack;
        stack = subject->next;
        if (subject->variable || subject->serial <= last_foreign_serial(nn) ||
            !can_hang_on(subject, old))
            continue;
        if (subject->op->form == FORM_KERNEL || subject->op->form == FORM_REDUCE)
            hang_on(nn, subject, old);
        else
            for (int32_t i = 0; i < subject->input_count; i++)
                push_once(nn, subject->inputs[i], &stack);
    }
}

// ---- Finding ------------------------------------------------------------------------------------

void effects_behind(nn_context *nn, node *loss, int64_t since, node_list *replaced)
{
    node *stack = NULL;
    nn->walk++;
    for (push_once(nn, loss, &stack); stack;) {
        node *subject = stack;
        stack = subject->next;
        if (subject->variable || subject->serial <= since ||
            subject->serial <= last_foreign_serial(nn))
            continue;
        push_once(nn, subject->undo, &stack);
        for (int32_t i = 0; i < subject->input_count; i++) {
            node *input = subject->inputs[i];
            if (subject->op == &op_undo && input->variable)
                (void)LIST_PUSH(&nn->memory, *replaced, input);
            else
                push_once(nn, input, &stack);
        }
    }
    if (replaced->count > 1)
        qsort(replaced->items, (size_t)replaced->count, sizeof(node *), by_serial);
}
