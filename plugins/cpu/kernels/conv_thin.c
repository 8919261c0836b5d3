// The three convolutions, where a vector holds the target channels of two groups or more: those
// that are depthwise, and those with a few channels in each group. The shapes and words are as in
// conv.c.
//
// A product for each group would leave most lanes idle, so these take the microkernels of
// simd/slides.c, which treat all groups at once. A task owns a block of groups, and goes through
// bands of the source, which it stages as in band.h. It keeps the block's filters, or their
// gradient, in its scratch as [source channel][kh][kw][target channel].
#include "band.h"
#include "writeback.h"

#include <string.h>

typedef struct thin {
    const routines *simd;
    banding bands;
    int64_t groups, sources, targets; // the last two count a group's channels
    int64_t vector_groups, block_groups, blocks;
    int64_t taps;
    int64_t stride; // from one tap or target pixel to the next, in the scratch
    double cost;
    writeback writeback;
    int64_t last_packed, filter_offset, staged_offset, targets_offset; // in the scratch
} thin;

static span channels_of(span groups, int64_t each)
{
    return (span){groups.first * each, groups.count * each};
}

// The taps that target positions of this residue meet, in the order of the sources that they read.
// The strides count positions.
static slide_axis find_taps(const sweep *sweep, int64_t residue, int64_t *first_tap,
                            int64_t *first_offset)
{
    slide_axis axis = {.advance = sweep->advance};
    *first_tap = *first_offset = 0;
    for (int64_t i = 0, offset; i < sweep->window.taps; i++) {
        int64_t tap = sweep->backward ? sweep->window.taps - 1 - i : i;
        if (!tap_offset(sweep, residue, tap, &offset))
            continue;
        if (axis.taps == 0) {
            *first_tap = tap;
            *first_offset = offset;
        } else if (axis.taps == 1) {
            axis.filter_stride = tap - *first_tap;
            axis.tap_stride = offset - *first_offset;
        }
        axis.taps++;
    }
    return axis;
}

// All but the targets, for the pixels of a band's first image that have these residues.
static slide slide_of(const thin *plan, const task *task, band band, span groups,
                      int64_t down_residue, int64_t across_residue)
{
    const banding *bands = &plan->bands;
    int64_t kh, kw, h, w;
    slide s = {.down = find_taps(&bands->down, down_residue, &kh, &h),
               .across = find_taps(&bands->across, across_residue, &kw, &w),
               .channels = groups.count * plan->targets,
               .group_sources = plan->sources,
               .group_targets = plan->targets,
               .vector_groups = plan->vector_groups,
               .source_stride = plan->taps * plan->stride};
    int64_t filter_width = bands->across.window.taps;
    s.sources = task->scratch + plan->staged_offset +
                (h * bands->width + w) * bands->pixel_stride * plan->simd->bytes;
    s.filter = task->scratch + plan->filter_offset +
               (kh * filter_width + kw) * plan->stride * plan->simd->bytes;
    s.down.pixels =
        clamp(divide_up(bands->down.targets - down_residue, bands->down.period) - band.steps.first,
              0, band.steps.count);
    s.down.advance *= bands->width * bands->pixel_stride;
    s.down.tap_stride *= bands->width * bands->pixel_stride;
    s.down.filter_stride *= filter_width * plan->stride;
    s.across.pixels = divide_up(bands->across.targets - across_residue, bands->across.period);
    s.across.advance *= bands->pixel_stride;
    s.across.tap_stride *= bands->pixel_stride;
    s.across.filter_stride *= plan->stride;
    return s;
}

// Runs a slide for each image of a band, whose targets lie `image_stride` elements apart.
static void slide_images(const thin *plan, slide s, band band, int64_t image_stride,
                         const lookahead *areas, int32_t area_count)
{
    lookahead shares[MOST_AREAS];
    s.ahead = shares;
    s.ahead_count = area_count;
    for (int64_t image = 0; image < band.images.count; image++) {
        for (int32_t i = 0; i < area_count; i++)
            shares[i] = share_of_area(areas[i], image, band.images.count);
        plan->simd->slide(&s);
        s.sources += staged_offset(&plan->bands, 1, 0, 0) * plan->simd->bytes;
        s.targets += image_stride * plan->simd->bytes;
    }
}

