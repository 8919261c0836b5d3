// The inner loops that kernels share. This folder and vector_kernels/ are compiled once for each
// instruction set and each width: 32 bits (f32 and i32) and 64 bits (f64 and i64). All else in the
// plugin is compiled once, and reaches them through a `routines` table. Strides count elements.
#ifndef CPU_ROUTINES_H
#define CPU_ROUTINES_H

#include <nngrad/plugin.h>

// NAMED(routines) is routines_avx2_32, and so on.
#define JOIN_(name, isa, bits) name##_##isa##_##bits
#define JOIN(name, isa, bits) JOIN_(name, isa, bits)
#define NAMED(name) JOIN(name, ISA, BITS)

enum {
    OPCODE_COUNT = NN_INSTR_FMOD + 1,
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
    element_loop *casts[NN_DTYPE_COUNT];      // to f32, f64, i32, i64 and bool
    fold_loop *folds[FOLD_COUNT];
} type_routines;

typedef struct element_routines {
    type_routines reals;
    type_routines words;
    // From each dtype of under 32 bits to f32 or i32, and back. The device lists those that are
    // here.
    element_loop *loads[NN_DTYPE_COUNT], *stores[NN_DTYPE_COUNT];
    element_loop *roundings[NN_DTYPE_COUNT]; // a store and a load in one; optional
} element_routines;

// NN_INSTR_RANDOM, in random.c. The first argument has the routines' width. It takes any count,
// and must not be given the unused lanes of a tile, since it branches on its arguments.
typedef void random_loop(int32_t *out, const void *const *arguments, int64_t count);
// Its words from `first` on, where `stream` holds its other four arguments.
typedef void random_run_loop(int32_t *out, uint64_t first, int64_t count, const uint32_t stream[4]);

// ---- chains.c -----------------------------------------------------------------------------------

// A chain is a program for a machine with one register, the value at hand. Each link changes that,
// perhaps with an operand from memory, or puts it somewhere. Only the links before LINK_ERF, which
// take reals, are there in 64 bits too.
typedef enum link_kind {
    LINK_END,
    LINK_LOOP,   // any other instruction: from `arguments` to `value`. Nothing is at hand after it
    LINK_RANDOM, // likewise
    LINK_PREFETCH, // what follows the operand's chunk
    LINK_GET,
    LINK_PUT,
    LINK_ADD,
    LINK_SUBTRACT,
    LINK_SUBTRACT_FROM,
    LINK_MULTIPLY,
    LINK_DIVIDE,
    LINK_DIVIDE_INTO,
    LINK_MIN,
    LINK_MAX,
    LINK_NEGATE,
    LINK_ABS,
    LINK_SQRT,
    LINK_EXP,
    LINK_TANH,
    LINK_ERF,
    LINK_EQUAL,
    LINK_NOT_EQUAL,
    LINK_LESS,
    LINK_GREATER,
    LINK_LESS_EQUAL,
    LINK_GREATER_EQUAL,
    LINK_SELECT, // what is at hand ? value : arguments[0]
    LINK_ROUND_TO_BF16,
    LINK_GET_BF16,
    LINK_PUT_BF16,
    LINK_PUT_ROUNDED_BF16,
    LINK_KIND_COUNT
} link_kind;

typedef struct chain_link {
    link_kind kind;
    int16_t value; // the number of its operand
    int16_t arguments[NN_MAX_ARGUMENTS];
    union {
        element_loop *loop;
        random_loop *random;
    };
} chain_link;

// The chunk that starts with element i is at data + i * step. With a step of 0, each chunk finds a
// constant there, or keeps a value of its own.
typedef struct operand {
    char *data;
    int64_t step;
} operand;

typedef struct chain_routines {
    int64_t chunk; // elements
    // Goes on to the end of the last GRAIN.
    void (*run)(const chain_link *links, const operand *operands, int64_t count);
} chain_routines;

// ---- blocks.c -----------------------------------------------------------------------------------

// Element (i, j) is at data[i * row_stride + j * column_stride].
typedef struct matrix {
    char *data;
    int64_t row_stride;
    int64_t column_stride;
} matrix;

