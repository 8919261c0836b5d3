// The machine's cores and caches from hwloc, and the process's share of them from the kernel.
#include "topology.h"

#include <hwloc.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static topology this_machine = {.name = "CPU", .cache_bytes = {32 << 10, 256 << 10, 0}};

static void read_caches(topology *machine, hwloc_topology_t tree)
{
    static const hwloc_obj_type_t levels[] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
                                              HWLOC_OBJ_L3CACHE};
    for (int level = 0; level < 3; level++) {
        int64_t least = 0;
        for (hwloc_obj_t cache = NULL;
             (cache = hwloc_get_next_obj_by_type(tree, levels[level], cache));)
            if (least == 0 || (int64_t)cache->attr->cache.size < least)
                least = (int64_t)cache->attr->cache.size;
        if (least > 0)
            machine->cache_bytes[level] = least;
    }
}

static void read_tree(topology *machine, hwloc_topology_t tree)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(tree, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    if (name)
        snprintf(machine->name, sizeof machine->name, "%s", name);
    machine->packages = hwloc_get_nbobjs_by_type(tree, HWLOC_OBJ_PACKAGE);
    machine->numa_nodes = hwloc_get_nbobjs_by_type(tree, HWLOC_OBJ_NUMANODE);
    read_caches(machine, tree);

    hwloc_obj_t last_core = NULL;
    for (hwloc_obj_t cpu = NULL; (cpu = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_PU, cpu));) {
        if (cpu->os_index >= MAX_CPUS)
            continue;
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(tree, HWLOC_OBJ_CORE, cpu);
        machine->cores += !core || core != last_core;
        last_core = core;
        machine->cpus[machine->cpu_count++] = (int)cpu->os_index;
        machine->core_of[cpu->os_index] = machine->cores - 1;
    }
}

static void read_this_machine(void)
{
    topology *machine = &this_machine;
    machine->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    hwloc_topology_t tree;
    if (hwloc_topology_init(&tree) == 0) {
        // Left alone, hwloc moves the calling thread from core to core to question each.
        hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                                           HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
        if (hwloc_topology_load(tree) == 0)
            read_tree(machine, tree);
        hwloc_topology_destroy(tree);
    }
    if (machine->cpu_count > 0)
        return;
    for (long count = sysconf(_SC_NPROCESSORS_CONF);
         machine->cores < count && machine->cores < MAX_CPUS; machine->cores++)
        machine->cpus[machine->cpu_count++] = machine->core_of[machine->cores] = machine->cores;
}

const topology *machine_topology(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_this_machine);
    return &this_machine;
}

// ---- The cgroup's quota, which hwloc does not read ----------------------------------------------

// Reads up to two numbers. What is missing, or is a word such as "max", gives 0.
static void read_numbers(const char *folder, const char *name, long long numbers[2])
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    numbers[0] = numbers[1] = 0;
    FILE *file = fopen(text, "re");
    if (!file)
        return;
    if (fgets(text, sizeof text, file)) {
        char *rest;
        numbers[0] = strtoll(text, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    fclose(file);
}

static int tighter(int limit, int other)
{
    return other > 0 && (limit == 0 || other < limit) ? other : limit;
}

static int folder_limit(const char *folder)
{
    long long quota[2];
    read_numbers(folder, "cpu.max", quota);
    if (quota[0] <= 0) { // version 1 keeps the two numbers apart
        long long period[2];
        read_numbers(folder, "cpu.cfs_quota_us", quota);
        read_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    if (quota[0] <= 0 || quota[1] <= 0 || quota[0] / quota[1] >= MAX_CPUS)
        return 0;
    return (int)((quota[0] - 1) / quota[1] + 1);
}

// A group is also bound by the quota of each group above it.
static int group_limit(const char *root, const char *mount, const char *group)
{
    char folder[PATH_MAX];
    size_t top = (size_t)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, mount);
    if (top >= sizeof folder)
        return 0;
    snprintf(folder + top, sizeof folder - top, "%s", group);
    int limit = folder_limit(folder);
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = 0;
        limit = tighter(limit, folder_limit(folder));
    }
    return limit;
}

int cgroup_cpu_limit(const char *root)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return group_limit(root, "", "");
    int limit = 0;
    while (fgets(line, sizeof line, file)) { // "0::/group", or "4:cpu,cpuacct:/group"
        line[strcspn(line, "\n")] = 0;
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!group)
            continue;
        *controllers = *group = ',';
        if (group == controllers + 1)
            limit = tighter(limit, group_limit(root, "", group + 1));
        else if (strstr(controllers, ",cpu,"))
            limit = tighter(limit, group_limit(root, "/cpu", group + 1));
    }
    fclose(file);
    return limit;
}

// ---- Placement ----------------------------------------------------------------------------------

void place_threads(placement *place, const topology *machine, const cpu_set_t *mask, int cpu_limit,
                   int wanted)
{
    int cores = 0;
    place->cpu_count = 0;
    for (int siblings = 0; siblings < 2; siblings++) {
        cores = place->cpu_count;
        int last_core = -1;
        for (int i = 0; i < machine->cpu_count; i++) {
            int cpu = machine->cpus[i];
            if (!CPU_ISSET(cpu, mask))
                continue;
            if ((machine->core_of[cpu] == last_core) == siblings)
                place->cpus[place->cpu_count++] = cpu;
            last_core = machine->core_of[cpu];
        }
    }
    int threads = wanted > 0 ? wanted : tighter(cores > 0 ? cores : 1, cpu_limit);
    place->threads = threads < MAX_CPUS ? threads : MAX_CPUS;
    place->covers_mask = threads >= cores && threads <= place->cpu_count;
}

void place_threads_here(placement *place, int wanted)
{
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0)
        memset(&mask, 0xff, sizeof mask);
    place_threads(place, machine_topology(), &mask, wanted > 0 ? 0 : cgroup_cpu_limit(""), wanted);
}
