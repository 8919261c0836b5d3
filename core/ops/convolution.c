// Convolution and its two gradients. The gradients of each of the three are the other two.
#include "base/options.h"
#include "ops/windows.h"

#include <inttypes.h>

// ---- As matrix products, one for each group -----------------------------------------------------

typedef struct conv_sizes {
    int64_t groups;
    int64_t inputs;  // channels of a group
    int64_t outputs; // likewise
    int64_t taps;    // elements of a window
    int64_t pixels;  // of the output, over the whole batch
} conv_sizes;

static conv_sizes sizes_of(const op_args *a, const nn_shape *weight, const nn_shape *output)
{
    int64_t groups = a->attribute[NN_WINDOW_GROUPS].integer;
    return (conv_sizes){groups, weight->sizes[1], weight->sizes[0] / groups,
                        sizes_product(weight, 2, 4), sizes_product(output, 0, IMAGE_CHANNELS)};
}

// [groups, pixels, taps * inputs]
static nn_tensor input_matrices(const op_args *a, nn_tensor x, const nn_shape *output,
                                const conv_sizes *s)
{
    nn_tensor windows = reshaped(unfolded(x, a->attribute, output, 0),
                                 NN_SHAPE(s->pixels, s->taps, s->groups, s->inputs));
    return reshaped(moved_axis(windows, 2, 0), NN_SHAPE(s->groups, s->pixels, s->taps * s->inputs));
}

// [groups, outputs, taps * inputs]
static nn_tensor weight_matrices(nn_tensor weight, const conv_sizes *s)
{
    return reshaped(moved_axis(weight, 1, 3), NN_SHAPE(s->groups, s->outputs, s->taps * s->inputs));
}

// [groups, pixels, outputs]
static nn_tensor output_matrices(nn_tensor y, const conv_sizes *s)
{
    return moved_axis(reshaped(y, NN_SHAPE(s->pixels, s->groups, s->outputs)), 1, 0);
}

static void conv_decompose(const op_args *a, nn_tensor *outputs)
{
    const nn_shape *output = &a->result->shape;
    nn_shape weight = type_of(a->input[1]).shape;
    conv_sizes s = sizes_of(a, &weight, output);
    nn_tensor windows = input_matrices(a, a->input[0], output, &s);
    nn_tensor y = multiplied(windows, transposed(weight_matrices(a->input[1], &s)));
    outputs[0] = reshaped(moved_axis(y, 0, 1), *output);
}

static void input_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_shape output = type_of(a->input[0]).shape;
    nn_shape weight = type_of(a->input[1]).shape;
    conv_sizes s = sizes_of(a, &weight, &output);
    nn_tensor upstream = output_matrices(upcast(a->input[0]), &s);
    nn_tensor windows = multiplied(upstream, weight_matrices(upcast(a->input[1]), &s));
    windows = moved_axis(reshaped(windows, NN_SHAPE(s.groups, s.pixels, s.taps, s.inputs)), 0, 2);
    windows = reshaped(windows, NN_SHAPE(output.sizes[0], output.sizes[1], output.sizes[2],
                                         weight.sizes[2], weight.sizes[3], s.groups * s.inputs));
    outputs[0] = nn_cast(folded(windows, a->attribute, a->result->shape), a->result->dtype);
}

static void weight_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    const nn_shape *weight = &a->result->shape;
    nn_shape output = type_of(a->input[1]).shape;
    conv_sizes s = sizes_of(a, weight, &output);
    nn_tensor upstream = transposed(output_matrices(a->input[1], &s));
    nn_tensor sums = multiplied(upstream, input_matrices(a, a->input[0], &output, &s));
    sums = reshaped(sums, NN_SHAPE(weight->sizes[0], weight->sizes[2], weight->sizes[3], s.inputs));
    outputs[0] = moved_axis(sums, 3, 1);
}

// ---- The three kernels --------------------------------------------------------------------------

static void conv_gradient(const op_args *g, nn_tensor *gradients);
static void input_grad_gradient(const op_args *g, nn_tensor *gradients);
static void weight_grad_gradient(const op_args *g, nn_tensor *gradients);

const op_def op_conv = {KERNEL_OP("conv", "dc"), .multiplies = true, .has_epilogue = true,
                        .decompose = conv_decompose, .gradient = conv_gradient};

static const op_def op_input_grad = {KERNEL_OP("conv_input_grad", "dc"), .multiplies = true,
                                     .has_epilogue = true, .decompose = input_grad_decompose,
                                     .gradient = input_grad_gradient};

