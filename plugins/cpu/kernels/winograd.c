// 3x3 convolution and its input gradient by Winograd's F(4x4, 3x3). The shapes are as in conv.c.
//
// The target is cut into tiles of 4x4 pixels, each of which reads a square of 6x6. Squares and
// filters are transformed to 36 points (see simd/winograd.c), where the convolution is one product
// for each point: [tiles, source channels] by [source channels, target channels].
//
// A first job transforms one operand into the workspace for all to share: usually the weights, but
// the image when there are few tiles and many channels. In the second, a task owns a block of tiles
// by target channels. It transforms its part of the other operand, multiplies, and transforms back,
// so those points stay in its cache.
#include "winograd.h"
#include "multiplier.h"

// ---- Tiles --------------------------------------------------------------------------------------

bool cut_into_tiles(tile_grid *tiles, const builder *builder, const geometry *shape, int64_t height,
                    int64_t width, int64_t outputs)
{
    const nn_launch *launch = builder->launch;
    nn_dtype dtype = launch->inputs[0]->dtype;
    if ((dtype != NN_F32 && dtype != NN_BF16) || launch->attributes[NN_WINDOW_GROUPS].integer != 1)
        return false;
    for (const window_axis *axis = shape->axes; axis < shape->axes + 2; axis++) {
        // A window that holds only padding must give exactly zero, not its neighbours' rounding.
        bool has_empty = axis->pad >= axis->taps || axis->windows - axis->pad > axis->pixels;
        if (axis->taps != WINOGRAD_TAPS || axis->stride != 1 || axis->dilation != 1 || has_empty)
            return false;
    }
    *tiles = (tile_grid){shape->images, divide_up(height, WINOGRAD_TILE),
                         divide_up(width, WINOGRAD_TILE), 0};
    tiles->count = tiles->images * tiles->down * tiles->across;

    const routines *simd = builder->queue->isa->bits32;
    int64_t inputs = shape->channels;
    int64_t transforms = tiles->count * (inputs + outputs) + inputs * outputs;
    double cost = WINOGRAD_POINTS * product_cost(simd, tiles->count, outputs, inputs) +
                  (double)transforms * TRANSFORM_COST / (double)simd->products->lanes;
    int64_t pixels = shape->images * height * width;
    multiplier way =
        choose_multiplier(builder->queue, dtype, pixels, outputs, inputs * FILTER_TAPS);
    double direct = multiplier_cost(&way, pixels, outputs, inputs * FILTER_TAPS);
    return min(inputs, outputs) >= GRAIN && cost < 0.7 * direct;
}

point_layout lay_out_points(int64_t rows, int64_t channels)
{
    int64_t stride = round_up(channels, GRAIN);
    if (stride > 4 * GRAIN)
        stride = padded_stride(stride, sizeof(float));
    return (point_layout){stride, padded_stride(rows * stride, sizeof(float))};
}

void transform_tiles(const tile_grid *tiles, const tiled_image *image, const task *task,
                     float *points, point_layout layout, span range, span channels)
{
    static const float zeros[WINOGRAD_DEPTH];
    const winograd_routines *transforms = task->queue->isa->bits32->winograd;
    nn_dtype dtype = task->launch->inputs[image->input]->dtype;
    winograd_transform *transform =
        (image->side == WINOGRAD_SIDE ? transforms->transform_input
                                      : transforms->transform_output_grad)[dtype == NN_BF16];
    char *pixels = input_of(task, image->input) + channels.first * dtype_bytes(dtype);
    int64_t pixel_bytes = image->channels * dtype_bytes(dtype);
    for (int64_t i = 0; i < range.count; i++) {
        int64_t rest = range.first + i;
        int64_t left = take_coordinate(&rest, tiles->across) * WINOGRAD_TILE - image->left;
        int64_t top = take_coordinate(&rest, tiles->down) * WINOGRAD_TILE - image->top;
        void *square[WINOGRAD_POINTS];
        void **next = square;
        for (int64_t h = top; h < top + image->side; h++) {
            uint64_t width = h >= 0 && h < image->height ? image->width : 0;
            int64_t row = (rest * image->height + h) * image->width;
            for (int64_t w = left; w < left + image->side; w++)
                *next++ = (uint64_t)w < width ? pixels + (row + w) * pixel_bytes : (char *)zeros;
        }
        transform(points + i * layout.stride, layout.point_stride, square, channels.count);
    }
}

