// The names that people give to the parts of their data, such as "seg_train" and "X_val".
#ifndef FIT_DATA_PART_NAMES_H
#define FIT_DATA_PART_NAMES_H

#include "fit/data/dataset.h"

// Beside the parts of a dataset: samples that are only there to be predicted.
enum { UNLABELLED_PART = PARTS, NO_PART };

typedef struct part_name {
    int part;
    short_text rest; // the other words in lower case, with nothing between them: "seg" or "x"
} part_name;

part_name read_part_name(const char *name);

// The part that a trained model is given, of those that are present; NO_PART if none is.
int part_to_predict(const bool present[NO_PART]);

#endif
