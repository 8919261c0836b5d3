// Estimates the time of each way to cut a product, in cycles of one compute unit.
#include "kernels/tiling.h"

#include "kernels/matrices.h"

#include <math.h>

// A compute unit of a present-day GPU, roughly.
#define MULTIPLIES_PER_CYCLE 128.0
#define CACHE_BYTES_PER_CYCLE 32.0
#define MEMORY_BYTES_PER_CYCLE 16.0
#define MATRIX_MULTIPLIES_PER_CYCLE 1200.0
#define SHARED_BYTES_PER_CYCLE 100.0
#define REGISTERS 65536
#define THREAD_REGISTERS 255
#define LOAD_CYCLES 600.0      // until a load arrives
#define SLICE_CYCLES 20.0      // to add one slice's sum from shared memory
#define DISPATCH_CYCLES 5000.0 // for one more dispatch and its barrier

#define RIVAL_FACTOR 3.0        // ways whose estimate is within this of the best are worth timing
#define FOUR_BLOCK_REGISTERS 92 // 64 sums, the vectors that they multiply, and the next step
#define VECTOR_BYTES 16
#define MOST_SPLITS 512
#define SOFTWARE_SPLIT_DEPTH 2048 // keeps a thread within GPU_MAX_ROUNDS

// After the tiles for all devices come those for devices that are not roomy, which hold less in
// each thread, and then those for roomy ones.
#define FIRST_LEAN_TILE 20
#define FIRST_ROOMY_TILE 25

static const gpu_tile tiles[] = {
    {128, 128, 16, 2, 2, 1, false},
    {128, 64, 16, 2, 2, 1, false},
    {64, 64, 16, 1, 1, 1, false},
    {128, 32, 16, 1, 1, 1, false},
    {64, 32, 32, 1, 1, 2, false},
    {32, 32, 64, 1, 1, 4, false},
    {16, 16, 64, 1, 1, 16, false},
    {64, 32, 16, 1, 1, 1, false},
    {16, 16, 32, 1, 1, 8, false},
    {32, 32, 8, 1, 1, 1, false},
    {128, 128, 32, 4, 4, 1, true},
    {128, 128, 32, 4, 2, 1, true},
    {128, 128, 64, 4, 2, 1, true},
    {256, 128, 32, 4, 4, 1, true},
    {256, 64, 32, 4, 4, 1, true},
    {128, 64, 32, 4, 2, 1, true},
    {128, 64, 64, 4, 2, 1, true},
    {64, 64, 64, 2, 2, 1, true},
    {64, 32, 64, 2, 1, 1, true},
    {32, 32, 32, 2, 1, 1, true},
    // From FIRST_LEAN_TILE on.
    {128, 64, 16, 2, 1, 1, false},
    {128, 64, 32, 2, 2, 1, true},
    {64, 64, 32, 2, 1, 1, true},
    {64, 64, 32, 1, 1, 1, true},
    {32, 32, 32, 1, 1, 1, true},
    // From FIRST_ROOMY_TILE on. Deep steps suit products so small that they only wait for loads.
    {32, 16, 128, 1, 1, 8, false},
    {16, 16, 128, 1, 1, 16, false},
    {8, 8, 256, 1, 1, 64, false},
    // Two groups fill a compute unit. Where 128 rows leave the last of them idle, 96 may not.
    {128, 128, 64, 4, 4, 1, true},
    {96, 128, 64, 3, 4, 1, true},
    {192, 64, 64, 3, 4, 1, true},
    {96, 128, 32, 3, 4, 1, true},
    {192, 64, 32, 3, 4, 1, true},
    {128, 128, 16, 4, 4, 1, true},
    {64, 64, 32, 2, 2, 1, true},
};

const int32_t gpu_tile_count = sizeof tiles / sizeof *tiles;

int32_t gpu_tile_threads(const gpu_traits *traits, const gpu_tile *tile)
{
    int32_t sums =
        (tile->matrices ? gpu_sum_registers(traits) : 16) * tile->row_blocks * tile->column_blocks;
    return tile->rows * tile->columns / sums * tile->slices;
}

