// Philox4x32-10 (Salmon et al., 2011). Neighbouring elements usually draw on one block of four
// words, so each block is computed once for all of them.
#include "vector.h"

// A generator's word in the low half of each lane. The high halves are ignored.
typedef uint64_t word_pairs __attribute__((vector_size(VECTOR_BYTES)));

enum {
    PAIRS = VECTOR_BYTES / sizeof(uint64_t),
    CHAINS = 2, // of vectors side by side, to hide the multiplier's latency
    PIECE = 256 // elements
};

INLINE word_pairs multiply_low_halves(word_pairs x, uint64_t factor)
{
#if defined(ISA_avx512)
    return (word_pairs)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64((int64_t)factor));
#elif defined(ISA_avx2)
    return (word_pairs)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x((int64_t)factor));
#else
    return (word_pairs){(uint32_t)x[0] * factor, (uint32_t)x[1] * factor};
#endif
}

// `stream` is the last two words of the counter, then the key. Word w of block i goes to
// words[w * PIECE + i].
static void philox(uint64_t *words, const uint64_t *blocks, const uint32_t stream[4])
{
    word_pairs x[CHAINS][4];
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++) {
        memcpy(&x[chain][0], blocks + chain * PAIRS, VECTOR_BYTES);
        x[chain][1] = x[chain][0] >> 32;
        x[chain][2] = (word_pairs){0} + stream[0];
        x[chain][3] = (word_pairs){0} + stream[1];
    }
    word_pairs key[2] = {(word_pairs){0} + stream[2], (word_pairs){0} + stream[3]};
    for (int round = 0; round < 10; round++) {
        UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            word_pairs first = multiply_low_halves(x[chain][0], 0xD2511F53);
            word_pairs second = multiply_low_halves(x[chain][2], 0xCD9E8D57);
            x[chain][0] = (second >> 32) ^ (x[chain][1] ^ key[0]);
            x[chain][1] = second;
            x[chain][2] = (first >> 32) ^ (x[chain][3] ^ key[1]);
            x[chain][3] = first;
        }
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    UNROLL
    for (int i = 0; i < 4 * CHAINS; i++)
        memcpy(words + i % 4 * PIECE + i / 4 * PAIRS, &x[i / 4][i % 4], VECTOR_BYTES);
}

static void draw(int32_t *out, const unsigned_word *n, int64_t count, const uint32_t stream[4])
{
    uint64_t blocks[PIECE + CHAINS * PAIRS];
    uint64_t words[4 * PIECE];
    uint32_t places[PIECE];
    uint32_t last = 0;
    for (int64_t i = 0; i < count; i++) {
        last += i > 0 && n[i] / 4 != n[i - 1] / 4;
        blocks[last] = n[i] / 4;
        places[i] = (uint32_t)(n[i] % 4 * PIECE) + last;
    }
    memset(blocks + last + 1, 0, sizeof(word_pairs[CHAINS]));
    for (uint32_t i = 0; i <= last; i += CHAINS * PAIRS)
        philox(words + i, blocks + i, stream);
    for (int64_t i = 0; i < count; i++)
        out[i] = (int32_t)words[places[i]];
}

// The usual case, which needs no search.
static void draw_in_order(int32_t *out, uint64_t first, int64_t count, const uint32_t stream[4])
{
    enum { STEP = CHAINS * PAIRS };
    uint64_t words[4 * PIECE];
    uint32_t ordered[PIECE + 4 * STEP];
    int64_t skipped = (int64_t)(first % 4);
    for (int64_t done = 0; 4 * done < skipped + count; done += STEP) {
        uint64_t blocks[STEP];
        UNROLL
        for (int i = 0; i < STEP; i++)
            blocks[i] = first / 4 + done + i;
        philox(words + done, blocks, stream);
    }
    for (int64_t done = 0; 4 * done < skipped + count; done += STEP) {
#pragma omp simd
        for (int i = 0; i < STEP; i++) {
            UNROLL
            for (int w = 0; w < 4; w++)
                ordered[4 * (done + i) + w] = (uint32_t)words[w * PIECE + done + i];
        }
    }
    memcpy(out, ordered + skipped, (size_t)count * sizeof *out);
}

void NAMED(random_run)(int32_t *out, uint64_t first, int64_t count, const uint32_t stream[4])
{
    for (int64_t at = 0; at < count; at += PIECE)
        draw_in_order(out + at, first + (uint64_t)at, count - at < PIECE ? count - at : PIECE,
                      stream);
}

static bool is_in_order(const unsigned_word *n, int64_t count)
{
    unsigned_word differences = 0;
#pragma omp simd reduction(| : differences)
    for (int64_t i = 1; i < count; i++)
        differences |= n[i] - n[i - 1] - 1;
    return differences == 0;
}

void NAMED(random)(int32_t *out, const void *const *arguments, int64_t count)
{
    for (int64_t at = 0, length; at < count; at += length) {
        length = count - at < PIECE ? count - at : PIECE;
        uint32_t stream[4];
        for (int i = 0; i < 4; i++) {
            const uint32_t *x = (const uint32_t *)arguments[1 + i] + at;
            stream[i] = x[0];
            if (memcmp(x, x + 1, (size_t)(length - 1) * sizeof *x) != 0)
                length = 1;
        }
        const unsigned_word *n = (const unsigned_word *)arguments[0] + at;
        if (is_in_order(n, length))
            draw_in_order(out + at, n[0], length, stream);
        else
            draw(out + at, n, length, stream);
    }
}
