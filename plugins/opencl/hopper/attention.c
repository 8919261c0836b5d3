// Chooses the tiles for hopper_attention.cl, and makes the part.
#include "dialect_sources.h"
#include "hopper/hopper.h"

#define LOADER_REGISTERS 40
#define TEAM_ROWS 64
#define WIDEST_HEAD 128     // beyond it, dk and dv outgrow a thread's registers
#define TRAY_BYTES 8192     // of a team
#define STATISTICS_BYTES 12 // of a streamed row
#define SIGNAL_BYTES 256
#define MOST_STAGES 6
// With fewer scores the shared kernels win: they start sooner, and share dispatches.
#define LEAST_SCORES 1e6

enum { OWN, SECOND_OWN, STREAMED, SECOND_STREAMED, RESULT, SECOND_RESULT, ROLE_COUNT };
static const char *const role_names[] = {"own",    "second_own",   "streamed", "second_streamed",
                                         "result", "second_result"};

typedef struct problem {
    const gpu_attention *work;
    gpu_attention_side side;
    const nn_view *roles[ROLE_COUNT]; // NULL where the side has none
} problem;

typedef struct tiling {
    int32_t padded; // the heads' width, in whole blocks
    int32_t step;
    int32_t own_stages;
    int32_t stages;
    int32_t shared_bytes;
} tiling;

static problem problem_of(const gpu_attention *work, gpu_attention_side side)
{
    if (side == GPU_ATTENTION_KEYS)
        return (problem){work, side, {work->k, work->v, work->q, work->dy, work->dk, work->dv}};
    return (problem){
        work, side, {work->q, work->dy, work->k, work->v, work->dy ? work->dq : work->y}};
}

static bool suits(const gpu_traits *traits, const problem *self)
{
    const gpu_attention *work = self->work;
    const int64_t *q = work->q->sizes;
    double scores =
        (double)(q[GPU_BATCH] * q[GPU_HEAD] * q[GPU_TIME]) * (double)work->k->sizes[GPU_TIME];
    bool suits = gpu_dtype_bytes(work->q->dtype) == 2 &&
                 (scores >= LEAST_SCORES || traits->forced_tile) &&
                 !(work->ds && self->side == GPU_ATTENTION_QUERIES);
    for (int i = 0; i < ROLE_COUNT; i++) {
        const nn_view *view = self->roles[i];
        suits &=
            !view || (gpu_is_aligned(view, GPU_DEPTH, 8) && view->sizes[GPU_DEPTH] <= WIDEST_HEAD);
    }
    return suits;
}

static tiling choose_tiling(const problem *self)
{
    const gpu_attention *work = self->work;
    int64_t depth = gpu_max(work->q->sizes[GPU_DEPTH], work->v->sizes[GPU_DEPTH]);
    tiling tiles = {.padded = depth > 64 ? 128 : 64};
    // The gradient holds two kinds of scores, and has registers for many only in the plainest case.
    bool plain = tiles.padded == 64 && !work->mask && !work->bias && !work->capped && !work->stream;
    tiles.step = self->side == GPU_ATTENTION_FORWARD || plain ? 128 : 64;

    int32_t own_bytes = (work->dy ? 2 : 1) * HOPPER_WORKERS * TEAM_ROWS * tiles.padded * 2;
    int32_t step_bytes = tiles.step * (2 * tiles.padded * 2 + STATISTICS_BYTES);
    int32_t fixed = HOPPER_WORKERS * TRAY_BYTES + SIGNAL_BYTES;
    tiles.own_stages = fixed + 2 * own_bytes + 3 * step_bytes <= HOPPER_SHARED_BYTES ? 2 : 1;
    fixed += tiles.own_stages * own_bytes;
    tiles.stages = (int32_t)gpu_min((HOPPER_SHARED_BYTES - fixed) / step_bytes, MOST_STAGES);
    tiles.shared_bytes = fixed + tiles.stages * step_bytes;
    return tiles;
}

