// Ctrl-C during a long call. Python's own handler only sets a flag, which it reads between
// statements, so for the length of the call another stands before it.
#include "binding.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

// Only the main thread sets these.
static nn_context *volatile watched;
static volatile sig_atomic_t was_pressed;
static struct sigaction pythons;

static void on_signal(int number)
{
    was_pressed = true;
    nn_interrupt(watched);
    pythons.sa_handler(number);
}

static bool is_main_thread(void)
{
    static _Thread_local int answer = -1;
    if (answer < 0)
        answer = syscall(SYS_gettid) == getpid();
    return answer;
}

// A program with a handler of its own may want the work to finish.
static bool raises_keyboard_interrupt(void)
{
    static PyObject *get_handler, *usual;
    if (!usual) {
        PyObject *module = PyImport_ImportModule("_signal"); // `signal` takes microseconds more
        get_handler = module ? PyObject_GetAttrString(module, "getsignal") : NULL;
        usual = get_handler ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
        Py_XDECREF(module);
    }
    PyObject *handler = usual ? PyObject_CallFunction(get_handler, "i", SIGINT) : NULL;
    if (!handler)
        PyErr_Clear();
    Py_XDECREF(handler);
    return handler && handler == usual;
}

bool watch_for_ctrl_c(nn_context *nn)
{
    if (!is_main_thread() || watched || !raises_keyboard_interrupt())
        return false;
    // Another library may have replaced the handler behind Python's back.
    if (sigaction(SIGINT, NULL, &pythons) != 0 || (pythons.sa_flags & SA_SIGINFO) ||
        pythons.sa_handler == SIG_DFL || pythons.sa_handler == SIG_IGN)
        return false;
    struct sigaction ours = pythons;
    ours.sa_handler = on_signal;
    watched = nn;
    was_pressed = false;
    sigaction(SIGINT, &ours, NULL);
    return true;
}

bool stop_watching(void)
{
    struct sigaction found;
    sigaction(SIGINT, &pythons, &found);
    if (found.sa_handler != on_signal) // a callback has set another
        sigaction(SIGINT, &found, NULL);
    watched = NULL;
    return was_pressed;
}
