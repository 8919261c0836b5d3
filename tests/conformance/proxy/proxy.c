// The proxy's table: each call is passed on, with guard bytes added and plans audited.
#include "proxy/proxy.h"

#include "proxy/audit.h"
#include "proxy/launch.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KERNELS = 256, GUARD_BYTES = 256, POISON = 0xFF };

struct nn_queue {
    const nn_host *host;
    nn_queue *inner;
    nn_limits limits;
    int64_t guard; // bytes before and after each buffer
};

struct nn_buffer {
    nn_buffer *inner;
    int64_t bytes; // without the guards
};

// With guards, each launch is a plan of its own.
typedef struct part {
    nn_plan plan;
    launch_copy *copy;
    const nn_launch *launch;
    nn_prepared *inner;
} part;

struct nn_prepared {
    const nn_plan *plan;
    nn_buffer **buffers; // room for a run's, by slot
    int64_t *slot_bytes;
    int32_t part_count;
    part parts[];
};

static proxy_settings next;
static nn_plugin inner;
static uint64_t instructions[NN_F64 + 1]; // a bit for each opcode

static nn_status out_of_memory(const nn_host *host)
{
    return host->fail(host->self, NN_ERROR_MEMORY, "the proxy is out of memory");
}

static nn_status accuse(nn_queue *queue, const nn_plan *plan, int32_t position, const char *before,
                        const char *charge)
{
    char message[256];
    snprintf(message, sizeof message, "launch %d of %d (%s): %s%s", position, plan->launch_count,
             inner.kernels[plan->launches[position]->kernel]->name, before, charge);
    return queue->host->fail(queue->host->self, NN_ERROR_BACKEND, message);
}

static const char BROKEN_BY_CORE[] = "the core broke its promise that ";

// ---- The device ---------------------------------------------------------------------------------

static nn_status list_devices(const nn_host *host)
{
    nn_device_entry device = {.size = sizeof device, .name = "proxy", .kind = NN_DEVICE_SOFTWARE};
    host->add_device(host->self, &device);
    return NN_OK;
}

static nn_status open_device(const nn_host *host, int32_t index, nn_limits *limits,
                             nn_queue **queue)
{
    (void)index;
    nn_queue *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(host);
    nn_status status = inner.open(host, next.device, limits, &self->inner);
    if (status != NN_OK) {
        free(self);
        return status;
    }
    if (next.guarded)
        self->guard = limits->alignment > GUARD_BYTES ? limits->alignment : GUARD_BYTES;
    if (limits->max_views > MAX_PROGRAM_VIEWS)
        limits->max_views = MAX_PROGRAM_VIEWS;
    if (next.limited) {
        limits->dtypes &= ~(1U << NN_F64 | 1U << NN_I64);
        limits->max_buffers = 4;
        limits->max_views = 8;
        limits->max_instructions = 32;
        // Eight temporaries, however small, then fill a chunk of the arena.
        limits->max_buffer_bytes = 4 << 20;
        limits->alignment = 4 << 20 >> 3;
    }
    limits->host_memory = false;
    limits->max_buffer_bytes -= 2 * self->guard;
    for (nn_opcode opcode = NN_INSTR_EXP; inner.has_instruction && opcode <= NN_INSTR_FMOD;
         opcode++)
        for (nn_dtype type = NN_F32; type <= NN_F64; type++)
            instructions[type] |= (uint64_t)inner.has_instruction(self->inner, opcode, type)
                                  << opcode;
    self->host = host;
    self->limits = *limits;
    *queue = self;
    return NN_OK;
}

static void close_device(nn_queue *queue)
{
    inner.close(queue->inner);
    free(queue);
}

bool proxy_saw_instruction(nn_opcode opcode, nn_dtype type)
{
    return instructions[type == NN_F64] >> opcode & 1;
}

static bool has_instruction(nn_queue *queue, nn_opcode opcode, nn_dtype type)
{
    (void)queue;
    return proxy_saw_instruction(opcode, type);
}

static bool supports(nn_queue *queue, const nn_launch *launch)
{
    return inner.kernels[launch->kernel]->supports(queue->inner, launch);
}

static int64_t workspace(nn_queue *queue, const nn_launch *launch)
{
    return inner.kernels[launch->kernel]->workspace(queue->inner, launch);
}

static bool wants_epilogue(nn_queue *queue, const nn_launch *launch)
{
    return inner.kernels[launch->kernel]->wants_epilogue(queue->inner, launch);
}

static int64_t count_sums(nn_queue *queue, const nn_launch *launch)
{
    return inner.kernels[launch->kernel]->count_sums(queue->inner, launch);
}

// ---- Memory -------------------------------------------------------------------------------------

