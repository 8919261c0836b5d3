// Reduce. The body yields values over [kept, length], and each of the `kept` results combines
// `length` of them before the epilogue stores it.
//
// Vectors run along the reduced axes, or along the kept ones ("vertical") if more views are
// contiguous that way, as in a sum down the columns of a matrix. Either way, the body's tiles are
// combined element by element, and only the final tile is folded, since adding across lanes is
// slow. Totals move up a cascade of levels, as in pairwise summation, to bound the rounding error.
//
// A task owns a block of results. Where those are too few to share out, the length is cut into
// parts too, and a second job merges the parts in order. Argmin and argmax are never cut so.
#include "kernels.h"

#include <stdlib.h>
#include <string.h>

enum {
    // A total takes this many tiles and then moves up a level, so that rounding error grows only
    // with the logarithm of the length.
    RUN = 32,
    LEVELS = 4,
    RESULTS = 1024 // handed to the epilogue at once
};

typedef struct accumulator {
    nn_reduction reduction;
    nn_dtype type;
    int64_t bytes;
    element_loop *loop; // NULL for argmin and argmax
    fold_loop *fold;
    int64_t totals;  // in the scratch: a tile for each level; or the extremes so far
    int64_t results; // in the scratch
    int64_t parts;   // in the workspace: [parts][kept]
} accumulator;

typedef struct reduction {
    const program *body, *epilogue;
    bool vertical; // the results lie along the body's columns, not its rows
    int64_t kept, length;
    int64_t block, parts; // of the results, and of the reduced axes
    int64_t epilogue_offset;
    int32_t count;
    accumulator accumulators[];
} reduction;

// ---- Positions of extremes ----------------------------------------------------------------------

// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression)
#define TRACK(name, type)                                                                          \
    static void name(void *extreme, int64_t *position, const void *values, int64_t stride,         \
                     span along, bool least)                                                       \
    {                                                                                              \
        type best = *(type *)extreme;                                                              \
        for (int64_t i = 0; i < along.count; i++) {                                                \
            type x = ((const type *)values)[i * stride];                                           \
            if (along.first + i == 0 || (best == best && !(least ? x >= best : x <= best))) {      \
                best = x;                                                                          \
                *position = along.first + i;                                                       \
            }                                                                                      \
        }                                                                                          \
        *(type *)extreme = best;                                                                   \
    }
TRACK(track_f32, float)
TRACK(track_f64, double)
TRACK(track_i32, int32_t)
TRACK(track_i64, int64_t)
// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression)

static void track_extremes(const reduction *plan, const accumulator *each, char *scratch,
                           const char *values, int64_t first, int64_t count, span along)
{
    void (*track)(void *, int64_t *, const void *, int64_t, span, bool) =
        each->type == NN_F32   ? track_f32
        : each->type == NN_F64 ? track_f64
        : each->type == NN_I32 ? track_i32
                               : track_i64;
    for (int64_t i = 0; i < count; i++)
        track(scratch + each->totals + (first + i) * each->bytes,
              (int64_t *)(scratch + each->results) + first + i,
              values + (plan->vertical ? i : i * along.count) * each->bytes,
              plan->vertical ? count : 1, along, each->reduction == NN_REDUCE_ARGMIN);
}

// ---- Totals -------------------------------------------------------------------------------------

// The same for all accumulators.
typedef struct cascade {
    int64_t filled[LEVELS]; // elements
    int64_t taken[LEVELS];  // tiles
} cascade;

static char *total_of(const reduction *plan, const accumulator *each, char *scratch, int level)
{
    return scratch + each->totals + level * plan->body->tile * each->bytes;
}

// Adds `count` elements to a level: the body's yields for level 0, and otherwise the level below.
static void add_to_level(const reduction *plan, const runner *body, char *scratch, cascade *state,
                         int level, int from, int64_t count)
{
    int64_t common = min(count, state->filled[level]);
    for (int32_t i = 0; i < plan->count; i++) {
        const accumulator *each = &plan->accumulators[i];
        if (!each->loop)
            continue;
        char *total = total_of(plan, each, scratch, level);
        const char *values = from == NN_NONE ? body->values[plan->body->yields[i]].data
                                             : total_of(plan, each, scratch, from);
        if (common > 0)
            combine(each->loop, each->bytes, total, values, common);
        if (count > common)
            memcpy(total + common * each->bytes, values + common * each->bytes,
                   (size_t)((count - common) * each->bytes));
    }
    state->filled[level] = max(state->filled[level], count);
    state->taken[level]++;
    if (from != NN_NONE)
        state->filled[from] = state->taken[from] = 0;
}

