// What the families are built from: layers that get their weights by name as they are added.
#include "models/modules.h"

#include <stdalign.h>
#include <stdlib.h>

activation setting_activation(const settings *from, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        activation function;
    } known[] = {{"gelu", nn_gelu},           {"gelu_new", nn_gelu_tanh},
                 {"gelu_fast", nn_gelu_tanh}, {"gelu_pytorch_tanh", nn_gelu_tanh},
                 {"relu", nn_relu},           {"silu", nn_silu},
                 {"swish", nn_silu}};
    const char *name = setting_text(from, key, fallback);
    char supported[100] = "";
    for (int32_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name) == 0)
            return known[i].function;
        append_text(supported, sizeof supported, "%s%s", i ? ", " : "", known[i].name);
    }
    refuse_setting(from, key, supported);
    return nn_relu;
}

void check_divides(site at, const char *heads_key, int64_t heads, int64_t size)
{
    if (size % heads != 0)
        report(&at.config->to, NN_ERROR_FORMAT, "\"%s\" is %lld, which does not divide %lld",
               heads_key, (long long)heads, (long long)size);
}

settings timm_arguments(site root, const char *const *known, const char *pooling)
{
    settings arguments = settings_inside(root.config, "model_args");
    require_known(&arguments, known);
    require_text(&arguments, "global_pool", pooling);
    require_text(root.config, "global_pool", pooling);
    return arguments;
}

static nn_context *context_of(site at)
{
    return at.from->model->to.nn;
}

// ---- Modules ------------------------------------------------------------------------------------

site add_layer(site parent, const char *name, nn_layer *layer)
{
    nn_context *nn = context_of(parent);
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        short_text way = format_short("%.*s", (int)(dot - name), name);
        if (nn_layer_find(parent.layer, way.text))
            continue;
        nn_layer *holder = nn_layer_create(nn, "module", NULL, NULL);
        nn_layer_set_child(parent.layer, way.text, holder);
        nn_layer_destroy(holder); // if it found no parent
    }
    site added = parent;
    added.path = join_path(parent.path.text, name);
    added.layer = nn_layer_set_child(parent.layer, name, layer) == NN_OK ? layer : NULL;
    nn_layer_destroy(layer);
    return added;
}

// A module's config lies after its size, so that a clone can copy it.
typedef struct config_header {
    alignas(max_align_t) size_t bytes;
} config_header;

static void *new_config(const void *config, size_t bytes)
{
    config_header *header = malloc(sizeof *header + bytes);
    if (!header)
        return NULL;
    header->bytes = bytes;
    return memcpy(header + 1, config, bytes);
}

static void *copy_config(void *config)
{
    return new_config(config, ((config_header *)config - 1)->bytes);
}

static void free_config(void *config)
{
    free((config_header *)config - 1);
}

site add_module(site parent, const char *name, const char *kind, nn_forward_function forward,
                const void *config, size_t config_bytes)
{
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.input_count = PASS_INPUTS;
    options.optional_input_count = PASS_INPUTS - 1;
    options.user = config ? new_config(config, config_bytes) : NULL;
    if (options.user) {
        options.copy = copy_config;
        options.destroy = free_config;
    } else if (config) {
        report(&parent.from->model->to, NN_ERROR_MEMORY, "out of memory");
    }
    return add_layer(parent, name, nn_layer_create(context_of(parent), kind, forward, &options));
}

// ---- Blocks -------------------------------------------------------------------------------------

#define BLOCKS_KIND "stack"

static void run_block(void *block, const nn_tensor *pass, nn_tensor *outputs)
{
    outputs[0] = run_in_pass(block, "", pass[INPUT], pass);
}

static void blocks_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const bool *recomputes = nn_layer_user(self);
    nn_tensor pass[PASS_INPUTS];
    memcpy(pass, inputs, sizeof pass);
    for (int32_t i = 0; i < nn_layer_child_count(self); i++) {
        if (*recomputes)
            nn_recompute(run_block, nn_layer_child(self, i), pass, PASS_INPUTS, outputs, 1);
        else
            run_block(nn_layer_child(self, i), pass, outputs);
        pass[INPUT] = outputs[0];
    }
}

