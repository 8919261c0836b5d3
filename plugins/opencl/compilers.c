// Starts the compilers' processes, and shares sources out among them. If they cannot start, or one
// fails, the plugin compiles in its own process, which costs only time.
#include "compilers.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRAM "nngrad-opencl-compiler" // beside the plugin
#define MOST_COMPILERS 16
#define FEWEST_SOURCES 8
// Each opens the device, which takes up to half a GiB of its memory until the sources are done.
#define MEMORY_PER_COMPILER (UINT64_C(2) << 30)

typedef struct compiler {
    pid_t process;
    int socket; // -1 once it has failed
    bool busy;
} compiler;

struct compilers {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int32_t count;
    compiler each[MOST_COMPILERS];
};

// ---- Starting and stopping ----------------------------------------------------------------------

static bool find_program(char path[PATH_MAX])
{
    Dl_info plugin;
    const char *slash = dladdr(api_name, &plugin) ? strrchr(plugin.dli_fname, '/') : NULL;
    return slash && snprintf(path, PATH_MAX, "%.*s/" PROGRAM, (int)(slash - plugin.dli_fname),
                             plugin.dli_fname) < PATH_MAX;
}

static bool find_numbers(cl_device_id id, gpu_phrase *platform, gpu_phrase *device)
{
    cl_platform_id platforms[MAX_PLATFORMS] = {0};
    clGetPlatformIDs(MAX_PLATFORMS, platforms, NULL);
    for (int i = 0; i < MAX_PLATFORMS && platforms[i]; i++) {
        cl_device_id ids[GPU_MAX_DEVICES] = {0};
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, GPU_MAX_DEVICES, ids, NULL);
        for (int j = 0; j < GPU_MAX_DEVICES; j++) {
            if (ids[j] == id) {
                *platform = gpu_format("%d", i);
                *device = gpu_format("%d", j);
                return true;
            }
        }
    }
    return false;
}

static bool start(char *const *arguments, int output, compiler *started)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    posix_spawn_file_actions_t files;
    bool runs = posix_spawn_file_actions_init(&files) == 0;
    if (runs) {
        runs = posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO) == 0 &&
               posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) == 0 &&
               posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO) == 0 &&
               posix_spawn(&started->process, arguments[0], &files, NULL, arguments, environ) == 0;
        posix_spawn_file_actions_destroy(&files);
    }
    close(ends[1]);
    started->socket = ends[0];
    if (!runs)
        close(ends[0]);
    return runs;
}

// The driver opens a device for one process at a time, which takes half as long as a source does.
// So the best number of them is near the root of twice the number of sources.
static int32_t count_wanted(const api_device *device, int32_t sources, int32_t threads)
{
    cl_ulong memory = 0;
    clGetDeviceInfo(device->id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL);
    int32_t count = 1;
    while (count < threads && count < MOST_COMPILERS && count * count < 2 * sources &&
           (device->software || (cl_ulong)count < memory / MEMORY_PER_COMPILER))
        count++;
    return device->compiles_in_turn && sources >= FEWEST_SOURCES && count > 1 ? count : 0;
}

void api_begin_compiling(api_device *device, int32_t sources, int32_t threads)
{
    int32_t wanted = count_wanted(device, sources, threads);
    char path[PATH_MAX];
    gpu_phrase platform;
    gpu_phrase number;
    if (!wanted || !find_program(path) || !find_numbers(device->id, &platform, &number))
        return;
    struct compilers *all = device->compilers = malloc(sizeof *all);
    if (!all)
        return;
    *all =
        (struct compilers){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    char *const arguments[] = {path, platform.text, number.text, NULL};
    int output = memfd_create(PROGRAM, MFD_CLOEXEC);
    while (output >= 0 && all->count < wanted && start(arguments, output, &all->each[all->count]))
        all->count++;
    if (output >= 0)
        close(output);
    device->host->log(
        device->host->self, NN_LOG_DEBUG,
        gpu_format("compiling %d kernels in %d more processes", sources, all->count).text);
}

// A process ends when its socket does. `close` would leave that open in a child of the host's.
static void hang_up(compiler *each)
{
    if (each->socket >= 0) {
        shutdown(each->socket, SHUT_RDWR);
        close(each->socket);
    }
    each->socket = -1;
}

void api_end_compiling(api_device *device)
{
    struct compilers *all = device->compilers;
    for (int32_t i = 0; all && i < all->count; i++)
        hang_up(&all->each[i]);
    for (int32_t i = 0; all && i < all->count; i++)
        while (waitpid(all->each[i].process, NULL, 0) < 0 && errno == EINTR)
            continue;
    free(all);
    device->compilers = NULL;
}

// ---- Compiling ----------------------------------------------------------------------------------

// Waits for one that is free. NULL if all have failed.
static compiler *engage(struct compilers *all)
{
    compiler *found = NULL;
    pthread_mutex_lock(&all->lock);
    for (bool any_busy = true; any_busy && !found;) {
        any_busy = false;
        for (compiler *each = all->each; each < all->each + all->count && !found; each++) {
            any_busy |= each->busy;
            found = !each->busy && each->socket >= 0 ? each : NULL;
        }
        if (found)
            found->busy = true;
        else if (any_busy)
            pthread_cond_wait(&all->changed, &all->lock);
    }
    pthread_mutex_unlock(&all->lock);
    return found;
}

gpu_blob opencl_compile_elsewhere(api_device *device, const char *text)
{
    struct compilers *all = device->compilers;
    compiler *engaged = all ? engage(all) : NULL;
    gpu_blob binary = {0};
    if (!engaged)
        return binary;
    if (opencl_send(engaged->socket, text, strlen(text)))
        binary = opencl_receive(engaged->socket);
    if (!binary.size)
        hang_up(engaged);
    pthread_mutex_lock(&all->lock);
    engaged->busy = false;
    pthread_cond_broadcast(&all->changed);
    pthread_mutex_unlock(&all->lock);
    return binary;
}
