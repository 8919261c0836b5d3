// Fine-tunes GPT-2 on token ids, and then samples from it. With a rank it trains LoRA adapters and
// saves only those; without one it trains and saves every weight.
//
//     finetune_gpt2 model.safetensors tokens.npy tuned.safetensors STEPS [RANK]
#include "models.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 2, LENGTH = 64, PROMPT = 8, SAMPLED = 32 };

// Walks through the tokens, a batch of neighbouring windows at a time, and then starts again.
static void train(nn_layer *model, nn_tensor tokens, long steps, double rate)
{
    nn_context *nn = tokens.context;
    int64_t batches = (nn_element_count(tokens) - 1) / (BATCH * LENGTH);
    if (batches < 1) {
        nn_fail(nn, NN_ERROR_ARGUMENT, "there are too few tokens for one batch");
        return;
    }
    nn_optimizer *adam = nn_adamw(model, rate, NULL);
    for (long step = 0; step < steps && !nn_failed(nn); step++) {
        nn_scope scope = nn_scope_begin(nn);
        int64_t start = step % batches * BATCH * LENGTH;
        nn_tensor ids = nn_slice(tokens, 0, start, start + BATCH * LENGTH, 1);
        nn_tensor next = nn_slice(tokens, 0, start + 1, start + 1 + BATCH * LENGTH, 1);
        nn_tensor scores = nn_forward(model, nn_reshape(ids, NN_SHAPE(BATCH, LENGTH)));
        nn_tensor loss = nn_cross_entropy(nn_flatten(scores, 0, 1), next, NULL);
        nn_minimize(adam, loss);
        printf("step %ld: loss %.6f\n", step, nn_item(loss));
        nn_scope_end(scope);
    }
}

// Prints ids that could follow the first tokens. With the cache, a call takes only the new ones.
static void sample(nn_layer *model, nn_tensor tokens)
{
    const double temperature = 0.7;
    nn_context *nn = tokens.context;
    int32_t ids[PROMPT + SAMPLED] = {0};
    nn_to_i32(nn_slice(tokens, 0, 0, PROMPT, 1), ids, PROMPT);
    nn_set_training(model, false);
    nn_set_cache(model, 1, PROMPT + SAMPLED);
    for (int cached = 0, known = PROMPT; known < PROMPT + SAMPLED; cached = known++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor inputs[] = {nn_from_i32(nn, ids + cached, NN_SHAPE(1, known - cached)),
                              nn_arange(nn, NN_I32, cached, known, 1)};
        nn_tensor scores;
        nn_forward_many(model, inputs, 2, &scores, 1);
        nn_tensor last = nn_div_scalar(nn_select(scores, 1, -1), temperature);
        nn_to_i32(nn_random_categorical(last), &ids[known], 1);
        nn_scope_end(scope);
    }
    for (int i = 0; i < PROMPT + SAMPLED && !nn_failed(nn); i++)
        printf("%s%d%s", i ? " " : "sample: ", ids[i], i + 1 < PROMPT + SAMPLED ? "" : "\n");
}

int main(int argc, char **argv)
{
    long steps = argc == 5 || argc == 6 ? strtol(argv[4], NULL, 10) : 0;
    long rank = argc == 6 ? strtol(argv[5], NULL, 10) : 0;
    if (steps < 1 || (argc == 6 && (rank < 1 || rank > INT32_MAX))) {
        fprintf(stderr, "usage: %s MODEL TOKENS.npy OUT STEPS [RANK]\n", argv[0]);
        return 2;
    }
    nn_context *nn = nn_context_create(NULL);
    nn_check_writable(nn, argv[3]);
    nn_tensor tokens = nn_keep(nn_reshape(nn_load_tensor(nn, argv[2]), NN_SHAPE(-1)));
    nn_layer *model = load_gpt2(nn, argv[1]);
    if (rank > 0)
        nn_lora_attach(model, "h.*.self_attn", (int32_t)rank, 2 * (double)rank);
    train(model, tokens, steps, rank > 0 ? 1e-3 : 5e-5);

    nn_arrays *saved = nn_arrays_create(nn);
    nn_arrays_add_state(saved, rank > 0 ? nn_lora_state(model) : nn_layer_state(model), NULL);
    nn_arrays_write(saved, argv[3]);
    nn_lora_merge(model);
    sample(model, tokens);

    bool failed = nn_failed(nn);
    if (failed)
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return failed;
}
