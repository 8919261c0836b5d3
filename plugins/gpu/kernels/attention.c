// Attention and its gradient, in tiles.
#include "kernels/attention.h"
#include "kernels/matrices.h"
#include "kernels/rows.h"

#define MAX_DEPTH 128          // beyond it, a thread's sums outgrow its registers
#define ROW_THREADS 8          // that share a row in attention_plain.kernel
#define UNROLLED_REGISTERS 100 // the inner loops of attention_plain.kernel then load far ahead
#define MOST_OWN 64
#define LEAST_ROWS 16

enum { BATCH, TIME, HEAD, DEPTH }; // the axes
enum { Q, K, V, DY, OUTPUT, SECOND_OUTPUT, OPERAND_COUNT };
static const char *const operand_names[] = {"q", "k", "v", "dy", "out", "second_out"};

// One part's work. Views that it lacks are NULL.
typedef struct problem {
    const nn_view *operands[OPERAND_COUNT];
    const gpu_attention *whole;
    bool owns_keys;
} problem;

// As attention_tiles.kernel names them. Shared memory counts in vectors.
typedef struct tiling {
    bool matrices;
    int64_t threads;
    int64_t own;
    int64_t step;
    int64_t depth;
    int64_t vectors;
    int64_t pitch;
    int64_t weight_pitch;
    int64_t streamed; // where those tiles start, after the group's own
    int64_t weights;
    int64_t statistics;
    int64_t shared;
} tiling;

static problem problem_of(const gpu_attention *whole, gpu_attention_side side)
{
    bool owns_keys = side == GPU_ATTENTION_KEYS;
    const nn_view *output = owns_keys ? whole->dk : whole->dy ? whole->dq : whole->y;
    return (problem){
        {whole->q, whole->k, whole->v, whole->dy, output, owns_keys ? whole->dv : NULL},
        whole,
        owns_keys};
}

static int64_t count_groups(const problem *work, int64_t own)
{
    const int64_t *sizes = work->operands[work->owns_keys ? K : Q]->sizes;
    return sizes[BATCH] * sizes[HEAD] * gpu_divide_up(sizes[TIME], own);
}

// ---- Tiles --------------------------------------------------------------------------------------

// A row is padded to whole fragments, and until a subgroup's rows have a vector for every lane.
static int64_t matrix_depth_unit(const gpu_traits *traits)
{
    gpu_fragment shape = traits->fragment;
    return gpu_max(gpu_max(shape.columns, shape.depth),
                   GPU_VECTOR_HALVES * traits->subgroup_size / shape.rows);
}

// An odd pitch spreads a column of vectors over all banks of shared memory.
static tiling lay_out(const gpu_traits *traits, const problem *work, bool matrices, int64_t own,
                      int64_t step)
{
    int64_t depth = gpu_max(work->operands[Q]->sizes[DEPTH], work->operands[V]->sizes[DEPTH]);
    int64_t unit = matrices ? matrix_depth_unit(traits) : 4 * ROW_THREADS;
    int64_t vector = matrices ? GPU_VECTOR_HALVES : 4;
    tiling tiles = {.matrices = matrices, .own = own, .step = step};
    tiles.depth = gpu_divide_up(depth, unit) * unit;
    tiles.vectors = tiles.depth / vector;
    tiles.pitch = tiles.vectors + 1;
    tiles.weight_pitch = step / vector + (matrices ? 1 : 2);
    tiles.streamed = (work->operands[DY] ? 2 : 1) * own * tiles.pitch;
    tiles.weights = tiles.streamed + 2 * step * tiles.pitch;
    tiles.statistics = tiles.weights + own * tiles.weight_pitch;
    tiles.shared = tiles.statistics +
                   gpu_max(own, step) * (work->whole->mask || work->whole->bias ? 3 : 2) / 4;
    return tiles;
}

// Four rows a thread read shared memory the least, but take over 200 registers. More threads win
// until the device is full, and always where registers are few.
static int64_t choose_threads(const gpu_traits *traits, const problem *work, const tiling *tiles)
{
    if (tiles->matrices)
        return tiles->own / traits->fragment.rows * traits->subgroup_size;
    int64_t threads = tiles->own * ROW_THREADS / (traits->roomy ? 4 : 2);
    while (threads < gpu_min(tiles->own * ROW_THREADS, gpu_usual_threads(traits)) &&
           (!gpu_can_hold(traits, UNROLLED_REGISTERS) ||
            4 * threads * count_groups(work, tiles->own) < gpu_busy_threads(traits)))
        threads *= 2;
    return threads;
}

