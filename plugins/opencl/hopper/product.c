// Turns a product into parts for hopper_product.cl, and for hopper_planes.cl before it.
#include "dialect_sources.h"
#include "hopper/tiling.h"

#define TRAY_BYTES (32 * 1024)
#define SIGNAL_BYTES 256

// ---- The planes of f32's factor b ---------------------------------------------------------------

static int64_t plane_rows(const gpu_product *product)
{
    return product->b.along_depth ? product->columns : product->depth;
}

static int64_t piece_count(const gpu_product *product)
{
    return gpu_divide_up(product->b.along_depth ? product->depth : product->columns, HOPPER_SIDE);
}

// They follow the sums of the splits in the workspace.
static nn_view planes_of(const gpu_product *product, int64_t splits)
{
    return gpu_scratch(product->launch, NN_BF16, gpu_split_bytes(product, splits),
                       hopper_plane_bytes(product) / 2);
}

static void define_planes(gpu_builder *builder, const gpu_product *product)
{
    gpu_divisor(builder, "plane_rows", plane_rows(product));
    gpu_divisor(builder, "pieces", piece_count(product));
    gpu_paste(builder, gpu_split_source);
    gpu_paste(builder, gpu_hopper_planes_source);
}

static void add_planes(gpu_builder *builder, const gpu_product *product, const nn_view *planes)
{
    bool vectors = product->b.run >= 4;
    int64_t count = product->batches * plane_rows(product) * piece_count(product) * HOPPER_SIDE;
    gpu_constant(builder, "PLANES", hopper_plane_count(product));
    gpu_constant(builder, "ALONG_b", product->b.along_depth);
    gpu_constant(builder, "VECTORS", vectors);
    gpu_argument(builder, "lines_a", product->rows);
    gpu_argument(builder, "lines_b", product->columns);
    gpu_operand(builder, "b", &product->b.view, GPU_LOAD | (vectors ? GPU_LOAD4 : 0));
    gpu_operand(builder, "planes", planes, GPU_RAW | GPU_STORE4);
    product->define_factors(builder, product);
    define_planes(builder, product);
    gpu_paste(builder, gpu_hopper_planes_fill_source);
    gpu_finish_elements(builder, "planes", count / 4, 20 * (double)count);
}

// ---- The product --------------------------------------------------------------------------------

// The loaders hold their lines' addresses, and can have all that the sums leave over.
static int32_t loader_registers(const gpu_product *product, const hopper_tile *tile)
{
    return hopper_sum_count(product, tile) <= 64 ? 120 : hopper_plane_count(product) > 1 ? 72 : 88;
}

static void define_thin(gpu_builder *builder, const gpu_product *product, const hopper_tile *tile)
{
    gpu_operand(builder, "raw_c", &product->c.view, GPU_RAW);
    gpu_operand(builder, "raw_d", &product->d.view, GPU_RAW);
    hopper_define_multiply(builder, "multiply_along",
                           (hopper_multiply){.dtype = product->d.view.dtype,
                                             .columns = tile->columns,
                                             .left_along = true,
                                             .right_along = true});
    gpu_paste(builder, gpu_hopper_product_thin_source);
}

static void add(gpu_builder *builder, const gpu_product *product)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    hopper_tiling tiling = hopper_choose_tiling(traits, product);
    const hopper_tile *tile = tiling.tile;
    int32_t planes = hopper_plane_count(product);
    nn_view b = planes > 1 ? planes_of(product, tiling.splits) : product->b.view;
    if (planes > 1)
        add_planes(builder, product, &b);

    int32_t stages = hopper_stage_count(product, tile);
    hopper_use_teams(builder, loader_registers(product, tile),
                     stages * hopper_stage_bytes(product, tile) + TRAY_BYTES + SIGNAL_BYTES);
    bool vectorized = gpu_delivers_vectors(product, tiling.splits);
    gpu_cut cut = {tile->rows,         tile->columns, tiling.splits,
                   tiling.split_depth, vectorized,    .staged = vectorized && tiling.splits == 1};
    int64_t count = gpu_define_cut(builder, product, cut);
    int64_t groups = gpu_min(count, traits->compute_units);
    gpu_argument(builder, "tiles", count);
    gpu_argument(builder, "groups", groups);
    gpu_constant(builder, "PLANES", planes);
    gpu_constant(builder, "STAGES", stages);
    gpu_constant(builder, "TURNS", tile->turns);
    gpu_constant(builder, "IS_STAGED", cut.staged);
    gpu_constant(builder, "BURST", hopper_burst(product, tiling));
    gpu_operand(builder, "raw_a", &product->a.view, GPU_RAW);
    gpu_operand(builder, "raw_b", &b, GPU_RAW);
    hopper_define_multiply(builder, "multiply",
                           (hopper_multiply){.dtype = b.dtype,
                                             .columns = tile->columns,
                                             .left_held = planes > 1,
                                             .left_along = product->a.along_depth,
                                             .right_along = product->b.along_depth});
    if (planes > 1)
        define_planes(builder, product);
    gpu_paste(builder, gpu_hopper_product_source);
    if (product->thin_depth)
        define_thin(builder, product, tile);
    gpu_paste(builder,
              planes > 1 ? gpu_hopper_product_floats_source : gpu_hopper_product_halves_source);
    gpu_paste(builder, gpu_hopper_product_run_source);
    hopper_finish(builder, product->name, groups,
                  planes * (planes + 1.0) * (double)count * tile->rows * tile->columns *
                      (double)tiling.split_depth);
}

static int64_t count_splits(const gpu_traits *traits, const gpu_product *product)
{
    return hopper_choose_tiling(traits, product).splits;
}

static int64_t count_sums(const gpu_traits *traits, const gpu_product *product)
{
    (void)traits;
    return product->batches * gpu_divide_up(product->rows, HOPPER_SIDE);
}

const gpu_product_engine hopper_products = {.name = "wgmma",
                                            .tile_count = HOPPER_TILE_COUNT,
                                            .count_splits = count_splits,
                                            .own_bytes = hopper_plane_bytes,
                                            .add = add,
                                            .count_sums = count_sums};
