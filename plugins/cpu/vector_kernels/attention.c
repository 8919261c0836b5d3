// Attention, y = softmax(scale * q k^T + mask) v, and its gradient. q is [B, Tq, H, D], k is
// [B, Tk, Hk, D] and v is [B, Tk, Hk, Dv], each with a last stride of 1.
//
// A task packs one head's keys and values as panels (see simd/products.c), and takes the queries
// up to 48 at a time. So only a [48, Tk] block of scores ever exists, in the task's scratch. The
// block holds whole rows, so its softmax needs no running maximum. Keys that a diagonal or the
// packing hides from the whole block are not multiplied.
//
// Forward, a task owns a range of (batch, head, block of queries), and saves each row's logsumexp.
// Backward, it computes the probabilities p again from those, and then
//     dp = dy v^T    ds = scale * p * (dp - sum(dy * y))
//     dq = ds k      dk += ds^T q      dv += p^T dy
// There a task owns whole key heads, since every query of a head adds to its dk and dv; and
// all the batches that add to one sum of the scores' gradient. Where key heads are too few for the
// threads, their blocks are dealt out to several tasks, and a second job adds up dk and dv.
//
// A matrix unit takes 64 queries at a time, and p and ds rounded to bf16.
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

static nn_number attribute_of(const query_block *at, int32_t attribute)
{
    const nn_launch *launch = at->task->launch;
    int32_t scalar = launch->attribute_scalars ? launch->attribute_scalars[attribute] : NN_NONE;
    return scalar == NN_NONE ? launch->attributes[attribute] : at->task->run->scalars[scalar];
}

static matrix area_of(const query_block *at, area area)
{
    bool scores = area == SCORES || area == SCORE_GRADS || area == FACTORS || area == SLOPES;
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
    pack_panels(&at->plan->way, at->task->queue, at->plan->dtype, area_of(at, area).data,
                across ? transposed(head) : head, view->sizes[across ? 3 : 1],
                view->sizes[across ? 1 : 3]);
}

// The block's rows of an area, in the type that is multiplied. They last until the next call.
static matrix factor_of(const query_block *at, area area, int64_t columns)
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
static void multiply_and_fetch(const query_block *at, product p, area c)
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
static void multiply(const query_block *at, area c, area a, area b, int64_t first, int64_t packed,
                     int64_t depth, int64_t columns)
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
static void multiply_across(const query_block *at, area products, area rows, area head,
                            int64_t size)
{
    multiply(at, products, rows, head, panels_size(&at->plan->way, size, at->keys.first), size,
             size, at->keys.count);
}

// RESULT gets the sums of the rows of the block's keys, with these weights.
static void multiply_down(const query_block *at, area weights, area head, int64_t size)
{
    multiply(at, RESULT, weights, head, at->keys.first * at->plan->way.panel_columns,
             at->plan->keys, at->keys.count, size);
}

// ---- Scores -------------------------------------------------------------------------------------

static void find_seen_keys(query_block *at, int64_t row)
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
static void choose_block(query_block *at, int64_t block)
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

static void fetch_rows(query_block *at, const query_block *later, const nn_view *view, int64_t head,
                       span rows)
{
    at->ahead[at->ahead_count++] = area_of_block(head_of(later, view, head, rows.first), rows.count,
                                                 view->sizes[3], dtype_bytes(view->dtype));
}

// A head's rows lie far apart, where no hardware prefetcher follows. So a block fetches the next
// one's rows of the views that go `by_query`, and a share of the next head's keys and values.
static void list_lookahead(query_block *at, const nn_view *const *by_query, int32_t count)
{
    const attention *plan = at->plan;
    int64_t block = at->queries.first / plan->block;
    int64_t head = at->batch * plan->heads + at->head + 1;
    at->ahead_count = 0;
    if (!plan->is_far || head == plan->batches * plan->heads)
        return;
    query_block next;
    next.plan = plan, next.task = at->task, next.batch = head / plan->heads,
    next.head = head % plan->heads;
    const query_block *later = block + 1 < plan->blocks ? at : &next;
    for (int32_t i = 0; i < count; i++)
        fetch_rows(at, later, by_query[i], later->head,
                   block_of(plan->queries, (block + 1) % plan->blocks, plan->block));
    span keys = part_of(plan->keys, block, plan->blocks, 1);
    fetch_rows(at, &next, plan->k, key_head_of(&next), keys);
    fetch_rows(at, &next, plan->v, key_head_of(&next), keys);
}

