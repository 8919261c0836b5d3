// Convolution layers, plain and transposed, in one and two dimensions.
#include "layers/builtin.h"

typedef struct conv_config {
    int64_t inputs;
    int64_t outputs;
    int64_t window[2];
    nn_conv_layer_options options;
} conv_config;

typedef struct conv_variant {
    nn_tensor (*op)(nn_tensor x, nn_tensor weight, nn_tensor bias, const nn_conv_options *options);
    int32_t dimensions;
    bool transposed;
} conv_variant;

static const conv_config defaults = {.options = {.stride = {1, 1},
                                                 .padding_end = {-1, -1},
                                                 .dilation = {1, 1},
                                                 .groups = 1,
                                                 .bias = NN_BIAS_CHANNEL}};

#define CHANNEL_FIELDS                                                                             \
    SIZE_FIELD("inputs", conv_config, inputs, 1), SIZE_FIELD("outputs", conv_config, outputs, 1),  \
        SIZE_FIELD("groups", conv_config, options.groups, 1),                                      \
        FIELD("bias", conv_config, options.bias, NN_BIAS_NONE, NN_BIAS_POSITION)
#define AXIS_FIELDS(suffix, axis)                                                                  \
    SIZE_FIELD("window" suffix, conv_config, window[axis], 1),                                     \
        SIZE_FIELD("stride" suffix, conv_config, options.stride[axis], 1),                         \
        SIZE_FIELD("padding" suffix, conv_config, options.padding[axis], 0),                       \
        SIZE_FIELD("padding_end" suffix, conv_config, options.padding_end[axis], -1),              \
        SIZE_FIELD("dilation" suffix, conv_config, options.dilation[axis], 1),                     \
        SIZE_FIELD("output_padding" suffix, conv_config, options.output_padding[axis], 0),         \
        SIZE_FIELD("output_size" suffix, conv_config, options.output_size[axis], 0)

static const field fields_1d[] = {CHANNEL_FIELDS, AXIS_FIELDS("", 0)};
static const field fields_2d[] = {CHANNEL_FIELDS, AXIS_FIELDS("_h", 0), AXIS_FIELDS("_w", 1)};

void add_conv_variables(nn_layer *layer, int64_t inputs, int64_t outputs, int64_t groups,
                        bool is_transposed, nn_shape window, const nn_shape *bias)
{
    if (inputs % groups != 0 || outputs % groups != 0)
        fail(layer->nn, NN_ERROR_ARGUMENT, "%lld groups do not divide %lld inputs and %lld outputs",
             (long long)groups, (long long)inputs, (long long)outputs);
    nn_shape weight =
        is_transposed ? NN_SHAPE(inputs, outputs / groups) : NN_SHAPE(outputs, inputs / groups);
    double fan = (double)weight.sizes[1];
    for (int32_t axis = 0; axis < window.rank; axis++) {
        weight.sizes[weight.rank++] = window.sizes[axis];
        fan *= (double)window.sizes[axis];
    }
    if (nn_failed(layer->nn))
        return;
    add_uniform(layer, "weight", weight, fan);
    if (bias)
        add_uniform(layer, "bias", *bias, fan);
}

static void conv_fill(nn_layer *self)
{
    const conv_config *config = self->config;
    const conv_variant *variant = self->builtin->variant;
    const nn_conv_layer_options *options = &config->options;
    nn_shape window = {variant->dimensions, {config->window[0], config->window[1]}};
    nn_shape bias = NN_SHAPE(config->outputs);
    for (int32_t axis = 0; options->bias == NN_BIAS_POSITION && axis < window.rank; axis++) {
        bias.sizes[bias.rank++] = options->output_size[axis];
        if (options->output_size[axis] == 0)
            fail(self->nn, NN_ERROR_ARGUMENT, "a bias for each position needs output_size");
    }
    add_conv_variables(self, config->inputs, config->outputs, options->groups, variant->transposed,
                       window, options->bias == NN_BIAS_NONE ? NULL : &bias);
}

static void conv_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_conv_layer_options *own = &((const conv_config *)self->config)->options;
    const conv_variant *variant = self->builtin->variant;
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = own->groups;
    for (int32_t axis = 0; axis < variant->dimensions; axis++) {
        options.stride[axis] = own->stride[axis];
        options.padding[axis] = own->padding[axis];
        options.padding_end[axis] = own->padding_end[axis];
        options.dilation[axis] = own->dilation[axis];
        options.output_padding[axis] = own->output_padding[axis];
    }
    nn_tensor bias = own->bias != NN_BIAS_NONE ? nn_weight(self, 1) : NN_NO_TENSOR;
    outputs[0] = variant->op(inputs[0], nn_weight(self, 0), bias, &options);
}

enum { CONV_1D, CONV_2D, TRANSPOSED_1D, TRANSPOSED_2D };

const layer_kind convolution_kinds[] = {
    [CONV_1D] = {"conv1d", conv_forward, conv_fill, CONFIG(defaults, fields_1d),
                 .variant = &(const conv_variant){nn_conv1d, 1, false}},
    [CONV_2D] = {"conv2d", conv_forward, conv_fill, CONFIG(defaults, fields_2d),
                 .variant = &(const conv_variant){nn_conv2d, 2, false}},
    [TRANSPOSED_1D] = {"conv_transpose1d", conv_forward, conv_fill, CONFIG(defaults, fields_1d),
                       .variant = &(const conv_variant){nn_conv_transpose1d, 1, true}},
    [TRANSPOSED_2D] = {"conv_transpose2d", conv_forward, conv_fill, CONFIG(defaults, fields_2d),
                       .variant = &(const conv_variant){nn_conv_transpose2d, 2, true}},
    {0},
};

void nn_conv_layer_options_init(nn_conv_layer_options *options, size_t size)
{
    sized_write(options, size, &defaults.options, sizeof *options);
}

static nn_layer *create(nn_context *nn, int32_t kind, int64_t inputs, int64_t outputs,
                        int64_t height, int64_t width, const nn_conv_layer_options *options)
{
    conv_config config = {inputs, outputs, {height, width}, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &convolution_kinds[kind], &config);
}

nn_layer *nn_conv1d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t length,
                          const nn_conv_layer_options *options)
{
    return create(nn, CONV_1D, inputs, outputs, length, 1, options);
}

nn_layer *nn_conv2d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t height,
                          int64_t width, const nn_conv_layer_options *options)
{
    return create(nn, CONV_2D, inputs, outputs, height, width, options);
}

nn_layer *nn_conv_transpose1d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t length,
                                    const nn_conv_layer_options *options)
{
    return create(nn, TRANSPOSED_1D, inputs, outputs, length, 1, options);
}

nn_layer *nn_conv_transpose2d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t height,
                                    int64_t width, const nn_conv_layer_options *options)
{
    return create(nn, TRANSPOSED_2D, inputs, outputs, height, width, options);
}
