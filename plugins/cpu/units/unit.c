// Choosing a matrix unit at run time, and checking it before its first use.
#include "unit.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

extern const matrix_unit amx_unit, avx512_unit, bfmmla_unit, emulated_unit;

static const matrix_unit *const units[] = {
#ifdef HAVE_x86_units
    &amx_unit, &avx512_unit,
#endif
#ifdef HAVE_arm_units
    &bfmmla_unit,
#endif
    &emulated_unit};

enum { UNIT_COUNT = sizeof units / sizeof(const matrix_unit *) };

const matrix_unit *available_unit(int position)
{
    for (int i = 0; i < UNIT_COUNT; i++)
        if (units[i]->present() && position-- == 0)
            return units[i];
    return NULL;
}

// ---- Checking -----------------------------------------------------------------------------------

// Small whole numbers, whose sums are exact in any order.
static float sample(int row, int column)
{
    return (float)((row * 37 + column * 11 + row * column) % 61 - 30);
}

static uint16_t upper_half(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static bool multiplies_rightly(const matrix_unit *unit)
{
    enum { DEPTH = 2 * UNIT_SIDE };
    uint16_t a[UNIT_SIDE][UNIT_A_STRIDE];
    uint16_t b[DEPTH / 2][UNIT_SIDE][2];
    float c[UNIT_SIDE][UNIT_SIDE];
    for (int i = 0; i < UNIT_SIDE; i++) {
        for (int k = 0; k < DEPTH; k++) {
            a[i][k] = upper_half(sample(i, k));
            b[k / 2][i][k % 2] = upper_half(sample(k + 1, i));
        }
    }
    memset(c, 0xff, sizeof c);
    unit_tile tile = {.depth = DEPTH, .a = a[0], .b = b[0][0], .c = c[0], .c_stride = UNIT_SIDE};
    if (unit->enter)
        unit->enter();
    unit->multiply(&tile);
    tile.accumulate = true;
    unit->multiply(&tile);
    if (unit->leave)
        unit->leave();
    for (int i = 0; i < UNIT_SIDE; i++) {
        for (int j = 0; j < UNIT_SIDE; j++) {
            float sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += sample(i, k) * sample(k + 1, j);
            if (c[i][j] != 2 * sum)
                return false;
        }
    }
    return true;
}

// Threads that come at once may each check, but the first verdict stands: a launch is planned
// twice, and must take the same way both times.
bool unit_works(const matrix_unit *unit)
{
    enum { UNKNOWN, WORKS, FAILS };
    static atomic_int verdicts[UNIT_COUNT];
    atomic_int *verdict = verdicts;
    while (units[verdict - verdicts] != unit)
        verdict++;
    if (*verdict == UNKNOWN) {
        bool works = (!unit->request || unit->request()) && multiplies_rightly(unit);
        atomic_compare_exchange_strong(verdict, &(int){UNKNOWN}, works ? WORKS : FAILS);
    }
    return *verdict == WORKS;
}

// ---- Choosing -----------------------------------------------------------------------------------

static bool is_default(const matrix_unit *unit, const char *isa)
{
    return unit->isa && strcmp(unit->isa, isa) == 0 && (!unit->worthwhile || unit->worthwhile());
}

nn_status choose_unit(const nn_host *host, const char *isa, const matrix_unit **chosen)
{
    const char *name = getenv("NN_CPU_BF16");
    bool any = !name || !*name || strcasecmp(name, "auto") == 0;
    for (int i = 0; (*chosen = available_unit(i)); i++)
        if (any ? is_default(*chosen, isa) : strcasecmp(name, (*chosen)->name) == 0)
            break;
    if (any || strcasecmp(name, "none") == 0 || (*chosen && unit_works(*chosen)))
        return NN_OK;

    char message[256];
    int length =
        snprintf(message, sizeof message, "NN_CPU_BF16=%.40s %s. The choices are none", name,
                 *chosen ? "was refused by the operating system, or gave a wrong product"
                         : "is no matrix unit of this processor");
    for (int i = 0; available_unit(i); i++)
        if (available_unit(i) != *chosen)
            length += snprintf(message + length, sizeof message - (size_t)length, ", %s",
                               available_unit(i)->name);
    return host->fail(host->self, NN_ERROR_BACKEND, message);
}
