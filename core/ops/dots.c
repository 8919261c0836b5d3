// Products of a few rows with a weight as it is stored, which is most of generating text.
#include "ops/dots.h"
#include "ops/pointwise.h"

enum { FEW_ROWS = 4 };

// [N, blocks, codes in a byte, bytes]. Each byte is spread out before anything is computed from it,
// so that all of this is one map, or part of a sum.
static nn_tensor unpacked_blocks(const stored_weight *weight)
{
    nn_shape blocks = type_of(weight->parts[SCALES]).shape;
    int64_t rows = blocks.sizes[0];
    int64_t count = blocks.sizes[1];
    int64_t bytes = type_of(weight->parts[CODES]).shape.sizes[1] / count;
    nn_tensor scales = upcast(reshaped(weight->parts[SCALES], NN_SHAPE(rows, count, 1, 1)));
    nn_tensor minima = upcast(reshaped(weight->parts[MINIMA], NN_SHAPE(rows, count, 1, 1)));
    nn_tensor codes = reshaped(weight->parts[CODES], NN_SHAPE(rows, count, 1, bytes));
    codes = nn_broadcast(codes, NN_SHAPE(rows, count, 8 / weight->bits, bytes));
    codes = cast_like(codes, scales);
    if (weight->bits == 4) {
        nn_tensor high = nn_floor(times(codes, 1.0 / 16));
        nn_tensor is_low = is_exactly(positions(codes.context, NN_SHAPE(2, 1)), 0);
        codes = nn_where(is_low, nn_sub(codes, times(high, 16)), high);
    }
    return nn_add(nn_mul(codes, scales), minima);
}

// The first axis is N, and the others make up K.
static nn_tensor numbers_of(const stored_weight *weight)
{
    return weight->bits == 16 ? upcast(weight->parts[0]) : unpacked_blocks(weight);
}

nn_tensor unpacked(const stored_weight *weight)
{
    return nn_flatten(numbers_of(weight), 1, -1);
}

static void dots_decompose(const op_args *a, nn_tensor *outputs)
{
    stored_weight weight = {.bits = (int32_t)a->attribute[0].integer};
    for (int32_t i = 1; i < a->input_count; i++)
        weight.parts[i - 1] = a->input[i];
    nn_tensor sums[FEW_ROWS];
    int32_t rows = (int32_t)a->result->shape.sizes[0];
    nn_tensor numbers = numbers_of(&weight);
    nn_shape shape = type_of(numbers).shape;
    for (int32_t i = 0; i < rows; i++) {
        nn_tensor x = reshaped(sliced(a->input[0], 0, i, 1), shape_with_size(shape, 0, 1));
        sums[i] = reduced(nn_mul(numbers, x), NN_REDUCE_SUM, (1U << shape.rank) - 2);
    }
    outputs[0] = reshaped(nn_concat(sums, rows, 0), a->result->shape);
}

static const op_def op_dots = {KERNEL_OP("dots", "d"), .decompose = dots_decompose};

bool has_few_rows(nn_tensor x, int64_t columns)
{
    tensor_type type = type_of(x);
    int64_t count = shape_count(&type.shape);
    return dtype_register(type.dtype) == NN_F32 && type.shape.rank > 0 &&
           type.shape.sizes[type.shape.rank - 1] == columns && count > 0 &&
           count <= FEW_ROWS * columns;
}

nn_tensor affine_by_dots(nn_tensor x, const stored_weight *weight, nn_tensor bias)
{
    x = autocast(x);
    nn_shape shape = type_of(x).shape;
    int32_t last = shape.rank - 1;
    int64_t outputs = type_of(weight->parts[0]).shape.sizes[0];
    nn_tensor inputs[] = {upcast(to_rows(x, last)), weight->parts[0], weight->parts[1],
                          weight->parts[2]};
    tensor_type type = {NN_F32, NN_SHAPE(sizes_product(&shape, 0, last), outputs)};
    nn_tensor y = add_node(x.context, &op_dots, type, inputs, weight->bits == 16 ? 2 : 4,
                           (nn_number[]){integer(weight->bits)}, 1);
    y = is_given(bias) ? nn_add(y, cast_like(bias, y)) : y;
    return reshaped(cast_like(y, x), shape_with_size(shape, last, outputs));
}
