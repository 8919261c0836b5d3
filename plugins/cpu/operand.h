// Finding and moving the elements of views, and the integer arithmetic that goes with it.
#ifndef CPU_OPERAND_H
#define CPU_OPERAND_H

#include "schedule.h"

static inline int64_t min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t x, int64_t low, int64_t high)
{
    return max(low, min(x, high));
}

static inline int64_t divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple)
{
    return divide_up(a, multiple) * multiple;
}

// The size, a multiple of `multiple`, of the fewest equal blocks of about `most` that cover `size`.
static inline int64_t even_block(int64_t size, int64_t most, int64_t multiple)
{
    return round_up(divide_up(size, max(divide_up(size, max(most, 1)), 1)), multiple);
}

typedef struct span {
    int64_t first, count;
} span;

// One of `parts` nearly equal parts of [0, size), which start at multiples of `multiple`.
static inline span part_of(int64_t size, int64_t part, int64_t parts, int64_t multiple)
{
    if (parts == 1)
        return (span){0, size};
    int64_t units = divide_up(size, multiple);
    int64_t first = min(size, units * part / parts * multiple);
    return (span){first, min(size, units * (part + 1) / parts * multiple) - first};
}

// Block number `block` of [0, size), cut every `step`.
static inline span block_of(int64_t size, int64_t block, int64_t step)
{
    return (span){block * step, min(step, size - block * step)};
}

// Takes the fastest-running coordinate, of this size, off a flat index.
static inline int64_t take_coordinate(int64_t *index, int64_t size)
{
    if (size == 1)
        return 0;
    int64_t coordinate = *index % size;
    *index /= size;
    return coordinate;
}

// ---- Dtypes -------------------------------------------------------------------------------------

static inline int64_t dtype_bytes(nn_dtype dtype)
{
#define BYTES(dtype, name, kind, bytes, ...) bytes,
    static const int8_t bytes[] = {NN_DTYPES(BYTES)}; // packed, since tasks look here all the time
#undef BYTES
    return bytes[dtype];
}

static inline bool is_float(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->kind == NN_KIND_FLOAT;
}

// A narrow dtype is only stored. It is converted to 32 bits as it is loaded.
static inline bool is_narrow(nn_dtype dtype)
{
    return dtype_bytes(dtype) < 4;
}

// The type that a dtype is computed in: f32, f64, i32 or i64.
static inline nn_dtype compute_type(nn_dtype dtype)
{
    return !is_narrow(dtype) ? dtype : is_float(dtype) ? NN_F32 : NN_I32;
}

static inline const routines *routines_for(const nn_queue *queue, nn_dtype dtype)
{
    return dtype_bytes(dtype) == 8 ? queue->isa->bits64 : queue->isa->bits32;
}

static inline const type_routines *loops_for(const nn_queue *queue, nn_dtype dtype)
{
    const element_routines *elements = routines_for(queue, dtype)->elements;
    return is_float(dtype) ? &elements->reals : &elements->words;
}

// ---- Views --------------------------------------------------------------------------------------

// The address of a view's first element.
static inline char *address_of(const task *task, const nn_view *view)
{
    return (char *)task->run->buffers[view->slot] + view->offset * dtype_bytes(view->dtype);
}

static inline char *input_of(const task *task, int32_t number)
{
    return address_of(task, task->launch->inputs[number]);
}

static inline char *output_of(const task *task, int32_t number)
{
    return address_of(task, task->launch->outputs[number]);
}

static inline char *workspace_of(const task *task)
{
    return address_of(task, task->launch->workspace);
}

// The product of the sizes of axes [first, end).
int64_t count_elements(const nn_view *view, int32_t first, int32_t end);

// Axes of a view that are counted through as one, the innermost first. Neighbours that line up are
// merged, and there is always at least one.
typedef struct axis_run {
    int32_t count;
    int64_t sizes[NN_MAX_RANK];
    int64_t strides[NN_MAX_RANK];
} axis_run;

// Of axes [first, end), leaving out axis `skipped` (or NN_NONE).
axis_run merge_axes(const nn_view *view, int32_t first, int32_t end, int32_t skipped);

// The offset of element `index` of the run.
static inline int64_t locate(const axis_run *run, int64_t index)
{
    int64_t offset = 0;
    for (int32_t axis = 0; axis + 1 < run->count; axis++)
        offset += take_coordinate(&index, run->sizes[axis]) * run->strides[axis];
    return offset + index * run->strides[run->count - 1];
}

// How many elements from `index` on are evenly spaced, up to `most`.
static inline int64_t stretch(const axis_run *run, int64_t index, int64_t most)
{
    return run->count == 1 ? most : min(most, run->sizes[0] - index % run->sizes[0]);
}

// ---- Blocks -------------------------------------------------------------------------------------

// The part of a matrix from (row, column) on.
static inline matrix corner(matrix x, int64_t row, int64_t column, int64_t bytes)
{
    x.data += (row * x.row_stride + column * x.column_stride) * bytes;
    return x;
}

static inline matrix transposed(matrix x)
{
    return (matrix){x.data, x.column_stride, x.row_stride};
}

// The memory of a block, as runs along whichever of its axes is contiguous.
static inline lookahead area_of_block(matrix x, int64_t rows, int64_t columns, int64_t bytes)
{
    bool by_rows = x.column_stride == 1;
    int64_t runs = by_rows ? rows : columns;
    int64_t length = by_rows ? columns : x.row_stride == 1 ? rows : 1;
    int64_t stride = by_rows ? x.row_stride : x.column_stride;
    return stride == length ? (lookahead){x.data, 1, 0, runs * length * bytes}
                            : (lookahead){x.data, runs, stride * bytes, length * bytes};
}

// One of `parts` shares of an area. It may have no rows.
static inline lookahead share_of_area(lookahead area, int64_t part, int64_t parts)
{
    bool single = area.rows == 1;
    span share = part_of(single ? area.bytes : area.rows, part, parts, single ? CACHE_LINE : 1);
    area.data += share.first * (single ? 1 : area.stride);
    area.rows = single ? share.count > 0 : share.count;
    area.bytes = single ? share.count : area.bytes;
    return area;
}

// Copies elements of any size as they are.
void copy_block(const nn_queue *queue, int64_t bytes, matrix to, matrix from, int64_t rows,
                int64_t columns);

// Whether a row whose columns are these axes is best gathered by shuffles: it is short, and made of
// short runs, as when the halves of a head change places.
bool suits_shuffles(const nn_queue *queue, const axis_run *columns, nn_dtype dtype);

// The shuffles that gather such a row.
const lane_shuffle *plan_shuffles(builder *builder, const axis_run *columns, nn_dtype dtype);

// Copies from a dtype to its compute type, and back.
void load_block(const nn_queue *queue, nn_dtype dtype, matrix to, matrix from, int64_t rows,
                int64_t columns);
void store_block(const nn_queue *queue, nn_dtype dtype, matrix to, matrix from, int64_t rows,
                 int64_t columns);

// Loads a block as the panels that a product reads as B.
void pack_block(const nn_queue *queue, nn_dtype dtype, char *panels, matrix from, int64_t rows,
                int64_t columns);

// into[i] = loop(into[i], from[i]), for any count.
void combine(element_loop *loop, int64_t bytes, char *into, const char *from, int64_t count);

// The table 0, stride, 2 * stride... for a product's `a_steps`.
const int64_t *steps_of(builder *builder, int64_t count, int64_t stride);

// A stride for rows of this many elements: whole cache lines, and an odd number of them, so that a
// column spreads over all sets of the cache.
int64_t padded_stride(int64_t elements, int64_t bytes);

#endif
