// The whole training loop for a model and a dataset, with checkpoints and a plot.
#ifndef NNGRAD_IO_FIT_H
#define NNGRAD_IO_FIT_H

#include <nngrad/group.h>
#include <nngrad/io/model.h>
#include <nngrad/train.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nn_progress {
    size_t size;
    int64_t epoch; // from 1
    int64_t epochs;
    int64_t samples_done; // in this epoch
    int64_t samples;
    int64_t best_epoch; // whose weights early stopping will keep; 0 without it
    double loss;        // the mean over this epoch so far
    double seconds;     // spent on this epoch by this call, validation included
    double samples_per_second;
    const nn_scores *scores; // only at the end of an epoch, once its checkpoint is written
    bool last;               // at the end of the last epoch
    // Only then: as nn_model_score gives them, for the weights that are kept.
    const nn_scores *results;
    const struct nn_fit_options *options; // with all that was chosen filled in
    double last_layer_rate;               // if one was chosen apart from the others; else 0
    double tokens_per_second;             // of a corpus, padding aside; else 0
    // What was done because a step of a folder's model did not fit in memory.
    bool recomputes;  // its blocks' values, in the backward pass
    int64_t split_to; // a batch goes in passes of so many samples; or 0
} nn_progress;

// Called after every update and every epoch. Returning false writes the checkpoint and ends nn_fit
// with NN_ERROR_INTERRUPTED: that is how to answer a signal. The model is then the best so far, and
// can be saved once the error is cleared.
typedef bool (*nn_progress_function)(void *user, const nn_progress *progress);

// An option that holds this, as some do by default, is chosen to suit the model and the data, or
// taken from the checkpoint that a run resumes. docs/tools.md lists the choices.
enum { NN_FIT_CHOOSE = -1 };

typedef struct nn_fit_options {
    size_t size;
    int64_t epochs;       // default 0: chosen too, and early stopping with them
    int64_t batch;        // chosen. A last batch of one sample joins the one before it
    int64_t accumulate;   // batches to an update; default 1
    int64_t warmup_steps; // updates over which the rate rises; chosen
    // Stop after so many epochs with no lower validation loss, and keep the best weights. 0: never.
    // Unless the data has test samples too, that loss is on training samples that are set aside.
    int64_t patience;
    double rate;            // chosen
    double weight_decay;    // default -1: the rule's own, or more if all is chosen for few samples
    double momentum;        // default -1: 0.9 for SGD, and 0 for RMSprop
    double clip;            // the largest joint norm of the gradients, or 0 for none. Chosen
    double label_smoothing; // default 0
    uint64_t seed;          // of the order of the samples
    nn_rule rule;           // any but L-BFGS; default NN_ADAMW
    // An nn_decay: to zero over the run, or by steps to a tenth after each third of it. Chosen.
    int32_t decay;
    const char *checkpoint; // a file to write after each epoch
    bool resume;            // go on from that file, if it exists
    nn_progress_function progress;
    void *user;
    // Optional: processes that all call nn_fit with the same data and options, and share out each
    // batch and the validation. Each is told the progress of all. Rank 0 writes the checkpoint.
    nn_group *group;
} nn_fit_options;

NN_API void nn_fit_options_init(nn_fit_options *options, size_t size);

// Trains the parameters that are not frozen, while other threads prepare the next batches. A loss
// or weight that is not finite is an error, and reaches no checkpoint. A resumed run ends with the
// same bits as one never stopped; its data, model and options must be the same, `epochs` aside.
// On a GPU it first calls nn_suit_device.
NN_API nn_status nn_fit(nn_model *model, nn_dataset *data, const nn_fit_options *options);

// Draws the loss, and the accuracy or RMSE, of each epoch of the last nn_fit, as SVG.
NN_API nn_status nn_model_plot(nn_model *model, const char *path);

#ifdef __cplusplus
}
#endif

#endif
