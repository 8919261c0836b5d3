// Prints a language model's answer as it comes.
#ifndef NNRUN_ANSWER_H
#define NNRUN_ANSWER_H

#include <nngrad/io.h>

void print_answer(nn_model *model, const char *prompt, nn_answer_options options);

#endif
