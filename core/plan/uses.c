// Finds out who uses each value, which decides whether it is worth a place in memory.
#include "plan/planner.h"

#include "base/options.h"

#include <string.h>

nn_kernel kernel_row(const planner *p, int32_t kernel)
{
    nn_kernel row = {0};
    sized_read(&row, sizeof row, p->nn->device.plugin.kernels[kernel]);
    return row;
}

char layout_of(const op_def *op, int32_t input)
{
    const char *letters = op->layouts ? op->layouts : "d";
    size_t last = strlen(letters) - 1;
    return letters[(size_t)input < last ? (size_t)input : last];
}

static void add_use(value *used, const void *group, bool needs_memory)
{
    used->use_count++;
    used->is_shared = used->is_shared || (used->group && used->group != group);
    used->group = used->is_shared ? used : group;
    used->needs_memory = used->needs_memory || needs_memory;
}

static void use_result(planner *p, const value *result)
{
    value *producer = result->inputs[0];
    if (!producer->used_results)
        producer->used_results = scratch(p, producer->result_count, sizeof(value *));
    producer->used_results[result->attributes[0].integer] = result;
}

static bool finds_extreme(const value *self)
{
    return self->op->form == FORM_REDUCE && (self->attributes[0].integer == NN_REDUCE_MIN ||
                                             self->attributes[0].integer == NN_REDUCE_MAX);
}

static bool takes_narrow(const planner *p, const value *user, int32_t input)
{
    return input < 32 && user->kernel != NN_NONE &&
           (kernel_row(p, user->kernel).narrow_inputs >> input & 1);
}

// The order in memory that a user would like an input to have, or NULL.
static const axis_order *order_for(planner *p, const value *user, int32_t input)
{
    static const axis_order channels_last = {{0, 2, 3, 1}};
    if (user->op->form == FORM_KERNEL) {
        char layout = layout_of(user->op, input);
        if (layout == 'c')
            return p->limits.host_memory ? NULL : &channels_last;
        return layout == 'd' ? &row_major : NULL;
    }
    if (user->op->form == FORM_RESHAPE) {
        bool joins_axes = user->type.shape.rank < user->inputs[0]->type.shape.rank;
        return joins_axes && user->needs_memory ? &row_major : NULL;
    }
    if (user->op->form != FORM_PERMUTE || !user->wanted_order)
        return NULL;
    axis_order *order = scratch(p, 1, sizeof *order);
    for (int32_t i = 0; i < user->attribute_count; i++)
        order->axes[i] = (int32_t)user->attributes[user->wanted_order->axes[i]].integer;
    return order;
}

// A value that only the ops of one element-wise expression use is computed once inside that
// expression, however often they use it. All assignments count as one expression: those that have
// something in common end up in one kernel.
void find_uses(planner *p)
{
    for (int32_t i = 0; i < p->wanted->targets.count; i++) {
        if (p->olds[i]) {
            add_use(p->news[i], &p->commits, false);
            add_use(p->olds[i], &p->commits, false);
        } else {
            add_use(p->news[i], &p->results, true);
            p->news[i]->is_output = p->news[i]->needs_dense = p->news[i]->needs_dtype = true;
        }
    }
    for (int32_t i = p->values.count - 1; i >= 0; i--) {
        value *user = p->values.items[i];
        op_form form = user->op->form;
        bool is_view = form == FORM_ALIAS || form == FORM_RESHAPE || form == FORM_PERMUTE ||
                       form == FORM_BROADCAST || form == FORM_SLICE;
        bool needs_memory = form == FORM_KERNEL || (is_view && user->needs_memory);
        if (form == FORM_OUTPUT && user->group)
            use_result(p, user);
        for (int32_t k = 0; user->group && k < user->input_count; k++) {
            add_use(user->inputs[k], form == FORM_MAP ? user->group : user, needs_memory);
            user->inputs[k]->partial_uses +=
                form == FORM_KERNEL && reads_only_written_rows(user, k);
            if (!user->inputs[k]->wanted_order)
                user->inputs[k]->wanted_order = order_for(p, user, k);
            if (finds_extreme(user) || (is_view && user->is_ranked))
                user->inputs[k]->is_ranked = true;
            if (form == FORM_KERNEL && layout_of(user->op, k) == 'd')
                user->inputs[k]->needs_dense = true;
            if (form == FORM_KERNEL ? !takes_narrow(p, user, k) : is_view && user->needs_dtype)
                user->inputs[k]->needs_dtype = true;
        }
    }
}
