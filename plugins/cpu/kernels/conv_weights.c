// The weight gradient of a direct convolution. x [N, H, W, C] and dy [N, OH, OW, O], both dense,
// give dw [O, C / groups, KH, KW] to the epilogue.
//
// It is the product of the staged band of x (see band.h), transposed, and dy: the rows are input
// channels by taps, the columns output channels, and the depth runs over all pixels. A task owns a
// block of dw. As dw is small and the depth long, the bands are also cut into parts, which
// different tasks sum (see writeback.h).
#include "band.h"
#include "winograd.h"
#include "writeback.h"

typedef struct weight_gradient {
    const routines *simd;
    multiplier way;
    banding bands;
    bool packs_dy;
    int64_t groups, inputs, outputs; // the last two count a group's channels
    int64_t taps;
    int64_t channels, width; // of a block: inputs and outputs
    int64_t channel_blocks, column_blocks, blocks;
    int64_t depth, c_stride;
    int64_t *a_rows, *c_rows; // by run of GRAIN input channels, then tap, then channel
    int64_t *a_steps;         // by pixel of a band
    writeback writeback;
    int64_t staged_offset, b_offset, c_offset;
} weight_gradient;

static void find_dy(const weight_gradient *plan, const task *task, product *p, matrix dy)
{
    char *packed = task->scratch + plan->b_offset;
    p->b = plan->packs_dy ? packed : dy.data;
    if (!plan->packs_dy) {
        p->b_panel = plan->way.panel_columns;
        p->b_stride = dy.row_stride;
    } else {
        use_panels(&plan->way, p, packed, p->depth);
        pack_panels(&plan->way, task->queue, plan->bands.dtype, packed, dy, p->depth, p->columns);
    }
}

static void add_band(const weight_gradient *plan, const task *task, product *p, band band,
                     int64_t first_output)
{
    const banding *bands = &plan->bands;
    span pixels = pixels_of_band(bands, band);
    matrix dy = {input_of(task, 1), plan->groups * plan->outputs, 1};
    for (int64_t k = 0; k < pixels.count; k += p->depth) {
        p->depth = min(plan->depth, pixels.count - k);
        p->a_steps = plan->a_steps + k;
        find_dy(plan, task, p,
                corner(dy, pixels.first + k, first_output, dtype_bytes(bands->dtype)));
        multiply_panels(&plan->way, p);
        p->accumulate = true;
    }
}

static void sum_block(const weight_gradient *plan, const task *task, int64_t number)
{
    span inputs =
        block_of(plan->inputs, take_coordinate(&number, plan->channel_blocks), plan->channels);
    span outputs =
        block_of(plan->outputs, take_coordinate(&number, plan->column_blocks), plan->width);
    int64_t group = take_coordinate(&number, plan->groups);
    int64_t part = number;
    outputs.first += group * plan->outputs;
    span staged = {group * plan->inputs + inputs.first, inputs.count};
    product p = {.rows = min(round_up(inputs.count, GRAIN), plan->channels) * plan->taps,
                 .columns = outputs.count,
                 .a = task->scratch + plan->staged_offset,
                 .a_rows = plan->a_rows,
                 .c = task->scratch + plan->c_offset,
                 .c_rows = plan->c_rows};
    span share = part_of(plan->bands.count, part, plan->writeback.parts, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        band band = band_of(&plan->bands, i);
        stage_band(&plan->bands, task->queue, task->scratch + plan->staged_offset,
                   input_of(task, 0), band, staged);
        add_band(plan, task, &p, band, outputs.first);
    }
    write_back(&plan->writeback, task, (matrix){p.c, 1, plan->c_stride},
               (region){outputs, {inputs.first * plan->taps, inputs.count * plan->taps}}, part);
}

static void sum_blocks(const void *state, const task *task)
{
    const weight_gradient *plan = state;
    open_writeback(&plan->writeback, task);
    span share = part_of(plan->blocks * plan->writeback.parts, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++)
        sum_block(plan, task, i);
}

// ---- Planning -----------------------------------------------------------------------------------

static void list_offsets(builder *builder, weight_gradient *plan)
{
    const banding *bands = &plan->bands;
    int64_t bytes = plan->channels * plan->taps * (int64_t)sizeof(int64_t);
    int64_t *a = plan->a_rows = plan_memory(builder, bytes);
    int64_t *c = plan->c_rows = plan_memory(builder, bytes);
    // A strip of neighbouring channels reads one cache line a pixel, and one of taps many.
    for (int64_t first = 0; first < plan->channels; first += GRAIN) {
        for (int64_t tap = 0, h, w; tap < plan->taps; tap++) {
            tap_offset(&bands->down, 0, tap / bands->across.window.taps, &h);
            tap_offset(&bands->across, 0, tap % bands->across.window.taps, &w);
            for (int64_t channel = first; channel < min(first + GRAIN, plan->channels); channel++) {
                *a++ = (h * bands->width + w) * bands->pixel_stride + channel;
                *c++ = (channel * plan->taps + tap) * plan->c_stride;
            }
        }
    }
    int64_t *step = plan->a_steps = plan_memory(
        builder, bands->images * bands->steps * bands->across.steps * (int64_t)sizeof(int64_t));
    for (int64_t image = 0; image < bands->images; image++)
        for (int64_t q = 0; q < bands->steps; q++)
            for (int64_t p = 0; p < bands->across.steps; p++)
                *step++ = staged_offset(bands, image, q, p);
}

