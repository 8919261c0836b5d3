// GPT-2 from the built-in transformer block, which brings a key-value cache with it. The file has
// other names for a block's weights, and holds its matrices transposed.
#include "models.h"

#include <stdio.h>

enum { HEAD_WIDTH = 64, NAME_BYTES = 96 };
enum { TOKENS, POSITIONS }; // the model's own variables, and its inputs

// Ours and the file's, each followed by "weight" or "bias".
static const char *const block_names[][2] = {
    {"norm1.", "ln_1."},       {"self_attn.in_proj_", "attn.c_attn."},
    {"norm2.", "ln_2."},       {"self_attn.out_proj.", "attn.c_proj."},
    {"linear1.", "mlp.c_fc."}, {"linear2.", "mlp.c_proj."}};

static void gpt2_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor places = inputs[POSITIONS];
    if (!places.context)
        places = nn_arange(nn_layer_context(self), NN_I32, 0, nn_size(inputs[TOKENS], -1), 1);
    nn_tensor table = nn_weight(self, TOKENS);
    nn_tensor x = nn_add(nn_embedding(table, inputs[TOKENS]),
                         nn_embedding(nn_weight(self, POSITIONS), places));
    x = nn_forward(nn_layer_find(self, "ln_f"), nn_forward(nn_layer_find(self, "h"), x));
    outputs[0] = nn_affine(x, table, NN_NO_TENSOR);
}

// Some files have "transformer." before every name.
static const char *prefix_in(const nn_arrays *file)
{
    return nn_arrays_has(file, "wte.weight") ? "" : "transformer.";
}

static nn_tensor read_weight(nn_arrays *file, const char *name)
{
    char full[2 * NAME_BYTES];
    snprintf(full, sizeof full, "%s%s", prefix_in(file), name);
    return nn_cast(nn_arrays_tensor(file, full), NN_F32);
}

static bool has_block(const nn_arrays *file, int index)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%sh.%d.ln_1.weight", prefix_in(file), index);
    return nn_arrays_has(file, name);
}

static nn_layer *load_block(nn_context *nn, nn_arrays *file, int index, int64_t width)
{
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = options.norm_first = true;
    options.activation = nn_gelu_tanh;
    nn_layer *block = nn_transformer_layer(nn, width, width / HEAD_WIDTH, 4 * width, &options);
    nn_scope scope = nn_scope_begin(nn);
    for (size_t i = 0; i < 2 * (sizeof block_names / sizeof block_names[0]); i++) {
        const char *ending = i % 2 ? "bias" : "weight";
        char ours[NAME_BYTES];
        char theirs[NAME_BYTES];
        snprintf(ours, sizeof ours, "%s%s", block_names[i / 2][0], ending);
        snprintf(theirs, sizeof theirs, "h.%d.%s%s", index, block_names[i / 2][1], ending);
        nn_assign(nn_layer_variable(block, ours), nn_transpose(read_weight(file, theirs), 0, -1));
    }
    nn_scope_end(scope);
    nn_synchronize(nn);
    return block;
}

nn_layer *load_gpt2(nn_context *nn, const char *path)
{
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.input_count = 2;
    options.optional_input_count = 1;
    options.input_names = (const char *const[]){"ids", "positions"};
    nn_layer *model = nn_layer_create(nn, "gpt2", gpt2_forward, &options);

    nn_arrays *file = nn_arrays_read(nn, path);
    nn_scope scope = nn_scope_begin(nn);
    nn_add_parameter(model, "wte.weight", read_weight(file, "wte.weight"));
    nn_add_parameter(model, "wpe.weight", read_weight(file, "wpe.weight"));
    int64_t width = nn_size(nn_weight(model, TOKENS), -1);
    nn_layer *blocks = nn_sequential(nn);
    for (int i = 0; i == 0 || has_block(file, i); i++)
        nn_append(blocks, load_block(nn, file, i, width));
    nn_layer_set_child(model, "h", blocks);
    nn_layer_set_child(model, "ln_f", nn_layer_norm_layer(nn, NN_SHAPE(width), NULL));
    nn_assign(nn_layer_variable(model, "ln_f.weight"), read_weight(file, "ln_f.weight"));
    nn_assign(nn_layer_variable(model, "ln_f.bias"), read_weight(file, "ln_f.bias"));
    nn_scope_end(scope);
    nn_arrays_destroy(file);
    return nn_failed(nn) ? NULL : model;
}
