// Complex transforms of any length, in three layers.
//
// A bundle goes through Stockham's stages, one for each factor of its length. They sort as they go,
// and never mix lanes. A single line is read as a matrix: its columns are transformed in bundles,
// and then, after a transposition in registers, its rows. A length with a large prime factor
// becomes Bluestein's convolution, at a length that has none.
#include "transform.h"

#include <stdlib.h>

enum { LARGEST_RADIX = 61 }; // a prime's butterfly takes its square in time; beyond, convolve

// ---- Butterflies --------------------------------------------------------------------------------

INLINE void butterfly4(numbers *y, numbers a, numbers b, numbers c, numbers d)
{
    y[0] = add(add(a, c), add(b, d));
    y[1] = add(subtract(a, c), turned(subtract(b, d)));
    y[2] = subtract(add(a, c), add(b, d));
    y[3] = subtract(subtract(a, c), turned(subtract(b, d)));
}

INLINE void butterfly8(numbers *x)
{
    numbers even[4];
    numbers odd[4];
    butterfly4(even, x[0], x[2], x[4], x[6]);
    butterfly4(odd, x[1], x[3], x[5], x[7]);
    odd[1] = scaled(add(turned(odd[1]), odd[1]), (real)M_SQRT1_2);
    odd[2] = turned(odd[2]);
    odd[3] = scaled(subtract(turned(odd[3]), odd[3]), (real)M_SQRT1_2);
    UNROLL
    for (int k = 0; k < 4; k++) {
        x[k] = add(even[k], odd[k]);
        x[k + 4] = subtract(even[k], odd[k]);
    }
}

// Points j and radix - j meet the same cosine and opposite sines. Root k is at roots[k * spacing].
INLINE void odd_butterfly(numbers *x, int radix, const real *roots, int64_t spacing)
{
    numbers sums[LARGEST_RADIX / 2];
    numbers differences[LARGEST_RADIX / 2];
    numbers first = x[0];
#pragma GCC unroll 3
    for (int j = 0; j < radix / 2; j++) {
        sums[j] = add(x[j + 1], x[radix - 1 - j]);
        differences[j] = subtract(x[j + 1], x[radix - 1 - j]);
        x[0] = add(x[0], sums[j]);
    }
#pragma GCC unroll 3
    for (int k = 1; k <= radix / 2; k++) {
        numbers even = first;
        numbers odd = {splat(0), splat(0)};
#pragma GCC unroll 3
        for (int j = 0, turn = k; j < radix / 2; j++, turn += turn + k < radix ? k : k - radix) {
            even = add(even, scaled(sums[j], roots[turn * spacing]));
            odd = add(odd, scaled(differences[j], roots[turn * spacing + 1]));
        }
        x[k] = subtract(even, turned(odd));
        x[radix - k] = add(even, turned(odd));
    }
}

INLINE void butterfly(numbers *x, int radix, const real *roots, int64_t spacing)
{
    if (radix == 2) {
        numbers sum = add(x[0], x[1]);
        x[1] = subtract(x[0], x[1]);
        x[0] = sum;
    } else if (radix == 4) {
        butterfly4(x, x[0], x[1], x[2], x[3]);
    } else if (radix == 8) {
        butterfly8(x);
    } else {
        odd_butterfly(x, radix, roots, spacing);
    }
}

// ---- Bundles ------------------------------------------------------------------------------------

// Cuts each of `done` interleaved transforms into `radix` shorter ones.
INLINE void run_stage(const stages *self, numbers *to, const numbers *from, int64_t done, int radix)
{
    int64_t apart = self->n / radix;
    const real *roots = self->roots;
    for (int64_t first = 0; first < apart; first += done) {
        for (int64_t i = 0; i < done; i++) {
            numbers x[LARGEST_RADIX];
#pragma GCC unroll 8
            for (int j = 0; j < radix; j++)
                x[j] = from[first + i + j * apart];
            butterfly(x, radix, roots, 2 * apart);
            if (first > 0) {
#pragma GCC unroll 8
                for (int k = 1; k < radix; k++)
                    x[k] = multiply(x[k], splat_pair(roots + 2 * first * k));
            }
#pragma GCC unroll 8
            for (int k = 0; k < radix; k++)
                to[first * radix + i + k * done] = x[k];
        }
    }
}

// With a constant radix, a butterfly stays in registers.
#define RADIX(radix)                                                                               \
    case radix:                                                                                    \
        run_stage(self, spare, z, done, radix);                                                    \
        break