static void choose_blocks(const builder *builder, weight_gradient *plan, double cost)
{
    enum { MOST_WIDTH = 128, MOST_ROWS = 600, PIXELS = 256 };
    banding *bands = &plan->bands;
    const product_routines *products = plan->simd->products;
    // A matrix unit pays more to gather A and to add to C, so its blocks are wider and deeper.
    int64_t scale = plan->way.unit ? 2 : 1;
    plan->width =
        min(plan->outputs, even_block(plan->outputs, scale * MOST_WIDTH, plan->way.panel_columns));
    plan->channels = min(plan->inputs, even_block(plan->inputs, MOST_ROWS / plan->taps, GRAIN));
    plan->channel_blocks = divide_up(plan->inputs, plan->channels);
    plan->column_blocks = divide_up(plan->outputs, plan->width);
    plan->blocks = plan->groups * plan->channel_blocks * plan->column_blocks;
    plan->c_stride = round_up(plan->width, products->lanes);

    choose_bands(bands, PIXELS * (plan->channels < GRAIN ? 4 : scale), plan->channels);
    plan->depth = even_block(bands->images * bands->steps * bands->across.steps, scale * PIXELS,
                             plan->way.step);
    int64_t tasks = min(count_tasks(builder, cost, INT32_MAX), 2 * builder->threads);
    int64_t parts = builder->threads > 1 ? divide_up(tasks, plan->blocks) : 1;
    // Narrow groups share cache lines, so they take turns on a part that stays in L2.
    if (plan->groups > 1 && plan->inputs < GRAIN) {
        const nn_view *x = builder->launch->inputs[0];
        parts =
            max(parts, count_elements(x, 0, 4) * plan->simd->bytes * 2 / builder->queue->l2_bytes);
    }
    plan->writeback.parts = clamp(parts, 1, bands->count);
    // With few rows, packing dy would cost as much as using it.
    plan->packs_dy = is_narrow(bands->dtype) || plan->outputs % products->lanes != 0 ||
                     plan->channels * plan->taps > 6 * STRIP_ROWS;
}

static void plan_direct(builder *builder, const geometry *shape)
{
    const nn_launch *launch = builder->launch;
    nn_dtype dtype = launch->inputs[0]->dtype;
    weight_gradient *plan = plan_memory(builder, sizeof *plan);
    plan->simd = routines_for(builder->queue, dtype);
    plan->bands = banding_of(shape, launch->inputs[0], false);
    plan->writeback.epilogue = compile_epilogue(builder, 1, dtype);
    plan->writeback.type = compute_type(dtype);
    plan->taps = shape->axes[0].taps * shape->axes[1].taps;
    plan->groups = launch->attributes[NN_WINDOW_GROUPS].integer;
    plan->inputs = shape->channels / plan->groups;
    plan->outputs = launch->inputs[1]->sizes[3] / plan->groups;
    // A matrix unit gathers runs of neighbours in the band, and short ones cost more than it saves.
    int64_t run = plan->inputs * (shape->axes[1].dilation == 1 ? shape->axes[1].taps : 1);
    bool has_runs = run >= GRAIN / 2;
    int64_t pixels = count_elements(launch->inputs[1], 0, 3);
    int64_t rows = plan->inputs * plan->taps;
    plan->way =
        choose_multiplier(builder->queue, dtype, has_runs ? rows : 0, plan->outputs, pixels);
    plan->bands.staged_type = plan->way.type;
    double cost = multiplier_cost(&plan->way, plan->groups * rows, plan->outputs, pixels);
    choose_blocks(builder, plan, cost);
    list_offsets(builder, plan);

    int64_t bytes = plan->simd->bytes;
    int64_t scratch = plan->writeback.epilogue->scratch_bytes;
    plan->staged_offset = reserve(&scratch, staged_bytes(&plan->bands));
    plan->b_offset =
        reserve(&scratch, panels_size(&plan->way, plan->depth, plan->width) * plan->way.bytes);
    plan->c_offset = reserve(&scratch, plan->channels * plan->taps * plan->c_stride * bytes);
    add_job(builder, sum_blocks, plan,
            count_tasks(builder, cost, plan->blocks * plan->writeback.parts), cost, scratch);
    close_writeback(builder, &plan->writeback);
}

void plan_conv_weight_grad(builder *builder)
{
    const nn_launch *launch = builder->launch;
    geometry shape = geometry_of(launch, launch->inputs[0]->sizes, launch->inputs[1]->sizes);
    if (!plan_thin_weight_grad(builder, &shape) && !plan_winograd_weight_grad(builder, &shape))
        plan_direct(builder, &shape);
}
