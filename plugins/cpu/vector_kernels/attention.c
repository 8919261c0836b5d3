// Attention, y = softmax(scale * q k^T + mask) v, and its gradient. q is [B, Tq, H, D], k is
// [B, Tk, Hk, D] and v is [B, Tk, Hk, Dv], each with a last stride of 1.
//
// A task packs one head's keys and values as panels (see simd/products.c), and takes the queries
// up to 48 at a time. So only a [48, Tk] block of scores ever exists, in the task's scratch. The
// block holds whole rows, so its softmax needs no running maximum. Keys that a causal mask hides
// from the whole block are not multiplied.
//
// Forward, a task owns a range of (batch, head, block of queries), and saves each row's logsumexp.
// Backward, it computes the probabilities p again from those, and then
//     dp = dy v^T    ds = scale * p * (dp - sum(dy * y))
//     dq = ds k      dk += ds^T q      dv += p^T dy
// There a task owns whole key heads, since every query of a head adds to its dk and dv.
#include "kernels/kernels.h"
#include "simd/rows.h"

// ---- Softmax over a block of scores -------------------------------------------------------------

enum { MOST_SCORE_ROWS = 3 * GRAIN };

// Rows that are padded to whole vectors. Row i sees its first `visible` + i columns, and the others
// become zero.
typedef struct score_block {
    char *data;
    int64_t rows, columns, stride;
    int64_t visible;
    double scale; // still to be applied
} score_block;

static void add_mask(real *scores, const void *bias, int64_t n, double scale)
{
    for (int64_t i = 0; i < n; i += LANES)
        store(scores + i, load(scores + i) * (real)scale + load((const real *)bias + i));
}

// The lanes from column j on that row i sees.
INLINE mask seen(const score_block *block, int64_t i, int64_t j)
{
    int64_t visible =
        (block->visible + i < block->columns ? block->visible + i : block->columns) - j;
    return first_lanes(visible < 0 ? 0 : visible < LANES ? visible : LANES);
}

// Turns scores into probabilities, and gives each row's logsumexp.
// Each pass goes through all rows, so that one row's sum across lanes overlaps the next row.
static void softmax_scores(const score_block *scores, void *totals)
{
    const score_block block = *scores;
    real *shifts = totals;
    real sums[MOST_SCORE_ROWS] = {0};
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        vector most = splat(-INFINITY);
        for (int64_t j = 0; j < block.columns; j += LANES) {
            vector x =
                choose(seen(&block, i, j), load(row + j) * (real)block.scale, splat(-INFINITY));
            store(row + j, x);
            most = larger(x, most);
        }
        real shift = largest_lane(most);
        shifts[i] = shift == -INFINITY ? 0 : shift;
    }
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        sums[i] = (real)sum_exponentials(row, row, (block.columns + LANES - 1) / LANES * LANES,
                                         shifts[i]);
    }
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        real scale = sums[i] == 0 ? 0 : 1 / sums[i];
        for (int64_t j = 0; j < block.columns; j += LANES)
            store(row + j, load(row + j) * scale);
        shifts[i] += BY_WIDTH(logf, log)(sums[i]);
    }
}

// A logsumexp so large that the logarithm of the sum is lost in it, as when a mask of -1e9 hides
// all of a row's keys, leaves probabilities that add up to more than one. Gives what they then
// need.
static real lost_factor(const score_block *block, int64_t i, real total)
{
    const real *row = (real *)block->data + i * block->stride;
    if (!isfinite(total) || fabs((double)total) < BY_WIDTH(0x1p8, 0x1p16))
        return 1;
    vector sums = splat(0);
    for (int64_t j = 0; j < block->columns; j += LANES)
        sums += choose(seen(block, i, j), bounded_exp(load(row + j) * (real)block->scale - total),
                       splat(0));
    return 1 / add_lanes(sums);
}

// Computes the probabilities from the logsumexps, and turns their gradients dp into scale * p * (dp
// - delta).
static void score_grad(const score_block *scores, void *upstream, const void *totals,
                       const double *deltas, double scale)
{
    const score_block block = *scores;
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        real *dp = (real *)upstream + i * block.stride;
        real total = ((const real *)totals)[i];
        real delta = (real)deltas[i];
        real factor = lost_factor(&block, i, total);
        for (int64_t j = 0; j < block.columns; j += LANES) {
            mask inside = seen(&block, i, j) & (splat(total) != -INFINITY);
            vector p = factor * bounded_exp(load(row + j) * (real)block.scale - total);
            store(row + j, choose(inside, p, splat(0)));
            store(dp + j, choose(inside, p * (load(dp + j) - delta) * (real)scale, splat(0)));
        }
    }
}

// ---- Blocks of queries --------------------------------------------------------------------------

