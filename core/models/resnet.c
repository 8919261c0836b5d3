// ResNet (He et al., 2015), transformers' and timm's, with wide and grouped ones: stages of blocks
// that each add two or three convolutions to their input.
#include "models/classifier.h"
#include "models/pictures.h"

enum { MOST_STAGES = 8, MOST_UNITS = 3 };

// The paths of a convolution and its batch norm.
typedef struct unit {
    const char *convolution, *norm;
} unit;

typedef struct spelling {
    unit stem, units[MOST_UNITS], shortcut;
    const char *before_stage, *after_stage; // around its number
    int first_stage;
} spelling;

static const spelling transformers_spelling = {
    {"resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"},
    {{"layer.0.convolution", "layer.0.normalization"},
     {"layer.1.convolution", "layer.1.normalization"},
     {"layer.2.convolution", "layer.2.normalization"}},
    {"shortcut.convolution", "shortcut.normalization"},
    "resnet.encoder.stages.",
    ".layers",
    0};

static const spelling timm_spelling = {{"conv1", "bn1"},
                                       {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
                                       {"downsample.0", "downsample.1"},
                                       "layer",
                                       "",
                                       1};

typedef struct resnet {
    const spelling *names;
    int64_t channels, stem_width, groups;
    int32_t stages;
    int64_t depths[MOST_STAGES], widths[MOST_STAGES];
    int64_t narrow_widths[MOST_STAGES]; // inside a bottleneck; 0 for blocks of two convolutions
    bool strides_in_first_stage;
    bool strides_in_first_unit; // of a bottleneck, as in the paper; or else in its 3 x 3
} resnet;

static short_text stage_path(const spelling *names, int32_t stage)
{
    return format_short("%s%d%s", names->before_stage, names->first_stage + stage,
                        names->after_stage);
}

// ---- Running ------------------------------------------------------------------------------------

static nn_tensor run_unit(nn_layer *self, unit paths, nn_tensor x)
{
    return run(self, paths.norm, run(self, paths.convolution, x));
}

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const spelling *names = nn_layer_user(self);
    nn_tensor x = pass[INPUT];
    nn_tensor y = run_unit(self, names->units[0], x);
    for (int32_t i = 1; i < MOST_UNITS && nn_layer_find(self, names->units[i].norm); i++)
        y = run_unit(self, names->units[i], nn_relu(y));
    if (nn_layer_find(self, names->shortcut.norm))
        x = run_unit(self, names->shortcut, x);
    outputs[0] = nn_relu(nn_add(y, x));
}

static nn_tensor features(nn_layer *network, const spelling *names, nn_tensor pictures)
{
    nn_pool_options halving;
    nn_pool_options_init(&halving, sizeof halving);
    halving.stride[0] = halving.stride[1] = 2;
    halving.padding[0] = halving.padding[1] = 1;
    nn_tensor x = nn_max_pool2d(nn_relu(run_unit(network, names->stem, pictures)), 3, 3, &halving);
    for (int32_t i = 0; nn_layer_find(network, stage_path(names, i).text); i++)
        x = run(network, stage_path(names, i).text, x);
    return nn_mean(x, NN_AXES(2, 3), false);
}

static nn_tensor transformers_hidden(nn_layer *network, const nn_tensor *inputs)
{
    return features(network, &transformers_spelling, inputs[0]);
}

static nn_tensor transformers_logits(nn_layer *network, nn_tensor hidden)
{
    return classify(network, "classifier.1", hidden);
}

static nn_tensor timm_hidden(nn_layer *network, const nn_tensor *inputs)
{
    return features(network, &timm_spelling, inputs[0]);
}

static nn_tensor timm_logits(nn_layer *network, nn_tensor hidden)
{
    return classify(network, "fc", run(network, "dropout", hidden));
}

// ---- Building -----------------------------------------------------------------------------------

typedef struct unit_sizes {
    int64_t inputs, outputs, window, stride, groups;
} unit_sizes;

static void add_unit(site parent, unit paths, unit_sizes sizes)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = sizes.stride;
    options.padding[0] = options.padding[1] = sizes.window / 2;
    options.groups = sizes.groups;
    nn_shape weight =
        NN_SHAPE(sizes.outputs, sizes.inputs / sizes.groups, sizes.window, sizes.window);
    add_convolution(parent, paths.convolution, weight, false, &options);
    add_batch_norm(parent, paths.norm, sizes.outputs);
}

static void add_resnet_block(site blocks, const resnet *design, int32_t stage, int64_t inputs,
                             int64_t stride)
{
    const unit *units = design->names->units;
    int64_t width = design->widths[stage];
    int64_t narrow = design->narrow_widths[stage];
    site block = add_block(blocks, block_forward, design->names, sizeof *design->names);
    if (narrow) {
        int64_t first_stride = design->strides_in_first_unit ? stride : 1;
        add_unit(block, units[0], (unit_sizes){inputs, narrow, 1, first_stride, 1});
        add_unit(block, units[1],
                 (unit_sizes){narrow, narrow, 3, stride / first_stride, design->groups});
        add_unit(block, units[2], (unit_sizes){narrow, width, 1, 1, 1});
    } else {
        add_unit(block, units[0], (unit_sizes){inputs, width, 3, stride, 1});
        add_unit(block, units[1], (unit_sizes){width, width, 3, 1, 1});
    }
    if (inputs != width || stride != 1)
        add_unit(block, design->names->shortcut, (unit_sizes){inputs, width, 1, stride, 1});
}

