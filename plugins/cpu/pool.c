// A pool of threads that steal work. A call waits for its items, never for a thread, so a worker
// that is asleep, slow or pushed off its core by another process holds nobody up.
#include "pool.h"

#include "isa.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    // Waking a sleeping thread takes tens of microseconds, so a worker first spins through the
    // usual gap between two kernels, then yields through the usual gap between two steps.
    SPIN_NANOSECONDS = 50 * 1000,
    YIELD_NANOSECONDS = 1000 * 1000,
    SEPARATE = 128 // bytes: processors fetch cache lines in pairs
};

typedef struct worker {
    // The items not yet taken: the first in the low half, the end in the high half.
    _Alignas(SEPARATE) _Atomic uint64_t items;
    _Alignas(SEPARATE) pool *pool;
    pthread_t thread;
    int cpu;
} worker;

struct pool {
    _Alignas(SEPARATE) atomic_uint round; // rises with each call
    item_function *function;
    void *argument;
    _Alignas(SEPARATE) atomic_int unfinished;
    _Alignas(SEPARATE) atomic_int sleepers;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int threads;
    int started; // counting the caller
    bool pinned;
    int caller_cpu;
    unsigned forks; // when the workers were started
    worker workers[];
};

static atomic_int live_pools; // that have workers
static atomic_uint fork_count;

// ---- Working ------------------------------------------------------------------------------------

// The owner takes from the front and thieves from the back. Returns -1 if nothing is left.
static int32_t take_item(worker *owner, bool steal)
{
    uint64_t items = atomic_load_explicit(&owner->items, memory_order_relaxed);
    while ((uint32_t)items < items >> 32) {
        uint64_t rest = steal ? items - (UINT64_C(1) << 32) : items + 1;
        if (atomic_compare_exchange_weak(&owner->items, &items, rest))
            return (int32_t)(steal ? rest >> 32 : (uint32_t)items);
    }
    return -1;
}

// Holding an item keeps its call from ending, so the function read after taking one is its own.
static void work(pool *pool, int thread)
{
    int done = 0;
    for (int i = 0; i < pool->threads; i++) {
        worker *owner =
            &pool->workers[thread + i - (thread + i < pool->threads ? 0 : pool->threads)];
        for (int32_t item; (item = take_item(owner, i > 0)) >= 0; done++)
            pool->function(pool->argument, item, thread);
        if (done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done)
            return;
        done = 0;
    }
}

typedef struct patience {
    unsigned turns;
    int64_t since;
} patience;

// One turn of a wait. Returns false once it has lasted long enough to sleep.
static bool linger(patience *wait)
{
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (++wait->turns % 64 != 0)
        return true;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t nanoseconds = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
    if (wait->since == 0)
        wait->since = nanoseconds;
    if (nanoseconds - wait->since > SPIN_NANOSECONDS)
        sched_yield();
    return nanoseconds - wait->since < YIELD_NANOSECONDS;
}

static unsigned await_round(pool *pool, unsigned seen)
{
    patience wait = {0};
    while (atomic_load(&pool->round) == seen) {
        if (linger(&wait))
            continue;
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->sleepers, 1);
        while (atomic_load(&pool->round) == seen)
            pthread_cond_wait(&pool->wake, &pool->lock);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->lock);
    }
    return atomic_load(&pool->round);
}

static void announce_round(pool *pool)
{
    atomic_fetch_add(&pool->round, 1);
    if (atomic_load(&pool->sleepers) > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_mutex_unlock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
    }
}

static void *run_worker(void *argument)
{
    worker *self = argument;
    pool *pool = self->pool;
    enter_kernel_mode(true);
    for (unsigned seen = 0;;) {
        seen = await_round(pool, seen);
        if (atomic_load(&pool->closing))
            return NULL;
        work(pool, (int)(self - pool->workers));
    }
}

// ---- Starting and placing -----------------------------------------------------------------------

// If this is refused, the worker keeps the mask that it inherited.
static void pin(const worker *worker)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(worker->cpu, &one);
    pthread_setaffinity_np(worker->thread, sizeof one, &one);
}

