// A file's bare network, with no preprocessing: describing it, and running it on arrays.
#ifndef NNRUN_RAW_H
#define NNRUN_RAW_H

#include "common/options.h"

#include <nngrad/io.h>

void describe_file(nn_context *nn, const char *path);

typedef struct raw_request {
    const tool_list *inputs; // each NAME=FILE
    const char *folder;      // gets NAME.npy for each output
    bool gradients;
    bool force;
} raw_request;

void run_network(nn_context *nn, const char *path, const raw_request *asked);

#endif