static void add_body(site root, const resnet *design)
{
    int64_t width = design->stem_width;
    add_unit(root, design->names->stem, (unit_sizes){design->channels, width, 7, 2, 1});
    for (int32_t stage = 0; stage < design->stages; stage++) {
        site blocks = add_blocks(root, stage_path(design->names, stage).text);
        int64_t stride = stage > 0 || design->strides_in_first_stage ? 2 : 1;
        for (int64_t i = 0; i < design->depths[stage] && !nn_failed(root.config->to.nn); i++) {
            add_resnet_block(blocks, design, stage, width, i == 0 ? stride : 1);
            width = design->widths[stage];
        }
    }
    root.info->width = width;
}

static void build_transformers(site root)
{
    const settings *config = root.config;
    resnet design = {
        .names = &transformers_spelling,
        .channels = setting_size(config, "num_channels", 3),
        .stem_width = setting_size(config, "embedding_size", 64),
        .groups = 1,
        .depths = {3, 4, 6, 3},
        .widths = {256, 512, 1024, 2048},
        .strides_in_first_stage = setting_flag(config, "downsample_in_first_stage", false),
        .strides_in_first_unit = setting_flag(config, "downsample_in_bottleneck", false)};
    int32_t depths = setting_sizes(config, "depths", design.depths, MOST_STAGES);
    int32_t widths = setting_sizes(config, "hidden_sizes", design.widths, MOST_STAGES);
    design.stages = (int32_t)fmin(depths ? depths : 4, widths ? widths : 4);
    const char *type = setting_text(config, "layer_type", "bottleneck");
    bool narrows = strcmp(type, "bottleneck") == 0;
    if (!narrows && strcmp(type, "basic") != 0)
        refuse_setting(config, "layer_type", "basic, bottleneck");
    for (int32_t i = 0; narrows && i < design.stages; i++)
        design.narrow_widths[i] = design.widths[i] / 4;
    require_text(config, "hidden_act", "relu");
    read_preprocessor(root, design.channels, NULL);
    add_body(root, &design);
    add_last_layer(root);
}

// A bottleneck of the first stage has `groups` groups of `group_width` channels.
static const struct timm_resnet {
    const char *name;
    int64_t depths[4], groups, group_width;
} timm_resnets[] = {
    {"resnet18", {2, 2, 2, 2}, 1, 0},           {"resnet34", {3, 4, 6, 3}, 1, 0},
    {"resnet26", {2, 2, 2, 2}, 1, 64},          {"resnet50", {3, 4, 6, 3}, 1, 64},
    {"resnet101", {3, 4, 23, 3}, 1, 64},        {"resnet152", {3, 8, 36, 3}, 1, 64},
    {"wide_resnet50_2", {3, 4, 6, 3}, 1, 128},  {"wide_resnet101_2", {3, 4, 23, 3}, 1, 128},
    {"resnext50_32x4d", {3, 4, 6, 3}, 32, 4},   {"resnext101_32x4d", {3, 4, 23, 3}, 32, 4},
    {"resnext101_32x8d", {3, 4, 23, 3}, 32, 8}, {"resnext101_64x4d", {3, 4, 23, 3}, 64, 4}};

static const struct timm_resnet *find_timm_resnet(const settings *config)
{
    char supported[400] = "";
    for (int32_t i = 0; i < COUNT_OF(timm_resnets); i++) {
        if (strcmp(timm_resnets[i].name, setting_text(config, "architecture", "")) == 0)
            return &timm_resnets[i];
        append_text(supported, sizeof supported, "%s, ", timm_resnets[i].name);
    }
    append_text(supported, sizeof supported, "and ViTs such as vit_base_patch16_224");
    refuse_setting(config, "architecture", supported);
    return NULL;
}

static void build_timm(site root)
{
    static const char *const known[] = {"layers",      "channels",    "in_chans", "drop_rate",
                                        "num_classes", "global_pool", NULL};
    const struct timm_resnet *named = find_timm_resnet(root.config);
    if (!named)
        return;
    settings changes = timm_arguments(root, known, "avg");
    resnet design = {&timm_spelling, setting_size(&changes, "in_chans", 3), 64, named->groups,
                     .stages = 4,    .widths = {64, 128, 256, 512}};
    memcpy(design.depths, named->depths, sizeof named->depths);
    setting_sizes(&changes, "layers", design.depths, design.stages);
    setting_sizes(&changes, "channels", design.widths, design.stages);
    for (int32_t i = 0; named->group_width && i < design.stages; i++) {
        design.narrow_widths[i] = design.widths[i] * named->group_width / 64 * named->groups;
        design.widths[i] *= 4;
    }
    read_timm_preprocessing(root, design.channels, NULL);
    add_body(root, &design);
    add_dropout(root, "dropout", setting_share(&changes, "drop_rate", 0));
    add_last_layer(root);
}

const family resnet_family = {"resnet",
                              NN_PRETRAINED_VISION,
                              build_transformers,
                              transformers_hidden,
                              transformers_logits,
                              .body = "resnet",
                              .heads = (const char *const[]){"classifier", NULL},
                              .last_layer = "classifier.1",
                              .architecture = "ResNetForImageClassification"};

const family timm_resnet_family = {"resnet",          NN_PRETRAINED_VISION,
                                   build_timm,        timm_hidden,
                                   timm_logits,       .heads = (const char *const[]){"fc", NULL},
                                   .last_layer = "fc"};
