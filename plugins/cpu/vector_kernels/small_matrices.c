// Many small triangular systems or factors, such as one for each cell of a mesh.
//
// Their rows would leave most of a vector empty. So a lane holds a matrix of its own, and the
// textbook's loops work on LANES matrices at once. Rows are swapped by selecting.
#include "elimination.h"

enum {
    MOST_SIDE = 12,           // beyond, selecting costs more than the empty lanes would
    MOST_COLUMNS = MOST_SIDE, // of a right side
    MOST_ELEMENTS = MOST_SIDE * MOST_SIDE
};

// Each loads these matrices of the batch, and stores their results.
typedef void bundle_function(const task *task, span matrices);

// Unused lanes hold ones.
static void load_bundle(const task *task, int32_t input, span matrices, vector *to)
{
    const nn_view *view = task->launch->inputs[input];
    int64_t rows = view->sizes[1];
    int64_t columns = view->sizes[2];
    for (int64_t i = 0; matrices.count < LANES && i < rows * columns; i++)
        to[i] = splat(1);
    matrix from = input_matrix(task, input, matrices.first);
    bool is_flat = columns == 1 || from.row_stride == columns * from.column_stride;
    int64_t run = is_flat ? rows * columns : columns;
    for (int64_t first = 0; first < rows * columns; first += run)
        copy_block(task->queue, sizeof(real), (matrix){(char *)(to + first), LANES, 1},
                   (matrix){corner(from, first / columns, 0, sizeof(real)).data,
                            columns == 1 ? from.row_stride : from.column_stride, view->strides[0]},
                   run, matrices.count);
}

static void store_bundle(const task *task, span matrices, vector *from)
{
    int64_t count = count_elements(task->launch->outputs[0], 1, 3);
    real *to = (real *)output_of(task, 0) + matrices.first * count;
    copy_block(task->queue, sizeof(real), (matrix){(char *)to, count, 1},
               (matrix){(char *)from, 1, LANES}, matrices.count, count);
}

static void solve_bundle(const task *task, span matrices)
{
    int64_t n = task->launch->inputs[1]->sizes[1];
    int64_t columns = task->launch->inputs[1]->sizes[2];
    bool upper = task->launch->attributes[0].integer;
    bool unit = task->launch->attributes[1].integer;
    vector t[MOST_ELEMENTS];
    vector x[MOST_SIDE * MOST_COLUMNS];
    load_bundle(task, 0, matrices, t);
    load_bundle(task, 1, matrices, x);
    for (int64_t done = 0; done < n; done++) {
        int64_t i = upper ? n - 1 - done : done;
        int64_t first = upper ? i + 1 : 0;
        for (int64_t j = 0; j < columns; j++) {
            vector rest = x[i * columns + j];
            for (int64_t k = first; k < first + done; k++)
                rest -= t[i * n + k] * x[k * columns + j];
            x[i * columns + j] = unit ? rest : rest / t[i * n + i];
        }
    }
    store_bundle(task, matrices, x);
}

static vector square_roots(vector x)
{
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        x[i] = BY_WIDTH(sqrtf, sqrt)(x[i]);
    return x;
}

static void cholesky_bundle(const task *task, span matrices)
{
    int64_t n = task->launch->inputs[0]->sizes[1];
    vector a[MOST_ELEMENTS];
    load_bundle(task, 0, matrices, a);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t i = j; i < n; i++) {
            vector rest = a[i * n + j];
            for (int64_t k = 0; k < j; k++)
                rest -= a[i * n + k] * a[j * n + k];
            a[j * n + i] = splat(0);
            a[i * n + j] = i == j ? square_roots(rest) : rest / a[j * n + j];
        }
    }
    store_bundle(task, matrices, a);
}

INLINE void swap_where(mask condition, vector *a, vector *b)
{
    vector kept = *a;
    *a = choose(condition, *b, kept);
    *b = choose(condition, kept, *b);
}

// The row, from k on, whose element in column k is the first largest.
static vector find_pivots(const vector *a, int64_t n, int64_t k)
{
    vector best = splat((real)k);
    vector most = splat(-1);
    for (int64_t i = k; i < n; i++) {
        vector size = larger(a[i * n + k], -a[i * n + k]);
        mask wins = size > most;
        best = choose(wins, splat((real)i), best);
        most = choose(wins, size, most);
    }
    return best;
}

static void lu_bundle(const task *task, span matrices)
{
    int64_t n = task->launch->inputs[0]->sizes[1];
    vector a[MOST_ELEMENTS];
    vector order[MOST_SIDE];
    load_bundle(task, 0, matrices, a);
    for (int64_t i = 0; i < n; i++)
        order[i] = splat((real)i);
    for (int64_t k = 0; k < n; k++) {
        vector best = find_pivots(a, n, k);
        for (int64_t i = k + 1; i < n; i++) {
            swap_where(best == (real)i, &order[k], &order[i]);
            for (int64_t j = 0; j < n; j++)
                swap_where(best == (real)i, &a[k * n + j], &a[i * n + j]);
        }
        vector pivot = choose(a[k * n + k] == 0, splat(1), a[k * n + k]);
        for (int64_t i = k + 1; i < n; i++) {
            vector factor = a[i * n + k] /= pivot;
            for (int64_t j = k + 1; j < n; j++)
                a[i * n + j] -= factor * a[k * n + j];
        }
    }
    store_bundle(task, matrices, a);
    int32_t *rows = (int32_t *)output_of(task, 1) + matrices.first * n;
    for (int64_t lane = 0; lane < matrices.count; lane++)
        for (int64_t i = 0; i < n; i++)
            rows[lane * n + i] = (int32_t)order[i][lane];
}

static void run_bundles(const void *state, const task *task)
{
    bundle_function *const *function = state;
    span share = part_of(task->launch->inputs[0]->sizes[0], task->index, task->count, LANES);
    for (int64_t first = share.first; first < end_of(share); first += LANES)
        (*function)(task, from_to(first, min(first + LANES, end_of(share))));
}

bool NAMED(plan_small_matrices)(builder *builder)
{
    const nn_view *result = builder->launch->outputs[0];
    int64_t n = result->sizes[1];
    if (n > MOST_SIDE || result->sizes[2] > MOST_COLUMNS || result->sizes[0] < LANES / 2)
        return false;
    bundle_function **function = plan_memory(builder, sizeof *function);
    *function = builder->launch->input_count == 2    ? solve_bundle
                : builder->launch->output_count == 2 ? lu_bundle
                                                     : cholesky_bundle;
    int64_t bundles = divide_up(result->sizes[0], LANES);
    double cost = (double)(bundles * (100 + n * result->sizes[2] * (n + 10)));
    add_job(builder, run_bundles, function, count_tasks(builder, cost, bundles), cost, 0);
    return true;
}
