// The innermost loops. The files of this folder are compiled once for each instruction set and
// each width: 32 bits (f32 and i32) and 64 bits (f64 and i64). All else in the plugin is compiled
// once, and reaches these loops through a `routines` table. Strides count elements.
#ifndef CPU_ROUTINES_H
#define CPU_ROUTINES_H

#include <nngrad/plugin.h>

enum {
    OPCODE_COUNT = NN_INSTR_FMOD + 1,
    DTYPE_COUNT = NN_BOOL + 1,
    FOLD_COUNT = NN_REDUCE_MAX + 1,
    // Element loops have no tails: their count is a multiple of the widest vector.
    GRAIN = 16,
    // Six rows of two vectors fill 16 registers, and of four vectors 32.
    STRIP_ROWS = 6
};

// ---- elements.c and functions.c -----------------------------------------------------------------

// out[i] = f(a[i], b[i], c[i]). `out` may be one of the arguments. A bool is an i32, 0 or 1.
typedef void element_loop(void *out, const void *a, const void *b, const void *c, int64_t count);

// out[i] = the reduction of row i of a dense block.
typedef void fold_loop(void *out, const void *block, int64_t rows, int64_t columns);

typedef struct type_routines {
    element_loop *instructions[OPCODE_COUNT]; // by the type of the arguments
    element_loop *casts[DTYPE_COUNT];         // to each dtype; only 32 bits go to the narrow ones
    fold_loop *folds[FOLD_COUNT];
} type_routines;

typedef struct element_routines {
    type_routines reals;
    type_routines words;
    // (a op b) op c on reals, where each op counts from NN_INSTR_ADD; and lastly c - (a op b).
    element_loop *pairs[3][4];
    element_loop *widen[DTYPE_COUNT]; // from each narrow dtype, to 32 bits
} element_routines;

// NN_INSTR_RANDOM, in random.c. The first argument has the routines' width.
typedef void random_loop(int32_t *out, const void *const *arguments, int64_t count);

// ---- blocks.c -----------------------------------------------------------------------------------

// Element (i, j) is at data[i * row_stride + j * column_stride].
typedef struct matrix {
    char *data;
    int64_t row_stride;
    int64_t column_stride;
} matrix;

typedef struct block_routines {
    void (*copy)(const matrix *to, const matrix *from, int64_t rows, int64_t columns);
    // Copies into panels of [rows][panel_columns], and pads the last one with zeros.
    void (*pack)(void *panels, const matrix *from, int64_t rows, int64_t columns);
} block_routines;

// ---- products.c ---------------------------------------------------------------------------------

// Memory that will be needed soon: `rows` runs of `bytes`, `stride` bytes apart.
typedef struct lookahead {
    const char *data;
    int64_t rows, stride, bytes;
} lookahead;

enum { MOST_AREAS = 16 }; // more than a product has time to fetch

// C = A B. The rows and the columns of A are each found through a table, so that A can be a matrix
// with any strides, or the windows of an image, or those transposed.
typedef struct product {
    int64_t rows, columns, depth;
    const char *a;         // A(i, k) = a[a_rows[i] + a_steps[k]]
    const int64_t *a_rows; // NULL: i * a_stride
    const int64_t *a_steps;
    int64_t a_stride;
    const char *b; // B(k, j) = b[j / panel_columns * b_panel + k * b_stride + j % panel_columns]
    int64_t b_panel, b_stride;
    char *c;               // C(i, j) = c[c_rows[i] + j]
    const int64_t *c_rows; // NULL: i * c_stride
    int64_t c_stride;
    bool accumulate; // C += A B
    bool prefetch;   // the rows of A are contiguous, and may be far from the core
    // The product fetches these little by little, while its arithmetic hides the wait.
    const lookahead *ahead;
    int32_t ahead_count;
} product;

