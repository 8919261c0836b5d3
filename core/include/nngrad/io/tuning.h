// Fine-tuning and running the model of a Hugging Face folder, as nntrain and nnrun do it.
// See docs/fine-tuning.md.
//
//     nn_model *model = nn_model_open_for_tuning(nn, "SmolLM2-135M-Instruct", NULL);
//     nn_fit_corpus(model, nn_model_read_corpus(model, "chats.jsonl", NULL), NULL);
//     nn_model_save(model, "adapter");
//     const char *answer = nn_model_answer(model, "Who are you?", NULL);
#ifndef NNGRAD_IO_TUNING_H
#define NNGRAD_IO_TUNING_H

#include <nngrad/io/corpus.h>
#include <nngrad/io/fit.h>
#include <nngrad/io/pretrained.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Opening ------------------------------------------------------------------------------------

typedef struct nn_open_options {
    size_t size;
    const char *adapter; // a PEFT adapter to load too, or NULL
    int32_t bits;        // 8 or 4: the blocks' linear layers are quantised as they load. Default 0
    int32_t length;      // a text classifier reads so many tokens of a text. Default 0: all it can
    bool random_weights; // as for a benchmark: the folder needs only config.json

    // The rest is only for tuning.
    // Of adapters on every linear layer of the blocks; 0 trains all weights instead. The default,
    // NN_FIT_CHOOSE, goes on with an adapter that was loaded, and otherwise is 16 for a language
    // model or with `bits`, and 0 for the others.
    int32_t lora_rank;
    double lora_alpha;     // default 0: twice the rank
    bool merge;            // nn_model_save writes a whole language model, and not its adapter
    bool choose_precision; // fp32 becomes bf16 if the device has matrix units for it. Default true
} nn_open_options;

NN_API void nn_open_options_init(nn_open_options *options, size_t size);

// `name` is as for nn_pretrained_load. A classifier then predicts like any model; a language model
// has no samples or outputs, and answers prompts. nn_model_load does this with the defaults.
NN_API nn_model *nn_model_open(nn_context *nn, const char *name, const nn_open_options *options);

// The same, ready to be trained. On a GPU it first calls nn_suit_device. nn_model_save then writes
// a language model as nn_pretrained_save does, and a classifier as a whole folder.
NN_API nn_model *nn_model_open_for_tuning(nn_context *nn, const char *name,
                                          const nn_open_options *options);

// It belongs to the model. NULL, with no error, if the model came from no folder.
NN_API nn_pretrained *nn_model_pretrained(const nn_model *model);

// Fails now if nn_model_save would be refused later. Leaves nothing behind.
NN_API nn_status nn_model_check_save(nn_model *model, const char *path);

// ---- Classifiers --------------------------------------------------------------------------------

// nn_dataset_read with the folder's preprocessing, for nn_fit: pictures, or a table with one column
// of text, or two for pairs. The model gets a new last layer, unless it has just these classes.
NN_API nn_dataset *nn_model_read_training_data(nn_model *model, const char *path,
                                               const nn_dataset_options *options);

// ---- Language models ----------------------------------------------------------------------------

// nn_corpus_read with the folder's tokenizer and chat template, and in rows that the model can
// take. Preview it only while the model lives.
NN_API nn_corpus *nn_model_read_corpus(nn_model *model, const char *path,
                                       const nn_corpus_options *options);

// nn_fit on the rows of a corpus: those are its samples, and a batch is some of them. Each update
// follows the mean loss over the tokens that count in it, however it is shared out among passes
// and processes. The order of the rows follows the corpus's seed.
NN_API nn_status nn_fit_corpus(nn_model *model, nn_corpus *corpus, const nn_fit_options *options);

// The mean `loss` over the `count` tokens that count in the validation samples; or if there are
// none, in the first training rows.
NN_API nn_status nn_model_score_corpus(nn_model *model, nn_corpus *corpus, nn_scores *scores,
                                       size_t size);

// For a loop of your own: the sum of the cross-entropies of `targets` [N, T], of which -100 does
// not count. The inputs are the network's. Unless the logits are capped, they never exist whole.
NN_API nn_tensor nn_model_token_loss(nn_model *model, const nn_tensor *inputs, int32_t input_count,
                                     nn_tensor targets);

typedef struct nn_answer_options {
    size_t size;
    const char *system; // a system message; NULL: the template's own, if it has one
    bool raw;           // continues the prompt as it is, as a model with no chat template does
    int64_t max_tokens; // of the answer; default 512
    double temperature; // default 0: the likeliest token each time. Draws follow nn_seed
    // Gets each piece of UTF-8 as soon as it is known. Returning false ends the answer.
    bool (*on_text)(void *user, const char *text, size_t bytes);
    void *user;
} nn_answer_options;

NN_API void nn_answer_options_init(nn_answer_options *options, size_t size);

// The answer to one message of a user, up to an end token. It lasts until the model's next answer.
// NULL on failure.
NN_API const char *nn_model_answer(nn_model *model, const char *prompt,
                                   const nn_answer_options *options);

// Whether that answer met `max_tokens` or the model's last position before an end token.
NN_API bool nn_model_answer_was_cut(const nn_model *model);

#ifdef __cplusplus
}
#endif

#endif
