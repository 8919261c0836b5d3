// Intel's matrix units, through cl_intel_subgroup_matrix_multiply_accumulate.
// plugins/gpu/kernels/matrices.h describes these words.
//
// A fragment has 8 rows, a depth of 16, and a column for each of the 8 or 16 lanes. A lane holds
// its column of the sums and of the right factor, and its share of each row of the left factor.
#ifndef SUM_TILE
#define LANE (THREAD & (SUBGROUP_SIZE - 1))
#define BY_ROWS 0
#define BY_COLUMNS 1

#define FOR_EIGHT UNROLL for (int held = 0; held < 8; held++)

// Shared memory is written by the vector, and read here by the element.
typedef ushort __attribute__((may_alias)) any_half;
#define HALVES(at) ((__local any_half *)(at))

INLINE uint8 halves_of(uint4 v)
{
    uint4 low = v & 0xffffu;
    uint4 high = v >> 16;
    return (uint8)(low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w);
}

#if SUBGROUP_SIZE == 8
INLINE int8 read_left(__local uint4 *start, int pitch, int order)
{
    if (order == BY_COLUMNS)
        return as_int8(halves_of(start[2 * LANE * pitch]) | halves_of(start[(2 * LANE + 1) * pitch]) << 16);
    int rows[8];
    FOR_EIGHT rows[held] = ((__local int *)(start + held * pitch))[LANE];
    return vload8(0, rows);
}
#define LEFT_TILE(dtype) int8
#else
INLINE short8 read_left(__local uint4 *start, int pitch, int order)
{
    if (order == BY_COLUMNS)
        return as_short8(start[LANE * pitch]);
    short rows[8];
    FOR_EIGHT rows[held] = HALVES(start + held * pitch)[LANE];
    return vload8(0, rows);
}
#define LEFT_TILE(dtype) short8
#endif

INLINE int8 read_right(__local uint4 *start, int pitch, int order)
{
    if (order == BY_COLUMNS)
        return as_int8((uint8)(start[LANE * pitch], start[LANE * pitch + 1]));
    uint pairs[8];
    FOR_EIGHT pairs[held] = HALVES(start + 2 * held * pitch)[LANE] |
                            uint(HALVES(start + (2 * held + 1) * pitch)[LANE]) << 16;
    return as_int8(vload8(0, pairs));
}

typedef float sum_tile[8];
#define RIGHT_TILE(dtype) int8
#define SUM_TILE sum_tile

#define clear_tile(sum) FOR_EIGHT sum[held] = 0.0f
#define load_left(tile, at, pitch, order) tile = read_left(scratch + (at), pitch, order)
#define load_right(tile, at, pitch, order) tile = read_right(scratch + (at), pitch, order)
#define multiply_add(dtype, sum, left, right)                                                      \
    vstore8(intel_sub_group_##dtype##_##dtype##_matrix_mad_k16(left, right, vload8(0, sum)), 0, sum)
#define store_sums(sum, at, pitch) FOR_EIGHT put_float(4 * ((at) + held * (pitch)) + LANE, sum[held])
#define store_narrowed(dtype, sum, at, pitch)                                                      \
    FOR_EIGHT HALVES(scratch + (at) + held * (pitch))[LANE] = dtype##_bits(sum[held])
#define find_positions(positions) FOR_EIGHT positions[held] = float(held * SUBGROUP_SIZE + LANE)

#define subgroup_any sub_group_any
#define SUBGROUP_BARRIER sub_group_barrier(CLK_LOCAL_MEM_FENCE)
#endif
