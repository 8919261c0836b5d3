// The kernels of one device: kept in memory, else loaded from disk, else compiled in parallel.
#include "runtime/library.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// A software device holds most of a megabyte of the host's memory for each kernel.
#define KEPT_KERNELS 4096
#define KEPT_SOFTWARE_KERNELS 128
#define KEPT_BYTES (INT64_C(256) << 20) // of their binaries
#define DISK_BYTES (INT64_C(512) << 20)
#define KERNELS_PER_TRIM 1024 // of the cache on disk
#define MAX_BUILDERS 16
#define BUILDER_STACK_BYTES (16 << 20) // compilers recurse deeply

struct library_entry {
    gpu_digest key;
    api_kernel *kernel;
    int32_t users;
    int64_t last_use;
    int64_t bytes;
};

typedef struct job {
    int32_t source;
    size_t length; // of its text
    int64_t bytes; // of its binary
    gpu_digest key;
    api_kernel *kernel;
    bool compiled;
    gpu_text log;
} job;

typedef struct build {
    const gpu_library *library;
    const gpu_schedule *schedule;
    job *jobs;
    int count;
    atomic_int next;
    void (*attempt)(const gpu_library *library, const gpu_source *source, job *work);
} build;

void gpu_library_open(gpu_library *library, const nn_host *host, api_device *device,
                      const gpu_description *description)
{
    *library = (gpu_library){.host = host, .device = device};
    library->capacity = description->software ? KEPT_SOFTWARE_KERNELS : KEPT_KERNELS;
    const char *options = api_build_options(device);
    library->identity = gpu_digest_add(gpu_device_digest(description), options, strlen(options));
}

void gpu_library_close(gpu_library *library)
{
    for (int32_t i = 0; i < library->count; i++)
        api_free_kernel(library->device, library->entries[i].kernel);
    free(library->entries);
    if (library->compiled)
        gpu_cache_trim(library->host->cache_directory, DISK_BYTES);
}

static void load(const gpu_library *library, const gpu_source *source, job *work)
{
    gpu_blob binary = gpu_cache_load(library->host->cache_directory, work->key);
    work->kernel = binary.size ? api_load(library->device, source, binary) : NULL;
    work->bytes = (int64_t)binary.size;
    free(binary.bytes);
}

static void compile(const gpu_library *library, const gpu_source *source, job *work)
{
    gpu_blob binary = {0};
    work->kernel = api_compile(library->device, source, &binary, &work->log);
    work->compiled = true;
    work->bytes = (int64_t)binary.size;
    if (work->kernel)
        gpu_cache_store(library->host->cache_directory, work->key, binary);
    free(binary.bytes);
}

static void *run_jobs(void *shared)
{
    build *all = shared;
    const nn_host *host = all->library->host;
    for (int i = all->next++; i < all->count && !host->interrupted(host->self); i = all->next++)
        if (!all->jobs[i].kernel)
            all->attempt(all->library, &all->schedule->sources[all->jobs[i].source], &all->jobs[i]);
    return NULL;
}

static int count_builders(const nn_host *host, int jobs)
{
    cpu_set_t cores;
    int wanted = host->threads;
    if (wanted <= 0)
        wanted = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    wanted = wanted < MAX_BUILDERS ? wanted : MAX_BUILDERS;
    return wanted < jobs ? wanted : jobs;
}

// The caller only waits, since its stack may be small.
static void run_in_parallel(build *all, int wanted)
{
    pthread_t threads[MAX_BUILDERS];
    pthread_attr_t attributes;
    int started = 0;
    all->next = 0;
    if (pthread_attr_init(&attributes) == 0) {
        pthread_attr_setstacksize(&attributes, BUILDER_STACK_BYTES);
        while (started < wanted &&
               pthread_create(&threads[started], &attributes, run_jobs, all) == 0)
            started++;
        pthread_attr_destroy(&attributes);
    }
    if (!started)
        run_jobs(all);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

// The longest sources first, so that no thread is left alone with one at the end.
static int by_length(const void *left, const void *right)
{
    const job *a = left;
    const job *b = right;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length)
                                  : a->source - b->source;
}

static void load_or_compile(build *all)
{
    const gpu_library *library = all->library;
    qsort(all->jobs, (size_t)all->count, sizeof *all->jobs, by_length);
    all->attempt = load;
    run_in_parallel(all, count_builders(library->host, all->count));
    int missing = 0;
    for (int i = 0; i < all->count; i++)
        missing += !all->jobs[i].kernel;
    int builders = count_builders(library->host, missing);
    all->attempt = compile;
    api_begin_compiling(library->device, missing, builders);
    run_in_parallel(all, builders);
    api_end_compiling(library->device);
}