// The pixel rows that a range of tiles covers, in images of this height.
static span rows_under(const tile_grid *tiles, span range, int64_t height)
{
    int64_t ends[2];
    for (int end = 0; end < 2; end++) {
        int64_t row = (range.first + end * (range.count - 1)) / tiles->across;
        ends[end] =
            row / tiles->down * height + min((row % tiles->down + end) * WINOGRAD_TILE, height);
    }
    return (span){ends[0], ends[1] - ends[0]};
}

lookahead area_of_tiles(const tile_grid *tiles, const tiled_image *image, const task *task,
                        span range, span channels)
{
    if (range.count <= 0)
        return (lookahead){0};
    span rows = rows_under(tiles, range, image->height);
    int64_t bytes = dtype_bytes(task->launch->inputs[image->input]->dtype);
    matrix pixels = {input_of(task, image->input), image->channels, 1};
    return area_of_block(corner(pixels, rows.first * image->width, channels.first, bytes),
                         rows.count * image->width, channels.count, bytes);
}

void multiply_points(const task *task, product p, const int64_t point_strides[3],
                     const lookahead *later, int32_t later_count)
{
    lookahead areas[MOST_AREAS];
    int64_t a_bytes = point_strides[0] * (int64_t)sizeof(float);
    int64_t b_bytes = point_strides[1] * (int64_t)sizeof(float);
    bool far = WINOGRAD_POINTS * (a_bytes + b_bytes) > task->queue->l2_bytes;
    p.ahead = areas;
    for (int64_t point = 0; point < WINOGRAD_POINTS; point++) {
        p.ahead_count = 0;
        if (far && point + 1 < WINOGRAD_POINTS) {
            areas[p.ahead_count++] = (lookahead){p.b + b_bytes, 1, 0, b_bytes};
            areas[p.ahead_count++] = (lookahead){p.a + a_bytes, 1, 0, a_bytes};
        }
        for (int32_t i = 0; i < later_count; i++)
            areas[p.ahead_count++] = share_of_area(later[i], point, WINOGRAD_POINTS);
        task->queue->isa->bits32->products->multiply(&p);
        p.a += a_bytes;
        p.b += b_bytes;
        p.c += point_strides[2] * (int64_t)sizeof(float);
    }
}

// ---- Running ------------------------------------------------------------------------------------

typedef struct winograd {
    const routines *simd;
    nn_dtype dtype;
    tile_grid tiles;
    tiled_image source;
    int64_t height, width, channels; // of the target
    bool backward, shares_image;
    int64_t tap_stride, source_stride, target_stride; // of the weights
    int64_t tile_block, column_block, depth_block;
    int64_t tile_blocks, column_blocks, depth_blocks;
    point_layout image, sums;
    int64_t weight_point_stride;
    const program *epilogue;
    int64_t own_offset, sums_offset, results_offset; // in the scratch
} winograd;

// A block of transformed weights is [points][panels][depth_block][panel_columns].
static void transform_weights(const winograd *plan, const task *task, float *block, span sources,
                              span targets)
{
    enum { MOST_PANEL = 4 * GRAIN };
    _Alignas(CACHE_LINE) float taps[FILTER_TAPS][MOST_PANEL];
    void *square[FILTER_TAPS];
    for (int tap = 0; tap < FILTER_TAPS; tap++)
        square[tap] = taps[plan->backward ? FILTER_TAPS - 1 - tap : tap];
    int64_t panel = plan->simd->products->panel_columns;
    matrix weights = {input_of(task, 1), plan->source_stride, plan->target_stride};
    for (int64_t j = 0; j < targets.count; j += panel) {
        int64_t width = min(panel, targets.count - j);
        for (int64_t k = 0; k < sources.count; k++) {
            matrix from =
                corner(weights, sources.first + k, targets.first + j, dtype_bytes(plan->dtype));
            from.row_stride = plan->tap_stride;
            load_block(task->queue, plan->dtype, (matrix){(char *)taps, MOST_PANEL, 1}, from,
                       FILTER_TAPS, width);
            plan->simd->winograd->transform_filter(block + j * plan->depth_block + k * panel,
                                                   plan->weight_point_stride, square, width);
        }
    }
}