site add_blocks(site parent, const char *name)
{
    site blocks = add_module(parent, name, BLOCKS_KIND, blocks_forward, &(bool){0}, sizeof(bool));
    blocks.in_block = true;
    return blocks;
}

site add_block(site blocks, nn_forward_function forward, const void *config, size_t config_bytes)
{
    short_text name = format_short("%d", nn_layer_child_count(blocks.layer));
    return add_module(blocks, name.text, "block", forward, config, config_bytes);
}

void set_recompute(nn_layer *network, bool recompute)
{
    if (strcmp(nn_layer_kind(network), BLOCKS_KIND) != 0) {
        for (int32_t i = 0; i < nn_layer_child_count(network); i++)
            set_recompute(nn_layer_child(network, i), recompute);
        return;
    }
    bool *recomputes = nn_layer_user(network);
    if (*recomputes != recompute) // setting a child is what tells compiled steps of a change
        nn_layer_set_child(network, "0", nn_layer_child(network, 0));
    *recomputes = recompute;
}

// ---- Layers with weights ------------------------------------------------------------------------

static void add_weight(site owner, model_weight weight, nn_shape shape, double fill)
{
    nn_scope scope = nn_scope_begin(context_of(owner));
    weight.module = owner.path;
    nn_add_parameter(owner.layer, weight.name, load_weight(owner.from, weight, shape, fill));
    nn_scope_end(scope);
}

void add_parameter(site owner, const char *name, nn_shape shape, double fill)
{
    add_weight(owner, (model_weight){.name = name}, shape, fill);
}

void add_linear(site parent, const char *name, int64_t inputs, int64_t outputs, bool bias)
{
    loader *from = parent.from;
    short_text path = join_path(parent.path.text, name);
    nn_scope scope = nn_scope_begin(context_of(parent));
    model_weight matrix = {path, "weight", .in_block = parent.in_block};
    nn_tensor weight = load_weight(from, matrix, NN_SHAPE(outputs, inputs), NAN);
    model_weight vector = {path, .name = "bias"};
    nn_tensor offset = bias ? load_weight(from, vector, NN_SHAPE(outputs), 0) : NN_NO_TENSOR;
    nn_layer *linear = add_layer(parent, name, nn_linear_from(weight, offset)).layer;
    nn_scope_end(scope);
    if (linear && parent.in_block && from->options.on_linear)
        from->options.on_linear(from->options.user, path.text, linear);
}

// The padding's row gets no gradient.
static void embedding_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const int64_t *padding = nn_layer_user(self);
    bool is_packed = nn_layer_find(self, "weight_blocks") && !nn_layer_find(self, "weight_lora");
    nn_tensor rows = is_packed ? run(self, "weight_blocks", inputs[INPUT]) // unpacks only these
                               : nn_embedding(nn_weight(self, 0), inputs[INPUT]);
    if (*padding >= 0) {
        nn_tensor is_padding = nn_equal(inputs[INPUT], nn_integer(rows.context, *padding));
        rows = nn_where(nn_unsqueeze(is_padding, -1), nn_detach(rows), rows);
    }
    outputs[0] = widened(rows);
}

void add_embedding(site parent, const char *name, int64_t count, int64_t width, int64_t padding)
{
    site table = add_module(parent, name, "lookup", embedding_forward, &padding, sizeof padding);
    add_parameter(table, "weight", NN_SHAPE(count, width), NAN);
}

typedef struct convolution {
    nn_conv_options options;
    bool bias;
} convolution;

static void convolution_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const convolution *config = nn_layer_user(self);
    nn_tensor bias = config->bias ? nn_weight(self, 1) : NN_NO_TENSOR;
    outputs[0] =
        nn_conv2d(widened(inputs[INPUT]), widened(nn_weight(self, 0)), bias, &config->options);
}

void add_convolution(site parent, const char *name, nn_shape weight, bool bias,
                     const nn_conv_options *options)
{
    convolution config = {*options, bias};
    site at = add_module(parent, name, "convolution", convolution_forward, &config, sizeof config);
    // PEFT's adapter for a grouped convolution is no change of its weight.
    model_weight taps = {.name = "weight", .in_block = at.in_block && options->groups == 1};
    add_weight(at, taps, weight, NAN);
    if (bias)
        add_parameter(at, "bias", NN_SHAPE(weight.sizes[0]), 0);
}

