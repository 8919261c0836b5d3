// Choosing the instruction set at run time.
#include "isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

extern const routines routines_avx512_32, routines_avx512_64, routines_avx2_32, routines_avx2_64,
    routines_neon_32, routines_neon_64, routines_portable_32, routines_portable_64;

static bool always(void)
{
    return true;
}

#ifdef HAVE_avx2
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

static const instruction_set sets[] = {
#ifdef HAVE_avx2
    {"avx512", &routines_avx512_32, &routines_avx512_64, has_avx512},
    {"avx2", &routines_avx2_32, &routines_avx2_64, has_avx2},
#endif
#ifdef HAVE_neon
    {"neon", &routines_neon_32, &routines_neon_64, always},
#endif
    {"portable", &routines_portable_32, &routines_portable_64, always}};

const instruction_set *available_isa(int position)
{
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        if (sets[i].runs_here() && position-- == 0)
            return &sets[i];
    return NULL;
}

nn_status choose_isa(const nn_host *host, const instruction_set **chosen)
{
    const char *name = getenv("NN_CPU_ISA");
    bool any = !name || !*name || strcasecmp(name, "auto") == 0;
    for (int i = 0; (*chosen = available_isa(i)); i++)
        if (any || strcasecmp(name, (*chosen)->name) == 0)
            return NN_OK;

    char message[256];
    int length =
        snprintf(message, sizeof message,
                 "NN_CPU_ISA=%.40s is no instruction set of this processor, which has", name);
    for (int i = 0; available_isa(i); i++)
        length += snprintf(message + length, sizeof message - (size_t)length, "%s %s", i ? "," : "",
                           available_isa(i)->name);
    return host->fail(host->self, NN_ERROR_BACKEND, message);
}
