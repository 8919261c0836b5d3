// Reading the elements of host arrays, in any dtype of the table.
#ifndef BASE_ELEMENTS_H
#define BASE_ELEMENTS_H

#include <nngrad/types.h>

#include <math.h>
#include <string.h>

static inline uint64_t element_bits(const void *data, int32_t bytes, int64_t index)
{
    return bytes == 1   ? ((const uint8_t *)data)[index]
           : bytes == 2 ? ((const uint16_t *)data)[index]
           : bytes == 4 ? ((const uint32_t *)data)[index]
                        : ((const uint64_t *)data)[index];
}

// For a dtype that is no float.
static inline int64_t element_integer(const void *data, nn_dtype dtype, int64_t index)
{
    return nn_dtype_wrap(dtype, (int64_t)element_bits(data, nn_dtype_info_of(dtype)->bytes, index));
}

// For any dtype. With a constant dtype it comes down to a load and a conversion.
static inline __attribute__((always_inline)) double element_real(const void *data, nn_dtype dtype,
                                                                 int64_t index)
{
    const nn_dtype_info *info = nn_dtype_info_of(dtype);
    if (info->kind != NN_KIND_FLOAT)
        return (double)element_integer(data, dtype, index);
    if (info->bytes >= 4)
        return dtype == NN_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
    uint32_t bits = (uint32_t)element_bits(data, info->bytes, index) << (32 - 8 * info->bytes);
    if (info->max_exponent == nn_dtype_info_of(NN_F32)->max_exponent) { // the top of an f32
        float real;
        memcpy(&real, &bits, sizeof real);
        return real;
    }
    uint32_t one = 1U << (info->digits - 1);
    uint32_t magnitude = bits << 1 >> (33 - 8 * info->bytes);
    int exponent = (int)(magnitude / one);
    double size = ldexp(exponent ? one + magnitude % one : 2 * magnitude,
                        exponent + 2 - info->max_exponent - info->digits);
    if (exponent == 2 * info->max_exponent - 1)
        size = magnitude % one ? NAN : INFINITY;
    return bits >> 31 ? -size : size;
}

#endif
