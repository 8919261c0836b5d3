// Finding and moving the elements of views.
#include "operand.h"

#include <stdlib.h>
#include <string.h>

int64_t count_elements(const nn_view *view, int32_t first, int32_t end)
{
    int64_t count = 1;
    for (int32_t axis = first; axis < end; axis++)
        count *= view->sizes[axis];
    return count;
}

axis_run merge_axes(const nn_view *view, int32_t first, int32_t end, int32_t skipped)
{
    axis_run run = {.sizes = {1}};
    for (int32_t axis = end - 1; axis >= first; axis--) {
        if (view->sizes[axis] == 1 || axis == skipped)
            continue;
        int32_t last = run.count - 1;
        if (last >= 0 && view->strides[axis] == run.sizes[last] * run.strides[last]) {
            run.sizes[last] *= view->sizes[axis];
        } else {
            run.sizes[run.count] = view->sizes[axis];
            run.strides[run.count++] = view->strides[axis];
        }
    }
    run.count = (int32_t)max(run.count, 1);
    return run;
}

static void copy_narrow_row(int64_t bytes, matrix to, matrix from, int64_t columns)
{
    if (to.column_stride == 1 && from.column_stride == 1)
        memcpy(to.data, from.data, (size_t)(columns * bytes));
    else if (bytes == 1)
        for (int64_t j = 0; j < columns; j++)
            to.data[j * to.column_stride] = from.data[j * from.column_stride];
    else
        for (int64_t j = 0; j < columns; j++)
            ((uint16_t *)to.data)[j * to.column_stride] =
                ((const uint16_t *)from.data)[j * from.column_stride];
}

// Whether each row of a matrix of 16-bit elements starts a run of aligned 32-bit words.
static bool is_in_words(matrix x)
{
    return x.column_stride == 1 && x.row_stride % 2 == 0 && (uintptr_t)x.data % 4 == 0;
}

void copy_block(const nn_queue *queue, int64_t bytes, matrix to, matrix from, int64_t rows,
                int64_t columns)
{
    if (to.row_stride == columns * to.column_stride &&
        from.row_stride == columns * from.column_stride) {
        columns *= rows;
        rows = 1;
    }
    if (bytes == 2 && rows > 1 && columns % 2 == 0 && is_in_words(to) && is_in_words(from)) {
        to.row_stride /= 2;
        from.row_stride /= 2;
        columns /= 2;
        bytes = 4;
    }
    if (bytes >= 4)
        (bytes == 8 ? queue->isa->bits64 : queue->isa->bits32)
            ->blocks->copy(&to, &from, rows, columns);
    else
        for (int64_t i = 0; i < rows; i++)
            copy_narrow_row(bytes, corner(to, i, 0, bytes), corner(from, i, 0, bytes), columns);
}

static int64_t length_of(const axis_run *run)
{
    int64_t length = 1;
    for (int32_t axis = 0; axis < run->count; axis++)
        length *= run->sizes[axis];
    return length;
}

bool suits_shuffles(const nn_queue *queue, const axis_run *columns, nn_dtype dtype)
{
    enum { LONGEST_ROW = 256 };
    int64_t long_run = 4 * routines_for(queue, dtype)->products->lanes; // is faster copied
    return dtype_bytes(dtype) > 1 && columns->count > 1 && llabs(columns->strides[0]) <= 1 &&
           columns->sizes[0] < long_run && length_of(columns) <= LONGEST_ROW;
}

// The shuffle that takes the most columns from `first` on.
static lane_shuffle longest_shuffle(const axis_run *columns, int64_t first, int64_t lanes)
{
    int64_t most = min(lanes, length_of(columns) - first);
    int64_t offsets[GRAIN];
    int64_t low = locate(columns, first);
    int64_t high = low;
    int32_t count = 0;
    for (; count < most; count++) {
        int64_t offset = offsets[count] = locate(columns, first + count);
        if (max(high, offset) - min(low, offset) >= lanes)
            break;
        low = min(low, offset);
        high = max(high, offset);
    }
    lane_shuffle result = {count, (int32_t)(high - low + 1), low, .in_order = true};
    for (int32_t i = 0; i < count; i++) {
        result.lanes[i] = (int32_t)(offsets[i] - low);
        result.in_order &= result.lanes[i] == i;
    }
    return result;
}

