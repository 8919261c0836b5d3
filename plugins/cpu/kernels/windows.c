// Unfold, fold and max pooling.
#include "window.h"

#include <string.h>

static geometry *plan_geometry(builder *builder, const int64_t *image, const int64_t *windows)
{
    geometry *shape = plan_memory(builder, sizeof *shape);
    *shape = geometry_of(builder->launch, image, windows);
    return shape;
}

// The cycles that it takes to visit each tap of each window.
static double window_cost(const geometry *shape, double per_element)
{
    const window_axis *axes = shape->axes;
    return (double)(shape->images * axes[0].windows * axes[1].windows) *
           (double)(axes[0].taps * axes[1].taps) * (per_element * (double)shape->channels + 4);
}

// ---- Unfold and fold ----------------------------------------------------------------------------

static void unfold(const void *state, const task *task)
{
    const geometry *shape = state;
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    const nn_view *x = task->launch->inputs[0];
    int64_t bytes = dtype_bytes(x->dtype);
    int64_t channels = shape->channels;
    int64_t window_size = down->taps * across->taps * channels;

    double real = task->launch->attributes[NN_WINDOW_FILL].real;
    float single = (float)real;
    double fill;
    store_block(task->queue, x->dtype, (matrix){(char *)&fill, 0, 1},
                (matrix){x->dtype == NN_F64 ? (char *)&real : (char *)&single, 0, 1}, 1, 1);

    span rows = part_of(shape->images * down->windows, task->index, task->count, 1);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        matrix image = {input_of(task, 0) + row / down->windows * x->strides[0] * bytes,
                        x->strides[1], x->strides[2]};
        for (int64_t tap = 0; tap < down->taps * across->taps; tap++) {
            int64_t h = pixel_of(down, row % down->windows, tap / across->taps);
            int64_t w = pixel_of(across, 0, tap % across->taps);
            span inside = steps_inside(w, across->stride, across->windows,
                                       (span){0, h >= 0 && h < down->pixels ? across->pixels : 0});
            int64_t end = inside.first + inside.count;
            matrix out = {output_of(task, 0) +
                              (row * across->windows * window_size + tap * channels) * bytes,
                          window_size, 1};
            matrix outside = {(char *)&fill, 0, 0};
            copy_block(task->queue, bytes, out, outside, inside.first, channels);
            copy_block(task->queue, bytes, corner(out, end, 0, bytes), outside,
                       across->windows - end, channels);
            if (inside.count > 0)
                copy_block(task->queue, bytes, corner(out, inside.first, 0, bytes),
                           (matrix){corner(image, h, w + inside.first * across->stride, bytes).data,
                                    across->stride * x->strides[2], x->strides[3]},
                           inside.count, channels);
        }
    }
}

void plan_unfold(builder *builder)
{
    const nn_launch *launch = builder->launch;
    const geometry *shape =
        plan_geometry(builder, launch->inputs[0]->sizes, launch->outputs[0]->sizes);
    double cost = window_cost(shape, 0.25);
    add_job(builder, unfold, shape,
            count_tasks(builder, cost, shape->images * shape->axes[0].windows), cost, 0);
}

// Adds to a row of the image what one row of taps, of one row of windows, holds for it.
static void fold_taps(const geometry *shape, const task *task, char *sum, char *term,
                      const char *taps)
{
    const window_axis *across = &shape->axes[1];
    const nn_view *x = task->launch->inputs[0];
    int64_t bytes = dtype_bytes(widened(x->dtype));
    int64_t count = round_up(across->pixels * shape->channels, GRAIN);
    for (int64_t tap = 0; tap < across->taps; tap++) {
        int64_t w = pixel_of(across, 0, tap);
        span inside = steps_inside(w, across->stride, across->windows, (span){0, across->pixels});
        if (inside.count == 0)
            continue;
        memset(term, 0, (size_t)(count * bytes));
        int64_t from = inside.first * x->strides[2] + tap * x->strides[4];
        load_block(
            task->queue, x->dtype,
            (matrix){term + (w + inside.first * across->stride) * shape->channels * bytes,
                     across->stride * shape->channels, 1},
            (matrix){(char *)taps + from * dtype_bytes(x->dtype), x->strides[2], x->strides[5]},
            inside.count, shape->channels);
        loops_for(task->queue, x->dtype)->instructions[NN_INSTR_ADD](sum, sum, term, NULL, count);
    }
}