static const op_def op_weight_grad = {KERNEL_OP("conv_weight_grad", "d"), .multiplies = true,
                                      .has_epilogue = true, .decompose = weight_grad_decompose,
                                      .gradient = weight_grad_gradient};

static void set_gradient(const op_args *g, nn_tensor *gradients, int32_t input, const op_def *op,
                         nn_tensor first, nn_tensor second)
{
    if (g->needed[input])
        gradients[input] =
            add_node(g->nn, op, type_of(g->input[input]), (nn_tensor[]){first, second}, 2,
                     g->attribute, WINDOW_ATTRIBUTES);
}

static void conv_gradient(const op_args *g, nn_tensor *gradients)
{
    set_gradient(g, gradients, 0, &op_input_grad, g->upstream[0], g->input[1]);
    set_gradient(g, gradients, 1, &op_weight_grad, g->input[0], g->upstream[0]);
}

static void input_grad_gradient(const op_args *g, nn_tensor *gradients)
{
    set_gradient(g, gradients, 0, &op_conv, g->upstream[0], g->input[1]);
    set_gradient(g, gradients, 1, &op_weight_grad, g->upstream[0], g->input[0]);
}

static void weight_grad_gradient(const op_args *g, nn_tensor *gradients)
{
    set_gradient(g, gradients, 0, &op_input_grad, g->input[1], g->upstream[0]);
    set_gradient(g, gradients, 1, &op_conv, g->input[0], g->upstream[0]);
}

// ---- Public convolutions ------------------------------------------------------------------------

static const nn_conv_options default_options = {
    .stride = {1, 1}, .padding_end = {-1, -1}, .dilation = {1, 1}, .groups = 1};