const lane_shuffle *plan_shuffles(builder *builder, const axis_run *columns, nn_dtype dtype)
{
    int64_t lanes = routines_for(builder->queue, dtype)->products->lanes;
    int64_t length = length_of(columns);
    // Each one fills a vector, or reaches the end of a run.
    int64_t most = length / lanes + length / columns->sizes[0];
    lane_shuffle *shuffles = plan_memory(builder, most * (int64_t)sizeof *shuffles);
    for (int64_t i = 0, done = 0; done < length; done += shuffles[i++].count)
        shuffles[i] = longest_shuffle(columns, done, lanes);
    return shuffles;
}

// Element loops take only whole grains, so other rows go through two small dense buffers.
static void convert_block(const nn_queue *queue, element_loop *convert, matrix to, int64_t to_bytes,
                          matrix from, int64_t from_bytes, int64_t rows, int64_t columns)
{
    if (to.column_stride == 1 && from.column_stride == 1 && columns % GRAIN == 0) {
        for (int64_t i = 0; i < rows; i++)
            convert(corner(to, i, 0, to_bytes).data, corner(from, i, 0, from_bytes).data, NULL,
                    NULL, columns);
        return;
    }
    enum { PIECE = 512 };
    _Alignas(CACHE_LINE) char before[PIECE * 4] = {0};
    _Alignas(CACHE_LINE) char after[PIECE * 4];
    int64_t step = PIECE / clamp(columns, 1, PIECE);
    for (int64_t i = 0; i < rows; i += step) {
        for (int64_t j = 0; j < columns; j += PIECE) {
            int64_t height = min(step, rows - i);
            int64_t width = min(PIECE, columns - j);
            copy_block(queue, from_bytes, (matrix){before, width, 1},
                       corner(from, i, j, from_bytes), height, width);
            convert(after, before, NULL, NULL, round_up(height * width, GRAIN));
            copy_block(queue, to_bytes, corner(to, i, j, to_bytes), (matrix){after, width, 1},
                       height, width);
        }
    }
}

void load_block(const nn_queue *queue, nn_dtype dtype, matrix to, matrix from, int64_t rows,
                int64_t columns)
{
    if (dtype == NN_BF16 && queue->isa->bits32->blocks->widen(&to, &from, rows, columns))
        return;
    if (is_narrow(dtype))
        convert_block(queue, queue->isa->bits32->elements->loads[dtype], to, 4, from,
                      dtype_bytes(dtype), rows, columns);
    else
        copy_block(queue, dtype_bytes(dtype), to, from, rows, columns);
}

void store_block(const nn_queue *queue, nn_dtype dtype, matrix to, matrix from, int64_t rows,
                 int64_t columns)
{
    if (is_narrow(dtype))
        convert_block(queue, queue->isa->bits32->elements->stores[dtype], to, dtype_bytes(dtype),
                      from, 4, rows, columns);
    else
        copy_block(queue, dtype_bytes(dtype), to, from, rows, columns);
}

void pack_block(const nn_queue *queue, nn_dtype dtype, char *panels, matrix from, int64_t rows,
                int64_t columns)
{
    const routines *simd = routines_for(queue, dtype);
    if (!is_narrow(dtype)) {
        simd->blocks->pack(panels, &from, rows, columns);
        return;
    }
    int64_t width = simd->products->panel_columns;
    for (int64_t j = 0; j < columns; j += width) {
        char *panel = panels + j * rows * simd->bytes;
        if (j + width > columns)
            memset(panel, 0, (size_t)(rows * width * simd->bytes));
        load_block(queue, dtype, (matrix){panel, width, 1}, corner(from, 0, j, dtype_bytes(dtype)),
                   rows, min(width, columns - j));
    }
}

void combine(element_loop *loop, int64_t bytes, char *into, const char *from, int64_t count)
{
    int64_t vectorised = count - count % GRAIN;
    loop(into, into, from, NULL, vectorised);
    if (vectorised == count)
        return;
    int64_t ends[2][GRAIN] = {0};
    size_t rest = (size_t)((count - vectorised) * bytes);
    memcpy(ends[0], into + vectorised * bytes, rest);
    memcpy(ends[1], from + vectorised * bytes, rest);
    loop(ends[0], ends[0], ends[1], NULL, GRAIN);
    memcpy(into + vectorised * bytes, ends[0], rest);
}

const int64_t *steps_of(builder *builder, int64_t count, int64_t stride)
{
    if (stride == 1 && count <= MAX_DEPTH)
        return builder->queue->unit_steps;
    int64_t *steps = plan_memory(builder, count * (int64_t)sizeof *steps);
    for (int64_t k = 0; k < count; k++)
        steps[k] = k * stride;
    return steps;
}

int64_t padded_stride(int64_t elements, int64_t bytes)
{
    return (divide_up(elements * bytes, CACHE_LINE) | 1) * CACHE_LINE / bytes;
}
