// The course of a run on a dataset's samples.
#include "fit/model/run.h"

#include <nngrad/nn.h>

enum { INPUTS, TARGETS, TENSORS };

static nn_tensor loss_of(run *fit, const nn_tensor *tensors)
{
    nn_tensor outputs = model_outputs(fit->model, tensors[INPUTS]);
    if (!model_classifies(fit->model))
        return nn_mse_loss(outputs, tensors[TARGETS], NULL);
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.label_smoothing = fit->options.label_smoothing;
    nn_tensor classes = nn_cast(nn_reshape(tensors[TARGETS], NN_SHAPE(-1)), NN_I32);
    return nn_cross_entropy(outputs, classes, &options);
}

static void suit_device(run *fit)
{
    nn_context *nn = fit->to.nn;
    if (nn_context_device_kind(nn) != NN_DEVICE_GPU || fit->options.group)
        return;
    int64_t samples = next_batch_size(fit->training_count, fit->options.batch);
    nn_scope scope = nn_scope_begin(nn);
    nn_set_training(fit->model->network, false); // so that it assigns and draws nothing
    nn_tensor inputs = nn_zeros(nn, NN_F32, recipe_batch_shape(&fit->model->form, samples));
    nn_suit_device(model_outputs(fit->model, inputs));
    nn_scope_end(scope);
}

static void prepare(run *fit)
{
    suit_device(fit);
    fit->batches = feed_create(fit->model, fit->data, true, fit->options.group);
}

static void start_epoch(run *fit)
{
    const run_position *at = &fit->position;
    row_walk rows = walk_shuffled(fit->data, fit->training_uses,
                                  fit->options.seed + 0x9E3779B97F4A7C15U * (uint64_t)at->epoch);
    skip_rows(&rows, at->samples);
    feed_start(fit->batches, rows, fit->training_count - at->samples, fit->options.batch);
}

static void update(run *fit, int64_t samples)
{
    double per_process = (double)samples / nn_group_size(fit->options.group);
    batch next;
    for (int64_t done = 0; done < samples && feed_next(fit->batches, &next); done += next.whole) {
        nn_scope scope = nn_scope_begin(fit->to.nn);
        learn_from(fit, &(lesson){.tensors = {feed_inputs(fit->batches, &next),
                                              feed_targets(fit->batches, &next)},
                                  .count = next.count,
                                  .whole = next.whole,
                                  .share = (double)next.count / per_process,
                                  .starts_update = done == 0,
                                  .ends_update = done + next.whole >= samples});
        nn_scope_end(scope);
    }
}

static nn_scores score(run *fit, unsigned uses)
{
    return score_uses(fit->model, fit->data, uses, fit->options.group);
}

const course samples_course = {TENSORS, prepare, start_epoch, update, loss_of, score};
