// Arithmetic on shapes.
#ifndef BASE_SHAPE_H
#define BASE_SHAPE_H

#include <nngrad/types.h>

static inline int64_t clamp_integer(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

// The product of the sizes from axis `first` up to, but without, `end`.
int64_t sizes_product(const nn_shape *shape, int32_t first, int32_t end);

// Grows `shape` to what it broadcasts to with `other`. False, and no error, if they do not.
bool shape_broadcast(nn_shape *shape, const nn_shape *other);

#endif
