// What the attention kernels share. q is [B, Tq, H, D], k is [B, Tk, Hk, D] and v is
// [B, Tk, Hk, Dv], each with a last stride of 1.
//
// A task packs one head's keys and values as panels (see simd/products.c), and takes the queries
// up to 48 at a time. So only a [48, Tk] block of scores ever exists, in the task's scratch. The
// block holds whole rows, so its softmax needs no running maximum. Keys that a diagonal or the
// packing hides from the whole block are not multiplied.
//
// A matrix unit takes 64 queries at a time, and the weights and their gradients rounded to bf16.
#ifndef CPU_ATTENTION_H
#define CPU_ATTENTION_H

#include "kernels/multiplier.h"
#include "simd/scores.h"

// ---- Blocks of queries --------------------------------------------------------------------------

// The arrays in a task's scratch.
typedef enum area {
    KEYS_ACROSS, // panels of K^T
    VALUES,      // panels of V forward, and of V^T backward
    QUERIES,
    SCORES,
    ROW,     // of a mask, or of random words
    FACTORS, // of the dropout
    RESULT,  // y or dq
    ROUNDED, // another area, for a matrix unit
    // Only backward:
    KEYS_DOWN, // panels of K
    UPSTREAM,
    SCORE_GRADS,
    SLOPES, // of the soft cap
    PANELS, // of the block's queries or upstream rows
    KEY_GRADS,
    VALUE_GRADS,
    AREA_COUNT
} area;

// The optional inputs. Input i belongs to the nn_attention_feature 1 << i.
enum { MASK, BIAS, SPANS, STREAM, OPTIONAL_COUNT };

typedef struct attention {
    const routines *simd;
    multiplier way;
    nn_dtype dtype;
    const nn_view *q, *k, *v, *optional[OPTIONAL_COUNT];
    int64_t batches, heads, key_heads, queries, keys, size, value_size;
    bool causal, windowed, capped, unguarded;
    bool is_far; // too large to be near the core
    int64_t score_sums;
    int64_t block, blocks;
    int64_t products;             // for each block
    int64_t parts;                // of a key head's blocks, which different tasks take backward
    int64_t stride, score_stride; // of rows in the scratch
    const int64_t *column_steps;  // down a column of scores
    int64_t areas[AREA_COUNT];
} attention;

enum { MOST_AHEAD = 8 };

// One head's block of queries.
typedef struct query_block {
    const attention *plan;
    const task *task;
    int64_t batch, head;
    span queries;
    span keys; // from the start of a panel, all that any of them sees
    int64_t first_seen[MOST_SCORE_ROWS], end_seen[MOST_SCORE_ROWS]; // by each, among those keys
    // What to fetch while it is computed: a share in each of its products.
    lookahead ahead[MOST_AHEAD];
    int32_t ahead_count;
} query_block;

static inline nn_number attribute_of(const query_block *at, int32_t attribute)
{
    const nn_launch *launch = at->task->launch;
    int32_t scalar = launch->attribute_scalars ? launch->attribute_scalars[attribute] : NN_NONE;
    return scalar == NN_NONE ? launch->attributes[attribute] : at->task->run->scalars[scalar];
}

static inline matrix area_of(const query_block *at, area area)
{
    bool scores = area == SCORES || area == SCORE_GRADS || area == FACTORS || area == SLOPES;
    return (matrix){at->task->scratch + at->plan->areas[area],
                    scores ? at->plan->score_stride : at->plan->stride, 1};
}

static inline real *row_of(const query_block *at, area area, int64_t row)
{
    return (real *)corner(area_of(at, area), row, 0, sizeof(real)).data;
}

// One head of a [B, T, H, D] operand, from this position on.
static inline matrix head_of(const query_block *at, const nn_view *view, int64_t head,
                             int64_t position)
{
    int64_t offset =
        at->batch * view->strides[0] + position * view->strides[1] + head * view->strides[2];
    return (matrix){address_of(at->task, view) + offset * dtype_bytes(view->dtype),
                    view->strides[1], 1};
}

