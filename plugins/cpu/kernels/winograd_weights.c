// The weight gradient of a 3x3 convolution by Winograd's F(4x4, 3x3). The shapes are as in
// conv_weights.c, and the matrices as in simd/winograd.c:
//
//     dw = G^T [sum over tiles of (B^T x B) * (A dy A^T)] G
//
// At each of the 36 points, that sum is a product of [input channels, tiles] and [tiles, output
// channels]. A task owns a block of input by output channels, and sums over a part of the tiles, up
// to 64 at a time. The transform back is linear, so it runs once, after the task's whole sum.
#include "winograd.h"
#include "writeback.h"

typedef struct weight_gradient {
    const routines *simd;
    tile_grid tiles;
    tiled_image x, dy;
    int64_t tile_block, input_block, output_block;
    int64_t input_blocks, output_blocks;
    point_layout x_points, dy_points, sums;
    const int64_t *a_steps;
    writeback writeback;
    int64_t x_offset, dy_offset, sums_offset, taps_offset; // in the scratch
} weight_gradient;

static void add_tiles(const weight_gradient *plan, const task *task, span tiles, span inputs,
                      span outputs, bool accumulate)
{
    product p = {.rows = inputs.count,
                 .columns = outputs.count,
                 .depth = tiles.count,
                 .a = task->scratch + plan->x_offset,
                 .a_steps = plan->a_steps,
                 .a_stride = 1,
                 .b = task->scratch + plan->dy_offset,
                 .b_panel = plan->simd->products->panel_columns,
                 .b_stride = plan->dy_points.stride,
                 .c = task->scratch + plan->sums_offset,
                 .c_stride = plan->sums.stride,
                 .accumulate = accumulate};
    transform_tiles(&plan->tiles, &plan->x, task, (float *)p.a, plan->x_points, tiles, inputs);
    transform_tiles(&plan->tiles, &plan->dy, task, (float *)p.b, plan->dy_points, tiles, outputs);
    span next = {tiles.first + tiles.count,
                 min(tiles.count, plan->tiles.count - tiles.first - tiles.count)};
    const lookahead later[] = {area_of_tiles(&plan->tiles, &plan->x, task, next, inputs),
                               area_of_tiles(&plan->tiles, &plan->dy, task, next, outputs)};
    const int64_t point_strides[] = {plan->x_points.point_stride, plan->dy_points.point_stride,
                                     plan->sums.point_stride};
    multiply_points(task, p, point_strides, later, 2);
}

static void write_back_block(const weight_gradient *plan, const task *task, span inputs,
                             span outputs, int64_t part)
{
    float *sums = (float *)(task->scratch + plan->sums_offset);
    float *taps = (float *)(task->scratch + plan->taps_offset);
    int64_t stride = plan->sums.stride;
    for (int64_t done = 0; done < inputs.count; done += GRAIN) {
        int64_t count = min(GRAIN, inputs.count - done);
        for (int64_t i = 0; i < count; i++) {
            void *square[FILTER_TAPS];
            for (int tap = 0; tap < FILTER_TAPS; tap++)
                square[tap] = taps + (i * FILTER_TAPS + tap) * stride;
            plan->simd->winograd->transform_filter_grad(
                sums + (done + i) * stride, plan->sums.point_stride, square, outputs.count);
        }
        write_back(&plan->writeback, task, (matrix){(char *)taps, 1, stride},
                   (region){outputs, {(inputs.first + done) * FILTER_TAPS, count * FILTER_TAPS}},
                   part);
    }
}

static void sum_block(const void *state, const task *task)
{
    const weight_gradient *plan = state;
    open_writeback(&plan->writeback, task);
    int64_t part = task->index;
    span inputs =
        block_of(plan->x.channels, take_coordinate(&part, plan->input_blocks), plan->input_block);
    span outputs = block_of(plan->dy.channels, take_coordinate(&part, plan->output_blocks),
                            plan->output_block);
    span share = part_of(plan->tiles.count, part, plan->writeback.parts, 1);
    int64_t step = even_block(share.count, plan->tile_block, 1);
    for (int64_t done = 0; done < share.count; done += step)
        add_tiles(plan, task, (span){share.first + done, min(step, share.count - done)}, inputs,
                  outputs, done > 0);
    write_back_block(plan, task, inputs, outputs, part);
}

