// Learning from a batch: the passes that it takes to fit in memory, and reading their losses.
#include "fit/model/run.h"

#include <nngrad/nn.h>

#include <inttypes.h>
#include <math.h>
#include <time.h>

static const double READ_INTERVAL = 0.1; // seconds between reads of the loss, at most

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// ---- Steps --------------------------------------------------------------------------------------

static void apply_gradients(run *fit)
{
    if (fit->options.clip > 0)
        nn_clip_gradient_norm(fit->optimizer, fit->options.clip);
    nn_apply_gradients(fit->optimizer);
}

// After the course's tensors comes the part that their loss has in the update.
static void partial_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    run *fit = user;
    outputs[0] = fit->course->loss(fit, inputs);
    nn_accumulate(fit->optimizer, nn_mul(outputs[0], inputs[fit->course->tensor_count]));
}

static void whole_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    partial_step(user, inputs, outputs);
    apply_gradients(user);
}

void compile_steps(run *fit)
{
    int32_t count = fit->course->tensor_count + 1;
    fit->whole_step = nn_compile(fit->to.nn, whole_step, fit, count, 1);
    fit->partial_step = nn_compile(fit->to.nn, partial_step, fit, count, 1);
}

// ---- Losses -------------------------------------------------------------------------------------

bool refuse_non_finite(const run *fit, const char *what)
{
    return FAIL(&fit->to, NN_ERROR_STATE,
                "%s not finite in epoch %" PRId64 ": try a lower rate, or clipping%s", what,
                fit->position.epoch + 1,
                fit->checkpoint ? ". The checkpoint is left as it was" : "");
}

// The sum is the same however the reads are grouped.
bool read_losses(run *fit)
{
    double sums[UNREAD_LOSSES] = {0};
    for (int i = 0; i < fit->unread_count; i++) {
        if (fit->unread[i].samples > 0)
            sums[i] = nn_item(fit->unread[i].loss) * (double)fit->unread[i].samples;
        nn_release(fit->unread[i].loss);
    }
    nn_group_sum(fit->options.group, sums, fit->unread_count);
    for (int i = 0; i < fit->unread_count; i++)
        fit->losses.sum += sums[i];
    fit->unread_count = 0;
    fit->last_read = seconds_now();
    int64_t counted = fit->corpus ? fit->loss_tokens : fit->position.samples;
    fit->progress.loss = fit->losses.sum / fmax((double)counted, 1);
    return isfinite(fit->losses.sum) ? !nn_failed(fit->to.nn)
                                     : refuse_non_finite(fit, "the loss is");
}

// ---- Passes -------------------------------------------------------------------------------------

// A step that was refused has changed nothing, so it can be tried again in less memory. Recomputing
// comes first, since it leaves the products as large as they were.
static bool use_less_memory(run *fit, int64_t samples)
{
    nn_context *nn = fit->to.nn;
    nn_progress *state = &fit->progress;
    nn_pretrained *pretrained = nn_model_pretrained(fit->model);
    if (nn_error_code(nn) != NN_ERROR_MEMORY || !pretrained)
        return false;
    error_state refusal = {0};
    append_text(refusal.message, sizeof refusal.message, "%s", nn_error_message(nn));
    nn_clear_error(nn);
    if (!state->recomputes) {
        state->recomputes = true;
        return nn_pretrained_set_recompute(pretrained, true) == NN_OK;
    }
    state->split_to = fit->pass_samples = (samples + 1) / 2;
    return samples > 1 ||
           FAIL(&fit->to, NN_ERROR_MEMORY,
                "a single %s does not fit, even with recomputing (see --length, --lora and "
                "--quantize): %s",
                fit->corpus ? "row" : "sample", refusal.message);
}

static nn_tensor run_pass(run *fit, const lesson *given, int64_t first, int64_t count, bool applies)
{
    nn_scope scope = nn_scope_begin(fit->to.nn);
    nn_tensor inputs[MOST_LESSON_TENSORS + 1];
    int32_t last = fit->course->tensor_count;
    for (int32_t i = 0; i < last; i++)
        inputs[i] = count == given->count ? given->tensors[i]
                                          : nn_slice(given->tensors[i], 0, first, first + count, 1);
    inputs[last] = nn_scalar(fit->to.nn, given->share * ((double)count / (double)given->count));
    nn_tensor loss = NN_NO_TENSOR;
    if (!fit->reads_values && !nn_failed(fit->to.nn) &&
        nn_call(applies ? fit->whole_step : fit->partial_step, inputs, &loss) == NN_ERROR_STATE) {
        nn_clear_error(fit->to.nn); // if the cause was another, it comes again
        fit->reads_values = true;
    }
    if (fit->reads_values)
        (applies ? whole_step : partial_step)(fit, inputs, &loss);
    return nn_scope_return(scope, loss);
}

// Gives the mean of the samples' losses.
static nn_tensor run_passes(run *fit, const lesson *given, bool *applied)
{
    nn_tensor mean = NN_NO_TENSOR;
    for (int64_t first = 0; first < given->count;) {
        int64_t left = given->count - first;
        int64_t count = left < fit->pass_samples ? left : fit->pass_samples;
        bool is_all = count == given->count;
        *applied = is_all && given->starts_update && given->ends_update && !fit->options.group;
        nn_tensor loss = run_pass(fit, given, first, count, *applied);
        if (use_less_memory(fit, count))
            continue;
        if (is_all || nn_failed(fit->to.nn))
            return loss;
        loss = nn_mul_scalar(loss, (double)count / (double)given->count);
        mean = first ? nn_add(mean, loss) : loss;
        first += count;
    }
    return mean;
}

void learn_from(run *fit, const lesson *given)
{
    bool applied = false;
    nn_tensor loss = NN_NO_TENSOR;
    if (given->count > 0 && !nn_failed(fit->to.nn))
        loss = nn_keep(run_passes(fit, given, &applied));
    nn_group_set_weight(fit->options.group, 1); // the shares are in the losses already
    if (given->ends_update && !applied)
        apply_gradients(fit);
    fit->unread[fit->unread_count++] = (unread_loss){loss, given->count};
    fit->position.samples += given->whole;
    // A group reads together, so it cannot go by the clock.
    bool is_due =
        fit->options.group ? given->ends_update : seconds_now() - fit->last_read > READ_INTERVAL;
    if (fit->unread_count == UNREAD_LOSSES || is_due)
        read_losses(fit);
}
