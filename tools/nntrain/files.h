// The model, checkpoint and plot that nntrain writes.
#ifndef NNTRAIN_FILES_H
#define NNTRAIN_FILES_H

#include "nntrain/arguments.h"

// Fails if one of them cannot be written, or would replace a file of another kind.
void check_outputs(nn_context *nn, const arguments *given);

#endif
