// How fast a device multiplies matrices: a short measurement, which is kept in the cache.
#include "backend/speed.h"

#include "backend/contract.h"
#include "base/table.h"
#include "base/text.h"

#include <fcntl.h>
#include <fenv.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Square matrices grow from the first side until a run hides the cost of starting it.
enum { FIRST_SIDE = 128, LAST_SIDE = 1024, RUNS = 3 };
static const double long_enough = 0.005; // seconds
static const double longest_run = 0.1;

enum { A, B, RESULT, WORKSPACE, SLOT_COUNT };

typedef struct bench {
    const nn_plugin *plugin;
    nn_queue *queue;
    heap *memory;
} bench;

// ---- Measuring ----------------------------------------------------------------------------------

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// The best of a few runs; 0 on failure.
static double time_plan(const bench *self, const nn_plan *plan, nn_buffer *const *buffers)
{
    nn_prepared *prepared = NULL;
    if (self->plugin->prepare(self->queue, plan, &prepared) != NN_OK)
        return 0;
    double best = INFINITY;
    for (int i = 0; i < RUNS && best > 0; i++) {
        nn_run run = {.size = sizeof run, .buffers = buffers};
        nn_fault fault = {.size = sizeof fault};
        double start = now();
        bool ran = self->plugin->run(self->queue, prepared, &run) == NN_OK &&
                   self->plugin->finish(self->queue, &fault) == NN_OK;
        best = ran ? fmin(best, now() - start) : 0;
    }
    self->plugin->discard(self->queue, prepared);
    return best;
}

static double time_launch(const bench *self, const nn_launch *launch, int64_t count)
{
    int64_t bytes = count * (int64_t)sizeof(float);
    int64_t scratch = launch->workspace ? (launch->workspace->sizes[0] + 63) / 64 * 64 : 0;
    float *ones = heap_allocate(self->memory, (size_t)count, sizeof *ones);
    if (!ones)
        return 0;
    for (int64_t i = 0; i < count; i++)
        ones[i] = 1;
    nn_buffer *buffers[SLOT_COUNT] = {0};
    nn_plan plan = {.size = sizeof plan,
                    .launch_count = 1,
                    .slot_count = scratch ? SLOT_COUNT : WORKSPACE,
                    .first_commit = 1,
                    .launches = &launch};
    bool ready = true;
    for (int32_t slot = 0; ready && slot < plan.slot_count; slot++)
        ready = self->plugin->allocate(self->queue, slot == WORKSPACE ? scratch : bytes,
                                       &buffers[slot]) == NN_OK &&
                (slot > B || self->plugin->write(self->queue, buffers[slot], ones, bytes) == NN_OK);
    double seconds = ready ? time_plan(self, &plan, buffers) : 0;
    for (int32_t slot = 0; slot < SLOT_COUNT && buffers[slot]; slot++)
        self->plugin->release(self->queue, buffers[slot]);
    heap_free(self->memory, ones);
    return seconds;
}

static double time_product(const bench *self, int64_t side)
{
    nn_view views[SLOT_COUNT];
    for (int32_t slot = A; slot <= RESULT; slot++)
        views[slot] =
            (nn_view){sizeof(nn_view), slot, NN_NONE, NN_F32, 2, 0, {side, side}, {side, 1}};
    const nn_instruction take = {.size = sizeof take, .opcode = NN_INSTR_RESULT, .type = NN_F32};
    const nn_instruction store = {
        .size = sizeof store, .opcode = NN_INSTR_STORE, .type = NN_F32, .argument_count = 1};
    const nn_program epilogue = {.size = sizeof epilogue,
                                 .domain = NN_SHAPE(side, side),
                                 .view_count = 1,
                                 .instruction_count = 2,
                                 .views = (const nn_view *const[]){&views[RESULT]},
                                 .instructions = (const nn_instruction *const[]){&take, &store}};
    nn_launch launch = {.size = sizeof launch,
                        .kernel = contract_find_kernel(self->plugin, "matmul"),
                        .input_count = 2,
                        .inputs = (const nn_view *const[]){&views[A], &views[B]},
                        .epilogue = &epilogue};
    const nn_kernel *kernel = self->plugin->kernels[launch.kernel];
    int64_t scratch = kernel->workspace ? kernel->workspace(self->queue, &launch) : 0;
    views[WORKSPACE] = (nn_view){sizeof(nn_view), WORKSPACE, NN_NONE, NN_U8, 1, 0, {scratch}, {1}};
    launch.workspace = scratch > 0 ? &views[WORKSPACE] : NULL;
    return time_launch(self, &launch, side * side);
}

// Each size may take a compiler's time, so the next is the largest that the last shows is brief.
static double best_rate(const bench *self)
{
    for (int64_t side = FIRST_SIDE;;) {
        double seconds = time_product(self, side);
        if (seconds <= 0)
            return 0;
        if (seconds >= long_enough || side == LAST_SIDE)
            return 2 * pow((double)side, 3) / seconds;
        while (side < LAST_SIDE && 8 * seconds <= longest_run) {
            side *= 2;
            seconds *= 8;
        }
    }
}

static double measure(survey *found, const found_device *device)
{
    bench self = {.plugin = &device->plugin->table, .memory = found->texts.memory};
    nn_limits limits = contract_default_limits();
    double rate = 0;
    fenv_t mode; // drivers are not written for a caller that traps
    feholdexcept(&mode);
    if (self.plugin->open(found->host, device->index, &limits, &self.queue) == NN_OK &&
        self.queue) {
        rate = best_rate(&self);
        self.plugin->close(self.queue);
    }
    fesetenv(&mode);
    return rate;
}

// ---- The cache ----------------------------------------------------------------------------------

typedef struct record {
    double rate;
    uint64_t seal; // tells a damaged file
} record;

static uint64_t hash_bytes(const void *bytes, size_t size)
{
    uint64_t hash = 1;
    for (size_t i = 0; i < size; i++)
        hash = hash_mix(hash, ((const unsigned char *)bytes)[i]);
    return hash;
}

// The details name a GPU's driver, and the CPU's threads and instruction set.
static char *path_of(survey *found, const nn_device_info *info)
{
    const char *identity = text_format(&found->texts, "%s %s %s %s", info->id, info->name,
                                       info->plugin->version, info->details ? info->details : "");
    if (!identity || !found->host->cache_directory)
        return NULL;
    return text_format(&found->texts, "%s/speed-%016llx", found->host->cache_directory,
                       (unsigned long long)hash_bytes(identity, strlen(identity)));
}

static record sealed(double rate)
{
    return (record){rate, hash_bytes(&rate, sizeof rate)};
}

static double load(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    record stored;
    bool whole = read(file, &stored, sizeof stored) == sizeof stored &&
                 stored.seal == sealed(stored.rate).seal;
    close(file);
    return whole ? stored.rate : 0;
}

static void store(char *path, double rate)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    record stored = sealed(rate);
    if (write(file, &stored, sizeof stored) != sizeof stored)
        unlink(path);
    close(file);
}

double speed_of(survey *found, const found_device *device)
{
    char *path = path_of(found, &device->info);
    double rate = path ? load(path) : 0;
    if (rate > 0)
        return rate;
    rate = measure(found, device);
    if (path && rate > 0)
        store(path, rate);
    return rate;
}
