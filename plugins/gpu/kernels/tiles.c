// The part that computes a product's tiles with tile.kernel or matrix_tile.kernel.
#include "kernels/matrices.h"
#include "kernels/tiling.h"

static void define_types(gpu_builder *builder, nn_dtype type, bool vectorized)
{
    const char *real = gpu_type_name(type);
    const char *real4 = type == NN_F64 ? "dvec4" : "vec4";
    gpu_define(builder, "REAL", real);
    gpu_define(builder, "REAL4", real4);
    gpu_define(builder, "PUT", gpu_format("put_%s", real).text);
    gpu_define(builder, "PUT4", gpu_format("put_%s", real4).text);
    gpu_define(builder, "GET4", gpu_format("get_%s", real4).text);
    gpu_define(builder, "GET_RESULT", gpu_format("get_%s", vectorized ? real4 : real).text);
}

static void define_factor(gpu_builder *builder, const char *side, const gpu_factor *factor,
                          gpu_tiling tiling)
{
    bool matrices = tiling.tile->matrices;
    bool vectors = factor->run >= (matrices && tiling.planes == 1 ? GPU_VECTOR_HALVES : 4);
    gpu_constant(builder, gpu_format("VECTOR_%s", side).text, vectors);
    gpu_constant(builder, gpu_format("SOLID_%s", side).text, factor->solid);
    gpu_constant(builder, gpu_format("STRIDED_%s", side).text, factor->strided);
    if (matrices)
        gpu_operand(builder, gpu_format("raw_%s", side).text, &factor->view, GPU_LOAD | GPU_RAW);
    else
        gpu_operand(builder, side, &factor->view, GPU_LOAD | (vectors ? GPU_LOAD4 : 0));
    gpu_paste_for(builder, matrices ? gpu_matrix_tile_factor_source : gpu_tile_factor_source,
                  (gpu_item){.name = side});
}

static void define_planes(gpu_builder *builder, nn_dtype dtype, int32_t planes)
{
    gpu_use_matrices(builder, planes > 1 ? NN_BF16 : dtype);
    gpu_constant(builder, "PLANES", planes);
    gpu_constant(builder, "LOADS", gpu_dtype_bytes(dtype) / 2);
    if (planes > 1)
        gpu_paste(builder, gpu_planes_source);
}

// Unlike gpu_define_cut's, these factors lie along the depth.
static void define_thin_factor(gpu_builder *builder, const char *side, const gpu_factor *factor,
                               int32_t lines, gpu_tiling tiling)
{
    gpu_constant(builder, gpu_format("LINES_%s", side).text, lines);
    gpu_constant(builder, gpu_format("ALONG_%s", side).text, true);
    gpu_argument(builder, gpu_format("lines_%s", side).text, factor->view.sizes[0]);
    define_factor(builder, side, factor, tiling);
}

void gpu_add_tiles(gpu_builder *builder, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    const gpu_traits *traits = gpu_traits_of(builder);
    nn_dtype type = gpu_register_type(product->a.view.dtype);
    bool software = traits->software;
    bool vectorized = tile->slices <= 4 && gpu_delivers_vectors(product, tiling.splits);
    bool brief = gpu_delivers_briefly(product, tiling.splits);
    gpu_set_threads(builder, gpu_tile_threads(traits, tile));
    gpu_use_shared(builder, gpu_tile_shared_words(traits, tiling, type));
    gpu_constant(builder, "STEP", tile->depth);
    gpu_constant(builder, "STAGES", tiling.stages);
    gpu_constant(builder, "QUAD", gpu_min(tile->depth / 4, 4));
    gpu_define(builder, "STEP_LOOP", software ? "NO_UNROLL" : "UNROLL");
    gpu_constant(builder, "WRITE_BACK_BURST", software ? 1 : brief ? 8 : 4);
    gpu_constant(builder, "BURSTS", vectorized && brief && !software);
    define_types(builder, type, vectorized);
    gpu_cut cut = {tile->rows, tile->columns, tiling.splits, tiling.split_depth,
                   .vectorized = vectorized};
    int64_t groups = gpu_define_cut(builder, product, cut);
    if (tile->matrices)
        define_planes(builder, product->a.view.dtype, tiling.planes);
    gpu_constant(builder, "BLOCKS_a", tile->row_blocks);
    gpu_constant(builder, "BLOCKS_b", tile->column_blocks);
    define_factor(builder, "a", &product->a, tiling);
    define_factor(builder, "b", &product->b, tiling);
    if (product->thin_depth) {
        define_thin_factor(builder, "c", &product->c, tile->rows, tiling);
        define_thin_factor(builder, "d", &product->d, tile->columns, tiling);
    }
    gpu_use_subgroup_sums(builder, product->launch->sums);
    gpu_paste(builder, tile->matrices ? gpu_matrix_tile_run_source : gpu_tile_run_source);
    gpu_finish_part(builder, product->name, groups,
                    2.0 * (double)groups * tile->rows * tile->columns * (double)tiling.split_depth);
}
