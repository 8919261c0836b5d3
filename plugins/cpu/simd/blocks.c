// Moving two-dimensional blocks of elements between layouts.
#include "vector.h"

#if BITS == 32
#include "halves.h"
#endif

// A ragged end is covered by a last step that overlaps the one before.
INLINE int64_t pulled_back(int64_t at, int64_t step, int64_t size)
{
    return at + step <= size ? at : size - step;
}

static void copy_rows(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i++, to += to_stride, from += from_stride) {
        int64_t j = 0;
        for (; j + 2 * LANES < columns; j += 2 * LANES) {
            store(to + j, load(from + j));
            store(to + j + LANES, load(from + j + LANES));
        }
        if (j + LANES < columns)
            store(to + j, load(from + j));
        store(to + columns - LANES, load(from + columns - LANES));
    }
}

static void fill_rows(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i++, to += to_stride) {
        word bits;
        memcpy(&bits, from + i * from_stride, sizeof bits);
        vector value = (vector)(bits + (mask){0});
#pragma GCC unroll 2
        for (int64_t j = 0; j + LANES < columns; j += LANES)
            store(to + j, value);
        store(to + columns - LANES, value);
    }
}

// to[i * to_stride + j] = from[j * from_stride + i]
static void transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        int64_t j = pulled_back(column, LANES, columns);
        for (int64_t row = 0; row < rows; row += QUAD) {
            int64_t i = pulled_back(row, QUAD, rows);
            // The hardware cannot follow so many runs that are pages apart.
            for (int k = 0; k < LANES && row % LINE == 0 && from_stride >= 32 * LINE; k++)
                __builtin_prefetch(from + (j + k) * from_stride + i + 2 * LINE, 0, 2);
            vector x[QUAD];
            load_transposed(x, from + j * from_stride + i, from_stride * (int64_t)sizeof *from);
            UNROLL
            for (int k = 0; k < QUAD; k++)
                store(to + (i + k) * to_stride + j, x[k]);
        }
    }
}

// The same where only the rows fill a vector: whole vectors are loaded, and quads stored.
static void transpose_narrow(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                             int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row += LANES) {
        int64_t i = pulled_back(row, LANES, rows);
        for (int64_t column = 0; column < columns; column += QUAD) {
            int64_t j = pulled_back(column, QUAD, columns);
            vector x[QUAD];
            UNROLL
            for (int k = 0; k < QUAD; k++)
                x[k] = load(from + (j + k) * from_stride + i);
            transpose_quads(x);
            UNROLL
            for (int k = 0; k < LANES; k++) {
                quad part = (quads){x[k % QUAD]}.part[k / QUAD];
                memcpy(to + (i + k) * to_stride + j, &part, sizeof part);
            }
        }
    }
}

// Rows shorter than a vector.
static void copy_short_rows(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                            int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i++, to += to_stride, from += from_stride) {
        for (int64_t j = 0; j + QUAD < columns; j += QUAD)
            memcpy(to + j, from + j, sizeof(quad));
        memcpy(to + columns - QUAD, from + columns - QUAD, sizeof(quad));
    }
}

INLINE matrix flipped(const matrix *x)
{
    return (matrix){x->data, x->column_stride, x->row_stride};
}

static void copy_elements(matrix to, matrix from, int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i++) {
        word *out = (word *)to.data + i * to.row_stride;
        const word *in = (const word *)from.data + i * from.row_stride;
#pragma GCC unroll 4
        for (int64_t j = 0; j < columns; j++)
            out[j * to.column_stride] = in[j * from.column_stride];
    }
}

// Returns false if the layouts allow no vectors along the columns.
INLINE bool copy_vectors(matrix to, matrix from, int64_t rows, int64_t columns)
{
    real *out = (real *)to.data;
    const real *in = (const real *)from.data;
    if (to.column_stride != 1 || columns < LANES)
        return false;
    if (from.column_stride == 1)
        copy_rows(out, to.row_stride, in, from.row_stride, rows, columns);
    else if (from.column_stride == 0)
        fill_rows(out, to.row_stride, in, from.row_stride, rows, columns);
    else if (from.row_stride == 1 && rows >= QUAD)
        transpose(out, to.row_stride, in, from.column_stride, rows, columns);
    else
        return false;
    return true;
}

