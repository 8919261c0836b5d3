// Llama (Touvron et al., 2023), with SmolLM and Mistral: RMS norms before each branch, rotary
// positions, grouped attention, and a gated feed-forward network.
#include "models/llama.h"

// ---- Running ------------------------------------------------------------------------------------

static void mlp_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    nn_tensor gate = run(self, "act_fn", run(self, "gate_proj", pass[INPUT]));
    outputs[0] = run(self, "down_proj", nn_mul(gate, run(self, "up_proj", pass[INPUT])));
}

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    nn_tensor x = pass[INPUT];
    x = nn_add(x, run_in_pass(self, "self_attn", run(self, "input_layernorm", x), pass));
    outputs[0] = nn_add(x, run(self, "mlp", run(self, "post_attention_layernorm", x)));
}

static void body_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const llama *design = nn_layer_user(self);
    nn_tensor pass[PASS_INPUTS];
    memcpy(pass, inputs, sizeof pass);
    if (!is_given(pass[POSITIONS]))
        pass[POSITIONS] = count_positions(pass[INPUT], 0);
    rotary_angles(&design->angles, pass[POSITIONS], &pass[COSINE]);
    if (design->local_angles.pairs)
        rotary_angles(&design->local_angles, pass[POSITIONS], &pass[LOCAL_COSINE]);
    nn_tensor x = run(self, "embed_tokens", pass[INPUT]);
    if (design->embedding_scale > 0)
        x = nn_mul_scalar(x, design->embedding_scale);
    outputs[0] = run(self, "norm", run_in_pass(self, "layers", x, pass));
}

// ---- Settings -----------------------------------------------------------------------------------

void llama_read(site root, llama *design)
{
    static const char *const norms[] = {"input_layernorm", "post_attention_layernorm", NULL};
    const settings *config = root.config;
    attention *heads = &design->attention;
    design->vocabulary = setting_size(config, "vocab_size", design->vocabulary);
    design->depth = setting_size(config, "num_hidden_layers", design->depth);
    design->hidden = setting_size(config, "intermediate_size", design->hidden);
    design->max_length = setting_size(config, "max_position_embeddings", design->max_length);
    design->epsilon = setting_positive(config, "rms_norm_eps", 1e-6);
    if (!design->gate)
        design->gate = setting_activation(config, "hidden_act", "silu");
    design->block = block_forward;
    design->block_norms = norms;
    design->add_norm = add_rms_norm;

    heads->query = "q_proj";
    heads->key = "k_proj";
    heads->value = "v_proj";
    heads->output = "o_proj";
    heads->causal = true;
    heads->width = setting_size(config, "hidden_size", heads->width);
    heads->heads = setting_size(config, "num_attention_heads", heads->heads);
    heads->key_heads = setting_size(config, "num_key_value_heads",
                                    heads->key_heads ? heads->key_heads : heads->heads);
    if (!heads->head_width && !setting(config, "head_dim"))
        check_divides(root, "num_attention_heads", heads->heads, heads->width);
    heads->head_width = setting_size(
        config, "head_dim", heads->head_width ? heads->head_width : heads->width / heads->heads);
    heads->input_bias = heads->output_bias = setting_flag(config, "attention_bias", false);
    heads->dropout = setting_share(config, "attention_dropout", 0);
    check_divides(root, "num_key_value_heads", heads->key_heads, heads->heads);

    require_off(config, "rope_interleaved");
    require_off(config, "use_bidirectional_attention");
    if (setting_positive(config, "partial_rotary_factor", 1) != 1)
        refuse_setting(config, "partial_rotary_factor", "1");
}

