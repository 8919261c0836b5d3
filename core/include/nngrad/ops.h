// General ops on tensors: creation, arithmetic, logic, reductions, shapes, indexing, products.
//
// Each op checks its arguments at once and returns a new handle in the current scope; on failure
// it fails the context and returns an invalid handle. Broadcasting and dtype promotion are
// PyTorch's. A negative axis counts from the end. Indices that an op returns are i64, or i32 on a
// device without i64; indices that it takes are either.
#ifndef NNGRAD_OPS_H
#define NNGRAD_OPS_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Creation -----------------------------------------------------------------------------------

// A plain number, like one in Python: it takes the dtype of the tensor that it is combined with,
// unrounded until then. An element-wise op on plain numbers gives another, computed in f64 if the
// device has that. Alone it is f32, or an index. A new value needs no new plan.
NN_API nn_tensor nn_scalar(nn_context *nn, double value);
NN_API nn_tensor nn_integer(nn_context *nn, int64_t value);

// One value everywhere. These take no memory until they are stored.
NN_API nn_tensor nn_zeros(nn_context *nn, nn_dtype dtype, nn_shape shape);
NN_API nn_tensor nn_ones(nn_context *nn, nn_dtype dtype, nn_shape shape);
NN_API nn_tensor nn_full(nn_context *nn, nn_dtype dtype, nn_shape shape, double value);
NN_API nn_tensor nn_zeros_like(nn_tensor x);
NN_API nn_tensor nn_ones_like(nn_tensor x);

// start, start + step, ... up to but without `stop`.
NN_API nn_tensor nn_arange(nn_context *nn, nn_dtype dtype, double start, double stop, double step);

// `count` evenly spaced values, with both ends.
NN_API nn_tensor nn_linspace(nn_context *nn, nn_dtype dtype, double start, double stop,
                             int64_t count);

// [rows, columns], with ones on the diagonal.
NN_API nn_tensor nn_eye(nn_context *nn, nn_dtype dtype, int64_t rows, int64_t columns);

// [indices' sizes..., classes]. An index outside [0, classes) is an error at run time.
NN_API nn_tensor nn_one_hot(nn_tensor indices, int64_t classes, nn_dtype dtype);

// A square matrix with x's elements on a diagonal: 0 is the main one, 1 the one above.
NN_API nn_tensor nn_diagflat(nn_tensor x, int64_t diagonal);

// Floats become integers by truncation. The gradient passes between float dtypes.
NN_API nn_tensor nn_cast(nn_tensor x, nn_dtype dtype);

// The same value, through which no gradient flows.
NN_API nn_tensor nn_detach(nn_tensor x);

// ---- Arithmetic ---------------------------------------------------------------------------------