// Sums, scores, the streamed tiles on their way, and four numbers for each place.
static int64_t matrix_registers(const gpu_traits *traits, const problem *work, const tiling *tiles)
{
    int64_t columns =
        (work->owns_keys ? 2 : 1) * tiles->depth + (work->operands[DY] ? 2 : 1) * tiles->step;
    return (columns / traits->fragment.columns + 4) * gpu_sum_registers(traits) +
           tiles->step * tiles->depth / tiles->threads + gpu_factor_registers(traits, 1);
}

static bool fits(const gpu_traits *traits, const problem *work, const tiling *tiles)
{
    return 16 * tiles->shared <= traits->shared_bytes && tiles->own <= tiles->threads &&
           tiles->threads <= traits->max_threads &&
           (!tiles->matrices || gpu_can_hold(traits, matrix_registers(traits, work, tiles)));
}

// The largest tiles that leave each compute unit a group or two, and room for them; or else the
// smallest that fit. None has no threads.
static tiling choose_tiles(const gpu_traits *traits, const problem *work, bool matrices)
{
    // A row of weights must hold a float for each of a fragment's columns.
    gpu_fragment shape = traits->fragment;
    int64_t least =
        matrices ? gpu_max(2 * shape.columns, gpu_max(shape.rows, shape.depth)) : LEAST_ROWS;
    int64_t most = traits->software ? least : MOST_OWN;
    while (most > gpu_max(2 * LEAST_ROWS, least) &&
           count_groups(work, most) < INT64_C(2) * traits->compute_units)
        most /= 2;
    tiling chosen = {0};
    for (int64_t step = gpu_min(2 * least, most); step >= least; step /= 2) {
        for (int64_t own = most; own >= step; own /= 2) {
            tiling tiles = lay_out(traits, work, matrices, own, step);
            tiles.threads = choose_threads(traits, work, &tiles);
            if (!fits(traits, work, &tiles))
                continue;
            chosen = tiles;
            if (16 * tiles.shared <= gpu_modest_shared_bytes(traits))
                return chosen;
        }
    }
    return chosen;
}

static bool suits_matrices(const gpu_traits *traits, const problem *work)
{
    bool suits = gpu_has_matrices(traits, work->operands[Q]->dtype);
    for (int i = 0; i < OPERAND_COUNT; i++)
        suits &= !work->operands[i] || gpu_is_aligned(work->operands[i], DEPTH, GPU_VECTOR_HALVES);
    return suits;
}

static bool supports_attention(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    if (!gpu_takes_operands(traits, launch, 0))
        return false;
    gpu_attention whole = gpu_attention_of(launch);
    if (whole.stream || whole.ds || (whole.capped && whole.dy))
        return false;
    problem work = problem_of(&whole, whole.dy ? GPU_ATTENTION_QUERIES : GPU_ATTENTION_FORWARD);
    tiling tiles = choose_tiles(traits, &work, false);
    const int64_t *q = work.operands[Q]->sizes;
    const int64_t *k = work.operands[K]->sizes;
    int64_t streamed = gpu_max(k[TIME], (q[TIME] + tiles.step) * (q[HEAD] / k[HEAD]));
    return tiles.threads && tiles.depth <= MAX_DEPTH &&
           (!traits->software || streamed * tiles.depth / tiles.step <= GPU_MAX_ROUNDS);
}

static void define_tiles(gpu_builder *builder, const problem *work, const tiling *tiles)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    const struct {
        const char *name;
        int64_t value;
    } constants[] = {
        {"OWN", tiles->own},
        {"STEP", tiles->step},
        {"DEPTH", tiles->depth},
        {"VECTORS", tiles->vectors},
        {"PITCH", tiles->pitch},
        {"WEIGHT_PITCH", tiles->weight_pitch},
        {"OWN_FIRST", 0},
        {"OWN_SECOND", tiles->own * tiles->pitch},
        {"STREAMED_FIRST", tiles->streamed},
        {"STREAMED_SECOND", tiles->streamed + tiles->step * tiles->pitch},
        {"WEIGHTS", tiles->weights},
        {"STATISTICS", tiles->statistics},
        {"SLOTS", tiles->matrices ? traits->fragment.columns : ROW_THREADS},
        {"PLACES",
         tiles->matrices ? gpu_sum_registers(traits) : tiles->own * ROW_THREADS / tiles->threads},
        {"QUERY_ROWS", work->owns_keys ? tiles->step : tiles->own},
        {"OWNS_KEYS", work->owns_keys},
        {"Q", Q},
        {"K", K},
        {"V", V},
        {"DY", DY},
        {"OUTPUT", OUTPUT},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        gpu_constant(builder, constants[i].name, constants[i].value);
    gpu_define(builder, "INNER_LOOP",
               !traits->software && gpu_can_hold(traits, UNROLLED_REGISTERS) ? "UNROLL"
                                                                             : "NO_UNROLL");
    gpu_set_threads(builder, (int32_t)tiles->threads);
    gpu_use_shared(builder, 4 * tiles->shared);
}

