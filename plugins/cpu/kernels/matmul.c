// Batched matmul: A [..., M, K] and B [..., K, N], with any strides, give C [..., M, N] to the
// epilogue. K is called the depth.
//
// A task owns blocks of C, of a size that matmul_tiling.c chooses, and packs for itself, so tasks
// never wait for each other. The loops around the microkernel of simd/products.c are:
//
//     for each block of depth     pack B into panels, which stay in L2
//       for each chunk of rows    pack A only if it is strided, bf16 or f16
//         multiply                strips of 6 rows of A, in L1, by each panel
//         after the last depth    run the epilogue, while the chunk of C is still in cache
//
// A seldom needs packing, so the operands are swapped (C^T = B^T A^T) when that is cheaper, as when
// B is the large one. Up to four rows take dot products instead, and a small B is read in place.
// If C has too few blocks for the threads, the depth is split too (see writeback.h). Large operands
// are prefetched during the arithmetic of the chunk before.
//
// Either factor of an f32 product may be stored in 16 bits, as frozen weights are. It is widened as
// it is packed, so no f32 copy of it exists.
//
// A matrix unit takes bf16 through the same loops (see multiplier.h), and gathers A for itself.
#include "matmul.h"

// ---- Running ------------------------------------------------------------------------------------

typedef struct block {
    int64_t batch, part;
    span rows, columns, depth;
} block;

// The operand from this row or column and depth on, with the depth along its columns.
static matrix operand_at(const task *task, const factor *factor, int64_t batch, int64_t first,
                         int64_t depth)
{
    int64_t offset =
        locate(&factor->batches, batch) + first * factor->stride + depth * factor->depth_stride;
    return (matrix){input_of(task, factor->input) + offset * dtype_bytes(factor->dtype),
                    factor->stride, factor->depth_stride};
}

static void find_b(const matmul *plan, const task *task, product *p, matrix b)
{
    if (!plan->tiling.packs_b) {
        p->b = b.data;
        p->b_panel = plan->way.panel_columns;
        p->b_stride = plan->tiling.dots ? b.row_stride : b.column_stride;
        return;
    }
    char *panels = task->scratch + plan->b_offset;
    matrix *last = (matrix *)(task->scratch + plan->last_packed);
    if (last->data != b.data || last->row_stride != p->depth || last->column_stride != p->columns)
        pack_panels(&plan->way, task->queue, plan->b.dtype, panels, transposed(b), p->depth,
                    p->columns);
    *last = (matrix){b.data, p->depth, p->columns};
    use_panels(&plan->way, p, panels, p->depth);
}

static void find_a(const matmul *plan, const task *task, product *p, matrix a)
{
    if (plan->tiling.packs_a) {
        matrix packed = {task->scratch + plan->a_offset, plan->a_stride, 1};
        load_block(task->queue, plan->a.dtype, packed, a, p->rows, p->depth);
        a = packed;
    }
    p->a = a.data;
    p->a_stride = a.row_stride;
}

static matrix result_of(const matmul *plan, const task *task, const block *block, int64_t done)
{
    int64_t bytes = plan->simd->bytes;
    if (plan->direct) {
        matrix out = {address_of(task, plan->direct->view), plan->direct->rows.strides[0], 1};
        return corner(out, block->batch * plan->a.size + block->rows.first + done,
                      block->columns.first, bytes);
    }
    // With one block of depth, each chunk is finished before the next begins.
    int64_t row = plan->tiling.depth < plan->depth ? done : 0;
    return corner((matrix){task->scratch + plan->c_offset, plan->c_stride, 1}, row, 0, bytes);
}

// Where some rows of a block lie in the epilogue's domain.
static region place_of(const matmul *plan, const block *block, span rows)
{
    bool swapped = plan->tiling.swapped;
    region place = swapped ? (region){block->columns, rows} : (region){rows, block->columns};
    place.rows.first += block->batch * (swapped ? plan->b.size : plan->a.size);
    return place;
}

// Of a block's depth, the piece from `k` on.
static span depth_of(const matmul *plan, const block *block, int64_t k)
{
    return (span){block->depth.first + k, min(plan->tiling.depth, block->depth.count - k)};
}

