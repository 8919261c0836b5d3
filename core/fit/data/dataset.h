// The inside of a dataset, and the readers that fill one.
#ifndef FIT_DATA_DATASET_H
#define FIT_DATA_DATASET_H

#include "fit/data/recipe.h"
#include "fit/data/split.h"
#include "formats/arrays/arrays.h"
#include "formats/support/spool.h"
#include "formats/table/table.h"

enum { TRAINING_PART, VALIDATION_PART, TEST_PART, PARTS };

// How a reader gives out its samples.
typedef struct sample_source {
    // A sample's raw values, with text as the number of its word. Threads may ask for different
    // rows at once, each with a reporter of its own.
    bool (*sample)(const nn_dataset *data, const reporter *to, int64_t row, double *values);
    void (*close)(void *state); // may be NULL
    void *state;
    bool may_lack; // a value may be NaN or infinite, so all are looked through once
} sample_source;

typedef struct token_samples token_samples;

struct nn_dataset {
    reporter to;
    sample_kind kind;
    nn_shape sample;
    nn_shape stored_sample; // as an array has it, for messages
    int64_t count;
    // The data's own parts, which follow one another. A reader that leaves them all 0 has one part.
    int64_t part_counts[PARTS];

    sample_source source;
    nn_table *table; // if the samples are its rows
    int32_t *inputs; // the table's column for each of a sample's values
    int32_t id_column;
    token_samples *tokens; // its texts, if it was read for a pretrained encoder
    bool raw_inputs;
    given_scaling given;
    names paths; // if the samples are picture files
    picture_form pictures;
    int64_t cache_bytes;
    bool size_given;

    // Doubles [count, target_count], or none. With classes, each is the number of one.
    spool targets;
    int32_t target_count;
    double *target_scratch;            // one sample's
    const table_column *target_column; // if the targets are a table's numbers
    char *target_name;
    names classes;
    bool integer_targets; // they came as an array of integers

    nn_missing missing;
    bool *dropped;
    uint8_t *uses;      // of each sample
    uint64_t seed;      // of the split
    bool held_out;      // the validation samples were drawn, and are no part of the data's own
    json_t *run_recipe; // of the checkpoint that it was read like, or NULL
    uint32_t statistics_checksum; // once a recipe is learned from it
    bool unseen_counted;
    char summary[600];
    char warnings[MESSAGE_BYTES];
};

// What a reader is asked for.
typedef struct request {
    nn_dataset_options options;
    const recipe *like; // of a model that will train on this data; or NULL
    const recipe *form; // of a trained model; NULL for data to train on
    bool wants_targets;
    bool only_texts; // of a table's columns
} request;

// From the path, or if that is NULL from memory. The context owns the result.
nn_dataset *dataset_read(nn_context *nn, const char *path, spool memory,
                         const nn_dataset_options *options, const recipe *form);

// As nn_dataset_read, but a table's inputs are only the one or two columns with its texts.
nn_dataset *dataset_read_texts(nn_context *nn, const char *path, const nn_dataset_options *options);

static inline bool dataset_sample(const nn_dataset *data, const reporter *to, int64_t row,
                                  double *values)
{
    return data->source.sample(data, to, row, values);
}

// A sample's targets, in place or in `scratch`; zeros on failure. Threads may call this too.
const double *view_targets(const nn_dataset *data, const reporter *to, int64_t row,
                           double *scratch);

// The same for the context's own thread, valid until it next asks.
static inline const double *targets_of(const nn_dataset *data, int64_t row)
{
    return view_targets(data, &data->to, row, data->target_scratch);
}

// For a reader: starts afresh, with so many targets for each sample; and adds the next ones.
bool begin_targets(nn_dataset *data, int32_t count);
bool add_targets(nn_dataset *data, const double *values, int64_t count);

// Replaces each sample's targets by one number. That of a dropped sample is not asked for.
typedef double (*target_function)(const void *user, const double *targets);
bool map_targets(nn_dataset *data, target_function function, const void *user);
double look_up_class(const void *classes, const double *targets); // in an array of int32_t

// For a reader that has counted all its samples: leaves this one out. It keeps its row.
bool dataset_drop(nn_dataset *data, int64_t row);

void dataset_summarize(nn_dataset *data);
void dataset_warn(nn_dataset *data, const char *format, ...) PRINTF_LIKE(2, 3);

// Adds warnings, once, for a dataset whose inputs are in the order of the recipe.
void count_unseen(nn_dataset *data, const recipe *form);

#endif
