// Attention and its gradient on many short sequences. The shapes are in attention.h, and the
// gradient's formulas in attention_grad.c.
//
// A short head's products fill neither vectors nor tiles, and take less time than setting them up.
// So here each batch gets a lane: one head of LANES batches is transposed into the scratch, as
// matrices whose elements are vectors, and nothing is ever added across lanes. A task owns a range
// of (group of batches, key head). `at->batch` is the group's first batch.
#include "attention.h"

// A matrix of vectors.
typedef struct grid {
    vector *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} grid;

static grid grid_of(const query_block *at, area area, int64_t rows, int64_t columns)
{
    return (grid){(vector *)area_of(at, area).data, rows, columns, columns, 1};
}

static grid scores_of(const query_block *at, area area)
{
    return grid_of(at, area, at->plan->queries, at->plan->keys);
}

static grid turned(grid x)
{
    return (grid){x.data, x.columns, x.rows, x.column_stride, x.row_stride};
}

// ---- Into lanes and out of them -----------------------------------------------------------------

static int64_t lanes_in_use(const query_block *at)
{
    return min(LANES, at->plan->batches - at->batch);
}

// Vectors as a matrix with a row for each lane.
static matrix by_lane(vector *x)
{
    return (matrix){(char *)x, 1, LANES};
}

// One position of a head, with a row for each batch. Fetches that of the next group, since no
// hardware prefetcher follows so many short runs.
static matrix position_of(const query_block *at, const nn_view *view, int64_t head,
                          int64_t position)
{
    matrix rows = {head_of(at, view, head, position).data, view->strides[0], 1};
    int64_t bytes = dtype_bytes(view->dtype);
    int64_t end = at->plan->is_far ? min(2 * (int64_t)LANES, at->plan->batches - at->batch) : 0;
    for (int64_t j = 0; j < view->sizes[3] * bytes; j += CACHE_LINE)
        for (int64_t i = LANES; i < end; i++)
            __builtin_prefetch(corner(rows, i, 0, bytes).data + j, 0, 2);
    return rows;
}

// 16-bit elements are converted along their rows, in ROUNDED.
static grid load_head(const query_block *at, area area, const nn_view *view, int64_t head)
{
    grid x = grid_of(at, area, view->sizes[1], view->sizes[3]);
    for (int64_t i = 0; i < x.rows; i++) {
        matrix rows = position_of(at, view, head, i);
        if (is_narrow(view->dtype)) {
            load_block(at->task->queue, view->dtype, area_of(at, ROUNDED), rows, lanes_in_use(at),
                       x.columns);
            rows = area_of(at, ROUNDED);
        }
        copy_block(at->task->queue, sizeof(real), by_lane(x.data + i * x.columns), rows,
                   lanes_in_use(at), x.columns);
    }
    return x;
}

static void store_head(const query_block *at, const nn_view *view, int64_t head, grid x)
{
    bool narrow = is_narrow(view->dtype);
    for (int64_t i = 0; i < x.rows; i++) {
        matrix rows = position_of(at, view, head, i);
        copy_block(at->task->queue, sizeof(real), narrow ? area_of(at, ROUNDED) : rows,
                   by_lane(x.data + i * x.columns), lanes_in_use(at), x.columns);
        if (narrow)
            store_block(at->task->queue, view->dtype, rows, area_of(at, ROUNDED), lanes_in_use(at),
                        x.columns);
    }
}

// The head's logsumexps, with a row for each batch.
static matrix totals_by_batch(const query_block *at, char *all)
{
    return (matrix){totals_of(at, all), at->plan->heads * at->plan->queries, 1};
}

// Puts a query's row of a mask into ROW.
static void load_terms(const query_block *at, const nn_view *term, int64_t query)
{
    matrix rows = {term_of(at, term, query), term->sizes[0] > 1 ? term->strides[0] : 0,
                   term->sizes[3] > 1 ? term->strides[3] : 0};
    load_block(at->task->queue, term->dtype, transposed(by_lane(scores_of(at, ROW).data)),
               transposed(rows), at->plan->keys, lanes_in_use(at));
}

