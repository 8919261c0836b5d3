// Free text as an input: its pieces, hashed into buckets and weighted by how rare they are.
#ifndef FIT_DATA_FREE_TEXT_H
#define FIT_DATA_FREE_TEXT_H

#include "fit/data/dataset.h"

// Of the first few texts.
double mean_word_count(const reporter *to, const names *texts);

// Sets the input's buckets, their rarity and its slots from the training samples of a column, which
// is one of so many with free text.
bool learn_free_text(const nn_dataset *data, int32_t column, int32_t text_columns, feature *input);

// Fills the input's slots with buckets, counted from `first_bucket`, and with their factors.
bool encode_free_text(const reporter *to, const feature *input, const char *text,
                      int32_t first_bucket, float *buckets, float *factors);

#endif
