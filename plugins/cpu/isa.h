// The instruction sets that were compiled in, and the floating-point mode that they run in.
#ifndef CPU_ISA_H
#define CPU_ISA_H

#include "simd/routines.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <fenv.h>
#endif

typedef struct instruction_set {
    const char *name;
    const routines *bits32; // f32 and i32
    const routines *bits64; // f64 and i64
    bool (*runs_here)(void);
} instruction_set;

// Those that this processor runs, the fastest first; NULL past the last.
const instruction_set *available_isa(int position);

// The one that NN_CPU_ISA names, or else the fastest.
nn_status choose_isa(const nn_host *host, const instruction_set **chosen);

// Kernels round to nearest and never trap. Some processors take a hundred cycles over a subnormal
// number, so a kernel may have them flushed. Entering returns the mode to go back to.
#if defined(__x86_64__)
typedef unsigned float_mode;

static inline float_mode enter_kernel_mode(bool flushes)
{
    enum { ALL_MASKED = 0x1f80, FLUSH_RESULTS = 0x8000, FLUSH_ARGUMENTS = 0x40, FLAGS = 0x3f };
    float_mode before = _mm_getcsr();
    _mm_setcsr(ALL_MASKED | (flushes ? FLUSH_RESULTS | FLUSH_ARGUMENTS : 0) | (before & FLAGS));
    return before;
}

static inline void leave_kernel_mode(float_mode before)
{
    _mm_setcsr(before);
}
#elif defined(__aarch64__)
typedef struct float_mode {
    uint64_t control, status;
} float_mode;

static inline float_mode enter_kernel_mode(bool flushes)
{
    const uint64_t flush = (uint64_t)flushes << 24;
    float_mode before;
    __asm__ volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(before.control), "=r"(before.status));
    __asm__ volatile("msr fpcr, %0" : : "r"(flush) : "memory");
    return before;
}

static inline void leave_kernel_mode(float_mode before)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(before.control) : "memory");
    __asm__ volatile("msr fpsr, %0" : : "r"(before.status) : "memory");
}
#else
typedef fenv_t float_mode;

static inline float_mode enter_kernel_mode(bool flushes)
{
    (void)flushes;
    float_mode before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    return before;
}

static inline void leave_kernel_mode(float_mode before)
{
    fesetenv(&before);
}
#endif

#endif
