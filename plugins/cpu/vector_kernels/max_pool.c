// Max pooling and its gradient, in f32 or bf16. x [N, H, W, C] gives y [N, OH, OW, C] and, for each
// result, the pixel h * W + w that won. All are dense. The channels are last, so a vector holds
// neighbouring channels of one pixel, and a window takes one comparison for each tap and vector.
// Windows are clipped to the image first, so the inner loops never test for padding.
//
// Forward, a task owns a range of rows of y. Backward, windows may overlap, so a task owns bands
// of rows of dx instead, and visits each window that reaches into them: no two threads add to one
// element. A band is about half of L1, and goes to the epilogue from there.
#include "kernels/window.h"
#include "simd/vector.h"

#if BITS == 32
#include "simd/halves.h"

// The part of a window that lies inside the image, in pixels.
typedef struct pool_window {
    int64_t first;
    int64_t rows, row_step;
    int64_t columns, column_step;
} pool_window;

// Inlined, these two loops run out of registers and take more instructions.
__attribute__((noinline)) static void window_maxima(float *y, int32_t *indices, const char *image,
                                                    nn_dtype dtype, int64_t channels,
                                                    const pool_window *window)
{
    pool_window w = *window;
    for (int64_t c = 0; c < channels; c += LANES) {
        vector best = splat(-INFINITY);
        mask where = (w.rows > 0 && w.columns > 0 ? (int32_t)w.first : -1) + (mask){0};
        for (int64_t i = 0; i < w.rows; i++) {
            int64_t pixel = w.first + i * w.row_step;
            for (int64_t j = 0; j < w.columns; j++, pixel += w.column_step) {
                vector x = load_channels(image, pixel * channels + c, channels - c, dtype);
                // NOLINTNEXTLINE(misc-redundant-expression): nothing beats the first NaN
                mask wins = ~(x <= best) & (best == best);
                best = choose(wins, x, best);
                where = (wins & (int32_t)pixel) | (~wins & where);
            }
        }
        store_some(y + c, channels - c, best);
        store_some((float *)indices + c, channels - c, (vector)where);
    }
}

// Adds dy to those of the window's pixels that `indices` names. `dx` starts at pixel `origin`.
__attribute__((noinline)) static void add_to_maxima(float *dx, int64_t origin, const char *dy,
                                                    nn_dtype dtype, const int32_t *indices,
                                                    int64_t channels, const pool_window *window)
{
    pool_window w = *window;
    for (int64_t c = 0; c < channels; c += LANES) {
        int64_t left = channels - c;
        mask upstream = (mask)load_channels(dy, c, left, dtype);
        mask where = (mask)load_some((const float *)indices + c, left, 0);
        for (int64_t i = 0; i < w.rows; i++) {
            int64_t pixel = w.first + i * w.row_step;
            for (int64_t j = 0; j < w.columns; j++, pixel += w.column_step) {
                float *to = dx + (pixel - origin) * channels + c;
                vector share = (vector)((where == (int32_t)pixel) & upstream);
                store_some(to, left, load_some(to, left, 0) + share);
            }
        }
    }
}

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
    int64_t y_offset;        // in the scratch
} pooling;

static void pool_row(const geometry *shape, const task *task, float *y, int64_t row)
{
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    int32_t *indices = (int32_t *)output_of(task, 1) + row * across->windows * shape->channels;
    nn_dtype dtype = task->launch->inputs[0]->dtype;
    const char *image = input_of(task, 0) + row / down->windows * down->pixels * across->pixels *
                                                shape->channels * dtype_bytes(dtype);
    int64_t oh = row % down->windows;
    for (int64_t ow = 0; ow < across->windows; ow++) {
        pool_window window = clip_window(shape, oh, ow, (span){0, down->pixels});
        window_maxima(y + ow * shape->channels, indices + ow * shape->channels, image, dtype,
                      shape->channels, &window);
    }
}

