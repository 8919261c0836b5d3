// Linear layers with one input, such as q, k and v or the two halves of a gated MLP, as one
// product.
//
// Under mixed precision their weights are cast at each step anyway, so joining them is free. A GPU
// then runs three large products, with both gradients, in place of six or nine small ones, and the
// input's gradient needs no sum.
#include "onnx/operators/operators.h"

enum { MOST_SIBLINGS = 8, SEARCHED_STEPS = 256 };

// A MatMul by a parameter, and the Add of a parameter that may follow it.
typedef struct linear {
    const step *product;
    const step *sum; // or NULL
    nn_tensor weight;
    nn_tensor bias;
    bool is_frozen;
} linear;

static const step *end_of_search(const use *u, const step *first)
{
    const step *end = u->model->steps + u->model->step_count;
    return end - first > SEARCHED_STEPS ? first + SEARCHED_STEPS : end;
}

// NN_NO_TENSOR unless the slot is an f32 parameter of this rank with no adapter, or an alias of
// one.
static nn_tensor parameter_at(const use *u, int32_t slot_number, int32_t rank)
{
    while (is_alias(producer_of(u->model, slot_number)))
        slot_number = step_input(producer_of(u->model, slot_number), 0);
    if (slot_number == ABSENT || u->model->slots[slot_number].role != ROLE_PARAMETER)
        return NN_NO_TENSOR;
    nn_tensor x = tensor_at(u, slot_number);
    return nn_is_variable(x) && nn_dtype_of(x) == NN_F32 && nn_rank(x) == rank ? x : NN_NO_TENSOR;
}

static bool swaps_two_axes(const step *self)
{
    const Onnx__AttributeProto *order = self ? find_attribute(self->node, "perm") : NULL;
    return step_is(self, "Transpose") && (!order || (order->n_ints == 2 && order->ints[0] == 1));
}

static void find_bias(const use *u, linear *self)
{
    int32_t result = self->product->outputs[0];
    for (const step *next = self->product; next < end_of_search(u, self->product); next++) {
        for (int32_t i = 0; i < 2 && step_is(next, "Add") && !self->sum; i++) {
            if (next->inputs[i] != result || next->outputs[0] == ABSENT)
                continue;
            nn_tensor bias = parameter_at(u, next->inputs[1 - i], 1);
            if (bias.context && nn_size(bias, 0) == nn_size(self->weight, 1)) {
                self->sum = next;
                self->bias = bias;
            }
        }
    }
}

static bool read_linear(const use *u, const step *product, linear *self)
{
    if (product->inputs[0] != u->step->inputs[0] || product->outputs[0] == ABSENT ||
        u->values[product->outputs[0]].tensor.context)
        return false;
    const step *view = producer_of(u->model, product->inputs[1]);
    bool is_transposed = swaps_two_axes(view);
    nn_tensor weight = parameter_at(u, is_transposed ? view->inputs[0] : product->inputs[1], 2);
    if (!weight.context)
        return false;
    *self = (linear){.product = product,
                     .weight = is_transposed ? nn_transpose(weight, 0, 1) : weight,
                     .is_frozen = nn_is_frozen(weight)};
    find_bias(u, self);
    return nn_size(self->weight, 0) == nn_size(operand(u, 0), -1);
}

// The step's own layer is the first. A frozen weight's gradient is not to be computed with others.
static int32_t find_siblings(const use *u, linear *found)
{
    int32_t count = read_linear(u, u->step, found);
    for (const step *next = u->step + 1;
         count > 0 && count < MOST_SIBLINGS && next < end_of_search(u, u->step); next++)
        count += next->op == u->step->op && next->graph == u->step->graph &&
                 read_linear(u, next, &found[count]) && found[count].is_frozen == found->is_frozen;
    return count;
}

static void run_together(const use *u, const linear *layers, int32_t count, nn_dtype dtype)
{
    nn_tensor weights[MOST_SIBLINGS];
    nn_tensor biases[MOST_SIBLINGS];
    int64_t sizes[MOST_SIBLINGS];
    bool has_bias = false;
    for (int32_t i = 0; i < count; i++) {
        sizes[i] = nn_size(layers[i].weight, 1);
        weights[i] = nn_cast(layers[i].weight, dtype);
        biases[i] = layers[i].sum ? nn_cast(layers[i].bias, dtype)
                                  : nn_zeros(u->nn, dtype, NN_SHAPE(sizes[i]));
        has_bias = has_bias || layers[i].sum;
    }
    nn_tensor bias =
        nn_concat(biases, count, 0); // first, or the product's epilogue could not add it
    nn_tensor joint = nn_matmul(operand(u, 0), nn_concat(weights, count, 1));
    nn_tensor products[MOST_SIBLINGS];
    nn_tensor sums[MOST_SIBLINGS];
    nn_split(joint, -1, sizes, count, products);
    if (has_bias)
        nn_split(nn_add(joint, bias), -1, sizes, count, sums);
    for (int32_t i = 0; i < count; i++) {
        u->values[layers[i].product->outputs[0]].tensor =
            has_bias && !layers[i].sum ? sums[i] : products[i];
        if (layers[i].sum)
            u->values[layers[i].sum->outputs[0]].tensor = sums[i];
    }
}

bool run_with_siblings(const use *u)
{
    nn_precision precision = nn_context_precision(u->nn);
    nn_dtype dtype = precision == NN_PRECISION_BF16 ? NN_BF16 : NN_F16;
    if (!step_is(u->step, "MatMul") || nn_context_device_kind(u->nn) == NN_DEVICE_CPU ||
        (precision != NN_PRECISION_BF16 && precision != NN_PRECISION_F16) ||
        input_shape(u, 0).rank < 2)
        return false;
    linear layers[MOST_SIBLINGS];
    int32_t count = find_siblings(u, layers);
    if (count > 1)
        run_together(u, layers, count, dtype);
    return count > 1;
}
