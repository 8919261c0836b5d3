// Pretrained models in Hugging Face's folders: loading, running, adapting and saving them.
#ifndef NNGRAD_IO_PRETRAINED_H
#define NNGRAD_IO_PRETRAINED_H

#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// A network with transformers' or timm's names, and what its folder says about it.
typedef struct nn_pretrained nn_pretrained;

// A kind fixes the network's inputs, of which only the first is required, and its one output.
typedef enum nn_pretrained_kind {
    // Llama, Mistral, Qwen 2 and 3, Gemma 3, GPT-2. The integers "input_ids", "position_ids" and
    // "sequence_ids", each [N, T], give "logits" [N, T, vocabulary]. In a packed row, equal
    // neighbours of "sequence_ids" are one sample, whose positions start from 0 again.
    NN_PRETRAINED_DECODER = 0,
    // BERT, DistilBERT, RoBERTa, XLM-R. The integers "input_ids", "attention_mask" (0 for padding)
    // and "token_type_ids", each [N, T], give "logits" [N, classes].
    NN_PRETRAINED_ENCODER = 1,
    // ViT, ResNet. "pixel_values" [N, channels, height, width] give "logits" [N, classes].
    NN_PRETRAINED_VISION = 2
} nn_pretrained_kind;

// ---- Loading ------------------------------------------------------------------------------------

typedef struct nn_pretrained_options {
    size_t size;
    const char *adapter; // the folder or name of a PEFT LoRA adapter to load too; or NULL
    bool convert;        // to `dtype`. Default false: each weight keeps the dtype of its file
    nn_dtype dtype;
    bool random_weights; // draws them, as for a benchmark: the folder needs only config.json
    // Gets each linear layer of the blocks as soon as it has its weights, before the next is read.
    // It may change the layer, as by quantising it, and reports a failure through the context.
    void (*on_linear)(void *user, const char *path, nn_layer *linear);
    void *user;
} nn_pretrained_options;

NN_API void nn_pretrained_options_init(nn_pretrained_options *options, size_t size);

// `name` is a folder, or a name such as "org/model" in the local Hugging Face cache; nothing is
// downloaded. An adapter's folder stands for its base model with that adapter. A setting that is
// not supported, or a weight that is missing or left over, fails by name. The network starts in
// evaluation mode. Returns NULL on failure.
//
// Whatever the weights' dtype, the context's precision decides that of the arithmetic.
NN_API nn_pretrained *nn_pretrained_load(nn_context *nn, const char *name,
                                         const nn_pretrained_options *options);

// Whether `name` is meant for that function: a folder with config.json or adapter_config.json, a
// name in the cache, or an "org/model" that is no path. Never fails the context.
NN_API bool nn_pretrained_recognize(const char *name);

NN_API void nn_pretrained_destroy(nn_pretrained *model);

// What does not apply to the model's kind is zero. Pointers belong to the model.
typedef struct nn_pretrained_info {
    size_t size;
    nn_pretrained_kind kind;
    const char *family; // such as "llama" or "vit"
    const char *folder; // where its files are, the tokenizer's too
    nn_dtype dtype;     // of its weights
    int64_t width;      // of its hidden states

    int64_t vocabulary;        // rows of its embedding, which may be more than there are tokens
    int64_t max_length;        // tokens in a sample; only rotary positions can go beyond it
    int64_t padding_token;     // -1 if the folder names none
    const int64_t *end_tokens; // from generation_config.json, or else config.json
    int32_t end_token_count;
    double logit_cap; // above 0: each logit z of a decoder becomes cap * tanh(z / cap)

    int32_t class_count;            // 0 while a classifier has no head
    const char *const *class_names; // valid until nn_pretrained_set_classes
    bool multi_label;               // each logit is for a sigmoid, not all for a softmax
    const char *head;               // a pattern for nn_freeze that matches the head

    // A picture of levels from 0 to 255 is fitted to `picture` [channels, height, width], and each
    // channel becomes (level - mean) / deviation. If `crop` is 0 it is stretched; otherwise it
    // keeps its proportions, and the middle is taken, which spans this share of its tighter side.
    nn_shape picture;
    double crop;
    bool bicubic; // or else bilinear
    double mean[4];
    double deviation[4];
} nn_pretrained_info;

