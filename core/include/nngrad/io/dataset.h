// Datasets: samples and their targets, from a table, arrays or a folder of pictures.
#ifndef NNGRAD_IO_DATASET_H
#define NNGRAD_IO_DATASET_H

#include <nngrad/io/arrays.h>
#include <nngrad/io/table.h>

#ifdef __cplusplus
extern "C" {
#endif

// Samples as they were read, split into those for training and those for validation. Data with a
// test part of its own, and something else to validate on, has test samples too.
typedef struct nn_dataset nn_dataset;

typedef enum nn_task {
    NN_TASK_DETECT = 0,
    NN_TASK_CLASSIFICATION = 1,
    NN_TASK_REGRESSION = 2
} nn_task;

// What becomes of a sample with an empty cell or a NaN.
typedef enum nn_missing {
    NN_MISSING_DEFAULT = 0, // an error; in data for a trained model, what its training did
    NN_MISSING_ERROR = 1,
    NN_MISSING_DROP = 2,
    NN_MISSING_MEAN = 3 // training's mean or commonest category; dropped if the target is missing
} nn_missing;

typedef struct nn_dataset_options {
    size_t size;
    const char *target; // the column to predict; or the array, by default "y"
    const char *id;     // a column that is no input, but is carried through to the predictions
    const nn_table_options *table;
    // The share of the training samples to hold out, and so of each class. Default -1: the data's
    // own validation or test part if it has one, and else 0.2.
    double validation;
    uint64_t seed; // of that split
    nn_task task;
    nn_missing missing;
    int32_t image_height; // pictures are stretched to this size. Default 0: theirs, up to 64
    int32_t image_width;
    int64_t cache_bytes; // of decoded pictures to keep, if memory allows; default 256 MiB
    bool raw_inputs;     // a model will not standardise them, and scale pixels to [0, 1]
    bool labelled;       // only for nn_model_read_data: read the targets too
    // What a model subtracts from its inputs and divides them by, in place of its own choice: one
    // number, or one for each channel with commas between them. Pixels count from 0 to 1 here, or
    // from 0 to 255 if a number is above 1.
    const char *mean;
    const char *std;
    // A model file or checkpoint that will train on this data, which is then read as that one read
    // its own, even if it was written by another version.
    const char *like;
} nn_dataset_options;

NN_API void nn_dataset_options_init(nn_dataset_options *options, size_t size);

// Reads a CSV, TSV or .xlsx file, an npz or safetensors file with "x" and "y", a folder of
// MNIST-style IDX files, or a folder with a subfolder of pictures for each class, which are decoded
// when needed.
NN_API nn_dataset *nn_dataset_read(nn_context *nn, const char *path,
                                   const nn_dataset_options *options);

// The same from a file's bytes, or from arrays [samples, ...]; `y` may be NULL. Nothing is copied,
// so the memory must outlive the dataset.
NN_API nn_dataset *nn_dataset_parse(nn_context *nn, const void *data, size_t bytes,
                                    const nn_dataset_options *options);
NN_API nn_dataset *nn_dataset_from_arrays(nn_context *nn, const nn_array *x, const nn_array *y,
                                          const nn_dataset_options *options);

// All samples, dropped ones too; and those of each part.
NN_API int64_t nn_dataset_count(const nn_dataset *data);
NN_API int64_t nn_dataset_training_count(const nn_dataset *data);
NN_API int64_t nn_dataset_validation_count(const nn_dataset *data);
NN_API int64_t nn_dataset_test_count(const nn_dataset *data);

// The number of classes, or of targets: how many outputs a network for this data needs.
NN_API int32_t nn_dataset_output_count(const nn_dataset *data);

// Lines to print. The first says what was read, the task and the split; the second what was
// dropped, filled in or never seen in training, and is "" if nothing was.
NN_API const char *nn_dataset_summary(const nn_dataset *data);
NN_API const char *nn_dataset_warnings(const nn_dataset *data);

NN_API void nn_dataset_destroy(nn_dataset *data);

#ifdef __cplusplus
}
#endif

#endif
