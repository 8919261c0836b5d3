// The machine's cores and caches, and which of them a pool of threads should use.
#ifndef CPU_TOPOLOGY_H
#define CPU_TOPOLOGY_H

#include <nngrad/types.h>

#include <sched.h>

enum { MAX_CPUS = CPU_SETSIZE };

typedef struct topology {
    char name[128];
    int64_t memory_bytes;
    int64_t cache_bytes[3]; // L1 data, L2 and L3; the smallest, if cores differ
    int packages, numa_nodes, cores;
    int cpu_count;
    int cpus[MAX_CPUS];    // the kernel's numbers, neighbours first
    int core_of[MAX_CPUS]; // by the kernel's number
} topology;

// Read once from hwloc. If that fails, each CPU is taken for a core with small caches.
const topology *machine_topology(void);

// How many CPUs' worth of time the process's cgroups allow, rounded up; 0 if there is no limit.
// `root` is put before /proc and /sys.
int cgroup_cpu_limit(const char *root);

typedef struct placement {
    int threads;
    bool covers_mask; // there is a thread for each core of the mask, and a CPU for each thread
    int cpu_count;
    int cpus[MAX_CPUS]; // those of the mask: one of each core, then their siblings
} placement;

// `wanted` is a number of threads, or 0 for one a core within `cpu_limit`.
void place_threads(placement *place, const topology *machine, const cpu_set_t *mask, int cpu_limit,
                   int wanted);

// The same, for the calling thread's mask and cgroup.
void place_threads_here(placement *place, int wanted);

#endif
