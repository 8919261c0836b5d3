// Chooses attention's tiles, and lays out their shared memory.
#include "kernels/attention_tiling.h"

#include "kernels/matrices.h"

#define MOST_DEPTH 128 // of a chunk; beyond it, a thread's sums outgrow its registers
#define LEAST_DEPTH 32
#define MOST_OWN 64
#define LEAST_ROWS 16
#define WORD_BITS 32

typedef gpu_attention_tiling tiling;

typedef struct problem {
    const gpu_traits *traits;
    const gpu_attention *work;
    gpu_attention_side side;
} problem;

nn_shape gpu_attention_own_sizes(const gpu_attention *work, gpu_attention_side side)
{
    const int64_t *sizes = (side == GPU_ATTENTION_KEYS ? work->k : work->q)->sizes;
    bool sums = side == GPU_ATTENTION_QUERIES && work->ds;
    return NN_SHAPE(sums ? work->ds->sizes[0] : sizes[GPU_BATCH], sizes[GPU_TIME], sizes[GPU_HEAD]);
}

static int64_t count_groups(const problem *self, int64_t own)
{
    nn_shape rows = gpu_attention_own_sizes(self->work, self->side);
    return rows.sizes[GPU_BATCH] * rows.sizes[GPU_HEAD] * gpu_divide_up(rows.sizes[GPU_TIME], own);
}

static bool fills_device(const problem *self, int64_t own)
{
    return count_groups(self, own) >= INT64_C(2) * self->traits->compute_units;
}

static int64_t count_operands(const problem *self)
{
    return self->side == GPU_ATTENTION_FORWARD ? 1 : 2;
}

static int64_t count_results(const problem *self)
{
    return self->side == GPU_ATTENTION_KEYS ? 2 : 1;
}

// ---- Shared memory ------------------------------------------------------------------------------

// A row is padded to whole fragments, and until a subgroup's rows have a vector for every lane.
static int64_t depth_unit(const gpu_traits *traits, gpu_attention_method method)
{
    gpu_fragment shape = traits->fragment;
    if (method == GPU_ATTENTION_PLAIN)
        return 4 * GPU_ROW_THREADS;
    return gpu_max(gpu_max(shape.columns, shape.depth),
                   GPU_VECTOR_HALVES * traits->subgroup_size / shape.rows);
}

// Cuts the rows into equal chunks, of about `most` elements or fewer.
static tiling with_chunks(const problem *self, tiling tiles, int64_t most)
{
    int64_t of_keys = self->work->k->sizes[GPU_DEPTH];
    int64_t of_values = self->work->v->sizes[GPU_DEPTH];
    int64_t widest = gpu_max(of_keys, of_values);
    int64_t unit = depth_unit(self->traits, tiles.method);
    const int64_t of_results[] = {[GPU_ATTENTION_FORWARD] = of_values,
                                  [GPU_ATTENTION_QUERIES] = of_keys,
                                  [GPU_ATTENTION_KEYS] = widest};
    tiles.depth = gpu_divide_up(widest, gpu_divide_up(widest, most) * unit) * unit;
    tiles.chunks = gpu_divide_up(widest, tiles.depth);
    tiles.slices = gpu_divide_up(of_results[self->side], tiles.depth);
    return tiles;
}

// Every thread draws a word of the dropout's bits, unless those would be fewer than a fragment's
// columns.
static int64_t bits_of_a_word(const problem *self, const tiling *tiles)
{
    int64_t keys = self->side == GPU_ATTENTION_KEYS ? tiles->own : tiles->step;
    int64_t even = gpu_max(tiles->own * tiles->step / tiles->threads, LEAST_ROWS);
    return gpu_min(even, gpu_min(keys, WORD_BITS));
}

