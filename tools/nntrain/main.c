// nntrain: trains a network on a user's data, and saves it.
#include "common/limits.h"
#include "common/outputs.h"
#include "nntrain/display.h"
#include "nntrain/files.h"
#include "nntrain/folders.h"
#include "nntrain/ranks.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
    // A second Ctrl-C ends the program at once. Some supervisors always send SIGTERM twice.
    if (number == SIGINT)
        signal(SIGINT, SIG_DFL);
}

static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) // as under nohup
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN); // a reader that leaves must not end the training
}

// With --json, the standard output holds nothing else.
static FILE *notes(const arguments *given)
{
    return given->json ? stderr : stdout;
}

static bool make_way(nn_context *nn, const arguments *given, const char *path)
{
    return given->force ? !nn_failed(nn) : tool_keep_earlier(nn, path, notes(given));
}

typedef struct watcher {
    nn_context *nn;
    const arguments *given;
    material read;
    display shown;
    bool began;
    bool recomputes; // as was last said
    int64_t split_to;
    nn_scores results;
} watcher;

// Only now is it sure that the run starts, and on which device, and no checkpoint has been written
// yet.
static void begin(watcher *watch, const nn_progress *progress)
{
    static const char *const decays[] = {"", ", falling by steps", ", falling along a cosine",
                                         ", falling linearly"};
    const nn_fit_options *chosen = progress->options;
    FILE *out = notes(watch->given);
    const material *read = &watch->read;
    int64_t set_aside = read->data ? nn_dataset_training_count(read->data) - progress->samples : 0;
    bool in_bf16 = nn_context_precision(watch->nn) == NN_PRECISION_BF16;
    fprintf(out, "device: %s, %s%s\n", nn_context_device_id(watch->nn),
            nn_context_device_name(watch->nn), in_bf16 ? ", in bf16" : "");
    fprintf(out, "training: batches of %" PRId64, chosen->batch);
    if (read->corpus)
        fprintf(out, " × %d tokens", nn_corpus_length(read->corpus));
    fprintf(out, ", rate %g%s", chosen->rate, decays[chosen->decay]);
    if (progress->last_layer_rate > 0)
        fprintf(out, "; %g for the last layer", progress->last_layer_rate);
    if (set_aside)
        fprintf(out, "; %" PRId64 " training samples are set aside to choose the epoch", set_aside);
    fputs("\n", out);
    if (!chosen->resume)
        make_way(watch->nn, watch->given, chosen->checkpoint);
    fflush(out);
    watch->began = true;
}

static void tell_of_memory(watcher *watch, const nn_progress *progress)
{
    if (progress->recomputes == watch->recomputes && progress->split_to == watch->split_to)
        return;
    watch->recomputes = progress->recomputes;
    watch->split_to = progress->split_to;
    FILE *out = notes(watch->given);
    display_clear(&watch->shown);
    fputs("memory: a step did not fit, so the backward pass recomputes each block", out);
    if (progress->split_to)
        fprintf(out, ", and a batch is accumulated from passes of %" PRId64, progress->split_to);
    fputs("\n", out);
    fflush(out);
}

static bool on_progress(void *user, const nn_progress *progress)
{
    watcher *watch = user;
    if (!watch)
        return !stop_signal;
    if (!watch->began)
        begin(watch, progress);
    tell_of_memory(watch, progress);
    display_progress(&watch->shown, progress);
    if (progress->results)
        watch->results = *progress->results;
    return !stop_signal;
}

// The adapter of the weight W is the layer W_lora.
static void freeze_adapters(nn_layer *network, const char *pattern)
{
    nn_state *frozen = nn_layer_parameters(network, pattern);
    for (int32_t i = 0; i < nn_state_count(frozen); i++) {
        char name[1024];
        snprintf(name, sizeof name, "%s_lora", nn_state_name(frozen, i));
        nn_layer *adapter = nn_layer_find(network, name);
        if (adapter)
            nn_freeze(adapter, NULL, true);
        nn_set_frozen(nn_state_variable(frozen, i), true);
    }
    nn_state_destroy(frozen);
}

static void thaw_last_layer(nn_layer *network)
{
    if (nn_onnx_head_pattern(network))
        nn_freeze(network, nn_onnx_head_pattern(network), false);
    for (int32_t i = nn_layer_child_count(network);
         i-- > 0 && !nn_layer_parameter_count(network, true);)
        if (nn_layer_parameter_count(nn_layer_child(network, i), false))
            nn_freeze(nn_layer_child(network, i), NULL, false);
}

