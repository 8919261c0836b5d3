// The translations of the kinds of step, and their shorthand.
#ifndef ONNX_EXPORT_STEPS_H
#define ONNX_EXPORT_STEPS_H

#include "formats/arrays/elements.h"
#include "onnx/export/exporter.h"

#include <math.h>
#include <string.h>

static inline written named(const char *name)
{
    return (written){.name = name};
}

static inline int32_t input_of(const exporter *e, int32_t index, int32_t position)
{
    return step_at(e, index)->inputs[position];
}

static inline const char *plain_input(exporter *e, int32_t index, int32_t position)
{
    return plain(e, input_of(e, index, position));
}

static inline int64_t attribute_of(const exporter *e, int32_t index, int32_t position)
{
    return step_at(e, index)->op.attributes[position].integer;
}

static inline const char *one_integer(writer *w, int64_t value)
{
    return integers_constant(w, &value, 1);
}

static inline bool is_scalar(const traced *self)
{
    return is_named(self, "scalar") || is_named(self, "literal");
}

// views.c
const char *shaped_like(exporter *e, const char *name, int32_t index);
const char *expanded_like(exporter *e, const char *name, int32_t index);
const char *element_count(exporter *e, int32_t index); // i64 [1]
written translate_data(exporter *e, int32_t index);
written translate_scalar(exporter *e, int32_t index);
written translate_iota(exporter *e, int32_t index);
written translate_alias(exporter *e, int32_t index);
written translate_reshape(exporter *e, int32_t index);
written translate_broadcast(exporter *e, int32_t index);
written translate_permute(exporter *e, int32_t index);
written translate_slice(exporter *e, int32_t index);
written translate_assemble(exporter *e, int32_t index);

// images.c
written convolution_with(exporter *e, int32_t index, const char *bias);
written window_sums(exporter *e, int32_t index, int32_t unfold);
written translate_convolution(exporter *e, int32_t index);
written translate_max_pool(exporter *e, int32_t index);

// windows.c
written translate_unfold(exporter *e, int32_t index);
written translate_fold(exporter *e, int32_t index);

// fourier.c
written translate_fft(exporter *e, int32_t index);
written translate_rfft(exporter *e, int32_t index);
written translate_irfft(exporter *e, int32_t index);

// loops.c
written translate_loop(exporter *e, int32_t index);

// maps.c
const char *map_type(const nn_operation *op);
written translate_map(exporter *e, int32_t index);
written translate_cast(exporter *e, int32_t index);

#endif
