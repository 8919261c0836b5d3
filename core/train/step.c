// Applying the held gradients: one step, which the device may skip.
#include "runtime/evaluate.h"
#include "train/optimizer.h"

#include <float.h>
#include <string.h>

static bool is_updated(nn_optimizer *self, member *trained, int32_t group)
{
    return trained->group == group && has_gradient(self, trained) &&
           !nn_is_frozen(trained->variable);
}

// 1 for each of the group's step counts that rises. It is uploaded only when it changes.
static nn_tensor raised_steps(nn_optimizer *self, int32_t index)
{
    nn_context *nn = self->nn;
    parameter_group *group = &self->groups.items[index];
    int32_t count = (int32_t)nn_element_count(group->steps);
    if (!LIST_RESERVE(heap_of(nn), group->raised, 2 * (int64_t)count))
        return invalid_tensor(nn);
    size_t bytes = (size_t)count * sizeof(int32_t);
    int32_t *now = memset(group->raised.items + count, 0, bytes);
    for (int32_t i = 0; i < self->members.count; i++)
        if (is_updated(self, &self->members.items[i], index))
            now[self->members.items[i].position] = 1;
    if (!group->raised_value || memcmp(group->raised.items, now, bytes) != 0) {
        node *uploaded = node_of(nn, nn_from_i32(nn, now, NN_SHAPE(count)));
        node_release(nn, group->raised_value);
        group->raised_value = uploaded ? node_retain(uploaded) : NULL;
        memcpy(group->raised.items, now, bytes);
    }
    return handle_of(nn, group->raised_value);
}

static nn_tensor has_a_gradient_by_row(nn_tensor gradient)
{
    nn_axes rest = {0};
    for (int32_t axis = 1; axis < nn_rank(gradient); axis++)
        rest.axes[rest.count++] = axis;
    return nn_any(nn_not(is_exactly(gradient, 0)), rest, true);
}

static void update_member(nn_optimizer *self, member *trained, nn_tensor factors, nn_tensor allowed)
{
    const nn_optimizer_options *options = &self->groups.items[trained->group].options;
    bool rests = rests_at_zero(self->rule, options);
    bool skips_rows = options->sparse && !rests && nn_rank(trained->variable) >= 2;
    gradient_rows rows = {.values = trained->gradient};
    if (rests || skips_rows)
        rows = held_rows(self, trained);
    rows.values =
        rows_of(rows.values, rows.shared); // each occurrence of a row gets the same update
    if (skips_rows) {
        nn_tensor is_used = has_a_gradient_by_row(rows.values);
        allowed = is_given(allowed) ? nn_and(allowed, is_used) : is_used;
    }
    nn_tensor results[1 + MOST_MOMENTS];
    int32_t moment_count = prepare_moments(self, trained);
    build_update(self, trained, &rows, moment_count, factors, results);
    assign_precise_if(allowed, trained, rows.places, results[0]);
    for (int32_t i = 0; i < moment_count; i++)
        assign_if(allowed, trained->moments[i], rows.places, results[1 + i]);
}

static void update_group(nn_optimizer *self, int32_t index, nn_tensor allowed)
{
    parameter_group *group = &self->groups.items[index];
    nn_tensor factors = group_factors(self->rule, group, scheduled_rate(self, group));
    int32_t updated = 0;
    for (int32_t i = 0; i < self->members.count; i++) {
        member *trained = &self->members.items[i];
        if (!is_updated(self, trained, index))
            continue;
        update_member(self, trained, factors, allowed);
        updated++;
    }
    if (!is_given(group->steps) || updated == 0)
        return;
    bool all = updated == nn_element_count(group->steps);
    nn_tensor rise = all ? integer_literal(group->steps, 1) : raised_steps(self, index);
    assign_if(allowed, group->steps, NN_NO_TENSOR, nn_add(group->steps, rise));
}

static void adapt_loss_scale(nn_optimizer *self, nn_tensor finite)
{
    nn_tensor scale = self->loss_scale;
    nn_tensor zero = integer_literal(self->good_steps, 0);
    nn_tensor good = nn_where(finite, nn_add(self->good_steps, integer_literal(zero, 1)), zero);
    nn_tensor grows = nn_greater_equal(good, integer_literal(good, self->growth_interval));
    nn_tensor raised = nn_where(grows, times(scale, 2), scale);
    nn_tensor next = nn_where(finite, raised, times(scale, 0.5));
    // From zero or infinity, the scale could never come back.
    nn_assign(scale, clipped(next, FLT_MIN, 1 / FLT_MIN));
    nn_assign(self->good_steps, nn_where(grows, zero, good));
}

