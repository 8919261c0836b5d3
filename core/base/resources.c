// How much memory, and how many cores, the process may use.
#include "base/resources.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t limit_in_file(const char *path)
{
    char text[32];
    FILE *file = fopen(path, "re");
    if (!file)
        return SIZE_MAX;
    size_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : SIZE_MAX; // "max" is none
}

// A group is bound by those above it too. Cuts `group` short.
static size_t limit_of_group(const char *mount, char *group, const char *name)
{
    size_t limit = SIZE_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[PATH_MAX + 64];
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", mount, group, name);
        limit = least(limit, limit_in_file(path));
    }
    return limit;
}

// A line is "0::GROUP" in version 2, and "N:memory:GROUP" in version 1.
static size_t cgroup_limit(void)
{
    size_t limit = SIZE_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
        char *old = strstr(line, ":memory:");
        if (old)
            limit = least(limit, limit_of_group("/memory", old + strlen(":memory:"),
                                                "memory.limit_in_bytes"));
        else if (strncmp(line, "0::", strlen("0::")) == 0)
            limit = least(limit, limit_of_group("", line + strlen("0::"), "memory.max"));
    }
    if (groups)
        fclose(groups);
    return limit;
}

static size_t process_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? (size_t)limit.rlim_cur : SIZE_MAX;
}

size_t memory_limit(void)
{
    size_t machine = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return least(least(machine, cgroup_limit()),
                 least(process_limit(RLIMIT_AS), process_limit(RLIMIT_DATA)));
}

size_t memory_with_swap(void)
{
    struct sysinfo machine;
    size_t swap = sysinfo(&machine) == 0 ? (size_t)machine.totalswap * machine.mem_unit : 0;
    return memory_limit() + swap;
}

int usable_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}
