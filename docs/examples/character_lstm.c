// An LSTM learns a text by heart, and recites it a character at a time from its own state.
#include <nngrad/nn.h>

#include <stdio.h>
#include <string.h>

enum { CHARACTERS = 128, WIDTH = 48 };

static const char text[] = "she sells sea shells by the sea shore, and the shells she sells shine.";
enum { LENGTH = sizeof text - 1 };

// Scores [N, T, CHARACTERS] for what follows each of ids [N, T]. `state` holds the hidden state and
// the cell, NN_NO_TENSOR at first, and is advanced.
static nn_tensor predict(nn_layer *model, nn_tensor ids, nn_tensor *state)
{
    nn_tensor inputs[] = {nn_forward(nn_layer_find(model, "token"), ids), state[0], state[1]};
    nn_tensor outputs[3];
    nn_forward_many(nn_layer_find(model, "lstm"), inputs, 3, outputs, 3);
    state[0] = outputs[1];
    state[1] = outputs[2];
    return nn_forward(nn_layer_find(model, "head"), outputs[0]);
}

static nn_tensor ids_of(nn_context *nn, const char *characters, int64_t count)
{
    return nn_cast(nn_from_data(nn, characters, NN_U8, NN_SHAPE(1, count)), NN_I32);
}

static void recite(nn_layer *model, char *written)
{
    nn_context *nn = nn_layer_context(model);
    nn_tensor hidden = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(1, 1, WIDTH)));
    nn_tensor cell = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(1, 1, WIDTH)));
    for (int i = 1; i < LENGTH; i++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor state[] = {hidden, cell};
        nn_tensor scores = predict(model, ids_of(nn, &written[i - 1], 1), state);
        nn_assign(hidden, state[0]);
        nn_assign(cell, state[1]);
        int32_t next = 0;
        nn_to_i32(nn_argmax(scores, NN_ALL_AXES, false), &next, 1);
        written[i] = (char)next;
        nn_scope_end(scope);
    }
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_layer_create(nn, "character_lstm", NULL, NULL);
    nn_layer_set_child(model, "token", nn_embedding_layer(nn, CHARACTERS, 16, NULL));
    nn_layer_set_child(model, "lstm", nn_lstm_layer(nn, 16, WIDTH, NULL));
    nn_layer_set_child(model, "head", nn_linear(nn, WIDTH, CHARACTERS, NULL));
    nn_optimizer *adam = nn_adam(model, 0.02, NULL);

    for (int step = 0; step < 150; step++) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor state[] = {NN_NO_TENSOR, NN_NO_TENSOR};
        nn_tensor scores = nn_select(predict(model, ids_of(nn, text, LENGTH - 1), state), 0, 0);
        nn_tensor next = nn_select(ids_of(nn, text + 1, LENGTH - 1), 0, 0);
        nn_accumulate(adam, nn_cross_entropy(scores, next, NULL));
        nn_clip_gradient_norm(adam, 1);
        nn_apply_gradients(adam);
        nn_scope_end(scope);
    }

    char written[LENGTH + 1] = {text[0]};
    recite(model, written);
    printf("%s\n", written);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return strcmp(written, text) != 0;
}
