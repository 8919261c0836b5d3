// The rules that map a kernel of plugin.h to one launch of the same kernel.
#include "autograd/vmap/mapping.h"

#include "autograd/loops/loop.h"
#include "ops/windows.h"

#include <string.h>

enum { MOST_INPUTS = 16, MOST_RESULTS = 4 }; // of any kernel here: attention's gradient has them

static const tensor_type *sample_type(const map_args *m, int32_t input)
{
    return &m->subject->inputs[input]->type;
}

// The samples of an input one after the other along an axis, which grows `size` times.
static nn_tensor merged(const map_args *m, int32_t input, int32_t axis)
{
    nn_shape shape = sample_type(m, input)->shape;
    nn_tensor x = moved_axis(spread(m->input[input], shape.rank, m->size), 0, axis);
    return reshaped(x, shape_with_size(shape, axis, m->size * shape.sizes[axis]));
}

// The reverse, for a result whose samples have this shape.
static nn_tensor parted(nn_tensor y, const nn_shape *sample, int32_t axis, int64_t size)
{
    nn_shape shape = {.rank = sample->rank + 1};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.sizes[i] = i == axis ? size : sample->sizes[i - (i > axis)];
    return moved_axis(reshaped(y, shape), axis, 0);
}

// Adds the kernel for results that are merged along an axis, and parts them.
static bool add_merged(const map_args *m, const nn_tensor *inputs, const nn_number *attributes,
                       int32_t axis, nn_tensor *outputs)
{
    const node *subject = m->subject;
    tensor_type results[MOST_RESULTS];
    for (int32_t i = 0; i < subject->result_count; i++) {
        results[i] = subject->results[i];
        results[i].shape.sizes[axis] *= m->size;
    }
    add_like(m, results, inputs, attributes, outputs);
    for (int32_t i = 0; i < subject->result_count; i++)
        outputs[i] = parted(outputs[i], &subject->results[i].shape, axis, m->size);
    return true;
}

// For a kernel that has a batch on axis 0 of its results, and of all inputs but the `shared` ones.
static bool as_larger_batch(const map_args *m, uint32_t shared, nn_tensor *outputs)
{
    nn_tensor inputs[MOST_INPUTS];
    for (int32_t i = 0; i < m->subject->input_count; i++)
        if (has_axis(shared, i) && is_mapped(m, i))
            return false;
    for (int32_t i = 0; i < m->subject->input_count; i++)
        inputs[i] = has_axis(shared, i) ? m->input[i] : merged(m, i, 0);
    return add_merged(m, inputs, NULL, 0, outputs);
}

// A matrix that all samples share is not repeated, so that its gradient is one product too.
static bool map_matmul(const map_args *m, uint32_t shared, nn_tensor *outputs)
{
    (void)shared;
    const nn_shape *result = &m->subject->type.shape;
    int32_t rank = result->rank;
    if (!is_mapped(m, 1)) {
        nn_tensor rows = multiplied(merged(m, 0, rank - 2), m->input[1]);
        outputs[0] = parted(rows, result, rank - 2, m->size);
    } else if (!is_mapped(m, 0)) {
        nn_tensor columns = multiplied(m->input[0], merged(m, 1, rank - 1));
        outputs[0] = parted(columns, result, rank - 1, m->size);
    } else {
        outputs[0] = multiplied(m->input[0], m->input[1]);
    }
    return true;
}

// Likewise a table.
static bool map_gather(const map_args *m, uint32_t shared, nn_tensor *outputs)
{
    (void)shared;
    int32_t axis = (int32_t)m->subject->attributes[0].integer;
    return !is_mapped(m, 0) &&
           add_merged(m, (nn_tensor[]){m->input[0], merged(m, 1, axis)}, NULL, axis, outputs);
}

// Where the weights differ, each sample is a group. `weights` has a bit for the operand that is the
// weight or its gradient: the inputs and then the result.
static bool map_convolution(const map_args *m, uint32_t weights, nn_tensor *outputs)
{
    if (has_axis(weights, 1) && as_larger_batch(m, weights, outputs))
        return true;
    nn_number attributes[WINDOW_ATTRIBUTES];
    memcpy(attributes, m->subject->attributes, sizeof attributes);
    attributes[NN_WINDOW_GROUPS].integer *= m->size;
    nn_tensor inputs[2];
    for (int32_t i = 0; i < 2; i++)
        inputs[i] = merged(m, i, has_axis(weights, i) ? 0 : IMAGE_CHANNELS);
    return add_merged(m, inputs, attributes, has_axis(weights, 2) ? 0 : IMAGE_CHANNELS, outputs);
}

// A mask or bias may lack the batch. Dropout numbers its draws within one batch, so with that the
// decomposition is mapped.
static bool map_attention(const map_args *m, uint32_t shared, nn_tensor *outputs)
{
    (void)shared;
    const node *subject = m->subject;
    nn_number attributes[NN_ATTENTION_SCORE_SUMS + 1];
    memcpy(attributes, subject->attributes, sizeof attributes);
    if (attributes[NN_ATTENTION_FEATURES].integer & NN_ATTENTION_DROPPED)
        return false;
    attributes[NN_ATTENTION_SCORE_SUMS].integer *= m->size;
    int64_t batch = sample_type(m, 0)->shape.sizes[0];
    nn_tensor inputs[MOST_INPUTS];
    for (int32_t i = 0; i < subject->input_count; i++) {
        tensor_type type = *sample_type(m, i);
        bool is_term = i >= (subject->result_count > 2 ? 6 : 3) && type.shape.rank == 4;
        inputs[i] = m->input[i];
        if (type.shape.rank == 0 || (is_term && type.shape.sizes[0] == 1 && !is_mapped(m, i)))
            continue;
        type.shape.sizes[0] = batch;
        inputs[i] = nn_flatten(expanded(inputs[i], stacked_type(type, m->size).shape), 0, 1);
    }
    return add_merged(m, inputs, attributes, 0, outputs);
}

bool map_kernel(const map_args *m, nn_tensor *outputs)
{
    static const struct {
        const char *kernel;
        bool (*rule)(const map_args *m, uint32_t operands, nn_tensor *outputs);
        uint32_t operands; // a bit for each; see the rule
    } rules[] = {
        {"matmul", map_matmul, 0},
        {"gather", map_gather, 0},
        {"unfold", as_larger_batch, 0},
        {"fold", as_larger_batch, 0},
        {"conv", map_convolution, 1U << 1},
        {"conv_input_grad", map_convolution, 1U << 1},
        {"conv_weight_grad", map_convolution, 1U << 2},
        {"max_pool", as_larger_batch, 0},
        {"max_pool_grad", as_larger_batch, 0},
        {"softmax", as_larger_batch, 0},
        {"softmax_grad", as_larger_batch, 0},
        {"cross_entropy", as_larger_batch, 0},
        {"layer_norm", as_larger_batch, 1U << 1 | 1U << 2},
        {"layer_norm_grad", as_larger_batch, 1U << 2},
        {"attention", map_attention, 0},
        {"attention_grad", map_attention, 0},
        {"fft", as_larger_batch, 0},
        {"rfft", as_larger_batch, 0},
        {"irfft", as_larger_batch, 0},
        {"solve_triangular", as_larger_batch, 0},
        {"cholesky", as_larger_batch, 0},
        {"lu", as_larger_batch, 0},
    };
    for (int32_t i = 0; i < COUNT_OF(rules); i++)
        if (strcmp(rules[i].kernel, m->subject->op->kernel) == 0)
            return rules[i].rule(m, rules[i].operands, outputs);
    return false;
}
