// Attention and its gradient, in tiles.
#include "kernels/attention_tiling.h"
#include "kernels/matrices.h"
#include "kernels/rows.h"

typedef gpu_attention_tiling tiling;

enum { Q, K, V, DY, OUTPUT, SECOND_OUTPUT, OPERAND_COUNT };
static const char *const operand_names[] = {"q", "k", "v", "dy", "out", "second_out"};

// How often a thread of this side goes round its longest loop.
static int64_t count_rounds(const gpu_attention *work, gpu_attention_side side, const tiling *tiles)
{
    const int64_t *q = work->q->sizes;
    const int64_t *k = work->k->sizes;
    int64_t batches = q[GPU_BATCH] / gpu_attention_own_sizes(work, side).sizes[GPU_BATCH];
    int64_t streamed = side == GPU_ATTENTION_KEYS
                           ? (q[GPU_TIME] + tiles->step) * (q[GPU_HEAD] / k[GPU_HEAD])
                           : (k[GPU_TIME] + tiles->step) * batches;
    return streamed * tiles->chunks * tiles->depth / tiles->step;
}

static bool supports_side(const gpu_traits *traits, const gpu_attention *work,
                          gpu_attention_side side)
{
    tiling tiles = gpu_tile_attention_plainly(traits, work, side);
    return tiles.threads &&
           (!traits->software || count_rounds(work, side, &tiles) <= GPU_MAX_ROUNDS);
}

static bool supports_attention(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    if (!gpu_takes_operands(traits, launch, 0))
        return false;
    gpu_attention work = gpu_attention_of(launch);
    return work.dy ? supports_side(traits, &work, GPU_ATTENTION_QUERIES) &&
                         supports_side(traits, &work, GPU_ATTENTION_KEYS)
                   : supports_side(traits, &work, GPU_ATTENTION_FORWARD);
}

// ---- Names --------------------------------------------------------------------------------------

typedef struct named {
    const char *name;
    int64_t value;
} named;

static void define_constants(gpu_builder *builder, const named *constants, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gpu_constant(builder, constants[i].name, constants[i].value);
}

static void define_tiles(gpu_builder *builder, const tiling *tiles, gpu_attention_side side)
{
    const named constants[] = {
        {"OWN", tiles->own},
        {"STEP", tiles->step},
        {"STRIPS", tiles->strips},
        {"HOLDS", tiles->holds},
        {"PREFETCHES", tiles->prefetches},
        {"SKIPS", tiles->skips},
        {"PLANES", tiles->planes},
        {"DEPTH", tiles->depth},
        {"CHUNKS", tiles->chunks},
        {"SLICES", tiles->slices},
        {"BITS", tiles->bits},
        {"VECTORS", tiles->vectors},
        {"RESULT_VECTORS", tiles->result_vectors},
        {"PITCH", tiles->pitch},
        {"WEIGHT_PITCH", tiles->weight_pitch},
        {"OWN_FIRST", 0},
        {"OWN_SECOND", tiles->own_second},
        {"STREAMED_FIRST", tiles->streamed_first},
        {"STREAMED_SECOND", tiles->streamed_second},
        {"STATISTICS", tiles->statistics},
        {"KEPT", tiles->kept},
        {"STAGE", tiles->stage},
        {"WEIGHTS", tiles->weights},
        {"QUERY_ROWS", side == GPU_ATTENTION_KEYS ? tiles->step : tiles->own},
        {"OWNS_KEYS", side == GPU_ATTENTION_KEYS},
        {"BACKWARD", side != GPU_ATTENTION_FORWARD},
        {"Q", Q},
        {"K", K},
        {"V", V},
        {"DY", DY},
        {"OUTPUT", OUTPUT},
    };
    define_constants(builder, constants, sizeof constants / sizeof *constants);
    gpu_set_threads(builder, (int32_t)tiles->threads);
    gpu_use_shared(builder, 4 * tiles->shared);
}

// Returns the number of groups.
static int64_t define_groups(gpu_builder *builder, const gpu_attention *work,
                             gpu_attention_side side, const tiling *tiles)
{
    nn_shape own = gpu_attention_own_sizes(work, side);
    int64_t heads = own.sizes[GPU_BATCH] * own.sizes[GPU_HEAD];
    int64_t tile_count = gpu_divide_up(own.sizes[GPU_TIME], tiles->own);
    bool sums = side == GPU_ATTENTION_QUERIES && work->ds;
    gpu_argument(builder, "last_tile", tile_count - 1);
    gpu_divisor(builder, "own_heads", own.sizes[GPU_HEAD]);
    gpu_divisor(builder, "all_heads", heads);
    gpu_constant(builder, "SUMMED", sums);
    if (sums) {
        gpu_operand(builder, "ds", work->ds, GPU_LOAD | GPU_STORE);
        gpu_divisor(builder, "summed", work->q->sizes[GPU_BATCH] / own.sizes[GPU_BATCH]);
    }
    return heads * tile_count * tiles->slices;
}

// Binds an operand, and defines $locate_NAME(batch, row, head) and $depth_NAME.
static void add_operand(gpu_builder *builder, const nn_view *view, int operand, bool is_raw)
{
    const char *name = operand_names[operand];
    if (!is_raw)
        gpu_row_operand(builder, name, view, operand < OUTPUT ? GPU_LOAD : GPU_STORE);
    else
        gpu_operand(builder, gpu_format("raw_%s", name).text, view,
                    GPU_RAW | (operand < OUTPUT ? 0 : GPU_STORE4));
    gpu_address(builder, gpu_format("locate_%s", name).text, view,
                (gpu_indexing){3, {NN_AXES(GPU_BATCH), NN_AXES(GPU_TIME), NN_AXES(GPU_HEAD)}});
    gpu_setting(builder, gpu_format("depth_%s", name).text, view->sizes[GPU_DEPTH]);
}

