// Multi-head attention with its key-value cache, and the transformer block.
#include "graph/variable.h"
#include "layers/builtin.h"
#include "ops/pointwise.h"

typedef struct attention_config {
    int64_t width;
    int64_t heads;
    int64_t hidden; // of a block
    nn_transformer_options options;
} attention_config;

static const attention_config defaults = {
    .options = {.bias = true, .epsilon = 1e-5, .activation = nn_relu}};

#define ATTENTION_FIELDS                                                                           \
    SIZE_FIELD("width", attention_config, width, 1),                                               \
        SIZE_FIELD("heads", attention_config, heads, 1),                                           \
        SIZE_FIELD("key_heads", attention_config, options.key_heads, 0),                           \
        FIELD("dropout", attention_config, options.dropout, 0, 1),                                 \
        FIELD("rotary_base", attention_config, options.rotary_base, 0, INFINITY),                  \
        SIZE_FIELD("window", attention_config, options.window, 0),                                 \
        FIELD("soft_cap", attention_config, options.soft_cap, 0, INFINITY),                        \
        BOOL_FIELD("bias", attention_config, options.bias),                                        \
        BOOL_FIELD("causal", attention_config, options.causal)

static const field attention_fields[] = {ATTENTION_FIELDS};
static const field block_fields[] = {
    ATTENTION_FIELDS, SIZE_FIELD("hidden", attention_config, hidden, 1),
    BOOL_FIELD("norm_first", attention_config, options.norm_first),
    FIELD("epsilon", attention_config, options.epsilon, 0, INFINITY)};

enum { ATTENTION, BLOCK };
enum { QUERY, KEY, VALUE, MASK, BIAS, SEQUENCES }; // inputs
enum { CACHED_KEYS, CACHED_VALUES, CACHED_COUNT }; // scratch variables

static int64_t key_heads(const attention_config *config)
{
    return config->options.key_heads ? config->options.key_heads : config->heads;
}

static int64_t head_width(const attention_config *config)
{
    return config->width / config->heads;
}

static nn_layer *new_linear(const nn_layer *owner, int64_t inputs, int64_t outputs)
{
    const attention_config *config = owner->config;
    nn_linear_options options = {sizeof options, config->options.bias};
    return nn_linear(owner->nn, inputs, outputs, &options);
}

// ---- The cache ----------------------------------------------------------------------------------

// Stores x [N, heads, T, D] at these places of a cache [N, capacity, heads, D], and returns all.
static nn_tensor remember(nn_tensor cache, nn_tensor x, nn_tensor places)
{
    call c = call_begin(cache.context, "the key-value cache");
    nn_tensor added = cast_like(nn_transpose(x, 1, 2), cache);
    nn_tensor indices = nn_broadcast(nn_reshape(places, NN_SHAPE(-1, 1, 1)), nn_shape_of(added));
    nn_assign(cache, nn_scatter(cache, 1, indices, added));
    return call_return(c, cast_like(nn_transpose(cache, 1, 2), x));
}