static nn_model *make_model(nn_context *nn, const arguments *given, nn_dataset *data)
{
    bool resumes = given->resumes;
    // A run goes on with the network that was chosen for it.
    nn_arrays *saved = resumes && !given->model ? nn_arrays_read(nn, given->fit.checkpoint) : NULL;
    const char *network_name =
        saved ? nn_arrays_metadata(saved, "nngrad.layer_list") : given->model;
    nn_model *model = (given->model_is_file ? nn_model_adapt : nn_model_create)(data, network_name);
    nn_arrays_destroy(saved);
    if (given->train)
        nn_model_set_role(model, given->train, NN_ONNX_PARAMETER);
    if (resumes)
        nn_model_match_checkpoint(model, given->fit.checkpoint);
    nn_layer *network = nn_model_network(model);
    if (!network)
        return NULL;
    if (given->weights)
        nn_load_weights(network, given->weights, NULL);
    if (given->freeze)
        nn_freeze(network, given->freeze, true);
    if (given->lora_rank)
        nn_lora_attach(network, NULL, (int32_t)given->lora_rank, (double)given->lora_rank);
    if (given->lora_rank && given->freeze)
        freeze_adapters(network, given->freeze);
    if (given->train)
        nn_freeze(network, given->train, false);
    if (nn_model_new_head(model))
        nn_freeze(network, nn_model_new_head(model), false);
    if (!nn_layer_parameter_count(network, true))
        thaw_last_layer(network);
    return model;
}

static nn_model *prepare(nn_context *nn, arguments *given, material *read)
{
    if (!given->model_is_folder) {
        read->data = nn_dataset_read(nn, given->data, &given->dataset);
        return make_model(nn, given, read->data);
    }
    nn_model *model = open_folder(nn, given, read);
    if (model && given->freeze)
        freeze_adapters(nn_model_network(model), given->freeze);
    if (nn_model_new_head(model))
        nn_freeze(nn_model_network(model), nn_model_new_head(model), false);
    return model;
}

static void print_lines(FILE *out, const char *text)
{
    fprintf(out, "%s%s", text, *text && text[strlen(text) - 1] != '\n' ? "\n" : "");
    fflush(out);
}

// What an exporter did to the parameters, and reading could not undo.
static void warn_of_folding(nn_layer *network)
{
    enum { MOST_NAMED = 5 };
    int32_t missing = 0;
    int32_t folded = 0;
    const char *example = NULL;
    for (int32_t i = 0; i < nn_onnx_tensor_count(network); i++) {
        const char *name = nn_onnx_tensor_name(network, i);
        nn_onnx_role role = nn_onnx_tensor_role(network, i);
        if (role == NN_ONNX_MISSING && missing++ < MOST_NAMED)
            fprintf(stderr, "warning: the model's file lacks the parameter %s: %s\n", name,
                    nn_onnx_tensor_reason(network, i));
        if (role == NN_ONNX_PARAMETER && strstr(name, ".folded") && folded++ == 0)
            example = name;
    }
    if (missing > MOST_NAMED)
        fprintf(stderr, "warning: it lacks %d more\n", missing - MOST_NAMED);
    if (folded > 0)
        fprintf(stderr,
                "note: what the exporter computed from parameters trains in their place: %s%s\n",
                example, folded > 1 ? " and others" : "");
    if (missing + folded > 0)
        fputs("note: nnrun --describe lists them; PyTorch keeps more with optimize=False\n",
              stderr);
}

static void introduce(const arguments *given, const material *read, nn_model *model)
{
    FILE *out = notes(given);
    nn_layer *network = nn_model_network(model);
    fputs("data: ", out);
    print_lines(out,
                read->corpus ? nn_corpus_summary(read->corpus) : nn_dataset_summary(read->data));
    print_lines(stderr,
                read->corpus ? nn_corpus_warnings(read->corpus) : nn_dataset_warnings(read->data));
    fprintf(out, "model: %s (%" PRId64 " parameters",
            *nn_model_layers(model) ? nn_model_layers(model) : given->model,
            nn_layer_parameter_count(network, false));
    if (given->folder.bits)
        fputs(" beside the quantised ones", out);
    if (given->freeze || given->lora_rank > 0 ||
        (given->model_is_folder &&
         nn_layer_parameter_count(network, true) < nn_layer_parameter_count(network, false)))
        fprintf(out, ", %" PRId64 " of them trained", nn_layer_parameter_count(network, true));
    if (nn_model_new_head(model))
        fprintf(out, "; a new last layer with %d output%s", nn_model_output_count(model),
                nn_model_output_count(model) == 1 ? "" : "s");
    fputs(")\n", out);
    warn_of_folding(network);
    if (given->distributed)
        fprintf(out, "ranks: %d, which share each batch\n", nn_group_size(given->fit.group));
    if (given->fit.resume)
        fprintf(out,
                given->resumes ? "resuming from %s\n"
                               : "%s does not exist yet, so this starts at the beginning\n",
                given->fit.checkpoint);
    fflush(out);
}

