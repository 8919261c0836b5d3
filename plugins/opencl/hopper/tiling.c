// Estimates the time of each way to cut a product, in cycles of one compute unit.
#include "hopper/tiling.h"

#include <math.h>

#define RING_BYTES (192 * 1024)
#define MOST_STAGES 8
#define MOST_SUMS 128    // of a thread's 255 registers
#define MOST_FETCHED 32  // more, by the epilogue
#define TRAY_VECTORS 8   // for each lane
#define LONG_EPILOGUE 40 // instructions, too many to repeat for all of those
#define MOST_SPLITS 264

// What one unit of an H200 does in a cycle while all are busy.
#define MULTIPLIES_PER_CYCLE 1900.0
#define PLAIN_MULTIPLIES_PER_CYCLE 90.0 // in f32, by the shared kernels
#define CACHE_BYTES_PER_CYCLE 50.0
#define MEMORY_BYTES_PER_CYCLE 16.0
#define INSTRUCTIONS_PER_CYCLE 80.0
#define LOAD_CYCLES 700.0 // until one arrives
#define DISPATCH_CYCLES 6000.0
#define COPY_CYCLES 20.0 // for a loader to start one, before its $locate

// Below these, the shared kernels win: they start sooner, and share dispatches.
#define LEAST_MULTIPLIES 1e8
#define LEAST_SIDE 16

static const hopper_tile tiles[HOPPER_TILE_COUNT] = {
    {128, 256, false}, {128, 192, false}, {256, 128, false}, {128, 128, false},
    {256, 64, false},  {128, 64, false},  {128, 128, true},  {64, 128, true},
};

int32_t hopper_plane_count(const gpu_product *product)
{
    return product->a.view.dtype != NN_F32 ? 1 : product->launch->rough_products ? 2 : 3;
}

int64_t hopper_plane_bytes(const gpu_product *product)
{
    int64_t rows = product->b.along_depth ? product->columns : product->depth;
    int64_t length = product->b.along_depth ? product->depth : product->columns;
    int32_t planes = hopper_plane_count(product);
    return planes == 1 ? 0
                       : product->batches * rows * gpu_divide_up(length, HOPPER_SIDE) *
                             HOPPER_SIDE * planes * 2;
}

int32_t hopper_stage_bytes(const gpu_product *product, const hopper_tile *tile)
{
    return HOPPER_SIDE * (tile->rows * gpu_dtype_bytes(product->a.view.dtype) +
                          tile->columns * 2 * hopper_plane_count(product));
}

int32_t hopper_stage_count(const gpu_product *product, const hopper_tile *tile)
{
    return (int32_t)gpu_min(RING_BYTES / hopper_stage_bytes(product, tile), MOST_STAGES);
}

// Three planes need them twice: on the units, and off them.
int32_t hopper_sum_count(const gpu_product *product, const hopper_tile *tile)
{
    int32_t threads = (tile->turns ? 1 : 2) * HOPPER_TEAM_THREADS;
    return tile->rows * tile->columns / threads * (hopper_plane_count(product) == 3 ? 2 : 1);
}

// A team splits only one block of f32.
static bool fits(const gpu_product *product, const hopper_tile *tile)
{
    return hopper_sum_count(product, tile) <= MOST_SUMS &&
           (hopper_plane_count(product) == 1 || (tile->rows == 2 * HOPPER_SIDE && !tile->turns));
}

// The registers into which the epilogue loads, for four results. A bias is the same for many.
static int32_t fetched_registers(const gpu_product *product, hopper_tiling tiling)
{
    const nn_program *epilogue = product->launch->epilogue;
    int32_t registers = 0;
    for (int32_t i = 0; tiling.splits == 1 && i < epilogue->instruction_count; i++) {
        if (epilogue->instructions[i]->opcode != NN_INSTR_LOAD)
            continue;
        const nn_view *view = epilogue->views[epilogue->instructions[i]->number.integer];
        registers += view->strides[view->rank - 2] ? gpu_dtype_bytes(view->dtype) : 0;
    }
    return registers;
}

int32_t hopper_burst(const gpu_product *product, hopper_tiling tiling)
{
    int32_t held =
        hopper_sum_count(product, tiling.tile) / (hopper_plane_count(product) == 3 ? 2 : 1);
    bool brief = tiling.splits > 1 || product->launch->epilogue->instruction_count <= LONG_EPILOGUE;
    int32_t burst = brief ? TRAY_VECTORS : TRAY_VECTORS / 2;
    while (burst > 1 &&
           held + burst * fetched_registers(product, tiling) > MOST_SUMS + MOST_FETCHED)
        burst /= 2;
    return burst;
}

// ---- Estimates ----------------------------------------------------------------------------------