static inline int64_t key_head_of(const query_block *at)
{
    return at->head / (at->plan->heads / at->plan->key_heads);
}

static inline void load_queries(const query_block *at, area area, const nn_view *view)
{
    load_block(at->task->queue, at->plan->dtype, area_of(at, area),
               head_of(at, view, at->head, at->queries.first), at->queries.count, view->sizes[3]);
}

static inline void store_queries(const query_block *at, const nn_view *view)
{
    store_block(at->task->queue, at->plan->dtype, head_of(at, view, at->head, at->queries.first),
                area_of(at, RESULT), at->queries.count, view->sizes[3]);
}

// Packs keys or values so that a product sums along them, or across their features.
static inline void pack_head(const query_block *at, area area, const nn_view *view, bool across)
{
    matrix head = head_of(at, view, key_head_of(at), 0);
    pack_panels(&at->plan->way, at->task->queue, at->plan->dtype, area_of(at, area).data,
                across ? transposed(head) : head, view->sizes[across ? 3 : 1],
                view->sizes[across ? 1 : 3]);
}

// The block's rows of an area, in the type that is multiplied. They last until the next call.
static inline matrix factor_of(const query_block *at, area area, int64_t columns)
{
    matrix rows = area_of(at, area);
    if (!at->plan->way.unit)
        return rows;
    matrix rounded = {area_of(at, ROUNDED).data, rows.row_stride, 1};
    store_block(at->task->queue, NN_BF16, rounded, rows, at->queries.count,
                round_up(columns, GRAIN));
    return rounded;
}

// Runs a product of the block, whose result goes to area `c`, and fetches that product's share.
static inline void multiply_and_fetch(const query_block *at, product p, area c)
{
    static const int turns[AREA_COUNT] = {
        [RESULT] = 1, [SCORE_GRADS] = 2, [KEY_GRADS] = 3, [VALUE_GRADS] = 4};
    lookahead shares[MOST_AHEAD];
    for (int32_t i = 0; i < at->ahead_count; i++)
        shares[i] = share_of_area(at->ahead[i], turns[c], at->plan->products);
    p.ahead = shares;
    p.ahead_count = at->ahead_count;
    multiply_panels(&at->plan->way, &p);
}

// c = a b for the block's rows of `a`. The panels `b`, from this element on, were packed with
// `packed` rows.
static inline void multiply(const query_block *at, area c, area a, area b, int64_t first,
                            int64_t packed, int64_t depth, int64_t columns)
{
    const multiplier *way = &at->plan->way;
    matrix rows = factor_of(at, a, depth);
    product p = {.rows = at->queries.count,
                 .columns = columns,
                 .a_steps = at->task->queue->unit_steps,
                 .a_stride = rows.row_stride,
                 .c = area_of(at, c).data,
                 .c_stride = area_of(at, c).row_stride};
    for (int64_t k = 0; k < depth; k += MAX_DEPTH) {
        p.depth = min(MAX_DEPTH, depth - k);
        p.a = rows.data + k * way->bytes;
        use_panels(way, &p, area_of(at, b).data + (first + k * way->panel_columns) * way->bytes,
                   packed);
        p.accumulate = k > 0;
        multiply_and_fetch(at, p, c);
    }
}

// The dot products of the block's `rows` with those of its keys, which were packed across.
static inline void multiply_across(const query_block *at, area products, area rows, area head,
                                   int64_t size)
{
    multiply(at, products, rows, head, panels_size(&at->plan->way, size, at->keys.first), size,
             size, at->keys.count);
}

// RESULT gets the sums of the rows of the block's keys, with these weights.
static inline void multiply_down(const query_block *at, area weights, area head, int64_t size)
{
    multiply(at, RESULT, weights, head, at->keys.first * at->plan->way.panel_columns,
             at->plan->keys, at->keys.count, size);
}