// ---- Forward, and the input's gradient ----------------------------------------------------------

static void pack_filters(const thin *plan, const task *task, span groups)
{
    const nn_view *weights = task->launch->inputs[1];
    bool backward = plan->bands.down.backward;
    int64_t group_stride = weights->sizes[0] / plan->groups * weights->strides[0];
    int64_t filter_width = weights->sizes[3];
    char *to = task->scratch + plan->filter_offset;
    for (int64_t source = 0; source < plan->sources; source++) {
        for (int64_t kh = 0; kh < weights->sizes[2]; kh++) {
            for (int64_t target = 0; target < plan->targets; target++) {
                int64_t first = groups.first * group_stride + source * weights->strides[!backward] +
                                target * weights->strides[backward] + kh * weights->strides[2];
                load_block(task->queue, weights->dtype,
                           (matrix){to + target * plan->simd->bytes, plan->stride, plan->targets},
                           (matrix){input_of(task, 1) + first * dtype_bytes(weights->dtype),
                                    weights->strides[3], group_stride},
                           filter_width, groups.count);
            }
            to += filter_width * plan->stride * plan->simd->bytes;
        }
    }
}

// Whether a stride may leave target positions that meet no tap.
static bool skips_targets(const sweep *sweep)
{
    return sweep->period > (sweep->window.dilation == 1 ? sweep->window.taps : 1);
}

static void convolve_band(const thin *plan, const task *task, int64_t number, span groups)
{
    const banding *bands = &plan->bands;
    const sweep *down = &bands->down;
    const sweep *across = &bands->across;
    band band = band_of(bands, number);
    span sources = channels_of(groups, plan->sources);
    stage_band(bands, task->queue, task->scratch + plan->staged_offset, input_of(task, 0), band,
               sources);
    region results = {pixels_of_band(bands, band), channels_of(groups, plan->targets)};
    // Pixels that follow each other, as in the output, spare the epilogue a copy.
    int64_t stride = plan->blocks == 1 ? results.columns.count : plan->stride;
    matrix sums = {task->scratch + plan->targets_offset, stride, 1};
    lookahead areas[MOST_AREAS];
    int32_t count = look_ahead((runner *)task->scratch, results, areas, MOST_AREAS - 1);
    areas[count++] = area_of_band(bands, input_of(task, 0), number + 1, sources);
    if (skips_targets(down) || skips_targets(across))
        memset(sums.data, 0, (size_t)(results.rows.count * stride * plan->simd->bytes));
    int64_t classes = down->period * across->period;
    for (int64_t i = 0; i < min(down->period, down->targets); i++) {
        for (int64_t j = 0; j < min(across->period, across->targets); j++) {
            slide s = slide_of(plan, task, band, groups, i, j);
            s.targets = corner(sums, i * across->targets + j, 0, plan->simd->bytes).data;
            s.down.target_stride = down->period * across->targets * stride;
            s.across.target_stride = across->period * stride;
            lookahead shares[MOST_AREAS];
            for (int32_t k = 0; k < count; k++)
                shares[k] = share_of_area(areas[k], i * across->period + j, classes);
            slide_images(plan, s, band, down->targets * across->targets * stride, shares, count);
        }
    }
    write_back(&plan->writeback, task, sums, results, 0);
}

static void convolve(const void *state, const task *task)
{
    const thin *plan = state;
    open_writeback(&plan->writeback, task);
    int64_t *packed = (int64_t *)(task->scratch + plan->last_packed);
    if (!task->resumed)
        *packed = NN_NONE;
    span share = part_of(plan->blocks * plan->bands.count, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t block = i / plan->bands.count;
        span groups = block_of(plan->groups, block, plan->block_groups);
        if (*packed != block)
            pack_filters(plan, task, groups);
        *packed = block;
        convolve_band(plan, task, i % plan->bands.count, groups);
    }
}

