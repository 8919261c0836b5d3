// Prints the token ids of a text file.
#ifndef NNRUN_TOKENIZE_H
#define NNRUN_TOKENIZE_H

#include <nngrad/io.h>

// `model` is a folder or a tokenizer.json, and `path` may be "-" for the standard input.
void tokenize_file(nn_context *nn, const char *model, const char *path);

#endif
