// Text to token ids and back, as a Hugging Face tokenizer.json says. See docs/tokenizers.md.
#ifndef NNGRAD_IO_TOKENIZER_H
#define NNGRAD_IO_TOKENIZER_H

#include <nngrad/context.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nn_tokenizer nn_tokenizer;

// `path` is a tokenizer.json, or a folder with one. A folder's tokenizer_config.json and
// special_tokens_map.json add the named tokens. A setting that is not understood is an error that
// names it. The file's `truncation` and `padding` are not applied: lengths are the caller's choice.
NN_API nn_tokenizer *nn_tokenizer_read(nn_context *nn, const char *path);
NN_API void nn_tokenizer_destroy(nn_tokenizer *tokenizer);

// The highest id, plus one. A model's embedding may have more rows.
NN_API int32_t nn_tokenizer_size(const nn_tokenizer *tokenizer);

// A token is spelt as in the vocabulary, such as "Ġthe" or "<|im_end|>". These give -1 and NULL for
// one that is not there, which is no error. The tokenizer owns the text.
NN_API int32_t nn_tokenizer_find(const nn_tokenizer *tokenizer, const char *token);
NN_API const char *nn_tokenizer_token(const nn_tokenizer *tokenizer, int32_t id);

// Whether the token is one that marks structure, such as "[SEP]", and not a piece of text.
NN_API bool nn_tokenizer_is_special(const nn_tokenizer *tokenizer, int32_t id);

// The id of "bos_token", "eos_token", "pad_token", "unk_token", "cls_token", "sep_token",
// "mask_token" or any other token that the folder names; -1 if it has none. Where no token is named
// at all, special tokens with the usual spellings, such as "[PAD]" and "</s>", take those names.
NN_API int32_t nn_tokenizer_named(const nn_tokenizer *tokenizer, const char *name);

// The folder's model_max_length, or 0 if it states none.
NN_API int64_t nn_tokenizer_max_length(const nn_tokenizer *tokenizer);

// The bytes from `start` up to, but without, `end`.
typedef struct nn_text_range {
    int64_t start;
    int64_t end;
} nn_text_range;

typedef struct nn_encode_options {
    size_t size;
    bool add_special; // put the tokenizer's own tokens around the text, as [CLS] and [SEP]; true
    // A special token's spelling in the text gives that token, unless `plain` is set or it touches
    // one of the `plain_ranges`. There it is ordinary text: use these for all that users wrote.
    bool plain;
    const nn_text_range *plain_ranges; // in the first text, in order, and not overlapping
    int64_t plain_range_count;
    // 0: no limit. Tokens go from the end of the text, or of the longer of a pair. Those of
    // `add_special` count, and stay.
    int64_t max_tokens;
    const char *pair; // a second text, such as the passage for a question; NULL: none
    size_t pair_bytes;
} nn_encode_options;

NN_API void nn_encode_options_init(nn_encode_options *options, size_t size);

// The arrays belong to the tokenizer, and last until it encodes again.
typedef struct nn_tokens {
    size_t size;
    int64_t count;
    const int32_t *ids;      // [count]
    const int32_t *type_ids; // [count]: BERT's token_type_ids
    // [count]: the whole characters of its text that each token came from, a leading space
    // included. Tokens that share a character overlap. Those of `add_special` have {0, 0}.
    const nn_text_range *ranges;
    int64_t dropped; // by `max_tokens`
} nn_tokens;

enum { NN_MOST_TEXT_BYTES = 256 << 20 };

// Fills `tokens`, of `size` bytes; after a failure it has none. The text must be UTF-8, of at most
// NN_MOST_TEXT_BYTES, and may hold zeros. NULL options are the defaults.
NN_API nn_status nn_tokenizer_encode(nn_tokenizer *tokenizer, const char *text, size_t bytes,
                                     const nn_encode_options *options, nn_tokens *tokens,
                                     size_t size);

// Turns ids into text, all at once or as a model makes them.
typedef struct nn_text_stream nn_text_stream;

// Special tokens are left out unless `keep_special`. The stream must not be used once its tokenizer
// is destroyed.
NN_API nn_text_stream *nn_text_stream_create(nn_tokenizer *tokenizer, bool keep_special);
NN_API void nn_text_stream_destroy(nn_text_stream *stream);

// Each gives the text that has become certain: whole UTF-8 characters, perhaps none, and "" after a
// failure. It ends with a zero, and lasts until the stream's next call; `bytes`, unless NULL, gets
// its length. Bytes that make no character give U+FFFD, and an id with no token gives nothing.
NN_API const char *nn_text_stream_add(nn_text_stream *stream, const int32_t *ids, int64_t count,
                                      size_t *bytes);
// Gives what was held back, and starts a new text.
NN_API const char *nn_text_stream_finish(nn_text_stream *stream, size_t *bytes);

// Takes ids whose text is not wanted, such as a prompt's. What follows continues them, and so keeps
// the first space that some tokenizers drop from a new text.
NN_API nn_status nn_text_stream_skip(nn_text_stream *stream, const int32_t *ids, int64_t count);

#ifdef __cplusplus
}
#endif

#endif