// First the factors' steps, with a vector of padding in each row; then a block from every thread.
int64_t gpu_tile_shared_words(const gpu_traits *traits, gpu_tiling tiling, nn_dtype dtype)
{
    const gpu_tile *tile = tiling.tile;
    int32_t stages = tiling.stages;
    if (tile->matrices) {
        int64_t halves = (tile->rows + tile->columns) * tile->depth * tiling.planes +
                         GPU_VECTOR_HALVES * (gpu_max(tile->rows, tile->depth) +
                                              gpu_max(tile->columns, tile->depth));
        int64_t rows =
            gpu_tile_threads(traits, tile) / traits->subgroup_size * traits->fragment.rows;
        return gpu_max(stages * halves / 2,
                       rows * (tile->column_blocks * traits->fragment.columns + 8));
    }
    int64_t steps = stages * tile->depth * (tile->rows + tile->columns + 8);
    return gpu_max(steps, 16 * gpu_tile_threads(traits, tile)) * (dtype == NN_F64 ? 2 : 1);
}

// With one block to a thread, shared memory cannot feed the multipliers.
static double plain_step_cycles(const gpu_product *product, const gpu_tile *tile)
{
    double loads = (tile->rows + tile->columns) * tile->depth;
    double share = tile->row_blocks * tile->column_blocks > 1 ? 0.8 : 0.55;
    double arithmetic =
        tile->rows * tile->columns * tile->depth / share + loads * (2 + product->locate_cost / 4.0);
    return fmax(arithmetic / MULTIPLIES_PER_CYCLE, 4 * loads / CACHE_BYTES_PER_CYCLE);
}

// Shared memory is written once, and read by each subgroup that needs a line.
static double matrix_step_cycles(gpu_fragment shape, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    double multiplies = tile->rows * tile->columns * tile->depth * tiling.planes;
    double bytes = 2 * tiling.planes * (tile->rows + tile->columns) * tile->depth;
    double reads =
        2 * multiplies *
        (1.0 / (tile->row_blocks * shape.rows) + 1.0 / (tile->column_blocks * shape.columns));
    double busiest =
        fmax(multiplies * (tiling.planes + 1) / 2 / MATRIX_MULTIPLIES_PER_CYCLE,
             fmax((bytes + reads) / SHARED_BYTES_PER_CYCLE, bytes / CACHE_BYTES_PER_CYCLE));
    return busiest + bytes / 16 * product->locate_cost / MULTIPLIES_PER_CYCLE;
}

// A step of a group that has nothing to overlap with. Its loads come after each other, as do the
// matrix tile's multiplications and copies.
static double lone_step_cycles(const gpu_tile *tile, double busy_cycles)
{
    if (tile->matrices)
        return LOAD_CYCLES + 1.3 * busy_cycles;
    double bytes = 4 * (tile->rows + tile->columns) * tile->depth;
    return 0.75 * LOAD_CYCLES + 0.5 * (busy_cycles + bytes / CACHE_BYTES_PER_CYCLE);
}

static double likely_registers(const gpu_tile *tile)
{
    int32_t blocks = tile->row_blocks * tile->column_blocks;
    if (tile->matrices)
        return fmin(64 + 12 * blocks + 0.5 * tile->depth, THREAD_REGISTERS);
    return blocks > 1 ? 128 : 64;
}

