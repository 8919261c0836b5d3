// A language model on a corpus: its loss, its score, and the course of a run.
#include "fit/model/run.h"
#include "fit/tuning/tuning.h"

#include <nngrad/nn.h>

#include <inttypes.h>
#include <math.h>
#include <zlib.h>

// So many tokens keep a CPU's cores as busy as more would, and more take more memory. Scoring keeps
// nothing for a backward pass, so it takes as many on any device.
enum { PASS_TOKENS = 1024 };
enum { SCORED_TRAINING_ROWS = 32 }; // if there are no others to score

enum { IDS, POSITIONS, SEQUENCES, TARGETS, TENSORS };

bool require_language_model(nn_model *model, const char *function)
{
    return STATUS_OF(model) == NN_OK &&
           (is_language_model(model) ||
            BAD_ARGUMENT(&model->to, "%s needs a language model from a Hugging Face folder",
                         function));
}

nn_corpus *nn_model_read_corpus(nn_model *model, const char *path, const nn_corpus_options *options)
{
    if (!require_language_model(model, "reading text to train on"))
        return NULL;
    nn_corpus_options chosen;
    nn_corpus_options_init(&chosen, sizeof chosen);
    sized_read(&chosen, sizeof chosen, options);
    int64_t most = model->tuned->info.max_length;
    if (chosen.max_length > most)
        chosen.max_length = (int32_t)most;
    if (chosen.length > most)
        report(&model->to, NN_ERROR_ARGUMENT,
               "takes at most %" PRId64 " tokens, so --length cannot be %d", most, chosen.length);
    return nn_corpus_read(model->to.nn, path, tokenizer_of(model), chat_of(model), &chosen);
}

// ---- The loss -----------------------------------------------------------------------------------

static nn_tensor summed_loss(nn_model *model, const nn_tensor *inputs, int32_t input_count,
                             nn_tensor targets, double smoothing)
{
    nn_pretrained *pretrained = model->tuned->pretrained;
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.reduction = NN_LOSS_SUM;
    options.label_smoothing = smoothing;
    if (model->tuned->info.logit_cap == 0 && smoothing == 0) {
        nn_tensor hidden = nn_pretrained_hidden(pretrained, inputs, input_count);
        return nn_affine_cross_entropy(hidden, nn_pretrained_output_matrix(pretrained), targets,
                                       &options);
    }
    nn_tensor logits = NN_NO_TENSOR;
    nn_forward_many(model->network, inputs, input_count, &logits, 1);
    return nn_cross_entropy(nn_cast(nn_flatten(logits, 0, 1), NN_F32), nn_flatten(targets, 0, 1),
                            &options);
}

nn_tensor nn_model_token_loss(nn_model *model, const nn_tensor *inputs, int32_t input_count,
                              nn_tensor targets)
{
    if (!require_language_model(model, "model_token_loss"))
        return (nn_tensor){.context = model ? model->to.nn : targets.context};
    nn_scope scope = nn_scope_begin(model->to.nn);
    return nn_scope_return(scope, summed_loss(model, inputs, input_count, targets, 0));
}

// ---- Rows ---------------------------------------------------------------------------------------

static nn_token_rows rows_of(nn_corpus *corpus, nn_corpus_part part, int64_t epoch, int64_t first,
                             int64_t count)
{
    nn_token_rows rows;
    nn_corpus_rows(corpus, part, epoch, first, count, &rows, sizeof rows);
    return rows;
}

static void upload(nn_context *nn, const nn_token_rows *rows, nn_shape shape,
                   nn_tensor tensors[TENSORS])
{
    const int32_t *arrays[] = {[IDS] = rows->ids,
                               [POSITIONS] = rows->positions,
                               [SEQUENCES] = rows->sequences,
                               [TARGETS] = rows->targets};
    for (int32_t i = 0; i < TENSORS; i++)
        tensors[i] = nn_from_i32(nn, arrays[i], shape);
}

// This process's rows among `count`: returns their number.
static int64_t own_rows(const nn_group *group, int64_t count, int64_t *first)
{
    *first = count * nn_group_rank(group) / nn_group_size(group);
    return count * (nn_group_rank(group) + 1) / nn_group_size(group) - *first;
}

static int64_t rows_in_pass(const nn_corpus *corpus)
{
    return (int64_t)fmax(1, floor((double)PASS_TOKENS / nn_corpus_length(corpus)));
}

uint32_t checksum_of_corpus(nn_corpus *corpus)
{
    size_t bytes = (size_t)nn_corpus_length(corpus) * sizeof(int32_t);
    uLong checksum = 0;
    for (nn_corpus_part part = NN_CORPUS_TRAINING; part <= NN_CORPUS_VALIDATION; part++) {
        for (int64_t i = 0; i < nn_corpus_row_count(corpus, part); i++) {
            nn_token_rows row = rows_of(corpus, part, 0, i, 1);
            checksum = crc32_z(checksum, (const Bytef *)row.ids, bytes);
            checksum = crc32_z(checksum, (const Bytef *)row.targets, bytes);
        }
    }
    return (uint32_t)checksum;
}