NN_API nn_status nn_pretrained_describe(const nn_pretrained *model, nn_pretrained_info *info,
                                        size_t size);

// It lives as long as the model.
NN_API nn_layer *nn_pretrained_network(const nn_pretrained *model);

// ---- Training -----------------------------------------------------------------------------------

// Gives a classifier a new last layer for these classes, unless it has just these in this order.
// The names are copied. With one, the output is a number to regress.
NN_API nn_status nn_pretrained_set_classes(nn_pretrained *model, const char *const *names,
                                           int32_t count);

// nn_lora_attach as PEFT does it: the adapters are f32, and a classifier's head is trained too,
// as are batch norms. A NULL pattern stands for every linear layer of the blocks, or a ResNet's
// convolutions there.
NN_API nn_status nn_pretrained_add_lora(nn_pretrained *model, const char *pattern, int32_t rank,
                                        double alpha);

// Whether each block runs inside nn_recompute from now on. Compiled steps are traced again.
NN_API nn_status nn_pretrained_set_recompute(nn_pretrained *model, bool recompute);

// What the head or the output layer would get, for the network's inputs: [N, T, width], or a
// ResNet's [N, width].
NN_API nn_tensor nn_pretrained_hidden(nn_pretrained *model, const nn_tensor *inputs,
                                      int32_t input_count);

// A decoder's matrix [vocabulary, width], in a dtype that suits the hidden states. The logits are
// those times its transpose, capped if `logit_cap` says so.
NN_API nn_tensor nn_pretrained_output_matrix(nn_pretrained *model);

// ---- Generating ---------------------------------------------------------------------------------

// Gives a decoder an empty key-value cache, for `batch` rows of up to `room` tokens. A room of 0
// frees it. Only nn_pretrained_next uses it.
NN_API nn_status nn_pretrained_set_cache(nn_pretrained *model, int64_t batch, int64_t room);

// Appends the integers `ids` [batch, T] to the cache, and returns the f32 logits [batch,
// vocabulary] of the token after them. It is a compiled step: after the first single token, another
// plans nothing. Going past the room is an error. Dropout follows the network's mode.
NN_API nn_tensor nn_pretrained_next(nn_pretrained *model, nn_tensor ids);

// Keeps only the first `length` tokens of the cache; 0 starts a new text.
NN_API nn_status nn_pretrained_rewind(nn_pretrained *model, int64_t length);

// ---- Pictures -----------------------------------------------------------------------------------

// A picture file as the model's folder says to prepare it: f32 [1, channels, height, width].
NN_API nn_tensor nn_pretrained_read_picture(nn_pretrained *model, const char *path);

// ---- Saving -------------------------------------------------------------------------------------

typedef struct nn_pretrained_save_options {
    size_t size;
    bool merge;          // writes the whole model, with any adapters added to its weights
    int64_t shard_bytes; // the most in a file of a whole model, and in host memory; default 2e9
} nn_pretrained_save_options;

NN_API void nn_pretrained_save_options_init(nn_pretrained_save_options *options, size_t size);

// A model with adapters gives a PEFT adapter folder, which also holds whatever else is trained; or,
// if the path ends in ".gguf", an adapter for llama.cpp. Any other gives a folder for transformers
// or timm. A folder gets the tokenizer's and preprocessor's files too. The model does not change.
// A quantised weight is saved as the base folder has it, plus its adapter.
//
// Nothing appears until all is on the disk. An earlier result of the same sort is replaced, and
// other files in its folder stay. The folder of the base model is refused.
NN_API nn_status nn_pretrained_save(nn_pretrained *model, const char *path,
                                    const nn_pretrained_save_options *options);

// Fails now if that call would be refused later. Leaves nothing behind.
NN_API nn_status nn_pretrained_check_save(nn_pretrained *model, const char *path,
                                          const nn_pretrained_save_options *options);

#ifdef __cplusplus
}
#endif

#endif