static numbers *run_stages(const stages *self, numbers *z, numbers *spare)
{
    for (int64_t stage = 0, done = 1; stage < self->count; done *= self->radices[stage++]) {
        switch (self->radices[stage]) {
            RADIX(2);
            RADIX(3);
            RADIX(4);
            RADIX(5);
            RADIX(7);
            RADIX(8);
        default:
            run_stage(self, spare, z, done, self->radices[stage] | 1);
        }
        numbers *result = spare;
        spare = z;
        z = result;
    }
    return z;
}

// ---- Single lines -------------------------------------------------------------------------------

// Lane j of to[i] is lane i of from[j].
INLINE void transpose_numbers(numbers *to, const numbers *from)
{
    for (int i = 0; i < LANES; i += QUAD) {
        vector re[QUAD];
        vector im[QUAD];
        load_transposed(re, (const real *)&from->re + i, sizeof *from);
        load_transposed(im, (const real *)&from->im + i, sizeof *from);
        UNROLL
        for (int k = 0; k < QUAD; k++)
            to[i + k] = (numbers){re[k], im[k]};
    }
}

// The spare buffer holds the rows in bundles, and then two bundles to work in.
static void run_single(const transform *self, real *z, numbers *spare)
{
    int64_t rows = self->first.n;
    int64_t columns = self->second.n;
    int64_t pitch = round_up(columns, LANES) + 1; // odd, to spread over the sets of the cache
    numbers *work = spare + divide_up(rows, LANES) * pitch;
    numbers *other = work + round_up(max(rows, columns), LANES);
    const numbers *twiddles = self->twiddles;
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t row = 0; row < rows; row++)
            work[row] = load_pairs(z + 2 * (row * columns + column));
        numbers *done = run_stages(&self->first, work, other);
        for (int64_t row = 0; row < rows; row++)
            done[row] = multiply(done[row], *twiddles++);
        for (int64_t row = 0; row < rows; row += LANES)
            transpose_numbers(spare + row / LANES * pitch + column, done + row);
    }
    // Backwards, since the unused lanes of the last bundle spill onto the first.
    for (int64_t row = (rows - 1) / LANES * LANES; row >= 0; row -= LANES) {
        const numbers *done = run_stages(&self->second, spare + row / LANES * pitch, work);
        for (int64_t column = 0; column < columns; column++)
            store_pairs(z + 2 * (column * rows + row), done[column]);
    }
}

static int64_t single_room(int64_t rows, int64_t columns)
{
    int64_t bundles = divide_up(rows, LANES) * (round_up(columns, LANES) + 1);
    return (bundles + 2 * round_up(max(rows, columns), LANES)) * 2 * LANES;
}

// ---- Any length ---------------------------------------------------------------------------------

// The inverse in the middle is a forward transform between two conjugations.
static real *convolve(const transform *self, real *z, real *spare)
{
    const transform *padded = self->padded;
    int64_t step = step_of(self);
    for (int64_t k = 0; k < self->n; k += step)
        store_points(self, z, k,
                     multiply(load_points(self, z, k), load_factors(self, self->chirp, k)));
    clear_points(self, z, self->n, padded->n);
    real *modes = NAMED(run_transform)(padded, z, spare);
    for (int64_t k = 0; k < padded->n; k += step) {
        numbers x = multiply(load_points(self, modes, k), load_factors(self, self->filter, k));
        store_points(self, z, k, conjugate(x));
    }
    z = NAMED(run_transform)(padded, z, spare);
    for (int64_t k = 0; k < self->n; k += step) {
        numbers x = conjugate(load_points(self, z, k));
        store_points(self, z, k, multiply(x, load_factors(self, self->chirp, k)));
    }
    return z;
}

real *NAMED(run_transform)(const transform *self, real *z, real *spare)
{
    if (self->padded)
        return convolve(self, z, spare);
    if (!self->is_single)
        return (real *)run_stages(&self->first, (numbers *)z, (numbers *)spare);
    run_single(self, z, (numbers *)spare);
    return z;
}

double NAMED(transform_cost)(const transform *self)
{
    double vectors = (double)divide_up(self->n, step_of(self));
    return self->padded ? 2 * NAMED(transform_cost)(self->padded) + 16 * vectors
                        : vectors * (8 + 3 * log2((double)self->n));
}

// ---- Planning -----------------------------------------------------------------------------------

// cos(2 pi k / n + quarters pi / 2). The angle is folded in integers, which keeps all its digits.
static real cosine_of(int64_t k, int64_t n, int64_t quarters)
{
    int64_t angle = llabs((4 * k + quarters * n) % (4 * n) - 2 * n) - n;
    return (real)sin(M_PI_2 * (double)angle / (double)n);
}

