// The training workloads, built from the public layers. pytorch_workloads.py has their twins.
#include "workloads.h"

#include <string.h>

enum { CLASSES = 10, IMAGENET_CLASSES = 1000, CHARACTERS = 96 };
enum { GPT2_TOKENS = 50257, GPT2_ROWS = 50304 }; // the table is padded to a multiple of 64

// ---- Losses, data and optimizers ----------------------------------------------------------------

static nn_tensor regress(nn_layer *model, const nn_tensor *batch)
{
    return nn_mse_loss(nn_forward(model, batch[0]), batch[1], NULL);
}

static nn_tensor classify(nn_layer *model, const nn_tensor *batch)
{
    nn_tensor scores = nn_flatten(nn_forward(model, batch[0]), 0, -2);
    return nn_cross_entropy(scores, nn_flatten(batch[1], 0, -1), NULL);
}

// The residual of u_t + u u_x = nu u_xx: its weight gradient is a third derivative of the network.
static nn_tensor burgers(nn_layer *model, const nn_tensor *batch)
{
    nn_tensor x = batch[0];
    nn_tensor u = nn_forward(model, x);
    nn_tensor slopes = nn_grad(nn_sum(u, NN_ALL_AXES, false), x);
    nn_tensor u_x = nn_select(slopes, 1, 0);
    nn_tensor u_t = nn_select(slopes, 1, 1);
    nn_tensor u_xx = nn_select(nn_grad(nn_sum(u_x, NN_ALL_AXES, false), x), 1, 0);
    nn_tensor transport = nn_add(u_t, nn_mul(nn_select(u, 1, 0), u_x));
    return nn_mean(nn_square(nn_sub(transport, nn_mul_scalar(u_xx, 0.01))), NN_ALL_AXES, false);
}

static nn_tensor normal(nn_context *nn, nn_shape shape)
{
    return nn_random_normal(nn, NN_F32, shape, 0, 1);
}

static nn_tensor labels(nn_context *nn, nn_shape shape, int64_t count)
{
    return nn_random_integers(nn, NN_I32, shape, 0, count);
}

static training adamw_classifier(nn_layer *model, nn_tensor x, nn_shape shape, int64_t classes)
{
    return (training){
        model, classify, {x, labels(x.context, shape, classes)}, 2, nn_adamw(model, 1e-4, NULL)};
}

// ---- Dense networks -----------------------------------------------------------------------------

static training linear(nn_context *nn, workload_sizes sizes)
{
    nn_layer *model = nn_linear(nn, 2, sizes.width, NULL);
    nn_tensor x = normal(nn, NN_SHAPE(sizes.batch, 2));
    nn_tensor y = normal(nn, NN_SHAPE(sizes.batch, sizes.width));
    return (training){model, regress, {x, y}, 2, nn_sgd(model, 1e-3, NULL)};
}

static training mlp(nn_context *nn, workload_sizes sizes)
{
    int64_t half = (sizes.width + 1) / 2;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 784, sizes.width, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, sizes.width, half, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, half, CLASSES, NULL));
    nn_tensor x = normal(nn, NN_SHAPE(sizes.batch, 784));
    return adamw_classifier(model, x, NN_SHAPE(sizes.batch), CLASSES);
}

static training pinn(nn_context *nn, workload_sizes sizes)
{
    nn_layer *model = nn_sequential(nn);
    for (int64_t i = 0; i < sizes.depth; i++) {
        nn_append(model, nn_linear(nn, i == 0 ? 2 : sizes.width, sizes.width, NULL));
        nn_append(model, nn_activation(nn, nn_tanh));
    }
    nn_append(model, nn_linear(nn, sizes.width, 1, NULL));
    nn_tensor x = nn_random_uniform(nn, NN_F32, NN_SHAPE(sizes.batch, 2), 0, 1);
    nn_tensor unused = nn_zeros(nn, NN_F32, NN_SHAPE(1));
    return (training){model, burgers, {x, unused}, 2, nn_adamw(model, 1e-4, NULL)};
}

// ---- Convolutional networks ---------------------------------------------------------------------

static nn_layer *convolution(nn_context *nn, int64_t inputs, int64_t outputs, int64_t window,
                             int64_t stride, nn_conv_bias bias)
{
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = stride;
    options.padding[0] = options.padding[1] = window / 2;
    options.bias = bias;
    return nn_conv2d_layer(nn, inputs, outputs, window, window, &options);
}