static double tiled_cycles(const gpu_traits *traits, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    int32_t blocks = tile->row_blocks * tile->column_blocks;
    double groups = (double)(product->batches * tiling.splits) *
                    (double)gpu_divide_up(product->rows, tile->rows) *
                    (double)gpu_divide_up(product->columns, tile->columns);
    double turns = ceil(groups / traits->compute_units);
    double resident = floor(REGISTERS / (gpu_tile_threads(traits, tile) * likely_registers(tile)));
    double step = tile->matrices ? matrix_step_cycles(traits->fragment, product, tiling)
                                 : plain_step_cycles(product, tile);
    double steps = (double)gpu_divide_up(tiling.split_depth, tile->depth);
    double waves = ceil(turns / resident);
    double cycles = steps * fmax(turns * step, waves * lone_step_cycles(tile, step)) +
                    waves * LOAD_CYCLES * (1 + (tile->matrices ? tile->row_blocks : blocks)) +
                    waves * SLICE_CYCLES * tile->slices +
                    turns * 4 * tile->rows * tile->columns / CACHE_BYTES_PER_CYCLE;
    if (tiling.splits == 1)
        return cycles;
    double partial_bytes = 4.0 * (double)(tiling.splits * product->batches) *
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

// A step on its way from the buffer, with its addresses. There are more if it comes by the element.
static int32_t fetch_registers(const gpu_factor *factor, int32_t elements)
{
    int32_t bytes = gpu_dtype_bytes(factor->view.dtype);
    return factor->run * bytes >= VECTOR_BYTES ? elements * (bytes + 2) / 4 : 3 * elements;
}

// Whether the tile is made of whole fragments, its copying divides evenly among its threads, and
// they have the registers for it.
static bool suits_fragments(const gpu_traits *traits, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    gpu_fragment shape = traits->fragment;
    int32_t threads = gpu_tile_threads(traits, tile);
    if (tile->rows < tile->row_blocks * shape.rows ||
        tile->columns < tile->column_blocks * shape.columns || tile->depth < shape.depth ||
        tile->rows * tile->depth % (GPU_VECTOR_HALVES * threads) ||
        tile->columns * tile->depth % (GPU_VECTOR_HALVES * threads) ||
        tile->column_blocks * gpu_sum_registers(traits) < 4)
        return false;
    int32_t sums = tile->row_blocks * tile->column_blocks * gpu_sum_registers(traits);
    int32_t fetched = fetch_registers(&product->a, tile->rows * tile->depth / threads) +
                      fetch_registers(&product->b, tile->columns * tile->depth / threads);
    int32_t factors = gpu_factor_registers(traits, tile->column_blocks) * tiling.planes;
    return gpu_can_hold(traits, sums + fetched + factors);
}

// Tiles for fewer threads than the device likes are there for the devices that have no more.
static bool suits_threads(const gpu_traits *traits, const gpu_tile *tile, nn_dtype dtype)
{
    int32_t blocks = tile->row_blocks * tile->column_blocks;
    if (blocks == 1)
        return gpu_tile_threads(traits, tile) == gpu_usual_threads(traits) || dtype == NN_F64;
    return dtype != NN_F64 && (blocks < 4 || gpu_can_hold(traits, FOUR_BLOCK_REGISTERS));
}

// How many planes a factor has on the matrix units; 0 if they cannot take it.
static int32_t planes_for(const gpu_traits *traits, const gpu_product *product)
{
    nn_dtype dtype = product->a.view.dtype;
    if (dtype == NN_F32 && traits->strong_matrices && gpu_has_matrices(traits, NN_BF16))
        return product->launch->rough_products ? 2 : 3;
    return gpu_has_matrices(traits, dtype);
}

static int32_t stages_for(const gpu_traits *traits, const gpu_product *product, gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    nn_dtype dtype = product->a.view.dtype;
    bool suits = tile->matrices ? tiling.planes && suits_fragments(traits, product, tiling)
                                : !product->thin_depth && suits_threads(traits, tile, dtype);
    if (!suits || gpu_tile_threads(traits, tile) > gpu_usual_threads(traits))
        return 0;
    // Not to the last byte, of which NVIDIA's OpenCL may want a few for itself.
    tiling.stages = 2;
    if (4 * gpu_tile_shared_words(traits, tiling, dtype) < gpu_modest_shared_bytes(traits))
        return 2;
    tiling.stages = 1;
    return 4 * gpu_tile_shared_words(traits, tiling, dtype) <= traits->shared_bytes;
}

// ---- Choosing -----------------------------------------------------------------------------------

// The ways with the best estimates, best first.
typedef struct shortlist {
    int32_t count;
    gpu_tiling ways[GPU_MAX_WAYS];
    double cycles[GPU_MAX_WAYS];
} shortlist;

static void consider(shortlist *list, gpu_tiling tiling, double cycles)
{
    for (int32_t i = 0; i < list->count; i++)
        if (list->ways[i].tile == tiling.tile && list->ways[i].splits == tiling.splits)
            return;
    if (list->count == GPU_MAX_WAYS && cycles >= list->cycles[GPU_MAX_WAYS - 1])
        return;
    list->count += list->count < GPU_MAX_WAYS;
    int32_t place = list->count - 1;
    for (; place > 0 && cycles < list->cycles[place - 1]; place--) {
        list->ways[place] = list->ways[place - 1];
        list->cycles[place] = list->cycles[place - 1];
    }
    list->ways[place] = tiling;
    list->cycles[place] = cycles;
}

static gpu_tiling cut_into(gpu_tiling tiling, int64_t depth, int64_t splits)
{
    int64_t steps = gpu_divide_up(depth, tiling.tile->depth);
    tiling.split_depth = gpu_divide_up(steps, splits) * tiling.tile->depth;
    tiling.splits = gpu_divide_up(depth, tiling.split_depth);
    return tiling;
}

// Considers the tile with its best number of splits, with half as many, and with twice as many.
static void consider_tile(shortlist *list, const gpu_traits *traits, const gpu_product *product,
                          const gpu_tile *tile)
{
    gpu_tiling tiling = {.tile = tile, .planes = planes_for(traits, product)};
    tiling.stages = stages_for(traits, product, tiling);
    int64_t fewest = traits->software ? gpu_divide_up(product->depth, SOFTWARE_SPLIT_DEPTH) : 1;
    int64_t results = product->batches * product->rows * product->columns;
    int64_t most = gpu_min(gpu_min(MOST_SPLITS, gpu_divide_up(product->depth, tile->depth)),
                           gpu_max(traits->max_buffer_bytes / 16 / results, 1));
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t splits = fewest; tiling.stages && splits <= most; splits += 1 + splits / 16) {
        double cycles = tiled_cycles(traits, product, cut_into(tiling, product->depth, splits));
        if (cycles < least) {
            least = cycles;
            best = splits;
        }
    }
    const int64_t counts[] = {best, gpu_max(best / 2, fewest), gpu_min(2 * best, most)};
    for (int i = 0; best && i < 3; i++) {
        tiling = cut_into(tiling, product->depth, counts[i]);
        consider(list, tiling, tiled_cycles(traits, product, tiling));
    }
}

