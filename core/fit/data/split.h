// What each sample is used for, and walks over the samples of some uses.
#ifndef FIT_DATA_SPLIT_H
#define FIT_DATA_SPLIT_H

#include <nngrad/io/dataset.h>

// One bit each, so that they add up to sets. Checkpoints store them. A run of format 1 may
// have samples that are both spare and for validation.
enum {
    USE_TRAINING = 1,
    USE_SPARE = 2, // trains too, unless a run needs it to choose its best epoch
    USE_VALIDATION = 4,
    USE_TEST = 8, // only ever gives the final score
    USE_DROPPED = 16,

    USES_LEARNING = USE_TRAINING | USE_SPARE,
    USES_ALL = 2 * USE_DROPPED - 1
};

// Gives every sample its use. `share` is nn_dataset_options.validation. Each part that is drawn has
// the classes in the shares of the whole, and every class keeps a sample to train on.
bool split_for_training(nn_dataset *data, double share);
bool split_for_prediction(nn_dataset *data);

int64_t count_rows(const nn_dataset *data, unsigned uses);

// The samples that score a finished model: the test part, or the validation, or those that train.
unsigned scored_uses(const nn_dataset *data);

enum { SHUFFLE_ROUNDS = 4 };

// The order is computed, not stored, so that it takes no memory however many rows there are.
typedef struct row_walk {
    const nn_dataset *data;
    unsigned uses;
    uint64_t position;
    int bits; // of the positions that are shuffled; 0 walks in order
    uint64_t keys[SHUFFLE_ROUNDS];
} row_walk;

row_walk walk_in_order(const nn_dataset *data, unsigned uses);
row_walk walk_shuffled(const nn_dataset *data, unsigned uses, uint64_t seed);

// -1 after the last.
int64_t next_row(row_walk *walk);
void skip_rows(row_walk *walk, int64_t count);

#endif
