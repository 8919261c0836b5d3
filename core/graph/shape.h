// Shapes and dtypes, and how they read in a message.
#ifndef GRAPH_SHAPE_H
#define GRAPH_SHAPE_H

#include "base/shape.h"
#include "base/text.h"
#include <nngrad/plugin.h>

typedef struct tensor_type {
    nn_dtype dtype;
    nn_shape shape;
} tensor_type;

// The number of elements. Every node's shape is checked, so for those it cannot overflow.
int64_t shape_count(const nn_shape *shape);
bool shape_equal(const nn_shape *a, const nn_shape *b);
bool type_equal(const tensor_type *a, const tensor_type *b);
int64_t type_bytes(const tensor_type *type);

short_text type_text(const tensor_type *type); // "f32 [128, 784]"

// The type of the register that holds a dtype in a scalar program.
nn_dtype dtype_register(nn_dtype dtype);

// The largest finite number of a dtype.
double dtype_largest(nn_dtype dtype);

// A number of one dtype as another would hold it. Floats stay unrounded, as doubles.
nn_number number_convert(nn_number number, nn_dtype from, nn_dtype to);

// Element `index` of a host array.
nn_number number_load(const void *data, nn_dtype dtype, int64_t index);

#endif
