// The forward transform of complex lines in a thread's own memory, on which fft.c builds.
//
// A vector holds LANES complex numbers in one of two ways. In a *bundle* they are one point of
// LANES lines: a vector of real parts, then one of imaginary parts. In a *single* line they are
// neighbouring points, which lie in memory as pairs.
#ifndef CPU_TRANSFORM_H
#define CPU_TRANSFORM_H

#include "kernels/kernels.h"
#include "simd/vector.h"

typedef struct numbers {
    vector re, im;
} numbers;

enum { MOST_STAGES = 64 };

// How to transform a bundle whose length has only small factors.
typedef struct stages {
    int64_t n;
    int32_t count;
    uint8_t radices[MOST_STAGES];
    const real *roots; // pairs: exp(-2 pi i k / n)
} stages;

typedef struct transform {
    int64_t n;
    bool is_single;
    int64_t room; // reals in each of the two buffers, which hold n + 1 points and more
    stages first, second;
    const numbers *twiddles;        // between the two, for a single line
    const struct transform *padded; // or NULL: the transform is a convolution of that length
    const real *chirp, *filter;
    const real *half_roots; // pairs: exp(-pi i k / n) up to k = n, once a real transform needs them
    struct transform *next; // of those that the plan has
} transform;

// The launches of a plan share these.
const transform *NAMED(plan_transform)(builder *builder, int64_t n, bool is_single, bool of_reals);

// Returns the buffer that holds the result. Both are overwritten.
real *NAMED(run_transform)(const transform *self, real *z, real *spare);

// Roughly the cycles that this takes.
double NAMED(transform_cost)(const transform *self);

INLINE numbers add(numbers a, numbers b)
{
    return (numbers){a.re + b.re, a.im + b.im};
}

INLINE numbers subtract(numbers a, numbers b)
{
    return (numbers){a.re - b.re, a.im - b.im};
}

INLINE numbers multiply(numbers a, numbers b)
{
    return (numbers){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE numbers scaled(numbers a, real factor)
{
    return (numbers){a.re * factor, a.im * factor};
}

INLINE numbers conjugate(numbers a)
{
    return (numbers){a.re, -a.im};
}

// Times -i.
INLINE numbers turned(numbers a)
{
    return (numbers){a.im, -a.re};
}

INLINE numbers splat_pair(const real *pair)
{
    return (numbers){splat(pair[0]), splat(pair[1])};
}

INLINE mask lane_numbers(void)
{
    static const word all[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (mask)load((const real *)all);
}

// Lane i is lane places[i] of a and b laid end to end. The places are constants.
INLINE vector shuffle(vector a, vector b, mask places)
{
#ifdef __clang__ // which lacks the builtin, and sees what the loop does
    vector x = a;
    UNROLL
    for (int i = 0; i < LANES; i++)
        x[i] = places[i] < LANES ? a[places[i] % LANES] : b[places[i] % LANES];
    return x;
#else
    return __builtin_shuffle(a, b, places);
#endif
}

INLINE vector pick_lanes(vector a, vector b, word first, word step)
{
    return shuffle(a, b, first + step * lane_numbers());
}

// The lanes of a and b in turn, from lane `first` on.
INLINE vector mix_lanes(vector a, vector b, word first)
{
    return shuffle(a, b, first + (lane_numbers() >> 1) + (lane_numbers() & 1) * (word)LANES);
}

INLINE numbers load_pairs(const real *from)
{
    vector a = load(from);
    vector b = load(from + LANES);
    return (numbers){pick_lanes(a, b, 0, 2), pick_lanes(a, b, 1, 2)};
}

INLINE void store_pairs(real *to, numbers x)
{
    store(to, mix_lanes(x.re, x.im, 0));
    store(to + LANES, mix_lanes(x.re, x.im, LANES / 2));
}

// ---- Walking through either layout, `step_of` points at a time ----------------------------------

INLINE int64_t step_of(const transform *self)
{
    return self->is_single ? LANES : 1;
}

// The reals from one point to the next.
INLINE int64_t pitch_of(const transform *self)
{
    return self->is_single ? 2 : 2 * LANES;
}

INLINE numbers load_points(const transform *self, const real *z, int64_t k)
{
    return self->is_single ? load_pairs(z + 2 * k) : ((const numbers *)z)[k];
}

// Points k, k - 1 and so on. This may read a vector's worth before z.
INLINE numbers load_backwards(const transform *self, const real *z, int64_t k)
{
    if (!self->is_single)
        return ((const numbers *)z)[k];
    vector a = load(z + 2 * (k + 1 - LANES));
    vector b = load(z + 2 * (k + 1) - LANES);
    return (numbers){pick_lanes(a, b, 2 * LANES - 2, -2), pick_lanes(a, b, 2 * LANES - 1, -2)};
}

INLINE void store_points(const transform *self, real *z, int64_t k, numbers x)
{
    if (self->is_single)
        store_pairs(z + 2 * k, x);
    else
        ((numbers *)z)[k] = x;
}

// The factors for those points, from a table of pairs.
INLINE numbers load_factors(const transform *self, const real *table, int64_t k)
{
    return self->is_single ? load_pairs(table + 2 * k) : splat_pair(table + 2 * k);
}

INLINE void clear_points(const transform *self, real *z, int64_t first, int64_t end)
{
    memset(z + first * pitch_of(self), 0, (size_t)((end - first) * pitch_of(self)) * sizeof(real));
}

#endif
