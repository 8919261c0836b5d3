// A recipe: how a model's samples become its inputs, and its outputs become answers.
#ifndef IO_DATA_RECIPE_H
#define IO_DATA_RECIPE_H

#include "arrays/picture_form.h"
#include "support/json.h"
#include "support/names.h"

#include <nngrad/io/dataset.h>

// A number to standardise; or, if it has categories, a word to encode one-hot.
typedef struct feature {
    char *name; // NULL in an array
    double mean;
    double deviation;
    names categories;
    int32_t commonest;
} feature;

typedef struct features {
    feature *items;
    int32_t count;
} features;

typedef enum sample_kind { SAMPLES_TABLE, SAMPLES_ARRAY, SAMPLES_PIXELS } sample_kind;

typedef struct recipe {
    sample_kind kind; // pixels run from 0 to 255
    nn_shape sample;  // with one feature for each place on its first axis
    bool flatten;     // the network takes it as a vector
    picture_form pictures;
    nn_missing missing;
    features inputs;
    features outputs; // for classification, one whose categories are the classes
} recipe;

// Takes the statistics and categories from the training samples.
bool recipe_learn(nn_dataset *data, recipe *learned);

static inline const names *recipe_classes(const recipe *form)
{
    return &form->outputs.items[0].categories;
}

// One encoded sample as the network takes it, and a batch of them.
nn_shape recipe_input_shape(const recipe *form);
nn_shape recipe_batch_shape(const recipe *form, int64_t count);
int32_t recipe_output_count(const recipe *form);

json_t *recipe_to_json(const recipe *form);
bool recipe_from_json(const reporter *to, json_t *description, recipe *form);

void recipe_free(recipe *form);

#endif