// The same for quads.
INLINE bool copy_quads(matrix to, matrix from, int64_t rows, int64_t columns)
{
    real *out = (real *)to.data;
    const real *in = (const real *)from.data;
    if (to.column_stride != 1 || columns < QUAD)
        return false;
    if (from.column_stride == 1)
        copy_short_rows(out, to.row_stride, in, from.row_stride, rows, columns);
    else if (from.row_stride == 1 && rows >= LANES)
        transpose_narrow(out, to.row_stride, in, from.column_stride, rows, columns);
    else
        return false;
    return true;
}

static void copy_block(const matrix *to, const matrix *from, int64_t rows, int64_t columns)
{
    if (copy_vectors(*to, *from, rows, columns) ||
        copy_vectors(flipped(to), flipped(from), columns, rows) ||
        copy_quads(*to, *from, rows, columns) ||
        copy_quads(flipped(to), flipped(from), columns, rows))
        return;
    if (columns < LANES && rows > columns)
        copy_elements(flipped(to), flipped(from), columns, rows);
    else
        copy_elements(*to, *from, rows, columns);
}

// Each element is `bytes` long: a real's size, or 2.
INLINE void shuffle_row(char *to, const char *from, int64_t bytes, const lane_shuffle *way,
                        mask lanes)
{
#if BITS == 32
    if (bytes == 2) {
        vector x = permute((vector)load_halves((const uint16_t *)from, way->extent), lanes);
        store_some_halves((uint16_t *)to, way->count, (vector_bits)x);
        return;
    }
#endif
    (void)bytes;
    store_some((real *)to, way->count,
               permute(load_some((const real *)from, way->extent, 0), lanes));
}

INLINE void shuffle_rows(matrix to, matrix from, int64_t bytes, int64_t rows, lane_shuffle way)
{
    if (way.in_order && way.count == LANES && bytes == sizeof(real)) {
        for (int64_t i = 0; i < rows; i++)
            store((real *)to.data + i * to.row_stride,
                  load((real *)from.data + i * from.row_stride));
        return;
    }
    mask lanes = {0};
    for (int i = 0; i < LANES; i++)
        lanes[i] = way.lanes[i];
    for (int64_t i = 0; i < rows; i++)
        shuffle_row(to.data + i * to.row_stride * bytes, from.data + i * from.row_stride * bytes,
                    bytes, &way, lanes);
}

static void gather_rows(const matrix *to, const matrix *from, int64_t bytes, int64_t rows,
                        const lane_shuffle *next, int64_t columns)
{
    for (int64_t j = 0; j < columns; j += next++->count) {
        matrix out = {to->data + j * bytes, to->row_stride, 1};
        matrix in = {from->data + next->offset * bytes, from->row_stride, 1};
        if (BITS == 32 && bytes == 2)
            shuffle_rows(out, in, 2, rows, *next);
        else
            shuffle_rows(out, in, sizeof(real), rows, *next);
    }
}

// Reads whole rows in order, which is what the hardware prefetcher follows.
static void pack_rows(real *panels, const real *from, int64_t stride, int64_t rows, int64_t columns)
{
    enum { AHEAD = 4 }; // rows: enough to hide the start of each
    int64_t in_panels = columns - columns % PANEL_COLUMNS;
    for (int64_t i = 0; i < rows; i++, from += stride) {
        real *to = panels + i * PANEL_COLUMNS;
        const real *later = from + (i + AHEAD < rows ? AHEAD * stride : 0);
        for (int64_t j = 0; j < in_panels; j += PANEL_COLUMNS, to += rows * PANEL_COLUMNS) {
            UNROLL
            for (int k = 0; k < PANEL_COLUMNS; k += LANES) {
                if (k % LINE == 0)
                    __builtin_prefetch(later + j + k);
                store(to + k, load(from + j + k));
            }
        }
        for (int64_t j = in_panels; j < columns; j += LANES)
            store(to + j - in_panels, load_some(from + j, columns - j, 0));
    }
}

