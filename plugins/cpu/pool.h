// A pool of threads. The calling thread is number 0, and works too.
#ifndef CPU_POOL_H
#define CPU_POOL_H

#include "topology.h"

typedef struct pool pool;

typedef void item_function(void *argument, int32_t item, int thread);

// NULL if memory runs out. If the system refuses a thread or a binding, the pool does without.
pool *pool_create(const placement *place, nn_pinning pinning);
void pool_destroy(pool *pool);

// Calls `function` once for each item, and returns when all are done. Thread t starts on items
// bounds[t] to bounds[t + 1], so that it meets the same data from call to call, and then takes
// what the others have left. With no `bounds`, the `count` items are shared evenly.
void pool_run(pool *pool, item_function *function, void *argument, int32_t count,
              const int32_t *bounds);

// Whether a pool that is made now would pin its workers.
bool pool_would_pin(const placement *place, nn_pinning pinning);

// Whether the kernel says that each worker is held to one CPU. Then `cpus` gets them by thread; the
// first is the one left free for the caller, who is never pinned.
bool pool_pinned_cpus(pool *pool, int *cpus);

#endif
