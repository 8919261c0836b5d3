// Products of bf16 on a matrix unit (see units/unit.h), on one thread.
//
// B comes as panels of pairs, UNIT_SIDE columns wide. A is found through the same tables as in
// products.c. A strip of UNIT_SIDE rows of it is gathered into L1, where it stays while the panels
// stream past, so a unit never sees a stride, a window or a ragged edge. Both are padded with zeros
// along the depth, so that no padding meets an infinity.
#include "units/unit.h"

#if BITS == 32
#include "halves.h"

extern const block_routines NAMED(blocks);

INLINE int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

INLINE int64_t whole_steps(int64_t depth)
{
    return (depth + UNIT_SIDE - 1) & -UNIT_SIDE;
}

// to[j] gets the pair (first[j], second[j]), in whole vectors. No `second` means zeros.
INLINE void join_rows(uint32_t *to, const uint16_t *first, const uint16_t *second, int64_t count)
{
    for (int64_t j = 0; j < count; j += LANES) {
        vector_bits pairs = load_halves(first + j, count - j);
        if (second)
            pairs |= load_halves(second + j, count - j) << 16;
        store((real *)to + j, (vector)pairs);
    }
}

// ---- Packing B ----------------------------------------------------------------------------------

// Reads whole rows in order, which is what the hardware prefetcher follows.
static void pack_rows(uint32_t *panels, const uint16_t *from, int64_t stride, int64_t depth,
                      int64_t columns)
{
    enum { AHEAD = 8 }; // rows
    int64_t panel_size = whole_steps(depth) / 2 * UNIT_SIDE;
    for (int64_t k = 0; k < depth; k += 2, from += 2 * stride) {
        uint32_t *to = panels + k / 2 * UNIT_SIDE;
        int64_t later = k + AHEAD + 1 < depth ? AHEAD * stride : 0;
        for (int64_t j = 0; j < columns; j += UNIT_SIDE, to += panel_size) {
            const uint16_t *second = k + 1 < depth ? from + stride + j : NULL;
            __builtin_prefetch(from + j + later);
            if (second && j + UNIT_SIDE <= columns) {
                __builtin_prefetch(second + later);
                join_rows(to, from + j, second, UNIT_SIDE);
            } else {
                join_rows(to, from + j, second, least(UNIT_SIDE, columns - j));
            }
        }
    }
}

// Where the source holds whole pairs already, they are only transposed.
static void pack_columns(uint16_t *panel, matrix from, int64_t depth, int64_t columns)
{
    bool paired = from.row_stride == 1 && from.column_stride % 2 == 0 &&
                  (uintptr_t)from.data % sizeof(uint32_t) == 0;
    int64_t pairs = paired ? depth / 2 : 0;
    if (pairs > 0)
        NAMED(blocks).copy(&(matrix){(char *)panel, UNIT_SIDE, 1},
                           &(matrix){from.data, 1, from.column_stride / 2}, pairs, columns);
    for (int64_t k = 2 * pairs; k < depth; k++)
        for (int64_t j = 0; j < columns; j++)
            panel[(k / 2 * UNIT_SIDE + j) * 2 + k % 2] =
                ((const uint16_t *)from.data)[k * from.row_stride + j * from.column_stride];
}

static void pack(void *panels, const matrix *from, int64_t depth, int64_t columns)
{
    int64_t padded = whole_steps(depth);
    for (int64_t j = 0; j < columns; j += UNIT_SIDE) {
        uint16_t *panel = (uint16_t *)panels + j * padded;
        int64_t filled = j + UNIT_SIDE <= columns ? depth - depth % 2 : 0;
        memset(panel + filled * UNIT_SIDE, 0,
               (size_t)(padded - filled) * UNIT_SIDE * sizeof *panel);
        matrix part = *from;
        part.data += j * from->column_stride * (int64_t)sizeof *panel;
        if (from->column_stride != 1)
            pack_columns(panel, part, depth, least(UNIT_SIDE, columns - j));
    }
    if (from->column_stride == 1)
        pack_rows(panels, (const uint16_t *)from->data, from->row_stride, depth, columns);
}

// ---- Gathering A --------------------------------------------------------------------------------

typedef struct strip {
    _Alignas(64) uint16_t a[UNIT_SIDE][UNIT_A_STRIDE];
    int64_t first, height;
    int64_t rows[UNIT_SIDE]; // where each starts in A
} strip;

// How many of these offsets, from the first on, are neighbours in memory.
INLINE int64_t run_length(const int64_t *offsets, int64_t most)
{
    int64_t gaps = 0;
#pragma omp simd reduction(| : gaps)
    for (int64_t i = 0; i < most; i++)
        gaps |= offsets[i] - offsets[0] - i;
    int64_t length = gaps ? 1 : most;
    while (length < most && offsets[length] == offsets[0] + length)
        length++;
    return length;
}

// Copies up to UNIT_SIDE elements, and may write that many.
INLINE void copy_run(uint16_t *to, const uint16_t *from, int64_t count)
{
#if defined(ISA_avx512)
    _mm512_storeu_si512(to, _mm512_maskz_loadu_epi16((uint32_t)((1ULL << count) - 1), from));
#else
    if (count == UNIT_SIDE)
        memcpy(to, from, UNIT_SIDE * sizeof *to);
    else
        memcpy(to, from, (size_t)count * sizeof *to);
#endif
}