static void draw_head_factors(const query_block *at)
{
    int64_t count = at->plan->queries * at->plan->keys;
    matrix drawn = {area_of(at, PANELS).data, count, 1};
    for (int64_t i = 0; i < lanes_in_use(at); i++)
        draw_run(at, (real *)drawn.data + i * count,
                 first_row_of(at, at->batch + i) * at->plan->keys, count);
    copy_block(at->task->queue, sizeof(real), by_lane(scores_of(at, FACTORS).data), drawn,
               lanes_in_use(at), count);
}

// ---- Arithmetic ---------------------------------------------------------------------------------

enum { SIDE = 3 }; // of a tile, whose sums and operands fit in 16 registers

// Past an edge, a tile repeats the last row or column.
INLINE void multiply_tile(grid c, grid a, grid b, int64_t row, int64_t column, bool accumulate)
{
    const vector *rows[SIDE], *columns[SIDE];
    vector sums[SIDE][SIDE] = {0};
    UNROLL
    for (int i = 0; i < SIDE; i++) {
        rows[i] = a.data + min(row + i, c.rows - 1) * a.row_stride;
        columns[i] = b.data + min(column + i, c.columns - 1) * b.column_stride;
    }
    for (int64_t k = 0; k < a.columns; k++) {
        UNROLL
        for (int i = 0; i < SIDE * SIDE; i++)
            sums[i / SIDE][i % SIDE] +=
                rows[i / SIDE][k * a.column_stride] * columns[i % SIDE][k * b.row_stride];
    }
    UNROLL
    for (int i = 0; i < SIDE; i++) {
        UNROLL
        for (int j = 0; j < SIDE; j++) {
            if (row + i >= c.rows || column + j >= c.columns)
                continue;
            vector *to = c.data + (row + i) * c.columns + column + j;
            *to = accumulate ? *to + sums[i][j] : sums[i][j];
        }
    }
}

// An area gets a b, or has it added.
static grid multiply_grids(const query_block *at, area area, grid a, grid b, bool accumulate)
{
    grid c = grid_of(at, area, a.rows, b.columns);
    for (int64_t i = 0; i < c.rows; i += SIDE)
        for (int64_t j = 0; j < c.columns; j += SIDE)
            multiply_tile(c, a, b, i, j, accumulate);
    return c;
}

static void multiply_scores(const query_block *at, area products, area factors)
{
    grid x = scores_of(at, products);
    const vector *other = scores_of(at, factors).data;
    for (int64_t i = 0; i < x.rows * x.columns; i++)
        x.data[i] *= other[i];
}

static bool is_seen(const query_block *at, int64_t query, int64_t key)
{
    return key >= at->first_seen[query] && key < at->end_seen[query];
}

// SCORES gets what the softmax takes.
static grid score_head(const query_block *at, grid q, grid k, bool with_slopes)
{
    const attention *plan = at->plan;
    grid scores = multiply_grids(at, SCORES, q, turned(k), false);
    double scale = attribute_of(at, NN_ATTENTION_SCALE).real;
    if (plan->capped) {
        cap_scores((real *)scores.data, with_slopes ? row_of(at, SLOPES, 0) : NULL,
                   scores.rows * scores.columns * LANES, scale,
                   attribute_of(at, NN_ATTENTION_CAP).real);
        scale = 1;
    }
    for (int32_t term = BIAS; term >= MASK; term--) {
        if (!plan->optional[term])
            continue;
        for (int64_t i = 0; i < scores.rows; i++) {
            load_terms(at, plan->optional[term], i);
            add_mask((real *)(scores.data + i * scores.columns), row_of(at, ROW, 0),
                     scores.columns * LANES, scale);
        }
        scale = 1;
    }
    vector *x = scores.data;
    for (int64_t i = 0; i < scores.rows; i++)
        for (int64_t j = 0; j < scores.columns; j++, x++)
            *x = is_seen(at, i, j) ? *x * (real)scale : splat(-INFINITY);
    return scores;
}

// Turns a row of scores into exp(score - shift), and gives the sum.
INLINE vector exponentiate(vector *row, int64_t keys, vector shift)
{
    vector sum = {0};
    for (int64_t j = 0; j < keys; j++)
        sum += row[j] = bounded_exp(row[j] - shift);
    return sum;
}