// ---- The weights' gradient ----------------------------------------------------------------------

static void correlate_band(const thin *plan, const task *task, int64_t number, span groups)
{
    const banding *bands = &plan->bands;
    band band = band_of(bands, number);
    span sources = channels_of(groups, plan->sources);
    span targets = channels_of(groups, plan->targets);
    span pixels = pixels_of_band(bands, band);
    stage_band(bands, task->queue, task->scratch + plan->staged_offset, input_of(task, 0), band,
               sources);
    int64_t bytes = dtype_bytes(bands->dtype);
    matrix dy = {input_of(task, 1), plan->groups * plan->targets, 1};
    slide s = slide_of(plan, task, band, groups, 0, 0);
    s.sums_filter = true;
    s.targets = task->scratch + plan->targets_offset;
    s.down.target_stride = bands->across.targets * plan->stride;
    s.across.target_stride = plan->stride;
    load_block(task->queue, bands->dtype, (matrix){s.targets, plan->stride, 1},
               corner(dy, pixels.first, targets.first, bytes), pixels.count, targets.count);
    int64_t next = pixels.first + pixels.count;
    lookahead areas[] = {
        area_of_band(bands, input_of(task, 0), number + 1, sources),
        area_of_block(corner(dy, next, targets.first, bytes), pixels.count, targets.count, bytes)};
    slide_images(plan, s, band, bands->down.targets * s.down.target_stride, areas,
                 number + 1 < bands->count ? 2 : 0);
}

// The bands are cut into parts, which different tasks sum (see writeback.h).
static void correlate(const void *state, const task *task)
{
    const thin *plan = state;
    open_writeback(&plan->writeback, task);
    int64_t parts = plan->writeback.parts;
    int64_t depth = plan->sources * plan->taps;
    matrix sums = {task->scratch + plan->filter_offset, 1, plan->stride};
    span share = part_of(plan->blocks * parts, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        span groups = block_of(plan->groups, i % plan->blocks, plan->block_groups);
        span bands = part_of(plan->bands.count, i / plan->blocks, parts, 1);
        memset(sums.data, 0, (size_t)(depth * plan->stride * plan->simd->bytes));
        for (int64_t band = bands.first; band < bands.first + bands.count; band++)
            correlate_band(plan, task, band, groups);
        write_back(&plan->writeback, task, sums,
                   (region){channels_of(groups, plan->targets), {0, depth}}, i / plan->blocks);
    }
}

// ---- Planning -----------------------------------------------------------------------------------

// Bands that stay in L2 with all that is fetched meanwhile, then smaller until each thread has a
// few.
static void choose_blocks(const builder *builder, thin *plan)
{
    enum { MOST_VECTORS = 8, LEAST_PIXELS = 96 };
    banding *bands = &plan->bands;
    plan->block_groups =
        min(plan->groups,
            even_block(plan->groups, MOST_VECTORS * plan->vector_groups, plan->vector_groups));
    plan->blocks = divide_up(plan->groups, plan->block_groups);
    plan->stride = round_up(plan->block_groups * plan->targets, plan->simd->products->lanes);
    if (plan->stride * plan->simd->bytes % (4 * CACHE_LINE) == 0)
        plan->stride = padded_stride(plan->stride, plan->simd->bytes);
    int64_t staged = plan->block_groups * plan->sources;
    int64_t each = max(staged * bands->down.advance * bands->across.advance,
                       plan->stride * bands->down.period * bands->across.period);
    int64_t pixels = builder->queue->l2_bytes / 12 / plan->simd->bytes / each;
    // A band's first and last rows are staged twice.
    pixels = max(pixels, min(2 * pixels, 2 * (bands->down.reach - 1) * bands->across.steps));
    for (;; pixels /= 2) {
        choose_bands(bands, pixels, staged);
        if (builder->threads == 1 || bands->count * plan->blocks >= 2 * builder->threads ||
            pixels < LEAST_PIXELS)
            break;
    }
}