// ---- Built-in layers ----------------------------------------------------------------------------

// Replaces the first `count` of a norm's variables, of which only a batch norm has all.
static void load_norm(site norm, int64_t width, int32_t count)
{
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var",
                                        "num_batches_tracked"};
    static const double fills[] = {1, 0, 0, 1, 0};
    enum { FIRST_BUFFER = 2, COUNTER = 4 };
    for (int32_t i = 0; i < count; i++) {
        model_weight weight = {norm.path, names[i], .is_buffer = i >= FIRST_BUFFER};
        if (i == COUNTER && !is_stored(norm.from, full_name(&weight).text)) { // as in older files
            note_weight(norm.from, weight);
            break;
        }
        nn_scope scope = nn_scope_begin(context_of(norm));
        nn_shape shape = i == COUNTER ? NN_SCALAR_SHAPE : NN_SHAPE(width);
        nn_tensor variable = nn_variable(load_weight(norm.from, weight, shape, fills[i]));
        nn_layer_set_variable(norm.layer, names[i], variable);
        nn_release(variable);
        nn_scope_end(scope);
    }
}

static nn_norm_options norm_options(double epsilon)
{
    nn_norm_options options;
    nn_norm_options_init(&options, sizeof options);
    options.epsilon = epsilon;
    return options;
}

void add_layer_norm(site parent, const char *name, int64_t width, double epsilon)
{
    nn_norm_options options = norm_options(epsilon);
    nn_layer *norm = nn_layer_norm_layer(context_of(parent), NN_SHAPE(width), &options);
    load_norm(add_layer(parent, name, norm), width, 2);
}

void add_rms_norm(site parent, const char *name, int64_t width, double epsilon)
{
    nn_norm_options options = norm_options(epsilon);
    nn_layer *norm = nn_rms_norm_layer(context_of(parent), NN_SHAPE(width), &options);
    load_norm(add_layer(parent, name, norm), width, 1);
}

void add_batch_norm(site parent, const char *name, int64_t channels)
{
    nn_layer *norm = nn_batch_norm_layer(context_of(parent), channels, NULL);
    load_norm(add_layer(parent, name, norm), channels, 5);
}

void add_dropout(site parent, const char *name, double probability)
{
    add_layer(parent, name, nn_dropout_layer(context_of(parent), probability));
}

void add_activation(site parent, const char *name, activation function)
{
    add_layer(parent, name, nn_activation(context_of(parent), function));
}

// ---- Running ------------------------------------------------------------------------------------

nn_tensor run(nn_layer *self, const char *path, nn_tensor x)
{
    return nn_forward(nn_layer_find(self, path), x);
}

nn_tensor run_in_pass(nn_layer *self, const char *path, nn_tensor x, const nn_tensor *pass)
{
    nn_tensor inputs[PASS_INPUTS];
    memcpy(inputs, pass, sizeof inputs);
    inputs[INPUT] = x;
    nn_tensor y;
    nn_forward_many(nn_layer_find(self, path), inputs, PASS_INPUTS, &y, 1);
    return y;
}

nn_tensor widened(nn_tensor x)
{
    nn_dtype dtype = nn_dtype_of(x);
    bool stays = nn_dtype_size(dtype) >= sizeof(float) ||
                 (dtype == NN_BF16 && nn_context_precision(x.context) == NN_PRECISION_BF16);
    return stays ? x : nn_cast(x, NN_F32);
}

nn_tensor count_positions(nn_tensor ids, int64_t limit)
{
    const reporter *to = &(reporter){.nn = ids.context, .subject = "input_ids"};
    int64_t length = nn_size(ids, 1);
    if (limit > 0 && length > limit)
        report(to, NN_ERROR_SHAPE, "%lld tokens are more than the model's %lld positions",
               (long long)length, (long long)limit);
    return nn_unsqueeze(nn_arange(to->nn, NN_I32, 0, (double)length, 1), 0);
}
