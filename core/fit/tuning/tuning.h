// What a model from a Hugging Face folder has beyond any other.
#ifndef FIT_TUNING_TUNING_H
#define FIT_TUNING_TUNING_H

#include "fit/model/model.h"

#include <nngrad/io/tuning.h>

struct tuning {
    nn_pretrained *pretrained;
    nn_pretrained_info info;
    nn_open_options options;
    uint32_t origin;         // a checksum that tells its folder's weights from others
    nn_tokenizer *tokenizer; // these two are read when they are first needed
    nn_chat *chat;
    text_buffer answer;
    bool answer_was_cut;
};

void tuning_free(tuning *tuned);

// Fails unless the model is a language model; `function` names the caller.
bool require_language_model(nn_model *model, const char *function);

// NULL on failure.
nn_tokenizer *tokenizer_of(nn_model *model);
nn_chat *chat_of(nn_model *model);

// A layer that shares the variables which training can change. It is all that a checkpoint, another
// process or a copy of the best weights needs, since the rest is the folder's.
nn_layer *changing_variables(nn_model *model);

// With `writes` false, it only checks.
nn_status save_folder(nn_model *model, const char *path, bool writes);

// ---- classifier.c

// Gives the model the recipe of its folder, if that has a head.
bool recipe_from_folder(nn_model *model);

// Encodes the texts of a table that was read for this model.
bool tokenize_for(nn_model *model, nn_dataset *data);

// Says why a model with no recipe takes no samples.
bool refuse_samples(nn_model *model);

nn_status save_classifier(nn_model *model, const char *path);

#endif
