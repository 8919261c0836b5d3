// Normalising layers: batch, group, layer and RMS norm, and fixed standardisation.
#include "layers/builtin.h"
#include "ops/pointwise.h"

typedef struct norm_config {
    int64_t channels;
    int64_t groups;
    nn_shape shape;
    nn_norm_options options;
} norm_config;

static const norm_config defaults = {
    .options = {.epsilon = 1e-5, .momentum = 0.1, .affine = true, .bias = true}};

#define CHANNELS_FIELD SIZE_FIELD("channels", norm_config, channels, 1)
#define BIAS_FIELD BOOL_FIELD("bias", norm_config, options.bias)
#define COMMON_FIELDS                                                                              \
    FIELD("epsilon", norm_config, options.epsilon, 0, INFINITY),                                   \
        BOOL_FIELD("affine", norm_config, options.affine)

static const field batch_fields[] = {CHANNELS_FIELD, COMMON_FIELDS, BIAS_FIELD,
                                     FIELD("momentum", norm_config, options.momentum, 0, 1)};
static const field group_fields[] = {SIZE_FIELD("groups", norm_config, groups, 1), CHANNELS_FIELD,
                                     COMMON_FIELDS, BIAS_FIELD};
static const field layer_fields[] = {SHAPE_FIELDS(norm_config, 0), COMMON_FIELDS, BIAS_FIELD};
static const field rms_fields[] = {SHAPE_FIELDS(norm_config, 0), COMMON_FIELDS};
static const field standardize_fields[] = {SHAPE_FIELDS(norm_config, 0)};

enum { BATCH, GROUP, LAYER, RMS, STANDARDIZE };

// How many of "weight" and "bias" the layer has. They are its first variables.
static int32_t affine_count(const nn_layer *self)
{
    const nn_norm_options *options = &((const norm_config *)self->config)->options;
    return !options->affine ? 0 : options->bias && self->builtin != &norm_kinds[RMS] ? 2 : 1;
}

static void add_affine(nn_layer *self, nn_shape shape)
{
    if (affine_count(self) > 0)
        nn_add_parameter(self, "weight", nn_ones(self->nn, NN_F32, shape));
    if (affine_count(self) > 1)
        nn_add_parameter(self, "bias", nn_zeros(self->nn, NN_F32, shape));
}

static nn_tensor affine(nn_layer *self, int32_t index)
{
    return index < affine_count(self) ? nn_weight(self, index) : NN_NO_TENSOR;
}

// The ops learn the sizes from the weight, which a layer need not have.
static void check_channels(const nn_layer *self, nn_tensor x)
{
    const norm_config *config = self->config;
    nn_shape shape = nn_shape_of(x);
    if (shape.rank < 2 || shape.sizes[1] != config->channels)
        fail(self->nn, NN_ERROR_SHAPE, "%s: needs [N, %lld, ...], not %s", self->kind,
             (long long)config->channels, shape_text(shape).text);
}

// ---- Batch norm ---------------------------------------------------------------------------------

static void batch_fill(nn_layer *self)
{
    nn_context *nn = self->nn;
    nn_shape shape = NN_SHAPE(((const norm_config *)self->config)->channels);
    add_affine(self, shape);
    nn_add_buffer(self, "running_mean", nn_zeros(nn, NN_F32, shape));
    nn_add_buffer(self, "running_var", nn_ones(nn, NN_F32, shape));
    nn_add_buffer(self, "num_batches_tracked", nn_zeros(nn, index_dtype(nn), NN_SCALAR_SHAPE));
}

static void track(nn_tensor running, nn_tensor observed, double momentum)
{
    nn_tensor moved = nn_add(running, nn_mul_scalar(nn_sub(observed, running), momentum));
    if (nn_dtype_of(running) == NN_F16) // from infinity it could never come back
        moved = clipped(moved, -dtype_largest(NN_F16), dtype_largest(NN_F16));
    nn_assign(running, nn_cast(moved, nn_dtype_of(running)));
}

static void batch_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_norm_options *options = &((const norm_config *)self->config)->options;
    const named_variable *buffers = self->variables.items + affine_count(self);
    nn_tensor running_mean = buffers[0].variable;
    nn_tensor running_variance = buffers[1].variable;
    nn_tensor batches = buffers[2].variable;
    check_channels(self, inputs[0]);
    if (!nn_is_training(self)) {
        outputs[0] = nn_batch_norm(inputs[0], running_mean, running_variance, affine(self, 0),
                                   affine(self, 1), options->epsilon);
        return;
    }
    nn_tensor mean = NN_NO_TENSOR;
    nn_tensor variance = NN_NO_TENSOR;
    outputs[0] = nn_batch_norm_training(inputs[0], affine(self, 0), affine(self, 1),
                                        options->epsilon, &mean, &variance);
    track(running_mean, mean, options->momentum);
    track(running_variance, variance, options->momentum);
    nn_assign(batches, nn_add(batches, nn_ones_like(batches)));
}