// An odd pitch spreads a column of vectors over all banks of shared memory.
static tiling laid_out(const problem *self, tiling tiles)
{
    const gpu_attention *work = self->work;
    bool is_plain = tiles.method == GPU_ATTENTION_PLAIN;
    int64_t vector = is_plain ? 4 : GPU_VECTOR_HALVES;
    tiles.vectors = tiles.depth / vector;
    tiles.result_vectors = tiles.planes > 1 ? tiles.depth / 4 : tiles.vectors;
    tiles.pitch = tiles.vectors + 1;
    tiles.weight_pitch =
        tiles.method == GPU_ATTENTION_REGISTERS ? 0 : tiles.step / vector + 1 + is_plain;
    tiles.bits = bits_of_a_word(self, &tiles);

    int64_t own_tile = tiles.planes * tiles.own * tiles.pitch;
    int64_t streamed_tile = tiles.planes * tiles.step * tiles.pitch;
    int64_t queries = self->side == GPU_ATTENTION_KEYS ? tiles.step : tiles.own;
    int64_t statistics = !work->dy ? 0 : work->mask || work->bias ? 3 : 2;
    tiles.own_second = tiles.holds ? 0 : own_tile;
    tiles.streamed_first = count_operands(self) * tiles.own_second;
    tiles.streamed_second = tiles.streamed_first + streamed_tile;
    tiles.statistics = tiles.streamed_second + streamed_tile;
    tiles.kept = tiles.statistics + queries * statistics / 4;
    int64_t end = tiles.kept + (work->stream ? tiles.own * tiles.step / tiles.bits / 4 : 0);
    tiles.stage = (tiles.stages - 1) * (end - tiles.streamed_first);
    tiles.weights = end + tiles.stage;
    tiles.shared = gpu_max(tiles.weights + tiles.own * tiles.weight_pitch,
                           gpu_max(own_tile, tiles.own * (tiles.result_vectors + 1)));
    return tiles;
}

static bool fits_in_group(const problem *self, const tiling *tiles)
{
    return 16 * tiles->shared <= self->traits->shared_bytes &&
           gpu_max(tiles->own, tiles->step) <= tiles->threads &&
           tiles->threads <= self->traits->max_threads;
}

// ---- With weights that pass through shared memory -----------------------------------------------

// Four rows a thread read shared memory the least, but take over 200 registers. More threads win
// until the device is full, and always where registers are few.
static int64_t choose_threads(const problem *self, const tiling *tiles)
{
    const gpu_traits *traits = self->traits;
    if (tiles->method == GPU_ATTENTION_MATRIX)
        return tiles->own / traits->fragment.rows * traits->subgroup_size;
    int64_t threads = tiles->own * GPU_ROW_THREADS / (traits->roomy ? 4 : 2);
    while (threads < gpu_min(tiles->own * GPU_ROW_THREADS, gpu_usual_threads(traits)) &&
           (!gpu_can_hold(traits, GPU_UNROLLED_REGISTERS) ||
            4 * threads * count_groups(self, tiles->own) < gpu_busy_threads(traits)))
        threads *= 2;
    return threads;
}

// Sums, scores, the streamed tiles on their way, and four numbers for each place.
static int64_t matrix_registers(const problem *self, const tiling *tiles)
{
    const gpu_traits *traits = self->traits;
    int64_t columns = count_results(self) * tiles->depth + count_operands(self) * tiles->step;
    return (columns / traits->fragment.columns + 4) * gpu_sum_registers(traits) +
           tiles->step * tiles->depth / tiles->threads + gpu_factor_registers(traits, 1);
}

