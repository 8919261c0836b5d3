// Moving a context to the API of its card that is faster for large products.
#include "runtime/run.h"

#include <nngrad/compile.h>

#include <string.h>

// Matrix units take about as long for so many operations as a launch takes to start. Smaller
// products gain nothing from better ones.
static const double large_product = 1e9;

// Of a node that multiplies matrices.
static double operations_of(const node *subject)
{
    const char *kernel = subject->op->kernel;
    const nn_shape *first = &subject->inputs[0]->type.shape;
    const nn_shape *second = &subject->inputs[1]->type.shape;
    double firsts = (double)shape_count(first);
    if (strstr(kernel, "matmul"))
        return 2 * firsts * (double)second->sizes[second->rank - 1];
    if (strstr(kernel, "attention"))
        return 4 * firsts * (double)second->sizes[1];
    const nn_shape *result = &subject->type.shape;
    bool finds_weight = strstr(kernel, "weight");
    const nn_shape *weight = finds_weight ? result : second;
    const nn_shape *output = finds_weight ? second : strstr(kernel, "input") ? first : result;
    return 2 * (double)shape_count(output) * (double)sizes_product(weight, 1, weight->rank);
}

// Whether those that the node still waits for are large on average.
static bool has_large_products(nn_context *nn, node *root)
{
    double surplus = 0;
    root->walk = ++nn->walk;
    root->next = NULL;
    for (node *stack = root; stack;) {
        const node *subject = stack;
        stack = subject->next;
        if (subject->storage)
            continue;
        if (subject->op->multiplies && !subject->shortcut && subject->type.dtype != NN_F64)
            surplus += operations_of(subject) - large_product;
        for (int32_t i = 0; i < node_source_count(subject); i++) {
            node *source = node_sources(subject)[i];
            if (source->walk == nn->walk)
                continue;
            source->walk = nn->walk;
            source->next = stack;
            stack = source;
        }
    }
    return surplus > 0;
}

// Whatever goes wrong at the new place, the old one still serves.
static void move_context(nn_context *nn)
{
    if (!wait_for_device(nn))
        return;
    plan_cache_free(nn);
    if (nn->live_plans > 0) // a compiled step has them
        return;
    pool_close(&nn->pool);
    device left;
    if (device_open_stronger(&nn->device, &left))
        device_settle(&nn->device, &left, pool_move(&nn->pool, &left));
    if (nn->error.code == NN_OK)
        return;
    device_log(&nn->device, NN_LOG_WARNING, "staying on %s: %s", nn->device.id, nn->error.message);
    error_clear(&nn->error);
}

nn_status nn_suit_device(nn_tensor y)
{
    call c = call_begin(y.context, "suit_device");
    node *subject = node_of(c.nn, y);
    if (subject && *c.nn->device.stronger && !is_tracing(c.nn) && !c.nn->planning &&
        has_large_products(c.nn, subject))
        move_context(c.nn);
    return call_end(c);
}
