// Direct convolution and its input gradient. x [N, H, W, C], dense, and w [O, C / groups, KH, KW]
// give y [N, OH, OW, O] to the epilogue. The gradient is the same sum from dy to dx over other
// taps, so the code speaks of a source and a target. A tap is one position (kh, kw) of the filter.
//
// This is an implicit matrix product: the rows are target pixels, the columns target channels, and
// the depth is source channels by taps. A first job packs the weights as panels in the workspace.
// In the second, a task owns a band of pixels by a block of one group's channels. It copies the
// band with its padding (see band.h), multiplies, and runs the epilogue.
//
// Backward through a stride, a pixel meets only some of the taps. Pixels that meet the same ones
// form a class with a product of its own, so no zeros are multiplied.
#include "band.h"
#include "winograd.h"

#include <string.h>

// The target pixels that meet the same taps: all of them, except backward through a stride.
typedef struct pixel_class {
    int64_t residue;       // down
    int64_t rows, columns; // of its pixels in a whole image
    int64_t taps, depth;
    int64_t packed_depth;     // with its padding
    int64_t *weight_offsets;  // by tap
    int64_t *a_steps;         // by source channel, then tap; for a matrix unit the other way round
    int64_t *a_rows, *c_rows; // by pixel of a band
    int64_t packed;           // where its panels start among a group's, in elements
} pixel_class;

typedef struct convolution {
    const routines *simd;
    multiplier way;
    banding bands;
    int64_t groups, sources, targets;                   // the last two count a group's channels
    int64_t group_stride, source_stride, target_stride; // of the weights
    int64_t class_count;
    pixel_class *classes;
    int64_t panel, group_size; // of the packed weights, in elements
    int64_t width, c_stride, column_blocks;
    const program *epilogue;
    int64_t staged_offset, c_offset;
} convolution;

// ---- Packing the weights ------------------------------------------------------------------------

static bool taps_line_up(const convolution *plan, const pixel_class *class)
{
    for (int64_t tap = 0; tap < class->taps; tap++)
        if (class->weight_offsets[tap] != tap)
            return false;
    return plan->source_stride == class->taps;
}

// A matrix unit's depth runs through the channels of each tap, since those lie together in A.
static void pack_pairs(const convolution *plan, const pixel_class *class, uint16_t *panel,
                       const uint16_t *weights, int64_t columns)
{
    int64_t filled = columns < UNIT_SIDE ? 0 : class->depth - class->depth % 2;
    memset(panel + filled * UNIT_SIDE, 0,
           (size_t)(round_up(class->depth, UNIT_SIDE) - filled) * UNIT_SIDE * sizeof *panel);
    for (int64_t source = 0; source < plan->sources; source++) {
        for (int64_t tap = 0; tap < class->taps; tap++) {
            int64_t k = tap * plan->sources + source;
            uint16_t *to = panel + (k - k % 2) * UNIT_SIDE + k % 2;
            const uint16_t *from =
                weights + source * plan->source_stride + class->weight_offsets[tap];
#pragma GCC unroll 4
            for (int64_t j = 0, stride = plan->target_stride; j < columns; j++)
                to[2 * j] = from[j * stride];
        }
    }
}

static void pack_panel(const convolution *plan, const task *task, const pixel_class *class,
                       char *panel, const char *weights, int64_t columns)
{
    nn_dtype dtype = plan->bands.dtype;
    int64_t bytes = plan->simd->bytes;
    if (plan->way.unit) {
        pack_pairs(plan, class, (uint16_t *)panel, (const uint16_t *)weights, columns);
        return;
    }
    if (columns < plan->panel)
        memset(panel, 0, (size_t)(class->depth * plan->panel * bytes));
    if (taps_line_up(plan, class)) {
        load_block(task->queue, dtype, (matrix){panel, plan->panel, 1},
                   (matrix){(char *)weights, 1, plan->target_stride}, class->depth, columns);
        return;
    }
    for (int64_t tap = 0; tap < class->taps; tap++)
        load_block(task->queue, dtype,
                   (matrix){panel + tap * plan->panel * bytes, class->taps * plan->panel, 1},
                   (matrix){(char *)weights + class->weight_offsets[tap] * dtype_bytes(dtype),
                            plan->source_stride, plan->target_stride},
                   plan->sources, columns);
}

