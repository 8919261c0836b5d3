// The state of one call of nn_fit.
#ifndef IO_MODEL_RUN_H
#define IO_MODEL_RUN_H

#include "model/feed.h"

#include <nngrad/compile.h>
#include <nngrad/io/checkpoint.h>
#include <nngrad/io/fit.h>

// Losses are read this many at a time, so that the device seldom waits for the host.
enum { UNREAD_LOSSES = 32 };

// These two go into checkpoints as arrays: only append to them, with a new format.
typedef struct run_position {
    int64_t epoch;      // from 0
    int64_t samples;    // done in it
    int64_t best_epoch; // from 1
} run_position;

typedef struct run_losses {
    double sum; // over the samples done
    double best;
} run_losses;

typedef struct unread_loss {
    nn_tensor loss;
    int64_t samples;
} unread_loss;

typedef struct run {
    reporter to;
    nn_model *model;
    nn_dataset *data;
    nn_fit_options options;
    nn_optimizer *optimizer;
    nn_compiled *step;
    nn_layer *best; // with early stopping, a copy of the network
    nn_checkpoint *checkpoint;
    feed *batches;
    int64_t *order;
    run_position position;
    run_losses losses;
    unread_loss unread[UNREAD_LOSSES];
    int unread_count;

    double started; // this call's part of the epoch
    double last_read;
    nn_progress progress;
} run;

// Lists the run's parts, checks that the file can be written, and resumes from it if asked to.
bool checkpoint_prepare(run *fit);
bool checkpoint_write(run *fit);

// Fails unless the group's processes have the same settings and data, and start at the same place.
bool join_group(run *fit);

#endif
