// What nntrain does in another way for the model of a Hugging Face folder.
#include "nntrain/folders.h"

#include "common/outputs.h"

#include <stdio.h>
#include <unistd.h>

static void refuse_if(nn_context *nn, bool given, const char *options, const char *reason)
{
    if (given)
        tool_fail(nn, NN_ERROR_ARGUMENT, "%s: %s", options, reason);
}

static nn_corpus *read_corpus(nn_context *nn, const arguments *given, nn_model *model)
{
    refuse_if(nn, given->dataset.target || given->dataset.task, "--target and --task",
              "a language model learns from plain text or JSON lines, and predicts no column");
    nn_corpus_options options;
    nn_corpus_options_init(&options, sizeof options);
    options.length = given->folder.length;
    options.validation = given->dataset.validation;
    options.seed = given->dataset.seed;
    options.encoding = given->csv.table.encoding;
    options.special_tokens = given->special_tokens;
    return nn_model_read_corpus(model, given->data, &options);
}

nn_model *open_folder(nn_context *nn, arguments *given, material *read)
{
    nn_model *model = nn_model_open_for_tuning(nn, given->model, &given->folder);
    nn_pretrained_info info;
    if (nn_pretrained_describe(nn_model_pretrained(model), &info, sizeof info) != NN_OK)
        return NULL;
    bool is_language_model = info.kind == NN_PRETRAINED_DECODER;
    if (!given->out)
        given->out = is_language_model && given->folder.lora_rank && !given->folder.merge
                         ? "adapter"
                         : "tuned-model";
    if (nn_group_rank(given->fit.group) == 0 && !given->preview)
        nn_model_check_save(model, given->out);
    refuse_if(nn, !is_language_model && (given->preview || given->special_tokens),
              "--preview and --special-tokens", "these are for a language model");
    refuse_if(nn, info.kind == NN_PRETRAINED_VISION && given->folder.length, "--length",
              "this model takes pictures, not tokens");
    if (is_language_model)
        read->corpus = read_corpus(nn, given, model);
    else
        read->data = nn_model_read_training_data(model, given->data, &given->dataset);
    return model;
}

void preview(nn_corpus *corpus)
{
    enum { SHOWN = 3 };
    bool terminal = isatty(STDOUT_FILENO);
    const char *before = terminal ? "\033[7m" : "«";
    const char *after = terminal ? "\033[0m" : "»";
    int64_t count = nn_corpus_sample_count(corpus, NN_CORPUS_TRAINING) +
                    nn_corpus_sample_count(corpus, NN_CORPUS_VALIDATION);
    printf("the loss covers what is %smarked%s\n", before, after);
    for (int i = 0; i < SHOWN && i < count; i++) {
        const char *text = nn_corpus_preview(corpus, i, before, after);
        if (text)
            printf("\n--- sample %d\n%s\n", i + 1, text);
    }
}
