// Reading the graph behind a tensor.
#include "autograd/expand.h"
#include "autograd/loops/loop.h"
#include "base/options.h"
#include "graph/build.h"
#include "graph/owned.h"

#include <nngrad/inspect.h>

// The node that computes x, and which of its results x is.
static const node *step_behind(nn_tensor x, int32_t *output)
{
    const node *value = node_of(x.context, x);
    bool is_part = value && value->op->form == FORM_OUTPUT;
    *output = is_part ? (int32_t)value->attributes[0].integer : 0;
    return is_part ? value->inputs[0] : value;
}

nn_status nn_operation_of(nn_tensor x, nn_operation *operation, size_t size)
{
    call c = call_begin(x.context, "operation_of");
    nn_operation found = {.name = "", .instruction = NN_NONE};
    const node *step = step_behind(x, &found.output);
    if (step) {
        found.name = step->op->name;
        found.kernel = step->op->kernel;
        found.instruction = step->op->form == FORM_MAP ? (int32_t)step->op->instruction : NN_NONE;
        found.has_decomposition = step->op->decompose != NULL;
        found.identity = step->serial;
        found.output_count = step->result_count;
        found.input_count = step->input_count;
        found.attribute_count = step->attribute_count;
        found.attributes = step->attributes;
    }
    sized_write(operation, size, &found, sizeof found);
    return call_end(c);
}

nn_tensor nn_operation_input(nn_tensor x, int32_t index)
{
    call c = call_begin(x.context, "operation_input");
    int32_t output = 0;
    const node *step = step_behind(x, &output);
    if (!step)
        return call_abandon(c);
    if (index < 0 || index >= step->input_count)
        return call_fail(c, NN_ERROR_ARGUMENT, "%s has %d inputs, and no input %d", step->op->name,
                         step->input_count, index);
    return call_return(c, handle_of(c.nn, step->inputs[index]));
}

nn_status nn_decompose(nn_tensor x, nn_tensor *outputs)
{
    call c = call_begin(x.context, "decompose");
    int32_t output = 0;
    const node *step = step_behind(x, &output);
    if (!step)
        return call_end(c);
    if (!step->op->decompose || !outputs) {
        fail(c.nn, NN_ERROR_ARGUMENT, "%s has no decomposition, or there is no room for it",
             step->op->name);
        return call_end(c);
    }
    nn_tensor *inputs = heap_allocate(heap_of(c.nn), (size_t)step->input_count, sizeof *inputs);
    for (int32_t i = 0; inputs && i < step->input_count; i++)
        inputs[i] = handle_of(c.nn, step->inputs[i]);
    expand_node(c.nn, step, inputs, outputs);
    heap_free(heap_of(c.nn), inputs);
    return call_return_all(c, outputs, step->result_count);
}

static void list_body(const loop_draft *loop, nn_tensor *parameters, nn_tensor *results)
{
    for (int32_t i = 0; i < loop->states.count; i++) {
        *parameters++ = loop->states.items[i].inner;
        *results++ = loop->states.items[i].next;
    }
    for (int32_t i = 0; i < loop->rows.count; i++)
        *parameters++ = loop->rows.items[i].inner;
    for (int32_t i = 0; i < loop->captures.count; i++)
        *parameters++ = loop->captures.items[i].inner;
    if (is_given(loop->count))
        *parameters = NN_NO_TENSOR;
    *results++ = loop->stop;
    for (int32_t i = 0; i < loop->outputs.count; i++)
        *results++ = loop->outputs.items[i].inner;
}

nn_status nn_operation_body(nn_tensor x, nn_loop_description *description, size_t size,
                            nn_tensor *parameters, int32_t parameter_count, nn_tensor *results,
                            int32_t result_count)
{
    call c = call_begin(x.context, "operation_body");
    int32_t output = 0;
    const node *step = step_behind(x, &output);
    if (step && (!is_loop(step->op) || !parameters || !results))
        fail(c.nn, NN_ERROR_ARGUMENT, "%s has no body, or there is no room for it", step->op->name);
    else if (step && (parameter_count != step->input_count || result_count != step->result_count))
        fail(c.nn, NN_ERROR_ARGUMENT, "the body has %d parameters and %d results, not %d and %d",
             step->input_count, step->result_count, parameter_count, result_count);
    if (!step || nn_failed(c.nn))
        return call_end(c);
    int32_t count = step->input_count + step->result_count;
    nn_tensor *all = heap_allocate(heap_of(c.nn), (size_t)count, sizeof *all);
    if (!all)
        return call_end(c);
    for (int32_t i = 0; i < step->input_count; i++)
        all[i] = handle_of(c.nn, step->inputs[i]);
    loop_draft loop = {.nn = c.nn};
    open_loop(&loop, step->attributes, all);
    list_body(&loop, all, all + step->input_count);
    nn_loop_description found = {
        sizeof found,       loop.steps,          loop.states.count, loop.rows.count,
        loop.outputs.count, is_given(loop.stop), loop.reverse,      false};
    sized_write(description, size, &found, sizeof found);
    loop_draft_free(&loop);
    nn_status status = call_return_all(c, all, count);
    memcpy(parameters, all, (size_t)step->input_count * sizeof *all);
    memcpy(results, all + step->input_count, (size_t)step->result_count * sizeof *all);
    heap_free(heap_of(c.nn), all);
    return status;
}
