// The element types that files store, and their conversion to dtypes.
#ifndef IO_ARRAYS_ELEMENTS_H
#define IO_ARRAYS_ELEMENTS_H

#include "support/report.h"

#include <nngrad/io/arrays.h>

typedef struct element_type {
    const char *safetensors; // its name in each format; "" where the format lacks it
    const char *numpy;
    int bytes;
    bool is_signed;
    nn_dtype dtype; // wider than `bytes` for the integers that are no dtype
} element_type;

// NULL for an unknown name.
const element_type *element_by_safetensors_name(const char *name);
const element_type *element_by_numpy_name(const char *name);
const element_type *element_of_dtype(nn_dtype dtype);

// Elements as a file holds them, at any address.
typedef struct stored_elements {
    const uint8_t *data;
    const element_type *type; // NULL if no dtype holds them
    bool big_endian;
    bool column_major;
} stored_elements;

// False if the rank or a size is out of range, or if the product overflows.
bool shape_bytes(nn_shape shape, size_t element_bytes, size_t *bytes);

int64_t shape_elements(nn_shape shape); // of a shape that shape_bytes accepts
bool shapes_equal(nn_shape a, nn_shape b);

// Whether they can be used where they are, as row-major elements of their dtype.
bool elements_are_native(const stored_elements *stored);

// Fills `target` with such elements. False if a u64 is too large for an i64.
bool elements_convert(const stored_elements *stored, nn_shape shape, void *target);

// Reads `count` elements of any dtype, `step` apart, as numbers.
void array_to_f64(const nn_array *array, int64_t first, int64_t step, int64_t count,
                  double *numbers);

#endif