static float *shared_weights(const winograd *plan, const task *task, int64_t column_block,
                             int64_t depth_block)
{
    int64_t block = column_block * plan->depth_blocks + depth_block;
    return (float *)workspace_of(task) + block * WINOGRAD_POINTS * plan->weight_point_stride;
}

static float *shared_image(const winograd *plan, const task *task, int64_t tile_block,
                           int64_t depth_block)
{
    int64_t block = tile_block * plan->depth_blocks + depth_block;
    return (float *)workspace_of(task) + block * WINOGRAD_POINTS * plan->image.point_stride;
}

static void share_weights(const void *state, const task *task)
{
    const winograd *plan = state;
    int64_t panel = plan->simd->products->panel_columns;
    for (int64_t column = 0; column < plan->column_blocks; column++) {
        for (int64_t depth = 0; depth < plan->depth_blocks; depth++) {
            span sources = block_of(plan->source.channels, depth, plan->depth_block);
            span share = part_of(sources.count, task->index, task->count, 1);
            transform_weights(plan, task,
                              shared_weights(plan, task, column, depth) + share.first * panel,
                              (span){sources.first + share.first, share.count},
                              block_of(plan->channels, column, plan->column_block));
        }
    }
}

static void share_image(const void *state, const task *task)
{
    const winograd *plan = state;
    span share = part_of(plan->tiles.count, task->index, task->count, 1);
    for (int64_t tile = share.first; tile < share.first + share.count; tile++)
        for (int64_t depth = 0; depth < plan->depth_blocks; depth++)
            transform_tiles(&plan->tiles, &plan->source, task,
                            shared_image(plan, task, tile / plan->tile_block, depth) +
                                tile % plan->tile_block * plan->image.stride,
                            plan->image, (span){tile, 1},
                            block_of(plan->source.channels, depth, plan->depth_block));
}

// The weights of the block after this one, if they are dense.
static lookahead next_weights(const winograd *plan, const task *task, int64_t column_block,
                              int64_t depth_block)
{
    if (++depth_block == plan->depth_blocks) {
        depth_block = 0;
        column_block++;
    }
    if (column_block == plan->column_blocks ||
        min(plan->source_stride, plan->target_stride) != FILTER_TAPS)
        return (lookahead){0};
    span sources = block_of(plan->source.channels, depth_block, plan->depth_block);
    span targets = block_of(plan->channels, column_block, plan->column_block);
    int64_t bytes = FILTER_TAPS * dtype_bytes(plan->dtype);
    matrix filters = {input_of(task, 1), plan->source_stride / FILTER_TAPS,
                      plan->target_stride / FILTER_TAPS};
    return area_of_block(corner(filters, sources.first, targets.first, bytes), sources.count,
                         targets.count, bytes);
}

// Transforms back some tiles that lie side by side, from row `first` of the sums.
static void output_tiles(const winograd *plan, const task *task, span tiles, int64_t first,
                         span columns)
{
    int64_t rest = tiles.first;
    int64_t left = take_coordinate(&rest, plan->tiles.across) * WINOGRAD_TILE;
    int64_t top = take_coordinate(&rest, plan->tiles.down) * WINOGRAD_TILE;
    int64_t stride = round_up(columns.count, GRAIN);
    int64_t row_stride = tiles.count * WINOGRAD_TILE * stride;
    float *results = (float *)(task->scratch + plan->results_offset);
    float *sums = (float *)(task->scratch + plan->sums_offset) + first * plan->sums.stride;
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        void *square[WINOGRAD_TILE][WINOGRAD_TILE];
        for (int64_t i = 0; i < WINOGRAD_TILE; i++)
            for (int64_t j = 0; j < WINOGRAD_TILE; j++)
                square[i][j] = results + i * row_stride + (tile * WINOGRAD_TILE + j) * stride;
        plan->simd->winograd->transform_output(
            sums + tile * plan->sums.stride, plan->sums.point_stride, &square[0][0], columns.count);
    }
    int64_t width = min(tiles.count * WINOGRAD_TILE, plan->width - left);
    for (int64_t i = 0; i < min(WINOGRAD_TILE, plan->height - top); i++)
        run_epilogue(
            (runner *)task->scratch, (matrix){(char *)(results + i * row_stride), stride, 1},
            (region){{(rest * plan->height + top + i) * plan->width + left, width}, columns});
}

