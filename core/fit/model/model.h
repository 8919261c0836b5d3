// The inside of a model.
#ifndef FIT_MODEL_MODEL_H
#define FIT_MODEL_MODEL_H

#include "fit/data/dataset.h"
#include "fit/model/model.h"

#include <nngrad/io/model.h>

// What nn_fit keeps of each epoch. `score` is the accuracy, the RMSE or the perplexity.
typedef struct epoch_record {
    double training_loss;
    double validation_loss;
    double score;
} epoch_record;

typedef struct tuning tuning;

struct nn_model {
    reporter to;
    nn_layer *network; // a child of the object's layer
    tuning *tuned;     // if it came from a Hugging Face folder
    recipe form;       // which a language model lacks, as does a classifier with no head
    char *layers;
    char *new_head;
    char *untrained_head; // a pattern for a last layer that knows nothing of this data yet
    text_buffer summary;
    int64_t *class_counts; // what nn_scores points into
    epoch_record *history;
    size_t history_capacity;
    int64_t epochs_done;
};

// With no recipe or network yet. The context owns it.
nn_model *model_create(nn_context *nn);
nn_model *model_create_about(nn_context *nn, const char *subject); // which starts its messages

// Takes the network over and checks it against the recipe. On any failure, now or earlier, destroys
// the model and returns NULL.
nn_model *model_complete(nn_model *model, nn_layer *network);

// The same for a network that was made for the model, and so is destroyed on failure too. Warns of
// what the data, if any, holds that training never saw.
nn_model *model_complete_for(nn_model *model, nn_layer *network, nn_dataset *data);

// Adds the metadata that nn_arrays_model needs beside the weights.
void model_describe(nn_model *model, nn_arrays *arrays);

// The network of an ONNX or safetensors file. `form` gets its recipe, and stays empty if it has
// none.
nn_layer *read_network(nn_context *nn, const char *path, recipe *form);

typedef struct weight_survey {
    bool pretrained;
    double typical; // the geometric mean of the large weights' root mean squares
} weight_survey;

weight_survey survey_weights(const reporter *to, nn_layer *network);

// Chooses how the samples are scaled for a network from elsewhere, which does not say what it was
// trained on. Returns whether it then predicts this data better than guessing.
bool choose_scaling(nn_model *model, nn_dataset *data);

// Reconciles a last sigmoid or softmax of the network with what the data needs.
bool suit_ending(nn_model *model, const nn_dataset *data);

// If a folder's model has just run out of memory in evaluating `count` samples, and fewer may fit,
// clears the error and sets `most` to their number.
bool try_fewer(nn_model *model, int64_t count, int64_t *most);

bool is_language_model(const nn_model *model);
bool is_onnx(const nn_layer *network);

// Whether the two exist and belong together; if not, fails. Pictures that were read for another
// model are fitted to this one from then on.
bool model_can_use(nn_model *model, nn_dataset *data);

// Builds the network for a list, a preset or NULL, and notes the full list in the model.
nn_layer *build_layer_list(nn_model *model, const char *list, const nn_dataset *data);

// Of a sample's outputs: the place of the largest, and the logarithm of the sum of exponentials.
int32_t largest_at(const float *outputs, int32_t count);
double log_sum_exp(const float *outputs, int32_t count);

extern const nn_scores no_scores;

static inline bool model_classifies(const nn_model *model)
{
    return model->form.outputs.count && recipe_classes(&model->form)->count > 0;
}

enum { MOST_INPUTS = 8 };

// Whether an ONNX network's inputs take these encoded samples, in any arrangement that is tried.
bool graph_takes(nn_layer *network, nn_tensor inputs);

// The network's first output. With `as_scores`, a last sigmoid or softmax is left out.
nn_tensor network_forward(nn_layer *network, nn_tensor inputs, bool as_scores);

// Which of those functions the model's network ends in.
nn_onnx_ending model_ending(nn_model *model);

// [batch, classes or targets], checked: the classes' logits, or the encoded targets.
nn_tensor model_outputs(nn_model *model, nn_tensor inputs);

#endif