static void pack_panels(void *panels, const matrix *from, int64_t rows, int64_t columns)
{
    const real *source = (const real *)from->data;
    if (from->column_stride == 1) {
        pack_rows(panels, source, from->row_stride, rows, columns);
        return;
    }
    for (int64_t j = 0; j < columns; j += PANEL_COLUMNS) {
        real *panel = (real *)panels + j * rows;
        int64_t width = columns - j < PANEL_COLUMNS ? columns - j : PANEL_COLUMNS;
        if (width % LANES != 0)
            for (int64_t i = 0; i < rows; i++)
                store(panel + i * PANEL_COLUMNS + width - width % LANES, splat(0));
        matrix part = *from;
        part.data = (char *)(source + j * from->column_stride);
        copy_block(&(matrix){(char *)panel, PANEL_COLUMNS, 1}, &part, rows, width);
    }
}

#if BITS == 32
static void widen_rows(real *to, int64_t to_stride, const uint16_t *from, int64_t from_stride,
                       int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i++, to += to_stride, from += from_stride) {
        int64_t j = 0;
#pragma GCC unroll 2
        for (; j + LANES <= columns; j += LANES)
            store(to + j, (vector)(load_halves(from + j, LANES) << 16));
        if (j < columns)
            store_some(to + j, columns - j, (vector)(load_halves(from + j, columns - j) << 16));
    }
}

// Transposes two elements as one word, and then parts them.
static void widen_columns(real *to, int64_t to_stride, const uint16_t *from, int64_t from_stride,
                          int64_t rows, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        int64_t j = pulled_back(column, LANES, columns);
        for (int64_t row = 0; row < rows; row += 2 * QUAD) {
            int64_t i = pulled_back(row, 2 * QUAD, rows);
            vector x[QUAD];
            load_transposed(x, from + j * from_stride + i, from_stride * (int64_t)sizeof *from);
            UNROLL
            for (int64_t k = 0; k < QUAD; k++) {
                store(to + (i + 2 * k) * to_stride + j, (vector)((vector_bits)x[k] << 16));
                store(to + (i + 2 * k + 1) * to_stride + j,
                      (vector)((vector_bits)x[k] & 0xffff0000));
            }
        }
    }
}

static bool widen(const matrix *to, const matrix *from, int64_t rows, int64_t columns)
{
    real *out = (real *)to->data;
    const uint16_t *in = (const uint16_t *)from->data;
    if (to->column_stride != 1)
        return false;
    if (from->column_stride == 1)
        widen_rows(out, to->row_stride, in, from->row_stride, rows, columns);
    else if (from->row_stride == 1 && rows >= 2 * QUAD && columns >= LANES)
        widen_columns(out, to->row_stride, in, from->column_stride, rows, columns);
    else
        return false;
    return true;
}
#endif

INLINE void add_strip(real *sums, const real *from, int64_t stride, int64_t rows, int64_t columns,
                      int64_t width)
{
    vector total[4] = {0};
    for (int64_t i = 0; i < rows; i++, from += stride) {
        UNROLL
        for (int64_t j = 0; j < width; j++)
            total[j] += load_some(from + j * LANES, columns, 0);
    }
    UNROLL
    for (int64_t j = 0; j < width; j++)
        store_some(sums + j * LANES, columns, load_some(sums + j * LANES, columns, 0) + total[j]);
}

static void add_columns(void *sums, const matrix *from, int64_t rows, int64_t columns)
{
    const real *in = (const real *)from->data;
    int64_t j = 0;
    for (; j + 4 * LANES <= columns; j += 4 * LANES)
        add_strip((real *)sums + j, in + j, from->row_stride, rows, LANES, 4);
    for (; j < columns; j += LANES)
        add_strip((real *)sums + j, in + j, from->row_stride, rows, columns - j, 1);
}

const block_routines NAMED(blocks) = {copy_block, pack_panels, BY_WIDTH(widen, NULL), add_columns,
                                      gather_rows};
