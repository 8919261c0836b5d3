// Tiny Hugging Face folders, written without the library: two blocks of width 16.
#include "support/tiny_models.h"

#include "support/support.h"

// Weights are listed as "name:shape", with spaces between. "#" stands for each block's number. A
// name that ends in "+" has a weight and a bias, in "~" is a batch norm, and in "." has a weight.
typedef struct tiny_family {
    const char *name, *config, *body, *head, *preprocessor;
} tiny_family;

#define TOKENS                                                                                     \
    "\"vocab_size\": 260, \"pad_token_id\": 1, \"bos_token_id\": 0, \"eos_token_id\": 2, "
#define SIZES                                                                                      \
    "\"hidden_size\": 16, \"intermediate_size\": 32, \"num_hidden_layers\": 2, "                   \
    "\"num_attention_heads\": 4, "
#define TEXT TOKENS SIZES "\"max_position_embeddings\": 128, "
#define LLAMA TEXT "\"num_key_value_heads\": 2, \"head_dim\": 8, "
#define LABELS "\"id2label\": {\"0\": \"a\", \"1\": \"b\", \"2\": \"c\"}, "
#define TIMM                                                                                       \
    "\"num_classes\": 3, \"label_names\": [\"a\", \"b\", \"c\"], \"pretrained_cfg\": "             \
    "{\"input_size\": [3, 16, 16], \"interpolation\": \"bicubic\", \"crop_pct\": 0.8, "            \
    "\"mean\": [0.4, 0.5, 0.6], \"std\": [0.2, 0.25, 0.5]}, "

#define LAYER "model.layers.#."
#define LLAMA_BODY(qkv)                                                                            \
    "model.embed_tokens.:260,16 model.norm.:16 " LAYER "input_layernorm.:16 " LAYER                \
    "post_attention_layernorm.:16 " LAYER "self_attn.q_proj" qkv ":32,16 " LAYER                   \
    "self_attn.k_proj" qkv ":16,16 " LAYER "self_attn.v_proj" qkv ":16,16 " LAYER                  \
    "self_attn.o_proj.:16,32 " LAYER "mlp.gate_proj.:32,16 " LAYER "mlp.up_proj.:32,16 " LAYER     \
    "mlp.down_proj.:16,32 "
#define HEAD_NORMS LAYER "self_attn.q_norm.:8 " LAYER "self_attn.k_norm.:8 "

#define ENCODER_BLOCK(at, attention)                                                               \
    at attention "query+:16,16 " at attention "key+:16,16 " at attention "value+:16,16 " at        \
                 "attention.output.dense+:16,16 " at "intermediate.dense+:32,16 " at               \
                 "output.dense+:16,32 "
#define EMBEDDINGS(at)                                                                             \
    at ".embeddings.word_embeddings.:260,16 " at ".embeddings.position_embeddings.:128,16 " at     \
       ".embeddings.LayerNorm+:16 "
#define BERT_BODY(at)                                                                              \
    EMBEDDINGS(at)                                                                                 \
    ENCODER_BLOCK(at ".encoder.layer.#.", "attention.self.")                                       \
    at ".embeddings.token_type_embeddings.:2,16 " at                                               \
       ".encoder.layer.#.attention.output.LayerNorm+:16 " at                                       \
       ".encoder.layer.#.output.LayerNorm+:16 "
#define DISTILLED "distilbert.transformer.layer.#."
#define UNIT(at, shape) "resnet." at ".convolution.:" shape " resnet." at ".normalization~:16 "
#define TIMM_BLOCK(at)                                                                             \
    at ".0.conv1.:16,16,3,3 " at ".0.bn1~:16 " at ".0.conv2.:16,16,3,3 " at ".0.bn2~:16 "
#define TIMM_SHORTCUT(at) at ".0.downsample.0.:16,16,1,1 " at ".0.downsample.1~:16 "