// ---- Scoring ------------------------------------------------------------------------------------

static nn_scores score_corpus(nn_model *model, nn_corpus *corpus, nn_group *group)
{
    nn_context *nn = model->to.nn;
    bool held_out = nn_corpus_row_count(corpus, NN_CORPUS_VALIDATION) > 0;
    nn_corpus_part part = held_out ? NN_CORPUS_VALIDATION : NN_CORPUS_TRAINING;
    int64_t count = nn_corpus_row_count(corpus, part);
    if (!held_out && count > SCORED_TRAINING_ROWS)
        count = SCORED_TRAINING_ROWS;
    int64_t first;
    int64_t left = own_rows(group, count, &first);
    double sums[2] = {0}; // of the losses, and of their tokens
    nn_set_training(model->network, false);
    for (int64_t most = rows_in_pass(corpus); left > 0 && !nn_failed(nn);) {
        int64_t taken = left < most ? left : most;
        nn_token_rows rows = rows_of(corpus, part, 0, first, taken);
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor tensors[TENSORS];
        upload(nn, &rows, NN_SHAPE(taken, nn_corpus_length(corpus)), tensors);
        double loss = nn_item(summed_loss(model, tensors, TARGETS, tensors[TARGETS], 0));
        nn_scope_end(scope);
        if (try_fewer(model, taken, &most))
            continue;
        sums[0] += loss;
        sums[1] += (double)rows.loss_tokens;
        first += taken;
        left -= taken;
    }
    nn_scores result = no_scores;
    if (nn_group_sum(group, sums, COUNT_OF(sums)) != NN_OK || nn_failed(nn))
        return result;
    result.count = (int64_t)sums[1];
    result.loss = sums[0] / sums[1];
    result.held_out = held_out;
    return result;
}

static bool model_can_learn(nn_model *model, const nn_corpus *corpus)
{
    return require_language_model(model, "a corpus") &&
           (corpus || BAD_ARGUMENT(&model->to, "the corpus is NULL"));
}

nn_status nn_model_score_corpus(nn_model *model, nn_corpus *corpus, nn_scores *scores, size_t size)
{
    nn_scores result =
        model_can_learn(model, corpus) ? score_corpus(model, corpus, NULL) : no_scores;
    sized_write(scores, size, &result, sizeof result);
    return STATUS_OF(model);
}

// ---- The course ---------------------------------------------------------------------------------

// A row's loss is the sum over its tokens.
static nn_tensor loss_of(run *fit, const nn_tensor *tensors)
{
    nn_tensor sum =
        summed_loss(fit->model, tensors, TARGETS, tensors[TARGETS], fit->options.label_smoothing);
    return nn_div_scalar(sum, (double)nn_size(tensors[IDS], 0));
}

static void prepare(run *fit)
{
    fit->pass_samples = fit->options.batch;
    if (nn_context_device_kind(fit->to.nn) != NN_DEVICE_GPU &&
        fit->pass_samples > rows_in_pass(fit->corpus))
        fit->pass_samples = rows_in_pass(fit->corpus);
}

static void start_epoch(run *fit)
{
    if (fit->position.samples == 0)
        fit->loss_tokens = 0;
}

static void update(run *fit, int64_t count)
{
    const run_position *at = &fit->position;
    nn_group *group = fit->options.group;
    nn_token_rows all = rows_of(fit->corpus, NN_CORPUS_TRAINING, at->epoch, at->samples, count);
    fit->tokens += all.tokens;
    fit->loss_tokens += all.loss_tokens;
    int64_t first;
    lesson own = {.count = own_rows(group, count, &first),
                  .whole = count,
                  .starts_update = true,
                  .ends_update = true};
    own.share = (double)own.count * nn_group_size(group) / fmax((double)all.loss_tokens, 1);
    nn_scope scope = nn_scope_begin(fit->to.nn);
    if (own.count) {
        nn_token_rows rows =
            rows_of(fit->corpus, NN_CORPUS_TRAINING, at->epoch, at->samples + first, own.count);
        upload(fit->to.nn, &rows, NN_SHAPE(own.count, nn_corpus_length(fit->corpus)), own.tensors);
    }
    learn_from(fit, &own);
    nn_scope_end(scope);
}

static nn_scores score(run *fit, unsigned uses)
{
    (void)uses;
    return score_corpus(fit->model, fit->corpus, fit->options.group);
}

static const course corpus_course = {TENSORS, prepare, start_epoch, update, loss_of, score};

nn_status nn_fit_corpus(nn_model *model, nn_corpus *corpus, const nn_fit_options *options)
{
    if (model_can_learn(model, corpus))
        run_course((run){.model = model, .corpus = corpus, .course = &corpus_course}, options);
    return STATUS_OF(model);
}
