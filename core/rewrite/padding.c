// A GPU loads a product's factors 16 bytes at a time, if their rows allow it, and is several times
// slower if not. So a large product with an odd size, as for a vocabulary of 50257, is padded with
// zeros, and its result is a slice. A bias and a cross-entropy then work on the padded result,
// which keeps the logits and their gradient from being copied.
#include "rewrite/padding.h"

enum { LEFT = 1, RIGHT, PADDED, SLICE, BIAS, LOSS, TARGETS };

enum { VECTOR_BYTES = 16, LEAST_SIDE = 64 };
#define LEAST_PRODUCTS 0x1p26 // fewer take less time than the launches that pad

static const nn_shape *shape_named(const match *m, int32_t name)
{
    return &m->found.nodes[name]->type.shape;
}

static int64_t padded_size(int64_t size, nn_dtype dtype)
{
    int64_t run = VECTOR_BYTES / (int64_t)nn_dtype_size(dtype);
    return (size + run - 1) / run * run;
}

// ---- The product --------------------------------------------------------------------------------

static bool is_large_and_odd(match *m, const node *found)
{
    nn_dtype dtype = found->type.dtype;
    if (m->nn->device.limits.host_memory || dtype == NN_F64 || found->type.shape.rank != 2)
        return false;
    int64_t rows = found->type.shape.sizes[0];
    int64_t columns = found->type.shape.sizes[1];
    int64_t depth = found->inputs[0]->type.shape.sizes[1];
    return rows >= LEAST_SIDE && columns >= LEAST_SIDE && depth >= LEAST_SIDE &&
           (double)rows * (double)columns * (double)depth >= LEAST_PRODUCTS &&
           (padded_size(columns, dtype) != columns || padded_size(depth, dtype) != depth);
}

const pattern odd_product = {IS_EITHER,
                             .parts = {OP_IF(0, matmul, is_large_and_odd, ANY(LEFT), ANY(RIGHT))}};

static nn_tensor padded_matrix(nn_tensor x, int64_t rows, int64_t columns)
{
    return placed(placed(x, 1, 0, columns), 0, 0, rows);
}

nn_tensor padded_product(match *m)
{
    const node *product = m->root;
    tensor_type type = product->type;
    int64_t depth = padded_size(shape_named(m, LEFT)->sizes[1], type.dtype);
    type.shape.sizes[1] = padded_size(type.shape.sizes[1], type.dtype);
    nn_tensor factors[] = {padded_matrix(tensor_named(m, LEFT), type.shape.sizes[0], depth),
                           padded_matrix(tensor_named(m, RIGHT), depth, type.shape.sizes[1])};
    nn_tensor y = add_node(m->nn, product->op, type, factors, 2, product->attributes,
                           product->attribute_count);
    return sliced(y, 1, 0, product->type.shape.sizes[1]);
}

// ---- What follows it ----------------------------------------------------------------------------

static bool drops_padding(match *m, const node *found)
{
    const tensor_type *whole = &found->inputs[0]->type;
    return !m->nn->device.limits.host_memory && found->input_count == 1 && whole->shape.rank == 2 &&
           found->attributes[0].integer == 1 && found->attributes[1].integer == 0 &&
           found->attributes[2].integer == 1 &&
           whole->shape.sizes[1] == padded_size(found->type.shape.sizes[1], whole->dtype);
}

#define UNPADDED OP_IF(SLICE, slice, drops_padding, ANY(PADDED))

static bool repeats_a_row(match *m, const node *found)
{
    const nn_shape *row = &found->inputs[0]->type.shape;
    const tensor_type *slice = &m->found.nodes[SLICE]->type;
    return slice->dtype == m->root->type.dtype && found->type.dtype == slice->dtype &&
           shape_count(row) == slice->shape.sizes[1] &&
           row->sizes[row->rank - 1] == slice->shape.sizes[1];
}

const pattern padded_plus_bias = {
    IS_EITHER, .parts = {OP(add, UNPADDED, OP_IF(0, broadcast, repeats_a_row, ANY(BIAS)))}};

nn_tensor bias_before_unpadding(match *m)
{
    int64_t columns = shape_named(m, SLICE)->sizes[1];
    nn_tensor bias = reshaped(tensor_named(m, BIAS), NN_SHAPE(columns));
    bias = placed(bias, 0, 0, shape_named(m, PADDED)->sizes[1]);
    return sliced(nn_add(tensor_named(m, PADDED), bias), 1, 0, columns);
}

static bool is_the_loss(match *m, const node *found)
{
    (void)m;
    return found->attributes[0].integer == 0;
}

bool has_the_slices_rows(const match *m)
{
    return shape_equal(&m->found.nodes[LOSS]->inputs[0]->type.shape, shape_named(m, SLICE));
}

DEFINE(entropy, OP_IF(LOSS, cross_entropy, NULL, UNPADDED, ANY(TARGETS)));
const pattern loss_of_padded = {IS_EITHER, .parts = {OP_IF(0, output, is_the_loss, &entropy)}};

// The padding's logits are -infinity. A target among them must still be a fault.
nn_tensor loss_before_unpadding(match *m)
{
    const node *loss = m->found.nodes[LOSS];
    int64_t classes = shape_named(m, SLICE)->sizes[1];
    nn_tensor columns = positions(m->nn, NN_SHAPE(shape_named(m, PADDED)->sizes[1]));
    nn_tensor is_padding = nn_greater_equal(columns, integer_literal(columns, classes));
    nn_tensor targets = tensor_named(m, TARGETS);
    nn_tensor counted =
        nn_not_equal(targets, integer_literal(targets, loss->attributes[0].integer));
    nn_tensor checked = cast_like(checked_indices(masked(targets, counted), classes), targets);
    nn_tensor inputs[] = {replaced(tensor_named(m, PADDED), is_padding, -INFINITY),
                          nn_where(counted, checked, targets)};
    nn_tensor outputs[2];
    add_node_with_results(m->nn, loss->op, loss->results, 2, inputs, 2, loss->attributes,
                          loss->attribute_count, outputs);
    return outputs[0];
}
