// A GPU under the shared runtime that computes nothing, but takes time on a clock of its own, and
// is reset after half a second as Panfrost is. It logs each submission and wait.
//
// MOCK_GPU="UNITS DISCRETE F32 F64" gives its multiprocessors, 0 or 1, and its rates in GFLOP/s.
#include "runtime/api.h"

#include <stdlib.h>
#include <time.h>

#define WATCHDOG_SECONDS 0.5
#define LATENCY_SECONDS 2e-5
#define ELEMENT_OPERATIONS 40 // that take as long as an element's loads and store

const char api_name[] = "paced";
static double clock_seconds;
static double rates[2];
static char anything;

struct api_device {
    const nn_host *host;
};

// The linker sends the runtime's calls here.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*)
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    time->tv_sec = (time_t)clock_seconds;
    time->tv_nsec = (long)(1e9 * (clock_seconds - (double)time->tv_sec));
    return 0;
}

nn_status api_list(const nn_host *host, gpu_device_list *list)
{
    char *rest = getenv("MOCK_GPU");
    if (!rest)
        return gpu_fail(host, NN_ERROR_BACKEND, "MOCK_GPU is not set");
    int32_t units = (int32_t)strtol(rest, &rest, 10);
    bool discrete = strtol(rest, &rest, 10);
    for (int f64 = 0; f64 < 2; f64++)
        rates[f64] = 1e9 * strtod(rest, &rest);
    list->devices[list->count++] = (gpu_description){.name = "Paced",
                                                     .discrete = discrete,
                                                     .ample = discrete && units >= GPU_AMPLE_UNITS,
                                                     .no_matrix_units = "",
                                                     .traits = {.dialect = "",
                                                                .compute_units = units,
                                                                .max_threads = 256,
                                                                .shared_bytes = 32768,
                                                                .max_buffers = 16,
                                                                .max_words = 256,
                                                                .max_groups = 1 << 30,
                                                                .max_buffer_bytes = 1 << 30,
                                                                .f64 = true}};
    return NN_OK;
}

nn_status api_open(const nn_host *host, const gpu_description *description, api_device **opened)
{
    (void)description;
    *opened = malloc(sizeof **opened);
    if (!*opened)
        return gpu_out_of_memory(host);
    (*opened)->host = host;
    return NN_OK;
}

void api_close(api_device *device)
{
    free(device);
}

// From the launch's shapes, and not from the runtime's guess.
static double seconds_of(const nn_prepared *prepared, const gpu_dispatch *dispatch)
{
    const nn_launch *launch = prepared->plan->launches[dispatch->launches[0]];
    const nn_program *program = launch->body ? launch->body : launch->epilogue;
    double operations = launch->body ? ELEMENT_OPERATIONS : 2 * (double)launch->inputs[0]->sizes[1];
    for (int32_t axis = 0; axis < program->domain.rank; axis++)
        operations *= (double)program->domain.sizes[axis];
    double groups = 0;
    const gpu_schedule *schedule = &prepared->schedule;
    for (int32_t i = 0; i < schedule->dispatch_count; i++)
        if (schedule->dispatches[i].launches[0] == dispatch->launches[0])
            groups += schedule->dispatches[i].groups;
    return operations * dispatch->groups / groups / rates[program->views[0]->dtype == NN_F64];
}

nn_status api_submit(api_device *device, api_plan *plan, int32_t segment)
{
    const nn_prepared *prepared = (const nn_prepared *)plan;
    double seconds = LATENCY_SECONDS;
    for (int32_t i = prepared->segments[segment].first; i < prepared->segments[segment].end; i++)
        seconds += seconds_of(prepared, &prepared->schedule.dispatches[i]);
    clock_seconds += seconds;
    device->host->log(device->host->self, NN_LOG_WARNING, "submission");
    return seconds < WATCHDOG_SECONDS
               ? NN_OK
               : gpu_fail(device->host, NN_ERROR_DEVICE_LOST, "reset after %g s", seconds);
}

nn_status api_wait(api_device *device)
{
    device->host->log(device->host->self, NN_LOG_WARNING, "wait");
    return NN_OK;
}

// ---- The rest does nothing ----------------------------------------------------------------------

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

nn_status api_prepare(api_device *device, const nn_prepared *prepared, api_plan **made)
{
    *made = (api_plan *)prepared;
    return NN_OK;
}

nn_status api_allocate(api_device *device, int64_t bytes, nn_buffer **allocated)
{
    *allocated = (nn_buffer *)malloc(1);
    return NN_OK;
}

void api_release(api_device *device, nn_buffer *buffer)
{
    free(buffer);
}

void api_begin_compiling(api_device *device, int32_t sources, int32_t threads)
{
    (void)device, (void)sources, (void)threads;
}

void api_end_compiling(api_device *device)
{
    (void)device;
}

api_kernel *api_compile(api_device *device, const gpu_source *source, gpu_blob *binary,
                        gpu_text *log)
{
    return (api_kernel *)&anything;
}

// clang-format off
api_kernel *api_load(api_device *device, const gpu_source *source, gpu_blob binary) { return NULL; }
const char *api_build_options(const api_device *device) { return ""; }
int32_t api_thread_limit(api_device *device, api_kernel *kernel) { return INT32_MAX; }
void api_free_kernel(api_device *device, api_kernel *kernel) {}
void api_discard(api_device *device, api_plan *plan) {}
nn_status api_write(api_device *device, nn_buffer *to, const void *from, int64_t bytes) { return NN_OK; }
nn_status api_copy(api_device *device, nn_buffer *to, nn_buffer *from, int64_t bytes) { return NN_OK; }
nn_status api_read(api_device *device, void *to, nn_buffer *from, int64_t bytes) { return NN_OK; }
nn_status api_set_words(api_device *device, api_plan *plan, int32_t dispatch) { return NN_OK; }
nn_status api_bind(api_device *device, api_plan *plan, nn_buffer *const *buffers) { return NN_OK; }
nn_status api_time(api_device *device, api_plan *plan, double *seconds) { return NN_ERROR_UNSUPPORTED; }
// clang-format on
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
