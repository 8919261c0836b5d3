// The table that the core calls: one device whose memory is the host's, and whose queue never
// holds work, since every call finishes before it returns.
#include "example.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct nn_queue {
    const nn_host *host;
    nn_fault fault;
};

// A GPU backend would compile its kernels and record its commands here.
struct nn_prepared {
    const nn_plan *plan;
};

static nn_status out_of_memory(const nn_host *host)
{
    return host->fail(host->self, NN_ERROR_MEMORY, "the host has no memory left");
}

// ---- The device ---------------------------------------------------------------------------------

static nn_status list_devices(const nn_host *host)
{
    nn_device_entry device = {
        .size = sizeof device, .name = "Example interpreter", .kind = NN_DEVICE_CPU};
    host->add_device(host->self, &device);
    return NN_OK;
}

static nn_status open_device(const nn_host *host, int32_t index, nn_limits *limits,
                             nn_queue **queue)
{
    if (index != 0)
        return host->fail(host->self, NN_ERROR_BACKEND, "the only device is number 0");
    *queue = calloc(1, sizeof **queue);
    if (!*queue)
        return out_of_memory(host);
    (*queue)->host = host;
    limits->dtypes = (1U << (NN_BOOL + 1)) - 1;
    limits->host_memory = true;
    if (limits->max_instructions > MAX_INSTRUCTIONS)
        limits->max_instructions = MAX_INSTRUCTIONS;
    return NN_OK;
}

static void close_device(nn_queue *queue)
{
    free(queue);
}

// The core builds sin, tanh, erf and the rest out of the instructions that every plugin has.
static bool has_instruction(nn_queue *queue, nn_opcode opcode, nn_dtype type)
{
    (void)queue, (void)type;
    return opcode == NN_INSTR_EXP || opcode == NN_INSTR_LOG;
}

// ---- Memory: an nn_buffer pointer is the address of its bytes -----------------------------------

static nn_status allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    *buffer = malloc((size_t)bytes);
    return *buffer ? NN_OK : out_of_memory(queue->host);
}

static void release(nn_queue *queue, nn_buffer *buffer)
{
    (void)queue;
    free(buffer);
}

static nn_status write_buffer(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes)
{
    (void)queue;
    memcpy(to, from, (size_t)bytes);
    return NN_OK;
}

static nn_status read_buffer(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    return write_buffer(queue, to, from, bytes);
}

static nn_status copy_buffer(nn_queue *queue, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    return write_buffer(queue, to, from, bytes);
}

static nn_status finish(nn_queue *queue, nn_fault *fault)
{
    // Field by field, since the core's struct may be longer than the one that we know.
    fault->found = queue->fault.found;
    fault->tag = queue->fault.tag;
    fault->index = queue->fault.index;
    fault->bound = queue->fault.bound;
    queue->fault.found = false;
    return NN_OK;
}

// ---- Plans --------------------------------------------------------------------------------------

static nn_status prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    *prepared = malloc(sizeof **prepared);
    if (!*prepared)
        return out_of_memory(queue->host);
    (*prepared)->plan = plan;
    return NN_OK;
}

static nn_status run_launches(nn_queue *queue, const nn_plan *plan, const nn_run *run)
{
    const nn_host *host = queue->host;
    for (int32_t i = 0; i < plan->launch_count; i++) {
        if (i <= plan->first_commit && host->interrupted(host->self))
            return host->fail(host->self, NN_ERROR_INTERRUPTED, "interrupted");
        const nn_launch *launch = plan->launches[i];
        const routine *routine = kernels[launch->kernel]->data;
        clock_t start = run->seconds ? clock() : 0;
        routine->run(&(job){launch, run, &queue->fault});
        if (run->seconds)
            run->seconds[i] = (double)(clock() - start) / CLOCKS_PER_SEC;
    }
    return NN_OK;
}

// The caller may trap on NaN, or round another way: compute in the default mode, then restore it.
static nn_status run_plan(nn_queue *queue, nn_prepared *prepared, const nn_run *run)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    nn_status status = run_launches(queue, prepared->plan, run);
    fesetenv(&callers);
    return status;
}

static void discard(nn_queue *queue, nn_prepared *prepared)
{
    (void)queue;
    free(prepared);
}

const nn_plugin *nn_plugin_entry(void)
{
    static const nn_plugin plugin = {
        .size = sizeof plugin,
        .abi = NN_PLUGIN_ABI,
        .contract = NN_PLUGIN_CONTRACT,
        .name = "example",
        .version = "1.0",
        .kernel_count = KERNEL_COUNT,
        .kernels = kernels,
        .list = list_devices,
        .open = open_device,
        .close = close_device,
        .allocate = allocate,
        .release = release,
        .write = write_buffer,
        .read = read_buffer,
        .copy = copy_buffer,
        .finish = finish,
        .prepare = prepare,
        .run = run_plan,
        .discard = discard,
        .has_instruction = has_instruction,
    };
    return &plugin;
}