static void pack_weights(const void *state, const task *task)
{
    const convolution *plan = state;
    int64_t panels = divide_up(plan->targets, plan->panel);
    span share = part_of(plan->groups * panels, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        int64_t group = i / panels;
        span columns = block_of(plan->targets, i % panels, plan->panel);
        int64_t from = group * plan->group_stride + columns.first * plan->target_stride;
        for (const pixel_class *class = plan->classes; class < plan->classes + plan->class_count;
             class ++) {
            int64_t to =
                group * plan->group_size + class->packed + columns.first * class->packed_depth;
            pack_panel(plan, task, class, workspace_of(task) + to * plan->way.bytes,
                       input_of(task, 1) + from * dtype_bytes(plan->bands.dtype), columns.count);
        }
    }
}

// ---- Multiplying --------------------------------------------------------------------------------

static void multiply_class(const convolution *plan, const task *task, const pixel_class *class,
                           band band, int64_t group, span columns, const lookahead *areas,
                           int32_t area_count)
{
    int64_t bytes = plan->simd->bytes;
    int64_t rows = clamp(class->rows - band.steps.first, 0, band.steps.count);
    product p = {.rows = band.images.count * rows * class->columns,
                 .columns = columns.count,
                 .a = task->scratch + plan->staged_offset,
                 .a_rows = class->a_rows,
                 .b_panel = class->packed_depth * plan->panel,
                 .b_stride = plan->panel,
                 .c = task->scratch + plan->c_offset,
                 .c_rows = plan->class_count > 1 ? class->c_rows : NULL,
                 .c_stride = plan->c_stride};
    for (int64_t i = 0; class->depth == 0 && i < p.rows; i++)
        memset(p.c + class->c_rows[i] * bytes, 0, (size_t)(columns.count * bytes));
    if (class->depth == 0 || p.rows == 0)
        return;
    int64_t first = group * plan->group_size + class->packed + columns.first * class->packed_depth;
    int64_t most = task->queue->l2_bytes / 3 / (plan->c_stride * plan->way.bytes);
    int64_t step =
        even_block(class->depth, plan->way.unit ? most : min(most, MAX_DEPTH), plan->way.step);
    for (int64_t k = 0; k < class->depth; k += step) {
        p.depth = min(step, class->depth - k);
        p.a_steps = class->a_steps + k;
        p.b = workspace_of(task) + (first + k * plan->panel) * plan->way.bytes;
        p.accumulate = k > 0;
        p.ahead = areas;
        p.ahead_count = k + step >= class->depth ? area_count : 0;
        multiply_panels(&plan->way, &p);
    }
}

static void convolve_block(const convolution *plan, const task *task, int64_t number)
{
    const banding *bands = &plan->bands;
    int64_t group = take_coordinate(&number, plan->groups);
    band band = band_of(bands, take_coordinate(&number, bands->count));
    span columns =
        block_of(plan->targets, take_coordinate(&number, plan->column_blocks), plan->width);

    stage_band(bands, task->queue, task->scratch + plan->staged_offset, input_of(task, 0), band,
               (span){group * plan->sources, plan->sources});
    region results = {pixels_of_band(bands, band),
                      {group * plan->targets + columns.first, columns.count}};
    runner *epilogue = (runner *)task->scratch;
    lookahead areas[MOST_AREAS];
    int32_t area_count = look_ahead(epilogue, results, areas, MOST_AREAS);
    for (int64_t i = 0; i < plan->class_count; i++)
        multiply_class(plan, task, &plan->classes[i], band, group, columns, areas,
                       i == 0 ? area_count : 0);
    run_epilogue(epilogue, (matrix){task->scratch + plan->c_offset, plan->c_stride, 1}, results);
}

static void convolve(const void *state, const task *task)
{
    const convolution *plan = state;
    start_runner(plan->epilogue, task, 0);
    span share = part_of(plan->bands.count * plan->column_blocks * plan->groups, task->index,
                         task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++)
        convolve_block(plan, task, i);
}