// The arrays in a task's scratch.
typedef enum area {
    KEYS_ACROSS, // panels of K^T
    VALUES,      // panels of V forward, and of V^T backward
    QUERIES,
    SCORES,
    MASK_ROW,
    RESULT, // y or dq
    // Only backward:
    KEYS_DOWN, // panels of K
    UPSTREAM,
    SCORE_GRADS,
    PANELS, // of the block's queries or upstream rows
    KEY_GRADS,
    VALUE_GRADS,
    AREA_COUNT
} area;

typedef struct attention {
    const routines *simd;
    nn_dtype dtype, type; // stored, and computed
    const nn_view *q, *k, *v, *mask;
    int64_t batches, heads, key_heads, queries, keys, size, value_size;
    double scale;
    int64_t diagonal; // query i sees the keys up to i + diagonal
    int64_t block, blocks;
    int64_t stride, score_stride; // of rows in the scratch
    const int64_t *column_steps;  // down a column of scores
    int64_t areas[AREA_COUNT];
} attention;

// One head's block of queries.
typedef struct query_block {
    const attention *plan;
    const task *task;
    int64_t batch, head;
    span queries;
    int64_t keys; // that any of them sees
} query_block;

static matrix area_of(const query_block *at, area area)
{
    bool scores = area == SCORES || area == SCORE_GRADS;
    return (matrix){at->task->scratch + at->plan->areas[area],
                    scores ? at->plan->score_stride : at->plan->stride, 1};
}

static real *row_of(const query_block *at, area area, int64_t row)
{
    return (real *)corner(area_of(at, area), row, 0, sizeof(real)).data;
}

// One head of a [B, T, H, D] operand, from this position on.
static matrix head_of(const query_block *at, const nn_view *view, int64_t head, int64_t position)
{
    int64_t offset =
        at->batch * view->strides[0] + position * view->strides[1] + head * view->strides[2];
    return (matrix){address_of(at->task, view) + offset * dtype_bytes(view->dtype),
                    view->strides[1], 1};
}

static int64_t key_head_of(const query_block *at)
{
    return at->head / (at->plan->heads / at->plan->key_heads);
}

static void load_queries(const query_block *at, area area, const nn_view *view)
{
    load_block(at->task->queue, at->plan->dtype, area_of(at, area),
               head_of(at, view, at->head, at->queries.first), at->queries.count, view->sizes[3]);
}

static void store_queries(const query_block *at, const nn_view *view)
{
    store_block(at->task->queue, at->plan->dtype, head_of(at, view, at->head, at->queries.first),
                area_of(at, RESULT), at->queries.count, view->sizes[3]);
}

// Packs keys or values so that a product sums along them, or across their features.
static void pack_head(const query_block *at, area area, const nn_view *view, bool across)
{
    matrix head = head_of(at, view, key_head_of(at), 0);
    pack_block(at->task->queue, at->plan->dtype, area_of(at, area).data,
               across ? transposed(head) : head, view->sizes[across ? 3 : 1],
               view->sizes[across ? 1 : 3]);
}

// c = a b for the block's rows of `a`. The panels `b` were packed with `packed` rows.
static void multiply(const query_block *at, area c, area a, area b, int64_t packed, int64_t depth,
                     int64_t columns)
{
    const routines *simd = at->plan->simd;
    product p = {.rows = at->queries.count,
                 .columns = columns,
                 .a_steps = at->task->queue->unit_steps,
                 .a_stride = area_of(at, a).row_stride,
                 .b_panel = packed * PANEL_COLUMNS,
                 .b_stride = PANEL_COLUMNS,
                 .c = area_of(at, c).data,
                 .c_stride = area_of(at, c).row_stride};
    for (int64_t k = 0; k < depth; k += MAX_DEPTH) {
        p.depth = min(MAX_DEPTH, depth - k);
        p.a = area_of(at, a).data + k * (int64_t)sizeof(real);
        p.b = area_of(at, b).data + k * PANEL_COLUMNS * (int64_t)sizeof(real);
        p.accumulate = k > 0;
        simd->products->multiply(&p);
    }
}

static void choose_block(query_block *at, int64_t block)
{
    at->queries = block_of(at->plan->queries, block, at->plan->block);
    at->keys = clamp(at->queries.first + at->queries.count + at->plan->diagonal, 1, at->plan->keys);
}

