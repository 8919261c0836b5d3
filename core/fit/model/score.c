// How well a model does on samples whose targets are known.
#include "fit/model/feed.h"

#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

int32_t largest_at(const float *outputs, int32_t count)
{
    int32_t largest = 0;
    for (int32_t i = 1; i < count; i++)
        if (outputs[i] > outputs[largest])
            largest = i;
    return largest;
}

double log_sum_exp(const float *outputs, int32_t count)
{
    double largest = outputs[largest_at(outputs, count)];
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += exp(outputs[i] - largest);
    return largest + log(sum);
}

// Sums over the samples, in a target's own units. `offsets` are from training's mean.
typedef struct target_sums {
    double errors_squared;
    double offsets;
    double offsets_squared;
} target_sums;

typedef struct scorer {
    const recipe *form;
    const nn_dataset *data;
    int32_t width;
    double loss;
    int64_t *actual;
    int64_t *predicted;
    int64_t *correct;
    target_sums *sums;
} scorer;

static void add_classes(void *user, const batch *next, const float *outputs)
{
    scorer *score = user;
    for (int64_t i = 0; i < next->count; i++, outputs += score->width) {
        int32_t actual = (int32_t)next->targets[i];
        int32_t predicted = largest_at(outputs, score->width);
        score->loss += log_sum_exp(outputs, score->width) - outputs[actual];
        score->actual[actual]++;
        score->predicted[predicted]++;
        score->correct[actual] += predicted == actual;
    }
}

static void add_numbers(void *user, const batch *next, const float *outputs)
{
    scorer *score = user;
    for (int64_t i = 0; i < next->count; i++) {
        const double *targets = targets_of(score->data, next->rows[i]);
        for (int32_t j = 0; j < score->width; j++) {
            const feature *target = &score->form->outputs.items[j];
            double offset = targets[j] - target->typical;
            double error =
                *outputs++ * target->deviation + (target->mean - target->typical) - offset;
            score->loss += pow(error / target->deviation, 2) / score->width;
            score->sums[j].errors_squared += error * error;
            score->sums[j].offsets += offset;
            score->sums[j].offsets_squared += offset * offset;
        }
    }
}

// A gain over guessing counts if luck would give it less than one time in twenty.
static const double LUCK = 0.05;
static const double LUCKY_DEVIATIONS = 1.645;

// The chance of at least so many hits: the tail of the binomial distribution.
static double chance_of_hits(int64_t hits, int64_t tries, double rate)
{
    double n = (double)tries;
    double chance = 0;
    int sign;
    for (int64_t i = hits; i <= tries && rate > 0; i++) {
        double k = (double)i;
        chance += exp(lgamma_r(n + 1, &sign) - lgamma_r(k + 1, &sign) - lgamma_r(n - k + 1, &sign) +
                      k * log(rate) + (n - k) * log1p(-rate));
    }
    return chance;
}

static void conclude_classes(const scorer *score, nn_scores *result)
{
    int64_t correct = 0;
    for (int32_t i = 0; i < score->width; i++)
        correct += score->correct[i];
    int32_t commonest = score->form->outputs.items[0].commonest;
    result->accuracy = (double)correct / (double)result->count;
    result->baseline = (double)score->actual[commonest] / (double)result->count;
    result->beats_guessing = result->accuracy > result->baseline &&
                             chance_of_hits(correct, result->count, result->baseline) < LUCK;
    result->actual = score->actual;
    result->predicted = score->predicted;
    result->correct = score->correct;
}

// With several targets, R² is the mean of theirs.
static void conclude_numbers(const scorer *score, nn_scores *result)
{
    double count = (double)result->count;
    target_sums all = {0};
    result->r2 = 0;
    for (int32_t j = 0; j < score->width; j++) {
        const target_sums *sums = &score->sums[j];
        double spread = sums->offsets_squared - sums->offsets * sums->offsets / count;
        bool varies = spread > 1e-12 * sums->offsets_squared;
        result->r2 += varies ? (1 - sums->errors_squared / spread) / score->width : NAN;
        all.errors_squared += sums->errors_squared;
        all.offsets_squared += sums->offsets_squared;
    }
    result->rmse = sqrt(all.errors_squared / count / score->width);
    result->baseline = sqrt(all.offsets_squared / count / score->width);
    // The share of the error that is explained is a squared correlation, and luck gives 1 / count.
    double explained = 1 - all.errors_squared / all.offsets_squared;
    result->beats_guessing = explained * count > LUCKY_DEVIATIONS * LUCKY_DEVIATIONS;
}

static void add_other_shares(const reporter *to, nn_group *group, scorer *score)
{
    int64_t count = 3 * (int64_t)score->width; // of the class counts, and of the sums too
    double *counts = allocate(to, (size_t)count, sizeof *counts);
    for (int64_t i = 0; counts && i < count; i++)
        counts[i] = (double)score->actual[i];
    nn_group_sum(group, &score->loss, 1);
    nn_group_sum(group, (double *)score->sums, count);
    nn_group_sum(group, counts, count);
    for (int64_t i = 0; counts && i < count; i++)
        score->actual[i] = (int64_t)counts[i];
    free(counts);
}