// Defines $read and $write, which move one vector of a row of the operand with a given number.
static void define_operands(gpu_builder *builder, const gpu_attention *work,
                            gpu_attention_side side, bool is_raw)
{
    const nn_view *outputs[][2] = {[GPU_ATTENTION_FORWARD] = {work->y},
                                   [GPU_ATTENTION_QUERIES] = {work->dq},
                                   [GPU_ATTENTION_KEYS] = {work->dk, work->dv}};
    const nn_view *views[] = {work->q,  work->k,          work->v,
                              work->dy, outputs[side][0], outputs[side][1]};
    gpu_item items[OPERAND_COUNT] = {0};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        if (views[i]) {
            add_operand(builder, views[i], i, is_raw);
            items[i] = (gpu_item){.name = operand_names[i], .flag = is_raw};
        }
    }
    gpu_paste_each(builder, gpu_attention_tiles_operands_source, items, OPERAND_COUNT);
}

// Pastes the method's products, after the names that say how threads hold their results.
static void define_products(gpu_builder *builder, const gpu_attention *work, const tiling *tiles)
{
    static const struct {
        const char *source;
        const char *await_row; // lets the threads of a row see each other's weights
    } methods[] = {[GPU_ATTENTION_PLAIN] = {gpu_attention_plain_source, "BARRIER"},
                   [GPU_ATTENTION_MATRIX] = {gpu_attention_matrix_source, "SUBGROUP_BARRIER"},
                   [GPU_ATTENTION_REGISTERS] = {gpu_attention_registers_source, ""}};
    const gpu_traits *traits = gpu_traits_of(builder);
    bool is_plain = tiles->method == GPU_ATTENTION_PLAIN;
    bool in_registers = tiles->method == GPU_ATTENTION_REGISTERS;
    int64_t places =
        is_plain ? tiles->own * GPU_ROW_THREADS / tiles->threads : gpu_sum_registers(traits);
    int64_t strip_rows = is_plain ? tiles->own : traits->fragment.rows;
    const named constants[] = {
        {"SLOTS", is_plain ? GPU_ROW_THREADS : traits->fragment.columns},
        {"PLACES", places},
        {"LINES", in_registers ? 2 : places},
        {"STRIP_ROWS", strip_rows},
        {"TEAM_ROWS", tiles->strips * strip_rows},
        {"IN_REGISTERS", in_registers},
        // A mask may be too large to be multiplied by log2(e), and exact f32 cannot spare the bit.
        {"BASE_TWO", in_registers && tiles->planes < 3 && !work->mask && !work->bias},
    };
    define_constants(builder, constants, sizeof constants / sizeof *constants);
    gpu_define(builder, "AWAIT_ROW", methods[tiles->method].await_row);
    gpu_define(builder, "INNER_LOOP",
               !traits->software && gpu_can_hold(traits, GPU_UNROLLED_REGISTERS) ? "UNROLL"
                                                                                 : "NO_UNROLL");
    if (!is_plain)
        gpu_use_matrices(builder, tiles->planes > 1 ? NN_BF16 : work->q->dtype);
    if (tiles->planes > 1)
        gpu_paste(builder, gpu_split_source);
    gpu_paste(builder, gpu_attention_tiles_places_source);
    gpu_paste(builder,
              in_registers ? traits->register_dialect : gpu_attention_tiles_through_shared_source);
    gpu_paste(builder, methods[tiles->method].source);
}

// ---- Parts --------------------------------------------------------------------------------------

static void add_side(gpu_builder *builder, const gpu_attention *work, gpu_attention_side side)
{
    static const char *const entries[] = {[GPU_ATTENTION_FORWARD] = gpu_attention_run_source,
                                          [GPU_ATTENTION_QUERIES] =
                                              gpu_attention_grad_queries_source,
                                          [GPU_ATTENTION_KEYS] = gpu_attention_grad_keys_source};
    const gpu_traits *traits = gpu_traits_of(builder);
    if (traits->attention_engine && traits->attention_engine->add(builder, work, side))
        return;
    tiling tiles = gpu_tile_attention(traits, work, side);
    if (!tiles.threads) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "no tile of attention fits in shared memory");
        return;
    }
    gpu_use_scores(builder, work);
    if (work->dy)
        gpu_use_attention_statistics(builder, work);
    else
        gpu_operand(builder, "logsumexp", work->logsumexp, GPU_STORE);
    define_tiles(builder, &tiles, side);
    int64_t groups = define_groups(builder, work, side, &tiles);
    define_operands(builder, work, side, tiles.method != GPU_ATTENTION_PLAIN && tiles.planes == 1);
    define_products(builder, work, &tiles);
    gpu_paste(builder, gpu_attention_tiles_common_source);
    gpu_paste(builder, work->dy ? gpu_attention_grad_source : gpu_attention_source);
    gpu_paste(builder, gpu_attention_stream_source);
    gpu_paste(builder, entries[side]);
    double products = (work->dy ? 4 : 2) * (double)tiles.slices;
    gpu_finish_part(builder, work->dy ? "attention_grad" : "attention", groups,
                    2 * products * (double)gpu_element_count(work->q) *
                        (double)work->k->sizes[GPU_TIME]);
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