// Replaces the keys and values by the whole cache, and hides its empty part with the mask.
static void use_cache(nn_layer *self, nn_tensor *heads, nn_attention_options *options)
{
    const attention_config *config = self->config;
    nn_tensor count = self->scratch[CACHED_COUNT];
    nn_shape cache = nn_shape_of(self->scratch[CACHED_KEYS]);
    nn_shape added = nn_shape_of(heads[KEY]);
    if (added.rank != 4 || added.sizes[0] != cache.sizes[0] ||
        added.sizes[2] != nn_size(heads[QUERY], -2))
        fail(self->nn, NN_ERROR_SHAPE,
             "attention: the cache is for a batch of %lld, with as many new keys as queries",
             (long long)cache.sizes[0]);
    nn_tensor places = nn_add(positions(self->nn, NN_SHAPE(added.sizes[2])), count);
    for (int32_t i = QUERY; i <= KEY && config->options.rotary_base > 0; i++)
        heads[i] = rotary_at(heads[i], places, config->options.rotary_base, false);
    heads[KEY] = remember(self->scratch[CACHED_KEYS], heads[KEY], places);
    heads[VALUE] = remember(self->scratch[CACHED_VALUES], heads[VALUE], places);
    nn_assign(count, nn_add(count, integer_literal(count, added.sizes[2])));
    nn_tensor keys = positions(self->nn, NN_SHAPE(cache.sizes[1]));
    nn_tensor visible =
        options->causal ? nn_less_equal(keys, nn_unsqueeze(places, 1)) : nn_less(keys, count);
    if (options->window > 0) {
        nn_tensor distance = nn_abs(nn_sub(keys, nn_unsqueeze(places, 1)));
        visible = nn_and(visible, nn_less(distance, integer_literal(distance, options->window)));
    }
    if (!is_given(options->mask))
        options->mask = visible;
    else if (nn_dtype_of(options->mask) == NN_BOOL)
        options->mask = nn_and(options->mask, visible);
    else
        options->mask = nn_where(visible, options->mask, literal(options->mask, -INFINITY));
    options->causal = false;
    options->window = 0;
}

static void add_cache(nn_layer *layer, int64_t batch, int64_t capacity)
{
    const attention_config *config = layer->config;
    nn_dtype dtype = nn_dtype_of(layer->variables.items[0].variable);
    nn_shape shape = NN_SHAPE(batch, capacity, key_heads(config), head_width(config));
    layer->scratch[CACHED_KEYS] = nn_variable(nn_zeros(layer->nn, dtype, shape));
    layer->scratch[CACHED_VALUES] = nn_variable(nn_zeros(layer->nn, dtype, shape));
    layer->scratch[CACHED_COUNT] = nn_variable(nn_zeros(layer->nn, NN_I32, NN_SCALAR_SHAPE));
}

nn_status nn_set_cache(nn_layer *model, int64_t batch, int64_t capacity)
{
    if (!model)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(model->nn, "set_cache");
    if (capacity < 0 || capacity > INT32_MAX || (capacity > 0 && batch < 1))
        fail(c.nn, NN_ERROR_ARGUMENT, "no cache has a batch of %lld and a capacity of %lld",
             (long long)batch, (long long)capacity);
    layer_list layers = list_layers(model);
    int32_t count = 0;
    for (int32_t i = 0; i < layers.count; i++) {
        nn_layer *layer = layers.items[i].layer;
        if (layer->builtin != &attention_kinds[ATTENTION])
            continue;
        for (int32_t j = 0; j < i && capacity > 0; j++)
            if (layers.items[j].layer == layer)
                fail(c.nn, NN_ERROR_UNSUPPORTED, "\"%s\" and \"%s\" are one layer, with one cache",
                     layers.items[j].name, layers.items[i].name);
        layer_clear_scratch(layer);
        if (capacity > 0)
            add_cache(layer, batch, capacity);
        if (nn_failed(c.nn))
            layer_clear_scratch(layer);
        count++;
    }
    if (count == 0)
        fail(c.nn, NN_ERROR_ARGUMENT, "the model has no attention layer");
    free_layer_list(c.nn, &layers);
    traces_invalidate(c.nn);
    return call_end(c);
}

// ---- Attention ----------------------------------------------------------------------------------

