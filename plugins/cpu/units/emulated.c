// AMX's instructions in plain C, so that any machine can test all that is built on a matrix unit.
#include "unit.h"

#include <string.h>

enum { TILE_ROWS = 16, TILE_WORDS = 16 };

typedef union tile_row {
    uint32_t pairs[TILE_WORDS];
    float sums[TILE_WORDS];
} tile_row;

static _Thread_local tile_row registers[8][TILE_ROWS];

static void load_tile(tile_row *tile, const void *from, int64_t stride)
{
    for (int i = 0; i < TILE_ROWS; i++)
        memcpy(&tile[i], (const char *)from + i * stride, sizeof *tile);
}

static void store_tile(const tile_row *tile, void *to, int64_t stride)
{
    for (int i = 0; i < TILE_ROWS; i++)
        memcpy((char *)to + i * stride, &tile[i], sizeof *tile);
}

static inline float element_of(uint32_t pair, int which)
{
    union {
        uint32_t bits;
        float value;
    } wide = {pair >> 16 * which << 16};
    return wide.value;
}

// As TDPBF16PS does, this sums the pairs' first and second elements apart.
static void dot_tiles(tile_row *c, const tile_row *a, const tile_row *b)
{
    for (int i = 0; i < TILE_ROWS; i++) {
        float even[TILE_WORDS] = {0};
        float odd[TILE_WORDS] = {0};
        for (int k = 0; k < TILE_WORDS; k++) {
#pragma omp simd
            for (int j = 0; j < TILE_WORDS; j++) {
                even[j] += element_of(a[i].pairs[k], 0) * element_of(b[k].pairs[j], 0);
                odd[j] += element_of(a[i].pairs[k], 1) * element_of(b[k].pairs[j], 1);
            }
        }
        for (int j = 0; j < TILE_WORDS; j++)
            c[i].sums[j] += even[j] + odd[j];
    }
}

#define TILE_ZERO(number) memset(registers[number], 0, sizeof registers[number])
#define TILE_LOAD(number, from, stride) load_tile(registers[number], from, stride)
#define TILE_STREAM TILE_LOAD
#define TILE_STORE(number, to, stride) store_tile(registers[number], to, stride)
#define TILE_DOT(c, a, b) dot_tiles(registers[c], registers[a], registers[b])
#include "amx_tile.h"

static bool always(void)
{
    return true;
}

// It claims AMX's speed, so that work is cut as it is there.
const matrix_unit emulated_unit = {
    .name = "emulated", .present = always, .cycles = AMX_CYCLES, .multiply = multiply_quarters};
