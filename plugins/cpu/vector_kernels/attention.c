// Attention, y = softmax(scale * q k^T + mask) v. attention.h has the shapes and the blocks.
//
// A task owns a range of (batch, head, block of queries), and saves each row's logsumexp. The
// weights are not normalised: the rows of y are, which are shorter.
#include "attention.h"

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

void EACH_WIDTH(plan_attention)(builder *builder)
{
    attention *plan = read_launch(builder, 0, 3);
    if (EACH_WIDTH(plan_short_attention)(builder, plan, false))
        return;
    plan->products = 2;
    double cost = forward_cost(plan);
    int64_t heads = plan->batches * plan->heads;
    int64_t most = heads >= builder->threads ? heads : heads * plan->blocks;
    add_job(builder, attend, plan, count_tasks(builder, cost, most), cost,
            lay_out_scratch(plan, KEYS_DOWN));
}
