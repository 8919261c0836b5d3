// Running a chain of links (see routines.h) over a tile.
//
// The chain goes through the tile a chunk at a time. The value at hand stays in vector registers
// from one link to the next, so most instructions cost one load or none, and no store. A chunk is
// short enough that the processor overlaps its arithmetic with the next one's wait for memory.
#include "exponential.h"

#if BITS == 32
#include "halves.h"
#endif

// Two units that each take four cycles are kept busy by eight vectors. With more, a program's
// streams take turns at the memory in bursts that are too long.
enum { CHUNK_VECTORS = 8, CHUNK = CHUNK_VECTORS * LANES };

INLINE char *place_of(const operand *operands, int16_t value, int64_t at)
{
    return operands[value].data + at * operands[value].step;
}

static void call_loop(const chain_link *self, const operand *operands, int64_t at, int64_t count)
{
    const void *in[NN_MAX_ARGUMENTS];
    for (int i = 0; i < (self->kind == LINK_RANDOM ? NN_MAX_ARGUMENTS : 3); i++)
        in[i] = place_of(operands, self->arguments[i], at);
    void *out = place_of(operands, self->value, at);
    if (self->kind == LINK_RANDOM)
        self->random(out, in, count);
    else
        self->loop(out, in[0], in[1], in[2], (count + GRAIN - 1) & -GRAIN);
}

INLINE vector square_root(vector x)
{
#ifdef X86
    return X86(sqrt)(x);
#else
    UNROLL
    for (int i = 0; i < LANES; i++)
        x[i] = BY_WIDTH(sqrtf, sqrt)(x[i]);
    return x;
#endif
}

// The processor's own prefetcher stops at each page, and runs too little ahead.
INLINE void fetch_ahead(const char *place, int64_t bytes)
{
    enum { DISTANCE = 3072 };
    for (int64_t i = 0; i < bytes; i += 64)
        __builtin_prefetch(place + DISTANCE + i, 0, 2);
}

// `larger` and `smaller` drop a NaN that comes first.
#if defined(ISA_avx512)
#define EXTREME(name, fallback, a, b)                                                              \
    X86(mask_##name)(a, BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, a, _CMP_ORD_Q), a, b)
#else
#define EXTREME(name, fallback, a, b) choose((a) != (a), a, fallback(a, b))
#endif

#if BITS == 32
INLINE vector select_lanes(vector condition, vector yes, vector no)
{
#if defined(ISA_avx512)
    return _mm512_mask_blend_ps(_mm512_test_epi32_mask((__m512i)condition, (__m512i)condition), no,
                                yes);
#else
    return choose((mask)condition != 0, yes, no);
#endif
}
#endif

// What each link leaves at hand, where `a` was. Its operand's vector starts at element i of
// `place`.
// clang-format off
#define OPERAND load((real *)place + i)
#define TRUTH(condition) (vector)((condition) & 1)
#define FORMULAS(ROW)                                                                              \
    ROW(LINK_GET,           OPERAND)                                                               \
    ROW(LINK_ADD,           a + OPERAND)                                                           \
    ROW(LINK_SUBTRACT,      a - OPERAND)                                                           \
    ROW(LINK_SUBTRACT_FROM, OPERAND - a)                                                           \
    ROW(LINK_MULTIPLY,      a * OPERAND)                                                           \
    ROW(LINK_DIVIDE,        a / OPERAND)                                                           \
    ROW(LINK_DIVIDE_INTO,   OPERAND / a)                                                           \
    ROW(LINK_MIN,           EXTREME(min, smaller, a, OPERAND))                                     \
    ROW(LINK_MAX,           EXTREME(max, larger, a, OPERAND))                                      \
    ROW(LINK_NEGATE,        -a)                                                                    \
    ROW(LINK_ABS,           with_sign(a, sign_of(a)))                                              \
    ROW(LINK_SQRT,          square_root(a))                                                        \
    ROW(LINK_EXP,           vector_exp(a))                                                         \
    ROW(LINK_TANH,          vector_tanh(a))                                                        \
    BY_WIDTH(FORMULAS_32(ROW), )
#define FORMULAS_32(ROW)                                                                           \
    ROW(LINK_ERF,           vector_erf(a))                                                         \
    ROW(LINK_EQUAL,         TRUTH(a == OPERAND))                                                   \
    ROW(LINK_NOT_EQUAL,     TRUTH(a != OPERAND))                                                   \
    ROW(LINK_LESS,          TRUTH(a < OPERAND))                                                    \
    ROW(LINK_GREATER,       TRUTH(a > OPERAND))                                                    \
    ROW(LINK_LESS_EQUAL,    TRUTH(a <= OPERAND))                                                   \
    ROW(LINK_GREATER_EQUAL, TRUTH(a >= OPERAND))                                                   \
    ROW(LINK_SELECT,        select_lanes(a, OPERAND, load((real *)other + i)))                     \
    ROW(LINK_ROUND_TO_BF16, (vector)(round_to_bf16(a) & 0xffff0000))                               \
    ROW(LINK_GET_BF16,      load_channels(place, i, LANES, NN_BF16))

#define WRITES(ROW)                                                                                \
    ROW(LINK_PUT,              store((real *)place + i, a))                                        \
    BY_WIDTH(WRITES_32(ROW), )
#define WRITES_32(ROW)                                                                             \
    ROW(LINK_PUT_BF16,         store_halves((uint16_t *)place + i, round_to_bf16(a) >> 16))        \
    ROW(LINK_PUT_ROUNDED_BF16, store_halves((uint16_t *)place + i, (vector_bits)a >> 16))
// clang-format on

#define WIDTH 8
#define RUN_CHUNK run_8
#include "chunk.h"
#define WIDTH 4
#define RUN_CHUNK run_4
#include "chunk.h"
#define WIDTH 2
#define RUN_CHUNK run_2
#include "chunk.h"
#define WIDTH 1
#define RUN_CHUNK run_1
#include "chunk.h"

static void run_chain(const chain_link *links, const operand *operands, int64_t count)
{
    static void (*const chunks[])(const chain_link *, const operand *, int64_t,
                                  int64_t) = {[1] = run_1, [2] = run_2, [4] = run_4, [8] = run_8};
    int64_t left = (count + GRAIN - 1) & -GRAIN;
    int64_t at = 0;
    UNROLL
    for (int64_t width = CHUNK_VECTORS; width * LANES >= GRAIN; width /= 2)
        for (; left >= width * LANES; left -= width * LANES, at += width * LANES)
            chunks[width](links, operands, at, count);
}

const chain_routines NAMED(chains) = {CHUNK, run_chain};
