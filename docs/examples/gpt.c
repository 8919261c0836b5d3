// A byte-level GPT learns a short text, and then samples from it with a key-value cache.
#include <nngrad/nn.h>

#include <stdio.h>
#include <string.h>

enum { BYTES = 256, CONTEXT = 32, WIDTH = 48, HEADS = 3, DEPTH = 2, BATCH = 8, STEPS = 250 };

static const char text[] = "It was the best of times, it was the worst of times, it was the age of "
                           "wisdom, it was the age of foolishness, it was the epoch of belief.";

// Ids [N, T] to scores [N, T, BYTES]. Rotary embedding tells the blocks the positions.
static nn_layer *build_gpt(nn_context *nn)
{
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = options.norm_first = true;
    options.activation = nn_gelu;
    options.rotary_base = 10000;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_embedding_layer(nn, BYTES, WIDTH, NULL));
    for (int i = 0; i < DEPTH; i++)
        nn_append(model, nn_transformer_layer(nn, WIDTH, HEADS, 4 * WIDTH, &options));
    nn_append(model, nn_layer_norm_layer(nn, NN_SHAPE(WIDTH), NULL));
    nn_append(model, nn_linear(nn, WIDTH, BYTES, NULL));
    return model;
}

static void train(nn_layer *model)
{
    nn_context *nn = nn_layer_context(model);
    nn_optimizer *adam = nn_adamw(model, 0.01, NULL);
    nn_schedule_options schedule = {sizeof schedule, NN_DECAY_COSINE, .warmup_steps = 20,
                                    .steps = STEPS - 20};
    nn_set_schedule(adam, &schedule);
    int64_t length = (int64_t)strlen(text);
    nn_tensor bytes = nn_cast(nn_from_data(nn, text, NN_U8, NN_SHAPE(length)), NN_I32);
    for (int step = 0; step < STEPS; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor starts = nn_random_integers(nn, NN_I32, NN_SHAPE(BATCH, 1), 0, length - CONTEXT);
        nn_tensor places = nn_add(starts, nn_arange(nn, NN_I32, 0, CONTEXT + 1, 1));
        nn_tensor windows = nn_take(bytes, 0, places);
        nn_tensor scores = nn_forward(model, nn_slice(windows, 1, 0, CONTEXT, 1));
        nn_tensor next = nn_slice(windows, 1, 1, CONTEXT + 1, 1);
        nn_tensor loss = nn_cross_entropy(nn_flatten(scores, 0, 1), nn_flatten(next, 0, 1), NULL);
        nn_minimize(adam, loss);
        if (step % 50 == 0)
            printf("step %d: loss %.3f\n", step, nn_item(loss));
        nn_scope_end(scope);
    }
}

// From new ids [1, T], draws the one that follows, [1, 1].
static void sample(void *model, const nn_tensor *inputs, nn_tensor *outputs)
{
    const double temperature = 0.3;
    nn_tensor last = nn_slice(nn_forward(model, inputs[0]), 1, -1, INT64_MAX, 1);
    outputs[0] = nn_cast(nn_random_categorical(nn_div_scalar(last, temperature)), NN_I32);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = build_gpt(nn);
    train(model);

    char written[CONTEXT + 1] = "the wor";
    int64_t length = (int64_t)strlen(written);
    nn_set_training(model, false);
    nn_set_cache(model, 1, CONTEXT);
    nn_compiled *next = nn_compile(nn, sample, model, 1, 1);
    nn_tensor ids = nn_cast(nn_from_data(nn, written, NN_U8, NN_SHAPE(1, length)), NN_I32);
    while (length < CONTEXT) {
        nn_tensor drawn;
        nn_call(next, &ids, &drawn);
        nn_to_data(nn_cast(drawn, NN_U8), &written[length++], 1);
        ids = drawn;
    }
    printf("%s\n", written);

    bool failed = nn_failed(nn);
    if (failed)
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return failed || !strstr(text, written);
}