// The caller may not be pinned, so a worker whose core it has strayed onto moves to the free one.
static void make_way_for_caller(pool *pool)
{
    int cpu = sched_getcpu();
    if (cpu == pool->caller_cpu || cpu < 0 || cpu >= MAX_CPUS)
        return;
    pool->caller_cpu = cpu;
    const int *core_of = machine_topology()->core_of;
    worker *caller = &pool->workers[0];
    worker *nearest = caller;
    for (worker *other = caller; other < caller + pool->started && nearest->cpu != cpu; other++)
        if (other->cpu == cpu ||
            (core_of[other->cpu] == core_of[cpu] && core_of[nearest->cpu] != core_of[cpu]))
            nearest = other;
    if (nearest == caller)
        return;
    int free_cpu = caller->cpu;
    caller->cpu = nearest->cpu;
    nearest->cpu = free_cpu;
    pin(nearest);
}

static void start_workers(pool *pool)
{
    pool->forks = atomic_load(&fork_count);
    pool->caller_cpu = -1;
    atomic_store(&pool->round, 0);
    atomic_store(&pool->sleepers, 0);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);

    // The application's signals are for its own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        worker *next = &pool->workers[pool->started];
        if (pthread_create(&next->thread, NULL, run_worker, next) != 0)
            break;
        pthread_setname_np(next->thread, "nngrad");
        if (pool->pinned)
            pin(next);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// A child process inherits the pool but not its threads.
static bool lost_workers(const pool *pool)
{
    return pool->forks != atomic_load_explicit(&fork_count, memory_order_relaxed);
}

static void count_fork(void)
{
    atomic_fetch_add(&fork_count, 1);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static bool should_pin(const placement *place, nn_pinning pinning, int other_pools)
{
    if (pinning == NN_PIN_NEVER || place->threads == 1 || place->cpu_count == 0)
        return false;
    return pinning == NN_PIN_ALWAYS || (place->covers_mask && other_pools == 0);
}

bool pool_would_pin(const placement *place, nn_pinning pinning)
{
    return should_pin(place, pinning, atomic_load(&live_pools));
}

pool *pool_create(const placement *place, nn_pinning pinning)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    size_t bytes = sizeof(pool) + (size_t)place->threads * sizeof(worker);
    pool *pool = aligned_alloc(SEPARATE, bytes);
    if (!pool)
        return NULL;
    memset(pool, 0, bytes);
    pool->threads = place->threads;
    pool->pinned = should_pin(place, pinning, atomic_fetch_add(&live_pools, pool->threads > 1));
    for (int i = 0; i < pool->threads; i++) {
        pool->workers[i].pool = pool;
        pool->workers[i].cpu = pool->pinned ? place->cpus[i % place->cpu_count] : -1;
    }
    start_workers(pool);
    return pool;
}

void pool_destroy(pool *pool)
{
    if (!lost_workers(pool)) {
        atomic_store(&pool->closing, true);
        announce_round(pool);
        for (int i = 1; i < pool->started; i++)
            pthread_join(pool->workers[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->lock);
    }
    atomic_fetch_sub(&live_pools, pool->threads > 1);
    free(pool);
}

void pool_run(pool *pool, item_function *function, void *argument, int32_t count,
              const int32_t *bounds)
{
    if (lost_workers(pool))
        start_workers(pool);
    if (pool->pinned)
        make_way_for_caller(pool);
    pool->function = function;
    pool->argument = argument;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    uint64_t threads = (uint64_t)pool->threads;
    for (uint64_t i = 0; i < threads; i++) {
        uint64_t first = bounds ? (uint64_t)bounds[i] : (count * i + threads - 1) / threads;
        uint64_t end = bounds ? (uint64_t)bounds[i + 1] : (count * (i + 1) + threads - 1) / threads;
        atomic_store_explicit(&pool->workers[i].items, first | end << 32, memory_order_release);
    }
    announce_round(pool);
    work(pool, 0);
    for (patience wait = {0}; atomic_load(&pool->unfinished) > 0;)
        linger(&wait);
}

bool pool_pinned_cpus(pool *pool, int *cpus)
{
    if (lost_workers(pool))
        start_workers(pool);
    if (!pool->pinned || pool->started < pool->threads)
        return false;
    for (int i = 0; i < pool->threads; i++) {
        cpu_set_t mask;
        cpus[i] = pool->workers[i].cpu;
        if (i > 0 && (pthread_getaffinity_np(pool->workers[i].thread, sizeof mask, &mask) != 0 ||
                      CPU_COUNT(&mask) != 1 || !CPU_ISSET(cpus[i], &mask)))
            return false;
    }
    return true;
}
