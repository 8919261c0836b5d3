// An open CPU device.
#ifndef CPU_DEVICE_H
#define CPU_DEVICE_H

#include "isa.h"
#include "pool.h"
#include "units/unit.h"

#include <stdatomic.h>

enum {
    MAX_INSTRUCTIONS = 256, // in a scalar program
    MAX_VIEWS = 64,
    CACHE_LINE = 64,
    MAX_DEPTH = 512,            // of one product: a strip of A then takes under half of L1
    DESCRIPTION_BYTES = 8 << 10 // room for MAX_CPUS numbers
};

// What a thread keeps from one task to the next.
typedef struct thread_state {
    _Alignas(2 * CACHE_LINE) char *scratch;
    const void *last_job;
    uint64_t last_run;
} thread_state;

struct nn_queue {
    const nn_host *host;
    const instruction_set *isa;
    const matrix_unit *unit; // for bf16, if it turns out to work; or NULL
    int64_t l1_bytes, l2_bytes;
    placement place;
    pool *pool;
    thread_state *threads;
    char *scratch;         // of all threads
    int64_t scratch_bytes; // of each
    uint64_t runs;
    atomic_bool faulted;
    nn_fault fault;
    int64_t unit_steps[MAX_DEPTH]; // 0, 1, 2...
    char description[DESCRIPTION_BYTES];
};

// Aligned to a cache line, and in huge pages if large. `free` releases it.
void *allocate_aligned(int64_t bytes);

nn_status out_of_memory(const nn_host *host);

#endif