// The largest tiles that leave each compute unit a group or two, and room for them; or else the
// smallest that fit.
static tiling choose_sides(const problem *self, tiling tiles)
{
    // A row of weights must hold a float for each of a fragment's columns.
    const gpu_traits *traits = self->traits;
    gpu_fragment shape = traits->fragment;
    bool matrices = tiles.method == GPU_ATTENTION_MATRIX;
    int64_t least =
        matrices ? gpu_max(2 * shape.columns, gpu_max(shape.rows, shape.depth)) : LEAST_ROWS;
    int64_t most = traits->software ? least : MOST_OWN;
    while (most > gpu_max(2 * LEAST_ROWS, least) && !fills_device(self, most))
        most /= 2;
    tiling chosen = {0};
    for (tiles.step = gpu_min(2 * least, most); tiles.step >= least; tiles.step /= 2) {
        for (tiles.own = most; tiles.own >= tiles.step; tiles.own /= 2) {
            tiles.threads = choose_threads(self, &tiles);
            tiles = laid_out(self, tiles);
            if (!fits_in_group(self, &tiles) ||
                (matrices && !gpu_can_hold(traits, matrix_registers(self, &tiles))))
                continue;
            chosen = tiles;
            if (16 * tiles.shared <= gpu_modest_shared_bytes(traits))
                return chosen;
        }
    }
    return chosen;
}

// Each halving of the chunks doubles the work on the scores, which the matrix units can afford
// once.
static tiling choose_through_shared(const problem *self, gpu_attention_method method)
{
    tiling chosen = {0};
    tiling start = {.method = method, .strips = 1, .stages = 1, .prefetches = true, .planes = 1};
    start.skips = method == GPU_ATTENTION_MATRIX;
    int64_t least = method == GPU_ATTENTION_MATRIX ? MOST_DEPTH / 2 : LEAST_DEPTH;
    for (int64_t most = MOST_DEPTH; most >= least && !chosen.threads; most /= 2)
        chosen = choose_sides(self, with_chunks(self, start, most));
    return chosen;
}

// ---- With weights in registers ------------------------------------------------------------------

#define LANES 32
#define FRAGMENT_SIDE 16
#define MOST_SUBGROUPS 4      // one for each of a compute unit's schedulers
#define MOST_REGISTERS 240    // of 255, where a few spills cost less than a smaller tile does
#define LEAST_LONG_STREAM 512 // a shorter one is better off with more groups on a compute unit

typedef struct candidate {
    int32_t strips;
    int32_t step;
    int32_t stages;
    bool holds;
    bool is_for_long;
} candidate;

// For each side, the fastest first, as measured on Hopper. A step of 0 ends the list.
static const candidate candidates[][8] = {
    [GPU_ATTENTION_FORWARD] = {{2, 64, 1, true, true},
                               {1, 64, 1, true, true},
                               {1, 32, 1, true, false},
                               {1, 16, 1, true, false},
                               {1, 32, 1, false, false},
                               {1, 16, 1, false, false}},
    [GPU_ATTENTION_QUERIES] = {{1, 32, 2, true, false},
                               {1, 32, 1, true, false},
                               {1, 16, 1, true, false},
                               {1, 32, 1, false, false},
                               {1, 16, 1, false, false}},
    [GPU_ATTENTION_KEYS] = {{1, 64, 1, true, true},
                            {1, 32, 1, true, false},
                            {1, 16, 1, true, false},
                            {1, 32, 1, false, false},
                            {1, 16, 1, false, false}},
};

// Sums, scores, left factors, and the levels of three planes.
static int64_t count_registers(const problem *self, const tiling *tiles)
{
    int64_t columns = count_results(self) * tiles->depth + count_operands(self) * tiles->step;
    int64_t held = tiles->holds ? count_operands(self) * tiles->depth : FRAGMENT_SIDE;
    int64_t levels = tiles->planes == 3 ? 24 + 3 * tiles->step / 4 : 0;
    return tiles->strips * (columns / 2 + tiles->planes * held / 4 + levels);
}

static tiling with_candidate(const problem *self, tiling tiles, candidate shape)
{
    tiles.own = (int64_t)shape.strips * FRAGMENT_SIDE * tiles.threads / LANES;
    tiles.strips = shape.strips;
    tiles.step = shape.step;
    tiles.stages = shape.stages;
    tiles.holds = shape.holds;
    // NVIDIA's compiler copies the sums at such a branch, which elsewhere costs more than it saves.
    tiles.skips = self->side == GPU_ATTENTION_FORWARD && tiles.planes == 1;
    return laid_out(self, tiles);
}

