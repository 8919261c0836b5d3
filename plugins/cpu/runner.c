// Running a compiled scalar program over tiles.
#include "program.h"

#include <string.h>

static char *home_of(runner *runner, int32_t value)
{
    return (char *)runner + runner->program->homes[value];
}

static bool is_flat(const runner *runner, int32_t view)
{
    return view >= runner->program->view_count || runner->program->views[view].flat;
}

// The tile's place in a view's memory, if it lies there just as in a register; else NULL.
static inline char *in_place(const runner *runner, const step *step, const region *tile)
{
    const binding *bound = &runner->bindings[step->view];
    int64_t rows = tile->rows.count;
    int64_t columns = tile->columns.count;
    if ((bound->column_stride != 1 && columns > 1) || (bound->row_stride != columns && rows > 1) ||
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

static void move_tile(const runner *runner, const step *step, char *value, const region *tile)
{
    span rows = tile->rows;
    span columns = tile->columns;
    matrix all = {value, columns.count, 1};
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

static void run_step(runner *runner, const step *step, const region *tile)
{
    char **values = runner->values;
    char *place =
        step->kind == STEP_INDEX || step->kind == STEP_RANDOM ? NULL : in_place(runner, step, tile);
    if (step->kind == STEP_STORE) {
        if (place != values[step->arguments[0]])
            move_tile(runner, step, values[step->arguments[0]], tile);
    } else if (step->kind == STEP_RANDOM) {
        const void *arguments[NN_MAX_ARGUMENTS];
        for (int i = 0; i < NN_MAX_ARGUMENTS; i++)
            arguments[i] = values[step->arguments[i]];
        routines_for(runner->queue, (nn_dtype)step->number.integer)
            ->random((int32_t *)values[step->value], arguments,
                     tile->rows.count * tile->columns.count);
    } else if (place && (step->in_place || step->kind == STEP_AIM)) {
        values[step->value] = place;
    } else {
        values[step->value] = home_of(runner, step->value);
        if (step->kind != STEP_AIM)
            move_tile(runner, step, values[step->value], tile);
    }
}

static inline void run_steps(runner *runner, const step *step, const struct step *end,
                             const region *tile)
{
    int64_t count = (tile->rows.count * tile->columns.count + GRAIN - 1) & -GRAIN;
    char **values = runner->values;
    for (; step < end; step++) {
        if (step->kind == STEP_LOOP)
            step->loop(values[step->value], values[step->arguments[0]], values[step->arguments[1]],
                       values[step->arguments[2]], count);
        else
            run_step(runner, step, tile);
    }
}

// Only the first element of each of these values means anything, until it is spread.
static void run_once(runner *runner, const task *task)
{
    const program *program = runner->program;
    const region one = {{0, 1}, {0, 1}};
    for (const step *step = program->steps; step < program->steps + program->level_ends[ONCE];
         step++) {
        char *value = runner->values[step->value];
        int64_t bytes = dtype_bytes(step->type);
        if (step->kind == STEP_CONSTANT) {
            write_number(value, step->type, step->number);
        } else if (step->kind == STEP_SCALAR) {
            write_number(value, step->type, task->run->scalars[step->number.integer]);
        } else if (step->kind == STEP_FAULTED) {
            *(int32_t *)value = atomic_load_explicit(&task->queue->faulted, memory_order_relaxed);
        } else if (step->kind == STEP_SPREAD) {
            copy_block(runner->queue, bytes, (matrix){value, 0, 1}, (matrix){value, 0, 0}, 1,
                       program->tile);
        } else {
            run_steps(runner, step, step + 1, &one);
        }
    }
}

runner *start_runner(const program *program, const task *task, int64_t offset)
{
    runner *runner = (struct runner *)(task->scratch + offset);
    if (task->resumed)
        return runner;
    runner->program = program;
    runner->queue = task->queue;
    runner->prepared = (region){0};
    runner->bindings = (binding *)(runner->values + program->value_count);
    for (int32_t i = 0; i < program->value_count; i++)
        runner->values[i] = home_of(runner, i);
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

static inline void prepare_columns(runner *runner, const region *tile)
{
    const program *program = runner->program;
    const region *prepared = &runner->prepared;
    if (tile->columns.first == prepared->columns.first &&
        tile->columns.count == prepared->columns.count && tile->rows.count <= prepared->rows.count)
        return;
    runner->prepared = *tile;
    run_steps(runner, program->steps + program->level_ends[ONCE],
              program->steps + program->level_ends[PER_COLUMN_RANGE], tile);
}

void run_tile(runner *runner, region tile)
{
    const program *program = runner->program;
    prepare_columns(runner, &tile);
    run_steps(runner, program->steps + program->level_ends[PER_COLUMN_RANGE],
              program->steps + program->level_ends[PER_TILE], &tile);
}

// A tile's loops take turns at the memory, in bursts too short for the processor's own prefetcher.
// So each asks for a share of the next tile.
static void run_tile_and_fetch(runner *runner, region tile, region next)
{
    const program *program = runner->program;
    lookahead areas[MOST_AREAS];
    int32_t count = look_ahead(runner, next, areas, MOST_AREAS);
    int64_t longest = 0;
    for (int32_t i = 0; i < count; i++)
        longest = max(longest, areas[i].bytes);
    int64_t share = round_up(divide_up(longest, program->loop_count), CACHE_LINE);
    int64_t done = 0;
    prepare_columns(runner, &tile);
    for (int32_t i = program->level_ends[PER_COLUMN_RANGE]; i < program->level_ends[PER_TILE];
         i++) {
        const step *step = &program->steps[i];
        if (step->kind == STEP_LOOP) {
            for (const lookahead *area = areas; area < areas + count; area++)
                for (int64_t at = done; at < min(done + share, area->bytes); at += CACHE_LINE)
                    __builtin_prefetch(area->data + at, 0, 2);
            done += share;
        }
        run_steps(runner, step, step + 1, &tile);
    }
}

void run_block(runner *runner, region block)
{
    enum { LONG_ROW = 256 }; // worth a tile of its own, if that saves copying it
    const program *program = runner->program;
    int64_t rows = block.rows.count;
    int64_t columns = block.columns.count;
    if (rows * columns <= min(program->tile, LONG_ROW)) {
        run_tile(runner, block);
        return;
    }
    const binding *result = &runner->bindings[program->view_count];
    bool tall = program->transposes || (program->result_count > 0 && result->column_stride > 1);
    int64_t width = min(columns, program->tile);
    if (tall && rows > 1)
        width = min(columns, max(GRAIN, program->tile / min(rows, GRAIN) & -GRAIN));
    int64_t height = program->tile / width;
    if (!tall && width >= LONG_ROW && width % GRAIN == 0 && columns != program->columns)
        height = 1;
    else if (height > GRAIN && width % GRAIN != 0)
        height &= -GRAIN;
    for (int64_t i = 0; i < rows; i += height) {
        for (int64_t j = 0; j < columns; j += width) {
            region tile = {{block.rows.first + i, min(height, rows - i)},
                           {block.columns.first + j, min(width, columns - j)}};
            if (program->streams && j + 2 * width <= columns)
                run_tile_and_fetch(runner, tile,
                                   (region){tile.rows, {tile.columns.first + width, width}});
            else
                run_tile(runner, tile);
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
            (bound->row_stride == 0 && !program->streams))
            continue;
        int64_t bytes = dtype_bytes(program->views[i].view->dtype);
        matrix all = {bound->memory + bound->offset * bytes, bound->row_stride, 1};
        areas[count++] = area_of_block(corner(all, block.rows.first, block.columns.first, bytes),
                                       block.rows.count, block.columns.count, bytes);
    }
    return count;
}