// Writes the front guard, and then `from`, or poison if that is NULL.
static nn_status write_buffer(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes)
{
    if (!queue->guard)
        return inner.write(queue->inner, to->inner, from, bytes);
    uint8_t *staged = malloc((size_t)(queue->guard + bytes));
    if (!staged)
        return out_of_memory(queue->host);
    memset(staged, POISON, (size_t)(queue->guard + bytes));
    if (from)
        memcpy(staged + queue->guard, from, (size_t)bytes);
    nn_status status = inner.write(queue->inner, to->inner, staged, queue->guard + bytes);
    free(staged);
    return status;
}

// The first `bytes` after the front guard, with that guard; for free.
static nn_status fetch(nn_queue *queue, nn_buffer *from, int64_t bytes, uint8_t **staged)
{
    *staged = malloc((size_t)(queue->guard + bytes));
    return *staged ? inner.read(queue->inner, *staged, from->inner, queue->guard + bytes)
                   : out_of_memory(queue->host);
}

static nn_status read_buffer(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    uint8_t *staged = NULL;
    nn_status status = fetch(queue, from, bytes, &staged);
    if (status == NN_OK)
        memcpy(to, staged + queue->guard, (size_t)bytes);
    free(staged);
    return status;
}

static nn_status copy_buffer(nn_queue *queue, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    return inner.copy(queue->inner, to->inner, from->inner, queue->guard + bytes);
}

static void release(nn_queue *queue, nn_buffer *buffer)
{
    if (buffer->inner)
        inner.release(queue->inner, buffer->inner);
    free(buffer);
}

static nn_status allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    nn_buffer *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(queue->host);
    self->bytes = bytes;
    nn_status status = inner.allocate(queue->inner, bytes + 2 * queue->guard, &self->inner);
    if (status != NN_OK)
        self->inner = NULL;
    else if (queue->guard)
        status = write_buffer(queue, self, NULL, bytes + queue->guard);
    if (status == NN_OK)
        *buffer = self;
    else
        release(queue, self);
    return status;
}

static nn_status finish(nn_queue *queue, nn_fault *fault)
{
    return inner.finish(queue->inner, fault);
}

// ---- Plans --------------------------------------------------------------------------------------

static void discard(nn_queue *queue, nn_prepared *self)
{
    for (part *each = self->parts; each < self->parts + self->part_count; each++) {
        if (each->inner)
            inner.discard(queue->inner, each->inner);
        free(each->copy);
    }
    free((void *)self->buffers);
    free(self->slot_bytes);
    free(self);
}

static nn_status prepare_part(nn_queue *queue, const nn_plan *plan, int32_t position, part *self)
{
    self->plan = *plan;
    if (queue->guard) {
        if (!(self->copy = copy_launch(plan->launches[position])))
            return out_of_memory(queue->host);
        for (nn_view *view = self->copy->views; view < self->copy->views + self->copy->view_count;
             view++)
            view->offset +=
                view->slot == NN_NONE ? 0 : queue->guard / nn_dtype_info_of(view->dtype)->bytes;
        self->copy->launch.stage = 0;
        self->launch = &self->copy->launch;
        self->plan.launches = &self->launch;
        self->plan.launch_count = 1;
        self->plan.first_commit = position < plan->first_commit;
    }
    nn_prepared *prepared = NULL;
    nn_status status = inner.prepare(queue->inner, &self->plan, &prepared);
    self->inner = status == NN_OK ? prepared : NULL;
    return status;
}

static nn_status prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    for (int32_t i = 0; i < plan->launch_count; i++) {
        const nn_launch *launch = plan->launches[i];
        const char *broken =
            audit_launch(plan, launch, inner.kernels[launch->kernel]->name, &queue->limits);
        if (broken)
            return accuse(queue, plan, i, BROKEN_BY_CORE, broken);
    }
    int32_t count = queue->guard ? plan->launch_count : 1;
    nn_prepared *self = calloc(1, sizeof *self + (size_t)count * sizeof(part));
    if (!self)
        return out_of_memory(queue->host);
    *self = (nn_prepared){plan, (nn_buffer **)calloc((size_t)plan->slot_count + 1, sizeof(void *)),
                          calloc((size_t)plan->slot_count + 1, sizeof(int64_t)), count};
    nn_status status = self->buffers && self->slot_bytes ? NN_OK : out_of_memory(queue->host);
    for (int32_t i = 0; status == NN_OK && i < count; i++)
        status = prepare_part(queue, plan, i, &self->parts[i]);
    if (status == NN_OK)
        *prepared = self;
    else
        discard(queue, self);
    return status;
}

