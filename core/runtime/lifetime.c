// Making and destroying contexts.
#include "base/options.h"
#include "plan/plan.h"
#include "rewrite/rewrite.h"
#include "runtime/evaluate.h"
#include "runtime/variables.h"

// Stands in when there is no memory even for a context.
static nn_context no_memory = {.error = {NN_ERROR_MEMORY, "out of host memory for a context"},
                               .memory = {.error = &no_memory.error}};

void nn_context_options_init(nn_context_options *options, size_t size)
{
    nn_context_options defaults = {.fuse = true, .fast_kernels = true, .fast_functions = true};
    sized_write(options, size, &defaults, sizeof defaults);
}

nn_context *nn_context_create(const nn_context_options *options)
{
    nn_context_options given;
    nn_context_options_init(&given, sizeof given);
    sized_read(&given, sizeof given, options);
    error_state unused = {0};
    heap memory = {given.reallocate, given.reallocate_user, &unused, 0};
    nn_context *nn = heap_allocate(&memory, 1, sizeof *nn);
    if (!nn)
        return &no_memory;
    nn->memory = memory;
    nn->memory.error = &nn->error;
    nn->device.memory = &nn->memory;
    nn->pool.device = &nn->device;
    nn->options = given;
    nn->options.backend = nn->options.cache_directory = NULL; // the caller's, and not for long
    nn->evaluator = heap_allocate(&nn->memory, 1, sizeof *nn->evaluator);
    if (nn->evaluator && LIST_PUSH(&nn->memory, nn->slots, (handle_slot){0}) &&
        device_open(&nn->device, &given, &nn->memory)) {
        call c = call_begin(nn, "context_create");
        if (given.fuse)
            rewrites_enable(nn);
        nn_set_precision(nn, given.precision);
        const node *zero = node_of(nn, nn_from_i32(nn, &nn->counted_runs, NN_SCALAR_SHAPE));
        nn->sound_runs = zero ? storage_retain(zero->storage) : NULL;
        nn->random_state = variable_create(nn, random_state_for(nn, given.seed));
        call_end(c);
    }
    return nn;
}

void nn_context_destroy(nn_context *nn)
{
    if (!nn || nn == &no_memory)
        return;
    while (nn->newest_owned)
        nn->newest_owned->destroy(nn->newest_owned);
    variables_cancel_all(nn);
    nodes_release(nn, &nn->kept);
    nodes_release(nn, &nn->wanted);
    for (int32_t i = 1; i < nn->slots.count; i++)
        if (nn->slots.items[i].value || nn->slots.items[i].variable)
            handle_free(nn, (uint32_t)i);
    plan_cache_free(nn);
    pool_release(&nn->pool, nn->sound_runs);
    node_free_spares(nn);
    trail_free_spares(nn);
    pool_close(&nn->pool);
    device_close(&nn->device);
    heap memory = nn->memory;
    heap_free(&memory, nn->long_message);
    if (nn->evaluator) {
        families_free(nn, &nn->evaluator->known);
        outline_free(&memory, &nn->evaluator->wanted);
        LIST_FREE(&memory, nn->evaluator->scalars);
    }
    void *blocks[] = {nn->evaluator,     nn->slots.items,    nn->scopes.items,
                      nn->touched.items, nn->kept.items,     nn->wanted.items,
                      nn->modes.items,   nn->replaced.items, nn};
    for (int32_t i = 0; i < COUNT_OF(blocks); i++)
        heap_free(&memory, blocks[i]);
}
