// The training loop.
#include "fit/model/run.h"
#include "fit/tuning/tuning.h"

#include <nngrad/nn.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- One epoch ----------------------------------------------------------------------------------

// The last update can spoil the weights with no loss to show it.
static bool check_weights(run *fit)
{
    nn_state *state = nn_layer_state(fit->changing);
    float *values = NULL;
    size_t capacity = 0;
    bool finite = true;
    for (int32_t i = 0; finite && i < nn_state_count(state); i++) {
        nn_tensor variable = nn_state_variable(state, i);
        int64_t count = nn_element_count(variable);
        if (nn_is_frozen(variable) || !nn_dtype_is_float(nn_dtype_of(variable)))
            continue;
        if (!RESERVE(&fit->to, values, capacity, count + 1) ||
            nn_to_f32(variable, values, count) != NN_OK)
            break;
        for (int64_t j = 0; j < count; j++)
            finite &= isfinite(values[j]) != 0;
    }
    free(values);
    nn_state_destroy(state);
    return finite ? !nn_failed(fit->to.nn) : refuse_non_finite(fit, "a weight is");
}

// Leaves sound weights, the same in every process, for a checkpoint or an evaluation.
static bool settle(run *fit)
{
    return read_losses(fit) && nn_group_synchronize(fit->options.group, fit->changing) == NN_OK &&
           check_weights(fit);
}

static bool wants_more(run *fit, const nn_scores *scores)
{
    nn_progress *progress = &fit->progress;
    progress->seconds = seconds_now() - fit->started;
    progress->scores = scores;
    progress->best_epoch = fit->position.best_epoch;
    double refusals = fit->options.progress && !fit->options.progress(fit->options.user, progress);
    progress->scores = NULL;
    return nn_group_sum(fit->options.group, &refusals, 1) == NN_OK && refusals == 0;
}

static nn_scores score_watched(run *fit)
{
    return fit->course->score(fit, fit->watched_uses);
}

static void keep_best(run *fit)
{
    if (fit->position.best_epoch)
        nn_copy_weights(fit->changing, fit->best);
}

// With no checkpoint to go on from, the model is all that is left of the run.
static bool report_stop(run *fit)
{
    if (fit->best && !fit->checkpoint && !(score_watched(fit).loss < fit->losses.best))
        keep_best(fit);
    return FAIL(&fit->to, NN_ERROR_INTERRUPTED, "stopped in epoch %" PRId64 "%s%s",
                fit->progress.epoch, fit->checkpoint ? "; resume it from " : "",
                fit->checkpoint ? fit->options.checkpoint : "");
}

// A layer whose parameters are all frozen is meant to stay as it is, so a batch norm among those
// keeps its running statistics, and uses them.
static void hold_frozen_statistics(nn_layer *layer)
{
    if (strcmp(nn_layer_kind(layer), "batch_norm") == 0 && nn_layer_parameter_count(layer, false) &&
        !nn_layer_parameter_count(layer, true))
        nn_set_training(layer, false);
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++)
        hold_frozen_statistics(nn_layer_child(layer, i));
}

static bool train_epoch(run *fit)
{
    int64_t count = fit->training_count;
    run_position *at = &fit->position;
    fit->course->start_epoch(fit);
    nn_set_training(fit->model->network, true);
    hold_frozen_statistics(fit->model->network);
    fit->started = seconds_now();
    fit->last_read = 0;
    fit->tokens = 0;
    fit->progress.epoch = at->epoch + 1;
    for (int64_t first = at->samples; at->samples < count;) {
        int64_t size = fit->options.batch * fit->options.accumulate;
        fit->course->update(fit, next_batch_size(count - at->samples, size));
        if (nn_failed(fit->to.nn))
            return false;
        double seconds = seconds_now() - fit->started;
        fit->progress.samples_done = at->samples;
        fit->progress.samples_per_second = (double)(at->samples - first) / seconds;
        fit->progress.tokens_per_second = (double)fit->tokens / seconds;
        if (!wants_more(fit, NULL))
            return settle(fit) && checkpoint_write(fit) && report_stop(fit);
    }
    return settle(fit);
}

static bool is_finished(const run *fit)
{
    const run_position *at = &fit->position;
    return at->epoch >= fit->options.epochs ||
           (fit->best && at->epoch - at->best_epoch >= fit->options.patience);
}

static bool report_results(run *fit, const nn_scores *scores)
{
    unsigned scored = fit->data ? scored_uses(fit->data) : fit->watched_uses;
    nn_scores results = *scores;
    int64_t *epochs_counts = NULL; // which scoring again would free
    keep_best(fit);
    if (fit->best || scored != fit->watched_uses) {
        epochs_counts = fit->model->class_counts;
        fit->model->class_counts = NULL;
        results = fit->course->score(fit, scored);
    }
    fit->progress.last = true;
    fit->progress.results = &results;
    if (!nn_failed(fit->to.nn))
        wants_more(fit, scores);
    fit->progress.results = NULL;
    free(epochs_counts);
    return !nn_failed(fit->to.nn);
}

