// How a folder says to prepare pictures for its model.
#ifndef MODELS_PICTURES_H
#define MODELS_PICTURES_H

#include "models/modules.h"

// Each fills the info's fields for pictures: from preprocessor_config.json, or from timm's config.
// `fixed` is the height and width that the network needs, or NULL if it takes any.
void read_preprocessor(site root, int64_t channels, const int64_t *fixed);
void read_timm_preprocessing(site root, int64_t channels, const int64_t *fixed);

#endif