static void fold(const void *state, const task *task)
{
    const geometry *shape = state;
    const window_axis *down = &shape->axes[0];
    const nn_view *x = task->launch->inputs[0];
    int64_t bytes = dtype_bytes(x->dtype);
    int64_t count = shape->axes[1].pixels * shape->channels;
    int64_t row_bytes = round_up(count, GRAIN) * dtype_bytes(widened(x->dtype));
    span rows = part_of(shape->images * down->pixels, task->index, task->count, 1);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        memset(task->scratch, 0, (size_t)row_bytes);
        for (int64_t tap = 0; tap < down->taps; tap++) {
            span window = steps_inside(pixel_of(down, 0, tap), down->stride, down->windows,
                                       (span){row % down->pixels, 1});
            int64_t from = row / down->pixels * x->strides[0] + window.first * x->strides[1] +
                           tap * x->strides[3];
            if (window.count > 0)
                fold_taps(shape, task, task->scratch, task->scratch + row_bytes,
                          input_of(task, 0) + from * bytes);
        }
        store_block(task->queue, x->dtype, (matrix){output_of(task, 0) + row * count * bytes, 0, 1},
                    (matrix){task->scratch, 0, 1}, 1, count);
    }
}

void plan_fold(builder *builder)
{
    const nn_launch *launch = builder->launch;
    const geometry *shape =
        plan_geometry(builder, launch->outputs[0]->sizes, launch->inputs[0]->sizes);
    double cost = window_cost(shape, 0.5);
    add_job(builder, fold, shape, count_tasks(builder, cost, shape->images * shape->axes[0].pixels),
            cost, 2 * round_up(shape->axes[1].pixels * shape->channels, GRAIN) * sizeof(double));
}

// ---- Max pooling --------------------------------------------------------------------------------

// The part of window (oh, ow) that lies in these rows of the image.
static inline pool_window clip_window(const geometry *shape, int64_t oh, int64_t ow, span rows)
{
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    span tall = steps_inside(pixel_of(down, oh, 0), down->dilation, down->taps, rows);
    span wide = steps_inside(pixel_of(across, ow, 0), across->dilation, across->taps,
                             (span){0, across->pixels});
    return (pool_window){pixel_of(down, oh, tall.first) * across->pixels +
                             pixel_of(across, ow, wide.first),
                         tall.count, down->dilation * across->pixels, wide.count, across->dilation};
}

typedef struct pooling {
    geometry shape;
    const program *epilogue; // or NULL
    int64_t band;            // rows of the result that go to the epilogue at once
} pooling;

static void pool_row(const geometry *shape, const task *task, float *y, int64_t row)
{
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    int32_t *indices = (int32_t *)output_of(task, 1) + row * across->windows * shape->channels;
    const float *image = (const float *)input_of(task, 0) +
                         row / down->windows * down->pixels * across->pixels * shape->channels;
    int64_t oh = row % down->windows;
    for (int64_t ow = 0; ow < across->windows; ow++) {
        pool_window window = clip_window(shape, oh, ow, (span){0, down->pixels});
        task->queue->isa->narrow->images->max_pool(y + ow * shape->channels,
                                                   indices + ow * shape->channels, image,
                                                   shape->channels, &window);
    }
}

static void max_pool(const void *state, const task *task)
{
    const pooling *plan = state;
    const geometry *shape = &plan->shape;
    int64_t width = shape->axes[1].windows;
    runner *epilogue = plan->epilogue ? start_runner(plan->epilogue, task, 0) : NULL;
    span rows = part_of(shape->images * shape->axes[0].windows, task->index, task->count, 1);
    for (int64_t row = rows.first, count; row < rows.first + rows.count; row += count) {
        count = min(plan->band - row % plan->band, rows.first + rows.count - row);
        float *y = epilogue ? (float *)(task->scratch + plan->epilogue->scratch_bytes)
                            : (float *)output_of(task, 0) + row * width * shape->channels;
        for (int64_t i = 0; i < count; i++)
            pool_row(shape, task, y + i * width * shape->channels, row + i);
        if (epilogue)
            run_epilogue(epilogue, (matrix){(char *)y, shape->channels, 1},
                         (region){{row * width, count * width}, {0, shape->channels}});
    }
}

