// The vision transformer (Dosovitskiy et al., 2020), transformers' and timm's: patches and a class
// token, learned positions, and a layer norm before each branch.
#include "models/attention.h"
#include "models/classifier.h"
#include "models/pictures.h"

// The paths of its modules. The first is where the class token and the positions are.
typedef struct spelling {
    const char *embeddings, *positions, *patches, *blocks, *norm;
    const char *first_norm, *attention, *second_norm;
} spelling;

static const spelling transformers_spelling = {.embeddings = "vit.embeddings",
                                               .positions = "position_embeddings",
                                               .patches =
                                                   "vit.embeddings.patch_embeddings.projection",
                                               .blocks = "vit.layers",
                                               .norm = "vit.layernorm",
                                               .first_norm = "layernorm_before",
                                               .attention = "attention",
                                               .second_norm = "layernorm_after"};

static const spelling timm_spelling = {.embeddings = "",
                                       .positions = "pos_embed",
                                       .patches = "patch_embed.proj",
                                       .blocks = "blocks",
                                       .norm = "norm",
                                       .first_norm = "norm1",
                                       .attention = "attn",
                                       .second_norm = "norm2"};

typedef struct vit {
    const spelling *names;
    int64_t channels, image[2], patch[2], depth, hidden;
    attention attention;
    activation activation;
    double epsilon, dropout;
} vit;

enum { CLASS_TOKEN, POSITION_TABLE }; // the embeddings' weights

// ---- Running ------------------------------------------------------------------------------------

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const spelling *names = nn_layer_user(self);
    nn_tensor x = pass[INPUT];
    nn_tensor attended = run(self, names->attention, run(self, names->first_norm, x));
    x = nn_add(x, run(self, "dropout", attended));
    nn_tensor wide = run(self, "mlp.act", run(self, "mlp.fc1", run(self, names->second_norm, x)));
    outputs[0] = nn_add(x, run(self, "dropout", run(self, "mlp.fc2", wide)));
}

static nn_tensor encode(nn_layer *network, const spelling *names, nn_tensor pictures)
{
    nn_layer *embeddings = nn_layer_find(network, names->embeddings);
    nn_tensor positions = widened(nn_weight(embeddings, POSITION_TABLE));
    nn_tensor patches =
        nn_transpose(nn_flatten(run(network, names->patches, pictures), 2, 3), 1, 2);
    if (nn_size(patches, 1) + 1 != nn_size(positions, 1))
        report(&(reporter){.nn = pictures.context, .subject = "pixel_values"}, NN_ERROR_SHAPE,
               "%s makes %lld patches, but the model has positions for %lld",
               shape_text(nn_shape_of(pictures)).text, (long long)nn_size(patches, 1),
               (long long)nn_size(positions, 1) - 1);
    nn_tensor token =
        nn_broadcast(nn_cast(nn_weight(embeddings, CLASS_TOKEN), nn_dtype_of(patches)),
                     NN_SHAPE(nn_size(patches, 0), -1, -1));
    nn_tensor x = nn_add(nn_concat((nn_tensor[]){token, patches}, 2, 1), positions);
    return run(network, names->norm, run(network, names->blocks, run(embeddings, "dropout", x)));
}

static nn_tensor transformers_hidden(nn_layer *network, const nn_tensor *inputs)
{
    return encode(network, &transformers_spelling, inputs[0]);
}

static nn_tensor transformers_logits(nn_layer *network, nn_tensor hidden)
{
    return classify(network, "classifier", nn_select(hidden, 1, 0));
}

static nn_tensor timm_hidden(nn_layer *network, const nn_tensor *inputs)
{
    return encode(network, &timm_spelling, inputs[0]);
}

static nn_tensor timm_logits(nn_layer *network, nn_tensor hidden)
{
    return classify(network, "head", run(network, "head_drop", nn_select(hidden, 1, 0)));
}

// ---- Building -----------------------------------------------------------------------------------

static void add_body(site root, site embeddings, const vit *design)
{
    const spelling *names = design->names;
    int64_t width = root.info->width = design->attention.width;
    int64_t patches = (design->image[0] / design->patch[0]) * (design->image[1] / design->patch[1]);
    add_parameter(embeddings, "cls_token", NN_SHAPE(1, 1, width), NAN);
    add_parameter(embeddings, names->positions, NN_SHAPE(1, 1 + patches, width), NAN);
    add_dropout(embeddings, "dropout", design->dropout);
    nn_conv_options tiling;
    nn_conv_options_init(&tiling, sizeof tiling);
    memcpy(tiling.stride, design->patch, sizeof tiling.stride);
    add_convolution(root, names->patches,
                    NN_SHAPE(width, design->channels, design->patch[0], design->patch[1]), true,
                    &tiling);
    site blocks = add_blocks(root, names->blocks);
    for (int64_t i = 0; i < design->depth && !nn_failed(root.config->to.nn); i++) {
        site block = add_block(blocks, block_forward, names, sizeof *names);
        add_layer_norm(block, names->first_norm, width, design->epsilon);
        add_attention(block, names->attention, &design->attention);
        add_layer_norm(block, names->second_norm, width, design->epsilon);
        add_linear(block, "mlp.fc1", width, design->hidden, true);
        add_activation(block, "mlp.act", design->activation);
        add_linear(block, "mlp.fc2", design->hidden, width, true);
        add_dropout(block, "dropout", design->dropout);
    }
    add_layer_norm(root, names->norm, width, design->epsilon);
}

