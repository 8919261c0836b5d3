// One vector register, for the instruction set ISA and the width BITS that the build defines.
// Arithmetic and comparisons are the compiler's own operators; this adds what they lack.
#ifndef CPU_VECTOR_H
#define CPU_VECTOR_H

#include "routines.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

#if BITS == 32
typedef float real;
typedef int32_t word;
typedef uint32_t unsigned_word;
#define BY_WIDTH(narrow, wide) narrow
#else
typedef double real;
typedef int64_t word;
typedef uint64_t unsigned_word;
#define BY_WIDTH(narrow, wide) wide
#endif

#if defined(ISA_avx512)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define PANEL_VECTORS 4
#define X86(name) BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(ISA_avx2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define PANEL_VECTORS 2
#define X86(name) BY_WIDTH(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(ISA_neon)
#define VECTOR_BYTES 16
#define PANEL_VECTORS 4
#else
#define VECTOR_BYTES 16
#define PANEL_VECTORS 2
#endif

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    QUAD = 16 / sizeof(real), // shuffles within 16 bytes are cheap everywhere
    PANEL_COLUMNS = PANEL_VECTORS * LANES,
    LINE = 64 / sizeof(real) // elements in a cache line
};

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef word mask __attribute__((vector_size(VECTOR_BYTES))); // a comparison gives 0 or -1
typedef unsigned_word vector_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real loose_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

INLINE vector load(const real *from)
{
    return *(const loose_vector *)from;
}

INLINE void store(real *to, vector x)
{
    *(loose_vector *)to = x;
}

INLINE vector splat(real x)
{
    return x - (vector){0};
}

INLINE vector choose(mask condition, vector yes, vector no)
{
    return (vector)((condition & (mask)yes) | (~condition & (mask)no));
}

// These two give `b` if either is NaN.
INLINE vector larger(vector a, vector b)
{
#ifdef X86
    return X86(max)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vector smaller(vector a, vector b)
{
#ifdef X86
    return X86(min)(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE mask first_lanes(int64_t count)
{
    static const word numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (mask)load((const real *)numbers) < (word)count;
}

// The first `count` elements, or a whole vector if there are that many; `fill` in the other lanes.
INLINE vector load_some(const real *from, int64_t count, real fill)
{
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if defined(ISA_avx512)
    return X86(mask_loadu)(splat(fill), (1U << count) - 1, from);
#elif defined(ISA_avx2)
    mask inside = first_lanes(count);
    return choose(inside, X86(maskload)(from, (__m256i)inside), splat(fill));
#else
    vector x = splat(fill);
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            x[i] = from[i];
    return x;
#endif
}

INLINE void store_some(real *to, int64_t count, vector x)
{
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, x);
        return;
    }
#if defined(ISA_avx512)
    X86(mask_storeu)(to, (1U << count) - 1, x);
#elif defined(ISA_avx2)
    X86(maskstore)(to, (__m256i)first_lanes(count), x);
#else
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            to[i] = x[i];
#endif
}

// ---- Across lanes -------------------------------------------------------------------------------

typedef real quad __attribute__((vector_size(16)));

typedef union quads {
    vector all;
    quad part[LANES / QUAD];
} quads;

INLINE quad add_quads(vector x)
{
    quads all = {x};
    quad sum = all.part[0];
    UNROLL
    for (int i = 1; i < LANES / QUAD; i++)
        sum += all.part[i];
    return sum;
}

INLINE real add_lanes(vector x)
{
    quad sum = add_quads(x);
    return BY_WIDTH((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

INLINE real largest_lane(vector x)
{
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        vector other = x;
        UNROLL
        for (int i = 0; i < LANES; i++)
            other[i] = x[i ^ half];
        x = larger(x, other);
    }
    return x[0];
}

// Lane i of the result is x[lanes[i]].
INLINE vector permute(vector x, mask lanes)
{
#if defined(ISA_avx512)
    return X86(permutexvar)((__m512i)lanes, x);
#elif !defined(__clang__)
    return __builtin_shuffle(x, lanes);
#else
    vector y = x;
    UNROLL
    for (int i = 0; i < LANES; i++)
        y[i] = x[lanes[i]];
    return y;
#endif
}

// Quad q of the result lies q * stride bytes after `from`.
INLINE vector load_quads(const char *from, int64_t stride)
{
#if defined(ISA_avx512)
    __m512 x = _mm512_castps128_ps512(_mm_loadu_ps((const float *)from));
    x = _mm512_insertf32x4(x, _mm_loadu_ps((const float *)(from + stride)), 1);
    x = _mm512_insertf32x4(x, _mm_loadu_ps((const float *)(from + 2 * stride)), 2);
    return (vector)_mm512_insertf32x4(x, _mm_loadu_ps((const float *)(from + 3 * stride)), 3);
#elif defined(ISA_avx2)
    return (vector)_mm256_loadu2_m128((const float *)(from + stride), (const float *)from);
#else
    (void)stride;
    return *(const loose_vector *)from;
#endif
}

// Within each quad, the lower halves of a and b taken in turn; and the upper halves.
INLINE void interleave(vector *low, vector *high, vector a, vector b)
{
#ifdef X86
    *low = X86(unpacklo)(a, b);
    *high = X86(unpackhi)(a, b);
#elif BITS == 32
    *low = (vector){a[0], b[0], a[1], b[1]};
    *high = (vector){a[2], b[2], a[3], b[3]};
#else
    *low = (vector){a[0], b[0]};
    *high = (vector){a[1], b[1]};
#endif
}

// Transposes each square of QUAD vectors by QUAD lanes.
INLINE void transpose_quads(vector x[QUAD])
{
#if BITS == 32
    vector half[4];
    interleave(&half[0], &half[1], x[0], x[2]);
    interleave(&half[2], &half[3], x[1], x[3]);
    interleave(&x[0], &x[1], half[0], half[2]);
    interleave(&x[2], &x[3], half[1], half[3]);
#else
    interleave(&x[0], &x[1], x[0], x[1]);
#endif
}

// Lane j of x[i] is element i of the row that lies j * stride bytes after `from`.
INLINE void load_transposed(vector x[QUAD], const void *from, int64_t stride)
{
    UNROLL
    for (int i = 0; i < QUAD; i++)
        x[i] = load_quads((const char *)from + i * stride, QUAD * stride);
    transpose_quads(x);
}

#endif