// Larger blocks repeat fewer transforms, and more parts leave more to add up at the end.
static void choose_blocks(const builder *builder, weight_gradient *plan)
{
    enum { MOST_CHANNELS = 128, TILES = 64 };
    int64_t count = plan->tiles.count;
    int64_t enough = builder->threads;
    plan->input_block = even_block(plan->x.channels, MOST_CHANNELS, GRAIN);
    plan->output_block = even_block(plan->dy.channels, MOST_CHANNELS, GRAIN);
    int64_t blocks;
    for (;;) {
        plan->input_blocks = divide_up(plan->x.channels, plan->input_block);
        plan->output_blocks = divide_up(plan->dy.channels, plan->output_block);
        blocks = plan->input_blocks * plan->output_blocks;
        int64_t *larger =
            plan->input_block >= plan->output_block ? &plan->input_block : &plan->output_block;
        if (blocks * max(count / TILES, 1) >= enough || *larger < 4 * GRAIN)
            break;
        *larger = round_up(*larger / 2, GRAIN);
    }
    int64_t parts = divide_up(enough, blocks);
    if (enough > 1 && count / (2 * parts) >= 4 * TILES)
        parts *= 2;
    plan->writeback.parts = clamp(parts, 1, max(2 * count / TILES, 1));
    plan->tile_block = min(TILES, count);
    plan->x_points = lay_out_points(plan->tile_block, plan->input_block);
    plan->dy_points = lay_out_points(plan->tile_block, plan->output_block);
    plan->sums = lay_out_points(plan->input_block, plan->output_block);
}

bool plan_winograd_weight_grad(builder *builder, const geometry *shape)
{
    const int64_t *x = builder->launch->inputs[0]->sizes;
    const int64_t *dy = builder->launch->inputs[1]->sizes;
    tile_grid tiles;
    if (!cut_into_tiles(&tiles, builder, shape, dy[1], dy[2], dy[3]))
        return false;
    weight_gradient *plan = plan_memory(builder, sizeof *plan);
    *plan = (weight_gradient){
        .simd = builder->queue->isa->bits32,
        .tiles = tiles,
        .x = {0, x[1], x[2], x[3], shape->axes[0].pad, shape->axes[1].pad, WINOGRAD_SIDE},
        .dy = {1, dy[1], dy[2], dy[3], 0, 0, WINOGRAD_TILE},
        .writeback = {.epilogue = compile_epilogue(builder, 1, builder->launch->inputs[0]->dtype),
                      .type = NN_F32}};
    choose_blocks(builder, plan);
    plan->a_steps = steps_of(builder, plan->tile_block, plan->x_points.stride);

    const int64_t point_bytes = WINOGRAD_POINTS * sizeof(float);
    int64_t scratch = plan->writeback.epilogue->scratch_bytes;
    plan->x_offset = reserve(&scratch, plan->x_points.point_stride * point_bytes);
    plan->dy_offset = reserve(&scratch, plan->dy_points.point_stride * point_bytes);
    plan->sums_offset = reserve(&scratch, plan->sums.point_stride * point_bytes);
    plan->taps_offset =
        reserve(&scratch, plan->sums.stride * GRAIN * FILTER_TAPS * (int64_t)sizeof(float));
    add_job(builder, sum_block, plan,
            plan->input_blocks * plan->output_blocks * plan->writeback.parts,
            WINOGRAD_POINTS * product_cost(plan->simd, x[3], dy[3], tiles.count), scratch);
    close_writeback(builder, &plan->writeback);
    return true;
}
