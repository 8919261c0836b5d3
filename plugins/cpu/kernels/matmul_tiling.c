// Choosing how to cut a matmul into blocks, and what to pack. Each candidate (swapped or not, so
// many blocks down and across, so many parts of the depth) gets an estimate in cycles, and the
// quickest wins. Nothing is timed, so the choice, and with it every rounding, repeats.
#include "matmul.h"

#include <stdlib.h>

enum {
    USUAL_DEPTH = 256, // deep enough that loading and storing C costs little
    MOST_WIDTH = 512,
    MOST_HEIGHT = 1020, // of a block whose sums wait in the scratch between blocks of depth
    FEW_ROWS = 4        // packing B costs more than so few rows gain from it
};

// Cycles to read an element of a factor, and to pack it if need be: along a run, transposed, or any
// other way.
static double read_cost(const builder *builder, const matmul *plan, const factor *factor,
                        bool packed, int64_t along, int64_t across)
{
    int64_t bytes = dtype_bytes(factor->dtype);
    bool far = factor->size * plan->depth * bytes > builder->queue->l2_bytes / 2;
    // Beside a matrix unit, there is little arithmetic to hide the wait behind.
    double cost = (double)bytes / (!far ? 64 : plan->way.unit ? 10 : 24);
    if (!packed)
        return cost;
    return cost + (along == 1                               ? (double)plan->way.bytes / 32
                   : across == 1 && factor->dtype != NN_F16 ? (plan->way.unit ? 0.2 : 0.3)
                                                            : 1.5);
}

static void choose_packing(const builder *builder, const matmul *plan, tiling *t)
{
    if (plan->way.unit) {
        int64_t depth = divide_up(plan->depth, t->parts);
        int64_t most = builder->queue->l2_bytes * 3 / 8 / (max(t->width, 128) * plan->way.bytes);
        t->packs_b = true;
        t->depth = min(depth, even_block(depth, most, UNIT_SIDE));
        return;
    }
    const factor *a = t->swapped ? &plan->b : &plan->a;
    const factor *b = t->swapped ? &plan->a : &plan->b;
    int64_t bytes = plan->simd->bytes;
    int64_t l1 = builder->queue->l1_bytes;
    t->dots = !is_narrow(a->dtype) && !is_narrow(b->dtype) && a->size <= FEW_ROWS &&
              a->depth_stride == 1 && b->depth_stride == 1 &&
              plan->depth >= plan->simd->products->lanes;
    int64_t depth = divide_up(plan->depth, t->parts);
    // Read in place, short rows crowd into few sets of L1. That matters if each is used many times.
    bool crowds = depth > USUAL_DEPTH && t->width > 2 * plan->simd->products->panel_columns &&
                  t->height > 4 * STRIP_ROWS;
    bool b_is_near =
        depth * llabs(b->depth_stride) * bytes <= l1 ||
        (llabs(b->depth_stride) * bytes <= 256 && a->size <= 16 * STRIP_ROWS && !crowds);
    t->packs_b =
        !t->dots &&
        !(!is_narrow(b->dtype) && b->stride == 1 && b->size % plan->simd->products->lanes == 0 &&
          (b_is_near || (t->height <= 2 * STRIP_ROWS && t->height == a->size)));
    int64_t most = min(MAX_DEPTH, builder->queue->l2_bytes / 2 / (t->width * bytes));
    if (!t->packs_b && !t->dots && !b_is_near)
        most = 2 * GRAIN; // as many rows of B as the prefetcher can follow
    // A strided strip touches a cache line for each step of depth.
    bool a_is_near = llabs(a->depth_stride) * bytes <= 256 && t->width <= 64 && !crowds;
    t->packs_a = is_narrow(a->dtype) || (a->depth_stride != 1 && !a_is_near);
    if (a->depth_stride != 1 && !t->packs_a)
        most = min(most, max(l1 / 2 / max(llabs(a->depth_stride) * bytes, 1), 4 * GRAIN));
    t->depth = t->dots ? min(depth, 16 * MAX_DEPTH) : min(depth, even_block(depth, most, GRAIN));
}

// The cycles that a block's products and epilogue take.
static double compute_cost(const matmul *plan, const tiling *t, int64_t depth)
{
    enum { STRIP_OVERHEAD = 40, RUN_OVERHEAD = 30, BLOCK_OVERHEAD = 300 };
    const program *epilogue = plan->writeback.epilogue;
    int64_t lanes = plan->simd->products->lanes;
    int64_t passes = divide_up(depth, t->depth);
    double cost =
        (double)passes * (multiplier_cost(&plan->way, round_up(t->height, 2), t->width,
                                          depth / passes + (plan->way.unit ? 0 : 2)) +
                          (double)(divide_up(t->height, plan->way.strip_rows) * STRIP_OVERHEAD));
    if (t->dots)
        cost =
            (double)(t->height * round_up(t->width, 8)) * (0.6 * (double)depth / (double)lanes + 2);
    else if (!plan->way.unit && (t->width <= lanes || t->height <= 2))
        cost *= 1.5; // too few sums to hide their latency

    double area = (double)(t->height * t->width);
    cost += area *
            (epilogue->cost + (t->swapped && t->height > 1 ? 0.5 : 0) + (t->parts > 1 ? 0.6 : 0));
    // A block that does not span the result cuts the epilogue's operands into short runs.
    if (t->swapped && epilogue->columns > min(t->height, ALIGNED_ROWS))
        cost += (double)(t->width * divide_up(t->height, ALIGNED_ROWS) * epilogue->view_count *
                         RUN_OVERHEAD);
    else if (!t->swapped && epilogue->columns > t->width)
        cost += (double)(t->height * epilogue->view_count * RUN_OVERHEAD);
    return cost + BLOCK_OVERHEAD;
}

