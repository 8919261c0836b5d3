// A batch of matrix products, whose factors the caller locates: matmul and the three convolutions.
#ifndef GPU_KERNELS_PRODUCT_H
#define GPU_KERNELS_PRODUCT_H

#include "kernels/sums.h"

// The lines of factor a are the result's rows; those of b are its columns.
typedef struct gpu_factor {
    nn_view view;
    bool along_depth;  // neighbours in memory lie in one line, not in neighbouring lines
    int32_t run;       // 8, 4 or 1: they come in aligned runs this long, all inside or all OUTSIDE
    int32_t line_axis; // of a convolution's weights: the view's axis that counts the lines
    bool solid;        // no element is OUTSIDE
    bool strided;      // an address is k times a stride, plus a term without k
} gpu_factor;

typedef struct gpu_product gpu_product;

struct gpu_product {
    const char *name;
    const nn_launch *launch;
    int64_t batches;
    int64_t rows;
    int64_t columns;
    int64_t depth; // the greatest, if it differs between batches
    gpu_factor a;
    gpu_factor b;
    // A thin product to add, on the matrix units alone: c [rows, thin_depth] times the transpose of
    // d [columns, thin_depth], both dense.
    int64_t thin_depth; // 0 if there is none
    gpu_factor c;
    gpu_factor d;
    int32_t locate_cost; // in instructions
    bool can_vectorize;  // `emit` can take four neighbouring columns

    // Defines `int $depth_of(int batch)`, and `int $locate_a(int batch, int line, int k)` and
    // $locate_b (and c and d), which give a distance from the view's offset, or OUTSIDE for a zero.
    void (*define_factors)(gpu_builder *builder, const gpu_product *product);
    // Defines `$sums $emit(int batch, int row, int column, $RESULT result)`.
    void (*define_emit)(gpu_builder *builder, const gpu_product *product, bool vectorized);
};

// The longest of the runs above that the view has along this axis.
int32_t gpu_run_along(const nn_view *view, int32_t axis);

// Defines $depth_of for a product whose batches are all alike.
void gpu_define_depth(gpu_builder *builder, const gpu_product *product);

// A product in tiles of rows x columns results, with its depth cut into splits.
typedef struct gpu_cut {
    int32_t rows;
    int32_t columns;
    int64_t splits;
    int64_t split_depth;
    bool vectorized; // $deliver takes four neighbouring columns
    bool staged;     // and then, with one split, it may take them as gpu_program_form describes
} gpu_cut;

// What the sums of that many splits take at the start of the workspace: a multiple of 16.
int64_t gpu_split_bytes(const gpu_product *product, int64_t splits);

// Whether $deliver can take vectors, and whether it is short enough to repeat many times.
bool gpu_delivers_vectors(const gpu_product *product, int64_t splits);
bool gpu_delivers_briefly(const gpu_product *product, int64_t splits);

// Defines what any kernel for such tiles needs: $locate_a, $locate_b, $depth_of, $corner_of and
// $deliver, with the sizes that product.kernel names. Returns the number of tiles in all splits.
int64_t gpu_define_cut(gpu_builder *builder, const gpu_product *product, gpu_cut cut);

// It uses this many bytes, a multiple of 16, at the start of the launch's workspace. The number
// does not depend on the factors' runs.
int64_t gpu_product_bytes(const gpu_traits *traits, const gpu_product *product);
void gpu_add_product(gpu_builder *builder, const gpu_product *product);

// The `wants_epilogue` of a kernel that is one product.
bool gpu_product_wants_epilogue(nn_queue *queue, const nn_launch *launch);

// The `count` of a gpu_summing_kernel, for a product whose columns run along the epilogue's last
// axis.
int64_t gpu_product_sums(const gpu_traits *traits, const gpu_product *product);

#endif
