// What can be asked of a context without running anything: its error, device and counters.
#include "graph/context.h"

#include "base/options.h"

#include <string.h>

const char *nn_version(void)
{
    return NN_VERSION;
}

bool nn_failed(const nn_context *nn)
{
    return !is_usable(nn);
}

nn_status nn_error_code(const nn_context *nn)
{
    return nn ? nn->error.code : NN_ERROR_HANDLE;
}

const char *nn_error_message(const nn_context *nn)
{
    if (!nn)
        return "the context is NULL";
    return nn->long_message ? nn->long_message : nn->error.message;
}

void nn_clear_error(nn_context *nn)
{
    // The random state is the last thing that nn_context_create makes.
    if (nn && nn->random_state.slot && nn->error.code != NN_ERROR_DEVICE_LOST &&
        !nn->is_in_host_op) {
        error_clear(&nn->error);
        heap_free(&nn->memory, nn->long_message);
        nn->long_message = NULL;
    }
}

nn_status nn_fail(nn_context *nn, nn_status code, const char *message)
{
    code = code == NN_OK ? NN_ERROR_ARGUMENT : code;
    if (!nn || nn->error.code != NN_OK)
        return nn ? nn->error.code : code;
    error_set(&nn->error, code, "%s", message ? message : "failed");
    if (message && strlen(message) >= sizeof nn->error.message)
        nn->long_message = heap_copy_text(&nn->memory, message);
    return code;
}

void nn_interrupt(nn_context *nn)
{
    if (nn)
        atomic_store(&nn->device.interrupted, true);
}

bool nn_withdraw_interrupt(nn_context *nn)
{
    return nn && atomic_exchange(&nn->device.interrupted, false);
}

const char *nn_context_device_id(const nn_context *nn)
{
    return nn && nn->device.queue ? nn->device.id : "";
}

const char *nn_context_device_name(const nn_context *nn)
{
    return nn && nn->device.queue ? nn->device.name : "";
}

nn_device_kind nn_context_device_kind(const nn_context *nn)
{
    return nn ? nn->device.kind : NN_DEVICE_CPU;
}

const char *nn_context_device_details(nn_context *nn)
{
    bool described = nn && nn->device.queue && nn->device.plugin.describe;
    const char *details = described ? nn->device.plugin.describe(nn->device.queue) : NULL;
    return details ? details : "{}";
}

bool nn_supports_dtype(const nn_context *nn, nn_dtype dtype)
{
    return nn && nn->device.queue && (uint32_t)dtype < NN_DTYPE_COUNT &&
           (nn->device.limits.dtypes >> dtype & 1);
}

bool nn_has_kernel(const nn_context *nn, const char *name)
{
    return nn && name && nn->device.queue && device_find_kernel(&nn->device, name) != NN_NONE;
}

void nn_get_counters(const nn_context *nn, nn_counters *counters, size_t size)
{
    nn_counters now = {0};
    if (nn) {
        now = nn->counters;
        now.host_allocations = nn->memory.allocations;
        now.device_allocations = nn->pool.allocations;
        now.device_bytes = nn->pool.held_bytes;
        now.peak_device_bytes = nn->pool.peak_held_bytes;
    }
    sized_write(counters, size, &now, sizeof now);
}

void nn_profile(nn_context *nn, nn_profile_function report, void *user)
{
    if (!is_usable(nn))
        return;
    nn->profile = report;
    nn->profile_user = user;
}

heap *heap_of(nn_context *nn)
{
    return &nn->memory;
}

void owned_add(nn_context *nn, owned *object, void (*destroy)(owned *self))
{
    *object = (owned){.previous = nn->newest_owned, .destroy = destroy};
    if (nn->newest_owned)
        nn->newest_owned->next = object;
    nn->newest_owned = object;
}

void owned_remove(nn_context *nn, owned *object)
{
    if (object->previous)
        object->previous->next = object->next;
    if (object->next)
        object->next->previous = object->previous;
    else
        nn->newest_owned = object->previous;
}
