// Runs a file's bare network on arrays, with no preprocessing.
#ifndef NNRUN_RAW_H
#define NNRUN_RAW_H

#include "common/options.h"

#include <nngrad/io.h>

bool is_onnx(const nn_layer *network);

typedef struct raw_request {
    const tool_list *inputs; // each NAME=FILE
    const char *folder;      // gets NAME.npy for each output
    bool gradients;
    bool force;
} raw_request;

void run_network(nn_context *nn, const char *path, const raw_request *asked);

#endif