// transformers 4 has "rope_theta" and "rope_scaling", and 5 has both in "rope_parameters".
void llama_read_rotary(site root, llama *design)
{
    const char *key = setting(root.config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    settings parameters = settings_inside(root.config, key);
    double base = setting_positive(root.config, "rope_theta", 10000);
    design->angles = rotary_read(&parameters, base, design->attention.head_width);
}

int64_t llama_window(const settings *config)
{
    bool is_null = json_is_null(json_object_get(config->json, "sliding_window"));
    return is_null ? 0 : setting_size(config, "sliding_window", 4096);
}

static int64_t window_of(const settings *config, const llama *design, int64_t layer)
{
    const json_t *types = setting(config, "layer_types");
    if (!types) {
        bool is_global = design->global_period && (layer + 1) % design->global_period == 0;
        return layer >= design->first_local && !is_global ? design->window : 0;
    }
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    if (type && strcmp(type, "sliding_attention") == 0 && design->window)
        return design->window;
    if (!type || strcmp(type, "full_attention") != 0)
        refuse_setting(config, "layer_types",
                       "for each layer full_attention, or sliding_attention if there is a window");
    return 0;
}

// ---- Building -----------------------------------------------------------------------------------

static void add_llama_block(site blocks, const llama *design, int64_t window)
{
    site block = add_block(blocks, design->block, NULL, 0);
    attention heads = design->attention;
    heads.window = window;
    site attending = add_attention(block, "self_attn", &heads);
    if (design->head_norms) {
        design->add_norm(attending, "q_norm", heads.head_width, design->epsilon);
        design->add_norm(attending, "k_norm", heads.head_width, design->epsilon);
    }
    site mlp = add_module(block, "mlp", "gated_mlp", mlp_forward, NULL, 0);
    add_linear(mlp, "gate_proj", heads.width, design->hidden, design->mlp_bias);
    add_linear(mlp, "up_proj", heads.width, design->hidden, design->mlp_bias);
    add_linear(mlp, "down_proj", design->hidden, heads.width, design->mlp_bias);
    add_activation(mlp, "act_fn", design->gate);
    for (const char *const *norm = design->block_norms; *norm; norm++)
        design->add_norm(block, *norm, heads.width, design->epsilon);
}

void llama_build(site root, const llama *design)
{
    int64_t width = root.info->width = design->attention.width;
    root.info->vocabulary = design->vocabulary;
    root.info->max_length = design->max_length;
    site body = add_module(root, "model", "decoder", body_forward, design, sizeof *design);
    add_embedding(body, "embed_tokens", design->vocabulary, width, root.info->padding_token);
    site blocks = add_blocks(body, "layers");
    for (int64_t i = 0; i < design->depth && !nn_failed(root.config->to.nn); i++)
        add_llama_block(blocks, design, window_of(root.config, design, i));
    design->add_norm(body, "norm", width, design->epsilon);
    add_output_layer(root, "model.embed_tokens", design->tied);
}

static void build_llama(site root)
{
    llama design = {.vocabulary = 32000,
                    .depth = 32,
                    .hidden = 11008,
                    .max_length = 2048,
                    .attention = {.width = 4096, .heads = 32}};
    llama_read(root, &design);
    llama_read_rotary(root, &design);
    design.mlp_bias = setting_flag(root.config, "mlp_bias", false);
    require_off(root.config, "sliding_window");
    llama_build(root, &design);
}

static void build_mistral(site root)
{
    llama design = {.vocabulary = 32000,
                    .depth = 32,
                    .hidden = 14336,
                    .max_length = 131072,
                    .attention = {.width = 4096, .heads = 32, .key_heads = 8}};
    llama_read(root, &design);
    llama_read_rotary(root, &design);
    design.window = llama_window(root.config);
    llama_build(root, &design);
}

const char *const llama_dropped[] = {"*.rotary_emb.inv_freq", NULL};

const renaming llama_gguf_names[] = {{"model.layers.", "blk."},
                                     {"self_attn.q_proj", "attn_q"},
                                     {"self_attn.k_proj", "attn_k"},
                                     {"self_attn.v_proj", "attn_v"},
                                     {"self_attn.o_proj", "attn_output"},
                                     {"mlp.gate_proj", "ffn_gate"},
                                     {"mlp.up_proj", "ffn_up"},
                                     {"mlp.down_proj", "ffn_down"},
                                     {0}};

const family llama_family = {"llama",
                             LLAMA_FAMILY,
                             .build = build_llama,
                             .architecture = "LlamaForCausalLM",
                             .gguf = "llama",
                             .gguf_interleaves_pairs = true};

const family mistral_family = {"mistral",
                               LLAMA_FAMILY,
                               .build = build_mistral,
                               .architecture = "MistralForCausalLM",
                               .gguf = "llama",
                               .gguf_interleaves_pairs = true};