static void check_first_order(nn_optimizer *self)
{
    if (self->rule == NN_LBFGS)
        fail(self->nn, NN_ERROR_STATE,
             "L-BFGS evaluates the loss many times in a step: use nn_minimize_function");
}

nn_status nn_apply_gradients(nn_optimizer *optimizer)
{
    if (!optimizer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(optimizer->nn, "apply_gradients");
    check_first_order(optimizer);
    combine_gradients(optimizer);
    if (nn_failed(c.nn)) {
        // What a failed run left in their place is an earlier step's.
        nn_discard_gradients(optimizer);
        return call_end(c);
    }
    nn_tensor allowed = optimizer->may_skip ? gradients_are_finite(optimizer) : NN_NO_TENSOR;
    for (int32_t i = 0; i < optimizer->groups.count; i++)
        update_group(optimizer, i, allowed);
    restore_backups_unless(optimizer, allowed);
    optimizer->last_step = c.nn->node_serial;
    nn_tensor position = optimizer->schedule_position;
    if (is_given(position))
        assign_if(allowed, position, NN_NO_TENSOR, nn_add(position, integer_literal(position, 1)));
    if (is_given(optimizer->loss_scale))
        adapt_loss_scale(optimizer, allowed);
    nn_discard_gradients(optimizer);
    // The call's handles go first: while one can reach a variable's old value, that must be kept.
    if (call_end(c) != NN_OK) {
        variables_cancel_all(c.nn);
        return nn_error_code(c.nn);
    }
    return evaluate_pending(c.nn);
}

nn_status nn_minimize(nn_optimizer *optimizer, nn_tensor loss)
{
    if (!optimizer)
        return missing_object(loss.context, "optimizer");
    call c = call_begin(optimizer->nn, "minimize");
    check_first_order(optimizer);
    nn_accumulate(optimizer, loss);
    nn_apply_gradients(optimizer);
    return call_end(c);
}

double nn_minimize_function(nn_optimizer *optimizer, nn_loss_function loss, void *user)
{
    if (!optimizer_is_usable(optimizer))
        return NAN;
    if (!loss) {
        missing_object(optimizer->nn, "loss function");
        return NAN;
    }
    if (optimizer->rule == NN_LBFGS)
        return lbfgs_minimize(optimizer, loss, user);
    nn_scope scope = nn_scope_begin(optimizer->nn);
    nn_tensor value = loss(user);
    nn_minimize(optimizer, value);
    double result = nn_item(value);
    nn_scope_end(scope);
    return result;
}

void nn_set_skip_non_finite(nn_optimizer *optimizer, bool skip)
{
    if (!optimizer || optimizer->skips_non_finite == skip)
        return;
    optimizer->skips_non_finite = skip;
    settle_skipping(optimizer);
    traces_invalidate(optimizer->nn);
}

nn_status nn_set_loss_scaling(nn_optimizer *optimizer, double scale, int32_t growth_interval)
{
    if (!optimizer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(optimizer->nn, "set_loss_scaling");
    check_first_order(optimizer);
    if (scale != 0 && !(scale >= FLT_MIN && scale <= 1 / FLT_MIN && growth_interval >= 1))
        fail(c.nn, NN_ERROR_ARGUMENT, "needs a positive scale and interval, not %g and %d", scale,
             growth_interval);
    nn_tensor made[2] = {0};
    if (scale != 0) {
        made[0] = nn_variable(nn_full(c.nn, NN_F32, NN_SCALAR_SHAPE, scale));
        made[1] = nn_variable(nn_zeros(c.nn, NN_I32, NN_SCALAR_SHAPE));
    }
    if (nn_failed(c.nn)) {
        release_variable(&made[0]);
        return call_end(c);
    }
    release_variable(&optimizer->loss_scale);
    release_variable(&optimizer->good_steps);
    optimizer->loss_scale = made[0];
    optimizer->good_steps = made[1];
    optimizer->growth_interval = growth_interval;
    settle_skipping(optimizer);
    traces_invalidate(c.nn);
    return call_end(c);
}
