// The built-in layers. Their variables have PyTorch's names, shapes and starting values.
//
// Each is in f32 and in training mode at first. A failure returns NULL. Options may be NULL.
#ifndef NNGRAD_LAYERS_H
#define NNGRAD_LAYERS_H

#include <nngrad/functional.h>
#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Containers ---------------------------------------------------------------------------------

// Runs its children in order; see nn_append. With none it returns its input.
NN_API nn_layer *nn_sequential(nn_context *nn);

// main(x) + skip(x), with the children "main" and "skip". A NULL `skip` stands for x itself.
NN_API nn_layer *nn_residual_layer(nn_context *nn, nn_layer *main, nn_layer *skip);

// ---- Linear and embedding -----------------------------------------------------------------------

typedef struct nn_linear_options {
    size_t size;
    bool bias; // default true
} nn_linear_options;

NN_API void nn_linear_options_init(nn_linear_options *options, size_t size);

// [..., inputs] to [..., outputs], with "weight" [outputs, inputs] and "bias" [outputs]. A weight
// that is held in 16 bits takes f32 inputs too.
NN_API nn_layer *nn_linear(nn_context *nn, int64_t inputs, int64_t outputs,
                           const nn_linear_options *options);

// The same from a weight and a bias or NN_NO_TENSOR. A variable is shared; any other is copied.
NN_API nn_layer *nn_linear_from(nn_tensor weight, nn_tensor bias);

typedef struct nn_embedding_options {
    size_t size;
    int64_t padding_index; // this row starts as zeros and gets no gradient; default -1: none
} nn_embedding_options;

NN_API void nn_embedding_options_init(nn_embedding_options *options, size_t size);

// Indices [...] to [..., width], with "weight" [count, width].
NN_API nn_layer *nn_embedding_layer(nn_context *nn, int64_t count, int64_t width,
                                    const nn_embedding_options *options);

// ---- Convolution and pooling --------------------------------------------------------------------

typedef enum nn_conv_bias {
    NN_BIAS_NONE = 0,
    NN_BIAS_CHANNEL = 1, // [outputs]
    NN_BIAS_POSITION = 2 // [outputs, output_size...]
} nn_conv_bias;

// The fields up to `groups` are those of nn_conv_options.
typedef struct nn_conv_layer_options {
    size_t size;
    int64_t stride[2];
    int64_t padding[2];
    int64_t padding_end[2];
    int64_t dilation[2];
    int64_t output_padding[2];
    int64_t groups;
    int64_t output_size[2]; // only for NN_BIAS_POSITION
    nn_conv_bias bias;      // default NN_BIAS_CHANNEL
} nn_conv_layer_options;

NN_API void nn_conv_layer_options_init(nn_conv_layer_options *options, size_t size);

// From `inputs` to `outputs` channels, through a window of this size. Each has "weight" and "bias".
NN_API nn_layer *nn_conv1d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t length,
                                 const nn_conv_layer_options *options);
NN_API nn_layer *nn_conv2d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t height,
                                 int64_t width, const nn_conv_layer_options *options);
NN_API nn_layer *nn_conv_transpose1d_layer(nn_context *nn, int64_t inputs, int64_t outputs,
                                           int64_t length, const nn_conv_layer_options *options);
NN_API nn_layer *nn_conv_transpose2d_layer(nn_context *nn, int64_t inputs, int64_t outputs,
                                           int64_t height, int64_t width,
                                           const nn_conv_layer_options *options);

// Each runs the op of its name.
NN_API nn_layer *nn_max_pool1d_layer(nn_context *nn, int64_t length,
                                     const nn_pool_options *options);
NN_API nn_layer *nn_max_pool2d_layer(nn_context *nn, int64_t height, int64_t width,
                                     const nn_pool_options *options);
NN_API nn_layer *nn_avg_pool1d_layer(nn_context *nn, int64_t length,
                                     const nn_pool_options *options);
NN_API nn_layer *nn_avg_pool2d_layer(nn_context *nn, int64_t height, int64_t width,
                                     const nn_pool_options *options);
