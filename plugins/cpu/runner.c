// Running a compiled scalar program over tiles.
#include "program.h"

#include <string.h>

// A region that is run in one go. Either its rows follow each other in every operand, and the chain
// runs as through one long row, or the chain runs for each.
typedef struct tile {
    span rows, columns;
    bool by_rows;
} tile;

static char *home_of(runner *runner, int32_t value)
{
    return (char *)runner + runner->program->homes[value].offset;
}

static bool is_flat(const runner *runner, int32_t view)
{
    return view >= runner->program->view_count || runner->program->views[view].flat;
}

// The tile's place in a view's memory, if the chain can run through it there; else NULL.
static inline char *in_place(const runner *runner, const step *step, const tile *tile)
{
    const binding *bound = &runner->bindings[step->view];
    int64_t rows = tile->rows.count;
    int64_t columns = tile->columns.count;
    if ((bound->column_stride != 1 && columns > 1) ||
        (bound->row_stride != columns && rows > 1 && !tile->by_rows) ||
        (rows * columns) % GRAIN != 0)
        return NULL;
    int64_t offset =
        tile->rows.first * bound->row_stride + tile->columns.first * bound->column_stride;
    if (!is_flat(runner, step->view)) {
        const program_view *view = &runner->program->views[step->view];
        if (stretch(&view->rows, tile->rows.first, rows) < rows ||
            stretch(&view->columns, tile->columns.first, columns) < columns)
            return NULL;
        offset =
            locate(&view->rows, tile->rows.first) + locate(&view->columns, tile->columns.first);
    }
    return bound->memory + (bound->offset + offset) * dtype_bytes(step->type);
}

static void write_indices(matrix to, nn_dtype type, int64_t first, const binding *bound,
                          int64_t rows, int64_t columns)
{
    int64_t stride = bound->column_stride;
    for (int64_t i = 0; i < rows; i++, first += bound->row_stride) {
        char *row = corner(to, i, 0, dtype_bytes(type)).data;
        if (type == NN_I64) {
#pragma omp simd
            for (int64_t j = 0; j < columns; j++)
                ((int64_t *)row)[j] = first + j * stride;
        } else {
#pragma omp simd
            for (int32_t j = 0; j < (int32_t)columns; j++)
                ((uint32_t *)row)[j] = (uint32_t)first + (uint32_t)j * (uint32_t)stride;
        }
    }
}

// Loads, stores or numbers a part of a tile over which the view's strides hold.
static void move_part(const runner *runner, const step *step, matrix part, int64_t offset,
                      int64_t rows, int64_t columns)
{
    const binding *bound = &runner->bindings[step->view];
    if (step->kind == STEP_INDEX) {
        write_indices(part, step->type, bound->offset + offset, bound, rows, columns);
        return;
    }
    int64_t bytes = dtype_bytes(step->type);
    matrix memory = {bound->memory + (bound->offset + offset) * bytes, bound->row_stride,
                     bound->column_stride};
    if (step->kind == STEP_LOAD)
        copy_block(runner->queue, bytes, part, memory, rows, columns);
    else
        copy_block(runner->queue, bytes, memory, part, rows, columns);
}

// Loads whole rows by the view's shuffles.
static void gather_part(const runner *runner, const step *step, matrix part, int64_t offset,
                        int64_t rows)
{
    const binding *bound = &runner->bindings[step->view];
    matrix memory = {bound->memory + (bound->offset + offset) * dtype_bytes(step->type),
                     bound->row_stride, bound->column_stride};
    routines_for(runner->queue, step->type)
        ->blocks->gather(&part, &memory, dtype_bytes(step->type), rows,
                         runner->program->views[step->view].shuffles, runner->program->columns);
}

// Where a value's tile is now.
static matrix tile_of(const runner *runner, int32_t value, const tile *tile)
{
    int64_t stride = tile->columns.count;
    if (tile->by_rows)
        stride = runner->row_strides[value];
    return (matrix){runner->values[value].data, stride, 1};
}

static void move_tile(const runner *runner, const step *step, const tile *tile)
{
    span rows = tile->rows;
    span columns = tile->columns;
    matrix all = tile_of(runner, step->value, tile);
    if (is_flat(runner, step->view)) {
        const binding *bound = &runner->bindings[step->view];
        move_part(runner, step, all,
                  rows.first * bound->row_stride + columns.first * bound->column_stride, rows.count,
                  columns.count);
        return;
    }
    const program_view *view = &runner->program->views[step->view];
    for (int64_t i = 0, height; i < rows.count; i += height) {
        height = stretch(&view->rows, rows.first + i, rows.count - i);
        int64_t offset = locate(&view->rows, rows.first + i);
        if (view->shuffles && step->kind == STEP_LOAD &&
            columns.count == runner->program->columns) {
            gather_part(runner, step, corner(all, i, 0, dtype_bytes(step->type)), offset, height);
            continue;
        }
        for (int64_t j = 0, width; j < columns.count; j += width) {
            width = stretch(&view->columns, columns.first + j, columns.count - j);
            move_part(runner, step, corner(all, i, j, dtype_bytes(step->type)),
                      offset + locate(&view->columns, columns.first + j), height, width);
        }
    }
}

