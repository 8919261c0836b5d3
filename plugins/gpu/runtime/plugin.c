// The plugin's table, on top of whichever API it is linked with.
#include "runtime/checks.h"
#include "runtime/guard.h"
#include "runtime/queue.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#define FAULT_BUFFER_BYTES 64

// The body of a call that reaches the driver.
#define RETURN_GUARDED(queue, call)                                                                \
    if (gpu_forked())                                                                              \
        return gpu_refuse_fork((queue)->host);                                                     \
    fenv_t saved;                                                                                  \
    gpu_enter(&saved);                                                                             \
    return gpu_leave(&saved, call)

const gpu_traits *gpu_queue_traits(const nn_queue *queue)
{
    return &queue->description.traits;
}

// ---- Devices ------------------------------------------------------------------------------------

static nn_status find_devices(const nn_host *host, gpu_device_list *list)
{
    nn_status status = list ? gpu_enter_startup(host) : gpu_out_of_memory(host);
    if (!list || status != NN_OK)
        return status;
    status = gpu_leave_startup(api_list(host, list));
    for (int32_t i = 0; i < list->count && status == NN_OK; i++)
        status = gpu_settle_traits(host, &list->devices[i]);
    return status;
}

static nn_status list_devices(const nn_host *host)
{
    gpu_device_list *list = calloc(1, sizeof *list);
    nn_status status = find_devices(host, list);
    for (int32_t i = 0; status == NN_OK && i < list->count; i++)
        list->devices[i].dtypes = gpu_trusted_dtypes(host, &list->devices[i]);
    if (status == NN_OK)
        status = gpu_report_devices(host, list);
    free(list);
    return status;
}

static void close_queue(nn_queue *queue)
{
    if (queue->device && !gpu_forked()) {
        fenv_t saved;
        gpu_enter(&saved);
        gpu_library_close(&queue->library);
        if (queue->fault)
            api_release(queue->device, queue->fault);
        api_close(queue->device);
        gpu_leave(&saved, NN_OK);
    }
    gpu_tuner_close(&queue->tuner);
    text_free(&queue->json);
    free(queue);
}

static nn_status clear_fault(nn_queue *queue)
{
    queue->record = (gpu_fault_record){0};
    return api_write(queue->device, queue->fault, &queue->record, sizeof queue->record);
}

static nn_status start_device(nn_queue *queue)
{
    nn_status status = api_open(queue->host, &queue->description, &queue->device);
    if (status != NN_OK)
        return status;
    gpu_library_open(&queue->library, queue->host, queue->device, &queue->description);
    gpu_tuner_open(queue);
    status = api_allocate(queue->device, FAULT_BUFFER_BYTES, &queue->fault);
    if (status == NN_OK)
        status = clear_fault(queue);
    return status == NN_OK ? gpu_check_device(queue) : status;
}

static nn_status describe_device(const nn_host *host, int32_t index, gpu_description *description)
{
    gpu_device_list *list = calloc(1, sizeof *list);
    nn_status status = find_devices(host, list);
    if (list && index >= 0 && index < list->count)
        *description = list->devices[index];
    else if (status == NN_OK)
        status = gpu_fail(host, NN_ERROR_BACKEND, "there is no device %d", index);
    free(list);
    return status;
}

static nn_status open_queue(const nn_host *host, int32_t index, nn_limits *limits,
                            nn_queue **opened)
{
    nn_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return gpu_out_of_memory(host);
    queue->host = host;
    TAILQ_INIT(&queue->loaded);
    nn_status status = describe_device(host, index, &queue->description);
    if (status == NN_OK)
        status = gpu_enter_startup(host);
    if (status == NN_OK)
        status = gpu_leave_startup(start_device(queue));
    if (status != NN_OK) {
        close_queue(queue);
        return status;
    }
    gpu_lower_limits(&queue->description.traits, limits);
    *opened = queue;
    return NN_OK;
}

static bool has_instruction(nn_queue *queue, nn_opcode opcode, nn_dtype type)
{
    return gpu_has_instruction(&queue->description.traits, opcode, type);
}

