// Scan, gather and scatter. Each sees its operands, which have any strides, as [rows, columns],
// where the columns are the last axis.
//
// Scan: a task owns a range of rows, and sums each from left to right.
// Gather: a task owns a range of the output's rows, or of its columns if the rows are few.
// Scatter: a task owns rows if the last axis is the indexed one, and otherwise columns. So no two
// tasks write to one element, and there are no atomics. scatter_extremes copies x, and then does
// the same with another instruction.
//
// Where the index is broadcast along a row, as in an embedding, the row moves as one block.
#include "kernels.h"

#include <string.h>

enum { PIECE = 512 }; // elements of a row that are converted at once

typedef struct indexing {
    int64_t rows, columns;
    axis_run values, indices, table; // `table` is what the indices point into
    int64_t value_stride, index_stride, table_stride;
    int64_t axis_stride, bound;
    nn_dtype dtype;
    nn_opcode combines; // a scatter's value with what is there; NN_INSTR_STORE overwrites
    bool wide_indices;
    bool along_rows; // the indexed axis is the last
} indexing;

static axis_run rows_of(const nn_view *view)
{
    return merge_axes(view, 0, view->rank - 1, NN_NONE);
}

// ---- Scan ---------------------------------------------------------------------------------------

// Floats are summed in double, so that a long row does not stall.
static void add_up(char *piece, int64_t count, nn_dtype type, nn_number *total)
{
    nn_number sum = *total;
    for (int64_t i = 0; i < count; i++) {
        if (type == NN_F32)
            ((float *)piece)[i] = (float)(sum.real += ((float *)piece)[i]);
        else if (type == NN_F64)
            ((double *)piece)[i] = sum.real += ((double *)piece)[i];
        else if (type == NN_I32)
            sum.integer = ((uint32_t *)piece)[i] += (uint32_t)sum.integer;
        else
            sum.integer = (int64_t)(((uint64_t *)piece)[i] += (uint64_t)sum.integer);
    }
    *total = sum;
}

static void scan(const void *state, const task *task)
{
    const indexing *plan = state;
    int64_t bytes = dtype_bytes(plan->dtype);
    matrix piece = {task->scratch, 0, 1};
    span rows = part_of(plan->rows, task->index, task->count, 1);
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        matrix in = {input_of(task, 0) + locate(&plan->table, i) * bytes, 0, plan->table_stride};
        matrix out = {output_of(task, 0) + locate(&plan->values, i) * bytes, 0, plan->value_stride};
        nn_number total = {0};
        for (int64_t j = 0; j < plan->columns; j += PIECE) {
            int64_t count = min(PIECE, plan->columns - j);
            load_block(task->queue, plan->dtype, piece, corner(in, 0, j, bytes), 1, count);
            add_up(piece.data, count, compute_type(plan->dtype), &total);
            store_block(task->queue, plan->dtype, corner(out, 0, j, bytes), piece, 1, count);
        }
    }
}

static indexing *plan_by_rows(builder *builder, const nn_view *values, const nn_view *table)
{
    int32_t last = values->rank - 1;
    indexing *plan = plan_memory(builder, sizeof *plan);
    *plan = (indexing){.rows = count_elements(values, 0, last),
                       .columns = values->sizes[last],
                       .values = rows_of(values),
                       .table = rows_of(table),
                       .value_stride = values->strides[last],
                       .table_stride = table->strides[last],
                       .dtype = values->dtype};
    return plan;
}

void plan_scan(builder *builder)
{
    const indexing *plan =
        plan_by_rows(builder, builder->launch->outputs[0], builder->launch->inputs[0]);
    double cost = (double)plan->rows * (4.0 * (double)plan->columns + 50);
    add_job(builder, scan, plan, count_tasks(builder, cost, plan->rows), cost,
            PIECE * sizeof(double));
}

// ---- Gather and scatter -------------------------------------------------------------------------

// Elements of one row that share an index.
typedef struct indexed_run {
    matrix values, table; // table.data is NULL if the index is bad
    int64_t count;
} indexed_run;

static inline void move_run(const task *task, int64_t bytes, matrix to, matrix from, int64_t count)
{
    if (count == 1 && bytes == 4)
        memcpy(to.data, from.data, 4);
    else if (count == 1)
        memcpy(to.data, from.data, (size_t)bytes);
    else
        copy_block(task->queue, bytes, to, from, 1, count);
}

static inline void gather_run(const indexing *plan, const task *task, indexed_run run)
{
    int64_t zero = 0;
    move_run(task, dtype_bytes(plan->dtype), run.values,
             run.table.data ? run.table : (matrix){(char *)&zero, 0, 0}, run.count);
}

static void combine_run(const indexing *plan, const task *task, indexed_run run)
{
    int64_t bytes = dtype_bytes(plan->dtype);
    element_loop *loop = loops_for(task->queue, plan->dtype)->instructions[plan->combines];
    if (!is_narrow(plan->dtype) && run.values.column_stride == 1 && run.table.column_stride == 1) {
        combine(loop, bytes, run.table.data, run.values.data, run.count);
        return;
    }
    matrix sum = {task->scratch, 0, 1};
    matrix term = {task->scratch + PIECE * sizeof(double), 0, 1};
    for (int64_t j = 0; j < run.count; j += PIECE) {
        int64_t count = min(PIECE, run.count - j);
        load_block(task->queue, plan->dtype, sum, corner(run.table, 0, j, bytes), 1, count);
        load_block(task->queue, plan->dtype, term, corner(run.values, 0, j, bytes), 1, count);
        loop(sum.data, sum.data, term.data, NULL, round_up(count, GRAIN));
        store_block(task->queue, plan->dtype, corner(run.table, 0, j, bytes), sum, 1, count);
    }
}

