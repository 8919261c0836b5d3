// Prints a language model's answer as it comes.
#include "nnrun/answer.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

// A terminal would obey a control character.
static bool print_piece(void *user, const char *text, size_t bytes)
{
    const bool *terminal = user;
    for (size_t i = 0; i < bytes; i++)
        putchar(*terminal && iscntrl((unsigned char)text[i]) && !isspace((unsigned char)text[i])
                    ? '?'
                    : text[i]);
    return fflush(stdout) == 0;
}

void print_answer(nn_model *model, const char *prompt, nn_answer_options options)
{
    bool terminal = isatty(STDOUT_FILENO);
    options.on_text = print_piece;
    options.user = &terminal;
    if (!nn_model_answer(model, prompt, &options))
        return;
    putchar('\n');
    fflush(stdout);
    if (nn_model_answer_was_cut(model))
        fputs("the answer was cut short, at --max-tokens or the model's last position\n", stderr);
}
