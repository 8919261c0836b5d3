// Prints what a model's file holds.
#ifndef NNRUN_DESCRIBE_H
#define NNRUN_DESCRIBE_H

#include <nngrad/io.h>

void describe_file(nn_context *nn, const char *path);

#endif
