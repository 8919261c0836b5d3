// The workload unet3d: a U-Net that labels each voxel of a volume.
#include "workloads.h"

enum { VOXEL_CLASSES = 3 };

// Twice a 3x3x3 convolution, instance norm and a ReLU.
static nn_layer *block(nn_context *nn, int64_t inputs, int64_t outputs)
{
    nn_conv3d_layer_options options;
    nn_conv3d_layer_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = options.padding[2] = 1;
    options.bias = false;
    nn_layer *layers = nn_sequential(nn);
    for (int i = 0; i < 2; i++) {
        nn_append(layers,
                  nn_conv3d_layer(nn, i == 0 ? inputs : outputs, outputs, 3, 3, 3, &options));
        nn_append(layers, nn_group_norm_layer(nn, outputs, outputs, NULL));
        nn_append(layers, nn_activation(nn, nn_relu));
    }
    return layers;
}

static void level_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor fine = nn_forward(nn_layer_find(self, "before"), inputs[0]);
    nn_tensor both[] = {fine, nn_forward(nn_layer_find(self, "coarse"), fine)};
    outputs[0] = nn_forward(nn_layer_find(self, "after"), nn_concat(both, 2, 1));
}

// A U of this many levels. Each lower one has half the side, and twice the channels.
static nn_layer *levels(nn_context *nn, int64_t inputs, int64_t width, int64_t count)
{
    if (count <= 1 || width > INT32_MAX)
        return block(nn, inputs, width);
    nn_conv3d_layer_options up;
    nn_conv3d_layer_options_init(&up, sizeof up);
    up.stride[0] = up.stride[1] = up.stride[2] = 2;
    nn_layer *level = nn_layer_create(nn, "level", level_forward, NULL);
    nn_layer_set_child(level, "before", block(nn, inputs, width));
    nn_layer *coarse = nn_sequential(nn);
    nn_append(coarse, nn_max_pool3d_layer(nn, 2, 2, 2, NULL));
    nn_append(coarse, levels(nn, width, 2 * width, count - 1));
    nn_append(coarse, nn_conv_transpose3d_layer(nn, 2 * width, width, 2, 2, 2, &up));
    nn_layer_set_child(level, "coarse", coarse);
    nn_layer_set_child(level, "after", block(nn, 2 * width, width));
    return level;
}

static nn_tensor label_voxels(nn_layer *model, const nn_tensor *batch)
{
    return nn_cross_entropy(nn_forward(model, batch[0]), batch[1], NULL);
}

training unet3d(nn_context *nn, workload_sizes sizes)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, levels(nn, 1, sizes.width, sizes.depth));
    nn_append(model, nn_conv3d_layer(nn, sizes.width, VOXEL_CLASSES, 1, 1, 1, NULL));
    int64_t side = sizes.length;
    nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(sizes.batch, 1, side, side, side), 0, 1);
    nn_tensor y =
        nn_random_integers(nn, NN_I32, NN_SHAPE(sizes.batch, side, side, side), 0, VOXEL_CLASSES);
    return (training){model, label_voxels, {x, y}, 2, nn_adamw(model, 1e-4, NULL)};
}
