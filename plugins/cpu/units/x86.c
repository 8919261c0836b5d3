// The matrix units of x86-64: AMX, and the dot products of AVX512-BF16.
#include "unit.h"

#include <cpuid.h>
#include <immintrin.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// ---- AMX ----------------------------------------------------------------------------------------

// In assembly, since GCC's intrinsics do not tell it that they read memory.
#define TILE_READ(name, number, from, stride)                                                      \
    __asm__ volatile(name " (%0,%1,1), %%tmm" #number : : "r"(from), "r"(stride) : "memory")
#define TILE_LOAD(number, from, stride) TILE_READ("tileloadd", number, from, stride)
#define TILE_STREAM(number, from, stride) TILE_READ("tileloaddt1", number, from, stride)
#define TILE_STORE(number, to, stride)                                                             \
    __asm__ volatile("tilestored %%tmm" #number ", (%0,%1,1)" : : "r"(to), "r"(stride) : "memory")
#define TILE_ZERO(number) __asm__ volatile("tilezero %%tmm" #number : :)
#define TILE_DOT(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)
#include "amx_tile.h"

// The processor is asked once: in a virtual machine, CPUID takes microseconds.
static bool has_amx(void)
{
    enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 };
    static _Atomic int known = -1;
    unsigned a, b, c, d;
    if (known < 0)
        known = __get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_BF16 && d & AMX_TILE;
    return known;
}

// Linux grants the registers to all threads of the process, and to its forks. It refuses if it does
// not know them, or if a thread's signal stack is too small to save them on.
static bool request_amx(void)
{
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0;
}

// The shapes are a thread's own, and other libraries set theirs, so each product sets them anew.
static void configure_tiles(void)
{
    static const _Alignas(64) struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {HALF, HALF, HALF, HALF, HALF, HALF, HALF, HALF}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes) : "memory");
}

// Registers in use would be saved at each switch of threads, and keep the core from deep sleep.
static void release_tiles(void)
{
    __asm__ volatile("tilerelease" : : : "memory");
}

const matrix_unit amx_unit = {.name = "amx",
                              .isa = "avx512",
                              .present = has_amx,
                              .request = request_amx,
                              .cycles = AMX_CYCLES,
                              .enter = configure_tiles,
                              .leave = release_tiles,
                              .multiply = multiply_quarters};

// ---- AVX512-BF16 --------------------------------------------------------------------------------

static bool has_dots(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bf16");
}

// Intel's cores do no more multiply-adds a cycle with it than in f32. AMD's do twice as many.
static bool dots_pay(void)
{
    return __builtin_cpu_is("amd");
}

#define UNROLL _Pragma("GCC unroll 8")

// Eight rows by two vectors at a time stay in registers.
__attribute__((target("avx512f,avx512bf16"))) static void multiply_by_dots(unit_tile *tile)
{
    enum { ROWS = 8 };
    for (int64_t k = 0; k < tile->depth; k += UNIT_SIDE)
        fetch_lines(&tile->ahead);
    for (int64_t first = 0; first < UNIT_SIDE; first += ROWS) {
        const uint16_t *a = tile->a + first * UNIT_A_STRIDE;
        float *c = tile->c + first * tile->c_stride;
        __mmask16 kept = tile->accumulate ? 0xffff : 0;
        __m512 left[ROWS], right[ROWS];
        UNROLL
        for (int64_t i = 0; i < ROWS; i++) {
            left[i] = _mm512_maskz_loadu_ps(kept, c + i * tile->c_stride);
            right[i] = _mm512_maskz_loadu_ps(kept, c + i * tile->c_stride + HALF);
        }
        for (int64_t k = 0; k < tile->depth; k += 2) {
            __m512bh b_left = (__m512bh)_mm512_loadu_si512(tile->b + k * UNIT_SIDE);
            __m512bh b_right = (__m512bh)_mm512_loadu_si512(tile->b + (k + 1) * UNIT_SIDE);
            UNROLL
            for (int64_t i = 0; i < ROWS; i++) {
                int32_t pair;
                memcpy(&pair, a + i * UNIT_A_STRIDE + k, sizeof pair);
                left[i] = _mm512_dpbf16_ps(left[i], (__m512bh)_mm512_set1_epi32(pair), b_left);
                right[i] = _mm512_dpbf16_ps(right[i], (__m512bh)_mm512_set1_epi32(pair), b_right);
            }
        }
        UNROLL
        for (int64_t i = 0; i < ROWS; i++) {
            _mm512_storeu_ps(c + i * tile->c_stride, left[i]);
            _mm512_storeu_ps(c + i * tile->c_stride + HALF, right[i]);
        }
    }
}

const matrix_unit avx512_unit = {.name = "avx512",
                                 .isa = "avx512",
                                 .present = has_dots,
                                 .worthwhile = dots_pay,
                                 .cycles = 512,
                                 .multiply = multiply_by_dots};
