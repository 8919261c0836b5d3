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
    const char *out;
    const char *plot;
    int64_t lora_rank;
    bool model_is_file;
    bool resumes; // and the checkpoint exists
    bool json;
    bool force;
    bool distributed;
    csv_arguments csv;
    nn_context_options context;
    nn_dataset_options dataset;
    nn_fit_options fit;
} arguments;

// Exits on a bad command line.
void parse_arguments(arguments *given, int argc, char **argv);

#endif
