// What the builders of all ops share: argument checks, axes, and views that need no checking.
//
// Once the context has failed, every op returns an invalid handle and every type reads as a rank-0
// f32. So a builder checks its arguments first, takes its sizes from those, and then goes on to the
// end without looking back.
#ifndef OPS_BUILDER_H
#define OPS_BUILDER_H

#include "base/memory.h"
#include "ops/internal.h"

#include <nngrad/functional.h>
#include <nngrad/ops.h>

// ---- Checks. Each fails the context, and gives false, if the context has failed or it does now.

bool read_type(nn_context *nn, nn_tensor x, tensor_type *type);

// `role` names the argument in the message, as in "the weight".
bool read_float_type(nn_context *nn, nn_tensor x, const char *role, tensor_type *type);
bool check_rank(nn_context *nn, const char *role, const nn_shape *shape, int32_t least);
bool check_shape(nn_context *nn, const char *role, const nn_shape *shape, const nn_shape *wanted);
bool check_dtype(nn_context *nn, const char *role, nn_dtype dtype, nn_dtype wanted);

// The shape of a tensor that may be NN_NO_TENSOR.
bool check_optional(nn_context *nn, const char *role, nn_tensor x, nn_shape wanted);

bool check_positive(nn_context *nn, const char *role, double value); // and finite
bool check_probability(nn_context *nn, const char *role, double value);

// For a dtype and shape that come from the user.
bool check_new_type(nn_context *nn, const tensor_type *type);

// Whether a dtype can hold a number, but for rounding.
bool check_value_fits(nn_context *nn, double value, nn_dtype dtype);

// Whether an axis can be added to a shape.
bool check_spare_axis(nn_context *nn, const nn_shape *shape);

// Makes an axis of the shape count from the front.
bool read_axis(nn_context *nn, const nn_shape *shape, int32_t *axis);

// The same for a list, in which NN_ALL_AXES is spelled out. `mask` gets a bit for each axis.
bool read_axes(nn_context *nn, const nn_shape *shape, nn_axes *axes, uint32_t *mask);

// An i32 or i64 form of a tensor of integers.
nn_tensor as_indices(nn_context *nn, nn_tensor x, const char *role);

// The first context in a list of tensors, or NULL.
nn_context *context_among(const nn_tensor *xs, int32_t count);

// Fails the context, and gives false.
#define REFUSE(...) (fail(__VA_ARGS__), false)

// ---- Types and shapes

tensor_type type_of(nn_tensor x);

// Of the indices that ops return.
nn_dtype index_dtype(nn_context *nn);

// For the library's own indices below `count`: i32 where they fit.
nn_dtype counting_dtype(int64_t count);

static inline nn_number integer(int64_t value)
{
    return (nn_number){.integer = value};
}

static inline nn_number real(double value)
{
    return (nn_number){.real = value};
}

static inline bool has_axis(uint32_t mask, int32_t axis)
{
    return (mask >> axis) & 1U;
}

nn_shape shape_with_size(nn_shape shape, int32_t axis, int64_t size);
nn_shape shape_without_axes(const nn_shape *shape, uint32_t mask);

// All but the last `dropped` axes, if there are more.
nn_shape leading_axes(nn_shape shape, int32_t dropped);

// The product of the sizes of the axes in a mask.
int64_t reduced_count(const nn_shape *shape, uint32_t mask);

// Of this rank, with size 1 everywhere but along one axis.
nn_shape shape_along(int32_t rank, int32_t axis, int64_t size);

// Whether a shape broadcasts to exactly `target`.
bool shape_fits(const nn_shape *shape, const nn_shape *target);

// ---- Building blocks. Axes count from the front, and sizes are taken on trust.

nn_tensor unary_node(const op_def *op, tensor_type type, nn_tensor x, const nn_number *attributes,
                     int32_t attribute_count);

nn_tensor reshaped(nn_tensor x, nn_shape shape);
nn_tensor expanded(nn_tensor x, nn_shape shape); // adds axes in front, and broadcasts
nn_tensor moved_axis(nn_tensor x, int32_t from, int32_t to);
nn_tensor transposed(nn_tensor x); // the last two axes

// `count` elements of an axis. Unlike nn_slice's, the start is part of the plan.
nn_tensor sliced(nn_tensor x, int32_t axis, int64_t start, int64_t count);
nn_tensor strided(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step);

// `shift` is NN_NO_TENSOR, or an integer scalar that is added to the start.
nn_tensor shifted_slice(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step,
                        nn_tensor shift);

// x amid zeros, from `start` on, along an axis that grows to `size`.
nn_tensor placed(nn_tensor x, int32_t axis, int64_t start, int64_t size);

// Whether x is a view with the last two axes of another tensor swapped, or is laid out like one.
bool is_transposed(nn_tensor x);

// [rows, n], each row running along this axis of x; and back to x's shape.
nn_tensor to_rows(nn_tensor x, int32_t axis);
nn_tensor from_rows(nn_tensor rows, const nn_shape *shape, int32_t axis);

// Each element is its own row-major position, in the counting dtype.
nn_tensor positions(nn_context *nn, nn_shape shape);

// A reduction that keeps its axes. Over no elements a product is 1, and all else 0.
nn_tensor reduced(nn_tensor x, nn_reduction reduction, uint32_t mask);
nn_tensor averaged(nn_tensor x, uint32_t mask);

// The maximum if it is finite, else 0, as a constant: what to subtract before an exponential.
nn_tensor exponent_shift(nn_tensor x, uint32_t mask);

// Sums a gradient over the axes that broadcasting added to this shape.
nn_tensor summed_to(nn_tensor x, nn_shape shape);

// Turns each pair (a, b) along an axis of size 2 into (a cos - b sin, b cos + a sin).
nn_tensor turned_pairs(nn_tensor pairs, nn_tensor cosine, nn_tensor sine, int32_t axis);

// nn_rotary at the positions `places` [T].
nn_tensor rotary_at(nn_tensor x, nn_tensor places, double base, bool interleaved);

// The primitives, with operands as plugin.h describes them.
nn_tensor multiplied(nn_tensor a, nn_tensor b);
nn_tensor gathered(nn_tensor source, int32_t axis, nn_tensor indices);
nn_tensor scattered(nn_tensor initial, int32_t axis, nn_tensor indices, nn_tensor source, bool add);

typedef struct combining {
    nn_combination how;
    bool includes_self;
} combining;

// nn_scatter_reduce, where the indices broadcast to the source, which differs from x only along the
// axis.
nn_tensor combined(nn_tensor x, int32_t axis, nn_tensor indices, nn_tensor source, combining way);

// Indices in [0, bound) as they are; any other is a fault.
nn_tensor checked_indices(nn_tensor indices, int64_t bound);

#endif
