// Linear and embedding layers.
#include "graph/precision.h"
#include "layers/builtin.h"
#include "ops/dots.h"
#include "ops/pointwise.h"

#include <nngrad/random.h>

// ---- Linear -------------------------------------------------------------------------------------

typedef struct linear_config {
    int64_t inputs;
    int64_t outputs;
    nn_linear_options options;
} linear_config;

static const linear_config linear_defaults = {.options = {.bias = true}};

static const field linear_fields[] = {
    SIZE_FIELD("inputs", linear_config, inputs, 1),
    SIZE_FIELD("outputs", linear_config, outputs, 1),
    BOOL_FIELD("bias", linear_config, options.bias),
};

static void linear_fill(nn_layer *self)
{
    const linear_config *config = self->config;
    add_uniform(self, "weight", NN_SHAPE(config->outputs, config->inputs), config->inputs);
    if (config->options.bias)
        add_uniform(self, "bias", NN_SHAPE(config->outputs), config->inputs);
}

nn_tensor widened_affine(nn_tensor x, nn_tensor weight, nn_tensor bias)
{
    if (nn_dtype_size(nn_dtype_of(weight)) == 2 && nn_rank(weight) == 2 &&
        has_few_rows(x, nn_size(weight, 1)))
        return affine_by_dots(x, &(stored_weight){16, {weight}}, bias);
    nn_dtype product = nn_dtype_of(x) == NN_F32 ? product_dtype(x.context) : nn_dtype_of(x);
    return nn_affine(x, nn_dtype_of(weight) == product ? weight : upcast(weight), bias);
}

static void linear_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const linear_config *config = self->config;
    nn_tensor bias = config->options.bias ? nn_weight(self, 1) : NN_NO_TENSOR;
    outputs[0] = project(self, inputs[0], 0, bias);
}

// ---- Embedding ----------------------------------------------------------------------------------

typedef struct embedding_config {
    int64_t count;
    int64_t width;
    nn_embedding_options options;
} embedding_config;

static const embedding_config embedding_defaults = {.options = {.padding_index = -1}};

static const field embedding_fields[] = {
    SIZE_FIELD("count", embedding_config, count, 1),
    SIZE_FIELD("width", embedding_config, width, 1),
    SIZE_FIELD("padding_index", embedding_config, options.padding_index, -1),
};

// [indices' sizes..., 1]
static nn_tensor is_padding(const embedding_config *config, nn_tensor indices)
{
    nn_tensor padding = nn_integer(indices.context, config->options.padding_index);
    return nn_unsqueeze(nn_equal(indices, padding), -1);
}

static void embedding_fill(nn_layer *self)
{
    const embedding_config *config = self->config;
    nn_context *nn = self->nn;
    if (config->options.padding_index >= config->count)
        fail(nn, NN_ERROR_ARGUMENT, "the padding index %lld is not among the %lld rows",
             (long long)config->options.padding_index, (long long)config->count);
    nn_tensor table = nn_random_normal(nn, NN_F32, NN_SHAPE(config->count, config->width), 0, 1);
    if (config->options.padding_index >= 0) {
        nn_tensor rows = nn_arange(nn, NN_I32, 0, config->count, 1);
        table = nn_where(is_padding(config, rows), nn_scalar(nn, 0), table);
    }
    nn_add_parameter(self, "weight", table);
}

static void embedding_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const embedding_config *config = self->config;
    nn_tensor rows = weight_rows(self, 0, inputs[0]);
    if (config->options.padding_index >= 0)
        rows = nn_where(is_padding(config, inputs[0]), nn_detach(rows), rows);
    outputs[0] = rows;
}

// ---- Constructors -------------------------------------------------------------------------------

enum { LINEAR, EMBEDDING };

const layer_kind linear_kinds[] = {
    [LINEAR] = {"linear", linear_forward, linear_fill, CONFIG(linear_defaults, linear_fields)},
    [EMBEDDING] = {"embedding", embedding_forward, embedding_fill,
                   CONFIG(embedding_defaults, embedding_fields)},
    {0},
};

void nn_linear_options_init(nn_linear_options *options, size_t size)
{
    sized_write(options, size, &linear_defaults.options, sizeof *options);
}

nn_layer *nn_linear(nn_context *nn, int64_t inputs, int64_t outputs,
                    const nn_linear_options *options)
{
    linear_config config = {inputs, outputs, linear_defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &linear_kinds[LINEAR], &config);
}

nn_layer *nn_linear_from(nn_tensor weight, nn_tensor bias)
{
    if (!is_given(weight))
        return NULL;
    call c = call_begin(weight.context, "linear_from");
    nn_shape matrix = nn_shape_of(weight);
    nn_shape vector = is_given(bias) ? nn_shape_of(bias) : NN_SHAPE(matrix.sizes[0]);
    if (matrix.rank != 2 || !shape_equal(&vector, &NN_SHAPE(matrix.sizes[0])))
        fail(c.nn, NN_ERROR_SHAPE, "needs [outputs, inputs] and [outputs], not %s and %s",
             shape_text(matrix).text, is_given(bias) ? shape_text(vector).text : "no bias");
    linear_config config = {matrix.sizes[1], matrix.sizes[0], {.bias = is_given(bias)}};
    nn_layer *layer = builtin_shell(c.nn, &linear_kinds[LINEAR], &config);
    nn_add_parameter(layer, "weight", weight);
    if (is_given(bias))
        nn_add_parameter(layer, "bias", bias);
    return finish_layer(c, layer);
}

void nn_embedding_options_init(nn_embedding_options *options, size_t size)
{
    sized_write(options, size, &embedding_defaults.options, sizeof *options);
}

nn_layer *nn_embedding_layer(nn_context *nn, int64_t count, int64_t width,
                             const nn_embedding_options *options)
{
    embedding_config config = {count, width, embedding_defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &linear_kinds[EMBEDDING], &config);
}
