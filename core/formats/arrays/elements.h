// The element types that files store, and their conversion to dtypes.
#ifndef FORMATS_ARRAYS_ELEMENTS_H
#define FORMATS_ARRAYS_ELEMENTS_H

#include "base/shape.h"
#include "formats/support/spool.h"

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

// Elements as a file holds them, at any offset.
typedef struct stored_elements {
    spool *file;
    size_t offset;
    const element_type *type; // NULL if no dtype holds them
    bool big_endian;
    bool column_major;
} stored_elements;

// False if the rank or a size is out of range, or if the product overflows.
bool shape_bytes(nn_shape shape, size_t element_bytes, size_t *bytes);

int64_t shape_elements(nn_shape shape);             // of a shape that shape_bytes accepts
nn_shape sizes_from(nn_shape shape, int32_t first); // the last axes
nn_shape with_first_axis(nn_shape shape, int64_t size);
bool shapes_equal(nn_shape a, nn_shape b);

// The elements where they are, if that is in memory, row-major and as their dtype; else NULL.
const void *elements_in_place(const stored_elements *stored);

// A run of row-major elements as their dtype: in place, or in `scratch`, which has room for them
// and their alignment. NULL on failure. Any number of threads may call this at once.
const void *elements_view(const reporter *to, const stored_elements *stored, int64_t first,
                          int64_t count, void *scratch);

// The same as numbers. Interleaved `planes`, at most 4, are put one after another.
bool elements_to_f64(const reporter *to, const stored_elements *stored, int64_t first,
                     int64_t count, int64_t planes, double *numbers);

// Appends column-major elements to `rows` in row-major order, and otherwise as they are.
bool elements_transpose(const reporter *to, const stored_elements *stored, nn_shape shape,
                        spool *rows);

// Reads `count` elements of any dtype, `step` apart, as numbers.
void array_to_f64(const nn_array *array, int64_t first, int64_t step, int64_t count,
                  double *numbers);

#endif
