// Custom ops: a user's functions behind a row of the op table.
#include "autograd/custom.h"

#include "base/options.h"
#include "base/region.h"
#include "graph/context.h"
#include "graph/precision.h"
#include "ops/internal.h"

#include <nngrad/inspect.h>
#include <nngrad/probe.h>

static nn_op_use use_of(const op_args *a)
{
    return (nn_op_use){.size = sizeof(nn_op_use),
                       .user = custom_op_of(a->op)->description.user,
                       .inputs = a->input,
                       .attributes = &a->attribute->real};
}

static void decompose_custom(const op_args *a, nn_tensor *outputs)
{
    nn_op_use use = use_of(a);
    custom_op_of(a->op)->description.decompose(&use, outputs);
}

static void custom_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor *upstreams =
        heap_allocate(&g->nn->memory, (size_t)g->output_count, sizeof *upstreams);
    if (!upstreams)
        return;
    for (int32_t i = 0; i < g->output_count; i++)
        upstreams[i] =
            is_given(g->upstream[i]) ? g->upstream[i] : constant_full(g->nn, g->result[i], 0);
    nn_op_use use = use_of(g);
    use.outputs = g->output;
    use.upstreams = upstreams;
    custom_op_of(g->op)->description.gradient(&use, gradients);
    heap_free(&g->nn->memory, upstreams);
    const nn_op_description *about = &custom_op_of(g->op)->description;
    bool is_enough = about->decompose != NULL; // such an op may be there to stop the gradient
    for (int32_t i = 0; i < about->input_count; i++)
        is_enough |= is_given(gradients[i]);
    if (!is_enough)
        fail(g->nn, NN_ERROR_ARGUMENT,
             "the gradient rule of %s set no gradient. If there is none, pass the op's inputs "
             "through nn_detach",
             about->name);
}

static void destroy_op(owned *link)
{
    nn_op *op = (nn_op *)link;
    owned_remove(op->nn, link);
    heap_free(&op->nn->memory, op->staging);
    heap_free(&op->nn->memory, op);
}

// A plugin would take such an op for the built-in kernel.
static bool is_reserved(const char *name)
{
    for (int32_t i = 0; nn_kernel_name(i); i++)
        if (strcmp(name, nn_kernel_name(i)) == 0)
            return true;
    return false;
}

nn_op *custom_op_create(nn_context *nn, const nn_op_description *given)
{
    if (given->input_count < 1 || given->output_count < 1 || given->attribute_count < 0)
        fail(nn, NN_ERROR_ARGUMENT, "%s has %d inputs, %d outputs and %d attributes",
             given->name ? given->name : "the op", given->input_count, given->output_count,
             given->attribute_count);
    if (!is_usable(nn) || !given->name)
        return NULL;
    size_t name_bytes = strlen(given->name) + 1;
    nn_op *op = heap_allocate(&nn->memory, 1, sizeof *op + name_bytes);
    if (!op)
        return NULL;
    owned_add(nn, &op->link, destroy_op);
    op->nn = nn;
    op->description = *given;
    op->description.name = memcpy(op->name, given->name, name_bytes);
    op->definition = (op_def){.name = op->name,
                              .form = FORM_KERNEL,
                              .layouts = "d",
                              .gradient = given->gradient ? custom_gradient : NULL};
    return op;
}

const nn_op *nn_define_op(nn_context *nn, const nn_op_description *description)
{
    nn_op_description given = {0};
    sized_read(&given, sizeof given, description);
    call c = call_begin(nn, "define_op");
    if (!given.name || !given.name[0] || !given.decompose)
        fail(nn, NN_ERROR_ARGUMENT, "an op needs a size, a name and a decomposition");
    else if (is_reserved(given.name))
        fail(nn, NN_ERROR_ARGUMENT, "%s is the name of a built-in kernel", given.name);
    nn_op *op = custom_op_create(nn, &given);
    if (op) {
        op->definition.kernel = op->name;
        op->definition.decompose = decompose_custom;
    }
    call_end(c);
    return op;
}

// The decomposition is also the shape rule: it is built once, and only its types are kept.
static void add_custom_node(const nn_op *op, const nn_tensor *inputs, const double *attributes,
                            nn_tensor *outputs, region *scratch)
{
    nn_context *nn = op->nn;
    const nn_op_description *about = &op->description;
    nn_number *numbers =
        region_copy(scratch, attributes, (size_t)about->attribute_count, sizeof *numbers);
    nn_tensor *values = region_allocate(scratch, (size_t)about->input_count, sizeof *values);
    tensor_type *results = region_allocate(scratch, (size_t)about->output_count, sizeof *results);
    if (!numbers || !values || !results)
        return;
    for (int32_t i = 0; i < about->input_count; i++)
        values[i] = add_alias(nn, &op_identity, unmixed(inputs[i])); // no longer a weak number
    for (int32_t i = 0; i < about->output_count; i++)
        outputs[i] = about->decompose ? NN_NO_TENSOR : values[0];
    op_args args = {.nn = nn, .op = &op->definition, .input = values, .attribute = numbers};
    exact_begin(nn);
    if (is_usable(nn) && about->decompose)
        decompose_custom(&args, outputs);
    exact_end(nn);
    for (int32_t i = 0; i < about->output_count; i++)
        results[i] = (tensor_type){nn_dtype_of(outputs[i]), nn_shape_of(outputs[i])};
    for (int32_t i = 0; i < about->output_count; i++)
        checked_slot(nn, outputs[i]);
    add_node_with_results(nn, &op->definition, results, about->output_count, values,
                          about->input_count, numbers, about->attribute_count, outputs);
}

nn_status nn_apply_op(const nn_op *op, const nn_tensor *inputs, const double *attributes,
                      nn_tensor *outputs)
{
    if (!op)
        return fail(inputs ? inputs[0].context : NULL, NN_ERROR_ARGUMENT,
                    "apply_op: the op is NULL");
    call c = call_begin(op->nn, op->name);
    if (!inputs || !outputs || (!attributes && op->description.attribute_count > 0)) {
        fail(c.nn, NN_ERROR_ARGUMENT, "the inputs, attributes or outputs are NULL");
        return call_end(c);
    }
    region scratch = {.memory = &c.nn->memory};
    add_custom_node(op, inputs, attributes, outputs, &scratch);
    region_free(&scratch);
    for (int32_t i = 0; i < op->description.output_count && !is_usable(c.nn); i++)
        outputs[i] = invalid_tensor(c.nn);
    return call_return_all(c, outputs, op->description.output_count);
}

nn_status nn_check_op_arrays(const nn_op *op, int32_t input_count, int32_t attribute_count,
                             int32_t output_count)
{
    if (!op)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(op->nn, op->name);
    const nn_op_description *about = &op->description;
    if (input_count < about->input_count || attribute_count < about->attribute_count ||
        output_count < about->output_count)
        fail(c.nn, NN_ERROR_ARGUMENT,
             "has %d inputs, %d attributes and %d outputs, and the arrays hold %d, %d and %d",
             about->input_count, about->attribute_count, about->output_count, input_count,
             attribute_count, output_count);
    return call_end(c);
}
