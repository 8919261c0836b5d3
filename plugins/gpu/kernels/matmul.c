// The matmul primitive, and matmul_pair.
#include "kernels/matrices.h"
#include "kernels/tiling.h"

#include <stdlib.h>

#define LOCATE_COST 2

// A result that is stored by columns is computed as its transpose, so that stores are contiguous.
static bool is_transposed(const nn_program *epilogue)
{
    int32_t rank = epilogue->domain.rank;
    for (int32_t i = 0; i < epilogue->instruction_count; i++) {
        if (epilogue->instructions[i]->opcode != NN_INSTR_STORE)
            continue;
        const nn_view *view = epilogue->views[epilogue->instructions[i]->number.integer];
        return view->sizes[rank - 2] > 1 && view->sizes[rank - 1] > 1 &&
               llabs(view->strides[rank - 2]) < llabs(view->strides[rank - 1]);
    }
    return false;
}

static gpu_indexing matrix_indexing(int32_t rank, bool transposed)
{
    nn_axes rows = gpu_axis_range(rank - 2, rank - 1);
    nn_axes columns = gpu_axis_range(rank - 1, rank);
    return (gpu_indexing){
        3, {gpu_axis_range(0, rank - 2), transposed ? columns : rows, transposed ? rows : columns}};
}

static void define_factors(gpu_builder *builder, const gpu_product *product)
{
    gpu_indexing indexing = matrix_indexing(product->a.view.rank, false);
    gpu_address(builder, "locate_a", &product->a.view, indexing);
    gpu_address(builder, "locate_b", &product->b.view, indexing);
    if (product->thin_depth) {
        gpu_address(builder, "locate_c", &product->c.view, indexing);
        gpu_address(builder, "locate_d", &product->d.view, indexing);
    }
    gpu_define_depth(builder, product);
}

static void define_emit(gpu_builder *builder, const gpu_product *product, bool vectorized)
{
    const nn_program *epilogue = product->launch->epilogue;
    gpu_define_epilogue(builder, product->launch,
                        matrix_indexing(epilogue->domain.rank, is_transposed(epilogue)),
                        vectorized);
    gpu_paste(builder, gpu_matmul_source);
}

// The factor's view is [..., lines, depth].
static gpu_factor factor_of(const nn_view *input, bool transpose)
{
    int32_t lines = input->rank - 2;
    int32_t depth = input->rank - 1;
    gpu_factor factor = {.view = *input, .solid = true, .strided = true};
    nn_view *view = &factor.view;
    if (transpose) {
        view->sizes[lines] = input->sizes[depth];
        view->sizes[depth] = input->sizes[lines];
        view->strides[lines] = input->strides[depth];
        view->strides[depth] = input->strides[lines];
    }
    factor.along_depth = view->sizes[lines] == 1 || view->strides[lines] != 1;
    factor.run = gpu_run_along(view, factor.along_depth ? depth : lines);
    return factor;
}

static gpu_product describe(const nn_launch *launch)
{
    bool transposed = is_transposed(launch->epilogue);
    gpu_factor left = factor_of(launch->inputs[0], false);
    gpu_factor right = factor_of(launch->inputs[1], true);
    gpu_product product = {.name = "matmul",
                           .launch = launch,
                           .a = transposed ? right : left,
                           .b = transposed ? left : right,
                           .locate_cost = LOCATE_COST,
                           .define_factors = define_factors,
                           .define_emit = define_emit};
    int32_t rank = left.view.rank;
    product.batches = gpu_index_size(left.view.sizes, gpu_axis_range(0, rank - 2));
    product.rows = product.a.view.sizes[rank - 2];
    product.columns = product.b.view.sizes[rank - 2];
    product.depth = left.view.sizes[rank - 1];
    product.can_vectorize = product.columns % 4 == 0;
    if (launch->input_count == 4) {
        product.name = "matmul_pair";
        product.c = factor_of(launch->inputs[transposed ? 3 : 2], false);
        product.d = factor_of(launch->inputs[transposed ? 2 : 3], false);
        product.thin_depth = launch->inputs[2]->sizes[1];
    }
    return product;
}

static int64_t count_sums(const gpu_traits *traits, const nn_launch *launch)
{
    gpu_product product = describe(launch);
    return is_transposed(launch->epilogue) ? 0 : gpu_product_sums(traits, &product);
}

static int64_t workspace_bytes(const gpu_traits *traits, const nn_launch *launch)
{
    gpu_product product = describe(launch);
    return gpu_product_bytes(traits, &product);
}

static void add(gpu_builder *builder, const nn_launch *launch)
{
    gpu_product product = describe(launch);
    gpu_add_product(builder, &product);
}

GPU_SUMMING_KERNEL(matmul, NULL, gpu_product_wants_epilogue, count_sums, workspace_bytes, add);

// The thin factors must come in vectors, or an engine would decline the deep product too.
static bool takes_pair(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    nn_dtype dtype = launch->inputs[0]->dtype;
    gpu_product unaligned = {.launch = launch,
                             .batches = 1,
                             .rows = launch->inputs[2]->sizes[0],
                             .columns = launch->inputs[3]->sizes[0],
                             .depth = launch->inputs[0]->sizes[1],
                             .a = {.view = *launch->inputs[0]},
                             .b = {.view = *launch->inputs[1]},
                             .thin_depth = launch->inputs[2]->sizes[1]};
    return gpu_has_matrices(traits, dtype) && unaligned.thin_depth % GPU_VECTOR_HALVES == 0 &&
           gpu_has_tile(traits, &unaligned);
}

GPU_SUMMING_KERNEL(matmul_pair, takes_pair, gpu_product_wants_epilogue, count_sums, workspace_bytes,
                   add);
