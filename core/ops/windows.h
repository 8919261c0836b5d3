// Windows that slide over images: what convolution and pooling share.
#ifndef OPS_WINDOWS_H
#define OPS_WINDOWS_H

#include "ops/pointwise.h"

// A window is the attributes that plugin.h describes. Each comes in a pair, so that adding a side,
// 0 for the height or 1 for the width, picks one.
enum { WINDOW_ATTRIBUTES = NN_WINDOW_FILL + 1 };

// The axes of an image inside these ops, which is always [N, H, W, C].
enum { IMAGE_BATCH, IMAGE_HEIGHT, IMAGE_WIDTH, IMAGE_CHANNELS };

// The axes of unfolded windows that run within one window.
enum { WITHIN_WINDOW = 1U << 3 | 1U << 4 };

// How a user's tensor maps to an image. A signal is an image of one row.
typedef struct image_form {
    int32_t dimensions;
    bool batched;
    nn_shape shape; // of the image
} image_form;

// The options of a convolution or pool, as the user gave them.
typedef struct window_options {
    const int64_t *size;
    const int64_t *stride;
    const int64_t *padding;
    const int64_t *padding_end;
    const int64_t *dilation;
} window_options;

typedef struct window {
    nn_number attribute[WINDOW_ATTRIBUTES];
    int64_t padding_end[2];
} window;

bool read_image_form(nn_context *nn, nn_tensor x, int32_t dimensions, image_form *form);
bool read_window(nn_context *nn, const window_options *options, int32_t dimensions, window *self);

// The length that a window covers along a side, dilation included.
int64_t window_span(const nn_number *attribute, int32_t side);

// How many windows fit along a side of this size, or an error that calls the side by its name.
bool read_window_count(nn_context *nn, const window *self, int32_t side, const char *name,
                       int64_t size, bool ceil_mode, int64_t *count);

// Turns a size into that of a transposed convolution's output.
bool read_transposed_size(nn_context *nn, const window *self, int32_t side, int64_t output_padding,
                          int64_t *size);

// Whether a convolution's weight and groups suit x, whose rank has been checked.
bool check_conv_weight(nn_context *nn, nn_tensor x, nn_tensor weight, int32_t dimensions,
                       int64_t groups, bool is_transposed);

// [N, OH, OW, C], or an error if no window fits.
bool read_window_counts(nn_context *nn, const window *self, const image_form *form, bool ceil_mode,
                        nn_shape *counts);

// Neither copies. The sizes of x are its own; only the ranks come from the form.
nn_tensor to_image(nn_tensor x, const image_form *form);
nn_tensor from_image(nn_tensor image, const image_form *form);

// The primitives. `counts` gives OH and OW.
nn_tensor unfolded(nn_tensor image, const nn_number *attribute, const nn_shape *counts,
                   double fill);
nn_tensor folded(nn_tensor windows, const nn_number *attribute, nn_shape image);

// The row or column of the image that each element of unfolded windows comes from. It has their
// rank, and broadcasts to them.
nn_tensor window_places(nn_context *nn, const nn_number *attribute, const nn_shape *counts,
                        int32_t side);

// low <= x < end
nn_tensor is_within(nn_tensor x, int64_t low, int64_t end);

#endif
