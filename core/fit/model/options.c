// The options of nn_fit: checking them, and choosing those that the user left open.
#include "fit/model/run.h"
#include "fit/tuning/tuning.h"

#include <math.h>
#include <string.h>

static const nn_fit_options default_options = {.size = sizeof default_options,
                                               .batch = NN_FIT_CHOOSE,
                                               .accumulate = 1,
                                               .warmup_steps = NN_FIT_CHOOSE,
                                               .rate = NN_FIT_CHOOSE,
                                               .weight_decay = -1,
                                               .momentum = -1,
                                               .clip = NN_FIT_CHOOSE,
                                               .rule = NN_ADAMW,
                                               .decay = NN_FIT_CHOOSE};

void nn_fit_options_init(nn_fit_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

static bool in_range(int64_t value, int64_t least)
{
    return value >= least && value <= INT32_MAX;
}

bool check_options(const run *fit)
{
    const nn_fit_options *given = &fit->options;
    if (!in_range(given->epochs, 0) || !in_range(given->accumulate, 1) ||
        (given->batch != NN_FIT_CHOOSE && !in_range(given->batch, 1)) ||
        !in_range(given->warmup_steps, NN_FIT_CHOOSE) || given->patience < 0)
        return BAD_ARGUMENT(&fit->to,
                            "epochs, batch, accumulation, warm-up or patience is out of range");
    if (!((given->rate >= 0 || given->rate == NN_FIT_CHOOSE) &&
          (given->clip >= 0 || given->clip == NN_FIT_CHOOSE) && given->label_smoothing >= 0) ||
        !isfinite(given->rate + given->clip + given->weight_decay + given->momentum))
        return BAD_ARGUMENT(&fit->to, "rate, clip, decay, momentum or smoothing is out of range");
    if ((unsigned)given->rule >= NN_LBFGS || given->decay < NN_FIT_CHOOSE ||
        given->decay > NN_DECAY_LINEAR)
        return BAD_ARGUMENT(&fit->to, "the rule or the schedule is not one that it can use");
    if (given->momentum >= 0 && given->rule != NN_SGD && given->rule != NN_RMSPROP)
        return BAD_ARGUMENT(&fit->to, "only SGD and RMSprop take a momentum");
    if (!nn_layer_parameter_count(fit->model->network, true))
        return BAD_ARGUMENT(&fit->to, "the model has no parameter that is not frozen");
    return fit->corpus || count_rows(fit->data, USES_LEARNING) ||
           BAD_ARGUMENT(&fit->to, "the data was not read for training");
}

int64_t updates_per_epoch(const run *fit)
{
    int64_t count = fit->training_count;
    int64_t size = fit->options.batch * fit->options.accumulate;
    return count / size + (count < size || count % size > 1);
}

// ---- Rates --------------------------------------------------------------------------------------

static const double USUAL_RATE = 1e-3;
static const double ADAPTER_RATE = 5e-4;
static const double HEAD_RATE = 5e-3;
static const double TEXT_HEAD_RATE = 1e-3; // such a head may have two layers

// Adam moves every weight by about the rate, whatever its gradient. What pretrained weights bear
// grows with their size, and falls with their number. This gives 5e-5 for torchvision's ResNet-18.
static const double BEARABLE_CHANGE = 5;

// To one digit, so that devices which round differently agree.
static double rounded(double rate)
{
    double unit = pow(10, -floor(log10(rate)));
    return round(rate * unit) / unit;
}

static bool has_adapters(nn_layer *layer)
{
    bool found = strcmp(nn_layer_kind(layer), "lora") == 0;
    for (int32_t i = 0; !found && i < nn_layer_child_count(layer); i++)
        found = has_adapters(nn_layer_child(layer, i));
    return found;
}

static double pretrained_rate(nn_layer *network, double typical_weight)
{
    if (has_adapters(network))
        return ADAPTER_RATE;
    double count = (double)nn_layer_parameter_count(network, false);
    if (!(typical_weight > 0)) // they are too few to tell
        return USUAL_RATE;
    return rounded(fmin(BEARABLE_CHANGE * typical_weight / sqrt(count), USUAL_RATE));
}

static void choose_rate(run *fit, weight_survey weights)
{
    nn_fit_options *options = &fit->options;
    if (options->rate != NN_FIT_CHOOSE)
        return;
    options->rate = USUAL_RATE;
    if (!weights.pretrained)
        return;
    if (fit->model->untrained_head)
        fit->head_rate = fit->model->form.tokens ? TEXT_HEAD_RATE : HEAD_RATE;
    if (options->rule != NN_SGD)
        options->rate = pretrained_rate(fit->model->network, weights.typical);
}

// ---- Length -------------------------------------------------------------------------------------

typedef struct run_length {
    double updates;
    double fewest_epochs;
    double most_epochs;
} run_length;

// A small table needs hundreds of epochs for the updates that a large dataset gets in a few.
// Pretrained weights need few updates, and a falling rate ends them well with no samples set aside.
static const run_length from_scratch = {4000, 5, 500};
static const run_length fine_tuning = {200, 3, 20};

// Fewer samples have none to spare, and are more often a truth table than measurements.
enum { FEWEST_TO_STOP_EARLY = 20, PATIENCE_SHARE = 5 };

// The final score must come from samples that chose nothing. So the validation samples choose the
// epoch only if there are test samples too.
static bool assign_samples(run *fit, bool stops_early)
{
    const nn_dataset *data = fit->data;
    bool validates = count_rows(data, USE_VALIDATION) > 0;
    bool sets_aside = stops_early && !(validates && count_rows(data, USE_TEST));
    fit->training_uses = sets_aside ? USE_TRAINING : USES_LEARNING;
    fit->watched_uses = sets_aside ? USE_SPARE : validates ? USE_VALIDATION : USES_LEARNING;
    fit->training_count = count_rows(data, fit->training_uses);
    return count_rows(data, fit->watched_uses) ||
           BAD_ARGUMENT(&fit->to, "early stopping needs a class with a sample to spare");
}

// A few samples choose badly. They may happen to favour a network that has hardly begun to learn,
// so none is kept before it has had its first updates; or one that has learned noise, which weight
// decay slows down. That counts for less the more samples there are.
static void steady_early_stopping(run *fit)
{
    const double first_updates = 50;
    const double decay_by_samples = 200;
    nn_fit_options *options = &fit->options;
    fit->epochs_too_early = (int64_t)(first_updates / (double)updates_per_epoch(fit));
    if (options->weight_decay < 0 && options->rule == NN_ADAMW)
        options->weight_decay = fmax(decay_by_samples / (double)fit->training_count, 0.01);
}

// A network with many buckets of text soon knows its samples by heart, and does not recover.
static int64_t usual_patience(const run *fit)
{
    enum { MANY_BUCKETS = 1 << 15, UPDATES_WITH_TEXT = 200 };
    int64_t epochs = fit->options.epochs / PATIENCE_SHARE;
    int64_t with_text = UPDATES_WITH_TEXT / updates_per_epoch(fit);
    bool has_text = recipe_bag(&fit->model->form).buckets >= MANY_BUCKETS;
    return 2 + (has_text && with_text < epochs ? with_text : epochs);
}

static void choose_epochs(run *fit, const run_length *length)
{
    double epochs = ceil(length->updates / (double)updates_per_epoch(fit));
    if (!fit->options.epochs)
        fit->options.epochs =
            (int64_t)fmin(fmax(epochs, length->fewest_epochs), length->most_epochs);
}

static void choose_schedule(run *fit, bool pretrained)
{
    nn_fit_options *options = &fit->options;
    if (options->warmup_steps == NN_FIT_CHOOSE)
        options->warmup_steps = pretrained ? options->epochs * updates_per_epoch(fit) / 10 : 0;
    if (options->decay == NN_FIT_CHOOSE)
        options->decay = pretrained ? NN_DECAY_LINEAR : NN_DECAY_NONE;
    if (options->clip == NN_FIT_CHOOSE)
        options->clip = fit->model->tuned ? 1 : 0;
}

// ---- Language models ----------------------------------------------------------------------------

// A small corpus gets small batches, so that it has its updates in three epochs: more would learn
// it by heart. Adapters do best at 2e-4 in a model 4096 wide, and at more in a narrower one; the
// weights themselves at a tenth of that.
static bool choose_for_corpus(run *fit)
{
    enum { BATCH_TOKENS = 8192, EPOCH_UPDATES = 32 };
    static const run_length length = {3 * EPOCH_UPDATES, 1, 10};
    nn_fit_options *options = &fit->options;
    int64_t rows = fit->training_count = nn_corpus_row_count(fit->corpus, NN_CORPUS_TRAINING);
    double batch =
        fmin((double)rows / EPOCH_UPDATES, (double)BATCH_TOKENS / nn_corpus_length(fit->corpus));
    if (options->batch == NN_FIT_CHOOSE)
        options->batch = (int64_t)fmax(batch, nn_group_size(options->group));
    choose_epochs(fit, &length);
    choose_schedule(fit, true);
    double rate = fmin(2e-4 * sqrt(4096 / (double)fit->model->tuned->info.width), USUAL_RATE);
    if (options->rate == NN_FIT_CHOOSE)
        options->rate = rounded(has_adapters(fit->model->network) ? rate : rate / 10);
    return !options->patience || nn_corpus_row_count(fit->corpus, NN_CORPUS_VALIDATION) ||
           BAD_ARGUMENT(&fit->to, "early stopping needs validation samples (see --validation)");
}

// ---- Datasets -----------------------------------------------------------------------------------

bool choose_options(run *fit)
{
    if (fit->corpus)
        return choose_for_corpus(fit);
    nn_fit_options *options = &fit->options;
    weight_survey weights = survey_weights(&fit->to, fit->model->network);
    weights.pretrained |= fit->model->tuned != NULL;
    bool pretrained = weights.pretrained;
    int64_t samples = count_rows(fit->data, USES_LEARNING);
    bool stops_early =
        options->patience || (!options->epochs && !pretrained && samples >= FEWEST_TO_STOP_EARLY &&
                              count_rows(fit->data, USE_SPARE));
    if (!assign_samples(fit, stops_early))
        return false;
    if (options->batch == NN_FIT_CHOOSE)
        options->batch = !pretrained ? 128 : samples < 2000 ? 16 : 32;
    choose_epochs(fit, pretrained ? &fine_tuning : &from_scratch);
    if (stops_early && !options->patience) {
        options->patience = usual_patience(fit);
        if (options->rate == NN_FIT_CHOOSE && fit->model->layers)
            steady_early_stopping(fit);
    }
    choose_schedule(fit, pretrained);
    choose_rate(fit, weights);
    return !nn_failed(fit->to.nn);
}