static bool save(nn_context *nn, const arguments *given, nn_model *model, const char *what)
{
    if (given->lora_rank && !given->model_is_folder)
        nn_lora_merge(nn_model_network(model));
    if (!make_way(nn, given, given->out) || nn_model_save(model, given->out) != NN_OK)
        return false;
    fprintf(notes(given), "saved %s%s\n", what, given->out);
    return true;
}

static void print_token_loss(const arguments *given, const char *when, const nn_scores *scores)
{
    fprintf(notes(given),
            "%s: loss %.4f, perplexity %.4g, on %" PRId64 " tokens of the %s samples\n", when,
            scores->loss, exp(scores->loss), scores->count,
            scores->held_out ? "validation" : "training");
    fflush(notes(given));
}

static void conclude(const watcher *watch, nn_model *model)
{
    nn_context *nn = watch->nn;
    const arguments *given = watch->given;
    nn_dataset *data = watch->read.data;
    if (!save(nn, given, model, ""))
        return;
    if (given->plot && make_way(nn, given, given->plot))
        nn_model_plot(model, given->plot);
    if (!data && watch->results.count)
        print_token_loss(given, "after training", &watch->results);
    nn_scores scores;
    if (!data || nn_model_score(model, data, &scores, sizeof scores) != NN_OK)
        return;
    if (scores.held_out)
        fputs("results, on samples that neither trained nor chose the model:\n", notes(given));
    else if (nn_dataset_validation_count(data))
        fputs("these results flatter the model: the same samples chose its epoch\n", notes(given));
    else
        fputs("with nothing held out, these results are on the training samples\n", notes(given));
    fputs(nn_model_score_summary(model, &scores), notes(given));
}

// The run still ends as an interrupted one.
static void rescue(nn_context *nn, const arguments *given, nn_model *model)
{
    char message[200];
    snprintf(message, sizeof message, "%s", nn_error_message(nn));
    nn_clear_error(nn);
    if (save(nn, given, model, "the model so far as "))
        nn_fail(nn, NN_ERROR_INTERRUPTED, message);
}

static void train(nn_context *nn, arguments *given)
{
    bool leads = nn_group_rank(given->fit.group) == 0; // the others print and write nothing
    if (leads)
        check_outputs(nn, given);
    material read = {0};
    nn_model *model = prepare(nn, given, &read);
    if (nn_failed(nn))
        return;
    if (!read.corpus)
        catch_signals();
    if (leads)
        introduce(given, &read, model);
    if (leads && given->preview)
        preview(read.corpus);
    if (given->preview)
        return;
    nn_scores first;
    if (leads && read.corpus && !given->resumes &&
        nn_model_score_corpus(model, read.corpus, &first, sizeof first) == NN_OK)
        print_token_loss(given, "before training", &first);
    if (read.corpus) // until now there was nothing to lose
        catch_signals();
    watcher watch = {nn, given, read, .shown = display_begin(model, given->json)};
    given->fit.progress = on_progress;
    given->fit.user = leads ? &watch : NULL;
    if (read.corpus)
        nn_fit_corpus(model, read.corpus, &given->fit);
    else
        nn_fit(model, read.data, &given->fit);
    nn_group_leave(given->fit.group);
    if (!leads)
        return;
    display_clear(&watch.shown);
    if (nn_error_code(nn) == NN_ERROR_INTERRUPTED && !given->fit.checkpoint)
        rescue(nn, given, model);
    else if (!nn_failed(nn))
        conclude(&watch, model);
}

int main(int argc, char **argv)
{
    arguments given;
    parse_arguments(&given, argc, argv);
    tool_respect_limits();
    nn_context *nn = given.distributed ? ranks_start(&given.context, &given.fit.group)
                                       : nn_context_create(&given.context);
    if (!nn)
        return 1;
    train(nn, &given);
    nn_group_leave(given.fit.group);
    // Rank 0 hears of every failure, unless it is one of the connection.
    int status = nn_failed(nn);
    if (status && (nn_group_rank(given.fit.group) == 0 || nn_error_code(nn) == NN_ERROR_BACKEND))
        tool_error("%s", nn_error_message(nn));
    if (nn_error_code(nn) == NN_ERROR_INTERRUPTED)
        status = 128 + (stop_signal ? stop_signal : SIGTERM); // which may have gone to another rank
    nn_context_destroy(nn);
    status = tool_finish(status);
    ranks_finish();
    return status;
}