// What to fetch while these rows are multiplied: the epilogue's operands, the next rows of
// A, and a share of the next B, which may belong to the `next` block.
static int32_t list_lookahead(const matmul *plan, const task *task, const block *block,
                              const struct block *next, int64_t k, span rows, lookahead *areas)
{
    span depth = depth_of(plan, block, k);
    bool last = k + depth.count == block->depth.count;
    int32_t count = 0;
    if (last && plan->far_result && !plan->direct && plan->tiling.parts == 1)
        count = look_ahead((const runner *)task->scratch, place_of(plan, block, rows), areas,
                           MOST_AREAS - 2);

    const struct block *later = last ? next : block;
    span later_depth = later ? depth_of(plan, later, last ? 0 : k + depth.count) : depth;
    int64_t end = rows.first + rows.count;
    int64_t left = block->rows.first + block->rows.count - end;
    if (plan->far_a && (left > 0 || later)) {
        matrix a = left > 0 ? operand_at(task, &plan->a, block->batch, end, depth.first)
                            : operand_at(task, &plan->a, later->batch, later->rows.first,
                                         later_depth.first);
        areas[count++] =
            area_of_block(a, min(plan->chunk, left > 0 ? left : later->rows.count),
                          left > 0 ? depth.count : later_depth.count, dtype_bytes(plan->a.dtype));
    }
    if (plan->far_b && later) {
        matrix b =
            operand_at(task, &plan->b, later->batch, later->columns.first, later_depth.first);
        lookahead share = share_of_area(
            area_of_block(b, later->columns.count, later_depth.count, dtype_bytes(plan->b.dtype)),
            (rows.first - block->rows.first) / plan->chunk,
            divide_up(block->rows.count, plan->chunk));
        bool same = later->columns.first == block->columns.first &&
                    later_depth.first == depth.first && later->batch == block->batch;
        if (!same)
            areas[count++] = share;
    }
    return count;
}

static void multiply_block(const matmul *plan, const task *task, const block *block,
                           const struct block *next)
{
    lookahead areas[MOST_AREAS];
    product p = {.columns = block->columns.count, .a_steps = plan->a_steps, .ahead = areas};
    for (int64_t k = 0; k < block->depth.count; k += p.depth) {
        span depth = depth_of(plan, block, k);
        p.depth = depth.count;
        p.accumulate = k > 0;
        find_b(plan, task, &p,
               operand_at(task, &plan->b, block->batch, block->columns.first, depth.first));
        for (int64_t done = 0; done < block->rows.count; done += p.rows) {
            span rows = {block->rows.first + done, min(plan->chunk, block->rows.count - done)};
            p.rows = rows.count;
            find_a(plan, task, &p,
                   operand_at(task, &plan->a, block->batch, rows.first, depth.first));
            matrix c = result_of(plan, task, block, done);
            p.c = c.data;
            p.c_stride = c.row_stride;
            if (plan->far_a || plan->far_b || plan->far_result)
                p.ahead_count = list_lookahead(plan, task, block, next, k, rows, areas);
            if (plan->tiling.dots)
                plan->simd->products->dot(&p);
            else
                multiply_panels(&plan->way, &p);
            if (k + p.depth == block->depth.count && !plan->direct)
                write_back(&plan->writeback, task, plan->tiling.swapped ? transposed(c) : c,
                           place_of(plan, block, rows), block->part);
        }
    }
}

static block block_at(const matmul *plan, int64_t number)
{
    block block;
    block.rows =
        block_of(plan->a.size, take_coordinate(&number, plan->row_blocks), plan->tiling.height);
    block.columns =
        block_of(plan->b.size, take_coordinate(&number, plan->column_blocks), plan->tiling.width);
    block.part = take_coordinate(&number, plan->tiling.parts);
    block.depth = part_of(plan->depth, block.part, plan->tiling.parts, GRAIN);
    block.batch = number;
    return block;
}

static void multiply(const void *state, const task *task)
{
    const matmul *plan = state;
    if (!plan->direct)
        open_writeback(&plan->writeback, task);
    if (!task->resumed)
        *(matrix *)(task->scratch + plan->last_packed) = (matrix){0};
    span share = part_of(plan->blocks, task->index, task->count, 1);
    block next = block_at(plan, share.first);
    // The next block is likely to be this thread's even if it is another task's.
    for (int64_t i = share.first + 1; i <= share.first + share.count; i++) {
        block current = next;
        if (i < plan->blocks)
            next = block_at(plan, i);
        multiply_block(plan, task, &current, i < plan->blocks ? &next : NULL);
    }
}

// ---- Planning -----------------------------------------------------------------------------------

static void read_factors(matmul *plan, const nn_view *a, const nn_view *b)
{
    int32_t rows = a->rank - 2;
    int32_t columns = a->rank - 1;
    plan->batches = count_elements(a, 0, rows);
    plan->depth = a->sizes[columns];
    bool single = plan->depth == 1;
    plan->a = (factor){0,
                       a->dtype,
                       a->sizes[rows],
                       a->strides[rows],
                       single ? 1 : a->strides[columns],
                       merge_axes(a, 0, rows, NN_NONE)};
    plan->b = (factor){1,
                       b->dtype,
                       b->sizes[columns],
                       b->strides[columns],
                       single ? 1 : b->strides[rows],
                       merge_axes(b, 0, rows, NN_NONE)};
    // A batch that shares its B is one tall product.
    axis_run all_rows = merge_axes(a, 0, columns, NN_NONE);
    if (plan->b.batches.count == 1 && plan->b.batches.strides[0] == 0 && all_rows.count == 1) {
        plan->a.size = all_rows.sizes[0];
        plan->a.stride = all_rows.strides[0];
        plan->batches = 1;
    }
}

