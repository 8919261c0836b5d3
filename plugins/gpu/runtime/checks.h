// Checks a few small kernels against the host when a device and driver are first used, and turns
// off the features that fail. The verdict is kept in the cache.
#ifndef GPU_RUNTIME_CHECKS_H
#define GPU_RUNTIME_CHECKS_H

#include "runtime/api.h"

// Lowers the queue's traits. Fails if a kernel is wrong that nothing can do without.
nn_status gpu_check_device(nn_queue *queue);

// The dtypes that the device would have if it were opened, as far as the cache tells.
uint32_t gpu_trusted_dtypes(const nn_host *host, const gpu_description *description);

#endif
