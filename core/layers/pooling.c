// Pooling layers: maximum, average and adaptive average, in one and two dimensions.
#include "layers/builtin.h"

typedef struct pool_config {
    int64_t extent[2]; // of the window; in an adaptive pool, of the result
    nn_pool_options options;
} pool_config;

static const pool_config defaults = {.options = {.size = sizeof(nn_pool_options),
                                                 .padding_end = {-1, -1},
                                                 .dilation = {1, 1},
                                                 .count_padding = true}};

#define MODE_FIELDS                                                                                \
    BOOL_FIELD("ceil_mode", pool_config, options.ceil_mode),                                       \
        BOOL_FIELD("count_padding", pool_config, options.count_padding)
#define AXIS_FIELDS(suffix, axis)                                                                  \
    SIZE_FIELD("window" suffix, pool_config, extent[axis], 1),                                     \
        SIZE_FIELD("stride" suffix, pool_config, options.stride[axis], 0),                         \
        SIZE_FIELD("padding" suffix, pool_config, options.padding[axis], 0),                       \
        SIZE_FIELD("padding_end" suffix, pool_config, options.padding_end[axis], -1),              \
        SIZE_FIELD("dilation" suffix, pool_config, options.dilation[axis], 1)

static const field fields_1d[] = {AXIS_FIELDS("", 0), MODE_FIELDS};
static const field fields_2d[] = {AXIS_FIELDS("_h", 0), AXIS_FIELDS("_w", 1), MODE_FIELDS};
static const field adaptive_fields_1d[] = {SIZE_FIELD("length", pool_config, extent[0], 1)};
static const field adaptive_fields_2d[] = {SIZE_FIELD("height", pool_config, extent[0], 1),
                                           SIZE_FIELD("width", pool_config, extent[1], 1)};

enum { MAX_1D, MAX_2D, AVERAGE_1D, AVERAGE_2D, ADAPTIVE_1D, ADAPTIVE_2D };

static nn_tensor pool(const nn_layer *self, nn_tensor x)
{
    const pool_config *config = self->config;
    const int64_t *extent = config->extent;
    switch (self->builtin - pooling_kinds) {
    case MAX_1D:
        return nn_max_pool1d(x, extent[0], &config->options);
    case MAX_2D:
        return nn_max_pool2d(x, extent[0], extent[1], &config->options);
    case AVERAGE_1D:
        return nn_avg_pool1d(x, extent[0], &config->options);
    case AVERAGE_2D:
        return nn_avg_pool2d(x, extent[0], extent[1], &config->options);
    case ADAPTIVE_1D:
        return nn_adaptive_avg_pool1d(x, extent[0]);
    default:
        return nn_adaptive_avg_pool2d(x, extent[0], extent[1]);
    }
}

static void pool_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = pool(self, inputs[0]);
}

const layer_kind pooling_kinds[] = {
    [MAX_1D] = {"max_pool1d", pool_forward, CONFIG(defaults, fields_1d)},
    [MAX_2D] = {"max_pool2d", pool_forward, CONFIG(defaults, fields_2d)},
    [AVERAGE_1D] = {"avg_pool1d", pool_forward, CONFIG(defaults, fields_1d)},
    [AVERAGE_2D] = {"avg_pool2d", pool_forward, CONFIG(defaults, fields_2d)},
    [ADAPTIVE_1D] = {"adaptive_avg_pool1d", pool_forward, CONFIG(defaults, adaptive_fields_1d)},
    [ADAPTIVE_2D] = {"adaptive_avg_pool2d", pool_forward, CONFIG(defaults, adaptive_fields_2d)},
    {0},
};

static nn_layer *create(nn_context *nn, int32_t kind, int64_t height, int64_t width,
                        const nn_pool_options *options)
{
    pool_config config = {{height, width}, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &pooling_kinds[kind], &config);
}

nn_layer *nn_max_pool1d_layer(nn_context *nn, int64_t length, const nn_pool_options *options)
{
    return create(nn, MAX_1D, length, 1, options);
}

nn_layer *nn_max_pool2d_layer(nn_context *nn, int64_t height, int64_t width,
                              const nn_pool_options *options)
{
    return create(nn, MAX_2D, height, width, options);
}

nn_layer *nn_avg_pool1d_layer(nn_context *nn, int64_t length, const nn_pool_options *options)
{
    return create(nn, AVERAGE_1D, length, 1, options);
}

nn_layer *nn_avg_pool2d_layer(nn_context *nn, int64_t height, int64_t width,
                              const nn_pool_options *options)
{
    return create(nn, AVERAGE_2D, height, width, options);
}

nn_layer *nn_adaptive_avg_pool1d_layer(nn_context *nn, int64_t length)
{
    return create(nn, ADAPTIVE_1D, length, 1, NULL);
}

nn_layer *nn_adaptive_avg_pool2d_layer(nn_context *nn, int64_t height, int64_t width)
{
    return create(nn, ADAPTIVE_2D, height, width, NULL);
}
