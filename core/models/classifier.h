// What all classifiers share: their last layer, and the names of their classes.
#ifndef MODELS_CLASSIFIER_H
#define MODELS_CLASSIFIER_H

#include "models/modules.h"

// A square linear layer of the head before the last. It is new if the files have no head.
void add_head_layer(site root, const char *path);

// The family's last layer, from `info->width` to the classes, if the files have it.
void add_last_layer(site root);

// Runs it, or says that it is not there.
nn_tensor classify(nn_layer *network, const char *last_layer, nn_tensor features);

// The names of the classes as a JSON list, and their key in an adapter's metadata.
json_t *classes_to_json(const nn_pretrained *model);
#define CLASSES_KEY "nngrad.classes"

// Whether the weight belongs to the head.
bool is_of_head(const family *of, const char *name);

#endif
