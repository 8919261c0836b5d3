// Layers that are one simple op: activations, dropout and changes of shape.
#include "layers/builtin.h"

// Each kind uses at most one of these.
typedef struct simple_config {
    double number;
    int32_t axis;
    int64_t count;
    nn_shape shape;
} simple_config;

typedef union simple_op {
    nn_tensor (*plain)(nn_tensor x);
    nn_tensor (*with_number)(nn_tensor x, double number);
    nn_tensor (*with_axis)(nn_tensor x, int32_t axis);
} simple_op;

static void plain_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const simple_op *op = self->builtin->variant;
    outputs[0] = op->plain(inputs[0]);
}

static void number_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const simple_op *op = self->builtin->variant;
    outputs[0] = op->with_number(inputs[0], ((const simple_config *)self->config)->number);
}

static void axis_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const simple_op *op = self->builtin->variant;
    outputs[0] = op->with_axis(inputs[0], ((const simple_config *)self->config)->axis);
}

static void dropout_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const simple_config *config = self->config;
    outputs[0] = nn_dropout(inputs[0], config->number, nn_is_training(self));
}

static void prelu_fill(nn_layer *self)
{
    const simple_config *config = self->config;
    nn_add_parameter(self, "weight", nn_full(self->nn, NN_F32, NN_SHAPE(config->count), 0.25));
}

static void prelu_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_prelu(inputs[0], nn_weight(self, 0));
}

static nn_tensor flatten_samples(nn_tensor x)
{
    return nn_flatten(x, 1, -1);
}

static void reshape_fill(nn_layer *self)
{
    if (((const simple_config *)self->config)->shape.rank == NN_MAX_RANK)
        fail(self->nn, NN_ERROR_SHAPE, "a sample of %d axes leaves none for the batch",
             NN_MAX_RANK);
}

static void reshape_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_shape *sample = &((const simple_config *)self->config)->shape;
    nn_shape shape = NN_SHAPE(nn_size(inputs[0], 0));
    for (int32_t axis = 0; axis < sample->rank; axis++)
        shape.sizes[shape.rank++] = sample->sizes[axis];
    outputs[0] = nn_reshape(inputs[0], shape);
}

static const simple_config leaky_defaults = {.number = 0.01};
static const simple_config dropout_defaults = {.number = 0.5};
static const simple_config defaults = {.number = 1, .axis = -1, .count = 1};

static const field slope_field[] = {FIELD("slope", simple_config, number, -INFINITY, INFINITY)};
static const field alpha_field[] = {FIELD("alpha", simple_config, number, -INFINITY, INFINITY)};
static const field probability_field[] = {FIELD("probability", simple_config, number, 0, 1)};
static const field slopes_field[] = {SIZE_FIELD("slopes", simple_config, count, 1)};
static const field shape_fields[] = {SHAPE_FIELDS(simple_config, -1)};
static const field axis_field[] = {
    FIELD("axis", simple_config, axis, -NN_MAX_RANK, NN_MAX_RANK - 1)};

#define OP(member, function)                                                                       \
    .variant = &(const simple_op)                                                                  \
    {                                                                                              \
        .member = (function)                                                                       \
    }

enum { LEAKY_RELU, ELU, SOFTMAX, LOG_SOFTMAX, DROPOUT, PRELU, RESHAPE, FLATTEN, FIRST_FUNCTION };

const layer_kind activation_kinds[] = {
    [LEAKY_RELU] = {"leaky_relu", number_forward, CONFIG(leaky_defaults, slope_field),
                    OP(with_number, nn_leaky_relu)},
    [ELU] = {"elu", number_forward, CONFIG(defaults, alpha_field), OP(with_number, nn_elu)},
    [SOFTMAX] = {"softmax", axis_forward, CONFIG(defaults, axis_field), OP(with_axis, nn_softmax)},
    [LOG_SOFTMAX] = {"log_softmax", axis_forward, CONFIG(defaults, axis_field),
                     OP(with_axis, nn_log_softmax)},
    [DROPOUT] = {"dropout", dropout_forward, CONFIG(dropout_defaults, probability_field)},
    [PRELU] = {"prelu", prelu_forward, prelu_fill, CONFIG(defaults, slopes_field)},
    [RESHAPE] = {"reshape", reshape_forward, reshape_fill, CONFIG(defaults, shape_fields)},
    [FLATTEN] = {"flatten", plain_forward, OP(plain, flatten_samples)},
    [FIRST_FUNCTION] = {"relu", plain_forward, OP(plain, nn_relu)},
    {"gelu", plain_forward, OP(plain, nn_gelu)},
    {"gelu_tanh", plain_forward, OP(plain, nn_gelu_tanh)},
    {"silu", plain_forward, OP(plain, nn_silu)},
    {"sigmoid", plain_forward, OP(plain, nn_sigmoid)},
    {"tanh", plain_forward, OP(plain, nn_tanh)},
    {"softplus", plain_forward, OP(plain, nn_softplus)},
    {"step", plain_forward, OP(plain, nn_step)},
    {"sin", plain_forward, OP(plain, nn_sin)},
    {0},
};

// The function travels in the layer's `user` pointer, which POSIX allows.
static void function_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    simple_op op;
    memcpy(&op, &self->user, sizeof op);
    outputs[0] = op.plain(inputs[0]);
}

nn_layer *nn_activation(nn_context *nn, nn_tensor (*function)(nn_tensor x))
{
    for (const layer_kind *kind = &activation_kinds[FIRST_FUNCTION]; kind->name; kind++)
        if (((const simple_op *)kind->variant)->plain == function)
            return builtin_create(nn, kind, NULL);
    if (!function)
        missing_object(nn, "activation function");
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    memcpy(&options.user, &function, sizeof options.user);
    return nn_layer_create(nn, "activation", function_forward, &options);
}

nn_layer *nn_leaky_relu_layer(nn_context *nn, double slope)
{
    return builtin_create(nn, &activation_kinds[LEAKY_RELU], &(simple_config){.number = slope});
}

nn_layer *nn_elu_layer(nn_context *nn, double alpha)
{
    return builtin_create(nn, &activation_kinds[ELU], &(simple_config){.number = alpha});
}

nn_layer *nn_softmax_layer(nn_context *nn, int32_t axis)
{
    return builtin_create(nn, &activation_kinds[SOFTMAX], &(simple_config){.axis = axis});
}

nn_layer *nn_log_softmax_layer(nn_context *nn, int32_t axis)
{
    return builtin_create(nn, &activation_kinds[LOG_SOFTMAX], &(simple_config){.axis = axis});
}

nn_layer *nn_dropout_layer(nn_context *nn, double probability)
{
    return builtin_create(nn, &activation_kinds[DROPOUT], &(simple_config){.number = probability});
}

nn_layer *nn_prelu_layer(nn_context *nn, int64_t slopes)
{
    return builtin_create(nn, &activation_kinds[PRELU], &(simple_config){.count = slopes});
}

nn_layer *nn_flatten_layer(nn_context *nn)
{
    return builtin_create(nn, &activation_kinds[FLATTEN], NULL);
}

nn_layer *nn_reshape_layer(nn_context *nn, nn_shape sample)
{
    simple_config config = {.shape = tidy_shape(sample)};
    return builtin_create(nn, &activation_kinds[RESHAPE], &config);
}
