// Vectors of 16-bit elements, each in the lower half of a 32-bit lane.
#ifndef CPU_HALVES_H
#define CPU_HALVES_H

#include "vector.h"

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

// The first `count` elements, or a whole vector if there are that many; zero in the other lanes.
INLINE vector_bits load_halves(const uint16_t *from, int64_t count)
{
    halves x = {0};
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(&x, from, sizeof x);
    } else {
#if defined(ISA_avx512)
        x = (halves)_mm256_maskz_loadu_epi16((1U << count) - 1, from);
#else
        memcpy(&x, from, (size_t)count * sizeof *from);
#endif
    }
#if defined(ISA_avx512)
    return (vector_bits)_mm512_cvtepu16_epi32((__m256i)x);
#elif defined(ISA_avx2)
    return (vector_bits)_mm256_cvtepu16_epi32((__m128i)x);
#else
    return __builtin_convertvector(x, vector_bits);
#endif
}

// As load_some, from element `first` of f32 or bf16.
INLINE vector load_channels(const void *pixel, int64_t first, int64_t count, nn_dtype dtype)
{
    return dtype == NN_BF16 ? (vector)(load_halves((const uint16_t *)pixel + first, count) << 16)
                            : load_some((const float *)pixel + first, count, 0);
}

INLINE void store_halves(uint16_t *to, vector_bits x)
{
#if defined(ISA_avx512)
    halves narrow = (halves)_mm512_cvtepi32_epi16((__m512i)x);
#elif defined(ISA_avx2)
    halves narrow = (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                             _mm256_extracti128_si256((__m256i)x, 1));
#else
    halves narrow = __builtin_convertvector(x, halves);
#endif
    memcpy(to, &narrow, sizeof narrow);
}

// At most `count` of them.
INLINE void store_some_halves(uint16_t *to, int64_t count, vector_bits x)
{
    if (__builtin_expect(count >= LANES, 1)) {
        store_halves(to, x);
        return;
    }
#if defined(ISA_avx512)
    _mm512_mask_cvtepi32_storeu_epi16(to, (1U << count) - 1, (__m512i)x);
#else
    for (int i = 0; i < count; i++)
        to[i] = (uint16_t)x[i];
#endif
}

// Rounds the upper halves: to the nearest, and from a tie to the even one. A NaN stays one.
INLINE vector_bits round_to_bf16(vector x)
{
    vector_bits bits = (vector_bits)x;
    vector_bits rounded = bits + 0x7fff + (bits >> 16 & 1);
#if defined(ISA_avx512)
    __mmask16 is_nan = _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
    return (vector_bits)_mm512_mask_or_epi32((__m512i)rounded, is_nan, (__m512i)bits,
                                             _mm512_set1_epi32(0x400000));
#else
    mask is_nan = (mask)(bits & 0x7fffffff) > 0x7f800000;
    return (vector_bits)choose(is_nan, (vector)(bits | 0x400000), (vector)rounded);
#endif
}

#endif