const nn_scores no_scores = {sizeof no_scores, .loss = NAN, .accuracy = NAN,
                             .rmse = NAN,      .r2 = NAN,   .baseline = NAN};

nn_scores score_rows(nn_model *model, row_walk rows, int64_t count, nn_group *group)
{
    nn_scores result = no_scores;
    const nn_dataset *data = rows.data;
    size_t width = (size_t)recipe_output_count(&model->form);
    free(model->class_counts);
    int64_t *counts = model->class_counts = allocate(&model->to, 3 * width, sizeof *counts);
    target_sums *sums = counts ? allocate(&model->to, width, sizeof *sums) : NULL;
    if (!sums)
        return result;
    scorer score = {&model->form,
                    data,
                    (int32_t)width,
                    .actual = counts,
                    .predicted = counts + width,
                    .correct = counts + 2 * width,
                    .sums = sums};
    bool classifies = model_classifies(model);
    if (!count)
        report(&data->to, NN_ERROR_FORMAT, "no sample is left to score");
    int64_t first = 0;
    int64_t own = nn_group_share(group, count, &first);
    skip_rows(&rows, first);
    run_forward(model, rows, own, true, classifies ? add_classes : add_numbers, &score);
    add_other_shares(&model->to, group, &score);
    if (!nn_failed(model->to.nn)) {
        result.count = count;
        result.loss = score.loss / (double)count;
        (classifies ? conclude_classes : conclude_numbers)(&score, &result);
    }
    free(sums);
    return result;
}

nn_scores score_uses(nn_model *model, const nn_dataset *data, unsigned uses, nn_group *group)
{
    int64_t count = count_rows(data, uses);
    nn_scores result = score_rows(model, walk_in_order(data, uses), count, group);
    result.held_out = uses == scored_uses(data) && count_rows(data, uses | USES_LEARNING) ==
                                                       count + count_rows(data, USES_LEARNING);
    return result;
}

nn_status nn_model_score(nn_model *model, nn_dataset *data, nn_scores *scores, size_t size)
{
    nn_scores result =
        model_can_use(model, data) ? score_uses(model, data, scored_uses(data), NULL) : no_scores;
    sized_write(scores, size, &result, sizeof result);
    return STATUS_OF(model);
}

// ---- As text ------------------------------------------------------------------------------------

static int characters_in(span text)
{
    int count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += (text.text[i] & 0xC0) != 0x80;
    return count;
}

static span shown_class(const nn_model *model, int32_t index)
{
    span name = span_of(nn_model_output_name(model, index));
    return (span){name.text, (size_t)span_shown(name)};
}

static void print_share(nn_model *model, int width, int64_t part, int64_t whole)
{
    if (whole)
        buffer_print(&model->to, &model->summary, "%*.1f%%", width - 1,
                     100.0 * (double)part / (double)whole);
    else
        buffer_print(&model->to, &model->summary, "%*s", width, "-");
}

static void summarize_classes(nn_model *model, const nn_scores *scores)
{
    const reporter *to = &model->to;
    int width = (int)strlen("class");
    for (int32_t i = 0; i < nn_model_output_count(model); i++)
        if (characters_in(shown_class(model, i)) > width)
            width = characters_in(shown_class(model, i));
    buffer_print(to, &model->summary, "%-*s  samples   recall  precision\n", width, "class");
    for (int32_t i = 0; i < nn_model_output_count(model); i++) {
        span name = shown_class(model, i);
        buffer_print(to, &model->summary, "%.*s%*s %8" PRId64, SHOWN(name),
                     width - characters_in(name), "", scores->actual[i]);
        print_share(model, 9, scores->correct[i], scores->actual[i]);
        print_share(model, 11, scores->correct[i], scores->predicted[i]);
        buffer_print(to, &model->summary, "\n");
    }
    buffer_print(to, &model->summary,
                 "accuracy %.2f%% on %" PRId64 " samples; always guessing the commonest class, "
                 "\"%.*s\", scores %.2f%%\n",
                 100 * scores->accuracy, scores->count,
                 SHOWN(shown_class(model, model->form.outputs.items[0].commonest)),
                 100 * scores->baseline);
}

const char *nn_model_score_summary(nn_model *model, const nn_scores *scores)
{
    nn_scores given = {.size = sizeof given};
    sized_read(&given, sizeof given, scores);
    if (STATUS_OF(model) != NN_OK || !given.count)
        return "";
    model->summary.length = 0;
    if (given.actual)
        summarize_classes(model, &given);
    else
        buffer_print(&model->to, &model->summary,
                     "RMSE %.6g and R² %.4f on %" PRId64
                     " samples; always guessing the mean scores "
                     "RMSE %.6g\n",
                     given.rmse, given.r2, given.count, given.baseline);
    if (!given.beats_guessing && scores->size > offsetof(nn_scores, beats_guessing))
        buffer_print(&model->to, &model->summary, "%s\n",
                     (given.actual ? given.accuracy > given.baseline : given.rmse < given.baseline)
                         ? "luck could give that on so few samples: as far as they show, the model "
                           "is no better than guessing"
                         : "the model is no better than guessing");
    return nn_failed(model->to.nn) ? "" : printable(model->summary.text);
}
