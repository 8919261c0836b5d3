// Turns a product into parts: tiles, tiles and then a sum over splits, or a plain reduction.
#include "kernels/matrices.h"
#include "kernels/reduction.h"
#include "kernels/tiling.h"

#define SHORT_EPILOGUE 24 // instructions: worth repeating, to have its loads in flight together

int32_t gpu_run_along(const nn_view *view, int32_t axis)
{
    if (view->dtype == NN_F64)
        return 1;
    return gpu_is_aligned(view, axis, 8) ? 8 : gpu_is_aligned(view, axis, 4) ? 4 : 1;
}

void gpu_define_depth(gpu_builder *builder, const gpu_product *product)
{
    gpu_argument(builder, "depth", product->depth);
    gpu_paste(builder, gpu_product_depth_source);
}

static nn_dtype sum_type(const gpu_product *product)
{
    return gpu_register_type(product->a.view.dtype);
}

static int64_t result_count(const gpu_product *product)
{
    return product->batches * product->rows * product->columns;
}

// The sums of each split of the depth, as [splits, batches, rows, columns].
static nn_view split_sums(const gpu_product *product, int64_t splits)
{
    return gpu_scratch(product->launch, sum_type(product), 0, splits * result_count(product));
}

// ---- As a reduction -----------------------------------------------------------------------------

static void define_sizes(gpu_builder *builder, const gpu_product *product)
{
    gpu_define(builder, "REAL", gpu_type_name(sum_type(product)));
    gpu_divisor(builder, "lines_a", product->rows);
    gpu_divisor(builder, "lines_b", product->columns);
}

static void define_product_term(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_product *product = reduction->problem;
    define_sizes(builder, product);
    gpu_operand(builder, "a", &product->a.view, GPU_LOAD);
    gpu_operand(builder, "b", &product->b.view, GPU_LOAD);
    product->define_factors(builder, product);
    gpu_paste(builder, gpu_product_term_source);
}

static void define_split_term(gpu_builder *builder, const gpu_reduction *reduction)
{
    nn_view sums = split_sums(reduction->problem, reduction->length);
    gpu_operand(builder, "splits", &sums, GPU_LOAD);
    gpu_paste(builder, gpu_product_split_term_source);
}

static void define_total(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_product *product = reduction->problem;
    define_sizes(builder, product);
    product->define_emit(builder, product, false);
    gpu_paste(builder, gpu_product_finish_source);
}

static gpu_reduction as_reduction(const gpu_product *product)
{
    const gpu_factor *larger = product->columns > 1 ? &product->b : &product->a;
    return (gpu_reduction){.name = product->name,
                           .launch = product->launch,
                           .rows = result_count(product),
                           .length = product->depth,
                           .along = larger->along_depth && product->depth >= 32,
                           .term_cost = 4 + product->locate_cost,
                           .accumulator_count = 1,
                           .accumulators = {{NN_REDUCE_SUM, sum_type(product)}},
                           .define_term = define_product_term,
                           .define_finish = define_total,
                           .problem = product};
}

static void add_sum_of_splits(gpu_builder *builder, const gpu_product *product, int64_t splits)
{
    gpu_reduction sum = as_reduction(product);
    sum.length = splits;
    sum.along = false;
    sum.single_pass = true;
    sum.term_cost = 2;
    sum.define_term = define_split_term;
    gpu_add_reduction(builder, &sum);
}

// ---- In tiles -----------------------------------------------------------------------------------

static void define_types(gpu_builder *builder, const gpu_product *product, bool vectorized)
{
    const char *real = gpu_type_name(sum_type(product));
    const char *real4 = sum_type(product) == NN_F64 ? "dvec4" : "vec4";
    gpu_define(builder, "REAL", real);
    gpu_define(builder, "REAL4", real4);
    gpu_define(builder, "RESULT", vectorized ? real4 : real);
    gpu_define(builder, "PUT", gpu_format("put_%s", real).text);
    gpu_define(builder, "PUT4", gpu_format("put_%s", real4).text);
    gpu_define(builder, "GET4", gpu_format("get_%s", real4).text);
    gpu_define(builder, "GET_RESULT", gpu_format("get_%s", vectorized ? real4 : real).text);
    gpu_constant(builder, "WIDTH", vectorized ? 4 : 1);
}

static void define_factor(gpu_builder *builder, const char *side, const gpu_factor *factor,
                          int32_t tile_lines, int32_t blocks, bool matrices)
{
    gpu_constant(builder, gpu_format("LINES_%s", side).text, tile_lines);
    gpu_constant(builder, gpu_format("BLOCKS_%s", side).text, blocks);
    gpu_constant(builder, gpu_format("ALONG_%s", side).text, factor->along_depth);
    bool vectors = factor->run >= (matrices ? GPU_VECTOR_HALVES : 4);
    gpu_constant(builder, gpu_format("VECTOR_%s", side).text, vectors);
    if (matrices)
        gpu_operand(builder, gpu_format("raw_%s", side).text, &factor->view, GPU_LOAD | GPU_RAW);
    else
        gpu_operand(builder, side, &factor->view, GPU_LOAD | (vectors ? GPU_LOAD4 : 0));
    gpu_paste_for(builder, matrices ? gpu_matrix_tile_factor_source : gpu_tile_factor_source,
                  (gpu_item){.name = side});
}

