// Fourier transforms as ONNX nodes. Each kernel transforms axis 1 of [outer, n, inner, parts].
#include "onnx/export/steps.h"

static const char *transformed(writer *w, const char *name, const char *option)
{
    name = NODE(w, "DFT", name, "", number_constant(w, NN_I64, (nn_number){1}));
    if (option)
        set_integer(w, option, 1);
    return name;
}

// The number of points of the step, or of its input. ONNX's inverse divides by it.
static int64_t points_of(exporter *e, int32_t index)
{
    int64_t points = step_at(e, index)->shape.sizes[1];
    if (e->traces[1].steps[index].shape.sizes[1] != points)
        refuse_batch_size(e);
    return points;
}

static const char *scaled(exporter *e, int32_t index, const char *name, double more)
{
    const traced *self = step_at(e, index);
    nn_number factor = {.real = self->op.attributes[NN_FFT_SCALE].real * more};
    return factor.real == 1 ? name
                            : NODE(e->w, "Mul", name, number_constant(e->w, self->dtype, factor));
}

// Where the kernel says so, each mode of a real signal counts for its mirror too.
static const char *mirrored(exporter *e, int32_t index, const char *name, int64_t modes,
                            int64_t points)
{
    writer *w = e->w;
    if (!attribute_of(e, index, NN_FFT_MIRRORED))
        return name;
    uint8_t *counts = region_allocate(&w->memory, (size_t)modes, 1);
    for (int64_t k = 0; counts && k < modes; k++)
        counts[k] = k == 0 || 2 * k == points ? 1 : 2;
    nn_array array = {
        .data = counts, .bytes = (size_t)modes, .shape = NN_SHAPE(modes, 1, 1), .dtype = NN_U8};
    return NODE(w, "Mul", name,
                cast_to(w, add_constant(w, array), NN_U8, step_at(e, index)->dtype));
}

// Cuts or lengthens the transformed axis.
static const char *resized(writer *w, const char *name, int64_t change)
{
    return change == 0 ? name
                       : NODE(w, "Pad", name, integers_constant(w, (int64_t[]){0, change}, 2), "",
                              one_integer(w, 1));
}

written translate_fft(exporter *e, int32_t index)
{
    bool is_inverse = attribute_of(e, index, NN_FFT_INVERSE);
    const char *name = transformed(e->w, plain_input(e, index, 0), is_inverse ? "inverse" : NULL);
    return named(scaled(e, index, name, is_inverse ? (double)points_of(e, index) : 1));
}

written translate_rfft(exporter *e, int32_t index)
{
    writer *w = e->w;
    int64_t points = points_of(e, input_of(e, index, 0));
    int64_t modes = points_of(e, index);
    const char *name = NODE(w, "Unsqueeze", plain_input(e, index, 0), one_integer(w, 3));
    name = resized(w, transformed(w, name, "onesided"), modes - (points / 2 + 1));
    return named(scaled(e, index, mirrored(e, index, name, modes, points), 1));
}

// As the real part of a complex inverse, since runtimes have only lately learnt the one-sided one.
written translate_irfft(exporter *e, int32_t index)
{
    writer *w = e->w;
    int64_t modes = points_of(e, input_of(e, index, 0));
    int64_t points = points_of(e, index);
    const char *name = mirrored(e, index, plain_input(e, index, 0), modes, points);
    name = transformed(w, resized(w, name, points - modes), "inverse");
    name = NODE(w, "Gather", name, number_constant(w, NN_I64, (nn_number){0}));
    set_integer(w, "axis", 3);
    return named(scaled(e, index, name, (double)points));
}