static const program_view *direct_output(const matmul *plan)
{
    const program_view *out = plan->writeback.epilogue->plain_store;
    bool fits = plan->tiling.dots || plan->b.size % plan->simd->products->lanes == 0;
    return out && out->flat && out->columns.strides[0] == 1 && fits && !plan->tiling.swapped &&
                   plan->tiling.parts == 1
               ? out
               : NULL;
}

static int64_t lay_out_scratch(const builder *builder, matmul *plan)
{
    const tiling *t = &plan->tiling;
    const product_routines *products = plan->simd->products;
    int64_t bytes = plan->simd->bytes;
    plan->a_stride = padded_stride(t->depth, bytes);
    plan->c_stride = round_up(t->width, products->lanes);
    if (t->swapped && t->width > 4 * GRAIN)
        plan->c_stride = padded_stride(plan->c_stride, bytes);
    int64_t fitting = builder->queue->l1_bytes / 3 / (plan->c_stride * bytes);
    plan->chunk = max(fitting - fitting % STRIP_ROWS, 2 * STRIP_ROWS);
    if (plan->way.unit)
        plan->chunk = round_up(plan->chunk,
                               t->swapped || plan->a.depth_stride != 1 ? ALIGNED_ROWS : UNIT_SIDE);
    else if (t->swapped || (t->packs_a ? plan->a.depth_stride != 1 : plan->direct != NULL))
        plan->chunk = round_up(plan->chunk, ALIGNED_ROWS);
    plan->chunk = min(plan->chunk, t->height);

    int64_t total = plan->writeback.epilogue->scratch_bytes;
    plan->last_packed = reserve(&total, sizeof(matrix));
    int64_t c_rows = plan->direct ? 0 : t->depth < plan->depth ? t->height : plan->chunk;
    plan->c_offset = reserve(&total, c_rows * plan->c_stride * bytes);
    plan->a_offset = reserve(&total, t->packs_a ? plan->chunk * plan->a_stride * bytes : 0);
    plan->b_offset = reserve(
        &total, t->packs_b ? panels_size(&plan->way, t->depth, t->width) * plan->way.bytes : 0);
    return total;
}

void plan_matmul(builder *builder)
{
    const nn_view *a = builder->launch->inputs[0];
    matmul *plan = plan_memory(builder, sizeof *plan);
    plan->simd = routines_for(builder->queue, a->dtype);
    plan->writeback.epilogue = compile_epilogue(builder, a->rank - 1, a->dtype);
    plan->writeback.type = compute_type(a->dtype);
    read_factors(plan, a, builder->launch->inputs[1]);
    nn_dtype dtype = plan->a.dtype == plan->b.dtype ? a->dtype : NN_F32;
    plan->way = choose_multiplier(builder->queue, dtype, plan->a.size, plan->b.size, plan->depth);

    const tiling *t = &plan->tiling;
    plan->threads = 1;
    plan->tiling = choose_tiling(builder, plan);
    plan->threads = count_tasks(builder, t->cost, builder->threads);
    if (plan->threads > 1)
        plan->tiling = choose_tiling(builder, plan);
    if (t->swapped) {
        factor first = plan->a;
        plan->a = plan->b;
        plan->b = first;
    }
    plan->writeback.parts = t->parts;
    plan->row_blocks = divide_up(plan->a.size, t->height);
    plan->column_blocks = divide_up(plan->b.size, t->width);
    plan->blocks = plan->batches * t->parts * plan->row_blocks * plan->column_blocks;
    if (!t->dots)
        plan->a_steps = steps_of(builder, t->depth, t->packs_a ? 1 : plan->a.depth_stride);
    plan->direct = direct_output(plan);
    int64_t near = builder->queue->l2_bytes / 8 / plan->simd->bytes / plan->batches;
    plan->far_a = plan->a.size * plan->depth > near && plan->depth >= 2 * GRAIN;
    plan->far_b = plan->b.size * plan->depth > near;
    plan->far_result = plan->a.size * plan->b.size * plan->writeback.epilogue->view_count > near;

    int64_t tasks = count_tasks(builder, t->cost, plan->blocks);
    if (plan->threads > 1 && plan->blocks <= 16 * builder->threads)
        tasks = plan->blocks;
    add_job(builder, multiply, plan, tasks, t->cost, lay_out_scratch(builder, plan));
    close_writeback(builder, &plan->writeback);
}
