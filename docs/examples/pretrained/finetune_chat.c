// Gives a language model LoRA adapters, trains them on conversations, and asks it a question. Each
// OUT is a folder for PEFT, or a .gguf file for llama.cpp.
//
//     finetune_chat MODEL chats.jsonl PROMPT OUT...
#include <nngrad/io.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc < 5) {
        fprintf(stderr, "usage: %s MODEL DATA PROMPT OUT...\n", argv[0]);
        return 2;
    }
    nn_context *nn = nn_context_create(NULL);
    nn_model *model = nn_model_open_for_tuning(nn, argv[1], NULL);
    for (int i = 4; i < argc; i++)
        nn_model_check_save(model, argv[i]);
    nn_corpus *chats = nn_model_read_corpus(model, argv[2], NULL);
    nn_fit_corpus(model, chats, NULL);
    for (int i = 4; i < argc; i++)
        nn_model_save(model, argv[i]);
    const char *answer = nn_model_answer(model, argv[3], NULL);

    bool failed = nn_failed(nn);
    fprintf(failed ? stderr : stdout, "%s\n", failed ? nn_error_message(nn) : answer);
    nn_context_destroy(nn);
    return failed;
}
