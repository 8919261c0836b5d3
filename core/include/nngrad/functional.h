// The ops of neural networks: convolution, pooling, activations, norms, attention, losses.
//
// They follow the rules at the top of ops.h. Images are [N, C, H, W], signals [N, C, L] and volumes
// [N, C, D, H, W]; the batch axis may be left out. A weight or bias that is called optional may be
// NN_NO_TENSOR.
#ifndef NNGRAD_FUNCTIONAL_H
#define NNGRAD_FUNCTIONAL_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Convolution --------------------------------------------------------------------------------

// Pairs are {height, width}. A 1-D op reads only the first of each.
typedef struct nn_conv_options {
    size_t size;
    int64_t stride[2];         // default 1
    int64_t padding[2];        // zeros at both ends
    int64_t padding_end[2];    // at the bottom and right, if that differs; default -1: the same
    int64_t dilation[2];       // default 1
    int64_t output_padding[2]; // only transposed: more rows and columns at the end
    int64_t groups;            // default 1; the number of channels for a depthwise convolution
} nn_conv_options;

NN_API void nn_conv_options_init(nn_conv_options *options, size_t size);

// Cross-correlates x with weight [O, C / groups, KH, KW], or [O, C / groups, K] in 1-D. The
// optional bias is [O], or has the shape of one output sample for a bias at each position.
NN_API nn_tensor nn_conv1d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                           const nn_conv_options *options);
NN_API nn_tensor nn_conv2d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                           const nn_conv_options *options);

// The gradient of a convolution with respect to its input. The weight is [C, O / groups, ...].
NN_API nn_tensor nn_conv_transpose1d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                                     const nn_conv_options *options);
NN_API nn_tensor nn_conv_transpose2d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                                     const nn_conv_options *options);

// ---- Pooling ------------------------------------------------------------------------------------

// Pairs are {height, width}. A 1-D op reads only the first of each.
typedef struct nn_pool_options {
    size_t size;
    int64_t stride[2];      // default 0: the window's size
    int64_t padding[2];     // at both ends
    int64_t padding_end[2]; // at the bottom and right, if that differs; default -1: the same
    int64_t dilation[2];    // default 1
    bool ceil_mode;         // keeps a last window that starts in the image but reaches past its end
    bool count_padding;     // whether padding counts in an average's divisor; default true
} nn_pool_options;

NN_API void nn_pool_options_init(nn_pool_options *options, size_t size);

// The maximum of each window, or its first NaN. The first of equal maxima gets the gradient.
NN_API nn_tensor nn_max_pool1d(nn_tensor x, int64_t length, const nn_pool_options *options);
NN_API nn_tensor nn_max_pool2d(nn_tensor x, int64_t height, int64_t width,
                               const nn_pool_options *options);

// Where each of those maxima is in its plane: h * W + w. Values and indices cost one pass together.
NN_API nn_tensor nn_max_pool1d_indices(nn_tensor x, int64_t length, const nn_pool_options *options);
NN_API nn_tensor nn_max_pool2d_indices(nn_tensor x, int64_t height, int64_t width,
                                       const nn_pool_options *options);

// Planes of zeros of this size, with each element of x at its index.
NN_API nn_tensor nn_max_unpool1d(nn_tensor x, nn_tensor indices, int64_t length);
NN_API nn_tensor nn_max_unpool2d(nn_tensor x, nn_tensor indices, int64_t height, int64_t width);

// The mean of each window.
NN_API nn_tensor nn_avg_pool1d(nn_tensor x, int64_t length, const nn_pool_options *options);
NN_API nn_tensor nn_avg_pool2d(nn_tensor x, int64_t height, int64_t width,
                               const nn_pool_options *options);

// Means over windows that are chosen so that the result has this size.
NN_API nn_tensor nn_adaptive_avg_pool1d(nn_tensor x, int64_t length);
NN_API nn_tensor nn_adaptive_avg_pool2d(nn_tensor x, int64_t height, int64_t width);

// ---- Volumes ------------------------------------------------------------------------------------

// nn_conv_options, with triples {depth, height, width}.
typedef struct nn_conv3d_options {
    size_t size;
    int64_t stride[3];
    int64_t padding[3];
    int64_t padding_end[3];
    int64_t dilation[3];
    int64_t output_padding[3];
    int64_t groups;
} nn_conv3d_options;

NN_API void nn_conv3d_options_init(nn_conv3d_options *options, size_t size);

// As in 2-D, with weight [O, C / groups, KD, KH, KW], or [C, O / groups, KD, KH, KW] if transposed.
// The optional bias is [O].
NN_API nn_tensor nn_conv3d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                           const nn_conv3d_options *options);
NN_API nn_tensor nn_conv_transpose3d(nn_tensor x, nn_tensor weight, nn_tensor bias,
                                     const nn_conv3d_options *options);

// nn_pool_options, with triples {depth, height, width}.
typedef struct nn_pool3d_options {
    size_t size;
    int64_t stride[3];
    int64_t padding[3];
    int64_t padding_end[3];
    int64_t dilation[3];
    bool ceil_mode;
    bool count_padding;
} nn_pool3d_options;