// Leaves `count` results from a tile that holds `size` elements for each.
static void fold_tile(const reduction *plan, const accumulator *each, char *results, char *tile,
                      int64_t count, int64_t size)
{
    if (!plan->vertical || count == 1) {
        each->fold(results, tile, count, size);
        return;
    }
    for (; size > 1; size -= size / 2)
        combine(each->loop, each->bytes, tile, tile + (size - size / 2) * count * each->bytes,
                size / 2 * count);
    memcpy(results, tile, (size_t)(count * each->bytes));
}

// Reduces over `along` for the results `kept`, which a tile spans. They go to place `first` on.
static void reduce_span(const reduction *plan, runner *body, char *scratch, span kept, span along,
                        int64_t first)
{
    int64_t step = plan->body->tile / kept.count;
    if (step > GRAIN && step < along.count)
        step &= -GRAIN;
    bool direct = !plan->vertical && along.count <= step;
    cascade state = {0};
    for (int64_t at = 0; at < along.count; at += step) {
        span piece = {along.first + at, min(step, along.count - at)};
        run_tile(body, plan->vertical ? (region){piece, kept} : (region){kept, piece});
        for (int32_t i = 0; i < plan->count; i++)
            if (!plan->accumulators[i].loop)
                track_extremes(plan, &plan->accumulators[i], scratch,
                               body->values[plan->body->yields[i]].data, first, kept.count, piece);
        if (!direct)
            add_to_level(plan, body, scratch, &state, 0, NN_NONE, piece.count * kept.count);
        for (int level = 0; level + 1 < LEVELS && state.taken[level] == RUN; level++)
            add_to_level(plan, body, scratch, &state, level + 1, level, state.filled[level]);
    }
    for (int level = 1; level < LEVELS; level++)
        if (state.filled[level] > 0)
            add_to_level(plan, body, scratch, &state, 0, level, state.filled[level]);
    for (int32_t i = 0; i < plan->count; i++) {
        const accumulator *each = &plan->accumulators[i];
        if (each->loop)
            fold_tile(plan, each, scratch + each->results + first * each->bytes,
                      direct ? body->values[plan->body->yields[i]].data : scratch + each->totals,
                      kept.count, direct ? along.count : state.filled[0] / kept.count);
    }
}

// ---- Tasks --------------------------------------------------------------------------------------

static void reduce(const void *state, const task *task)
{
    const reduction *plan = state;
    runner *body = start_runner(plan->body, task, 0);
    runner *epilogue =
        plan->parts == 1 ? start_runner(plan->epilogue, task, plan->epilogue_offset) : NULL;
    int64_t index = task->index;
    int64_t part = take_coordinate(&index, plan->parts);
    span along = part_of(plan->length, part, plan->parts, GRAIN);
    span share = block_of(plan->kept, index, plan->block);
    int64_t tile = plan->body->tile;
    int64_t step = plan->vertical ? tile : max(tile / max(along.count, 1), 1);
    for (int64_t done = 0; done < share.count; done += RESULTS) {
        region block = {{0, 1}, {share.first + done, min(RESULTS, share.count - done)}};
        span kept = block.columns;
        for (int64_t at = 0; at < kept.count; at += step)
            reduce_span(plan, body, task->scratch,
                        (span){kept.first + at, min(step, kept.count - at)}, along, at);
        for (int32_t i = 0; i < plan->count; i++) {
            const accumulator *each = &plan->accumulators[i];
            char *results = task->scratch + each->results;
            if (epilogue)
                bind_result(epilogue, i, (matrix){results, 0, 1}, block);
            else
                memcpy(workspace_of(task) + each->parts +
                           (part * plan->kept + kept.first) * each->bytes,
                       results, (size_t)(kept.count * each->bytes));
        }
        if (epilogue)
            run_block(epilogue, block);
    }
}

static void merge_parts(const void *state, const task *task)
{
    const reduction *plan = state;
    runner *epilogue = start_runner(plan->epilogue, task, 0);
    region block = {{0, 1}, part_of(plan->kept, task->index, task->count, GRAIN)};
    for (int32_t i = 0; i < plan->count; i++) {
        const accumulator *each = &plan->accumulators[i];
        char *total = workspace_of(task) + each->parts + block.columns.first * each->bytes;
        for (int64_t part = 1; part < plan->parts; part++)
            combine(each->loop, each->bytes, total, total + part * plan->kept * each->bytes,
                    block.columns.count);
        bind_result(epilogue, i, (matrix){total, 0, 1}, block);
    }
    run_block(epilogue, block);
}

// ---- Planning -----------------------------------------------------------------------------------

// How many views have no contiguous vector to take along these axes.
static int64_t count_strided_views(const nn_program *body, int32_t first, int32_t end)
{
    int64_t total = 0;
    for (int32_t i = 0; i < body->view_count; i++) {
        axis_run run = merge_axes(body->views[i], first, end, NN_NONE);
        total += llabs(run.strides[0]) > 1 || (run.count > 1 && run.sizes[0] < GRAIN);
    }
    return total;
}