// What a block's products fetch meanwhile: what the next transform reads, and the epilogue's
// operands.
static int32_t list_lookahead(const winograd *plan, const task *task, int64_t tile_block,
                              int64_t column_block, int64_t depth, lookahead *areas)
{
    if (plan->shares_image) {
        areas[0] = next_weights(plan, task, column_block, depth);
        return 1;
    }
    if (plan->column_blocks > 1 || plan->depth_blocks > 1)
        return 0;
    areas[0] = area_of_tiles(&plan->tiles, &plan->source, task,
                             block_of(plan->tiles.count, tile_block + 1, plan->tile_block),
                             (span){0, plan->source.channels});
    span rows = rows_under(&plan->tiles, block_of(plan->tiles.count, tile_block, plan->tile_block),
                           plan->height);
    region results = {{rows.first * plan->width, rows.count * plan->width}, {0, plan->channels}};
    return 1 + look_ahead((const runner *)task->scratch, results, areas + 1, MOST_AREAS - 3);
}

static void convolve_block(const winograd *plan, const task *task, int64_t tile_block,
                           int64_t column_block)
{
    span tiles = block_of(plan->tiles.count, tile_block, plan->tile_block);
    span columns = block_of(plan->channels, column_block, plan->column_block);
    float *own = (float *)(task->scratch + plan->own_offset);
    int64_t panel = plan->simd->products->panel_columns;
    const int64_t point_strides[] = {plan->image.point_stride, plan->weight_point_stride,
                                     plan->sums.point_stride};
    for (int64_t depth = 0; depth < plan->depth_blocks; depth++) {
        span sources = block_of(plan->source.channels, depth, plan->depth_block);
        if (plan->shares_image)
            transform_weights(plan, task, own, sources, columns);
        else
            transform_tiles(&plan->tiles, &plan->source, task, own, plan->image, tiles, sources);
        product p = {
            .rows = tiles.count,
            .columns = columns.count,
            .depth = sources.count,
            .a = (char *)(plan->shares_image ? shared_image(plan, task, tile_block, depth) : own),
            .a_steps = task->queue->unit_steps,
            .a_stride = plan->image.stride,
            .b = (char *)(plan->shares_image ? own
                                             : shared_weights(plan, task, column_block, depth)),
            .b_panel = plan->depth_block * panel,
            .b_stride = panel,
            .c = task->scratch + plan->sums_offset,
            .c_stride = plan->sums.stride,
            .accumulate = depth > 0};
        lookahead later[MOST_AREAS];
        multiply_points(task, p, point_strides, later,
                        list_lookahead(plan, task, tile_block, column_block, depth, later));
    }
    for (int64_t done = 0, count; done < tiles.count; done += count) {
        int64_t first = tiles.first + done;
        count = min(tiles.count - done, plan->tiles.across - first % plan->tiles.across);
        output_tiles(plan, task, (span){first, count}, done, columns);
    }
}

static void convolve(const void *state, const task *task)
{
    const winograd *plan = state;
    start_runner(plan->epilogue, task, 0);
    span share = part_of(plan->tile_blocks * plan->column_blocks, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++)
        convolve_block(plan, task, i / plan->column_blocks, i % plan->column_blocks);
}

// ---- Planning -----------------------------------------------------------------------------------

static void choose_blocks(const builder *builder, winograd *plan)
{
    enum { MOST_WIDTH = 128, LEAST_TILES = 4 * STRIP_ROWS, MOST_TILES = 24 * STRIP_ROWS };
    int64_t panel = plan->simd->products->panel_columns;
    int64_t sources = plan->source.channels;
    int64_t count = plan->tiles.count;
    int64_t room = builder->queue->l2_bytes / (WINOGRAD_POINTS * (int64_t)sizeof(float));
    plan->shares_image = count < plan->channels && sources * plan->channels > 2 * room;
    if (plan->shares_image) {
        plan->column_block = max(panel, 2 * GRAIN);
        plan->depth_block =
            even_block(sources, max(room / 2 / plan->column_block, 4 * GRAIN), GRAIN);
        int64_t parts = divide_up(builder->threads, divide_up(plan->channels, plan->column_block));
        plan->tile_block =
            even_block(count, clamp(divide_up(count, parts), LEAST_TILES, MOST_TILES), 2);
    } else {
        plan->column_block = even_block(plan->channels, MOST_WIDTH, panel);
        plan->depth_block = even_block(sources, WINOGRAD_DEPTH, GRAIN);
        int64_t fitting = room / 2 / (plan->depth_block + min(plan->column_block, plan->channels));
        int64_t blocks = divide_up(count, clamp(fitting, LEAST_TILES, MOST_TILES));
        plan->tile_block =
            round_up(divide_up(count, round_up(blocks, builder->threads)), STRIP_ROWS);
    }
    plan->depth_block = min(plan->depth_block, WINOGRAD_DEPTH);
    plan->tile_blocks = divide_up(count, plan->tile_block);
    plan->column_blocks = divide_up(plan->channels, plan->column_block);
    plan->depth_blocks = divide_up(sources, plan->depth_block);
    plan->image = lay_out_points(plan->tile_block, plan->depth_block);
    plan->sums = lay_out_points(plan->tile_block, min(plan->column_block, plan->channels));
    plan->weight_point_stride =
        padded_stride(plan->depth_block * plan->column_block, sizeof(float));
}

