// Batches of encoded samples, which other threads prepare while the device works.
#ifndef FIT_MODEL_FEED_H
#define FIT_MODEL_FEED_H

#include "fit/model/model.h"

#include <nngrad/group.h>

typedef struct feed feed;

// Valid until the next batch is asked for.
typedef struct batch {
    int64_t whole; // with the other processes' shares
    int64_t count; // may be 0 in a group
    const int64_t *rows;
    const float *inputs;
    const float *targets; // as encode_target gives them
} batch;

// It gives this process's share of each batch. NULL on failure, which the other calls accept.
feed *feed_create(nn_model *model, const nn_dataset *data, bool with_targets, nn_group *group);

// Deals out the walk's next `count` rows.
void feed_start(feed *batches, row_walk rows, int64_t count, int64_t batch_size);

// False at the end, and on a failed context.
bool feed_next(feed *batches, batch *next);

nn_tensor feed_inputs(const feed *batches, const batch *next);
nn_tensor feed_targets(const feed *batches, const batch *next);

void feed_destroy(feed *batches);

// Batch norm cannot learn from one sample, so one that would be left over joins the batch before.
static inline int64_t next_batch_size(int64_t remaining, int64_t size)
{
    return remaining <= size + (size > 1) ? remaining : size;
}

// Runs the network in evaluation mode, and hands over each batch with its [count, outputs].
typedef void (*output_function)(void *user, const batch *next, const float *outputs);
void run_forward(nn_model *model, row_walk rows, int64_t count, bool with_targets,
                 output_function take, void *user);

// Scores the walk's next `count` rows, which a group shares out.
nn_scores score_rows(nn_model *model, row_walk rows, int64_t count, nn_group *group);
nn_scores score_uses(nn_model *model, const nn_dataset *data, unsigned uses, nn_group *group);

#endif