static const char *describe(nn_queue *queue)
{
    const gpu_counters *counters = &queue->counters;
    text_free(&queue->json);
    text_add(&queue->json, "{");
    gpu_add_details(&queue->json, &queue->description);
    text_add(&queue->json,
             ", \"kernels_held\": %d, \"kernels_compiled\": %" PRId64
             ", \"kernels_loaded\": %" PRId64 ", \"runs\": %" PRId64 ", \"dispatches\": %" PRId64
             ", \"uploads\": %" PRId64 ", \"upload_bytes\": %" PRId64 ", \"downloads\": %" PRId64
             ", \"download_bytes\": %" PRId64 "}",
             queue->library.count, queue->library.compiled, queue->library.loaded, counters->runs,
             counters->dispatches, counters->uploads, counters->upload_bytes, counters->downloads,
             counters->download_bytes);
    return queue->json.failed ? "{}" : queue->json.bytes;
}

// ---- Memory -------------------------------------------------------------------------------------

static nn_status allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    RETURN_GUARDED(queue, gpu_allocate(queue, bytes, buffer));
}

static void release(nn_queue *queue, nn_buffer *buffer)
{
    if (!gpu_forked())
        api_release(queue->device, buffer);
}

static nn_status write_buffer(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes)
{
    queue->busy = true;
    queue->counters.uploads++;
    queue->counters.upload_bytes += bytes;
    RETURN_GUARDED(queue, api_write(queue->device, to, from, bytes));
}

static nn_status copy_buffer(nn_queue *queue, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    queue->busy = true;
    RETURN_GUARDED(queue, api_copy(queue->device, to, from, bytes));
}

static nn_status start_download(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    queue->busy = true;
    queue->counters.downloads++;
    queue->counters.download_bytes += bytes;
    return api_read(queue->device, to, from, bytes);
}

// The fault record comes back with the data, so that a read and its `finish` wait only once.
static nn_status download(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    nn_status status = to ? start_download(queue, to, from, bytes) : NN_OK;
    if (status == NN_OK && queue->record_stale)
        status = start_download(queue, &queue->record, queue->fault, sizeof queue->record);
    nn_status waited = queue->busy ? api_wait(queue->device) : NN_OK;
    if (status == NN_OK && waited == NN_OK)
        queue->busy = queue->record_stale = false;
    return status == NN_OK ? waited : status;
}

static nn_status read_buffer(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    RETURN_GUARDED(queue, download(queue, to, from, bytes));
}

static nn_status take_fault(nn_queue *queue, nn_fault *fault)
{
    nn_status status = download(queue, NULL, NULL, 0);
    fault->found = status == NN_OK && queue->record.found;
    if (!fault->found)
        return status;
    fault->tag = queue->record.tag;
    fault->index = queue->record.index;
    fault->bound = queue->record.bound;
    return clear_fault(queue);
}

static nn_status finish(nn_queue *queue, nn_fault *fault)
{
    RETURN_GUARDED(queue, take_fault(queue, fault));
}

// ---- Plans --------------------------------------------------------------------------------------

static nn_status tune_and_prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    nn_status status = queue->tuner.searching ? gpu_tune(queue, plan) : NN_OK;
    return status == NN_OK ? gpu_prepare(queue, plan, prepared) : status;
}

static nn_status prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    RETURN_GUARDED(queue, tune_and_prepare(queue, plan, prepared));
}

static nn_status run_plan(nn_queue *queue, nn_prepared *prepared, const nn_run *run)
{
    RETURN_GUARDED(queue, gpu_run(queue, prepared, run));
}

static void discard(nn_queue *queue, nn_prepared *prepared)
{
    if (!gpu_forked())
        gpu_discard(queue, prepared);
}

static nn_plugin plugin = {
    .size = sizeof plugin,
    .abi = NN_PLUGIN_ABI,
    .contract = NN_PLUGIN_CONTRACT,
    .name = api_name,
    .version = NN_VERSION,
    .list = list_devices,
    .open = open_queue,
    .close = close_queue,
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
    .describe = describe,
    .prepared_bytes = gpu_prepared_bytes,
};

static void register_kernels(void)
{
    plugin.kernels = gpu_kernels(&plugin.kernel_count);
}

const nn_plugin *nn_plugin_entry(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_kernels);
    return &plugin;
}
