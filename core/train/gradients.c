// The gradients that an optimizer holds between the halves of a step: adding to them, reading,
// combining and clipping them.
#include "autograd/reverse.h"
#include "train/optimizer.h"

bool has_gradient(nn_optimizer *self, member *trained)
{
    return mode_read(self->nn, &trained->has_gradient);
}

static void hold(nn_optimizer *self, member *trained, nn_tensor gradient)
{
    if (nn_assign(trained->gradient, cast_like(gradient, trained->gradient)) == NN_OK)
        mode_write(self->nn, &trained->has_gradient, true);
}

// The variables that are not frozen, with room for a gradient for each.
typedef struct trainable {
    member **members;
    nn_tensor *variables;
    nn_tensor *gradients;
    int32_t count;
} trainable;

static trainable list_trainable(nn_optimizer *self)
{
    size_t most = (size_t)self->members.count;
    trainable list = {0};
    list.variables = heap_allocate(heap_of(self->nn), most, 2 * sizeof(nn_tensor) + sizeof(void *));
    if (!list.variables)
        return list;
    list.gradients = list.variables + most;
    list.members = (member **)(list.gradients + most);
    for (size_t i = 0; i < most; i++) {
        member *trained = &self->members.items[i];
        if (nn_is_frozen(trained->variable))
            continue;
        list.members[list.count] = trained;
        list.variables[list.count++] = trained->variable;
    }
    return list;
}

nn_status nn_accumulate(nn_optimizer *optimizer, nn_tensor loss)
{
    if (!optimizer)
        return missing_object(loss.context, "optimizer");
    call c = call_begin(optimizer->nn, "accumulate");
    const node *value = node_of(c.nn, loss);
    if (!value)
        return call_end(c);
    if (shape_count(&value->type.shape) != 1)
        fail(c.nn, NN_ERROR_SHAPE, "the loss is %s, but must have one element: take its mean",
             shape_text(value->type.shape).text);
    check_model(optimizer);
    nn_tensor scale = optimizer->loss_scale;
    trainable list = list_trainable(optimizer);
    reverse_from_loss(is_given(scale) ? nn_mul(upcast(loss), scale) : loss, list.variables,
                      list.count, list.gradients);
    bool reaches_any = false;
    for (int32_t i = 0; i < list.count && !nn_failed(c.nn); i++) {
        if (!is_given(list.gradients[i]))
            continue;
        reaches_any = true;
        nn_tensor gradient = list.gradients[i];
        if (is_given(scale))
            gradient = nn_mul(upcast(gradient), nn_reciprocal(scale));
        if (has_gradient(optimizer, list.members[i]))
            gradient = nn_add(list.members[i]->gradient, gradient);
        hold(optimizer, list.members[i], gradient);
    }
    if (!reaches_any && !optimizer->combine) // other processes may have gradients
        fail(c.nn, NN_ERROR_ARGUMENT,
             "the loss has a gradient for none of the optimizer's %d variables, of which %d are "
             "frozen: was it computed from another model, or detached?",
             optimizer->members.count, optimizer->members.count - list.count);
    heap_free(heap_of(c.nn), list.variables);
    hold_backups(optimizer, loss);
    mode_write(c.nn, &optimizer->is_combined, false);
    nn_want(loss);
    return call_end(c);
}

void nn_discard_gradients(nn_optimizer *optimizer)
{
    if (!optimizer)
        return;
    for (int32_t i = 0; i < optimizer->members.count; i++) {
        variable_cancel(optimizer->members.items[i].gradient);
        mode_write(optimizer->nn, &optimizer->members.items[i].has_gradient, false);
    }
    discard_backups(optimizer);
    mode_write(optimizer->nn, &optimizer->is_combined, false);
}

// ---- Reading and replacing ----------------------------------------------------------------------

static void hold_checked(nn_optimizer *self, member *trained, nn_tensor gradient)
{
    const node *given = node_of(self->nn, gradient);
    nn_shape shape = nn_shape_of(trained->variable);
    if (given && !shape_equal(&given->type.shape, &shape))
        fail(self->nn, NN_ERROR_SHAPE, "the variable is %s, and the gradient is %s",
             shape_text(shape).text, shape_text(given->type.shape).text);
    hold(self, trained, gradient);
}

void nn_set_gradient_combiner(nn_optimizer *optimizer, nn_combine_function combine, void *user)
{
    if (!optimizer)
        return;
    optimizer->combine = combine;
    optimizer->combine_user = user;
    traces_invalidate(optimizer->nn);
}

void combine_gradients(nn_optimizer *self)
{
    if (!self->combine || nn_failed(self->nn) || mode_read(self->nn, &self->is_combined))
        return;
    call c = call_begin(self->nn, "combine_gradients");
    mode_write(c.nn, &self->is_combined, true);
    trainable list = list_trainable(self);
    for (int32_t i = 0; i < list.count; i++)
        if (has_gradient(self, list.members[i]))
            list.gradients[i] = handle_of(c.nn, node_of(c.nn, list.members[i]->gradient));
    if (!nn_failed(c.nn))
        self->combine(self->combine_user, list.variables, list.gradients, list.count);
    for (int32_t i = 0; i < list.count; i++)
        if (is_given(list.gradients[i]))
            hold_checked(self, list.members[i], list.gradients[i]);
    heap_free(heap_of(c.nn), list.variables);
    call_end(c);
}

static member *require_member(nn_optimizer *self, nn_tensor x)
{
    member *found = variable_of(self->nn, x) ? find_member(self, x) : NULL;
    if (!found)
        fail(self->nn, NN_ERROR_ARGUMENT, "the variable is not one of the optimizer's");
    return found;
}

