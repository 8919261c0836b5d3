// The gradient of attention. attention.h has the shapes and the blocks.
//
// It computes the probabilities p again from the logsumexps, and then
//     dp = dy v^T    ds = scale * p * (dp - sum(dy * y))
//     dq = ds k      dk += ds^T q      dv += p^T dy
// A task owns whole key heads, since every query of a head adds to its dk and dv; and all the
// batches that add to one sum of the scores' gradient. Where key heads are too few for the threads,
// their blocks are dealt out to several tasks, and a second job adds up dk and dv.
#include "attention.h"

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
    if (EACH_WIDTH(plan_short_attention)(builder, plan, true))
        return;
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
