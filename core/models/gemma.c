// Gemma 3 for text (Gemma Team, 2025): Llama with a norm after each branch too, and five layers
// with a window and rotary angles of their own for each that sees everything.
#include "models/llama.h"

// It scales by 1 + weight, in f32.
static void norm_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const double *epsilon = nn_layer_user(self);
    nn_tensor scale = nn_add_scalar(nn_cast(nn_weight(self, 0), NN_F32), 1);
    outputs[0] = nn_cast(nn_rms_norm(pass[INPUT], 1, scale, *epsilon), nn_dtype_of(pass[INPUT]));
}

static void add_norm(site parent, const char *name, int64_t width, double epsilon)
{
    site norm = add_module(parent, name, "gemma_norm", norm_forward, &epsilon, sizeof epsilon);
    add_parameter(norm, "weight", NN_SHAPE(width), 0);
}

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    nn_tensor x = pass[INPUT];
    nn_tensor attended = run_in_pass(self, "self_attn", run(self, "input_layernorm", x), pass);
    x = nn_add(x, run(self, "post_attention_layernorm", attended));
    nn_tensor fed = run(self, "mlp", run(self, "pre_feedforward_layernorm", x));
    outputs[0] = nn_add(x, run(self, "post_feedforward_layernorm", fed));
}

// transformers 5 has parameters for each type of layer. In 4, only the global ones are scaled.
static void read_rotary(const settings *config, llama *design)
{
    static const char *const types[] = {"full_attention", "sliding_attention", NULL};
    settings both = settings_inside(config, "rope_parameters");
    require_others_off(&both, types);
    settings global = setting(config, "rope_scaling") ? settings_inside(config, "rope_scaling")
                                                      : settings_inside(&both, types[0]);
    settings local = settings_inside(&both, types[1]);
    int64_t width = design->attention.head_width;
    design->angles = rotary_read(&global, setting_positive(config, "rope_theta", 1e6), width);
    design->local_angles =
        rotary_read(&local, setting_positive(config, "rope_local_base_freq", 1e4), width);
}

static void build(site root)
{
    static const char *const norms[] = {"input_layernorm", "post_attention_layernorm",
                                        "pre_feedforward_layernorm", "post_feedforward_layernorm",
                                        NULL};
    const settings *config = root.config;
    llama design = {.vocabulary = 262208,
                    .depth = 26,
                    .hidden = 9216,
                    .max_length = 131072,
                    .attention = {.width = 2304, .heads = 8, .key_heads = 4, .head_width = 256},
                    .gate = setting_activation(config, "hidden_activation", "gelu_pytorch_tanh"),
                    .tied = true,
                    .head_norms = true};
    llama_read(root, &design);
    read_rotary(config, &design);
    design.block = block_forward;
    design.block_norms = norms;
    design.add_norm = add_norm;
    design.embedding_scale = sqrt((double)design.attention.width);
    design.attention.scale = 1 / sqrt(setting_positive(config, "query_pre_attn_scalar", 256));
    design.window = llama_window(config);
    design.global_period = setting_size(config, "sliding_window_pattern", 6);
    // Gemma 3 has no such cap, and its implementations differ on whether to heed the setting.
    require_off(config, "attn_logit_softcapping");
    root.info->logit_cap = setting_positive(config, "final_logit_softcapping", 0);
    llama_build(root, &design);
}

const family gemma3_family = {"gemma3_text", LLAMA_FAMILY, .build = build,
                              .architecture = "Gemma3ForCausalLM", .gguf = "gemma3"};
