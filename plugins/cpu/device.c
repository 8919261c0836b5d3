// The table that the core calls. The device's memory is the host's, and every call finishes before
// it returns.
#include "kernels/kernels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20,
    COPY_PIECE = 256 << 10 // a copy of several of these is worth sharing among the threads
};

nn_status out_of_memory(const nn_host *host)
{
    return host->fail(host->self, NN_ERROR_MEMORY, "the host has no memory left");
}

// ---- Describing ---------------------------------------------------------------------------------

// `cpus` lists each thread's CPU if they are pinned, and otherwise those that all may run on.
static void write_description(char *text, const instruction_set *isa, const matrix_unit *unit,
                              const placement *place, const int *pinned_cpus)
{
    const topology *machine = machine_topology();
    char *end = text + DESCRIPTION_BYTES;
    text += snprintf(text, end - text, "{\"isa\":\"%s\",\"isas\":[", isa->name);
    for (int i = 0; available_isa(i); i++)
        text += snprintf(text, end - text, "%s\"%s\"", i ? "," : "", available_isa(i)->name);
    text += snprintf(text, end - text, "],\"bf16\":\"%s\",\"bf16_units\":[",
                     unit ? unit->name : "none");
    for (int i = 0; available_unit(i); i++)
        text += snprintf(text, end - text, "%s\"%s\"", i ? "," : "", available_unit(i)->name);
    text += snprintf(text, end - text, "],\"threads\":%d,\"pinned\":%s,\"cpus\":[", place->threads,
                     pinned_cpus ? "true" : "false");
    for (int i = 0; i < (pinned_cpus ? place->threads : place->cpu_count); i++)
        text += snprintf(text, end - text, "%s%d", i ? "," : "",
                         pinned_cpus ? pinned_cpus[i] : place->cpus[i]);
    snprintf(text, end - text,
             "],\"topology\":{\"packages\":%d,\"numa_nodes\":%d,\"cores\":%d,\"logical_cpus\":%d,"
             "\"l1_bytes\":%" PRId64 ",\"l2_bytes\":%" PRId64 ",\"l3_bytes\":%" PRId64 "}}",
             machine->packages, machine->numa_nodes, machine->cores, machine->cpu_count,
             machine->cache_bytes[0], machine->cache_bytes[1], machine->cache_bytes[2]);
}

static const char *describe(nn_queue *queue)
{
    int cpus[MAX_CPUS];
    bool pinned = pool_pinned_cpus(queue->pool, cpus);
    write_description(queue->description, queue->isa, queue->unit, &queue->place,
                      pinned ? cpus : NULL);
    return queue->description;
}

static nn_status choose_instructions(const nn_host *host, const instruction_set **isa,
                                     const matrix_unit **unit)
{
    nn_status status = choose_isa(host, isa);
    return status == NN_OK ? choose_unit(host, (*isa)->name, unit) : status;
}

static nn_status list_devices(const nn_host *host)
{
    const instruction_set *isa;
    const matrix_unit *unit;
    nn_status status = choose_instructions(host, &isa, &unit);
    if (status != NN_OK)
        return status;
    placement place;
    place_threads_here(&place, host->threads);
    bool pinned = pool_would_pin(&place, host->pinning);
    for (int i = place.cpu_count; pinned && i < place.threads; i++)
        place.cpus[i] = place.cpus[i % place.cpu_count];
    char details[DESCRIPTION_BYTES];
    write_description(details, isa, unit, &place, pinned ? place.cpus : NULL);
    host->add_device(host->self,
                     &(nn_device_entry){.size = sizeof(nn_device_entry),
                                        .name = machine_topology()->name,
                                        .kind = NN_DEVICE_CPU,
                                        .memory_bytes = machine_topology()->memory_bytes,
                                        .details = details});
    return NN_OK;
}

// ---- Opening ------------------------------------------------------------------------------------

static void close_device(nn_queue *queue)
{
    if (queue->pool)
        pool_destroy(queue->pool);
    free(queue->scratch);
    free(queue->threads);
    free(queue);
}