// ---- Planning -----------------------------------------------------------------------------------

static void list_taps(builder *builder, const convolution *plan, pixel_class *class,
                      int64_t across_residue)
{
    const banding *bands = &plan->bands;
    const nn_view *weights = builder->launch->inputs[1];
    int64_t all = weights->sizes[2] * weights->sizes[3];
    int64_t *offsets = plan_memory(builder, all * (int64_t)sizeof(int64_t));
    class->weight_offsets = plan_memory(builder, all * (int64_t)sizeof(int64_t));
    for (int64_t kh = 0; kh < weights->sizes[2]; kh++) {
        for (int64_t kw = 0, h, w; kw < weights->sizes[3]; kw++) {
            if (!tap_offset(&bands->down, class->residue, kh, &h) ||
                !tap_offset(&bands->across, across_residue, kw, &w))
                continue;
            offsets[class->taps] = (h * bands->width + w) * bands->pixel_stride;
            class->weight_offsets[class->taps++] =
                kh * weights->strides[2] + kw * weights->strides[3];
        }
    }
    class->depth = class->taps * plan->sources;
    class->packed_depth = round_up(class->depth, plan->way.step);
    class->a_steps = plan_memory(builder, class->depth * (int64_t)sizeof(int64_t));
    for (int64_t k = 0; k < class->depth; k++)
        class->a_steps[k] = plan->way.unit ? offsets[k / plan->sources] + k % plan->sources
                                           : offsets[k % class->taps] + k / class->taps;
}

static void list_pixels(builder *builder, const convolution *plan, pixel_class *class,
                        int64_t across_residue)
{
    const banding *bands = &plan->bands;
    const sweep *down = &bands->down;
    const sweep *across = &bands->across;
    class->rows = divide_up(down->targets - class->residue, down->period);
    class->columns = divide_up(across->targets - across_residue, across->period);
    int64_t rows = min(class->rows, bands->steps);
    int64_t bytes = bands->images * rows * class->columns * (int64_t)sizeof(int64_t);
    int64_t *a = class->a_rows = plan_memory(builder, bytes);
    int64_t *c = class->c_rows = plan_memory(builder, bytes);
    for (int64_t image = 0; image < bands->images; image++) {
        for (int64_t q = 0; q < rows; q++) {
            int64_t h = image * down->targets + q * down->period + class->residue;
            for (int64_t p = 0; p < class->columns; p++) {
                *a++ = staged_offset(bands, image, q, p);
                *c++ = (h * across->targets + p * across->period + across_residue) * plan->c_stride;
            }
        }
    }
}

// Returns the cost of the products.
static double plan_classes(builder *builder, convolution *plan)
{
    const banding *bands = &plan->bands;
    int64_t across = min(bands->across.period, bands->across.targets);
    plan->class_count = min(bands->down.period, bands->down.targets) * across;
    plan->classes = plan_memory(builder, plan->class_count * (int64_t)sizeof(pixel_class));
    double cost = 0;
    for (int64_t i = 0; i < plan->class_count; i++) {
        pixel_class *class = &plan->classes[i];
        class->residue = i / across;
        list_taps(builder, plan, class, i % across);
        list_pixels(builder, plan, class, i % across);
        class->packed = plan->group_size;
        plan->group_size += class->packed_depth * round_up(plan->targets, plan->panel);
        cost += multiplier_cost(&plan->way, bands->all_images * class->rows * class->columns,
                                plan->targets, class->depth);
    }
    return cost * (double)plan->groups;
}

