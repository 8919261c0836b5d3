// Learning rates and their schedules, which the device computes, so that no step has to wait.
#include "train/optimizer.h"

#include "base/options.h"

#include <float.h>

static const nn_schedule_options defaults;

void nn_schedule_options_init(nn_schedule_options *options, size_t size)
{
    sized_write(options, size, &defaults, sizeof defaults);
}

// `step` is an integer, counted from the end of the warm-up.
static nn_tensor decay_factor(const nn_schedule_options *schedule, nn_tensor step, nn_dtype dtype)
{
    if (schedule->decay == NN_DECAY_STEP) {
        nn_tensor drops =
            nn_cast(nn_trunc_div(step, integer_literal(step, schedule->steps)), dtype);
        return nn_pow(literal(drops, schedule->factor), drops);
    }
    nn_tensor done = clipped(divided(nn_cast(step, dtype), (double)schedule->steps), 0, 1);
    nn_tensor left = schedule->decay == NN_DECAY_COSINE
                         ? times(plus(nn_cos(times(done, M_PI)), 1), 0.5)
                         : one_minus(done);
    return plus(times(left, 1 - schedule->factor), schedule->factor);
}

nn_tensor scheduled_rate(const nn_optimizer *self, const parameter_group *group)
{
    const nn_schedule_options *schedule = &self->schedule;
    nn_tensor position = self->schedule_position;
    nn_tensor rate = group->rate;
    nn_dtype dtype = nn_dtype_of(rate);
    if (!is_given(position))
        return rate;
    if (schedule->warmup_steps > 0) {
        nn_tensor share =
            divided(plus(nn_cast(position, dtype), 1), (double)schedule->warmup_steps);
        rate = nn_mul(rate, clipped(share, 0, 1));
    }
    if (schedule->decay == NN_DECAY_NONE)
        return rate;
    nn_tensor step = nn_sub(position, integer_literal(position, schedule->warmup_steps));
    return nn_mul(rate, decay_factor(schedule, nn_maximum(step, integer_literal(step, 0)), dtype));
}

static void check_schedule(nn_context *nn, const nn_schedule_options *schedule)
{
    if ((uint32_t)schedule->decay > NN_DECAY_LINEAR)
        fail(nn, NN_ERROR_ARGUMENT, "%d is no nn_decay", (int)schedule->decay);
    if (schedule->warmup_steps < 0 || schedule->warmup_steps > INT32_MAX)
        fail(nn, NN_ERROR_ARGUMENT, "warmup_steps must be from 0 to %d, not %lld", INT32_MAX,
             (long long)schedule->warmup_steps);
    if (schedule->decay != NN_DECAY_NONE && (schedule->steps < 1 || schedule->steps > INT32_MAX))
        fail(nn, NN_ERROR_ARGUMENT, "steps must be from 1 to %d, not %lld", INT32_MAX,
             (long long)schedule->steps);
    if (!(schedule->factor >= 0 && isfinite(schedule->factor)))
        fail(nn, NN_ERROR_ARGUMENT, "factor must be finite and at least 0, not %g",
             schedule->factor);
    if (schedule->decay == NN_DECAY_STEP && schedule->factor == 0)
        fail(nn, NN_ERROR_ARGUMENT, "step decay needs a factor above 0, such as 0.1");
}

nn_status nn_set_schedule(nn_optimizer *optimizer, const nn_schedule_options *options)
{
    if (!optimizer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(optimizer->nn, "set_schedule");
    nn_schedule_options chosen = defaults;
    sized_read(&chosen, sizeof chosen, options);
    check_schedule(c.nn, &chosen);
    nn_tensor position =
        options ? nn_variable(nn_zeros(c.nn, NN_I32, NN_SCALAR_SHAPE)) : NN_NO_TENSOR;
    if (!nn_failed(c.nn)) {
        release_variable(&optimizer->schedule_position);
        optimizer->schedule_position = position;
        optimizer->schedule = chosen;
        traces_invalidate(c.nn);
    }
    return call_end(c);
}

static bool check_group(const nn_optimizer *self, int32_t group)
{
    return (group >= 0 && group < self->groups.count) ||
           REFUSE(self->nn, NN_ERROR_ARGUMENT, "there is no group %d: the optimizer has %d", group,
                  self->groups.count);
}

nn_status nn_set_learning_rate(nn_optimizer *optimizer, int32_t group, double rate)
{
    if (!optimizer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(optimizer->nn, "set_learning_rate");
    if (!(rate >= 0 && isfinite(rate)))
        fail(c.nn, NN_ERROR_ARGUMENT, "the rate must be finite and at least 0, not %g", rate);
    if (group != -1)
        check_group(optimizer, group);
    for (int32_t i = 0; i < optimizer->groups.count; i++) {
        nn_tensor target = optimizer->groups.items[i].rate;
        if (group != -1 && group != i)
            continue;
        float narrow = (float)fmin(rate, FLT_MAX);
        bool is_wide = nn_dtype_of(target) == NN_F64;
        variable_set(target, is_wide ? nn_from_f64(c.nn, &rate, NN_SCALAR_SHAPE)
                                     : nn_from_f32(c.nn, &narrow, NN_SCALAR_SHAPE));
    }
    return call_end(c);
}

double nn_learning_rate(nn_optimizer *optimizer, int32_t group)
{
    if (!optimizer)
        return NAN;
    call c = call_begin(optimizer->nn, "learning_rate");
    double rate = NAN;
    if (check_group(optimizer, group))
        rate = nn_item(scheduled_rate(optimizer, &optimizer->groups.items[group]));
    call_end(c);
    return rate;
}