void plan_max_pool(builder *builder)
{
    const nn_launch *launch = builder->launch;
    pooling *plan = plan_memory(builder, sizeof *plan);
    const geometry *shape = &plan->shape;
    plan->shape = geometry_of(launch, launch->inputs[0]->sizes, launch->outputs[1]->sizes);
    int64_t row_bytes = shape->axes[1].windows * shape->channels * (int64_t)sizeof(float);
    plan->band = clamp(builder->queue->l1_bytes / 2 / row_bytes, 1, shape->axes[0].windows);
    double cost = window_cost(shape, 0.3);
    int64_t scratch = 0;
    if (launch->epilogue) {
        plan->epilogue = compile_epilogue(builder, 3, NN_F32);
        cost += whole_cost(plan->epilogue);
        scratch = plan->epilogue->scratch_bytes + plan->band * row_bytes;
    }
    add_job(builder, max_pool, plan,
            count_tasks(builder, cost, shape->images * shape->axes[0].windows), cost, scratch);
}

static void sum_band(const geometry *shape, const task *task, float *dx, int64_t image, span rows)
{
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    const float *dy = (const float *)input_of(task, 0);
    const int32_t *indices = (const int32_t *)input_of(task, 1);
    memset(dx, 0, (size_t)(rows.count * across->pixels * shape->channels) * sizeof *dx);
    int64_t reach = (down->taps - 1) * down->dilation;
    span windows = steps_inside(pixel_of(down, 0, 0), down->stride, down->windows,
                                (span){rows.first - reach, rows.count + reach});
    for (int64_t oh = windows.first; oh < windows.first + windows.count; oh++) {
        for (int64_t ow = 0; ow < across->windows; ow++) {
            pool_window window = clip_window(shape, oh, ow, rows);
            int64_t at = ((image * down->windows + oh) * across->windows + ow) * shape->channels;
            task->queue->isa->narrow->images->max_pool_grad(
                dx, rows.first * across->pixels, dy + at, indices + at, shape->channels, &window);
        }
    }
}

static void max_pool_grad(const void *state, const task *task)
{
    const pooling *plan = state;
    const geometry *shape = &plan->shape;
    int64_t height = shape->axes[0].pixels;
    int64_t width = shape->axes[1].pixels;
    runner *epilogue = start_runner(plan->epilogue, task, 0);
    char *dx = task->scratch + plan->epilogue->scratch_bytes;
    int64_t bands = divide_up(height, plan->band);
    span share = part_of(shape->images * bands, task->index, task->count, 1);
    for (int64_t i = share.first; i < share.first + share.count; i++) {
        span rows = block_of(height, i % bands, plan->band);
        sum_band(shape, task, (float *)dx, i / bands, rows);
        run_epilogue(epilogue, (matrix){dx, shape->channels, 1},
                     (region){{(i / bands * height + rows.first) * width, rows.count * width},
                              {0, shape->channels}});
    }
}

void plan_max_pool_grad(builder *builder)
{
    const nn_launch *launch = builder->launch;
    pooling *plan = plan_memory(builder, sizeof *plan);
    const geometry *shape = &plan->shape;
    plan->shape = geometry_of(launch, launch->epilogue->domain.sizes, launch->inputs[0]->sizes);
    const program *epilogue = plan->epilogue = compile_epilogue(builder, 3, NN_F32);
    const window_axis *down = &shape->axes[0];
    int64_t row_bytes = shape->axes[1].pixels * shape->channels * (int64_t)sizeof(float);
    plan->band =
        min(down->pixels, round_up(max(builder->queue->l1_bytes / 2 / row_bytes, 1), down->stride));
    double cost = window_cost(shape, 0.3) + whole_cost(epilogue);
    add_job(builder, max_pool_grad, plan,
            count_tasks(builder, cost, shape->images * divide_up(down->pixels, plan->band)), cost,
            epilogue->scratch_bytes + plan->band * row_bytes);
}