// Up to a vector of neighbouring columns, whose sources all lie within one vector.
typedef struct lane_shuffle {
    int32_t count, extent; // of the columns, and of the sources
    int64_t offset;        // of the lowest source, from the row's first
    int32_t lanes[GRAIN];  // each column's source, from the lowest
    bool in_order;
} lane_shuffle;

typedef struct block_routines {
    void (*copy)(const matrix *to, const matrix *from, int64_t rows, int64_t columns);
    // Copies into panels of [rows][panel_columns], and pads the last one with zeros.
    void (*pack)(void *panels, const matrix *from, int64_t rows, int64_t columns);
    // 32 bits only. Copies bf16 to rows of f32, or returns false if the layout allows no vectors.
    bool (*widen)(const matrix *to, const matrix *from, int64_t rows, int64_t columns);
    // sums[j] += the sum of column j. The columns have a stride of 1.
    void (*add_columns)(void *sums, const matrix *from, int64_t rows, int64_t columns);
    // Fills rows, whose columns have a stride of 1, with one shuffle after another. With 32
    // bits, elements may also have 2 bytes.
    void (*gather)(const matrix *to, const matrix *from, int64_t bytes, int64_t rows,
                   const lane_shuffle *shuffles, int64_t columns);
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
} product_routines;

// ---- slides.c -----------------------------------------------------------------------------------

enum { SLIDE_RUN = 8 }; // pixels that are summed at once: enough for two multiply-add units

typedef struct slide_axis {
    int64_t pixels, taps;
    int64_t advance, tap_stride; // in the sources: for a target pixel, and for a tap
    int64_t filter_stride, target_stride;
} slide_axis;

// A convolution of one image, whose channels come in small groups. In all three operands the
// channels are contiguous: the filter has those of the targets.
typedef struct slide {
    slide_axis down, across;
    const char *sources;
    char *filter, *targets;
    int64_t channels; // of the targets
    int64_t group_sources, group_targets;
    int64_t vector_groups; // how many groups a vector takes
    int64_t source_stride; // in the filter, from one of a group's sources to the next
    bool sums_filter;      // the targets hold a gradient, and the filter's is added to
    const lookahead *ahead;
    int32_t ahead_count;
} slide;

typedef void slide_routine(const slide *);

// ---- pairs.c: 32 bits only ----------------------------------------------------------------------

struct matrix_unit;

// As `pack` and `multiply` above, but A and B hold bf16, and B's panels hold it in pairs.
typedef struct pair_routines {
    void (*pack)(void *panels, const matrix *from, int64_t rows, int64_t columns);
    void (*multiply)(const struct matrix_unit *, const product *);
} pair_routines;

// ---- winograd.c: 32 bits only -------------------------------------------------------------------

enum {
    WINOGRAD_TAPS = 3,
    WINOGRAD_TILE = 4,
    WINOGRAD_SIDE = WINOGRAD_TILE + WINOGRAD_TAPS - 1,
    WINOGRAD_POINTS = WINOGRAD_SIDE * WINOGRAD_SIDE
};

// Between a square of pixels or taps, each a row of channels, and points[point * stride + channel].
// What is written is written in whole vectors.
typedef void winograd_transform(float *points, int64_t stride, void *const *square,
                                int64_t channels);

typedef struct winograd_routines {
    winograd_transform *transform_input[2], *transform_output_grad[2]; // from f32, and from bf16
    winograd_transform *transform_filter;
    winograd_transform *transform_filter_grad, *transform_output;
} winograd_routines;

// ---- table.c ------------------------------------------------------------------------------------

struct builder;
typedef void planner(struct builder *builder);

typedef struct routines {
    int64_t bytes; // of an element
    const element_routines *elements;
    element_loop *const *functions; // by opcode, from NN_INSTR_EXP on
    random_loop *random;
    random_run_loop *random_run;
    const chain_routines *chains;
    const block_routines *blocks;
    const product_routines *products;
    slide_routine *slide;
    const pair_routines *pairs;
    const winograd_routines *winograd;
    planner *const *planners; // by row of KERNELS
} routines;

#endif