// Aligned, and with a vector's worth to spare.
static real *table_of_pairs(builder *builder, int64_t count)
{
    char *memory = plan_memory(builder, (count + LANES) * 2 * (int64_t)sizeof(real) + CACHE_LINE);
    return (real *)(memory + -(uintptr_t)memory % CACHE_LINE);
}

static const real *roots_of(builder *builder, int64_t n, int64_t count)
{
    real *roots = table_of_pairs(builder, count);
    for (int64_t i = 0; i < 2 * count; i++)
        roots[i] = cosine_of(i / 2, n, i % 2);
    return roots;
}

// Returns what is left of n, which is 1 unless it has a large prime factor.
static int64_t choose_radices(stages *self, int64_t n)
{
    self->n = n;
    while (n % 2 == 0) { // 4 x 4 beats 8 x 2
        int radix = n % 8 == 0 && n % 32 != 16 ? 8 : n % 4 == 0 ? 4 : 2;
        self->radices[self->count++] = (uint8_t)radix;
        n /= radix;
    }
    for (int radix = 3; radix <= LARGEST_RADIX; radix += 2)
        for (; n % radix == 0; n /= radix)
            self->radices[self->count++] = (uint8_t)radix;
    return n;
}

static void plan_stages(builder *builder, stages *self, int64_t n)
{
    choose_radices(self, n);
    self->roots = roots_of(builder, n, n);
}

// The matrix that leaves the fewest lanes unused, and otherwise is closest to a square.
static int64_t choose_rows(int64_t n)
{
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t rows = 1; rows * rows <= n; rows++) {
        int64_t columns = n / rows;
        int64_t work = rows * round_up(columns, LANES) + columns * round_up(rows, LANES);
        double cost = (double)work * (1 + 0.02 * log2((double)columns));
        if (rows * columns == n && cost < least) {
            best = rows;
            least = cost;
        }
    }
    return best;
}

static void plan_single(builder *builder, transform *self)
{
    int64_t rows = choose_rows(self->n);
    int64_t columns = self->n / rows;
    plan_stages(builder, &self->first, rows);
    plan_stages(builder, &self->second, columns);
    self->room = single_room(rows, columns);
    real *next = table_of_pairs(builder, rows * round_up(columns, LANES));
    self->twiddles = (const numbers *)next;
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t row = 0; row < rows; row++)
            for (int i = 0; i < 2 * LANES; i++)
                *next++ = cosine_of(row * (column + i % LANES), self->n, i / LANES);
}

// The least of 4, 5, 6 or 7 times a power of two that is long enough.
static int64_t padded_length(int64_t n)
{
    int64_t unit = 1;
    while (8 * unit < 2 * n - 1)
        unit *= 2;
    return round_up(2 * n - 1, unit);
}

static void plan_convolution(builder *builder, transform *self)
{
    int64_t n = self->n;
    int64_t length = padded_length(n);
    const transform *single = NAMED(plan_transform)(builder, length, true, false);
    self->padded = NAMED(plan_transform)(builder, length, self->is_single, false);
    self->room = self->padded->room;
    real *chirp = table_of_pairs(builder, n);
    real *filter = table_of_pairs(builder, length);
    for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j + 1) % (2 * n), j++) {
        for (int part = 0; part < 2; part++) {
            chirp[2 * j + part] = cosine_of(square, 2 * n, part);
            real tap = chirp[2 * j + part] / (real)(part ? -length : length);
            filter[2 * j + part] = filter[2 * ((length - j) % length) + part] = tap;
        }
    }
    int64_t bytes = round_up(single->room * (int64_t)sizeof(real), CACHE_LINE);
    numbers *spare = allocate_aligned(bytes);
    if (!spare)
        longjmp(builder->no_memory, 1);
    run_single(single, filter, memset(spare, 0, (size_t)bytes));
    free(spare);
    self->chirp = chirp;
    self->filter = filter;
}

const transform *NAMED(plan_transform)(builder *builder, int64_t n, bool is_single, bool of_reals)
{
    transform **list = (transform **)&builder->transforms[BY_WIDTH(0, 1)];
    transform *self = *list;
    while (self && (self->n != n || self->is_single != is_single))
        self = self->next;
    if (!self) {
        self = plan_memory(builder, sizeof *self);
        *self = (transform){.n = n, .is_single = is_single, .room = (n + 1) * 2 * LANES};
        if (choose_radices(&(stages){0}, n) > 1)
            plan_convolution(builder, self);
        else if (is_single)
            plan_single(builder, self);
        else
            plan_stages(builder, &self->first, n);
        self->next = *list;
        *list = self;
    }
    if (of_reals && !self->half_roots)
        self->half_roots = roots_of(builder, 2 * n, n + 1);
    return self;
}
