// Triangular systems: t [B, n, n] and b [B, n, k] give x [B, n, k].
//
// Columns of b are independent. A task copies a band of them, as wide as L2 holds, into its own
// memory. There it solves a block of rows, and takes those out of the rest with one product.
#include "elimination.h"

void NAMED(take_out)(const equations *self, span rows, span solved)
{
    if (rows.count <= 0 || solved.count <= 0 || self->columns <= 0)
        return;
    self->products->multiply(&(product){
        .rows = rows.count,
        .columns = self->columns,
        .depth = solved.count,
        .a = (const char *)(self->t + rows.first * self->t_row + solved.first * self->t_column),
        .a_steps = self->steps,
        .a_stride = self->t_row,
        .b = (const char *)(self->x + solved.first * self->stride),
        .b_panel = self->products->panel_columns,
        .b_stride = self->stride,
        .c = (char *)(self->x + rows.first * self->stride),
        .c_stride = self->stride,
        .accumulate = true});
}

// A few rows, each of which waits for those before it.
static void substitute_strip(const equations *self, span strip)
{
    for (int64_t done = 0; done < strip.count; done++) {
        int64_t i = self->upper ? end_of(strip) - 1 - done : strip.first + done;
        int64_t first = self->upper ? i + 1 : strip.first;
        const real *t = self->t + i * self->t_row;
        real divisor = self->unit ? -1 : -t[i * self->t_column];
        real *row = self->x + i * self->stride;
        for (int64_t j = 0; j < self->columns; j += LANES) {
            vector sum = load(row + j);
            for (int64_t k = first; k < first + done; k++)
                sum += t[k * self->t_column] * load(self->x + k * self->stride + j);
            store(row + j, self->unit ? -sum : sum / divisor);
        }
    }
}

// Part `done` of a range that is cut every `size`, in the order in which they are solved.
static span next_part(const equations *self, span range, int64_t done, int64_t size)
{
    int64_t count = min(size, range.count - done);
    return (span){self->upper ? end_of(range) - done - count : range.first + done, count};
}

void NAMED(substitute)(const equations *self, span rows)
{
    for (int64_t done = 0; done < rows.count; done += STRIP_ROWS) {
        span strip = next_part(self, rows, done, STRIP_ROWS);
        NAMED(take_out)(self, strip, next_part(self, rows, 0, done));
        substitute_strip(self, strip);
    }
}

// ---- The kernel ---------------------------------------------------------------------------------

typedef struct triangles {
    equations shared;
    int64_t batch, n, columns;
    int64_t bands; // of each matrix
    bool copies_t; // into the workspace, since its rows are strided and are read many times
} triangles;

static int64_t blocks_of(const triangles *plan)
{
    return divide_up(plan->n, BLOCK);
}

static real *copy_of_t(const triangles *plan, const task *task, int64_t which)
{
    return (real *)workspace_of(task) + which * plan->n * plan->shared.t_row;
}

static void copy_t(const void *state, const task *task)
{
    const triangles *plan = state;
    span share = part_of(plan->batch * blocks_of(plan), task->index, task->count, 1);
    for (int64_t item = share.first; item < end_of(share); item++) {
        int64_t which = item / blocks_of(plan);
        span rows = block_of(plan->n, item % blocks_of(plan), BLOCK);
        span columns = plan->shared.upper ? from_to(rows.first, plan->n) : from_to(0, end_of(rows));
        matrix to = {(char *)copy_of_t(plan, task, which), plan->shared.t_row, 1};
        copy_block(task->queue, sizeof(real), corner(to, rows.first, columns.first, sizeof(real)),
                   corner(input_matrix(task, 0, which), rows.first, columns.first, sizeof(real)),
                   rows.count, columns.count);
    }
}

static void solve_band(const triangles *plan, const task *task, int64_t which, span band)
{
    int64_t n = plan->n;
    equations own = plan->shared;
    own.t = plan->copies_t ? copy_of_t(plan, task, which)
                           : (const real *)input_matrix(task, 0, which).data;
    own.x = (real *)task->scratch;
    own.columns = band.count;
    load_rows(task, own.x, own.stride,
              corner(input_matrix(task, 1, which), 0, band.first, sizeof(real)), n, band.count);
    real *out = (real *)output_of(task, 0) + which * n * plan->columns + band.first;
    for (int64_t done = 0; done < n; done += BLOCK) {
        span rows = next_part(&own, (span){0, n}, done, BLOCK);
        NAMED(substitute)(&own, rows);
        for (int64_t i = rows.first; i < end_of(rows); i++)
            copy_negated(out + i * plan->columns, own.x + i * own.stride, band.count);
        NAMED(take_out)(&own, own.upper ? from_to(0, rows.first) : from_to(end_of(rows), n), rows);
    }
}

static void solve_bands(const void *state, const task *task)
{
    const triangles *plan = state;
    span share = part_of(plan->batch * plan->bands, task->index, task->count, 1);
    for (int64_t item = share.first; item < end_of(share); item++)
        solve_band(plan, task, item / plan->bands,
                   part_of(plan->columns, item % plan->bands, plan->bands, PANEL_COLUMNS));
}

// Bands that fit in L2, and as many for each thread.
static int64_t count_bands(const builder *builder, const triangles *plan)
{
    int64_t panels = divide_up(plan->columns, PANEL_COLUMNS);
    int64_t panel_bytes = plan->n * PANEL_COLUMNS * (int64_t)sizeof(real);
    int64_t bands = divide_up(panels, max(builder->queue->l2_bytes / 2 / panel_bytes, 1));
    return min(round_up(bands, divide_up(builder->threads, plan->batch)), panels);
}

void EACH_WIDTH(plan_solve_triangular)(builder *builder)
{
    if (NAMED(plan_small_matrices)(builder))
        return;
    const nn_launch *launch = builder->launch;
    const nn_view *t = launch->inputs[0];
    const routines *simd = routines_for(builder->queue, t->dtype);
    triangles *plan = plan_memory(builder, sizeof *plan);
    int64_t n = plan->n = t->sizes[1];
    plan->batch = t->sizes[0];
    plan->columns = launch->inputs[1]->sizes[2];
    plan->bands = count_bands(builder, plan);
    plan->copies_t = t->strides[2] != 1 && n > 2 * BLOCK && plan->columns > PANEL_COLUMNS;
    int64_t widest = min(round_up(divide_up(plan->columns, plan->bands), PANEL_COLUMNS),
                         round_up(plan->columns, LANES));
    plan->shared =
        (equations){.products = simd->products,
                    .t_row = plan->copies_t ? padded_stride(n, sizeof(real)) : t->strides[1],
                    .t_column = plan->copies_t ? 1 : t->strides[2],
                    .upper = launch->attributes[0].integer,
                    .unit = launch->attributes[1].integer,
                    .stride = padded_stride(widest, sizeof(real))};
    plan->shared.steps = steps_of(builder, BLOCK, plan->shared.t_column);
    if (plan->copies_t) {
        int64_t elements = plan->batch * n * plan->shared.t_row;
        reserve(&builder->workspace, elements * (int64_t)sizeof(real));
        add_job(builder, copy_t, plan,
                count_tasks(builder, (double)elements, plan->batch * blocks_of(plan)),
                (double)elements, 0);
    }
    double cost = (double)plan->batch * (product_cost(simd, n, plan->columns, n / 2 + 32) + 100);
    add_job(builder, solve_bands, plan, count_tasks(builder, cost, plan->batch * plan->bands), cost,
            n * plan->shared.stride * (int64_t)sizeof(real));
}
