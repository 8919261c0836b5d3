// Calling an op's decomposition, for the planner and for the reverse pass.
#include "autograd/expand.h"

#include "graph/context.h"
#include "graph/precision.h"

op_args args_of(nn_context *nn, const node *self, const nn_tensor *inputs)
{
    return (op_args){.nn = nn,
                     .op = self->op,
                     .input = inputs,
                     .attribute = self->attributes,
                     .result = self->results,
                     .input_count = self->input_count,
                     .attribute_count = self->attribute_count,
                     .output_count = self->result_count};
}

bool expand_node(nn_context *nn, const node *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    call c = call_begin(nn, NULL);
    nn->call_name = self->origin;
    op_args args = args_of(nn, self, inputs);
    for (int32_t i = 0; i < self->result_count; i++)
        outputs[i] = NN_NO_TENSOR;
    int32_t outer = inherit_begin(nn, self->rough);
    if (is_usable(nn))
        self->op->decompose(&args, outputs);
    inherit_end(nn, outer);
    for (int32_t i = 0; i < self->result_count; i++) {
        const node *built = node_of(nn, outputs[i]);
        if (built && !type_equal(&built->type, &self->results[i]))
            fail(nn, NN_ERROR_SHAPE, "the decomposition of %s gives %s for output %d, not %s",
                 self->op->name, type_text(&built->type).text, i,
                 type_text(&self->results[i]).text);
    }
    return call_return_all(c, outputs, self->result_count) == NN_OK;
}