static void max_pool(const void *state, const task *task)
{
    const pooling *plan = state;
    const geometry *shape = &plan->shape;
    int64_t width = shape->axes[1].windows;
    int64_t row_size = width * shape->channels;
    nn_dtype dtype = task->launch->inputs[0]->dtype;
    runner *epilogue = plan->epilogue ? start_runner(plan->epilogue, task, 0) : NULL;
    span rows = part_of(shape->images * shape->axes[0].windows, task->index, task->count, 1);
    for (int64_t row = rows.first, count; row < rows.first + rows.count; row += count) {
        count = min(plan->band - row % plan->band, rows.first + rows.count - row);
        char *out = epilogue ? NULL : output_of(task, 0) + row * row_size * dtype_bytes(dtype);
        float *y = (float *)(epilogue || is_narrow(dtype) ? task->scratch + plan->y_offset : out);
        for (int64_t i = 0; i < count; i++)
            pool_row(shape, task, y + i * row_size, row + i);
        if (epilogue)
            run_epilogue(epilogue, (matrix){(char *)y, shape->channels, 1},
                         (region){{row * width, count * width}, {0, shape->channels}});
        else if (is_narrow(dtype))
            store_block(task->queue, dtype, (matrix){out, 0, 1}, (matrix){(char *)y, 0, 1}, 1,
                        count * row_size);
    }
}

void ONLY_32_BITS(plan_max_pool)(builder *builder)
{
    const nn_launch *launch = builder->launch;
    pooling *plan = plan_memory(builder, sizeof *plan);
    const geometry *shape = &plan->shape;
    plan->shape = geometry_of(launch, launch->inputs[0]->sizes, launch->outputs[1]->sizes);
    int64_t row_bytes = shape->axes[1].windows * shape->channels * (int64_t)sizeof(float);
    plan->band = clamp(builder->queue->l1_bytes / 2 / row_bytes, 1, shape->axes[0].windows);
    double cost = window_cost(shape, 0.3);
    if (launch->epilogue) {
        plan->epilogue = compile_epilogue(builder, 3, NN_F32);
        cost += program_cost(plan->epilogue);
        plan->y_offset = plan->epilogue->scratch_bytes;
    }
    add_job(builder, max_pool, plan,
            count_tasks(builder, cost, shape->images * shape->axes[0].windows), cost,
            plan->y_offset + plan->band * row_bytes);
}

static void sum_band(const geometry *shape, const task *task, float *dx, int64_t image, span rows)
{
    const window_axis *down = &shape->axes[0];
    const window_axis *across = &shape->axes[1];
    nn_dtype dtype = task->launch->inputs[0]->dtype;
    const int32_t *indices = (const int32_t *)input_of(task, 1);
    memset(dx, 0, (size_t)(rows.count * across->pixels * shape->channels) * sizeof *dx);
    int64_t reach = (down->taps - 1) * down->dilation;
    span windows = steps_inside(pixel_of(down, 0, 0), down->stride, down->windows,
                                (span){rows.first - reach, rows.count + reach});
    for (int64_t oh = windows.first; oh < windows.first + windows.count; oh++) {
        for (int64_t ow = 0; ow < across->windows; ow++) {
            pool_window window = clip_window(shape, oh, ow, rows);
            int64_t at = ((image * down->windows + oh) * across->windows + ow) * shape->channels;
            add_to_maxima(dx, rows.first * across->pixels,
                          input_of(task, 0) + at * dtype_bytes(dtype), dtype, indices + at,
                          shape->channels, &window);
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

void ONLY_32_BITS(plan_max_pool_grad)(builder *builder)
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
    double cost = window_cost(shape, 0.3) + program_cost(epilogue);
    add_job(builder, max_pool_grad, plan,
            count_tasks(builder, cost, shape->images * divide_up(down->pixels, plan->band)), cost,
            epilogue->scratch_bytes + plan->band * row_bytes);
}

#endif
