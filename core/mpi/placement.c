// Sharing out a machine's GPUs and cores among the ranks that run on it.
#include "topology.h"

#include <nngrad/mpi.h>
#include <nngrad/probe.h>

#include <sched.h>
#include <stdlib.h>
#include <string.h>

// As for a single process: discrete first, and Vulkan before OpenCL. 0 for a device that is no
// candidate. Among software devices, only a named backend's count.
static int preference(const nn_device_info *device, const char *name)
{
    if (name ? strcasecmp(device->plugin->name, name) != 0 : device->kind != NN_DEVICE_GPU)
        return 0;
    return 1 + !strcmp(device->plugin->name, "vulkan") + 2 * device->discrete +
           4 * (device->kind == NN_DEVICE_GPU);
}

static bool is_peer(const nn_probe *probe, int32_t position, const nn_device_info *best)
{
    const nn_device_info *device = nn_probe_device(probe, position);
    size_t length = strlen(best->plugin->name);
    bool repeats = device->same_as && !strncmp(device->same_as, best->id, length + 1);
    return device->plugin == best->plugin && device->kind == best->kind &&
           device->discrete == best->discrete && !repeats;
}

// The device whose turn it is, among the best and its like; NULL if there is none.
static const nn_device_info *take_turn(const nn_probe *probe, const char *name, int turn)
{
    const nn_device_info *best = NULL;
    int32_t count = 0;
    for (const nn_device_info *device; (device = nn_probe_device(probe, count)); count++)
        if (preference(device, name) > (best ? preference(best, name) : 0))
            best = device;
    for (int32_t i = 0; best; i = (i + 1) % count)
        if ((nn_probe_device(probe, i) == best || is_peer(probe, i, best)) && turn-- == 0)
            return nn_probe_device(probe, i);
    return NULL;
}

// Ranks with the same mask would each start a thread on every core of it, and pin it there. And
// whatever their masks, those of one machine draw on one quota.
static void share_cores(MPI_Comm machine, nn_context_options *options)
{
    int count = 0;
    cpu_set_t own;
    MPI_Comm_size(machine, &count);
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        CPU_ZERO(&own);
    int sharers = 0;
    for (int rank = 0; rank < count; rank++) {
        cpu_set_t other = own;
        MPI_Bcast(&other, sizeof other, MPI_BYTE, rank, machine);
        sharers += CPU_EQUAL(&own, &other);
    }
    placement alone;
    place_threads(&alone, machine_topology(), &own, 0, 0);
    int quota = cgroup_cpu_limit("");
    int threads = sharers > 1 ? alone.threads / sharers : alone.threads;
    if (quota > 0 && quota / count < threads)
        threads = quota / count;
    if (options->threads == 0 && !getenv("NN_THREADS"))
        options->threads = threads > 1 ? threads : 1;
    if (sharers > 1 && options->pinning == NN_PIN_AUTO)
        options->pinning = NN_PIN_NEVER;
}

// This rank's number among those of its machine. -1 if MPI cannot tell.
static int share_machine(MPI_Comm communicator, nn_context_options *options)
{
    int initialized = 0;
    int finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    MPI_Comm machine;
    if (!initialized || finalized || communicator == MPI_COMM_NULL ||
        MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine) !=
            MPI_SUCCESS)
        return -1;
    int rank = 0;
    MPI_Comm_rank(machine, &rank);
    share_cores(machine, options);
    MPI_Comm_free(&machine);
    return rank;
}

// The first rank leaves the choice to the library, which may pass over a slow GPU. So must the
// rest.
static bool prefers_cpu(const nn_context_options *options)
{
    nn_context *nn = nn_context_create(options);
    bool on_cpu = !nn_failed(nn) && nn_context_device_kind(nn) == NN_DEVICE_CPU;
    nn_context_destroy(nn);
    return on_cpu;
}

nn_context *nn_mpi_context_create(MPI_Comm communicator, const nn_context_options *options)
{
    nn_context_options own;
    nn_context_options_init(&own, sizeof own);
    if (options && options->size > sizeof own.size)
        memcpy(&own, options, options->size < sizeof own ? options->size : sizeof own);
    own.size = sizeof own;
    int turn = share_machine(communicator, &own);

    const char *name = own.backend ? own.backend : getenv("NN_BACKEND");
    if (name && (!*name || !strcasecmp(name, "auto")))
        name = NULL;
    bool is_settled = turn <= 0 || (name && (strpbrk(name, ":/,") || !strcasecmp(name, "cpu")));
    nn_probe *probe = is_settled ? NULL : nn_probe_create("auto");
    const nn_device_info *chosen = probe ? take_turn(probe, name, turn) : NULL;
    if (chosen)
        own.backend = !name && chosen->may_be_slow && prefers_cpu(&own) ? "cpu" : chosen->backend;
    nn_context *nn = nn_context_create(&own);
    nn_probe_destroy(probe);
    if (turn < 0)
        nn_fail(nn, NN_ERROR_STATE,
                "mpi_context_create: call MPI_Init first, and pass a communicator");
    return nn;
}
