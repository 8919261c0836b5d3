// What plugin.h promises about plans. Each function returns the broken promise, or NULL.
#ifndef PROXY_AUDIT_H
#define PROXY_AUDIT_H

#include <nngrad/plugin.h>

// All that is known when a plan is prepared.
const char *audit_launch(const nn_plan *plan, const nn_launch *launch, const char *kernel,
                         const nn_limits *limits);

// Bounds and overlaps of launch number `position`, given the size of the buffer in each slot.
const char *audit_accesses(const nn_plan *plan, int32_t position, const nn_run *run,
                           const int64_t *slot_bytes);

#endif
