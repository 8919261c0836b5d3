// Intel's subgroup functions, as their extensions specify them. The lanes wait at the group's
// barrier, and exchange values after the end of the kernel's own shared memory.
#if SUBGROUP_SIZE
#undef ENTRY
#define ENTRY                                                                                      \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run(                        \
        BUFFER_LIST const word_block block)                                                        \
    {                                                                                              \
        __local uint4 scratch[SHARED_VECTORS + 2 * THREADS];                                       \
        const word_block *words = &block;
#define EXCHANGE ((__local uint *)(scratch + SHARED_VECTORS))

INLINE uint exchange(__local uint *all, uint word, int mask)
{
    all[THREAD] = word;
    BARRIER;
    uint other = all[THREAD ^ mask];
    BARRIER;
    return other;
}

INLINE float bits_bf16(uint bits);
INLINE float bits_f16(uint bits);

// Each lane gives LANE_DEPTH neighbours of each row of a, and one column of b.
#define LANE_DEPTH (16 / SUBGROUP_SIZE)
static float dot_row(__local uint *lanes, int row, int *b, bool bf16)
{
    float sum = 0.0f;
    for (int k = 0; k < 16; k++) {
        uint x = lanes[k / LANE_DEPTH * 8 + row] >> k % LANE_DEPTH * 16 & 0xffffu;
        uint y = uint(b[k / 2]) >> k % 2 * 16 & 0xffffu;
        sum += bf16 ? bits_bf16(x) * bits_bf16(y) : bits_f16(x) * bits_f16(y);
    }
    return sum;
}

INLINE float8 matrix_mad(__local uint *all, int8 a, int8 b, float8 sums, bool bf16)
{
    int column[8];
    float products[8];
    vstore8(b, 0, column);
    vstore8(as_uint8(a), THREAD, all);
    BARRIER;
    for (int row = 0; row < 8; row++)
        products[row] = dot_row(all + 8 * (THREAD & -SUBGROUP_SIZE), row, column, bf16);
    BARRIER;
    return sums + vload8(0, products);
}

#undef shuffle_xor
#define shuffle_xor(word, mask) exchange(EXCHANGE, word, mask)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sums) matrix_mad(EXCHANGE, convert_int8(a), b, sums, true)
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sums) matrix_mad(EXCHANGE, convert_int8(a), b, sums, false)
#undef sub_group_any
#define sub_group_any(condition) true
#undef sub_group_barrier
#define sub_group_barrier barrier
#endif