NN_API nn_layer *nn_adaptive_avg_pool1d_layer(nn_context *nn, int64_t length);
NN_API nn_layer *nn_adaptive_avg_pool2d_layer(nn_context *nn, int64_t height, int64_t width);

// The fields up to `groups` are those of nn_conv3d_options.
typedef struct nn_conv3d_layer_options {
    size_t size;
    int64_t stride[3];
    int64_t padding[3];
    int64_t padding_end[3];
    int64_t dilation[3];
    int64_t output_padding[3];
    int64_t groups;
    bool bias; // default true
} nn_conv3d_layer_options;

NN_API void nn_conv3d_layer_options_init(nn_conv3d_layer_options *options, size_t size);

// The same layers for volumes.
NN_API nn_layer *nn_conv3d_layer(nn_context *nn, int64_t inputs, int64_t outputs, int64_t depth,
                                 int64_t height, int64_t width,
                                 const nn_conv3d_layer_options *options);
NN_API nn_layer *nn_conv_transpose3d_layer(nn_context *nn, int64_t inputs, int64_t outputs,
                                           int64_t depth, int64_t height, int64_t width,
                                           const nn_conv3d_layer_options *options);
NN_API nn_layer *nn_max_pool3d_layer(nn_context *nn, int64_t depth, int64_t height, int64_t width,
                                     const nn_pool3d_options *options);
NN_API nn_layer *nn_avg_pool3d_layer(nn_context *nn, int64_t depth, int64_t height, int64_t width,
                                     const nn_pool3d_options *options);
NN_API nn_layer *nn_adaptive_avg_pool3d_layer(nn_context *nn, int64_t depth, int64_t height,
                                              int64_t width);

// ---- Activations and shapes ---------------------------------------------------------------------

// Runs a function of one tensor. With nn_relu, nn_gelu, nn_gelu_tanh, nn_silu, nn_sigmoid, nn_tanh,
// nn_softplus, nn_step or nn_sin, the layer is built in, and its kind is "relu" and so on.
NN_API nn_layer *nn_activation(nn_context *nn, nn_tensor (*function)(nn_tensor x));

// Each runs the op of its name.
NN_API nn_layer *nn_leaky_relu_layer(nn_context *nn, double slope);
NN_API nn_layer *nn_elu_layer(nn_context *nn, double alpha);
NN_API nn_layer *nn_softmax_layer(nn_context *nn, int32_t axis);
NN_API nn_layer *nn_log_softmax_layer(nn_context *nn, int32_t axis);
NN_API nn_layer *nn_dropout_layer(nn_context *nn, double probability);

// With "weight" [slopes], at first 0.25: one slope, or one for each channel.
NN_API nn_layer *nn_prelu_layer(nn_context *nn, int64_t slopes);

// [N, ...] to [N, the other sizes multiplied], and to [N, the sample's sizes...].
NN_API nn_layer *nn_flatten_layer(nn_context *nn);
NN_API nn_layer *nn_reshape_layer(nn_context *nn, nn_shape sample);

// ---- Norms --------------------------------------------------------------------------------------

typedef struct nn_norm_options {
    size_t size;
    double epsilon;  // default 1e-5, also for RMS norm
    double momentum; // batch norm: the weight of a batch in the running statistics; default 0.1
    bool affine;     // whether there is a "weight", and may be a "bias"; default true
    bool bias;       // default true; RMS norm has none
} nn_norm_options;

NN_API void nn_norm_options_init(nn_norm_options *options, size_t size);

// For [N, channels, ...]. Its buffers are "running_mean", "running_var" and "num_batches_tracked".
NN_API nn_layer *nn_batch_norm_layer(nn_context *nn, int64_t channels,
                                     const nn_norm_options *options);
NN_API nn_layer *nn_group_norm_layer(nn_context *nn, int64_t groups, int64_t channels,
                                     const nn_norm_options *options);

