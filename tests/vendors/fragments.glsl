// The words of plugins/gpu/kernels/matrices.h, for any shape, in plain arithmetic. A factor's
// fragment only remembers where it lies in shared memory. The lanes hold the sums in pairs, in an
// order that no hardware has.
#ifndef SUM_TILE
#define HELD ($ROWS * $COLUMNS / SUBGROUP_SIZE)
#define LEFT_TILE(dtype) ivec3
#define RIGHT_TILE(dtype) ivec3
#define SUM_TILE float[HELD]
#define BY_ROWS 0
#define BY_COLUMNS 1

int position_of(int held)
{
    int pair = (held / 2 * SUBGROUP_SIZE + THREAD % SUBGROUP_SIZE) * 5 + 3;
    return pair * 2 % ($ROWS * $COLUMNS) + held % 2;
}

uint element_of(ivec3 tile, int row, int column)
{
    int at = 8 * tile.x + (tile.z == BY_ROWS ? 8 * tile.y * row + column : 8 * tile.y * column + row);
    return SHARED(at / 2) >> at % 2 * 16 & 0xffffu;
}

#define ROW(held) (position_of(held) / $COLUMNS)
#define COLUMN(held) (position_of(held) % $COLUMNS)
#define TERM(dtype, left, right, held, k)                                                          \
    bits_##dtype(element_of(left, ROW(held), k)) * bits_##dtype(element_of(right, k, COLUMN(held)))
#define FOR_SUMS(step) NO_UNROLL for (int held = 0; held < HELD; held += step)

#define clear_tile(sum) FOR_SUMS(1) sum[held] = 0.0f
#define load_left(tile, at, pitch, order) tile = ivec3(at, pitch, order)
#define load_right load_left
// Two terms a round, to stay within the rounds that llvmpipe allows a thread.
#define multiply_add(dtype, sum, left, right)                                                      \
    NO_UNROLL for (int term = 0; term < HELD * $INNER; term += 2)                                  \
        sum[term / $INNER] += TERM(dtype, left, right, term / $INNER, term % $INNER) +             \
                              TERM(dtype, left, right, term / $INNER, term % $INNER + 1)
#define store_sums(sum, at, pitch)                                                                 \
    FOR_SUMS(1) put_float(4 * ((at) + ROW(held) * (pitch)) + COLUMN(held), sum[held])
#define store_narrowed(dtype, sum, at, pitch)                                                      \
    FOR_SUMS(2) SHARED(4 * ((at) + ROW(held) * (pitch)) + COLUMN(held) / 2) =                      \
        dtype##_bits(sum[held]) | dtype##_bits(sum[held + 1]) << 16
#define find_positions(positions) FOR_SUMS(1) positions[held] = float(ROW(held) * $COLUMNS + COLUMN(held))
#define subgroup_any(condition) true
#define SUBGROUP_BARRIER BARRIER
#endif

#section subgroups
// Subgroups of any size, whose lanes wait at the group's barrier.
#if SUBGROUP_SIZE
#undef shuffle_xor
shared uint shuffled[THREADS];

uint shuffle_xor(uint word, int mask)
{
    shuffled[THREAD] = word;
    BARRIER;
    uint other = shuffled[THREAD ^ mask];
    BARRIER;
    return other;
}
#endif

#section registers
// The register_dialect, with NVIDIA's layout. A lane keeps the whole of its two rows of a left
// factor, which it gets from its three neighbours in the software device's own subgroup.
#ifndef round_to_left
#undef ROW
#undef COLUMN
#undef LEFT_TILE
#undef load_left
#undef load_right
#undef multiply_add
#undef shuffle_xor
#define ROW(held) (THREAD % 32 / 4 + (held) / 2 % 2 * 8)
#define COLUMN(held) (THREAD % 4 * 2 + (held) % 2 + (held) / 4 * 8)
#define is_lower(held) ((held) >> (1 + GUESSES_WRONG) & 1)
#define is_right(held) ((held) >> (2 - GUESSES_WRONG) & 1)
#define LEFT_TILE(dtype) uint[16]
#define shuffle_xor(word, mask) ((mask) < 4 ? subgroupShuffleXor(word, uint(mask)) : shuffle_xor(word, mask))

#define load_right(tile, at, pitch, order) tile = ivec3(at, pitch, order)
#define load_left(tile, at, pitch, order)                                                          \
    NO_UNROLL for (int pair = 0; pair < 16; pair++)                                                \
        tile[pair] = element_of(ivec3(at, pitch, order), ROW(pair / 8 * 2), pair % 8 * 2) |        \
                     element_of(ivec3(at, pitch, order), ROW(pair / 8 * 2), pair % 8 * 2 + 1) << 16
#define multiply_add(dtype, sum, left, right)                                                      \
    NO_UNROLL for (int term = 0; term < 128; term++)                                               \
        sum[term / 16] += bits_##dtype(left[term / 32 % 2 * 8 + term % 16 / 2] >> term % 2 * 16 & 0xffffu) * \
                          bits_##dtype(element_of(right, term % 16, COLUMN(term / 16)))
#define round_to_left(dtype, left, sum)                                                            \
    NO_UNROLL for (int pair = 0; pair < 16; pair++) {                                              \
        int held = pair / 8 * 2 + pair / 4 % 2 * 4;                                                \
        uint both = dtype##_bits(sum[held]) | dtype##_bits(sum[held + 1]) << 16;                   \
        left[pair / 4 * 4 + (THREAD % 4 ^ pair % 4)] = subgroupShuffleXor(both, uint(pair % 4));   \
    }
#define cut_to_left round_to_left
#define quick_exp2 exp2
#endif
