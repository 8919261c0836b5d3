// Mapping an op by its decomposition.
//
// An op with a gradient rule of its own must keep that. It becomes one node, whose decomposition is
// the op's, mapped, and whose gradient is the op's, mapped.
#include "autograd/vmap/mapping.h"

#include "autograd/expand.h"
#include "autograd/loops/loop.h"
#include "autograd/reverse.h"
#include "base/region.h"
#include "ops/builder.h"

// The node's attributes: the op, for each input whether it is mapped, and then the op's own.
enum { INNER_OP, FIRST_FLAG };

// The op on one sample.
typedef struct sample_op {
    mapping mapping;
    region scratch;
    nn_tensor *inputs;
    nn_tensor *outputs;
} sample_op;

// An input that is needed gets an alias, which tells it from another use of the same tensor.
static bool sample_op_begin(const op_args *a, sample_op *self)
{
    nn_context *nn = a->nn;
    *self = (sample_op){mapping_begin(nn, a->result->shape.sizes[0]),
                        .scratch = {.memory = &nn->memory}};
    self->inputs = region_allocate(&self->scratch, (size_t)a->input_count, sizeof(nn_tensor));
    self->outputs = region_allocate(&self->scratch, (size_t)a->output_count, sizeof(nn_tensor));
    tensor_type *results =
        region_allocate(&self->scratch, (size_t)a->output_count, sizeof *results);
    if (!self->inputs || !self->outputs || !results)
        return false;
    for (int32_t i = 0; i < a->input_count; i++)
        self->inputs[i] = a->attribute[FIRST_FLAG + i].integer
                              ? sample_of(&self->mapping, a->input[i])
                          : a->needed && a->needed[i] ? add_alias(nn, &op_identity, a->input[i])
                                                      : a->input[i];
    for (int32_t i = 0; i < a->output_count; i++)
        results[i] = row_type(a->result[i]);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const op_def *op = (const op_def *)(intptr_t)a->attribute[INNER_OP].integer;
    int32_t own = FIRST_FLAG + a->input_count;
    add_node_with_results(nn, op, results, a->output_count, self->inputs, a->input_count,
                          a->attribute + own, a->attribute_count - own, self->outputs);
    return is_usable(nn);
}

static void sample_op_end(sample_op *self)
{
    mapping_end(&self->mapping);
    region_free(&self->scratch);
}

static void mapped_decompose(const op_args *a, nn_tensor *outputs)
{
    sample_op sample;
    if (sample_op_begin(a, &sample)) {
        const node *subject = node_of(a->nn, sample.outputs[0]);
        expand_node(a->nn, a->output_count > 1 ? subject->inputs[0] : subject, sample.inputs,
                    outputs);
        map_roots(&sample.mapping, outputs, a->output_count);
        for (int32_t i = 0; i < a->output_count; i++)
            outputs[i] = spread(outputs[i], a->result[i].shape.rank - 1, sample.mapping.size);
    }
    sample_op_end(&sample);
}

// What the rule reads of the op's results is built again here, and the planner merges the two.
static void mapped_gradient(const op_args *g, nn_tensor *gradients)
{
    sample_op sample;
    bool began = sample_op_begin(g, &sample);
    nn_tensor *upstreams =
        region_allocate(&sample.scratch, (size_t)g->output_count, sizeof *upstreams);
    if (began && upstreams) {
        for (int32_t i = 0; i < g->output_count; i++)
            if (is_given(g->upstream[i]))
                upstreams[i] = sample_of(&sample.mapping, g->upstream[i]);
        for (int32_t i = 0; i < g->input_count; i++)
            sample.inputs[i] = g->needed[i] ? sample.inputs[i] : NN_NO_TENSOR;
        reverse_from_many(g->nn, sample.outputs, upstreams, g->output_count, sample.inputs,
                          g->input_count, gradients);
        map_roots(&sample.mapping, gradients, g->input_count);
        for (int32_t i = 0; i < g->input_count; i++) {
            if (!is_given(gradients[i]))
                continue;
            int32_t rank = type_of(sample.inputs[i]).shape.rank;
            gradients[i] = summed_to(spread(gradients[i], rank, sample.mapping.size),
                                     type_of(g->input[i]).shape);
        }
    }
    sample_op_end(&sample);
}

void map_composite(const map_args *m, nn_tensor *outputs)
{
    static const op_def op = {COMPOSITE_OP("vmap", mapped_decompose), .multiplies = true,
                              .gradient = mapped_gradient};
    const node *subject = m->subject;
    region scratch = {.memory = &m->nn->memory};
    int32_t own = FIRST_FLAG + subject->input_count;
    int32_t count = own + subject->attribute_count;
    nn_number *attributes = region_allocate(&scratch, (size_t)count, sizeof *attributes);
    tensor_type *results =
        region_allocate(&scratch, (size_t)subject->result_count, sizeof *results);
    if (attributes && results) {
        attributes[INNER_OP] = integer((intptr_t)subject->op);
        for (int32_t i = FIRST_FLAG; i < count; i++)
            attributes[i] =
                i < own ? integer(is_mapped(m, i - FIRST_FLAG)) : subject->attributes[i - own];
        for (int32_t i = 0; i < subject->result_count; i++)
            results[i] = stacked_type(subject->results[i], m->size);
        add_node_with_results(m->nn, &op, results, subject->result_count, m->input,
                              subject->input_count, attributes, count, outputs);
    }
    region_free(&scratch);
}
