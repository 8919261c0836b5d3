// Unfold and fold as ONNX nodes: a Gather along each side, from a tensor with one row of padding.
#include "onnx/export/steps.h"

// Windows are [N, OH, OW, KH, KW, C] in a trace, and [N, OH, KH, OW, KW, C] in the file.
#define WINDOW_ORDER NN_AXES(0, 1, 3, 2, 4, 5)

// The height or the width.
typedef struct side {
    int64_t pixels, windows, taps, stride, padding, dilation;
} side;

static side side_of(exporter *e, int32_t index, int32_t image, int32_t windows, int32_t which)
{
    side self = {step_at(e, image)->shape.sizes[1 + which],
                 step_at(e, windows)->shape.sizes[1 + which],
                 attribute_of(e, index, NN_WINDOW_SIZE_H + which),
                 attribute_of(e, index, NN_WINDOW_STRIDE_H + which),
                 attribute_of(e, index, NN_WINDOW_PAD_TOP + which),
                 attribute_of(e, index, NN_WINDOW_DILATION_H + which)};
    for (int32_t t = 1; t < TRACES; t++)
        if (e->traces[t].steps[image].shape.sizes[1 + which] != self.pixels)
            refuse_batch_size(e);
    return self;
}

static bool has_single_pixels(const side *self)
{
    return self->taps == 1 && self->stride == 1 && self->padding == 0 &&
           self->windows == self->pixels;
}

// Replaces an axis by the two of a table [rows, taps], where -1 picks the fill.
static const char *picked(writer *w, const char *name, int64_t axis, const char *fill,
                          const int64_t *table, int64_t rows, int64_t taps)
{
    name = NODE(w, "Pad", name, integers_constant(w, (int64_t[]){0, 1}, 2), fill,
                one_integer(w, axis));
    const char *indices = NODE(w, "Reshape", integers_constant(w, table, (int32_t)(rows * taps)),
                               integers_constant(w, (int64_t[]){rows, taps}, 2));
    name = NODE(w, "Gather", name, indices);
    set_integer(w, "axis", axis);
    return name;
}

// A table for `picked`, full of -1. NULL on failure.
static int64_t *new_table(writer *w, int64_t rows, int64_t taps)
{
    if (rows > INT32_MAX / taps)
        report(&w->to, NN_ERROR_UNSUPPORTED, "the layer has too many windows along one side");
    int64_t *table = rows > INT32_MAX / taps
                         ? NULL
                         : region_allocate(&w->memory, (size_t)(rows * taps), sizeof *table);
    for (int64_t i = 0; table && i < rows * taps; i++)
        table[i] = -1;
    return table;
}

// The pixel under tap i % taps of window i / taps, or -1.
static int64_t pixel_under(const side *self, int64_t i)
{
    int64_t pixel = i / self->taps * self->stride - self->padding + i % self->taps * self->dilation;
    return pixel >= 0 && pixel < self->pixels ? pixel : -1;
}

static const char *unfolded_side(writer *w, const char *name, int64_t axis, side s,
                                 const char *fill)
{
    if (has_single_pixels(&s))
        return NODE(w, "Unsqueeze", name, one_integer(w, axis + 1));
    int64_t *table = new_table(w, s.windows, s.taps);
    for (int64_t i = 0; table && i < s.windows * s.taps; i++)
        table[i] = pixel_under(&s, i);
    return table ? picked(w, name, axis, fill, table, s.windows, s.taps) : name;
}

written translate_unfold(exporter *e, int32_t index)
{
    const traced *self = step_at(e, index);
    const char *fill = number_constant(e->w, self->dtype, self->op.attributes[NN_WINDOW_FILL]);
    const char *name = plain_input(e, index, 0);
    for (int32_t which = 1; which >= 0; which--)
        name = unfolded_side(e->w, name, 1 + which,
                             side_of(e, index, self->inputs[0], index, which), fill);
    return (written){.name = name, .order = WINDOW_ORDER};
}

// `merged` is the shape in which the windows and their taps are one axis.
static const char *folded_side(writer *w, const char *name, int64_t axis, side s, nn_shape merged,
                               const char *zero)
{
    if (has_single_pixels(&s))
        return NODE(w, "Squeeze", name, one_integer(w, axis + 1));
    int64_t *table = new_table(w, s.pixels, s.taps);
    if (!table)
        return name;
    for (int64_t i = 0; i < s.windows * s.taps; i++)
        if (pixel_under(&s, i) >= 0)
            table[pixel_under(&s, i) * s.taps + i % s.taps] = i;
    merged.sizes[axis] = s.windows * s.taps;
    name = NODE(w, "Reshape", name, integers_constant(w, merged.sizes, merged.rank));
    name = picked(w, name, axis, zero, table, s.pixels, s.taps);
    name = NODE(w, "ReduceSum", name, one_integer(w, axis + 1));
    set_integer(w, "keepdims", 0);
    return name;
}

written translate_fold(exporter *e, int32_t index)
{
    writer *w = e->w;
    const traced *self = step_at(e, index);
    const char *zero = number_constant(w, self->dtype, (nn_number){.real = 0});
    const char *name = arranged(e, self->inputs[0], WINDOW_ORDER);
    side down = side_of(e, index, index, self->inputs[0], 0);
    side across = side_of(e, index, index, self->inputs[0], 1);
    name = folded_side(w, name, 3, across, NN_SHAPE(0, 0, 0, 0, -1), zero); // 0 keeps a size
    return named(folded_side(w, name, 1, down, NN_SHAPE(0, 0, across.pixels, -1), zero));
}