NN_API void nn_pool3d_options_init(nn_pool3d_options *options, size_t size);

// Each as in 2-D. An index is (d * H + h) * W + w.
NN_API nn_tensor nn_max_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                               const nn_pool3d_options *options);
NN_API nn_tensor nn_max_pool3d_indices(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                                       const nn_pool3d_options *options);
NN_API nn_tensor nn_max_unpool3d(nn_tensor x, nn_tensor indices, int64_t depth, int64_t height,
                                 int64_t width);
NN_API nn_tensor nn_avg_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                               const nn_pool3d_options *options);
NN_API nn_tensor nn_adaptive_avg_pool3d(nn_tensor x, int64_t depth, int64_t height, int64_t width);

// ---- Sampling -----------------------------------------------------------------------------------

typedef enum nn_sample_mode {
    NN_SAMPLE_LINEAR = 0,  // bilinear, or trilinear
    NN_SAMPLE_NEAREST = 1, // halves go to the even pixel
    NN_SAMPLE_CUBIC = 2    // cubic convolution with a = -0.75
} nn_sample_mode;

// What lies outside the image.
typedef enum nn_sample_padding {
    NN_OUTSIDE_ZEROS = 0,
    NN_OUTSIDE_BORDER = 1,
    NN_OUTSIDE_REFLECTION = 2
} nn_sample_padding;

typedef struct nn_grid_sample_options {
    size_t size;
    nn_sample_mode mode;
    nn_sample_padding padding;
    bool align_corners; // -1 and 1 are the centres of the outer pixels; default: their outer edges
} nn_grid_sample_options;

NN_API void nn_grid_sample_options_init(nn_grid_sample_options *options, size_t size);

// Reads x [N, C, H, W] at the points of grid [N, OH, OW, 2], and gives [N, C, OH, OW]; or x
// [N, C, D, H, W] at grid [N, OD, OH, OW, 3]. A point is (x, y) or (x, y, z), so it starts with the
// last axis, and runs from -1 to 1 across the image. The grid may have any float dtype.
NN_API nn_tensor nn_grid_sample(nn_tensor x, nn_tensor grid, const nn_grid_sample_options *options);

// ---- Activations --------------------------------------------------------------------------------

NN_API nn_tensor nn_step(nn_tensor x); // 1 where x > 0, else 0
NN_API nn_tensor nn_relu(nn_tensor x);
NN_API nn_tensor nn_leaky_relu(nn_tensor x, double slope);
NN_API nn_tensor nn_prelu(nn_tensor x, nn_tensor slopes); // one slope, or one for each of axis 1
NN_API nn_tensor nn_elu(nn_tensor x, double alpha);
NN_API nn_tensor nn_gelu(nn_tensor x);      // the exact form, with erf
NN_API nn_tensor nn_gelu_tanh(nn_tensor x); // the approximation with tanh
NN_API nn_tensor nn_silu(nn_tensor x);
NN_API nn_tensor nn_sigmoid(nn_tensor x);
NN_API nn_tensor nn_softplus(nn_tensor x); // log(1 + exp(x))
NN_API nn_tensor nn_softmax(nn_tensor x, int32_t axis);
NN_API nn_tensor nn_log_softmax(nn_tensor x, int32_t axis);

// ---- Norms --------------------------------------------------------------------------------------

// Each is (x - mean) / sqrt(variance + epsilon) * weight + bias. Weight and bias are optional.

// For x [N, C, ...], with given statistics, as in evaluation. All other tensors are [C].
NN_API nn_tensor nn_batch_norm(nn_tensor x, nn_tensor mean, nn_tensor variance, nn_tensor weight,
                               nn_tensor bias, double epsilon);

// The same with the batch's own statistics, as in training: one value a channel is an error.
// `mean` and `variance`, unless NULL, get what running statistics need: constants [C], the variance
// unbiased, and f32 for bf16 and f16.
NN_API nn_tensor nn_batch_norm_training(nn_tensor x, nn_tensor weight, nn_tensor bias,
                                        double epsilon, nn_tensor *mean, nn_tensor *variance);

// Over the last `axis_count` axes, whose sizes weight and bias have. RMS norm takes the mean as 0.
NN_API nn_tensor nn_layer_norm(nn_tensor x, int32_t axis_count, nn_tensor weight, nn_tensor bias,
                               double epsilon);
NN_API nn_tensor nn_rms_norm(nn_tensor x, int32_t axis_count, nn_tensor weight, double epsilon);

// For x [N, C, ...], over each sample's groups of C / groups channels. Weight and bias are [C].
// With C groups, this is instance norm.
NN_API nn_tensor nn_group_norm(nn_tensor x, int64_t groups, nn_tensor weight, nn_tensor bias,
                               double epsilon);

// x / max(norm of this order along the axis, epsilon).
NN_API nn_tensor nn_normalize(nn_tensor x, double order, int32_t axis, double epsilon);

// In training, zeroes each element with this probability and scales the others up. Otherwise x.
NN_API nn_tensor nn_dropout(nn_tensor x, double probability, bool training);

// ---- Attention ----------------------------------------------------------------------------------

