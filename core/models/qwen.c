// Qwen 2 is Llama with biases on its queries, keys and values. Qwen 3 drops those, and normalises
// each head's query and key.
#include "models/llama.h"

static llama read_qwen(site root, int64_t head_width)
{
    llama design = {.vocabulary = 151936,
                    .depth = 32,
                    .hidden = 22016,
                    .max_length = 32768,
                    .attention = {.width = 4096, .heads = 32, .head_width = head_width}};
    llama_read(root, &design);
    llama_read_rotary(root, &design);
    if (setting_flag(root.config, "use_sliding_window", false)) {
        design.window = llama_window(root.config);
        design.first_local = setting_count(root.config, "max_window_layers", 28);
    }
    return design;
}

static void build_qwen2(site root)
{
    llama design = read_qwen(root, 0);
    design.attention.input_bias = true;
    design.attention.output_bias = false;
    llama_build(root, &design);
}

static void build_qwen3(site root)
{
    llama design = read_qwen(root, 128);
    design.head_norms = true;
    llama_build(root, &design);
}

const family qwen2_family = {"qwen2", LLAMA_FAMILY, .build = build_qwen2,
                             .architecture = "Qwen2ForCausalLM", .gguf = "qwen2"};

const family qwen3_family = {"qwen3", LLAMA_FAMILY, .build = build_qwen3,
                             .architecture = "Qwen3ForCausalLM", .gguf = "qwen3"};