// ---- The others ---------------------------------------------------------------------------------

static void group_fill(nn_layer *self)
{
    const norm_config *config = self->config;
    if (config->channels % config->groups != 0)
        fail(self->nn, NN_ERROR_ARGUMENT, "%lld groups do not divide %lld channels",
             (long long)config->groups, (long long)config->channels);
    add_affine(self, NN_SHAPE(config->channels));
}

static void group_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const norm_config *config = self->config;
    check_channels(self, inputs[0]);
    outputs[0] = nn_group_norm(inputs[0], config->groups, affine(self, 0), affine(self, 1),
                               config->options.epsilon);
}

static void layer_fill(nn_layer *self)
{
    const norm_config *config = self->config;
    if (config->shape.rank == 0)
        fail(self->nn, NN_ERROR_SHAPE, "the shape needs at least one axis");
    add_affine(self, config->shape);
}

static void layer_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const norm_config *config = self->config;
    int32_t rank = config->shape.rank;
    nn_shape given = nn_shape_of(inputs[0]);
    if (given.rank < rank || memcmp(given.sizes + given.rank - rank, config->shape.sizes,
                                    (size_t)rank * sizeof *given.sizes) != 0)
        fail(self->nn, NN_ERROR_SHAPE, "%s: the input %s does not end in %s", self->kind,
             shape_text(given).text, shape_text(config->shape).text);
    double epsilon = config->options.epsilon;
    if (self->builtin == &norm_kinds[RMS])
        outputs[0] = nn_rms_norm(inputs[0], rank, affine(self, 0), epsilon);
    else
        outputs[0] = nn_layer_norm(inputs[0], rank, affine(self, 0), affine(self, 1), epsilon);
}

static void standardize_fill(nn_layer *self)
{
    const norm_config *config = self->config;
    nn_add_buffer(self, "mean", nn_zeros(self->nn, NN_F32, config->shape));
    nn_add_buffer(self, "deviation", nn_ones(self->nn, NN_F32, config->shape));
}

static void standardize_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_div(nn_sub(inputs[0], nn_weight(self, 0)), nn_weight(self, 1));
}

// ---- Constructors -------------------------------------------------------------------------------

const layer_kind norm_kinds[] = {
    [BATCH] = {"batch_norm", batch_forward, batch_fill, CONFIG(defaults, batch_fields)},
    [GROUP] = {"group_norm", group_forward, group_fill, CONFIG(defaults, group_fields)},
    [LAYER] = {"layer_norm", layer_forward, layer_fill, CONFIG(defaults, layer_fields)},
    [RMS] = {"rms_norm", layer_forward, layer_fill, CONFIG(defaults, rms_fields)},
    [STANDARDIZE] = {"standardize", standardize_forward, standardize_fill,
                     CONFIG(defaults, standardize_fields)},
    {0},
};

void nn_norm_options_init(nn_norm_options *options, size_t size)
{
    sized_write(options, size, &defaults.options, sizeof *options);
}

static nn_layer *create(nn_context *nn, int32_t kind, norm_config config,
                        const nn_norm_options *options)
{
    config.options = defaults.options;
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &norm_kinds[kind], &config);
}

nn_layer *nn_batch_norm_layer(nn_context *nn, int64_t channels, const nn_norm_options *options)
{
    return create(nn, BATCH, (norm_config){.channels = channels}, options);
}

nn_layer *nn_group_norm_layer(nn_context *nn, int64_t groups, int64_t channels,
                              const nn_norm_options *options)
{
    return create(nn, GROUP, (norm_config){.channels = channels, .groups = groups}, options);
}

nn_layer *nn_layer_norm_layer(nn_context *nn, nn_shape shape, const nn_norm_options *options)
{
    return create(nn, LAYER, (norm_config){.shape = tidy_shape(shape)}, options);
}

nn_layer *nn_rms_norm_layer(nn_context *nn, nn_shape shape, const nn_norm_options *options)
{
    return create(nn, RMS, (norm_config){.shape = tidy_shape(shape)}, options);
}

nn_layer *nn_standardize_layer(nn_tensor mean, nn_tensor deviation)
{
    if (!is_given(mean))
        return NULL;
    call c = call_begin(mean.context, "standardize");
    norm_config config = {.shape = tidy_shape(nn_shape_of(mean))};
    nn_shape other = nn_shape_of(deviation);
    if (!shape_equal(&config.shape, &other))
        fail(c.nn, NN_ERROR_SHAPE, "the mean is %s, but the deviation is %s",
             shape_text(config.shape).text, shape_text(other).text);
    nn_layer *layer = builtin_shell(c.nn, &norm_kinds[STANDARDIZE], &config);
    nn_add_buffer(layer, "mean", mean);
    nn_add_buffer(layer, "deviation", deviation);
    return finish_layer(c, layer);
}