static bool end_epoch(run *fit)
{
    nn_model *model = fit->model;
    run_position *at = &fit->position;
    nn_scores scores = score_watched(fit);
    if (nn_failed(fit->to.nn) ||
        !RESERVE(&fit->to, model->history, model->history_capacity, at->epoch + 1))
        return false;
    if (!isfinite(scores.loss))
        return refuse_non_finite(fit, "the validation loss is");
    double score = fit->corpus               ? exp(scores.loss)
                   : model_classifies(model) ? scores.accuracy
                                             : scores.rmse;
    model->history[at->epoch] = (epoch_record){fit->progress.loss, scores.loss, score};
    model->epochs_done = ++at->epoch;
    at->samples = 0;
    fit->losses.sum = 0;
    if (fit->best && at->epoch > fit->epochs_too_early && scores.loss < fit->losses.best) {
        fit->losses.best = scores.loss;
        at->best_epoch = at->epoch;
        nn_copy_weights(fit->best, fit->changing);
    }
    release_text_when_due(fit);
    if (!checkpoint_write(fit))
        return false;
    return is_finished(fit) ? report_results(fit, &scores)
                            : wants_more(fit, &scores) || report_stop(fit);
}

// ---- The run ------------------------------------------------------------------------------------

static nn_optimizer *make_optimizer(const run *fit)
{
    static void (*const initializers[])(nn_optimizer_options *, size_t) = {
        [NN_SGD] = nn_sgd_options_init,         [NN_ADAM] = nn_adam_options_init,
        [NN_ADAMW] = nn_adamw_options_init,     [NN_ADAGRAD] = nn_adagrad_options_init,
        [NN_RMSPROP] = nn_rmsprop_options_init,
    };
    const nn_fit_options *given = &fit->options;
    nn_optimizer_options options;
    initializers[given->rule](&options, sizeof options);
    if (given->weight_decay >= 0)
        options.weight_decay = given->weight_decay;
    if (given->momentum >= 0 || given->rule == NN_SGD)
        options.momentum = given->momentum >= 0 ? given->momentum : 0.9;
    nn_optimizer *optimizer = nn_optimizer_create(fit->to.nn, given->rule);
    nn_optimizer_add_layer(optimizer, fit->model->network, NULL, given->rate, &options);
    if (fit->head_rate > 0)
        nn_optimizer_add_layer(optimizer, fit->model->network, fit->model->untrained_head,
                               fit->head_rate, &options);
    nn_schedule_options schedule;
    nn_schedule_options_init(&schedule, sizeof schedule);
    schedule.decay = (nn_decay)given->decay;
    schedule.warmup_steps = given->warmup_steps;
    schedule.steps =
        (int64_t)fmax(1, (double)(given->epochs * updates_per_epoch(fit) - given->warmup_steps));
    if (given->decay == NN_DECAY_STEP) {
        schedule.steps = (schedule.steps + 2) / 3;
        schedule.factor = 0.1;
    }
    if (given->decay || given->warmup_steps)
        nn_set_schedule(optimizer, &schedule);
    return optimizer;
}

static bool prepare(run *fit)
{
    if (!checkpoint_open(fit) || !choose_options(fit))
        return false;
    fit->changing = fit->model->tuned ? changing_variables(fit->model) : fit->model->network;
    fit->pass_samples = INT64_MAX;
    fit->course->prepare(fit);
    fit->model->epochs_done = 0;
    fit->losses.best = INFINITY;
    fit->progress = (nn_progress){.size = sizeof fit->progress,
                                  .epochs = fit->options.epochs,
                                  .samples = fit->training_count,
                                  .options = &fit->options,
                                  .last_layer_rate = fit->head_rate};
    fit->optimizer = make_optimizer(fit);
    compile_steps(fit);
    if (fit->options.patience)
        fit->best = nn_layer_clone(fit->changing);
    hold_text(fit);
    return !nn_failed(fit->to.nn) && checkpoint_prepare(fit) && join_group(fit);
}

static void clean_up(run *fit)
{
    for (int i = 0; i < fit->unread_count; i++)
        nn_release(fit->unread[i].loss);
    release_text(fit);
    feed_destroy(fit->batches);
    nn_arrays_destroy(fit->saved);
    json_decref(fit->saved_settings);
    nn_checkpoint_destroy(fit->checkpoint);
    nn_layer_destroy(fit->best);
    if (fit->model->tuned)
        nn_layer_destroy(fit->changing);
    nn_compiled_destroy(fit->whole_step);
    nn_compiled_destroy(fit->partial_step);
    nn_optimizer_destroy(fit->optimizer);
}

void run_course(run fit, const nn_fit_options *options)
{
    nn_model *model = fit.model;
    fit.to = (reporter){model->to.nn, "training", NULL};
    nn_fit_options_init(&fit.options, sizeof fit.options);
    sized_read(&fit.options, sizeof fit.options, options);
    bool good = check_options(&fit) && prepare(&fit);
    while (good && !is_finished(&fit))
        good = train_epoch(&fit) && end_epoch(&fit);
    if (good)
        keep_best(&fit);
    nn_set_training(model->network, false);
    clean_up(&fit);
}

nn_status nn_fit(nn_model *model, nn_dataset *data, const nn_fit_options *options)
{
    if (model_can_use(model, data))
        run_course((run){.model = model, .data = data, .course = &samples_course}, options);
    return STATUS_OF(model);
}
