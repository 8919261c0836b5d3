// Arm's matrix unit. BFMMLA multiplies 2 rows by 2 columns, each 4 deep, into a 2x2 square of sums.
#include "unit.h"

#include <arm_neon.h>
#include <sys/auxv.h>

#define UNROLL _Pragma("GCC unroll 4")

enum { SQUARES = 4, SIDE = 2 * SQUARES }; // 16 squares, and their operands, fit the 32 registers

static bool has_bfmmla(void)
{
    enum { BF16 = 1 << 14 };
    return getauxval(AT_HWCAP2) & BF16;
}

static void multiply_squares(unit_tile *tile, int64_t row, int64_t column)
{
    const uint16_t *a = tile->a + row * UNIT_A_STRIDE;
    const uint32_t *b = (const uint32_t *)tile->b + column;
    float32x4_t sums[SQUARES][SQUARES] = {0};
    for (int64_t k = 0; k < tile->depth; k += 4, b += 2 * UNIT_SIDE) {
        uint32x4x2_t left = vzipq_u32(vld1q_u32(b), vld1q_u32(b + UNIT_SIDE));
        uint32x4x2_t right = vzipq_u32(vld1q_u32(b + 4), vld1q_u32(b + UNIT_SIDE + 4));
        const uint32x4_t columns[SQUARES] = {left.val[0], left.val[1], right.val[0], right.val[1]};
        UNROLL
        for (int64_t i = 0; i < SQUARES; i++) {
            const uint16_t *upper = a + 2 * i * UNIT_A_STRIDE + k;
            uint16x8_t rows = vcombine_u16(vld1_u16(upper), vld1_u16(upper + UNIT_A_STRIDE));
            UNROLL
            for (int64_t j = 0; j < SQUARES; j++)
                sums[i][j] = vbfmmlaq_f32(sums[i][j], (bfloat16x8_t)rows, (bfloat16x8_t)columns[j]);
        }
    }
    UNROLL
    for (int64_t i = 0; i < SQUARES; i++) {
        UNROLL
        for (int64_t j = 0; j < SQUARES; j++) {
            float *upper = tile->c + (row + 2 * i) * tile->c_stride + column + 2 * j;
            float *lower = upper + tile->c_stride;
            if (tile->accumulate)
                sums[i][j] += vcombine_f32(vld1_f32(upper), vld1_f32(lower));
            vst1_f32(upper, vget_low_f32(sums[i][j]));
            vst1_f32(lower, vget_high_f32(sums[i][j]));
        }
    }
}

static void multiply(unit_tile *tile)
{
    for (int64_t k = 0; k < tile->depth; k += UNIT_SIDE)
        fetch_lines(&tile->ahead);
    for (int64_t row = 0; row < UNIT_SIDE; row += SIDE)
        for (int64_t column = 0; column < UNIT_SIDE; column += SIDE)
            multiply_squares(tile, row, column);
}

const matrix_unit bfmmla_unit = {
    .name = "bfmmla", .isa = "neon", .present = has_bfmmla, .cycles = 1536, .multiply = multiply};