static bool prefers_vertical(const nn_program *body, int32_t split)
{
    int64_t kept = 1;
    int64_t length = 1;
    for (int32_t axis = 0; axis < body->domain.rank; axis++)
        *(axis < split ? &kept : &length) *= body->domain.sizes[axis];
    if (kept == 1 || (length < GRAIN / 2 && kept >= GRAIN))
        return kept > 1;
    return count_strided_views(body, 0, split) <
           count_strided_views(body, split, body->domain.rank);
}

// Returns the scratch that a task needs before the epilogue's.
static int64_t plan_accumulators(builder *builder, reduction *plan, nn_dtype *result_types)
{
    static const nn_opcode opcodes[FOLD_COUNT] = {NN_INSTR_ADD, NN_INSTR_MUL, NN_INSTR_MIN,
                                                  NN_INSTR_MAX};
    int64_t scratch = plan->body->scratch_bytes;
    for (int32_t i = 0; i < plan->count; i++) {
        accumulator *each = &plan->accumulators[i];
        each->reduction = (nn_reduction)builder->launch->attributes[1 + i].integer;
        each->type = plan->body->yield_types[i];
        each->bytes = dtype_bytes(each->type);
        if ((int)each->reduction < FOLD_COUNT) {
            const type_routines *loops = loops_for(builder->queue, each->type);
            each->loop = loops->instructions[opcodes[each->reduction]];
            each->fold = loops->folds[each->reduction];
        }
        each->totals = reserve(&scratch, max(LEVELS * plan->body->tile, RESULTS) * each->bytes);
        each->results = reserve(&scratch, RESULTS * (int64_t)sizeof(int64_t));
        result_types[i] = each->loop ? each->type : NN_I64;
    }
    return scratch;
}

static void divide_work(const builder *builder, reduction *plan, double cost)
{
    int64_t tasks = count_tasks(builder, cost, INT32_MAX);
    bool splits = plan->length >= 4 * GRAIN;
    for (int32_t i = 0; i < plan->count; i++)
        splits &= plan->accumulators[i].loop != NULL;
    // Narrow strips of a matrix stream badly, so vertical sums would rather have parts.
    int64_t least = !plan->vertical ? 1 : splits ? RESULTS : GRAIN;
    int64_t blocks = clamp(plan->kept / least, 1, tasks);
    plan->block = round_up(divide_up(plan->kept, blocks), plan->vertical ? GRAIN : 1);
    blocks = divide_up(plan->kept, plan->block);
    plan->parts = splits ? clamp(tasks / blocks, 1, plan->length / (2 * GRAIN)) : 1;
}

void plan_reduce(builder *builder)
{
    const nn_launch *launch = builder->launch;
    int32_t count = launch->attribute_count - 1;
    reduction *plan = plan_memory(builder, sizeof *plan + count * sizeof(accumulator));
    plan->count = count;
    int32_t split = launch->body->domain.rank - (int32_t)launch->attributes[0].integer;
    plan->vertical = prefers_vertical(launch->body, split);
    const program *body = plan->body = compile_program(
        builder, launch->body, (program_layout){.split = split, .flipped = plan->vertical});
    plan->kept = plan->vertical ? body->columns : body->rows;
    plan->length = plan->vertical ? body->rows : body->columns;

    nn_dtype *types = plan_memory(builder, count * (int64_t)sizeof *types);
    int64_t scratch = plan_accumulators(builder, plan, types);
    plan->epilogue = compile_program(
        builder, launch->epilogue, (program_layout){.result_count = count, .result_types = types});
    plan->epilogue_offset = reserve(&scratch, plan->epilogue->scratch_bytes);

    const double fold_cost = plan->vertical ? 0 : 10;
    double cost = (double)plan->kept * ((body->cost + 0.125 * count) * (double)plan->length +
                                        fold_cost + plan->epilogue->cost);
    divide_work(builder, plan, cost);
    add_job(builder, reduce, plan, divide_up(plan->kept, plan->block) * plan->parts, cost, scratch);
    if (plan->parts == 1)
        return;
    for (int32_t i = 0; i < count; i++)
        plan->accumulators[i].parts =
            reserve(&builder->workspace, plan->parts * plan->kept * plan->accumulators[i].bytes);
    cost = (double)plan->kept * (0.25 * (double)(plan->parts * count) + plan->epilogue->cost);
    add_job(builder, merge_parts, plan, count_tasks(builder, cost, plan->kept / GRAIN), cost,
            plan->epilogue->scratch_bytes);
}