// ---- Scores -------------------------------------------------------------------------------------

static inline void find_seen_keys(query_block *at, int64_t row)
{
    const attention *plan = at->plan;
    const nn_view *spans = plan->optional[SPANS];
    int64_t query = at->queries.first + row;
    int64_t first =
        plan->windowed ? query + attribute_of(at, NN_ATTENTION_FIRST_DIAGONAL).integer : 0;
    int64_t end =
        plan->causal ? query + attribute_of(at, NN_ATTENTION_DIAGONAL).integer + 1 : plan->keys;
    if (spans) {
        const int32_t *run = (const int32_t *)address_of(at->task, spans) +
                             at->batch * spans->strides[0] + query * spans->strides[1];
        first = max(first, run[0]);
        end = min(end, run[spans->strides[2]]);
    }
    at->first_seen[row] = clamp(first, 0, plan->keys);
    at->end_seen[row] = clamp(end, 0, plan->keys);
}

// Neither end of what a query sees falls from one query to the next.
static inline void choose_block(query_block *at, int64_t block)
{
    at->queries = block_of(at->plan->queries, block, at->plan->block);
    for (int64_t i = 0; i < at->queries.count; i++)
        find_seen_keys(at, i);
    int64_t panel = at->plan->way.panel_columns;
    int64_t first = min(at->first_seen[0], at->plan->keys - 1) / panel * panel;
    at->keys = (span){first, max(at->end_seen[at->queries.count - 1] - first, 1)};
    for (int64_t i = 0; i < at->queries.count; i++) {
        at->first_seen[i] -= first;
        at->end_seen[i] -= first;
    }
}

static inline void fetch_rows(query_block *at, const query_block *later, const nn_view *view,
                              int64_t head, span rows)
{
    at->ahead[at->ahead_count++] = area_of_block(head_of(later, view, head, rows.first), rows.count,
                                                 view->sizes[3], dtype_bytes(view->dtype));
}

// A head's rows lie far apart, where no hardware prefetcher follows. So a block fetches the next
// one's rows of the views that go `by_query`, and a share of the next head's keys and values.
static inline void list_lookahead(query_block *at, const nn_view *const *by_query, int32_t count)
{
    const attention *plan = at->plan;
    int64_t block = at->queries.first / plan->block;
    int64_t head = at->batch * plan->heads + at->head + 1;
    at->ahead_count = 0;
    if (!plan->is_far || head == plan->batches * plan->heads)
        return;
    query_block next; // only its head is used
    next.plan = plan;
    next.task = at->task;
    next.batch = head / plan->heads;
    next.head = head % plan->heads;
    const query_block *later = block + 1 < plan->blocks ? at : &next;
    for (int32_t i = 0; i < count; i++)
        fetch_rows(at, later, by_query[i], later->head,
                   block_of(plan->queries, (block + 1) % plan->blocks, plan->block));
    span keys = part_of(plan->keys, block, plan->blocks, 1);
    fetch_rows(at, &next, plan->k, key_head_of(&next), keys);
    fetch_rows(at, &next, plan->v, key_head_of(&next), keys);
}

// Where one of the block's rows starts in a mask.
static inline char *term_of(const query_block *at, const nn_view *term, int64_t row)
{
    const int64_t place[] = {at->batch, at->head, at->queries.first + row, at->keys.first};
    int64_t offset = 0;
    for (int32_t axis = 0; axis < term->rank; axis++)
        offset += term->sizes[axis] > 1 ? place[axis] * term->strides[axis] : 0;
    return address_of(at->task, term) + offset * dtype_bytes(term->dtype);
}

// Puts that row into ROW.
static inline void load_term(const query_block *at, const nn_view *term, int64_t row)
{
    matrix from = {term_of(at, term, row), 0, term->sizes[3] > 1 ? term->strides[3] : 0};
    load_block(at->task->queue, term->dtype, area_of(at, ROW), from, 1, at->keys.count);
}

