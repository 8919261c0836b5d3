// Estimates the time of each way to cut a product, in cycles of one compute unit.
#include "kernels/tiling.h"

#include <math.h>

// A compute unit of a present-day GPU, roughly.
#define MULTIPLIES_PER_CYCLE 128.0
#define CACHE_BYTES_PER_CYCLE 32.0
#define MEMORY_BYTES_PER_CYCLE 16.0
#define REGISTERS 65536
#define LOAD_CYCLES 600.0      // until a load arrives
#define DISPATCH_CYCLES 5000.0 // for one more dispatch and its barrier

#define MOST_PIECES 512
#define SOFTWARE_PIECE_DEPTH 2048 // keeps a thread within GPU_MAX_ROUNDS

static const gpu_tile tiles[] = {
    {128, 128, 16, 2, 2, 1}, {128, 64, 16, 2, 2, 1}, {64, 64, 16, 1, 1, 1},  {128, 32, 16, 1, 1, 1},
    {64, 32, 32, 1, 1, 2},   {32, 32, 64, 1, 1, 4},  {16, 16, 64, 1, 1, 16}, {64, 32, 16, 1, 1, 1},
    {16, 16, 32, 1, 1, 8},   {32, 32, 8, 1, 1, 1},
};

int32_t gpu_tile_threads(const gpu_tile *tile)
{
    return tile->rows * tile->columns / (16 * tile->row_blocks * tile->column_blocks) *
           tile->slices;
}

// First the factors' steps, with a vector of padding in each row; then a block from every thread.
int64_t gpu_tile_shared_words(const gpu_tile *tile, nn_dtype dtype, int32_t stages)
{
    int64_t steps = stages * tile->depth * (tile->rows + tile->columns + 8);
    return gpu_max(steps, 16 * gpu_tile_threads(tile)) * (dtype == NN_F64 ? 2 : 1);
}

static double tiled_cycles(const gpu_traits *traits, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    int32_t blocks = tile->row_blocks * tile->column_blocks;
    double groups = (double)(product->batches * tiling.pieces) *
                    (double)gpu_divide_up(product->rows, tile->rows) *
                    (double)gpu_divide_up(product->columns, tile->columns);
    double turns = ceil(groups / traits->compute_units);
    double resident = REGISTERS / (gpu_tile_threads(tile) * (blocks > 1 ? 128.0 : 64.0));

    // With one block to a thread, shared memory cannot feed the multipliers.
    double loads = (tile->rows + tile->columns) * tile->depth;
    double arithmetic = tile->rows * tile->columns * tile->depth / (blocks > 1 ? 0.8 : 0.55) +
                        loads * (2 + product->locate_cost / 4.0);
    double step = fmax(arithmetic / MULTIPLIES_PER_CYCLE, 4 * loads / CACHE_BYTES_PER_CYCLE);
    double steps = (double)gpu_divide_up(tiling.piece_depth, tile->depth);
    double waves = ceil(turns / resident);
    double cycles = steps * fmax(turns * step, waves * (LOAD_CYCLES + step / 2)) +
                    waves * LOAD_CYCLES * (1 + blocks) +
                    turns * 4 * tile->rows * tile->columns / CACHE_BYTES_PER_CYCLE;
    if (tiling.pieces == 1)
        return cycles;
    double partial_bytes = 4.0 * (double)(tiling.pieces * product->batches) *
                           (double)product->rows * (double)product->columns;
    return cycles + DISPATCH_CYCLES +
           2 * partial_bytes / MEMORY_BYTES_PER_CYCLE / traits->compute_units;
}

static double reduction_cycles(const gpu_traits *traits, const gpu_product *product)
{
    double terms = (double)(product->batches * product->rows) * (double)product->columns *
                   (double)(product->depth + 2);
    return 2 * LOAD_CYCLES + fmin((double)product->depth / 32 * LOAD_CYCLES, DISPATCH_CYCLES) +
           terms * (24 + product->locate_cost) / MULTIPLIES_PER_CYCLE / traits->compute_units;
}

// Tiles for fewer threads than the device likes are there for the devices that have no more.
static int32_t stages_for(const gpu_traits *traits, const gpu_tile *tile, nn_dtype dtype)
{
    int32_t threads = gpu_tile_threads(tile);
    int32_t usual = gpu_usual_threads(traits);
    bool large = tile->row_blocks * tile->column_blocks > 1;
    if (threads > usual || (threads < usual && !large && dtype != NN_F64) ||
        (large && dtype == NN_F64))
        return 0;
    int32_t stages = 2;
    while (stages && 4 * gpu_tile_shared_words(tile, dtype, stages) > traits->shared_bytes)
        stages--;
    return stages;
}

gpu_tiling gpu_choose_tiling(const gpu_traits *traits, const gpu_product *product)
{
    gpu_tiling best = {0};
    double least = reduction_cycles(traits, product);
    int64_t fewest = traits->software ? gpu_divide_up(product->depth, SOFTWARE_PIECE_DEPTH) : 1;
    int64_t results = product->batches * product->rows * product->columns;
    int64_t most = gpu_min(MOST_PIECES, gpu_max(traits->max_buffer_bytes / 16 / results, 1));
    for (const gpu_tile *tile = tiles; tile < tiles + sizeof tiles / sizeof *tiles; tile++) {
        gpu_tiling tiling = {.tile = tile,
                             .stages = stages_for(traits, tile, product->a.view.dtype)};
        int64_t steps = gpu_divide_up(product->depth, tile->depth);
        for (int64_t pieces = fewest; tiling.stages && pieces <= gpu_min(steps, most);
             pieces += 1 + pieces / 16) {
            tiling.piece_depth = gpu_divide_up(steps, pieces) * tile->depth;
            tiling.pieces = gpu_divide_up(product->depth, tiling.piece_depth);
            double cycles = tiled_cycles(traits, product, tiling);
            if (cycles < least) {
                least = cycles;
                best = tiling;
            }
        }
    }
    return best;
}
