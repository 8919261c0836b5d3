// The microkernels behind matmul, convolution and attention: C [rows, columns] = A [rows, depth]
// B [depth, columns], on one thread.
//
// B comes as panels, each PANEL_COLUMNS wide and as a rule contiguous. A tile of C is a strip of 6
// rows by one panel, and stays in 12 or 24 vector registers for the whole depth. A step of depth
// loads a row of the panel and broadcasts 6 elements of A, so each load feeds several
// multiply-adds. A is only read an element at a time, so it needs no packing, and tables of offsets
// can make it the windows of an image. Each pair of steps also prefetches a little of what the
// caller needs next.
#include "vector.h"

// Up to STRIP_ROWS rows of A and of C. A short strip repeats its last row.
typedef struct strip {
    const real *a[STRIP_ROWS];
    real *c[STRIP_ROWS];
    const char *ahead; // what the next tile fetches: this many bytes for each two steps of depth
    int64_t pace;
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
INLINE void multiply_tile(const product *p, const strip *rows, const real *b, int64_t column,
                          int height, int width)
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
    if (p->depth % 2 != 0) {
        multiply_step(sums, rows, *step++, b, height, width);
        b += b_stride;
    }
    for (const char *ahead = rows->ahead; step < end; step += 2, ahead += rows->pace) {
        __builtin_prefetch(ahead, 0, 2);
        multiply_step(sums, rows, step[0], b, height, width);
        b += b_stride;
        multiply_step(sums, rows, step[1], b, height, width);
        b += b_stride;
    }
    store_sums(sums, rows, column, p->accumulate, height, width);
}

typedef void tile_function(const product *p, const strip *rows, const real *b, int64_t column);

#define TILE(height, width)                                                                        \
    static void tile_##height##x##width(const product *p, const strip *rows, const real *b,        \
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

// Asks for elements [from, to) of each row of the strip after this one.
INLINE void prefetch_strip(const product *p, const strip *rows, int64_t from, int64_t to)
{
    for (int64_t k = from; k < to && k < p->depth; k += LINE) {
        UNROLL
        for (int i = 0; i < STRIP_ROWS; i++)
            __builtin_prefetch(rows->a[i] + STRIP_ROWS * p->a_stride + k, 0, 2);
    }
}

INLINE void prefetch_sums(const strip *rows, int64_t column)
{
    UNROLL
    for (int i = 0; i < STRIP_ROWS; i++) {
        UNROLL
        for (int j = 0; j < PANEL_COLUMNS; j += LINE)
            __builtin_prefetch(rows->c[i] + column + j, 1);
    }
}

// How far a product has got through its lookahead.
typedef struct fetcher {
    const lookahead *area, *end;
    int64_t row, done;
    int64_t pace, quota; // bytes: for two steps of depth, and for a tile
} fetcher;

INLINE fetcher start_fetching(const product *p, int64_t panels)
{
    fetcher state = {p->ahead, p->ahead, 0, 0, 0, 0};
    if (p->ahead_count == 0 || p->depth < 2)
        return state;
    state.end += p->ahead_count;
    int64_t pairs = p->depth / 2;
    int64_t tiles = (p->rows + STRIP_ROWS - 1) / STRIP_ROWS * panels;
    // The slowest pace that gets through, given that a tile keeps to one run.
    for (state.pace = 8;; state.pace *= 2) {
        state.quota = state.pace * pairs;
        int64_t needed = 0;
        for (const lookahead *area = state.area; area < state.end; area++)
            needed += area->rows * ((area->bytes + state.quota - 1) / state.quota);
        if (needed <= tiles || state.pace == LINE * sizeof(real))
            return state;
    }
}

INLINE void fetch_next(fetcher *state, strip *rows)
{
    while (state->area < state->end && state->area->rows == 0)
        state->area++;
    if (state->area == state->end) {
        rows->pace = 0;
        return;
    }
    rows->ahead = state->area->data + state->row * state->area->stride + state->done;
    rows->pace = state->pace;
    int64_t left = state->area->bytes - state->done;
    state->done += state->quota;
    if (left > state->quota)
        return;
    while (left <= state->quota / 2 && rows->pace > 1) {
        left *= 2;
        rows->pace /= 2;
    }
    state->done = 0;
    if (++state->row == state->area->rows) {
        state->row = 0;
        state->area++;
    }
}

// A strip of A stays in L1 while the panels of B stream past it from L2.
static void multiply(const product *p)
{
    int64_t panels = (p->columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
    int64_t share = p->prefetch ? (p->depth + panels * LINE - 1) / (panels * LINE) * LINE : 0;
    int64_t last_width = (p->columns - 1) % PANEL_COLUMNS / LANES;
    fetcher ahead = start_fetching(p, panels);
    strip rows;
    rows.ahead = p->b;
    for (int64_t first = 0; first < p->rows;) {
        // Two rows alone have too few sums to hide the latency, so eight are split evenly.
        int64_t left = p->rows - first;
        int64_t height = left == 7 || left == 8 ? 4 : left < STRIP_ROWS ? left : STRIP_ROWS;
        find_strip(&rows, p, first);
        for (int64_t panel = 0; panel < panels; panel++) {
            fetch_next(&ahead, &rows);
            prefetch_strip(p, &rows, panel * share, (panel + 1) * share);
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
