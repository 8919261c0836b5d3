// How much memory, and how many cores, the process may use.
#ifndef BASE_RESOURCES_H
#define BASE_RESOURCES_H

#include <stddef.h>

// The least of the machine's memory, `ulimit -v`, `ulimit -d` and the limits of the cgroups.
size_t memory_limit(void);

// What it can fill before it is sure to be killed, or refused.
size_t memory_with_swap(void);

int usable_cores(void);

#endif