// NULL unless the groups are thin.
static thin *start_plan(builder *builder, const geometry *shape, int64_t outputs, bool backward)
{
    const nn_view *source = builder->launch->inputs[0];
    const routines *simd = routines_for(builder->queue, source->dtype);
    int64_t groups = builder->launch->attributes[NN_WINDOW_GROUPS].integer;
    int64_t sources = source->sizes[3] / groups;
    int64_t targets = (backward ? shape->channels : outputs) / groups;
    int64_t lanes = simd->products->lanes;
    // A group's first source must lie in the vector that is loaded for all.
    int64_t vector_groups = min(lanes / targets, divide_up(lanes, sources));
    if (min(groups, vector_groups) < 2)
        return NULL;
    thin *plan = plan_memory(builder, sizeof *plan);
    *plan = (thin){.simd = simd,
                   .bands = banding_of(shape, source, backward),
                   .groups = groups,
                   .sources = sources,
                   .targets = targets,
                   .vector_groups = vector_groups,
                   .taps = shape->axes[0].taps * shape->axes[1].taps,
                   .writeback = {.type = compute_type(source->dtype), .parts = 1}};
    plan->bands.staged_type = plan->writeback.type;
    choose_blocks(builder, plan);
    enum { MOVING_DEPTH = 16 }; // taps that cost as much as fetching and staging a pixel
    int64_t windows = shape->images * shape->axes[0].windows * shape->axes[1].windows;
    plan->cost = product_cost(simd, windows, divide_up(groups, vector_groups) * lanes,
                              sources * plan->taps + MOVING_DEPTH);
    return plan;
}

// The microkernels read whole vectors and whole runs of pixels, past the ends.
static int64_t lay_out_scratch(thin *plan)
{
    const banding *bands = &plan->bands;
    int64_t bytes = plan->simd->bytes;
    int64_t pixels = bands->images * bands->steps * bands->down.period * bands->across.targets;
    int64_t total = plan->writeback.epilogue->scratch_bytes;
    plan->last_packed = reserve(&total, sizeof(int64_t));
    plan->filter_offset =
        reserve(&total, (plan->sources * plan->taps * plan->stride + GRAIN) * bytes);
    plan->staged_offset =
        reserve(&total, staged_bytes(bands) + staged_offset(bands, 0, 0, SLIDE_RUN) * bytes +
                            GRAIN * bytes);
    plan->targets_offset = reserve(&total, (pixels * plan->stride + GRAIN) * bytes);
    return total;
}

bool plan_thin(builder *builder, const geometry *shape, bool backward)
{
    const nn_view *weights = builder->launch->inputs[1];
    thin *plan = start_plan(builder, shape, weights->sizes[0], backward);
    if (!plan)
        return false;
    plan->writeback.epilogue = compile_epilogue(builder, 3, weights->dtype);
    double cost = plan->cost + program_cost(plan->writeback.epilogue);
    add_job(builder, convolve, plan, count_tasks(builder, cost, plan->blocks * plan->bands.count),
            cost, lay_out_scratch(plan));
    return true;
}

bool plan_thin_weight_grad(builder *builder, const geometry *shape)
{
    const nn_view *dy = builder->launch->inputs[1];
    thin *plan = start_plan(builder, shape, dy->sizes[3], false);
    if (!plan)
        return false;
    plan->writeback.epilogue = compile_epilogue(builder, 1, dy->dtype);
    int64_t tasks = min(count_tasks(builder, plan->cost, INT32_MAX), 2 * builder->threads);
    if (builder->threads > 1)
        plan->writeback.parts = min(divide_up(tasks, plan->blocks), plan->bands.count);
    add_job(builder, correlate, plan,
            count_tasks(builder, plan->cost, plan->blocks * plan->writeback.parts), plan->cost,
            lay_out_scratch(plan));
    close_writeback(builder, &plan->writeback);
    return true;
}