static inline score_block compute_scores(const query_block *at, bool with_slopes)
{
    const attention *plan = at->plan;
    double scale = attribute_of(at, NN_ATTENTION_SCALE).real;
    load_queries(at, QUERIES, plan->q);
    multiply_across(at, SCORES, QUERIES, KEYS_ACROSS, plan->size);
    for (int64_t i = 0; plan->capped && i < at->queries.count; i++)
        cap_scores(row_of(at, SCORES, i), with_slopes ? row_of(at, SLOPES, i) : NULL,
                   at->keys.count, scale, attribute_of(at, NN_ATTENTION_CAP).real);
    scale = plan->capped ? 1 : scale;
    for (int32_t term = BIAS; term >= MASK; term--) {
        if (!plan->optional[term])
            continue;
        for (int64_t i = 0; i < at->queries.count; i++) {
            load_term(at, plan->optional[term], i);
            add_mask(row_of(at, SCORES, i), row_of(at, ROW, 0), at->keys.count, scale);
        }
        scale = 1;
    }
    return (score_block){
        area_of(at, SCORES).data, at->queries.count, at->keys.count, plan->score_stride, scale,
        at->first_seen,           at->end_seen};
}

// The number of the block's first query, among [B, H, Tq].
static inline int64_t first_row_of(const query_block *at, int64_t batch)
{
    return (batch * at->plan->heads + at->head) * at->plan->queries + at->queries.first;
}

// The dropout's factors for some scores, from number `first` on among [B, H, Tq, Tk].
static inline void draw_run(const query_block *at, real *factors, int64_t first, int64_t count)
{
    enum { UNITS = 1 << 24 };
    const nn_view *view = at->plan->optional[STREAM];
    uint32_t stream[4];
    for (int64_t i = 0; i < 4; i++)
        stream[i] = ((const uint32_t *)address_of(at->task, view))[i * view->strides[0]];
    int32_t least = (int32_t)ceil(attribute_of(at, NN_ATTENTION_DROPOUT).real * UNITS);
    real kept = (real)attribute_of(at, NN_ATTENTION_KEPT_SCALE).real;
    int32_t *words = (int32_t *)area_of(at, ROW).data;
    at->plan->simd->random_run(words, (uint64_t)first, count, stream);
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        factors[j] = (words[j] & (UNITS - 1)) < least ? 0 : kept;
}

static inline void draw_factors(const query_block *at)
{
    for (int64_t i = 0; i < at->queries.count; i++)
        draw_run(at, row_of(at, FACTORS, i),
                 (first_row_of(at, at->batch) + i) * at->plan->keys + at->keys.first,
                 at->keys.count);
}

static inline void multiply_elements(const query_block *at, area products, area factors)
{
    for (int64_t i = 0; i < at->queries.count; i++) {
        real *row = row_of(at, products, i);
        const real *other = row_of(at, factors, i);
        for (int64_t j = 0; j < at->keys.count; j += LANES)
            store(row + j, load(row + j) * load(other + j));
    }
}

// The block's part of the logsumexps.
static inline char *totals_of(const query_block *at, char *all)
{
    return all + first_row_of(at, at->batch) * (int64_t)sizeof(real);
}

// ---- Planning -----------------------------------------------------------------------------------

