// ResNet-18. Its layers have the names that the file uses, so one call loads the weights.
#include "models.h"

static nn_layer *convolution(nn_context *nn, int64_t inputs, int64_t outputs, int64_t window,
                             int64_t stride)
{
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = stride;
    options.padding[0] = options.padding[1] = window / 2;
    options.bias = NN_BIAS_NONE;
    return nn_conv2d_layer(nn, inputs, outputs, window, window, &options);
}

static nn_tensor run(nn_layer *self, const char *child, nn_tensor x)
{
    return nn_forward(nn_layer_find(self, child), x);
}

static void block_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor x = inputs[0];
    nn_tensor branch = nn_relu(run(self, "bn1", run(self, "conv1", x)));
    branch = run(self, "bn2", run(self, "conv2", branch));
    outputs[0] = nn_relu(nn_add(branch, run(self, "downsample", x)));
}

static nn_layer *block(nn_context *nn, int64_t inputs, int64_t stride)
{
    int64_t outputs = inputs * stride;
    nn_layer *downsample = nn_sequential(nn);
    if (stride > 1) {
        nn_append(downsample, convolution(nn, inputs, outputs, 1, stride));
        nn_append(downsample, nn_batch_norm_layer(nn, outputs, NULL));
    }
    nn_layer *self = nn_layer_create(nn, "basic_block", block_forward, NULL);
    nn_layer_set_child(self, "conv1", convolution(nn, inputs, outputs, 3, stride));
    nn_layer_set_child(self, "bn1", nn_batch_norm_layer(nn, outputs, NULL));
    nn_layer_set_child(self, "conv2", convolution(nn, outputs, outputs, 3, 1));
    nn_layer_set_child(self, "bn2", nn_batch_norm_layer(nn, outputs, NULL));
    nn_layer_set_child(self, "downsample", downsample);
    return self;
}

nn_layer *load_resnet18(nn_context *nn, const char *path)
{
    static const char *const stages[] = {"layer1", "layer2", "layer3", "layer4"};
    nn_pool_options pool;
    nn_pool_options_init(&pool, sizeof pool);
    pool.stride[0] = pool.stride[1] = 2;
    pool.padding[0] = pool.padding[1] = 1;

    int64_t channels = 64;
    nn_layer *model = nn_sequential(nn);
    nn_layer_set_child(model, "conv1", convolution(nn, 3, channels, 7, 2));
    nn_layer_set_child(model, "bn1", nn_batch_norm_layer(nn, channels, NULL));
    nn_layer_set_child(model, "relu", nn_activation(nn, nn_relu));
    nn_layer_set_child(model, "maxpool", nn_max_pool2d_layer(nn, 3, 3, &pool));
    for (int i = 0; i < 4; i++) {
        int64_t stride = i == 0 ? 1 : 2;
        nn_layer *stage = nn_sequential(nn);
        nn_append(stage, block(nn, channels, stride));
        channels *= stride;
        nn_append(stage, block(nn, channels, 1));
        nn_layer_set_child(model, stages[i], stage);
    }
    nn_layer_set_child(model, "avgpool", nn_adaptive_avg_pool2d_layer(nn, 1, 1));
    nn_layer_set_child(model, "flatten", nn_flatten_layer(nn));
    nn_layer_set_child(model, "fc", nn_linear(nn, channels, 1000, NULL));
    return nn_load_weights(model, path, NULL) == NN_OK ? model : NULL;
}
