// Keeps what drivers do to a process away from the host program.
#ifndef GPU_RUNTIME_GUARD_H
#define GPU_RUNTIME_GUARD_H

#include <nngrad/plugin.h>

#include <fenv.h>

// Drivers compute with NaNs, and their threads inherit the caller's traps. So every call into one
// runs in the default floating-point mode.
void gpu_enter(fenv_t *saved);
nn_status gpu_leave(const fenv_t *saved, nn_status status);

// Around the calls that start drivers, which may replace signal handlers. One thread at a time is
// inside. Fails, with nothing to leave, in a process that was forked after a driver had started.
nn_status gpu_enter_startup(const nn_host *host);
nn_status gpu_leave_startup(nn_status status);

// A forked process has none of its parent's driver threads, and must not call the driver at all.
bool gpu_forked(void);
nn_status gpu_refuse_fork(const nn_host *host);

#endif
