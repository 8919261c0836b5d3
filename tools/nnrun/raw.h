// A file's bare network, with no preprocessing: describing it, and running it on arrays.
#ifndef NNRUN_RAW_H
#define NNRUN_RAW_H

#include "common/options.h"

#include <nngrad/io.h>

void describe_file(nn_context *nn, const char *path);

// Each argument is NAME=FILE. Writes an npy file for each output into the folder.
void run_network(nn_context *nn, const char *path, const tool_list *arguments, const char *folder,
                 bool gradients);

#endif
