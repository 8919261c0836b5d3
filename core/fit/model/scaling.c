// How samples are scaled for a network from elsewhere. Its file does not say what it was trained
// on, so each usual way is tried on some training samples. If none lets it predict them, as with a
// new last layer, the most likely way is taken.
#include "fit/model/feed.h"
#include "onnx/encode.h"

#include <math.h>
#include <stdlib.h>

enum { TRIAL_SAMPLES = 64 };

// Another way must have this share of the likely one's error, or less.
static const double CLEARLY_BETTER = 0.8;

// Those from UNIT on are for pixels only, and IMAGENET for colour.
typedef enum scaling { STANDARDISED, AS_GIVEN, UNIT, CENTRED, IMAGENET } scaling;

typedef struct statistics {
    double mean;
    double deviation;
} statistics;

typedef struct choice {
    scaling inputs;
    scaling targets;
} choice;

typedef struct trial {
    nn_model *model;
    nn_dataset *data;
    statistics *learned; // of the inputs, and then of the targets
} trial;

static statistics statistics_for(scaling way, int32_t channel, statistics learned)
{
    static const statistics fixed[] = {
        [AS_GIVEN] = {0, 1}, [UNIT] = {0, 255}, [CENTRED] = {127.5, 127.5}};
    static const statistics imagenet[] = {
        {255 * 0.485, 255 * 0.229}, {255 * 0.456, 255 * 0.224}, {255 * 0.406, 255 * 0.225}};
    return way == STANDARDISED ? learned : way == IMAGENET ? imagenet[channel] : fixed[way];
}

static void scale_features(features *list, scaling way, const statistics *learned)
{
    for (int32_t i = 0; i < list->count; i++) {
        feature *item = &list->items[i];
        statistics chosen =
            statistics_for(item->kind == COLUMN_NUMBERS ? way : STANDARDISED, i, learned[i]);
        item->mean = chosen.mean;
        item->deviation = chosen.deviation;
    }
}

static void apply(const trial *test, choice way)
{
    recipe *form = &test->model->form;
    scale_features(&form->inputs, way.inputs, test->learned);
    scale_features(&form->outputs, way.targets, test->learned + form->inputs.count);
    if (!form->integers)
        recipe_scale_as_given(test->data, form);
}

// Infinite if it is no better than guessing.
static double error_with(const trial *test, choice way)
{
    apply(test, way);
    int64_t count = count_rows(test->data, USE_TRAINING);
    nn_scores scores = score_rows(test->model, walk_shuffled(test->data, USE_TRAINING, 0),
                                  count < TRIAL_SAMPLES ? count : TRIAL_SAMPLES, NULL);
    if (!scores.beats_guessing)
        return INFINITY;
    return model_classifies(test->model) ? scores.loss : scores.rmse;
}

// The ways to try are from `first` to `last`.
typedef struct ways {
    scaling likely;
    scaling first;
    scaling last;
} ways;

static ways ways_for_inputs(nn_model *model)
{
    bool is_graph = is_onnx(model->network);
    if (is_graph && !nn_dtype_is_float(nn_onnx_input_dtype(model->network, 0)))
        return (ways){AS_GIVEN, AS_GIVEN, AS_GIVEN};
    bool pixels = model->form.kind == SAMPLES_PIXELS;
    bool colour = pixels && model->form.inputs.count == 3;
    ways possible = {STANDARDISED, STANDARDISED, colour ? IMAGENET : pixels ? CENTRED : AS_GIVEN};
    double range = is_graph ? onnx_input_range(model->network) : 0;
    if (range > 0)
        possible.likely = pixels && range == 1 ? UNIT : AS_GIVEN;
    else if (is_graph && colour)
        possible.likely = IMAGENET;
    return possible;
}

static bool try_all(const trial *test, ways inputs, choice *best)
{
    scaling last_for_targets = model_classifies(test->model) ? STANDARDISED : AS_GIVEN;
    choice likely = *best;
    double least = CLEARLY_BETTER * error_with(test, likely);
    for (scaling x = inputs.first; x <= inputs.last; x++) {
        for (scaling y = STANDARDISED; y <= last_for_targets; y++) {
            if (x == likely.inputs && y == likely.targets)
                continue;
            double error = error_with(test, (choice){x, y});
            if (error < least) {
                least = error;
                *best = (choice){x, y};
            }
        }
    }
    return isfinite(least);
}

static statistics *note_statistics(const features *list, statistics *noted)
{
    for (int32_t i = 0; i < list->count; i++)
        *noted++ = (statistics){list->items[i].mean, list->items[i].deviation};
    return noted;
}

bool choose_scaling(nn_model *model, nn_dataset *data)
{
    const recipe *form = &model->form;
    size_t count = (size_t)form->inputs.count + (size_t)form->outputs.count;
    trial test = {model, data, allocate(&model->to, count, sizeof *test.learned)};
    if (!test.learned)
        return false;
    note_statistics(&form->outputs, note_statistics(&form->inputs, test.learned));
    ways possible = ways_for_inputs(model);
    choice best = {possible.likely, STANDARDISED};
    bool predicts = !model->new_head && try_all(&test, possible, &best);
    apply(&test, best);
    free(test.learned);
    return predicts;
}
