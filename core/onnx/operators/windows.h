// Where the windows of a convolution or a pool lie.
#ifndef ONNX_OPERATORS_WINDOWS_H
#define ONNX_OPERATORS_WINDOWS_H

#include "onnx/operators/operators.h"

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides "

enum { MOST_SIDES = 3 };

typedef enum auto_pad { PAD_EXPLICIT, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad;

typedef struct geometry {
    int32_t dimensions;
    auto_pad padding;
    int64_t input[MOST_SIDES];
    int64_t size[MOST_SIDES];
    int64_t stride[MOST_SIDES];
    int64_t dilation[MOST_SIDES];
    int64_t before[MOST_SIDES];
    int64_t after[MOST_SIDES];
} geometry;

// Of windows on images [N, C, ...]. Their size is that of the weight [O, C, ...], or if that has no
// axes, the node's kernel_shape.
bool read_geometry(const use *u, nn_shape images, nn_shape weight, geometry *g);

int64_t span_of_window(const geometry *g, int32_t side);

// With the node's attributes.
nn_tensor convolved(const use *u, nn_tensor x, nn_tensor weight, nn_tensor bias);

#endif