NN_API nn_tensor nn_add(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_sub(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_mul(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_div(nn_tensor a, nn_tensor b); // integers divide as f32
NN_API nn_tensor nn_pow(nn_tensor base, nn_tensor exponent);

// The quotient rounded down, and the remainder that goes with it, which has b's sign (Python's //
// and %). An integer divided by zero gives 0.
NN_API nn_tensor nn_floor_div(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_mod(nn_tensor a, nn_tensor b);

// The quotient rounded towards zero, and its remainder, which has a's sign (as in C).
NN_API nn_tensor nn_trunc_div(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_fmod(nn_tensor a, nn_tensor b);

// Short for nn_add(x, nn_scalar(nn, value)), and so on.
NN_API nn_tensor nn_add_scalar(nn_tensor x, double value);
NN_API nn_tensor nn_sub_scalar(nn_tensor x, double value);
NN_API nn_tensor nn_mul_scalar(nn_tensor x, double value);
NN_API nn_tensor nn_div_scalar(nn_tensor x, double value);
NN_API nn_tensor nn_pow_scalar(nn_tensor x, double exponent);

NN_API nn_tensor nn_neg(nn_tensor x);
NN_API nn_tensor nn_reciprocal(nn_tensor x);
NN_API nn_tensor nn_square(nn_tensor x);
NN_API nn_tensor nn_sqrt(nn_tensor x);
NN_API nn_tensor nn_rsqrt(nn_tensor x);
NN_API nn_tensor nn_abs(nn_tensor x);
NN_API nn_tensor nn_sign(nn_tensor x); // 0 for NaN
NN_API nn_tensor nn_floor(nn_tensor x);
NN_API nn_tensor nn_ceil(nn_tensor x);
NN_API nn_tensor nn_trunc(nn_tensor x);
NN_API nn_tensor nn_round(nn_tensor x); // halves go to the even neighbour

// NaN if either is NaN. Equal arguments share the gradient.
NN_API nn_tensor nn_minimum(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_maximum(nn_tensor a, nn_tensor b);

// min(max(x, low), high). A bound may be NN_NO_TENSOR, or infinite. At a bound, x gets the
// gradient.
NN_API nn_tensor nn_clip(nn_tensor x, nn_tensor low, nn_tensor high);
NN_API nn_tensor nn_clip_scalar(nn_tensor x, double low, double high);

// a where the bool condition holds, else b. It selects: a NaN on the other side does not show.
NN_API nn_tensor nn_where(nn_tensor condition, nn_tensor a, nn_tensor b);

// ---- Functions ----------------------------------------------------------------------------------

// Integers and bools give f32.
NN_API nn_tensor nn_exp(nn_tensor x);
NN_API nn_tensor nn_exp2(nn_tensor x);
NN_API nn_tensor nn_expm1(nn_tensor x);
NN_API nn_tensor nn_log(nn_tensor x);
NN_API nn_tensor nn_log2(nn_tensor x);
NN_API nn_tensor nn_log10(nn_tensor x);
NN_API nn_tensor nn_log1p(nn_tensor x);
NN_API nn_tensor nn_sin(nn_tensor x);
NN_API nn_tensor nn_cos(nn_tensor x);
NN_API nn_tensor nn_tan(nn_tensor x);
NN_API nn_tensor nn_asin(nn_tensor x);
NN_API nn_tensor nn_acos(nn_tensor x);
NN_API nn_tensor nn_atan(nn_tensor x);
NN_API nn_tensor nn_atan2(nn_tensor y, nn_tensor x);
NN_API nn_tensor nn_sinh(nn_tensor x);
NN_API nn_tensor nn_cosh(nn_tensor x);
NN_API nn_tensor nn_tanh(nn_tensor x);
NN_API nn_tensor nn_asinh(nn_tensor x);
NN_API nn_tensor nn_acosh(nn_tensor x);
NN_API nn_tensor nn_atanh(nn_tensor x);
NN_API nn_tensor nn_erf(nn_tensor x);
NN_API nn_tensor nn_lgamma(nn_tensor x);
NN_API nn_tensor nn_digamma(nn_tensor x);

// ---- Logic --------------------------------------------------------------------------------------

// Each gives bool. Only nn_not_equal holds for NaN.
NN_API nn_tensor nn_equal(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_not_equal(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_less(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_less_equal(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_greater(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_greater_equal(nn_tensor a, nn_tensor b);

// Any number but zero is true.
NN_API nn_tensor nn_and(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_or(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_xor(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_not(nn_tensor x);

NN_API nn_tensor nn_isnan(nn_tensor x);
NN_API nn_tensor nn_isinf(nn_tensor x);
NN_API nn_tensor nn_isfinite(nn_tensor x);

// ---- Bits ---------------------------------------------------------------------------------------

// On integers, in two's complement, and on bools.
NN_API nn_tensor nn_bitwise_and(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_bitwise_or(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_bitwise_xor(nn_tensor a, nn_tensor b);
NN_API nn_tensor nn_bitwise_not(nn_tensor x);

// x << count and x >> count, on integers. A shift to the right keeps the sign. A count that is
// negative, or at least the dtype's width, shifts every bit out.
NN_API nn_tensor nn_bitwise_left_shift(nn_tensor x, nn_tensor count);
NN_API nn_tensor nn_bitwise_right_shift(nn_tensor x, nn_tensor count);

// ---- Reductions ---------------------------------------------------------------------------------

// Each reduces over NN_AXES(...) or NN_ALL_AXES; a count of 0 reduces nothing. With `keep`, the
// reduced axes stay with size 1.

// Integers and bools give i64, or i32 on a device without it.
NN_API nn_tensor nn_sum(nn_tensor x, nn_axes axes, bool keep);
NN_API nn_tensor nn_prod(nn_tensor x, nn_axes axes, bool keep);

// Integers and bools give f32.
NN_API nn_tensor nn_mean(nn_tensor x, nn_axes axes, bool keep);
NN_API nn_tensor nn_logsumexp(nn_tensor x, nn_axes axes, bool keep);

// The sum of squared deviations over (count - correction): 0 for a population, 1 for a sample.
NN_API nn_tensor nn_variance(nn_tensor x, nn_axes axes, double correction, bool keep);

// The vector norm of this order: 1, 2, INFINITY, or any other; 0 counts what is not zero.
NN_API nn_tensor nn_norm(nn_tensor x, double order, nn_axes axes, bool keep);

// NaN if any element is. Equal extremes share the gradient. An empty axis is an error.
NN_API nn_tensor nn_min(nn_tensor x, nn_axes axes, bool keep);
NN_API nn_tensor nn_max(nn_tensor x, nn_axes axes, bool keep);

// The row-major position, over these axes, of the first extreme or the first NaN.
NN_API nn_tensor nn_argmin(nn_tensor x, nn_axes axes, bool keep);
NN_API nn_tensor nn_argmax(nn_tensor x, nn_axes axes, bool keep);

NN_API nn_tensor nn_any(nn_tensor x, nn_axes axes, bool keep);
NN_API nn_tensor nn_all(nn_tensor x, nn_axes axes, bool keep);

// The running sum along an axis, with the dtype that nn_sum gives.
NN_API nn_tensor nn_cumsum(nn_tensor x, int32_t axis);

// Equal elements keep their order, and NaN counts as the largest.
NN_API nn_tensor nn_sort(nn_tensor x, int32_t axis, bool descending);
NN_API nn_tensor nn_argsort(nn_tensor x, int32_t axis, bool descending);

// The k largest or smallest, the most extreme first. `indices` gets their places, or is NULL.
NN_API nn_tensor nn_topk(nn_tensor x, int64_t k, int32_t axis, bool largest, nn_tensor *indices);

// ---- Shapes -------------------------------------------------------------------------------------

// One size may be -1, and is then worked out.
NN_API nn_tensor nn_reshape(nn_tensor x, nn_shape shape);

// Merges the axes from `first` to `last` into one.
NN_API nn_tensor nn_flatten(nn_tensor x, int32_t first, int32_t last);

// Drops these axes, which must have size 1. NN_ALL_AXES drops every axis of size 1.
NN_API nn_tensor nn_squeeze(nn_tensor x, nn_axes axes);

// Adds an axis of size 1, which is axis number `axis` of the result.
NN_API nn_tensor nn_unsqueeze(nn_tensor x, int32_t axis);

// Axis i of the result is axis order.axes[i] of x. nn_transpose swaps two axes.
NN_API nn_tensor nn_permute(nn_tensor x, nn_axes order);
NN_API nn_tensor nn_transpose(nn_tensor x, int32_t first, int32_t second);

// Adds axes in front and grows those of size 1. A size of -1 keeps x's.
NN_API nn_tensor nn_broadcast(nn_tensor x, nn_shape shape);

// Python's x[start:stop:step] along one axis: negative places count from the end, and places past
// either end are clipped, so INT64_MAX and INT64_MIN mean "to the end". A new start needs no new
// plan.
NN_API nn_tensor nn_slice(nn_tensor x, int32_t axis, int64_t start, int64_t stop, int64_t step);

// Python's x[index] along one axis, which is dropped.
NN_API nn_tensor nn_select(nn_tensor x, int32_t axis, int64_t index);

NN_API nn_tensor nn_flip(nn_tensor x, nn_axes axes);

// Moves element i of an axis to i + shift, around the end. The shift is part of the plan.
NN_API nn_tensor nn_roll(nn_tensor x, int32_t axis, int64_t shift);

typedef enum nn_pad_mode {
    NN_PAD_CONSTANT = 0,  // v v | a b c
    NN_PAD_REFLECT = 1,   // c b | a b c
    NN_PAD_REPLICATE = 2, // a a | a b c
    NN_PAD_CIRCULAR = 3   // b c | a b c
} nn_pad_mode;

// Lengthens one axis at both ends; a negative amount cuts. `value` serves NN_PAD_CONSTANT.
NN_API nn_tensor nn_pad(nn_tensor x, int32_t axis, int64_t before, int64_t after, nn_pad_mode mode,
                        double value);

// Joins one or more tensors along an axis that they have, or along a new one.
NN_API nn_tensor nn_concat(const nn_tensor *xs, int32_t count, int32_t axis);
NN_API nn_tensor nn_stack(const nn_tensor *xs, int32_t count, int32_t axis);

// Cuts an axis into `count` parts of these sizes, or of equal sizes if `sizes` is NULL.
NN_API nn_status nn_split(nn_tensor x, int32_t axis, const int64_t *sizes, int32_t count,
                          nn_tensor *parts);

// Repeats x along each axis. The shorter of the two shapes gets ones in front.
NN_API nn_tensor nn_tile(nn_tensor x, nn_shape repeats);

// Zeroes what is above, or below, a diagonal of the last two axes.
NN_API nn_tensor nn_tril(nn_tensor x, int64_t diagonal);
NN_API nn_tensor nn_triu(nn_tensor x, int64_t diagonal);

typedef enum nn_resize_mode {
    NN_RESIZE_NEAREST = 0,
    NN_RESIZE_BILINEAR = 1,        // pixel centres line up
    NN_RESIZE_BILINEAR_CORNERS = 2 // PyTorch's align_corners
} nn_resize_mode;

// Gives the last two axes a new size, as PyTorch's interpolate does.
NN_API nn_tensor nn_resize(nn_tensor x, int64_t height, int64_t width, nn_resize_mode mode);

// The same for the last three axes, where bilinear means trilinear.
NN_API nn_tensor nn_resize3d(nn_tensor x, int64_t depth, int64_t height, int64_t width,
                             nn_resize_mode mode);

// ---- Indexing -----------------------------------------------------------------------------------

// An index outside [0, size) is an NN_ERROR_INDEX, which comes back with the next read.

// Replaces an axis of x by the axes of `indices`, like NumPy's take and PyTorch's index_select.
NN_API nn_tensor nn_take(nn_tensor x, int32_t axis, nn_tensor indices);

// The rows of a table [count, width]: [indices' sizes..., width].
NN_API nn_tensor nn_embedding(nn_tensor table, nn_tensor indices);

// result[.., i, ..] = x[.., indices[.., i, ..], ..]. The indices have x's rank, and along the other
// axes at most x's sizes.
NN_API nn_tensor nn_gather(nn_tensor x, int32_t axis, nn_tensor indices);

// x, but with result[.., indices[.., i, ..], ..] = source[.., i, ..]. Of equal indices the last
// wins, and alone gets a gradient; nn_scatter_add adds them all to x. The source has x's dtype and
// at least the indices' sizes, or has rank 0.
NN_API nn_tensor nn_scatter(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source);
NN_API nn_tensor nn_scatter_add(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source);

// x, with slice i of the source added to slice indices[i], along an axis. The indices are [n], and
// the source has x's dtype and shape, but n along that axis.
NN_API nn_tensor nn_index_add(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source);

// How the values that meet at one index are combined.
typedef enum nn_combination {
    NN_COMBINE_SUM = 0,
    NN_COMBINE_MEAN = 1, // of integers, rounded down
    NN_COMBINE_PRODUCT = 2,
    NN_COMBINE_MIN = 3, // NaN if any value is. Equal extremes share the gradient
    NN_COMBINE_MAX = 4
} nn_combination;

// Like nn_scatter, for numbers, but combines all that goes to one element; with `include_self`,
// also what x has there. An element that gets nothing stays as it is.
NN_API nn_tensor nn_scatter_reduce(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source,
                                   nn_combination how, bool include_self);

// Combines the slices of x along an axis into `count` slices: slice i goes to segments[i]. The
// segments are [n], in any order. One that gets no slice is 0, or 1 for a product.
NN_API nn_tensor nn_segment_reduce(nn_tensor x, int32_t axis, nn_tensor segments, int64_t count,
                                   nn_combination how);

// On the host: writes the values of a that are not in b, sorted and each once, to `result`, which
// has room for a_count. Returns their number, or -1 on failure.
NN_API int64_t nn_set_difference(nn_context *nn, const int64_t *a, int64_t a_count,
                                 const int64_t *b, int64_t b_count, int64_t *result);

// ---- Products -----------------------------------------------------------------------------------

// [..., M, K] x [..., K, N] gives [..., M, N], and the leading axes broadcast. A vector on either
// side loses its axis in the result. A transposed argument is not copied.
NN_API nn_tensor nn_matmul(nn_tensor a, nn_tensor b);

// x [..., in] times the transpose of weight [out, in], plus bias [out] or NN_NO_TENSOR: PyTorch's
// functional linear.
NN_API nn_tensor nn_affine(nn_tensor x, nn_tensor weight, nn_tensor bias);

// Sums the products over each pair of axes. The result has a's other axes, then b's.
NN_API nn_tensor nn_tensordot(nn_tensor a, nn_tensor b, nn_axes a_axes, nn_axes b_axes);

// Einstein's notation, as in "bij,bjk->bik", "ii" or "...i,...i->...". Operands are multiplied
// from left to right.
NN_API nn_tensor nn_einsum(const char *equation, const nn_tensor *operands, int32_t count);

#ifdef __cplusplus
}
#endif

#endif
