// A few rows x [M, K] times the transpose of a weight [N, K] that is stored in 16, 8 or 4 bits.
//
// A task owns a range of the weight's rows, which are one run of memory. It unpacks a piece of a
// row into L1, and multiplies that with each row of x. So each stored byte is read once, in order.
#include "kernels/kernels.h"
#include "simd/vector.h"

#if BITS == 32
enum { BLOCK = DOTS_BLOCK, PIECE = 32 * BLOCK, SUMS = 4, AHEAD_BYTES = 2048 };
enum { X, CODES, SCALES, MINIMA }; // the inputs

static const char *element_of(const task *task, int32_t input, int64_t index)
{
    return input_of(task, input) + index * dtype_bytes(task->launch->inputs[input]->dtype);
}

// `count` floats of an input, from this index on. For bf16, a call would cost more than the work.
INLINE void widen(const task *task, real *to, int32_t input, int64_t index, int64_t count)
{
    nn_dtype dtype = task->launch->inputs[input]->dtype;
    const char *from = element_of(task, input, index);
    if (dtype != NN_BF16) {
        load_block(task->queue, dtype, (matrix){(char *)to, count, 1},
                   (matrix){(char *)from, count, 1}, 1, count);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((uint32_t *)to)[i] = (uint32_t)((const uint16_t *)from)[i] << 16;
}

INLINE vector_bits load_bytes(const uint8_t *from)
{
#if defined(ISA_avx512)
    return (vector_bits)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif defined(ISA_avx2)
    return (vector_bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
#else
    return (vector_bits){from[0], from[1], from[2], from[3]};
#endif
}

INLINE vector decoded(vector_bits codes, real scale, real minimum)
{
    return __builtin_convertvector((mask)codes, vector) * scale + minimum;
}

// The same for a quantised weight, in whole blocks.
static void unpack(const task *task, real *to, int64_t index, int64_t count, int64_t bits)
{
    _Alignas(CACHE_LINE) real scales[PIECE / BLOCK];
    _Alignas(CACHE_LINE) real minima[PIECE / BLOCK];
    widen(task, scales, SCALES, index / BLOCK, count / BLOCK);
    widen(task, minima, MINIMA, index / BLOCK, count / BLOCK);
    const uint8_t *codes = (const uint8_t *)element_of(task, CODES, index * bits / 8);
    for (int64_t block = 0; block < count / BLOCK; block++, to += BLOCK) {
        UNROLL
        for (int i = 0; i < BLOCK / 2; i += LANES) {
            vector_bits low = load_bytes(codes + i);
            vector_bits high = bits == 4 ? low >> 4 : load_bytes(codes + BLOCK / 2 + i);
            store(to + i, decoded(bits == 4 ? low & 15 : low, scales[block], minima[block]));
            store(to + BLOCK / 2 + i, decoded(high, scales[block], minima[block]));
        }
        codes += BLOCK * bits / 8;
    }
}

// Meanwhile it fetches `pace` bytes from `ahead` on for each vector.
static real dot(const real *a, const real *b, int64_t count, const char *ahead, int64_t pace)
{
    vector sums[SUMS] = {0};
    int64_t at = 0;
    for (; at + SUMS * LANES <= count; at += SUMS * LANES) {
        UNROLL
        for (int i = 0; i < SUMS; i++, ahead += pace) {
            __builtin_prefetch(ahead);
            sums[i] += load(a + at + i * LANES) * load(b + at + i * LANES);
        }
    }
    for (; at < count; at += LANES)
        sums[0] += load_some(a + at, count - at, 0) * load_some(b + at, count - at, 0);
    return add_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void run_dots(const void *state, const task *task)
{
    (void)state;
    const int64_t *sizes = task->launch->inputs[X]->sizes;
    int64_t bits = task->launch->attributes[0].integer;
    int64_t depth = sizes[1];
    int64_t outputs = task->launch->outputs[0]->sizes[1];
    const real *x = (const real *)input_of(task, X);
    real *y = (real *)output_of(task, 0);
    real *piece = (real *)task->scratch;
    span share = part_of(outputs, task->index, task->count, GRAIN);
    for (int64_t column = share.first; column < share.first + share.count; column++) {
        for (int64_t k = 0; k < depth; k += PIECE) {
            int64_t count = min(PIECE, depth - k);
            int64_t index = column * depth + k;
            if (bits == 16)
                widen(task, piece, CODES, index, count);
            else
                unpack(task, piece, index, count, bits);
            const char *ahead = input_of(task, CODES) + index * bits / 8 + AHEAD_BYTES;
            for (int64_t row = 0; row < sizes[0]; row++) {
                real sum = dot(x + row * depth + k, piece, count, ahead, LANES * bits / 8);
                y[row * outputs + column] = k > 0 ? y[row * outputs + column] + sum : sum;
            }
        }
    }
}

void ONLY_32_BITS(plan_dots)(builder *builder)
{
    const int64_t *sizes = builder->launch->inputs[X]->sizes;
    int64_t outputs = builder->launch->outputs[0]->sizes[1];
    double cost = (double)(outputs * sizes[1]) * (0.4 + (double)sizes[0] / LANES);
    add_job(builder, run_dots, NULL, count_tasks(builder, cost, divide_up(outputs, GRAIN)), cost,
            PIECE * sizeof(real));
}
#endif
