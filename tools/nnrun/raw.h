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

// The network may be NULL, if reading it failed.
void run_network(nn_layer *network, const raw_request *asked);

#endif
