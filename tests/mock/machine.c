// Linked into a program that exports its symbols, this stands in for the machine.
//   The clock is mock_seconds while that is set, which plugin.c does.
//   MOCK_CPUS="FIRST COUNT" is the CPU mask, and MOCK_CPU_MAX the cgroup's file cpu.max.
#include <nngrad/types.h>

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

NN_API _Thread_local double mock_seconds;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
NN_API int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (mock_seconds == 0)
        return REAL(clock_gettime)(clock, time);
    time->tv_sec = (time_t)mock_seconds;
    time->tv_nsec = (long)(1e9 * (mock_seconds - (double)time->tv_sec));
    return 0;
}

NN_API int sched_getaffinity(pid_t process, size_t size, cpu_set_t *mask)
{
    char *rest = getenv("MOCK_CPUS");
    if (!rest)
        return REAL(sched_getaffinity)(process, size, mask);
    CPU_ZERO_S(size, mask);
    long first = strtol(rest, &rest, 10);
    for (long count = strtol(rest, NULL, 10); count > 0; count--)
        CPU_SET_S(first + count - 1, size, mask);
    return 0;
}

NN_API FILE *fopen(const char *path, const char *mode)
{
    char *quota = getenv("MOCK_CPU_MAX");
    if (!quota || !strstr(path, "cgroup"))
        return REAL(fopen)(path, mode);
    return strstr(path, "/cpu.max") ? fmemopen(quota, strlen(quota), "r") : NULL;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
