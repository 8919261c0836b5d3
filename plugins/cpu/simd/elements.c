// A loop for each instruction of the scalar programs, in plain C that the compiler vectorises.
#include "vector.h"

#if BITS == 32
#include "halves.h"
#endif

#define LIBM(name) BY_WIDTH(name##f, name)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define TYPED_LOOP(name, out_type, a_type, b_type, expression)                                     \
    static void name(void *to, const void *first, const void *second, const void *third,           \
                     int64_t count)                                                                \
    {                                                                                              \
        out_type *out = to;                                                                        \
        const a_type *a = first;                                                                   \
        const b_type *b = second, *c = third;                                                      \
        (void)b, (void)c;                                                                          \
        _Pragma("GCC unroll 2") for (int64_t at = 0; at < count; at += GRAIN)                      \
        {                                                                                          \
            _Pragma("omp simd") for (int lane = 0; lane < GRAIN; lane++)                           \
            {                                                                                      \
                int64_t i = at + lane;                                                             \
                out[i] = expression;                                                               \
            }                                                                                      \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

#define LOOP(name, out_type, in_type, expression)                                                  \
    TYPED_LOOP(name, out_type, in_type, in_type, expression)

// ---- Reals --------------------------------------------------------------------------------------

enum { FRACTION_BITS = BY_WIDTH(23, 52), EXPONENT_BIAS = BY_WIDTH(127, 1023) };

typedef union real_bits {
    real value;
    unsigned_word bits;
} real_bits;

INLINE real power_of_two(word n)
{
    return (real_bits){.bits = (unsigned_word)(n + EXPONENT_BIAS) << FRACTION_BITS}.value;
}

INLINE word lesser_word(word a, word b)
{
    return a < b ? a : b;
}

INLINE word greater_word(word a, word b)
{
    return a > b ? a : b;
}

// In thirds, since 2 to the n may be out of range when the result is not.
INLINE real scaled(real x, int32_t n)
{
    const int32_t limit = 3 * (EXPONENT_BIAS - 2);
    n = n > limit ? limit : n < -limit ? -limit : n;
    int32_t third = n / 3;
    int32_t half = (n - third) / 2;
    return x * power_of_two(third) * power_of_two(half) * power_of_two(n - third - half);
}

INLINE int32_t exponent_of(real x)
{
    return (int32_t)((real_bits){x}.bits << 1 >> (FRACTION_BITS + 1)) - EXPONENT_BIAS;
}

INLINE real lesser_real(real a, real b)
{
    real least = a < b ? a : b;
    return a != a ? a : least;
}

INLINE real greater_real(real a, real b)
{
    real most = a > b ? a : b;
    return a != a ? a : most;
}

// Both sides are loaded first, so that the loop needs no branch.
INLINE word either(int32_t condition, word yes, word no)
{
    return condition ? yes : no;
}

LOOP(add_reals, real, real, a[i] + b[i])
LOOP(subtract_reals, real, real, a[i] - b[i])
LOOP(multiply_reals, real, real, a[i] * b[i])
LOOP(divide_reals, real, real, a[i] / b[i])
LOOP(min_reals, real, real, lesser_real(a[i], b[i]))
LOOP(max_reals, real, real, greater_real(a[i], b[i]))
LOOP(negate_reals, real, real, -a[i])
LOOP(abs_reals, real, real, LIBM(fabs)(a[i]))
LOOP(equal_reals, int32_t, real, a[i] == b[i])
LOOP(unequal_reals, int32_t, real, a[i] != b[i])
LOOP(less_reals, int32_t, real, a[i] < b[i])
LOOP(less_equal_reals, int32_t, real, a[i] <= b[i])
LOOP(floor_reals, real, real, LIBM(floor)(a[i]))
LOOP(round_reals, real, real, LIBM(rint)(a[i]))
LOOP(sqrt_reals, real, real, LIBM(sqrt)(a[i]))
LOOP(exponent_reals, int32_t, real, exponent_of(a[i]))
TYPED_LOOP(ldexp_reals, real, real, int32_t, scaled(a[i], b[i]))
TYPED_LOOP(select_any, word, int32_t, word, either(a[i], b[i], c[i]))

// ---- Words: whatever can wrap is computed unsigned ----------------------------------------------

INLINE word quotient(word a, word b)
{
    return b == 0 ? 0 : b == -1 ? (word)(0 - (unsigned_word)a) : a / b;
}

LOOP(add_words, unsigned_word, unsigned_word, a[i] + b[i])
LOOP(subtract_words, unsigned_word, unsigned_word, a[i] - b[i])
LOOP(multiply_words, unsigned_word, unsigned_word, a[i] * b[i])
LOOP(divide_words, word, word, quotient(a[i], b[i]))
LOOP(min_words, word, word, lesser_word(a[i], b[i]))
LOOP(max_words, word, word, greater_word(a[i], b[i]))
LOOP(negate_words, unsigned_word, unsigned_word, 0 - a[i])
LOOP(abs_words, unsigned_word, unsigned_word, (word)a[i] < 0 ? 0 - a[i] : a[i])
LOOP(equal_words, int32_t, word, a[i] == b[i])
LOOP(unequal_words, int32_t, word, a[i] != b[i])
LOOP(less_words, int32_t, word, a[i] < b[i])
LOOP(less_equal_words, int32_t, word, a[i] <= b[i])
LOOP(and_words, word, word, a[i] & b[i])
LOOP(or_words, word, word, a[i] | b[i])
LOOP(xor_words, word, word, a[i] ^ b[i])

// ---- Casts --------------------------------------------------------------------------------------

// C leaves a conversion that is out of range undefined.
LOOP(real_to_i32, int32_t, real, (int32_t)(LIBM(fabs)(a[i]) < (real)0x1p31 ? a[i] : (real)-0x1p31))
LOOP(real_to_i64, int64_t, real, (int64_t)(LIBM(fabs)(a[i]) < (real)0x1p63 ? a[i] : (real)-0x1p63))
LOOP(real_to_other, BY_WIDTH(double, float), real, a[i])
LOOP(real_to_bool, int32_t, real, a[i] != 0)
LOOP(word_to_f32, float, word, (float)a[i])
LOOP(word_to_f64, double, word, (double)a[i])
LOOP(word_to_other, BY_WIDTH(int64_t, int32_t), word, a[i])
LOOP(word_to_bool, int32_t, word, a[i] != 0)

// ---- Loads and stores of the narrow dtypes ------------------------------------------------------

#if BITS == 32
// The compiler would vectorise a loop over bf16 by its narrow side, with half the lanes.
#define VECTOR_LOOP(name, statement)                                                               \
    static void name(void *to, const void *from, const void *second, const void *third,            \
                     int64_t count)                                                                \
    {                                                                                              \
        (void)second, (void)third;                                                                 \
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i += LANES)(statement);             \
    }

VECTOR_LOOP(store_bf16,
            store_halves((uint16_t *)to + i, round_to_bf16(load((const real *)from + i)) >> 16))
VECTOR_LOOP(load_bf16,
            store((real *)to + i, (vector)(load_halves((const uint16_t *)from + i, LANES) << 16)))
VECTOR_LOOP(round_bf16, store((real *)to + i,
                              (vector)(round_to_bf16(load((const real *)from + i)) & 0xffff0000)))

INLINE uint16_t to_f16(uint32_t bits)
{
    uint32_t size = bits & 0x7fffffff;
    uint32_t normal = (size - ((127 - 15) << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    // The last place of 0.5 is the step between f16's subnormal numbers, so the sum rounds to one.
    uint32_t subnormal = (real_bits){(real_bits){.bits = size}.value + 0.5F}.bits - (126 << 23);
    uint32_t half = size < (127 - 14) << 23 ? subnormal : normal;
    half = size >= (127 + 16) << 23 ? 0x7c00 : half;
    half = size > 0x7f800000 ? 0x7e00 : half;
    return (uint16_t)(half | ((bits >> 16) & 0x8000));
}

INLINE uint32_t from_f16(uint32_t half)
{
    uint32_t size = half & 0x7fff;
    uint32_t subnormal = (real_bits){(float)(int32_t)size * 0x1p-24F}.bits;
    uint32_t normal = (size << 13) + (size >= 0x7c00 ? (255 - 31) << 23 : (127 - 15) << 23);
    return (size < 0x400 ? subnormal : normal) | (half & 0x8000) << 16;
}

LOOP(store_f16, uint16_t, uint32_t, to_f16(a[i]))
LOOP(store_byte, uint8_t, uint32_t, (uint8_t)a[i])
LOOP(load_f16, uint32_t, uint16_t, from_f16(a[i]))
LOOP(load_byte, uint32_t, uint8_t, a[i])
#endif

// ---- Folds --------------------------------------------------------------------------------------

#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOLD(name, type, combine)                                                                  \
    static void name(void *out, const void *block, int64_t rows, int64_t columns)                  \
    {                                                                                              \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const type *x = (const type *)block + row * columns;                                   \
            type total = x[0];                                                                     \
            for (int64_t i = 1; i < columns; i++)                                                  \
                total = combine(total, x[i]);                                                      \
            ((type *)out)[row] = total;                                                            \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

FOLD(product_of_reals, real, MULTIPLY)
FOLD(sum_of_words, unsigned_word, ADD)
FOLD(product_of_words, unsigned_word, MULTIPLY)
FOLD(least_of_words, word, lesser_word)
FOLD(most_of_words, word, greater_word)

INLINE vector sum_of_run(const real *x, int64_t count)
{
    vector even = {0};
    vector odd = {0};
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even += load(x + i);
        odd += load(x + i + LANES);
    }
    for (; i < count; i += LANES)
        even += load_some(x + i, count - i, 0);
    return even + odd;
}

// In runs, so that no lane adds a whole tile's worth in a row, however narrow the vectors are.
static void sum_of_reals(void *out, const void *block, int64_t rows, int64_t columns)
{
    const int64_t run = 32 * LANES;
    for (int64_t row = 0; row < rows; row++) {
        const real *x = (const real *)block + row * columns;
        vector total = {0};
        for (int64_t i = 0; i < columns; i += run)
            total += sum_of_run(x + i, columns - i < run ? columns - i : run);
        ((real *)out)[row] = add_lanes(total);
    }
}

// The least is minus the most of the negated numbers.
INLINE void extreme_of_reals(real *out, const real *x, int64_t rows, int64_t columns, real sign)
{
    for (int64_t row = 0; row < rows; row++, x += columns) {
        vector most = splat(-INFINITY);
        vector nans = {0};
        for (int64_t i = 0; i < columns; i += LANES) {
            vector next = sign * load_some(x + i, columns - i, x[0]);
            most = larger(next, most);
            nans = choose(next != next, next, nans); // NOLINT(misc-redundant-expression)
        }
        out[row] = isnan(add_lanes(nans)) ? NAN : sign * largest_lane(most);
    }
}

static void least_of_reals(void *out, const void *block, int64_t rows, int64_t columns)
{
    extreme_of_reals(out, block, rows, columns, -1);
}

static void most_of_reals(void *out, const void *block, int64_t rows, int64_t columns)
{
    extreme_of_reals(out, block, rows, columns, 1);
}

const element_routines NAMED(elements) = {
    .reals.instructions = {[NN_INSTR_SELECT] = select_any,
                           [NN_INSTR_ADD] = add_reals,
                           [NN_INSTR_SUB] = subtract_reals,
                           [NN_INSTR_MUL] = multiply_reals,
                           [NN_INSTR_DIV] = divide_reals,
                           [NN_INSTR_MIN] = min_reals,
                           [NN_INSTR_MAX] = max_reals,
                           [NN_INSTR_NEG] = negate_reals,
                           [NN_INSTR_ABS] = abs_reals,
                           [NN_INSTR_EQUAL] = equal_reals,
                           [NN_INSTR_NOT_EQUAL] = unequal_reals,
                           [NN_INSTR_LESS] = less_reals,
                           [NN_INSTR_LESS_EQUAL] = less_equal_reals,
                           [NN_INSTR_FLOOR] = floor_reals,
                           [NN_INSTR_ROUND] = round_reals,
                           [NN_INSTR_SQRT] = sqrt_reals,
                           [NN_INSTR_LDEXP] = ldexp_reals,
                           [NN_INSTR_EXPONENT] = exponent_reals},
    .words.instructions = {[NN_INSTR_SELECT] = select_any,
                           [NN_INSTR_ADD] = add_words,
                           [NN_INSTR_SUB] = subtract_words,
                           [NN_INSTR_MUL] = multiply_words,
                           [NN_INSTR_DIV] = divide_words,
                           [NN_INSTR_MIN] = min_words,
                           [NN_INSTR_MAX] = max_words,
                           [NN_INSTR_NEG] = negate_words,
                           [NN_INSTR_ABS] = abs_words,
                           [NN_INSTR_EQUAL] = equal_words,
                           [NN_INSTR_NOT_EQUAL] = unequal_words,
                           [NN_INSTR_LESS] = less_words,
                           [NN_INSTR_LESS_EQUAL] = less_equal_words,
                           [NN_INSTR_AND] = and_words,
                           [NN_INSTR_OR] = or_words,
                           [NN_INSTR_XOR] = xor_words},
    .reals.casts[BY_WIDTH(NN_F64, NN_F32)] = real_to_other,
    .reals.casts[NN_I32] = real_to_i32,
    .reals.casts[NN_I64] = real_to_i64,
    .reals.casts[NN_BOOL] = real_to_bool,
    .words.casts[BY_WIDTH(NN_I64, NN_I32)] = word_to_other,
    .words.casts[NN_F32] = word_to_f32,
    .words.casts[NN_F64] = word_to_f64,
    .words.casts[NN_BOOL] = word_to_bool,
#if BITS == 32
    .loads =
        {[NN_BF16] = load_bf16, [NN_F16] = load_f16, [NN_U8] = load_byte, [NN_BOOL] = load_byte},
    .stores = {[NN_BF16] = store_bf16,
               [NN_F16] = store_f16,
               [NN_U8] = store_byte,
               [NN_BOOL] = store_byte},
    .roundings = {[NN_BF16] = round_bf16},
#endif
    .reals.folds = {sum_of_reals, product_of_reals, least_of_reals, most_of_reals},
    .words.folds = {sum_of_words, product_of_words, least_of_words, most_of_words}};