nn_tensor nn_gradient(nn_optimizer *optimizer, nn_tensor variable)
{
    if (!optimizer) {
        missing_object(variable.context, "optimizer");
        return invalid_tensor(variable.context);
    }
    call c = call_begin(optimizer->nn, "gradient");
    combine_gradients(optimizer);
    member *trained = require_member(optimizer, variable);
    if (!trained)
        return call_abandon(c);
    return call_return(c, has_gradient(optimizer, trained) ? trained->gradient
                                                           : nn_zeros_like(trained->gradient));
}

bool nn_holds_gradient(nn_optimizer *optimizer, nn_tensor variable)
{
    if (!optimizer)
        return false;
    call c = call_begin(optimizer->nn, "holds_gradient");
    member *trained = require_member(optimizer, variable);
    bool holds = trained && has_gradient(optimizer, trained);
    if (holds && optimizer->combine && !mode_read(c.nn, &optimizer->is_combined))
        fail(c.nn, NN_ERROR_STATE,
             "this process holds only its own share of a gradient: save between updates");
    return call_end(c) == NN_OK && holds;
}

nn_status nn_set_gradient(nn_optimizer *optimizer, nn_tensor variable, nn_tensor gradient)
{
    if (!optimizer)
        return missing_object(variable.context, "optimizer");
    call c = call_begin(optimizer->nn, "set_gradient");
    member *trained = require_member(optimizer, variable);
    if (trained)
        hold_checked(optimizer, trained, gradient);
    return call_end(c);
}

// ---- Sizes and clipping -------------------------------------------------------------------------

// The sum of a function over every element of the held gradients.
static nn_tensor sum_over_gradients(nn_optimizer *self, nn_tensor (*term)(nn_tensor gradient))
{
    nn_tensor total = NN_NO_TENSOR;
    for (int32_t i = 0; i < self->members.count; i++) {
        member *trained = &self->members.items[i];
        if (!has_gradient(self, trained))
            continue;
        nn_tensor sum = nn_sum(term(held_rows(self, trained).values), NN_ALL_AXES, false);
        total = is_given(total) ? nn_add(total, sum) : sum;
    }
    return is_given(total) ? total : nn_zeros(self->nn, NN_F32, NN_SCALAR_SHAPE);
}

static nn_tensor one_if_not_finite(nn_tensor gradient)
{
    return nn_cast(nn_not(nn_isfinite(gradient)), NN_F32);
}

nn_tensor gradients_are_finite(nn_optimizer *self)
{
    return is_exactly(sum_over_gradients(self, one_if_not_finite), 0);
}

// Squares overflow f32 long before the norm does, so a second sum is taken of shrunken elements,
// and used only then. Small ones are raised first: they add nothing to such a sum, and their
// squares would be subnormal, which is slow.
#define SHRINK 0x1p-80
#define SMALLEST_SHRUNKEN 0x1p20

static nn_tensor shrunken_square(nn_tensor gradient)
{
    nn_tensor size = nn_maximum(nn_abs(gradient), literal(gradient, SMALLEST_SHRUNKEN));
    return nn_square(times(size, SHRINK));
}

static nn_tensor gradient_norm(nn_optimizer *self)
{
    nn_tensor plain = nn_sqrt(sum_over_gradients(self, nn_square));
    nn_tensor huge = times(nn_sqrt(sum_over_gradients(self, shrunken_square)), 1 / SHRINK);
    return nn_where(nn_isfinite(plain), plain, huge);
}

static call begin_clipping(nn_optimizer *self, const char *name, double limit)
{
    call c = call_begin(self->nn, name);
    if (!(limit >= 0))
        fail(c.nn, NN_ERROR_ARGUMENT, "the limit must be at least 0, not %g", limit);
    combine_gradients(self);
    return c;
}

nn_tensor nn_clip_gradient_norm(nn_optimizer *optimizer, double limit)
{
    if (!optimizer)
        return NN_NO_TENSOR;
    call c = begin_clipping(optimizer, "clip_gradient_norm", limit);
    nn_tensor norm = gradient_norm(optimizer);
    nn_tensor ratio = nn_div(nn_scalar(c.nn, limit), plus(norm, 1e-6)); // PyTorch's margin
    nn_tensor applies = nn_and(nn_isfinite(norm), is_below(ratio, 1));
    nn_tensor factor = nn_where(applies, ratio, literal(ratio, 1));
    for (int32_t i = 0; i < optimizer->members.count; i++) {
        member *trained = &optimizer->members.items[i];
        if (has_gradient(optimizer, trained))
            hold(optimizer, trained, nn_mul(trained->gradient, factor));
    }
    norm = call_return(c, norm);
    nn_want(norm);
    return norm;
}

nn_status nn_clip_gradient_values(nn_optimizer *optimizer, double limit)
{
    if (!optimizer)
        return NN_ERROR_ARGUMENT;
    call c = begin_clipping(optimizer, "clip_gradient_values", limit);
    for (int32_t i = 0; i < optimizer->members.count; i++) {
        member *trained = &optimizer->members.items[i];
        if (!has_gradient(optimizer, trained))
            continue;
        gradient_rows rows = held_rows(optimizer, trained);
        nn_tensor gradient = nn_clip_scalar(rows.values, -limit, limit);
        // An infinity stays, since it is what tells that the step is to be skipped.
        if (optimizer->may_skip)
            gradient = nn_where(nn_isinf(rows.values), rows.values, gradient);
        hold(optimizer, trained, whole_gradient(trained, rows.places, gradient));
    }
    return call_end(c);
}
