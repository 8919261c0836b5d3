// Layers for volumes: convolution, plain and transposed, and pooling.
#include "layers/builtin.h"

enum { CONV, TRANSPOSED, MAX, AVERAGE, ADAPTIVE };

static int32_t kind_of(const nn_layer *self)
{
    return (int32_t)(self->builtin - volume_kinds);
}

// The settings of a window along one axis, and those of all three.
#define WINDOW_FIELDS(config, suffix, axis, least_stride)                                          \
    SIZE_FIELD("window" suffix, config, extent[axis], 1),                                          \
        SIZE_FIELD("stride" suffix, config, options.stride[axis], least_stride),                   \
        SIZE_FIELD("padding" suffix, config, options.padding[axis], 0),                            \
        SIZE_FIELD("padding_end" suffix, config, options.padding_end[axis], -1),                   \
        SIZE_FIELD("dilation" suffix, config, options.dilation[axis], 1)
#define VOLUME_FIELDS(config, least_stride)                                                        \
    WINDOW_FIELDS(config, "_d", 0, least_stride), WINDOW_FIELDS(config, "_h", 1, least_stride),    \
        WINDOW_FIELDS(config, "_w", 2, least_stride)

// ---- Convolution --------------------------------------------------------------------------------

typedef struct conv_config {
    int64_t inputs;
    int64_t outputs;
    int64_t extent[3];
    nn_conv3d_layer_options options;
} conv_config;

static const conv_config conv_defaults = {.options = {.stride = {1, 1, 1},
                                                      .padding_end = {-1, -1, -1},
                                                      .dilation = {1, 1, 1},
                                                      .groups = 1,
                                                      .bias = true}};

static const field conv_fields[] = {
    SIZE_FIELD("inputs", conv_config, inputs, 1),
    SIZE_FIELD("outputs", conv_config, outputs, 1),
    SIZE_FIELD("groups", conv_config, options.groups, 1),
    BOOL_FIELD("bias", conv_config, options.bias),
    VOLUME_FIELDS(conv_config, 1),
    SIZE_FIELD("output_padding_d", conv_config, options.output_padding[0], 0),
    SIZE_FIELD("output_padding_h", conv_config, options.output_padding[1], 0),
    SIZE_FIELD("output_padding_w", conv_config, options.output_padding[2], 0)};

static void conv_fill(nn_layer *self)
{
    const conv_config *config = self->config;
    const int64_t *extent = config->extent;
    bool is_transposed = kind_of(self) == TRANSPOSED;
    add_conv_variables(self, config->inputs, config->outputs, config->options.groups, is_transposed,
                       NN_SHAPE(extent[0], extent[1], extent[2]),
                       config->options.bias ? &NN_SHAPE(config->outputs) : NULL);
}

static void conv_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_conv3d_layer_options *own = &((const conv_config *)self->config)->options;
    nn_conv3d_options options = {.size = sizeof options, .groups = own->groups};
    for (int32_t axis = 0; axis < 3; axis++) {
        options.stride[axis] = own->stride[axis];
        options.padding[axis] = own->padding[axis];
        options.padding_end[axis] = own->padding_end[axis];
        options.dilation[axis] = own->dilation[axis];
        options.output_padding[axis] = own->output_padding[axis];
    }
    nn_tensor bias = own->bias ? nn_weight(self, 1) : NN_NO_TENSOR;
    outputs[0] = (kind_of(self) == TRANSPOSED ? nn_conv_transpose3d : nn_conv3d)(
        inputs[0], nn_weight(self, 0), bias, &options);
}

void nn_conv3d_layer_options_init(nn_conv3d_layer_options *options, size_t size)
{
    sized_write(options, size, &conv_defaults.options, sizeof *options);
}

static nn_layer *create_conv(nn_context *nn, int32_t kind, conv_config config,
                             const nn_conv3d_layer_options *options)
{
    config.options = conv_defaults.options;
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &volume_kinds[kind], &config);
}

nn_layer *nn_conv3d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t depth,
                          int64_t height, int64_t width, const nn_conv3d_layer_options *options)
{
    return create_conv(nn, CONV, (conv_config){inputs, outputs, .extent = {depth, height, width}},
                       options);
}

nn_layer *nn_conv_transpose3d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t depth,
                                    int64_t height, int64_t width,
                                    const nn_conv3d_layer_options *options)
{
    return create_conv(nn, TRANSPOSED,
                       (conv_config){inputs, outputs, .extent = {depth, height, width}}, options);
}

// ---- Pooling ------------------------------------------------------------------------------------

typedef struct pool_config {
    int64_t extent[3]; // of the window; in an adaptive pool, of the result
    nn_pool3d_options options;
} pool_config;

static const pool_config pool_defaults = {.options = {.size = sizeof(nn_pool3d_options),
                                                      .padding_end = {-1, -1, -1},
                                                      .dilation = {1, 1, 1},
                                                      .count_padding = true}};

static const field pool_fields[] = {
    VOLUME_FIELDS(pool_config, 0), BOOL_FIELD("ceil_mode", pool_config, options.ceil_mode),
    BOOL_FIELD("count_padding", pool_config, options.count_padding)};
static const field adaptive_fields[] = {SIZE_FIELD("depth", pool_config, extent[0], 1),
                                        SIZE_FIELD("height", pool_config, extent[1], 1),
                                        SIZE_FIELD("width", pool_config, extent[2], 1)};

static void pool_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const pool_config *config = self->config;
    const int64_t *extent = config->extent;
    if (kind_of(self) == ADAPTIVE)
        outputs[0] = nn_adaptive_avg_pool3d(inputs[0], extent[0], extent[1], extent[2]);
    else
        outputs[0] = (kind_of(self) == MAX ? nn_max_pool3d : nn_avg_pool3d)(
            inputs[0], extent[0], extent[1], extent[2], &config->options);
}

static nn_layer *create_pool(nn_context *nn, int32_t kind, int64_t depth, int64_t height,
                             int64_t width, const nn_pool3d_options *options)
{
    pool_config config = {{depth, height, width}, pool_defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &volume_kinds[kind], &config);
}

nn_layer *nn_max_pool3d_layer(nn_context *nn, int64_t depth, int64_t height, int64_t width,
                              const nn_pool3d_options *options)
{
    return create_pool(nn, MAX, depth, height, width, options);
}

nn_layer *nn_avg_pool3d_layer(nn_context *nn, int64_t depth, int64_t height, int64_t width,
                              const nn_pool3d_options *options)
{
    return create_pool(nn, AVERAGE, depth, height, width, options);
}

nn_layer *nn_adaptive_avg_pool3d_layer(nn_context *nn, int64_t depth, int64_t height, int64_t width)
{
    return create_pool(nn, ADAPTIVE, depth, height, width, NULL);
}

const layer_kind volume_kinds[] = {
    [CONV] = {"conv3d", conv_forward, conv_fill, CONFIG(conv_defaults, conv_fields)},
    [TRANSPOSED] = {"conv_transpose3d", conv_forward, conv_fill,
                    CONFIG(conv_defaults, conv_fields)},
    [MAX] = {"max_pool3d", pool_forward, CONFIG(pool_defaults, pool_fields)},
    [AVERAGE] = {"avg_pool3d", pool_forward, CONFIG(pool_defaults, pool_fields)},
    [ADAPTIVE] = {"adaptive_avg_pool3d", pool_forward, CONFIG(pool_defaults, adaptive_fields)},
    {0},
};