static void write_number(char *to, nn_dtype type, nn_number number)
{
    if (type == NN_F32)
        *(float *)to = (float)number.real;
    else if (type == NN_I32)
        *(int32_t *)to = (int32_t)number.integer;
    else
        memcpy(to, &number, sizeof number);
}

// Finds the place of a value that is loaded, numbered or aimed, and fills it if need be.
static inline void place_value(runner *runner, const step *step, const tile *tile)
{
    char *place = step->kind == STEP_INDEX || !step->in_place ? NULL : in_place(runner, step, tile);
    runner->values[step->value].data = place ? place : home_of(runner, step->value);
    if (tile->by_rows)
        runner->row_strides[step->value] =
            place ? runner->bindings[step->view].row_stride : tile->columns.count;
    if (!place && step->kind != STEP_AIM)
        move_tile(runner, step, tile);
}

// Moves the values that these steps placed by some rows.
static inline void move_down(runner *runner, const step *first, const step *end, int64_t rows)
{
    for (const step *step = first; step < end; step++) {
        operand *value = &runner->values[step->value];
        value->data += rows * runner->row_strides[step->value] * value->step;
    }
}

static inline void run_level(runner *runner, level level, const tile *tile)
{
    const program *program = runner->program;
    const step *first = program->steps + program->level_ends[level - 1];
    for (const step *step = first; step < program->steps + program->level_ends[level]; step++) {
        if (step->kind == STEP_STORE) {
            if (in_place(runner, step, tile) != runner->values[step->value].data)
                move_tile(runner, step, tile);
        } else if (step->kind != STEP_CHAIN) {
            place_value(runner, step, tile);
        } else if (!tile->by_rows) {
            program->chains->run(step->links, runner->values,
                                 tile->rows.count * tile->columns.count);
        } else {
            for (int64_t i = 0; i < tile->rows.count; i++) {
                program->chains->run(step->links, runner->values, tile->columns.count);
                move_down(runner, first, step, i + 1 < tile->rows.count ? 1 : -i);
            }
        }
    }
}

// Only the first element of each of these values means anything, until it is spread.
static void run_once(runner *runner, const task *task)
{
    const program *program = runner->program;
    for (const step *step = program->steps; step < program->steps + program->level_ends[ONCE];
         step++) {
        char *value = runner->values[step->value].data;
        if (step->kind == STEP_CONSTANT) {
            write_number(value, step->type, step->number);
        } else if (step->kind == STEP_SCALAR) {
            write_number(value, step->type, task->run->scalars[step->number.integer]);
        } else if (step->kind == STEP_FAULTED) {
            *(int32_t *)value = atomic_load_explicit(&task->queue->faulted, memory_order_relaxed);
        } else if (step->kind == STEP_SPREAD) {
            copy_block(runner->queue, dtype_bytes(step->type), (matrix){value, 0, 1},
                       (matrix){value, 0, 0}, 1, step->number.integer);
        } else if (step->kind == STEP_CHAIN) {
            program->chains->run(step->links, runner->values, 1);
        } else {
            move_tile(runner, step, &(tile){{0, 1}, {0, 1}, false});
        }
    }
}

// Each task has partial sums of its own, so that they do not depend on which thread runs it.
static void clear_sums(runner *runner, const task *task)
{
    const nn_view *sums = task->launch->sums;
    span own = part_of(sums->sizes[1], task->index, task->count, 1);
    runner->sums = (float *)address_of(task, sums) + own.first * sums->sizes[2];
    runner->partials = own.count;
    runner->sum_stride = sums->sizes[1] * sums->sizes[2];
    for (int64_t i = 0; i < sums->sizes[0]; i++)
        memset(runner->sums + i * runner->sum_stride, 0,
               (size_t)(own.count * sums->sizes[2]) * sizeof(float));
}

runner *start_runner(const program *program, const task *task, int64_t offset)
{
    runner *runner = (struct runner *)(task->scratch + offset);
    if (program->sum_count > 0)
        clear_sums(runner, task);
    if (task->resumed)
        return runner;
    runner->program = program;
    runner->queue = task->queue;
    runner->prepared = (region){0};
    runner->row_strides = (int64_t *)(runner->values + program->value_count);
    runner->bindings = (binding *)(runner->row_strides + program->value_count);
    for (int32_t i = 0; i < program->value_count; i++) {
        runner->values[i] = (operand){home_of(runner, i), program->homes[i].step};
        runner->row_strides[i] = 0;
    }
    for (int32_t i = 0; i < program->view_count; i++) {
        const program_view *split = &program->views[i];
        const nn_view *view = split->view;
        runner->bindings[i] = (binding){
            view->slot == NN_NONE ? NULL : (char *)task->run->buffers[view->slot],
            view->offset + (view->shift == NN_NONE ? 0 : task->run->scalars[view->shift].integer),
            split->rows.strides[0], split->columns.strides[0]};
    }
    run_once(runner, task);
    return runner;
}