// Fails if the buffer in a slot differs from `before` anywhere but in the outputs.
static nn_status check_buffer(nn_queue *queue, const nn_plan *plan, int32_t position,
                              const nn_run *run, int32_t slot, const uint8_t *before)
{
    int64_t bytes = run->buffers[slot]->bytes + 2 * queue->guard;
    uint8_t *after = NULL;
    uint8_t *written = calloc(1, (size_t)bytes);
    if (!written)
        return out_of_memory(queue->host);
    nn_status status = fetch(queue, run->buffers[slot], bytes - queue->guard, &after);
    view_use accesses[MAX_ACCESSES];
    for (int i = list_accesses(plan->launches[position], accesses); status == NN_OK && i-- > 0;)
        if (accesses[i].writes && accesses[i].view->slot == slot)
            mark_bytes(accesses[i].view, run, written, -queue->guard);
    for (int64_t i = 0; status == NN_OK && i < bytes; i++)
        if (!written[i] && before[i] != after[i]) {
            char where[96];
            snprintf(where, sizeof where, "%" PRId64 " of a buffer of %" PRId64, i - queue->guard,
                     run->buffers[slot]->bytes);
            status = accuse(queue, plan, position, "it wrote outside its outputs, at byte ", where);
        }
    free(after);
    free(written);
    return status;
}

static nn_status run_guarded(nn_queue *queue, nn_prepared *self, int32_t position,
                             const nn_run *run, nn_run passed)
{
    view_use accesses[MAX_ACCESSES];
    uint8_t *before[MAX_ACCESSES] = {0};
    int count = list_accesses(self->plan->launches[position], accesses);
    nn_status status = NN_OK;
    for (int i = 0; status == NN_OK && i < count; i++) {
        nn_buffer *buffer = run->buffers[accesses[i].view->slot];
        status = fetch(queue, buffer, buffer->bytes + queue->guard, &before[i]);
    }
    passed.seconds = run->seconds ? run->seconds + position : NULL;
    if (status == NN_OK)
        status = inner.run(queue->inner, self->parts[position].inner, &passed);
    for (int i = 0; i < count; i++) {
        if (status == NN_OK)
            status =
                check_buffer(queue, self->plan, position, run, accesses[i].view->slot, before[i]);
        free(before[i]);
    }
    return status;
}

static nn_status run_plan(nn_queue *queue, nn_prepared *self, const nn_run *run)
{
    for (int32_t slot = 0; slot < self->plan->slot_count; slot++) {
        self->buffers[slot] = run->buffers[slot] ? run->buffers[slot]->inner : NULL;
        self->slot_bytes[slot] = run->buffers[slot] ? run->buffers[slot]->bytes : 0;
    }
    for (int32_t i = 0; i < self->plan->launch_count; i++) {
        const char *broken = audit_accesses(self->plan, i, run, self->slot_bytes);
        if (broken)
            return accuse(queue, self->plan, i, BROKEN_BY_CORE, broken);
    }
    nn_run passed = *run;
    passed.buffers = self->buffers;
    if (!queue->guard)
        return inner.run(queue->inner, self->parts->inner, &passed);
    nn_status status = NN_OK;
    for (int32_t i = 0; status == NN_OK && i < self->part_count; i++)
        status = run_guarded(queue, self, i, run, passed);
    return status;
}

// ---- The table ----------------------------------------------------------------------------------

static nn_kernel kernels[MAX_KERNELS];
static const nn_kernel *kernel_pointers[MAX_KERNELS];

static nn_plugin table = {
    .size = sizeof table,
    .abi = NN_PLUGIN_ABI,
    .name = "proxy",
    .version = NN_VERSION,
    .kernels = kernel_pointers,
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

const nn_plugin *nn_plugin_entry(void)
{
    return table.kernel_count ? &table : NULL;
}

const char *proxy_backend(proxy_settings settings)
{
    next = settings;
    memcpy(&inner, next.plugin,
           next.plugin->size < sizeof inner ? next.plugin->size : sizeof inner);
    table.contract = inner.contract;
    table.kernel_count = inner.kernel_count < MAX_KERNELS ? inner.kernel_count : MAX_KERNELS;
    for (int32_t i = 0; i < table.kernel_count; i++) {
        nn_kernel *row = memset(&kernels[i], 0, sizeof *row);
        size_t size = inner.kernels[i]->size;
        memcpy(row, inner.kernels[i], size < sizeof *row ? size : sizeof *row);
        row->size = sizeof *row;
        row->supports = row->supports ? supports : NULL;
        row->workspace = row->workspace ? workspace : NULL;
        row->wants_epilogue = row->wants_epilogue ? wants_epilogue : NULL;
        row->count_sums = row->count_sums ? count_sums : NULL;
        kernel_pointers[i] = &kernels[i];
    }
    Dl_info own;
    return dladdr(&table, &own) ? own.dli_fname : "";
}
