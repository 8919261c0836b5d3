// Models: a network with all that it takes to go from a user's file to predictions.
#ifndef NNGRAD_IO_MODEL_H
#define NNGRAD_IO_MODEL_H

#include <nngrad/io/dataset.h>
#include <nngrad/io/onnx.h>
#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// A network, the names and statistics of its inputs, and its classes or the scale of its targets.
typedef struct nn_model nn_model;

// Takes the statistics and categories from the training samples. `layers` is "mlp", "cnn", a list
// such as "conv:32:3,relu,maxpool:2,flatten,linear:10", or NULL for one that suits the data.
NN_API nn_model *nn_model_create(nn_dataset *data, const char *layers);

// The same around your own network, which then lives as long as the model. It maps f32
// [batch, sample...] to [batch, classes or targets]; one logit will do for two classes. A
// classifier may end in a sigmoid or softmax: the loss takes the scores before it.
NN_API nn_model *nn_model_wrap(nn_dataset *data, nn_layer *network);

// The same around the trained network of an ONNX or model file, to fine-tune it. Pictures take the
// size that it needs. If its outputs do not suit the data, its last layer is replaced. A file from
// elsewhere does not say how to scale its inputs; docs/tools.md tells how that is chosen.
NN_API nn_model *nn_model_adapt(nn_dataset *data, const char *path);

// A pattern for nn_freeze that matches that new last layer; NULL if there is none.
NN_API const char *nn_model_new_head(const nn_model *model);

// Each gives a model from ONNX another network, so call them before nn_model_network. The first is
// nn_onnx_with_role. The second is nn_onnx_for_stored, for a checkpoint that nn_fit will resume,
// and does nothing to other models.
NN_API nn_status nn_model_set_role(nn_model *model, const char *pattern, nn_onnx_role role);
NN_API nn_status nn_model_match_checkpoint(nn_model *model, const char *path);

// Writes ONNX if the path ends so, and else safetensors with the weights under PyTorch's names. All
// else goes in the file's metadata.
NN_API nn_status nn_model_save(nn_model *model, const char *path);

// Reads such a file, or the model in a checkpoint of nn_fit.
NN_API nn_model *nn_model_load(nn_context *nn, const char *path);
NN_API nn_model *nn_arrays_model(nn_arrays *arrays);

// Only the network, of such a file, of nn_save_layer, or of any ONNX file.
NN_API nn_layer *nn_load_network(nn_context *nn, const char *path);

NN_API nn_layer *nn_model_network(const nn_model *model);
NN_API nn_task nn_model_task(const nn_model *model);

// The list that the network was made from, with every size filled in; or "".
NN_API const char *nn_model_layers(const nn_model *model);

// The number of classes or of targets, and the name of each; NULL if the index is out of range.
NN_API int32_t nn_model_output_count(const nn_model *model);
NN_API const char *nn_model_output_name(const nn_model *model, int32_t index);

// The name of the column or array that it predicts; of the first, if there are several.
NN_API const char *nn_model_target_name(const nn_model *model);

// Its inputs and outputs as text to print, valid until the next summary; "" on failure.
NN_API const char *nn_model_summary(nn_model *model);

NN_API void nn_model_destroy(nn_model *model);

// ---- Predicting ---------------------------------------------------------------------------------

// Reads samples in the model's form: columns by name, pictures at its size. Beyond nn_dataset_read
// it takes a single array or picture, and any folder of pictures. Of data with a test part it reads
// only that. Every sample counts as a validation sample.
NN_API nn_dataset *nn_model_read_data(nn_model *model, const char *path,
                                      const nn_dataset_options *options);
NN_API nn_dataset *nn_model_parse_data(nn_model *model, const void *data, size_t bytes,
                                       const nn_dataset_options *options);

// Fills [count, outputs] for the samples from `first` on: each class's probability, or each target
// in its own units. A dropped sample gets NaN. A category that training never saw is encoded as
// none of the known ones, and counted in nn_dataset_warnings.
NN_API nn_status nn_model_predict(nn_model *model, nn_dataset *data, int64_t first, int64_t count,
                                  double *outputs);

// Writes CSV: a header, then for each sample the prediction, the probabilities if asked for, and
// its ID or picture file if it has one. A NULL path stands for the standard output.
NN_API nn_status nn_model_write_predictions(nn_model *model, nn_dataset *data, const char *path,
                                            bool probabilities);

// Figures that do not apply to the task are NaN.
typedef struct nn_scores {
    size_t size;
    int64_t count;
    double loss; // cross-entropy, or the mean squared error of the standardised targets
    double accuracy;
    double rmse; // in the targets' own units
    double r2;
    // The accuracy or RMSE of always guessing training's commonest class or mean.
    double baseline;
    // For each class: its samples, the samples predicted as it, and those that are both. They
    // belong to the model, until it is next scored.
    const int64_t *actual;
    const int64_t *predicted;
    const int64_t *correct;
    bool beats_guessing; // by more than luck would give on so many samples, one time in twenty
    bool held_out;       // the samples are none that nn_fit trains on, or chooses an epoch by
} nn_scores;

// Scores the test samples; if there are none, the validation samples; and failing those, the
// training samples.
NN_API nn_status nn_model_score(nn_model *model, nn_dataset *data, nn_scores *scores, size_t size);

// The scores as a table to print, valid until the next summary.
NN_API const char *nn_model_score_summary(nn_model *model, const nn_scores *scores);

#ifdef __cplusplus
}
#endif

#endif