static void attention_fill(nn_layer *self)
{
    const attention_config *config = self->config;
    nn_context *nn = self->nn;
    if (config->width % config->heads != 0 || config->heads % key_heads(config) != 0)
        fail(nn, NN_ERROR_ARGUMENT,
             "%lld heads must divide the width %lld, and be a multiple of the %lld key heads",
             (long long)config->heads, (long long)config->width, (long long)key_heads(config));
    if (config->options.rotary_base > 0 && head_width(config) % 2 != 0)
        fail(nn, NN_ERROR_ARGUMENT, "rotary embedding needs heads of an even width, not %lld",
             (long long)head_width(config));
    int64_t rows = config->width + 2 * key_heads(config) * head_width(config);
    nn_shape shape = NN_SHAPE(rows, config->width);
    nn_add_parameter(self, "in_proj_weight",
                     nn_initial_weight(nn, NN_INIT_GLOROT_UNIFORM, NN_F32, shape));
    nn_tensor out_bias = NN_NO_TENSOR;
    if (config->options.bias) {
        nn_add_parameter(self, "in_proj_bias", nn_zeros(nn, NN_F32, NN_SHAPE(rows)));
        out_bias = nn_zeros(nn, NN_F32, NN_SHAPE(config->width));
    }
    shape.sizes[0] = config->width;
    nn_tensor out_weight = nn_initial_weight(nn, NN_INIT_DEFAULT, NN_F32, shape);
    add_child(self, "out_proj", nn_linear_from(out_weight, out_bias));
}

// Queries, keys and values, each [..., T, its heads * D]. Self-attention takes one product.
static void project_inputs(nn_layer *self, const nn_tensor *inputs, nn_tensor *parts)
{
    const attention_config *config = self->config;
    int64_t key_width = key_heads(config) * head_width(config);
    const int64_t sizes[] = {config->width, key_width, key_width};
    nn_tensor key = is_given(inputs[KEY]) ? inputs[KEY] : inputs[QUERY];
    nn_tensor sources[] = {inputs[QUERY], key, is_given(inputs[VALUE]) ? inputs[VALUE] : key};
    nn_tensor bias = optional_weight(self, 1);
    if (nn_is_same(sources[KEY], inputs[QUERY]) && nn_is_same(sources[VALUE], inputs[QUERY])) {
        nn_split(project(self, inputs[QUERY], 0, bias), -1, sizes, 3, parts);
        return;
    }
    nn_tensor weights[3];
    nn_tensor biases[3] = {0};
    nn_split(nn_weight(self, 0), 0, sizes, 3, weights);
    if (is_given(bias))
        nn_split(bias, 0, sizes, 3, biases);
    for (int32_t i = QUERY; i <= VALUE; i++)
        parts[i] = nn_affine(sources[i], weights[i], biases[i]);
}

// [..., T, heads * D] to [..., heads, T, D], with no copy.
static nn_tensor split_heads(nn_tensor x, int64_t width)
{
    nn_shape shape = nn_shape_of(x);
    if (nn_failed(x.context))
        return x;
    shape.sizes[shape.rank - 1] /= width;
    shape.sizes[shape.rank++] = width;
    return nn_transpose(nn_reshape(x, shape), -3, -2);
}

static void attention_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const attention_config *config = self->config;
    for (int32_t i = QUERY; i <= VALUE; i++) {
        nn_shape shape = nn_shape_of(inputs[i]);
        if (is_given(inputs[i]) &&
            (shape.rank < 2 || shape.rank > 3 || shape.sizes[shape.rank - 1] != config->width))
            fail(self->nn, NN_ERROR_SHAPE, "attention: the %s must be [N, T, %lld], not %s",
                 self->inputs.items[i], (long long)config->width, shape_text(shape).text);
    }
    nn_tensor heads[3];
    project_inputs(self, inputs, heads);
    for (int32_t i = QUERY; i <= VALUE; i++)
        heads[i] = split_heads(heads[i], head_width(config));
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.mask = inputs[MASK];
    options.bias = inputs[BIAS];
    options.sequences = inputs[SEQUENCES];
    options.causal = config->options.causal;
    options.window = config->options.window;
    options.soft_cap = config->options.soft_cap;
    options.dropout = nn_is_training(self) ? config->options.dropout : 0;
    if (is_given(self->scratch[CACHED_COUNT]))
        use_cache(self, heads, &options);
    else
        for (int32_t i = QUERY; i <= KEY && config->options.rotary_base > 0; i++)
            heads[i] = nn_rotary(heads[i], 0, config->options.rotary_base, false);
    nn_tensor mixed = nn_attention(heads[QUERY], heads[KEY], heads[VALUE], &options);
    mixed = nn_flatten(nn_transpose(mixed, -3, -2), -2, -1);
    outputs[0] = nn_forward(nn_layer_child(self, 0), mixed);
}

