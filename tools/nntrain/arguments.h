// nntrain's command line.
#ifndef NNTRAIN_ARGUMENTS_H
#define NNTRAIN_ARGUMENTS_H

#include "common/csv_options.h"

#include <nngrad/io.h>

typedef struct arguments {
    const char *data;
    const char *model;
    const char *weights;
    const char *freeze;
    const char *train;
    const char *out; // NULL until a folder's model is known
    const char *plot;
    int64_t lora_rank;
    bool model_is_file;
    bool model_is_folder; // of Hugging Face's kind
    bool preview;
    bool special_tokens;
    bool resumes; // and the checkpoint exists
    bool json;
    bool force;
    bool distributed;
    csv_arguments csv;
    nn_context_options context;
    nn_dataset_options dataset;
    nn_open_options folder;
    nn_fit_options fit;
} arguments;

// Exits on a bad command line.
void parse_arguments(arguments *given, int argc, char **argv);

#endif