static training cnn(nn_context *nn, workload_sizes sizes)
{
    const int64_t channels[] = {1, sizes.width, 2 * sizes.width};
    int64_t side = sizes.length / 4;
    nn_layer *model = nn_sequential(nn);
    for (int i = 0; i < 2; i++) {
        nn_append(model, convolution(nn, channels[i], channels[i + 1], 3, 1, NN_BIAS_CHANNEL));
        nn_append(model, nn_activation(nn, nn_relu));
        nn_append(model, nn_max_pool2d_layer(nn, 2, 2, NULL));
    }
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, channels[2] * side * side, CLASSES, NULL));
    nn_tensor x = normal(nn, NN_SHAPE(sizes.batch, 1, sizes.length, sizes.length));
    return adamw_classifier(model, x, NN_SHAPE(sizes.batch), CLASSES);
}

static void append_normalised(nn_layer *model, int64_t inputs, int64_t outputs, int64_t window,
                              int64_t stride)
{
    nn_context *nn = nn_layer_context(model);
    nn_append(model, convolution(nn, inputs, outputs, window, stride, NN_BIAS_NONE));
    nn_append(model, nn_batch_norm_layer(nn, outputs, NULL));
}

static nn_layer *residual_block(nn_context *nn, int64_t inputs, int64_t outputs, int64_t stride)
{
    nn_layer *branch = nn_sequential(nn);
    append_normalised(branch, inputs, outputs, 3, stride);
    nn_append(branch, nn_activation(nn, nn_relu));
    append_normalised(branch, outputs, outputs, 3, 1);
    nn_layer *skip = stride == 1 ? NULL : nn_sequential(nn);
    if (skip)
        append_normalised(skip, inputs, outputs, 1, stride);
    return nn_residual_layer(nn, branch, skip);
}

static training resnet18(nn_context *nn, workload_sizes sizes)
{
    nn_pool_options pool;
    nn_pool_options_init(&pool, sizeof pool);
    pool.stride[0] = pool.stride[1] = 2;
    pool.padding[0] = pool.padding[1] = 1;
    int64_t channels = sizes.width;
    nn_layer *model = nn_sequential(nn);
    append_normalised(model, 3, channels, 7, 2);
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_max_pool2d_layer(nn, 3, 3, &pool));
    for (int block = 0; block < 8; block++) {
        int64_t stride = block > 0 && block % 2 == 0 ? 2 : 1;
        nn_append(model, residual_block(nn, channels, channels * stride, stride));
        nn_append(model, nn_activation(nn, nn_relu));
        channels *= stride;
    }
    nn_append(model, nn_adaptive_avg_pool2d_layer(nn, 1, 1));
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, channels, IMAGENET_CLASSES, NULL));

    nn_optimizer_options momentum;
    nn_sgd_options_init(&momentum, sizeof momentum);
    momentum.momentum = 0.9;
    nn_tensor x = normal(nn, NN_SHAPE(sizes.batch, 3, sizes.length, sizes.length));
    nn_tensor y = labels(nn, NN_SHAPE(sizes.batch), IMAGENET_CLASSES);
    return (training){model, classify, {x, y}, 2, nn_sgd(model, 1e-3, &momentum)};
}

// ---- Language models ----------------------------------------------------------------------------

static training language_model(nn_layer *model, workload_sizes sizes, int64_t tokens)
{
    nn_shape shape = NN_SHAPE(sizes.batch, sizes.length);
    return adamw_classifier(model, labels(nn_layer_context(model), shape, tokens), shape, tokens);
}

static training lstm(nn_context *nn, workload_sizes sizes)
{
    nn_recurrent_options options;
    nn_recurrent_options_init(&options, sizeof options);
    options.layers = sizes.depth;
    nn_layer *model = nn_sequential(nn);
    nn_layer_set_child(model, "token", nn_embedding_layer(nn, CHARACTERS, sizes.width, NULL));
    nn_layer_set_child(model, "lstm", nn_lstm_layer(nn, sizes.width, sizes.width, &options));
    nn_layer_set_child(model, "head", nn_linear(nn, sizes.width, CHARACTERS, NULL));
    return language_model(model, sizes, CHARACTERS);
}

