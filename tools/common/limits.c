// Working within the limits of the process.
#include "common/limits.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

// Each thread reserves 8 MiB for its stack and 64 MiB for a heap, and `ulimit -v` counts both.
void tool_respect_limits(void)
{
    signal(SIGXFSZ, SIG_IGN); // a limit on file sizes is then an error like a full disk
    struct rlimit space;
    pthread_attr_t attributes;
    if (getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur >= (rlim_t)2 << 30 ||
        pthread_attr_init(&attributes) != 0)
        return;
    mallopt(M_ARENA_MAX, 1);
    pthread_attr_setstacksize(&attributes, 512 << 10);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}
