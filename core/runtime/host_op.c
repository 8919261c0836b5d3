// Host ops: copying their operands from the device and back, around a call of the user's function.
#include "autograd/custom.h"
#include "base/options.h"
#include "runtime/run.h"

#include <string.h>

enum { ALIGNMENT = 64 }; // suits any vector instruction

static size_t aligned(size_t bytes)
{
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static const tensor_type *operand_type(const host_args *h, int32_t index)
{
    return index < h->input_count ? &h->input_type[index] : &h->output_type[index - h->input_count];
}

// The inputs' arrays and then the outputs', with room for their elements. NULL on failure.
static nn_host_array *lay_out(const host_args *h, nn_op *op)
{
    int32_t count = h->input_count + h->output_count;
    size_t table_bytes = (size_t)count * sizeof(nn_host_array);
    size_t bytes = table_bytes + ALIGNMENT;
    for (int32_t i = 0; i < count; i++)
        bytes += aligned((size_t)type_bytes(operand_type(h, i)));
    if (bytes > op->staging_bytes) {
        heap_free(&h->nn->memory, op->staging);
        op->staging = heap_allocate(&h->nn->memory, bytes, 1);
        op->staging_bytes = op->staging ? bytes : 0;
    }
    if (!op->staging)
        return NULL;
    nn_host_array *arrays = (nn_host_array *)op->staging;
    char *next = op->staging + table_bytes;
    next += aligned((uintptr_t)next) - (uintptr_t)next;
    for (int32_t i = 0; i < count; i++) {
        const tensor_type *type = operand_type(h, i);
        arrays[i] = (nn_host_array){next, type->shape, type->dtype};
        next += aligned((size_t)type_bytes(type));
    }
    return arrays;
}

// A bad index earlier in the run shows here, so the user's function never gets spoilt inputs.
static bool download_inputs(const host_args *h, const nn_host_array *inputs)
{
    device *source = &h->nn->device;
    for (int32_t i = 0; i < h->input_count; i++) {
        int64_t bytes = type_bytes(&h->input_type[i]);
        if (bytes == 0)
            continue;
        h->nn->counters.downloads++;
        h->nn->counters.download_bytes += bytes;
        nn_status status = source->plugin.read(source->queue, inputs[i].data, h->input[i], bytes);
        if (!device_check(source, status) || !wait_for_device(h->nn))
            return false;
    }
    return true;
}

static void upload_outputs(const host_args *h, const nn_host_array *outputs)
{
    device *target = &h->nn->device;
    for (int32_t i = 0; i < h->output_count && is_usable(h->nn); i++) {
        int64_t bytes = type_bytes(&h->output_type[i]);
        uint8_t *data = outputs[i].data;
        if (bytes == 0)
            continue;
        for (int64_t k = 0; outputs[i].dtype == NN_BOOL && k < bytes; k++)
            data[k] = data[k] != 0;
        h->nn->counters.uploads++;
        h->nn->counters.upload_bytes += bytes;
        device_check(target, target->plugin.write(target->queue, h->output[i], data, bytes));
    }
}

static void name_the_op(nn_context *nn, const char *name)
{
    error_state cause = nn->error;
    error_clear(&nn->error);
    error_set(&nn->error, cause.code, "%s: %s", name, cause.message);
}

static void run_host_op(const host_args *h)
{
    nn_context *nn = h->nn;
    nn_op *op = custom_op_of(h->op);
    nn_host_array *arrays = lay_out(h, op);
    if (!arrays || !download_inputs(h, arrays))
        return;
    nn_host_use use = {.size = sizeof use,
                       .user = op->description.user,
                       .context = nn,
                       .inputs = arrays,
                       .outputs = arrays + h->input_count,
                       .attributes = &h->attribute->real,
                       .input_count = h->input_count,
                       .output_count = h->output_count,
                       .attribute_count = h->attribute_count};
    for (int32_t i = 0; i < h->output_count; i++)
        memset(use.outputs[i].data, 0, (size_t)type_bytes(&h->output_type[i]));
    nn->is_in_host_op = true;
    op->compute(&use);
    nn->is_in_host_op = false;
    if (is_usable(nn))
        upload_outputs(h, use.outputs);
    else
        name_the_op(nn, op->name);
}

static void refuse_gradient(const op_args *g, nn_tensor *gradients)
{
    (void)gradients;
    fail(g->nn, NN_ERROR_UNSUPPORTED,
         "the host op %s has no gradient rule: give it one, or pass its result through nn_detach",
         g->op->name);
}

const nn_op *nn_define_host_op(nn_context *nn, const nn_host_op_description *description)
{
    nn_host_op_description given = {0};
    sized_read(&given, sizeof given, description);
    call c = call_begin(nn, "define_host_op");
    if (!given.name || !given.name[0] || !given.compute)
        fail(nn, NN_ERROR_ARGUMENT, "a host op needs a size, a name and a function to compute it");
    nn_op *op = custom_op_create(nn, &(nn_op_description){.name = given.name,
                                                          .input_count = given.input_count,
                                                          .output_count = given.output_count,
                                                          .attribute_count = given.attribute_count,
                                                          .decompose = given.describe,
                                                          .gradient = given.gradient,
                                                          .user = given.user});
    if (op) {
        op->compute = given.compute;
        op->definition.run_on_host = run_host_op;
        if (!given.gradient)
            op->definition.gradient = refuse_gradient;
    }
    call_end(c);
    return op;
}
