// The factors of Cholesky and of elimination, of square matrices [B, n, n].
//
// Both work on a padded copy that comes to hold L below the diagonal, and -U from there on. For
// Cholesky, U is L's transpose. A step finishes one BLOCK of columns and rows:
//
//     the panel     one thread factors the block on the diagonal; with pivots, all that is below
//     its rows      to the right of that block are a triangular system, in independent bands
//     the rest      gets one product, in the same bands
//
// A task takes a small matrix through all of that. For a large one, each is a job.
#include "elimination.h"

enum { LARGEST_ALONE = 4 * BLOCK }; // beyond, a matrix is worth sharing out, and outgrows L2

typedef struct factoring {
    const product_routines *products;
    const int64_t *steps;
    int64_t batch, n, stride;
    int64_t work_bytes; // of a copy, with its pivots
    bool pivots;
} factoring;

// One matrix at work.
typedef struct work {
    const factoring *plan;
    const task *task;
    int64_t which;
    real *a;
    int32_t *swaps; // the row that each was swapped with
} work;

// Does one of `parts` shares of a step.
typedef void phase_function(const work *w, span block, int64_t part, int64_t parts);

INLINE real *at(const work *w, int64_t row, int64_t column)
{
    return w->a + row * w->plan->stride + column;
}

static equations equations_of(const work *w, span columns)
{
    return (equations){.products = w->plan->products,
                       .t = w->a,
                       .t_row = w->plan->stride,
                       .t_column = 1,
                       .steps = w->plan->steps,
                       .unit = w->plan->pivots,
                       .x = at(w, 0, columns.first),
                       .stride = w->plan->stride,
                       .columns = columns.count};
}

static span band_after(const work *w, span block, int64_t part, int64_t parts)
{
    span band = part_of(w->plan->n - end_of(block), part, parts, PANEL_COLUMNS);
    return (span){end_of(block) + band.first, band.count};
}

// Cholesky's rows of U start as the columns of the lower triangle.
static void copy_in(const work *w, span all, int64_t part, int64_t parts)
{
    matrix from = input_matrix(w->task, 0, w->which);
    from = w->plan->pivots ? from : transposed(from);
    for (int64_t block = part; block * BLOCK < all.count; block += parts) {
        span rows = block_of(all.count, block, BLOCK);
        int64_t first = w->plan->pivots ? 0 : rows.first;
        for (int64_t i = rows.first; first > 0 && i < end_of(rows); i++)
            memset(at(w, i, 0), 0, (size_t)first * sizeof(real));
        load_rows(w->task, at(w, rows.first, first), w->plan->stride,
                  corner(from, rows.first, first, sizeof(real)), rows.count, all.count - first);
    }
}

static real *output_row(const work *w, int64_t row)
{
    return (real *)output_of(w->task, 0) + (w->which * w->plan->n + row) * w->plan->n;
}

// ---- Cholesky -----------------------------------------------------------------------------------

// A row at a time. The lanes before the diagonal are computed too, and then overwritten by L. The
// diagonal is L's, as the triangular system needs.
static void cholesky_panel(const work *w, span block, int64_t part, int64_t parts)
{
    (void)part;
    (void)parts;
    int64_t end = end_of(block);
    for (int64_t i = block.first; i < end; i++) {
        real *row = at(w, i, 0);
        real before[BLOCK];
        for (int64_t k = block.first; k < i; k++)
            before[k - block.first] = 0 - *at(w, k, i);
        int64_t first = i / LANES * LANES;
        real pivot = 0;
        for (int64_t j = first; j < end; j += LANES) {
            vector sum = splat(0);
            for (int64_t k = block.first; k < i; k++)
                sum += before[k - block.first] * load(at(w, k, j));
            sum += load(row + j);
            pivot = j == first ? BY_WIDTH(sqrtf, sqrt)(sum[i - first]) : pivot;
            store(row + j, sum / -pivot);
        }
        memcpy(row + block.first, before, (size_t)(i - block.first) * sizeof(real));
        row[i] = pivot;
    }
}

static void cholesky_rows(const work *w, span block, int64_t part, int64_t parts)
{
    span band = band_after(w, block, part, parts);
    equations right = equations_of(w, band);
    NAMED(substitute)(&right, block);
    copy_block(w->task->queue, sizeof(real),
               (matrix){(char *)at(w, band.first, block.first), right.stride, 1},
               (matrix){(char *)at(w, block.first, band.first), 1, right.stride}, band.count,
               block.count);
    for (int64_t i = band.first; i < end_of(band); i++)
        copy_negated(at(w, i, block.first), at(w, i, block.first), block.count);
}