static const tiny_family families[] = {
    {"llama",
     LLAMA
     "\"tie_word_embeddings\": true, \"rope_theta\": 100.0, \"rope_scaling\": {\"rope_type\": "
     "\"llama3\", \"factor\": 8.0, \"low_freq_factor\": 1.0, \"high_freq_factor\": 4.0, "
     "\"original_max_position_embeddings\": 32}, \"model_type\": \"llama\"",
     .body = LLAMA_BODY(".")},
    {"mistral", LLAMA "\"sliding_window\": 3, \"model_type\": \"mistral\"",
     .body = LLAMA_BODY(".") "lm_head.:260,16"},
    {"qwen2",
     LLAMA "\"use_sliding_window\": true, \"sliding_window\": 3, \"max_window_layers\": 1, "
           "\"model_type\": \"qwen2\"",
     .body = LLAMA_BODY("+") "lm_head.:260,16"},
    {"qwen3",
     LLAMA "\"tie_word_embeddings\": true, \"rope_parameters\": {\"rope_type\": \"default\", "
           "\"rope_theta\": 50.0}, \"model_type\": \"qwen3\"",
     .body = LLAMA_BODY(".") HEAD_NORMS},
    {"gemma3_text",
     LLAMA
     "\"sliding_window\": 3, \"sliding_window_pattern\": 2, \"query_pre_attn_scalar\": 12, "
     "\"rope_theta\": 100.0, \"rope_local_base_freq\": 10.0, \"rope_scaling\": {\"rope_type\": "
     "\"linear\", \"factor\": 2.0}, \"final_logit_softcapping\": 4.0, "
     "\"model_type\": \"gemma3_text\"",
     .body = LLAMA_BODY(".") HEAD_NORMS LAYER "pre_feedforward_layernorm.:16 " LAYER
                                              "post_feedforward_layernorm.:16"},
    {"gpt2",
     TOKENS "\"n_embd\": 16, \"n_layer\": 2, \"n_head\": 4, \"n_positions\": 128, "
            "\"model_type\": \"gpt2\"",
     .body =
         "wte.:260,16 wpe.:128,16 ln_f+:16 h.#.ln_1+:16 h.#.ln_2+:16 h.#.attn.bias:1,1,2,2 "
         "h.#.attn.c_attn.:16,48 h.#.attn.c_attn.bias:48 h.#.attn.c_proj+:16,16 "
         "h.#.mlp.c_fc.:16,64 h.#.mlp.c_fc.bias:64 h.#.mlp.c_proj.:64,16 h.#.mlp.c_proj.bias:16"},
    {"bert", TEXT LABELS "\"model_type\": \"bert\"", BERT_BODY("bert"),
     .head = "bert.pooler.dense+:16,16 classifier+:3,16"},
    {"roberta", TEXT LABELS "\"model_type\": \"roberta\"", BERT_BODY("roberta"),
     .head = "classifier.dense+:16,16 classifier.out_proj+:3,16"},
    {"distilbert",
     TOKENS LABELS "\"dim\": 16, \"hidden_dim\": 32, \"n_layers\": 2, \"n_heads\": 4, "
                   "\"max_position_embeddings\": 128, \"model_type\": \"distilbert\"",
     EMBEDDINGS("distilbert") DISTILLED
     "attention.q_lin+:16,16 " DISTILLED "attention.k_lin+:16,16 " DISTILLED
     "attention.v_lin+:16,16 " DISTILLED "attention.out_lin+:16,16 " DISTILLED
     "ffn.lin1+:32,16 " DISTILLED "ffn.lin2+:16,32 " DISTILLED "sa_layer_norm+:16 " DISTILLED
     "output_layer_norm+:16",
     .head = "pre_classifier+:16,16 classifier+:3,16"},
    {"vit", SIZES LABELS "\"image_size\": 16, \"patch_size\": 8, \"model_type\": \"vit\"",
     "vit.embeddings.cls_token:1,1,16 vit.embeddings.position_embeddings:1,5,16 "
     "vit.embeddings.patch_embeddings.projection+:16,3,8,8 vit.layernorm+:16 "
     "vit.encoder.layer.#.layernorm_before+:16 "
     "vit.encoder.layer.#.layernorm_after+:16 " ENCODER_BLOCK("vit.encoder.layer.#.",
                                                              "attention.attention."),
     "classifier+:3,16", "{\"size\": 16, \"image_mean\": [0.5, 0.5, 0.5], \"image_std\": 0.5}"},
    {"resnet",
     LABELS "\"embedding_size\": 16, \"hidden_sizes\": [16, 16], \"depths\": [1, 1], "
            "\"layer_type\": \"basic\", \"model_type\": \"resnet\"",
     UNIT("embedder.embedder", "16,3,7,7") UNIT("encoder.stages.#.layers.0.layer.0", "16,16,3,3")
         UNIT("encoder.stages.#.layers.0.layer.1", "16,16,3,3")
             UNIT("encoder.stages.1.layers.0.shortcut", "16,16,1,1"),
     "classifier.1+:3,16",
     "{\"image_processor_type\": \"ConvNextImageProcessor\", \"size\": {\"shortest_edge\": 16}, "
     "\"crop_pct\": 0.8, \"image_mean\": [0.4, 0.5, 0.6], \"image_std\": [0.2, 0.25, 0.5]}"},
    {"timm_vit",
     TIMM "\"model_args\": {\"img_size\": 16, \"patch_size\": 8, \"embed_dim\": 16, \"depth\": 2, "
          "\"num_heads\": 4}, \"architecture\": \"vit_tiny_patch16_224\"",
     "cls_token:1,1,16 pos_embed:1,5,16 patch_embed.proj+:16,3,8,8 norm+:16 blocks.#.norm1+:16 "
     "blocks.#.norm2+:16 blocks.#.attn.qkv+:48,16 blocks.#.attn.proj+:16,16 "
     "blocks.#.mlp.fc1+:64,16 blocks.#.mlp.fc2+:16,64",
     .head = "head+:3,16"},
    {"timm_resnet",
     TIMM "\"model_args\": {\"layers\": [1, 1, 1, 1], \"channels\": [16, 16, 16, 16]}, "
          "\"architecture\": \"resnet18\"",
     "conv1.:64,3,7,7 bn1~:64 layer1.0.conv1.:16,64,3,3 layer1.0.bn1~:16 layer1.0.conv2.:16,16,3,3 "
     "layer1.0.bn2~:16 layer1.0.downsample.0.:16,64,1,1 layer1.0.downsample.1~:16 " TIMM_BLOCK(
         "layer2") TIMM_BLOCK("layer3") TIMM_BLOCK("layer4") TIMM_SHORTCUT("layer2")
         TIMM_SHORTCUT("layer3") TIMM_SHORTCUT("layer4"),
     .head = "fc+:3,16"}};

