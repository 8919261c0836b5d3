// The weights of a folder and of its adapter, handed out by name while a network is built.
#ifndef MODELS_LOADER_H
#define MODELS_LOADER_H

#include "models/model.h"

typedef enum array_state { ARRAY_UNUSED, ARRAY_USED, ARRAY_DROPPED } array_state;

// A file's arrays under the network's names.
typedef struct weight_file {
    nn_arrays *arrays;   // or NULL
    names names;         // numbered as the arrays are
    array_state *states; // a dropped one is not found
} weight_file;

typedef struct loader {
    nn_pretrained *model;
    nn_pretrained_options options;
    weight_file base;
    weight_file adapter; // what it holds whole takes the place of the base's
    bool has_dtype;      // the model's is known
    bool may_draw;       // a weight that no file has is new, not missing
} loader;

// Takes the arrays over, which may be NULL.
void weight_file_open(weight_file *file, nn_arrays *arrays, const family *of, bool is_adapter);
void weight_file_close(weight_file *file);

// Fails for arrays that were neither used nor meant to be dropped.
void weight_file_check_used(const weight_file *file, const family *of);

// The array's place, or -1. A name that starts with the body's is also found without that.
int32_t weight_file_find(const weight_file *file, const family *of, const char *name);

// Uploads an array that must have this shape, or be the transpose of a matrix that has it, and
// gives its pages back to the system.
nn_tensor weight_file_take(weight_file *file, int32_t index, nn_shape shape, bool transposed);

bool is_stored(const loader *from, const char *name); // in either file

// The shape in whichever file has the weight; of rank 0 if none has.
nn_shape stored_shape(const loader *from, const char *name);

// The value of a weight, which the model notes. A new one is `fill` everywhere, or random for NaN.
nn_tensor load_weight(loader *from, model_weight weight, nn_shape shape, double fill);

// Notes a weight that gets its value elsewhere.
void note_weight(loader *from, model_weight weight);

#endif