static nn_queue *create_queue(const nn_host *host, const instruction_set *isa,
                              const matrix_unit *unit)
{
    nn_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->host = host;
    queue->isa = isa;
    queue->unit = unit;
    // Virtual machines report all sorts of sizes.
    queue->l1_bytes = clamp(machine_topology()->cache_bytes[0], 16 << 10, 64 << 10);
    queue->l2_bytes = clamp(machine_topology()->cache_bytes[1], 256 << 10, 2 << 20);
    for (int64_t k = 0; k < MAX_DEPTH; k++)
        queue->unit_steps[k] = k;
    place_threads_here(&queue->place, host->threads);
    size_t bytes = (size_t)queue->place.threads * sizeof(thread_state);
    queue->threads = aligned_alloc(_Alignof(thread_state), bytes);
    queue->pool = pool_create(&queue->place, host->pinning);
    if (!queue->threads || !queue->pool) {
        close_device(queue);
        return NULL;
    }
    memset(queue->threads, 0, bytes);
    return queue;
}

static nn_status open_device(const nn_host *host, int32_t index, nn_limits *limits,
                             nn_queue **queue)
{
    if (index != 0)
        return host->fail(host->self, NN_ERROR_BACKEND, "the only CPU device is number 0");
    const instruction_set *isa;
    const matrix_unit *unit;
    nn_status status = choose_instructions(host, &isa, &unit);
    if (status != NN_OK)
        return status;
    if (!(*queue = create_queue(host, isa, unit)))
        return out_of_memory(host);
    for (nn_dtype dtype = 0; (int)dtype < NN_DTYPE_COUNT; dtype++)
        limits->dtypes |= (uint32_t)(!is_narrow(dtype) || isa->bits32->elements->loads[dtype])
                          << dtype;
    limits->host_memory = true;
    limits->alignment = CACHE_LINE;
    limits->max_instructions = (int32_t)min(limits->max_instructions, MAX_INSTRUCTIONS);
    limits->max_views = (int32_t)min(limits->max_views, MAX_VIEWS);
    return NN_OK;
}

static bool has_instruction(nn_queue *queue, nn_opcode opcode, nn_dtype type)
{
    return (int)opcode < OPCODE_COUNT && routines_for(queue, type)->functions[opcode];
}

// ---- Memory: an nn_buffer pointer is the address of its bytes -----------------------------------

// No page is touched here, so each lands near the thread that first writes it.
void *allocate_aligned(int64_t bytes)
{
    void *memory;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, (size_t)bytes) != 0)
        return NULL;
    if (huge)
        madvise(memory, (size_t)(bytes - bytes % HUGE_PAGE), MADV_HUGEPAGE);
    return memory;
}

static nn_status allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    *buffer = allocate_aligned(bytes);
    return *buffer ? NN_OK : out_of_memory(queue->host);
}

static void release(nn_queue *queue, nn_buffer *buffer)
{
    (void)queue;
    free(buffer);
}

typedef struct transfer {
    char *to;
    const char *from;
    int64_t bytes;
} transfer;

static void copy_piece(void *argument, int32_t item, int thread)
{
    (void)thread;
    const transfer *all = argument;
    int64_t start = (int64_t)item * COPY_PIECE;
    memcpy(all->to + start, all->from + start, (size_t)min(COPY_PIECE, all->bytes - start));
}

static nn_status write_buffer(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes)
{
    if (bytes < 4 * COPY_PIECE || queue->place.threads == 1)
        memcpy(to, from, (size_t)bytes);
    else
        pool_run(queue->pool, copy_piece, &(transfer){(char *)to, from, bytes},
                 (int32_t)divide_up(bytes, COPY_PIECE), NULL);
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
    fault->found = atomic_load_explicit(&queue->faulted, memory_order_relaxed);
    fault->tag = queue->fault.tag;
    fault->index = queue->fault.index;
    fault->bound = queue->fault.bound;
    atomic_store_explicit(&queue->faulted, false, memory_order_relaxed);
    return NN_OK;
}

#define KERNEL(name, compiled, ...)                                                                \
    &(const nn_kernel){sizeof(nn_kernel), #name, __VA_ARGS__, .count_sums = count_sums},
static const nn_kernel *const kernels[] = {KERNELS(KERNEL)};

const nn_plugin *nn_plugin_entry(void)
{
    static const nn_plugin plugin = {
        .size = sizeof plugin,
        .abi = NN_PLUGIN_ABI,
        .contract = NN_PLUGIN_CONTRACT,
        .name = "cpu",
        .version = NN_VERSION,
        .kernel_count = sizeof kernels / sizeof(nn_kernel *),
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
        .prepare = prepare_plan,
        .run = run_plan,
        .discard = discard_plan,
        .has_instruction = has_instruction,
        .describe = describe,
        .prepared_bytes = count_prepared_bytes,
    };
    return &plugin;
}