// Puts a row of a mask into ROW.
static void load_term(const query_block *at, const nn_view *term, int64_t row)
{
    const int64_t place[] = {at->batch, at->head, at->queries.first + row, at->keys.first};
    int64_t offset = 0;
    for (int32_t axis = 0; axis < term->rank; axis++)
        offset += term->sizes[axis] > 1 ? place[axis] * term->strides[axis] : 0;
    matrix from = {address_of(at->task, term) + offset * dtype_bytes(term->dtype), 0,
                   term->sizes[3] > 1 ? term->strides[3] : 0};
    load_block(at->task->queue, term->dtype, area_of(at, ROW), from, 1, at->keys.count);
}

static score_block compute_scores(const query_block *at, bool with_slopes)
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
static int64_t first_row_of(const query_block *at, int64_t batch)
{
    return (batch * at->plan->heads + at->head) * at->plan->queries + at->queries.first;
}

static void draw_factors(const query_block *at)
{
    enum { UNITS = 1 << 24 };
    const nn_view *view = at->plan->optional[STREAM];
    uint32_t stream[4];
    for (int64_t i = 0; i < 4; i++)
        stream[i] = ((const uint32_t *)address_of(at->task, view))[i * view->strides[0]];
    int32_t least = (int32_t)ceil(attribute_of(at, NN_ATTENTION_DROPOUT).real * UNITS);
    real kept = (real)attribute_of(at, NN_ATTENTION_KEPT_SCALE).real;
    int32_t *words = (int32_t *)area_of(at, ROW).data;
    for (int64_t i = 0; i < at->queries.count; i++) {
        int64_t first = (first_row_of(at, at->batch) + i) * at->plan->keys + at->keys.first;
        at->plan->simd->random_run(words, (uint64_t)first, at->keys.count, stream);
        real *factors = row_of(at, FACTORS, i);
#pragma omp simd
        for (int64_t j = 0; j < at->keys.count; j++)
            factors[j] = (words[j] & (UNITS - 1)) < least ? 0 : kept;
    }
}

static void multiply_elements(const query_block *at, area products, area factors)
{
    for (int64_t i = 0; i < at->queries.count; i++) {
        real *row = row_of(at, products, i);
        const real *other = row_of(at, factors, i);
        for (int64_t j = 0; j < at->keys.count; j += LANES)
            store(row + j, load(row + j) * load(other + j));
    }
}

// The block's part of the logsumexps.
static char *totals_of(const query_block *at, char *all)
{
    return all + first_row_of(at, at->batch) * (int64_t)sizeof(real);
}

// ---- Forward ------------------------------------------------------------------------------------

static void attend_block(const query_block *at)
{
    const attention *plan = at->plan;
    score_block scores = compute_scores(at, false);
    real factors[MOST_SCORE_ROWS];
    softmax_scores(&scores, totals_of(at, output_of(at->task, 1)), factors,
                   plan->unguarded ? NAN : 0);
    if (plan->optional[STREAM]) {
        draw_factors(at);
        multiply_elements(at, SCORES, FACTORS);
    }
    multiply_down(at, SCORES, VALUES, plan->value_size);
    for (int64_t i = 0; i < at->queries.count; i++) {
        real *y = row_of(at, RESULT, i);
        for (int64_t j = 0; j < plan->value_size; j += LANES)
            store(y + j, load(y + j) * factors[i]);
    }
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
        list_lookahead(&at, (const nn_view *[]){plan->q, task->launch->outputs[0]}, 2);
        attend_block(&at);
    }
}

// ---- Backward -----------------------------------------------------------------------------------

// sum += scores^T rows
static void add_transposed(const query_block *at, area sum, area scores, area rows, int64_t columns)
{
    const attention *plan = at->plan;
    char *panels = area_of(at, PANELS).data;
    pack_panels(&plan->way, at->task->queue, plan->way.type, panels, factor_of(at, rows, columns),
                at->queries.count, columns);
    product p = {.rows = at->keys.count,
                 .columns = columns,
                 .depth = at->queries.count,
                 .a = factor_of(at, scores, at->keys.count).data,
                 .a_steps = plan->column_steps,
                 .a_stride = 1,
                 .c = (char *)row_of(at, sum, at->keys.first),
                 .c_stride = plan->stride,
                 .accumulate = true};
    use_panels(&plan->way, &p, panels, p.depth);
    multiply_and_fetch(at, p, sum);
}