void bind_result(runner *runner, int32_t number, matrix result, region block)
{
    runner->bindings[runner->program->view_count + number] = (binding){
        result.data,
        -(block.rows.first * result.row_stride + block.columns.first * result.column_stride),
        result.row_stride, result.column_stride};
}

static void run_levels(runner *runner, const tile *tile)
{
    region *prepared = &runner->prepared;
    int64_t rows = tile->by_rows ? 1 : tile->rows.count;
    if (tile->columns.first != prepared->columns.first ||
        tile->columns.count != prepared->columns.count || rows > prepared->rows.count) {
        *prepared = (region){{tile->rows.first, rows}, tile->columns};
        run_level(runner, PER_COLUMN_RANGE, &(struct tile){prepared->rows, tile->columns, false});
    }
    run_level(runner, PER_TILE, tile);
}

void run_tile(runner *runner, region tile)
{
    run_levels(runner, &(struct tile){tile.rows, tile.columns, false});
}

static void add_to_sums(const runner *runner, const tile *tile)
{
    enum { TURN = 64 }; // rows that go to one partial sum before the next has its turn
    const program *program = runner->program;
    float *sums = runner->sums + tile->rows.first / TURN % runner->partials * program->columns +
                  tile->columns.first;
    for (int32_t i = 0; i < program->sum_count; i++) {
        matrix terms = tile_of(runner, program->yields[i], tile);
        runner->queue->isa->bits32->blocks->add_columns(sums + i * runner->sum_stride, &terms,
                                                        tile->rows.count, tile->columns.count);
    }
}

// The shape of the tiles that a block is cut into.
static tile shape_tiles(const runner *runner, int64_t rows, int64_t columns)
{
    // From these lengths on, a row is worth a run of the chain: if that saves copying it, and
    // anyway.
    enum { SHORT_ROW = 64, LONG_ROW = 512 };
    const program *program = runner->program;
    if (rows * columns <= min(program->tile, SHORT_ROW))
        return (tile){{0, rows}, {0, columns}, false};
    const binding *result = &runner->bindings[program->view_count];
    bool tall = program->transposes || (program->result_count > 0 && result->column_stride > 1);
    int64_t width = min(columns, program->tile);
    if (tall && rows > 1)
        width = min(columns, max(GRAIN, program->tile / min(rows, GRAIN) & -GRAIN));
    int64_t height = program->tile / width;
    if (height > GRAIN && width % GRAIN != 0)
        height &= -GRAIN;
    bool has_gaps = program->has_gaps || width != program->columns;
    // Gathered rows are copied either way, so there is less to save.
    int64_t least = !has_gaps ? LONG_ROW : program->gathers ? 2 * SHORT_ROW : SHORT_ROW;
    return (tile){{0, height}, {0, width}, width >= least};
}

void run_block(runner *runner, region block)
{
    tile shape = shape_tiles(runner, block.rows.count, block.columns.count);
    int64_t height = shape.rows.count;
    int64_t width = shape.columns.count;
    for (int64_t i = 0; i < block.rows.count; i += height) {
        for (int64_t j = 0; j < block.columns.count; j += width) {
            tile tile = {{block.rows.first + i, min(height, block.rows.count - i)},
                         {block.columns.first + j, min(width, block.columns.count - j)},
                         false};
            tile.by_rows = shape.by_rows && tile.columns.count % GRAIN == 0;
            run_levels(runner, &tile);
            if (runner->program->sum_count > 0)
                add_to_sums(runner, &tile);
        }
    }
}

int32_t look_ahead(const runner *runner, region block, lookahead *areas, int32_t most)
{
    const program *program = runner->program;
    int32_t count = 0;
    for (int32_t i = 0; i < program->view_count && count < most; i++) {
        const binding *bound = &runner->bindings[i];
        if (!bound->memory || !program->views[i].flat || bound->column_stride != 1 ||
            bound->row_stride == 0)
            continue;
        int64_t bytes = dtype_bytes(program->views[i].view->dtype);
        matrix all = {bound->memory + bound->offset * bytes, bound->row_stride, 1};
        areas[count++] = area_of_block(corner(all, block.rows.first, block.columns.first, bytes),
                                       block.rows.count, block.columns.count, bytes);
    }
    return count;
}
