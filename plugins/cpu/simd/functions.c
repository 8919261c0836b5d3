// The optional instructions: our own exp, tanh and erf, and SLEEF or the C library for the others.
#include "exponential.h"

#include <fenv.h>

#define VECTOR_LOOP(name, expression)                                                              \
    static void name(void *out, const void *first, const void *second, const void *third,          \
                     int64_t count)                                                                \
    {                                                                                              \
        (void)second, (void)third;                                                                 \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            vector a = load((const real *)first + i);                                              \
            store((real *)out + i, expression);                                                    \
        }                                                                                          \
    }

#define SCALAR_LOOP(name, expression)                                                              \
    static void name(void *out, const void *first, const void *second, const void *third,          \
                     int64_t count)                                                                \
    {                                                                                              \
        (void)second, (void)third;                                                                 \
        for (int64_t i = 0; i < count; i++) {                                                      \
            real a = ((const real *)first)[i];                                                     \
            ((real *)out)[i] = expression;                                                         \
        }                                                                                          \
    }

#define LIBM(name) BY_WIDTH(name##f, name)

// `error` is SLEEF's bound, in tenths of a unit in the last place.
#if defined(ISA_avx512)
#define SLEEF(name, error)                                                                         \
    BY_WIDTH(Sleef_##name##f16_##error##avx512f, Sleef_##name##d8_##error##avx512f)
#elif defined(ISA_avx2)
#define SLEEF(name, error) BY_WIDTH(Sleef_##name##f8_##error##avx2, Sleef_##name##d4_##error##avx2)
#elif defined(ISA_neon)
#define SLEEF(name, error) BY_WIDTH(Sleef_##name##f4_##error, Sleef_##name##d2_##error)
#endif

#ifdef SLEEF
#include <sleef.h>
#define LIBRARY_LOOP(name, error) VECTOR_LOOP(name##_loop, SLEEF(name, error)(a))
VECTOR_LOOP(pow_loop, SLEEF(pow, u10)(a, load((const real *)second + i)))
#else
#define LIBRARY_LOOP(name, error) SCALAR_LOOP(name##_loop, LIBM(name)(a))
SCALAR_LOOP(pow_loop, LIBM(pow)(a, ((const real *)second)[i]))
#endif

VECTOR_LOOP(exp_loop, vector_exp(a))
VECTOR_LOOP(tanh_loop, vector_tanh(a))
LIBRARY_LOOP(log, u35)
LIBRARY_LOOP(expm1, u10)
LIBRARY_LOOP(atan, u35)
#if BITS == 32
VECTOR_LOOP(erf_loop, vector_erf(a))
#else
LIBRARY_LOOP(erf, u10)
#endif

#ifdef SLEEF
INLINE bool any_lane(mask condition)
{
    return add_lanes(choose(condition, splat(1), splat(0))) > 0;
}

// SLEEF's sine and cosine have three ways to reduce an angle, which round differently, and pick one
// for the whole vector. So each range gets a call of its own, or a result would depend on its
// neighbours, and on whatever an earlier kernel left in the unused lanes.
INLINE vector range_by_range(__typeof__(SLEEF(sin, u35)) *function, vector x)
{
    const vector medium = splat(BY_WIDTH(125, 15));
    const vector large = splat(BY_WIDTH(39000, 1e14));
    vector size = with_sign(x, sign_of(x));
    mask is_small = size < medium;
    vector y = function(choose(is_small, x, splat(0)));
    if (!any_lane(~is_small))
        return y;
    mask is_large = ~(size < large);
    y = choose(is_small, y, function(choose(is_small | is_large, medium, x)));
    return any_lane(is_large) ? choose(is_large, function(choose(is_large, x, large)), y) : y;
}
VECTOR_LOOP(sin_loop, range_by_range(SLEEF(sin, u35), a))
VECTOR_LOOP(cos_loop, range_by_range(SLEEF(cos, u35), a))

// SLEEF's log1p overflows near the largest number, and flushes to zero near the least.
static vector vector_log1p(vector x)
{
    mask huge = x > (real)0x1p60;
    vector y = SLEEF(log1p, u10)(x);
    if (any_lane(huge))
        y = choose(huge, SLEEF(log, u35)(x), y);
    return choose(with_sign(x, sign_of(x)) < (real)0x1p-60, x, y);
}
VECTOR_LOOP(log1p_loop, vector_log1p(a))
#else
LIBRARY_LOOP(sin, u35)
LIBRARY_LOOP(cos, u35)
LIBRARY_LOOP(log1p, u10)
#endif

SCALAR_LOOP(trapping_fmod_loop, LIBM(fmod)(a, ((const real *)second)[i]))

// SLEEF's is wrong for large quotients. The C library's may use the x87 unit, whose traps are
// still as the caller set them.
static void fmod_loop(void *out, const void *first, const void *second, const void *third,
                      int64_t count)
{
    fenv_t before;
    feholdexcept(&before);
    trapping_fmod_loop(out, first, second, third, count);
    fesetenv(&before);
}

element_loop *const NAMED(functions)[OPCODE_COUNT] = {
    [NN_INSTR_EXP] = exp_loop,     [NN_INSTR_LOG] = log_loop,   [NN_INSTR_EXPM1] = expm1_loop,
    [NN_INSTR_LOG1P] = log1p_loop, [NN_INSTR_SIN] = sin_loop,   [NN_INSTR_COS] = cos_loop,
    [NN_INSTR_ATAN] = atan_loop,   [NN_INSTR_TANH] = tanh_loop, [NN_INSTR_ERF] = erf_loop,
    [NN_INSTR_POW] = pow_loop,     [NN_INSTR_FMOD] = fmod_loop};