// The token table is also the output layer's weight.
static void gpt_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor tokens = nn_weight(self, 0);
    nn_tensor places = nn_slice(nn_weight(self, 1), 0, 0, nn_size(inputs[0], 1), 1);
    nn_tensor x = nn_add(nn_embedding(tokens, inputs[0]), places);
    x = nn_forward(nn_layer_find(self, "blocks"), x);
    outputs[0] = nn_affine(nn_forward(nn_layer_find(self, "norm"), x), tokens, NN_NO_TENSOR);
}

static nn_layer *gpt(nn_context *nn, workload_sizes sizes, int64_t rows, int64_t head_width)
{
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = options.norm_first = true;
    options.activation = nn_gelu_tanh;
    int64_t width = sizes.width;
    int64_t heads = width < head_width ? 1 : width / head_width;
    nn_layer *model = nn_layer_create(nn, "gpt", gpt_forward, NULL);
    nn_add_parameter(model, "token.weight",
                     nn_random_normal(nn, NN_F32, NN_SHAPE(rows, width), 0, 0.02));
    nn_add_parameter(model, "position.weight",
                     nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.length, width), 0, 0.02));
    nn_layer *blocks = nn_sequential(nn);
    for (int64_t i = 0; i < sizes.depth && !nn_failed(nn); i++)
        nn_append(blocks, nn_transformer_layer(nn, width, heads, 4 * width, &options));
    nn_layer_set_child(model, "blocks", blocks);
    nn_layer_set_child(model, "norm", nn_layer_norm_layer(nn, NN_SHAPE(width), NULL));
    return model;
}

static training gpt_small(nn_context *nn, workload_sizes sizes)
{
    return language_model(gpt(nn, sizes, CHARACTERS, 32), sizes, CHARACTERS);
}

static training gpt2(nn_context *nn, workload_sizes sizes)
{
    return language_model(gpt(nn, sizes, GPT2_ROWS, 64), sizes, GPT2_TOKENS);
}

// ---- The table ----------------------------------------------------------------------------------

// Sizes are batch, width, depth and length.
const workload workloads[] = {
    {"linear", linear, .sizes = {100, 16, 0, 0}},
    {"mlp", mlp, .sizes = {128, 256, 0, 0}},
    {"cnn", cnn, .sizes = {128, 32, 0, 28}},
    {"pinn", pinn, .sizes = {4096, 64, 4, 0}},
    {"lstm", lstm, .sizes = {32, 256, 1, 64}, .takes_sequences = true},
    {"gpt_small", gpt_small, .sizes = {16, 128, 4, 64}, .takes_sequences = true},
    {"resnet18", resnet18, .sizes = {8, 64, 0, 224}, .gpu_sizes = {.batch = 128}},
    {"gpt2", gpt2, .sizes = {2, 768, 12, 128}, .gpu_sizes = {.batch = 8, .length = 1024},
     .takes_sequences = true},
    {"fno", fno, .sizes = {8, 32, 4, 8192}, .gpu_sizes = {.batch = 32, .width = 64},
     .only_by_name = true},
    {"gp", gp, .sizes = {1000, 4, 0, 0}, .only_by_name = true},
    {"ode", ode, .sizes = {16, 32, 0, 10000}, .only_by_name = true},
    {"unet3d", unet3d, .sizes = {2, 16, 3, 48},
     .gpu_sizes = {.width = 32, .depth = 4, .length = 96}, .only_by_name = true},
    {"per_sample_mlp", mlp, .sizes = {128, 256, 0, 0}, .only_by_name = true,
     .step = step_per_sample},
    {"per_sample_cnn", cnn, .sizes = {128, 32, 0, 28}, .only_by_name = true,
     .step = step_per_sample},
    {"per_sample_gpt", gpt_small, .sizes = {16, 128, 4, 64}, .only_by_name = true,
     .step = step_per_sample},
    {0},
};

const workload *find_workload(const char *name)
{
    for (const workload *each = workloads; each->name; each++)
        if (strcmp(each->name, name) == 0)
            return each;
    return NULL;
}

static workload_sizes filled_from(workload_sizes sizes, workload_sizes others)
{
    return (workload_sizes){
        sizes.batch ? sizes.batch : others.batch, sizes.width ? sizes.width : others.width,
        sizes.depth ? sizes.depth : others.depth, sizes.length ? sizes.length : others.length};
}

workload_sizes choose_sizes(const workload *chosen, nn_context *nn, workload_sizes asked)
{
    if (nn_context_device_kind(nn) == NN_DEVICE_GPU)
        asked = filled_from(asked, chosen->gpu_sizes);
    return filled_from(asked, chosen->sizes);
}
