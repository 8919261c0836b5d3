// How much memory, and how many cores, the process may use.
#ifndef FORMATS_SUPPORT_MEMORY_H
#define FORMATS_SUPPORT_MEMORY_H

#include <stddef.h>

// The least of the machine's memory, `ulimit -v`, `ulimit -d` and the limits of the cgroups.
size_t memory_limit(void);

int usable_cores(void);

#endif
