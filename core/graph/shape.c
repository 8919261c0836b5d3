// Shapes and dtypes, and how they read in a message.
#include "graph/shape.h"

#include "base/elements.h"

#include <nngrad/tensor.h>

#include <math.h>
#include <stdio.h>

size_t nn_dtype_size(nn_dtype dtype)
{
    return (uint32_t)dtype < NN_DTYPE_COUNT ? (size_t)nn_dtype_info_of(dtype)->bytes : 0;
}

const char *nn_dtype_name(nn_dtype dtype)
{
    return (uint32_t)dtype < NN_DTYPE_COUNT ? nn_dtype_info_of(dtype)->name : "invalid";
}

bool nn_dtype_is_float(nn_dtype dtype)
{
    return (uint32_t)dtype < NN_DTYPE_COUNT && nn_dtype_info_of(dtype)->kind == NN_KIND_FLOAT;
}

nn_dtype dtype_register(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->in_register;
}

double dtype_largest(nn_dtype dtype)
{
    const nn_dtype_info *info = nn_dtype_info_of(dtype);
    return ldexp(1 - ldexp(1, -info->digits), info->max_exponent);
}

int64_t shape_count(const nn_shape *shape)
{
    uint64_t count = 1;
    for (int32_t i = 0; i < shape->rank; i++)
        count *= (uint64_t)shape->sizes[i];
    return (int64_t)count;
}

bool shape_equal(const nn_shape *a, const nn_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int32_t i = 0; i < a->rank; i++)
        if (a->sizes[i] != b->sizes[i])
            return false;
    return true;
}

bool type_equal(const tensor_type *a, const tensor_type *b)
{
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}

int64_t type_bytes(const tensor_type *type)
{
    return shape_count(&type->shape) * nn_dtype_info_of(type->dtype)->bytes;
}

short_text type_text(const tensor_type *type)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "%.8s %.190s", nn_dtype_name(type->dtype),
             shape_text(type->shape).text);
    return out;
}

// Saturates, where a plain cast would be undefined, and could trap.
static int64_t real_to_integer(double real)
{
    if (isnan(real))
        return 0;
    if (fabs(real) >= 0x1p63)
        return real > 0 ? INT64_MAX : INT64_MIN;
    return (int64_t)real;
}

nn_number number_convert(nn_number number, nn_dtype from, nn_dtype to)
{
    bool from_float = nn_dtype_is_float(from);
    if (nn_dtype_is_float(to))
        return from_float ? number : (nn_number){.real = (double)number.integer};
    if (to == NN_BOOL)
        return (nn_number){.integer = from_float ? number.real != 0 : number.integer != 0};
    int64_t integer = from_float ? real_to_integer(number.real) : number.integer;
    return (nn_number){.integer = nn_dtype_wrap(to, integer)};
}

nn_number number_load(const void *data, nn_dtype dtype, int64_t index)
{
#define LOAD(each, name, kind, ...)                                                                \
    case each:                                                                                     \
        return (kind) == NN_KIND_FLOAT                                                             \
                   ? (nn_number){.real = element_real(data, each, index)}                          \
                   : (nn_number){.integer = element_integer(data, each, index)};
    switch (dtype) {
        NN_DTYPES(LOAD)
    }
    return (nn_number){0};
}
