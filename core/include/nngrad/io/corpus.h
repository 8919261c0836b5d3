// Text and conversations as rows of tokens, to train a language model on. See docs/text-data.md.
#ifndef NNGRAD_IO_CORPUS_H
#define NNGRAD_IO_CORPUS_H

#include <nngrad/io/chat.h>

#ifdef __cplusplus
extern "C" {
#endif

// Samples of tokens, each of which does or does not count in the loss, packed into rows of one
// length. Some samples are held out for validation.
typedef struct nn_corpus nn_corpus;

typedef enum nn_corpus_part { NN_CORPUS_TRAINING = 0, NN_CORPUS_VALIDATION = 1 } nn_corpus_part;

typedef struct nn_corpus_options {
    size_t size;
    // Of a row, in tokens. Default 0: the multiple of 64 that holds the longest sample, but at most
    // `max_length`, which is 2048 by default.
    int32_t length;
    int32_t max_length;
    // The share of the samples to hold out. Default -1: a twentieth, rounded down, and at most 500.
    double validation;
    uint64_t seed;        // of that split, and of each epoch's order
    const char *encoding; // one of iconv's names; NULL: detect
    bool special_tokens;  // a special token's spelling in the data is that token, and not text
} nn_corpus_options;

NN_API void nn_corpus_options_init(nn_corpus_options *options, size_t size);

// Reads plain text, or JSON lines (or one JSON list) of objects with "text", with "prompt" and
// "completion", or with "messages". The file may be gzipped. The loss covers all of a text, and of
// the others the answers and their end tokens. A sample that is longer than a row is cut into
// pieces, so that each of those tokens still counts once. A bad line is an error with its number.
//
// If `chat` is NULL or has no template, a completion simply follows its prompt, and "messages" are
// an error. The corpus keeps no reference to `chat`; only nn_corpus_preview needs the tokenizer.
NN_API nn_corpus *nn_corpus_read(nn_context *nn, const char *path, nn_tokenizer *tokenizer,
                                 nn_chat *chat, const nn_corpus_options *options);

NN_API int32_t nn_corpus_length(const nn_corpus *corpus); // of a row

// Each is the same in every epoch. Tokens are those that are no padding.
NN_API int64_t nn_corpus_sample_count(const nn_corpus *corpus, nn_corpus_part part);
NN_API int64_t nn_corpus_row_count(const nn_corpus *corpus, nn_corpus_part part);
NN_API int64_t nn_corpus_token_count(const nn_corpus *corpus, nn_corpus_part part);
NN_API int64_t nn_corpus_loss_token_count(const nn_corpus *corpus, nn_corpus_part part);

// The arrays are [rows, length]. They belong to the corpus, and last until it gives rows again.
typedef struct nn_token_rows {
    size_t size;
    const int32_t *ids;     // 0 in the padding at a row's end
    const int32_t *targets; // the next token; -100, the losses' ignore_index, if it does not count
    const int32_t *positions; // from 0 in each sequence
    const int32_t *sequences; // for nn_attention_options; the padding is a sequence too
    int64_t tokens;           // that are no padding
    int64_t loss_tokens;      // targets other than -100
} nn_token_rows;

// Fills `rows`, of `size` bytes, with `count` rows of an epoch from row `first`. They depend on the
// file, the options and the epoch alone, so each process or accumulated pass takes its own range of
// a batch. Rows past the last are all padding. Validation rows are the same in every epoch.
//
// For a mean over tokens, sum each range's losses and divide by the whole batch's `loss_tokens`.
NN_API nn_status nn_corpus_rows(nn_corpus *corpus, nn_corpus_part part, int64_t epoch,
                                int64_t first, int64_t count, nn_token_rows *rows, size_t size);

// A sample as the model sees it, decoded from its tokens, with `before` and `after` around each run
// that counts in the loss. Samples are numbered from 0 in the file's order, held out or not.
// Control characters show as "?". The text lasts until the next preview. NULL on failure.
NN_API const char *nn_corpus_preview(nn_corpus *corpus, int64_t sample, const char *before,
                                     const char *after);

// Lines to print. The first says what was read and how it was split; the second what was cut,
// skipped or kept as text, and is "" if nothing was.
NN_API const char *nn_corpus_summary(const nn_corpus *corpus);
NN_API const char *nn_corpus_warnings(const nn_corpus *corpus);

NN_API void nn_corpus_destroy(nn_corpus *corpus);

#ifdef __cplusplus
}
#endif

#endif