// For an A that has runs along the depth.
static void gather_rows(strip *strip, const uint16_t *a, const int64_t *steps, int64_t depth)
{
    for (int64_t k = 0, count; k < depth; k += count) {
        count = run_length(steps + k, depth - k);
        for (int64_t i = 0, height = strip->height; i < height; i++) {
            const uint16_t *from = a + strip->rows[i] + steps[k];
            int64_t done = 0;
            for (; done + UNIT_SIDE < count; done += UNIT_SIDE)
                memcpy(&strip->a[i][k + done], from + done, UNIT_SIDE * sizeof *a);
            copy_run(&strip->a[i][k + done], from + done, count - done);
        }
    }
}

// For any other, which as a rule has runs down the rows: makes pairs, and transposes those.
static void gather_columns(strip *strip, const uint16_t *a, const int64_t *steps, int64_t depth)
{
    enum { PIECE = 2 * UNIT_SIDE, STRIDE = UNIT_SIDE + GRAIN };
    _Alignas(64) uint32_t pairs[PIECE / 2][STRIDE];
    int64_t runs[UNIT_SIDE];
    for (int64_t i = 0; i < strip->height; i += runs[i])
        runs[i] = run_length(strip->rows + i, strip->height - i);
    for (int64_t first = 0; first < depth; first += PIECE, steps += PIECE) {
        int64_t count = least(PIECE, depth - first);
        for (int64_t i = 0; i < strip->height; i += runs[i]) {
            const uint16_t *from = a + strip->rows[i];
            int64_t run = runs[i];
            int64_t k = 0;
            for (; run == UNIT_SIDE && k + 1 < count; k += 2)
                join_rows(pairs[k / 2], from + steps[k], from + steps[k + 1], UNIT_SIDE);
            for (; k < count; k += 2)
                join_rows(&pairs[k / 2][i], from + steps[k],
                          k + 1 < count ? from + steps[k + 1] : NULL, run);
        }
        NAMED(blocks).copy(&(matrix){(char *)&strip->a[0][first], UNIT_A_STRIDE / 2, 1},
                           &(matrix){(char *)pairs, 1, STRIDE}, strip->height, (count + 1) / 2);
    }
}

static void gather_strip(strip *strip, const product *p, int64_t k, int64_t depth)
{
    const int64_t *steps = p->a_steps + k;
    if (depth == 1 || steps[1] == steps[0] + 1)
        gather_rows(strip, (const uint16_t *)p->a, steps, depth);
    else
        gather_columns(strip, (const uint16_t *)p->a, steps, depth);
    for (int64_t i = 0; i < strip->height && depth % UNIT_SIDE != 0; i++)
        memset(&strip->a[i][depth], 0, UNIT_SIDE * sizeof(uint16_t));
    for (int64_t i = strip->height; i < UNIT_SIDE; i++)
        memset(strip->a[i], 0, (size_t)whole_steps(depth) * sizeof(uint16_t));
}

// ---- Multiplying --------------------------------------------------------------------------------

// A tile that is ragged, or whose rows lie anywhere, goes through a buffer.
static void multiply_tile(const matrix_unit *unit, unit_tile *tile, const product *p,
                          const strip *strip, int64_t column, bool accumulate)
{
    int64_t width = least(UNIT_SIDE, p->columns - column);
    if (!p->c_rows && strip->height == UNIT_SIDE && width > UNIT_SIDE - LANES) {
        tile->c = (float *)p->c + strip->first * p->c_stride + column;
        tile->c_stride = p->c_stride;
        tile->accumulate = accumulate;
        unit->multiply(tile);
        return;
    }
    _Alignas(64) float sums[UNIT_SIDE][UNIT_SIDE];
    tile->c = sums[0];
    tile->c_stride = UNIT_SIDE;
    tile->accumulate = false;
    unit->multiply(tile);
    for (int64_t i = 0; i < strip->height; i++) {
        int64_t row = strip->first + i;
        float *c = (float *)p->c + (p->c_rows ? p->c_rows[row] : row * p->c_stride) + column;
        for (int64_t j = 0; j < width; j += LANES)
            store(c + j, accumulate ? load(c + j) + load(&sums[i][j]) : load(&sums[i][j]));
    }
}

static void multiply(const matrix_unit *unit, const product *p)
{
    strip strip;
    lookahead areas[MOST_AREAS];
    int64_t steps = whole_steps(p->rows) / UNIT_SIDE * (whole_steps(p->columns) / UNIT_SIDE) *
                    (whole_steps(p->depth) / UNIT_SIDE);
    unit_tile tile = {.a = strip.a[0],
                      .ahead = start_fetching_lines(areas, p->ahead, p->ahead_count, steps)};
    int64_t pieces = (p->depth + UNIT_DEPTH - 1) / UNIT_DEPTH;
    int64_t piece = pieces > 1 ? whole_steps((p->depth + pieces - 1) / pieces) : UNIT_DEPTH;
    if (unit->enter)
        unit->enter();
    for (strip.first = 0; strip.first < p->rows; strip.first += UNIT_SIDE) {
        strip.height = least(UNIT_SIDE, p->rows - strip.first);
        for (int64_t i = 0, row = strip.first; i < strip.height; i++, row++)
            strip.rows[i] = p->a_rows ? p->a_rows[row] : row * p->a_stride;
        for (int64_t k = 0; k < p->depth; k += piece) {
            int64_t depth = least(piece, p->depth - k);
            gather_strip(&strip, p, k, depth);
            tile.depth = whole_steps(depth);
            for (int64_t column = 0; column < p->columns; column += UNIT_SIDE) {
                tile.b = (const uint16_t *)p->b + column / UNIT_SIDE * p->b_panel + k * UNIT_SIDE;
                multiply_tile(unit, &tile, p, &strip, column, p->accumulate || k > 0);
            }
        }
    }
    if (unit->leave)
        unit->leave();
}

const pair_routines NAMED(pairs) = {pack, multiply};
#endif