// ---- The block ----------------------------------------------------------------------------------

enum { SELF_ATTENTION, LINEAR1, ACTIVATION, LINEAR2, NORM1, NORM2 }; // children

static void block_fill(nn_layer *self)
{
    const attention_config *config = self->config;
    nn_context *nn = self->nn;
    nn_norm_options norm;
    nn_norm_options_init(&norm, sizeof norm);
    norm.epsilon = config->options.epsilon;
    norm.bias = config->options.bias;
    add_child(self, "self_attn", builtin_create(nn, &attention_kinds[ATTENTION], config));
    add_child(self, "linear1", new_linear(self, config->width, config->hidden));
    add_child(self, "activation", nn_activation(nn, config->options.activation));
    add_child(self, "linear2", new_linear(self, config->hidden, config->width));
    add_child(self, "norm1", nn_layer_norm_layer(nn, NN_SHAPE(config->width), &norm));
    add_child(self, "norm2", nn_layer_norm_layer(nn, NN_SHAPE(config->width), &norm));
}

static nn_tensor run_child(nn_layer *self, int32_t child, nn_tensor x)
{
    return nn_forward(nn_layer_child(self, child), x);
}

static nn_tensor dropped(nn_layer *self, nn_tensor x)
{
    double probability = ((const attention_config *)self->config)->options.dropout;
    return probability > 0 ? nn_dropout(x, probability, nn_is_training(self)) : x;
}

static void block_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    bool norm_first = ((const attention_config *)self->config)->options.norm_first;
    nn_tensor x = inputs[0];
    nn_tensor attended[] = {[QUERY] = norm_first ? run_child(self, NORM1, x) : x,
                            [MASK] = inputs[1],
                            [BIAS] = inputs[2],
                            [SEQUENCES] = inputs[3]};
    int32_t count = COUNT_OF(attended);
    while (count > 1 && !is_given(attended[count - 1]))
        count--;
    nn_tensor branch;
    nn_forward_many(nn_layer_child(self, SELF_ATTENTION), attended, count, &branch, 1);
    x = nn_add(x, dropped(self, branch));
    x = norm_first ? x : run_child(self, NORM1, x);

    branch = run_child(self, LINEAR1, norm_first ? run_child(self, NORM2, x) : x);
    branch = run_child(self, LINEAR2, dropped(self, run_child(self, ACTIVATION, branch)));
    x = nn_add(x, dropped(self, branch));
    outputs[0] = norm_first ? x : run_child(self, NORM2, x);
}

// ---- Constructors -------------------------------------------------------------------------------

const layer_kind attention_kinds[] = {
    [ATTENTION] = {"attention", attention_forward, attention_fill,
                   CONFIG(defaults, attention_fields),
                   .inputs = (const char *const[]){"query", "key", "value", "mask", "bias",
                                                   "sequences", NULL}},
    [BLOCK] = {"transformer", block_forward, block_fill, CONFIG(defaults, block_fields),
               .inputs = (const char *const[]){"input", "mask", "bias", "sequences", NULL}},
    {0},
};

void nn_transformer_options_init(nn_transformer_options *options, size_t size)
{
    sized_write(options, size, &defaults.options, sizeof *options);
}

nn_layer *nn_attention_layer(nn_context *nn, int64_t width, int64_t heads,
                             const nn_transformer_options *options)
{
    attention_config config = {width, heads, 0, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &attention_kinds[ATTENTION], &config);
}

nn_layer *nn_transformer_layer(nn_context *nn, int64_t width, int64_t heads, int64_t hidden,
                               const nn_transformer_options *options)
{
    attention_config config = {width, heads, hidden, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &attention_kinds[BLOCK], &config);
}
