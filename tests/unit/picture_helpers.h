// What the tests of pictures and of arrays as data share.
#ifndef UNIT_PICTURE_HELPERS_H
#define UNIT_PICTURE_HELPERS_H

#include "io_helpers.h"

#include <nngrad/nn.h>

static inline nn_tensor load_picture(nn_context *nn, const char *path)
{
    nn_tensor image = nn_load_tensor(nn, path);
    skip_without_library(nn);
    return image;
}

static inline nn_dataset_options default_options(void)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    return options;
}

// `name` is in the temporary folder.
static inline nn_dataset *read_dataset(nn_context *nn, const char *name,
                                       const nn_dataset_options *options)
{
    nn_dataset *data = nn_dataset_read(nn, temporary_path(name), options);
    skip_without_library(nn);
    return data;
}

static inline void fit(nn_model *model, nn_dataset *data, int64_t epochs)
{
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = epochs;
    options.batch = 16;
    options.rate = 0.01;
    nn_fit(model, data, &options);
}

// The share of right answers on the test part of a file or folder, after saving and loading.
static inline double stored_accuracy(nn_context *nn, nn_model *model, const char *name)
{
    nn_model_save(model, temporary_path("stored.safetensors"));
    nn_model *loaded = nn_model_load(nn, temporary_path("stored.safetensors"));
    nn_dataset_options options = default_options();
    options.labelled = true;
    nn_scores scores;
    nn_model_score(loaded, nn_model_read_data(loaded, temporary_path(name), &options), &scores,
                   sizeof scores);
    skip_without_library(nn);
    return scores.accuracy;
}

static inline void keep_input(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor *kept = nn_layer_user(self);
    *kept = nn_keep(nn_mul_scalar(inputs[0], 255));
    outputs[0] = nn_reshape(inputs[0], NN_SHAPE(nn_size(inputs[0], 0), -1));
}

// Flattens, and puts its last batch of inputs in `kept`: as levels from 0 to 255, if the data was
// read with `raw_inputs`.
static inline nn_layer *watching_layer(nn_context *nn, nn_tensor *kept)
{
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.user = kept;
    return nn_layer_create(nn, "watcher", keep_input, &options);
}

// What a model of the list "flatten,linear" is fed for one sample.
static inline nn_tensor input_of(nn_context *nn, nn_model *model, nn_dataset *data, int64_t row)
{
    static nn_tensor kept;
    skip_without_library(nn);
    nn_layer *network = nn_model_network(model);
    nn_layer_set_child(network, nn_layer_child_name(network, 0), watching_layer(nn, &kept));
    nn_model_predict(model, data, row, 1, (double[8]){0});
    skip_without_library(nn);
    return kept;
}

// Runs a shell command with a limit on its address space, unless a sanitizer needs terabytes of it.
// The choice of backend is the default one, which must not load a GPU's driver then.
static inline const char *output_within(int megabytes, const char *command)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    const char *limit = formatted(": %d", megabytes);
#else
    const char *limit = formatted("unset NN_BACKEND; ulimit -v %d", megabytes * 1024);
#endif
    command_result result = run_command("%s; export NN_THREADS=4 TMPDIR=.; %s", limit, command);
    assert_succeeded(result);
    return result.out;
}

// An ONNX file of a small network for pictures of 8 by 8, which says nothing of its data.
static inline const char *write_foreign_network(nn_context *nn, int64_t channels)
{
    nn_layer *network = nn_sequential(nn);
    nn_layer_set_child(network, "0", nn_flatten_layer(nn));
    nn_layer_set_child(network, "1", nn_linear(nn, channels * 64, 32, NULL));
    nn_layer_set_child(network, "2", nn_activation(nn, nn_relu));
    nn_layer_set_child(network, "3", nn_linear(nn, 32, 7, NULL));
    nn_tensor example = nn_zeros(nn, NN_F32, NN_SHAPE(2, channels, 8, 8));
    nn_onnx_write(network, &example, 1, temporary_path("foreign.onnx"), NULL);
    skip_without_library(nn);
    return temporary_path("foreign.onnx");
}

#endif
