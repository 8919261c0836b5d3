// The microkernels behind matmul, convolution and attention: C [rows, columns] = A [rows, depth]
// B [depth, columns], on one thread.
//
// B comes as panels, each PANEL_COLUMNS wide and as a rule contiguous. A tile of C is a strip of 6
// rows by one panel, and stays in 12 or 24 vector registers for the whole depth. A step of depth
// loads a row of the panel and broadcasts 6 elements of A, so each load feeds several
// multiply-adds. A is only read an element at a time, so it needs no packing, and tables of offsets
// can make it the windows of an image. Every few steps also prefetch a little of what the
// caller needs next.
#include "fetch.h"
#include "vector.h"

enum { FETCH_STEPS = 8 }; // of depth, from one turn at fetching to the next

// Up to STRIP_ROWS rows of A and of C. A short strip repeats its last row.
typedef struct strip {
    const real *a[STRIP_ROWS];
    real *c[STRIP_ROWS];
    line_fetcher ahead;
} strip;

INLINE void find_strip(strip *rows, const product *p, int64_t first)
{
    UNROLL
    for (int i = 0; i < STRIP_ROWS; i++) {
        int64_t row = first + i < p->rows ? first + i : p->rows - 1;
        rows->a[i] = (const real *)p->a + (p->a_rows ? p->a_rows[row] : row * p->a_stride);
        rows->c[i] = (real *)p->c + (p->c_rows ? p->c_rows[row] : row * p->c_stride);
    }
}

// All of C is read before any is written, since rows may repeat.
INLINE void store_sums(vector sums[STRIP_ROWS][PANEL_VECTORS], const strip *rows, int64_t column,
                       bool accumulate, int height, int width)
{
    if (accumulate) {
        UNROLL
        for (int i = 0; i < height; i++) {
            UNROLL
            for (int j = 0; j < width; j++)
                sums[i][j] += load(rows->c[i] + column + j * LANES);
        }
    }
    UNROLL
    for (int i = 0; i < height; i++) {
        real *c = rows->c[i] + column;
        UNROLL
        for (int j = 0; j < width; j++)
            store(c + j * LANES, sums[i][j]);
    }
}

INLINE void multiply_step(vector sums[STRIP_ROWS][PANEL_VECTORS], const strip *rows, int64_t step,
                          const real *b, int height, int width)
{
    vector row[PANEL_VECTORS];
    UNROLL
    for (int j = 0; j < width; j++)
        row[j] = load(b + j * LANES);
    UNROLL
    for (int i = 0; i < height; i++) {
        vector a = splat(rows->a[i][step]);
        UNROLL
        for (int j = 0; j < width; j++)
            sums[i][j] += a * row[j];
    }
}

// `height` rows by `width` vectors. Both are constants, so the sums stay in registers.
INLINE void multiply_tile(const product *p, strip *rows, const real *b, int64_t column, int height,
                          int width)
{
    vector sums[STRIP_ROWS][PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < height; i++) {
        UNROLL
        for (int j = 0; j < width; j++)
            sums[i][j] = splat(0);
    }
    const int64_t *step = p->a_steps;
    const int64_t *end = step + p->depth;
    int64_t b_stride = p->b_stride;
    for (; step + FETCH_STEPS <= end; step += FETCH_STEPS) {
        fetch_lines(&rows->ahead);
#pragma GCC unroll 2
        for (int k = 0; k < FETCH_STEPS; k++, b += b_stride)
            multiply_step(sums, rows, step[k], b, height, width);
    }
    for (; step < end; step++, b += b_stride)
        multiply_step(sums, rows, *step, b, height, width);
    store_sums(sums, rows, column, p->accumulate, height, width);
}

typedef void tile_function(const product *p, strip *rows, const real *b, int64_t column);

#define TILE(height, width)                                                                        \
    static void tile_##height##x##width(const product *p, strip *rows, const real *b,              \
                                        int64_t column)                                            \
    {                                                                                              \
        multiply_tile(p, rows, b, column, height, width);                                          \
    }
#define TILES(width) TILE(2, width) TILE(4, width) TILE(6, width)

TILES(1)
TILES(2)
#if PANEL_VECTORS == 4
TILES(3)
TILES(4)
#endif

