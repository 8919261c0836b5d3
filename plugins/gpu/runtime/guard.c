// Keeps what drivers do to a process away from the host program.
#include "runtime/guard.h"

#include "runtime/devices.h"

#include <pthread.h>
#include <signal.h>

#define STANDARD_SIGNALS 32

static pthread_mutex_t startup_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction handlers[STANDARD_SIGNALS];
static stack_t signal_stack;
static fenv_t startup_mode;
static bool watching;
static bool forked;

void gpu_enter(fenv_t *saved)
{
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

nn_status gpu_leave(const fenv_t *saved, nn_status status)
{
    fesetenv(saved);
    return status;
}

static void note_fork(void)
{
    forked = true;
}

bool gpu_forked(void)
{
    return forked;
}

nn_status gpu_refuse_fork(const nn_host *host)
{
    return gpu_fail(host, NN_ERROR_DEVICE_LOST,
                    "a GPU driver does not survive fork(): start it only in the child, or exec");
}

nn_status gpu_enter_startup(const nn_host *host)
{
    if (forked)
        return gpu_refuse_fork(host);
    pthread_mutex_lock(&startup_lock);
    watching = watching || pthread_atfork(NULL, NULL, note_fork) == 0;
    gpu_enter(&startup_mode);
    sigaltstack(NULL, &signal_stack);
    for (int number = 1; number < STANDARD_SIGNALS; number++)
        sigaction(number, NULL, &handlers[number]);
    return NN_OK;
}

nn_status gpu_leave_startup(nn_status status)
{
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != handlers[number].sa_handler)
            sigaction(number, &handlers[number], NULL);
    }
    sigaltstack(&signal_stack, NULL);
    gpu_leave(&startup_mode, status);
    pthread_mutex_unlock(&startup_lock);
    return status;
}