typedef struct nn_attention_options {
    size_t size;
    // Optional; broadcasts to [..., H, Tq, Tk]. Bool: true where a query may look. Float: added to
    // the scores.
    nn_tensor mask;
    double scale;          // of the scores. Default NaN: 1 / sqrt(D)
    double dropout;        // probability, as for nn_dropout of the weights; default 0
    int64_t causal_offset; // with a key-value cache: the number of keys before the first query
    bool causal;           // query i sees only the keys up to i + causal_offset
    // Optional; a second mask, such as a learned one. The two are never added up in memory.
    nn_tensor bias;
    // Optional integers that broadcast to [..., T], for sequences that are packed end to end, where
    // T = Tq = Tk. Equal neighbours are one sequence, and a query sees only the keys of its own.
    nn_tensor sequences;
    // Above 0: query i sees only the keys that are fewer than this many from i + causal_offset.
    int64_t window;
    // Above 0: before the masks, each score s becomes soft_cap * tanh(s / soft_cap).
    double soft_cap;
} nn_attention_options;

NN_API void nn_attention_options_init(nn_attention_options *options, size_t size);

// softmax(scale * q k' + mask) v for q [..., H, Tq, D], k [..., Hk, Tk, D], v [..., Hk, Tk, Dv].
// Hk divides H: neighbouring heads share keys. Rank 2 is one head. A query that sees no key gives
// zeros. Keys that `causal`, `window` or `sequences` hide take no time, unlike those of a mask.
NN_API nn_tensor nn_attention(nn_tensor q, nn_tensor k, nn_tensor v,
                              const nn_attention_options *options);

// Rotary position embedding of x [..., T, D], where row t is at position `first_position` + t.
// Pair i turns by position * base^(-2i / D); `base` is often 10000. It is elements i and i + D / 2
// (as in Hugging Face's Llama), or 2i and 2i + 1 if interleaved.
NN_API nn_tensor nn_rotary(nn_tensor x, int64_t first_position, double base, bool interleaved);

// The same with angles of your own, for x [..., D]: their cosines and sines broadcast to
// [..., D / 2]. The result has x's shape and dtype.
NN_API nn_tensor nn_rotate_pairs(nn_tensor x, nn_tensor cosine, nn_tensor sine, bool interleaved);

// ---- Losses -------------------------------------------------------------------------------------

typedef enum nn_loss_reduction {
    NN_LOSS_MEAN = 0,
    NN_LOSS_SUM = 1,
    NN_LOSS_NONE = 2
} nn_loss_reduction;

// Setting a field that a loss has no use for is an error.
typedef struct nn_loss_options {
    size_t size;
    nn_loss_reduction reduction;
    // Optional. In cross-entropy and NLL: one for each class. Elsewhere it broadcasts to the
    // elements' losses and multiplies them.
    nn_tensor weight;
    nn_tensor positive_weight; // optional, in BCE: multiplies the term of the positive class
    int64_t ignore_index;      // cross-entropy and NLL: a target that counts for nothing; -100
    double label_smoothing;    // cross-entropy: the share that goes evenly to all classes; 0
    double delta;              // Huber: where the loss turns linear; 1
} nn_loss_options;

NN_API void nn_loss_options_init(nn_loss_options *options, size_t size);

// Prediction and target have one shape: [N, 1] against [N] is an error, not a broadcast.
NN_API nn_tensor nn_mse_loss(nn_tensor prediction, nn_tensor target,
                             const nn_loss_options *options);
NN_API nn_tensor nn_mae_loss(nn_tensor prediction, nn_tensor target,
                             const nn_loss_options *options);
NN_API nn_tensor nn_huber_loss(nn_tensor prediction, nn_tensor target,
                               const nn_loss_options *options);

// Binary cross-entropy. From probabilities, each logarithm is at least -100.
NN_API nn_tensor nn_bce_loss(nn_tensor probabilities, nn_tensor target,
                             const nn_loss_options *options);
NN_API nn_tensor nn_bce_with_logits_loss(nn_tensor logits, nn_tensor target,
                                         const nn_loss_options *options);

// For logits [C], [N, C] or [N, C, ...]. The target holds class indices, and lacks the class axis;
// or it holds float distributions, in the logits' shape. With indices, the mean is over the weights
// of the targets that count, and is 0 if there are none.
NN_API nn_tensor nn_cross_entropy(nn_tensor logits, nn_tensor target,
                                  const nn_loss_options *options);

// The cross-entropy of the logits x weight', for x [..., in], weight [classes, in] and class
// indices [...]. The logits are made 256 MiB or less at a time, so they never exist whole. The
// result is the mean or the sum, in f32, or f64 for f64. Of the other options it takes only
// ignore_index.
NN_API nn_tensor nn_affine_cross_entropy(nn_tensor x, nn_tensor weight, nn_tensor target,
                                         const nn_loss_options *options);

// As nn_cross_entropy, from log-probabilities, with class indices.
NN_API nn_tensor nn_nll_loss(nn_tensor log_probabilities, nn_tensor target,
                             const nn_loss_options *options);

#ifdef __cplusplus
}
#endif

#endif