static double step_cycles(const gpu_product *product, const hopper_tile *tile)
{
    int32_t planes = hopper_plane_count(product);
    double multiplies = planes * (planes + 1) / 2.0 * tile->rows * tile->columns * HOPPER_SIDE;
    double splitting = planes == 1 ? 0 : planes * 150;
    double bytes = hopper_stage_bytes(product, tile);
    double copies = bytes / 16 / HOPPER_TEAM_THREADS;
    double locating = 2.0 * product->locate_cost * tile->rows / 16;
    return fmax(multiplies / MULTIPLIES_PER_CYCLE + splitting,
                fmax(bytes / CACHE_BYTES_PER_CYCLE, copies * COPY_CYCLES + locating));
}

// With both teams at work.
static double epilogue_cycles(const gpu_product *product, hopper_tiling tiling)
{
    double instructions = tiling.splits > 1 ? 2 : product->launch->epilogue->instruction_count;
    double results = tiling.tile->rows * tiling.tile->columns;
    double bursts = results / (2 * HOPPER_TEAM_THREADS * 4 * hopper_burst(product, tiling));
    return 400 + results * (instructions + 8) / INSTRUCTIONS_PER_CYCLE +
           (fetched_registers(product, tiling) ? bursts * LOAD_CYCLES : 0);
}

static double passing_cycles(const gpu_traits *traits, int64_t bytes)
{
    return bytes ? DISPATCH_CYCLES + (double)bytes / MEMORY_BYTES_PER_CYCLE / traits->compute_units
                 : 0;
}

// Beside the other team's products, an epilogue takes four times as long as with both teams.
static double cycles_of(const gpu_traits *traits, const gpu_product *product, hopper_tiling tiling)
{
    const hopper_tile *tile = tiling.tile;
    int64_t count = product->batches * tiling.splits * gpu_divide_up(product->rows, tile->rows) *
                    gpu_divide_up(product->columns, tile->columns);
    double rounds = (double)gpu_divide_up(count, traits->compute_units);
    double multiplying = (double)tiling.split_depth / HOPPER_SIDE * step_cycles(product, tile);
    double writing = epilogue_cycles(product, tiling);
    double cycles = tile->turns ? (rounds - 1) * fmax(multiplying + writing / 2,
                                                      multiplying / 2 + 2 * writing) +
                                      multiplying + 2 * writing
                                : rounds * (multiplying + writing);
    return cycles + passing_cycles(traits, gpu_split_bytes(product, tiling.splits));
}

// ---- Choosing -----------------------------------------------------------------------------------

static double multiply_count(const gpu_product *product)
{
    return (double)(product->batches * product->rows) * (double)product->columns *
           (double)product->depth;
}

static bool can_take(const gpu_traits *traits, const gpu_product *product)
{
    nn_dtype dtype = product->a.view.dtype;
    if (dtype == NN_F32)
        return product->a.run >= 4 && hopper_plane_bytes(product) <= traits->max_buffer_bytes / 2;
    return dtype != NN_F64 && product->a.run >= 8 && product->b.run >= 8 &&
           (!product->thin_depth || (product->c.run >= 8 && product->d.run >= 8));
}

static bool is_worth(const gpu_traits *traits, const gpu_product *product, double cycles)
{
    double plain = multiply_count(product) / PLAIN_MULTIPLIES_PER_CYCLE / traits->compute_units;
    return hopper_plane_count(product) == 1 ||
           cycles + passing_cycles(traits, 2 * hopper_plane_bytes(product)) < plain;
}

hopper_tiling hopper_choose_tiling(const gpu_traits *traits, const gpu_product *product)
{
    hopper_tiling best = {0};
    bool large = multiply_count(product) >= LEAST_MULTIPLIES &&
                 gpu_min(gpu_min(product->rows, product->columns), product->depth) >= LEAST_SIDE;
    if (!can_take(traits, product) || !(large || traits->forced_tile))
        return best;
    int32_t forced = traits->forced_tile - GPU_FIRST_ENGINE_TILE;
    bool insists = forced >= 0 && forced < HOPPER_TILE_COUNT && fits(product, &tiles[forced]);
    int64_t steps = gpu_divide_up(product->depth, HOPPER_SIDE);
    int64_t results = product->batches * product->rows * product->columns;
    int64_t most = gpu_min(gpu_min(MOST_SPLITS, steps), traits->max_buffer_bytes / 16 / results);
    double least = INFINITY;
    for (const hopper_tile *tile = tiles; tile < tiles + HOPPER_TILE_COUNT; tile++) {
        if (!fits(product, tile) || (insists && tile != &tiles[forced]))
            continue;
        for (int64_t splits = 1; splits <= gpu_max(most, 1); splits++) {
            int64_t split_depth = gpu_divide_up(steps, splits) * HOPPER_SIDE;
            hopper_tiling tiling = {tile, gpu_divide_up(product->depth, split_depth), split_depth};
            double cycles = cycles_of(traits, product, tiling);
            if (cycles < least) {
                least = cycles;
                best = tiling;
            }
        }
    }
    return traits->forced_tile || is_worth(traits, product, least) ? best : (hopper_tiling){0};
}
