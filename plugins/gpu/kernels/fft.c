// Fourier transforms whose lines fit in shared memory, and whose length has only small factors. The
// core brings any other down to such ones.
#include "kernels/kernels.h"

#include <math.h>
#include <string.h>

#define MOST_STAGES 16
#define USUAL_POINTS 1024 // in a group: a butterfly for each thread, and room for many groups
#define NEIGHBOURS 16     // lines, which then move whole cache lines

typedef struct transform {
    bool from_reals, to_reals, halves;
    int64_t n, points;
    int64_t most_points; // that shared memory holds
    int32_t stage_count;
    int64_t radices[MOST_STAGES];
    int64_t rest; // of `points`, after the radices
} transform;

// As fft.kernel pads them.
static int64_t plane_size(int64_t points)
{
    return points + (points >> 5) + (points >> 10);
}

static transform describe(const gpu_traits *traits, const nn_launch *launch)
{
    static const int64_t radices[] = {4, 2, 3, 5, 7};
    const nn_view *x = launch->inputs[0];
    const nn_view *y = launch->outputs[0];
    transform made = {.from_reals = x->rank == 3, .to_reals = y->rank == 3};
    made.n = gpu_max(x->sizes[1], y->sizes[1]);
    made.halves = (made.from_reals || made.to_reals) && made.n % 2 == 0;
    made.rest = made.points = made.halves ? made.n / 2 : made.n;
    made.most_points = traits->shared_bytes / (2 * gpu_dtype_bytes(x->dtype));
    for (size_t i = 0; i < sizeof radices / sizeof *radices; i++)
        for (; made.rest % radices[i] == 0 && made.stage_count < MOST_STAGES;
             made.rest /= radices[i])
            made.radices[made.stage_count++] = radices[i];
    return made;
}

static bool supports(nn_queue *queue, const nn_launch *launch)
{
    transform work = describe(gpu_queue_traits(queue), launch);
    return work.rest == 1 && work.points > 1 && plane_size(work.points) <= work.most_points;
}

// Defines $NAME_low and $NAME_high, for $real_of.
static void define_real(gpu_builder *builder, const char *name, nn_dtype dtype, double value)
{
    float narrow = (float)value;
    int32_t words[2] = {0};
    memcpy(words, dtype == NN_F64 ? (const void *)&value : &narrow, (size_t)gpu_dtype_bytes(dtype));
    gpu_argument(builder, gpu_format("%s_low", name).text, words[0]);
    gpu_argument(builder, gpu_format("%s_high", name).text, words[1]);
}

// Returns how many lines a group takes.
static int64_t define_group(gpu_builder *builder, const transform *work, const nn_view *x)
{
    const char *type = gpu_type_name(x->dtype);
    bool across = x->sizes[2] > 1;
    int64_t lines = 1;
    while ((lines * work->points < USUAL_POINTS || (across && lines < NEIGHBOURS)) &&
           plane_size(2 * lines * work->points) <= work->most_points)
        lines *= 2;
    int64_t plane = plane_size(lines * work->points);
    gpu_use_shared(builder, plane * gpu_dtype_bytes(x->dtype) / 2);
    gpu_constant(builder, "ACROSS", across);
    gpu_constant(builder, "LINES", lines);
    gpu_constant(builder, "PITCH", across ? lines : 1);
    gpu_constant(builder, "PLANE", plane);
    gpu_constant(builder, "WIDE", x->dtype == NN_F64);
    gpu_define(builder, "REAL", type);
    gpu_define(builder, "GET", gpu_format("get_%s", type).text);
    gpu_define(builder, "PUT", gpu_format("put_%s", type).text);
    return lines;
}

static void paste_stages(gpu_builder *builder, const transform *work)
{
    gpu_phrase lengths[MOST_STAGES];
    gpu_phrase radices[MOST_STAGES];
    gpu_item stages[MOST_STAGES];
    int64_t length = work->points;
    for (int32_t i = 0; i < work->stage_count; length /= work->radices[i++]) {
        lengths[i] = gpu_format("%d", (int)length);
        radices[i] = gpu_format("%d", (int)work->radices[i]);
        stages[i] = (gpu_item){.name = lengths[i].text, .value = radices[i].text};
    }
    gpu_paste_each(builder, gpu_fft_source, stages, work->stage_count);
}

static void build(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *x = launch->inputs[0];
    const nn_view *y = launch->outputs[0];
    transform work = describe(gpu_traits_of(builder), launch);
    int64_t lines = x->sizes[0] * x->sizes[2];
    int64_t groups = gpu_divide_up(lines, define_group(builder, &work, x));
    gpu_operand(builder, "x", x, GPU_LOAD);
    gpu_operand(builder, "y", y, GPU_STORE);
    gpu_constant(builder, "N", work.n);
    gpu_constant(builder, "POINTS", work.points);
    gpu_constant(builder, "FROM_REALS", work.from_reals);
    gpu_constant(builder, "TO_REALS", work.to_reals);
    gpu_constant(builder, "HALVES", work.halves);
    gpu_argument(builder, "lines", lines);
    gpu_argument(builder, "in_count", x->sizes[1]);
    gpu_argument(builder, "out_count", y->sizes[1]);
    gpu_argument(builder, "flag", launch->attributes[NN_FFT_INVERSE].integer);
    gpu_divisor(builder, "inner", x->sizes[2]);
    gpu_divisor(builder, "results", work.to_reals ? work.points : y->sizes[1]);
    define_real(builder, "angle", x->dtype, M_PI_2 / (double)work.n);
    define_real(builder, "scale", x->dtype, launch->attributes[NN_FFT_SCALE].real);
    paste_stages(builder, &work);
    gpu_finish_part(builder, "fft", groups,
                    30.0 * (double)(lines * work.points * work.stage_count));
}

GPU_KERNEL(fft, build, .supports = supports);
GPU_KERNEL(rfft, build, .supports = supports);
GPU_KERNEL(irfft, build, .supports = supports);