// Only the upper triangle, in rows that are dealt out in turn, since they grow shorter.
static void cholesky_rest(const work *w, span block, int64_t part, int64_t parts)
{
    enum { ROWS = 48 }; // whole strips, and whole vectors
    int64_t n = w->plan->n;
    for (int64_t first = end_of(block) + part * ROWS; first < n; first += parts * ROWS) {
        equations right = equations_of(w, from_to(first, n));
        NAMED(take_out)(&right, from_to(first, min(first + ROWS, n)), block);
    }
}

static void cholesky_out(const work *w, span all, int64_t part, int64_t parts)
{
    span rows = part_of(all.count, part, parts, 1);
    for (int64_t i = rows.first; i < end_of(rows); i++)
        for (int64_t j = 0; j < all.count; j += LANES)
            store_some(output_row(w, i) + j, all.count - j,
                       j > i ? splat(0)
                             : choose(first_lanes(i + 1 - j), load(at(w, i, j)), splat(0)));
}

// ---- Elimination with pivots --------------------------------------------------------------------

// Applies the swaps of these pivots to some columns.
static void swap_rows(const work *w, span pivots, span columns)
{
    for (int64_t k = pivots.first; k < end_of(pivots); k++) {
        real *own = at(w, k, 0);
        real *other = at(w, w->swaps[k], 0);
        for (int64_t j = columns.first; own != other && j < end_of(columns); j += LANES) {
            vector kept = load(own + j);
            store(own + j, load(other + j));
            store(other + j, kept);
        }
    }
}

static int32_t find_pivot(const work *w, int64_t k)
{
    int64_t best = k;
    real most = -1;
    for (int64_t i = k; i < w->plan->n; i++) {
        real size = BY_WIDTH(fabsf, fabs)(*at(w, i, k));
        if (size > most || isnan(size)) {
            best = i;
            most = size;
        }
    }
    return (int32_t)best;
}

// Columns that make up one vector.
static void eliminate_lanes(const work *w, span columns, span block)
{
    int64_t n = w->plan->n;
    int64_t stride = w->plan->stride;
    for (int64_t k = columns.first; k < end_of(columns); k++) {
        int64_t lane = k - columns.first;
        w->swaps[k] = find_pivot(w, k);
        swap_rows(w, (span){k, 1}, block);
        real *row = at(w, k, columns.first);
        real pivot = row[lane] == 0 ? 1 : row[lane];
        mask is_before = first_lanes(lane);
        mask is_done = first_lanes(lane + 1);
        vector negated = -load(row);
        store(row, choose(is_before, load(row), negated));
        for (int64_t i = k + 1; i < n; i++) {
            row += stride;
            vector x = load(row);
            vector factor = splat(row[lane] / pivot);
            store(row, choose(is_before, x, choose(is_done, factor, x + factor * negated)));
        }
    }
}

static void eliminate(const work *w, span pivots, span columns)
{
    equations right = equations_of(w, columns);
    NAMED(substitute)(&right, pivots);
    NAMED(take_out)(&right, from_to(end_of(pivots), w->plan->n), pivots);
}

static void eliminate_halves(const work *w, span columns, span block)
{
    if (columns.count <= LANES) {
        eliminate_lanes(w, columns, block);
        return;
    }
    span left = part_of(columns.count, 0, 2, LANES);
    left.first = columns.first;
    span right = from_to(end_of(left), end_of(columns));
    eliminate_halves(w, left, block);
    eliminate(w, left, right);
    eliminate_halves(w, right, block);
}

static void lu_panel(const work *w, span block, int64_t part, int64_t parts)
{
    (void)part;
    (void)parts;
    eliminate_halves(w, block, block);
}

static void lu_rest(const work *w, span block, int64_t part, int64_t parts)
{
    span band = band_after(w, block, part, parts);
    swap_rows(w, block, part_of(block.first, part, parts, LINE));
    swap_rows(w, block, band);
    eliminate(w, block, band);
}

static void lu_out(const work *w, span all, int64_t part, int64_t parts)
{
    int64_t n = all.count;
    span rows = part_of(n, part, parts, 1);
    for (int64_t i = rows.first; i < end_of(rows); i++) {
        memcpy(output_row(w, i), at(w, i, 0), (size_t)i * sizeof(real));
        copy_negated(output_row(w, i) + i, at(w, i, i), n - i);
    }
    if (part > 0)
        return;
    int32_t *order = (int32_t *)output_of(w->task, 1) + w->which * n;
    for (int32_t i = 0; i < n; i++)
        order[i] = i;
    for (int32_t i = 0; i < n; i++) {
        int32_t kept = order[i];
        order[i] = order[w->swaps[i]];
        order[w->swaps[i]] = kept;
    }
}