static inline void scatter_run(const indexing *plan, const task *task, indexed_run run)
{
    if (!run.table.data)
        return;
    if (plan->combines == NN_INSTR_STORE)
        move_run(task, dtype_bytes(plan->dtype), run.table, run.values, run.count);
    else if (run.count == 1 && plan->dtype == NN_F32 && plan->combines == NN_INSTR_ADD)
        *(float *)run.table.data += *(const float *)run.values.data;
    else
        combine_run(plan, task, run);
}

// Goes through the region in row-major order, so that in a scatter the greatest position wins.
static inline __attribute__((always_inline)) void
follow_indices(const indexing *plan, const task *task, region share, char *values, char *table,
               void (*visit)(const indexing *, const struct task *, indexed_run))
{
    int64_t bytes = dtype_bytes(plan->dtype);
    const char *indices = input_of(task, 1);
    int64_t step = plan->index_stride == 0 && !plan->along_rows ? share.columns.count : 1;
    for (int64_t i = share.rows.first; i < share.rows.first + share.rows.count; i++) {
        int64_t index_row = locate(&plan->indices, i);
        int64_t value_row = locate(&plan->values, i);
        int64_t table_row = locate(&plan->table, i);
        for (int64_t j = share.columns.first; j < share.columns.first + share.columns.count;
             j += step) {
            int64_t at = index_row + j * plan->index_stride;
            int64_t index = plan->wide_indices ? ((const int64_t *)indices)[at]
                                               : ((const int32_t *)indices)[at];
            indexed_run run = {
                {values + (value_row + j * plan->value_stride) * bytes, 0, plan->value_stride},
                {NULL, 0, plan->table_stride},
                step};
            if (index >= 0 && index < plan->bound)
                run.table.data =
                    table +
                    (table_row + j * plan->table_stride + index * plan->axis_stride) * bytes;
            else
                record_fault(task, index, plan->bound);
            visit(plan, task, run);
        }
    }
}

static void gather(const void *state, const task *task)
{
    const indexing *plan = state;
    follow_indices(plan, task, share_of_domain(task, plan->rows, plan->columns), output_of(task, 0),
                   plan->bound > 0 ? input_of(task, 0) : NULL, gather_run);
}

// Tasks differ along an axis that is not indexed, so no two write to one element.
static void scatter(const void *state, const task *task)
{
    const indexing *plan = state;
    region share = {{0, plan->rows}, {0, plan->columns}};
    if (plan->along_rows)
        share.rows = part_of(plan->rows, task->index, task->count, 1);
    else
        share.columns = part_of(plan->columns, task->index, task->count, GRAIN);
    follow_indices(plan, task, share, input_of(task, 0), output_of(task, 0), scatter_run);
}

static indexing *plan_indexing(builder *builder, const nn_view *values, const nn_view *table,
                               double *cost)
{
    nn_view indices = *builder->launch->inputs[1];
    for (int32_t i = 0; i < indices.rank; i++) { // scatter_extremes broadcasts them
        indices.strides[i] = indices.sizes[i] == values->sizes[i] ? indices.strides[i] : 0;
        indices.sizes[i] = values->sizes[i];
    }
    int64_t axis = builder->launch->attributes[0].integer;
    nn_view unindexed = *table;
    unindexed.sizes[axis] = values->sizes[axis];
    unindexed.strides[axis] = 0;
    indexing *plan = plan_by_rows(builder, values, &unindexed);
    plan->indices = rows_of(&indices);
    plan->index_stride = indices.strides[indices.rank - 1];
    plan->axis_stride = table->strides[axis];
    plan->bound = table->sizes[axis];
    plan->wide_indices = indices.dtype == NN_I64;
    plan->along_rows = axis == values->rank - 1;
    double element_cost = plan->index_stride == 0 ? 0.3 : 5;
    *cost = (double)plan->rows * (element_cost * (double)plan->columns + 30);
    return plan;
}

void plan_gather(builder *builder)
{
    double cost;
    const indexing *plan =
        plan_indexing(builder, builder->launch->outputs[0], builder->launch->inputs[0], &cost);
    add_job(builder, gather, plan, count_tasks(builder, cost, INT32_MAX), cost, 0);
}

static void add_scatter(builder *builder, nn_opcode combines)
{
    double cost;
    indexing *plan =
        plan_indexing(builder, builder->launch->inputs[0], builder->launch->outputs[0], &cost);
    plan->combines = combines;
    int64_t most =
        plan->along_rows ? plan->rows : min(builder->threads, plan->columns / (4 * GRAIN));
    add_job(builder, scatter, plan, count_tasks(builder, cost, most), cost,
            2 * PIECE * sizeof(double));
}

void plan_scatter(builder *builder)
{
    add_scatter(builder,
                builder->launch->attributes[1].integer == 1 ? NN_INSTR_ADD : NN_INSTR_STORE);
}

static int64_t bytes_of(const nn_view *dense)
{
    return count_elements(dense, 0, dense->rank) * dtype_bytes(dense->dtype);
}

static void copy_start(const void *state, const task *task)
{
    (void)state;
    span share = part_of(bytes_of(task->launch->outputs[0]), task->index, task->count, CACHE_LINE);
    memcpy(output_of(task, 0) + share.first, input_of(task, 2) + share.first, (size_t)share.count);
}

void plan_scatter_extremes(builder *builder)
{
    double cost = (double)bytes_of(builder->launch->outputs[0]) / GRAIN;
    add_job(builder, copy_start, NULL, count_tasks(builder, cost, builder->threads), cost, 0);
    bool is_min = builder->launch->attributes[1].integer == NN_REDUCE_MIN;
    add_scatter(builder, is_min ? NN_INSTR_MIN : NN_INSTR_MAX);
}
