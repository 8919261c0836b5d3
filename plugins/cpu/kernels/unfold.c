// Unfold copies the windows of x [N, H, W, C] to a dense [N, OH, OW, KH, KW, C], which is also
// called im2col. Fold adds such windows back into a dense image. Their inputs have any strides.
//
// A task owns a range of output rows: (image, oh) in unfold, and (image, h) in fold. One tap of a
// whole row of windows is a strided [OW, C] block, so each is a few block copies with no test for
// padding inside. Fold gathers the taps that land on its row instead of scattering, so no two
// threads add to one element, and it sums in the scratch, so bf16 and f16 are rounded once.
#include "window.h"

#include <string.h>

static geometry *plan_geometry(builder *builder, const int64_t *image, const int64_t *windows)
{
    geometry *shape = plan_memory(builder, sizeof *shape);
    *shape = geometry_of(builder->launch, image, windows);
    return shape;
}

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
    int64_t bytes = dtype_bytes(compute_type(x->dtype));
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
    int64_t row_bytes = round_up(count, GRAIN) * dtype_bytes(compute_type(x->dtype));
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