typedef struct product_routines {
    int64_t lanes;
    int64_t panel_columns;
    // Reads B and writes C in whole vectors, past `columns`.
    void (*multiply)(const product *);
    // For few rows. A(i, k) = a[i * a_stride + k], and B(k, j) = b[j * b_stride + k].
    void (*dot)(const product *);
    // C(i, j) = sum over k of a[a_rows[i] + a_steps[k] + j] * b[k * b_stride + j], in whole
    // vectors.
    void (*depthwise)(const product *);
} product_routines;

// ---- rows.c -------------------------------------------------------------------------------------

typedef struct row_statistics {
    double mean;
    double rstd;
} row_statistics;

enum { MOST_SCORE_ROWS = 3 * GRAIN };

// Attention's scores, in rows that are padded to whole vectors. Row i sees its first `visible` + i
// columns, and the others become zero.
typedef struct score_block {
    char *data;
    int64_t rows, columns, stride;
    int64_t visible;
    double scale; // still to be applied
} score_block;

// A row has `n` elements.
typedef struct row_routines {
    double (*logsumexp)(const void *x, int64_t n);
    // Returns the logsumexp.
    double (*softmax)(void *y, const void *x, int64_t n, bool logarithm);
    void (*softmax_grad)(void *dx, const void *dy, const void *y, int64_t n, bool logarithm);
    row_statistics (*norm)(void *y, const void *x, const void *weight, const void *bias, int64_t n,
                           double epsilon, bool centred);
    void (*norm_grad)(void *dx, const void *dy, const void *x, const void *weight, int64_t n,
                      row_statistics statistics, bool centred);
    // scores = scale * scores + mask, in whole vectors.
    void (*add_mask)(void *scores, const void *mask, int64_t n, double scale);
    // Turns scores into probabilities, and gives each row's logsumexp.
    void (*weigh_scores)(const score_block *scores, void *totals);
    // The same from the logsumexps, and turns their gradients dp into scale * p * (dp - delta).
    void (*score_grad)(const score_block *scores, void *dp, const void *totals,
                       const double *deltas, double scale);
    double (*dot)(const void *a, const void *b, int64_t n);
} row_routines;

// ---- images.c: 32 bits only ---------------------------------------------------------------------

// The part of a pooling window that lies inside the image, in pixels.
typedef struct pool_window {
    int64_t first;
    int64_t rows, row_step;
    int64_t columns, column_step;
} pool_window;

typedef struct image_routines {
    void (*max_pool)(float *y, int32_t *indices, const float *image, int64_t channels,
                     const pool_window *window);
    // Adds dy to those of the window's pixels that `indices` names. `dx` starts at pixel `origin`.
    void (*max_pool_grad)(float *dx, int64_t origin, const float *dy, const int32_t *indices,
                          int64_t channels, const pool_window *window);
} image_routines;

// ---- winograd.c: 32 bits only -------------------------------------------------------------------

enum {
    WINOGRAD_TAPS = 3,
    WINOGRAD_TILE = 4,
    WINOGRAD_SIDE = WINOGRAD_TILE + WINOGRAD_TAPS - 1,
    WINOGRAD_POINTS = WINOGRAD_SIDE * WINOGRAD_SIDE
};

// Between a square of pixels or taps, each a row of channels, and points[point * stride + channel].
// What is written is written in whole vectors.
typedef void winograd_transform(float *points, int64_t stride, float *const *square,
                                int64_t channels);

typedef struct winograd_routines {
    winograd_transform *enter_pixels, *enter_taps, *enter_results;
    winograd_transform *leave_taps, *leave_results;
} winograd_routines;

// ---- table.c ------------------------------------------------------------------------------------

typedef struct routines {
    int64_t bytes; // of an element
    const element_routines *elements;
    element_loop *const *functions; // by opcode, from NN_INSTR_EXP on
    random_loop *random;
    const block_routines *blocks;
    const product_routines *products;
    const row_routines *rows;
    const image_routines *images;
    const winograd_routines *winograd;
} routines;

#endif