// ---- Weights ------------------------------------------------------------------------------------

typedef struct weights {
    tiny_options options;
    FILE *header, *data;
} weights;

// Uniform, with a variance that keeps a layer's outputs near 1. A norm's scale is near 1.
static void add_array(weights *to, const char *name, const char *shape)
{
    if (to->options.without && strcmp(name, to->options.without) == 0)
        return;
    long count = 1;
    for (char *at = (char *)shape; *at; at += *at == ',')
        count *= strtol(at, &at, 10);
    long rows = strtol(shape, NULL, 10);
    bool is_scale = count == rows && (strstr(name, ".weight") || strstr(name, "running_var"));
    double bound = count == rows ? 0.25 : sqrt(3.0 * (double)rows / (double)count);
    uint64_t state = 0;
    for (const char *at = name; *at; at++)
        state = state * 31 + (uint8_t)*at;
    long begin = ftell(to->data);
    for (long i = 0; i < count; i++) {
        state = (state ^ state >> 29) * 6364136223846793005U + 1442695040888963407U;
        float value = (float)(is_scale + bound * ((double)(state >> 56) / 128 - 1));
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        bits &= 0xFFFF0000; // the same in both dtypes
        size_t skipped = to->options.bf16 ? 2 : 0;
        fwrite((char *)&bits + skipped, sizeof bits - skipped, 1, to->data);
    }
    fprintf(to->header, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%ld,%ld]}",
            name, to->options.bf16 ? "BF16" : "F32", shape, begin, ftell(to->data));
}

static void add_module(weights *to, const char *name, const char *shape)
{
    static const char *const parts[] = {"weight", "bias", "running_mean", "running_var"};
    int stem = (int)strlen(name) - 1;
    int count = name[stem] == '.' ? 1 : name[stem] == '+' ? 2 : name[stem] == '~' ? 4 : 0;
    if (count == 0)
        add_array(to, name, shape);
    for (int i = 0; i < count; i++)
        add_array(to, formatted("%.*s.%s", stem, name, parts[i]),
                  i == 0 ? shape : formatted("%ld", strtol(shape, NULL, 10)));
}

static void add_listed(weights *to, const char *list)
{
    char name[100];
    char shape[20];
    for (int used = 0; sscanf(list, " %99[^:]:%19s%n", name, shape, &used) == 2; list += used) {
        char *number = strchr(name, '#');
        for (int block = 0; block < (number ? 2 : 1); block++) {
            if (number)
                *number = (char)('0' + block);
            add_module(to, name, shape);
        }
    }
}