static gpu_phrase name_of(gpu_tiling tiling)
{
    const gpu_tile *tile = tiling.tile;
    if (!tile)
        return gpu_format("reduction");
    return gpu_format("%s %dx%dx%d by %dx%d in %d", tile->matrices ? "matrix" : "plain", tile->rows,
                      tile->columns, tile->depth, tile->row_blocks, tile->column_blocks,
                      (int)tiling.splits);
}

static void consider_tiles(shortlist *list, const gpu_traits *traits, const gpu_product *product)
{
    for (int32_t i = 0; i < gpu_tile_count; i++)
        if (i < FIRST_LEAN_TILE || (i >= FIRST_ROOMY_TILE) == traits->roomy)
            consider_tile(list, traits, product, &tiles[i]);
}

bool gpu_has_tile(const gpu_traits *traits, const gpu_product *product)
{
    shortlist list = {0};
    consider_tiles(&list, traits, product);
    return list.count > 0;
}

gpu_tiling gpu_choose_tiling(const gpu_traits *traits, const gpu_product *product)
{
    shortlist list = {0};
    if (traits->forced_tile > 0 && traits->forced_tile <= gpu_tile_count)
        consider_tile(&list, traits, product, &tiles[traits->forced_tile - 1]);
    if (list.count)
        return list.ways[0];
    consider(&list, (gpu_tiling){0},
             product->thin_depth ? INFINITY : reduction_cycles(traits, product));
    consider_tiles(&list, traits, product);
    if (!gpu_is_tuned(traits) || product->launch->sums) // whose number follows from the tile
        return list.ways[0];

    gpu_phrase names[GPU_MAX_WAYS];
    int32_t count = 0;
    for (; count < list.count && list.cycles[count] <= RIVAL_FACTOR * list.cycles[0]; count++)
        names[count] = name_of(list.ways[count]);
    int32_t fused = product->launch->epilogue->instruction_count;
    const char *dtype =
        product->launch->rough_products ? "tf32" : gpu_dtype_name(product->a.view.dtype);
    gpu_phrase problem =
        gpu_format("%s %s %ldx%ldx%ldx%ld %c%c +%d", product->name, dtype, (long)product->batches,
                   (long)product->rows, (long)product->columns, (long)product->depth,
                   "ck"[product->a.along_depth], "ck"[product->b.along_depth], fused);
    return list.ways[gpu_choose(traits, &problem, names, count)];
}
