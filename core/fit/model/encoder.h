// Turns a dataset's raw samples into a model's inputs and targets.
#ifndef FIT_MODEL_ENCODER_H
#define FIT_MODEL_ENCODER_H

#include "fit/model/model.h"

// Where one of the model's inputs is in a raw sample.
typedef struct source {
    int32_t position;
    int32_t *categories; // the model's category for each of the table's words, or -1
} source;

typedef struct encoder {
    const recipe *form;
    const nn_dataset *data;
    source *sources;
    int32_t *classes; // the model's class for each of the dataset's
    int64_t width;    // of an encoded sample
    int64_t slots;    // of its free text
    int32_t target_width;
} encoder;

// Matches columns, categories and classes by name. Call encoder_free whatever this returns.
bool encoder_bind(const recipe *form, const nn_dataset *data, bool with_targets, encoder *bound);

// `raw` has room for a raw sample. Threads may encode different rows at once.
bool encode_sample(const encoder *bound, const reporter *to, int64_t row, double *raw,
                   float *inputs);

// A class's number, which a float holds exactly; or the standardised targets. `scratch` has room
// for the raw ones.
void encode_target(const encoder *bound, const reporter *to, int64_t row, double *scratch,
                   float *targets);

void encoder_free(encoder *bound);

#endif