static void estimate(const builder *builder, const matmul *plan, tiling *t)
{
    enum { WAVE_OVERHEAD = 3000 };
    const factor *a = t->swapped ? &plan->b : &plan->a;
    const factor *b = t->swapped ? &plan->a : &plan->b;
    int64_t depth = divide_up(plan->depth, t->parts);
    int64_t columns = plan->batches * divide_up(b->size, t->width) * t->parts;
    int64_t blocks = columns * divide_up(a->size, t->height);
    // A thread keeps the last B that it packed.
    int64_t b_reads = t->depth < depth ? blocks : min(blocks, round_up(columns, plan->threads));
    double a_cost =
        read_cost(builder, plan, a, t->packs_a || plan->way.unit, a->depth_stride, a->stride);
    double b_cost = read_cost(builder, plan, b, t->packs_b, b->stride, b->depth_stride);
    t->cost =
        (double)blocks * (compute_cost(plan, t, depth) + a_cost * (double)(depth * t->height)) +
        (double)b_reads * b_cost * (double)(depth * t->width);
    t->time = t->cost;
    // Cores are seldom equally fast: some are of a slower kind, and some share theirs with another
    // thread. So about half a block is lost at the end.
    if (min(blocks, plan->threads) > 1)
        t->time = t->cost / (double)blocks * ((double)divide_up(blocks, plan->threads) + 0.5) +
                  WAVE_OVERHEAD;
    t->time += t->parts > 1 ? WAVE_OVERHEAD : 0;
}

// The number of blocks to try after this one.
static int64_t finer(int64_t blocks, int64_t threads)
{
    return blocks < threads ? min(2 * blocks, threads) : round_up(blocks + 1 + blocks / 3, threads);
}

static void try_tilings(const builder *builder, const matmul *plan, bool swapped, int64_t parts,
                        tiling *best)
{
    int64_t rows = (swapped ? plan->b : plan->a).size;
    int64_t columns = (swapped ? plan->a : plan->b).size;
    int64_t panel = plan->way.panel_columns;
    // Swapped, the rows are the output's columns, and blocks should not share cache lines.
    int64_t strip = swapped ? max(plan->way.strip_rows, GRAIN) : plan->way.strip_rows;
    int64_t threads = plan->threads;
    int64_t widest =
        builder->queue->l2_bytes / 2 / (min(plan->depth, USUAL_DEPTH) * plan->simd->bytes);
    int64_t least_across =
        divide_up(columns, rows <= FEW_ROWS ? 8 * MOST_WIDTH : min(widest, MOST_WIDTH));
    int64_t least_down = divide_up(rows, MOST_HEIGHT);
    int64_t enough = threads == 1 ? 1 : 8 * threads;
    for (int64_t across = least_across;; across = finer(across, threads)) {
        int64_t others = plan->batches * parts * across;
        for (int64_t down = least_down;; down = finer(down, threads)) {
            tiling t = {.swapped = swapped, .parts = parts};
            t.height = min(rows, round_up(divide_up(rows, down), strip));
            t.width = min(columns, round_up(divide_up(columns, across), panel));
            choose_packing(builder, plan, &t);
            estimate(builder, plan, &t);
            if (best->time == 0 || t.time < best->time)
                *best = t;
            if (others * down >= enough || divide_up(rows, down) <= plan->way.strip_rows)
                break;
        }
        if (others * least_down >= enough || across * panel >= columns)
            break;
    }
}

tiling choose_tiling(const builder *builder, const matmul *plan)
{
    enum { LEAST_PART = 128, MOST_SPLIT_RESULT = 1 << 18 };
    int64_t most_parts = min(plan->depth / LEAST_PART, plan->threads > 1 ? 2 * plan->threads : 1);
    if (plan->batches * plan->a.size * plan->b.size > MOST_SPLIT_RESULT)
        most_parts = 1;
    tiling best = {0};
    for (int64_t parts = 1; parts <= max(most_parts, 1); parts = finer(parts, plan->threads)) {
        try_tilings(builder, plan, false, parts, &best);
        try_tilings(builder, plan, true, parts, &best);
    }
    return best;
}
