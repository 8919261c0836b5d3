// A recipe: how a model's samples become its inputs, and its outputs become answers.
#ifndef FIT_DATA_RECIPE_H
#define FIT_DATA_RECIPE_H

#include "formats/pictures/form.h"
#include "formats/table/table.h"

#include <nngrad/io/dataset.h>

#define DATA_KEY "nngrad.data" // of the metadata that holds a recipe

enum { CYCLES = 3 };

// A number to standardise; a word to encode one-hot; a moment, which is standardised as a trend and
// then has a sine and a cosine for each cycle; or free text, whose pieces fall into buckets.
typedef struct feature {
    char *name; // NULL in an array
    column_kind kind;
    char reading[READING_BYTES]; // as its column had it in training
    double typical;              // training's mean, which fills in for an empty cell
    double mean;                 // what is subtracted
    double deviation; // what divides; 0 for an input that never varied, and has no effect
    names categories;
    int32_t commonest;
    double earliest; // a moment's trend is held between these two
    double latest;
    double periods[CYCLES]; // in seconds
    int32_t cycle_count;
    int32_t buckets; // 0 unless it is free text
    int32_t slots;   // for the buckets of one text
    char *rarity;    // a character for each bucket, from '0' for one that is left out
} feature;

typedef struct features {
    feature *items;
    int32_t count;
} features;

typedef enum sample_kind { SAMPLES_TABLE, SAMPLES_ARRAY, SAMPLES_PIXELS } sample_kind;

typedef struct recipe {
    sample_kind kind;    // pixels run from 0 to 255
    nn_shape sample;     // with one feature for each place on its first axis
    bool flatten;        // the network takes it as a vector
    bool integers;       // it takes whole numbers, such as token ids
    int32_t tokens;      // above 0: the inputs are texts, which it takes as up to so many tokens
    bool guesses_column; // its one text has no name, so a table's only column will do
    picture_form pictures;
    nn_missing missing;
    features inputs;
    features outputs; // for classification, one whose categories are the classes
} recipe;

// The lists that a user gave in place of the inputs' own statistics. Either may be empty.
typedef struct given_scaling {
    double *means;
    int32_t mean_count;
    double *deviations;
    int32_t deviation_count;
} given_scaling;

// Takes the statistics and categories from the training samples.
bool recipe_learn(nn_dataset *data, recipe *learned);

// The same for a network from elsewhere, which takes no free text: that must do as categories.
bool recipe_learn_plain(nn_dataset *data, recipe *learned);

// Overrides the inputs' statistics as the dataset's options ask, if they do.
bool recipe_scale_as_given(const nn_dataset *data, recipe *form);

static inline const names *recipe_classes(const recipe *form)
{
    return &form->outputs.items[0].categories;
}

// Of all its free text. An encoded sample ends with a bucket for each slot, and then their factors.
typedef struct bag_size {
    int64_t slots;
    int64_t buckets;
} bag_size;

bag_size recipe_bag(const recipe *form);

// One encoded sample as the network takes it, and a batch of them.
nn_shape recipe_input_shape(const recipe *form);
nn_shape recipe_batch_shape(const recipe *form, int64_t count);
int32_t recipe_output_count(const recipe *form);

json_t *recipe_to_json(const recipe *form);
bool recipe_from_json(const reporter *to, json_t *description, recipe *form);

// Of its statistics and categories.
uint32_t checksum_of_recipe(const recipe *form);

void recipe_free(recipe *form);

#endif
