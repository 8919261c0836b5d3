// The inside of a dataset, and the readers that fill one.
#ifndef IO_DATA_DATASET_H
#define IO_DATA_DATASET_H

#include "arrays/arrays.h"
#include "data/recipe.h"
#include "table/table.h"

enum { TRAINING_PART, TEST_PART, PARTS };

struct nn_dataset {
    reporter to;
    nn_layer *keeper;
    sample_kind kind;
    nn_shape sample;
    int64_t count;
    int64_t test_start; // the data's own test part is the samples from here on

    // The samples are in a table, in arrays, or in picture files.
    nn_table *table;
    int32_t *inputs; // the table's column for each of a sample's values
    int32_t id_column;
    nn_arrays *files[2 * PARTS];
    nn_array parts[PARTS];
    bool channels_last;
    bool raw_inputs;
    names paths;
    uint8_t *cache; // the first `cache_slots` pictures, each after a byte that says if it is there
    int64_t cache_slots;
    int64_t cache_bytes;
    bool size_given;

    // [count, target_count], or NULL. With classes, each is the number of one.
    double *targets;
    int32_t target_count;
    char *target_name;
    names classes;
    bool integer_targets; // they came as an array of integers

    nn_missing missing;
    bool *dropped;
    int64_t *rows; // those for training, then those for validation
    int64_t training_count;
    int64_t validation_count;
    bool held_out; // validation is not on a test part
    bool unseen_counted;
    char summary[600];
    char warnings[MESSAGE_BYTES];
};

// What a reader is asked for.
typedef struct request {
    nn_dataset_options options;
    const recipe *form; // of a trained model; NULL for data to train on
    bool wants_targets;
} request;

// From the path, or if that is NULL from memory. The context owns the result.
nn_dataset *dataset_read(nn_context *nn, const char *path, input memory,
                         const nn_dataset_options *options, const recipe *form);

// A sample's raw values, with text as the number of its word. Threads may ask for different rows at
// once, each with a reporter of its own.
bool dataset_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values);

void dataset_summarize(nn_dataset *data);
void dataset_warn(nn_dataset *data, const char *format, ...) PRINTF_LIKE(2, 3);

// The readers. Those given a file take it over.
bool read_table_samples(nn_dataset *data, input file, const request *asked);
bool read_array_samples(nn_dataset *data, input file, const char *path, const request *asked);
bool read_one_picture(nn_dataset *data, input file, const request *asked);
bool read_picture_folder(nn_dataset *data, const char *folder, const request *asked);
bool take_arrays(nn_dataset *data, const nn_array *x[PARTS], const nn_array *y[PARTS],
                 const request *asked);

// Returns false, with no failure, if the folder holds no IDX file.
bool read_idx_folder(nn_dataset *data, const char *folder, const request *asked);

// Has the pictures decoded to this [channels, height, width] from now on. A size below 1 stays.
bool reshape_pictures(nn_dataset *data, nn_shape sample);
bool picture_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values);

// Refuses a column that would train without complaint but teach nothing, such as dates or IDs.
bool check_column(const nn_table *table, int32_t column, bool only_input);

// Adds warnings, once, for a dataset whose inputs are in the order of the recipe.
void count_unseen(nn_dataset *data, const recipe *form);

// Decides the task, and for classification numbers the classes in order.
bool settle_targets(nn_dataset *data, nn_task task);

// The entries of a folder that are not hidden, in byte order.
bool list_folder(const reporter *to, const char *folder, names *entries);

#endif