// Adds the scores' gradient to its sum over batches, and only then applies `scale`.
static void add_score_grads(const query_block *at, double scale)
{
    const attention *plan = at->plan;
    int64_t batches = plan->batches / plan->score_sums;
    real *sums =
        (real *)output_of(at->task, 3) + first_row_of(at, at->batch / batches) * plan->keys;
    if (at->batch % batches == 0)
        memset(sums, 0, (size_t)(at->queries.count * plan->keys) * sizeof *sums);
    for (int64_t i = 0; i < at->queries.count; i++) {
        real *sum = sums + i * plan->keys + at->keys.first;
        real *row = row_of(at, SCORE_GRADS, i);
        for (int64_t j = 0; j < at->keys.count; j += LANES) {
            int64_t left = at->keys.count - j;
            store_some(sum + j, left, load_some(sum + j, left, 0) + load(row + j));
            store(row + j, load(row + j) * (real)scale);
        }
    }
}

// SCORES gets the weights, and SCORE_GRADS the gradient of the products q k^T.
static void differentiate_scores(const query_block *at)
{
    const attention *plan = at->plan;
    const nn_launch *launch = at->task->launch;
    score_block scores = compute_scores(at, true);
    load_queries(at, UPSTREAM, launch->inputs[0]);
    load_queries(at, RESULT, launch->inputs[4]);
    multiply_across(at, SCORE_GRADS, UPSTREAM, VALUES, plan->value_size);
    if (plan->optional[STREAM]) {
        draw_factors(at);
        multiply_elements(at, SCORE_GRADS, FACTORS);
    }
    double deltas[MOST_SCORE_ROWS];
    for (int64_t i = 0; i < at->queries.count; i++)
        deltas[i] = sum_row(row_of(at, UPSTREAM, i), row_of(at, RESULT, i), plan->value_size);
    double scale = plan->capped ? 1 : attribute_of(at, NN_ATTENTION_SCALE).real;
    score_grad(&scores, area_of(at, SCORE_GRADS).data, totals_of(at, input_of(at->task, 5)), deltas,
               plan->score_sums ? 1 : scale);
    if (plan->score_sums)
        add_score_grads(at, scale);
    if (plan->capped)
        multiply_elements(at, SCORE_GRADS, SLOPES);
    if (plan->optional[STREAM])
        multiply_elements(at, SCORES, FACTORS);
}

// Where a part leaves its sums for the block's key head: those of dk, and then those of dv.
static matrix sums_of_part(const query_block *at, int64_t part, area sum)
{
    const attention *plan = at->plan;
    int64_t number = ((at->batch * plan->key_heads + key_head_of(at)) * plan->parts + part) * 2;
    return corner((matrix){workspace_of(at->task), plan->stride, 1},
                  (number + sum - KEY_GRADS) * plan->keys, 0, sizeof(real));
}

static void store_keys(const query_block *at, area sum, matrix from, span keys)
{
    const nn_view *out = at->task->launch->outputs[1 + sum - KEY_GRADS];
    store_block(at->task->queue, at->plan->dtype, head_of(at, out, key_head_of(at), keys.first),
                corner(from, keys.first, 0, sizeof(real)), keys.count, out->sizes[3]);
}

// The parts take turns at the blocks, which under a causal mask differ in cost.
static void differentiate_key_head(query_block *at, int64_t key_head, int64_t part)
{
    const attention *plan = at->plan;
    const nn_launch *launch = at->task->launch;
    const nn_view *by_query[] = {launch->inputs[0], plan->q, launch->inputs[4], launch->outputs[0]};
    int64_t group = plan->heads / plan->key_heads;
    size_t bytes = (size_t)(plan->keys * plan->stride) * sizeof(real);
    at->head = key_head * group;
    pack_head(at, KEYS_ACROSS, plan->k, true);
    pack_head(at, KEYS_DOWN, plan->k, false);
    pack_head(at, VALUES, plan->v, true);
    for (area sum = KEY_GRADS; sum <= VALUE_GRADS; sum++)
        memset(area_of(at, sum).data, 0, bytes);
    for (int64_t i = part; i < group * plan->blocks; i += plan->parts) {
        at->head = key_head * group + i / plan->blocks;
        choose_block(at, i % plan->blocks);
        if (plan->parts == 1)
            list_lookahead(at, by_query, 4);
        differentiate_scores(at);
        multiply_down(at, SCORE_GRADS, KEYS_DOWN, plan->size);
        store_queries(at, launch->outputs[0]);
        add_transposed(at, KEY_GRADS, SCORE_GRADS, QUERIES, plan->size);
        add_transposed(at, VALUE_GRADS, SCORES, UPSTREAM, plan->value_size);
    }
    for (area sum = KEY_GRADS; sum <= VALUE_GRADS; sum++) {
        if (plan->parts == 1)
            store_keys(at, sum, area_of(at, sum), (span){0, plan->keys});
        else
            memcpy(sums_of_part(at, part, sum).data, area_of(at, sum).data, bytes);
    }
}

