// GPT-2 (Radford et al., 2019): learned positions, and a layer norm before each branch.
#include "models/attention.h"
#include "models/decoder.h"

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    nn_tensor x = pass[INPUT];
    x = nn_add(x, run(self, "dropout", run_in_pass(self, "attn", run(self, "ln_1", x), pass)));
    nn_tensor wide = run(self, "mlp.act", run(self, "mlp.c_fc", run(self, "ln_2", x)));
    outputs[0] = nn_add(x, run(self, "dropout", run(self, "mlp.c_proj", wide)));
}

static void body_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const int64_t *max_length = nn_layer_user(self);
    nn_tensor positions =
        is_given(pass[POSITIONS]) ? pass[POSITIONS] : count_positions(pass[INPUT], *max_length);
    nn_tensor x = nn_add(run(self, "wte", pass[INPUT]), run(self, "wpe", positions));
    outputs[0] = run(self, "ln_f", run_in_pass(self, "h", run(self, "drop", x), pass));
}

static attention read_attention(site root, int64_t layer)
{
    const settings *config = root.config;
    attention heads = {.query = "c_attn",
                       .output = "c_proj",
                       .input_bias = true,
                       .output_bias = true,
                       .width = root.info->width,
                       .causal = true};
    heads.heads = heads.key_heads = setting_size(config, "n_head", 12);
    check_divides(root, "n_head", heads.heads, heads.width);
    heads.head_width = heads.width / heads.heads;
    heads.dropout = setting_share(config, "attn_pdrop", 0.1);
    bool is_scaled = setting_flag(config, "scale_attn_weights", true);
    heads.scale = is_scaled ? 1 / sqrt((double)heads.head_width) : 1;
    if (setting_flag(config, "scale_attn_by_inverse_layer_idx", false))
        heads.scale /= (double)layer + 1;
    return heads;
}

static void build(site root)
{
    const settings *config = root.config;
    nn_pretrained_info *info = root.info;
    int64_t width = info->width = setting_size(config, "n_embd", 768);
    int64_t hidden = setting_size(config, "n_inner", 4 * width);
    int64_t depth = setting_size(config, "n_layer", 12);
    double epsilon = setting_positive(config, "layer_norm_epsilon", 1e-5);
    info->vocabulary = setting_size(config, "vocab_size", 50257);
    info->max_length = setting_size(config, "n_positions", 1024);

    site body = add_module(root, "transformer", "decoder", body_forward, &info->max_length,
                           sizeof info->max_length);
    add_embedding(body, "wte", info->vocabulary, width, -1);
    add_embedding(body, "wpe", info->max_length, width, -1);
    add_dropout(body, "drop", setting_share(config, "embd_pdrop", 0.1));
    site blocks = add_blocks(body, "h");
    for (int64_t i = 0; i < depth && !nn_failed(config->to.nn); i++) {
        site block = add_block(blocks, block_forward, NULL, 0);
        attention heads = read_attention(root, i);
        add_layer_norm(block, "ln_1", width, epsilon);
        add_attention(block, "attn", &heads);
        add_layer_norm(block, "ln_2", width, epsilon);
        add_linear(block, "mlp.c_fc", width, hidden, true);
        add_activation(block, "mlp.act",
                       setting_activation(config, "activation_function", "gelu_new"));
        add_linear(block, "mlp.c_proj", hidden, width, true);
        add_dropout(block, "dropout", setting_share(config, "resid_pdrop", 0.1));
    }
    add_layer_norm(body, "ln_f", width, epsilon);
    add_output_layer(root, "transformer.wte", true);
}

static const char *const causal_masks[] = {"*.attn.bias", "*.attn.masked_bias", NULL};

static const renaming gguf_names[] = {{"transformer.h.", "blk."},     {"attn.c_attn", "attn_qkv"},
                                      {"attn.c_proj", "attn_output"}, {"mlp.c_fc", "ffn_up"},
                                      {"mlp.c_proj", "ffn_down"},     {0}};

const family gpt2_family = {"gpt2",
                            DECODER_FAMILY,
                            .build = build,
                            .body = "transformer",
                            .dropped = causal_masks,
                            .architecture = "GPT2LMHeadModel",
                            .learns_positions = true,
                            .transposed = true,
                            .gguf = "gpt2",
                            .gguf_names = gguf_names};
