// Running a chain of links (see routines.h) over a tile.
//
// The chain goes through the tile a chunk at a time. The value at hand stays in vector registers
// from one link to the next, so most instructions cost one load or none, and no store. A chunk is
// short enough that the processor overlaps its arithmetic with the next one's wait for memory.
#include "exponential.h"

#if BITS == 32
#include "halves.h"
#endif

// Two units that each take four cycles are kept busy by eight vectors.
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

// `larger` and `smaller` drop a NaN that comes first.
INLINE vector keeping_nan(vector first, vector result)
{
    return choose(first != first, first, result); // NOLINT(misc-redundant-expression)
}

INLINE vector truth(mask condition)
{
    return (vector)(condition & 1);
}

#define FOR_EACH_VECTOR UNROLL for (int64_t i = 0; i < width; i++)
// A link that leaves an expression of `a`, the value at hand, and of `b`, its operand.
#define COMPUTE(kind, expression)                                                                  \
    case kind:                                                                                     \
        FOR_EACH_VECTOR                                                                            \
        {                                                                                          \
            vector a = x[i];                                                                       \
            vector b = load((real *)place + i * LANES);                                            \
            (void)a, (void)b;                                                                      \
            x[i] = (expression);                                                                   \
        }                                                                                          \
        break

// Runs `width` vectors from element `at` on, of the `count` that the row has.
INLINE void run_chunk(const chain_link *self, const operand *operands, int64_t at, int64_t count,
                      int64_t width)
{
    vector x[CHUNK_VECTORS] = {0};
    for (;; self++) {
        char *place = place_of(operands, self->value, at);
        switch (self->kind) {
            COMPUTE(LINK_GET, b);
            COMPUTE(LINK_ADD, a + b);
            COMPUTE(LINK_SUBTRACT, a - b);
            COMPUTE(LINK_SUBTRACT_FROM, b - a);
            COMPUTE(LINK_MULTIPLY, a * b);
            COMPUTE(LINK_DIVIDE, a / b);
            COMPUTE(LINK_DIVIDE_INTO, b / a);
            COMPUTE(LINK_MIN, keeping_nan(a, smaller(a, b)));
            COMPUTE(LINK_MAX, keeping_nan(a, larger(a, b)));
            COMPUTE(LINK_NEGATE, -a);
            COMPUTE(LINK_ABS, with_sign(a, sign_of(a)));
            COMPUTE(LINK_SQRT, square_root(a));
            COMPUTE(LINK_EXP, vector_exp(a));
            COMPUTE(LINK_TANH, vector_tanh(a));
#if BITS == 32
            COMPUTE(LINK_ERF, vector_erf(a));
            COMPUTE(LINK_EQUAL, truth(a == b));
            COMPUTE(LINK_NOT_EQUAL, truth(a != b));
            COMPUTE(LINK_LESS, truth(a < b));
            COMPUTE(LINK_GREATER, truth(a > b));
            COMPUTE(LINK_LESS_EQUAL, truth(a <= b));
            COMPUTE(LINK_GREATER_EQUAL, truth(a >= b));
            COMPUTE(LINK_ROUND_TO_BF16, (vector)(round_to_bf16(a) & 0xffff0000));
            COMPUTE(LINK_GET_BF16, load_channels(place, i * LANES, LANES, NN_BF16));
        case LINK_SELECT: {
            const real *no = (real *)place_of(operands, self->arguments[0], at);
            FOR_EACH_VECTOR
            x[i] = choose((mask)x[i] != 0, load((real *)place + i * LANES), load(no + i * LANES));
            break;
        }
        case LINK_PUT_BF16:
            FOR_EACH_VECTOR
            store_halves((uint16_t *)place + i * LANES, round_to_bf16(x[i]) >> 16);
            break;
        case LINK_PUT_ROUNDED_BF16:
            FOR_EACH_VECTOR
            store_halves((uint16_t *)place + i * LANES, (vector_bits)x[i] >> 16);
            break;
#endif
        case LINK_PUT:
            FOR_EACH_VECTOR
            store((real *)place + i * LANES, x[i]);
            break;
        case LINK_PREFETCH:
            for (int64_t i = 0; i < width * LANES * operands[self->value].step; i += 64)
                __builtin_prefetch(place + self->arguments[0] + i, 0, 2);
            break;
        case LINK_LOOP:
        case LINK_RANDOM:
            call_loop(self, operands, at, count - at < width * LANES ? count - at : width * LANES);
            FOR_EACH_VECTOR
            x[i] = splat(0); // so that nothing is saved across the call
            break;
        case LINK_END:
            return;
        default:
            __builtin_unreachable();
        }
    }
}

static void run_chain(const chain_link *links, const operand *operands, int64_t count)
{
    int64_t whole = (count + GRAIN - 1) & -GRAIN;
    int64_t at = 0;
    for (; at + CHUNK <= whole; at += CHUNK)
        run_chunk(links, operands, at, count, CHUNK_VECTORS);
    UNROLL
    for (int64_t width = CHUNK_VECTORS / 2; width * LANES >= GRAIN; width /= 2) {
        if (whole & width * LANES) {
            run_chunk(links, operands, at, count, width);
            at += width * LANES;
        }
    }
}

const chain_routines NAMED(chains) = {CHUNK, run_chain};