// Bands as large as keep the result in L2, then smaller until each thread has a few.
static void choose_blocks(const builder *builder, convolution *plan)
{
    enum { MOST_WIDTH = 128, LEAST_PIXELS = 8 * STRIP_ROWS };
    banding *bands = &plan->bands;
    const product_routines *products = plan->simd->products;
    int64_t room = builder->queue->l2_bytes / 4 / plan->simd->bytes;
    // A matrix unit gathers A again for each block of columns, so its blocks are twice as wide.
    int64_t scale = plan->way.unit ? 2 : 1;
    int64_t narrowest = scale * plan->way.panel_columns;
    int64_t width =
        min(plan->targets, even_block(plan->targets, scale * MOST_WIDTH, plan->way.panel_columns));
    int64_t classes = bands->down.period * bands->across.period;
    int64_t spread = bands->down.advance * bands->across.advance;
    int64_t staged = spread * min(bands->all_channels, MOST_WIDTH);
    int64_t pixels = max(room / max(width * classes, staged), 2 * LEAST_PIXELS);
    int64_t enough = builder->threads > 1 ? 4 * builder->threads : 1;
    for (;;) {
        choose_bands(bands, pixels, plan->sources);
        plan->column_blocks = divide_up(plan->targets, width);
        if (bands->count * plan->column_blocks * plan->groups >= enough)
            break;
        if (pixels >= 4 * LEAST_PIXELS || (pixels >= 2 * LEAST_PIXELS && width < 2 * narrowest))
            pixels /= 2;
        else if (width >= 2 * narrowest)
            width = round_up(width / 2, plan->way.panel_columns);
        else
            break;
    }
    plan->width = width;
    plan->c_stride = round_up(width, products->lanes);
    plan->panel = plan->way.panel_columns;
}

static void read_channels(const nn_launch *launch, convolution *plan, bool backward)
{
    const nn_view *weights = launch->inputs[1];
    plan->groups = launch->attributes[NN_WINDOW_GROUPS].integer;
    int64_t outputs = weights->sizes[0] / plan->groups;
    plan->sources = backward ? outputs : weights->sizes[1];
    plan->targets = backward ? weights->sizes[1] : outputs;
    plan->group_stride = outputs * weights->strides[0];
    plan->source_stride = weights->strides[!backward];
    plan->target_stride = weights->strides[backward];
}

static void plan_direct(builder *builder, const geometry *shape, bool backward)
{
    const nn_view *source = builder->launch->inputs[0];
    convolution *plan = plan_memory(builder, sizeof *plan);
    plan->simd = routines_for(builder->queue, source->dtype);
    plan->bands = banding_of(shape, source, backward);
    banding *bands = &plan->bands;
    const program *epilogue = plan->epilogue = compile_epilogue(builder, 3, source->dtype);
    read_channels(builder->launch, plan, backward);
    // A matrix unit gathers runs of channels.
    bool has_runs = plan->sources > 1;
    plan->way =
        choose_multiplier(builder->queue, source->dtype, has_runs ? epilogue->rows : 0,
                          plan->targets, plan->sources * shape->axes[0].taps * shape->axes[1].taps);
    bands->staged_type = plan->way.type;
    choose_blocks(builder, plan);
    double cost = plan_classes(builder, plan) + program_cost(epilogue);

    int64_t packed = plan->groups * plan->group_size;
    reserve(&builder->workspace, max(packed, 1) * plan->way.bytes);
    add_job(
        builder, pack_weights, plan,
        count_tasks(builder, (double)packed, plan->groups * divide_up(plan->targets, plan->panel)),
        (double)packed, 0);

    int64_t scratch = epilogue->scratch_bytes;
    int64_t pixels = bands->images * bands->steps * bands->down.period * bands->across.targets;
    plan->staged_offset = reserve(&scratch, staged_bytes(bands));
    plan->c_offset = reserve(&scratch, pixels * plan->c_stride * plan->simd->bytes);
    add_job(builder, convolve, plan,
            count_tasks(builder, cost, bands->count * plan->column_blocks * plan->groups), cost,
            scratch);
}

void plan_conv(builder *builder)
{
    const nn_launch *launch = builder->launch;
    geometry shape = geometry_of(launch, launch->inputs[0]->sizes, launch->epilogue->domain.sizes);
    if (!plan_thin(builder, &shape, false) && !plan_winograd(builder, &shape, false))
        plan_direct(builder, &shape, false);
}

void plan_conv_input_grad(builder *builder)
{
    const nn_launch *launch = builder->launch;
    geometry shape = geometry_of(launch, launch->epilogue->domain.sizes, launch->inputs[0]->sizes);
    if (!plan_thin(builder, &shape, true) && !plan_winograd(builder, &shape, true))
        plan_direct(builder, &shape, true);
}