// Returns the number of groups.
static int64_t define_jobs(gpu_builder *builder, const problem *self, const tiling *tiles)
{
    const int64_t *own = self->roles[OWN]->sizes;
    int64_t per_head = gpu_divide_up(own[GPU_TIME], (int64_t)HOPPER_WORKERS * TEAM_ROWS);
    int64_t jobs = per_head * own[GPU_BATCH] * own[GPU_HEAD];
    int64_t groups = gpu_min(jobs, gpu_traits_of(builder)->compute_units);
    gpu_constant(builder, "BACKWARD", self->side != GPU_ATTENTION_FORWARD);
    gpu_constant(builder, "OWNS_KEYS", self->side == GPU_ATTENTION_KEYS);
    gpu_constant(builder, "PADDED", tiles->padded);
    gpu_constant(builder, "STEP", tiles->step);
    gpu_constant(builder, "OWN_STAGES", tiles->own_stages);
    gpu_constant(builder, "STAGES", tiles->stages);
    gpu_argument(builder, "jobs", jobs);
    gpu_argument(builder, "groups", groups);
    gpu_argument(builder, "last_tile", per_head - 1);
    gpu_divisor(builder, "own_heads", own[GPU_HEAD]);
    gpu_divisor(builder, "all_heads", own[GPU_BATCH] * own[GPU_HEAD]);
    return groups;
}

static gpu_item define_role(gpu_builder *builder, const nn_view *view, int role)
{
    if (!view)
        return (gpu_item){0};
    const char *name = role_names[role];
    gpu_operand(builder, name, view, GPU_RAW | (role >= RESULT ? GPU_STORE4 : 0));
    gpu_address(builder, gpu_format("locate_%s", name).text, view,
                (gpu_indexing){3, {NN_AXES(GPU_BATCH), NN_AXES(GPU_TIME), NN_AXES(GPU_HEAD)}});
    gpu_constant(builder, gpu_format("depth_%s", name).text, view->sizes[GPU_DEPTH]);
    gpu_argument(builder, gpu_format("stride_%s", name).text, view->strides[GPU_TIME]);
    return (gpu_item){.name = name};
}

static bool add(gpu_builder *builder, const gpu_attention *work, gpu_attention_side side)
{
    const problem self = problem_of(work, side);
    if (!suits(gpu_traits_of(builder), &self))
        return false;
    const tiling tiles = choose_tiling(&self);
    nn_dtype dtype = work->q->dtype;
    hopper_use_teams(builder, LOADER_REGISTERS, tiles.shared_bytes);
    hopper_define_multiply(
        builder, "multiply_rows",
        (hopper_multiply){dtype, tiles.step, .left_along = true, .right_along = true});
    hopper_define_multiply(builder, "multiply_weights",
                           (hopper_multiply){dtype, tiles.padded, .left_held = true});
    gpu_define(builder, "PAIR", gpu_format("%sx2", gpu_dtype_name(dtype)).text);
    gpu_use_scores(builder, work);
    if (work->dy)
        gpu_use_attention_statistics(builder, work);
    else
        gpu_operand(builder, "logsumexp", work->logsumexp, GPU_STORE);
    int64_t groups = define_jobs(builder, &self, &tiles);
    gpu_item items[ROLE_COUNT];
    for (int role = 0; role < ROLE_COUNT; role++)
        items[role] = define_role(builder, self.roles[role], role);
    gpu_paste_each(builder, gpu_hopper_attention_source, items, ROLE_COUNT);
    gpu_paste(builder, work->dy ? gpu_hopper_attention_backward_source
                                : gpu_hopper_attention_forward_source);
    gpu_paste(builder, gpu_hopper_attention_run_source);
    hopper_finish(builder, work->dy ? "attention_grad" : "attention", groups,
                  8 * (double)gpu_element_count(work->q) * (double)work->k->sizes[GPU_TIME]);
    return true;
}

const gpu_attention_engine hopper_attention = {add};