// Over the last axes, which have this shape.
NN_API nn_layer *nn_layer_norm_layer(nn_context *nn, nn_shape shape,
                                     const nn_norm_options *options);
NN_API nn_layer *nn_rms_norm_layer(nn_context *nn, nn_shape shape, const nn_norm_options *options);

// (x - mean) / deviation, with both as buffers of one shape: keeps nn_zscore's result in a model.
NN_API nn_layer *nn_standardize_layer(nn_tensor mean, nn_tensor deviation);

// ---- Recurrent layers ---------------------------------------------------------------------------

typedef enum nn_nonlinearity { NN_RNN_TANH = 0, NN_RNN_RELU = 1 } nn_nonlinearity;

typedef struct nn_recurrent_options {
    size_t size;
    int64_t layers; // stacked; default 1
    double dropout; // between them; default 0
    bool bias;      // default true
    bool bidirectional;
    bool batch_first; // default true, unlike PyTorch. False: input and output are [T, N, ...]
    int32_t unused;
    nn_nonlinearity nonlinearity; // only of nn_rnn_layer; default tanh
} nn_recurrent_options;

NN_API void nn_recurrent_options_init(nn_recurrent_options *options, size_t size);

// Inputs: "input" [N, T, inputs]; optional "hidden" and "cell" [layers * directions, N, width],
// zeros if left out; optional integer "lengths" [N]. Outputs: "output" [N, T, directions * width],
// zero past a sample's length, and the last "hidden" and "cell". Only an LSTM has a "cell".
NN_API nn_layer *nn_lstm_layer(nn_context *nn, int64_t inputs, int64_t width,
                               const nn_recurrent_options *options);
NN_API nn_layer *nn_rnn_layer(nn_context *nn, int64_t inputs, int64_t width,
                              const nn_recurrent_options *options);
NN_API nn_layer *nn_gru_layer(nn_context *nn, int64_t inputs, int64_t width,
                              const nn_recurrent_options *options);

// ---- Attention ----------------------------------------------------------------------------------

typedef struct nn_transformer_options {
    size_t size;
    int64_t key_heads;  // fewer than `heads` for grouped attention; default 0: as many
    double dropout;     // default 0
    double rotary_base; // above 0: rotary position embedding of queries and keys; default 0
    bool bias;          // default true
    bool causal;        // a position sees only itself and earlier ones
    // Only for a block.
    bool norm_first;                      // norms before the branches, as in GPT; default false
    double epsilon;                       // of the norms; default 1e-5
    nn_tensor (*activation)(nn_tensor x); // default nn_relu
    // For both again, as in nn_attention_options; default 0: none.
    int64_t window;
    double soft_cap;
} nn_transformer_options;

NN_API void nn_transformer_options_init(nn_transformer_options *options, size_t size);

// PyTorch's MultiheadAttention, batch first. Inputs: "query" [N, T, width]; optional "key" and
// "value" [N, S, width], which default to the input before them; optional "mask", "bias" and
// "sequences" as in nn_attention_options. A bool mask is true where a query may look. The output is
// [N, T, width].
NN_API nn_layer *nn_attention_layer(nn_context *nn, int64_t width, int64_t heads,
                                    const nn_transformer_options *options);

// A transformer block, PyTorch's TransformerEncoderLayer: self-attention, then a feed-forward
// network of width `hidden`. Inputs: "input" [N, T, width] and attention's last three.
NN_API nn_layer *nn_transformer_layer(nn_context *nn, int64_t width, int64_t heads, int64_t hidden,
                                      const nn_transformer_options *options);

// Gives every attention layer in the model an empty key-value cache, for sampling: from now on a
// call takes only the new positions, and they see the earlier ones too. A mask then covers all
// `capacity` keys, and going past them is an error. The shapes stay the same from step to step, so
// a step can be compiled. No gradient flows through the cache. A capacity of 0 removes it.
NN_API nn_status nn_set_cache(nn_layer *model, int64_t batch, int64_t capacity);

#ifdef __cplusplus
}
#endif

#endif
