// A network can learn its samples by heart from their texts, before it has found what the other
// columns tell. So with early stopping those train alone at first, for as long as that helps.
#include "fit/model/run.h"

#include <string.h>

enum { FEWEST_EPOCHS = 4 };

void hold_text(run *fit)
{
    const recipe *form = &fit->model->form;
    nn_layer *network = fit->model->network;
    bool has_others = false;
    for (int32_t i = 0; i < form->inputs.count; i++)
        has_others |= !form->inputs.items[i].buckets;
    if (!fit->options.patience || !has_others || !recipe_bag(form).buckets ||
        !nn_layer_child_count(network))
        return;
    nn_layer *first = nn_layer_child(network, 0);
    int64_t own = nn_layer_parameter_count(first, true);
    if (strcmp(nn_layer_kind(first), "bag") != 0 || !own ||
        own == nn_layer_parameter_count(network, true))
        return;
    fit->text_layer = first;
    nn_freeze(first, "*", fit->options.epochs >= FEWEST_EPOCHS);
}

int64_t held_text_parameters(const run *fit)
{
    nn_layer *bag = fit->text_layer;
    return bag ? nn_layer_parameter_count(bag, false) - nn_layer_parameter_count(bag, true) : 0;
}

// The run goes on from its best weights, which thereby are this epoch's.
void release_text_when_due(run *fit)
{
    run_position *at = &fit->position;
    bool stalls = at->epoch - at->best_epoch >= fit->options.patience;
    if (!held_text_parameters(fit) || (!stalls && 2 * at->epoch < fit->options.epochs))
        return;
    nn_freeze(fit->text_layer, "*", false);
    if (!at->best_epoch)
        return;
    nn_copy_weights(fit->model->network, fit->best);
    at->best_epoch = at->epoch;
}

// Also after a failure, which would otherwise block the call.
void release_text(run *fit)
{
    nn_context *nn = fit->to.nn;
    if (!fit->text_layer)
        return;
    error_state failure = {nn_error_code(nn), ""};
    append_text(failure.message, sizeof failure.message, "%s", nn_error_message(nn));
    nn_clear_error(nn);
    nn_freeze(fit->text_layer, "*", false);
    if (failure.code != NN_OK)
        nn_fail(nn, failure.code, failure.message);
}