// How many sets of batches there are that different tasks can take.
static int64_t count_batch_sets(const attention *plan)
{
    return plan->score_sums ? plan->score_sums : plan->batches;
}

static void differentiate(const void *state, const task *task)
{
    const attention *plan = state;
    query_block at = {.plan = plan, .task = task};
    int64_t sets = count_batch_sets(plan);
    span share = part_of(sets * plan->key_heads * plan->parts, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t rest = i;
        int64_t part = take_coordinate(&rest, plan->parts);
        int64_t key_head = take_coordinate(&rest, plan->key_heads);
        span batches = block_of(plan->batches, rest, plan->batches / sets);
        for (at.batch = batches.first; at.batch < batches.first + batches.count; at.batch++)
            differentiate_key_head(&at, key_head, part);
    }
}

// A task adds up a range of the keys, of every key head.
static void add_parts(const void *state, const task *task)
{
    const attention *plan = state;
    query_block at = {.plan = plan, .task = task};
    span keys = part_of(plan->keys, task->index, task->count, 1);
    for (int64_t i = 0; i < plan->batches * plan->key_heads; i++) {
        at.batch = i / plan->key_heads;
        at.head = i % plan->key_heads * (plan->heads / plan->key_heads);
        for (area sum = KEY_GRADS; sum <= VALUE_GRADS; sum++) {
            matrix total = sums_of_part(&at, 0, sum);
            for (int64_t part = 1; part < plan->parts; part++) {
                const real *terms = (real *)sums_of_part(&at, part, sum).data;
                for (int64_t j = keys.first * plan->stride;
                     j < (keys.first + keys.count) * plan->stride; j += LANES)
                    store((real *)total.data + j, load((real *)total.data + j) + load(terms + j));
            }
            store_keys(&at, sum, total, keys);
        }
    }
}

// ---- Planning -----------------------------------------------------------------------------------

static attention *read_launch(builder *builder, int32_t first_input, int32_t next_input)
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
static int64_t lay_out_scratch(attention *plan, area end)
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

static double forward_cost(const attention *plan)
{
    enum { SOFTMAX_DEPTH = 26 }; // the depth of a product of vectors that costs as much
    int64_t rows = plan->batches * plan->heads * plan->queries;
    return multiplier_cost(&plan->way, rows, plan->keys, plan->size + plan->value_size) +
           product_cost(plan->simd, rows, plan->keys, SOFTMAX_DEPTH);
}

void EACH_WIDTH(plan_attention)(builder *builder)
{
    attention *plan = read_launch(builder, 0, 3);
    plan->products = 2;
    double cost = forward_cost(plan);
    int64_t heads = plan->batches * plan->heads;
    int64_t most = heads >= builder->threads ? heads : heads * plan->blocks;
    add_job(builder, attend, plan, count_tasks(builder, cost, most), cost,
            lay_out_scratch(plan, KEYS_DOWN));
}

// Into how many parts each of so many key heads is best cut.
static int64_t count_parts(const attention *plan, int64_t owners, int64_t threads)
{
    enum { PART_OVERHEAD = 64 }; // queries that cost as much as packing a head and adding its sums
    int64_t blocks = plan->heads / plan->key_heads * plan->blocks;
    int64_t best = 1;
    int64_t least = INT64_MAX;
    for (int64_t parts = 1; parts <= clamp(2 * threads / owners, 1, blocks); parts++) {
        int64_t time = divide_up(owners * parts, threads) *
                       (divide_up(blocks, parts) * plan->block + PART_OVERHEAD);
        best = time < least ? parts : best;
        least = min(least, time);
    }
    return best;
}

void EACH_WIDTH(plan_attention_grad)(builder *builder)
{
    attention *plan = read_launch(builder, 1, 6);
    double cost = 2.5 * forward_cost(plan);
    int64_t owners = count_batch_sets(plan) * plan->key_heads;
    plan->products = 5;
    plan->parts = plan->score_sums
                      ? 1
                      : count_parts(plan, owners, count_tasks(builder, cost, builder->threads));
    add_job(builder, differentiate, plan, count_tasks(builder, cost, owners * plan->parts), cost,
            lay_out_scratch(plan, AREA_COUNT));
    if (plan->parts == 1)
        return;
    int64_t sums = owners * plan->parts * 2 * plan->keys * plan->stride;
    reserve(&builder->workspace, sums * (int64_t)sizeof(real));
    cost = 0.5 * (double)sums;
    add_job(builder, add_parts, plan, count_tasks(builder, cost, plan->keys), cost, 0);
}