static api_kernel *use_entry(gpu_library *library, gpu_digest key)
{
    for (int32_t i = 0; i < library->count; i++) {
        library_entry *entry = &library->entries[i];
        if (memcmp(&entry->key, &key, sizeof key) == 0) {
            entry->users++;
            return entry->kernel;
        }
    }
    return NULL;
}

static nn_status report_failure(const nn_host *host, const gpu_source *source, const job *work)
{
    if (!work->compiled)
        return gpu_fail(host, NN_ERROR_INTERRUPTED, "interrupted while building kernels");
    host->log(host->self, NN_LOG_DEBUG, source->text);
    return gpu_fail(host, NN_ERROR_BACKEND, "the driver could not build the %s kernel: %s",
                    source->name, text_string(&work->log));
}

static nn_status collect(gpu_library *library, const build *all, api_kernel **kernels)
{
    nn_status status = NN_OK;
    for (job *work = all->jobs; work < all->jobs + all->count; work++) {
        if (work->kernel) {
            kernels[work->source] = work->kernel;
            library->entries[library->count++] =
                (library_entry){work->key, work->kernel, 1, 0, work->bytes};
            library->bytes += work->bytes;
            library->compiled += work->compiled;
            library->loaded += !work->compiled;
        } else if (status == NN_OK) {
            status = report_failure(library->host, &all->schedule->sources[work->source], work);
        }
        text_free(&work->log);
    }
    return status;
}

nn_status gpu_library_acquire(gpu_library *library, const gpu_schedule *schedule,
                              api_kernel **kernels)
{
    size_t most = (size_t)schedule->source_count + 1;
    library_entry *entries = realloc(library->entries, (library->count + most) * sizeof *entries);
    if (!entries)
        return gpu_out_of_memory(library->host);
    library->entries = entries;
    build all = {.library = library, .schedule = schedule, .jobs = calloc(most, sizeof(job))};
    if (!all.jobs)
        return gpu_out_of_memory(library->host);

    for (int32_t i = 0; i < schedule->source_count; i++) {
        const char *text = schedule->sources[i].text;
        gpu_digest key = gpu_digest_add(library->identity, text, strlen(text));
        kernels[i] = use_entry(library, key);
        if (!kernels[i])
            all.jobs[all.count++] = (job){.source = i, .length = strlen(text), .key = key};
    }
    load_or_compile(&all);
    int64_t trims = library->compiled / KERNELS_PER_TRIM;
    nn_status status = collect(library, &all, kernels);
    free(all.jobs);
    if (library->compiled / KERNELS_PER_TRIM > trims)
        gpu_cache_trim(library->host->cache_directory, DISK_BYTES);
    return status;
}

static bool drop_oldest(gpu_library *library)
{
    library_entry *oldest = NULL;
    for (int32_t i = 0; i < library->count; i++) {
        library_entry *entry = &library->entries[i];
        if (!entry->users && (!oldest || entry->last_use < oldest->last_use))
            oldest = entry;
    }
    if (!oldest)
        return false;
    api_free_kernel(library->device, oldest->kernel);
    library->bytes -= oldest->bytes;
    *oldest = library->entries[--library->count];
    return true;
}

void gpu_library_release(gpu_library *library, api_kernel *const *kernels, int32_t count)
{
    library->clock++;
    for (int32_t i = 0; i < library->count; i++) {
        library_entry *entry = &library->entries[i];
        for (int32_t k = 0; k < count; k++) {
            if (entry->kernel == kernels[k]) {
                entry->users--;
                entry->last_use = library->clock;
            }
        }
    }
}

nn_status gpu_library_build(gpu_library *library, const gpu_schedule *schedules, int32_t count)
{
    enum { MOST_SOURCES = 4 * GPU_MAX_WAYS }; // any others are built when they are needed
    gpu_source sources[MOST_SOURCES];
    api_kernel *kernels[MOST_SOURCES] = {0};
    gpu_schedule all = {.sources = sources};
    for (const gpu_schedule *each = schedules; each < schedules + count; each++) {
        for (int32_t i = 0; i < each->source_count; i++) {
            int32_t known = 0;
            while (known < all.source_count &&
                   strcmp(sources[known].text, each->sources[i].text) != 0)
                known++;
            if (known == all.source_count && known < MOST_SOURCES)
                sources[all.source_count++] = each->sources[i];
        }
    }
    nn_status status = gpu_library_acquire(library, &all, kernels);
    gpu_library_release(library, kernels, all.source_count);
    return status;
}

static bool is_too_full(const gpu_library *library)
{
    return library->count > library->capacity || library->bytes > KEPT_BYTES;
}

bool gpu_library_trim(gpu_library *library)
{
    while (is_too_full(library) && drop_oldest(library))
        continue;
    return !is_too_full(library);
}
