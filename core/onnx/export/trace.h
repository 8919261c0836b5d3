// A layer's forward pass as a list of steps, for one batch size.
#ifndef ONNX_EXPORT_TRACE_H
#define ONNX_EXPORT_TRACE_H

#include "onnx/export/writer.h"

#include <nngrad/nn.h>

typedef struct traced {
    nn_tensor tensor;
    nn_operation op; // one that was decomposed reads as an "identity" of the result
    nn_dtype dtype;
    nn_shape shape;
    const int32_t *inputs; // earlier steps
    const char *name;      // of one of the layer's inputs or variables; else NULL
    bool is_variable;
} traced;

typedef struct trace {
    traced *steps;
    size_t capacity;
    int32_t count;
    int32_t *outputs; // the steps that are the layer's
} trace;

// The inputs, those that are given, are the first steps. Free `steps` afterwards, even on failure.
bool trace_layer(writer *w, nn_layer *layer, nn_state *state, const nn_tensor *inputs,
                 int32_t count, trace *result);

// Likewise for a loop's body, whose parameters have these names. A number among those needs none.
bool trace_body(writer *w, const nn_tensor *parameters, const char *const *given_names,
                int32_t count, const nn_tensor *outputs, int32_t output_count, trace *result);

// Whether a step is written as it is, rather than through its decomposition.
bool has_translation(const nn_operation *op);

#endif