static score_block compute_scores(const query_block *at)
{
    const attention *plan = at->plan;
    const nn_view *mask = plan->mask;
    load_queries(at, QUERIES, plan->q);
    multiply(at, SCORES, QUERIES, KEYS_ACROSS, plan->size, plan->size, at->keys);
    for (int64_t i = 0; mask && i < at->queries.count; i++) {
        int64_t offset = at->batch * mask->strides[0] + at->head * mask->strides[1] +
                         (at->queries.first + i) * mask->strides[2];
        matrix row = {address_of(at->task, mask) + offset * dtype_bytes(mask->dtype), 0,
                      mask->strides[3]};
        load_block(at->task->queue, mask->dtype, area_of(at, MASK_ROW), row, 1, at->keys);
        add_mask(row_of(at, SCORES, i), area_of(at, MASK_ROW).data, at->keys, plan->scale);
    }
    return (score_block){area_of(at, SCORES).data,
                         at->queries.count,
                         at->keys,
                         plan->score_stride,
                         at->queries.first + plan->diagonal + 1,
                         mask ? 1 : plan->scale};
}

// The block's part of the logsumexps.
static char *totals_of(const query_block *at, char *all)
{
    int64_t first =
        (at->batch * at->plan->heads + at->head) * at->plan->queries + at->queries.first;
    return all + first * (int64_t)sizeof(real);
}

// ---- Forward ------------------------------------------------------------------------------------

static void attend_block(const query_block *at)
{
    const attention *plan = at->plan;
    score_block scores = compute_scores(at);
    softmax_scores(&scores, totals_of(at, output_of(at->task, 1)));
    multiply(at, RESULT, SCORES, VALUES, plan->keys, at->keys, plan->value_size);
    store_queries(at, at->task->launch->outputs[0]);
}

static void attend(const void *state, const task *task)
{
    const attention *plan = state;
    query_block at = {.plan = plan, .task = task};
    span share = part_of(plan->batches * plan->heads * plan->blocks, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t rest = i;
        int64_t block = take_coordinate(&rest, plan->blocks);
        at.head = take_coordinate(&rest, plan->heads);
        at.batch = rest;
        if (i == share.first || block == 0) {
            pack_head(&at, KEYS_ACROSS, plan->k, true);
            pack_head(&at, VALUES, plan->v, false);
        }
        choose_block(&at, block);
        attend_block(&at);
    }
}

// ---- Backward -----------------------------------------------------------------------------------

// sum += scores^T rows
static void add_transposed(const query_block *at, area sum, area scores, area rows, int64_t columns)
{
    const attention *plan = at->plan;
    pack_block(at->task->queue, plan->type, area_of(at, PANELS).data, area_of(at, rows),
               at->queries.count, columns);
    plan->simd->products->multiply(&(product){.rows = at->keys,
                                              .columns = columns,
                                              .depth = at->queries.count,
                                              .a = area_of(at, scores).data,
                                              .a_steps = plan->column_steps,
                                              .a_stride = 1,
                                              .b = area_of(at, PANELS).data,
                                              .b_panel = at->queries.count * PANEL_COLUMNS,
                                              .b_stride = PANEL_COLUMNS,
                                              .c = area_of(at, sum).data,
                                              .c_stride = plan->stride,
                                              .accumulate = true});
}

static void differentiate_block(const query_block *at)
{
    const attention *plan = at->plan;
    const nn_launch *launch = at->task->launch;
    score_block scores = compute_scores(at);
    load_queries(at, UPSTREAM, launch->inputs[0]);
    load_queries(at, RESULT, launch->inputs[4]);
    multiply(at, SCORE_GRADS, UPSTREAM, VALUES, plan->value_size, plan->value_size, at->keys);
    double deltas[MOST_SCORE_ROWS];
    for (int64_t i = 0; i < at->queries.count; i++)
        deltas[i] = sum_row(row_of(at, UPSTREAM, i), row_of(at, RESULT, i), plan->value_size);
    score_grad(&scores, area_of(at, SCORE_GRADS).data, totals_of(at, input_of(at->task, 5)), deltas,
               plan->scale);
    multiply(at, RESULT, SCORE_GRADS, KEYS_DOWN, plan->keys, at->keys, plan->size);
    store_queries(at, launch->outputs[0]);
    add_transposed(at, KEY_GRADS, SCORE_GRADS, QUERIES, plan->size);
    add_transposed(at, VALUE_GRADS, SCORES, UPSTREAM, plan->value_size);
}