// ---- Operands -----------------------------------------------------------------------------------

// Binds an operand, and defines $locate_NAME(batch, row, head) and $depth_NAME.
static void add_operand(gpu_builder *builder, const nn_view *view, int operand, bool matrices)
{
    const char *name = operand_names[operand];
    if (!matrices)
        gpu_row_operand(builder, name, view, operand < OUTPUT ? GPU_LOAD : GPU_STORE);
    else
        gpu_operand(builder, gpu_format("raw_%s", name).text, view,
                    GPU_RAW | (operand < OUTPUT ? 0 : GPU_STORE4));
    gpu_address(builder, gpu_format("locate_%s", name).text, view,
                (gpu_indexing){3, {NN_AXES(BATCH), NN_AXES(TIME), NN_AXES(HEAD)}});
    gpu_setting(builder, gpu_format("depth_%s", name).text, view->sizes[DEPTH]);
}

// Defines $read and $write, which move one vector of a row of the operand with a given number.
static void define_operands(gpu_builder *builder, const problem *work, bool matrices)
{
    gpu_item items[OPERAND_COUNT] = {0};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        if (work->operands[i]) {
            add_operand(builder, work->operands[i], i, matrices);
            items[i] = (gpu_item){.name = operand_names[i], .flag = matrices};
        }
    }
    gpu_paste_each(builder, gpu_attention_tiles_operands_source, items, OPERAND_COUNT);
}

static void define_sizes(gpu_builder *builder, const problem *work, const tiling *tiles)
{
    const int64_t *q = work->operands[Q]->sizes;
    const int64_t *k = work->operands[K]->sizes;
    const int64_t *own = work->owns_keys ? k : q;
    gpu_argument(builder, "last_tile", (own[TIME] - 1) / tiles->own);
    gpu_divisor(builder, "own_heads", own[HEAD]);
    gpu_divisor(builder, "all_heads", own[BATCH] * own[HEAD]);
}

// ---- Parts --------------------------------------------------------------------------------------

static void add_side(gpu_builder *builder, const gpu_attention *whole, gpu_attention_side side)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    if (traits->attention_engine && traits->attention_engine->add(builder, whole, side))
        return;
    const problem part = problem_of(whole, side);
    const problem *work = &part;
    tiling tiles = choose_tiles(traits, work, suits_matrices(traits, work));
    if (!tiles.threads)
        tiles = choose_tiles(traits, work, false);
    if (!tiles.threads) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "no tile of attention fits in shared memory");
        return;
    }
    gpu_use_scores(builder, whole);
    if (whole->dy)
        gpu_use_attention_statistics(builder, whole);
    else
        gpu_operand(builder, "logsumexp", whole->logsumexp, GPU_STORE);
    define_tiles(builder, work, &tiles);
    define_sizes(builder, work, &tiles);
    define_operands(builder, work, tiles.matrices);
    if (tiles.matrices)
        gpu_use_matrices(builder, work->operands[Q]->dtype);
    gpu_paste(builder, gpu_attention_tiles_places_source);
    gpu_paste(builder, tiles.matrices ? gpu_attention_matrix_source : gpu_attention_plain_source);
    gpu_paste(builder, gpu_attention_tiles_common_source);
    gpu_paste(builder, whole->dy ? gpu_attention_grad_source : gpu_attention_source);
    double products = work->operands[DY] ? 4 : 2;
    gpu_finish_part(builder, whole->dy ? "attention_grad" : "attention",
                    count_groups(work, tiles.own),
                    2 * products * (double)gpu_element_count(work->operands[Q]) *
                        (double)work->operands[K]->sizes[TIME]);
}

static void build_attention(gpu_builder *builder, const nn_launch *launch)
{
    gpu_attention work = gpu_attention_of(launch);
    add_side(builder, &work, GPU_ATTENTION_FORWARD);
}

static int64_t statistics_bytes(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    gpu_attention work = gpu_attention_of(launch);
    return gpu_attention_statistics_bytes(&work);
}

static void build_attention_grad(gpu_builder *builder, const nn_launch *launch)
{
    gpu_attention work = gpu_attention_of(launch);
    gpu_add_attention_statistics(builder, &work);
    add_side(builder, &work, GPU_ATTENTION_KEYS);
    add_side(builder, &work, GPU_ATTENTION_QUERIES);
}

GPU_KERNEL_OF_VERSION(attention, 2, build_attention, .supports = supports_attention);
GPU_KERNEL_OF_VERSION(attention_grad, 2, build_attention_grad, .supports = supports_attention,
                      .workspace = statistics_bytes,
                      .strided_outputs = 1U << 0 | 1U << 1 | 1U << 2);