// What a row's scores are shifted by, if this is their largest or their logsumexp.
INLINE vector shift_for(vector x)
{
    return choose(x == -INFINITY, splat(0), x);
}

// ---- Forward ------------------------------------------------------------------------------------

static void attend_head(const query_block *at, grid k, grid v)
{
    const attention *plan = at->plan;
    grid weights = score_head(at, load_head(at, QUERIES, plan->q, at->head), k, false);
    vector totals[MOST_SCORE_ROWS], sums[MOST_SCORE_ROWS];
    for (int64_t i = 0; i < plan->queries; i++) {
        vector *row = weights.data + i * plan->keys;
        vector most = splat(-INFINITY);
        for (int64_t j = 0; j < plan->keys; j++)
            most = larger(row[j], most);
        totals[i] = shift_for(most);
        sums[i] = exponentiate(row, plan->keys, totals[i]);
    }
    if (plan->optional[STREAM]) {
        draw_head_factors(at);
        multiply_scores(at, SCORES, FACTORS);
    }
    grid y = multiply_grids(at, RESULT, weights, v, false);
    for (int64_t i = 0; i < y.rows; i++) {
        vector factor = choose(sums[i] == 0, splat(plan->unguarded ? NAN : 0), 1 / sums[i]);
        for (int64_t j = 0; j < y.columns; j++)
            y.data[i * y.columns + j] *= factor;
    }
    store_head(at, at->task->launch->outputs[0], at->head, y);
    plan->simd->functions[NN_INSTR_LOG](sums, sums, NULL, NULL, round_up(y.rows * LANES, GRAIN));
    for (int64_t i = 0; i < y.rows; i++)
        totals[i] += sums[i];
    copy_block(at->task->queue, sizeof(real), totals_by_batch(at, output_of(at->task, 1)),
               by_lane(totals), lanes_in_use(at), y.rows);
}

// ---- Backward -----------------------------------------------------------------------------------

// Turns a query's scores into probabilities, and their gradients into those of the scores. The
// probabilities are normalised again, since a large logsumexp has lost the logarithm of the sum.
// sum(p * dp) is sum(dy * y), so y is not read.
static void differentiate_row(const query_block *at, int64_t query, vector total, real scale)
{
    int64_t keys = at->plan->keys;
    vector *p = scores_of(at, SCORES).data + query * keys;
    vector *dp = scores_of(at, SCORE_GRADS).data + query * keys;
    vector sum = exponentiate(p, keys, shift_for(total));
    vector factor = choose(sum == 0, splat(0), 1 / sum);
    vector delta = {0};
    for (int64_t j = at->first_seen[query]; j < at->end_seen[query]; j++)
        delta += p[j] * factor * dp[j];
    for (int64_t j = 0; j < keys; j++) {
        p[j] = is_seen(at, query, j) ? p[j] * factor : splat(0);
        dp[j] = is_seen(at, query, j) ? p[j] * (dp[j] - delta) * scale : splat(0);
    }
}

static void differentiate_head(const query_block *at, grid k, grid v)
{
    const attention *plan = at->plan;
    const nn_launch *launch = at->task->launch;
    grid q = load_head(at, QUERIES, plan->q, at->head);
    grid dy = load_head(at, UPSTREAM, launch->inputs[0], at->head);
    grid p = score_head(at, q, k, true);
    grid ds = multiply_grids(at, SCORE_GRADS, dy, turned(v), false);
    if (plan->optional[STREAM]) {
        draw_head_factors(at);
        multiply_scores(at, SCORE_GRADS, FACTORS);
    }
    vector totals[MOST_SCORE_ROWS];
    copy_block(at->task->queue, sizeof(real), by_lane(totals),
               totals_by_batch(at, input_of(at->task, 5)), lanes_in_use(at), q.rows);
    real scale = plan->capped ? 1 : (real)attribute_of(at, NN_ATTENTION_SCALE).real;
    for (int64_t i = 0; i < q.rows; i++)
        differentiate_row(at, i, totals[i], scale);
    if (plan->capped)
        multiply_scores(at, SCORE_GRADS, SLOPES);
    if (plan->optional[STREAM])
        multiply_scores(at, SCORES, FACTORS);
    store_head(at, launch->outputs[0], at->head, multiply_grids(at, RESULT, ds, k, false));
    int64_t group = plan->heads / plan->key_heads;
    grid dk = multiply_grids(at, KEY_GRADS, turned(ds), q, at->head % group > 0);
    grid dv = multiply_grids(at, VALUE_GRADS, turned(p), dy, at->head % group > 0);
    if (at->head % group == group - 1) {
        store_head(at, launch->outputs[1], key_head_of(at), dk);
        store_head(at, launch->outputs[2], key_head_of(at), dv);
    }
}

