// NVIDIA's matrix units, through inline PTX. plugins/gpu/kernels/matrices.h describes these words.
#ifndef SUM_TILE
typedef uint operand_tile[4];
typedef float sum_tile[8];
#define LEFT_TILE(dtype) operand_tile
#define RIGHT_TILE(dtype) operand_tile
#define SUM_TILE sum_tile
#define BY_ROWS 0
#define BY_COLUMNS 1
#define LANE (THREAD & 31)

// ldmatrix reads four blocks of 8 by 8, and each lane names one line of one. The blocks go first
// down the lines in memory, or else first across them.
INLINE void load_blocks(uint *tile, __local uint4 *start, int pitch, bool down, bool turned)
{
    int at = down ? (LANE & 15) * pitch + (LANE >> 4)
                  : ((LANE & 7) + (LANE >> 4) * 8) * pitch + (LANE >> 3 & 1);
    uint address = uint((size_t)(start + at));
    if (turned)
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(tile[0]), "=r"(tile[1]), "=r"(tile[2]), "=r"(tile[3])
                         : "r"(address)
                         : "memory");
    else
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(tile[0]), "=r"(tile[1]), "=r"(tile[2]), "=r"(tile[3])
                         : "r"(address)
                         : "memory");
}

#define load_left(tile, at, pitch, order)                                                          \
    load_blocks(tile, scratch + (at), pitch, order == BY_ROWS, order == BY_COLUMNS)
#define load_right(tile, at, pitch, order)                                                         \
    load_blocks(tile, scratch + (at), pitch, order == BY_ROWS, order == BY_ROWS)
#define clear_tile(sum) UNROLL for (int held = 0; held < 8; held++) sum[held] = 0.0f

// One instruction makes 8 of the 16 columns.
#define multiply_add(dtype, sum, left, right)                                                      \
    UNROLL for (int side = 0; side < 2; side++)                                                    \
        __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." #dtype "." #dtype ".f32 "        \
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                  \
                : "+f"(sum[4 * side]), "+f"(sum[4 * side + 1]), "+f"(sum[4 * side + 2]),           \
                  "+f"(sum[4 * side + 3])                                                          \
                : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * side]),    \
                  "r"(right[2 * side + 1]))

// A lane holds four pairs of neighbours.
#define PAIR_ROW(pair) ((LANE >> 2) + ((pair) & 1) * 8)
#define PAIR_NUMBER(pair) ((LANE & 3) + ((pair) >> 1) * 4)

#define store_sums(sum, at, pitch)                                                                 \
    UNROLL for (int pair = 0; pair < 4; pair++)                                                    \
        ((__local float2 *)(scratch + (at) + PAIR_ROW(pair) * (pitch)))[PAIR_NUMBER(pair)] =       \
            (float2)(sum[2 * pair], sum[2 * pair + 1])
#define store_narrowed(dtype, sum, at, pitch)                                                      \
    UNROLL for (int pair = 0; pair < 4; pair++) {                                                  \
        uint both;                                                                                 \
        __asm__("cvt.rn." #dtype "x2.f32 %0, %1, %2;"                                              \
                : "=r"(both)                                                                       \
                : "f"(sum[2 * pair + 1]), "f"(sum[2 * pair]));                                     \
        SHARED(4 * ((at) + PAIR_ROW(pair) * (pitch)) + PAIR_NUMBER(pair)) = both;                  \
    }
#define find_positions(positions)                                                                  \
    UNROLL for (int held = 0; held < 8; held++)                                                    \
        positions[held] = float(16 * PAIR_ROW(held >> 1) + 2 * PAIR_NUMBER(held >> 1) + (held & 1))

INLINE bool subgroup_any(bool condition)
{
    uint any;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; "
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(any)
                     : "r"(uint(condition)));
    return any != 0u;
}

#define SUBGROUP_BARRIER __asm__ volatile("bar.warp.sync -1;" ::: "memory")
#endif