static void define_delivery(gpu_builder *builder, const gpu_product *product, int64_t splits,
                            bool vectorized)
{
    if (splits == 1) {
        product->define_emit(builder, product, vectorized);
    } else {
        nn_view sums = split_sums(product, splits);
        gpu_operand(builder, "splits", &sums, vectorized ? GPU_STORE4 : GPU_STORE);
    }
    gpu_constant(builder, "HAS_SPLITS", splits > 1);
    gpu_paste_for(builder, gpu_product_deliver_source,
                  (gpu_item){.name = vectorized ? "store4" : "store"});
}

// Returns the number of groups.
static int64_t define_grid(gpu_builder *builder, const gpu_product *product, gpu_tiling tiling)
{
    int64_t down = gpu_divide_up(product->rows, tiling.tile->rows);
    int64_t across = gpu_divide_up(product->columns, tiling.tile->columns);
    bool rows_first = product->rows < product->columns;
    gpu_argument(builder, "lines_a", product->rows);
    gpu_argument(builder, "lines_b", product->columns);
    gpu_argument(builder, "rows_first", rows_first);
    gpu_argument(builder, "split_depth", tiling.split_depth);
    gpu_divisor(builder, "near_tiles", rows_first ? down : across);
    gpu_divisor(builder, "far_tiles", rows_first ? across : down);
    gpu_divisor(builder, "batches", product->batches);
    return tiling.splits * product->batches * down * across;
}

static void add_tiles(gpu_builder *builder, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    const gpu_traits *traits = gpu_traits_of(builder);
    bool software = traits->software;
    bool vectorized = sum_type(product) == NN_F32 && product->columns % 4 == 0 &&
                      tile->slices <= 4 && (tiling.splits > 1 || product->can_vectorize);
    bool brief =
        tiling.splits > 1 || product->launch->epilogue->instruction_count <= SHORT_EPILOGUE;
    gpu_set_threads(builder, gpu_tile_threads(traits, tile));
    gpu_use_shared(builder, gpu_tile_shared_words(traits, tile, sum_type(product), tiling.stages));
    gpu_constant(builder, "STEP", tile->depth);
    gpu_constant(builder, "STAGES", tiling.stages);
    gpu_constant(builder, "QUAD", gpu_min(tile->depth / 4, 4));
    gpu_define(builder, "STEP_LOOP", software ? "NO_UNROLL" : "UNROLL");
    gpu_constant(builder, "WRITE_BACK_BURST", software ? 1 : brief ? 8 : 4);
    gpu_constant(builder, "BURSTS", vectorized && brief && !software);
    define_types(builder, product, vectorized);
    int64_t groups = define_grid(builder, product, tiling);
    product->define_factors(builder, product);
    define_factor(builder, "a", &product->a, tile->rows, tile->row_blocks, tile->matrices);
    define_factor(builder, "b", &product->b, tile->columns, tile->column_blocks, tile->matrices);
    define_delivery(builder, product, tiling.splits, vectorized);
    if (tile->matrices)
        gpu_use_matrices(builder, product->a.view.dtype);
    gpu_paste(builder, gpu_product_corner_source);
    gpu_paste(builder, tile->matrices ? gpu_matrix_tile_run_source : gpu_tile_run_source);
    gpu_finish_part(builder, product->name, groups,
                    2.0 * (double)groups * tile->rows * tile->columns * (double)tiling.split_depth);
}

int64_t gpu_product_bytes(const gpu_traits *traits, const gpu_product *product)
{
    gpu_tiling tiling = gpu_choose_tiling(traits, product);
    if (!tiling.tile) {
        gpu_reduction reduction = as_reduction(product);
        return gpu_reduction_bytes(traits, &reduction);
    }
    int64_t bytes = tiling.splits * result_count(product) * gpu_dtype_bytes(sum_type(product));
    return tiling.splits > 1 ? gpu_divide_up(bytes, 16) * 16 : 0;
}

void gpu_add_product(gpu_builder *builder, const gpu_product *product)
{
    if (gpu_traits_of(builder)->forced_tile > gpu_tile_count)
        gpu_refuse(builder, NN_ERROR_ARGUMENT, "NN_GPU_TILE is past the last tile");
    gpu_tiling tiling = gpu_choose_tiling(gpu_traits_of(builder), product);
    if (!tiling.tile) {
        gpu_reduction reduction = as_reduction(product);
        gpu_add_reduction(builder, &reduction);
        return;
    }
    add_tiles(builder, product, tiling);
    if (tiling.splits > 1)
        add_sum_of_splits(builder, product, tiling.splits);
}