static void add_jobs(builder *builder, winograd *plan)
{
    const int64_t point_bytes = WINOGRAD_POINTS * sizeof(float);
    int64_t sources = plan->source.channels;
    int64_t count = plan->tiles.count;
    double transform = (double)TRANSFORM_COST / (double)plan->simd->products->lanes;
    double cost = transform * (double)(sources * (plan->shares_image ? count : plan->channels));
    int64_t image_bytes = plan->image.point_stride * point_bytes;
    int64_t weight_bytes = plan->weight_point_stride * point_bytes;
    reserve(&builder->workspace,
            plan->depth_blocks * (plan->shares_image ? plan->tile_blocks * image_bytes
                                                     : plan->column_blocks * weight_bytes));
    add_job(builder, plan->shares_image ? share_image : share_weights, plan,
            count_tasks(builder, cost, plan->shares_image ? count : min(builder->threads, sources)),
            cost, 0);

    int64_t scratch = plan->epilogue->scratch_bytes;
    plan->own_offset = reserve(&scratch, plan->shares_image ? weight_bytes : image_bytes);
    plan->sums_offset = reserve(&scratch, plan->sums.point_stride * point_bytes);
    plan->results_offset = reserve(
        &scratch, min(plan->tile_block, plan->tiles.across) * WINOGRAD_TILE * WINOGRAD_TILE *
                      round_up(plan->column_block, GRAIN) * (int64_t)sizeof(float));
    cost = WINOGRAD_POINTS * product_cost(plan->simd, count, plan->channels, sources) +
           transform * (double)(count * (sources + plan->channels));
    add_job(builder, convolve, plan,
            count_tasks(builder, cost, plan->tile_blocks * plan->column_blocks), cost, scratch);
}

bool plan_winograd(builder *builder, const geometry *shape, bool backward)
{
    const nn_launch *launch = builder->launch;
    const int64_t *source = launch->inputs[0]->sizes;
    const int64_t *target = launch->epilogue->domain.sizes;
    const nn_view *weights = launch->inputs[1];
    tile_grid tiles;
    if (weights->strides[2] != WINOGRAD_TAPS * weights->strides[3] ||
        !cut_into_tiles(&tiles, builder, shape, target[1], target[2], weights->sizes[0]))
        return false;
    // Backward is a convolution with the taps reversed, and the padding that they leave over.
    int64_t pads[2];
    for (int axis = 0; axis < 2; axis++)
        pads[axis] = backward ? WINOGRAD_TAPS - 1 - shape->axes[axis].pad : shape->axes[axis].pad;
    winograd *plan = plan_memory(builder, sizeof *plan);
    *plan =
        (winograd){.simd = builder->queue->isa->bits32,
                   .dtype = weights->dtype,
                   .tiles = tiles,
                   .source = {0, source[1], source[2], source[3], pads[0], pads[1], WINOGRAD_SIDE},
                   .height = target[1],
                   .width = target[2],
                   .channels = target[3],
                   .backward = backward,
                   .tap_stride = weights->strides[3],
                   .source_stride = weights->strides[!backward],
                   .target_stride = weights->strides[backward],
                   .epilogue = compile_epilogue(builder, 3, weights->dtype)};
    choose_blocks(builder, plan);
    add_jobs(builder, plan);
    return true;
}