void nn_conv_options_init(nn_conv_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

// A call's arguments, checked.
typedef struct convolution {
    bool is_transposed;
    nn_conv_options options;
    image_form form;
    window window;
    nn_shape weight; // with four axes
    nn_shape output; // [N, OH, OW, O]
} convolution;

bool check_conv_weight(nn_context *nn, nn_tensor x, nn_tensor weight, int32_t dimensions,
                       int64_t groups, bool is_transposed)
{
    static const char *const windows[] = {"K", "KH, KW", "KD, KH, KW"};
    tensor_type input = type_of(x);
    tensor_type type;
    if (!read_type(nn, weight, &type) ||
        !check_dtype(nn, "the weight, like the input,", type.dtype, input.dtype))
        return false;
    const int64_t *sizes = type.shape.sizes;
    int64_t channels = input.shape.sizes[input.shape.rank - dimensions - 1];
    if (groups < 1 || groups > INT32_MAX || channels % groups != 0)
        return REFUSE(nn, NN_ERROR_ARGUMENT,
                      "the %" PRId64 " channels of %s do not make %" PRId64 " groups", channels,
                      shape_text(input.shape).text, groups);
    bool fits = is_transposed ? sizes[0] == channels
                              : sizes[0] % groups == 0 && sizes[1] == channels / groups;
    return (type.shape.rank == dimensions + 2 && fits) ||
           REFUSE(nn, NN_ERROR_SHAPE,
                  "the weight %s does not fit the input %s: it must be [%s / groups, %s], with "
                  "C = %" PRId64 " and %" PRId64 " groups",
                  shape_text(type.shape).text, shape_text(input.shape).text,
                  is_transposed ? "C, O" : "O, C", windows[dimensions - 1], channels, groups);
}

static bool read_weight(nn_context *nn, nn_tensor x, nn_tensor weight, convolution *self)
{
    int32_t dimensions = self->form.dimensions;
    int64_t groups = self->options.groups;
    if (!check_conv_weight(nn, x, weight, dimensions, groups, self->is_transposed))
        return false;
    const nn_shape shape = type_of(weight).shape;
    const int64_t *sizes = shape.sizes;
    self->weight =
        NN_SHAPE(sizes[0], sizes[1], dimensions == 2 ? sizes[2] : 1, sizes[dimensions + 1]);
    const nn_conv_options *o = &self->options;
    window_options settings = {sizes + 2, o->stride, o->padding, o->padding_end, o->dilation};
    if (!read_window(nn, &settings, dimensions, &self->window))
        return false;
    self->window.attribute[NN_WINDOW_GROUPS] = integer(groups);
    return true;
}

static bool read_transposed_output(nn_context *nn, convolution *self)
{
    self->output = shape_with_size(self->form.shape, IMAGE_CHANNELS,
                                   self->weight.sizes[1] * self->options.groups);
    for (int32_t i = 0; i < self->form.dimensions; i++) {
        int32_t side = i + 2 - self->form.dimensions;
        if (!read_transposed_size(nn, &self->window, side, self->options.output_padding[i],
                                  &self->output.sizes[IMAGE_HEIGHT + side]))
            return false;
    }
    return true;
}

static bool read_output(nn_context *nn, convolution *self)
{
    if (self->is_transposed)
        return read_transposed_output(nn, self);
    if (self->options.output_padding[0] != 0 ||
        (self->form.dimensions == 2 && self->options.output_padding[1] != 0))
        return REFUSE(nn, NN_ERROR_ARGUMENT, "only a transposed convolution has output padding");
    if (!read_window_counts(nn, &self->window, &self->form, false, &self->output))
        return false;
    self->output.sizes[IMAGE_CHANNELS] = self->weight.sizes[0];
    return true;
}

// Whether each output pixel is the weight matrix times the input pixel at the same place.
static bool is_pointwise(const convolution *self)
{
    bool same = self->options.groups == 1;
    for (int32_t side = 0; side < 2; side++)
        same =
            same && self->window.attribute[NN_WINDOW_SIZE_H + side].integer == 1 &&
            self->window.attribute[NN_WINDOW_STRIDE_H + side].integer == 1 &&
            self->window.attribute[NN_WINDOW_PAD_TOP + side].integer == 0 &&
            self->output.sizes[IMAGE_HEIGHT + side] == self->form.shape.sizes[IMAGE_HEIGHT + side];
    return same;
}

static nn_tensor convolved(const convolution *self, nn_tensor image, nn_tensor weight)
{
    if (is_pointwise(self)) {
        nn_tensor matrix = reshaped(weight, leading_axes(self->weight, 2));
        return nn_matmul(image, self->is_transposed ? matrix : transposed(matrix));
    }
    nn_tensor inputs[] = {image, reshaped(weight, self->weight)};
    return add_node(image.context, self->is_transposed ? &op_input_grad : &op_conv,
                    (tensor_type){type_of(image).dtype, self->output}, inputs, 2,
                    self->window.attribute, WINDOW_ATTRIBUTES);
}

static nn_tensor with_bias(const convolution *self, nn_tensor y, nn_tensor bias)
{
    tensor_type type;
    if (!is_given(bias) || !read_type(y.context, bias, &type))
        return y;
    const int64_t *sizes = self->output.sizes;
    image_form form = {.dimensions = self->form.dimensions};
    nn_shape channels = NN_SHAPE(sizes[IMAGE_CHANNELS]);
    nn_shape sample = NN_SHAPE(sizes[IMAGE_CHANNELS], sizes[IMAGE_HEIGHT], sizes[IMAGE_WIDTH]);
    sample = shape_without_axes(&sample, form.dimensions == 1 ? 1U << 1 : 0);
    if (shape_equal(&type.shape, &sample))
        bias = to_image(bias, &form);
    else if (!shape_equal(&type.shape, &channels))
        fail(y.context, NN_ERROR_SHAPE, "the bias must be %s or %s, but is %s",
             shape_text(channels).text, shape_text(sample).text, shape_text(type.shape).text);
    return nn_add(y, cast_like(bias, y));
}

static nn_tensor build_convolution(const char *name, int32_t dimensions, bool is_transposed,
                                   nn_tensor x, nn_tensor weight, nn_tensor bias,
                                   const nn_conv_options *options)
{
    call c = call_begin(x.context ? x.context : weight.context, name);
    convolution self = {.is_transposed = is_transposed, .options = default_options};
    sized_read(&self.options, sizeof self.options, options);
    x = autocast(x);
    weight = autocast(weight);
    if (!read_image_form(c.nn, x, dimensions, &self.form) || !read_weight(c.nn, x, weight, &self) ||
        !read_output(c.nn, &self))
        return call_abandon(c);
    nn_tensor y = convolved(&self, to_image(x, &self.form), weight);
    return call_return(c, from_image(with_bias(&self, y, bias), &self.form));
}

nn_tensor nn_conv1d(nn_tensor x, nn_tensor weight, nn_tensor bias, const nn_conv_options *options)
{
    return build_convolution("conv1d", 1, false, x, weight, bias, options);
}

nn_tensor nn_conv2d(nn_tensor x, nn_tensor weight, nn_tensor bias, const nn_conv_options *options)
{
    return build_convolution("conv2d", 2, false, x, weight, bias, options);
}

nn_tensor nn_conv_transpose1d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                              const nn_conv_options *options)
{
    return build_convolution("conv_transpose1d", 1, true, x, weight, bias, options);
}

nn_tensor nn_conv_transpose2d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                              const nn_conv_options *options)
{
    return build_convolution("conv_transpose2d", 2, true, x, weight, bias, options);
}