// ---- Tasks --------------------------------------------------------------------------------------

static int64_t count_owners(const attention *plan)
{
    return divide_up(plan->batches, LANES) * plan->key_heads;
}

static void visit_heads(const attention *plan, const task *task,
                        void (*visit)(const query_block *, grid, grid))
{
    query_block at = {.plan = plan, .task = task};
    for (int64_t i = 0; i < plan->queries; i++)
        find_seen_keys(&at, i);
    int64_t group = plan->heads / plan->key_heads;
    span share = part_of(count_owners(plan), task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t key_head = i % plan->key_heads;
        at.batch = i / plan->key_heads * LANES;
        grid k = load_head(&at, KEYS_DOWN, plan->k, key_head);
        grid v = load_head(&at, VALUES, plan->v, key_head);
        for (at.head = key_head * group; at.head < (key_head + 1) * group; at.head++)
            visit(&at, k, v);
    }
}

static void attend(const void *state, const task *task)
{
    visit_heads(state, task, attend_head);
}

static void differentiate(const void *state, const task *task)
{
    visit_heads(state, task, differentiate_head);
}

static int64_t lay_out_lanes(attention *plan)
{
    int64_t queries = plan->queries * plan->stride;
    int64_t keys = plan->keys * plan->stride;
    int64_t scores = plan->queries * plan->keys;
    const int64_t vectors[AREA_COUNT] = {
        [KEYS_DOWN] = keys,  [VALUES] = keys,        [KEY_GRADS] = keys, [VALUE_GRADS] = keys,
        [QUERIES] = queries, [UPSTREAM] = queries,   [RESULT] = queries, [ROUNDED] = plan->stride,
        [SCORES] = scores,   [SCORE_GRADS] = scores, [FACTORS] = scores, [SLOPES] = scores,
        [PANELS] = scores,   [ROW] = scores + GRAIN};
    int64_t total = 0;
    for (area area = 0; area < AREA_COUNT; area++)
        plan->areas[area] = reserve(&total, vectors[area] * (int64_t)sizeof(vector));
    return total;
}

// Estimates of a forward pass in cycles, fitted to heads of 8 to 128 and up to 32 positions.
static double cost_in_lanes(const attention *plan, int64_t products, int64_t moves)
{
    return (double)(round_up(plan->batches, LANES) * plan->heads) *
           (200 + 0.1 * (double)products + 0.8 * (double)moves);
}

static double cost_in_blocks(const attention *plan, int64_t products, int64_t moves)
{
    return (double)(plan->batches * plan->heads) *
           (1600 + 0.04 * (double)products + 0.6 * (double)moves);
}

bool EACH_WIDTH(plan_short_attention)(builder *builder, attention *plan, bool backward)
{
    if (plan->way.unit || plan->optional[SPANS] || (backward && plan->score_sums) ||
        max(plan->queries, plan->keys) > MOST_SCORE_ROWS)
        return false;
    int64_t sizes = plan->size + plan->value_size;
    int64_t products = plan->queries * plan->keys * (sizes + 8);
    int64_t moves = (plan->queries + plan->keys) * sizes;
    double cost = cost_in_lanes(plan, products, moves);
    if (cost >= cost_in_blocks(plan, products, moves))
        return false;
    cost *= backward ? 2.5 : 1;
    add_job(builder, backward ? differentiate : attend, plan,
            count_tasks(builder, cost, count_owners(plan)), cost, lay_out_lanes(plan));
    return true;
}