static void write_weights(const char *folder, const tiny_family *family, tiny_options options)
{
    char *file, *data;
    size_t header_bytes, data_bytes;
    weights to = {options, open_memstream(&file, &header_bytes),
                  open_memstream(&data, &data_bytes)};
    assert_true(to.header && to.data);
    fputs("########{\"__metadata__\":{\"format\":\"pt\"}", to.header); // room for the length
    add_listed(&to, family->body);
    if (family->head && !options.headless)
        add_listed(&to, family->head);
    if (options.extra)
        add_array(&to, options.extra, "4");
    fputs("}", to.header);
    uint64_t length = (uint64_t)ftell(to.header) - sizeof length;
    fclose(to.data);
    fwrite(data, 1, data_bytes, to.header);
    fclose(to.header);
    memcpy(file, &length, sizeof length);
    write_file(formatted("%s/model.safetensors", folder), file, header_bytes);
    free(file);
    free(data);
}

// ---- The tokenizer ------------------------------------------------------------------------------

static const char *added_token(int id, const char *text)
{
    return formatted("{\"id\": %d, \"content\": \"%s\", \"single_word\": false, \"lstrip\": false, "
                     "\"rstrip\": false, \"normalized\": false, \"special\": true}",
                     id, text);
}

// An encoder's text goes between the start and end tokens.
static void write_tokenizer(const char *folder, bool is_encoder)
{
    static const char BYTE_LEVEL[] = "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, "
                                     "\"trim_offsets\": true, \"use_regex\": true}";
    static const char ENCLOSE[] = "{\"type\": \"BertProcessing\", \"cls\": [\"<|im_start|>\", 0], "
                                  "\"sep\": [\"<|im_end|>\", 2]}";
    char vocabulary[4800] = "\"<|im_start|>\": 0, \"<pad>\": 1, \"<|im_end|>\": 2";
    for (int byte = 0, moved = 256; byte < 256; byte++) {
        bool is_visible = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
        size_t length = strlen(vocabulary);
        snprintf(vocabulary + length, sizeof vocabulary - length, ", \"\\u%04x\": %d",
                 is_visible ? byte : moved++, TINY_FIRST_BYTE + byte);
    }
    write_text(formatted("%s/tokenizer.json", folder),
               formatted("{\"version\": \"1.0\", \"added_tokens\": [%s, %s, %s], \"normalizer\": "
                         "null, \"pre_tokenizer\": %s, \"post_processor\": %s, \"decoder\": %s, "
                         "\"model\": {\"type\": \"BPE\", \"vocab\": {%s}, \"merges\": []}}",
                         added_token(TINY_START, "<|im_start|>"),
                         added_token(TINY_PADDING, "<pad>"), added_token(TINY_END, "<|im_end|>"),
                         BYTE_LEVEL, is_encoder ? ENCLOSE : BYTE_LEVEL, BYTE_LEVEL, vocabulary));
    static const char TEMPLATE[] =
        ", \"chat_template\": \"{% for turn in messages %}<|im_start|>{{ turn.role }}\\n"
        "{{ turn.content }}<|im_end|>\\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\\n{% endif %}\"";
    write_text(formatted("%s/tokenizer_config.json", folder),
               formatted("{\"bos_token\": \"<|im_start|>\", \"eos_token\": \"<|im_end|>\", "
                         "\"pad_token\": \"<pad>\"%s}",
                         is_encoder ? "" : TEMPLATE));
}

// ---- Folders ------------------------------------------------------------------------------------

const char *write_tiny_model(const char *name, const char *family, const tiny_options *options)
{
    const tiny_family *row = families;
    while (strcmp(row->name, family) != 0)
        if (++row == families + sizeof families / sizeof *families)
            fail_at(HERE, "there is no tiny %s", family);
    write_text(formatted("%s/config.json", name), formatted("{%s}\n", row->config));
    write_weights(name, row, options ? *options : (tiny_options){0});
    if (strstr(row->config, "vocab_size"))
        write_tokenizer(name, row->head != NULL);
    if (row->preprocessor)
        write_text(formatted("%s/preprocessor_config.json", name), row->preprocessor);
    return temporary_path(name);
}

void replace_in_file(const char *folder, const char *file, const char *old, const char *new_text)
{
    const char *path = formatted("%s/%s", folder, file);
    const char *text = read_file(path, NULL);
    assert_contains(text, old);
    const char *at = strstr(text, old);
    FILE *stream = fopen(path, "w");
    assert_non_null(stream);
    fprintf(stream, "%.*s%s%s", (int)(at - text), text, new_text, at + strlen(old));
    assert_int_equal(fclose(stream), 0);
}
