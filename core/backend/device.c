// An open device: the chosen plugin, its queue, its limits and its kernels.
#include "backend/device.h"

#include "backend/choice.h"
#include "backend/contract.h"
#include "backend/settings.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static nn_status host_fail(void *user, nn_status status, const char *message)
{
    device *self = user;
    snprintf(self->failure, sizeof self->failure, "%s", message ? message : "");
    return status;
}

static void host_log(void *user, nn_log_level level, const char *message)
{
    const device *self = user;
    if (self->log && message && level <= self->log_level)
        self->log(self->log_user, level, message);
}

static void host_add_device(void *user, const nn_device_entry *entry)
{
    (void)user, (void)entry; // only `list` has devices to add
}

static bool host_interrupted(void *user)
{
    device *self = user;
    return atomic_load_explicit(&self->interrupted, memory_order_relaxed);
}

void device_log(const device *self, nn_log_level level, const char *format, ...)
{
    if (!self->log || level > self->log_level)
        return;
    char message[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    self->log(self->log_user, level, message);
}

static const char *failure_reason(const device *self, nn_status status)
{
    if (*self->failure)
        return self->failure;
    switch (status) {
    case NN_ERROR_MEMORY:
        return "out of device memory";
    case NN_ERROR_INTERRUPTED:
        return "interrupted";
    case NN_ERROR_DEVICE_LOST:
        return "the device was lost";
    default:
        return "the plugin failed, and gave no reason";
    }
}

bool device_check(device *self, nn_status status)
{
    if (status == NN_OK)
        return true;
    if (status == NN_ERROR_INTERRUPTED) // whichever call noticed it, one request stops one call
        atomic_store(&self->interrupted, false);
    error_set(self->memory->error, status, "%s: %s", self->id, failure_reason(self, status));
    self->failure[0] = '\0';
    return false;
}

int32_t device_find_kernel(const device *self, const char *name)
{
    return contract_find_kernel(&self->plugin, name);
}

static bool open_candidate(void *user, const found_device *candidate, error_state *why)
{
    device *self = user;
    self->plugin = candidate->plugin->table;
    self->limits = contract_default_limits();
    self->failure[0] = '\0';
    nn_queue *queue = NULL;
    fenv_t mode; // drivers are not written for a caller that traps
    feholdexcept(&mode);
    nn_status status = self->plugin.open(&self->host, candidate->index, &self->limits, &queue);
    fesetenv(&mode);
    if (status != NN_OK || !queue) {
        error_set(why, NN_ERROR_BACKEND, "%s", failure_reason(self, status));
        return false;
    }
    if (!contract_check_limits(&self->limits, why)) {
        self->plugin.close(queue);
        return false;
    }
    self->queue = queue;
    self->kind = candidate->info.kind;
    snprintf(self->id, sizeof self->id, "%s", candidate->info.id);
    snprintf(self->name, sizeof self->name, "%s", candidate->info.name);
    device_log(self, NN_LOG_INFO, "using %s (%s) from %s", self->id, self->name,
               candidate->plugin->info.path);
    return true;
}

// Only from what the choice has listed, so that an error loads no driver. The CPU has every dtype.
static void note_other_devices(device *self, const survey *found)
{
    const found_plugin *cpu = survey_find(found, "cpu");
    bool has_cpu = cpu && !cpu->info.error;
    for (int32_t dtype = 0; dtype < NN_DTYPE_COUNT; dtype++) {
        const char *gpu = NULL;
        for (int32_t i = 0; !gpu && i < found->devices.count; i++) {
            const found_device *other = found->devices.items[i];
            if (other->info.kind == NN_DEVICE_GPU && other->dtypes >> dtype & 1 &&
                strcmp(other->info.id, self->id) != 0)
                gpu = other->info.backend;
        }
        if (gpu || has_cpu)
            snprintf(self->others[dtype], sizeof *self->others, "; use NN_BACKEND=%s%s%s",
                     gpu ? gpu : "", gpu && has_cpu ? " or " : "", has_cpu ? "cpu" : "");
    }
}

bool device_open(device *self, const nn_context_options *options, heap *memory)
{
    self->memory = memory;
    self->host = (nn_host){.size = sizeof self->host,
                           .self = self,
                           .fail = host_fail,
                           .log = host_log,
                           .add_device = host_add_device,
                           .interrupted = host_interrupted};
    if (!settings_read(self, options))
        return false;
    const char *backend = options->backend ? options->backend : secure_getenv("NN_BACKEND");
    const char *source = options->backend ? "backend " : "NN_BACKEND=";
    survey found;
    bool opened = survey_begin(&found, memory, &self->host) &&
                  choice_open(&found, backend, source, open_candidate, self);
    if (opened)
        note_other_devices(self, &found);
    if (opened && found.stronger)
        snprintf(self->stronger, sizeof self->stronger, "%s", found.stronger->info.backend);
    survey_end(&found);
    return opened;
}

static void return_to(device *self, const device *left)
{
    self->plugin = left->plugin;
    self->queue = left->queue;
    self->limits = left->limits;
    self->kind = left->kind;
    memcpy(self->id, left->id, sizeof self->id);
    memcpy(self->name, left->name, sizeof self->name);
}

bool device_open_stronger(device *self, device *left)
{
    *left = *self;
    self->stronger[0] = '\0';
    survey found;
    bool opened = survey_begin(&found, self->memory, &self->host) &&
                  choice_open(&found, left->stronger, "backend ", open_candidate, self);
    survey_end(&found);
    if (!opened) {
        return_to(self, left);
        return false;
    }
    if (!(left->limits.dtypes & ~self->limits.dtypes) &&
        left->limits.host_memory == self->limits.host_memory)
        return true;
    error_set(self->memory->error, NN_ERROR_UNSUPPORTED, "%s cannot hold the same tensors",
              self->id);
    device_settle(self, left, false);
    return false;
}

void device_settle(device *self, const device *left, bool moves)
{
    const device *spare = moves ? left : self;
    spare->plugin.close(spare->queue);
    if (!moves)
        return_to(self, left);
}

void device_close(device *self)
{
    if (self->queue)
        self->plugin.close(self->queue);
    self->queue = NULL;
    if (self->cache_directory)
        heap_free(self->memory, self->cache_directory);
    self->cache_directory = NULL;
}