// ---- Jobs ---------------------------------------------------------------------------------------

typedef struct phase {
    phase_function *function;
    span block;
    double cost; // for one matrix
    int64_t most_parts;
} phase;

// Some phases in a row, for every matrix.
typedef struct leg {
    const factoring *plan;
    const phase *phases;
    int64_t count, parts;
} leg;

static void run_leg(const void *state, const task *task)
{
    const leg *self = state;
    const factoring *plan = self->plan;
    span share = part_of(plan->batch * self->parts, task->index, task->count, 1);
    for (int64_t item = share.first; item < end_of(share); item++) {
        work w = {plan, task, item / self->parts, (real *)task->scratch, NULL};
        if (plan->n > LARGEST_ALONE)
            w.a = (real *)(workspace_of(task) + w.which * plan->work_bytes);
        w.swaps = (int32_t *)at(&w, plan->n, 0);
        for (const phase *next = self->phases; next < self->phases + self->count; next++)
            next->function(&w, next->block, item % self->parts, self->parts);
    }
}

static void add_leg(builder *builder, const factoring *plan, const phase *phases, int64_t count)
{
    double cost = 0;
    for (int64_t i = 0; i < count; i++)
        cost += (double)plan->batch * phases[i].cost;
    leg *self = plan_memory(builder, sizeof *self);
    int64_t tasks = count_tasks(builder, cost, plan->batch * (count > 1 ? 1 : phases->most_parts));
    *self = (leg){plan, phases, count, divide_up(tasks, plan->batch)};
    add_job(builder, run_leg, self, tasks, cost, plan->n > LARGEST_ALONE ? 0 : plan->work_bytes);
}

// Returns how many there are.
static int64_t list_phases(const routines *simd, const factoring *plan, phase *phases)
{
    int64_t n = plan->n;
    double copying = 0.5 * (double)n * (double)n + 100;
    phase *next = phases;
    *next++ = (phase){copy_in, {0, n}, copying, divide_up(n, BLOCK)};
    for (int64_t first = 0; first < n; first += BLOCK) {
        span block = block_of(n, first / BLOCK, BLOCK);
        int64_t rest = n - end_of(block);
        int64_t bands = max(divide_up(rest, PANEL_COLUMNS), 1);
        double panel = 4.0 * (double)(block.count * (plan->pivots ? n - first : block.count));
        double rows = product_cost(simd, block.count, rest, block.count);
        double update = product_cost(simd, rest, rest, block.count);
        *next++ = (phase){plan->pivots ? lu_panel : cholesky_panel, block, panel, 1};
        if (plan->pivots && n > BLOCK) {
            *next++ = (phase){lu_rest, block, rows + update, bands};
        } else if (rest > 0) {
            *next++ = (phase){cholesky_rows, block, rows, bands};
            *next++ = (phase){cholesky_rest, block, update / 2, divide_up(rest, BLOCK)};
        }
    }
    *next++ = (phase){plan->pivots ? lu_out : cholesky_out, {0, n}, copying, n};
    return next - phases;
}

static void plan_factors(builder *builder, bool pivots)
{
    if (NAMED(plan_small_matrices)(builder))
        return;
    const nn_view *a = builder->launch->inputs[0];
    const routines *simd = routines_for(builder->queue, a->dtype);
    int64_t n = a->sizes[1];
    factoring *plan = plan_memory(builder, sizeof *plan);
    *plan = (factoring){.products = simd->products,
                        .steps = steps_of(builder, BLOCK, 1),
                        .batch = a->sizes[0],
                        .n = n,
                        .stride = padded_stride(n, sizeof(real)),
                        .pivots = pivots};
    reserve(&plan->work_bytes, n * plan->stride * (int64_t)sizeof(real));
    reserve(&plan->work_bytes, n * (int64_t)sizeof(int32_t));
    phase *phases = plan_memory(builder, (3 * divide_up(n, BLOCK) + 2) * (int64_t)sizeof *phases);
    int64_t count = list_phases(simd, plan, phases);
    if (n <= LARGEST_ALONE) {
        add_leg(builder, plan, phases, count);
        return;
    }
    reserve(&builder->workspace, plan->batch * plan->work_bytes);
    for (int64_t i = 0; i < count; i++)
        add_leg(builder, plan, phases + i, 1);
}

void EACH_WIDTH(plan_cholesky)(builder *builder)
{
    plan_factors(builder, false);
}

void EACH_WIDTH(plan_lu)(builder *builder)
{
    plan_factors(builder, true);
}