static inline attention *read_launch(builder *builder, int32_t first_input, int32_t next_input)
{
    enum { SHORT = 256 }; // below this many keys, small blocks skip more of a causal mask
    const nn_launch *launch = builder->launch;
    attention *plan = plan_memory(builder, sizeof *plan);
    plan->q = launch->inputs[first_input];
    plan->k = launch->inputs[first_input + 1];
    plan->v = launch->inputs[first_input + 2];
    int64_t features = launch->attributes[NN_ATTENTION_FEATURES].integer;
    for (int32_t i = 0; i < OPTIONAL_COUNT; i++)
        plan->optional[i] = features >> i & 1 ? launch->inputs[next_input++] : NULL;
    plan->dtype = plan->q->dtype;
    plan->simd = routines_for(builder->queue, plan->dtype);
    plan->batches = plan->q->sizes[0];
    plan->queries = plan->q->sizes[1];
    plan->heads = plan->q->sizes[2];
    plan->size = plan->q->sizes[3];
    plan->keys = plan->k->sizes[1];
    plan->key_heads = plan->k->sizes[2];
    plan->value_size = plan->v->sizes[3];
    plan->causal = launch->attributes[NN_ATTENTION_CAUSAL].integer;
    plan->windowed = features & NN_ATTENTION_WINDOWED;
    plan->capped = features & NN_ATTENTION_CAPPED;
    plan->unguarded = features & NN_ATTENTION_UNGUARDED;
    plan->score_sums = launch->attributes[NN_ATTENTION_SCORE_SUMS].integer;
    plan->way =
        choose_multiplier(builder->queue, plan->dtype, plan->queries, plan->keys, plan->size);
    bool small = plan->causal && plan->keys < SHORT;
    plan->block = plan->way.unit ? (small ? UNIT_SIDE : MOST_SCORE_ROWS)
                  : small        ? GRAIN
                                 : 8 * STRIP_ROWS;
    plan->is_far =
        count_elements(plan->q, 0, 4) * dtype_bytes(plan->dtype) > builder->queue->l2_bytes / 8;
    plan->blocks = divide_up(plan->queries, plan->block);
    plan->stride = round_up(max(plan->size, plan->value_size), GRAIN);
    plan->score_stride = padded_stride(round_up(plan->keys, GRAIN), (int64_t)sizeof(real));
    plan->column_steps = steps_of(builder, plan->block, plan->score_stride);
    return plan;
}

// Lays out the areas before `end`, and returns their size.
static inline int64_t lay_out_scratch(attention *plan, area end)
{
    int64_t panel = plan->way.panel_columns;
    int64_t head = round_up(plan->keys, panel) * round_up(plan->stride, panel);
    int64_t rows = plan->block * round_up(plan->stride, panel);
    int64_t scores = plan->block * plan->score_stride;
    const int64_t sizes[AREA_COUNT] = {[KEYS_ACROSS] = head,
                                       [VALUES] = head,
                                       [QUERIES] = rows,
                                       [SCORES] = scores,
                                       [RESULT] = rows,
                                       [ROUNDED] = plan->way.unit ? max(rows, scores) / 2 : 0,
                                       [ROW] = plan->score_stride,
                                       [KEYS_DOWN] = head,
                                       [UPSTREAM] = rows,
                                       [PANELS] = rows,
                                       [SCORE_GRADS] = scores,
                                       [KEY_GRADS] = head,
                                       [VALUE_GRADS] = head,
                                       [FACTORS] = plan->optional[STREAM] ? scores : 0,
                                       [SLOPES] = plan->capped ? scores : 0};
    int64_t total = 0;
    for (area area = 0; area < end; area++)
        plan->areas[area] = reserve(&total, sizes[area] * (int64_t)sizeof(real));
    return total;
}

static inline double forward_cost(const attention *plan)
{
    enum { SOFTMAX_DEPTH = 26 }; // the depth of a product of vectors that costs as much
    int64_t rows = plan->batches * plan->heads * plan->queries;
    return multiplier_cost(&plan->way, rows, plan->keys, plan->size + plan->value_size) +
           product_cost(plan->simd, rows, plan->keys, SOFTMAX_DEPTH);
}

// In short_attention.c. Returns false, having planned nothing, unless that way is faster.
bool EACH_WIDTH(plan_short_attention)(builder *builder, attention *plan, bool backward);

#endif
