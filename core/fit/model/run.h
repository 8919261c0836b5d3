// The state of one call of nn_fit.
#ifndef FIT_MODEL_RUN_H
#define FIT_MODEL_RUN_H

#include "fit/model/feed.h"

#include <nngrad/compile.h>
#include <nngrad/io/checkpoint.h>
#include <nngrad/io/tuning.h>

// Some members of a checkpoint's settings.
#define EPOCHS_SETTING "epochs"
#define HEAD_RATE_SETTING "rate of the last layer"
#define TRAINED_SETTING "number of trained parameters"
#define TOO_EARLY_SETTING "epochs too early to keep"
#define COUNT_SETTING "training samples"
#define CHECKSUM_SETTING "checksum of the data"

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

enum { MOST_LESSON_TENSORS = 4 };

// This process's part of a batch.
typedef struct lesson {
    nn_tensor tensors[MOST_LESSON_TENSORS]; // each [count, ...]
    int64_t count;
    int64_t whole; // with the other processes' parts
    double share;  // that the mean of its samples' losses has in the update
    bool starts_update;
    bool ends_update;
} lesson;

typedef struct run run;

// What differs between a run on a dataset and one on a corpus, whose samples are its rows.
typedef struct course {
    int32_t tensor_count; // of a lesson
    void (*prepare)(run *fit);
    void (*start_epoch)(run *fit);             // or go on with it, from the run's position
    void (*update)(run *fit, int64_t samples); // gives the next so many to learn_from
    nn_tensor (*loss)(run *fit, const nn_tensor *tensors); // the mean of the samples' losses
    nn_scores (*score)(run *fit, unsigned uses);
} course;

extern const course samples_course;

struct run {
    reporter to;
    nn_model *model;
    const course *course;
    nn_dataset *data; // one of these two
    nn_corpus *corpus;
    nn_fit_options options;
    double head_rate;         // of the model's untrained last layer; 0 if it has no rate of its own
    int64_t epochs_too_early; // to be kept as the best
    unsigned training_uses;   // the samples that train
    unsigned watched_uses;    // those that are scored after each epoch
    int64_t training_count;
    uint32_t data_checksum;
    nn_optimizer *optimizer;
    nn_compiled *whole_step;   // a batch's gradients, and the update
    nn_compiled *partial_step; // only adds to the gradients
    bool reads_values;    // the network does, as an imported one may, and so cannot be compiled
    int64_t pass_samples; // the most that either takes
    nn_layer *changing;   // the network, or those of its variables that can change
    nn_layer *best;       // with early stopping, a copy of that
    nn_layer *text_layer; // if it waits for the other columns
    nn_checkpoint *checkpoint;
    nn_arrays *saved; // the checkpoint to resume from, while the run is prepared
    json_t *saved_settings;
    feed *batches;
    run_position position;
    run_losses losses;
    int64_t loss_tokens; // of a corpus, in the rows done
    unread_loss unread[UNREAD_LOSSES];
    int unread_count;

    double started; // this call's part of the epoch
    int64_t tokens; // in that part
    double last_read;
    nn_progress progress;
};

// The whole run, of which only the model, the course and its data are set.
void run_course(run fit, const nn_fit_options *options);

double seconds_now(void);
void compile_steps(run *fit);

// Adds the lesson's gradients, in as many passes as memory needs, and may apply them.
void learn_from(run *fit, const lesson *given);

// Brings the mean loss up to date.
bool read_losses(run *fit);
bool refuse_non_finite(const run *fit, const char *what);

// Refuses options that are out of range.
bool check_options(const run *fit);

// Settles the options that are left to choose, and which samples train and which are watched.
bool choose_options(run *fit);

int64_t updates_per_epoch(const run *fit);

// If there is a checkpoint to resume, takes from it the split, the recipe, and the options that are
// left to choose.
bool checkpoint_open(run *fit);

// Works out the split of a checkpoint of format 1, which stored none, and brings its settings up
// to date.
bool migrate_first_format(run *fit);

// Freezes the layer that takes free text, if other columns should train first; thaws it at the end
// of an epoch once they have; and thaws it whatever happened.
void hold_text(run *fit);
void release_text_when_due(run *fit);
void release_text(run *fit);
int64_t held_text_parameters(const run *fit);

uint32_t checksum_of_corpus(nn_corpus *corpus);

// Goes on with a checksum, over a sample's targets.
uint32_t sum_targets(uint32_t checksum, const nn_dataset *data, int64_t row);

// Lists the run's parts, checks that the file can be written, and restores them if one was opened.
bool checkpoint_prepare(run *fit);
bool checkpoint_write(run *fit);

// Fails unless the group's processes have the same settings and data, and start at the same place.
bool join_group(run *fit);

#endif