static bool suits(const problem *self, const tiling *tiles, candidate shape)
{
    const nn_view *streamed = self->side == GPU_ATTENTION_KEYS ? self->work->q : self->work->k;
    bool is_long = streamed->sizes[GPU_TIME] >= LEAST_LONG_STREAM;
    return fits_in_group(self, tiles) && count_registers(self, tiles) <= MOST_REGISTERS &&
           (tiles->chunks == 1 || !tiles->holds) && (is_long || !shape.is_for_long) &&
           (tiles->strips == 1 || fills_device(self, tiles->own));
}

// Fewer subgroups are the lesser evil, and then narrower chunks.
static tiling choose_in_registers(const problem *self)
{
    const gpu_attention *work = self->work;
    int64_t planes = work->q->dtype != NN_F32 ? 1 : work->launch->rough_products ? 2 : 3;
    for (int64_t most = MOST_DEPTH; most >= MOST_DEPTH / 2; most /= 2) {
        for (int64_t subgroups = MOST_SUBGROUPS; subgroups >= MOST_SUBGROUPS / 2; subgroups /= 2) {
            tiling start = {GPU_ATTENTION_REGISTERS, subgroups * LANES, .planes = planes};
            for (const candidate *shape = candidates[self->side]; shape->step; shape++) {
                tiling tiles = with_candidate(self, with_chunks(self, start, most), *shape);
                if (suits(self, &tiles, *shape))
                    return tiles;
            }
        }
    }
    return (tiling){0};
}

// ---- The choice ---------------------------------------------------------------------------------

static bool has_whole_vectors(const gpu_attention *work)
{
    const nn_view *views[] = {work->q,  work->k,  work->v, work->dy ? work->dy : work->y,
                              work->dq, work->dk, work->dv};
    bool whole = true;
    for (size_t i = 0; i < sizeof views / sizeof *views; i++)
        whole &= !views[i] || gpu_is_aligned(views[i], GPU_DEPTH, GPU_VECTOR_HALVES);
    return whole;
}

// Those kernels are long, and merely to fetch their code takes more time than a small problem does.
static bool is_worth_splitting(const gpu_traits *traits, const gpu_attention *work)
{
    enum { LEAST_PRODUCTS = 1 << 19 }; // for each compute unit
    double products = (double)gpu_element_count(work->q) * (double)work->k->sizes[GPU_TIME];
    return traits->strong_matrices &&
           (traits->forced_tile || products >= (double)LEAST_PRODUCTS * traits->compute_units);
}

gpu_attention_tiling gpu_tile_attention_plainly(const gpu_traits *traits, const gpu_attention *work,
                                                gpu_attention_side side)
{
    return choose_through_shared(&(problem){traits, work, side}, GPU_ATTENTION_PLAIN);
}

gpu_attention_tiling gpu_tile_attention(const gpu_traits *traits, const gpu_attention *work,
                                        gpu_attention_side side)
{
    const problem self = {traits, work, side};
    nn_dtype dtype = work->q->dtype;
    bool is_narrow = gpu_has_matrices(traits, dtype) && has_whole_vectors(work);
    bool splits =
        dtype == NN_F32 && gpu_has_matrices(traits, NN_BF16) && is_worth_splitting(traits, work);
    tiling tiles = {0};
    if (traits->register_dialect && (is_narrow || splits))
        tiles = choose_in_registers(&self);
    if (!tiles.threads && is_narrow)
        tiles = choose_through_shared(&self, GPU_ATTENTION_MATRIX);
    return tiles.threads ? tiles : gpu_tile_attention_plainly(traits, work, side);
}
