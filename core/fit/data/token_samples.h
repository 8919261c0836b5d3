// A table's texts as the token ids that a pretrained encoder takes.
#ifndef FIT_DATA_TOKEN_SAMPLES_H
#define FIT_DATA_TOKEN_SAMPLES_H

#include "fit/data/dataset.h"

#include <nngrad/io/tokenizer.h>

// An encoded sample is [TOKEN_ROWS, length].
enum { TOKEN_IDS, TOKEN_MASK, TOKEN_TYPES, TOKEN_ROWS };

// Of the table's `count` inputs, keeps the one or two that hold its texts. Returns their number, or
// 0 on failure.
int32_t keep_text_columns(nn_dataset *data, int32_t count);

// Encodes every row, and warns of those that are cut to `length`.
bool tokenize_samples(nn_dataset *data, nn_tokenizer *tokenizer, int32_t length, int32_t padding);

// Whether that was done, for this length.
bool has_token_samples(const nn_dataset *data, int32_t length);

// Threads may ask for different rows at once.
void encode_token_sample(const nn_dataset *data, int64_t row, float *inputs);

// How many places of these encoded samples a network needs to see: few different numbers, since
// each is another plan.
int64_t needed_length(const float *inputs, int64_t count, int64_t length);

void token_samples_free(token_samples *samples);

#endif