static tile_function *const tiles[PANEL_VECTORS][STRIP_ROWS / 2] = {
    {tile_2x1, tile_4x1, tile_6x1},
    {tile_2x2, tile_4x2, tile_6x2},
#if PANEL_VECTORS == 4
    {tile_2x3, tile_4x3, tile_6x3},
    {tile_2x4, tile_4x4, tile_6x4},
#endif
};

INLINE void prefetch_sums(const strip *rows, int64_t column)
{
    UNROLL
    for (int i = 0; i < STRIP_ROWS; i++) {
        UNROLL
        for (int j = 0; j < PANEL_COLUMNS; j += LINE)
            __builtin_prefetch(rows->c[i] + column + j, 1);
    }
}

// A strip of A stays in L1 while the panels of B stream past it from L2.
static void multiply(const product *p)
{
    int64_t panels = (p->columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
    int64_t last_width = (p->columns - 1) % PANEL_COLUMNS / LANES;
    int64_t turns = (p->rows + STRIP_ROWS - 1) / STRIP_ROWS * panels * (p->depth / FETCH_STEPS);
    lookahead areas[MOST_AREAS];
    strip rows;
    rows.ahead = start_fetching_lines(areas, p->ahead, p->ahead_count, turns);
    for (int64_t first = 0; first < p->rows;) {
        // Two rows alone have too few sums to hide the latency, so eight are split evenly.
        int64_t left = p->rows - first;
        int64_t height = left == 7 || left == 8 ? 4 : left < STRIP_ROWS ? left : STRIP_ROWS;
        find_strip(&rows, p, first);
        for (int64_t panel = 0; panel < panels; panel++) {
            if (p->depth >= 8 * GRAIN || p->accumulate)
                prefetch_sums(&rows, panel * PANEL_COLUMNS);
            tiles[panel + 1 < panels ? PANEL_VECTORS - 1 : last_width][(height - 1) / 2](
                p, &rows, (const real *)p->b + panel * p->b_panel, panel * PANEL_COLUMNS);
        }
        first += height;
    }
}

// ---- Dot products -------------------------------------------------------------------------------

// Enough sums to keep two multiply-add units busy.
enum { DOT_COLUMNS = 8 };

// out[j] = the sum of the lanes of sums[j].
INLINE void add_each(real out[DOT_COLUMNS], vector sums[DOT_COLUMNS])
{
    UNROLL
    for (int j = 0; j < DOT_COLUMNS; j += QUAD) {
        transpose_quads(sums + j);
        vector total = sums[j];
        UNROLL
        for (int k = 1; k < QUAD; k++)
            total += sums[j + k];
        quad totals = add_quads(total);
        memcpy(out + j, &totals, sizeof totals);
    }
}

INLINE void dot_tile(real out[DOT_COLUMNS], const real *a, const real *const b[DOT_COLUMNS],
                     int64_t depth)
{
    vector sums[DOT_COLUMNS];
    UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++)
        sums[j] = splat(0);
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES) {
        UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            sums[j] += load(a + k) * load(b[j] + k);
    }
    if (k < depth) {
        UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            sums[j] += load_some(a + k, depth - k, 0) * load_some(b[j] + k, depth - k, 0);
    }
    add_each(out, sums);
}

static void dot(const product *p)
{
    for (int64_t column = 0; column < p->columns; column += DOT_COLUMNS) {
        int64_t width = p->columns - column < DOT_COLUMNS ? p->columns - column : DOT_COLUMNS;
        const real *b[DOT_COLUMNS];
        UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            b[j] = (const real *)p->b + (column + (j < width ? j : 0)) * p->b_stride;
        for (int64_t i = 0; i < p->rows; i++) {
            real sums[DOT_COLUMNS];
            dot_tile(sums, (const real *)p->a + i * p->a_stride, b, p->depth);
            real *c = (real *)p->c + i * p->c_stride + column;
            if (width == DOT_COLUMNS && !p->accumulate)
                memcpy(c, sums, sizeof sums);
            else
                for (int j = 0; j < width; j++)
                    c[j] = p->accumulate ? c[j] + sums[j] : sums[j];
        }
    }
}

const product_routines NAMED(products) = {LANES, PANEL_COLUMNS, multiply, dot};