// A task has whole key heads, since all of a head's queries add to its gradients.
static void differentiate(const void *state, const task *task)
{
    const attention *plan = state;
    query_block at = {.plan = plan, .task = task};
    int64_t group = plan->heads / plan->key_heads;
    span share = part_of(plan->batches * plan->key_heads, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t key_head = i % plan->key_heads;
        at.batch = i / plan->key_heads;
        at.head = key_head * group;
        pack_head(&at, KEYS_ACROSS, plan->k, true);
        pack_head(&at, KEYS_DOWN, plan->k, false);
        pack_head(&at, VALUES, plan->v, true);
        for (area sum = KEY_GRADS; sum <= VALUE_GRADS; sum++)
            memset(area_of(&at, sum).data, 0,
                   (size_t)(plan->keys * plan->stride * (int64_t)sizeof(real)));
        for (; at.head < (key_head + 1) * group; at.head++) {
            for (int64_t block = 0; block < plan->blocks; block++) {
                choose_block(&at, block);
                differentiate_block(&at);
            }
        }
        for (area sum = KEY_GRADS; sum <= VALUE_GRADS; sum++) {
            const nn_view *out = task->launch->outputs[1 + sum - KEY_GRADS];
            store_block(task->queue, plan->dtype, head_of(&at, out, key_head, 0), area_of(&at, sum),
                        plan->keys, out->sizes[3]);
        }
    }
}

// ---- Planning -----------------------------------------------------------------------------------

static attention *read_launch(builder *builder, int32_t first_input, int32_t mask_input)
{
    enum { SHORT = 256 }; // below this many keys, small blocks skip more of a causal mask
    const nn_launch *launch = builder->launch;
    attention *plan = plan_memory(builder, sizeof *plan);
    plan->q = launch->inputs[first_input];
    plan->k = launch->inputs[first_input + 1];
    plan->v = launch->inputs[first_input + 2];
    plan->mask = launch->input_count > mask_input ? launch->inputs[mask_input] : NULL;
    plan->dtype = plan->q->dtype;
    plan->type = compute_type(plan->dtype);
    plan->simd = routines_for(builder->queue, plan->dtype);
    plan->batches = plan->q->sizes[0];
    plan->queries = plan->q->sizes[1];
    plan->heads = plan->q->sizes[2];
    plan->size = plan->q->sizes[3];
    plan->keys = plan->k->sizes[1];
    plan->key_heads = plan->k->sizes[2];
    plan->value_size = plan->v->sizes[3];
    plan->scale = launch->attributes[NN_ATTENTION_SCALE].real;
    bool causal = launch->attributes[NN_ATTENTION_CAUSAL].integer == 1;
    plan->diagonal = causal ? launch->attributes[NN_ATTENTION_DIAGONAL].integer : plan->keys;
    plan->block = causal && plan->keys < SHORT ? GRAIN : MOST_SCORE_ROWS;
    plan->blocks = divide_up(plan->queries, plan->block);
    plan->stride = round_up(max(plan->size, plan->value_size), GRAIN);
    plan->score_stride = padded_stride(round_up(plan->keys, GRAIN), (int64_t)sizeof(real));
    plan->column_steps = steps_of(builder, plan->block, plan->score_stride);
    return plan;
}

// Lays out the areas before `end`, and returns their size.
static int64_t lay_out_scratch(attention *plan, area end)
{
    int64_t head = round_up(plan->keys, PANEL_COLUMNS) * round_up(plan->stride, PANEL_COLUMNS);
    int64_t rows = plan->block * round_up(plan->stride, PANEL_COLUMNS);
    int64_t scores = plan->block * plan->score_stride;
    const int64_t sizes[AREA_COUNT] = {
        [KEYS_ACROSS] = head,   [VALUES] = head,    [QUERIES] = rows,
        [SCORES] = scores,      [RESULT] = rows,    [MASK_ROW] = plan->score_stride,
        [KEYS_DOWN] = head,     [UPSTREAM] = rows,  [PANELS] = rows,
        [SCORE_GRADS] = scores, [KEY_GRADS] = head, [VALUE_GRADS] = head};
    int64_t total = 0;
    for (area area = 0; area < end; area++)
        plan->areas[area] = reserve(&total, sizes[area] * (int64_t)sizeof(real));
    return total;
}

static double forward_cost(const attention *plan)
{
    enum { SOFTMAX_DEPTH = 30 }; // the depth of a product that costs as much
    return product_cost(plan->simd, plan->batches * plan->heads * plan->queries, plan->keys,
                        plan->size + plan->value_size + SOFTMAX_DEPTH);
}

void EACH_WIDTH(plan_attention)(builder *builder)
{
    attention *plan = read_launch(builder, 0, 3);
    double cost = forward_cost(plan);
    int64_t heads = plan->batches * plan->heads;
    int64_t most = heads >= builder->threads ? heads : heads * plan->blocks;
    add_job(builder, attend, plan, count_tasks(builder, cost, most), cost,
            lay_out_scratch(plan, KEYS_DOWN));
}

void EACH_WIDTH(plan_attention_grad)(builder *builder)
{
    attention *plan = read_launch(builder, 1, 6);
    double cost = 2.5 * forward_cost(plan);
    add_job(builder, differentiate, plan,
            count_tasks(builder, cost, plan->batches * plan->key_heads), cost,
            lay_out_scratch(plan, AREA_COUNT));
}