static void build_transformers(site root)
{
    const settings *config = root.config;
    int64_t width = setting_size(config, "hidden_size", 768);
    int64_t heads = setting_size(config, "num_attention_heads", 12);
    check_divides(root, "num_attention_heads", heads, width);
    vit design = {
        .names = &transformers_spelling,
        .channels = setting_size(config, "num_channels", 3),
        .image = {224, 224},
        .patch = {16, 16},
        .depth = setting_size(config, "num_hidden_layers", 12),
        .hidden = setting_size(config, "intermediate_size", 3072),
        .attention = {.query = "q_proj",
                      .key = "k_proj",
                      .value = "v_proj",
                      .output = "o_proj",
                      .input_bias = setting_flag(config, "qkv_bias", true),
                      .output_bias = true,
                      .width = width,
                      .heads = heads,
                      .key_heads = heads,
                      .head_width = setting_size(config, "head_dim", width / heads),
                      .dropout = setting_share(config, "attention_probs_dropout_prob", 0)},
        .activation = setting_activation(config, "hidden_act", "gelu"),
        .epsilon = setting_positive(config, "layer_norm_eps", 1e-12),
        .dropout = setting_share(config, "hidden_dropout_prob", 0)};
    setting_pair(config, "image_size", design.image);
    setting_pair(config, "patch_size", design.patch);
    read_preprocessor(root, design.channels, design.image);
    add_body(root, add_module(root, design.names->embeddings, "module", NULL, NULL, 0), &design);
    add_last_layer(root);
}

// timm's sizes are in its names, such as vit_base_patch16_224.
static bool read_timm_name(const char *name, vit *design)
{
    static const struct {
        const char *name;
        int width, depth, heads;
    } sizes[] = {{"tiny", 192, 12, 3},
                 {"small", 384, 12, 6},
                 {"base", 768, 12, 12},
                 {"large", 1024, 24, 16}};
    static const int tilings[][2] = {{16, 224}, {16, 384}, {32, 224},
                                     {32, 384}, {8, 224},  {14, 224}};
    for (int32_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(tilings); i++) {
        const int *tiling = tilings[i % COUNT_OF(tilings)];
        int32_t size = i / COUNT_OF(tilings);
        short_text spelled =
            format_short("vit_%s_patch%d_%d", sizes[size].name, tiling[0], tiling[1]);
        if (strcmp(name, spelled.text) != 0)
            continue;
        design->patch[0] = design->patch[1] = tiling[0];
        design->image[0] = design->image[1] = tiling[1];
        design->depth = sizes[size].depth;
        design->attention.width = sizes[size].width;
        design->attention.heads = sizes[size].heads;
        return true;
    }
    return false;
}

static void build_timm(site root)
{
    static const char *const known[] = {"img_size", "patch_size", "in_chans",    "embed_dim",
                                        "depth",    "num_heads",  "mlp_ratio",   "num_classes",
                                        "qkv_bias", "drop_rate",  "global_pool", NULL};
    vit design = {&timm_spelling, .attention = {"qkv", .output = "proj", .output_bias = true},
                  .activation = nn_gelu, .epsilon = 1e-6};
    if (!read_timm_name(setting_text(root.config, "architecture", ""), &design)) {
        refuse_setting(root.config, "architecture",
                       "vit_tiny, small, base and large, as in vit_base_patch16_224");
        return;
    }
    settings changes = timm_arguments(root, known, "token");
    attention *heads = &design.attention;
    heads->width = setting_size(&changes, "embed_dim", heads->width);
    heads->heads = heads->key_heads = setting_size(&changes, "num_heads", heads->heads);
    heads->head_width = heads->width / heads->heads;
    heads->input_bias = setting_flag(&changes, "qkv_bias", true);
    check_divides(root, "num_heads", heads->heads, heads->width);
    design.channels = setting_size(&changes, "in_chans", 3);
    design.depth = setting_size(&changes, "depth", design.depth);
    design.hidden =
        (int64_t)fmin((double)heads->width * setting_positive(&changes, "mlp_ratio", 4), INT32_MAX);
    setting_pair(&changes, "img_size", design.image);
    setting_pair(&changes, "patch_size", design.patch);
    read_timm_preprocessing(root, design.channels, design.image);
    add_body(root, root, &design);
    add_dropout(root, "head_drop", setting_share(&changes, "drop_rate", 0));
    add_last_layer(root);
}

// Files keep the names that the modules had until transformers 5.
static const renaming file_names[] = {{"layers.", "encoder.layer."},
                                      {"attention.q_proj", "attention.attention.query"},
                                      {"attention.k_proj", "attention.attention.key"},
                                      {"attention.v_proj", "attention.attention.value"},
                                      {"attention.o_proj", "attention.output.dense"},
                                      {"mlp.fc1", "intermediate.dense"},
                                      {"mlp.fc2", "output.dense"},
                                      {0}};

const family vit_family = {"vit",
                           NN_PRETRAINED_VISION,
                           build_transformers,
                           transformers_hidden,
                           transformers_logits,
                           .body = "vit",
                           .heads = (const char *const[]){"classifier", NULL},
                           .last_layer = "classifier",
                           .dropped = (const char *const[]){"*pooler.dense.*", NULL},
                           .file_names = file_names,
                           .architecture = "ViTForImageClassification"};

const family timm_vit_family = {"vit",
                                NN_PRETRAINED_VISION,
                                build_timm,
                                timm_hidden,
                                timm_logits,
                                .heads = (const char *const[]){"head", NULL},
                                .last_layer = "head"};
